"""From the cells of a table and of any test file, to the rows that a run stores."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.column_schema import ColumnSchema, kind_of
from bottomline.data.columns import Columns
from bottomline.data.frames import Name, as_names, column, digest_of
from bottomline.data.labels import Labels
from bottomline.data.parsing import Parser
from bottomline.data.reading import check_size, check_unique_names
from bottomline.data.schema import Schema
from bottomline.data.sources import Source, with_pandas_missing, with_spaces
from bottomline.data.spelling import unify_spellings, with_names
from bottomline.data.zones import zone_of
from bottomline.errors import InputError
from bottomline.features.computed import Features
from bottomline.models.fitted import input_columns
from bottomline.objectives.base import Objective
from bottomline.objectives.formulas import Formula
from bottomline.partitions.table import naming_rows

logger = logging.getLogger(__name__)

# How the rows were read, chosen and split. It is stored as JSON beside them, and in the policy.
RowRecord = dict[str, Any]


class File(NamedTuple):
    """A table's name in messages, where it came from, and its cells as they were typed.

    If those come from partitions, ``sizes`` has the number of each one's rows, by its name.
    """

    name: str
    source: Source
    cells: pd.DataFrame
    sizes: Mapping[str, int] = {}


@dataclass(frozen=True)
class Tables:
    """The table and then any test file, before and after parsing.

    ``computed_with`` are the columns that the payoffs, the ``filter`` and the weights read. The
    ``schema`` parsed the cells, and left any ``optional`` column that it could not read.
    """

    columns: Columns
    filter: Sequence[str]
    computed_with: set[Name]
    files: list[File]
    parsed: list[pd.DataFrame]
    record: RowRecord
    schema: Schema
    optional: set[Name]

    @classmethod
    def parse(
        cls,
        files: Sequence[File],
        columns: Columns,
        objective: Objective,
        filter: Sequence[str],
        also_named: Collection[Name],
        ruled: Collection[Name] = (),
    ) -> Self:
        """Parse all files by the first one's schema. Headers take the user's spelling of a name.

        Business rules read the columns ``ruled``.
        """
        first, *others = files
        check_unique_names(first.name, [*map(str, first.cells.columns)])
        check_size(first.name, first.cells.shape[1], first.cells.size)
        target = as_names(columns.target)
        amounts = {*objective.payoff_columns(), *(target if objective.is_numeric else ())}
        filtered = (name for condition in filter for name in Formula(condition).columns)
        computed_with = {*amounts, *filtered, *as_names(columns.weight)}
        ids = [*as_names(columns.id), *as_names(columns.group), *columns.entities]
        ids += [
            name
            for name in columns.keys_in(_named(first.cells, columns.links))
            if name not in amounts
        ]
        hidden = {*target, *ids, *columns.ignore, *columns.later()}  # Ids keep their spellings.
        read = {*computed_with, *as_names(columns.time), *{*ruled}.difference(ids)}
        named = {*hidden, *read, *columns.trusted(), *columns.text, *columns.dates, *also_named}
        cells = [_named(first.cells, named)]
        for name in columns.dates:
            column(cells[0], name, "`dates`")
        as_typed = replace(columns, text=(*columns.text, *ids, *as_names(columns.treatment)))
        with naming_rows(first.sizes, first.cells.index if first.sizes else None):
            schema, table = as_typed.parse(cells[0], {*amounts, *ruled}, hidden - read)
        parsed = [table]
        for file in others:
            own = _named(file.cells, table.columns)
            for name in table:
                column(own, name, "`data.test_path`")
            cells.append(own[table.columns])
            with _in_file(file), naming_rows(file.sizes):
                parsed.append(schema.parser(table, columns.formats).parse(cells[-1], hidden - read))
        record = {
            "source": first.name,
            "columns": {name: described(one) for name, one in schema.columns.items()},
            "rows_read": sum(map(len, cells)),
            "file_sha256": first.cells.attrs.get("sha256"),
            "test_file_sha256": others[0].cells.attrs.get("sha256") if others else None,
        }
        renamed = [file._replace(cells=one) for file, one in zip(files, cells, strict=True)]
        return cls(columns, filter, computed_with, renamed, parsed, record, schema, hidden - read)

    @property
    def rows(self) -> pd.DataFrame:
        """The parsed rows of all files."""
        return pd.concat(self.parsed, ignore_index=True)

    def with_features(self, features: Features, result: Any) -> Self:
        """Add the new columns in the ``result`` that a user's features made of the ``rows``."""
        new, size = features.checked(self.rows, result, self.columns), len(self.parsed[0])
        parts = new[:size], new[size:].reset_index(drop=True)
        parsed = [table.join(part) for table, part in zip(self.parsed, parts, strict=False)]
        added = {name: described(_schema_of(name, new[name])) for name in new}
        record = self.record | {"columns": self.record["columns"] | added}
        record["features"] = {"columns": [*new], "digest": features.digest}
        return replace(self, parsed=parsed, record=record)

    def for_model(self, model: Any, path: str) -> Self:
        """Give a user's model its columns as pandas reads them, since it was fitted on those."""
        cells = [with_spaces(file.cells, file.source) for file in self.files]
        ours = {*self.computed_with, self.columns.target}
        read = input_columns(model, self.files[0].cells)
        names = [name for name in read if name in cells[0] and name not in ours]
        typed = pd.concat(
            [with_pandas_missing(one, names) for one in cells], keys=range(len(cells))
        )
        file, parsed, as_text = cells[0].attrs, self.parsed, []
        for name in (name for name in names if kind_of(typed[name]) == "text"):
            values, kind = typed[name], ColumnSchema.infer(name, typed[name]).kind
            if file.get("delimiter") and name not in self.columns.text:
                with suppress(ValueError):  # With decimal commas, pandas was told of them.
                    has_commas = file["delimiter"] != "," and values.str.contains(",").any()
                    values = pd.to_numeric(values.str.replace(",", ".") if has_commas else values)
            if (file.get("in_workbook") and kind != "text") or (file and kind == "boolean"):
                continue
            as_text += [name] * (kind_of(values) == "text")
            parsed = [table.assign(**{str(name): values[at]}) for at, table in enumerate(parsed)]
        record = self.record | {"model": {"path": path, "text": as_text}}
        return replace(self, parsed=parsed, record=record)

    def select(
        self, check: Callable[[pd.DataFrame, RowRecord], Labels]
    ) -> tuple[pd.DataFrame, RowRecord]:
        """Return the rows that pass the filter, if they also pass a ``check`` that gives labels.

        The rows of a test file come last, numbered as in that file.
        """
        target, whole = self.columns.target, self.parsed[0]
        with naming_rows(self.files[0].sizes):
            table = self._kept(whole, [self.columns.positive])
            labels = check(table, self.record)
        dropped, own_rows = whole[target].drop(table.index), len(table)
        sample = self.record.get("sample") or {"of": own_rows, "sizes": [len(whole)]}
        kept, read = sample["of"], sum(sample["sizes"])
        logger.info("Kept %s of %s rows of %s.", f"{kept:,}", f"{read:,}", self.files[0].name)
        for file, given in zip(self.files[1:], self.parsed[1:], strict=True):
            with _in_file(file):
                tested = self._kept(given, [])
                tested[target] = labels.decode_known(labels.encode_known(tested[target]))
                is_complete = labels.classes and tested[target].notna().all()
                is_text = kind_of(table[target]) == "text"
                dtype = table[target].dtype if is_complete or is_text else np.float64
                table = pd.concat([table, tested]).astype({target: dtype})
                check(table, self.record)
        counts = {str(one): int(dropped.isin([one]).sum()) for one in labels.classes}
        left_out = sample.get("filtered_out") or {"rows": len(dropped), "outcomes": counts}
        return table, self.record | {
            "rows_kept": kept + len(table) - own_rows,
            "filtered_out": left_out if left_out["rows"] else None,
            "test_file_rows": len(table) - own_rows,
            "sha256": digest_of(table, table.index.to_numpy()),
        }

    def _kept(self, table: pd.DataFrame, labels: Collection[Any]) -> pd.DataFrame:
        """Return the rows that pass the filter, with each label in one spelling."""
        target = self.columns.target
        table[target] = unify_spellings(column(table, target, "`target`"), labels)
        for condition in self.filter:
            table = table[Formula(condition).is_true(table)]
            if table.empty:
                raise InputError(f"No row passes the filter {condition!r}. Correct `data.filter`.")
        return table


def with_dates(table: pd.DataFrame, record: RowRecord) -> pd.DataFrame:
    """Parse the dates that a user's model takes as text, since a split must still go by them."""
    as_text = {name: record["columns"][name] for name in record.get("model", {}).get("text", [])}
    dates = [ColumnSchema(name, **one) for name, one in as_text.items() if one["kind"] == "date"]
    return Parser(dates).parse(table) if dates else table


def _named(cells: pd.DataFrame, names: Collection[Any]) -> pd.DataFrame:
    return with_names(cells.rename(columns=str).reset_index(drop=True), names)


def _schema_of(name: Name, values: pd.Series) -> ColumnSchema:
    kind = kind_of(values)
    return ColumnSchema(name, kind, zone=zone_of(values) if kind == "date" else None)


def described(schema: ColumnSchema) -> dict[str, Any]:
    """Return how a column is written, as a record holds it."""
    return {"kind": schema.kind, "format": schema.format, "unit": schema.unit, "zone": schema.zone}


@contextmanager
def _in_file(file: File) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In {file.name}: {error}") from error
