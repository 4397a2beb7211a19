"""Sales that would pass for demand, because a stock caps them or because their zeros are absent."""

import numpy as np
import pandas as pd
import pytest

from bottomline import InputError, Newsvendor, PayoffTable, evaluate, fit_policy

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain")

COSTS = Newsvendor(2, 1)


def fitted(X, y, scoring=COSTS, **options):
    return fit_policy("usual", X, y, scoring=scoring, **options)


def stocked(seed=0, mean=20):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"usual": mean * rng.uniform(0.5, 1.5, 600)})
    X["on shelf"] = np.ceil(X["usual"] * rng.uniform(0.8, 1.4, 600))
    return X, pd.Series(rng.poisson(X["usual"]), name="sales")


def daily(chances=(0.1, 0.6), seed=0):
    """Return 12 items on 100 days. Each has its own chance of a sale, which is of 5 or more."""
    rng = np.random.default_rng(seed)
    days = pd.date_range("2025-01-01", periods=100)
    X = pd.DataFrame({"day": days.repeat(12), "item": [f"item {i}" for i in range(12)] * 100})
    X["usual"] = rng.uniform(5, 15, len(X))
    sells = rng.random(len(X)) < np.tile(np.linspace(*chances, 12), 100)
    return X, pd.Series(sells * (5 + rng.poisson(X["usual"])), name="sold")


@pytest.fixture(scope="module")
def policy():
    return fitted(*stocked())


@pytest.mark.parametrize("kind", [float, str])
def test_a_column_that_caps_the_outcome_stops_the_fit(kind):
    X, demand = stocked()
    sales = demand.clip(upper=X["on shelf"])
    X["on shelf"] = X["on shelf"].astype(kind)
    with pytest.raises(InputError, match=r"equals 'on shelf'.*`censored`.*'outcome >= `on shelf`'"):
        fitted(X, sales, ignore=["on shelf"])
    fitted(X, sales, censored="outcome >= `on shelf`")
    fitted(X, sales, confirmed={"on shelf": ["stock"]})


def test_a_cap_is_ordinary_where_no_quantity_is_decided():
    X, demand = stocked()
    repaid = demand.clip(upper=X["on shelf"])
    fitted(X, repaid, PayoffTable({"lend": "outcome - 15", "decline": 0}))
    fitted(X, repaid, "r2")


def test_a_slow_item_is_not_capped_by_a_cost_of_one():
    X, demand = stocked(mean=0.06)
    fitted(X.assign(cost=1), demand)


def test_capped_test_rows_stop_the_report(policy):
    X, demand = stocked(1)
    with pytest.raises(InputError, match=r"equals 'on shelf'.*`censored`"):
        evaluate(policy, X, demand.clip(upper=X["on shelf"]))
    with pytest.raises(InputError, match=r"equals the `baseline`.*`censored`"):
        evaluate(policy, X, demand.clip(upper=22), baseline=22)
    with pytest.raises(InputError, match=r"equals the policy's quantity.*`censored`"):
        evaluate(policy, X, demand.clip(upper=policy.predict(X)))


def test_the_report_can_be_told_which_test_rows_sold_out(policy):
    X, demand = stocked(1)
    X["gone"] = demand >= 22
    report = evaluate(policy, X, demand.clip(upper=22), baseline=22, censored="gone")
    assert report.figures["unseen"]["rows"]["censored"] == X["gone"].sum()
    real = COSTS.score(demand, policy.predict(X)) * len(X)
    assert report.figures["payoff"] == pytest.approx(real, rel=0.1)


@pytest.mark.parametrize("options", [{}, {"time": "day"}])
def test_an_export_of_the_days_with_a_sale_stops_the_fit(options):
    X, y = daily()
    with pytest.raises(InputError, match=r"no row for each 'item'.*outcome of 0.*'sold': \['zeros"):
        fitted(X[y > 0], y[y > 0], **options)
    fitted(X[y > 0], y[y > 0], confirmed={"sold": ["zeros"]}, **options)


def test_test_rows_that_lack_their_zeros_stop_the_report():
    X, y = daily(seed=1)
    with pytest.raises(InputError, match="hardly ever zero"):
        evaluate(fitted(*daily()), X[y > 0], y[y > 0])


def test_an_export_of_the_customers_with_a_sale_stops_the_fit():
    X, orders = stocked(mean=1.5)
    payoffs = PayoffTable({"mail": "2 * outcome - 3", "skip": 0})
    with pytest.raises(InputError, match=r"is 1 in \d+% of the rows and hardly ever zero"):
        fitted(X[orders > 0], orders[orders > 0], payoffs)


@pytest.mark.parametrize("kept", ["sample", "own weekdays", "own weeks", "own season"])
def test_rows_may_be_absent_for_other_reasons(kept):
    X, y = daily(chances=(1, 1))
    day, item = np.divmod(np.arange(len(X)), 12)
    rows = {
        "sample": np.random.default_rng(0).random(len(X)) < 0.6,
        "own weekdays": day % 7 <= item % 6,
        "own weeks": day % (1 + item % 4) == 0,
        "own season": (day < 20) | (day > 20 + 40 * (item % 2)),
    }[kept]
    fitted(X[rows], y[rows], time="day")


@pytest.mark.parametrize("formula", ["outcome > `on shelf`", "outcome < `on shelf`"])
def test_a_censored_that_misses_the_sold_out_rows_stops_the_fit(formula):
    X, demand = stocked()
    with pytest.raises(InputError, match="equals 'on shelf'"):
        fitted(X, demand.clip(upper=X["on shelf"]), censored=formula)


def test_a_flag_of_sold_out_rows_is_no_feature():
    X, demand = stocked()
    sales, shelf = demand.clip(upper=X["on shelf"]), X.pop("on shelf")
    X["Sold out"] = np.where(demand >= shelf, "Y", "N")
    with pytest.raises(InputError, match=r"'Sold out' seems to say.*`censored`"):
        fitted(X, sales)
    fitted(X, sales, censored="Sold out")
    fitted(X.rename(columns={"Sold out": "sold_out_yesterday"}), demand)
