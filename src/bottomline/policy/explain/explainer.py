"""Why a row got its action and not the next best, as each column's share of the margin.

A row is compared with a typical row that gets the next best action. The shares are Shapley values
of all that lies between the columns and the rule: the ensemble, its calibration and the payoffs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Flags, Floats, Name, Positions
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.rules import DecisionRule, ExpectedValueRule
from bottomline.objectives.payoffs import select_action
from bottomline.objectives.registry import describe_objective
from bottomline.policy.explain.reference_rows import (
    ReferenceRow,
    by_encoders,
    columns_explained,
    with_references,
)
from bottomline.policy.explain.shapley import COALITIONS, Design, design_for
from bottomline.policy.inputs import on_usable_rows
from bottomline.policy.problem import DecisionProblem
from bottomline.tasks.predictor import Predictor

CELLS_AT_ONCE, MIN_WIDTH = 2_000_000, 30
# A contribution below this share of a row's largest margin is rounding.
ROUNDING = 1e-9


class Explanation(NamedTuple):
    """Each row's ``contributions``, which add up to its ``margin`` less the ``reference``'s.

    ``other`` is the action that the margin is over, and ``typical`` has the values of the row that
    each one was compared with. Where a number is decided, the margin is that number.

    ``relative`` has the contributions to the margin as a share of the money at stake. An amount
    that only scales the payoffs, and so can change no decision, has none of those.
    ``no_better`` marks the payoffs' columns whose typical value alone would not lower that share.
    """

    columns: list[Name]
    contributions: Floats
    relative: Floats
    no_better: Flags
    margin: Floats
    reference: Floats
    other: Codes
    typical: pd.DataFrame


class _Mixer(NamedTuple):
    """The arrays of some rows and their references, with the column that each belongs to."""

    prepared: list[tuple[int, Any]]
    read: dict[Name, tuple[int | None, Any]]
    references: Positions

    def differs(self, varied: Flags) -> Flags:
        """Mark, by row and column, where a row is unlike its reference."""
        marks = np.zeros(varied.shape, dtype=bool)
        for place, values in [*self.prepared, *self.read.values()]:
            if place is not None and varied[:, place].any():
                codes = pd.Series(values).factorize()[0]
                marks[:, place] |= codes[: len(marks)] != codes[self.references]
        return marks & varied

    def for_models(self, rows: Positions, replaced: Flags) -> list[Any]:
        """Return some rows' prepared columns, with the reference's values where ``replaced``."""
        sources = np.where(replaced.T, self.references[rows], rows)
        return [values.take(sources[place]) for place, values in self.prepared]

    def for_payoffs(self, rows: Positions, replaced: Flags) -> pd.DataFrame:
        """Return the same of the parsed columns that the payoffs and the rule read."""
        sources = np.where(replaced.T, self.references[rows], rows)
        read = {
            name: values.take(rows if place is None else sources[place])
            for name, (place, values) in self.read.items()
        }
        return pd.DataFrame(read, pd.RangeIndex(len(rows)), copy=False)


@dataclass(frozen=True)
class Explainer:
    """Explains a policy's decisions. A row's explanation does not depend on the other rows."""

    predictor: Predictor
    problem: DecisionProblem
    rule: DecisionRule
    references: Sequence[ReferenceRow]
    coalitions: int = COALITIONS

    def next_best(self, prediction: Prediction, actions: Codes) -> Codes:
        """Return each row's best action but the chosen one, among any that it is allowed."""
        scores = self.rule.scores(self.problem.objective, prediction)
        is_chosen = np.arange(scores.shape[1]) == actions[:, None]
        allowed = np.broadcast_to(prediction.allowed, scores.shape)
        return np.lexsort((-scores, ~allowed, is_chosen))[:, 0]

    def table(self, prediction: Prediction, actions: Codes, *, details: bool) -> pd.DataFrame:
        """Return the table of ``Policy.explain``."""
        frame, problem = prediction.frame, self.problem
        columns = columns_explained(self.predictor.features, problem, frame)
        none = np.zeros((0, len(columns)))
        found = Explanation(columns, none, none, none > 0, none[:, 0], none[:, 0], actions, frame)
        if len(frame):
            found = self.explain(frame, actions, self.next_best(prediction, actions))
        lines = pd.DataFrame(found.contributions, frame.index, columns)
        lines = lines[[name for name in frame if name in lines]].copy()
        if details:
            lines["(decision)"] = problem.space.decode(actions)
            if problem.actions:
                lines["(next best)"] = problem.space.decode(found.other)
            lines["(margin)"], lines["(reference)"] = found.margin, found.reference
        return lines

    def explain(self, frame: pd.DataFrame, chosen: Codes, other: Codes) -> Explanation:
        """Explain the margin of each parsed row's ``chosen`` action over its ``other`` one."""
        features, problem = self.predictor.features, self.problem
        columns, references = columns_explained(features, problem, frame), self._references()
        by_action = {one.action: place for place, one in enumerate(references)}
        own = np.array([by_action.get(name, 0) for name in problem.actions] or [0])[other]
        # A user's own rule, and the estimates of payoffs, may read any column.
        reads_all = problem.payoff_model or not describe_objective(problem.objective)
        both = with_references(frame if reads_all else frame[columns], references)
        places = {name: place for place, name in enumerate(columns)}
        read = [n for n in both if reads_all or str(n) in problem.known_payoff_columns]
        mixer = _Mixer(
            [
                (places[one.name], array)
                for one in features.encoders
                for array in one.transform(both)
            ],
            {name: (places.get(name), both[name].array) for name in read},
            len(frame) + own,
        )
        varied = np.array([[name in one.values for name in columns] for one in references])
        differs, design = mixer.differs(varied[own]), design_for(len(columns), self.coalitions)
        width = max(len(mixer.prepared) + len(read), MIN_WIDTH)
        size = max(CELLS_AT_ONCE // (width * len(design.coalitions)), 1)
        contributions, ends = np.empty((2, *differs.shape)), np.empty((2, len(frame)))
        for start in range(0, len(frame), size):
            rows = np.arange(start, min(start + size, len(frame)))
            margins = self._margins(mixer, design, rows, differs[rows], chosen, other)
            shares = np.einsum("grk,kc->grc", margins, design.weights)
            least = ROUNDING * np.abs(margins).max(axis=2, keepdims=True)
            contributions[:, rows] = np.where(np.abs(shares) > least, shares, 0.0)
            ends[:, rows] = margins[0, :, -1], margins[0, :, 0]
        no_better = np.zeros(differs.shape, dtype=bool)
        for place in np.flatnonzero(np.isin([*map(str, columns)], problem.known_payoff_columns)):
            replaced = differs & (np.arange(len(columns)) == place)
            no_better[:, place] = ~self._lowers_margin(mixer, replaced, chosen, other)
        typical = both[columns].iloc[mixer.references].set_axis(frame.index)
        return Explanation(
            columns, contributions[0], contributions[1], no_better, ends[0], ends[1], other, typical
        )

    def _lowers_margin(self, mixer: _Mixer, replaced: Flags, chosen: Codes, other: Codes) -> Flags:
        """Mark the rows whose relative margin falls with the ``replaced`` values.

        It may do so through the payoffs alone, as a fixed cost does, or with the models too.
        """
        rows, kept = np.arange(len(replaced)), np.zeros_like(replaced)
        before, after = (self._predicted(mixer, rows, one) for one in (kept, replaced))
        own, *changed = (
            self._of_rows(predicted, mixer.for_payoffs(rows, marks), chosen, other)[1]
            for predicted, marks in ((before, kept), (before, replaced), (after, replaced))
        )
        return np.asarray(~(np.minimum(*changed) >= own - ROUNDING * np.abs(own)))

    def _predicted(self, mixer: _Mixer, rows: Positions, replaced: Flags) -> Any:
        predictor = self.predictor
        table = predictor.features.as_table(mixer.for_models(rows, replaced))
        return predictor.calibrated(predictor.ensemble.outputs(table), table)

    def _references(self) -> Sequence[ReferenceRow]:
        return self.references or [by_encoders(self.predictor.features)]

    def _margins(
        self,
        mixer: _Mixer,
        design: Design,
        rows: Positions,
        differs: Flags,
        chosen: Codes,
        other: Codes,
    ) -> Floats:
        """Return both margins by row and coalition. The models see each distinct row only once."""
        count = len(self.predictor.features.encoders)
        replaced = (differs[:, None] & ~design.coalitions).reshape(-1, differs.shape[1])
        of_row = rows.repeat(len(design.coalitions))
        own, again = _distinct(of_row, replaced)
        seen, alike = _distinct(of_row[own], replaced[own, :count])
        predicted = self._predicted(mixer, of_row[own[seen]], replaced[own[seen]])
        frame = mixer.for_payoffs(of_row[own], replaced[own])
        margins = self._of_rows(predicted[alike], frame, chosen[of_row[own]], other[of_row[own]])
        margins = margins[:, again].reshape(2, len(rows), -1)
        return np.where(np.isnan(margins), margins[..., -1:], margins)

    def _of_rows(self, predicted: Any, frame: pd.DataFrame, chosen: Codes, other: Codes) -> Floats:
        """Return the margins, and the relative ones. They are NaN where a formula fails."""
        problem, margins = self.problem, np.full((2, len(frame)), np.nan)

        def fill(some: pd.DataFrame) -> None:
            prediction = problem.prediction(predicted[at := some.index.to_numpy()], some)
            scores = self.rule.scores(problem.objective, prediction)
            margins[:, at] = problem.space.margins(scores, chosen[at], other[at])
            if isinstance(self.rule, ExpectedValueRule):
                stakes = np.ptp(differences(prediction, chosen[at], other[at]), axis=1)
                margins[1, at] /= np.where(stakes > 0, stakes, 1)

        on_usable_rows(fill, frame, [])
        return margins


def differences(prediction: Prediction, ours: Codes, theirs: Codes) -> Floats:
    """Return how much more one action earns than another, by row and outcome."""
    assert prediction.payoffs is not None
    return select_action(prediction.payoffs, ours) - select_action(prediction.payoffs, theirs)


def _distinct(rows: Positions, marks: Flags) -> tuple[Positions, Positions]:
    """Return the first place of each pair of a row and its marks, and each one's among those."""
    keys = np.random.RandomState(0).randint(2**63, size=marks.shape[1] + 1, dtype=np.uint64)
    hashes = marks @ keys[1:] + rows.astype(np.uint64) * keys[:1]
    return np.unique(hashes, return_index=True, return_inverse=True)[1:]
