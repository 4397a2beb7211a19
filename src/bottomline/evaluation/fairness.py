"""Names that have moved."""

from bottomline.report.groups import favorable_actions as favorable_actions  # moved
