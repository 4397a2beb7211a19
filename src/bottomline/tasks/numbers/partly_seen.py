"""What a number may have been, on rows that sold out or whose outcome an action hid."""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from bottomline.data.frames import Floats
from bottomline.data.observed import Observed, PossibleOutcomes
from bottomline.data.splitting import subsample
from bottomline.decisions.predictions.distributions import CalibratedDistribution, Distribution
from bottomline.tasks.numbers.imputation import evenly_spread, unrounded
from bottomline.tasks.numbers.stock import given_stock

# A sold-out row has an outcome for each of these slices, which get thinner where its tail is.
EDGES = np.sin(np.linspace(0, np.pi / 2, 17))
LEVELS, SHARES = (EDGES[1:] + EDGES[:-1]) / 2, np.diff(EDGES)
# The estimate is bounded by these multiples of the sales that it takes to have been lost.
BOUNDS = (0.0, 2.0)
# A hidden row's scenarios merge this number of neighbouring slices.
MERGED = 6
# The level is read from ROWS_FOR_LEVEL rows, and moves by at most MAX_MOVE spreads. PULL holds it
# back about as much as seven rows would on which the policy was right.
ROWS_FOR_LEVEL, MAX_MOVE, PULL = 5_000, 8.0, 1.5


def as_certain(outcomes: Floats) -> PossibleOutcomes:
    """Return one scenario for each row."""
    return PossibleOutcomes(outcomes[None], np.ones((1, len(outcomes))))


def possible_numbers(
    distribution: CalibratedDistribution, observed: Observed, weights: Floats
) -> list[PossibleOutcomes]:
    """Return the estimate and, if any row sold out, its bounds. ``weights`` are the evidence."""
    recorded, censored = np.nan_to_num(observed.recorded), observed.censored
    found = [as_certain(recorded)]
    if censored.any():
        lost = np.zeros((len(LEVELS), len(recorded)))
        stocked = _given_stock(distribution, observed, weights)
        above = _at_level_of(stocked, observed, weights)[censored]
        lost[:, censored] = above.at_least(recorded[censored], LEVELS) - recorded[censored]
        shares = np.where(censored, SHARES[:, None], (LEVELS[0] == LEVELS)[:, None])
        found = [PossibleOutcomes(recorded + times * lost, shares) for times in (1.0, *BOUNDS)]
    return [with_hidden(one, distribution, observed) for one in found]


def drawn(distribution: Distribution, observed: Observed) -> Floats:
    """Return the outcomes, with a draw for each that is hidden, and one above any sales."""
    outcomes, hidden, censored = observed.recorded.copy(), observed.hidden, observed.censored
    levels = evenly_spread(len(outcomes))
    outcomes[hidden] = distribution[hidden].quantile(levels[hidden])
    outcomes[censored] = distribution[censored].at_least(outcomes[censored], [levels[censored]])[0]
    return outcomes


def _given_stock(
    distribution: CalibratedDistribution, observed: Observed, weights: Floats
) -> CalibratedDistribution:
    """Return the distributions with what any stock says of the rows."""
    if observed.stock is None:
        return distribution
    shape, (raw, zero, centre, spread) = distribution.shape, distribution.parameters.T
    values = unrounded(observed) if shape.whole else observed.recorded
    stock, values = map(shape.transform.forward, (observed.stock, values))
    rows = observed.censored, weights * (observed.recorded != 0)
    moved = given_stock(stock, values, *rows, centre, spread)
    return replace(distribution, parameters=np.column_stack([raw, zero, *moved]))


def _at_level_of(
    distribution: CalibratedDistribution, observed: Observed, weights: Floats
) -> CalibratedDistribution:
    """Move all centres, until the outcomes other than zero lie in their middle on average.

    A sold-out row counts as lying halfway up what is above its sales. This is Peto's rank score.
    """
    rows = subsample(ROWS_FOR_LEVEL, np.flatnonzero((weights > 0) & (observed.recorded != 0)), 0)
    if not rows.size:
        return distribution
    recorded, censored = observed.recorded[rows], observed.censored[rows]
    sample = replace(distribution, parameters=distribution.parameters[rows] * [1, 0, 1, 1])

    def excess(spreads: float) -> float:
        moved = sample.moved(spreads)
        up_to = np.where(censored, 1.0, moved.share_below(recorded, or_equal=True))
        places = (moved.share_below(recorded) + up_to) / 2
        return float(np.average(places - 0.5, weights=weights[rows]) * len(rows) - PULL * spreads)

    if excess(MAX_MOVE) > 0 or excess(-MAX_MOVE) < 0:
        return distribution.moved(np.copysign(MAX_MOVE, excess(0)))
    return distribution.moved(brentq(excess, -MAX_MOVE, MAX_MOVE, xtol=0.01))


def with_hidden(
    seen: PossibleOutcomes, distribution: Distribution, observed: Observed
) -> PossibleOutcomes:
    """Give what was seen of a row the inverse of its chance, and its prediction the rest.

    That is the doubly robust estimate.
    """
    counts = observed.inverse_chances
    if (counts == 1).all():
        return seen
    values, probabilities = distribution.scenarios(MERGED)
    # A payoff may be undefined at the zero that fills a hidden row's place.
    known = np.where(observed.hidden, values[-1], seen.values)
    shares = np.vstack([seen.shares * counts, probabilities * (1 - counts)])
    return PossibleOutcomes(np.vstack([known, values]), shares)
