"""The best action for each row, if each group of rows has a number of places for some actions."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import linprog

from bottomline.data.frames import Codes, Flags, Floats, Positions
from bottomline.decisions.allocation import ranks, sums

NONE = -1
# Prices are adjusted this often, and a linear programme takes about this many rows at once.
SWEEPS, ROWS_PER_PROGRAMME = 12, 1_500


def leading(gains: Floats, must: Flags, groups: Positions, counts: Floats) -> Flags:
    """Mark, by row and action, each group's best rows, given their ``counts`` by group and action.

    ``gains`` are -inf where an action is out of the question. Rows that ``must`` get one lead.
    """
    marks = np.zeros(gains.shape, dtype=bool)
    for action, gain in enumerate(gains.T):
        rows = np.flatnonzero(gain > -np.inf)
        places = ranks(groups[rows], np.where(must[rows], np.inf, gain[rows]))
        marks[rows, action] = places < counts[groups[rows], action]
    return marks


def best_matching(
    gains: Floats, must: Flags, groups: Positions, covers: Flags, most: Floats
) -> Codes:
    """Return each row's action or NONE, so that each group gains most in all.

    Each ceiling ``covers`` some actions, and ``most`` has its number of rows, by group and ceiling.
    """
    counts = np.where(covers, most[:, :, None], np.inf).min(axis=1)
    marks = leading(gains, must, groups, counts)
    actions = np.where(marks.any(axis=1), marks.argmax(axis=1), NONE)
    is_torn = (marks.sum(axis=1) > 1) | (must & (np.isfinite(gains).sum(axis=1) > 1))
    is_open = np.bincount(groups, is_torn, len(most)) > 0
    is_open |= (_used(actions, groups, covers, len(most)) > most).any(axis=1)
    if not is_open.any():
        return actions
    # The actions compete. A row that is further down than all ceilings together is never needed.
    marks = leading(gains, must, groups, most.sum(axis=1)[:, None] * np.ones(gains.shape[1]))
    actions[is_open[groups]] = NONE
    rows = np.flatnonzero(is_open[groups] & (marks.any(axis=1) | must))
    worth = _worth(np.where(marks | must[:, None], gains, -np.inf)[rows], must[rows], groups[rows])
    actions[rows], is_best = _by_prices(worth, groups[rows], covers, most)
    places = np.flatnonzero(~is_best[groups[rows]])
    sizes = np.bincount(groups[rows[places]], minlength=len(most))
    parts = (sizes.cumsum() // ROWS_PER_PROGRAMME)[groups[rows[places]]]
    for part in pd.Series(places).groupby(parts).indices.values():
        own = places[part]
        actions[rows[own]] = _by_programme(worth[own], groups[rows[own]], covers, most)
    return actions


def _used(actions: Codes, groups: Positions, covers: Flags, count: int) -> Floats:
    """Count the rows under each ceiling, by group and ceiling."""
    return sums(groups, (covers[:, actions] & (actions != NONE)).T, count)


def _worth(gains: Floats, must: Flags, groups: Positions) -> Floats:
    """Return gains on one scale for all groups, with more for a ``must`` than any swap can gain."""
    sizes = pd.Series(np.abs(gains).max(axis=1, where=np.isfinite(gains), initial=0))
    by_group = sizes.where(sizes > 0).groupby(groups)
    usual, largest = (by_group.transform(one).fillna(1).to_numpy() for one in ("median", "max"))
    return np.asarray((gains + (must * 2 * gains.shape[1] * largest)[:, None]) / usual[:, None])


def _by_prices(
    worth: Floats, groups: Positions, covers: Flags, most: Floats
) -> tuple[Codes, Flags]:
    """Price each ceiling in turn so that it is just full, which is far quicker than a programme.

    Also mark the groups for which that has led to the best matching: no ceiling is exceeded, and
    every one that has a price is full.
    """
    prices, actions = np.zeros(most.shape), np.full(len(groups), NONE)
    is_best, rows = np.zeros(len(most), dtype=bool), np.arange(len(groups))
    for _ in range(SWEEPS):
        own, values = groups[rows], worth[rows]
        for ceiling, covered in enumerate(covers):
            prices[~is_best, ceiling] = 0
            net = values - (prices @ covers)[own]
            margins = net[:, covered].max(axis=1) - net[:, ~covered].max(axis=1, initial=0)
            keen = np.flatnonzero(margins > 0)
            beyond = ranks(own[keen], margins[keen]) - most[own[keen], ceiling]
            last_in, first_out = (
                np.bincount(own[keen], margins[keen] * (beyond == at), len(most)) for at in (-1, 0)
            )
            middle = np.where(last_in > 0, (last_in + first_out) / 2, 2 * first_out)
            prices[:, ceiling] += middle * (first_out > 0)
        net = values - (prices @ covers)[own]
        actions[rows] = np.where(net.max(axis=1) > 0, net.argmax(axis=1), NONE)
        used = _used(actions, groups, covers, len(most))
        is_best[:] = np.where(prices > 0, used == most, used <= most).all(axis=1)
        if not len(rows := rows[~is_best[own]]):
            break
    return actions, is_best


def _by_programme(worth: Floats, groups: Positions, covers: Flags, most: Floats) -> Codes:
    rows, actions = np.nonzero(np.isfinite(worth))
    distinct, group = np.unique(groups, return_inverse=True)
    ceilings, pairs = np.nonzero(covers[:, actions])
    lines = np.append(rows, len(worth) + group[rows[pairs]] * len(covers) + ceilings)
    bounds = np.append(np.ones(len(worth)), most[distinct].clip(max=len(worth)))
    cells = np.ones(len(lines)), (lines, np.append(np.arange(len(rows)), pairs))
    uses = sparse.coo_array(cells, shape=(len(bounds), len(rows)))
    # The simplex method ends on a vertex, and a matching problem's vertices are integral.
    is_taken = linprog(-worth[rows, actions], uses, bounds, method="highs-ds").x > 0.5
    chosen = np.full(len(worth), NONE)
    chosen[rows[is_taken]] = actions[is_taken]
    return chosen
