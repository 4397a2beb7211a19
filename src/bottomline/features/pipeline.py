"""Turning a user's columns into a learner's: decided at fit, recorded, and replayed after."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.column_schema import is_constant, is_identifier, kind_of
from bottomline.data.dates import seconds_of, without_strays
from bottomline.data.frames import Floats, Name, are_positions
from bottomline.data.free_text import is_free_text, is_personal
from bottomline.data.plain_rows import PlainRows, numbers_in
from bottomline.data.spelling import plain_name
from bottomline.errors import InputError
from bottomline.features.clock import Clock
from bottomline.features.encoders import FOR_TREES, LARGEST, ColumnEncoder, InputSpec
from bottomline.features.history import Feature, HistoryFeatures
from bottomline.features.related.features import RelatedFeatures
from bottomline.features.text import TextEncoder

# A date with this rank correlation to the time column has the same trend.
TREND_CORRELATION = 0.95
HISTORY = "history"
FIRST_ROWS = 20_000


@dataclass(frozen=True)
class FeaturePipeline:
    """The columns that a policy was trained on, and how those that its models see are prepared."""

    columns: list[Name]
    encoders: list[ColumnEncoder]
    plain_names: bool = False
    left_out: list[Any] = field(default_factory=list)  # Each name, with the reason.
    # The features of these are columns of the parsed rows, which the encoders take like any other.
    history: HistoryFeatures | None = None
    related: RelatedFeatures | None = None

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
            TextEncoder.of(name, frame[name], impute=input_spec.impute)
            if _is_read_as_text(frame[name], input_spec)
            else ColumnEncoder.fit(
                name, frame[name], input_spec, is_category=name in input_spec.categories
            )
            for name in seen
        ]
        optional = [one for one in encoders if keep is not None and one.name not in keep]
        reasons = {one.name: why for one in optional if (why := _useless(one, frame, input_spec))}
        if len(reasons) == len(encoders):
            reasons = {}
        encoders = _with_intervals([one for one in encoders if one.name not in reasons], frame)
        plain_names = input_spec.needs_plain_names(encoders)
        return cls(columns, encoders, plain_names, [*map(list, reasons.items())])

    @classmethod
    def for_trees(cls, frame: pd.DataFrame, ignore: Collection[Name] = ()) -> Self:
        """Prepare the columns for the library's own small trees, whatever their order."""
        return cls.fit(frame, ignore, FOR_TREES).sorted_by_values(frame)

    @property
    def input_names(self) -> list[Name]:
        """The names of the columns that the models see."""
        return [encoder.name for encoder in self.encoders]

    @cached_property
    def needed(self) -> list[Name]:
        """The user's columns that the features are made from."""
        own = (name for name in self.input_names if name not in self.derived)
        joined = (name for one in (self.history, self.related) if one for name in one.columns)
        return [*dict.fromkeys([*own, *joined])]

    @cached_property
    def derived(self) -> dict[Name, Feature]:
        """The features of the history and of related tables, by name."""
        parts = (one.by_name for one in (self.history, self.related) if one)
        return {name: feature for part in parts for name, feature in part.items()}

    @property
    def clock(self) -> Clock | None:
        """The time as of which those features are computed, if any depends on one."""
        return self.history or (self.related.clock if self.related else None)

    def doubted(self, trusted: Collection[Name] = ()) -> list[Name]:
        """Return the columns that could give the outcome away. A look-up's were checked before."""
        exempt = {*trusted, *self.derived}
        return [name for name in self.input_names if name not in exempt]

    def with_derived(
        self, history: HistoryFeatures | None, related: RelatedFeatures | None
    ) -> Self:
        """Return the pipeline, knowing that its last columns are not the user's own."""
        derived = replace(self, history=history, related=related).derived
        columns = [name for name in self.columns if name not in derived]
        left_out = [one for one in self.left_out if one[0] not in derived]
        return replace(self, columns=columns, left_out=left_out, history=history, related=related)

    def marks(self, frame: pd.DataFrame) -> dict[str, Any]:
        """Return the column that tells, beside each decision, what the row's history lacks."""
        return {HISTORY: self.history.statuses(frame)} if self.history else {}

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
            rest = None
            if one.kind == "date":
                is_usual = ~np.isnan(without_strays(seconds_of(frame[one.name])))
                rest = one.without_trend(frame[one.name][is_usual])
            if rest and (rest.parts or rest.reference_date is not None or rest.name in measured_to):
                encoders.append(rest)
            else:
                left_out.append([one.name, "time"])
        return replace(self, encoders=encoders, left_out=left_out) if encoders else self

    def sorted_by_values(self, frame: pd.DataFrame) -> Self:
        """Return the features in an order that depends on neither their names nor the table's.

        Learners draw columns by position, so another order would give other models.
        """
        # The first rows nearly always settle it, and all the rows' keys are half the table's size.
        heads = {one.name: _values_of(one, frame.head(FIRST_ROWS)) for one in self.encoders}
        counts = Counter(heads.values())

        def key(one: ColumnEncoder) -> bytes:
            return heads[one.name] if counts[heads[one.name]] == 1 else _values_of(one, frame)

        return replace(self, encoders=sorted(self.encoders, key=key))

    @property
    def sources(self) -> list[Name]:
        """The input column that each prepared one comes from."""
        return [encoder.name for encoder in self.encoders for _ in encoder.names]

    @property
    def are_numbers(self) -> bool:
        """Whether all prepared columns are numbers or codes, as none is left to a user's model."""
        return all(one.kind not in ("as_is", "pandas_category") for one in self.encoders)

    @cached_property
    def category_places(self) -> list[int]:
        """The places of the prepared columns that hold the codes of categories."""
        kinds = [encoder.kind for encoder in self.encoders for _ in encoder.names]
        return [place for place, kind in enumerate(kinds) if kind == "category"]

    @cached_property
    def names(self) -> list[Name]:
        """The names of the prepared columns."""
        names = [name for encoder in self.encoders for name in encoder.names]
        if self.plain_names:
            names = [*map(plain_name, names)]
        return _distinct(names)

    def in_table_order(self, prepared: Any) -> Any:
        """Return a copy of prepared columns, in the order that their inputs had in the table."""
        places = {name: place for place, name in enumerate(self.columns)}
        order = np.argsort([places.get(name, len(places)) for name in self.sources], kind="stable")
        return prepared.take(order, axis=1).copy()

    def transform(self, frame: pd.DataFrame) -> Any:
        """Return what the models take: a frame, or an array if they were given one of numbers."""
        return self.as_table(values for one in self.encoders for values in one.transform(frame))

    def transform_without_words(self, frame: pd.DataFrame) -> Any:
        """Return the prepared columns with no text's score, which knows training rows' outcomes."""
        arrays: list[Any] = []
        for one in self.encoders:
            plain = replace(one, model=None) if isinstance(one, TextEncoder) else one
            arrays += plain.transform(frame)
            arrays += [np.zeros(len(frame))] * (len(one.names) - len(plain.names))
        return self.as_table(arrays)

    def as_table(self, arrays: Iterable[Any]) -> Any:
        """Put the values of the prepared columns together."""
        # Boosters only read, so they share the user's columns and a large table is not held twice.
        prepared = dict(zip(self.names, arrays, strict=True))
        table = pd.DataFrame(prepared, copy=not self.plain_names)
        if are_positions(self.columns) and table.select_dtypes("category").columns.empty:
            return table.to_numpy()
        return table

    def matrix(self, rows: Any) -> Floats:
        """Return the prepared columns as trees take them, with a category as its code.

        Plain numbers are encoded all at once, as a step takes about as long for one as for many.
        """
        steps, largest, origins = self._steps
        is_plain, columns = type(rows) is PlainRows, []
        for name, encoder in steps:
            if encoder:
                columns += encoder.numbers(rows)
            else:
                columns.append(
                    rows.cells[name] if is_plain else numbers_in(rows, name, "The model")
                )
        matrix = np.array(columns, np.float64)
        matrix[np.abs(matrix) > largest] = np.nan
        matrix -= origins
        return matrix.T

    @cached_property
    def _steps(self) -> tuple[list[tuple[Name, ColumnEncoder | None]], Floats, Floats]:
        """Each column with its encoder unless it is a number, and the bounds and origins of all."""
        kinds = ("number", "as_is")
        steps = [(one.name, None if one.kind in kinds else one) for one in self.encoders]
        own = [
            (LARGEST, one.origin) if one.kind == "number" else (np.inf, 0.0)
            for one in self.encoders
            for _ in one.names
        ]
        largest, origins = np.array(own).T[:, :, None]
        return steps, largest, origins


def _is_read_as_text(values: pd.Series, spec: InputSpec) -> bool:
    is_wanted = spec.reads_words and spec.text != "as_is" and values.name not in spec.categories
    return is_wanted and kind_of(values) == "text" and is_free_text(values)


def _useless(encoder: ColumnEncoder, frame: pd.DataFrame, spec: InputSpec) -> str | None:
    values = frame[encoder.name]
    if is_constant(values):
        return "constant"
    is_category = encoder.kind == "category"
    if (is_category or encoder.kind == "number") and is_identifier(values):
        return "identifier"
    return "personal" if is_category and spec.reads_words and is_personal(values) else None


def _values_of(encoder: ColumnEncoder, frame: pd.DataFrame) -> bytes:
    """Return a key to sort a column by, which is the same however its values are stored."""
    values = np.array(encoder.transform(frame)[:1], dtype=np.float32)
    return np.nan_to_num(values + 0).tobytes()


def _with_intervals(encoders: list[ColumnEncoder], frame: pd.DataFrame) -> list[ColumnEncoder]:
    """Have each date measured against the one that is usually latest, as an age is."""
    dated = [one for one in encoders if one.kind == "date" and one.reference_value]
    latest = max(dated, key=lambda one: (one.reference_value, _values_of(one, frame)), default=None)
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
