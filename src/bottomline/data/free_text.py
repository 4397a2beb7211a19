"""Telling free text, which a model can learn from, from text that names a person.

The patterns are run by ``re``, as pandas may hand them to an engine that knows only ASCII.
"""

import re
from collections import Counter
from collections.abc import Collection

import pandas as pd

from bottomline.data.frames import TEXT
from bottomline.data.words import IS_UNSPACED, UNSPACED, words_of

ROWS_LOOKED_AT, ROWS_COUNTED, CHARACTERS_LOOKED_AT, MIN_DISTINCT = 2_000, 400, 300, 50
E_MAIL = r"[^\s@]@[^\s@]+\.\w"
# A telephone or social security number, or a street address.
CONTACT = (
    r"^\+\d[\d ().-]{8,}$|^\(?\d{3}\)?[ .-]\d{2,3}[ .-]\d{4}$"
    r"|(?i:^\d+\w?,? .+ (?:street|st|road|rd|avenue|ave|lane|drive|way|boulevard|blvd)\b)"
)
FULL_NAME = rf"^(?:\D+\s\D+|[{UNSPACED}]+)$"
PERSON = (
    r"(user|cust|customer|client|patient|applicant|borrower|employee|member|contact|reviewer|author"
    r"|sender|recipient|owner|buyer|guest|passenger|person|(card|account|policy)holder)"
)
NAMED_AS_PERSONAL = re.compile(
    rf"{PERSON}?(first|last|full|given|family|middle|sur)?(name|nombre|nom|naam)s?|(ship|bill)to"
    r"|.*(address|street|email|phone|phonenumber|iban|passport)(line)?\d?|(mobile|tel)(no|number)?"
)
# The mean number of words from which values can be phrases, and that which the usual names, the
# longest names and addresses stay below.
PHRASE, SHORT_NAME, NAME, LONG_NAME, ADDRESS = 1.5, 2.5, 3.5, 6, 10
# Phrases start and end with the same words this often. Given names and surnames hardly do.
SHARED_BY_BOTH_ENDS = 0.2
# The COMMON_WORDS most frequent words are most of a column of short phrases, but not of names.
COMMON_WORDS = 50


def is_personal(values: pd.Series) -> bool:
    """Say whether a column of text holds people's names, addresses or other contact details."""
    sample, header = _sample(values), re.sub(r"[\W_]", "", str(values.name).lower())
    if not sample or (length := _mean_words(sample)) >= ADDRESS:
        return False
    if _most_match(CONTACT, sample) or (length < NAME and _most_match(E_MAIL, sample)):
        return True
    is_name = re.fullmatch(PERSON, header) and _most_match(FULL_NAME, sample)
    return len(sample) >= MIN_DISTINCT and bool(is_name or NAMED_AS_PERSONAL.fullmatch(header))


def is_free_text(values: pd.Series) -> bool:
    """Say whether a column of text holds prose, such as notes or reviews, and not categories."""
    sample = _sample(values)
    # Long labels that keep recurring are still categories.
    if len(sample) < MIN_DISTINCT or [*sample.values()].count(1) < 0.1 * sample.total():
        return False
    texts = Counter(sample.keys())
    if (length := _mean_words(texts)) < PHRASE or not _most_match(r"\s|[^\0-\x7f]", texts):
        return False
    return not is_personal(values) and (length >= ADDRESS or _are_phrases(texts, length))


def _are_phrases(texts: Counter[str], length: float) -> bool:
    """Tell values of a few words from names and addresses."""
    phrases = [words for text in texts if len(words := words_of(text[:CHARACTERS_LOOKED_AT])) > 1]
    first, last = (
        Counter(words[end].lower() for words in phrases if words[0] != words[-1]) for end in (0, -1)
    )
    if (first & last).total() > SHARED_BY_BOTH_ENDS * len(texts):
        return True
    has_capitals = _most([word.istitle() for words in phrases for word in words[1:]])
    if _most_match(r"^\d+\w?,? ", texts) or (
        has_capitals and (length < LONG_NAME or _most_match(r"\d", texts))
    ):
        return False
    counts = Counter(word.lower() for words in phrases for word in words)
    common = sum(count for _, count in counts.most_common(COMMON_WORDS))
    return length >= NAME or (length >= SHORT_NAME and common > counts.total() / 2)


def _sample(values: pd.Series) -> Counter[str]:
    """Count some of the filled cells, from all over the column."""
    filled = values.dropna()
    cells = filled.iloc[:: len(filled) // ROWS_LOOKED_AT + 1].astype(TEXT).tolist()
    return Counter(filter(None, map(str.strip, cells)))


def _mean_words(texts: Counter[str]) -> float:
    """In an unspaced script, about two characters make a word."""
    some = [*texts.elements()][:: texts.total() // ROWS_COUNTED + 1]
    initials = "".join(word[0] for text in some for word in words_of(text[:CHARACTERS_LOOKED_AT]))
    return (len(initials) - len(IS_UNSPACED.findall(initials)) / 2) / len(some)


def _most_match(pattern: str, texts: Counter[str]) -> bool:
    search = re.compile(pattern).search
    return _most([bool(search(text[:CHARACTERS_LOOKED_AT])) for text in texts.elements()])


def _most(marks: Collection[bool]) -> bool:
    return sum(marks) > len(marks) / 2
