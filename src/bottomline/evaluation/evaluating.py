"""Evaluation as one call."""

from typing import Any, NamedTuple

import pandas as pd

from bottomline.decisions.policy import Policy
from bottomline.evaluation.ledger import make_ledger
from bottomline.evaluation.summary import summarise


class Evaluation(NamedTuple):
    """A line for each row, and the figures that a run writes under ``test`` in its summary."""

    ledger: pd.DataFrame
    figures: dict[str, Any]


def evaluate(
    policy: Policy, X: Any, y: Any, sample_weight: Any = None, *, baseline: Any = None
) -> Evaluation:
    """Work out what a policy earns on rows whose outcomes are known.

    Parameters
    ----------
    policy : Policy
    X, y, sample_weight
        Rows that the search never saw. ``X`` includes the columns in ``known_after``.
    baseline : str or dict, optional
        Today's rule: the name of a column of decisions, a formula that holds where a row is
        flagged, or ``{action: formula}``.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from bottomline import BayesSearchCV, CostBenefitMatrix
    >>> X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    >>> costs = CostBenefitMatrix(false_positive=-1, false_negative=-5)
    >>> search = BayesSearchCV(scoring=costs, n_iter=1, positive=0, random_state=0, verbose=False)
    >>> policy = search.fit(X[::2], y[::2]).policy_
    >>> ledger, figures = evaluate(policy, X[1::2], y[1::2], baseline="`mean radius` > 15")
    >>> figures["today"]["gain"] == float((ledger["payoff"] - ledger["payoff_today"]).sum()) > 0
    True
    """
    cases = policy.cases(X, y, sample_weight)
    ledger = make_ledger(policy, cases, baseline)
    return Evaluation(ledger, summarise(policy, cases, ledger))
