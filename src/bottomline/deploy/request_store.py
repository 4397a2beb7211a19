"""The SQLite file in which a service keeps each decision before it answers, and what is posted.

Its decisions later become runs of the decision log. Its tables are a file format.
"""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self
from uuid import uuid4

from bottomline.errors import InputError

FORMAT_VERSION = 2
# For so many seconds, a request that comes again gets its first answer.
REPEATS_FOR = 24 * 3600
# SQLite's own wait for a lock sleeps for up to a tenth of a second at a time.
LONGEST_WAIT, PAUSE = 10.0, 0.0001
ROWS_DELETED_AT_ONCE = 1_000

TABLES = (
    "identity (name TEXT)",
    # A policy's name and the parameters that it was served with, as JSON.
    "setups (number INTEGER PRIMARY KEY, record TEXT UNIQUE)",
    # Rows that were decided together, as JSON by column, and the run that they are to be or are in.
    "batches (number INTEGER PRIMARY KEY AUTOINCREMENT, at REAL, setup INTEGER, size INTEGER, "
    "run TEXT, is_logged INTEGER DEFAULT 0, cells BLOB)",
    "answers (number INTEGER PRIMARY KEY, at REAL, id TEXT, cells BLOB, answer BLOB)",
    "used (at REAL, total TEXT, key TEXT, amount REAL, PRIMARY KEY (total, key))",
    # The time is empty text if none was given.
    "outcomes (number INTEGER PRIMARY KEY AUTOINCREMENT, at REAL, id TEXT, time, label TEXT, "
    "cells TEXT, UNIQUE (id, time))",
    # Rows of a related table, as JSON by column. Format 1 lacks this table.
    "related (number INTEGER PRIMARY KEY AUTOINCREMENT, at REAL, name TEXT, version TEXT, "
    "cells BLOB)",
)


class StoredBatch(NamedTuple):
    """What is known of a batch without reading its cells."""

    number: int
    at: float
    setup: str
    size: int
    run: str | None


class PostedRows(NamedTuple):
    """Rows of a related table, with the ``version`` that the catalog's table had when they came."""

    number: int
    table: str
    version: str
    cells: bytes


class RequestStore:
    """One connection to the file. Any number of processes on one machine may have their own."""

    def __init__(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        self._file = file
        self._db = sqlite3.connect(
            file, LONGEST_WAIT, isolation_level=None, check_same_thread=False
        )
        try:
            self._prepare()
        except BaseException as error:
            self.close()
            if type(error) is sqlite3.DatabaseError:
                raise InputError(f"{file} is damaged. Restore it from a backup.") from error
            raise
        self.name: str = self._db.execute("SELECT name FROM identity").fetchone()[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection."""
        self._db.close()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep every other writer out, and end with all of the block's changes on disk, or none."""
        self._waiting("BEGIN IMMEDIATE")
        try:
            yield
            self._db.execute("COMMIT")
        finally:
            self._db.rollback()

    def answers(self, ids: Sequence[str]) -> list[tuple[str, bytes, bytes]]:
        """Return the id, the cells and the answer of each recent row that has one of these ids."""
        query = f"SELECT id, cells, answer FROM answers WHERE id IN ({','.join('?' * len(ids))})"
        since = time.time() - REPEATS_FOR
        return self._db.execute(f"{query} AND at > ? ORDER BY number", [*ids, since]).fetchall()

    def add(
        self, setup: str, size: int, cells: bytes, answers: Iterable[tuple[str, bytes, bytes]]
    ) -> int:
        """Store some decided rows, and their ``answers``. Return the batch's number."""
        now, execute = time.time(), self._db.execute
        execute("INSERT OR IGNORE INTO setups (record) VALUES (?)", [setup])
        self._db.executemany(
            "INSERT INTO answers (at, id, cells, answer) VALUES (?, ?, ?, ?)",
            [(now, *one) for one in answers],
        )
        query = "INSERT INTO batches (at, setup, size, cells) "
        query += "SELECT ?, number, ?, ? FROM setups WHERE record = ?"
        return execute(query, [now, size, cells, setup]).lastrowid or 0

    def cells(self, after: int, until: float = float("inf")) -> list[tuple[int, bytes]]:
        """Return the number and the cells of each batch between two numbers."""
        query = "SELECT number, cells FROM batches WHERE number > ? AND number <= ? ORDER BY number"
        return self._db.execute(query, [after, until]).fetchall()

    def last_logged(self) -> int:
        """Return the number up to which all batches are in the log."""
        query = "SELECT coalesce(min(number) FILTER (WHERE NOT is_logged) - 1, max(number), 0)"
        return self._db.execute(f"{query} FROM batches").fetchone()[0]

    def unlogged(self) -> list[StoredBatch]:
        """Return the batches that are not in the log yet, the earliest first."""
        query = "SELECT b.number, at, record, size, run FROM batches b JOIN setups s "
        query += "ON setup = s.number WHERE NOT is_logged ORDER BY b.number"
        setups: dict[str, str] = {}
        found = map(StoredBatch._make, self._db.execute(query))
        return [one._replace(setup=setups.setdefault(one.setup, one.setup)) for one in found]

    def assign(self, numbers: Sequence[int], run: str, *, is_logged: bool) -> None:
        """Record the run that some batches are to be in, or are in."""
        query = "UPDATE batches SET run = ?, is_logged = ? WHERE number = ?"
        with self.writing():
            self._db.executemany(query, [(run, is_logged, one) for one in numbers])

    def used(self, total: str, key: int) -> float:
        """Return how much a group has used of one of a budget's totals."""
        query = "SELECT amount FROM used WHERE total = ? AND key = ?"
        return (self._db.execute(query, [total, str(key)]).fetchone() or [0.0])[0]

    def use(self, total: str, key: int, amount: float) -> None:
        """Add to that."""
        query = "INSERT INTO used VALUES (?, ?, ?, ?) ON CONFLICT (total, key) DO UPDATE "
        query += "SET amount = amount + excluded.amount, at = excluded.at"
        self._db.execute(query, [time.time(), total, str(key), amount])

    def add_outcome(
        self, id: str, at: float | str, label: str | None, cells: dict[Any, Any]
    ) -> None:
        """Store an outcome. It corrects any of the same id and time, and keeps its other cells."""
        query = "SELECT cells FROM outcomes WHERE id = ? AND time = ?"
        for (earlier,) in self._db.execute(query, [id, at]).fetchall():
            cells = json.loads(earlier) | cells
        query = (
            "INSERT OR REPLACE INTO outcomes (at, id, time, label, cells) VALUES (?, ?, ?, ?, ?)"
        )
        self._db.execute(query, [time.time(), id, at, label, json.dumps(cells)])

    def outcomes(self, after: int = 0, since: float = 0.0) -> list[tuple[int, str, Any, str]]:
        """Return the number, id, any time and label of each known outcome after a number."""
        query = "SELECT number, id, NULLIF(time, ''), label FROM outcomes "
        query += "WHERE number > ? AND at >= ? AND label IS NOT NULL ORDER BY number"
        return self._db.execute(query, [after, since]).fetchall()

    def last_outcome(self) -> int:
        """Return the number of the latest outcome."""
        return self._db.execute("SELECT max(number) FROM outcomes").fetchone()[0] or 0

    def outcome_cells(self) -> list[str]:
        """Return each outcome as it was posted."""
        return [one for (one,) in self._db.execute("SELECT cells FROM outcomes ORDER BY number")]

    def add_related(self, table: str, version: str, cells: bytes) -> int:
        """Store rows of a related table, and return the post's number."""
        query = "INSERT INTO related (at, name, version, cells) VALUES (?, ?, ?, ?)"
        return self._db.execute(query, [time.time(), table, version, cells]).lastrowid or 0

    def related(self, after: int = 0) -> list[PostedRows]:
        """Return the posts of related rows after a number, the earliest first."""
        query = "SELECT number, name, version, cells FROM related WHERE number > ? ORDER BY number"
        return [*map(PostedRows._make, self._db.execute(query, [after]))]

    def forget(self, before: float, tables: Sequence[str] = ("batches", "answers")) -> None:
        """Delete what is older than a time, a little at once. Rows that are not logged stay."""
        for table in tables:
            own = "AND is_logged" * (table == "batches")
            oldest = f"SELECT rowid FROM {table} WHERE at < ? {own} LIMIT {ROWS_DELETED_AT_ONCE}"
            while rows := self._db.execute(oldest, [before]).fetchall():
                with self.writing():
                    self._db.executemany(f"DELETE FROM {table} WHERE rowid = ?", rows)
                time.sleep(10 * PAUSE)

    def _prepare(self) -> None:
        if self._db.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
            raise InputError(f"A later release wrote {self._file}. Upgrade Bottomline.")
        self._waiting("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = FULL")
        with self.writing():
            if (version := self._db.execute("PRAGMA user_version").fetchone()[0]) < FORMAT_VERSION:
                for table in TABLES:
                    self._db.execute(f"CREATE TABLE IF NOT EXISTS {table}")
                self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            if not version:
                self._db.execute("CREATE INDEX answers_by_id ON answers (id)")
                self._db.execute("INSERT INTO identity VALUES (?)", [uuid4().hex])
        self._db.execute("PRAGMA busy_timeout = 0")

    def _waiting(self, statement: str) -> None:
        until = time.monotonic() + LONGEST_WAIT
        while True:
            try:
                self._db.execute(statement)
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 255 != sqlite3.SQLITE_BUSY or time.monotonic() > until:
                    raise
                time.sleep(PAUSE)
