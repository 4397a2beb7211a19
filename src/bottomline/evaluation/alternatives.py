"""Names that have moved."""

from bottomline.report.alternatives import find_alternatives as find_alternatives  # moved
