"""What some actions gained over others on the same logged rows, as far as the outcomes show it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Flags, Floats, finite
from bottomline.data.labels import by_outcome
from bottomline.deploy.decision_log import EACH, EXPLORED, PAYOFF, PROBABILITY, LoggedRun, by_code
from bottomline.deploy.logged_ledger import LoggedExpectation, LoggedLedger, bounds_of, clusters_of
from bottomline.deploy.logged_payoffs import with_payoffs
from bottomline.deploy.other_actions import with_actions
from bottomline.deploy.sold_out import earned_at
from bottomline.deploy.states import HIDDEN, KNOWN, OPEN, SOLD_OUT, UNKNOWN
from bottomline.ledger.estimators import PairedPayoffs
from bottomline.ledger.ledger import Ledger
from bottomline.objectives.payoffs import select_action
from bottomline.report.summary import Figures

# The demand behind a sold-out row is taken to be at most this multiple of its estimate.
MAX_DEMAND = 10
# Two amounts are the same if they differ by less than this share of the payoffs.
SAME = 1e-9


@dataclass(frozen=True)
class Pair:
    """Two actions for each of some lines, both valued by the payoffs of the lines' ``run``.

    The lines have their outcomes and estimates. ``own`` is as for ``with_payoffs``.
    """

    run: LoggedRun
    lines: pd.DataFrame
    ours: Codes
    theirs: Codes
    own: Any

    def gains(self, chances: Floats, is_shown: Flags) -> pd.DataFrame:
        """Return each row's gain, where one outcome says what both actions earn.

        It ``is_shown`` with these ``chances``, and an outcome that showed otherwise is not read.
        Nothing is claimed where the chance is 0, nor among many rows that are still open.
        """
        expected, (estimate, low, high) = self._expected, self._seen
        is_exact = low == high
        is_certain = is_exact & (self.lines["state"] == HIDDEN).to_numpy()
        chances, is_shown = np.where(is_certain, 1.0, chances), is_shown | is_certain
        is_tried = (chances > 0) & ~(is_shown & np.isnan(low))
        counts = is_tried & ~self.lines["is_early"].to_numpy()
        inverse = np.divide(is_shown, chances, out=np.zeros(len(chances)), where=counts)

        def doubly_robust(seen: Floats) -> Floats:
            rest = np.where(inverse == 1, 0, (1 - inverse) * expected)
            return np.where(counts, np.where(is_shown, inverse * seen, 0) + rest, 0)

        bounds = (
            doubly_robust(np.where(is_exact, estimate, one))
            for one in (0, np.minimum(low, 0), np.maximum(high, 0))
        )
        return self._table(
            dict(zip(("gain", "low", "high"), bounds, strict=True)),
            spreads=np.where(counts, self._spreads / np.sqrt(chances.clip(1e-12)), 0),
            estimate=np.where(is_shown, estimate, expected),
            is_measured=counts & (is_exact | ~is_shown),
            is_bounded=counts,
            is_tried=is_tried,
        )

    def gains_by_chance(self, drawn: Codes, taken: Codes, chances: Floats) -> pd.DataFrame:
        """Return each row's gain in an experiment, given each action's ``chances`` of being drawn.

        What the ``taken`` action earned counts for the ``drawn`` one, as only that was random.
        """
        each = self.run.lines(EACH).loc[self.lines.index]
        lines = self._priced(taken).assign(**each, action=drawn, weight=1.0)
        lines[[f"{EXPLORED}propensity.{code}" for code in range(chances.shape[1])]] = chances
        ledger = LoggedLedger.of(lines).of_every_action(chances.shape[1], self.theirs)
        gains = ledger.payoffs(self.ours) - ledger.payoffs(self.theirs)
        is_tried = select_action(chances, self.ours) * select_action(chances, self.theirs) > 0
        is_tried &= ~np.isnan(gains)
        return self._table(
            dict.fromkeys(("gain", "low", "high"), np.where(is_tried, gains, 0)),
            spreads=ledger.estimator.spread(ledger.prediction, self.ours, self.theirs),
            estimate=self._expected,
            is_measured=is_tried,
            is_bounded=is_tried,
            is_tried=is_tried,
        )

    def _table(
        self, money: dict[str, Floats], spreads: Floats, estimate: Floats, **marks: Flags
    ) -> pd.DataFrame:
        """Return a line for each row, without its weight. One that is not reported has no money.

        A gain that is not measured has an ``estimate``. The bounds hold it if it ``is_bounded``.
        """
        lines = self.lines
        is_reported = (lines["is_settled"] & (lines["state"] != UNKNOWN)).to_numpy()
        is_changed = self.ours != self.theirs
        counts = is_reported & is_changed
        return lines[["id", "group", "weight"]].assign(
            **{name: np.where(counts, one, 0) for name, one in money.items()},
            **{name: counts & one for name, one in marks.items()},
            spread=np.where(counts, np.nan_to_num(spreads), 0),
            estimate=np.where(counts & ~marks["is_measured"], estimate, np.nan),
            is_reported=is_reported,
            is_changed=is_changed,
        )

    def _priced(self, actions: Codes) -> pd.DataFrame:
        lines = with_actions(self.run, self.lines, actions, self.own)
        return with_payoffs(self.run, lines, lines["value"].to_numpy(), self.own)

    @cached_property
    def _sides(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        return self._priced(self.ours), self._priced(self.theirs)

    @cached_property
    def _expected(self) -> Floats:
        ours, theirs = self._sides
        return np.asarray(ours["expected_payoff"] - theirs["expected_payoff"])

    @cached_property
    def _by_outcome(self) -> Floats:
        ours, theirs = self._sides
        return by_code(ours, PAYOFF) - by_code(theirs, PAYOFF)

    @property
    def _spreads(self) -> Floats:
        """Each gain's predicted standard deviation or, for a numeric outcome, its lower bound."""
        ours, theirs = self._sides
        if not self.run.labels.classes:
            return np.abs(np.asarray(ours["variance"] ** 0.5 - theirs["variance"] ** 0.5))
        squares = (self._by_outcome - self._expected[:, None]) ** 2
        return np.asarray(np.sqrt((by_code(ours, PROBABILITY) * squares).sum(axis=1)))

    @property
    def _seen(self) -> tuple[Floats, Floats, Floats]:
        """Each row's gain given what was seen, and its least and greatest, or NaN if unbounded."""
        (ours, theirs), state = self._sides, self.lines["state"]
        estimate = self._expected.copy()
        low, high = self._by_outcome.min(axis=1), self._by_outcome.max(axis=1)
        if self.run.is_experiment:  # The other action would have had another outcome.
            return estimate, np.nan * low, np.nan * high
        if not self.run.labels.classes:
            low = np.where(ours["variance"] + theirs["variance"] == 0, estimate, np.nan)
            high = low.copy()
        if (at := (state == KNOWN).to_numpy()).any():
            exact = np.asarray(ours["payoff"] - theirs["payoff"])[at]
            first, second = (one["payoff"].fillna(one["estimated_payoff"]) for one in self._sides)
            estimate[at] = np.asarray(first - second)[at]
            waits = np.isnan(exact)  # For a late amount, which may be far from its estimate.
            margin = np.where(waits, np.abs(estimate[at]), 0)
            low[at], high[at] = estimate[at] - margin, estimate[at] + margin
        if (at := (state == OPEN).to_numpy()).any():
            chances = by_outcome(self.lines["estimate"].to_numpy()[at])
            estimate[at] = (self._by_outcome[at] * chances).sum(axis=1)
        if (at := (state == SOLD_OUT).to_numpy()).any():
            estimate[at], low[at], high[at] = self._of_sold_out(at)
        return estimate, low, high

    def _of_sold_out(self, at: Flags) -> tuple[Floats, Floats, Floats]:
        sales, demand = (self.lines[name].to_numpy()[at] for name in ("value", "estimate"))
        ours, theirs = (
            np.array([earned_at(self.run, side[at], one, self.own) for one in demands])
            for demands in [(demand, sales, MAX_DEMAND * (demand + 1))]
            for side in self._sides
        )
        gains = ours - theirs
        gains = np.where(np.ptp(gains, axis=0) <= SAME * np.abs(ours).max(axis=0), gains[1], gains)
        return gains[0], gains.min(axis=0), gains.max(axis=0)


def paired_figures(gains: pd.DataFrame) -> Figures:
    """Add up some of the lines that a ``Pair`` gave. The estimates are kept apart."""
    rows = gains[gains["is_reported"]]
    figures: Figures = {
        "changed": int(gains["is_changed"].sum()),
        "measured": int(rows["is_measured"].sum()),
        "estimated": int(rows["estimate"].notna().sum()),
        "bounded": int((rows["is_bounded"] & ~rows["is_measured"]).sum()),
        "estimated_gain": finite((rows["weight"] * rows["estimate"]).sum()),
        "gain": None,
        "gain_interval": None,
    }
    rows = rows[rows["is_bounded"] | ~rows["is_changed"]]
    weights, size = rows["weight"].to_numpy(), len(rows)
    if not weights[rows["is_measured"].to_numpy()].any():
        return figures
    gain, low, high = (weights * rows[name].to_numpy() for name in ("gain", "low", "high"))
    estimator = PairedPayoffs(gain, low, high, rows["spread"].to_numpy())
    unused = LoggedExpectation(*np.zeros((2, size, 2)))
    ledger = Ledger(estimator, unused, clusters_of(rows), np.arange(size))
    found = ledger.compare(np.ones(size, np.intp), np.zeros(size, np.intp))
    return figures | {"gain": finite(found.total), "gain_interval": bounds_of(found)}
