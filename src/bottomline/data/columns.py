"""What the user declares of a table's columns. Python's arguments and YAML both become this."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.column_schema import ColumnSchema
from bottomline.data.confirmed import Check, Confirmed, read_confirmed, trusted
from bottomline.data.frames import (
    Floats,
    Name,
    amounts,
    as_names,
    check_not_rounded,
    column,
    column_hint,
    is_real,
)
from bottomline.data.free_text import ROWS_LOOKED_AT
from bottomline.data.labels import Label
from bottomline.data.protected import Protected, read_protected
from bottomline.data.related import Related, read_related
from bottomline.data.roles import Roles
from bottomline.data.schema import Schema
from bottomline.data.treatment import PROPENSITY
from bottomline.errors import InputError

# The fields that are also arguments of ``BayesSearchCV``. The others are only a table's, as in
# Python the target, the weights and the groups are passed beside ``X``.
ARGUMENTS = ["positive", "id", "time", "entities", "ignore", "known_after", "protected"]
ARGUMENTS += ["confirmed", "text", "decimal", "day_first", "treatment", "propensity"]
ARGUMENTS += ["duration", "horizon", "censored", "related"]
# The column of a sample that says how many of its table's rows each row stands for.
STANDS_FOR = "(rows that it stands for)"


@dataclass(frozen=True)
class Columns:
    """The columns' roles, types and formats, under the names of their arguments and keys."""

    target: Name | None = None
    positive: Label | None = None
    weight: Name | None = None
    group: Name | None = None
    id: Name | None = None
    time: Name | None = None
    entities: tuple[Name, ...] = ()
    ignore: tuple[Name, ...] = ()
    known_after: tuple[Name, ...] = ()
    protected: Protected = field(default_factory=dict)
    confirmed: Confirmed = ()
    text: tuple[Name, ...] = ()
    dates: tuple[Name, ...] = ()
    decimal: str | None = None
    day_first: bool | None = None
    treatment: Name | None = None
    propensity: Any = None
    duration: Name | None = None
    horizon: float | None = None
    censored: Name | None = None
    related: Mapping[str, Related] = field(default_factory=dict)

    @classmethod
    def of(cls, **given: Any) -> Self:
        """Read the fields as a user gives them, such as one name in place of a list."""
        for role in ("id", "time"):
            given[role] = next(iter(as_names(given.get(role))), None)
        for role in ("entities", "ignore", "known_after", "text", "dates"):
            given[role] = tuple(dict.fromkeys(as_names(given.get(role))))
        given["protected"] = read_protected(given.get("protected"))
        given["confirmed"] = read_confirmed(given.get("confirmed"))
        given["related"] = read_related(given.get("related"))
        return cls(**given)

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"`decimal` is {self.decimal!r}. Give '.' or ','.")
        if self.day_first not in (None, True, False):
            raise InputError(f"`day_first` is {self.day_first!r}. Give True or False.")
        for role in ("treatment", "duration", "censored"):
            if not isinstance(given := getattr(self, role), str | Integral | None):
                raise InputError(f"`{role}` is a {type(given).__name__}. Give a column's name.")
        if (self.duration is None) != (self.horizon is None):
            raise InputError(
                "`duration` and `horizon` go together. Name the column of each row's age, and give "
                "the age at which its outcome counts."
            )
        if self.horizon is not None and not (is_real(self.horizon) and 0 < self.horizon < math.inf):
            raise InputError(
                f"`horizon` is {self.horizon!r}. Give a number above 0, in the unit of `duration`."
            )

    @property
    def formats(self) -> dict[str, str | None]:
        """How numbers and dates are written, as far as the user has said."""
        first = None if self.day_first is None else ("month", "day")[self.day_first]
        return {"number": self.decimal, "date": first}

    @property
    def links(self) -> tuple[Name, ...]:
        """The columns that join related tables."""
        joined = (one for one in self.related.values() if one.parent is None)
        return tuple(dict.fromkeys(name for one in joined for name in one.link))

    def keys_in(self, cells: pd.DataFrame) -> tuple[Name, ...]:
        """Return those of the ``links`` that are ids, and no dates."""
        named = [name for name in self.links if name in cells and name != self.time]
        some = cells[named].iloc[:: len(cells) // ROWS_LOOKED_AT + 1]
        return tuple(n for n in named if ColumnSchema.infer(n, some[n], plain=True).kind != "date")

    def arguments(self) -> dict[str, Any]:
        """Return the keyword arguments that declare the same to ``BayesSearchCV``."""
        return {name: getattr(self, name) for name in ARGUMENTS}

    def trusted(self, check: Check | None = None) -> list[Name]:
        """Return the columns for which a check is switched off or, by default, for which any is."""
        return trusted(self.confirmed, check)

    def ignoring(self, names: Iterable[Name]) -> Self:
        """Return the declaration with more columns that no model sees."""
        return replace(self, ignore=tuple(dict.fromkeys([*self.ignore, *names])))

    def later(self, names: Iterable[Any] = ()) -> list[Name]:
        """Return the columns that a row lacks when it is decided, with any logged in ``names``."""
        is_experiment = self.treatment is not None
        logged = [name for name in names if is_experiment and str(name).startswith(PROPENSITY)]
        logged += [name for name in names if name == self.censored]  # It may be a formula instead.
        named = [*as_names(self.treatment), *as_names(self.duration), *self._propensities]
        return [*self.known_after, *named, *logged]

    def unseen(self, names: Iterable[Any] = ()) -> list[Name]:
        """Return the columns, other than the target, that no model sees. See ``later``."""
        found = [self.id, self.weight, self.group, *self.ignore, *self.protected]
        found += self.later(names)
        return [name for name in dict.fromkeys(found) if name is not None and name != self.target]

    def known(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the columns that a decision may depend on."""
        return rows.drop(columns=[self.target, *self.later(rows), *self.protected], errors="ignore")

    def separate(self, table: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series, Floats | None]:
        """Return a table without its target, the target, and the weights if there are any."""
        target = column(table, self.target, "`target`")
        weights = amounts(column(table, self.weight, "`weight`")) if self.weight else None
        X = table.drop(columns=[self.target, STANDS_FOR], errors="ignore")
        return X, target, sampling_weights(table, weights)

    def for_fit(self, table: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series, Floats | None, Any]:
        """Return what ``separate`` does, and then the groups if there are any."""
        X, y, weights = self.separate(table)
        return X, y, weights, X[self.group] if self.group else None

    def roles(self, X: pd.DataFrame) -> Roles:
        """Check the declaration on a table without its target, and say what it hides there."""
        self._check_names(X)
        self._check_conflicts()
        for name in (*as_names(self.id), *self.entities, *self.links):
            check_not_rounded(X[name])
        named = {name: getattr(self, name) for name in ("id", "group", "time", "entities")}
        return Roles(
            tuple(self.unseen()), self.confirmed, **named, keys=self.keys_in(X)
        ).hiding_entities(X)

    def parse(
        self,
        cells: pd.DataFrame,
        amounts: Collection[Name],
        unused: Collection[Name],
        verbatim: Collection[Name] = (),
    ) -> tuple[Schema, pd.DataFrame]:
        """Learn a table's schema and parse it, as ``Schema.infer``. No ``amounts`` are dates."""
        return Schema.infer(
            cells,
            self.formats,
            text={*self.text, *self.entities, *{*self.keys_in(cells)}.difference(amounts)},
            verbatim=verbatim,
            plain={*amounts, *self.trusted("time")},
            dates=self.dates,
            unused=unused,
        )

    @property
    def _propensities(self) -> list[str]:
        given = self.propensity
        stated = given.values() if isinstance(given, Mapping) else [given]
        return [name for name in stated if isinstance(name, str)]

    def _check_names(self, X: pd.DataFrame) -> None:
        if odd := [name for name in X.columns if not isinstance(name, str | int)]:
            raise InputError(f"A column is named {odd[0]!r}. Name it with text or a whole number.")
        roles = ("id", "group", "time", "entities", "known_after", "protected", "treatment")
        named = {role: as_names(getattr(self, role)) for role in (*roles, "duration")}
        named |= {"propensity": (*self._propensities,), "confirmed": (*self.trusted(),)}
        for table, one in self.related.items():
            for name in (name for name in one.link if one.parent is None and name not in X):
                raise InputError(
                    f"The table {table!r} joins on {name!r}, which the decided rows lack. Name its "
                    f"`parent`, or write `on` as {{their column: {name!r}}}. {column_hint(X, name)}"
                )
        for role in ("weight", "text", "ignore"):
            named[role] = tuple(one for one in as_names(getattr(self, role)) if one != self.target)
        for role, names in named.items():
            for name in names:
                column(X, name, f"`{role}`")

    def _check_conflicts(self) -> None:
        for role in ("time", "entities", "treatment"):
            if both := [name for name in as_names(getattr(self, role)) if name in self.protected]:
                raise InputError(f"{both[0]!r} is `protected`, so take it out of `{role}`.")
        for role, names in {"protected": self.protected, "known_after": self.known_after}.items():
            if both := [name for name in self.links if name in names]:
                raise InputError(f"{both[0]!r} is in `{role}`, so it cannot join a related table.")
        if self.entities and self.time in (None, *self.entities):
            raise InputError(
                "`entities` need the order of the rows. Name another column in `time`."
            )
        if late := [name for name in self.entities if name in self.known_after]:
            raise InputError(f"{late[0]!r} is in `known_after`, so take it out of `entities`.")


def sampling_weights(rows: pd.DataFrame, own: Floats | None) -> Floats | None:
    """Return some rows' ``own`` weights, times how many rows each stands for if it was sampled."""
    if STANDS_FOR not in rows:
        return own
    return np.asarray(rows[STANDS_FOR].fillna(1).to_numpy() * (1.0 if own is None else own))
