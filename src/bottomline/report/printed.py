"""What is printed of a summary, in a terminal or a notebook. The page says the same."""

from collections.abc import Mapping
from typing import Any

from bottomline.report import backtest
from bottomline.report.sections import (
    checks,
    constraints,
    fairness,
    headline,
    promotion,
    rows_used,
    search,
)
from bottomline.report.view import SummaryView


def result_sentences(summary: Mapping[str, Any]) -> list[str]:
    """Return the result on the test rows, and what qualifies it."""
    view = SummaryView(summary)
    if "backtest" in summary:
        return backtest.sentences(view)
    return [*_results(view), *checks.cautions(view)]


def run_sentences(summary: Mapping[str, Any]) -> list[str]:
    """Return what a run says of its search, its rows and its result."""
    view = SummaryView(summary)
    return [
        *search.sentences(view),
        *_results(view),
        *checks.left_out(view),
        *checks.cautions(view),
    ]


def candidate_sentences(summary: Mapping[str, Any]) -> list[str]:
    """Return what a run says of its candidate."""
    view = SummaryView(summary)
    changes = promotion.change_sentences(view["promotion"]["changes"])
    return [
        *headline.refit_sentences(view),
        *promotion.comparison_sentences(view),
        *(f"Against the live policy, {one}" for one in changes),
        " ".join(promotion.check_sentences(view)),
    ]


def _results(view: SummaryView) -> list[str]:
    sections = headline, constraints, fairness, rows_used
    return [one for section in sections for one in section.sentences(view)]
