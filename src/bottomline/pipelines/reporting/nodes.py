"""The nodes of the reporting pipeline."""

from typing import Any

from bottomline.errors import InputError
from bottomline.pipelines.provenance import rerun_from
from bottomline.policy.policy import Policy
from bottomline.report.charts import as_plotly, charts_of
from bottomline.report.page import render_page

PREVIEWED = ("gain", "costs", "calibration", "search")


def write_report(summary: dict[str, Any], policy: Policy) -> str:
    """Return the report's page, provided that the summary is of the latest search."""
    if summary["policy"]["name"] != policy.metadata.name:
        raise InputError(f"The summary is of an earlier search. {rerun_from('evaluation')}")
    if "no_model" not in summary["test"]:
        raise InputError(f"An earlier release made the summary. {rerun_from('evaluation')}")
    return render_page(summary)


def draw_charts(summary: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the report's main charts, for Kedro-Viz to show."""
    charts = charts_of(summary)
    return [as_plotly(charts.get(name)) for name in PREVIEWED]


def release_policy(policy: Policy, report: str) -> Policy:
    """Hand the policy to scoring. It waits for the report, so a run that fails releases nothing."""
    return policy
