"""Free text as features: its length, and the score of a linear model on TF-IDF."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Self
from unicodedata import normalize

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import (
    ENGLISH_STOP_WORDS,
    TfidfTransformer,
)
from sklearn.linear_model import LogisticRegression, Ridge

from bottomline.data.dataset import Dataset
from bottomline.data.duplicates import codes_of
from bottomline.data.frames import TEXT, Flags, Floats, Name, Positions, column
from bottomline.data.numeric_labels import PowerTransform
from bottomline.data.plain_rows import cells_in
from bottomline.data.spelling import NA_WORDS
from bottomline.data.splitting import subsample
from bottomline.data.words import TOKENIZERS, joined, words_of
from bottomline.features.encoders import ColumnEncoder
from bottomline.features.vocabulary import Vocabulary

# A word is kept only if MIN_TEXTS different texts have it, from as many groups and entities. A
# rarer one can be personal data.
MIN_TEXTS = 10
MAX_WORDS, MAX_ROWS, MAX_CHARACTERS = 50_000, 50_000, 20_000
# About what a fit takes for each word of each row, and the rows that it gets however long it takes.
SECONDS_PER_WORD, MIN_ROWS = 7e-8, 300
INVERSE_PENALTY, RIDGE_PENALTY = 4.0, 2.0
WORDS_QUOTED, LEAST_SHARE_QUOTED = 3, 0.1
# Words such as "was" and "with" tell a reader little, so they are quoted only if no other will do.
FILLER_WEIGHT = 1e-3
TOKENIZER = max(TOKENIZERS)


@dataclass(frozen=True, eq=False)
class TextModel:
    """The words and pairs of words that were kept, and their weights in each outcome's score.

    With two outcomes, only the second has a score. A numeric outcome has one score too.
    """

    words: list[str]
    idf: Floats
    coefficients: Floats
    intercepts: Floats
    tokenizer: int

    def scores(self, texts: list[str]) -> Floats:
        """Return log-odds by row and outcome, which are missing where there is no text."""
        scores = self._vocabulary.weighted(texts, self.coefficients)[2] + self.intercepts
        if "" in texts:
            scores[[not one for one in texts]] = np.nan
        return scores

    def strongest(self, texts: list[str], outcome: int, count: int) -> list[str]:
        """Return the words of these texts that speak most for an outcome."""
        is_binary = len(self.intercepts) == 1
        terms, values, _ = self._vocabulary.weighted(texts, self.coefficients)
        terms, places = np.unique(terms, return_inverse=True)
        weights = self.coefficients[terms, 0 if is_binary else outcome]
        weights = -weights if is_binary and not outcome else weights
        # Squared, so that a telling word comes before one that is merely in every text.
        parts = np.bincount(places, values) * weights * np.abs(weights)
        parts[self._is_filler[terms]] *= FILLER_WEIGHT
        places = np.flatnonzero(parts > parts.max(initial=0) * LEAST_SHARE_QUOTED)
        return [self.words[term] for term in terms[places[np.argsort(-parts[places])[:count]]]]

    def __getstate__(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self)}

    @cached_property
    def _is_filler(self) -> Flags:
        return np.array([ENGLISH_STOP_WORDS.issuperset(one.split()) for one in self.words])

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.words, self.idf, TOKENIZERS[self.tokenizer])


@dataclass(frozen=True)
class TextEncoder(ColumnEncoder):
    """A column of free text. Until it has a ``model``, it gives only its length.

    A model learns from as many rows as it should manage in ``seconds_per_model``.
    """

    model: TextModel | None = None
    seconds_per_model: float = math.inf

    @classmethod
    def of(cls, name: Name, values: pd.Series, *, impute: bool) -> Self:
        """Start an encoder. Its reference value has the usual length, and no word that is kept."""
        usual = int(np.median([len(text) for text in texts_of(values.head(MAX_ROWS)) if text] or 1))
        return cls(name, "text", fill=0.0 if impute else None, reference_value="0" * usual)

    @property
    def is_one_number(self) -> bool:
        """Text has no order."""
        return False

    @property
    def names(self) -> list[Name]:
        """The names of the prepared columns: the length, and then the scores."""
        count = len(self.model.intercepts) if self.model else 0
        scores = (f"{self.name} score" + f" {place}" * (count > 1) for place in range(count))
        return [f"length of {self.name}", *scores]

    def transform(self, frame: pd.DataFrame) -> list[Any]:
        """Return the values of the prepared columns."""
        texts = texts_in(frame, self.name)
        lengths = np.array([*map(len, texts)], dtype=np.float64)
        return [lengths, *(self.filled(self.model.scores(texts)) if self.model else ())]

    def watched(self, frame: pd.DataFrame) -> Iterator[tuple[str, Any]]:
        """Yield the length. The training rows' own scores are surer than new rows' would be."""
        yield str(self.names[0]), replace(self, model=None).transform(frame)[0]

    def quote(self, texts: list[str], outcome: int) -> str | None:
        """Quote the words of these texts that speak most for an outcome, if any does."""
        words = self.model.strongest(texts, outcome, WORDS_QUOTED) if self.model else []
        return ", ".join(f'"{word}"' for word in words) or None

    def filled(self, scores: Floats) -> list[Floats]:
        """Return the columns of scores, without missing values if the learner takes none."""
        return [*(scores if self.fill is None else np.nan_to_num(scores, nan=self.fill)).T]


class TextTrainer:
    """A column's words, from which a model can be fitted on any of the rows.

    Which words are kept, and how rare each is, does not depend on any outcome.
    """

    def __init__(self, dataset: Dataset, name: Name, seconds_per_model: float = math.inf) -> None:
        self._dataset, texts = dataset, texts_of(dataset.frame[name])
        self._is_filled = np.array([*map(bool, texts)])
        self._models: dict[bytes, TextModel] = {}
        self.words, counts = _common_words(texts, dataset)
        if self.words:
            self._tfidf = TfidfTransformer(sublinear_tf=True)
            self.matrix = self._tfidf.fit_transform(counts)
            # Counted and not timed, so that a search that is resumed has the same features.
            per_row = SECONDS_PER_WORD * len(self._targets) * counts.nnz / self._is_filled.sum()
            self._most_rows = int(np.clip(seconds_per_model / per_row, MIN_ROWS, MAX_ROWS))

    def model(self, rows: Positions) -> TextModel:
        """Return the model of these rows. Folds share many, so each is fitted once."""
        if (key := np.packbits(np.bincount(rows) > 0).tobytes()) not in self._models:
            self._models[key] = self._fit(np.unique(rows))
        return self._models[key]

    def scores(self, train: Positions, rows: Positions) -> Floats:
        """Return the scores that the model of the ``train`` rows gives to other ``rows``."""
        model = self.model(train)
        scores = self.matrix[rows] @ model.coefficients + model.intercepts
        return np.where(self._is_filled[rows, None], scores, np.nan)

    def cross_fitted(self, rows: Positions, parts: Positions) -> Floats:
        """Score each of these rows by a model of those of them that are in other ``parts``."""
        scores = np.full((len(rows), len(self._targets)), np.nan)
        for part in np.unique(own := parts[rows]):
            scores[own == part] = self.scores(rows[own != part], rows[own == part])
        return scores

    @cached_property
    def _targets(self) -> range:
        count = int(self._dataset.classes.max()) + 1
        return range(count == 2, count)

    @cached_property
    def _scaled_outcomes(self) -> Floats:
        return PowerTransform.fit(self._dataset.outcomes).forward(self._dataset.outcomes)

    def _fit(self, rows: Positions) -> TextModel:
        weights = self._dataset.weights
        rows = subsample(self._most_rows, rows[self._is_filled[rows] & (weights[rows] > 0)], 0)
        coefficients = np.zeros((len(self.words), len(self._targets)))
        intercepts, matrix = np.zeros(len(self._targets)), self.matrix[rows]
        regression = partial(LogisticRegression, solver="liblinear", tol=1e-3, random_state=0)
        for place, outcome in enumerate(self._targets):
            if self._dataset.is_numeric:
                model, target = Ridge(RIDGE_PENALTY, solver="lsqr"), self._scaled_outcomes[rows]
            else:
                model = regression(C=INVERSE_PENALTY)
                target = self._dataset.outcomes[rows] == outcome
            if len(np.unique(target)) > 1:
                model.fit(matrix, target, weights[rows] / weights[rows].mean())
                coefficients[:, place] = np.ravel(model.coef_)
                intercepts[place] = np.ravel(model.intercept_)[0]
        return TextModel(self.words, self._tfidf.idf_, coefficients, intercepts, TOKENIZER)


def texts_in(rows: Any, name: Name) -> list[str]:
    """Return the ``texts_of`` a column."""
    cells = cells_in(rows, name, ("text",))
    return [*map(_tidied, cells)] if cells else texts_of(column(rows, name, "The model"))


def texts_of(values: pd.Series) -> list[str]:
    """Return a column's texts in one spelling. A missing one is empty."""
    codes, distinct = values.astype(TEXT).array.factorize()
    tidied = [*map(_tidied, distinct.tolist()), ""]
    return [tidied[code] for code in codes]


def _tidied(text: Any) -> str:
    tidied = " ".join(normalize("NFKC", (text or "")[:MAX_CHARACTERS]).lower().split())
    return "" if tidied in NA_WORDS else tidied


def _common_words(texts: list[str], dataset: Dataset) -> tuple[list[str], Any]:
    """Return the words that are common enough to keep, and each row's counts of them."""
    rows = subsample(MAX_ROWS, np.arange(len(texts)), 0)
    words, terms, counts = _counted(texts)
    sample = counts[rows]
    kept = np.flatnonzero(np.bincount(sample.indices, minlength=len(terms)) >= MIN_TEXTS)
    kept = kept[np.argsort(-sample[:, kept].sum(axis=0), kind="stable")[:MAX_WORDS]]
    named = (dataset.frame[name] for name in dataset.roles.recurring)
    owners = [pd.Series(one) for one in (dataset.split_keys.groups, *named) if one is not None]
    # An entity with few values, such as a country, is not a person.
    owners = [pd.Series(texts), *(one for one in owners if one.nunique() >= 10 * MIN_TEXTS)]
    for codes in (codes_of(one)[rows] for one in owners):
        members = sparse.csr_array((np.ones(len(rows)), (codes, np.arange(len(rows)))))
        kept = kept[(members @ sample[:, kept] > 0).sum(axis=0) >= MIN_TEXTS]
    places = {joined([words[one] for one in terms[at] if one >= 0]): at for at in kept}
    return sorted(places), counts[:, [places[term] for term in sorted(places)]].sorted_indices()


def _counted(texts: list[str]) -> tuple[list[str], Positions, Any]:
    """Return the words, the places of each term's one or two words, and each text's term counts.

    Most pairs are too rare to keep, so it is far quicker not to spell them out.
    """
    places: dict[str, int] = defaultdict(itertools.count().__next__)
    found = []
    for text in texts:
        own = np.fromiter(map(places.__getitem__, words_of(text)), np.int64)
        found.append(np.concatenate([own, (own[:-1] + 1 << 32) + own[1:]]))
    codes, terms = pd.factorize(np.concatenate(found))
    ends = np.cumsum([0, *map(len, found)], dtype=np.int32)
    counts = sparse.csr_array(
        (np.ones(len(codes)), codes.astype(np.int32), ends), (len(texts), len(terms))
    )
    counts.sum_duplicates()
    return [*places], np.column_stack([(terms >> 32) - 1, terms % 2**32]), counts
