"""Measure what history features cost: beside a trial, as rows grow, and for a single decision."""

from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.measures import run_measures
from benchmarks.speed import median_seconds
from bottomline import BayesSearchCV, CostBenefitMatrix, Policy
from bottomline.data.examples import synthetic_payments
from bottomline.policy.policy import reader_of

SIZES, SMALL, DECISIONS = (500_000, 5_000_000), 50_000, 20
QUICK = {"n_estimators": 100, "num_leaves": 8}
ROLES = {"time": "paid_at", "entities": ["card", "terminal", "merchant"], "gap": "7D"}


def payments(rows: int) -> tuple[pd.DataFrame, pd.Series]:
    """Return synthetic payments with three entity columns."""
    table = synthetic_payments(rows).drop(columns="payment")
    table["merchant"] = table["terminal"].str.slice(stop=-1)
    return table, table.pop("fraud")


def search_on(X: pd.DataFrame, y: pd.Series) -> BayesSearchCV:
    """Run a quick trial: 100 small trees of LightGBM, where a search's own may grow 1,000."""
    costs = CostBenefitMatrix(-2, 0, -2, "-amount")
    search = BayesSearchCV(scoring=costs, n_iter=1, random_state=0, verbose=False)
    return search.set_params(models=["lightgbm"], param_distributions=QUICK, **ROLES).fit(X, y)


def features_of(policy: Policy, X: pd.DataFrame, y: pd.Series) -> None:
    """Compute the features of all the rows, as training does."""
    reader_of(policy.with_history(X[:0])).with_derived(X, y.to_numpy())


def building(_: Path) -> None:
    """Time the features of a table and of one ten times as long, and then a trial on that."""
    policy, seconds = search_on(*payments(SMALL)).policy_, []
    for rows in SIZES:
        X, y = payments(rows)
        seconds += median_seconds(1, partial(features_of, policy, X, y))
    print(
        f"Features: {seconds[1]:.0f} s, or {seconds[1] / seconds[0]:.1f} times a tenth's",
        flush=True,
    )
    trial = search_on(X, y).cv_results_["time"].iloc[0]
    print(f"They take {seconds[1] / trial:.2f} of a trial's {trial:.0f} s")


def deciding(_: Path) -> None:
    """Time single decisions with a history, and with one a hundred times as long."""
    policy, seconds = search_on(*payments(SMALL)).policy_, []
    for rows in (SMALL, SIZES[1]):
        X, y = payments(rows)
        decide = partial(policy.decide_one, history=(X[:-DECISIONS], y[:-DECISIONS]))
        calls = [partial(decide, row) for row in X[-DECISIONS:].to_dict("records")]
        seconds.append(sum(median_seconds(5, *calls)) / DECISIONS)
    print(
        f"One decision: {1000 * seconds[1]:.0f} ms, or {seconds[1] / seconds[0]:.2f} times as long"
    )


if __name__ == "__main__":
    run_measures(__doc__, building, deciding)
