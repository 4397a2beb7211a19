"""Measure what is learned from open loans and from declined rows, and whether the claims hold."""

from collections.abc import Iterator, Sequence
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
LATER_SNAPSHOTS = (
    "2010-07-01",
    "2011-01-01",
    "2011-07-01",
    "2012-01-01",
    "2012-07-01",
    "2013-01-01",
)
# A loan is charged off this number of months after its last payment.
MONTHS_TO_CHARGE_OFF = 4
# The earlier model approves this share of the rows, and each other row with the second chance.
SAFEST, CHANCE = 0.6, 0.1
# Which test rows are approved at random matters much to a claim, so that is drawn several times.
DRAWS = 5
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


def young_loans(folder: Path) -> None:
    """Test on the latest half and fifth of the loans, and hold the claims against their ends."""
    lines, rows = [], _lending_club(folder)
    earned = 0.8 * (36 * rows["installment"] - rows["loan_amnt"]) - 0.06 * rows["loan_amnt"]
    payoffs = {"C_FP": earned, "C_FN": 0.42 * rows["loan_amnt"]}
    final = earned.mask(rows["charged_off"] == 1, -payoffs["C_FN"])
    for (day, (X, y), _), share in product(_snapshots(folder, LATER_SNAPSHOTS), (0.5, 0.8)):
        X, old = X.join(pd.DataFrame(payoffs)), X["issued"] < X["issued"].quantile(share)
        search = _search(scoring=LOANS, ignore=[*payoffs], timeout=None, n_iter=1, time="issued")
        search.set_params(duration="months", horizon=HORIZON).fit(X[old], y[old])
        claim = evaluate(search, X[~old], y[~old])
        real = final[claim.ledger.index][claim.ledger["decision"] == "approve"].sum()
        low, high = claim.figures["unseen"]["payoff_interval"]
        line = {"way": f"trained on {share}", "day": day, "held": 1 * (low <= real <= high)}
        lines.append(line | {"payoff": claim.figures["payoff"] / real - 1})
    _show(lines, "day")


def declined(folder: Path) -> None:
    """Train and test on the outcomes that an earlier model let through, and check the claims.

    ``payoff``, ``gain`` and ``seen rows`` are the relative errors of the two claims, and of one
    that goes by the seen rows alone. ``held`` says whether the gain's interval held the truth.
    """
    lines = []
    for name, seed, chance in product(("taiwan", "gmsc"), range(3), (CHANCE, 0)):
        train, test = FLAT_TASKS[name](folder).split(seed)
        X, new = _with_chances(train, test, chance)
        rng = np.random.default_rng(seed)
        search = _search(scoring=LOANS, ignore=["C_FP", "C_FN"], random_state=seed)
        search.set_params(propensity="chance").fit(X, _as_seen(X, train, rng))
        is_approved = search.predict(new) == "approve"
        if_approved = np.where(test.outcomes, -new["C_FN"], new["C_FP"])
        earned = if_approved * is_approved
        savings = 1 - test.cost_of(~is_approved).sum() / test.cost_without_a_model()
        for _, source in product(range(DRAWS if chance else 1), ("stated", "estimated")):
            seen = _as_seen(new, test, rng)
            claim = evaluate(search, new, seen, propensity={} if source == "estimated" else None)
            line = {
                "way": f"chance {chance}, {source}",
                "run": f"{name} {seed}",
                "savings": savings,
            }
            line["seen rows"] = earned[seen.notna()].mean() / earned.mean() - 1
            line["payoff"] = claim.figures["payoff"] / earned.sum() - 1
            if chance:  # Otherwise the gain is only claimed where an outcome could be seen.
                is_over_approving = claim.figures["best_constant"] == "approve"
                gain = earned.sum() - if_approved.sum() * is_over_approving
                low, high = claim.figures["gain_interval"]
                line |= {
                    "gain": claim.figures["gain"] / gain - 1,
                    "held": 1 * (low <= gain <= high),
                }
            lines.append(line)
    _show(lines, "run")


def _search(**options: Any) -> BayesSearchCV:
    return BayesSearchCV(timeout=TIME_LIMIT, random_state=0, verbose=False).set_params(**options)


def _lending_club(folder: Path) -> pd.DataFrame:
    rows = pd.read_csv(folder / "lending_club_2007_2011.csv.gz", low_memory=False)
    return rows[rows["term"] == 36]


def _snapshots(folder: Path, days: Sequence[str] = SNAPSHOTS) -> Iterator[tuple[str, Any, Any]]:
    """Yield each day, with the loans as they stood then, and the next ones as they ended."""
    rows = _lending_club(folder)
    issued, paid = (_months(rows[name]) for name in ("issue_d", "last_pymnt_d"))
    bad, features = rows["charged_off"], rows[FEATURES.split()].assign(issued=issued)
    ended = paid.fillna(issued) + MONTHS_TO_CHARGE_OFF * bad
    for day, today in zip(days, _months(pd.Series(days)), strict=True):
        old, new = issued < today, (issued >= today) & (issued < today + 6)
        book = features.assign(months=ended.clip(upper=today) - issued)[old]
        yield day, (book, bad.where(ended <= today)[old]), (features[new], bad[new])


def _months(dates: pd.Series) -> pd.Series:
    parsed = pd.to_datetime(dates)
    return 12 * parsed.dt.year + parsed.dt.month


def _with_chances(train: Task, test: Task, least: float) -> Iterator[pd.DataFrame]:
    """Yield both parts' rows, with the chance that an earlier model would have approved each."""
    first = train.take(np.arange(len(train.outcomes) // 10))
    model = LGBMClassifier(n_estimators=60, num_leaves=4, n_jobs=1, verbosity=-1)
    model.fit(first.features, first.outcomes)
    risks = [np.asarray(model.predict_proba(one.features))[:, 1] for one in (train, test)]
    for part, risk in zip((train, test), risks, strict=True):
        chance = np.where(risk <= np.quantile(risks[0], SAFEST), 1, least)
        yield part.features.join(part.costs[["C_FP", "C_FN"]]).assign(chance=chance)


def _as_seen(rows: pd.DataFrame, part: Task, rng: np.random.Generator) -> pd.Series:
    return part.outcomes.where(rng.random(len(rows)) < rows["chance"])


def _show(lines: list[dict[str, Any]], key: str) -> None:
    table = pd.DataFrame(lines).groupby(["way", key]).mean()
    print(table.round(3).to_string(), table.groupby("way").mean().round(4).to_string(), sep="\n")


if __name__ == "__main__":
    run_measures(__doc__, open_loans, young_loans, declined)
