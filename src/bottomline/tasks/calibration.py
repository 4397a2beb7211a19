"""Moved."""

from bottomline.tasks.classes.calibrator import NEAREST_TO_CERTAIN as NEAREST_TO_CERTAIN  # moved
from bottomline.tasks.classes.calibrator import (
    ProbabilityCalibrator as ProbabilityCalibrator,  # moved
)

Calibration = ProbabilityCalibrator  # moved
