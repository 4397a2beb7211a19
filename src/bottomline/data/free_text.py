"""Telling free text, which a model can learn from, from text that names a person."""

import re

import pandas as pd

from bottomline.data.frames import TEXT

ROWS_LOOKED_AT, MIN_DISTINCT = 2_000, 50
# Scripts without spaces are read character by character. Those of India have marks inside words.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(rf"[{UNSPACED}]|(?:(?![{UNSPACED}])[^\W\d_]|[\u0900-\u0963\u0970-\u0dff])+")
# An e-mail address, a telephone or social security number, or a street address.
CONTACT = (
    r"[^\s@]+@[^\s@]+\.\w+|^\+\d[\d ().-]{8,}$|^\(?\d{3}\)?[ .-]\d{2,3}[ .-]\d{4}$"
    r"|^\d+\w?,? .+ (?:street|st|road|rd|avenue|ave|lane|drive|way|boulevard|blvd)\b"
)
PERSON = (
    r"(user|cust|customer|client|patient|applicant|borrower|employee|member|contact|reviewer|author"
    r"|sender|recipient|owner|buyer|guest|passenger|person|(card|account|policy)holder)"
)
NAMED_AS_PERSONAL = re.compile(
    rf"{PERSON}?(first|last|full|given|family|middle|sur)?(name|nombre|nom|naam)s?|(ship|bill)to"
    r"|.*(address|street|email|phone|phonenumber|iban|passport)(line)?\d?|(mobile|tel)(no|number)?"
)
NAMED_AS_PROSE = re.compile(r"note|comment|review|descr|title|text|message|subject|summary|remark")
# The mean number of words from which text is prose: if its header says so, if its capitals show
# that it holds no names, and in any case.
WORDS_IF_NAMED, WORDS_IF_SENTENCES, WORDS_ALWAYS = 1.5, 2.5, 10
# In text of one case, names and addresses can only be told from prose by length and numbers.
WORDS_IF_ONE_CASE = 3.5


def is_personal(values: pd.Series) -> bool:
    """Say whether a column of text holds people's names, addresses or other contact details."""
    sample, header = _sample(values), _header(values)
    if sample.empty or _words(sample) >= WORDS_ALWAYS:
        return False
    if sample.str.contains(CONTACT, case=False).mean() > 0.5:
        return True
    is_name = re.fullmatch(PERSON, header) and sample.str.fullmatch(r"\D+\s\D+").mean() > 0.5
    return sample.nunique() >= MIN_DISTINCT and bool(is_name or NAMED_AS_PERSONAL.fullmatch(header))


def is_free_text(values: pd.Series) -> bool:
    """Say whether a column of text holds prose, such as notes or reviews, and not categories."""
    sample = _sample(values)
    distinct = sample.drop_duplicates()
    if len(distinct) < MIN_DISTINCT or is_personal(values):
        return False
    # Long labels that keep recurring are still categories.
    if (sample.value_counts() == 1).sum() < 0.1 * len(sample):
        return False
    if (words := _words(distinct)) >= WORDS_ALWAYS:
        return True
    if words < WORDS_IF_NAMED or distinct.str.contains(r"\s").mean() < 0.5:
        return words >= WORDS_IF_ONE_CASE and distinct.str.contains(f"[{UNSPACED}]").mean() > 0.5
    if NAMED_AS_PROSE.search(_header(values)):
        return True
    if (distinct.str.islower() | distinct.str.isupper()).mean() > 0.9:
        return words >= WORDS_IF_ONE_CASE and distinct.str.match(r"\d").mean() < 0.5
    later = [word for text in distinct for word in WORD.findall(text)[1:]]
    return words >= WORDS_IF_SENTENCES and sum(map(str.islower, later)) > 0.5 * len(later)


def _sample(values: pd.Series) -> pd.Series:
    """Return some of the filled cells, from all over the column."""
    filled = values.dropna()
    sample = filled.iloc[:: len(filled) // ROWS_LOOKED_AT + 1].astype(TEXT).str.strip()
    return sample[sample != ""]


def _header(values: pd.Series) -> str:
    return re.sub(r"[\W_]", "", str(values.name).lower())


def _words(texts: pd.Series) -> float:
    return sum(len(WORD.findall(text)) for text in texts) / len(texts)
