"""From an ensemble's effects to each row's outcome under each action."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats
from bottomline.data.labels import Labels
from bottomline.data.treatment import Treatment
from bottomline.decisions.predictions.effects import OutcomeShape, PotentialOutcomes
from bottomline.models.doubly_robust import effects_of
from bottomline.models.learners.effects import EffectLearner
from bottomline.models.nuisances import Nuisances
from bottomline.models.propensities import AssignmentModel
from bottomline.models.records import FileReader, FileWriter, Saved, read_trees, write_trees
from bottomline.tasks.base import Calibrator, NumberColumns
from bottomline.tasks.experiments.calibration import EffectCalibration


@dataclass(frozen=True, eq=False)
class ExperimentCalibrator(Calibrator):
    """The ``nuisances`` give the outcome's level, and the calibrated effects its differences."""

    calibration: EffectCalibration
    nuisances: Nuisances
    shape: OutcomeShape | None

    def apply(self, raw: Floats, features: Any) -> PotentialOutcomes:
        """Return each row's outcomes."""
        outcome, assignment = self.nuisances
        inputs = EffectLearner.inputs(features)
        if not len(raw):
            means = np.zeros((0, outcome.actions, len(outcome.parts[0].columns) or 1))
            return PotentialOutcomes(means, means[..., 0] > 0, effects_of(means), self.shape)
        means, allowed = outcome.outcomes(inputs), assignment.allowed(inputs)
        first = PotentialOutcomes(means, allowed, raw, self.shape)
        return first.with_effects(self.calibration.apply(raw))

    def undo(self, predicted: PotentialOutcomes) -> Floats:
        """Return the effects before calibration, which the outcomes keep."""
        return predicted.raw

    def to_dict(self, files: FileWriter) -> Saved:
        """Hand the nuisance models to ``files``, and return the rest."""
        (outcome, assignment), shape = self.nuisances, self.shape
        residuals = shape and {"knots": shape.knots.tolist(), "residuals": shape.residuals.tolist()}
        return {
            "slopes": self.calibration.slopes.tolist(),
            "intercepts": self.calibration.intercepts.tolist(),
            "outcome": files.add("estimate", EffectLearner.suffix, EffectLearner.dump(outcome)),
            "assignment": [write_trees(trees, files) for trees in assignment.trees],
            "cutoffs": assignment.cutoffs,
            "confounders": assignment.confounders,
            "shape": residuals,
        }

    @classmethod
    def from_dict(cls, saved: Saved, files: FileReader) -> Self:
        """Undo ``to_dict``."""
        trees, shape = [read_trees(name, files) for name in saved["assignment"]], saved["shape"]
        assignment = AssignmentModel(trees, saved["cutoffs"], tuple(saved.get("confounders", ())))
        return cls(
            EffectCalibration(np.array(saved["slopes"]), np.array(saved["intercepts"])),
            Nuisances(EffectLearner.load(files.read(saved["outcome"])), assignment),
            shape and OutcomeShape(np.array(shape["knots"]), np.array(shape["residuals"])),
        )

    def as_array(self, predicted: PotentialOutcomes) -> Floats:
        """Return each row's mean outcomes."""
        return predicted.means.reshape(len(predicted.means), -1)

    def to_columns(
        self, predicted: PotentialOutcomes, rows: Dataset, labels: Labels
    ) -> dict[str, Any]:
        """Return a column for each place of each array, named by its action's and class's codes."""
        treatment = rows.treatment
        arrays = {"action": treatment.actions, "received": treatment.received}
        arrays |= {"propensity": treatment.propensities, "allowed": predicted.allowed}
        arrays |= {"predicted": predicted.means, "raw_effect": predicted.raw}
        arrays |= {} if treatment.offsets is None else {"offset": treatment.offsets}
        return {
            _column_name(name, place): values[:, *place]
            for name, values in arrays.items()
            for place in np.ndindex(values.shape[1:])
        }

    def from_columns(
        self, table: NumberColumns, rows: Dataset, labels: Labels
    ) -> tuple[PotentialOutcomes, Dataset]:
        """Undo ``to_columns``, which also gives the rows their treatment."""

        def array(name: str, *shape: int) -> Floats:
            values = [table[_column_name(name, place)] for place in np.ndindex(shape)]
            return np.transpose(values).reshape(len(rows), *shape)

        later, classes = self.calibration.intercepts.shape
        means = array("predicted", later + 1, len(labels.classes) or 1)
        raw, allowed = array("raw_effect", later, classes), array("allowed", later + 1) > 0
        actions, propensities = array("action").astype(np.intp), array("propensity", later + 1)
        offsets = array("offset", means.shape[2]) if "offset_0" in table else None
        treatment = Treatment(actions, propensities, array("received"), offsets=offsets)
        outcomes = PotentialOutcomes(means, allowed, raw, self.shape)
        return outcomes, replace(rows, treatment=treatment)


def _column_name(array: str, place: tuple[int, ...]) -> str:
    return "_".join(map(str, [array, *place]))
