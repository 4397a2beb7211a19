"""From a summary to the report, and to a candidate in the registry."""

from typing import Any

import pandas as pd

from bottomline.deploy.candidates import Candidate, refitted
from bottomline.deploy.provenance import rerun_from
from bottomline.deploy.registry import Registry
from bottomline.deploy.tracking import Tracker
from bottomline.errors import InputError
from bottomline.pipelines.large import every_row
from bottomline.pipelines.parameters import Parameters, naming_parameters
from bottomline.pipelines.provenance import require_same_models, settings_of
from bottomline.pipelines.related import by_name
from bottomline.pipelines.wiring import Uncopied
from bottomline.policy.policy import Policy
from bottomline.report.charts import as_plotly
from bottomline.report.page import charts_of, render_page
from bottomline.training.refit import Refit


def write_report(summary: Any, policy: Policy) -> str:
    """Return the report's page."""
    _require_current(summary, policy)
    return render_page(summary)


def draw_charts(summary: Any) -> list[dict[str, Any]]:
    """Return the report's main charts in Plotly's format."""
    charts = charts_of(summary)
    return [as_plotly(charts.get(name)) for name in ("gain", "costs", "calibration", "search")]


@naming_parameters()
def refit_policy(
    parameters: Parameters,
    policy: Policy,
    summary: Any,
    table: pd.DataFrame,
    train_rows: pd.DataFrame,
    test_rows: pd.DataFrame,
    split_record: dict[str, Any],
    out_of_fold: pd.DataFrame,
    registry: Registry,
    source_files: Any = None,
    **tables: pd.DataFrame,
) -> Uncopied[Candidate]:
    """Return the policy that is to be stored, refitted on all rows if the summary says so."""
    _require_current(summary, policy)
    digest, whole = None, every_row(parameters, source_files, split_record)
    if summary["refit"]:
        settings_of(parameters).require_same_terms(policy)
        require_same_models(policy, parameters, split_record, table)
        refit = Refit(
            parameters.setup(table),
            policy,
            table,
            train_rows,
            test_rows,
            out_of_fold,
            parameters.split.refit,
            by_name(tables),
            every_row=whole,
        )
        policy, digest = refitted(refit, registry), refit.digest
    return Uncopied(Candidate.of(policy, parameters.data.columns.separate(table), digest, whole))


def register_candidate(
    parameters: Parameters,
    final_policy: Uncopied[Candidate],
    summary: Any,
    report: str,
    registry: Registry,
) -> tuple[str, str]:
    """Add the policy to the registry, and return its stored name and its model card.

    It waits for the ``report``, so that a run that fails leaves no candidate.
    """
    version = final_policy.value.register(registry, summary, settings_of(parameters))
    return version.name, version.model_card.read_bytes().decode()


def track_run(
    parameters: Parameters,
    registry: Registry,
    candidate: str,
    summary: Any,
    report: str,
    trials: pd.DataFrame,
) -> str:
    """Log the run to MLflow if the parameters ask for that, and return the policy's address."""
    tracker = Tracker.of(registry, **parameters.mlflow.model_dump())
    return tracker.log_run(registry.version(candidate), summary, report, trials) if tracker else ""


def _require_current(summary: Any, policy: Policy) -> None:
    if summary["policy"]["name"] != policy.metadata.name:
        raise InputError(f"The summary is of an earlier search. {rerun_from('evaluation')}")
    if "card" not in summary:
        raise InputError(f"An earlier release made the summary. {rerun_from('evaluation')}")
