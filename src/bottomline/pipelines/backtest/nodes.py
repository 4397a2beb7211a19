"""The nodes from a project's table to its backtest."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from bottomline.backtesting.cycle import Terms
from bottomline.backtesting.running import cycle_of, report_of
from bottomline.errors import InputError
from bottomline.pipelines.parameters import Parameters, naming_parameters
from bottomline.pipelines.related import by_name
from bottomline.report.evaluation import EvaluationOptions
from bottomline.report.page import render_page
from bottomline.search.bayes_search import BayesSearchCV
from bottomline.training.policies import for_search
from bottomline.training.tables import RowRecord


@naming_parameters()
def run_backtest(
    parameters: Parameters,
    table: pd.DataFrame,
    table_record: RowRecord,
    journal: Path | None = None,
    **tables: pd.DataFrame,
) -> tuple[pd.DataFrame, Any]:
    """Replay the project's own cycle over its table. Return the ledger and the summary."""
    data, fairness, split = parameters.data, parameters.fairness, parameters.split
    if parameters.model.is_given or fairness.candidate:
        key = "fairness.candidate" if fairness.candidate else "model"
        raise InputError(f"A backtest repeats the search at each date. Remove `{key}`.")
    setup = replace(for_search(parameters.setup(table), table, table_record), as_of=split.as_of)
    arguments = setup.arguments() | parameters.search.arguments()
    search = BayesSearchCV(random_state=parameters.seed, journal=journal, **arguments)
    options = EvaluationOptions(
        data.baseline,
        parameters.report.segments,
        favorable=fairness.favorable,
        deployment=parameters.deployment,
    )
    checked = split.test_size, split.refit, fairness.min_impact_ratio
    terms = Terms(options, *checked, parameters.scoring.filter or ())
    cycle = cycle_of(search, setup, table, by_name(tables), terms, **dict(parameters.backtest))
    configuration = parameters.configuration() | {"backtest": dict(parameters.backtest)}
    wording = parameters.report.currency, parameters.report.outcome_names
    report = report_of(cycle, table.reset_index(drop=True).index, *wording, configuration)
    report.summary["data"]["source"] = table_record["source"]
    ledger = report.ledger
    for role, name in {"group": data.group, "id": data.id}.items():
        if name:
            ledger.insert(0, role, table[name].array[ledger.index])
    return ledger.set_axis(table.index[ledger.index]).reset_index(names="row"), report.summary


def write_backtest_page(summary: Any) -> str:
    """Return the backtest's page."""
    return render_page(summary)
