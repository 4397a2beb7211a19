"""Putting a decision's largest contributions into words."""

from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import TEXT, Codes, Flags, Floats, Name, Positions, is_missing
from bottomline.data.spelling import TRUTH
from bottomline.decisions.applied_rules import NO_RULE
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.rules import ExpectedValueRule, first_best
from bottomline.errors import InputError
from bottomline.features.pipeline import FeaturePipeline
from bottomline.features.text import TextEncoder, texts_of
from bottomline.policy.explain.explainer import Explainer, Explanation, differences
from bottomline.policy.explain.reason_codes import LIMIT, TYPICAL, ReasonCodes, Wording
from bottomline.policy.explain.shapley import MAX_COLUMNS
from bottomline.policy.problem import DecisionProblem

NEXT_BEST = "next_best"
BUDGET_WORDS = "the budget went to rows that gain more"
UNTRIED_WORDS = "the experiment did not try the other actions on such rows"
UNPROVEN_WORDS = "no outcome of such rows has been seen"
TYPICAL_WORDS = "a typical row gets this decision too"


@dataclass(frozen=True)
class Reasons:
    """How many reasons to give, in which words, and whether the next best action is named."""

    count: int = 0
    wordings: ReasonCodes = field(default_factory=ReasonCodes)
    names_next_best: bool = False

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
        cells = np.full((len(prediction), self.count, 2), None, dtype=object)
        problem, rule, others = explainer.problem, explainer.rule, actions
        if cells.size:
            limits, codes = (
                _limits(explainer, prediction, actions, by_rule),
                problem.space.codes(actions),
            )
            if by_rule is not None and problem.matrix and not isinstance(rule, ExpectedValueRule):
                explainer = replace(explainer, rule=ExpectedValueRule())  # As the budget decides.
            others = explainer.next_best(prediction, actions)
            sizes = _sizes(found := explainer.explain(prediction.frame, actions, others), problem)
            words = _Words(explainer.predictor.features, prediction.frame, found, sizes)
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
        added = (
            {NEXT_BEST: problem.space.decode(others).astype(str)} if self.names_next_best else {}
        )
        added |= {name: cells[:, rank, at] for name, (rank, at) in self._places.items()}
        return {name: pd.array(values, TEXT) for name, values in added.items()}

    def _of_row(
        self, words: "_Words", row: int, action: int, sizes: Floats, first: list[Wording]
    ) -> list[Wording]:
        # Columns that share a wording count as one reason, which gives the largest one's value.
        totals: dict[Wording, float] = {}
        values: dict[Wording, Wording] = {}
        for place in np.argsort(-sizes, kind="stable").tolist():
            if sizes[place]:
                name, side, value, plain = words.of(row, place)
                own = self.wordings.wording(action, name, side)
                key = own if own.text else own._replace(text=plain)
                totals[key] = totals.get(key, 0.0) + sizes[place]
                values.setdefault(key, own.filled(plain, value))
        ranked = sorted(totals, key=lambda one: -totals[one])
        listed = first + [values[one] for one in ranked if totals[one] > 0]
        return listed[: self.count] or [
            self.wordings.wording(action, TYPICAL).filled(TYPICAL_WORDS)
        ]


class _Words:
    """Each row's values as a reason gives them, and on which side of the typical ones they lie."""

    def __init__(
        self, features: FeaturePipeline, frame: pd.DataFrame, found: Explanation, sizes: Floats
    ) -> None:
        texts = {one.name: one for one in features.encoders if isinstance(one, TextEncoder)}
        # It may be such a date's weekday that counts, and not that it is early or late.
        cyclic, self._columns = {one.name for one in features.encoders if one.parts}, []
        for name, counts in zip(found.columns, (sizes != 0).T, strict=True):
            cells, typical = frame[name], found.typical[name]
            if name in texts:
                values, verbs = _quoted(texts[name], cells, typical, counts)
            else:
                values = _spelled(cells, is_derived=name in features.derived)
                verbs = ["is"] * len(cells)
            sides = _side(cells, cells if name in cyclic else typical)
            self._columns.append((str(name), sides, values, verbs))

    def of(self, row: int, place: int) -> tuple[str, str | None, str, str]:
        """Return a column's name, the row's side and value, and the reason in our own words."""
        name, sides, values, verbs = self._columns[place]
        return name, sides[row], values[row], f"{name} {verbs[row]} {values[row]}"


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
    explainer: Explainer, prediction: Prediction, actions: Codes, by_rule: Codes | None
) -> list[str | None]:
    """Name what kept each row from the permitted action that should earn most, if anything did."""
    problem, rule = explainer.problem, explainer.rule
    usual = actions if by_rule is None else by_rule
    causes = np.where(actions != usual, np.array(BUDGET_WORDS, dtype=object), np.array(None))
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
            causes[:] = BUDGET_WORDS
        causes[actions == allowed] = UNPROVEN_WORDS if problem.support else UNTRIED_WORDS
        causes[actions == best] = None
    return [*causes]


def _side(cells: pd.Series, typical: pd.Series) -> list[str | None]:
    sides = np.where(is_missing(cells), np.array("missing", dtype=object), np.array(None))
    if cells.dtype.kind not in "biufMm":
        cells, typical = (
            one.astype(TEXT).str.lower().map(TRUTH).astype(float) for one in (cells, typical)
        )
    sides[cells.lt(typical).fillna(False).to_numpy(bool)] = "low"
    sides[cells.gt(typical).fillna(False).to_numpy(bool)] = "high"
    return [*sides]


def _spelled(cells: pd.Series, *, is_derived: bool) -> list[str]:
    if is_derived:
        cells = cells.map(lambda one: float(f"{one:.4g}" if abs(one) < 1e3 else f"{one:.0f}"))
    elif cells.dtype == np.float64:
        cells = cells.map(lambda one: float(f"{one:.15g}"))
    spelled = cells.astype(TEXT).str.removesuffix(".0")
    return [*spelled.fillna("not known" if is_derived else "empty")]


def _quoted(
    encoder: TextEncoder, cells: pd.Series, typical: pd.Series, counts: Any
) -> tuple[list[str], list[str]]:
    """Give only the words that many training rows had too, and that moved the text's score."""
    ours, theirs = (
        np.nan_to_num(encoder.transform(one.to_frame())[1:]) for one in (cells, typical)
    )
    moves = np.reshape(ours - theirs, (-1, len(cells)))
    outcomes = moves.argmax(axis=0) if len(moves) > 1 else 1 * (moves.sum(axis=0) > 0)
    values, verbs = [], []
    for text, outcome, is_needed in zip(texts_of(cells), outcomes, counts, strict=True):
        words = encoder.quote([text], outcome) if is_needed else None
        values.append(words or f"{len(text)} characters")
        verbs.append("says" if words else "has")
    return values, verbs
