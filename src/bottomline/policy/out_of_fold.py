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
from bottomline.data.treatment import Treatment
from bottomline.errors import InputError
from bottomline.models.corrections import DistributionModel
from bottomline.models.ensemble import Predictor
from bottomline.models.experiment import ExperimentModel
from bottomline.objectives import Objective
from bottomline.objectives.registry import describe_objective
from bottomline.policy.ledger import Ledger
from bottomline.policy.metadata import OofChecksum, PolicyMetadata
from bottomline.policy.nonlinear_payoffs import NonlinearPayoffs
from bottomline.policy.payoff_model import PayoffModel
from bottomline.policy.problem import DecisionProblem
from bottomline.tasks.calibration import Calibration
from bottomline.tasks.classification import Prediction
from bottomline.tasks.distributions import CalibratedDistribution, Distribution, EqualScenarios
from bottomline.tasks.effects import PotentialOutcomes
from bottomline.tasks.experiment import EffectPrediction

PREFIX = "out_of_fold."
PARTS = 5


@dataclass(frozen=True)
class OutOfFoldPredictions:
    """The rows at ``rows`` were validated in ``folds``, and this was ``predicted`` for them.

    That is the models' raw outputs until it is calibrated, and then probabilities, distributions
    or potential outcomes.
    """

    dataset: Dataset
    rows: Positions
    folds: Positions
    predicted: Any

    @classmethod
    def read(cls, table: Any, predictor: Predictor, metadata: PolicyMetadata) -> Self:
        """Undo ``table``, if it is the policy's own. A file makes text of columns' names."""
        labels, columns = predictor.ensemble.labels, predictor.features.columns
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
        predicted: Any
        if isinstance(model := predictor.calibration, ExperimentModel):
            treatment, predicted = _read_experiment(table, model)
            dataset = replace(dataset, treatment=treatment)
        else:
            predicted = np.array([amounts(ours(name)) for name in _predicted_columns(labels)]).T
        if isinstance(model, DistributionModel):
            predicted = CalibratedDistribution(model.calibration.shape, predicted)
        elif isinstance(model, Calibration):
            predicted = by_outcome(compact(predicted))
        keys = SplitKeys(times, groups, links=links)
        dataset = replace(dataset, split_keys=keys, roles=metadata.roles).take(first)
        read = cls(dataset, rows, ours("fold").to_numpy(), predicted)
        if not np.allclose(read.checksum, metadata.checksum, rtol=1e-10, atol=0):
            raise InputError(
                "This out-of-fold table is not the one that the policy was made with, so its "
                "predictions would give a wrong rule. Pass that table, whole."
            )
        return read

    @property
    def checksum(self) -> OofChecksum:
        """What a policy keeps of the table."""
        weights = self.dataset.weights[self.rows]
        squares = float(np.sum(weights @ compact(self._values) ** 2))
        return OofChecksum(len(np.unique(self.rows[weights > 0])), squares)

    @property
    def parts(self) -> Positions:
        """A few parts that further models can hold out. A row that recurs stays in its first."""
        rows, first, place = np.unique(self.rows, return_index=True, return_inverse=True)
        parts = self.folds[first] if np.ptp(self.folds[first]) else np.arange(len(rows))
        return np.asarray(parts[place] % PARTS)

    def ledger(self, problem: DecisionProblem, inputs: Collection[Name]) -> Ledger:
        """Return the ledger of the validated rows.

        Payoffs that are known only afterwards are estimated from the ``inputs``, and no row's
        estimate has seen that row. The ledger's problem holds that payoff model.
        """
        read = columns_read(problem.objective, self.dataset.frame)
        validated = replace(self.dataset, frame=read).take(self.rows)
        known, matrix = problem.known(validated.frame), problem.matrix
        if validated.treatment:
            problem, prediction = self._of_experiment(problem, validated, inputs)
        elif matrix and problem.estimates_payoffs:
            rows, first, place = np.unique(self.rows, return_index=True, return_inverse=True)
            model, held_out = PayoffModel.fit(
                matrix,
                problem.labels,
                self.dataset.take(rows),
                known_after=problem.known_after,
                inputs=inputs,
                parts=self.parts[first],
            )
            problem = replace(problem, payoff_model=model)
            prediction = Prediction(self.predicted, known, held_out[place])
        elif validated.is_numeric and not isinstance(self.predicted, Distribution):
            # Raw outputs are no distributions yet, so every row starts with the usual outcome.
            usual = EqualScenarios.for_all([validated.outcomes.mean()], len(validated))
            prediction = problem.prediction(usual, known)
        else:
            prediction = problem.prediction(self.predicted, known)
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
        if validated.treatment:
            ours |= _experiment_columns(validated.treatment, self.predicted)
        else:
            ours |= dict(zip(_predicted_columns(labels), self._values.T, strict=True))
        return validated.frame.assign(**{PREFIX + name: values for name, values in ours.items()})

    def _of_experiment(
        self, problem: DecisionProblem, validated: Dataset, inputs: Collection[Name]
    ) -> tuple[DecisionProblem, Prediction]:
        outcomes, matrix = self.predicted, problem.matrix
        if not isinstance(outcomes, PotentialOutcomes):
            outcomes = PotentialOutcomes.of_training_rows(validated)
        if not (matrix and problem.estimates_payoffs):
            return problem, problem.prediction(outcomes, problem.known(validated.frame))
        rows = self.dataset.take(self.rows)
        rows = replace(rows, frame=problem.known(rows.frame))
        model, lines = NonlinearPayoffs.fit(
            matrix, rows, outcomes.means[..., 0], inputs, self.parts
        )
        prediction = EffectPrediction.of(outcomes, rows.frame, matrix, lines)
        return replace(problem, payoff_model=model), prediction

    @property
    def _values(self) -> Floats:
        if isinstance(self.predicted, PotentialOutcomes):
            return self.predicted.means.reshape(len(self.rows), -1)
        is_numeric = isinstance(self.predicted, CalibratedDistribution)
        return self.predicted.parameters if is_numeric else self.predicted


def _experiment_columns(treatment: Treatment, outcomes: PotentialOutcomes) -> dict[str, Any]:
    """Return a column for each place of each array, named by the codes of its action and class."""
    arrays = {"action": treatment.actions, "received": treatment.received}
    arrays |= {"propensity": treatment.propensities, "allowed": outcomes.allowed}
    arrays |= {"predicted": outcomes.means, "raw_effect": outcomes.raw}
    arrays |= {} if treatment.offsets is None else {"offset": treatment.offsets}
    return {
        "_".join(map(str, [name, *place])): values[:, *place]
        for name, values in arrays.items()
        for place in np.ndindex(values.shape[1:])
    }


def _read_experiment(
    table: pd.DataFrame, model: ExperimentModel
) -> tuple[Treatment, PotentialOutcomes]:
    """Undo ``_experiment_columns``."""

    def array(name: str, *shape: int) -> Floats:
        names = ("_".join(map(str, [PREFIX + name, *place])) for place in np.ndindex(shape))
        values = [amounts(column(table, one, "Repricing")) for one in names]
        return np.transpose(values).reshape(len(table), *shape)

    later, classes = model.calibration.intercepts.shape
    means = array("predicted", later + 1, classes + (model.shape is None))
    raw, allowed = array("raw_effect", later, classes), array("allowed", later + 1) > 0
    actions, propensities = array("action").astype(np.intp), array("propensity", later + 1)
    outcomes = PotentialOutcomes(means, allowed, raw, model.shape)
    offsets = array("offset", means.shape[2]) if f"{PREFIX}offset_0" in table else None
    return Treatment(actions, propensities, array("received"), offsets=offsets), outcomes


def _predicted_columns(labels: Labels) -> Sequence[str]:
    by_label = [f"probability_{label}" for label in labels.outcomes]
    return by_label or CalibratedDistribution.PARAMETERS


def columns_read(objective: Objective, frame: pd.DataFrame) -> pd.DataFrame:
    """Leave out the columns that the objective cannot read, as a ledger copies the rows."""
    if describe_objective(objective) is None:
        return frame
    return payoffs.select_columns(frame) if (payoffs := objective.row_payoffs()) else frame[[]]
