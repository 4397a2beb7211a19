"""The stored form of a target's labels, and of an experiment's assignment.

The keys here are a part of the policy's file format, and of the decision log's.
"""

from bottomline.data.labels import Labels
from bottomline.data.numeric_labels import NumericLabels
from bottomline.data.treatment import Assignment
from bottomline.models.records import Record, Saved
from bottomline.tasks.numbers.calibrator import TRANSFORM

CLASSES = Record(Labels, "classes positive assumed", tuples="classes")
NUMBERS = Record(NumericLabels, "lowest decimal")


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
