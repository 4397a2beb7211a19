"""How figures are written."""

from collections.abc import Callable, Iterable
from typing import Any

NOT_APPLICABLE = "n/a"


def money(value: float | None, currency: str | None = None) -> str:
    """Write a sum to the cent, or to three digits if that would hide it.

    Examples
    --------
    >>> money(-1234.5, "$"), money(1234.5, "CHF"), money(0.01234)
    ('-$1,234.50', '1,234.50 CHF', '0.0123')
    """
    if value is None:
        return NOT_APPLICABLE
    size = abs(value) if abs(value) > 1e-9 else 0.0  # What is left of two equal sums.
    digits = f"{size:.3g}" if 0 < size < 0.1 else f"{size:,.2f}"
    return in_currency(digits, currency, negative=bool(size) and value < 0)


def in_currency(digits: str, currency: str | None, *, negative: bool) -> str:
    """Put a symbol before the digits, or a word after them."""
    sign = "-" if negative else ""
    if currency and currency.isalpha():
        return f"{sign}{digits} {currency}"
    return f"{sign}{currency or ''}{digits}"


def number(value: Any) -> str:
    """Write a count, a score or a setting."""
    if isinstance(value, float):
        return money(value) if abs(value) >= 1000 else f"{round(value, 14) + 0.0:.4g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return NOT_APPLICABLE if value is None else str(value)


def shown_savings(savings: float | None) -> float | None:
    """Leave out savings of more than the whole cost, which a baseline near zero can make huge."""
    return savings if savings is not None and savings <= 1 else None


def count(value: float) -> str:
    """Write a number of rows, which weights can make a fraction."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def rows(value: float, kind: str = "") -> str:
    """Write a number of rows, with the word."""
    return " ".join(filter(None, [count(value), kind, "row" if value == 1 else "rows"]))


def percent(value: float | None, digits: int = 1) -> str:
    """Write a share. One that is nearly none or nearly all gets the digits that show it."""
    if value is None:
        return NOT_APPLICABLE
    while digits < 4 and 1e-12 < min(abs(value), abs(1 - value)) < 0.005 / 10**digits:
        digits += 1
    return f"{round(value, 12) + 0.0:,.{digits}%}"


def change(value: float) -> str:
    """Write by what share something moves."""
    nearly_whole = 0 < min(abs(value), abs(value + 1)) < 0.01
    return f"{value:+,.{int(nearly_whole)}%}"


def ratio(value: float | None) -> str:
    """Write an impact ratio. It is rounded down, so that one below a limit never reads as it."""
    return NOT_APPLICABLE if value is None else f"{int(value * 100 + 1e-9) / 100:.2f}"


def span(bounds: Iterable[float] | None, write: Callable[[float], str]) -> str:
    """Write an interval, or nothing if there is none."""
    return " to ".join(map(write, bounds or ()))


def series(words: list[str]) -> str:
    """Join words with commas, and the last with "and"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def capitalized(words: str) -> str:
    """Begin with a capital, and leave the other letters as they are."""
    return words[:1].upper() + words[1:]
