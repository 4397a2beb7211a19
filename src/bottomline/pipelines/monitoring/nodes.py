"""From late outcomes to what the logged decisions earned."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from bottomline.data.frames import as_names
from bottomline.data.sources import Source, source_name
from bottomline.deploy.challengers import shadow_outcomes
from bottomline.deploy.decision_log import DecisionLog
from bottomline.deploy.experiments import experiment_rows
from bottomline.deploy.history import store_outcomes
from bottomline.deploy.monitoring import monitor
from bottomline.deploy.next_table import NextTable, may_add_rows
from bottomline.deploy.outcome_files import JoinOptions
from bottomline.deploy.outcomes import Joined, JoinedRun, join_outcomes
from bottomline.deploy.promotion import store_evidence
from bottomline.deploy.registry import Registry
from bottomline.deploy.served_runs import posted_outcomes
from bottomline.deploy.states import Declared
from bottomline.deploy.tables import TableReader
from bottomline.errors import InputError
from bottomline.pipelines.ingestion.nodes import read_tables
from bottomline.pipelines.parameters import Parameters, naming_parameters
from bottomline.pipelines.provenance import code_digest
from bottomline.pipelines.scoring.runs import log_served
from bottomline.pipelines.wiring import Uncopied
from bottomline.report.current_rule import baseline_column, baseline_columns
from bottomline.report.monitoring import render_monitoring


@naming_parameters()
def monitor_outcomes(
    parameters: Parameters,
    registry: Registry,
    decision_log: DecisionLog,
    outcomes: Source,
    source_table: Source = None,
) -> tuple[pd.DataFrame, dict[str, Any], pd.DataFrame, pd.DataFrame, Uncopied[Sequence[JoinedRun]]]:
    """Join late outcomes to the logged decisions.

    Return their ledger, its figures, the rows of any runs that explored, the next table to train
    on, which is empty if there is none, and the joined runs.
    """
    data, monitoring, report = parameters.data, parameters.monitoring, parameters.report
    log_served(parameters, registry, decision_log, lambda _: None)
    posted = posted_outcomes(decision_log, data.id) if outcomes is None and data.id else {}
    if outcomes is None and not posted:
        raise InputError("Name the outcomes: add `--params monitoring.path=outcomes.csv`.")
    if data.id is None:
        raise InputError(
            "Outcomes are joined to decisions by id. Name the column of ids in `data.id`, and "
            "score with it."
        )
    reader = TableReader([data.id, data.target], "monitoring.path", data.encoding, data.sheet)
    options = JoinOptions(
        data.id,
        data.target,
        data.columns.formats,
        monitoring.runs,
        monitoring.ignore_runs,
        monitoring.repeats,
        [parameters.objective.model_dump(), code_digest(parameters.objective)],
        data.treatment,
        Declared(
            parameters.objective.build().hidden_actions,
            data.duration,
            data.horizon,
            data.censored,
            parameters.split.gap,
            parameters.split.as_of,
        ),
        monitoring.action,
        data.baseline if isinstance(data.baseline, str) else None,
    )
    joined = join_outcomes(decision_log, posted or reader.whole(outcomes), options)
    live = version.name if (version := registry.live()) else None
    ledger, figures = monitor(joined, live)
    rows = experiment_rows(joined.runs, data.target, data.treatment, [*data.ignore, *data.text])
    table, of_table = _next_table(parameters, joined, source_table)
    if of_table:  # The outcomes of the table's own rows do belong to something.
        figures["left_out"]["outcomes_without_decision"] -= of_table.pop("never_logged", 0)
    policies = [run.policy for run in (*(one.run for one in joined.runs), *joined.challengers)]
    figures |= {
        "source": min(posted, default=source_name(outcomes)),
        "target": data.target,
        "outcome_names": {str(label): name for label, name in report.outcome_names.items()},
        "currency": report.currency,
        "experiment_rows": len(rows),
        "next_table": of_table,
        "policy_numbers": registry.numbers_of([*policies, live]),
    }
    return ledger, figures, rows, table, Uncopied([*joined.runs, *shadow_outcomes(joined)])


def _next_table(
    parameters: Parameters, joined: Joined, source_table: Source
) -> tuple[pd.DataFrame, dict[str, Any] | None]:
    """Return the next table and its figures. The other figures do not depend on it."""
    data = parameters.data
    if not may_add_rows(joined, data.columns):
        return pd.DataFrame(), None
    try:
        with naming_parameters():
            alone = data.model_copy(update={"test_path": None})
            present = read_tables(parameters.model_copy(update={"data": alone}), source_table)
            named = [*parameters.report.segments, *baseline_columns(data.baseline)]
            named += [*as_names(parameters.model.score), *(parameters.search.monotone or ())]
            baseline = baseline_column(data.baseline, present.parsed[0])
            return NextTable(present, joined, named, baseline).build()
    except InputError as error:
        return pd.DataFrame(), {"problem": str(error)}


def log_outcomes(joined_runs: Uncopied[Sequence[JoinedRun]]) -> None:
    """Store the outcomes beside their decisions, for a policy that reads a history."""
    store_outcomes(joined_runs.value)


def store_shadow_evidence(registry: Registry, monitoring_summary: dict[str, Any]) -> None:
    """Store each challenger's result in the registry, for `bottomline promote`."""
    store_evidence(registry, monitoring_summary)


def write_monitoring_page(monitoring_summary: dict[str, Any]) -> str:
    """Return the monitoring page."""
    return render_monitoring(monitoring_summary)
