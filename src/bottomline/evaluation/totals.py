"""Names that have moved."""

from bottomline.report.sections.headline import headline as headline  # moved
from bottomline.report.summary import Figures as Figures  # moved
