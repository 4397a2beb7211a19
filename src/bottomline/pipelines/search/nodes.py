"""The nodes of the search pipeline."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from bottomline.errors import InputError
from bottomline.pipelines.checking import naming_parameters
from bottomline.pipelines.parameters import (
    DataParameters,
    ObjectiveParameters,
    Parameters,
    SearchParameters,
    SplitParameters,
)
from bottomline.pipelines.provenance import (
    code_digest,
    require_same_rows,
    require_unchanged,
    rerun_from,
)
from bottomline.policy.metadata import RunRecord
from bottomline.policy.policy import Policy
from bottomline.search.bayes_search import BayesSearchCV
from bottomline.search.summary import summarize_trials


def record_configuration(
    rows: dict[str, Any],
    data: DataParameters,
    objective: ObjectiveParameters,
    split: SplitParameters,
    search: SearchParameters,
    seed: int,
) -> Parameters:
    """Put together the parameters that the policy is made with, once the rows agree with them."""
    require_same_rows(rows, data)
    if "columns" not in rows:
        raise InputError(f"An earlier release stored these rows. {rerun_from('ingestion')}")
    if rows["inferred_time"] in (*data.ignore, *data.confirmed):
        raise InputError(
            f"The rows were split by {rows['inferred_time']!r}. {rerun_from('splitting')}"
        )
    require_unchanged("split", rows["split"], split.model_dump(), rerun_from("splitting"))
    return Parameters(data=data, objective=objective, split=split, search=search, seed=seed)


@naming_parameters()
def search_for_policy(
    train_rows: pd.DataFrame, rows: dict[str, Any], configuration: Parameters, journal: Path
) -> tuple[pd.DataFrame, pd.DataFrame, Policy]:
    """Return the search's trials, its out-of-fold table, and its policy, which is saved last."""
    data = configuration.data
    X, y, weights = data.separate(train_rows)
    search = BayesSearchCV(
        scoring=configuration.objective.build(),
        positive=data.positive,
        ignore=data.unseen(train_rows),
        id=data.id,
        text=[name for name in X if rows["columns"][name]["kind"] == "text"],
        confirmed=data.confirmed,
        time=data.time,
        gap=configuration.split.gap,
        known_after=data.known_after,
        random_state=configuration.seed,
        journal=journal,
        **configuration.search.arguments(),
    ).fit(X, y, weights, groups=X[data.group] if data.group else None)
    policy, trials = search.policy_, search.cv_results_
    code = code_digest(configuration.objective)
    run = RunRecord(rows, configuration.model_dump(), code, summarize_trials(trials, None))
    schema = replace(
        policy.schema.with_formats(rows["columns"]),
        filter=data.filter_in_use(policy.metadata.roles.time),
    )
    policy = replace(policy, schema=schema, metadata=replace(policy.metadata, run=run))
    return trials.drop(columns="params"), search.out_of_fold_, policy
