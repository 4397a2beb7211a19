"""Parsing one value without pandas, where its meaning does not depend on any other cell."""

import math
import re
from collections.abc import Callable
from datetime import date, datetime, time
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.column_schema import ColumnSchema, Kind
from bottomline.data.zones import REAL_YEARS, one_on_clock

Scalar = float | datetime | str | None

# Floats hold every whole number below this, and print it without an exponent.
MAX_WHOLE_FLOAT = 1e15
INT64 = range(-(2**63), 2**63)
NUMPY = np.float64, np.integer, np.bool_, np.str_
YEARS = range(REAL_YEARS[0] + 1, REAL_YEARS[1])
CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d"
ISO_8601 = re.compile(
    rf"\d{{4}}-\d\d-\d\d(?:[T ]{CLOCK}(?::[0-5]\d(?:\.\d+)?)?(?:Z|[-+]{CLOCK})?)?", re.ASCII
)


class NeedsParserError(Exception):
    """The value is not a plain one, so only a ``Parser`` can read it or say what is wrong."""


def parse_scalar(column: ColumnSchema, value: Any) -> Scalar:
    """Return what a ``Parser`` makes of a column that holds only this value."""
    if type(value) is not str and isinstance(value, NUMPY):
        value = value.item()
    if type(value) is float and math.isnan(value):
        value = None
    if value is None and column.kind == "other":
        return None
    if column.kind not in BY_KIND or (type(value) is int and value not in INT64):
        raise NeedsParserError
    return BY_KIND[column.kind](column, value)


def takes_truths(column: ColumnSchema) -> bool:
    """Say whether true and false make sense in a column, as they do not among larger numbers."""
    return column.kind != "number" or column.scale in (None, 0, 1)


def _number(column: ColumnSchema, value: Any) -> float | None:
    is_truth = type(value) is bool and takes_truths(column)
    if value is not None and type(value) not in (float, int) and not is_truth:
        raise NeedsParserError
    return value


def _boolean(column: ColumnSchema, value: Any) -> float | None:
    if value is not None and type(value) is not bool:
        raise NeedsParserError
    return _number(column, value)


def _text(column: ColumnSchema, value: Any) -> str | None:
    if type(value) is str:
        return column.respell(value)
    if value is None:
        return column.missing_as
    if type(value) is float and value.is_integer() and abs(value) < MAX_WHOLE_FLOAT:
        return column.respell(f"{value:.0f}")
    if type(value) not in (int, bool):
        raise NeedsParserError
    return column.respell(str(value))


def _date(column: ColumnSchema, value: Any) -> datetime | None:
    if value is None or value is pd.NaT:
        return None
    given = value
    if type(value) is str and ISO_8601.fullmatch(value):
        try:
            value = datetime.fromisoformat(value).replace(microsecond=0)  # As all text is read.
        except ValueError:
            raise NeedsParserError from None
    elif type(value) is date:
        value = datetime.combine(value, time())
    elif type(value) is pd.Timestamp and not value.nanosecond and value.year in YEARS:
        value = value.to_pydatetime()
    if type(value) is not datetime or value.year not in YEARS:
        raise NeedsParserError
    in_utc = given.endswith("Z") if type(given) is str else value.tzname() == "UTC"
    return one_on_clock(value, column.zone, in_utc=in_utc)


BY_KIND: dict[Kind, Callable[[ColumnSchema, Any], Scalar]] = {
    "number": _number,
    "boolean": _boolean,
    "text": _text,
    "date": _date,
}
