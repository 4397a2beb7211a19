"""Moved."""

from bottomline.tasks.predictor import Predictor

permutation_importances = Predictor.importances  # moved
