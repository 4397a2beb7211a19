"""What depends on the kind of outcome: the loss, the calibration and the prediction."""

from collections.abc import Collection, Sequence

from bottomline.data.frames import Name
from bottomline.data.labels import Labels
from bottomline.data.numeric_labels import NumericLabels
from bottomline.data.treatment import Assignment
from bottomline.objectives.base import Objective
from bottomline.tasks.base import Task
from bottomline.tasks.censoring import Censoring
from bottomline.tasks.classes.task import Classification
from bottomline.tasks.experiments.task import Experiment
from bottomline.tasks.numbers.task import Regression

__all__ = ["Task", "task_for"]


def task_for(
    labels: Labels,
    objective: Objective,
    known_after: Sequence[Name],
    protected: Collection[Name],
    assignment: Assignment | None,
    censoring: Censoring,
) -> Task:
    """Return the task of an outcome. With an ``assignment``, it is an experiment on the actions."""
    kind: type[Task] = Regression if isinstance(labels, NumericLabels) else Classification
    parts = labels, objective, known_after, protected
    outcome = kind(*parts, censoring=censoring)
    return Experiment(*parts, outcome, assignment) if assignment else outcome
