"""One input column: its type, format, unit and categories, and whether a model can use it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from bottomline.data import dates, numerals
from bottomline.data.frames import TEXT, Name, is_missing, numbers
from bottomline.data.free_text import is_free_text, is_personal
from bottomline.data.spelling import NA_WORDS, Categories, count_spellings, text_key
from bottomline.data.zones import zone_of

# Columns of any other type, such as intervals or lists, are passed on as they come.
Kind = Literal["number", "boolean", "date", "duration", "text", "other"]

KINDS: dict[str, Kind] = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal"], "number"),
    **dict.fromkeys(["datetime64", "datetime", "date", "period"], "date"),
    **dict.fromkeys(["timedelta64", "timedelta"], "duration"),
    **dict.fromkeys(["string", "empty"], "text"),
    "boolean": "boolean",
}
# Among numbers or dates, these are missing values.
NO_VALUE = [*NA_WORDS, "", "nat", "?", "."]
# A category must recur to be stored, so that a policy never lists identifiers.
MIN_ROWS_PER_CATEGORY, MAX_CATEGORIES = 2, 1_000
# Categories with fewer rows on average, such as customers, keep getting new ones.
ROWS_PER_USUAL_CATEGORY = 10
# With fewer rows, values can all differ by chance.
MIN_ROWS_FOR_IDENTIFIER = 50
NEARLY_ALL = 0.95
# Whole numbers that all differ, and fill this share of their range, were handed out in turn.
DENSE = 0.25
# The quantiles of a column's sizes by which a change of its unit is found.
SIZE_LEVELS = (0.001, 0.5, 0.999)


@dataclass(frozen=True)
class ColumnSchema:
    """How one column is read, and what its values looked like in training.

    Attributes
    ----------
    format : str, optional
        The decimal mark of numbers, or the part that comes first in dates, if they were text.
    unit : str, optional
        The currency or the percent sign that numbers were written with.
    scale : float, optional
        The 99th percentile of the numbers' sizes.
    sizes : tuple of float
        The ``SIZE_LEVELS`` of those sizes, if new rows should have the same unit.
    sign : int
        The sign that nearly all of the numbers but zero had, or else 0.
    zone : str, optional
        The time zone of dates, as ``zones`` describes.
    categories : tuple of str
        The values that recur, as training spelled them.
    missing_as : str, optional
        A category such as ``None``, which pandas reads as missing, and so stands for that too.
    complete : bool
        Whether no value was missing.
    closed : bool
        Whether most values of new rows should be among the ``categories``.
    case : {"unified", "verbatim", "lower"}
        Verbatim text goes to a user's own encoder, so only new spellings of it are changed.
        Lower-case categories do not say how training spelled them.
    """

    name: Name
    kind: Kind
    format: str | None = None
    unit: str | None = None
    scale: float | None = None
    categories: tuple[str, ...] = ()
    missing_as: str | None = None
    complete: bool = False
    closed: bool = False
    case: Literal["unified", "verbatim", "lower"] = "unified"
    zone: str | None = None
    sizes: tuple[float, ...] = ()
    sign: int = 0

    @classmethod
    def infer(
        cls, name: Name, values: pd.Series, *, verbatim: bool = False, plain: bool = False
    ) -> Self:
        """Decide a column's kind.

        ``verbatim`` text stays text, and ``plain`` numbers are never taken for dates.
        """
        kind = kind_of(values)
        if verbatim:
            mixed = kind == "text" and pd.api.types.infer_dtype(values).startswith("mixed")
            return cls(name, "other" if mixed else kind, case="verbatim")
        if kind == "text":
            kind = _kind_of_text(values)
        if kind == "number" and not plain and dates.are_compact(values):
            return cls(name, "date")
        if kind != "date":
            return cls(name, kind)
        is_text = kind_of(values) == "text"
        zone = dates.zone_of_text(distinct_text(values)[1]) if is_text else zone_of(values)
        return cls(name, kind, zone=zone)

    def describing(self, values: pd.Series) -> Self:
        """Return the schema with what the parsed training ``values`` show."""
        if self.kind == "text":
            return self._with_categories(values)
        described = replace(self, complete=bool(values.notna().all()))
        if self.kind != "number":
            return described
        found = numbers(values)
        if not (found := found[np.isfinite(found) & (found != 0)]).size:
            return replace(described, scale=0.0)
        sizes, sign = np.abs(found), int(np.sign(np.median(found)))
        sign *= bool(np.mean(found * sign > 0) >= NEARLY_ALL)
        scale, *usual = (float(f"{one:.3g}") for one in np.quantile(sizes, [0.99, *SIZE_LEVELS]))
        return replace(described, scale=scale, sizes=tuple(usual), sign=sign)

    def respell(self, text: str) -> str | None:
        """Return a value as training spelled it, or None if it is missing."""
        if not self.categories and not self.missing_as:
            return text if self.case == "verbatim" else text.strip() or None
        known = self.known.find(text)
        if self.case == "verbatim":
            return known or text
        if known is not None:
            return text.strip() if self.case == "lower" and known == text.strip().lower() else known
        return self.missing_as if text_key(text) in {"", *NA_WORDS} else text.strip()

    @cached_property
    def known(self) -> Categories:
        """The categories, to look values up in."""
        return Categories(self.categories)

    def _with_categories(self, values: pd.Series) -> Self:
        if is_free_text(values) or is_personal(values):  # No such value may be stored.
            return replace(self, complete=not is_missing(values).any())
        missing, verbatim = is_missing(values), self.case == "verbatim"
        text = values[~missing].astype(TEXT)
        counts = text.value_counts() if verbatim else count_spellings(text.str.strip())
        kept = counts[(counts >= MIN_ROWS_PER_CATEGORY) | (len(counts) == 2)][:MAX_CATEGORIES]
        na_words = [one for one in kept.index if text_key(one) in NA_WORDS]
        ambiguous = verbatim and (missing.any() or len(na_words) > 1)
        return replace(
            self,
            categories=tuple(kept.index),
            missing_as=na_words[0] if na_words and not ambiguous else None,
            complete=not missing.any() and not na_words,
            closed=bool(kept.sum() >= max(0.9 * len(text), ROWS_PER_USUAL_CATEGORY * len(kept), 1)),
        )


def kind_of(values: pd.Series) -> Kind:
    """Return the kind of a column's values as they are, without parsing any text."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return "text" if kind_of(values.cat.categories.to_series()) == "text" else "other"
    found = pd.api.types.infer_dtype(values, skipna=True)
    if found.startswith("mixed") and found not in KINDS:
        scalars = all(isinstance(one, str | int | float) for one in values.dropna().head(100))
        return "text" if scalars else "other"
    return KINDS.get(found, "other")


def distinct_text(values: pd.Series) -> tuple[Any, pd.Series]:
    """Return each row's place among the spellings of a column's numbers or dates, or -1."""
    codes, found = values.astype(TEXT).array.factorize()
    spellings = pd.Series(found, dtype=TEXT)
    # Excel's accounting format writes zero as a dash with spaces after it.
    spellings = spellings.str.replace(r"^\s*-\s+$", "0", regex=True).str.strip()
    filled = ~spellings.str.lower().isin(NO_VALUE).to_numpy()
    if filled.all():
        return codes, spellings
    places = np.append(np.where(filled, filled.cumsum() - 1, -1), -1)
    return places[codes], spellings[filled].reset_index(drop=True)


def _kind_of_text(values: pd.Series) -> Kind:
    if (plain := numerals.plain_readings(values)) and not np.isnan(plain[0]).all():
        return "number"
    codes, spellings = distinct_text(values)
    rows = pd.Series(np.bincount(codes + 1, minlength=len(spellings) + 1)[1:])
    filled = spellings != "-"
    spellings, rows = spellings[filled], rows[filled]
    if spellings.empty:
        return "number" if is_missing(values).all() else "text"
    if len(spellings) <= 6 and spellings.str.lower().isin(["true", "false"]).all():
        return "boolean"
    if numerals.are_codes(spellings):
        return "text"
    if numerals.are_plain(spellings):
        # Whole numbers in a pandas Categorical were made categories on purpose.
        whole = values.dtype == "category" and spellings.str.fullmatch(r"-?\d+").all()
        return "text" if whole else "number"
    if dates.look_like_dates(spellings):
        return "date"
    return "number" if numerals.look_like_numbers(spellings, rows) else "text"


def is_identifier(values: pd.Series) -> bool:
    """Say whether a column names its rows: text that hardly repeats, or a serial number."""
    if len(values) < MIN_ROWS_FOR_IDENTIFIER or (kind := kind_of(values)) not in ("text", "number"):
        return False
    if kind == "text":
        return bool(values.astype(TEXT).nunique() >= NEARLY_ALL * len(values))
    found = numbers(values)
    if len(found := found[np.isfinite(found)]) < NEARLY_ALL * len(values):
        return False
    is_dense = len(found) >= DENSE * (np.ptp(found) + 1) and (np.trunc(found) == found).all()
    return bool(is_dense and values.dropna().is_unique)


def is_constant(values: pd.Series) -> bool:
    """Say whether a column is the same in every row, missing values included."""
    dtype = values.dtype if values.dtype.kind in "biuf" else TEXT
    # Most columns show in their first rows that they are not.
    return all(len(part.astype(dtype).unique()) == 1 for part in (values.iloc[:100], values))
