"""The best option for each row, if the options' costs must fit into each group's total.

Every row starts with its cheapest option. Each step to a dearer one has a gain for each unit of
cost, and the steps are taken from the best down, for as long as they fit. Then every combination
is tried for the rows that are nearest to changing, which in a small group are all of them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Floats, Positions, totals_by
from bottomline.decisions.allocation import fitting, ranks, taken
from bottomline.objectives.payoffs import select_action

# In each group, CORE rows are tried in combination, and the best MAX_STATES so far are kept.
CORE, MAX_STATES = 16, 512
# A gain below this share of a group's whole is rounding.
ROUNDING = 1e-11


class Options(NamedTuple):
    """Each row's group, and each option's value and cost, by row and option.

    An option that a row does not have is worth -inf.
    """

    groups: Positions
    values: Floats
    costs: Floats

    def over(self, chosen: Codes) -> tuple[Floats, Floats]:
        """Return what each option gains, and what it costs, over the chosen one."""
        gains, costs = (one - select_action(one, chosen)[:, None] for one in self[1:])
        return gains, costs


def best_options(options: Options, cheapest: Codes, tolerance: Floats, left: Floats) -> Codes:
    """Return each row's option, given what is ``left`` in each group beyond the ``cheapest``."""
    chosen, prices, rows = cheapest.copy(), None, np.arange(len(cheapest))
    while len(rows):
        own = taken(options, rows)
        steps = map(
            np.concatenate, zip(*_steps(own, chosen[rows], tolerance[rows], left), strict=True)
        )
        places, better, costs, returns = steps
        order = np.lexsort((places, -returns))
        places, better, costs, returns = (one[order] for one in (places, better, costs, returns))
        fits = fitting(groups := own.groups[places], costs[:, None], left[:, None])
        if prices is None:
            prices = np.zeros(len(left))
            np.maximum.at(prices, groups[~fits], returns[~fits])
        last = ~pd.Index(places[fits]).duplicated(keep="last")
        chosen[rows[places[fits][last]]] = better[fits][last]
        left = left - totals_by(groups[fits], costs[fits], len(left))
        rows = rows[np.unique(places[~fits])]
    return chosen if prices is None else improved(options, chosen, left, prices)


def improved(options: Options, chosen: Codes, left: Floats, prices: Floats) -> Codes:
    """Return better options than those chosen, if exchanges among a few rows can gain anything.

    At a group's price for a unit of cost, each option falls short of its row's best by a loss. The
    losses of any better choice add up to less than the present gap, which rules most of them out.
    """
    groups, (gains, costs) = options.groups, options.over(chosen)
    net = gains - prices[groups, None] * costs
    losses = net.max(axis=1, keepdims=True) - net
    sizes = totals_by(groups, np.abs(select_action(options.values, chosen)), len(left))
    gaps = totals_by(groups, select_action(losses, chosen), len(left)) + prices * left.clip(0)
    gaps -= ROUNDING * sizes
    nearest = np.where(np.arange(net.shape[1]) == chosen[:, None], np.inf, losses).min(axis=1)
    rows = np.flatnonzero(nearest < gaps[groups])
    places = ranks(groups[rows], -nearest[rows])
    # A state is a choice for a group's first rows: its group, and its gain, cost and loss so far.
    owners = np.unique(groups[rows])
    sums, trail = np.zeros((3, len(owners))), []
    for place in range(min(places.max(initial=-1) + 1, CORE)):
        row_of = np.full(len(left), -1)
        row_of[groups[rows[places == place]]] = rows[places == place]
        row = row_of[owners]
        changes = np.array([gains[row], costs[row], losses[row]])
        changes[:, row < 0] = np.where(np.arange(net.shape[1]) == 0, 0, np.inf)
        after = sums[:, :, None] + changes
        parents, picks = np.nonzero(after[2] < gaps[owners, None])
        kept = _undominated(owners[parents], after[:, parents, picks])
        parents, picks = parents[kept], picks[kept]
        owners, sums = owners[parents], after[:, parents, picks]
        trail.append((parents, row[parents], picks))
    states = np.flatnonzero((sums[1] <= left[owners]) & (sums[0] > ROUNDING * sizes[owners]))
    states, chosen = states[ranks(owners[states], sums[0, states]) == 0], chosen.copy()
    for parents, row, picks in reversed(trail):
        own = states[row[states] >= 0]
        chosen[row[own]], states = picks[own], parents[states]
    return chosen


def _steps(
    options: Options, chosen: Codes, tolerance: Floats, left: Floats
) -> Iterator[tuple[Positions, Codes, Floats, Floats]]:
    """Yield each row's steps in order: the row, its next option, and that one's cost and return."""
    fits, last = options.over(chosen)[1] <= left[options.groups, None], np.full(len(chosen), np.inf)
    for _ in range(options.values.shape[1] - 1):
        gains, costs = options.over(chosen)
        is_better = fits & (gains > tolerance[:, None]) & (costs > 0)
        returns = np.divide(gains, costs, out=np.zeros(gains.shape), where=is_better)
        better, moves = returns.argmax(axis=1), is_better.any(axis=1)
        last = np.minimum(last, returns.max(axis=1))  # Rounding must not reorder a row's steps.
        yield np.flatnonzero(moves), better[moves], select_action(costs, better)[moves], last[moves]
        chosen = np.where(moves, better, chosen)


def _undominated(owners: Positions, sums: Floats) -> Positions:
    """Return the states that gain more than every one of their group that costs no more."""
    order = np.lexsort((-sums[0], sums[1], owners))
    best = pd.Series(sums[0, order]).groupby(owners[order]).cummax().to_numpy()
    order = order[(np.diff(owners[order], prepend=-1) > 0) | (np.diff(best, prepend=0) > 0)]
    if np.bincount(owners[order]).max(initial=0) <= MAX_STATES:
        return order
    return order[ranks(owners[order], -sums[2, order]) < MAX_STATES]
