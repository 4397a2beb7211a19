"""Moved."""

from bottomline.tasks.classes.task import Classification as Classification  # moved
from bottomline.tasks.predictions.base import Prediction as Prediction  # moved
