"""Finding a text model's words and pairs of words in new texts, and weighing them by TF-IDF."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bottomline.compiling import compiled
from bottomline.data.frames import Floats

UNKNOWN, END = -1, -2
MAX_RUNS_KEPT, MAX_RUN_LENGTH = 200_000, 40


class Vocabulary(dict[str, bytes]):
    """The codes of the words in each run of characters between spaces, each found only once."""

    def __init__(
        self, terms: Sequence[str], idf: Floats, words_of: Callable[[str], list[str]]
    ) -> None:
        self._words_of, self._codes = words_of, dict[str, int]()
        coded = [
            [self._codes.setdefault(word, len(self._codes)) for word in words_of(term)]
            for term in terms
        ]
        # A word alone counts as a pair with no second word, and so comes first among its pairs.
        pairs = np.array([[*one, UNKNOWN, UNKNOWN][:2] for one in coded], np.int32).reshape(-1, 2)
        order = np.lexsort(pairs.T[::-1])
        starts = pairs[order, 0].searchsorted(np.arange(len(self._codes) + 1))
        self._arrays = starts, pairs[order, 1], order, np.array(idf, np.float64)

    def __missing__(self, run: str) -> bytes:
        codes = [self._codes.get(word, UNKNOWN) for word in self._words_of(run)]
        packed = np.array(codes, np.int32).tobytes()
        if len(self) >= MAX_RUNS_KEPT:
            self.clear()
        if len(run) <= MAX_RUN_LENGTH:
            self[run] = packed
        return packed

    def weighted(self, texts: Sequence[str], coefficients: Floats) -> tuple[Any, Floats, Floats]:
        """Return the terms of one text after another, their weights, and each text's scores."""
        end, find = np.int32(END).tobytes(), self.__getitem__
        codes = end.join([*(b"".join(map(find, text.split())) for text in texts), b""])
        words = np.frombuffer(codes, np.int32)
        weights = np.require(coefficients, np.float64, ["C", "W"])
        return _weighted(words, len(texts), *self._arrays, weights)


@compiled
def _weighted(
    words: Any, size: int, starts: Any, seconds: Any, order: Any, idf: Floats, coefficients: Floats
) -> tuple[Any, Floats, Floats]:
    """Count each text's terms, and weigh them as scikit-learn does with ``sublinear_tf``."""
    terms, values = np.empty(2 * len(words), np.int64), np.empty(2 * len(words))
    counts, scores = np.zeros(len(idf), np.int32), np.zeros((size, coefficients.shape[1]))
    first = found = text = 0
    for place in range(len(words)):
        word = words[place]
        for is_pair in range(0 if word < 0 else 1 if words[place + 1] < 0 else 2):
            second = words[place + 1] if is_pair else UNKNOWN
            low, high = starts[word], starts[word + 1] if is_pair else starts[word]
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if seconds[middle] < second else (low, middle)
            if low < starts[word + 1] and seconds[low] == second:
                terms[found] = order[low]
                found += counts[order[low]] == 0
                counts[order[low]] += 1
        if word == END:
            squares = 0.0
            for at in range(first, found):
                count, counts[terms[at]] = counts[terms[at]], 0
                values[at] = (np.log(np.float64(count)) + 1 if count > 1 else 1) * idf[terms[at]]
                squares += values[at] ** 2
            for at in range(first, found):
                values[at] /= np.sqrt(squares)
                for k in range(scores.shape[1]):
                    scores[text, k] += values[at] * coefficients[terms[at], k]
            first, text = found, text + 1
    return terms[:found], values[:found], scores
