"""Which rows train, which validate, and which are held out for the test."""

import copy
from dataclasses import replace
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn import model_selection

from bottomline.data.confirmed import confirming
from bottomline.data.dataset import Dataset
from bottomline.data.duplicates import LARGEST_SHARE, first_of_group
from bottomline.data.frames import Codes, Flags, Positions
from bottomline.data.labels import strata_of
from bottomline.data.split_keys import SplitKeys
from bottomline.errors import InputError

DEFAULT_FOLDS = 5


class Fold(NamedTuple):
    """The positions of the rows that train a model, and of those that it is validated on."""

    train: Positions
    validation: Positions


def hold_out(
    outcomes: Codes, test_size: float, seed: int, keys: SplitKeys
) -> tuple[Positions, Positions]:
    """Split positions into training and test rows.

    The test rows are the latest, or else whole groups, or else have their share of each outcome.
    """
    if keys.times is not None:
        train, test = keys.either_side(keys.moment_after(1 - test_size), np.inf, seed)
        return np.flatnonzero(train), np.flatnonzero(test)
    if keys.groups is not None and _needs_group_splitter(keys):
        sizes = np.bincount(keys.groups)
        drawn = np.random.default_rng(seed).permutation(len(sizes))
        count = np.abs(sizes[drawn].cumsum() / sizes.sum() - test_size).argmin() + 1
        test = np.isin(keys.groups, drawn[:count])
        return np.flatnonzero(~test), np.flatnonzero(test)
    outcomes = strata_of(outcomes)
    try:
        train, test = model_selection.train_test_split(
            np.arange(len(outcomes)), test_size=test_size, stratify=outcomes, random_state=seed
        )
    except ValueError as error:
        raise InputError(
            f"{len(outcomes):,} rows, {np.bincount(outcomes).min():,} of them in the rarest class, "
            f"are too few for a test_size of {test_size}. Add rows or change it."
        ) from error
    return _with_whole_groups(Fold(train, test), keys.groups)


def make_folds(cv: Any, dataset: Dataset, seed: int) -> list[Fold]:
    """Turn a number of folds, a splitter or a list of splits into checked folds.

    A user's own splits need not follow a time that the user did not name.
    """
    keys, time_inferred = dataset.split_keys, dataset.roles.time_inferred
    cv = DEFAULT_FOLDS if cv is None else cv
    splitter = _splitter(cv, dataset, _needs_group_splitter(keys), seed)
    if np.ptp(dataset.outcomes[dataset.weights > 0]) == 0:
        kind = "outcome" if dataset.is_numeric else "class"
        raise InputError(f"Only one {kind} has a sample weight above zero. Give the others some.")
    positions = np.arange(len(dataset))
    is_own = not isinstance(cv, Integral)
    if is_own and time_inferred:
        keys = replace(keys, times=None)
    grouped = keys.named_groups is not None if is_own else _needs_group_splitter(keys)
    try:
        if keys.times is not None and not is_own:
            splits = _forwards(int(cv), keys, seed)
        else:
            groups = keys.groups if grouped else None
            splits = splitter.split(dataset.frame, strata_of(dataset.outcomes).astype(int), groups)
        folds = [Fold(positions[train], positions[validation]) for train, validation in splits]
    except InputError:
        raise
    except (ValueError, IndexError) as error:
        raise InputError(f"`cv` cannot split these {len(dataset):,} rows: {error}") from error
    if not folds:
        raise InputError("`cv` gave no splits. If it is a generator, pass a list instead.")
    if keys.times is None:
        # As in scikit-learn, it is up to a user's own splitter what to make of the user's groups.
        together = keys.groups if keys.named_groups is None else keys.links
        folds = [_with_whole_groups(fold, together) for fold in folds]
        folds = [fold for fold in folds if fold.validation.size] or folds
    for number, fold in enumerate(folds):
        if not fold.validation.size or np.isin(fold.validation, fold.train).any():
            raise InputError(
                f"Split {number} of `cv` must validate on some rows, and on none that it trains on."
            )
        if (seen := np.unique(dataset.classes[fold.train]).size) <= dataset.classes.max():
            classes = {0: "no rows", 1: "one class only"}.get(seen, f"{seen} of the classes only")
            advice = "Use fewer or stratified folds."
            if keys.times is not None:
                advice = (
                    "Each split trains only on rows that are a `gap` older than those it validates "
                    "on. Add earlier rows or, if the outcomes are known sooner, shorten the gap."
                )
            if keys.times is not None and time_inferred:
                advice = (
                    "The folds follow a date column, as the outcome moves with it. If that is an "
                    f"ordinary feature, {confirming([dataset.roles.time], 'time')}."
                )
            raise InputError(f"Split {number} of `cv` trains on {classes}. {advice}")
        if keys.times is not None and not (
            keys.times[fold.train].max() < keys.times[fold.validation].min() - keys.gap
        ):
            raise InputError(
                f"Split {number} of `cv` trains on rows that are not before its validation rows. "
                "Give `cv` as a number of folds, which then follow `time`."
            )
    return folds


def _needs_group_splitter(keys: SplitKeys) -> bool:
    """Small groups that the user did not name, such as copies, can follow an ordinary split."""
    if keys.groups is None or keys.named_groups is not None:
        return keys.groups is not None
    return bool(np.bincount(keys.groups).max() > LARGEST_SHARE * len(keys.groups))


def _with_whole_groups(fold: Fold, groups: Positions | None) -> Fold:
    """Move each row to the side of the split that the first row of its group is on."""
    if groups is None:
        return fold
    first = first_of_group(groups)
    return Fold(*(np.flatnonzero(np.isin(first, side)) for side in fold))


def _forwards(count: int, keys: SplitKeys, seed: int) -> list[tuple[Flags, Flags]]:
    """Validate the later half of the rows, period by period, each on what was known before it."""
    starts = np.unique([keys.moment_after((count + step) / (2 * count)) for step in range(count)])
    sides = [keys.either_side(*period, seed) for period in pairwise([*starts, np.inf])]
    return [(train, validation) for train, validation in sides if validation.any()]


def _splitter(cv: Any, dataset: Dataset, grouped: bool, seed: int) -> Any:
    if isinstance(cv, Integral):
        rarest = int(np.bincount(strata_of(dataset.outcomes)).min())
        if dataset.is_numeric and not 2 <= int(cv) <= rarest:
            raise InputError(
                f"`cv` is {cv} for {len(dataset)} rows (n_samples={len(dataset)}). Use at least 2 "
                f"folds, and at most {rarest}."
            )
        if not 2 <= int(cv) <= rarest:
            raise InputError(
                f"`cv` is {cv}, and the rarest class has {rarest} rows (n_samples={len(dataset)}, "
                f"n_features={dataset.frame.shape[1]}). Use at least 2 folds, and no more folds "
                "than that class has rows."
            )
        kind = model_selection.StratifiedGroupKFold if grouped else model_selection.StratifiedKFold
        return kind(cv, shuffle=True, random_state=seed)
    try:
        splitter = copy.deepcopy(model_selection.check_cv(cv))
    except ValueError as error:
        raise InputError(
            f"`cv` is {cv!r}. Give a number of folds, a splitter or a list of splits."
        ) from error
    if getattr(splitter, "random_state", seed) is None:
        splitter.random_state = seed
    return splitter


def subsample(count: int, rows: Positions, seed: int) -> Positions:
    """Return ``count`` positions drawn from the ``rows``, or all of those if there are fewer."""
    if len(rows) <= count:
        return rows
    return np.sort(np.random.default_rng(seed).choice(rows, count, replace=False))
