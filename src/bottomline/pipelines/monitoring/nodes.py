"""From late outcomes to what the logged decisions earned."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from bottomline.data.sources import Source, source_name
from bottomline.deploy.decision_log import DecisionLog
from bottomline.deploy.experiments import experiment_rows
from bottomline.deploy.history import store_outcomes
from bottomline.deploy.monitoring import monitor
from bottomline.deploy.outcomes import JoinedRun, JoinOptions, join_outcomes
from bottomline.deploy.registry import Registry
from bottomline.deploy.tables import TableReader
from bottomline.errors import InputError
from bottomline.pipelines.parameters import Parameters, naming_parameters
from bottomline.pipelines.provenance import code_digest
from bottomline.pipelines.wiring import Uncopied
from bottomline.report.monitoring import render_monitoring


@naming_parameters()
def monitor_outcomes(
    parameters: Parameters, registry: Registry, decision_log: DecisionLog, outcomes: Source
) -> tuple[pd.DataFrame, dict[str, Any], pd.DataFrame, Uncopied[Sequence[JoinedRun]]]:
    """Join late outcomes to the logged decisions.

    Return their ledger, its figures, the rows of any runs that explored, and the joined runs.
    """
    data, monitoring, report = parameters.data, parameters.monitoring, parameters.report
    if outcomes is None:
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
    )
    joined = join_outcomes(decision_log, reader.whole(outcomes), options)
    live = version.name if (version := registry.live()) else None
    ledger, figures = monitor(joined, live)
    rows = experiment_rows(joined.runs, data.target, data.treatment, [*data.ignore, *data.text])
    policies = [one.run.record["policy"] for one in joined.runs]
    figures |= {
        "source": source_name(outcomes),
        "target": data.target,
        "outcome_names": {str(label): name for label, name in report.outcome_names.items()},
        "currency": report.currency,
        "experiment_rows": len(rows),
        "policy_numbers": registry.numbers_of([*policies, live]),
    }
    return ledger, figures, rows, Uncopied(joined.runs)


def log_outcomes(joined_runs: Uncopied[Sequence[JoinedRun]]) -> None:
    """Store the outcomes beside their decisions, for a policy that reads a history."""
    store_outcomes(joined_runs.value)


def write_monitoring_page(monitoring_summary: dict[str, Any]) -> str:
    """Return the monitoring page."""
    return render_monitoring(monitoring_summary)
