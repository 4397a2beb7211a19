"""Measure how often the report's interval holds the true gain, and what a large report costs."""

import time
import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit

from benchmarks.measures import run_measures
from benchmarks.tasks import COSTS, TASKS
from bottomline import BayesSearchCV, CostBenefitMatrix, FraudCost, Policy, evaluate
from bottomline.data.examples import synthetic_transactions
from bottomline.data.split_keys import SplitKeys
from bottomline.policy.policy import reader_of
from bottomline.report.evaluation import Evaluation
from bottomline.report.sections.headline import headline

DRAWS = 1_000
search = partial(BayesSearchCV, n_iter=1, max_models=1, random_state=0, verbose=False)


def print_coverage(name: str, draws: Iterable[Evaluation]) -> None:
    """Print how often each interval holds the draws' mean gain, and how often it is above it."""
    leads, bounds, too_short = [], [], []
    for evaluation in draws:
        gain = evaluation.gains.sum()
        error = evaluation.gains.std(ddof=1) * np.sqrt(len(evaluation.gains))
        leads.append(evaluation.payoffs.sum() - evaluation.ledger.realized.sum(axis=0))
        bounds.append(
            [headline(evaluation)["gain_interval"], gain + error * np.array([-1.96, 1.96])]
        )
        too_short.append(evaluation.ledger.clusters.is_too_short(evaluation.gains))
    truth, (low, high) = np.mean(leads, axis=0).min(), np.transpose(bounds)
    held, above = ((low <= truth) & (truth <= high)).mean(axis=1), (low > truth).mean(axis=1)
    widths = np.median(high - low, axis=1)
    print(
        f"{name}: holds {held[0]:.1%} (textbook {held[1]:.1%}), overstates {above[0]:.1%} "
        f"(textbook {above[1]:.1%}), {widths[0] / widths[1]:.2f} times as wide, "
        f"too short {np.mean(too_short):.1%}"
    )


def tasks(data: Path) -> None:
    """Draw test sets, with replacement, from each task's held-out rows."""
    payoffs, rng = CostBenefitMatrix("-C_TP", "-C_TN", "-C_FP", "-C_FN"), np.random.default_rng(0)
    for name, load in TASKS.items():
        (X, y), (X_new, y_new) = (
            (part.features.join(part.costs), part.outcomes) for part in load(data).split(0)
        )
        policy = search(scoring=payoffs, ignore=COSTS).fit(X, y).policy_
        evaluation = Evaluation.build(policy, reader_of(policy).dataset(X_new, y_new))
        for rows in (300, 3_000):
            draws = (evaluation.take(rng.integers(len(y_new), size=rows)) for _ in range(DRAWS))
            print_coverage(f"{name}, {rows:,} rows", draws)


class World(NamedTuple):
    """Synthetic rows whose log-odds move by customer, and by day with so much ``memory``."""

    by_customer: float = 0.0
    by_day: float = 0.0
    memory: float = 0.0

    def rows(self, count: int, rng: np.random.Generator) -> pd.DataFrame:
        """Draw rows of 100 new customers, of whom the largest has an eighth, and 90 new days."""
        X = pd.DataFrame({"x": rng.normal(size=count), "amount": rng.lognormal(3, 1, count)})
        X["customer"] = rng.choice(100, count, p=(sizes := 1 / np.arange(2, 102)) / sizes.sum())
        X["day"] = rng.integers(90, size=count)
        shocks = rng.normal(size=300) * np.sqrt(1 - self.memory**2)
        risk = self.by_customer * rng.normal(size=100)[X["customer"]]
        risk += self.by_day * lfilter([1], [1, -self.memory], shocks)[-90:][X["day"]]
        return X.assign(y=rng.random(count) < expit(1.5 * X["x"] - 2.5 + risk))

    def evaluation(self, policy: Policy, rng: np.random.Generator) -> Evaluation:
        """Draw a test set, and decide it."""
        rows = self.rows(3_000, rng)
        days = rows["day"] if self.by_day else None
        order = SplitKeys.of(days, rows["customer"] if self.by_customer else None, None)
        return Evaluation.build(
            policy, replace(reader_of(policy).dataset(rows, rows["y"]), split_keys=order)
        )


WORLDS = {
    "independent rows": World(),
    "customers": World(by_customer=1),
    "days": World(by_day=0.7),
    "runs of about 5 days": World(by_day=0.7, memory=0.8),
    "runs of about 20 days": World(by_day=0.7, memory=0.95),
    "customers, and runs of about 5 days": World(1, 0.7, 0.8),
}


def clusters(_: Path) -> None:
    """Draw test sets from worlds in which rows go up and down together."""
    payoffs = CostBenefitMatrix(false_positive=-10, false_negative="-amount")
    rng = np.random.default_rng(0)
    for name, world in WORLDS.items():
        rows = pd.concat([world.rows(1_000, rng) for _ in range(20)])
        policy = search(scoring=payoffs).fit(rows[["x", "amount"]], rows["y"]).policy_
        print_coverage(name, (world.evaluation(policy, rng) for _ in range(DRAWS)))


def size(_: Path) -> None:
    """Print the report's size, and its time beside that of deciding the same rows."""
    X = synthetic_transactions().drop(columns="transaction")
    fitted = BayesSearchCV(scoring=FraudCost(), n_iter=7, random_state=0, verbose=False)
    fitted.fit(X.drop(columns="fraud"), X["fraud"])
    for rows in (10_000, 1_000_000):
        X = synthetic_transactions(rows, 1).assign(customer=np.arange(rows) // 7)
        X["day"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(rows) % 365, unit="D")
        started = time.perf_counter()
        fitted.policy_.decide(X)
        deciding, by = time.perf_counter() - started, ["shop", "amount"]
        page = evaluate(fitted, X, X["fraud"], segments=by, time="day", groups="customer").html
        reporting = time.perf_counter() - started - deciding
        print(
            f"{rows:,} rows: {len(page.encode()) / 1e3:.0f} kB in {reporting:.1f} s, which is "
            f"{reporting / deciding:.1f} times the {deciding:.1f} s of deciding them"
        )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "No proven gain")
    run_measures(__doc__, tasks, clusters, size)
