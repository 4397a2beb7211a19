"""Names that have moved."""

from typing import Any

from bottomline.report.sections import constraints, search
from bottomline.report.sections import headline as first_screen
from bottomline.report.view import SummaryView


def search_sentence(summary: Any) -> str:  # moved
    """Use ``printed.run_sentences``."""
    return search.sentences(SummaryView(summary))[0]


def ensemble_sentence(summary: Any) -> str:  # moved
    """Use ``printed.run_sentences``."""
    return search.sentences(SummaryView(summary))[1]


def headline(summary: Any) -> list[str]:  # moved
    """Use ``printed.run_sentences``."""
    return first_screen.sentences(SummaryView(summary))


def constraint_sentences(summary: Any) -> list[str]:  # moved
    """Use ``printed.run_sentences``."""
    return [*constraints.sentences(SummaryView(summary))]
