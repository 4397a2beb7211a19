"""The nodes of the reporting pipeline."""

from typing import Any

import pandas as pd

from bottomline.errors import InputError
from bottomline.report.page import render_report


def write_report(summary: dict[str, Any], trials: pd.DataFrame, record: dict[str, Any]) -> str:
    """Return the report's page, provided that the summary is of the latest search."""
    if summary["search"] != record["search"]:
        raise InputError(
            "The summary is of an earlier search. Run again from the evaluation pipeline on."
        )
    return render_report(summary, trials)
