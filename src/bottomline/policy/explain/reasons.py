"""Putting a decision's largest contributions into words."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.dates import seconds_of
from bottomline.data.frames import Codes, Flags, Floats, Name, Positions, is_missing, numbers
from bottomline.data.plain_rows import NUMBERS, cells_in
from bottomline.data.spelling import TRUTH
from bottomline.decisions.applied_rules import NO_RULE
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.rules import ExpectedValueRule, first_best
from bottomline.errors import InputError
from bottomline.features.pipeline import FeaturePipeline
from bottomline.features.text import TextEncoder, texts_in
from bottomline.policy.explain.explainer import Explainer, Explanation, differences
from bottomline.policy.explain.reason_codes import LIMIT, TYPICAL, ReasonCodes, Wording
from bottomline.policy.explain.shapley import MAX_COLUMNS
from bottomline.policy.problem import DecisionProblem

NEXT_BEST = "next_best"
BUDGET_WORDS = "the budget went to rows that gain more"
UNTRIED_WORDS = "the experiment did not try the other actions on such rows"
UNPROVEN_WORDS = "no outcome of such rows has been seen"
TYPICAL_WORDS = "a typical row gets this decision too"
SIDES = np.array([None, "low", "high", "missing"])
NO_WORDING = Wording()


@dataclass(frozen=True)
class Reasons:
    """How many reasons to give, in which words, and whether the next best action is named."""

    count: int = 0
    wordings: ReasonCodes = field(default_factory=ReasonCodes)
    names_next_best: bool = False
    budget_words: str = BUDGET_WORDS

    @classmethod
    def of(cls, count: Any, given: Any, problem: DecisionProblem, columns: list[Name]) -> Self:
        """Check the arguments ``reasons`` and ``reason_codes``."""
        if not isinstance(count, Integral) or not 0 <= int(count) <= MAX_COLUMNS:
            raise InputError(f"`reasons` is {count!r}. Give a number of reasons, such as 4.")
        wordings = ReasonCodes.of(given, problem, columns)
        return cls(int(count), wordings, bool(count and problem.actions[2:]))

    @property
    def names(self) -> list[str]:
        """The columns that the reasons add to the decisions."""
        return [*[NEXT_BEST] * self.names_next_best, *self._places]

    @property
    def _places(self) -> dict[str, tuple[int, int]]:
        """Each reason's columns, with its rank and their places in a ``Wording``."""
        kinds = [*enumerate(["reason", "reason_code"][: 1 + self.wordings.has_codes])]
        return {
            f"{kind}_{rank + 1}": (rank, at) for rank in range(self.count) for at, kind in kinds
        }

    def columns(
        self,
        explainer: Explainer,
        prediction: Prediction,
        actions: Codes,
        by_rule: Codes | None,
        decided_by: Positions | None,
    ) -> dict[str, Any]:
        """Return those columns. A business rule or a limit that decided comes first.

        Under a budget, ``by_rule`` has the actions that the decision rule alone would take. If the
        business rule that a row was ``decided_by`` left it no choice, it has no other reason.
        """
        if not self.count:
            return {}
        cells = np.full((len(prediction), self.count, 2), None, dtype=object)
        problem, rule, others = explainer.problem, explainer.rule, actions
        if cells.size:
            limits, codes = (
                _limits(explainer, prediction, actions, by_rule, self.budget_words),
                problem.space.codes(actions),
            )
            if by_rule is not None and problem.matrix and not isinstance(rule, ExpectedValueRule):
                explainer = replace(explainer, rule=ExpectedValueRule())  # As the budget decides.
            others = explainer.next_best(prediction, actions)
            sizes = _sizes(found := explainer.explain(prediction.frame, actions, others), problem)
            words = _Words(explainer.predictor.features, prediction.frame, found)
            has_choice = _have_choice(prediction, actions, problem)
            for row, action in enumerate(_worded_as(prediction, actions, others, problem)):
                first = []
                if decided_by is not None and decided_by[row] != NO_RULE:
                    first.append(self.wordings.of_rule(codes[row], decided_by[row]))
                if limit := has_choice[row] and limits[row]:
                    first.append(self.wordings.wording(action, LIMIT).filled(limit))
                listed = self._of_row(
                    words, row, action, sizes[row] * (has_choice[row] or not first), first
                )
                cells[row, : len(listed)] = listed
        cells[np.equal(cells, np.array(None))] = np.nan
        added = {name: cells[:, rank, at] for name, (rank, at) in self._places.items()}
        named = {NEXT_BEST: problem.space.decode(others).astype(str)}
        return named | added if self.names_next_best else added

    def _of_row(
        self, words: "_Words", row: int, action: int, sizes: Floats, first: list[Wording]
    ) -> list[Wording]:
        # Columns that share a wording count as one reason, which gives the largest one's value.
        totals: dict[Any, float] = {}
        largest: dict[Any, tuple[Wording, int]] = {}
        places, wordings = np.argsort(-sizes, kind="stable"), self.wordings
        places = places[sizes[places] != 0][: None if wordings.entries else self.count]
        for place, size in zip(places.tolist(), sizes[places].tolist(), strict=True):
            own = NO_WORDING
            if wordings.entries:
                own = wordings.wording(action, words.names[place], words.sides(place)[row])
            key = own if own.text else place
            totals[key] = totals.get(key, 0.0) + size
            largest.setdefault(key, (own, place))
        ranked = [key for key in sorted(totals, key=lambda one: -totals[one]) if totals[key] > 0]
        shown = (largest[key] for key in ranked[: self.count])
        listed = first + [own.filled(*words.of(row, place)) for own, place in shown]
        return listed[: self.count] or [wordings.wording(action, TYPICAL).filled(TYPICAL_WORDS)]


class _Words:
    """Each row's values as a reason gives them, and on which side of the typical ones they lie.

    A column is looked at only once a reason needs it.
    """

    def __init__(self, features: FeaturePipeline, frame: pd.DataFrame, found: Explanation) -> None:
        self._features, self._frame, self._found = features, frame, found
        self._encoders = {one.name: one for one in features.encoders}
        self.names = [*map(str, found.columns)]
        self.sides, self._values = cache(self._sides), cache(self._spelling)

    def of(self, row: int, place: int) -> tuple[str, str]:
        """Return a reason in our own words, and the row's value."""
        verb, value = self._values(place)(row)
        return f"{self.names[place]} {verb} {value}", value

    def _spelling(self, place: int) -> Callable[[int], tuple[str, str]]:
        name, found = self._found.columns[place], self._found
        if isinstance(encoder := self._encoders.get(name), TextEncoder):
            return _quoting(encoder, self._frame, found.typical[name].tolist(), found.compared)
        cells = cells_in(self._frame, name, (*NUMBERS, "text")) or self._frame[name].array
        is_derived = name in self._features.derived
        return lambda row: ("is", _spelled(cells[row], is_derived=is_derived))

    def _sides(self, place: int) -> list[str | None]:
        name, found = self._found.columns[place], self._found
        cells, typical = cells_in(self._frame, name, NUMBERS), found.typical[name]
        ours = np.array(cells, np.float64) if cells else _in_order(self._frame[name])
        is_empty = np.isnan(ours) if cells else is_missing(self._frame[name])
        # It may be such a date's weekday that counts, and not that it is early or late.
        is_cyclic = name in self._encoders and self._encoders[name].parts
        theirs = ours if is_cyclic else _in_order(typical)[found.compared]
        return SIDES[(ours < theirs) + 2 * (ours > theirs) + 3 * is_empty].tolist()


def _sizes(found: Explanation, problem: DecisionProblem) -> Floats:
    """Return how much each column speaks for each row's decision."""
    if not problem.actions:  # What speaks for a number is what moved it from the usual.
        return np.asarray(found.contributions * np.sign(found.margin - found.reference)[:, None])
    # A large loan makes a bad risk cost more, but is no reason unless a smaller one would do.
    is_amount = np.isin([*map(str, found.columns)], problem.known_payoff_columns)
    only_scales = is_amount & (found.contributions > 0) & ((found.relative <= 0) | found.no_better)
    sizes = np.where(only_scales, 0.0, found.contributions)
    return np.where((sizes > 0).any(axis=1, keepdims=True), sizes, found.relative)


def _have_choice(prediction: Prediction, actions: Codes, problem: DecisionProblem) -> Flags:
    """Mark the rows that business rules have neither left one action nor held to a bound."""
    if prediction.rules is None:
        return np.ones(len(actions), dtype=bool)
    if problem.actions:
        return np.asarray(prediction.permitted.sum(axis=1) > 1)
    assert problem.quantities is not None
    ruled, own = prediction.range(problem.quantities), problem.quantities.range(prediction.frame)
    at_bounds = (
        (one == actions) & (one != other) for one, other in zip(ruled[:2], own[:2], strict=True)
    )
    return ~(np.any([*at_bounds], axis=0) | (ruled.low == ruled.high))


def _worded_as(
    prediction: Prediction, actions: Codes, others: Codes, problem: DecisionProblem
) -> list[int]:
    """Return the action whose words each row gets, or -1 if they would say the opposite.

    A referral's words say why a row was not approved, and not why it was not declined.
    """
    codes = problem.space.codes(actions)
    if problem.actions[2:] and problem.shape[1] == 2 and prediction.payoffs is not None:
        usual, own = (
            np.diff(differences(prediction, codes, one))[:, 0] for one in (0 * codes, others)
        )
        codes = np.where(usual * own < 0, -1, codes)
    return [*codes.tolist()]


def _limits(
    explainer: Explainer,
    prediction: Prediction,
    actions: Codes,
    by_rule: Codes | None,
    budget_words: str,
) -> list[str | None]:
    """Name what kept each row from the permitted action that should earn most, if anything did."""
    problem, rule = explainer.problem, explainer.rule
    usual = actions if by_rule is None else by_rule
    causes = np.where(actions != usual, np.array(budget_words, dtype=object), np.array(None))
    if problem.matrix and (by_rule is not None or isinstance(rule, ExpectedValueRule)):
        free = ExpectedValueRule()
        scores = np.where(prediction.permitted, free.scores(problem.objective, prediction), -np.inf)
        best = first_best(scores, prediction.tolerance)
        allowed = free.apply(problem.objective, prediction)
        prices = rule.shadow_prices or [None] * len(problem.constraints)
        binding = [one for one, price in zip(problem.constraints, prices, strict=False) if price]
        named = " and ".join(map(str, binding or problem.constraints))
        causes[actions == usual] = f"the limit {named} rules out a better action"
        if not named:
            causes[:] = budget_words
        causes[actions == allowed] = UNPROVEN_WORDS if problem.support else UNTRIED_WORDS
        causes[actions == best] = None
    return [*causes]


def _in_order(cells: pd.Series) -> Floats:
    """Return numbers that rise with some values. Of all text, only yes and no have an order."""
    if cells.dtype.kind in "biuf":
        return numbers(cells)
    if cells.dtype.kind in "Mm":
        return seconds_of(cells) if cells.dtype.kind == "M" else numbers(cells.dt.total_seconds())
    return np.array([TRUTH.get(str(one).lower(), np.nan) for one in cells.tolist()], np.float64)


def _spelled(value: Any, *, is_derived: bool) -> str:
    if pd.isna(value) is True:
        return "not known" if is_derived else "empty"
    if is_derived and not isinstance(value, str):
        value = float(f"{value:.4g}" if abs(value) < 1e3 else f"{value:.0f}")
    elif isinstance(value, float):
        value = float(f"{value:.15g}")
    is_time = isinstance(value, pd.Timestamp | pd.Timedelta)
    return str(value).removesuffix(" 00:00:00" if is_time else ".0")


def _quoting(
    encoder: TextEncoder, frame: pd.DataFrame, typical: list[str], compared: Positions
) -> Callable[[int], tuple[str, str]]:
    """Give only the words that many training rows had too, and that moved the text's score."""
    texts, outcomes = texts_in(frame, encoder.name), np.zeros(len(frame), np.intp)
    if model := encoder.model:
        ours, theirs = (np.nan_to_num(model.scores(one)) for one in (texts, typical))
        moves = ours - theirs[compared]
        outcomes = moves.argmax(axis=1) if moves.shape[1] > 1 else 1 * (moves[:, 0] > 0)

    def quoted(row: int) -> tuple[str, str]:
        words = encoder.quote([texts[row]], outcomes[row])
        return ("says", words) if words else ("has", f"{len(texts[row])} characters")

    return quoted
