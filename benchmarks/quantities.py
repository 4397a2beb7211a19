"""Public tables in which a quantity is decided, and the ways of deciding it that are compared.

Each peer's environment imports this module, so a way imports its library only when it is made.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks.ways import AUTOGLUON, TIME_LIMIT, Decided, Way, categories_of

MAX_TEST_ROWS = 20_000
# Where the best quantile differs by row, a quantile model interpolates between so many levels.
LEVELS = 5


class QuantityTask(NamedTuple):
    """Rows with their outcomes, and the costs of a unit ``short`` and of a unit ``over``.

    ``history`` has the ``time``, and any ``entities`` and ``gap``, of a task that is split by time.
    """

    features: pd.DataFrame
    outcomes: pd.Series
    costs: pd.DataFrame
    history: dict[str, Any] | None = None

    def split(self, seed: int, most: int) -> tuple["QuantityTask", "QuantityTask"]:
        """Return the training rows and the test rows."""
        rows = len(self.outcomes)
        if self.history:
            times = self.features[self.history["time"]]
            later = (times >= times.quantile(0.7)).to_numpy()
            return self.take(np.flatnonzero(~later)), self.take(np.flatnonzero(later))
        train, test = train_test_split(
            np.arange(rows), train_size=min(int(0.6 * rows), most), random_state=seed
        )
        return self.take(train), self.take(test[:MAX_TEST_ROWS])

    def take(self, rows: Any) -> "QuantityTask":
        """Return the rows at these positions."""
        parts = self.features.iloc[rows], self.outcomes.iloc[rows], self.costs.iloc[rows]
        return QuantityTask(*parts, self.history)

    @property
    def best_levels(self) -> Any:
        """The level of the quantile that costs least on each row."""
        return (self.costs["short"] / self.costs.sum(axis=1)).to_numpy()

    def cost_of(self, quantities: Any) -> Any:
        """Return what each row costs, given its quantity."""
        error = self.outcomes.to_numpy() - np.asarray(quantities, dtype=float)
        return np.where(error > 0, self.costs["short"], -self.costs["over"]) * error

    def cost_without_a_model(self) -> float:
        """Return the cost of the best constant quantity."""
        ordered = self.take(np.argsort(self.outcomes.to_numpy()))
        is_enough = ordered.costs.sum(axis=1).cumsum() >= ordered.costs["short"].sum()
        return float(self.cost_of(ordered.outcomes[is_enough].iloc[0]).sum())


def _task(features: pd.DataFrame, outcomes: pd.Series, short: Any, over: Any) -> QuantityTask:
    costs = pd.DataFrame({"short": short, "over": over}, index=features.index, dtype=float)
    return QuantityTask(features, outcomes.astype(float), costs)


def _bakery(folder: Path, history: dict[str, Any] | None = None) -> QuantityTask:
    rows = pd.read_csv(folder / "bakery.csv.gz", parse_dates=["date"])
    rows = rows.assign(store="s" + rows["store"].astype(str))
    rows = rows.assign(product="p" + rows["product"].astype(str))
    if history:
        rows["item"] = rows["store"] + rows["product"]
    else:
        rows["date"] = (rows["date"] - rows["date"].min()).dt.days
    return _task(rows, rows.pop("demand"), 3, 1)._replace(history=history)


def _bike(folder: Path) -> QuantityTask:
    rows = pd.read_csv(folder / "bike_hourly.csv.gz")
    rows = rows.drop(columns=["instant", "dteday", "casual", "registered"])
    return _task(rows, rows.pop("cnt"), 9, 1)


def _juice(folder: Path) -> QuantityTask:
    rows = pd.read_csv(folder / "orange_juice.csv.gz").drop(columns=["logmove", "profit"])
    price = rows.filter(like="price").to_numpy()[np.arange(len(rows)), rows["brand"] - 1]
    rows = rows.assign(price=price, store="s" + rows["store"].astype(str))
    rows = rows.assign(brand="b" + rows["brand"].astype(str))
    return _task(rows, rows.pop("units"), np.maximum(price - 0.015, 0.002), 0.01)


def _ames(folder: Path) -> QuantityTask:
    rows = pd.read_csv(folder / "ames.csv.gz")
    return _task(rows, rows.pop("Sale_Price"), 1, 4)


QUANTITY_TASKS = {"bakery": _bakery, "bike": _bike, "juice": _juice, "ames": _ames}
# Each day's order is placed when the sales of the day before are known.
BY_TIME_TASKS = {
    "bakery-by-time": partial(_bakery, history={"time": "date"}),
    "bakery-with-history": partial(
        _bakery, history={"time": "date", "entities": ["item"], "gap": 0}
    ),
}
Order = Callable[[QuantityTask], Decided]
Fit = Callable[[QuantityTask, int], Order]


def _levels_for(train: QuantityTask) -> Any:
    """Return the one level that a task needs, or else some that span those of its rows."""
    return np.unique(np.quantile(train.best_levels, np.linspace(0.01, 0.99, LEVELS)).round(3))


def _at_best_levels(test: QuantityTask, levels: Any, quantiles: Any) -> Decided:
    by_row = zip(test.best_levels, np.sort(quantiles, axis=1), strict=True)
    return Decided(np.array([np.interp(level, levels, own) for level, own in by_row]))


def _bottomline() -> Fit:
    from bottomline import BayesSearchCV, Newsvendor

    def fit(train: QuantityTask, seed: int) -> Order:
        search = BayesSearchCV(
            scoring=Newsvendor("short", "over"), timeout=TIME_LIMIT, ignore=["short", "over"]
        ).set_params(random_state=seed, verbose=False, **train.history or {})
        past = train.features.join(train.costs), train.outcomes
        policy = search.fit(*past).policy_.with_history(*past)

        def decide(test: QuantityTask) -> Decided:
            rows = test.features.join(test.costs)
            return Decided(policy.predict(rows, history=(rows, test.outcomes)))

        return decide

    return fit


def _autogluon() -> Fit:
    from autogluon.tabular import TabularPredictor

    def fit(train: QuantityTask, seed: int) -> Order:
        levels = _levels_for(train)
        # Without bagging, which leaves it too little time on the larger tables.
        predictor = TabularPredictor(
            "outcome", "quantile", verbosity=0, quantile_levels=levels.tolist()
        ).fit(
            train.features.assign(outcome=train.outcomes),
            time_limit=TIME_LIMIT,
            included_model_types=["GBM", "CAT", "XGB", "RF", "XT"],
            num_cpus=1,
        )
        return lambda test: _at_best_levels(test, levels, predictor.predict(test.features))

    return fit


def _quantile_lightgbm() -> Fit:
    from lightgbm import LGBMRegressor, early_stopping

    def fit(train: QuantityTask, seed: int) -> Order:
        prepare, levels = categories_of(train.features), _levels_for(train)
        X, y, models = prepare(train.features), train.outcomes, []
        X_fit, X_stop, y_fit, y_stop = train_test_split(X, y, test_size=0.2, random_state=seed)
        for level in levels:
            model: Any = LGBMRegressor(objective="quantile", alpha=level, n_jobs=1, verbosity=-1)
            model.set_params(n_estimators=3000, learning_rate=0.05, random_state=seed)
            stopping = [early_stopping(50, verbose=False)]
            model.fit(X_fit, y_fit, eval_X=X_stop, eval_y=y_stop, callbacks=stopping)
            models.append(model.set_params(n_estimators=model.best_iteration_).fit(X, y))
        return lambda test: _at_best_levels(
            test, levels, np.transpose([one.predict(prepare(test.features)) for one in models])
        )

    return fit


def _forecast() -> Fit:
    from lightgbm import LGBMRegressor

    def fit(train: QuantityTask, seed: int) -> Order:
        prepare = categories_of(train.features)
        model = LGBMRegressor(n_jobs=1, verbosity=-1).fit(prepare(train.features), train.outcomes)
        return lambda test: Decided(model.predict(prepare(test.features)))

    return fit


QUANTITY_WAYS = {
    "bottomline-quantities": Way("Bottomline, 30 s", _bottomline),
    "autogluon-quantiles": Way("AutoGluon's quantile models", _autogluon, AUTOGLUON),
    "quantile-lightgbm": Way("Quantile LightGBM", _quantile_lightgbm),
    "forecast": Way("Default LightGBM's forecast", _forecast),
}
