"""Names that have moved."""

from bottomline.report.sections.curves import MAX_OUTCOMES as MAX_OUTCOMES  # moved
from bottomline.report.sections.curves import calibration_curve as calibration_curve  # moved
