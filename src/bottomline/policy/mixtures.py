"""Moved to ``bottomline.ledger.mixtures``."""

from bottomline.ledger.mixtures import Mixture as Mixture  # moved
from bottomline.ledger.mixtures import Strategy
from bottomline.ledger.mixtures import averaged as averaged  # moved

Decisions = Strategy  # moved
