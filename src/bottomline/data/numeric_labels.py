"""A target that is a number, and the scale on which models learn it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import boxcox1p, inv_boxcox1p, ndtri

from bottomline.data.column_schema import ColumnSchema, kind_of
from bottomline.data.frames import Flags, Floats, is_missing, name_rows, numbers
from bottomline.data.labels import Label, Labels, as_target
from bottomline.data.parsing import Parser
from bottomline.errors import InputError

# A root is taken only if the values then look MARGIN times nearer to normal.
POWERS, MARGIN = (0.5, 0.25), 1.5
# The transforms are compared at this number of quantiles.
QUANTILES = 200
# Among MANY_VALUES different values, one that is FAR_LARGER times the next largest is no outcome.
MANY_VALUES, FAR_LARGER = 20, 1_000
# Values that make up less than this share say nothing of what kind of number the outcome is.
STRAY = 0.01


@dataclass(frozen=True)
class PowerTransform:
    """Draws in a long tail by a root of the distance from ``origin``, and then standardizes.

    It is Box and Cox's transform of one plus that distance in ``unit``, on either side.
    """

    origin: float = 0.0
    unit: float = 1.0
    power: float = 1.0
    mean: float = 0.0
    deviation: float = 1.0

    @classmethod
    def fit(cls, values: Floats) -> Self:
        """Choose the transform under which the values other than zero look most normal."""
        levels, usual = (np.arange(QUANTILES) + 0.5) / QUANTILES, values[have_usual_sign(values)]
        sample = np.quantile(usual[usual != 0] if usual.any() else usual, levels)
        low, high = float(usual.min()), float(usual.max())
        options = [cls(float(sample.mean()))]
        for origin in (0.0,) if low >= 0 or high <= 0 else (low, float(np.median(sample)), high):
            if (distances := np.abs(sample[sample != origin] - origin)).size and np.ptp(sample):
                share = 1.0 if low < origin < high else 0.01
                unit = float(max(share * np.median(distances), distances.min()))
                options += [cls(origin, unit, power) for power in POWERS]

        def misfit(option: PowerTransform) -> float:
            correlation = np.corrcoef(option.forward(sample), ndtri(levels))[0, 1]
            return float(1 - correlation) * (1 if option.power == 1 else MARGIN)

        best = min(options, key=misfit) if len(options) > 1 else options[0]
        scaled = best.forward(values)
        return replace(best, mean=float(scaled.mean()), deviation=float(scaled.std()) or 1.0)

    def forward(self, values: Floats) -> Floats:
        """Return the values on the models' scale."""
        distance = (values - self.origin) / self.unit
        if self.power != 1:
            distance = np.copysign(boxcox1p(np.abs(distance), self.power), distance)
        return (distance - self.mean) / self.deviation

    def inverse(self, scaled: Floats) -> Floats:
        """Undo ``forward``."""
        distance = scaled * self.deviation + self.mean
        if self.power != 1:
            distance = np.copysign(inv_boxcox1p(np.abs(distance), self.power), distance)
        return self.origin + self.unit * distance


@dataclass(frozen=True)
class NumericLabels(Labels):
    """A numeric target. It has no classes, and each row's outcome is its value.

    ``lowest`` is 0 if no outcome is negative, and otherwise lies well below them all. Models learn
    the outcome under the ``transform``, which changes nothing for a model of the user's own.
    ``decimal`` is the decimal mark of outcomes that are text, if the user has set it.
    """

    classes: tuple[()] = ()
    positive: None = None
    lowest: float = 0.0
    transform: PowerTransform = PowerTransform()
    decimal: str | None = None

    @classmethod
    def of(cls, y: Any, positive: Label | None = None, decimal: str | None = None) -> Self:
        """Check that a target has something to learn."""
        values = cls(decimal=decimal).encode(y)
        _check_no_placeholder(values, as_target(y).index)
        if positive is not None:
            raise InputError("`positive` is for labels, and this outcome is a number. Remove it.")
        if not np.ptp(values):
            raise InputError(f"The target is {values[0]:g} in every row. It must vary.")
        lowest = 0.0 if values.min() >= 0 else float(np.floor(values.min() - np.ptp(values)))
        return cls(lowest=lowest, decimal=decimal)

    @property
    def is_transformed(self) -> bool:
        """Whether the models' predictions are on another scale than the outcome."""
        return self.transform != PowerTransform()

    @property
    def not_one(self) -> str:
        """What a message calls a value that is no outcome."""
        return "not a number"

    def encode(self, y: Any) -> Floats:
        """Return each row's value, which must be a finite number."""
        target = as_target(y)
        values = _as_numbers(target, self.decimal)
        name = "" if target.name is None else f" {target.name!r}"
        if (odd := ~np.isfinite(values)).any():
            cell, rows = target[odd].tolist()[0], name_rows(target.index, odd)
            if np.isinf(values[odd][0]):
                raise InputError(f"The target{name} is infinite in {rows}. Correct those rows.")
            raise InputError(
                f"The objective is for a numeric outcome, but the target{name} holds {cell!r} in "
                f"{rows}. Correct it to a number or, for labels, use an objective for classes."
            )
        return values

    def recognize(self, values: pd.Series) -> Floats:
        """Return each row's value, or NaN if it is not a finite number."""
        found = _as_numbers(values, self.decimal)
        return np.where(np.isfinite(found), found, np.nan)

    def decode(self, codes: Floats) -> Floats:
        """Return the values as they are."""
        return codes

    def predicted_by(self, outputs: Floats) -> Floats:
        """Return a model's outputs on the outcome's own scale."""
        return self.transform.inverse(outputs[:, 0])

    def unknown(self, rows: int) -> Floats:
        """Return the outcomes of a number of ``rows``, none of which is known yet."""
        return np.full(rows, np.nan)


def have_usual_sign(values: Floats) -> Flags:
    """Mark all values but a few small ones of the other sign, such as returns among sales."""
    other, sizes = values * np.sign(values.sum()) < 0, np.abs(values)
    is_stray = other.sum() <= max(STRAY * len(values), 1) and sizes @ other < STRAY * sizes.sum()
    return np.asarray(~(other & is_stray))


def _check_no_placeholder(values: Floats, index: pd.Index) -> None:
    """Stop on a value such as 999999999, which would outweigh all others in every mean."""
    sizes = np.unique(np.abs(values))
    if len(sizes) > MANY_VALUES and sizes[-1] > FAR_LARGER * sizes[-2]:
        odd = np.abs(values) == sizes[-1]
        raise InputError(
            f"The target is {values[odd][0]:.12g} in {name_rows(index, odd)}, and nowhere else "
            f"beyond {sizes[-2]:.6g}. If that stands for an unknown outcome, leave those rows out. "
            "Otherwise correct or cap it."
        )


def _as_numbers(values: pd.Series, decimal: str | None) -> Floats:
    """Read numbers as any other column's are read, with NaN for a cell that is none."""
    if kind_of(values) in ("date", "duration"):
        return np.full(len(values), np.nan)
    if pd.api.types.is_numeric_dtype(values):
        return numbers(values)
    cells = values.astype(object).mask(is_missing(values)).reset_index(drop=True)
    plain = numbers(pd.to_numeric(cells, errors="coerce"))
    if not decimal and not (np.isnan(plain) & cells.notna().to_numpy()).any():
        return plain
    parser = Parser([ColumnSchema("target", "number")], {"number": decimal})
    parsed = parser.parse(cells.to_frame("target"), optional=["target"])["target"]
    return numbers(parsed) if kind_of(parsed) == "number" else plain
