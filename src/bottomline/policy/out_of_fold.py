"""Predictions for rows that the models never saw, which are all that a rule is tuned on."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats, Name, Positions, amounts, column
from bottomline.data.labels import Labels, by_outcome, compact
from bottomline.data.split_keys import SplitKeys
from bottomline.errors import InputError
from bottomline.objectives import Objective
from bottomline.objectives.registry import describe_objective
from bottomline.policy.ledger import Ledger
from bottomline.policy.metadata import OofChecksum, PolicyMetadata
from bottomline.policy.payoff_model import PayoffModel
from bottomline.policy.problem import DecisionProblem
from bottomline.tasks.classification import Prediction

PREFIX = "out_of_fold."
PARTS = 5


@dataclass(frozen=True)
class OutOfFoldPredictions:
    """The rows at ``rows`` were validated in ``folds``, and got these calibrated probabilities."""

    dataset: Dataset
    rows: Positions
    folds: Positions
    probability: Floats

    @classmethod
    def read(
        cls, table: Any, labels: Labels, metadata: PolicyMetadata, columns: Sequence[Name]
    ) -> Self:
        """Undo ``table``, if it is the policy's own. A file makes text of the ``columns``."""
        if not isinstance(table, pd.DataFrame):
            raise InputError("`out_of_fold` must be a frame: a search's `out_of_fold_`.")

        def ours(name: str) -> pd.Series:
            return column(table, PREFIX + name, "Repricing")

        _, first, rows = np.unique(ours("row"), return_index=True, return_inverse=True)
        frame = table.drop(columns=[name for name in table if str(name).startswith(PREFIX)])
        frame = frame.rename(columns={str(name): name for name in columns})
        weights = ours("weight") if PREFIX + "weight" in table else None
        times, groups, links = (
            ours(name).to_numpy() if PREFIX + name in table else None
            for name in ("time", "group", "link")
        )
        dataset = Dataset.from_xy(frame, labels.encode(ours("outcome")), weights)
        dataset = replace(
            dataset, split_keys=SplitKeys(times, groups, links=links), roles=metadata.roles
        ).take(first)
        probabilities = [amounts(ours(f"probability_{label}")) for label in labels.outcomes]
        read = cls(
            dataset, rows, ours("fold").to_numpy(), by_outcome(compact(np.array(probabilities).T))
        )
        if not np.allclose(read.checksum, metadata.checksum, rtol=1e-10, atol=0):
            raise InputError(
                "This out-of-fold table is not the one that the policy was made with, so its "
                "probabilities would give a wrong rule. Pass that table, whole."
            )
        return read

    @property
    def checksum(self) -> OofChecksum:
        """What a policy keeps of the table."""
        weights = self.dataset.weights[self.rows]
        squares = float(np.sum(weights @ compact(self.probability) ** 2))
        return OofChecksum(len(np.unique(self.rows[weights > 0])), squares)

    def ledger(self, problem: DecisionProblem, inputs: Collection[Name]) -> Ledger:
        """Return the ledger of the validated rows.

        Payoffs that are known only afterwards are estimated from the ``inputs``, and no row's
        estimate has seen that row. The ledger's problem holds that payoff model.
        """
        read = columns_read(problem.objective, self.dataset.frame)
        validated = replace(self.dataset, frame=read).take(self.rows)
        known, matrix = problem.known(validated.frame), problem.payoffs
        if matrix and problem.estimates_payoffs:
            rows, first, place = np.unique(self.rows, return_index=True, return_inverse=True)
            parts = self.folds[first] if np.ptp(self.folds[first]) else np.arange(len(rows))
            model, held_out = PayoffModel.fit(
                matrix,
                problem.labels,
                self.dataset.take(rows),
                known_after=problem.known_after,
                inputs=inputs,
                parts=parts % PARTS,
            )
            problem = replace(problem, payoff_model=model)
            prediction = Prediction(self.probability, known, held_out[place])
        else:
            prediction = Prediction(
                self.probability, known, matrix.evaluate(known) if matrix else None
            )
        return Ledger.build(problem, validated, prediction, self.rows)

    def table(self, labels: Labels) -> pd.DataFrame:
        """Return a line for each validated row: the row's own columns, then those of the search."""
        validated = self.dataset.take(self.rows)
        ours = {"row": self.rows, "fold": self.folds, "outcome": labels.decode(validated.outcomes)}
        optional: dict[str, Any] = {
            "weight": validated.sample_weight,
            "time": validated.split_keys.times,
        }
        optional |= {"group": validated.split_keys.groups, "link": validated.split_keys.links}
        ours |= {name: values for name, values in optional.items() if values is not None}
        for label, probability in zip(labels.outcomes, self.probability.T, strict=True):
            ours[f"probability_{label}"] = probability
        return validated.frame.assign(**{PREFIX + name: values for name, values in ours.items()})


def columns_read(objective: Objective, frame: pd.DataFrame) -> pd.DataFrame:
    """Leave out the columns that the objective cannot read, as a ledger copies the rows."""
    if describe_objective(objective) is None:
        return frame
    return matrix.select_columns(frame) if (matrix := objective.payoff_matrix()) else frame[[]]
