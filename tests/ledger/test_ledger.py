"""A ledger counts money from arrays alone."""

import numpy as np
import pytest

from bottomline.data.treatment import Treatment
from bottomline.deploy.logged_ledger import LoggedExpectation
from bottomline.ledger.estimators import DoublyRobustPayoffs, TabulatedPayoffs
from bottomline.ledger.intervals import Clusters
from bottomline.ledger.ledger import Ledger


def test_each_key_gets_its_rows_money_in_the_order_of_the_keys():
    realized, weights = np.array([[0, 4], [0, -2], [0, 9], [0, 1.0]]), np.array([2, 1, 3, 1.0])
    expectation = LoggedExpectation(np.tile([0, 1.0], (4, 1)), np.zeros((4, 2)))
    ledger = Ledger(TabulatedPayoffs(realized), expectation, Clusters(weights), np.arange(4))
    parts, act = ledger.by(["west", "east", "west", "east"]), np.ones(2, int)
    assert [*parts] == ["west", "east"]
    assert [one.payoffs(act).sum() for one in parts.values()] == [13, -1]
    assert [one.over_expected(act).total for one in parts.values()] == [13 - 5, -1 - 2]


def test_nothing_is_claimed_of_an_action_that_a_row_could_not_have_got():
    got, chances = np.array([1, 0]), np.array([[0.75, 0.25], [1, 0]])
    treatment = Treatment(got, chances, np.array([0.25, 1]))
    observed, expected = np.array([5.0, 2.0]), np.array([[1, 3], [1, 100.0]])
    estimator = DoublyRobustPayoffs.of(treatment, observed, expected, np.zeros(2, int))
    assert estimator.earned(np.zeros(2, int)) == pytest.approx([1, 2])
    assert estimator.earned(np.ones(2, int)) == pytest.approx([3 + (5 - 3) / 0.25, 2])
