"""What the gain would have been, had a payoff been misjudged.

The decisions stay as they are, since they were made in the wrong belief. The gain over any fixed
baseline is then a straight line in the payoff, and the gain over the best of several is the lowest
of their lines.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import cast

import numpy as np
from markupsafe import Markup

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Floats
from bottomline.objectives.numeric_payoffs import ActionFormulas, NumericPayoffs, QuantityFormulas
from bottomline.objectives.payoffs import Payoffs, select_action
from bottomline.objectives.thresholds import SAME_MONEY
from bottomline.policy.ledger import ExperimentLedger
from bottomline.report.blocks import (
    Block,
    Charts,
    Column,
    bold,
    code,
    note,
    nth,
    paragraph,
    stacked,
    swatch,
    table,
)
from bottomline.report.charts import MAX_SERIES, Axis, Chart, Series
from bottomline.report.evaluation import Evaluation
from bottomline.report.numbers import capitalized, change
from bottomline.report.section import Section
from bottomline.report.summary import Figures, headline_gain, is_loss, may_claim_gain
from bottomline.report.view import SummaryView

CHANGES = np.linspace(-0.5, 0.5, 21).round(2)
# Under other costs, the best constant quantity is among the exact ones' quantiles at these levels.
CONSTANT_LEVELS = np.linspace(0.01, 0.99, 50)
# The table lists MAX_PAYOFFS, and looks for a gain of zero up to a change of LARGEST_CHANGE.
MAX_PAYOFFS, LARGEST_CHANGE = 24, 9

# What a reader calls an assumed payoff, and a function from decisions to what it pays them in all.
Assumption = tuple[Figures, Callable[[Codes], float]]


def _figures(evaluation: Evaluation) -> Figures | None:
    """Return the gain at each change of each payoff, starting with the one that matters most."""
    problem = evaluation.problem
    if not problem.payoffs or (problem.estimates_payoffs and evaluation.dataset.observed):
        return None
    ledger, baselines = evaluation.ledger, _baselines(evaluation)
    totals = np.array([(evaluation.payoffs - ledger.payoffs(one)).sum() for one in baselines])
    sizes = ledger.realized if ledger.problem.actions else ledger.payoffs(evaluation.baseline)
    tolerance, costs = SAME_MONEY * np.abs(sizes).sum(), []
    ours, *others = map(ledger.estimator.counted, [evaluation.actions, *baselines])
    for named, total in _assumptions(evaluation):
        slopes = total(ours) - np.array([*map(total, others)])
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
    exact = exact + cast(QuantityFormulas, ledger.problem.payoffs).stock(ledger.dataset.frame)
    others = map(ledger.always, np.unique(np.quantile(exact, CONSTANT_LEVELS)))
    return allowed + [one for one in others if ledger.satisfies(one, ledger.problem.constraints)]


def _assumptions(evaluation: Evaluation) -> Iterator[Assumption]:
    if isinstance(ledger := evaluation.ledger, ExperimentLedger):
        return _costs_and_worth(ledger, evaluation.actions)
    if isinstance(payoffs := ledger.problem.payoffs, NumericPayoffs):
        return _terms(payoffs, ledger.dataset)
    return _cells(evaluation)


def _cells(evaluation: Evaluation) -> Iterator[Assumption]:
    """Yield each payoff that holds money, then each action's payoffs together, as one fee moves."""
    problem, matrix = evaluation.problem, evaluation.problem.matrix
    assert matrix is not None
    codes = np.arange(problem.shape[1])[:, None, None]
    cells = evaluation.dataset.summed(
        lambda rows: matrix.realized(rows).T * (rows.outcomes == codes)
    )
    for action, by_outcome in enumerate(cells.swapaxes(0, 1)):
        paid = np.flatnonzero(by_outcome.any(axis=1)).tolist()
        named = {"action": problem.actions[action], "outcome": None, "formula": None}
        for outcome in paid:
            cell = {"outcome": problem.labels.outcomes[outcome]}
            cell["formula"] = matrix.exprs[action][outcome].text
            yield named | cell, partial(_total_of_action, action, by_outcome[outcome])
        if len(paid) > 1:
            yield named, partial(_total_of_action, action, by_outcome.sum(axis=0))


def _total_of_action(action: int, realized: Floats, actions: Codes) -> float:
    return float(realized @ (actions == action))


def _terms(payoffs: NumericPayoffs, dataset: Dataset) -> Iterator[Assumption]:
    """Yield each term of a numeric outcome's formulas. One that actions share moves in all."""
    for name, (formula, alone) in payoffs.by_term().items():
        named = {"action": None, "outcome": None, "term": name, "formula": formula}
        yield named, partial(_total_earned, alone, dataset)


def _costs_and_worth(ledger: ExperimentLedger, ours: Codes) -> Iterator[Assumption]:
    """Yield what each action of an experiment costs in itself, and what the outcome is worth.

    Every action's payoffs hold the same worth, so it would mislead to move one of them alone.
    """
    frame, matrix = ledger.dataset.frame, ledger.problem.matrix
    assert matrix is not None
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
    for place, action in enumerate(ledger.problem.actions):
        if (own := fixed * (np.arange(fixed.shape[1]) == place)).any():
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


def _render(summary: SummaryView) -> Iterator[Block]:
    changes, costs = (summary.test["sensitivity"][key] for key in ("changes", "costs"))
    if not costs:
        return
    yield paragraph(
        "This section keeps the decisions fixed, and makes one payoff at a time larger or smaller "
        "than was assumed.",
        not summary.test["today"]
        and "The gain is measured against whichever simple rule would then be best.",
        _conclusion(summary.test, costs),
    )
    drawn = [Series(_name(summary, one), changes, one["gain"]) for one in costs[:MAX_SERIES]]
    x = Axis("Change in the size of one payoff", "change")
    y = Axis(f"Gain over {summary.baseline_kind}", "money", [0])
    title = "Gain if one payoff is larger or smaller than assumed"
    yield Charts({"costs": Chart(title, x, y, drawn)}, legend=False)
    yield table(
        [one | {"place": place} for place, one in enumerate(costs[:MAX_PAYOFFS])],
        Column("Payoff that changes", partial(_label, summary), style="wide"),
        *(
            Column(f"Gain if it changes by {change(changes[end])}", nth("gain", end), summary.money)
            for end in (0, -1)
        ),
        Column("Change at which the gain is zero", partial(_zeros, summary), style="words"),
    )
    yield note(
        "The last column considers every size of the payoff from zero to ten times what was "
        "assumed. Payoffs of zero are not listed.",
        len(costs) > MAX_PAYOFFS
        and "The payoffs that matter less are listed only in the summary file.",
        "These figures come from the test rows and have no interval. If a payoff turns out to be "
        "wrong, update the policy with the repricing pipeline or with",
        code("policy.reprice") + ".",
    )


def _conclusion(test: Figures, costs: list[Figures]) -> str:
    if not may_claim_gain(test):
        return "No gain is claimed even with the payoffs as assumed."
    if is_loss(gain := headline_gain(test)):
        return "The policy loses money even with the payoffs as assumed."
    if not gain["gain_is_clear"]:
        return "There is no proven gain even with the payoffs as assumed."
    if min(min(one["gain"]) for one in costs) > 0:
        return bold("The gain stays above zero if any one payoff is wrong by up to 50%.")
    return bold(
        "The gain can disappear if one payoff is wrong by 50% or less. The table shows which."
    )


def _name(summary: SummaryView, cost: Figures) -> str:
    """Name a term of a formula, a cell of the payoff table, or all the cells of one action."""
    if "term" in cost:
        return str(cost["term"])
    row = "any row" if cost["outcome"] is None else f"a row with {summary.outcome(cost['outcome'])}"
    return f"{capitalized(summary.action(cost['action']).doing)} {row}"


def _label(summary: SummaryView, cost: Figures) -> Markup:
    mark = swatch("line", cost["place"]) if cost["place"] < MAX_SERIES else ""
    assumed = cost["formula"] and "Assumed to be " + code(cost["formula"])
    return mark + stacked(_name(summary, cost), assumed)


def _zeros(summary: SummaryView, cost: Figures) -> str:
    if points := [change(one) for one in cost["break_even"] if one <= LARGEST_CHANGE]:
        return " or ".join(points)
    stays = "Stays profitable" if headline_gain(summary.test)["gain_is_clear"] else "Stays positive"
    return f"{'No gain' if min(cost['gain']) <= 0 else stays} over the whole range"


SECTION = Section("sensitivity", _figures, _render)
