"""A project's related tables: those of its catalog, and the rows posted to its service."""

import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd

from bottomline.data.files import short_digest
from bottomline.data.frames import TEXT, as_frame, digest_of
from bottomline.data.overlap import united
from bottomline.data.related import Related, in_table
from bottomline.deploy.batch import Table
from bottomline.deploy.request_store import PostedRows
from bottomline.deploy.tables import TableReader
from bottomline.errors import InputError
from bottomline.features.related.features import RelatedTable
from bottomline.features.related.large import held, without_overlap
from bottomline.features.related.rows import RelatedRows
from bottomline.partitions.table import Partitions
from bottomline.policy.policy import Policy


class TableSource(NamedTuple):
    """Where a related table comes from. Nothing is loaded until it is needed."""

    load: Callable[[], Table]
    reader: TableReader
    declared: Related | None = None

    def rows(self, name: str, source: Any) -> Any:
        """Return the cells of what was loaded, or its partitions if it is too large to hold.

        A row that is in two files of a folder counts once.
        """
        with in_table(name):
            if isinstance(source, Path):
                table = held(self.reader.partitions(source), verbose=True)
                return without_overlap(table, self.declared)
            table = held(source, verbose=True)
            return (
                table if isinstance(table, Partitions) else as_frame(table).reset_index(drop=True)
            )


@dataclass(frozen=True)
class HeldTables:
    """A policy's related ``rows``, with the last of the service's posts that they include.

    ``versions`` has a digest of each look-up in the catalog. A posted row holds until another
    version has a row with its key. ``files`` says how any files stood when they were read.
    """

    rows: RelatedRows
    versions: Mapping[str, str]
    files: Mapping[Path, Any]
    last_post: int = 0

    @classmethod
    def read(
        cls,
        policy: Policy,
        sources: Mapping[str, TableSource],
        posts: Sequence[PostedRows] | None,
        max_pause: Any,
    ) -> Self | None:
        """Read the tables that a policy needs. If ``posts`` is None, none has come or will."""
        if (features := policy.predictor.features.related) is None:
            return None
        rows, versions, files = RelatedRows.none(features, policy.schema), {}, {}
        for table in features.in_order:
            if (name := table.name) not in sources:
                raise InputError(
                    f"The policy reads the related table {name!r}, which is missing from "
                    "`data.related`. Put it back, or promote a policy that does without it."
                )
            if isinstance(source := sources[name].load(), Path):
                files[source] = _state_of(source)
            cells = sources[name].rows(name, source)
            versions[name] = "" if table.time or posts is None else _digest(cells)
            own = [one for one in posts or () if one.table == name]
            rows = _with_posts(rows, table, [one for one in own if one.version != versions[name]])
            rows = rows.adding_to(table, cells, is_final=posts is None)
            rows = _with_posts(rows, table, [one for one in own if one.version == versions[name]])
        return cls(rows.allowing(max_pause), versions, files, posts[-1].number if posts else 0)

    @property
    def is_outdated(self) -> bool:
        """Whether a file has changed since it was read."""
        return any(_state_of(path) != state for path, state in self.files.items())

    def with_posts(self, posts: Sequence[PostedRows]) -> Self:
        """Return the tables with later posts."""
        rows = self.rows
        for table in rows.features.in_order if posts else ():
            rows = _with_posts(rows, table, [one for one in posts if one.table == table.name])
        return replace(self, rows=rows, last_post=posts[-1].number) if posts else self


def posted_table(cells: bytes) -> pd.DataFrame:
    """Return the rows of a post, as the store has them."""
    return pd.DataFrame(json.loads(cells), dtype=object)


def _with_posts(rows: RelatedRows, table: RelatedTable, posts: list[PostedRows]) -> RelatedRows:
    """Add posts, but for any that another policy took and this one cannot read."""
    if not posts:
        return rows
    parts = [posted_table(one.cells) for one in posts]
    try:
        if len({tuple(one.columns) for one in parts}) > 1:
            raise InputError("They have different columns.")
        whole = pd.concat(parts, ignore_index=True)
        if table.time:
            return rows.adding_to(table, united(whole, dict(enumerate(map(len, parts)))))
        keys = whole.reindex(columns=[*table.key.columns]).astype(TEXT)
        return rows.adding_to(table, whole[~keys.duplicated(keep="last")])
    except InputError as error:
        if half := len(posts) // 2:
            return _with_posts(_with_posts(rows, table, posts[:half]), table, posts[half:])
        warnings.warn(
            f"The policy cannot read rows that were posted earlier. {error}", stacklevel=1
        )
        return rows


def _digest(table: Any) -> str:
    if not isinstance(table, Partitions):
        return digest_of(table)
    return short_digest("".join(table.each(digest_of, "Comparing")).encode())


def _state_of(path: Path) -> list[tuple[str, int, int]] | None:
    with suppress(OSError):
        files = sorted(path.rglob("*")) if path.is_dir() else [path]
        return [(one.name, one.stat().st_mtime_ns, one.stat().st_size) for one in files]
    return None
