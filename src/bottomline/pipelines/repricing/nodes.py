"""The node that gives a project's saved policy other payoffs, with no new search."""

import pandas as pd

from bottomline.deploy.provenance import run_of
from bottomline.deploy.registry import run_name
from bottomline.pipelines.ingestion.nodes import check_table
from bottomline.pipelines.parameters import Parameters, naming_parameters
from bottomline.pipelines.provenance import code_digest, require_same_models
from bottomline.policy.metadata import RunRecord
from bottomline.policy.policy import Policy
from bottomline.training.policies import repriced, with_metadata
from bottomline.training.tables import RowRecord


@naming_parameters()
def reprice_policy(
    parameters: Parameters,
    saved_policy: Policy,
    out_of_fold: pd.DataFrame,
    table: pd.DataFrame,
    split_record: RowRecord,
) -> Policy:
    """Give the saved policy the current objective, constraints and rule. Its models stay."""
    record, now = run_of(saved_policy), parameters.configuration()
    # What would stop the evaluation must stop this first, while the old policy is still there.
    require_same_models(saved_policy, parameters, split_record, table)
    check_table(parameters, table, split_record)
    configuration = record.configuration | {key: now[key] for key in ("data", "objective")}
    configuration["search"] = configuration["search"] | parameters.search.rule_settings()
    trials = record.search and record.search | {"repriced": True, "alternatives": None}
    run = RunRecord(record.rows, configuration, code_digest(parameters.objective), trials)
    policy = repriced(saved_policy, parameters.setup(table), out_of_fold)
    return with_metadata(policy, run=run, name=run_name())
