"""The input schema: learned from the training rows, stored in the policy, applied to all rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pandas as pd

from bottomline.data.column_schema import ColumnSchema, kind_of
from bottomline.data.frames import Flags, Name, are_positions, as_frame
from bottomline.data.parsing import Parser
from bottomline.data.spelling import with_names
from bottomline.errors import InputError

NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Schema:
    """How each column of the training table is read, and the filter that chose its rows."""

    columns: Mapping[Name, ColumnSchema] = field(default_factory=dict)
    filter: tuple[str, ...] = ()

    @classmethod
    def infer(
        cls,
        table: pd.DataFrame,
        set_formats: Mapping[str, str | None] | None = None,
        *,
        text: Collection[Name] = (),
        verbatim: Collection[Name] = (),
        plain: Collection[Name] = (),
        dates: Collection[Name] = (),
        unused: Collection[Name] = (),
    ) -> tuple[Self, pd.DataFrame]:
        """Learn the schema of a table, and parse the table by it.

        ``text`` columns are categories whatever they look like. ``verbatim`` ones go to a user's
        own encoder. The numbers of ``plain`` ones are never taken for dates, and those of ``dates``
        always are. The ``unused`` ones may hold anything, and none of their values is stored.
        """

        def infer(name: Name, values: pd.Series) -> ColumnSchema:
            if name in text:
                return ColumnSchema(
                    name, "text", case="verbatim" if name in verbatim else "unified"
                )
            found = ColumnSchema.infer(name, values, verbatim=name in verbatim, plain=name in plain)
            return replace(found, kind="date") if name in dates else found

        inferred = (infer(name, values) for name, values in table.items())
        parser = Parser(inferred, set_formats)
        parsed, columns = parser.parse(table, optional=unused), {}
        for name, values in parsed.items():
            column = parser.column(name)
            if name in unused and kind_of(values) != column.kind:
                column = ColumnSchema(name, "text")
            columns[name] = column
            if name not in unused or column.kind != "text":
                columns[name] = column.describing(values)
        categorical = (one for one in columns.values() if one.categories)
        return cls(columns), Parser(categorical).parse(parsed)

    def with_formats(self, formats: Mapping[Name, Mapping[str, Any]]) -> Self:
        """Return the schema with the formats, units and zones of the file that had its rows."""
        columns = {  # Rows that were stored without a zone are in UTC.
            name: replace(one, **{"zone": "UTC", **formats[name]})
            for name, one in self.columns.items()
            if name in formats
        }
        return replace(self, columns={**self.columns, **columns})

    def allowing_new(self, names: Collection[Name]) -> Self:
        """Expect new categories in these columns, numbers of any size, and missing values."""
        lenient: dict[str, Any] = {"closed": False, "complete": False, "sizes": ()}
        opened = {name: replace(self.columns[name], **lenient) for name in names}
        return replace(self, columns={**self.columns, **opened})

    def with_own_categories(self, table: pd.DataFrame, rows: Flags) -> list[Name]:
        """Return the columns in which the marked rows often have categories that no other has."""
        closed = [name for name, one in self.columns.items() if one.closed and rows.any()]
        known = {name: table[name][rows].isin(table[name][~rows].unique()) for name in closed}
        return [name for name in closed if known[name].mean() < NEARLY_ALL]

    def name_columns(self, X: Any, optional: Collection[Name] = ()) -> pd.DataFrame:
        """Return ``X`` as a frame. Columns match by name or, where one side has none, by position.

        The ``optional`` columns may be left out, but by position only all together.
        """
        frame, names = as_frame(X), [*self.columns]
        needed = [name for name in names if name not in optional]
        named = with_names(frame, names)
        by_name = not are_positions(frame.columns.tolist()) and not are_positions(names)
        if by_name or (hasattr(X, "columns") and {*needed} <= {*named.columns}):
            return named
        if frame.shape[1] == len(needed):
            return frame.set_axis(needed, axis="columns")
        if frame.shape[1] != len(names):
            raise InputError(
                f"X has {frame.shape[1]} features, but BayesSearchCV is expecting "
                f"{len(names)} features as input. Pass the columns that it was fitted on."
            )
        return frame.set_axis(names, axis="columns")

    def parser(
        self, names: Collection[Name], set_formats: Mapping[str, str | None] | None = None
    ) -> Parser:
        """Return a parser of these columns, for one table."""
        wanted = {*names}
        return Parser((one for name, one in self.columns.items() if name in wanted), set_formats)
