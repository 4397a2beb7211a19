"""What was known before an experiment's action, but is no feature. Only its estimates read that.

It is encoded anew for each table, so a policy keeps none of its values.
"""

from collections.abc import Collection
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.duplicates import codes_of
from bottomline.data.frames import Floats, Name, Positions, totals_by
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.learners.rows import FeatureMatrix

# The name of the rows' groups, which need not be a column.
GROUPS = "groups"
# Groups were assigned whole if this share of their rows are in groups that had only one action.
NEARLY_ALL = 0.9
# Groups had their own shares of the actions if their rows agree by STANDARD_ERRORS.
STANDARD_ERRORS = 4.0
# A column forms groups if it has MANY_VALUES, and SHARE_REPEATED of its rows share theirs.
MANY_VALUES, SHARE_REPEATED = 20, 0.25


class Covariates(NamedTuple):
    """Prepared columns, with the name of the column that each comes from.

    ``groupings`` has the codes of the groups, and of any column with many values that recur.
    """

    matrix: FeatureMatrix
    sources: list[Name]
    groupings: dict[Name, Positions]

    @classmethod
    def of(cls, dataset: Dataset, names: Collection[Name], inputs: Collection[Name] = ()) -> Self:
        """Prepare these columns, and the rows' times. The models' ``inputs`` only form groups."""
        columns = {name: dataset.frame.get(name) for name in (*names, *inputs, dataset.roles.time)}
        groupings = _groupings(columns)
        if (groups := declared_groups(dataset)) is not None:
            groupings[GROUPS] = codes_of(pd.Series(groups))
        found = cls(FeatureMatrix(np.zeros((len(dataset), 0)), []), [], groupings)
        if names:
            frame = dataset.frame[[*names]]
            features = FeaturePipeline.for_trees(frame)
            found = cls(FeatureMatrix.of(features.transform(frame)), features.sources, groupings)
        times, time = dataset.split_keys.times, dataset.roles.time
        if times is not None and time is not None:
            found = found._adding(time, (times - times.min())[:, None])
        return found

    def with_group_shares(self, dataset: Dataset, parts: Positions) -> Self:
        """Add each action's share of the row's group, if the propensities do not explain those.

        Trees learn little about a group, such as a postcode, from its few other rows. Given its
        own shares, rows are compared within the group, however small it is.
        """
        treatment, found = dataset.treatment, self
        got = treatment.actions[:, None] == np.arange(treatment.propensities.shape[1])
        errors, rows = got - treatment.propensities, np.arange(len(got))
        for name, codes in self.groupings.items():
            sizes = np.bincount(codes)[codes]
            shares = np.transpose([totals_by(codes, one * 1.0)[codes] / sizes for one in got.T])
            if (shares[sizes > 1] == 1).sum() >= NEARLY_ALL * (sizes > 1).sum():
                continue
            linked = dataset.split_keys.groups
            units = rows if linked is None or name == GROUPS else linked
            # Models of the other parts follow a group's total, but not that of one part's rows.
            cells = codes, codes * (parts.max() + 1) + parts
            if any(_are_correlated(one, own, units) for one in errors.T for own in cells):
                found = found._adding(name, shares)
        return found

    def after(self, features: FeatureMatrix) -> FeatureMatrix:
        """Return the features, followed by these columns."""
        (values, categories), count = self.matrix, features.values.shape[1]
        places = [*features.categories, *(count + place for place in categories)]
        return FeatureMatrix(np.hstack([features.values, values]), places)

    def _adding(self, name: Name, values: Floats) -> Self:
        matrix = self.matrix._replace(values=np.hstack([self.matrix.values, values]))
        return self._replace(matrix=matrix, sources=[*self.sources, *[name] * values.shape[1]])


def declared_groups(dataset: Dataset) -> Any:
    """Return each row's group or else its id, which may recur, if the rows have either."""
    groups = dataset.split_keys.named_groups
    return dataset.frame.get(dataset.roles.id) if groups is None else groups


def _groupings(columns: dict[Any, pd.Series | None]) -> dict[Name, Positions]:
    found = {name: codes_of(values) for name, values in columns.items() if values is not None}
    return {
        name: codes
        for name, codes in found.items()
        if codes.max() >= MANY_VALUES and np.mean(np.bincount(codes)[codes] > 1) >= SHARE_REPEATED
    }


def _are_correlated(errors: Floats, cells: Positions, units: Positions) -> bool:
    """Test whether the errors of different units agree within their cells."""
    pairs, places = np.unique(cells * (units.max() + 1) + units, return_inverse=True)
    totals, cells = totals_by(places, errors), pairs // (units.max() + 1)
    sizes, sums, squares, fourths = (totals_by(cells, totals**power) for power in (0, 1, 2, 4))
    # The products of a cell's pairs of errors have a mean of zero, if those are independent.
    products = (sums**2 - squares) / sizes.clip(1)
    variances = 2 * (squares**2 - fourths).clip(0) / sizes.clip(1) ** 2
    return bool(products.sum() > STANDARD_ERRORS * variances.sum() ** 0.5)
