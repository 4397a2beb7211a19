"""Cutting text of any script into words. Policies store words, so a change needs a new version."""

import re
from collections.abc import Callable, Sequence
from unicodedata import category

# Thai, Lao, Tibetan, Burmese, Khmer, kana, Han and Hangul. Spaces do not part their words, or not
# from their endings, so they are read character by character.
UNSPACED = (
    "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff"
    "\U00020000-\U000323af"
)
# Vowel signs and accents belong to their words, but are no letters to ``re``.
MARKS = "".join(one for one in map(chr, range(0x300, 0x10000)) if category(one)[0] == "M")
WORD = re.compile(
    rf"[^\W\d_{UNSPACED}]+(?:[{MARKS}]+[^\W\d_{UNSPACED}]*)*|(?=[^\W\d])[{UNSPACED}][{MARKS}]*"
)
IS_UNSPACED = re.compile(f"[{UNSPACED}]")
# An e-mail address, a link, or a code or number, as far as the next space or unspaced character.
IDENTIFYING = re.compile(
    rf"(?<![^\s{UNSPACED}])[^\s{UNSPACED}]*?(?:[@\d]|://|www\.)[^\s{UNSPACED}]*"
)
WORD_1 = re.compile(
    r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]"
    r"|(?:[^\W\d_\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[\u0900-\u0963\u0970-\u0dff])+"
)
IDENTIFYING_1 = re.compile(r"@|://|www\.|[0-9]")


def words_of(text: str) -> list[str]:
    """Return a text's words, without anything that could identify a person.

    Examples
    --------
    >>> words_of("not mine, ask jo@example.org about card 4417"), words_of("晚了3天")
    (['not', 'mine', 'ask', 'about', 'card'], ['晚', '了', '天'])
    """
    return WORD.findall(IDENTIFYING.sub(" ", text))


def joined(words: Sequence[str]) -> str:
    """Return neighbouring words as one term."""
    return ("" if all(map(IS_UNSPACED.match, words)) else " ").join(words)


def _words_of_version_1(text: str) -> list[str]:
    return WORD_1.findall(" ".join(one for one in text.split() if not IDENTIFYING_1.search(one)))


# A text model reads new rows with the version that it was trained with.
TOKENIZERS: dict[int, Callable[[str], list[str]]] = {1: _words_of_version_1, 2: words_of}
