"""From new rows to their decisions."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from bottomline.data.frames import Name
from bottomline.data.protected import read_protected
from bottomline.data.sources import Source
from bottomline.decisions.budget import BatchBudget
from bottomline.deploy.batch import BatchOptions, BatchStart
from bottomline.deploy.chunks import RowOptions
from bottomline.deploy.decision_log import DecisionLog
from bottomline.deploy.promotion import Promoter
from bottomline.deploy.provenance import computed_columns
from bottomline.deploy.registry import Registry
from bottomline.deploy.scoring import ChosenPolicy, ScoringRun, choose_policy
from bottomline.deploy.shadows import Beside
from bottomline.deploy.tables import TableReader
from bottomline.deploy.tracking import Tracker
from bottomline.errors import InputError
from bottomline.features.computed import Features
from bottomline.pipelines.parameters import Parameters, naming_parameters
from bottomline.pipelines.provenance import settings_of
from bottomline.policy.policy import Policy, reader_of, reasons_for
from bottomline.report.current_rule import baseline_columns
from bottomline.training.policies import filter_in_use


def decide_rows(
    parameters: Parameters,
    registry: Registry,
    decision_log: DecisionLog,
    new_rows: Source,
    other_policy: Policy | None = None,
    features: Features | None = None,
    *,
    namespaced: bool = False,
) -> Iterator[BatchStart | pd.DataFrame | dict[str, Any]]:
    """Yield the batch's start, its decisions chunk by chunk, and last their figures.

    It also logs them, and adopts a policy if none is live. No later node could do that, as
    both are undone if the decisions cannot be saved.
    """
    scoring = parameters.scoring
    if namespaced and (scoring.path or scoring.policy):
        raise InputError(
            "Under a namespace, the catalog names the new rows and the policy. Remove "
            "`scoring.path` and `scoring.policy`."
        )
    if new_rows is None:
        raise InputError("Name the rows to decide: add `--params scoring.path=new.csv`.")
    registry.settle()  # Under a namespace, no hook has done so.
    promoter = Promoter(registry, settings_of(parameters))
    chosen = choose_policy(promoter, scoring.policy, other_policy)

    def run_by(chosen: ChosenPolicy, parameters: Parameters) -> ScoringRun:
        computed = computed_columns(chosen.policy, features and features.digest)
        return ScoringRun(
            chosen,
            promoter,
            decision_log,
            _reader(parameters, chosen.policy, computed),
            _row_options(parameters, chosen.policy, features, computed),
            BatchOptions(
                scoring.budget, scoring.max_errors, scoring.n_jobs, scoring.scheduler, scoring.per
            ),
            explore=scoring.explore,
            seed=parameters.exploring_seed,
            max_pause=scoring.max_pause,
            is_logged=scoring.log,
            ignored=parameters.monitoring.ignore_runs,
        )

    def shadow(name: str, beside: Beside) -> Iterator[Any]:
        bare = scoring.model_copy(update={"reasons": 0, "reason_codes": None, "log_rows": False})
        run = run_by(choose_policy(promoter, name), parameters.model_copy(update={"scoring": bare}))
        return run.in_shadow(new_rows, beside)

    with naming_parameters():
        shadows = {name: partial(shadow, name) for name in scoring.shadow}
        results = replace(run_by(chosen, parameters), shadows=shadows).results(new_rows)
        yield BatchStart(chosen.is_shadow, results.close, chosen.is_live, decision_log)
        yield from results
    if chosen.is_adopted and (tracker := Tracker.of(registry, **parameters.mlflow.model_dump())):
        try:
            tracker.mirror_live()
        except InputError as error:  # The decisions do not depend on it.
            warnings.warn(str(error), stacklevel=1)


def _reader(parameters: Parameters, policy: Policy, computed: list[str]) -> TableReader:
    data, run = parameters.data, policy.metadata.run
    needed = {*reader_of(policy).columns()}.difference(computed) or {*policy.schema.columns}
    header = [str(name) for name in policy.schema.columns if name in needed]
    as_text = run.rows.get("model", {}).get("text", []) if run else []
    return TableReader(header, "scoring.path", data.encoding, data.sheet, tuple(as_text))


def _row_options(
    parameters: Parameters, policy: Policy, features: Features | None, computed: list[str]
) -> RowOptions:
    data, scoring, logs_rows = parameters.data, parameters.scoring, _logs_rows(parameters, policy)
    of_training = policy.schema.filter or filter_in_use(
        data.filter, data.columns, policy.metadata.roles.time
    )
    return RowOptions(
        data.columns,
        typed_ids=scoring.format == "parquet",
        filter=of_training if scoring.filter is None else scoring.filter,
        reasons=reasons_for(policy, scoring.reasons, scoring.reason_codes),
        interval=scoring.interval,
        computed=computed,
        compute=partial(features.compute, columns=data.columns) if features and computed else None,
        trained_on=_training_columns(parameters, policy, computed) if logs_rows else (),
    )


def _logs_rows(parameters: Parameters, policy: Policy) -> bool:
    """Say whether to log the rows. By default that is so if the decisions shape the next table."""
    data, scoring, problem = parameters.data, parameters.scoring, policy.problem
    if scoring.log_rows is not None:
        return scoring.log_rows
    is_order = problem.quantities and problem.quantities.unit_costs
    hides = problem.objective.hidden_actions or parameters.objective.build().hidden_actions
    return bool(scoring.explore or is_order or hides or data.duration or data.censored)


def _training_columns(parameters: Parameters, policy: Policy, computed: list[str]) -> set[Name]:
    """Return the columns of scored rows that training on them would read."""
    data, run = parameters.data, policy.metadata.run
    named = {data.weight, data.group, policy.metadata.roles.time, *parameters.report.segments}
    named |= {*reader_of(policy).columns(policy.schema.filter), *baseline_columns(data.baseline)}
    named |= {*BatchBudget.columns_of(parameters.scoring.budget, parameters.scoring.per)}
    if run and run.search is None:  # A search may learn from more than a user's score or model.
        named |= {*policy.schema.columns}.difference(data.ignore, [data.id])
    hidden = {data.target, *data.columns.later(named), *read_protected(data.protected), *computed}
    hidden |= {*policy.problem.censoring.columns}
    return {name for name in named - hidden if name is not None}
