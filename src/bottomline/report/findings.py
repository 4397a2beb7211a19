"""Names that have moved."""

from bottomline.report.sections.checks import drift_sentence as drift_sentence  # moved
