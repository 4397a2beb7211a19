"""What ``bottomline init`` proposes for a table's columns.

Their names may shape a proposal, since the user reads it. Nothing else goes by them.
"""

import re
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from bottomline.data.column_schema import ColumnSchema, is_identifier, kind_of
from bottomline.data.dates import are_serials
from bottomline.data.frames import column, numbers
from bottomline.data.free_text import is_free_text
from bottomline.data.labels import Labels, known_part, with_open_label
from bottomline.data.numeric_labels import NumericLabels
from bottomline.data.roles import FEW_ENTITIES, event_dates
from bottomline.data.schema import Schema
from bottomline.data.spelling import unify_spellings
from bottomline.data.treatment import control_first, names_a_control
from bottomline.errors import InputError
from bottomline.objectives.quantities import SIGNED

NAMED_AS_KEY = re.compile(r"(?i:(^|[\W_])(id|key|no|nr|number|ref))$|[a-z](ID|Id|Key|No|Number)$")
NAMED_AS_DATE = re.compile(r"(?i:date$|^date[\W_]|(^|[\W_])(day|dt|month|period)$|[\W_](at|on)$)")
# A rate or a running total, such as `revenue_per_day` or `cost_to_date`.
NAMED_AS_AMOUNT = re.compile(r"(?i)(^|[\W_])(per|to|a|by)[\W_](date|day|month|period)$")
# Such a date describes the customer, as an age or a tenure does, and not when the row arose.
NAMED_AS_ATTRIBUTE = re.compile(
    r"(?i)birth|born|dob|sign.?up|join|since|regist|enrol|hire|member|expir|open"
)
NAMED_AS_CUSTOMER = re.compile(
    r"(?i)id|(customer|cust|client|account|user|patient|member)[\W_]?(id|no|nr|number|key)?"
)
NAMED_AS_ENTITY = re.compile(
    r"(?i)card|terminal|merchant|device|store|shop|seller|supplier|vendor|agent|customer|client"
    r"|account|user|patient|member|product|item|sku"
)
NAMED_AS_TREATMENT = re.compile(
    r"(?i)treat|^(arm|variant|offer|promotion|coupon|experiment)$|holdout"
    r"|(test|exp\w*|ab|control|campaign)[\W_]?(group|arm|cell|variant)"
)
# The arms of an experiment are even if the smallest has EVEN times an equal share of the rows.
MAX_ARMS, EVEN = 6, 0.8
MIN_ROWS_PER_ENTITY, MAX_ENTITIES = 1.25, 3
MIN_IDS, MAX_ROWS_PER_ID, MAX_CODES = 50, 20, 10


@dataclass(frozen=True)
class Proposal:
    """The keys of ``data`` to fill in, and the ``entities`` and ``arms`` to point out.

    ``features`` are the parsed columns, and ``is_signed`` says that a number is often negative.
    ``empty`` counts the rows that have no outcome.
    """

    features: pd.DataFrame
    labels: Labels
    is_signed: bool
    data: dict[str, Any]
    entities: list[str]
    arms: dict[str, list[str]]
    empty: int

    @classmethod
    def of(
        cls,
        cells: pd.DataFrame,
        target: str,
        positive: str | None,
        outcome: str | None,
        *,
        has_related: bool = False,
    ) -> Self:
        """Look at a table. ``outcome`` is "class" or "number", if the user has said."""
        # A column that cannot be parsed stays text. The run will say which setting it needs.
        parsed = Schema.infer(cells, plain=[target], unused=cells.columns)[1]
        if serials := [name for name in parsed if name != target and _holds_serials(parsed[name])]:
            parsed = Schema.infer(parsed, plain=[target], dates=serials, unused=cells.columns)[1]
        values, is_known = known_part(column(parsed, target, "`--target`"))
        if not is_known.any():
            raise InputError(f"The target {target!r} is empty in every row. Name another column.")
        if outcome == "number" or (outcome is None and positive is None and _is_amount(values)):
            labels: Labels = NumericLabels.of(values, positive)
            is_signed = (numbers(values) < 0).mean() > SIGNED
        else:
            values = values if is_known.all() else with_open_label(values)
            labels, is_signed = Labels.find(unify_spellings(values, [positive]), positive), False
        features = parsed.drop(columns=target)
        # Related events are read up to the time, so a later date would let the outcome in.
        dated = event_dates(features, features)[:: -1 if has_related else 1]
        attributes = [name for name in dated if NAMED_AS_ATTRIBUTE.search(str(name))]
        time = next((n for n in dated if n not in attributes and features[n].notna().all()), None)
        data = {
            "positive": labels.positive,
            "id": _id_column(features),
            "dates": serials or None,
            "time": time,
            "confirmed": None if time else {name: ["time"] for name in attributes} or None,
        }
        entities = _entity_columns(features) if time else []
        arms = _treatment_column(cells.drop(columns=target))
        return cls(features, labels, is_signed, data, entities, arms, int((~is_known).sum()))


def _treatment_column(cells: pd.DataFrame) -> dict[str, list[str]]:
    """Return a column whose name or values suggest an experiment, with the control first."""
    for name, values in cells.items():
        if not 2 <= values.nunique() <= MAX_ARMS or values.isna().any():
            continue
        actions = control_first(sorted(map(str, values.unique())))
        has_control = len(actions[0]) > len("false") and names_a_control(actions[0])
        is_even = values.value_counts().min() > EVEN * len(values) / len(actions)
        if (
            NAMED_AS_TREATMENT.search(name)
            or (has_control and is_even)
            or "control" in map(str.lower, actions)
        ):
            return {name: actions}
    return {}


def _holds_serials(values: pd.Series) -> bool:
    """Say whether a column seems to be dates that a spreadsheet has written as numbers."""
    is_named = NAMED_AS_DATE.search(name := str(values.name)) and not NAMED_AS_AMOUNT.search(name)
    return bool(is_named and kind_of(values) == "number" and are_serials(values))


def _is_amount(values: pd.Series) -> bool:
    """Say whether a target is mostly numbers, and has too many to be the codes of classes."""
    found = pd.Series(NumericLabels().recognize(values)).dropna()
    is_varied = found.nunique() > MAX_CODES or (found.nunique() > 2 and (found % 1).any())
    return bool(is_varied and len(found) > len(values) / 2)


def _id_column(table: pd.DataFrame) -> str | None:
    """Return a column with an id for each row or, failing that, one for each customer's rows."""
    many = max(MIN_IDS, len(table) / MAX_ROWS_PER_ID)
    unique = (name for name, values in table.items() if values.is_unique)
    of_rows = (name for name in unique if _is_key(table[name]))
    named = (name for name in table if NAMED_AS_CUSTOMER.fullmatch(name))
    return next(of_rows, None) or next((one for one in named if table[one].nunique() >= many), None)


def _is_key(values: pd.Series) -> bool:
    """Say whether a column whose values all differ names its rows."""
    if NAMED_AS_KEY.search(name := str(values.name)):
        return is_identifier(values) or (values.dtype.kind in "iu" and len(values) >= MIN_IDS)
    # Amounts or dates are still text here if one of their cells cannot be read.
    is_read = ColumnSchema.infer(name, values).kind == kind_of(values)
    return is_read and is_identifier(values) and not is_free_text(values)


def _entity_columns(table: pd.DataFrame) -> list[str]:
    """Return the columns of ids that recur. Of too many, keep those with the most distinct ids."""

    def is_entity(name: str, values: pd.Series) -> bool:
        is_id = NAMED_AS_KEY.search(name) or NAMED_AS_ENTITY.fullmatch(name)
        if not (is_id or (NAMED_AS_ENTITY.search(name) and kind_of(values) == "text")):
            return False
        return bool(FEW_ENTITIES < values.nunique() <= values.count() / MIN_ROWS_PER_ENTITY)

    found = table[[name for name, values in table.items() if is_entity(name, values)]]
    finest = sorted(found, key=lambda name: -found[name].nunique())[:MAX_ENTITIES]
    return [name for name in found if name in finest]
