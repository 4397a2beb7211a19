"""Writing a scoring run's decisions to a SQL table, in one transaction and only once."""

import re
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from tempfile import TemporaryFile
from typing import Any
from uuid import uuid4
from zlib import crc32

import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from bottomline.data.files import short_digest
from bottomline.data.frames import TEXT
from bottomline.deploy.decision_log import DecisionLog, as_ids
from bottomline.errors import InputError, hint, listing

IF_EXISTS = "append", "fail", "replace", "delete_rows"
# The last two have no effect, but entries that were written for pandas often have them.
SAVE_ARGS = "if_exists", "schema", "chunksize", "method", "index"
ROWS_PER_INSERT = 10_000
SQLITE_TIMEOUT_SECONDS = 600
# Some databases index only text of a bounded length.
RUN_COLUMNS = dict.fromkeys(("run", "input", "digest"), sa.String(64))
TYPES: dict[str, Any] = {"b": sa.Boolean(), "f": sa.Double()} | dict.fromkeys("iu", sa.BigInteger())


class DecisionTable:
    """One run's writer for the table that a ``pandas.SQLTableDataset``'s ``entry`` names.

    The chunks wait in a temporary file, so the table is locked only while they are inserted.
    """

    def __init__(self, entry: dict[str, Any]) -> None:
        options = entry.get("save_args") or {}
        self._name, self._schema = entry["table_name"], options.get("schema")
        self._if_exists = options.get("if_exists", "append")
        self._chunksize = options.get("chunksize") or ROWS_PER_INSERT
        for key in (key for key in options if key not in SAVE_ARGS):
            raise InputError(f"`decisions` cannot use `save_args.{key}`. {hint(key, SAVE_ARGS)}")
        if self._if_exists not in IF_EXISTS:
            advice = hint(self._if_exists, IF_EXISTS)
            raise InputError(f"`save_args.if_exists` cannot be {self._if_exists!r}. {advice}")
        self._engine = _engine_of(**entry["credentials"])
        self._types: dict[str, Any] = {}
        self._writer: Any = None
        self._hash = sha256()
        self._file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)  # A run that fails never comes back to it.

    def add(self, chunk: pd.DataFrame) -> None:
        """Keep a chunk until ``writing``."""
        if "id" in chunk and chunk["id"].dtype != TEXT:
            chunk = chunk.assign(id=as_ids(chunk["id"]))
        chunk = chunk.astype({k: TEXT for k, one in chunk.dtypes.items() if one.kind not in TYPES})
        rows = pa.Table.from_pandas(chunk, preserve_index=False, nthreads=1)
        if not self._types:
            self._types = {k: TYPES.get(one.kind, sa.Text()) for k, one in chunk.dtypes.items()}
            self._hash.update(repr([*chunk]).encode())
            self._writer = pa.ipc.new_stream(self._file, rows.schema)
        self._writer.write_table(rows, self._chunksize)
        # An estimate's last digits may differ between machines, and a file may be renamed.
        estimates = chunk.select_dtypes("floating").columns.drop("decision", errors="ignore")
        decided = chunk.drop(columns=[*estimates, "file"], errors="ignore")
        self._hash.update(pd.util.hash_pandas_object(decided, index=False).to_numpy().tobytes())

    @contextmanager
    def writing(self, run: str, input: str, log: DecisionLog | None) -> Iterator[dict[str, str]]:
        """Give the table's ``name`` and the ``run`` on the rows, and commit after the block.

        That is an earlier run if the table's latest decisions for this ``input`` are the same.
        """
        self._writer.close()
        stamp = {"run": run, "input": input, "digest": short_digest(self._hash.digest())}
        try:
            with self._engine.begin() as connection:
                _lock(connection, self._name)
                name = ".".join(filter(None, [self._schema, self._name]))
                yield {"name": name, "run": self._write(connection, stamp, log)}
        except sa.exc.SQLAlchemyError as error:  # Its text and its causes quote rows.
            raise InputError(
                f"The decisions cannot be written to the table {self._name!r}: "
                f"{self._cause(error)}. Correct the database or the catalog, and score again."
            ) from None
        finally:
            self._engine.dispose()
            self._file.close()

    def _write(self, db: sa.Connection, stamp: dict[str, str], log: DecisionLog | None) -> str:
        table, inspector = self._table(), sa.inspect(db)
        stored = pd.Series({name: self._stored_as(name) for name in self._types})
        if alike := [*stored.index[stored.duplicated(keep=False)]]:
            raise InputError(
                f"The database cannot tell the columns {listing(alike)} apart. Give the actions "
                "or the labels shorter names that differ in more than case."
            )
        found: dict[str, Any] = {}
        if inspector.has_table(self._name, self._schema):
            columns = inspector.get_columns(self._name, self._schema)
            found = {self._stored_as(one["name"]): one["type"] for one in columns}
        if found and self._if_exists == "replace":
            table.drop(db)
            found = {}
        elif found and self._if_exists == "delete_rows":
            db.execute(table.delete())
        if found.keys() >= stamp.keys() and (earlier := _written_by(db, table, stamp, log)):
            return earlier
        if not found:
            table.create(db)
        elif self._if_exists == "fail":
            raise InputError(
                f"The table {self._name!r} already exists. To add to it, remove `if_exists: fail`."
            )
        else:
            self._add_columns(db, table, found)
        if "input" not in found:  # A table that was renamed keeps its index's name.
            sa.Index(f"ix_input_run_{uuid4().hex[:12]}", table.c.input, table.c.run).create(db)
        self._insert(db, stamp, found)
        return stamp["run"]

    def _table(self, *, is_typed: bool = True) -> sa.Table:
        """Describe the table. A name may have any characters, so parameters go by position."""
        columns = (
            sa.Column(
                name, kind if is_typed else None, key=name if name in RUN_COLUMNS else f"c{n}"
            )
            for n, (name, kind) in enumerate((self._types | RUN_COLUMNS).items())
        )
        return sa.Table(self._name, sa.MetaData(), *columns, schema=self._schema)

    def _stored_as(self, column: str) -> str:
        """Return what tells a column from others: PostgreSQL cuts names, and most ignore case."""
        dialect = self._engine.dialect
        if dialect.name != "postgresql":
            return column.lower()
        return column.encode()[: dialect.max_identifier_length].decode(errors="ignore")

    def _add_columns(self, db: sa.Connection, table: sa.Table, found: dict[str, Any]) -> None:
        if "decision" not in found:
            raise InputError(
                f"The table {self._name!r} has no column 'decision', so it may hold other data. "
                "Add that column, or give another `table_name`."
            )
        missing = [one for one in table.c if self._stored_as(one.name) not in found]
        name = db.dialect.identifier_preparer.format_table(table)
        try:
            for column in missing:
                definition = sa.schema.CreateColumn(column).compile(db)
                db.exec_driver_sql(f"ALTER TABLE {name} ADD {definition}")
        except sa.exc.DBAPIError as error:
            raise InputError(
                f"The table {self._name!r} lacks {listing(one.name for one in missing)}, which "
                f"cannot be added: {self._cause(error)}. Add them, or give another `table_name`."
            ) from None

    def _insert(self, db: sa.Connection, stamp: dict[str, str], found: dict[str, Any]) -> None:
        table = self._table(is_typed=False)  # The database converts to a user's own types.
        self._file.seek(0)
        for rows in filter(len, pa.ipc.open_stream(self._file)):
            for name, values in zip(self._types, rows.columns, strict=True):
                if not _fits(values, kind := found.get(self._stored_as(name))):
                    raise InputError(
                        f"The column {name!r} of the table {self._name!r} is {kind}, which would "
                        f"change its values. Make it {self._types[name]}, or give another "
                        "`table_name`."
                    )
            keys = table.c.keys()[: rows.num_columns]
            cells = (one.to_pylist() for one in rows.columns)
            lines = [dict(zip(keys, one, strict=True), **stamp) for one in zip(*cells, strict=True)]
            db.execute(table.insert(), lines)

    def _cause(self, error: sa.exc.SQLAlchemyError) -> str:
        """Return the first line of the database's message, without any value or password."""
        line = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
        if isinstance(error, sa.exc.DataError):
            line = re.sub(r'".*', "...", line)
        if isinstance(error, sa.exc.DataError | sa.exc.IntegrityError):
            line = re.sub(r"'.*", "...", line)
        password = self._engine.url.password
        return (line.replace(password, "***") if password else line).removesuffix(".")


def _engine_of(con: str, **options: Any) -> sa.Engine:
    try:
        url = sa.make_url(con)
    except (sa.exc.ArgumentError, ValueError):  # The message may quote the password.
        url = None
    if url is None or "@" in (url.host or ""):
        raise InputError(
            "The `con` of the credentials for `decisions` is not a database's address. Write it as "
            "in postgresql+psycopg://user:password@host/name, with %40 for an @ in the password."
        )
    options.pop("isolation_level", None)  # AUTOCOMMIT would keep the rows before an error.
    if url.get_backend_name() == "postgresql":  # After the lock, it must see the latest rows.
        options["isolation_level"] = "READ COMMITTED"
    if url.get_backend_name() == "sqlite":
        url = url.update_query_dict({"timeout": str(SQLITE_TIMEOUT_SECONDS), **url.query})
        options["paramstyle"] = "named"  # Otherwise, %(x)s in a name is taken for a parameter.
    try:
        return sa.create_engine(url, **options | {"hide_parameters": True})
    except (ImportError, sa.exc.NoSuchModuleError) as error:
        raise InputError(
            f"There is no driver for {url.drivername}: {error}. Install it, or name another in "
            "`con`, as in postgresql+psycopg://."
        ) from None


def _lock(db: sa.Connection, table: str) -> None:
    """Make other runs wait until this transaction ends, even if the table does not exist yet."""
    if db.dialect.name == "sqlite":  # The driver would begin only after any CREATE or DROP.
        db.exec_driver_sql("BEGIN IMMEDIATE")
    elif db.dialect.name == "postgresql":
        db.execute(sa.select(sa.func.pg_advisory_xact_lock(crc32(table.encode()))))


def _written_by(
    db: sa.Connection, table: sa.Table, stamp: dict[str, str], log: DecisionLog | None
) -> str | None:
    """Return the run on the input's latest rows, if they are these decisions."""
    is_of_input = table.c.input == stamp["input"]
    query = sa.select(table.c.run, table.c.digest).where(is_of_input)
    latest = db.execute(query.order_by(table.c.run.desc()).limit(1)).first()
    if latest is None or latest.digest != stamp["digest"]:
        return None
    logged = {one.name for one in log.runs()} if log else set()
    if latest.run in logged or stamp["run"] not in logged:
        return latest.run
    # A run that fails after its commit is removed from the log, so this one takes its place.
    db.execute(table.update().where(is_of_input, table.c.run == latest.run), {"run": stamp["run"]})
    return stamp["run"]


def _fits(values: pa.Array, kind: Any) -> bool:
    """Say whether a column keeps these values, where one of numbers would make 7 of "007"."""
    is_whole = isinstance(kind, sa.Integer)
    if not (is_whole or isinstance(kind, sa.Numeric | sa.Float)):
        return True
    if pa.types.is_floating(values.type) and not is_whole:
        return True
    try:
        numbers = values.cast(pa.int64())
        if isinstance(kind, sa.Float):
            numbers.cast(pa.float32() if isinstance(kind, sa.REAL) else pa.float64())
    except pa.ArrowInvalid:
        return False
    return numbers.cast(values.type, safe=False).equals(values)
