"""Names that have moved."""

from bottomline.report.sections.headline import headline as headline  # moved
