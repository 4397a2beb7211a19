"""Moved."""

from bottomline.tasks.numbers.task import BASE_SLICES as BASE_SLICES  # moved
from bottomline.tasks.numbers.task import Regression as Regression  # moved
from bottomline.tasks.predictions.numeric import INTERVAL as INTERVAL  # moved
from bottomline.tasks.predictions.numeric import NumericPrediction as NumericPrediction  # moved
from bottomline.tasks.predictions.numeric import distribution_of as distribution_of  # moved
