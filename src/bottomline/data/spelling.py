"""Which spellings of a category, a label or a column's name mean the same."""

import re
from collections.abc import Collection, Hashable, Iterable
from typing import Any
from unicodedata import normalize

import pandas as pd

from bottomline.data.frames import TEXT

TRUTH = dict.fromkeys(["yes", "y", "true", "t", "1"], True)
TRUTH |= dict.fromkeys(["no", "n", "false", "f", "0"], False)
# pandas.read_csv makes missing values of these, so no model may tell them from missing values.
NA_WORDS = {"na", "n/a", "#n/a", "#na", "<na>", "nan", "null", "none"}
BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[-_](?=[^\W\d_])")
# We write an apostrophe before text that a spreadsheet would take for a formula.
BEFORE_FORMULA = re.compile(r"^'(?=[-=+@])")
WHOLE_FLOAT = re.compile(r"^(-?\d+)\.0$")


def text_key(text: str) -> str:
    """Return what all spellings of a text share, whatever their case, spaces or Unicode form.

    Examples
    --------
    >>> text_key(" Cafe\u0301 ") == text_key("CAF\u00c9"), text_key("7.0")
    (True, '7')
    """
    return WHOLE_FLOAT.sub(r"\1", " ".join(normalize("NFKC", text).casefold().split()))


def name_key(name: Hashable) -> str:
    """Return what all spellings of a column's name share. An underscore is as good as a space."""
    return text_key(str(name).replace("_", " "))


def plain_name(name: Hashable) -> str:
    """Return a column's name as every booster takes it."""
    return re.sub(r"\W", "_", str(name))


def with_names(frame: pd.DataFrame, names: Collection[Any]) -> pd.DataFrame:
    """Give columns these ``names``, wherever just one column is another spelling of one."""
    present, wanted = {*frame.columns}, {*names}
    if not (absent := wanted - present):
        return frame
    spare: dict[str, list[Hashable]] = {}
    for column in present - wanted:
        spare.setdefault(name_key(column), []).append(column)
    found = {name: spare.get(name_key(name), []) for name in sorted(absent, key=str)}
    return frame.rename(columns={one[0]: name for name, one in found.items() if len(one) == 1})


def are_yes_and_no(keys: Iterable[str]) -> bool:
    """Say whether these are all words for true or for false, with both among them."""
    return {TRUTH.get(key) for key in keys} == {True, False}


class Categories:
    """Finds the known category that a text is a spelling of."""

    def __init__(self, categories: Iterable[Any]) -> None:
        known = [*map(str, categories)]
        self._exact = {*known}
        keys = {text_key(one): one for one in reversed(known)}
        # pandas and spreadsheets read the code 01234 as the number 1234.
        self._by_key = {key.lstrip("0") or "0": keys[key] for key in keys if key.isdecimal()}
        self._by_key |= {_unhyphenated(key): one for key, one in keys.items()}
        truths = {TRUTH[key]: one for key, one in keys.items() if key in TRUTH}
        if len(truths) == 2 == len(keys.keys() & TRUTH):
            self._by_key |= {word: truths[truth] for word, truth in TRUTH.items()}
        for pair in (("yes", "true"), ("no", "false")):  # Even among others: No, DSL, Fibre.
            if found := keys.keys() & pair:
                self._by_key |= dict.fromkeys(pair, keys[min(found)])
        self._by_key |= keys

    def find(self, text: str) -> str | None:
        """Return the category, or None if the text is a new one."""
        if text in self._exact:
            return text
        key = text_key(text)
        return self._by_key.get(key) or self._by_key.get(BEFORE_FORMULA.sub("", _unhyphenated(key)))


def _unhyphenated(key: str) -> str:
    return BETWEEN_WORDS.sub(" ", key)


def count_spellings(values: pd.Series) -> pd.Series:
    """Count the rows of each category under its most frequent spelling, most frequent first."""
    counts = values.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    keys = [*map(text_key, counts.index)]
    if are_yes_and_no({*keys} - NA_WORDS):
        keys = [str(TRUTH.get(key, key)) for key in keys]
    spellings: dict[str, str] = {}
    for key, text in zip(keys, counts.index, strict=True):
        spellings.setdefault(key, text)
    merged = counts.groupby(keys).sum().sort_values(ascending=False, kind="stable")
    return merged.rename(spellings)


def unify_spellings(values: pd.Series, preferred: Collection[Any] = ()) -> pd.Series:
    """Give each category of text one spelling: a ``preferred`` one, or its most frequent."""
    if pd.api.types.infer_dtype(values) != "string":
        return values
    text = values.astype(TEXT).str.strip()
    asked = {text_key(one): one for one in preferred if isinstance(one, str)}
    known = Categories([asked.get(text_key(one), one) for one in count_spellings(text).index])
    return text.map({one: known.find(one) or one for one in text.dropna().unique()}).astype(TEXT)
