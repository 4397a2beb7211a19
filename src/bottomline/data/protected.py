"""The columns that no model or rule may read, and by which a policy's fairness is measured."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from bottomline.data.column_schema import kind_of
from bottomline.data.frames import Name, as_names, column, is_real
from bottomline.errors import InputError

# Each column, with the numbers at which its bands start. Without any, the groups are found.
Protected = dict[Name, list[float]]

MAX_BANDS = 50


def read_protected(given: Any) -> Protected:
    """Read the argument ``protected``: some names, or a dict that gives any of them bands."""
    protected = {}
    for name in as_names([*given] if isinstance(given, Mapping) else given):
        edges = given[name] if isinstance(given, Mapping) else None
        listed = [] if edges is None else [*edges] if pd.api.types.is_list_like(edges) else [edges]
        if len(listed) > MAX_BANDS:
            raise InputError(
                f"`protected` gives {name!r} too many bands. Give {MAX_BANDS} at most."
            )
        if not all(_is_number(one) for one in listed):
            raise InputError(
                f"`protected` gives {name!r} the bands {edges!r}. Give the numbers at which a new "
                "band starts, such as [25, 62], or nothing."
            )
        protected[name] = sorted({*map(float, listed)})
    return protected


def check_bands(frame: pd.DataFrame, protected: Protected) -> None:
    """Stop if a parsed column that has bands holds no numbers."""
    for name in (name for name, starts in protected.items() if starts):
        values = column(frame, name, "`protected`")
        if values.notna().any() and kind_of(values) != "number":
            raise InputError(
                f"Bands are for numbers, and {name!r} holds something else. Correct the column, "
                "or give it no bands in `protected`."
            )


def _is_number(value: Any) -> bool:
    return is_real(value) and math.isfinite(value)
