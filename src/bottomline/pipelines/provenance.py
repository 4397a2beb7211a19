"""Keeping a pipeline that runs alone from building on results that other parameters made."""

import json
from typing import Any

from bottomline.errors import InputError
from bottomline.pipelines.parameters import DataParameters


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
