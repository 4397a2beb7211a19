"""Moved."""

from bottomline.tasks.classes.payoff_model import PayoffModel as PayoffModel  # moved
