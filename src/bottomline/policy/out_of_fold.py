"""Predictions for rows that the models never saw, which are all that a rule is tuned on."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats, Name, Positions, amounts, column, numbers
from bottomline.data.labels import Labels, compact
from bottomline.data.observed import Observed
from bottomline.data.split_keys import SplitKeys
from bottomline.errors import InputError
from bottomline.objectives import Objective
from bottomline.objectives.registry import describe_objective
from bottomline.policy.ledger import PredictionLedger
from bottomline.policy.metadata import OofChecksum, PolicyMetadata
from bottomline.policy.problem import DecisionProblem
from bottomline.tasks.base import Calibrator, HeldOut
from bottomline.tasks.classes.calibrator import ProbabilityCalibrator
from bottomline.tasks.predictor import Predictor

PREFIX = "out_of_fold."
PARTS = 5


@dataclass(frozen=True)
class OutOfFoldPredictions:
    """The rows at ``rows`` were validated in ``folds``, and this was ``predicted`` for them.

    That is the models' raw outputs, which the default ``calibrator`` leaves as they are. Once a
    policy's has been applied, it is probabilities, distributions or potential outcomes. If the
    ``dataset`` is a sample of the training rows, ``drawn`` has its positions among those.
    """

    dataset: Dataset
    rows: Positions
    folds: Positions
    predicted: Any
    calibrator: Calibrator = field(default_factory=ProbabilityCalibrator)
    drawn: Positions | None = None

    @classmethod
    def read(cls, table: Any, predictor: Predictor, metadata: PolicyMetadata) -> Self:
        """Undo ``table``, if it is the policy's own. A file makes text of columns' names."""
        labels, columns = predictor.ensemble.labels, predictor.features.columns
        if not isinstance(table, pd.DataFrame):
            raise InputError("`out_of_fold` must be a frame: a search's `out_of_fold_`.")
        ours, calibrator = _OwnColumns(table), predictor.calibrator
        _, first, rows = np.unique(ours.cells("row"), return_index=True, return_inverse=True)
        frame = table.drop(columns=[name for name in table if str(name).startswith(PREFIX)])
        frame = frame.rename(columns={str(name): name for name in columns})
        weights, times, groups, links = (
            ours.cells(name).to_numpy() if name in ours else None
            for name in ("weight", "time", "group", "link")
        )
        dataset = Dataset.from_xy(frame, labels.encode_known(ours.cells("outcome")), weights)
        dataset = _as_observed(dataset, ours) if "evidence" in ours else dataset
        predicted, dataset = calibrator.from_columns(ours, dataset, labels)
        keys = SplitKeys(times, groups, links=links)
        dataset = replace(dataset, split_keys=keys, roles=metadata.roles).take(first)
        read = cls(dataset, rows, ours.cells("fold").to_numpy(), predicted, calibrator)
        if not np.allclose(read.checksum, metadata.checksum, rtol=1e-10, atol=0):
            raise InputError(
                "This out-of-fold table is not the one that the policy was made with, so its "
                "predictions would give a wrong rule. Pass that table, whole."
            )
        return read

    @property
    def training_rows(self) -> Positions:
        """The validated rows' positions among all the training rows."""
        return self.rows if self.drawn is None else self.drawn[self.rows]

    @property
    def checksum(self) -> OofChecksum:
        """What a policy keeps of the table."""
        weights = self.dataset.weights[self.rows]
        squares = float(np.sum(weights @ compact(self.calibrator.as_array(self.predicted)) ** 2))
        return OofChecksum(len(np.unique(self.rows[weights > 0])), squares)

    @property
    def held_out(self) -> HeldOut:
        """The rows in a few parts for further models. A row that recurs stays in its first."""
        rows, first, place = np.unique(self.rows, return_index=True, return_inverse=True)
        parts = self.folds[first] if np.ptp(self.folds[first]) else np.arange(len(rows))
        return HeldOut(self.dataset, self.rows, parts[place] % PARTS, self.predicted)

    def ledger(self, problem: DecisionProblem, inputs: Collection[Name]) -> PredictionLedger:
        """Return the ledger of the validated rows.

        Payoffs that are known only afterwards are estimated from the ``inputs``, and no row's
        estimate has seen that row. The ledger's problem holds that payoff model.
        """
        read = columns_read(problem.objective, self.dataset.frame)
        validated = replace(self.dataset, frame=read).take(self.rows)
        task, predicted = problem.task, self.predicted
        known = task.known(validated.frame)
        if isinstance(predicted, np.ndarray):
            predicted = task.before_calibration(predicted, validated)
        if task.estimates_payoffs:
            held_out = replace(self.held_out, predicted=predicted)
            model, prediction = task.payoff_estimator.fit(task, held_out, known, inputs)
            problem = replace(problem, payoff_model=model)
        else:
            prediction = problem.prediction(predicted, known)
        if problem.support or problem.rules:
            whole = self.dataset.frame.iloc[self.rows]
            prediction = problem.with_rules(problem.where_proven(prediction, whole), whole)
        return PredictionLedger.build(problem, validated, prediction, self.rows)

    def table(self, labels: Labels) -> pd.DataFrame:
        """Return a line for each validated row: the row's own columns, then those of the search."""
        validated = self.dataset.take(self.rows)
        ours = {"row": self.training_rows, "fold": self.folds}
        ours["outcome"] = labels.decode_known(validated.recorded)
        optional: dict[str, Any] = {
            "weight": validated.population.sample_weight,
            "time": validated.split_keys.times,
        }
        optional |= {"group": validated.split_keys.groups, "link": validated.split_keys.links}
        if observed := validated.observed:
            optional |= {"chance": observed.chances, "evidence": observed.evidence}
            optional |= {"complete": observed.complete, "age": observed.ages}
            optional |= {"stand_in": validated.outcomes, "stock": observed.stock}
        ours |= {name: values for name, values in optional.items() if values is not None}
        ours |= self.calibrator.to_columns(self.predicted, validated, labels)
        return validated.frame.assign(**{PREFIX + name: values for name, values in ours.items()})


@dataclass(frozen=True)
class _OwnColumns:
    """The columns that a search adds to its rows, by their names without ``PREFIX``."""

    table: pd.DataFrame

    def __contains__(self, name: str) -> bool:
        return PREFIX + name in self.table

    def __getitem__(self, name: str) -> Floats:
        return amounts(self.cells(name))

    def cells(self, name: str) -> pd.Series:
        return column(self.table, PREFIX + name, "Repricing")


def _as_observed(dataset: Dataset, ours: _OwnColumns) -> Dataset:
    """Give rows what the table says of outcomes that were seen in part."""
    observed = Observed.of(dataset.outcomes, dataset.sample_weight)
    observed = replace(
        observed, complete=ours["complete"] > 0, chances=ours["chance"], evidence=ours["evidence"]
    )
    if "stock" in ours:
        observed = replace(observed, stock=numbers(ours.cells("stock")))
    if "age" in ours:
        ages = numbers(ours.cells("age"))
        observed = replace(observed, hidden=np.isnan(ages), ages=ages)
    return dataset.observing(observed, ours["stand_in"].astype(dataset.outcomes.dtype))


def columns_read(objective: Objective, frame: pd.DataFrame) -> pd.DataFrame:
    """Leave out the columns that the objective cannot read, as a ledger copies the rows."""
    if describe_objective(objective) is None:
        return frame
    return payoffs.select_columns(frame) if (payoffs := objective.row_payoffs()) else frame[[]]
