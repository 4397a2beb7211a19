"""Moved to ``bottomline.ledger.intervals``."""

from bottomline.ledger.intervals import CONFIDENCE as CONFIDENCE  # moved
from bottomline.ledger.intervals import Clusters as Clusters  # moved
