"""Moved."""

from bottomline.tasks.experiments.task import Experiment as Experiment  # moved
from bottomline.tasks.predictions.effects import EffectPrediction as EffectPrediction  # moved
from bottomline.tasks.predictions.effects import outcomes_of as outcomes_of  # moved
