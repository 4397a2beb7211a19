"""Measure what is learned from open loans and from declined rows, and whether the claims hold."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.metrics import log_loss

from benchmarks.measures import run_measures
from benchmarks.tasks import FLAT_TASKS, Task
from benchmarks.ways import TIME_LIMIT
from bottomline import BayesSearchCV, PayoffTable, evaluate

FEATURES = """loan_amnt int_rate annual_inc dti delinq_2yrs inq_last_6mths open_acc pub_rec
revol_bal revol_util total_acc grade home_ownership purpose"""
SNAPSHOTS, HORIZON = ("2009-07-01", "2010-01-01", "2010-07-01", "2011-01-01"), 42
# A loan is charged off this number of months after its last payment.
MONTHS_TO_CHARGE_OFF = 4
# The earlier model approves this share of the rows, and each other row with the second chance.
SAFEST, CHANCE = 0.6, 0.1
LOANS = PayoffTable(
    {"approve": {0: "C_FP", 1: "-C_FN"}, "decline": {0: 0, 1: 0}}, hides_outcome=["decline"]
)


def open_loans(folder: Path) -> None:
    """Train on Lending Club's loans as they stood on four days, and test on the next six months."""
    lines = []
    for day, (X, y), (new, real) in _snapshots(folder):
        closed, plain = y.notna(), X.drop(columns=["months", "issued"])
        declared = {"duration": "months", "horizon": HORIZON}
        ways = {
            "duration and time": _search(**declared, time="issued").fit(X, y),
            "duration alone": _search(**declared, ignore=["issued"]).fit(X, y),
            "finished loans only": _search().fit(plain[closed], y[closed]),
        }
        for way, search in ways.items():
            predicted = search.predict_proba(new)[:, 1]
            score = 1 - log_loss(real, predicted) / log_loss(real, 0 * predicted + real.mean())
            line = {"way": way, "day": day, "open": 1 - closed.mean(), "score": score}
            lines.append(line | {"predicted over real": predicted.mean() / real.mean()})
    _show(lines, "day")


def declined(folder: Path) -> None:
    """Train and test on the outcomes that an earlier model let through, and check the claims.

    ``payoff``, ``gain`` and ``seen rows`` are the relative errors of the two claims, and of one
    that goes by the seen rows alone. ``held`` says whether the gain's interval held the truth.
    """
    lines = []
    for name, seed, chance in product(("taiwan", "gmsc"), range(3), (CHANCE, 0)):
        train, test = FLAT_TASKS[name](folder).split(seed)
        (X, y), (new, seen) = _as_decided(train, test, chance, seed)
        search = _search(scoring=LOANS, ignore=["C_FP", "C_FN"], random_state=seed)
        is_approved = search.set_params(propensity="chance").fit(X, y).predict(new) == "approve"
        if_approved = np.where(test.outcomes, -new["C_FN"], new["C_FP"])
        earned = if_approved * is_approved
        line = {
            "run": f"{name} {seed}",
            "seen rows": earned[seen.notna()].mean() / earned.mean() - 1,
        }
        line["savings"] = 1 - test.cost_of(~is_approved).sum() / test.cost_without_a_model()
        for source, propensity in {"stated": "chance", "estimated": {}}.items():
            claim = evaluate(search, new, seen, propensity=propensity).figures
            errors = {"payoff": claim["payoff"] / earned.sum() - 1}
            if chance:  # Otherwise the gain is only claimed where an outcome could be seen.
                gain = earned.sum() - if_approved.sum() * (claim["best_constant"] == "approve")
                low, high = claim["gain_interval"]
                errors |= {"gain": claim["gain"] / gain - 1, "held": float(low <= gain <= high)}
            lines.append({"way": f"chance {chance}, {source}"} | line | errors)
    _show(lines, "run")


def _search(**options: Any) -> BayesSearchCV:
    return BayesSearchCV(timeout=TIME_LIMIT, random_state=0, verbose=False).set_params(**options)


def _snapshots(folder: Path) -> Iterator[tuple[str, Any, Any]]:
    """Yield each day, with the loans as they stood then, and the next ones as they ended."""
    rows = pd.read_csv(folder / "lending_club_2007_2011.csv.gz", low_memory=False)
    rows = rows[rows["term"] == 36]
    issued, paid = (_months(rows[name]) for name in ("issue_d", "last_pymnt_d"))
    bad, features = rows["charged_off"], rows[FEATURES.split()].assign(issued=issued)
    ended = paid.fillna(issued) + MONTHS_TO_CHARGE_OFF * bad
    for day, today in zip(SNAPSHOTS, _months(pd.Series(SNAPSHOTS)), strict=True):
        old, new = issued < today, (issued >= today) & (issued < today + 6)
        book = features.assign(months=ended.clip(upper=today) - issued)[old]
        yield day, (book, bad.where(ended <= today)[old]), (features[new], bad[new])


def _months(dates: pd.Series) -> pd.Series:
    parsed = pd.to_datetime(dates)
    return 12 * parsed.dt.year + parsed.dt.month


def _as_decided(
    train: Task, test: Task, least: float, seed: int
) -> Iterator[tuple[pd.DataFrame, pd.Series]]:
    """Yield both parts with each row's chance, and without the outcomes of those declined."""
    rng, first = np.random.default_rng(seed), train.take(np.arange(len(train.outcomes) // 10))
    model = LGBMClassifier(n_estimators=60, num_leaves=4, n_jobs=1, verbosity=-1)
    model.fit(first.features, first.outcomes)
    cutoff = np.quantile(np.asarray(model.predict_proba(train.features))[:, 1], SAFEST)
    for part in (train, test):
        chance = np.where(np.asarray(model.predict_proba(part.features))[:, 1] <= cutoff, 1, least)
        rows = part.features.join(part.costs[["C_FP", "C_FN"]]).assign(chance=chance)
        yield rows, part.outcomes.where(rng.random(len(rows)) < chance)


def _show(lines: list[dict[str, Any]], key: str) -> None:
    table = pd.DataFrame(lines).set_index(["way", key]).sort_index()
    print(table.round(3).to_string(), table.groupby("way").mean().round(4).to_string(), sep="\n")


if __name__ == "__main__":
    run_measures(__doc__, open_loans, declined)
