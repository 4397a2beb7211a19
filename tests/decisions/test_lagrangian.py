"""The limited rule against the linear programme that it stands for."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.optimize import linprog

from bottomline.data.dataset import Dataset
from bottomline.data.labels import by_outcome
from bottomline.decisions.lagrangian import constrained_rule
from bottomline.decisions.predictions.base import Prediction
from bottomline.objectives.constraints import Constraint, InfeasibleError

MIXES = [
    ["review"],
    ["decline"],
    ["flags"],
    ["recall"],
    ["precision"],
    ["review", "decline"],
    ["review", "recall"],
    ["flags", "recall"],
    ["review", "precision"],
    ["precision", "recall"],
    ["review", "decline", "recall"],
    ["review", "precision", "recall"],
]


class Problem:
    """Groups of tied rows. Each has both outcomes, weighted so that its probability is exact."""

    def __init__(self, seed, mix, groups=60):
        rng = np.random.default_rng(seed)
        self.p = p = rng.beta(0.7, 1.5, groups).clip(0.001, 0.999)
        amount = rng.lognormal(3, rng.choice([0, 1]), groups)
        self.size = rng.integers(1, 4, groups)
        fee, missed, annoyed = rng.uniform([0.5, 0, 0.1], [4, 0.3, 1])
        cells = [[0, -amount], [-fee, -fee - missed * amount], [-annoyed * amount, 0]]
        self.payoffs = np.array([[cell + 0 * p for cell in row] for row in cells]).transpose(
            2, 0, 1
        )
        self.values = self.payoffs[..., 0] * (1 - p[:, None]) + self.payoffs[..., 1] * p[:, None]
        weights = np.append(self.size * (1 - p), self.size * p)
        self.dataset = Dataset.from_xy(None, np.repeat([0, 1], groups), weights)
        share, rate = rng.uniform(0.02, 0.4, 3), rng.uniform([0.5, 0.4], [0.99, 0.7])
        review, decline, flags = (np.tile(row, (groups, 1)) for row in np.eye(3)[[1, 2, 0]])
        flags = 1 - flags
        # Each limit, and the same written out as rows whose sum may not be above 0.
        known = {
            "review": (Constraint("max_share", share[0], "review", 1), review - share[0]),
            "decline": (Constraint("max_share", share[1], "decline", 2), decline - share[1]),
            "flags": (Constraint("max_share", 0.3 + share[2]), flags - 0.3 - share[2]),
            "recall": (Constraint("min_recall", rate[0]), (rate[0] - flags) * p[:, None]),
            "precision": (Constraint("min_precision", rate[1]), flags * (rate[1] - p[:, None])),
        }
        self.limits = [known[name][0] for name in mix]
        self.excess = np.array([known[name][1] * self.size[:, None] for name in mix])

    def optimum(self, slack=0):
        """The most that can be earned if rows may be split between actions."""
        solved = linprog(
            -(self.values * self.size[:, None]).ravel(),
            self.excess.reshape(len(self.limits), -1),
            -slack * np.ptp(self.excess, axis=2).max(axis=1),
            np.kron(np.eye(len(self.p)), np.ones(3)),
            np.ones(len(self.p)),
        )
        return -solved.fun if solved.success else None

    def actions(self, unit=1):
        payoffs, p = np.concatenate([self.payoffs] * 2) * unit, np.tile(self.p, 2)
        rule = constrained_rule(self.limits, Prediction(by_outcome(p), None, payoffs), self.dataset)
        return rule.apply(None, Prediction(by_outcome(self.p), None, self.payoffs * unit))


@pytest.mark.parametrize("mix", MIXES, ids="+".join)
@pytest.mark.parametrize("seed", range(8))
def test_limits_hold_and_cost_at_most_one_tied_group_each(mix, seed):
    problem = Problem(seed, mix)
    try:
        actions, groups = problem.actions(), np.arange(len(problem.p))
    except InfeasibleError:
        assert problem.optimum(slack=1) is None  # There is not even room for one group.
        return
    assert problem.excess[:, groups, actions].sum(axis=1).max() <= 1e-9
    earned = problem.values[groups, actions] @ problem.size
    one_group = (np.ptp(problem.values, axis=1) * problem.size).max()
    assert -1e-6 <= problem.optimum() - earned <= len(mix) * one_group


@given(st.integers(0, 999), st.sampled_from(MIXES), st.sampled_from([100, 1 / 3, 1e9, 1e-7]))
def test_the_currency_changes_no_decision(seed, mix, unit):
    problem = Problem(seed, mix, groups=30)
    assume(problem.optimum(slack=1) is not None)
    assert problem.actions(unit).tolist() == problem.actions().tolist()


@pytest.mark.parametrize("mix", MIXES, ids="+".join)
def test_on_many_rows_the_loss_is_next_to_nothing(mix):
    """One group's payoff is a loose bound. On 1,000 groups the loss is a few per mille."""
    problem = Problem(3, mix, groups=1000)
    earned = problem.values[np.arange(1000), problem.actions()] @ problem.size
    assert earned == pytest.approx(problem.optimum(), rel=0.003)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("power", [0.8, 1.2])
def test_probabilities_that_are_off_cost_little_beside_a_grid_of_all_prices(seed, power):
    rng = np.random.default_rng(seed)
    true, amount = rng.beta(0.4, 5, 3000), rng.lognormal(4, 1, 3000)
    p, y, none = true**power, rng.random(3000) < true, np.zeros(3000)
    cells = [[none, -amount], [none - 3, -3 - 0.1 * amount], [-0.25 * amount, none]]
    payoffs = np.moveaxis(np.array(cells), -1, 0)
    values = payoffs[..., 0] * (1 - p[:, None]) + payoffs[..., 1] * p[:, None]

    def earned(actions):
        keeps = (actions == 1).mean() <= 0.03 and y[actions > 0].mean() >= 0.33
        return values[range(3000), actions].sum() if keeps else -np.inf

    by_grid = max(
        earned((values - [0, review, 0] + np.outer(precision * (p - 0.33), [0, 1, 1])).argmax(1))
        for review in np.geomspace(1, 300, 25)
        for precision in np.geomspace(1, 1e4, 25)
    )
    limits = [Constraint("max_share", 0.03, "review", 1), Constraint("min_precision", 0.33)]
    prediction = Prediction(by_outcome(p), None, payoffs)
    rule = constrained_rule(limits, prediction, Dataset.from_xy(None, y))
    assert earned(rule.apply(None, prediction)) >= 1.03 * by_grid > -np.inf
