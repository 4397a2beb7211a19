"""Following a lasting change in the outcome's rate, which the models are kept from seeing."""

import numpy as np
from scipy import stats

from bottomline.data.cases import Cases
from bottomline.data.frames import Floats, totals_by
from bottomline.data.ordering import periods_of

# In periods: how far ahead a rate is forecast, and the half-lives of a row's weight that are tried.
PERIODS, HORIZON, HALF_LIVES = 24, 6, (6, 3, 1.5)
# Recent rows count for more only if that takes this share off the forecasts' squared error, and
# if the rate also rises or falls throughout at this level of significance.
LEAST_IMPROVEMENT, LEVEL = 1 / 3, 0.01


def recency_weights(cases: Cases) -> Floats | None:
    """Return weights that favour recent rows, if those would have forecast the rate better."""
    if cases.order.times is None:
        return None
    period = periods_of(cases.order.times, cases.weights, PERIODS)
    sizes = totals_by(period, cases.weights, PERIODS)
    is_rare = cases.outcomes != totals_by(cases.outcomes, cases.weights).argmax()
    hits, at = totals_by(period, cases.weights * is_rare, PERIODS), np.flatnonzero(sizes)
    rates = hits[at] / sizes[at]
    if len(at) < HORIZON or not np.ptp(rates) or stats.kendalltau(at, rates).pvalue > LEVEL:
        return None

    def error(half_life: float) -> float:
        total = 0.0
        for now in at[len(at) // 4 :]:
            decay, ahead = 0.5 ** (np.arange(now)[::-1] / half_life), slice(now, now + HORIZON)
            forecast = decay @ hits[:now] / (decay @ sizes[:now])
            total += float(hits[ahead].sum() - forecast * sizes[ahead].sum()) ** 2
        return total

    best = min(HALF_LIVES, key=error)
    if error(best) > (1 - LEAST_IMPROVEMENT) * error(np.inf):
        return None
    return np.asarray(0.5 ** ((at[-1] - period) / best))
