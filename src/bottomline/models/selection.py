"""Choosing the useful ones of many features, by what they add on rows that a model has not seen."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Floats, Name
from bottomline.data.splitting import Fold, subsample
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.small_trees import Loss, losses

# Shallow trees with random cuts spread their reliance over features that say the same.
SETTINGS = {"learning_rate": 0.05, "num_leaves": 4, "extra_trees": True, "feature_fraction": 0.15}
SETTINGS |= {"lambda_l2": 5, "max_bin": 31, "seed": 0}
SETTINGS |= {"num_threads": 1, "force_col_wise": True, "verbosity": -1}
ROUNDS, MAX_FOLDS, MAX_CLASSES, MAX_VALIDATED = 120, 5, 5, 4_000
# The best features are kept, up to MAX_KEPT, until they have SHARE_KEPT of the usefulness.
MAX_KEPT, SHARE_KEPT = 60, 0.98
# A group of features is useful if it lowers the loss by this many standard errors.
STANDARD_ERRORS = 1.5


class _Target(NamedTuple):
    """What features may be needed for. The trees for it may also read the columns ``beside``."""

    loss: Loss
    values: Floats
    weights: Floats
    beside: tuple[Any, ...] = ()


class _HeldOut(NamedTuple):
    """A target's validation rows, with the trees' output and each column's share of that."""

    target: _Target
    outputs: Floats
    contributions: pd.DataFrame

    def gains(self, names: Collection[Name]) -> Floats:
        """Return how much higher each row's loss is without what some columns contribute."""
        loss, values, weights, _ = self.target
        own = self.contributions.loc[:, self.contributions.columns.isin(names)].to_numpy()
        without = losses(loss, values, self.outputs - own.sum(axis=1))
        return weights * (without - losses(loss, values, self.outputs))

    def is_useful(self, names: Collection[Name]) -> bool:
        """Say whether some columns together lower the loss by more than chance would."""
        gains = self.gains(names)
        return bool(gains.sum() > STANDARD_ERRORS * np.linalg.norm(_centred(gains)))


def useful_features(
    dataset: Dataset, others: Collection[Name], groups: Collection[list[str]], folds: list[Fold]
) -> list[Name]:
    """Return those of the ``groups``' columns that help to predict, beside the ``others``.

    Small trees learn from each fold's training rows. A column's usefulness is how much the loss on
    the fold's other rows rises without its Shapley value. No column of a useless group stays.
    """
    candidates = {name: None for names in groups for name in names}
    frame = dataset.frame[[*others, *candidates]]
    features, kept = FeaturePipeline.for_trees(frame), dict[Name, float]()
    matrix = features.matrix(frame)
    for target in _targets(dataset):
        if not (found := _held_out(features, matrix, target, folds)):
            continue
        useless = {name for names in groups if not found.is_useful(names) for name in names}
        names = [one for one in features.input_names if one in candidates and one not in useless]
        gains = pd.Series({name: found.gains([name]).sum() for name in names}, dtype=float)
        gains = gains[gains > 0]
        shares = gains.sort_values(ascending=False, kind="stable") / gains.sum()
        for name, share in shares[shares.cumsum() - shares < SHARE_KEPT].items():
            kept[name] = max(kept.get(name, 0.0), share)
    return sorted(kept, key=lambda name: -kept[name])[:MAX_KEPT]


def _targets(dataset: Dataset) -> Iterator[_Target]:
    """Yield the outcome, and what else a ledger needs models of."""
    outcomes, weights, everyone = dataset.outcomes, dataset.weights, dataset.population.weights
    actions = (dataset.treatment.actions,) if dataset.treatment else ()
    if dataset.is_numeric:
        scores = stats.norm.ppf(stats.rankdata(outcomes) / (len(outcomes) + 1))
        own = [_Target("l2", scores, weights, actions)]
    else:
        own = [_Target("binary", one, weights, actions) for one in _indicators(outcomes)]
    yield from own
    for got in _indicators(actions[0]) if actions else ():
        yield _Target("binary", got, weights)
        # The mean of this product is in proportion to the action's effect.
        yield _Target("l2", _centred(own[0].values) * _centred(got), weights)
    if dataset.observed and dataset.observed.hidden.any():
        yield _Target("binary", dataset.observed.hidden.astype(np.float64), everyone)


def _centred(values: Any) -> Any:
    return values - values.mean(axis=0)


def _indicators(codes: Codes) -> list[Floats]:
    """Mark the rows of each of the most frequent codes. Of two, one says it all."""
    frequent = np.argsort(-np.bincount(codes), kind="stable")
    return [(codes == one) * 1.0 for one in frequent[len(frequent) == 2 :][:MAX_CLASSES]]


def _held_out(
    features: FeaturePipeline, matrix: Floats, target: _Target, folds: list[Fold]
) -> _HeldOut | None:
    import lightgbm  # Here, so that a policy that only decides never imports it.

    loss, values, weights, beside = target
    matrix = np.column_stack([matrix, *beside])
    settings = SETTINGS | {
        "objective": loss,
        "min_data_in_leaf": max(int(len(matrix) ** 0.5 / 3), 5),
    }
    whole: Any = lightgbm.Dataset(
        matrix,
        values,
        weight=weights / weights.mean(),
        categorical_feature=features.category_places,
        params=settings,
    )
    rows, parts = [], list[Any]()
    for train, validation in folds[-MAX_FOLDS:]:
        if weights[train].any() and weights[validation].any():
            rows.append(own := subsample(MAX_VALIDATED, validation, 0))
            trees = lightgbm.train(settings, whole.subset(train), ROUNDS)
            parts.append(trees.predict(matrix[own], pred_contrib=True, num_threads=1))
    if not rows:
        return None
    at, width = np.concatenate(rows), len(features.sources)
    # A column earns nothing by moving all of a period's rows alike.
    centred = np.concatenate([_centred(one)[:, :width] for one in parts])
    outputs = np.concatenate(parts).sum(axis=1)
    validated = _Target(loss, values[at], weights[at])
    return _HeldOut(validated, outputs, pd.DataFrame(centred, columns=features.sources))
