"""Measure several actions, limits and late money on real tables."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks.measures import run_measures
from benchmarks.tasks import TASKS
from bottomline import BayesSearchCV, CostBenefitMatrix, PayoffTable, evaluate
from bottomline.data.dataset import Dataset
from bottomline.data.labels import by_outcome
from bottomline.decisions.lagrangian import constrained_rule
from bottomline.decisions.predictions.base import Prediction
from bottomline.objectives.constraints import Constraint

SEEDS, TRIALS = (0, 1, 2), 10
# The review environment's cells, with a fee that suits payments of 26 on average.
CELLS: dict[str, dict[int, float | str]] = {
    "approve": {0: 0, 1: "-amount"},
    "review": {0: -0.5, 1: "-0.5 - 0.1 * amount"},
    "decline": {0: "-0.25 * amount", 1: 0},
}
QUEUES = ["VF", "F", "M", "L"]
# By true class and the class that it is called. Any other error costs 1.
DEAR_ERRORS = {("L", "VF"): 10, ("L", "F"): 5, ("M", "VF"): 5, ("M", "F"): 5}


def searched(X: Any, y: Any, seed: int, **options: Any) -> BayesSearchCV:
    """Run a short search."""
    return BayesSearchCV(n_iter=TRIALS, random_state=seed, verbose=False, **options).fit(X, y)


def split(file: Path, target: str, seed: int) -> list[Any]:
    """Hold out a quarter of a file's rows."""
    X = pd.read_csv(file)
    y = X.pop(target)
    return list(train_test_split(X, y, stratify=y, random_state=seed))


def review(data: Path) -> None:
    """Print how a 2% cap holds on the fraud task, and what a third action adds."""
    for seed in SEEDS:
        (X, y, *_), (new, outcomes, *_) = TASKS["fraud"](data).split(seed)
        results = {}
        for left_out in (None, "review", "decline"):
            table = PayoffTable({name: row for name, row in CELLS.items() if name != left_out})
            limits = {} if left_out == "review" else {"max_share": {"review": 0.02}}
            policy = searched(X, y, seed, scoring=table, limits=limits).policy_
            results[left_out] = evaluate(policy, new, outcomes)
        three, two = results.pop(None), max(results.values(), key=lambda one: one.figures["payoff"])
        lead = three.ledger["payoff"] - two.ledger["payoff"]
        (cap,) = three.figures["limits"]
        others = ", ".join(
            f"no {name} {one.figures['payoff']:.0f}" for name, one in results.items()
        )
        print(
            f"seed {seed}: reviews {cap['value']:.2%} ± {cap['standard_error']:.2%} at a price of "
            f"{cap['price']:.2f}; payoff {three.figures['payoff']:.0f}, {others}; "
            f"lead {lead.sum():.0f} ± {lead.sem() * len(lead):.0f}"
        )


def classes(data: Path) -> None:
    """Print the cost of sending computing jobs to the wrong one of four queues."""
    costs = {a: {k: -DEAR_ERRORS.get((k, a), int(k != a)) for k in QUEUES} for a in QUEUES}
    for seed in SEEDS:
        X, new, y, outcomes = split(data / "hpc_jobs_multiclass.csv", "class", seed)
        policy = searched(X, y, seed, scoring=PayoffTable(costs)).policy_
        figures = evaluate(policy, new, outcomes).figures
        print(
            f"seed {seed}: a job costs {-figures['score']:.3f}, and "
            f"{-figures['baselines']['likeliest']['score']:.3f} in its likeliest queue"
        )


def claims(data: Path) -> None:
    """Print what it saves to pass motor policies on for 150 each, before their claims are known."""
    costs, late = CostBenefitMatrix(-150, 0, -150, "-ClaimAmount"), ["ClaimAmount", "ClaimNb"]
    for seed in SEEDS:
        X, new, y, outcomes = split(data / "ausprivauto0405.csv.gz", "ClaimOcc", seed)
        policy = searched(X, y, seed, scoring=costs, known_after=late).policy_
        figures = evaluate(policy, new, outcomes).figures
        error = figures["gain_standard_error"] / (figures["gain"] - figures["payoff"])
        print(f"seed {seed}: savings {figures['savings']:.3f} ± {error:.3f}")


def speed(data: Path) -> None:
    """Print how long repricing takes beside its search, and limits beside a sort."""

    def seconds(function: Callable[..., Any], *arguments: Any, **options: Any) -> float:
        started = time.process_time()
        function(*arguments, **options)
        return time.process_time() - started

    (X, y, *_), _ = TASKS["fraud"](data).split(0)
    search = BayesSearchCV(scoring=PayoffTable(CELLS), random_state=0, verbose=False)
    whole, cap = seconds(search.fit, X, y), {"max_share": {"review": 0.02}}
    again = seconds(search.policy_.reprice, limits=cap, out_of_fold=search.out_of_fold_)
    print(f"Repricing took {again:.2f} s, 1/{whole / again:.0f} of the default search")

    rng, rows = np.random.default_rng(0), 10**6
    chance, amount = rng.beta(0.3, 8, rows), pd.DataFrame({"amount": rng.lognormal(4, 1, rows)})
    payoffs = PayoffTable(CELLS).payoff_matrix().evaluate(amount)
    prediction = Prediction(by_outcome(chance), amount, payoffs)
    dataset = Dataset.from_xy(None, rng.random(rows) < chance)
    limits = [Constraint("max_share", 0.05, "review", 1), Constraint("min_recall", 0.7)]
    limits, sort = [*limits, Constraint("min_precision", 0.12)], seconds(np.argsort, chance)
    for count in (1, 2, 3):
        took = seconds(constrained_rule, limits[:count], prediction, dataset)
        print(f"{count} limit(s) on {rows:,} rows: {took:.1f} s, or {took / sort:.0f} sorts")


if __name__ == "__main__":
    run_measures(__doc__, review, classes, claims, speed)
