"""From new rows to their decisions."""

import warnings
from collections.abc import Iterator
from typing import Any

import pandas as pd

from bottomline.data.sources import Source
from bottomline.deploy.batch import BatchStart
from bottomline.deploy.decision_log import DecisionLog
from bottomline.deploy.promotion import Promoter
from bottomline.deploy.registry import Registry
from bottomline.deploy.scoring import choose_policy
from bottomline.deploy.tracking import Tracker
from bottomline.errors import InputError
from bottomline.features.computed import Features
from bottomline.pipelines.parameters import Parameters, naming_parameters
from bottomline.pipelines.provenance import settings_of
from bottomline.pipelines.related import by_name
from bottomline.pipelines.scoring.runs import ScoringRuns, log_served
from bottomline.policy.policy import Policy


def decide_rows(
    parameters: Parameters,
    registry: Registry,
    decision_log: DecisionLog,
    new_rows: Source,
    other_policy: Policy | None = None,
    features: Features | None = None,
    *,
    namespaced: bool = False,
    **tables: Source,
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
    load, digest = by_name(tables).get, features and features.digest
    runs = ScoringRuns(parameters, promoter, decision_log, load, digest, features)
    with naming_parameters():
        log_served(parameters, registry, decision_log, load)
        results = runs.by(chosen).results(new_rows)
        yield BatchStart(chosen.is_shadow, results.close, chosen.is_live, decision_log)
        yield from results
    if chosen.is_adopted and (tracker := Tracker.of(registry, **parameters.mlflow.model_dump())):
        try:
            tracker.mirror_live()
        except InputError as error:  # The decisions do not depend on it.
            warnings.warn(str(error), stacklevel=1)
