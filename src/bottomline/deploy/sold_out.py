"""Sales that the logged orders capped: recognizing them, and estimating the demand behind them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import astuple, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Flags, Floats, Name, numbers
from bottomline.data.schema import Schema
from bottomline.data.spelling import with_names
from bottomline.deploy.decision_log import NUMERIC, LoggedRun
from bottomline.deploy.level import Level
from bottomline.deploy.log_lines import supplies
from bottomline.deploy.logged_payoffs import actions_of, inputs_of, objective_of
from bottomline.errors import InputError, listing
from bottomline.objectives.formulas import Formula
from bottomline.objectives.numeric_payoffs import OUTCOME, QuantityFormulas
from bottomline.objectives.payoffs import QUANTITY
from bottomline.tasks.censoring import Censoring

SUPPLY = NUMERIC + "supply"
# Outcomes are capped if MIN_ROWS equal the supply, and those above it are HARDLY_ANY beside them.
MIN_ROWS, HARDLY_ANY = 10, 0.05
# They must also be far fewer than were expected above it, as small counts are rarely above.
FAR_FEWER = 0.25
# An order may have been rounded to cents.
ROUNDING = 0.0051
# The log's own shortage is too coarse to use where selling out was less probable than this.
MIN_CHANCE = 0.02
# Whole numbers are counts if their variance is this share of their mean, or more.
NEARLY_POISSON = 0.7
# Equally probable multiples of the mean shortage, which lie as those of an exponential tail do.
MULTIPLES = np.diff(special.xlogy(*[np.linspace(1, 0, 9)] * 2) - np.linspace(1, 0, 9)) * 8


@dataclass(frozen=True)
class Capping:
    """How many outcomes equal their supply, how many are above it, and how many should be."""

    at: float = 0
    above: float = 0
    expected_above: float = 0

    @classmethod
    def of(cls, lines: pd.DataFrame, values: Codes) -> Self:
        """Count the outcomes of some of the log's lines. Nothing sells where there is no supply."""
        if SUPPLY not in lines:
            return cls()
        counts = (lines[SUPPLY].to_numpy() > 0) & ~np.isnan(values)
        lines, values = lines[counts], values[counts]
        supply, (low, high) = lines[SUPPLY].to_numpy(), _bounds(lines, values)
        shape, scale = _gamma(lines)
        expected = special.gammaincc(shape, (supply + _half_step(values)) / scale)
        above = int((values > high).sum())
        return cls(int((values >= low).sum()) - above, above, float(expected.sum()))

    def __add__(self, other: Self) -> Self:
        return type(self)(*np.add(astuple(self), astuple(other)).tolist())

    @property
    def is_clear(self) -> bool:
        """Whether the supply has capped the outcomes."""
        is_rare = self.above <= HARDLY_ANY * self.at
        return self.at >= MIN_ROWS and is_rare and self.above + 1 < FAR_FEWER * self.expected_above

    @property
    def is_ruled_out(self) -> bool:
        """Whether the outcomes often exceed the supply."""
        return self.above >= MIN_ROWS and self.above > HARDLY_ANY * self.at


def with_supply(run: LoggedRun, lines: pd.DataFrame, own: Any) -> pd.DataFrame:
    """Add the supply to a run's lines of orders, if an earlier release has logged none."""
    if SUPPLY in lines or not {NUMERIC + QUANTITY, NUMERIC + "payoff_variance"} <= {*lines}:
        return lines
    rows = Dataset(inputs_of(lines), lines[NUMERIC + "forecast"].to_numpy())
    supply = supplies(_formulas(run, own), rows, lines[NUMERIC + QUANTITY].to_numpy())
    return lines.assign(**{SUPPLY: supply})


def censored_columns(censored: str | None, target: Name, table: pd.DataFrame) -> list[str]:
    """Return the columns that ``censored`` reads besides the outcome: itself, or its formula's."""
    if censored is None:
        return []
    if censored not in with_names(table, [censored]):
        with suppress(InputError):  # A name with spaces is no formula.
            return [name for name in Formula(censored).columns if name not in (target, OUTCOME)]
    return [censored]


def flagged(
    censored: str, table: pd.DataFrame, values: pd.Series, formats: Mapping[str, str | None]
) -> Floats:
    """Return 1 or 0 for each row with an outcome, if a table has what ``censored`` reads."""
    flags, known = np.full(len(table), np.nan), values.notna().to_numpy()
    names = censored_columns(censored, target := str(values.name), table)
    if {*names} <= {*table} and known.any():
        frame = Schema.infer(table.loc[known, names], formats, plain=names)[1]
        censoring = Censoring(censored=censored, target=target, columns=(*names,))
        observed = censoring.read(Dataset(frame, numbers(values[known])), ()).observed
        flags[known] = observed is not None and observed.censored
    return flags


def columns_showing(
    censored: str, target: str, names: list[str], lines: pd.DataFrame, cells: pd.DataFrame
) -> pd.DataFrame:
    """Return the columns that make ``censored`` true of the lines that sold out, and of no other.

    A formula may lack one column, which is tried as the supply, as the order and as a flag.
    """
    is_sold_out = (lines["state"] == "sold_out").astype(bool)
    if names == [censored] or lines.empty:
        return pd.DataFrame(dict.fromkeys(names, is_sold_out))
    known = [name for name in names if name in cells and cells[name][lines.index].notna().all()]
    lacking, sales = [name for name in names if name not in known], lines["value"].rename(target)
    supply = lines.get(SUPPLY, sales).mask(is_sold_out, sales)
    for values in (supply, lines.get(NUMERIC + QUANTITY), 1 * is_sold_out):
        table = cells.loc[lines.index, known].assign(**dict.fromkeys(lacking[:1], values))
        with suppress(InputError):
            if (flagged(censored, table, sales, {}) == is_sold_out).all():
                return table
    raise InputError(
        f"The outcomes lack what `censored` reads: {listing(lacking or names)}. Add that to them."
    )


def reach_supply(lines: pd.DataFrame, values: Floats) -> Flags:
    """Mark the outcomes that equal their supply."""
    if SUPPLY not in lines:
        return np.zeros(len(lines), dtype=bool)
    low, high = _bounds(lines, values)
    return np.asarray((low <= values) & (values <= high))


def capped_by_supply(lines: pd.DataFrame) -> tuple[Floats, Flags]:
    """Return the sales that the lines' own supply would have allowed, and mark where it ran out."""
    values = lines["value"].to_numpy()
    low, high = _bounds(lines, values)
    most = high if _half_step(values) else lines[SUPPLY].to_numpy()
    return np.where(values > high, most, values), values >= low


def chance_of_selling_out(lines: pd.DataFrame) -> Floats:
    """Return the probability that the policy gave each row of reaching its supply."""
    if SUPPLY not in lines:
        return np.full(len(lines), np.nan)
    (shape, scale), supply = _gamma(lines), lines[SUPPLY].to_numpy()
    cut = (supply - _half_step(lines["value"].to_numpy())).clip(0)
    logged = lines.get(NUMERIC + "sold_out", np.nan)
    chances = np.where(np.isnan(logged), special.gammaincc(shape, cut / scale), logged)
    return np.where(np.isnan(supply), np.nan, chances)


def demand_behind(lines: pd.DataFrame, is_sold_out: Flags) -> tuple[Floats, Floats]:
    """Return each row's mean demand, and what it is if the level is at its interval's upper end.

    Demand is taken to have a gamma distribution, or for counts a negative binomial one, with the
    logged mean and variance. One factor on the mean is fitted to all these rows. Where the log has
    the policy's own expected shortage, that distribution only says how the factor changes it.
    """
    values, weights = lines["value"].to_numpy(), lines["weight"].to_numpy()
    (shapes, scales), capped = _gamma(lines), lines[is_sold_out]
    sales, half_step = values[is_sold_out], _half_step(values)
    # A count's own chance variation grows with its mean, and any other with the mean's square.
    by_chance = scales.clip(max=1) * bool(half_step)
    is_count = by_chance[is_sold_out] >= NEARLY_POISSON

    def moved(shift: float) -> tuple[Floats, Floats]:
        scale = by_chance + (scales - by_chance) * np.exp(shift)
        return shapes * scales * np.exp(shift) / scale, scale

    def beyond_sales(shift: float) -> Floats:
        shape, scale = (one[is_sold_out] for one in moved(shift))
        means = scale * _mean_above(shape, (sales - half_step).clip(0) / scale)
        means[is_count] = _mean_of_counts(shape[is_count], scale[is_count], sales[is_count])
        return means - sales

    correction = np.zeros(len(sales))
    if NUMERIC + "shortage" in lines:
        chance, shortage = (capped[NUMERIC + one].to_numpy() for one in ("sold_out", "shortage"))
        is_logged = reach_supply(capped, sales) & (chance >= MIN_CHANCE)
        correction[is_logged] = (shortage / chance.clip(MIN_CHANCE) - beyond_sales(0))[is_logged]

    def demand(shift: float) -> Floats:
        filled = values.copy()
        filled[is_sold_out] += (beyond_sales(shift) + correction).clip(0)
        return filled

    def score(shift: float) -> float:
        shape, scale = moved(shift)
        return float(weights @ (demand(shift) / scale - shape) / (weights.mean() or 1))

    level = Level.fit(score)
    return demand(level.shift), demand(level.high)


def earned_at(run: LoggedRun, lines: pd.DataFrame, demand: Floats, own: Any) -> Floats:
    """Return what some of a run's sold-out rows earned, given their mean demand."""
    if (formulas := objective_of(run, own).row_payoffs()) is None:
        return np.full(len(lines), np.nan)
    sales, frame = lines["value"].to_numpy(), inputs_of(lines)
    actions = actions_of(lines)
    scenarios = (Dataset(frame, sales + multiple * (demand - sales)) for multiple in MULTIPLES)
    return np.asarray(np.mean([formulas.earned(one, actions) for one in scenarios], axis=0))


def _formulas(run: LoggedRun, own: Any) -> QuantityFormulas:
    formulas = objective_of(run, own).row_payoffs()
    assert isinstance(formulas, QuantityFormulas)
    return formulas


def _half_step(values: Floats) -> float:
    """Return how far a number may be from the outcome that it is rounded to."""
    return 0.0 if (np.nan_to_num(values) % 1).any() else 0.5


def _bounds(lines: pd.DataFrame, values: Floats) -> tuple[Floats, Floats]:
    """Return the outcomes that count as the supply. Whole units may round an order either way."""
    supply = lines[SUPPLY].to_numpy()
    if _half_step(values):
        return np.floor(supply + ROUNDING), np.ceil(supply - ROUNDING)
    return supply - ROUNDING, supply + ROUNDING


def _gamma(lines: pd.DataFrame) -> tuple[Floats, Floats]:
    """Return the shape and the scale of each row's demand. No row is taken to be nearly certain."""
    forecast, variance = (lines[NUMERIC + one].to_numpy() for one in ("forecast", "variance"))
    forecast = forecast.clip(1e-3 * np.abs(forecast).sum() / max(len(lines), 1) or 1e-9)
    shape = (forecast**2 / variance.clip(1e-300)).clip(1e-3, 400)
    return shape, forecast / shape


def _mean_above(shape: Floats, cut: Floats) -> Floats:
    """Return the mean of a standard gamma distribution above a cut, however far out that is."""
    above, moment = special.gammaincc(shape, cut), shape * special.gammaincc(shape + 1, cut)
    return np.asarray(np.divide(moment, above, out=cut + 1, where=above > 1e-200))


def _mean_of_counts(shape: Floats, scale: Floats, least: Floats) -> Floats:
    """Return a negative binomial's mean from ``least`` up. Its moments are those of a gamma."""
    mean, dispersion = shape * scale, scale.clip(1.001)
    size, odds = mean / (dispersion - 1), 1 - 1 / dispersion

    def reaching(count: Floats, size: Floats) -> Floats:
        return np.where(count > 0, special.betainc(count.clip(1), size, odds), 1.0)

    above, moment = reaching(least, size), mean * reaching(least - 1, size + 1)
    return np.asarray(np.divide(moment, above, out=least + dispersion - 1, where=above > 1e-200))
