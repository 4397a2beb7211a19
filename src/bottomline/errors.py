"""The error that bad input raises, and the wording its messages share."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

# How a message names the first row at fault.
ROW = re.compile(r"(?<!')\brow (\d+)")


class InputError(ValueError):
    """Something the user gave cannot be used. The message names the cause and the fix.

    Examples
    --------
    >>> from bottomline import FraudCost
    >>> FraudCost(interchange_fee=2)
    Traceback (most recent call last):
    bottomline.errors.InputError: `interchange_fee` is 2. Give a share from 0 to 1: 2% is 0.02.
    """


class RowError(InputError):
    """Some rows cannot be used, although the others can.

    ``rows`` are their index labels, and ``status`` is the cause as batch scoring writes it.
    """

    def __init__(self, message: str, rows: Iterable[Any] = (), status: str = "") -> None:
        super().__init__(message)
        self.rows, self.status = rows, status


def listing(values: Iterable[object], most: int = 12) -> str:
    """Quote values for a message, cutting a long list short."""
    quoted = [repr(value) for value in values]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def hint(wrong: object, known: Iterable[object]) -> str:
    """Point from a name that was not found to the one that was probably meant."""
    names = list(known)
    by_spelling = {str(name).casefold(): name for name in names}
    if close := get_close_matches(str(wrong).casefold(), by_spelling, n=1, cutoff=0.7):
        return f"Did you mean {by_spelling[close[0]]!r}?"
    return f"Choose from {listing(names)}." if names else "Remove it."
