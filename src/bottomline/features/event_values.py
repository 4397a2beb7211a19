"""Ids and amounts as the whole numbers that events hold."""

import math
import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bottomline.data.frames import TEXT, Name, check_not_rounded, column, numbers
from bottomline.data.plain_rows import NUMBERS, cells_in
from bottomline.data.spelling import NA_WORDS
from bottomline.features.windows import NULL

WHOLE = re.compile(r"(\d+)(?:\.0)?")
# Whole numbers this short are their own keys, plus one. The keys of all other text are negative.
MAX_DIGITS = 18
PLAIN_WHOLE = rf"[1-9][0-9]{{0,{MAX_DIGITS - 1}}}"
CODE = "(?:[A-Za-z][!-~]{4,}|[0-9]+[A-Za-z-][!-~]{3,})"
FEW_TEXTS, AMOUNT_DIGITS = 500, 8


def keys_of(rows: Any, name: Name, matching: str) -> Any:
    """Return a number for each id or entity, which holds only in this process."""
    if cells := cells_in(rows, name, ("text",)):
        return [key_of(one or "", matching) for one in cells]
    cells = cells_in(rows, name, NUMBERS)
    if cells and all(type(one) is int and 0 <= one < 10**MAX_DIGITS for one in cells):
        return [one + 1 for one in cells]
    check_not_rounded(values := column(rows, name, "The policy"))
    if values.dtype == np.int64 and values.between(0, 10**MAX_DIGITS - 1).all():
        return values.to_numpy() + 1
    codes, distinct = values.array.factorize()
    return np.append(_keys_of_texts(pd.Series(pd.array(distinct).astype(TEXT)), matching), 0)[codes]


def _keys_of_texts(texts: pd.Series, matching: str) -> Any:
    """Return what ``key_of`` does for each text. It is quicker for those in the two usual forms."""
    keys, rest = np.zeros(len(texts), np.int64), np.ones(len(texts), bool)
    if len(texts) > FEW_TEXTS and matching != "caseless":
        is_whole, is_code = (texts.str.fullmatch(one).to_numpy(bool) for one in (PLAIN_WHOLE, CODE))
        keys[is_whole] = pa.array(texts[is_whole]).cast(pa.int64()).to_numpy() + 1
        keys[is_code] = np.fromiter(map(hash, texts[is_code].to_numpy(object)), np.int64) | NULL
        rest = ~(is_whole | is_code)
    keys[rest] = [key_of(one, matching) for one in texts[rest].to_numpy(object)]
    return keys


def key_of(text: str, matching: str) -> int:
    """Return the key of an id, which is 0 if it is missing. 7.0 is the same as 7."""
    if (text := text.strip())[:1].isdecimal() and (whole := WHOLE.fullmatch(text)):
        text = whole[1] if matching == "exact" else whole[1].lstrip("0") or "0"
        if len(text) <= MAX_DIGITS and text.isascii() and (text[0] != "0" or text == "0"):
            return int(text) + 1
    if not text or (len(text) < 5 and text.lower() in NA_WORDS):
        return 0
    return hash(text.lower() if matching == "caseless" else text) | NULL


def differ_by_zeros(ids: pd.Series) -> bool:
    """Say whether some ids differ only in their leading zeros."""
    if ids.dtype.kind in "iuf":
        return False
    text = pd.Series(ids.dropna().unique()).astype(TEXT).str.strip().drop_duplicates()
    return not text[text.str.fullmatch("[0-9]+")].str.lstrip("0").is_unique


def decimals_for(values: pd.Series) -> int:
    """Return the decimal places that leave ``AMOUNT_DIGITS`` to a column's usual number."""
    sizes = np.abs(numbers(values))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return AMOUNT_DIGITS - math.ceil(math.log10(np.median(sizes) if len(sizes) else 1))
