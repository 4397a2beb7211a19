"""A search's out-of-fold table, on which a policy's rule is tuned again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.cases import Cases
from bottomline.data.frames import Floats, Name, Positions, amounts, column
from bottomline.data.labels import Labels
from bottomline.data.ordering import Order
from bottomline.data.probabilities import by_outcome, compact
from bottomline.errors import InputError

PREFIX = "out_of_fold."


class Stamp(NamedTuple):
    """Enough to know a policy's own table by: its distinct rows, and a sum of its probabilities."""

    rows: int
    squares: float


@dataclass(frozen=True)
class OutOfFold:
    """The cases at ``rows`` were validated in ``folds``, and got these calibrated probabilities."""

    cases: Cases
    rows: Positions
    folds: Positions
    probability: Floats

    @classmethod
    def read(cls, table: Any, labels: Labels, stamp: Stamp, columns: Sequence[Name]) -> Self:
        """Undo ``table``, provided that it has this stamp. A file makes text of the ``columns``."""
        if not isinstance(table, pd.DataFrame):
            raise InputError("`out_of_fold` must be a frame: a search's `out_of_fold_`.")

        def ours(name: str) -> pd.Series:
            return column(table, PREFIX + name, "Repricing")

        _, first, rows = np.unique(ours("row"), return_index=True, return_inverse=True)
        frame = table.drop(columns=[name for name in table if str(name).startswith(PREFIX)])
        frame = frame.rename(columns={str(name): name for name in columns})
        weights = ours("weight") if PREFIX + "weight" in table else None
        times, groups, links = (
            ours(name).to_numpy() if PREFIX + name in table else None
            for name in ("time", "group", "link")
        )
        cases = Cases.gather(frame, labels.encode(ours("outcome")), weights)
        cases = replace(cases, order=Order(times, groups, links=links)).take(first)
        chances = [amounts(ours(f"probability_{label}")) for label in labels.outcomes]
        read = cls(cases, rows, ours("fold").to_numpy(), compact(np.array(chances).T))
        if not np.allclose(read.stamp, stamp, rtol=1e-10, atol=0):
            raise InputError(
                "This out-of-fold table is not the one that the policy's search made, so its "
                "probabilities would give wrong prices. Pass that search's table, whole."
            )
        return read

    @property
    def stamp(self) -> Stamp:
        """What a policy keeps of the table."""
        weights = self.cases.weights[self.rows]
        squares = float(np.sum(weights @ self.probability**2))
        return Stamp(len(np.unique(self.rows[weights > 0])), squares)

    def table(self, labels: Labels) -> pd.DataFrame:
        """Return a line for each pair: the row's own columns, then those of the search."""
        pairs = self.cases.take(self.rows)
        ours = {"row": self.rows, "fold": self.folds, "outcome": labels.decode(pairs.outcomes)}
        optional: dict[str, Any] = {"weight": pairs.sample_weight, "time": pairs.order.times}
        optional |= {"group": pairs.order.groups, "link": pairs.order.links}
        ours |= {name: values for name, values in optional.items() if values is not None}
        for label, chance in zip(labels.outcomes, by_outcome(self.probability).T, strict=True):
            ours[f"probability_{label}"] = chance
        return pairs.frame.assign(**{PREFIX + name: values for name, values in ours.items()})
