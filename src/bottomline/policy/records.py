"""The stored form of small records: a target's labels, and the models that calibrate.

The keys here are a part of the policy's file format, and of the decision log's.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bottomline.data.frames import finite
from bottomline.data.labels import Labels
from bottomline.data.numeric_labels import NumericLabels, PowerTransform
from bottomline.data.treatment import Assignment
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.corrections import DistributionModel
from bottomline.models.experiment import ExperimentModel, Nuisances
from bottomline.models.learners import BUILT_IN
from bottomline.models.learners.effects import EffectLearner
from bottomline.models.propensities import AssignmentModel
from bottomline.policy.folder import PolicyReader, PolicyWriter
from bottomline.policy.migrations import Saved
from bottomline.policy.nonlinear_payoffs import NonlinearPayoffs
from bottomline.tasks.distribution_calibration import Curve, DistributionCalibration
from bottomline.tasks.distributions import Shape
from bottomline.tasks.effects import EffectCalibration, OutcomeShape


class Record:
    """The stored keys of a flat record. ``key:field`` gives a key whose field has another name."""

    def __init__(self, make: Callable[..., Any], keys: str, tuples: str = "") -> None:
        pairs = (key.partition(":") for key in keys.split())
        self._make, self._fields = make, {key: field or key for key, _, field in pairs}
        self._tuples = tuples.split()

    def to_dict(self, record: Any) -> Saved:
        """Return a record's fields by their stored keys."""
        return {key: getattr(record, field) for key, field in self._fields.items()}

    def from_dict(self, saved: Mapping[str, Any], **others: Any) -> Any:
        """Undo ``to_dict``. The ``others`` are the fields that are stored elsewhere."""
        values = {**saved, **{key: tuple(saved[key]) for key in self._tuples}}
        return self._make(**{field: values[key] for key, field in self._fields.items()}, **others)


CLASSES = Record(Labels, "classes positive assumed", tuples="classes")
NUMBERS = Record(NumericLabels, "lowest decimal")
TRANSFORM = Record(PowerTransform, "origin unit power mean deviation")


def describe_labels(labels: Labels) -> Saved:
    """Return a target's classes or, if it is numeric, how it is transformed."""
    if isinstance(labels, NumericLabels):
        return NUMBERS.to_dict(labels) | {"transform": TRANSFORM.to_dict(labels.transform)}
    return CLASSES.to_dict(labels)


def read_labels(saved: Saved) -> Labels:
    """Undo ``describe_labels``."""
    if "classes" in saved:
        return CLASSES.from_dict(saved)
    return NUMBERS.from_dict(saved, transform=TRANSFORM.from_dict(saved["transform"]))


def describe_distribution(model: DistributionModel, writer: PolicyWriter) -> Saved:
    """Hand a distribution's trees to the writer, and return the rest of it."""
    shape, curves = model.calibration.shape, model.calibration.curves
    return {
        "transform": TRANSFORM.to_dict(shape.transform),
        "curves": {
            part: {"knots": one.knots.tolist(), "values": one.values.tolist(), "slope": one.slope}
            for part, one in curves.items()
        },
        "trees": {
            part: writer.add("estimate", ".txt", BUILT_IN["lightgbm"].dump(trees))
            for part, trees in model.trees.items()
        },
        "knots": shape.knots.tolist(),
        "residuals": shape.residuals.tolist(),
        "bounds": [*map(finite, shape.bounds)],
        "whole": shape.whole,
    }


def read_distribution(saved: Saved, reader: PolicyReader) -> DistributionModel:
    """Undo ``describe_distribution``."""
    low, high = saved["bounds"]
    shape = Shape(
        TRANSFORM.from_dict(saved["transform"]),
        np.array(saved["knots"]),
        np.array(saved["residuals"]),
        (-np.inf if low is None else low, np.inf if high is None else high),
        saved["whole"],
    )
    curves = {
        part: Curve(np.array(one["knots"]), np.array(one["values"]), one["slope"])
        for part, one in saved["curves"].items()
    }
    files = saved["trees"].items()
    trees = {part: BUILT_IN["lightgbm"].load(reader.read(file)) for part, file in files}
    return DistributionModel(DistributionCalibration(curves, shape), trees)


def describe_experiment(model: ExperimentModel, writer: PolicyWriter) -> Saved:
    """Hand an experiment's further models to the writer, and return the rest of it."""
    (outcome, assignment), line, shape = model.nuisances, model.calibration, model.shape
    return {
        "slopes": line.slopes.tolist(),
        "intercepts": line.intercepts.tolist(),
        "outcome": writer.add("estimate", EffectLearner.suffix, EffectLearner.dump(outcome)),
        "assignment": _describe_trees(assignment.trees, writer),
        "cutoffs": assignment.cutoffs,
        "confounders": assignment.confounders,
        "shape": shape and {"knots": shape.knots.tolist(), "residuals": shape.residuals.tolist()},
    }


def read_experiment(saved: Saved, reader: PolicyReader) -> ExperimentModel:
    """Undo ``describe_experiment``."""
    trees, confounders = _read_trees(saved["assignment"], reader), saved.get("confounders", ())
    outcome, shape = EffectLearner.load(reader.read(saved["outcome"])), saved["shape"]
    return ExperimentModel(
        EffectCalibration(np.array(saved["slopes"]), np.array(saved["intercepts"])),
        Nuisances(outcome, AssignmentModel(trees, saved["cutoffs"], tuple(confounders))),
        shape and OutcomeShape(np.array(shape["knots"]), np.array(shape["residuals"])),
    )


def describe_nonlinear(model: NonlinearPayoffs, writer: PolicyWriter) -> Saved:
    """Hand the trees of nonlinear payoffs to the writer, and return all else but the features."""
    return {
        "knots": model.knots.tolist(),
        "quantiles": model.quantiles.tolist(),
        "levels": model.levels,
        "trees": _describe_trees(model.trees, writer),
    }


def read_nonlinear(
    saved: Saved, features: FeaturePipeline, reader: PolicyReader
) -> NonlinearPayoffs:
    """Undo ``describe_nonlinear``."""
    knots, quantiles = np.array(saved["knots"]), np.array(saved["quantiles"])
    trees = _read_trees(saved["trees"], reader)
    return NonlinearPayoffs(features, knots, quantiles, saved["levels"], trees)


def _describe_trees(by_action: list[Any], writer: PolicyWriter) -> list[str | None]:
    dump = BUILT_IN["lightgbm"].dump
    return [trees and writer.add("estimate", ".txt", dump(trees)) for trees in by_action]


def _read_trees(files: list[str | None], reader: PolicyReader) -> list[Any]:
    return [file and BUILT_IN["lightgbm"].load(reader.read(file)) for file in files]


def describe_assignment(assignment: Assignment | None) -> Saved | None:
    """Return the columns or the shares that say how an experiment's rows were assigned."""
    if assignment is None:
        return None
    return {"column": assignment.column, "propensity": assignment.propensity}


def read_assignment(saved: Saved | None) -> Assignment | None:
    """Undo ``describe_assignment``."""
    if saved is None:
        return None
    given = saved["propensity"]
    return Assignment(saved["column"], tuple(given) if isinstance(given, list) else given)
