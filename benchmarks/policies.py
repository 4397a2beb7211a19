"""The default policy of each kind, with rows that it has not seen, and default LightGBM."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor

from benchmarks.experiments import ExperimentTask, payoff_table
from benchmarks.quantities import QuantityTask
from benchmarks.suites import ALL_TASKS
from benchmarks.tasks import COSTS, MAX_TRAINING_ROWS
from benchmarks.ways import TIME_LIMIT, categories_of
from bottomline import BayesSearchCV, CostBenefitMatrix, Newsvendor, Policy, load_policy

KINDS = {
    "classes": ["taiwan", "fraud", "bank", "gmsc"],
    "an experiment": ["hillstrom", "welfare", "starbucks"],
    "a quantity": ["bike", "bakery", "juice"],
    "with text": ["reviews"],
    "with a history": ["handbook", "no_shows"],
}


class Case(NamedTuple):
    """A policy with any history at hand, and its test rows as it and LightGBM take them."""

    policy: Policy
    rows: pd.DataFrame
    outcomes: pd.Series
    lightgbm: Any
    matrix: Any


def case_of(data: Path, name: str, kept_in: Path) -> Case:
    """Search with no setting but a time limit, unless an earlier run has kept the policy."""
    train, test = ALL_TASKS[name](data).split(0, MAX_TRAINING_ROWS)
    X, rows, settings = _table(train), _table(test), _settings(train)
    if not (folder := kept_in / name).exists():
        search = BayesSearchCV(timeout=TIME_LIMIT, random_state=0, verbose=False, **settings)
        search.fit(X, train.outcomes).policy_.save(folder)
    policy = load_policy(folder).with_history(X, train.outcomes)
    prepare = categories_of(train.features)

    def as_array(features: pd.DataFrame) -> Any:
        coded = prepare(features).apply(
            lambda one: one.cat.codes if one.dtype == "category" else one
        )
        return np.ascontiguousarray(coded, dtype=np.float64)

    kind = LGBMRegressor if train.outcomes.nunique() > 2 else LGBMClassifier
    peer = kind(n_jobs=1, verbosity=-1).fit(as_array(train.features), train.outcomes).booster_
    rows = rows.drop(columns=settings.get("treatment", []))
    return Case(policy, rows, test.outcomes, peer, as_array(test.features))


def _table(task: Any) -> pd.DataFrame:
    if isinstance(task, ExperimentTask):
        return task.features.assign(action=task.actions)
    return task.features.join(task.costs)


def _settings(train: Any) -> dict[str, Any]:
    if isinstance(train, ExperimentTask):
        return {"scoring": payoff_table(train), "treatment": "action"}
    if isinstance(train, QuantityTask):
        return {"scoring": Newsvendor("short", "over"), "ignore": ["short", "over"]}
    payoffs = CostBenefitMatrix("-C_TP", "-C_TN", "-C_FP", "-C_FN")
    return {"scoring": payoffs, "ignore": COSTS, **(train.history or {})}
