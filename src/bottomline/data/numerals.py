"""Numbers as people write them."""

from typing import Literal

import numpy as np
import pandas as pd

Decimal = Literal[".", ","]

THOUSANDS: dict[Decimal, str] = {".": "[,' \u00a0\u202f\u2019]", ",": "[.' \u00a0\u202f\u2019]"}
SPACE = "[ \u00a0\u202f]*"
CODES = "USD EUR GBP CHF CAD AUD NZD JPY CNY INR BRL MXN ZAR SEK NOK DKK PLN CZK HUF TRY SGD HKD"
CURRENCY = "|".join([r"[A-Z]{0,2}\$", "[£¥\u20a0-\u20c0]", r"Rs\.?|kr\.?|zł|Kč", *CODES.split()])
# More digits than a float holds.
LONG = r"\d{16,}"
FRACTION = r"\d[.,]\d"
UNIT = r"\s*[%kKmM]$| [^\d ]{1,4}$|^[^\d ]{1,4} "
# A column with so many different values, or with fractions, was meant to hold numbers if nearly
# all its values are.
MANY_VALUES, NEARLY_ALL = 10, 0.8


def readings(spellings: pd.Series, mark: Decimal) -> pd.Series:
    """Return each spelling's number under a decimal mark, or NaN where it is none."""
    bare = _bare(spellings)
    percent = bare.str.endswith("%")
    bare = bare.str.replace(f"{SPACE}%$", "", regex=True)
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{THOUSANDS[mark]}\d{{2,3}})*{THOUSANDS[mark]}\d{{3}})"
    number = rf"[-+]?(?:(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?|[iI]nf)"
    # Is 5 among percentages 5%, or 500%?
    fits = bare.str.fullmatch(number) & ((percent == percent.any()) | (bare == "0"))
    plain = bare.where(fits).str.replace(THOUSANDS[mark], "", regex=True).str.replace(",", ".")
    return plain.astype(np.float64) / (100 if percent.any() else 1)


def are_codes(spellings: pd.Series) -> bool:
    """Say whether digits are names, such as the postcode 01234, and no amounts."""
    if spellings.str.contains(FRACTION).any():
        return False
    padded = spellings.str.fullmatch(r"0\d+")
    on_purpose = padded.mean() >= 0.05 or spellings.str.len().nunique() == 1
    return bool((padded.any() and on_purpose) or spellings.str.fullmatch(LONG).any())


def look_like_numbers(spellings: pd.Series, rows: pd.Series) -> bool:
    """Say whether a column that is not all numbers was meant to be. ``rows`` counts each one."""
    plain = spellings.str.replace(UNIT, "", regex=True)
    numeric = readings(plain, ".").notna() | readings(plain, ",").notna()
    fractions = spellings[numeric].str.contains(FRACTION).any()
    # "Store 12" is a name, and "R 12.50" an amount.
    named = spellings.str.match(r"[^\W\d]+ ").mean() >= NEARLY_ALL and not fractions
    if len(spellings) >= MANY_VALUES and numeric.mean() >= NEARLY_ALL and not named:
        return True
    return bool(fractions and rows[numeric].sum() >= NEARLY_ALL * rows.sum())


def units(spellings: pd.Series) -> set[str]:
    """Return the currencies, and the percent sign, that numbers are written with."""
    marked = spellings[spellings.str.contains(f"{CURRENCY}|%")]
    return {*marked.str.extract(f"({CURRENCY}|%)")[0]}


def _bare(spellings: pd.Series) -> pd.Series:
    """Take off a currency, and put a minus first where accountants write (12) or 12-.

    Their $- is 0, and 12,- is 12.
    """
    bare = spellings.str.replace(f"{SPACE}(?:{CURRENCY}){SPACE}", "", regex=True)
    bare = bare.str.replace("[\u2212\u2013]", "-", regex=True).mask(lambda text: text == "-", "0")
    bare = bare.str.replace("[.,]-$", "", regex=True).str.replace(
        r"^\((\d.*)\)$", r"-\1", regex=True
    )
    return bare.str.replace(r"^(\d.*\d|\d)-$", r"-\1", regex=True)
