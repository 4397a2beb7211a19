"""Keeping a node that runs alone from building on results that other parameters made."""

import inspect
from hashlib import sha256
from pathlib import Path
from typing import Any

import pandas as pd

from bottomline.data.protected import read_protected
from bottomline.deploy.provenance import (
    ProjectSettings,
    as_stored,
    changes_between,
    rerun_from,
    run_of,
)
from bottomline.errors import InputError
from bottomline.objectives.registry import BUILT_IN
from bottomline.pipelines.parameters import DataParameters, ObjectiveParameters, Parameters
from bottomline.policy.metadata import RunRecord
from bottomline.policy.policy import Policy

# The parameters that shape a candidate or its check, and that no policy records.
OF_THE_CHECK = {
    "data": ("baseline", "protected", "confirmed"),
    "split": ("refit",),
    "fairness": ("favorable", "candidate"),
    "scoring": ("budget", "per", "filter", "explore"),
    "report": ("batch_size",),
}


def code_digest(objective: ObjectiveParameters) -> str | None:
    """Return a digest of the module that holds a user's objective, or None for a built-in one."""
    if objective.type in BUILT_IN:
        return None
    return sha256(Path(inspect.getfile(type(objective.build()))).read_bytes()).hexdigest()


def settings_of(parameters: Parameters) -> ProjectSettings:
    """Return what stored policies are held against."""
    configuration = {"model": parameters.model.model_dump()} | parameters.configuration()
    return ProjectSettings(
        planned=RunRecord({}, configuration, code_digest(parameters.objective), None),
        of_check={
            f"{section}.{key}": getattr(getattr(parameters, section), key)
            for section, keys in OF_THE_CHECK.items()
            for key in keys
        },
        protected=[*read_protected(parameters.data.protected)],
        min_impact_ratio=parameters.fairness.min_impact_ratio,
    )


def require_same_rows(record: dict[str, Any], data: DataParameters) -> None:
    """Stop if the stored rows were read or chosen otherwise. What models see of them may change."""
    free = {key: record["data"][key] for key in ("ignore", "confirmed", "known_after", "baseline")}
    free |= {key: record["data"].get(key) for key in ("encoding", "protected")}
    require_unchanged("data", record["data"], data.model_dump() | free, rerun_from("ingestion"))


def require_same_split(rows: dict[str, Any], parameters: Parameters) -> None:
    """Stop if the stored training rows are not those that the parameters give."""
    data, again = parameters.data, rerun_from("ingestion")
    require_same_rows(rows, data)
    if "columns" not in rows:
        raise InputError(f"An earlier release stored these rows. {again}")
    before = {"path": rows.get("model", {}).get("path")}
    require_unchanged("model", before, {"path": parameters.model.path}, again)
    if rows["inferred_time"] in (*data.ignore, *data.columns.trusted("time")):
        raise InputError(
            f"The rows were split by {rows['inferred_time']!r}. {rerun_from('splitting')}"
        )
    require_unchanged(
        "split", rows["split"], parameters.split.model_dump(), rerun_from("splitting")
    )


def require_same_models(
    policy: Policy, parameters: Parameters, rows: dict[str, Any], table: pd.DataFrame
) -> None:
    """Stop if the policy's models are not those that the stored rows and the parameters give."""
    record, inputs = run_of(policy), policy.predictor.features.input_names
    if rows != record.rows:
        raise InputError(
            "The rows have changed since the policy was made, so it may have been trained on "
            f"these test rows. {rerun_from('search')}"
        )
    require_same_rows(rows, parameters.data)
    model = parameters.configuration().get("model", {})
    require_unchanged("model", record.configuration.get("model", {}), model, rerun_from("search"))
    then = {"monotone": record.configuration["search"].get("monotone") or None}
    now = {"monotone": parameters.search.monotone or None}
    require_unchanged("search", then, now, rerun_from("search"))
    if candidate := parameters.fairness.candidate:
        then = {"candidate": (record.search or {}).get("alternative")}
        require_unchanged("fairness", then, {"candidate": candidate}, rerun_from("search"))
    if learned := [name for name in parameters.data.columns_of(table).ignore if name in inputs]:
        raise InputError(
            f"The policy's models learned from {learned[0]!r}, which `data` now keeps from them. "
            + rerun_from("search")
        )


def require_unchanged(section: str, recorded: dict[str, Any], current: Any, fix: str) -> None:
    """Stop if a parameter is no longer what the stored results were made with."""
    for change in changes_between(as_stored(recorded), as_stored(current)):
        raise change._replace(key=f"{section}.{change.key}").error(fix)
