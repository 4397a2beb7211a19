"""Moved."""

from bottomline.tasks.experiments.calibrator import (
    ExperimentCalibrator as ExperimentCalibrator,  # moved
)

ExperimentModel = ExperimentCalibrator  # moved
