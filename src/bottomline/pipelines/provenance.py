"""Keeping a pipeline that runs alone from building on results that other parameters made."""

import inspect
import json
from hashlib import sha256
from pathlib import Path
from typing import Any

from bottomline.errors import InputError
from bottomline.objectives.registry import BUILT_IN
from bottomline.pipelines.parameters import DataParameters, ObjectiveParameters


def code_digest(objective: ObjectiveParameters) -> str | None:
    """Return a digest of the module that holds a user's objective, or None for a built-in one."""
    if objective.type in BUILT_IN:
        return None
    return sha256(Path(inspect.getfile(type(objective.build()))).read_bytes()).hexdigest()


def require_same_objective(record: dict[str, Any], objective: ObjectiveParameters) -> None:
    """Stop if the objective's arguments or code are not those that the policy was tuned for."""
    recorded = record["configuration"]["objective"]
    require_unchanged("objective", recorded, objective.model_dump(), rerun="search")
    if record["objective_code"] != code_digest(objective):
        raise InputError(
            f"The module of {objective.type} has changed since the policy was made. "
            "Run again from the search pipeline on."
        )


def require_same_rows(record: dict[str, Any], data: DataParameters) -> None:
    """Stop if the stored rows were read or chosen otherwise. What models ignore may change."""
    current = data.model_dump() | {"ignore": record["data"]["ignore"]}
    require_unchanged("data", record["data"], current, rerun="ingestion")


def require_unchanged(section: str, recorded: dict[str, Any], current: Any, rerun: str) -> None:
    """Stop if a parameter is no longer what the stored results were made with."""
    now = json.loads(json.dumps(current))
    for key in recorded | now:
        if recorded.get(key) != now.get(key):
            raise InputError(
                f"`{section}.{key}` is {now.get(key)!r}, but the stored results were made with "
                f"{recorded.get(key)!r}. Run again from the {rerun} pipeline on."
            )
