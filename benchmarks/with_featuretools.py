"""Featuretools and LightGBM on one related task. It runs in an environment of its own."""

import json
import sys
import time
import warnings
from pathlib import Path

import featuretools as ft
import lightgbm
import numpy as np
import pandas as pd

from benchmarks.related_tasks import TASKS, RelatedTask

AGGREGATIONS = [
    "count",
    "sum",
    "mean",
    "min",
    "max",
    "std",
    "num_unique",
    "mode",
    "time_since_last",
]
WINDOWS = (None, "365 days", "60 days")


def entity_set(task: RelatedTask, key: str) -> ft.EntitySet:
    """Put the tables around one of the keys that are decided, with any look-up joined to that."""
    tables, keys = ft.EntitySet(), task.X[[key]].drop_duplicates()
    direct = {name: one for name, one in task.related.items() if "parent" not in one}
    for name in (name for name, one in direct.items() if "time" not in one):
        keys = keys.merge(task.tables[name], "left", on=key)

    def add(name: str, rows: pd.DataFrame, **options: object) -> None:
        texts = dict.fromkeys(rows.select_dtypes(object), "categorical")
        tables.add_dataframe(rows.copy(), name, logical_types=texts, **options)

    add("decided", keys, index=key)
    for name, one in task.related.items():
        if "time" in one:
            add(name, task.tables[name], index="row", make_index=True, time_index=one["time"])
            tables.add_relationship("decided", key, name, key)
        elif "parent" in one:
            add(name, task.tables[name], index=one["on"])
            tables.add_relationship(name, one["on"], one["parent"], one["on"])
    return tables


def run(task: RelatedTask, window: str | None) -> dict[str, float]:
    """Return the savings, and the CPU seconds that the features of all the rows took."""
    key, started = next(iter(task.related.values()))["on"], time.process_time()
    features, _ = ft.dfs(
        entityset=entity_set(task, key),
        target_dataframe_name="decided",
        cutoff_time=task.X[[key, task.time]].set_axis([key, "time"], axis="columns"),
        agg_primitives=AGGREGATIONS,
        trans_primitives=[],
        max_depth=2,
        training_window=window,
        include_cutoff_time=False,
        cutoff_time_in_index=True,
    )
    seconds = time.process_time() - started
    features = features[~features.index.duplicated()]
    features = features.reindex(pd.MultiIndex.from_frame(task.X[[key, task.time]]))
    X = pd.concat([task.X.drop(columns=[key, task.time]), features.reset_index(drop=True)], axis=1)
    X = X.set_axis(range(X.shape[1]), axis="columns")
    is_number = X.dtypes.map(pd.api.types.is_numeric_dtype)
    X = X.astype({name: float if one else "category" for name, one in is_number.items()})
    train, test = task.split()
    model = lightgbm.LGBMClassifier(n_jobs=1, verbose=-1).fit(X[train], task.y[train])
    flagged = np.asarray(model.predict_proba(X[test]))[:, 1] * task.miss > 1
    return {"savings": task.savings(flagged), "seconds": seconds}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    data, name = sys.argv[1:]
    windows = WINDOWS[:1] if name == "own_times" else WINDOWS
    print(json.dumps([run(TASKS[name](Path(data)), window) for window in windows]))
