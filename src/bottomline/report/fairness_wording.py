"""Names that have moved."""

from typing import Any

from bottomline.report.numbers import ratio as ratio  # moved
from bottomline.report.sections import fairness
from bottomline.report.sections.fairness import refusal as refusal  # moved
from bottomline.report.view import SummaryView


def sentences(summary: Any) -> list[str]:  # moved
    """Use ``printed.run_sentences``."""
    return [*fairness.sentences(SummaryView(summary))]
