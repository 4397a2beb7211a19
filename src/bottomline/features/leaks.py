"""Finding a column that gives the outcome away, and so cannot be known when a row is decided."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.feature_selection import chi2

from bottomline.data.column_schema import kind_of
from bottomline.data.dataset import Dataset
from bottomline.data.duplicates import codes_of, first_of_group
from bottomline.data.frames import Flags, Floats, Name, Positions, numbers, totals_by
from bottomline.data.splitting import subsample
from bottomline.features.encoders import FOR_TREES, ColumnEncoder
from bottomline.features.pipeline import FeaturePipeline
from bottomline.features.text import TextEncoder, TextTrainer

# The ROC AUC, on held-out rows, from which a column is too good to be true.
TOO_GOOD = 0.99
# The same for its rank correlation with a numeric outcome. Last week's value can come close.
TOO_CORRELATED, MIN_NUMERIC_ROWS, MANY_ZEROS = 0.999, 50, 0.25
# With fewer rows of an outcome, that could be chance.
MIN_ROWS, MAX_ROWS = 10, 5_000
BINS, WORDS_TRIED = 32, 10
# Values belong to one outcome if they are TIMES_AS_FREQUENT there, and predict it with PRECISION.
TIMES_AS_FREQUENT, PRECISION = 50, 0.95
# They are a leak once they mark this share of that outcome's rows: if the other outcomes all have
# one value, if they are only some of the categories, and if the outcome is the majority class.
SHARE_IF_FILLED_IN, SHARE_IF_CATEGORIES, SHARE_IF_USUAL = 0.25, 0.75, 0.9
# Values are missing from the first action only if it should have had ROWS_EXPECTED with them.
ROWS_EXPECTED = 12
BY_CHANCE = 1e-9
# A mediator rules the outcome out for at least SHARE_RULED_OUT of the rows. That share differs
# between the actions by STANDARD_ERRORS.
SHARE_RULED_OUT, STANDARD_ERRORS = 0.25, 4.0
MAX_STATUSES = 10
# A confounder's numbers are put in CONFOUNDER_BINS, and each bin's mean is shrunk by PRIOR_ROWS.
CONFOUNDER_BINS, PRIOR_ROWS = 16, 10


class Leak(NamedTuple):
    """How well a column alone gives the outcome away, by some ``measure``.

    If its values mark one outcome, the rest says which and how much of it.
    """

    score: float
    outcome: int | None = None
    share: float = 0.0
    measure: str = "ROC AUC"


def find_leaks(dataset: Dataset, names: Collection[Name]) -> dict[Name, Leak] | None:
    """Return those of the columns that give the outcome away, or None if there are too few rows."""
    # Copies would give away each other's outcomes.
    dataset = _one_of_each(dataset, dataset.split_keys.links)
    return (_of_numbers if dataset.is_numeric else _of_classes)(dataset, names)


def find_filled_in(dataset: Dataset, names: Collection[Name]) -> tuple[Name, int] | None:
    """Return a column that has its usual value in every row but some of one outcome, and that one.

    However few they are, a policy that reads it would act on just those rows.
    """
    dataset = _one_of_each(dataset, dataset.split_keys.groups)
    for name in () if dataset.is_numeric else names:
        codes = codes_of(dataset.frame[name])
        outcomes = dataset.outcomes[codes != np.bincount(codes).argmax()]
        if len(outcomes) >= MIN_ROWS and not np.ptp(outcomes):
            rate = np.mean(dataset.outcomes == outcomes[0])
            if rate < 0.5 and rate ** len(outcomes) < BY_CHANCE:
                return name, int(outcomes[0])
    return None


def find_status(dataset: Dataset, names: Collection[Name]) -> Name | None:
    """Return a column of few values, or of some empty ones, that rule an outcome out altogether.

    Where a customer has a row for each month, today's status does not show in which month they
    left. But none of those who are still active has ever left.
    """
    outcomes = dataset.outcomes if not dataset.is_numeric else np.zeros(len(dataset), np.intp)
    occurred = outcomes != np.bincount(outcomes).argmax()
    for name in names:
        codes = codes_of(values := dataset.frame[name])
        codes = codes if codes.max() <= MAX_STATUSES else values.isna().to_numpy() * 1
        never = (np.bincount(codes, occurred) == 0)[codes]
        if never.mean() >= SHARE_RULED_OUT and (1 - occurred.mean()) ** never.sum() < BY_CHANCE:
            return name
    return None


def find_treatment_leak(dataset: Dataset, names: Collection[Name]) -> Name | None:
    """Return a column that gives away which action a row got, and so was filled in after it.

    Whether an offer was opened is such a column, however few did. A column that rules out an action
    for some rows is not, and neither is one that stated propensities already depend on.
    """
    treatment, groups = dataset.treatment, dataset.split_keys.groups
    chances = treatment.propensities
    if treatment.received is not None and chances is None and np.ptp(treatment.received) > 0:
        return None
    # What describes a group would give away an action that it shares.
    dataset = _one_of_each(dataset, groups)
    is_first = dataset.treatment.actions == 0
    chance = np.full(len(dataset), is_first.mean())
    if chances is not None:
        chance = dataset.treatment.propensities[:, 0]
    for name in names if is_first.any() else ():
        codes = codes_of(dataset.frame[name])
        unusual = codes != np.bincount(codes[is_first]).argmax()
        expected = chance @ unusual
        if expected >= ROWS_EXPECTED and (unusual & is_first).sum() <= expected / TIMES_AS_FREQUENT:
            return name
    if chances is None or not np.ptp(chances, axis=0).any():
        leaks = _of_classes(replace(dataset, outcomes=dataset.treatment.actions), names) or {}
        return next((name for name, leak in leaks.items() if leak.score >= TOO_GOOD), None)
    return None


def find_mediator(dataset: Dataset, names: Collection[Name]) -> Name | None:
    """Return a column that the outcome cannot occur without, and that differs between the actions.

    A visit on the way to a purchase is one. Given the visit, an e-mail would seem to do nothing.
    """
    treatment, groups = dataset.treatment, dataset.split_keys.groups
    stated = treatment.received if treatment.propensities is None else treatment.propensities
    if stated is not None and np.ptp(stated, axis=0).any():
        return None
    dataset = _one_of_each(dataset, groups)
    is_first = dataset.treatment.actions == 0
    for name in names if np.ptp(is_first * 1) else ():
        if (without := _rules_out(dataset, name)) is not None:
            errors = abs(np.corrcoef(without, is_first)[0, 1]) * len(dataset) ** 0.5
            if errors > STANDARD_ERRORS:
                return name
    return None


def find_confounders(dataset: Dataset, names: Collection[Name], parts: Positions) -> Iterator[Name]:
    """Yield the columns that go with what is still unexplained of both the outcome and the action.

    Each row is given the outcome's mean error at its value of the column in the other ``parts``.
    """
    treatment, groups, weights = dataset.treatment, dataset.split_keys.groups, dataset.weights
    got = treatment.actions[:, None] == np.arange(treatment.propensities.shape[1])
    errors, weights = treatment.errors(dataset.outcomes), weights / weights.mean()
    errors -= got @ ((got.T * weights) @ errors / np.maximum(weights @ got, 1e-300)[:, None])

    def standard_errors(terms: Floats) -> float:
        totals = weights * terms if groups is None else totals_by(groups, weights * terms)
        return float(totals.sum() / (np.linalg.norm(totals) or 1))

    for name in names:
        codes = codes_of(values := dataset.frame[name])
        if codes.max() > CONFOUNDER_BINS and kind_of(values) in ("number", "date", "duration"):
            codes = (values.rank(pct=True) * CONFOUNDER_BINS).fillna(-1).to_numpy(np.intp) + 1
        for error in errors.T:
            held_out = _held_out_means(codes, error, weights, parts)
            if standard_errors(held_out * error) > STANDARD_ERRORS / 2 and any(
                abs(standard_errors(held_out * one)) > STANDARD_ERRORS
                for one in (got - treatment.propensities).T
            ):
                yield name
                break


def follows_outcome(dataset: Dataset, name: Name) -> bool:
    """Say whether a column holds the outcome, is filled in with it, or is a step on its way."""
    is_step = _rules_out(dataset, name) is not None
    return bool(is_step or find_filled_in(dataset, [name]) or find_leaks(dataset, [name]))


def _rules_out(dataset: Dataset, name: Name) -> Flags | None:
    """Mark the rows with values at which the outcome hardly ever occurs, if those are many."""
    values, sizes = np.unique(dataset.outcomes, return_counts=True)
    occurred, codes = dataset.outcomes != values[sizes.argmax()], codes_of(dataset.frame[name])
    expected, hits = np.bincount(codes) * occurred.mean(), np.bincount(codes, occurred)
    without = ((expected >= ROWS_EXPECTED) & (hits <= expected / TIMES_AS_FREQUENT))[codes]
    return without if occurred.mean() < 0.5 and SHARE_RULED_OUT <= without.mean() < 1 else None


def _held_out_means(codes: Positions, values: Floats, weights: Floats, parts: Positions) -> Floats:
    cells = np.unique(codes * (parts.max() + 1) + parts, return_inverse=True)[1]
    totals, rows = (
        totals_by(codes, one)[codes] - totals_by(cells, one)[cells]
        for one in (weights * values, weights)
    )
    return totals / (rows + PRIOR_ROWS)


def _one_of_each(dataset: Dataset, groups: Positions | None) -> Dataset:
    """Keep the first row of each group, if there are groups."""
    return dataset if groups is None else dataset.take(np.unique(first_of_group(groups)))


def _of_numbers(dataset: Dataset, names: Collection[Name]) -> dict[Name, Leak] | None:
    """Find the columns that rank the outcomes, or that tell the exact zeros from the others."""
    if len(dataset) < MIN_NUMERIC_ROWS:
        return None
    zeros = _of_classes(replace(dataset, outcomes=(dataset.outcomes != 0) * 1), names) or {}
    leaks = {
        name: Leak(leak.score, measure="ROC AUC for an outcome of 0")
        for name, leak in zeros.items()
        # Where zeros are just the smallest outcomes, any strong feature tells them from the rest.
        if leak.score >= TOO_CORRELATED and (dataset.outcomes == 0).mean() >= MANY_ZEROS
    }
    rows = subsample(MAX_ROWS, np.arange(len(dataset)), 0)
    outcomes = pd.Series(dataset.outcomes[rows])
    for name in (name for name in names if kind_of(dataset.frame[name]) == "number"):
        values = pd.Series(numbers(dataset.frame[name].iloc[rows]))
        known = values.notna()
        if known.sum() >= MIN_NUMERIC_ROWS and min(values.nunique(), outcomes[known].nunique()) > 1:
            correlation = abs(values.corr(outcomes, "spearman"))
            if correlation >= TOO_CORRELATED:
                leaks[name] = Leak(correlation, measure="rank correlation")
    return leaks


def _of_classes(dataset: Dataset, names: Collection[Name]) -> dict[Name, Leak] | None:
    present, sizes = np.unique(dataset.outcomes, return_counts=True)
    if (tested := present[sizes >= MIN_ROWS]).size < 2:
        return None
    if not names:
        return {}
    rng = np.random.default_rng(0)
    by_outcome = [np.flatnonzero(dataset.outcomes == outcome) for outcome in tested]
    drawn = [rng.permutation(subsample(MAX_ROWS, rows, 0)) for rows in by_outcome]
    kept = np.concatenate(drawn)
    sample = Dataset(dataset.frame.iloc[kept][[*names]], dataset.outcomes[kept])
    pairs = zip(by_outcome, drawn, strict=True)
    weights = np.concatenate([np.full(len(some), len(all) / len(some)) for all, some in pairs])
    tester = _Tester({int(one): sample.outcomes == one for one in tested}, weights)

    def leaks(encoders: list[ColumnEncoder]) -> dict[Name, Leak]:
        found = {one.name: tester.test(_views(one, sample)) for one in encoders}
        return {name: leak for name, leak in found.items() if leak}

    # The days until a date that leaks would leak too, through no fault of the other date.
    encoders = FeaturePipeline.fit(sample.frame, (), FOR_TREES).encoders
    intervals = [one for one in encoders if one.reference_date is not None]
    return leaks([replace(one, reference_date=None) for one in encoders]) or leaks(intervals)


def _views(encoder: ColumnEncoder, sample: Dataset) -> Iterator[tuple[Positions, bool]]:
    """Yield all that a model gets of a column, as codes. Those of numbers are in their order."""
    if isinstance(encoder, TextEncoder):
        yield from _views_of_words(sample, encoder.name)
    for values in encoder.transform(sample.frame):
        if isinstance(values, pd.Categorical):
            yield values.codes.astype(np.intp), False
        else:
            yield np.unique(values, return_inverse=True)[1], True


def _views_of_words(sample: Dataset, name: Name) -> Iterator[tuple[Positions, bool]]:
    """Yield a text's held-out scores, and whether it has each of the most telling words."""
    if not (text := TextTrainer(sample, name)).words:
        return
    rows, halves = np.arange(len(sample)), np.arange(len(sample)) // 2 % 2
    for scores in text.cross_fitted(rows, halves).T:
        ranks = np.unique(scores, return_inverse=True)[1]
        yield ranks, True
        yield ranks * BINS // (ranks.max() + 1), False
    has_word = (text.matrix > 0).tocsc()
    for word in np.argsort(-np.nan_to_num(chi2(has_word, sample.outcomes)[0]))[:WORDS_TRIED]:
        yield has_word[:, [word]].toarray().ravel().astype(np.intp), True


class _Tester:
    """Tests columns against the same rows' outcomes. Each row stands for ``weights`` rows."""

    def __init__(self, outcomes: dict[int, Flags], weights: Floats) -> None:
        self._outcomes, self._weights = outcomes, weights
        self._targets = [*outcomes.values()][len(outcomes) == 2 :]  # Of two, one says it all.
        self._balanced = sum(rows / rows.sum() for rows in outcomes.values()) / len(outcomes)
        self._even = np.arange(len(weights)) % 2 == 0

    def test(self, views: Iterator[tuple[Positions, bool]]) -> Leak | None:
        best, marked = 0.0, None
        for codes, ordered in views:
            # Numbers may be codes, so they are tried as categories too.
            for groups in (codes, self._bins(codes)) if ordered else (codes,):
                scores = [_roc_auc(self._held_out(groups, one), one) for one in self._targets]
                best = max(best, float(np.mean(scores)))
            marked = marked or self._marked_outcome(codes, ordered=ordered)
        if best >= TOO_GOOD:
            return Leak(best)
        return marked and Leak(best, *marked)

    def _bins(self, codes: Positions) -> Positions:
        shares = np.bincount(codes, self._balanced)
        return ((shares.cumsum() - shares / 2) * BINS).astype(np.intp)[codes]

    def _held_out(self, codes: Positions, target: Flags) -> Floats:
        """Learn each code's rate on every other row, and give it to the rest, both ways."""
        rates = np.empty(len(codes))
        for train in (self._even, ~self._even):
            rows, hits = (np.bincount(codes, train * one) for one in (1.0, target))
            rates[~train] = ((hits + target.mean()) / (rows + 1))[codes[~train]]
        return rates

    def _marked_outcome(self, codes: Positions, *, ordered: bool) -> tuple[int, float] | None:
        """Find an outcome that has values of its own, as only leavers have a reason for leaving.

        A strong honest measurement has an extreme range that is all one outcome. So numbers count
        only if the other outcomes nearly all have one value, such as 0 or a missing value.
        """
        weights, sizes = self._weights, np.bincount(codes)
        for outcome, ours in self._outcomes.items():
            tried = [(codes != np.bincount(codes[~ours]).argmax(), SHARE_IF_FILLED_IN)]
            if not ordered:
                rows, hits = np.bincount(codes, weights), np.bincount(codes, weights * ours)
                theirs = (hits >= PRECISION * rows) & (sizes >= MIN_ROWS)
                tried.append((theirs[codes], SHARE_IF_CATEGORIES))
            is_usual = weights @ ours > 0.6 * weights.sum()
            for marked, least in tried:
                share, wrongly = marked[ours].mean(), marked[~ours].mean()
                if (
                    share >= max(SHARE_IF_USUAL if is_usual else least, TIMES_AS_FREQUENT * wrongly)
                    and min((marked & ours).sum(), share * (~ours).sum()) >= 2 * MIN_ROWS
                    and weights @ (marked & ours) >= PRECISION * (weights @ marked)
                ):
                    return outcome, float(share)
        return None


def _roc_auc(scores: Floats, target: Flags) -> float:
    """Return what scikit-learn's function does, whose checks take too long for a wide table."""
    codes = np.unique(scores, return_inverse=True)[1]
    hits, misses = np.bincount(codes, target), np.bincount(codes, ~target)
    return float(hits @ (misses.cumsum() - misses / 2) / (hits.sum() * misses.sum()))
