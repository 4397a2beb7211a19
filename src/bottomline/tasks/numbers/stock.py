"""What a row's stock says of its demand.

Whoever chose the stock may have known more than the features do. A row that sold out of a small
stock then had a small demand too, and lost fewer sales than the features alone suggest.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Flags, Floats
from bottomline.tasks.numbers.sales_checks import as_numbers
from bottomline.tasks.numbers.tobit import logistic_losses

# A stock equals the sales of this share of the sold-out rows, and covers that of the others.
NEARLY_ALL = 0.95
# A stock counts as at most this number of spreads from the usual one for its centre.
MAX_SPREADS = 5.0
# The stock is used if it raises the log likelihood by this much, which chance seldom does.
MIN_GAIN = 3.0


def with_stock(dataset: Dataset) -> Dataset:
    """Note each row's stock, if a column holds what the sold-out rows stopped at."""
    if not (observed := dataset.observed) or not observed.censored.any():
        return dataset
    for _, cells in dataset.frame.items():
        stock = as_numbers(cells)
        is_equal, known = np.isclose(stock, observed.recorded), np.isfinite(stock)
        reached, others = is_equal[known & observed.censored], known & observed.complete
        if not (reached.size and others.any() and reached.mean() >= NEARLY_ALL):
            continue
        covers = (is_equal | (stock > observed.recorded))[others].mean() >= NEARLY_ALL
        if covers and is_equal[others].mean() < 0.5:  # Otherwise it is a copy of the outcome.
            return replace(dataset, observed=replace(observed, stock=stock))
    return dataset


def given_stock(
    stock: Floats, values: Floats, censored: Flags, weights: Floats, centre: Floats, spread: Floats
) -> tuple[Floats, Floats]:
    """Move the centres towards the stock, as far as the values show, and narrow the spreads.

    The ``stock`` and the ``values`` are on the centres' scale. The mean level stays as it is.
    """
    surprise = (stock - centre) / spread
    if not (rows := (weights > 0) & np.isfinite(surprise)).any():
        return centre, spread
    surprise = (surprise - np.median(surprise[rows])).clip(-MAX_SPREADS, MAX_SPREADS)
    surprise = np.nan_to_num(surprise - np.average(surprise[rows], weights=weights[rows]))
    residuals, exact = ((values - centre) / spread)[rows], np.where(censored[rows], 0.0, 1.0)
    shares, own = weights[rows] / weights[rows].sum(), surprise[rows]

    def loss(guess: Floats) -> float:
        shift, log_spread, slope = guess
        return float(shares @ logistic_losses(residuals, exact, shift + slope * own, log_spread))

    without, best = (
        minimize(loss, np.zeros(3), bounds=[(-20, 20), (-3, 3), (0, most)]) for most in (1e-6, 1)
    )
    if (without.fun - best.fun) / (shares @ shares) < MIN_GAIN:
        return centre, spread
    narrower = np.where(np.isfinite(stock), np.exp(best.x[1] - without.x[1]), 1.0)
    return centre + best.x[2] * surprise * spread, spread * narrower
