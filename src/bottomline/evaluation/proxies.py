"""Which columns tell a row's protected group, although no model reads the group itself."""

import numpy as np
import pandas as pd

from bottomline.data.duplicates import codes_of
from bottomline.data.frames import Floats, Positions
from bottomline.evaluation.bins import Bins
from bottomline.evaluation.totals import Figures

# A Cramér's V from this on is usually called a small association, and a lower one negligible.
MIN_ASSOCIATION, MAX_PROXIES, DECILES = 0.1, 5, 10


def proxies_of(groups: Bins, frame: pd.DataFrame, weights: Floats) -> list[Figures]:
    """Return the columns that are associated with the groups, the strongest first."""
    found = {name: association(_levels(one), groups.codes, weights) for name, one in frame.items()}
    ranked = sorted(found, key=lambda name: -found[name])[:MAX_PROXIES]
    return [
        {"column": name, "association": found[name]}
        for name in ranked
        if found[name] >= MIN_ASSOCIATION
    ]


def association(first: Positions, second: Positions, weights: Floats) -> float:
    """Return Cramér's V with Bergsma's correction, without which many levels would look related."""
    counted = weights > 0
    rows, columns = (np.unique(one[counted], return_inverse=True)[1] for one in (first, second))
    shares = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(shares, (rows, columns), weights[counted] / weights.sum())
    size, freedom = weights.sum() ** 2 / (weights @ weights), np.array(shares.shape) - 1
    if size <= 1 or (most := (freedom - freedom**2 / (size - 1)).min()) < 0.5:
        return 0.0
    independent = np.outer(shares.sum(axis=1), shares.sum(axis=0))
    squared = ((shares - independent) ** 2 / independent).sum() - freedom.prod() / (size - 1)
    return float(np.sqrt(np.clip(squared / most, 0, 1)))


def _levels(values: pd.Series) -> Positions:
    """Return every category's own code, as a postcode has many, and a number's tenth."""
    if values.dtype.kind not in "iufMm" or values.nunique() <= DECILES:
        return codes_of(values)
    return np.ceil(DECILES * values.rank(pct=True).to_numpy(float, na_value=0)).astype(np.intp)
