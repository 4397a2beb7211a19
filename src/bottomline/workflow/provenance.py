"""Keeping a step that runs alone from building on results that other parameters made."""

import inspect
import json
import math
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any

import pandas as pd

from bottomline.data.frames import Name
from bottomline.data.protected import read_protected
from bottomline.data.spelling import name_key
from bottomline.deploy.registry import Version
from bottomline.errors import InputError
from bottomline.objectives.registry import BUILT_IN
from bottomline.pipelines.parameters import DataParameters, ObjectiveParameters, Parameters
from bottomline.policy.metadata import RunRecord
from bottomline.policy.policy import Policy, reader_of

CODE = "the digest of the objective's module"
NOT_OF_THE_RESULT = {"search.n_jobs", "search.scheduler", "data.encoding", "model.trust"}
REPRICE = "Pass the `--params` that made them, or run the repricing pipeline."


def code_digest(objective: ObjectiveParameters) -> str | None:
    """Return a digest of the module that holds a user's objective, or None for a built-in one."""
    if objective.type in BUILT_IN:
        return None
    return sha256(Path(inspect.getfile(type(objective.build()))).read_bytes()).hexdigest()


def run_of(policy: Policy) -> RunRecord:
    """Return what the run that made a policy noted of its rows, parameters and search."""
    if policy.metadata.run is None:
        raise InputError(
            "This policy was not made by a run, so it cannot be checked against the parameters. "
            + rerun_from("search")
        )
    return policy.metadata.run


def planned_run(parameters: Parameters) -> RunRecord:
    """Return the parameters' part of the record that a run would make now."""
    return RunRecord({}, parameters.configuration(), code_digest(parameters.objective), None)


def check_settings(parameters: Parameters) -> dict[str, Any]:
    """Return the parameters that shape a candidate or its check, and that no policy records."""
    keys = {
        "data": ("baseline", "protected", "confirmed"),
        "split": ("refit",),
        "fairness": ("favorable", "candidate"),
        "scoring": ("budget", "filter", "explore"),
        "report": ("batch_size",),
    }
    return _as_stored(
        {
            f"{section}.{key}": getattr(getattr(parameters, section), key)
            for section, names in keys.items()
            for key in names
        }
    )


def changed_terms(live: RunRecord | None, candidate: RunRecord | None) -> list[dict[str, Any]]:
    """Return each parameter of the objective, the constraints or the rule that differs."""
    if live is None or candidate is None:
        return []
    before, after = _terms(live), _terms(candidate)
    return [
        {"key": key, "live": before.get(key), "candidate": after.get(key)}
        for key in before | after
        if before.get(key) != after.get(key)
    ]


def changed_settings(version: Version, parameters: Parameters) -> list[dict[str, Any]]:
    """Return each parameter that differs from those that a version was made and checked with."""
    if (record := version.run) is None:
        return []
    sections = record.configuration | {"split": record.rows.get("split", {})}
    made_with = dict(_flattened(sections, depth=1)) | (version.checks[0].settings or {})
    planned = _as_stored({"model": parameters.model.model_dump()} | parameters.configuration())
    now = dict(_flattened(planned, depth=1)) | check_settings(parameters)
    if "model" not in sections:
        made_with |= {"model.score": None, "model.path": None}
    changes = [
        {"key": key, "live": then, "candidate": now[key]}
        for key, then in made_with.items()
        if key in now.keys() - NOT_OF_THE_RESULT and now[key] != then and (now[key] or then)
    ]
    return changed_terms(record, planned_run(parameters)) + changes


def protected_reads(policy: Policy, data: DataParameters) -> list[Name]:
    """Return the columns that a policy decides by, although the project now protects them."""
    protected = {*map(name_key, read_protected(data.protected))}
    read = reader_of(policy).columns(policy.schema.filter)
    return [name for name in read if name_key(name) in protected]


def require_same_problem(record: RunRecord, parameters: Parameters) -> None:
    """Stop if a policy was made for another objective, other constraints or another rule."""
    for change in changed_terms(record, planned_run(parameters)):
        if change["key"] == CODE:
            raise InputError(
                f"The module of {parameters.objective.type} has changed since the policy was "
                f"made. {REPRICE}"
            )
        raise InputError(
            _not_as_stored(change["key"], change["candidate"], change["live"], REPRICE)
        )


def require_same_class(policy: Policy, parameters: Parameters) -> None:
    """Stop if a policy's objective is a class of the user's that is no longer as it was."""
    if not policy.metadata.borrows_objective:
        return
    record, now = run_of(policy), parameters.objective
    advice = "Undo that change, or make a new policy with `kedro run` and promote it."
    if (then := record.configuration["objective"]["type"]) != now.type:
        raise InputError(_not_as_stored("objective.type", now.type, then, advice))
    if record.objective_code != code_digest(now):
        raise InputError(
            f"The module of {now.type} has changed since the policy was made. {advice}"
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
    if rows["inferred_time"] in (*data.ignore, *data.confirmed):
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
    if learned := [name for name in parameters.data.unseen(table) if name in inputs]:
        raise InputError(
            f"The policy's models learned from {learned[0]!r}, which `data` now keeps from them. "
            + rerun_from("search")
        )


def computed_columns(policy: Policy, digest: str | None) -> list[str]:
    """Return the policy's columns that feature nodes made, unless those nodes have changed."""
    if not (features := policy.metadata.run and policy.metadata.run.rows.get("features")):
        return []
    # Earlier releases stored only the digest's first part, which leaves out the nodes' helpers.
    if not (digest or "").startswith(features["digest"]):
        raise InputError(
            "The feature nodes or their parameters have changed since the policy was made. Undo "
            "that change, or make a new policy with `kedro run` and promote it."
        )
    return [*features["columns"]]


def rerun_from(pipeline: str) -> str:
    """Tell the user to run a pipeline again, and those after it."""
    return f"Run again from the {pipeline} pipeline on."


def require_unchanged(section: str, recorded: dict[str, Any], current: Any, fix: str) -> None:
    """Stop if a parameter is no longer what the stored results were made with."""
    recorded, now = json.loads(json.dumps([recorded, current]))
    for key in recorded | now:
        if recorded.get(key) != now.get(key):
            raise InputError(
                _not_as_stored(f"{section}.{key}", now.get(key), recorded.get(key), fix)
            )


def _not_as_stored(key: str, now: Any, then: Any, fix: str) -> str:
    return f"`{key}` is {now!r}, but the stored results were made with {then!r}. {fix}"


def _as_stored(values: dict[str, Any]) -> dict[str, Any]:
    stored: dict[str, Any] = json.loads(json.dumps(values))
    return stored


def _terms(record: RunRecord) -> dict[str, Any]:
    """Return the parameters that say what a decision is worth and what is allowed, by full key."""
    made_with = _as_stored(record.configuration)
    rule = {key: made_with["search"][key] for key in ("decision", "limits")}
    nested = {"data": {"known_after": made_with["data"]["known_after"]}}
    nested |= {"objective": made_with["objective"], "search": rule}
    return dict(_flattened(nested)) | {CODE: record.objective_code and record.objective_code[:12]}


def _flattened(
    nested: dict[str, Any], prefix: str = "", depth: float = math.inf
) -> Iterator[tuple[str, Any]]:
    for key, value in nested.items():
        if isinstance(value, dict) and depth:
            yield from _flattened(value, f"{prefix}{key}.", depth - 1)
        else:
            yield prefix + key, value
