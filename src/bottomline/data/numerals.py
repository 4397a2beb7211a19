"""Numbers as people write them.

pandas gives a pattern to Python or to Arrow, depending on its version, and they disagree on the
digits, letters and spaces beyond ASCII. So digits are made ASCII first, and Arrow finds letters.
"""

import decimal
import re
import unicodedata
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bottomline.data.frames import TEXT, Flags, Floats

Decimal = Literal[".", ","]

THOUSANDS: dict[Decimal, str] = {".": "[,' \u00a0\u202f\u2019]", ",": "[.' \u00a0\u202f\u2019]"}
SPACE = "[ \u00a0\u202f]*"
CODES = "USD EUR GBP CHF CAD AUD NZD JPY CNY INR BRL MXN ZAR SEK NOK DKK PLN CZK HUF TRY SGD HKD"
CURRENCY = "|".join([r"[A-Z]{0,2}\$", "[£¥\u20a0-\u20c0]", r"Rs\.?|kr\.?|zł|Kč", *CODES.split()])
# A number that needs no cleaning, with either decimal mark.
PLAIN = r"[-+]?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?"
USUAL_BLANKS = pa.array(["", "NA", "N/A", "NULL", "null", "None", "?"])
EXACT = re.compile(r"-?\d+e-\d+")
# More digits than a float holds.
LONG = r"\d{16,}"
FULL_WIDTH = "[\uff01-\uff5e\uffe5]"
RESPELLED = re.compile(rf"\d|{FULL_WIDTH}")
FRACTION = r"\d[.,]\d"
UNIT = SPACE + r"[%kKmM]$| [^\d ]{1,4}$|^[^\d ]{1,4} "
# A column with MANY_VALUES different values, or with fractions, was meant to hold numbers if
# NEARLY_ALL of its values are.
MANY_VALUES, NEARLY_ALL = 10, 0.8


def readings(spellings: pd.Series, mark: Decimal) -> pd.Series:
    """Return each spelling's number under a decimal mark, or NaN where it is none."""
    bare, divisor = _in_ascii(spellings), np.ones(len(spellings))
    if not bare.str.fullmatch(PLAIN).all():
        bare = _bare(bare)
        divisor = np.where(bare.str.endswith("%"), 100.0, 1.0)
        bare = bare.str.replace(f"{SPACE}%$", "", regex=True)
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{THOUSANDS[mark]}\d{{2,3}})*{THOUSANDS[mark]}\d{{3}})"
    number = (
        rf"[-+]?(?:(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?|(?i:inf(?:inity)?))"
    )
    # Arrow's own functions take a fraction of pandas' time, which counts on thousands of columns.
    text = pa.array(bare, pa.large_string(), from_pandas=True)
    fits = pc.match_substring_regex(text, f"^(?:{number})$")
    plain = pc.utf8_ltrim(pc.replace_substring_regex(text, THOUSANDS[mark], ""), "+")
    return pd.Series(_floats(plain, fits) / divisor, spellings.index)


def plain_readings(cells: pd.Series) -> tuple[Floats, Decimal | None] | None:
    """Return a column's numbers and their decimal mark, if any, when nothing in it is in doubt.

    Most columns are like that, and this takes a fraction of the time that ``readings`` does.
    """
    if pd.api.types.infer_dtype(cells) != "string":
        return None
    text = pa.array(cells.astype(TEXT), from_pandas=True).cast(pa.large_string())
    if isinstance(text, pa.ChunkedArray):
        text = text.combine_chunks()
    numbers = np.full(len(text), np.nan)
    filled = text.is_valid().to_numpy(zero_copy_only=False)
    spelled = _Bytes.of(text := text.drop_null())
    if spelled.may_have_blanks():
        is_number = pc.invert(pc.is_in(text, USUAL_BLANKS))
        filled[np.flatnonzero(filled)] = is_number.to_numpy(zero_copy_only=False)
        spelled = _Bytes.of(text := text.filter(is_number))
    marks = [mark for mark in THOUSANDS if ord(mark) in spelled.data]
    mark = next(iter(marks), None)
    if len(marks) > 1 or spelled.may_be_code() or (mark and _may_be_thousands(text, spelled, mark)):
        return None
    try:
        values = (pc.replace_substring(text, ",", ".") if mark == "," else text).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    numbers[filled] = values.to_numpy()
    return numbers, mark


class _Bytes(NamedTuple):
    """The bytes of a column of text, and where each cell starts and ends among them.

    NumPy answers simple questions about these many times faster than a regular expression does.
    """

    data: NDArray[np.uint8]
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]

    @classmethod
    def of(cls, text: pa.LargeStringArray) -> Self:
        if not len(text):  # An empty array need not have buffers.
            return cls(np.empty(0, np.uint8), np.empty(0, np.int64), np.empty(0, np.int64))
        _, offsets, data = text.buffers()
        edges = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
        own = np.frombuffer(data or b"", np.uint8)[edges[0] : edges[-1]]
        edges = edges - edges[0]
        return cls(own, edges[:-1], edges[1:])

    def may_have_blanks(self) -> bool:
        """Say whether a cell is empty, or has a character such as those of the usual blanks."""
        return bool((self.starts == self.ends).any() or (self.data > ord("9")).any())

    def may_be_code(self) -> bool:
        """Say whether a cell starts with a zero and another digit, or with 16 digits."""
        lengths = self.ends - self.starts
        padded = (self.data.take(self.starts) == ord("0")) & (lengths > 1)
        return self._has_digits(padded, 2) or self._has_digits(lengths >= 16, 16)

    def _has_digits(self, cells: Flags, count: int) -> bool:
        """Say whether any of the marked cells starts with ``count`` digits."""
        places = self.starts[cells]
        for _ in range(count):
            if not len(places):
                break
            found = self.data.take(places)
            places = places[(found >= ord("0")) & (found <= ord("9"))] + 1
        return len(places) > 0


def _may_be_thousands(text: pa.Array, spelled: _Bytes, mark: Decimal) -> bool:
    """Say whether each mark may be a thousands separator."""
    marks = np.count_nonzero(spelled.data == ord(mark))
    if np.count_nonzero(spelled.data.take(spelled.ends - 4, mode="clip") == ord(mark)) < marks:
        return False
    grouped = pc.match_substring_regex(text, r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$")
    return bool(pc.sum(grouped).as_py() == marks)


def _floats(text: pa.Array, wanted: pa.Array) -> Floats:
    # The replacement comes first, as it copies: pyarrow 23's if_else garbles a slice of text.
    text = pc.if_else(wanted, pc.replace_substring(text, ",", "."), None)
    return pc.cast(text, pa.float64()).to_numpy(zero_copy_only=False)


def each_is_plain(spellings: pd.Series) -> pd.Series:
    """Mark the spellings that are digits alone, with a sign and a decimal mark at most."""
    return _in_ascii(spellings).str.fullmatch(PLAIN)


def are_plain(spellings: pd.Series) -> bool:
    """Say whether every spelling is plain."""
    return bool(each_is_plain(spellings).all())


def exact_spelling(number: float) -> str:
    """Spell a number so that it can be read in only one way: 1.234 as 1234e-3."""
    if number.is_integer():
        return str(int(number))
    sign, digits, exponent = decimal.Decimal(repr(number)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"


def from_exact_spelling(text: str) -> str:
    """Undo ``exact_spelling``."""
    return repr(float(text)) if EXACT.fullmatch(text) else text


def are_codes(spellings: pd.Series) -> bool:
    """Say whether digits are names, such as the postcode 01234, and no amounts."""
    spellings = _in_ascii(spellings)
    if spellings.str.contains(FRACTION).any():
        return False
    padded = spellings.str.fullmatch(r"0\d+")
    on_purpose = padded.mean() >= 0.05 or spellings.str.len().nunique() == 1
    return bool((padded.any() and on_purpose) or spellings.str.fullmatch(LONG).any())


def look_like_numbers(spellings: pd.Series, rows: pd.Series) -> bool:
    """Say whether a column is numbers, or was meant to be. ``rows`` counts each spelling."""
    spellings = _in_ascii(spellings)
    if not spellings.str.contains("[0-9]").any():
        return False
    if (readings(spellings, ".").notna() | readings(spellings, ",").notna()).all():
        return True
    plain = spellings.str.replace(UNIT, "", regex=True)
    numeric = readings(plain, ".").notna() | readings(plain, ",").notna()
    fractions = spellings[numeric].str.contains(FRACTION).any()
    # "Store 12" is a name, and "R 12.50" an amount.
    named = _has(spellings, r"^[\pL\pM_]+ ").mean() >= NEARLY_ALL and not fractions
    if len(spellings) >= MANY_VALUES and numeric.mean() >= NEARLY_ALL and not named:
        return True
    return bool(fractions and rows[numeric].sum() >= NEARLY_ALL * rows.sum())


def units(spellings: pd.Series) -> pd.Series:
    """Return the currency or the percent sign that each number is written with, or ``""``."""
    found = pd.Series("", spellings.index, dtype=object)
    if (marked := spellings.str.contains(f"{CURRENCY}|%")).any():
        found[marked] = spellings[marked].str.extract(f"({CURRENCY}|%)")[0]
    return found


def _has(spellings: pd.Series, pattern: str) -> Flags:
    found = pc.match_substring_regex(
        pa.array(spellings, pa.large_string(), from_pandas=True), pattern
    )
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def _in_ascii(spellings: pd.Series) -> pd.Series:
    """Respell full-width characters, and the digits of every script."""
    if not _has(spellings, rf"[^\P{{Nd}}0-9]|{FULL_WIDTH}").any():
        return spellings
    return spellings.astype(object).str.replace(RESPELLED, _as_ascii, regex=True).astype(TEXT)


def _as_ascii(found: re.Match[str]) -> str:
    return str(unicodedata.decimal(found[0], unicodedata.normalize("NFKC", found[0])))


def _bare(spellings: pd.Series) -> pd.Series:
    """Take off a currency, and put a minus first where accountants write (12) or 12-.

    Their $- is 0, and 12,- is 12.
    """
    bare = spellings.str.replace(f"{SPACE}(?:{CURRENCY}){SPACE}", "", regex=True)
    bare = bare.str.replace("[\u2212\u2013]", "-", regex=True).mask(lambda text: text == "-", "0")
    bare = bare.str.replace("[.,]-$", "", regex=True)
    bare = bare.str.replace(r"^\((\d.*)\)$", r"-\1", regex=True)
    return bare.str.replace(r"^(\d.*\d|\d)-$", r"-\1", regex=True)
