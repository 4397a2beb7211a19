"""Turning a user's columns into a learner's: decided at fit, recorded, and replayed after."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.columns import is_constant, is_identifier
from bottomline.data.frames import Floats, Name, are_positions
from bottomline.data.scalars import Scalar
from bottomline.data.spelling import name_key
from bottomline.errors import InputError
from bottomline.features.encoders import ColumnEncoder, InputSpec

# A date with this rank correlation to the time column has the same trend.
TREND_CORRELATION = 0.95


@dataclass(frozen=True)
class FeaturePipeline:
    """The columns that a policy was trained on, and how those that its models see are prepared."""

    columns: list[Name]
    encoders: list[ColumnEncoder]
    plain_names: bool = False
    left_out: list[Any] = field(default_factory=list)  # Each name, with the reason.

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        ignore: Collection[Name],
        input_spec: InputSpec,
        keep: Collection[Name] | None = None,
    ) -> Self:
        """Decide about each column that is not ignored.

        Given a list to ``keep``, even an empty one, leave out any other identifier or constant.
        """
        columns, hidden = frame.columns.tolist(), {*ignore}
        seen = [name for name in columns if name not in hidden]
        if not seen:
            raise InputError("No column is left to learn from. Add some, or ignore fewer.")
        encoders = [
            ColumnEncoder.fit(
                name, frame[name], input_spec, is_category=name in input_spec.categories
            )
            for name in seen
        ]
        optional = [one for one in encoders if keep is not None and one.name not in keep]
        reasons = {one.name: reason for one in optional if (reason := _useless(one, frame))}
        if len(reasons) == len(encoders):
            reasons = {}
        encoders = _with_intervals([one for one in encoders if one.name not in reasons])
        return cls(columns, encoders, input_spec.plain_names, [*map(list, reasons.items())])

    @property
    def input_names(self) -> list[Name]:
        """The names of the columns that the models see."""
        return [encoder.name for encoder in self.encoders]

    def without_trend(self, frame: pd.DataFrame, time: Name, keep: Collection[Name]) -> Self:
        """Keep from the models which period a row is in, which says nothing of later periods.

        Trees would give every future row the rate of the last few days that they saw. The hour,
        the weekday and the days between two dates stay.
        """
        ranks = frame[time].rank()

        def has_trend(one: ColumnEncoder) -> bool:
            if one.name in keep or one.kind == "as_is":
                return False
            if one.kind != "date" or one.reference_value is None or ranks.nunique() < 2:
                return one.name == time
            return ranks.corr(frame[one.name].rank()) >= TREND_CORRELATION

        measured_to = {one.reference_date for one in self.encoders}
        encoders, left_out = [], [*self.left_out]
        for one in self.encoders:
            if not has_trend(one):
                encoders.append(one)
                continue
            rest = one.without_trend(frame[one.name]) if one.kind == "date" else None
            if rest and (rest.parts or rest.reference_date is not None or rest.name in measured_to):
                encoders.append(rest)
            else:
                left_out.append([one.name, "time"])
        return replace(self, encoders=encoders, left_out=left_out) if encoders else self

    def sorted_by_name(self) -> Self:
        """Return the features in an order that does not depend on the table's."""
        if are_positions(self.columns):
            return self
        encoders = sorted(self.encoders, key=lambda one: name_key(one.name), reverse=True)
        return replace(self, encoders=encoders)

    @property
    def sources(self) -> list[Name]:
        """The input column that each prepared one comes from."""
        return [encoder.name for encoder in self.encoders for _ in encoder.names]

    @property
    def category_places(self) -> list[int]:
        """The places of the prepared columns that hold the codes of categories."""
        kinds = [encoder.kind for encoder in self.encoders for _ in encoder.names]
        return [place for place, kind in enumerate(kinds) if kind == "category"]

    @cached_property
    def names(self) -> list[Name]:
        """The names of the prepared columns."""
        names = [name for encoder in self.encoders for name in encoder.names]
        if self.plain_names:
            names = [re.sub(r"\W", "_", str(one)) for one in names]
        return _distinct(names)

    def in_table_order(self, prepared: Any) -> Any:
        """Return a copy of prepared columns, in the order that their inputs had in the table."""
        places = {name: place for place, name in enumerate(self.columns)}
        order = np.argsort([places[name] for name in self.sources], kind="stable")
        return prepared.take(order, axis=1).copy()

    def transform(self, frame: pd.DataFrame) -> Any:
        """Return what the models take: a frame, or an array if they were given one of numbers."""
        arrays = (values for encoder in self.encoders for values in encoder.transform(frame))
        # Boosters only read, so they share the user's columns and a large table is not held twice.
        prepared = dict(zip(self.names, arrays, strict=True))
        table = pd.DataFrame(prepared, copy=not self.plain_names)
        if are_positions(self.columns) and table.select_dtypes("category").columns.empty:
            return table.to_numpy()
        return table

    def transform_scalars(self, row: Mapping[Name, Scalar]) -> Floats:
        """Return one parsed row as a matrix of prepared columns."""
        values = [value for encoder in self.encoders for value in encoder.transform_scalars(row)]
        return np.array([values], dtype=np.float64)


def _useless(encoder: ColumnEncoder, frame: pd.DataFrame) -> str | None:
    values = frame[encoder.name]
    if is_constant(values):
        return "constant"
    may_name_rows = encoder.kind == "category" or values.dtype.kind in "iu"
    return "identifier" if may_name_rows and is_identifier(values) else None


def _with_intervals(encoders: list[ColumnEncoder]) -> list[ColumnEncoder]:
    """Have each date measured against the one that is usually latest, as an age is."""
    dated = [one for one in encoders if one.kind == "date" and one.reference_value]
    latest = max(dated, key=lambda one: (one.reference_value, str(one.name)), default=None)
    earlier = {one.name: latest.name for one in dated if latest and one is not latest}
    return [replace(one, reference_date=earlier.get(one.name)) for one in encoders]


def _distinct(names: list[Name]) -> list[Name]:
    """Tell repeated names apart. scikit-learn also refuses a mix of text and numbers."""
    as_text = any(isinstance(name, str) for name in names)
    taken: dict[Name, None] = {}
    for name in names:
        unique = str(name) if as_text else name
        while unique in taken:
            unique = f"{unique}_"
        taken[unique] = None
    return list(taken)
