"""Why a row got its action and not the next best, as each column's share of the margin.

A row is compared with a typical row that gets the next best action. The shares are Shapley values
of all that lies between the columns and the rule: the ensemble, its calibration and the payoffs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Flags, Floats, Name, Positions, named_in
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.rules import DecisionRule, ExpectedValueRule
from bottomline.objectives.payoffs import select_action
from bottomline.objectives.registry import describe_objective
from bottomline.policy.explain.mixer import Mixer, TypicalRows
from bottomline.policy.explain.reference_rows import (
    ReferenceRow,
    by_encoders,
    columns_explained,
)
from bottomline.policy.explain.shapley import COALITIONS, MAX_COLUMNS, design_for
from bottomline.policy.inputs import on_usable_rows
from bottomline.policy.problem import DecisionProblem
from bottomline.tasks.predictor import Predictor

CELLS_AT_ONCE, MIN_WIDTH, MAX_ROWS_AT_ONCE = 1_000_000, 30, 2048
# Sums of these tell sets of columns apart, and are exact as floats.
KEYS = np.append(2.0 ** np.arange(40), np.random.RandomState(0).randint(2**39, 2**40, MAX_COLUMNS))
# A contribution below this share of a row's largest margin is rounding.
ROUNDING = 1e-9


class Explanation(NamedTuple):
    """Each row's ``contributions``, which add up to its ``margin`` less the ``reference``'s.

    ``other`` is the action that the margin is over, and each row was compared with the ``typical``
    values at its place in ``compared``. Where a number is decided, the margin is that number.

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
    typical: dict[Name, pd.Series]
    compared: Positions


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
        found = Explanation(
            columns, none, none, none > 0, none[:, 0], none[:, 0], actions, {}, actions
        )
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
        problem, typical = self.problem, self._typical(frame)
        columns = [*typical.cells]
        by_action = {one.action: place for place, one in enumerate(typical.references)}
        own = np.array([by_action.get(name, 0) for name in problem.actions] or [0])[other]
        priced = named_in(columns, problem.known_payoff_columns)
        mixer = Mixer(self.predictor, typical, frame, [*frame] if self._reads_all else priced, own)
        design, places = design_for(len(columns), self.coalitions), [*map(columns.index, priced)]
        size = CELLS_AT_ONCE // (max(mixer.width, MIN_WIDTH) * len(design.coalitions))
        size = min(max(size, 1), MAX_ROWS_AT_ONCE)
        contributions, ends = np.empty((2, *mixer.differs.shape)), np.empty((2, len(frame)))
        no_better, count = np.zeros(mixer.differs.shape, dtype=bool), len(design.coalitions)
        # An amount may lower the margin through the payoffs alone, as a fixed cost does, or with
        # the models too.
        alone = np.eye(len(columns), dtype=bool)[places]
        in_models = np.vstack([~design.coalitions, alone & False, alone])
        in_payoffs = np.vstack([~design.coalitions, alone, alone])
        in_models[:, len(self.predictor.features.encoders) :] = False
        for start in range(0, len(frame), size):
            rows = np.arange(start, min(start + size, len(frame)))
            found = self._margins(mixer, rows, in_models, in_payoffs, chosen, other)
            margins, whole = found[..., :count], found[..., count - 1 : count]
            margins = np.where(np.isnan(margins), whole, margins)
            shares = np.einsum("grk,kc->grc", margins, design.weights)
            least = ROUNDING * np.abs(margins).max(axis=2, keepdims=True)
            contributions[:, rows] = np.where(np.abs(shares) > least, shares, 0.0)
            ends[:, rows] = margins[0, :, -1], margins[0, :, 0]
            changed = np.minimum(*np.hsplit(found[1, :, count:], 2))
            no_better[rows[:, None], places] = changed >= whole[1] - ROUNDING * np.abs(whole[1])
        parts = contributions[0], contributions[1], no_better, ends[0], ends[1]
        return Explanation(columns, *parts, other, typical.cells, own)

    @cached_property
    def _reads_all(self) -> bool:
        """Whether a user's own rule, or the estimates of payoffs, may read any column."""
        return bool(self.problem.payoff_model or not describe_objective(self.problem.objective))

    def _typical(self, frame: pd.DataFrame) -> TypicalRows:
        """Return the references. For built-in models, any rows would give them the same values."""
        if "_typical_rows" not in vars(self) or not self.predictor.takes_matrix:
            columns = columns_explained(features := self.predictor.features, self.problem, frame)
            references = self.references or [by_encoders(features)]
            found = TypicalRows.of(references, self.predictor, frame[columns])
            vars(self)["_typical_rows"] = found
            return found
        return vars(self)["_typical_rows"]

    def _margins(
        self,
        mixer: Mixer,
        rows: Positions,
        in_models: Flags,
        in_payoffs: Flags,
        chosen: Codes,
        other: Codes,
    ) -> Floats:
        """Return both margins by row, and by which columns are replaced in the models and payoffs.

        The models see each distinct row only once.
        """
        differs, predictor = mixer.differs[rows], self.predictor
        keys = ((differs * KEYS[: differs.shape[1]]) @ in_models.T).astype(np.int64)
        alike, distinct = pd.factorize((keys + (np.arange(len(rows))[:, None] << 52)).ravel())
        seen, (row, case) = np.empty(len(distinct), np.intp), np.indices(keys.shape).reshape(2, -1)
        seen[alike] = np.arange(len(alike))
        table = mixer.for_models(rows[row[seen]], in_models[case[seen]] & differs[row[seen]])
        predicted = predictor.calibrated(predictor.ensemble.outputs(table), table)
        frame = mixer.for_payoffs(of_row := rows[row], in_payoffs[case] & differs[row])
        margins = self._of_rows(predicted[alike], frame, chosen[of_row], other[of_row])
        return margins.reshape(2, len(rows), -1)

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
