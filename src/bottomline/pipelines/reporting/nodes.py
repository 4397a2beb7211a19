"""The nodes of the reporting pipeline."""

from typing import Any

import pandas as pd

from bottomline.decisions.policy import Policy
from bottomline.errors import InputError
from bottomline.report.page import render_report


def write_report(summary: dict[str, Any], trials: pd.DataFrame, policy: Policy) -> str:
    """Return the report's page, provided that the summary is of the latest search."""
    if summary["policy"]["name"] != policy.record.get("name"):
        raise InputError(
            "The summary is of an earlier search. Run again from the evaluation pipeline on."
        )
    return render_report(summary, trials)


def release_policy(policy: Policy, report: str) -> Policy:
    """Hand the policy to scoring. It waits for the report, so a run that fails releases nothing."""
    return policy
