"""Names that have moved."""

from bottomline.report.printed import candidate_sentences
from bottomline.report.sections.fairness import impact_ratio as impact_ratio  # moved
from bottomline.report.sections.promotion import change_sentences as change_sentences  # moved
from bottomline.report.sections.promotion import (
    comparison_sentences as comparison_sentences,  # moved
)
from bottomline.report.sections.promotion import refusals as refusals  # moved

for_the_terminal = candidate_sentences  # moved
