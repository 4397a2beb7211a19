"""What business rules and budgets for groups add to the time of deciding, on one core."""

import warnings
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from timeit import timeit
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from bottomline import BayesSearchCV, Newsvendor, PayoffTable, Rule
from bottomline.data.examples import synthetic_stock, synthetic_transactions

GROUPS, REPEATS = 1_000, 3
PAYMENTS = PayoffTable(
    {
        "approve": {0: 0, 1: "-amount"},
        "review": {0: -3, 1: "-3 - 0.1 * amount"},
        "decline": {0: "-0.25 * amount", 1: 0},
    },
    spend={"review": "2 + 0.01 * amount", "decline": 1},
)
FOR_PAYMENTS = [
    Rule("too large", "amount > 3000", action="decline"),
    Rule(
        "new and abroad", "fillna(account_days, 0) < 3 and abroad and amount > 300", action="review"
    ),
    Rule("tiny", "amount < 2", action="approve"),
    Rule("food", 'shop == "groceries" and amount < 30', forbid="decline"),
    Rule("fuel", 'shop == "fuel" and channel == "in person"', forbid="decline"),
    Rule("night", "hour < 5 and payments_today > 6", forbid="approve"),
    Rule("old account", "fillna(account_days, 0) > 3000", forbid="review"),
    Rule("games", 'shop in ["games", "travel"] and amount > 2000', forbid="approve"),
    Rule("burst", "payments_today > 8", action="decline"),
    Rule("closed", "hour == 3 and amount < 10", forbid="review"),
]
FOR_ORDERS = [
    *(Rule(f"shelf {n}", f'shop == "shop {n}"', high=40 + 10 * n) for n in range(1, 9)),
    Rule("display", "promotion and not rain", low=1),
    Rule("no sushi", 'product == "sushi" and rain', action=0),
]


def timed(runs: dict[str, Callable[[], Any]]) -> pd.Series:
    """Return the shortest of a few times of each run. The runs take turns."""
    times = [{name: timeit(run, number=1) for name, run in runs.items()} for _ in range(REPEATS)]
    return pd.DataFrame(times).min()


def compare(
    name: str,
    scoring: Any,
    rules: list[Rule],
    train: Any,
    X: pd.DataFrame,
    budgets: list[dict[str, float]],
) -> None:
    """Print each budget's time under the rules, as a multiple of plain deciding."""
    search = BayesSearchCV(scoring=scoring, n_iter=8, random_state=0, verbose=False).fit(*train)
    ruled = search.policy_.reprice(rules=rules, out_of_fold=search.out_of_fold_)
    X = X.assign(team=np.random.default_rng(0).integers(GROUPS, size=len(X)).astype(str))
    runs = {"plain": partial(search.policy_.decide, X), "rules": partial(ruled.decide, X)}
    for budget in budgets:
        each: Any = {key: int(share * len(X) / GROUPS) for key, share in budget.items()}
        runs[f"rules and {each}"] = partial(ruled.decide, X, budget=each, per="team")
    times = timed({**runs})
    print(
        f"{name}: {times['plain']:.2f} s", (times / times["plain"]).round(2).to_string(), sep="\n"
    )


def main() -> None:
    """Run the comparison."""
    parser = ArgumentParser("python -m benchmarks.rules", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    warnings.simplefilter("ignore")
    train = synthetic_transactions().drop(columns="transaction")
    X = synthetic_transactions(rows, seed=1).drop(columns=["transaction", "fraud"])
    budgets = [{"review": 0.02}, {"review": 0.02, "decline": 0.005}, {"spend": 0.08}]
    compare("Payments", PAYMENTS, FOR_PAYMENTS, (train, train.pop("fraud")), X, budgets)
    train = synthetic_stock().drop(columns=["order", "day", "item"])
    demand = train.pop("demand")
    X = pd.concat([train] * (rows // len(train) + 1), ignore_index=True)[:rows]
    orders = Newsvendor("price - cost", "cost", spend="cost * quantity")
    compare("Orders", orders, FOR_ORDERS, (train, demand), X, [{"quantity": 20}, {"spend": 15}])


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
