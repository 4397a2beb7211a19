"""Keeping a pipeline that runs alone from building on results that other parameters made."""

import inspect
import json
from hashlib import sha256
from pathlib import Path
from typing import Any

import pandas as pd

from bottomline.errors import InputError
from bottomline.objectives.registry import BUILT_IN
from bottomline.pipelines.parameters import DataParameters, ObjectiveParameters, SearchParameters
from bottomline.policy.metadata import RunRecord
from bottomline.policy.policy import Policy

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


def require_same_terms(
    policy: Policy, data: DataParameters, objective: ObjectiveParameters, search: SearchParameters
) -> None:
    """Stop if the policy was made for another objective, other limits or another rule."""
    record = run_of(policy)
    recorded, problem = record.configuration, search.problem()
    late = {"known_after": recorded["data"]["known_after"]}
    require_unchanged("data", late, {"known_after": data.known_after}, REPRICE)
    require_unchanged("objective", recorded["objective"], objective.model_dump(), REPRICE)
    require_unchanged("search", {key: recorded["search"][key] for key in problem}, problem, REPRICE)
    if record.objective_code != code_digest(objective):
        raise InputError(
            f"The module of {objective.type} has changed since the policy was made. {REPRICE}"
        )


def require_same_rows(record: dict[str, Any], data: DataParameters) -> None:
    """Stop if the stored rows were read or chosen otherwise. What models see of them may change."""
    free = {key: record["data"][key] for key in ("ignore", "confirmed", "known_after", "baseline")}
    free["encoding"] = record["data"]["encoding"]
    require_unchanged("data", record["data"], data.model_dump() | free, rerun_from("ingestion"))


def require_same_split(record: RunRecord, rows: dict[str, Any]) -> None:
    """Stop if the stored test rows are not those that the search was kept from."""
    if rows != record.rows:
        raise InputError(
            "The rows have changed since the policy was made, so it may have been trained on "
            f"these test rows. {rerun_from('search')}"
        )


def require_same_features(policy: Policy, data: DataParameters, table: pd.DataFrame) -> None:
    """Stop if the policy's models learned from a column that they are now not to see."""
    if learned := [
        name for name in data.unseen(table) if name in policy.predictor.features.input_names
    ]:
        raise InputError(
            f"The policy's models learned from {learned[0]!r}, which `data` now keeps from them. "
            + rerun_from("search")
        )


def rerun_from(pipeline: str) -> str:
    """Tell the user to run a pipeline again, and those after it."""
    return f"Run again from the {pipeline} pipeline on."


def require_unchanged(section: str, recorded: dict[str, Any], current: Any, fix: str) -> None:
    """Stop if a parameter is no longer what the stored results were made with."""
    recorded, now = json.loads(json.dumps([recorded, current]))
    for key in recorded | now:
        if recorded.get(key) != now.get(key):
            raise InputError(
                f"`{section}.{key}` is {now.get(key)!r}, but the stored results were made with "
                f"{recorded.get(key)!r}. {fix}"
            )
