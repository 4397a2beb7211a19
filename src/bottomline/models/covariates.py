"""What was known before an experiment's action, but is no feature. Only its estimates read that.

It is encoded anew for each table, so a policy keeps none of its values.
"""

from collections.abc import Collection
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import stats

from bottomline.data.dataset import Dataset
from bottomline.data.duplicates import codes_of
from bottomline.data.frames import Flags, Floats, Name, Positions, totals_by
from bottomline.features.encoders import FOR_TREES
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.learners.rows import FeatureMatrix, as_matrix

# The name of the rows' groups, which need not be a column.
GROUPS = "groups"
# Groups were assigned whole if this share of their rows are in groups that had only one action.
NEARLY_ALL = 0.9
# Groups had their own shares of the actions if theirs differ at this level.
LEVEL = 1e-4


class Covariates(NamedTuple):
    """Prepared columns, with the name of the column that each comes from."""

    matrix: FeatureMatrix
    sources: list[Name]

    @classmethod
    def of(cls, dataset: Dataset, names: Collection[Name]) -> Self:
        """Prepare these columns, and the rows' times."""
        found = cls(FeatureMatrix(np.zeros((len(dataset), 0)), []), [])
        if names:
            frame = dataset.frame[[*names]]
            features = FeaturePipeline.fit(frame, (), FOR_TREES).sorted_by_values(frame)
            matrix = FeatureMatrix(as_matrix(features.transform(frame)), features.category_places)
            found = cls(matrix, features.sources)
        if (times := dataset.split_keys.times) is not None and (
            time := dataset.roles.time
        ) is not None:
            found = found._adding(time, (times - times.min())[:, None])
        return found

    def with_group_shares(self, dataset: Dataset) -> Self:
        """Add each action's share of the row's group, if the propensities do not explain those.

        A model never sees the groups that it predicts, so it could learn nothing from their names.
        """
        if (groups := declared_groups(dataset)) is None:
            return self
        treatment, codes = dataset.treatment, codes_of(pd.Series(groups))
        got = treatment.actions[:, None] == np.arange(treatment.propensities.shape[1])
        sizes = np.bincount(codes)[codes]
        shares = np.transpose([totals_by(codes, one * 1.0)[codes] / sizes for one in got.T])
        shares[sizes == 1] = np.nan
        if (shares == 1).sum() >= NEARLY_ALL * (sizes > 1).sum():
            return self
        pairs = zip(got.T, treatment.propensities.T, strict=True)
        is_uneven = any(_is_overdispersed(codes, *pair) for pair in pairs)
        return self._adding(GROUPS, shares) if is_uneven else self

    def after(self, features: FeatureMatrix) -> FeatureMatrix:
        """Return the features, followed by these columns."""
        (values, categories), count = self.matrix, features.values.shape[1]
        places = [*features.categories, *(count + place for place in categories)]
        return FeatureMatrix(np.hstack([features.values, values]), places)

    def _adding(self, name: Name, values: Floats) -> Self:
        matrix = self.matrix._replace(values=np.hstack([self.matrix.values, values]))
        return type(self)(matrix, [*self.sources, *[name] * values.shape[1]])


def declared_groups(dataset: Dataset) -> Any:
    """Return each row's group or else its id, which may recur, if the rows have either."""
    groups = dataset.split_keys.named_groups
    return dataset.frame.get(dataset.roles.id) if groups is None else groups


def _is_overdispersed(codes: Positions, got: Flags, chances: Floats) -> bool:
    """Test whether the groups' counts of an action are further from the expected than by chance."""
    variances, excess = (totals_by(codes, one) for one in (chances * (1 - chances), got - chances))
    if not (varies := variances > 0).any():
        return False
    squares = excess[varies] ** 2 / variances[varies]
    # In small groups with a rare action, the squares vary more than a chi-square's terms do.
    scale = np.mean(2 + 1 / variances[varies])
    return bool(stats.gamma.sf(squares.sum(), len(squares) / scale, scale=scale) < LEVEL)
