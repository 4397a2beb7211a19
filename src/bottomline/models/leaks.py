"""Finding a column that alone gives the outcome away."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeRegressor

from bottomline.data.cases import Cases
from bottomline.data.frames import Flags, Floats
from bottomline.models.features import FOR_TREES, Feature, Name
from bottomline.models.learners.rows import at_most
from bottomline.models.preparation import Preparation

# The ROC AUC, on held-out rows, from which a column is too good to be true.
TOO_GOOD = 0.99
# With fewer rows of an outcome, that could be chance.
FEWEST_ROWS, MOST_ROWS = 10, 5_000


def find_leaks(cases: Cases, exempt: Collection[Name]) -> dict[Name, float] | None:
    """Return the columns that each tell the outcomes apart, with their ROC AUC, if rows allow."""
    by_outcome = [np.flatnonzero(cases.outcomes == k) for k in np.unique(cases.outcomes)]
    if len(by_outcome) < 2 or min(map(len, by_outcome)) < FEWEST_ROWS:
        return None
    rng = np.random.default_rng(0)
    drawn = cases.take(
        np.concatenate([rng.permutation(at_most(MOST_ROWS, one, 0)) for one in by_outcome])
    )
    preparation = Preparation.learn(cases.frame, (), FOR_TREES, exempt)
    # Of two outcomes, one says it all.
    targets = [drawn.outcomes == k for k in np.unique(cases.outcomes)[len(by_outcome) == 2 :]]

    def leaks(features: list[Feature]) -> dict[Name, float]:
        scores = {
            feature.name: max(
                float(np.mean([_alone(values, one, are_levels=as_levels) for one in targets]))
                for values, as_levels in _views(feature, drawn.frame)
            )
            for feature in features
        }
        return {name: score for name, score in scores.items() if score >= TOO_GOOD}

    # The days until a date that leaks would leak too, through no fault of the other date.
    suspects = [one for one in preparation.features if one.name not in exempt]
    intervals = [one for one in suspects if one.until is not None and one.until not in exempt]
    return leaks([replace(one, until=None) for one in suspects]) or leaks(intervals)


def _views(feature: Feature, frame: pd.DataFrame) -> Iterator[tuple[Floats, bool]]:
    """Yield all that a model gets of a column. Numbers may be codes, so they are levels too."""
    for _, values in feature.prepare(frame):
        if not isinstance(values, pd.Categorical):
            yield values, False
        yield pd.factorize(values)[0] + 1.0, True


def _alone(values: Floats, target: Flags, *, are_levels: bool) -> float:
    """Learn a target from one column on every other row, and score that on the rest, both ways."""
    guesses, even = np.empty(len(values)), np.arange(len(values)) % 2 == 0
    for taught in (even, ~even):
        if are_levels:
            codes = values.astype(int)
            rows, hits = (np.bincount(codes, taught * one) for one in (1.0, target))
            guesses[~taught] = ((hits + target.mean()) / (rows + 1))[codes[~taught]]
        else:
            tree = DecisionTreeRegressor(max_leaf_nodes=8, random_state=0)
            tree.fit(values[taught, None], target[taught])
            guesses[~taught] = tree.predict(values[~taught, None])
    return float(roc_auc_score(target, guesses))
