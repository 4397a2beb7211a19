"""The node from a project's training rows to its policy."""

from pathlib import Path
from typing import Any

import pandas as pd

from bottomline.deploy.registry import run_name
from bottomline.pipelines.large import every_row
from bottomline.pipelines.parameters import FairnessParameters, Parameters, naming_parameters
from bottomline.pipelines.provenance import code_digest, require_same_split
from bottomline.pipelines.related import by_name
from bottomline.policy.fitting import policy_for_model
from bottomline.policy.metadata import RunRecord
from bottomline.policy.policy import Policy
from bottomline.report.alternatives import ORIGINAL, find_alternatives
from bottomline.search.bayes_search import BayesSearchCV
from bottomline.search.large import of_sample
from bottomline.search.refit import members_of
from bottomline.search.summary import summarize_trials
from bottomline.training.policies import (
    for_files,
    for_own_model,
    for_search,
    load_model,
    with_metadata,
)
from bottomline.training.tables import RowRecord


@naming_parameters()
def search_for_policy(
    parameters: Parameters,
    train_rows: pd.DataFrame,
    split_record: RowRecord,
    journal: Path | None = None,
    model_file: Path | None = None,
    table: pd.DataFrame | None = None,
    source_files: Any = None,
    **tables: pd.DataFrame,
) -> tuple[pd.DataFrame, pd.DataFrame, Policy]:
    """Return the trials, the out-of-fold table and the policy. A user's model needs no trials.

    The whole ``table`` is the history, as the split may have set earlier rows aside.
    """
    require_same_split(split_record, parameters)
    setup = parameters.setup(train_rows)
    rows, whole = (
        setup.columns.for_fit(train_rows),
        every_row(parameters, source_files, split_record),
    )
    history: Any = None if table is None else setup.columns.separate(table)[:2]
    history = (whole, None) if whole else history
    if parameters.model.is_given:
        model = parameters.model.score or load_model(model_file)
        own = for_own_model(setup, train_rows, split_record)
        policy = policy_for_model(model, *rows, own, history)
        out_of_fold, summary = policy.out_of_fold_, None
        trials = pd.DataFrame(columns=["trial", "score", "params"])
    else:
        options = for_search(setup, train_rows, split_record).arguments()
        options |= parameters.search.arguments()
        search = BayesSearchCV(random_state=parameters.seed, journal=journal, **options)
        given: Any = *rows, history, by_name(tables)
        search, facts = _candidate(search.fit(*given), parameters.fairness, *given)
        policy, out_of_fold, trials = search.policy_, search.out_of_fold_, search.cv_results_
        summary = summarize_trials(trials, None) | {"members": members_of(trials)} | facts
        used = search.rows_used_
        if whole:
            policy, used = of_sample(policy, used, len(train_rows), split_record["train_rows"])
        summary |= {"rows_used": used} if used else {}
    code = code_digest(parameters.objective)
    run = RunRecord(split_record, parameters.configuration(), code, summary)
    policy = with_metadata(for_files(policy, setup.columns, split_record), run=run, name=run_name())
    return trials.drop(columns="params"), out_of_fold, policy


def _candidate(
    search: BayesSearchCV, fairness: FairnessParameters, *rows: Any
) -> tuple[BayesSearchCV, dict[str, Any]]:
    """Return the search or the alternative to it that is asked for, and what to record of that."""
    if not fairness.seeks_alternatives:
        return search, {}
    found = find_alternatives(search, *rows, favorable=fairness.favorable)
    chosen = found[name := fairness.candidate or ORIGINAL]
    (line,) = (one for one in found.lines if one["name"] == name)
    facts = {"alternative": name, "without": line["without"]}
    return chosen, facts | {"alternatives": {"chosen": name, "lines": found.lines}}
