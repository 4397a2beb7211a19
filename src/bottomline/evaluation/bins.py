"""Names that have moved."""

from bottomline.report.bins import MAX_PERIODS as MAX_PERIODS  # moved
from bottomline.report.bins import Bins as Bins  # moved
