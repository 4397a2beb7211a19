"""Public tables of demand, of which training sees only the sales that a simulated stock allowed.

Each peer's environment imports this module, so a way imports its library only when it is made.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import KFold, cross_val_predict

from benchmarks.quantities import QUANTITY_TASKS, QUANTITY_WAYS, Order, QuantityTask
from benchmarks.ways import Decided, Way, categories_of

TIME_LIMIT = 20
# A row's stock is a forecast times a lognormal factor with these parameters.
STOCK_MU, STOCK_SIGMA = 0.05, 0.2


class Stocked(NamedTuple):
    """Training rows with their ``demand``, and the stock that each had."""

    demand: QuantityTask
    stock: Any

    @property
    def sales(self) -> QuantityTask:
        """The rows as a till records them."""
        return self.demand._replace(outcomes=self.demand.outcomes.clip(upper=self.stock))


class SoldOutTask(NamedTuple):
    """A task whose training rows may sell out. Its test rows keep their demand."""

    task: QuantityTask

    def split(self, seed: int, most: int) -> tuple[Stocked, QuantityTask]:
        """Return the training rows and the test rows."""
        from lightgbm import LGBMRegressor

        train, test = self.task.split(seed, most)
        model: Any = LGBMRegressor(n_estimators=50, n_jobs=1, verbosity=-1, random_state=seed)
        X = categories_of(train.features)(train.features)
        folds = KFold(3, shuffle=True, random_state=seed)
        forecasts = cross_val_predict(model, X, train.outcomes, cv=folds).clip(1)
        factors = np.random.default_rng(seed).lognormal(STOCK_MU, STOCK_SIGMA, len(X))
        return Stocked(train, np.ceil(forecasts * factors)), test


def _sold_out(name: str, folder: Path) -> SoldOutTask:
    return SoldOutTask(QUANTITY_TASKS[name](folder))


SOLD_OUT_TASKS = {
    f"{name}-sold-out": partial(_sold_out, name) for name in ("bakery", "bike", "juice")
}
Fit = Callable[[Stocked, int], Order]


def _bottomline(*, sees_demand: bool = False, is_told: bool = False) -> Fit:
    from bottomline import BayesSearchCV, Newsvendor

    def fit(train: Stocked, seed: int) -> Order:
        rows = train.demand if sees_demand else train.sales
        search = BayesSearchCV(
            scoring=Newsvendor("short", "over"), timeout=TIME_LIMIT, ignore=["short", "over"]
        ).set_params(random_state=seed, verbose=False)
        X = rows.features.join(rows.costs)
        if is_told:
            X["sold_out"] = rows.outcomes >= train.stock
            search.set_params(censored="sold_out")
        policy = search.fit(X, rows.outcomes).policy_
        return lambda test: Decided(policy.predict(test.features.join(test.costs)))

    return fit


def _quantile_lightgbm() -> Fit:
    fit = QUANTITY_WAYS["quantile-lightgbm"].make()
    return lambda train, seed: fit(train.sales, seed)


SOLD_OUT_WAYS = {
    "bottomline-censored": Way(
        "Bottomline with `censored`, 20 s", partial(_bottomline, is_told=True)
    ),
    "bottomline-on-sales": Way("Bottomline, taking sales for demand", _bottomline),
    "quantile-lightgbm-on-sales": Way(
        "Quantile LightGBM, taking sales for demand", _quantile_lightgbm
    ),
    "bottomline-on-demand": Way(
        "Bottomline, given the true demand", partial(_bottomline, sees_demand=True)
    ),
}
