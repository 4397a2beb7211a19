"""Experiments that are simulated, so that the true gain of any policy is known."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from benchmarks.measures import run_measures
from bottomline import BayesSearchCV, PayoffTable
from bottomline.policy.policy import reader_of
from bottomline.report.evaluation import Evaluation
from bottomline.report.sections.headline import headline

ROWS, POPULATION, POLICIES, TESTS_EACH = 4_000, 100_000, 25, 16


class World(NamedTuple):
    """How actions are assigned, and what they do. Every action but the first has the ``cost``."""

    confounding: float = 0.0
    effect: float = 1.0
    cost: float = 0.07
    actions: int = 2
    level: float = -0.5
    is_numeric: bool = False
    group_size: int = 1

    def draw(self, rows: int, seed: Any) -> tuple[pd.DataFrame, Any, Any]:
        """Return rows, their outcomes, and each action's true mean payoff on each."""
        rng, group = np.random.default_rng(seed), np.arange(rows) // self.group_size
        X = pd.DataFrame(rng.normal(size=(rows, 6)), columns=[*"abcdef"])
        X["kind"] = rng.choice(["x", "y", "z"], rows)
        common = (X["a"] + 0.5 * X["c"] * (X["d"] > 0) + 0.5 * (X["kind"] == "x")).to_numpy()
        chances = softmax(self.confounding * np.outer(common, range(self.actions)), axis=1)
        got = (chances.cumsum(axis=1) < rng.random(rows)[group, None]).sum(axis=1)
        lifts = np.array([0 * common, 0.8 * (X["b"] > 0), 0.4 + 0.4 * X["e"]])[: self.actions]
        shared = 0.5 * rng.normal(size=rows)[group] * (self.group_size > 1)
        means = expit(self.level + 0.8 * common + shared + self.effect * lifts).T
        own = means[np.arange(rows), got]
        y = own * rng.lognormal(-0.5, 1, rows) if self.is_numeric else 1 * (rng.random(rows) < own)
        X = X.assign(arm=got, group=group + rng.integers(2**40))
        return X, y, means - self.cost * (np.arange(self.actions) > 0)

    @property
    def payoffs(self) -> PayoffTable:
        """A unit of outcome is worth 1."""
        costs = enumerate([0.0, *[self.cost] * (self.actions - 1)])
        if self.is_numeric:
            return PayoffTable({action: f"outcome - {cost}" for action, cost in costs})
        return PayoffTable({action: {0: -cost, 1: 1 - cost} for action, cost in costs})


WORLDS = {
    "Randomized": World(),
    "Randomized, three actions": World(actions=3),
    "Randomized, rare outcome": World(level=-4, cost=0.015),
    "Randomized by groups of 40": World(group_size=40),
    "Confounded": World(confounding=1),
    "Strongly confounded": World(confounding=2),
    "Confounded, numeric, three actions": World(confounding=0.6, actions=3, is_numeric=True),
    "No effect": World(effect=0, cost=0.005),
    "No effect, confounded": World(effect=0, cost=0.005, confounding=1),
}


def coverage(data: Path) -> None:
    """Count how often the interval holds the true gain, and how often the gain is called clear."""
    warnings.simplefilter("ignore")
    for name, world in WORLDS.items():
        found = []
        for seed in range(POLICIES):
            X, y, _ = world.draw(ROWS, [seed, 0])
            search = BayesSearchCV(scoring=world.payoffs, treatment="arm", n_iter=4, cv=3)
            search.set_params(ignore=["group"], random_state=seed, verbose=False)
            policy = search.fit(X, y, groups=X["group"] if world.group_size > 1 else None).policy_
            X, _, truth = world.draw(POPULATION, [seed, 1])
            decided = policy.decide(X)
            own = truth[np.arange(POPULATION), decided["decision"]]
            for test in range(TESTS_EACH):
                dataset = reader_of(policy).dataset(*world.draw(ROWS, [seed, 2, test])[:2])
                evaluation = Evaluation.build(policy, dataset.with_roles(policy.metadata.roles))
                figures, gain = headline(evaluation), ROWS * (own.mean() - truth.mean(axis=0).max())
                low, high = figures["gain_interval"]
                found.append(
                    [
                        low - 1e-9 <= gain <= high + 1e-9,
                        figures["gain_is_clear"],
                        gain,
                        figures["gain"],
                    ]
                )
        holds, is_clear, true, measured = np.mean(found, axis=0)
        print(
            f"{name}: holds the true gain {holds:.1%}, clear gain {is_clear:.1%}, mean true gain "
            f"{true:.1f}, mean measured gain {measured:.1f}",
            flush=True,
        )


if __name__ == "__main__":
    run_measures(__doc__, coverage)
