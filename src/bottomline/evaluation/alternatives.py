"""Names that have moved."""

from bottomline.report.alternatives import ORIGINAL as ORIGINAL  # moved
from bottomline.report.alternatives import check_comparable as check_comparable  # moved
from bottomline.report.alternatives import find_alternatives as find_alternatives  # moved
