"""Moved."""

from bottomline.tasks.experiments.nonlinear_payoffs import (
    NonlinearPayoffs as NonlinearPayoffs,  # moved
)
