"""The features that a data scientist would write by hand for a task with text or a history.

Each function returns the training rows' features, and a function that gives those of test rows.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from benchmarks.tasks import Task

Built = tuple[pd.DataFrame, Callable[[Task], pd.DataFrame]]
DAYS, TEXT = (1, 7, 30), ["Title", "Review Text"]


def text_features(train: Task) -> Built:
    """Replace the text by the cross-fitted score of a TF-IDF logistic regression."""

    def text(task: Task) -> pd.Series:
        return task.features[TEXT].fillna("").agg(" ".join, axis="columns")

    words = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    matrix, model = words.fit_transform(text(train)), LogisticRegression(C=4, solver="liblinear")
    scores = cross_val_predict(model, matrix, train.outcomes, method="decision_function")
    model.fit(matrix, train.outcomes)

    def with_scores(task: Task, own: object) -> pd.DataFrame:
        return task.features.drop(columns=TEXT).assign(score=own)

    return with_scores(train, scores), lambda test: with_scores(
        test, model.decision_function(words.transform(text(test)))
    )


def window_features(train: Task) -> Built:
    """Add each entity's count, mean amount and known outcome rate over 1, 7 and 30 days."""
    return _windows([train]), lambda test: _windows([train, test]).loc[test.features.index]


def _windows(tasks: list[Task]) -> pd.DataFrame:
    history = tasks[0].history
    assert history is not None
    rows = pd.concat([task.features for task in tasks])
    time, gap = rows[history["time"]], pd.Timedelta(days=history["gap"])
    events = pd.DataFrame({"at": time, "rows": 1.0, "amount": rows.get("TX_AMOUNT", 0.0)})
    events["outcomes"] = pd.concat([task.outcomes for task in tasks])
    built = {"hour": time.dt.hour, "weekday": time.dt.day_of_week}
    for entity in history["entities"]:
        own = events.assign(entity=rows[entity])
        totals = own[["rows", "amount", "outcomes"]].groupby(own["entity"]).cumsum()
        totals = totals.assign(at=time, entity=own["entity"])
        before, known = _until(totals, pd.Timedelta(0)), _until(totals, gap, inclusive=True)
        for days in DAYS:
            window = pd.Timedelta(days=days)
            recent = before - _until(totals, window)
            late = known - _until(totals, gap + window, inclusive=True)
            built[f"{entity} rows {days}"] = recent["rows"]
            built[f"{entity} rate {days}"] = late["outcomes"] / late["rows"]
            built[f"{entity} mean {days}"] = mean = recent["amount"] / recent["rows"]
            built[f"{entity} ratio {days}"] = events["amount"] / mean.replace(0, np.nan)
    return rows.drop(columns=[history["time"], *history["entities"]]).assign(**built)


def _until(totals: pd.DataFrame, age: pd.Timedelta, *, inclusive: bool = False) -> pd.DataFrame:
    """Return each row's entity's running totals as they stood so long before the row."""
    asked = totals[["entity"]].assign(at=(totals["at"] - age).astype(totals["at"].dtype))
    found = pd.merge_asof(asked, totals, on="at", by="entity", allow_exact_matches=inclusive)
    return found.drop(columns=["at", "entity"]).fillna(0).set_axis(totals.index)
