"""Names that have moved."""

from typing import Any

from bottomline.report.sections import checks
from bottomline.report.sections.checks import drift_sentence as drift_sentence  # moved
from bottomline.report.view import SummaryView


def for_the_terminal(summary: Any) -> list[str]:  # moved
    """Use ``printed.run_sentences``."""
    return [*checks.left_out(view := SummaryView(summary)), *checks.cautions(view)]
