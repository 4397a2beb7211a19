"""scikit-learn's metrics of decisions at every threshold at once, from one sort of the rows."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from bottomline.data.cases import Cases
from bottomline.data.frames import Floats, totals_by


class Confusion(NamedTuple):
    """The four weighted counts at each threshold, from flagging all rows to flagging none."""

    tp: Floats
    fp: Floats
    fn: Floats
    tn: Floats

    @classmethod
    def by_threshold(cls, statistic: Floats, cases: Cases) -> Self:
        """Count the results of flagging the rows whose ``statistic`` is above each threshold."""
        group = np.unique(statistic, return_inverse=True)[1]
        fn, tn = (
            np.append(0, totals_by(group, cases.weights * rows).cumsum())
            for rows in (cases.positive, ~cases.positive)
        )
        return cls(fn[-1] - fn, tn[-1] - tn, fn, tn)

    def metric(self, name: str) -> Floats | None:
        """Return a scorer's values, or None if it is not one that is worked out here."""
        base, _, average = name.rpartition("_")
        if base not in ONE_SIDED or average not in ("macro", "micro", "weighted"):
            return METRICS[name](self) if name in METRICS else None
        other = Confusion(*self[::-1])
        if average == "micro":
            return METRICS[base](Confusion(*np.add(self, other)))
        share = 0.5 if average == "macro" else (self.tp + self.fn) / sum(self)
        return share * METRICS[base](self) + (1 - share) * METRICS[base](other)


def _ratio(above: Floats, below: Floats) -> Floats:
    """Divide. As in scikit-learn, a metric that is undefined is 0."""
    return np.divide(above, below, out=np.zeros(len(above)), where=below > 0)


def _matthews(c: Confusion) -> Floats:
    margins = (c.tp + c.fp) * (c.tp + c.fn) * (c.tn + c.fp) * (c.tn + c.fn)
    return _ratio(c.tp * c.tn - c.fp * c.fn, np.sqrt(margins))


ONE_SIDED: dict[str, Callable[[Confusion], Floats]] = {
    "precision": lambda c: _ratio(c.tp, c.tp + c.fp),
    "recall": lambda c: _ratio(c.tp, c.tp + c.fn),
    "f1": lambda c: _ratio(2 * c.tp, 2 * c.tp + c.fp + c.fn),
    "jaccard": lambda c: _ratio(c.tp, c.tp + c.fp + c.fn),
}
METRICS: dict[str, Callable[[Confusion], Floats]] = ONE_SIDED | {
    "accuracy": lambda c: (c.tp + c.tn) / sum(c),
    "balanced_accuracy": lambda c: (_ratio(c.tp, c.tp + c.fn) + _ratio(c.tn, c.tn + c.fp)) / 2,
    "matthews_corrcoef": _matthews,
}
