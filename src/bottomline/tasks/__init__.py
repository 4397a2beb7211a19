"""What depends on the kind of outcome: the loss, the calibration and the prediction."""

from collections.abc import Sequence

from bottomline.data.labels import Label, Labels
from bottomline.data.numeric_labels import NumericLabels
from bottomline.data.treatment import Assignment
from bottomline.tasks.base import Task
from bottomline.tasks.classes.task import Classification
from bottomline.tasks.experiments.task import Experiment
from bottomline.tasks.numbers.task import Regression

__all__ = ["Task", "task_for"]


def task_for(
    labels: Labels, actions: Sequence[Label] = (), assignment: Assignment | None = None
) -> Task:
    """Return the task of an outcome. With an ``assignment``, it is an experiment on the actions."""
    task = Regression(labels) if isinstance(labels, NumericLabels) else Classification(labels)
    return Experiment(task, tuple(actions), assignment) if assignment else task
