"""The checks that a user has switched off, column by column."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, get_args

import pandas as pd

from bottomline.data.frames import Name, as_names
from bottomline.errors import InputError, hint

# What a user says of a column by switching off each check:
#   leak        It is known when a row is decided, however well it predicts the outcome.
#   treatment   It was known before a row got its action.
#   identifier  It is a feature, and no id, personal detail, constant, weight or group.
#   time        It is a feature, and not the time of its row. Its numbers are no dates.
#   money       Its amounts are money, as they are.
#   change      New rows may bring new categories, numbers of any size, or no values at all.
#   stock       It is no stock that has sold out, although the outcome stops at it.
#   rule        Although it is protected, a business rule may read it.
#   zeros       Said of the target: no row with an outcome of zero is missing from the table.
Check = Literal[
    "leak", "treatment", "identifier", "time", "money", "change", "stock", "rule", "zeros"
]
CHECKS: tuple[Check, ...] = get_args(Check)

# A name alone switches off every check of that column. Policies store these as they are.
Confirmed = tuple[Name | tuple[Name, Check], ...]


def read_confirmed(given: Any) -> Confirmed:
    """Read the argument ``confirmed``: names, a dict of each column's checks, or a list of both.

    Examples
    --------
    >>> read_confirmed(["age", {"balance": ["leak", "change"]}])
    ('age', ('balance', 'leak'), ('balance', 'change'))
    """
    if given is None:
        return ()
    is_list = pd.api.types.is_list_like(given) and not isinstance(given, Mapping)
    return tuple(entry for one in (given if is_list else [given]) for entry in _entries(one))


def trusted(confirmed: Confirmed, check: Check | None = None) -> list[Name]:
    """Return the columns for which a check is switched off or, by default, for which any is."""
    pairs = (one if isinstance(one, tuple) else (one, check) for one in confirmed)
    of_columns = ((name, its) for name, its in pairs if its != "zeros")
    return [*dict.fromkeys(name for name, its in of_columns if check in (None, its))]


def is_confirmed(confirmed: Confirmed, check: Check) -> bool:
    """Say whether any entry names a check. This is for the target, which may have no name."""
    return any(isinstance(one, tuple) and one[1] == check for one in confirmed)


def confirming(names: Iterable[Any], check: Check) -> str:
    """Return the words in which a message advises to switch off a check of some columns."""
    entries = {name: [check] for name in as_names(names)}
    return f"add {entries} to `confirmed`"


def _entries(given: Any) -> Iterator[Name | tuple[Name, Check]]:
    if isinstance(given, tuple | list) and len(given) == 2:  # An entry that was read before.
        given = {given[0]: given[1]}
    if not isinstance(given, Mapping):
        yield from as_names(given)
        return
    for name, checks in zip(as_names(given), given.values(), strict=True):
        for check in checks if pd.api.types.is_list_like(checks) else [checks]:
            if check not in CHECKS:
                raise InputError(
                    f"`confirmed` gives {name!r} the check {check!r}, and there is no such check. "
                    + hint(check, CHECKS)
                )
            yield name, check
