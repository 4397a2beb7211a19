"""Moved."""

from bottomline.tasks.predictions.distributions import (
    CalibratedDistribution as CalibratedDistribution,  # moved
)
from bottomline.tasks.predictions.distributions import Distribution as Distribution  # moved
from bottomline.tasks.predictions.distributions import EqualScenarios as EqualScenarios  # moved
from bottomline.tasks.predictions.distributions import Scenarios as Scenarios  # moved
from bottomline.tasks.predictions.distributions import slice_means as slice_means  # moved
