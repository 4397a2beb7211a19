"""A few values that stand in for columns which are known only afterwards."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import Floats, Name, amounts, column, numbers
from bottomline.errors import InputError
from bottomline.objectives.payoffs import Cell

MOST_STAND_INS = 16
CLEARLY_LESS = 0.9


@dataclass(frozen=True)
class StandIns:
    """Values for the late columns, a list for each, with the share of rows that each is for.

    A column's values may be ``per`` unit of a known one, as a recovery is of its loan.
    """

    columns: list[Name]
    per: list[Name | None]
    values: list[list[Any]]
    shares: list[float]

    @classmethod
    def of(cls, late: pd.DataFrame, known: pd.DataFrame, weights: Floats) -> Self:
        """Take the rows' distinct values if they are few, and otherwise those of even slices."""
        late, known = (
            pd.DataFrame({name: _typed(values) for name, values in frame.items()})
            for frame in (late, known)
        )
        per = [_scales_with(late[name], known) for name in late]
        for name, size in zip(late.columns, per, strict=True):
            if size is not None:
                late[name] /= known[size]
        group = late.groupby([*late.columns]).ngroup().to_numpy()
        if group.max() >= MOST_STAND_INS:
            sizes = np.bincount(group, weights)
            middles = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
            group = (middles * MOST_STAND_INS).astype(int)[group]
        slices = [group == number for number in np.unique(group)]
        return cls(
            late.columns.tolist(),
            per,
            [[_typical(late[name][rows], weights[rows]) for rows in slices] for name in late],
            [float(weights[rows].sum() / weights.sum()) for rows in slices],
        )

    def mean_and_spread(self, cell: Cell, frame: pd.DataFrame) -> tuple[Floats, Floats]:
        """Return the mean of a cell over the stand-ins, and its standard deviation."""
        frame, tried = frame.copy(deep=False), []
        sizes = [
            None if by is None else amounts(column(frame, by, "The policy")) for by in self.per
        ]
        for stand_in in zip(*self.values, strict=True):
            for name, size, value in zip(self.columns, sizes, stand_in, strict=True):
                frame[name] = value if size is None else value * size
            tried.append(cell.evaluate(frame))
        pairs = [*zip(self.shares, tried, strict=True)]
        mean: Any = sum(share * money for share, money in pairs)
        return mean, np.sqrt(sum(share * (money - mean) ** 2 for share, money in pairs))


def _scales_with(values: pd.Series, known: pd.DataFrame) -> Name | None:
    """Return the known column per unit of which the values are clearly steadier, if any is."""

    def unsteadiness(amounts: pd.Series) -> float:
        return float((amounts - amounts.mean()).abs().mean() / amounts.abs().mean())

    if values.dtype == "str" or not values.any():
        return None
    options: dict[Name | None, float] = {None: CLEARLY_LESS * unsteadiness(values)}
    for name, size in known.select_dtypes("number").items():
        if size.min() > 0:
            options[name] = unsteadiness(values / size)
    return min(options, key=options.__getitem__)


def _typed(cells: pd.Series) -> pd.Series:
    """Return a column as float64 if it holds numbers, and otherwise as text."""
    values = cells.reset_index(drop=True)
    try:
        return pd.Series(numbers(values))
    except InputError:
        return values.astype("str")


def _typical(values: pd.Series, weights: Floats) -> float | str:
    if values.dtype == "str":
        return str(values.mode().iloc[0])
    # The mean of equal numbers must equal them, as a formula may test for it.
    return float(np.clip(np.average(values, weights=weights), values.min(), values.max()))
