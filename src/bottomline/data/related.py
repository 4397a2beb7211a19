"""What the user declares of the tables that are related to the one that is decided."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

from bottomline.data.confirmed import read_confirmed
from bottomline.data.frames import Name, as_names
from bottomline.errors import InputError, hint, listing


@dataclass(frozen=True)
class Related:
    """How another table belongs to the rows that are decided.

    A table with a ``time`` holds events, which become features as they stood strictly before each
    decision. A table without one is a look-up, which has one row for each key.

    Parameters
    ----------
    on : column name, list of column names, or dict
        The key, which both tables have. If they call it differently, give ``{name in the parent:
        name in this table}``.
    time : column name, optional
        When each event happened. A table whose parent holds events may name the parent's time.
    delay : float or str, optional
        How long an event takes to arrive in the table, in days or as text such as "12h". If the
        times are numbers, it is in their unit.
    parent : str, optional
        The related table that this one joins. By default it joins the rows that are decided.
    windows : list of float or str, optional
        The lengths of time to sum events over, given as ``delay`` is. By default they are chosen
        from the rows' times, and include all earlier events.
    max_pause : float or str, optional
        How long the table may go without any event before it counts as stale. By default it is
        twice the longest pause in training, and at least two days.
    ignore, text, confirmed : optional
        As in ``BayesSearchCV``, for this table's columns. The checks are "leak" and "change".

    Examples
    --------
    >>> Related(on={"customer": "buyer"}, time="placed_at", delay="1D").key
    ('buyer',)
    """

    on: Name | Sequence[Name] | Mapping[Name, Name]
    time: Name | None = None
    delay: float | str | None = None
    parent: str | None = None
    _: KW_ONLY
    windows: Sequence[float | str] | None = None
    max_pause: float | str | None = None
    ignore: Collection[Name] | None = None
    text: Collection[Name] | None = None
    confirmed: Collection[Name] | Mapping[Name, Any] | None = None

    def __post_init__(self) -> None:
        if not self.key or not all(isinstance(one, str | int) for one in (*self.key, *self.link)):
            raise InputError(f"`on` is {self.on!r}. Name the column that joins the two tables.")
        if not isinstance(self.time, str | int | None):
            raise InputError(f"A table's time is {self.time!r}. Name one column.")
        for setting in ("delay", "windows", "max_pause") if self.time is None else ():
            if getattr(self, setting):
                raise InputError(f"Only events have {setting!r}. Name the table's time as well.")
        read_confirmed(self.confirmed)

    @property
    def link(self) -> tuple[Name, ...]:
        """The key's columns in the parent."""
        return as_names(self.on)

    @property
    def key(self) -> tuple[Name, ...]:
        """The key's columns in this table."""
        return as_names(self.on.values() if isinstance(self.on, Mapping) else self.on)


def read_related(given: Any) -> dict[str, Related]:
    """Read the argument ``related``, whose tables may be dicts. Each parent then comes first."""
    if not isinstance(given := given or {}, Mapping) or not all(map(_is_name, given)):
        raise InputError(
            "`related` must give each table a name: {'orders': Related(on='customer', time='at')}."
        )
    tables, ordered = {name: _one(name, one) for name, one in given.items()}, dict[str, Related]()
    for name, one in tables.items():
        if one.parent is not None and one.parent not in tables:
            raise InputError(
                f"The parent of {name!r} is {one.parent!r}, which is no related table. Leave it "
                f"out to join the rows that are decided. {hint(one.parent, tables.keys() - {name})}"
            )
    while waiting := sorted(tables.keys() - ordered):
        ready = [name for name in waiting if tables[name].parent in (None, *ordered)]
        if not ready:
            raise InputError(f"The parents of {waiting[0]!r} lead in a circle. Remove one of them.")
        ordered |= {name: tables[name] for name in ready}
    return ordered


def check_given(tables: Any, names: Collection[str]) -> Mapping[str, Any]:
    """Return the argument ``tables``, unless it lacks one of the ``names``."""
    if not isinstance(tables := {} if tables is None else tables, Mapping):
        raise InputError("`tables` must be a dict of each related table by its name.")
    for name in (name for name in names if tables.get(name) is None):
        others = [one for one in tables if one not in names]
        given = f" The given ones include {listing(others)}." if others else ""
        raise InputError(
            f"The related table {name!r} is missing. Pass it as tables={{{name!r}: ...}}.{given}"
        )
    return tables


@contextmanager
def in_table(name: str) -> Iterator[None]:
    """Have an error say which related table it is in, and name that table's own settings."""
    try:
        yield
    except InputError as error:
        message = str(error)
        for setting in ("text", "ignore", "confirmed", "delay", "windows", "max_pause"):
            message = message.replace(f"`{setting}`", f"`related.{name}.{setting}`")
        raise InputError(f"In the table {name!r}: {message}") from error


def _is_name(name: Any) -> bool:
    return isinstance(name, str) and bool(name.strip())


def _one(name: str, given: Any) -> Related:
    if isinstance(given, Related):
        return given
    with in_table(name):
        if not isinstance(given, Mapping) or "on" not in given:
            raise InputError("Say how it is joined, as in Related(on='customer').")
        known = [one.name for one in fields(Related)]
        for key in given.keys() - known:
            raise InputError(f"There is no setting {key!r}. {hint(key, known)}")
        return Related(**given)
