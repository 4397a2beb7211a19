"""What the gain would have been, had a payoff been misjudged.

The decisions stay as they are, since they were made in the wrong belief. The gain over any fixed
baseline is then a straight line in the payoff, and the gain over the best of several is the lowest
of their lines.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Floats, Positions
from bottomline.evaluation.decisions import Evaluation
from bottomline.objectives.numeric_payoffs import ActionFormulas, QuantityFormulas
from bottomline.objectives.payoffs import Payoffs, select_action
from bottomline.objectives.thresholds import SAME_MONEY
from bottomline.policy.ledger import ExperimentLedger

CHANGES = np.linspace(-0.5, 0.5, 21).round(2)
# Under other costs, the best constant quantity is among the exact ones' quantiles at these levels.
CONSTANT_LEVELS = np.linspace(0.01, 0.99, 50)

# What a reader calls an assumed payoff, and a function from decisions to what it pays them in all.
Assumption = tuple[dict[str, Any], Callable[[Codes], float]]


def sensitivity(evaluation: Evaluation) -> dict[str, Any] | None:
    """Return the gain at each change of each payoff, starting with the one that matters most."""
    if not evaluation.problem.payoffs:
        return None
    ledger, baselines = evaluation.ledger, _baselines(evaluation)
    totals = np.array([(evaluation.payoffs - ledger.payoffs(one)).sum() for one in baselines])
    sizes = ledger.realized if ledger.problem.actions else ledger.payoffs(evaluation.baseline)
    tolerance, costs = SAME_MONEY * np.abs(sizes).sum(), []
    assumptions = _terms if evaluation.dataset.is_numeric else _cells
    for named, total in (_costs_and_worth if ledger.problem.assignment else assumptions)(
        evaluation
    ):
        slopes = total(evaluation.actions) - np.array([*map(total, baselines)])
        slopes[np.abs(slopes) <= tolerance] = 0
        costs.append(
            named
            | {"gain": (totals + np.outer(CHANGES, slopes)).min(axis=1).tolist()}
            | {"break_even": _break_even(np.where(np.abs(totals) <= tolerance, 0, totals), slopes)}
        )
    costs.sort(key=lambda cost: -np.ptp(cost["gain"]))
    return {"changes": CHANGES.tolist(), "costs": costs}


def _baselines(evaluation: Evaluation) -> list[Codes]:
    """Return the decisions of the current rule, or else of each constant that may turn out best."""
    ledger = evaluation.ledger
    if evaluation.current is not None:
        return [evaluation.current]
    allowed = [*map(ledger.always, ledger.allowed_constants)]
    if ledger.problem.actions:
        return allowed
    outcomes, supply = ledger.dataset.outcomes, evaluation.supply
    exact = supply.quantities_for(outcomes) if supply else evaluation.actions
    others = map(ledger.always, np.unique(np.quantile(exact, CONSTANT_LEVELS)))
    return allowed + [one for one in others if ledger.satisfies(one, ledger.problem.constraints)]


def _cells(evaluation: Evaluation) -> Iterator[Assumption]:
    """Yield each payoff that holds money, then each action's payoffs together, as one fee moves."""
    problem, outcomes = evaluation.problem, evaluation.dataset.outcomes
    assert problem.matrix is not None
    exprs = problem.matrix.exprs
    for action, realized in enumerate(evaluation.ledger.realized.T):
        paid = np.unique(outcomes[realized != 0]).tolist()
        for outcome in paid + [None] * (len(paid) > 1):
            named = {"action": problem.actions[action], "outcome": None, "formula": None}
            rows = np.flatnonzero((outcomes == outcome) | (outcome is None))
            if outcome is not None:
                named["outcome"] = problem.labels.outcomes[outcome]
                named["formula"] = exprs[action][outcome].text
            yield named, partial(_total_of_action, action, rows, realized[rows])


def _total_of_action(action: int, rows: Positions, realized: Floats, actions: Codes) -> float:
    return float(realized @ (actions[rows] == action))


def _terms(evaluation: Evaluation) -> Iterator[Assumption]:
    """Yield each term of a numeric outcome's formulas. One that actions share moves in all."""
    dataset, payoffs = evaluation.dataset, evaluation.problem.payoffs
    assert isinstance(payoffs, QuantityFormulas | ActionFormulas)
    for name, (formula, alone) in payoffs.by_term().items():
        named = {"action": None, "outcome": None, "term": name, "formula": formula}
        yield named, partial(_total_earned, alone, dataset)


def _costs_and_worth(evaluation: Evaluation) -> Iterator[Assumption]:
    """Yield what each action of an experiment costs in itself, and what the outcome is worth.

    Every action's payoffs hold the same worth, so it would mislead to move one of them alone.
    """
    ledger, matrix = evaluation.ledger, evaluation.problem.matrix
    assert isinstance(ledger, ExperimentLedger)
    assert matrix is not None
    frame, ours = ledger.dataset.frame, evaluation.actions
    if isinstance(matrix, ActionFormulas):
        with np.errstate(all="ignore"):
            at_zero = [one.bind(frame)(outcome=np.zeros(len(frame))) for (one,) in matrix.exprs]
        fixed = np.nan_to_num(np.broadcast_arrays(*at_zero, ours)[:-1], posinf=0, neginf=0).T
    else:
        table = matrix.evaluate(frame)
        fixed = table[:, :, np.abs(table[:, 0]).sum(axis=0).argmin()]
    fixed = fixed * ledger.dataset.weights[:, None]
    measured = ledger.measured(ours)

    def total(by_action: Floats, actions: Codes) -> float:
        counted = np.where(select_action(measured, actions), actions, ours)
        return float(select_action(by_action, counted).sum())

    named = {"action": None, "outcome": None, "formula": None}
    yield named | {"term": "What the outcome is worth"}, partial(total, ledger.realized - fixed)
    for code, action in enumerate(ledger.problem.actions):
        if (own := fixed * (np.arange(fixed.shape[1]) == code)).any():
            yield named | {"term": f"What '{action}' itself costs or earns"}, partial(total, own)


def _total_earned(payoffs: Payoffs, dataset: Dataset, actions: Codes) -> float:
    return float(payoffs.earned(dataset, actions).sum())


def _break_even(totals: Floats, slopes: Floats) -> list[float]:
    """Return the changes at which the lowest line crosses zero, while the payoff keeps its sign."""
    with np.errstate(all="ignore"):
        roots = -totals / slopes
    low, high = roots[slopes > 0].max(initial=-np.inf), roots[slopes < 0].min(initial=np.inf)
    if low >= high or (totals[slopes == 0] <= 0).any():
        return []
    return [float(root) + 0.0 for root in (low, high) if -1 <= root < np.inf]
