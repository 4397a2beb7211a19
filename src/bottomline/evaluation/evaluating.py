"""Evaluation as one call."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.decisions.policy import Policy
from bottomline.evaluation.ledger import make_ledger
from bottomline.evaluation.summary import summarise

HEADLINE = ("rows", "score", "payoff", "gain", "savings", "gain_is_clear", "best_constant")


class Evaluation(NamedTuple):
    """A line for each row, and the figures that a run writes under ``test`` in its summary."""

    ledger: pd.DataFrame
    figures: dict[str, Any]


def evaluate(
    policy: Policy,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    baseline: Any = None,
    training: tuple[Any, Any] | None = None,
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
    training : (X, y), optional
        The search's rows. The figures are then also given without the rows that repeat one.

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
    figures = summarise(policy, cases, ledger) | {"repeats": None, "without_repeats": None}
    if training is not None:
        repeats = np.isin(_digests(policy, X, y), _digests(policy, *training))
        ledger["repeats_training"], figures["repeats"] = repeats, int(repeats.sum())
        if repeats.any() and cases.weights[~repeats].any():
            rest = summarise(policy, cases.take(np.flatnonzero(~repeats)), ledger[~repeats])
            figures["without_repeats"] = {key: rest[key] for key in HEADLINE}
    return Evaluation(ledger, figures)


def _digests(policy: Policy, X: Any, y: Any) -> Any:
    """Return a number for each row, which is the same if its features and its outcome are."""
    frame = policy.preparation.name_columns(X, optional=policy.terms.known_after)
    seen = frame[[feature.name for feature in policy.preparation.features]].reset_index(drop=True)
    seen = seen.astype(dict.fromkeys(seen.select_dtypes(["number", "bool"]), np.float64))
    rows = pd.DataFrame({"row": pd.util.hash_pandas_object(seen, index=False)})
    return pd.util.hash_pandas_object(rows.assign(outcome=policy.labels.encode(y)), index=False)
