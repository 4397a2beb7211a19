"""What the report says of sold-out rows: in simulations, and on a table of real stock-outs."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.measures import run_measures
from bottomline import BayesSearchCV, Newsvendor, evaluate

COSTS, CENSORED = Newsvendor(3, 1), "sales >= stock"
# Each of POLICIES is trained on rows of its own, and is evaluated on TESTS sets of rows.
POLICIES, TESTS, TRAINING_ROWS, TEST_ROWS = 10, 4, 3_000, 1_000
LEVELS = (np.arange(200) + 0.5)[:, None] / 200


def _shop(size: int, rng: np.random.Generator, growth: float = 1.0) -> tuple[pd.DataFrame, Any]:
    """Return rows with the current rule's order, and the distribution of their demand."""
    X = pd.DataFrame(rng.uniform(size=(size, 3)), columns=[*"abc"])
    mean, shape = np.exp(2.2 + 1.2 * X["a"] + 0.4 * np.sin(5 * X["b"])), 4 + 12 * X["c"]
    X["today"] = np.ceil(mean * rng.lognormal(0.1, 0.25, size))
    return X, stats.nbinom(shape.to_numpy(), (shape / (shape + growth * mean)).to_numpy())


def _sold(X: pd.DataFrame, demand: Any, stock: Any, rng: Any) -> tuple[pd.DataFrame, pd.Series]:
    sales = np.minimum(demand.rvs(random_state=rng), np.asarray(stock))
    return X.assign(stock=stock), pd.Series(sales, name="sales")


def _trained(X: pd.DataFrame, y: pd.Series) -> Any:
    search = BayesSearchCV(scoring=COSTS, censored=CENSORED, ignore=["today"], cv=3, n_iter=1)
    return search.set_params(models=["lightgbm"], random_state=0, verbose=False).fit(X, y).policy_


def _cost(quantities: Any, outcomes: Any) -> float:
    """Return the expected cost, given equally probable outcomes by scenario and row."""
    short = outcomes - np.asarray(quantities)
    return float(np.maximum(COSTS.underage * short, COSTS.overage * -short).mean(axis=0).sum())


def _one_report(policy: Any, earlier: Any, growth: float, rng: Any) -> dict[str, float]:
    """Evaluate on rows that the ``earlier`` policy stocked, or else the current rule."""
    X, demand = _shop(TEST_ROWS, rng, growth)
    stock = X["today"].to_numpy() if earlier is None else np.ceil(earlier.predict(X))
    said = evaluate(policy, *_sold(X, demand, stock, rng), baseline="today").figures
    outcomes, orders = demand.ppf(LEVELS), policy.predict(X)
    gain = _cost(X["today"], outcomes) - _cost(orders, outcomes)
    low, high = said["today"]["gain_interval"]
    lost = (outcomes - stock).clip(0).mean(axis=0).sum()
    return {
        "Sold out": said["unseen"]["rows"]["censored"] / TEST_ROWS,
        "Interval holds the gain": low <= gain <= high,
        "Gain is proven": low > 0,
        "Estimated over true gain": said["today"]["gain"] / gain,
        "Estimated over true lost sales": said["distribution"]["lost"]["units"] / lost,
        "Error of the service level": said["quantity"]["service_level"] - demand.cdf(orders).mean(),
    }


def coverage(_: Path) -> None:
    """Compare the report's estimates and its interval with the truth."""
    warnings.filterwarnings("ignore", "No proven gain")
    found = []
    for seed in range(POLICIES):
        rng = np.random.default_rng(seed)
        X, demand = _shop(TRAINING_ROWS, rng)
        first = _trained(*_sold(X, demand, X["today"], rng))
        X, demand = _shop(TRAINING_ROWS, rng)
        second = _trained(*_sold(X, demand, np.ceil(first.predict(X)), rng))
        cases = {
            "A noisy stock": (first, None, 1.0),
            "A policy's orders": (second, first, 1.0),
            "The policy's own orders, and 20% more demand": (second, second, 1.2),
        }
        for name, case in cases.items():
            found += [{"Stock": name} | _one_report(*case, rng) for _ in range(TESTS)]
    means = pd.DataFrame(found).groupby("Stock", sort=False).mean()
    print(means.T.to_string(float_format="{:.3f}".format))


def fresh_retail(data: Path) -> None:
    """Forecast the last fifth of FreshRetailNet's days, with and without its stock-outs.

    Its demand is unknown. One check is the days that did not sell out, which had less demand than
    usual. Another scales a sold-out day's sales by the share that its hours in stock usually sell.
    """
    rows = pd.read_csv(data / "freshretailnet_sample.csv.gz", parse_dates=["dt"])
    rows = rows[rows["store_id"].isin(rows["store_id"].unique()[::3])]
    hourly, out = rows.filter(like="sale_h").to_numpy(), rows["stockout_hours_6_22"].to_numpy() > 0
    in_stock = np.array([[one == "0" for one in hours[1:]] for hours in rows["stockout_by_hour"]])
    in_stock[:, :6] = in_stock[:, 22:] = True
    covered = in_stock @ (hourly[~out].sum(axis=0) / hourly[~out].sum())
    X = rows.drop(columns=["stockout_by_hour", *rows.filter(like="sale_h")])
    X["item"] = X["store_id"].astype(str) + " " + X["product_id"].astype(str)
    y, later = X.pop("sale_amount"), (X["dt"] > X["dt"].quantile(0.8)).to_numpy()
    mostly = later & (covered > 0.5)
    scaled = (hourly * in_stock).sum(axis=1)[mostly] / covered[mostly]
    print(f"{len(X):,} rows, of which {out.mean():.1%} sold out.")
    for censored in ("stockout_hours_6_22 > 0", None):
        search = BayesSearchCV(scoring=COSTS, censored=censored, ignore=["stockout_hours_6_22"])
        search.set_params(time="dt", entities=["item"], gap="1D", models=["lightgbm"], n_iter=2)
        search.set_params(random_state=0, verbose=False).fit(X[~later], y[~later])
        forecasts = search.policy_.with_history(X, y).decide(X)["forecast"].to_numpy()
        print(
            f"With censored={censored!r}, the forecast is off by "
            f"{forecasts[later & ~out].sum() / y[later & ~out].sum() - 1:+.1%} on days that did "
            f"not sell out, and by {forecasts[mostly].sum() / scaled.sum() - 1:+.1%} against "
            "sales that are scaled by their hours in stock."
        )
        print(evaluate(search, X[later], y[later]))


if __name__ == "__main__":
    run_measures(__doc__, coverage, fresh_retail)
