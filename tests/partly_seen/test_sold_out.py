"""Sales that a stock caps, where the demand is simulated and so is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression

from bottomline import BayesSearchCV, InputError, Newsvendor, PayoffTable, evaluate, fit_policy
from bottomline.data.observed import Observed
from bottomline.decisions.predictions.distributions import EqualScenarios
from bottomline.decisions.predictions.numeric import distribution_of
from bottomline.tasks.numbers.kaplan_meier import KaplanMeier
from bottomline.tasks.numbers.partly_seen import possible_numbers

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain")

COSTS = Newsvendor(3, 1)
QUICK = {"models": ["lightgbm"], "n_iter": 1, "cv": 3, "random_state": 0, "verbose": False}


def shop(rows, seed, level=None, growth=1.0):
    """Return rows, their sales and their demand. The stock is noisy, or else a quantile."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"usual": rng.uniform(10, 60, rows), "noise": rng.random(rows)})
    demand = pd.Series(truth(growth * X["usual"]).rvs(random_state=rng), name="sales")
    X["stock"] = truth(X["usual"]).ppf(level or rng.uniform(0.1, 0.95, rows))
    return X, demand.clip(upper=X["stock"]), demand


def truth(mean):
    return stats.nbinom(12, 12 / (12 + np.asarray(mean)))


def policy_of(X, y, scoring=COSTS, **options):
    return fit_policy("usual", X, y, scoring=scoring, censored="sales >= stock", **options)


@pytest.fixture(scope="module")
def search():
    return BayesSearchCV(scoring=COSTS, censored="sales >= stock", **QUICK).fit(*shop(3000, 0)[:2])


@pytest.fixture(scope="module")
def new():
    return shop(3000, 1)


@pytest.fixture(scope="module")
def reports(search, new):
    X, sales, demand = new
    estimated = evaluate(search, X, sales, baseline="usual")
    return estimated, evaluate(search, X, demand, baseline="usual", censored=False)


def test_the_search_learns_demand_and_not_sales(search, new):
    X, sales, _ = new
    decided = search.policy_.decide(X.drop(columns="stock"))
    assert sales.mean() < 0.9 * X["usual"].mean()
    assert decided["forecast"].mean() == pytest.approx(X["usual"].mean(), rel=0.03)
    assert decided["decision"].mean() == pytest.approx(truth(X["usual"]).ppf(0.75).mean(), rel=0.04)
    assert np.mean(search.policy_.metadata.training.base_rates) == pytest.approx(35, rel=0.04)


def test_a_resumed_search_gives_the_same_policy(search, new, tmp_path):
    X, y, _ = shop(600, 2)
    options = {"scoring": COSTS, "censored": "sales >= stock", **QUICK}
    BayesSearchCV(journal=tmp_path, **options).fit(X, y)
    resumed = BayesSearchCV(journal=tmp_path, **options | {"n_iter": 2}).fit(X, y)
    straight = BayesSearchCV(**options | {"n_iter": 2}).fit(X, y)
    assert len([*tmp_path.iterdir()]) == 1
    assert np.array_equal(resumed.predict(new[0]), straight.predict(new[0]))


def test_a_model_of_the_users_own_learns_demand(new):
    own = BayesSearchCV(LinearRegression(), {}, scoring=COSTS, censored="sales >= stock", cv=3)
    own.set_params(verbose=False).fit(*shop(2000, 0)[:2])
    assert own.policy_.decide(new[0])["forecast"].mean() == pytest.approx(35, rel=0.04)


@pytest.mark.parametrize("level", [None, 0.5])
def test_a_forecast_of_sales_is_calibrated_to_demand(level, new):
    X, y, _ = shop(3000, 3, level)
    orders = policy_of(X.assign(usual=0.8 * X["usual"]), y).predict(new[0] * 0.8)
    assert orders.mean() == pytest.approx(truth(new[0]["usual"]).ppf(0.75).mean(), rel=0.05)
    assert not (orders % 1).any()


def test_one_stock_for_all_rows_is_no_bound_on_demand(new):
    X, _, demand = shop(3000, 4)
    policy = policy_of(X.assign(stock=45), demand.clip(upper=45))
    busy = new[0][new[0]["usual"].between(45, 55)]
    assert policy.predict(busy).mean() == pytest.approx(truth(50).ppf(0.75), rel=0.1)


@pytest.mark.parametrize("kind", ["slow", "often zero"])
def test_rows_without_stock_do_not_count_as_no_demand(kind):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"usual": rng.uniform(0.5, 2.5, 4000), "stock": rng.integers(0, 6, 4000)})
    lumps = rng.gamma(4, X["usual"] / 2) * (rng.random(4000) < 0.5)
    demand = pd.Series(rng.poisson(X["usual"]) if kind == "slow" else lumps, name="sales")
    policy = policy_of(X, demand.clip(upper=X["stock"]))
    assert policy.decide(X)["forecast"].mean() == pytest.approx(demand.mean(), rel=0.06)


def test_a_stock_that_was_chosen_with_more_knowledge_is_allowed_for():
    def informed(seed):
        X, sales, demand = shop(3000, seed, level=0.7)
        # The table holds only a rough version of what the stock was chosen by.
        X["usual"] = 35 + 0.3 * (X["usual"] - 35) + 20 * (X["noise"] - 0.5)
        return X, sales, demand

    policy, (X, sales, demand) = policy_of(*informed(0)[:2]), informed(1)
    assert policy.decide(X)["forecast"].mean() == pytest.approx(demand.mean(), rel=0.04)
    lost = evaluate(policy, X, sales).figures["distribution"]["lost"]["units"]
    assert lost == pytest.approx((demand - sales).sum(), rel=0.25)


def test_rows_without_weight_teach_nothing(new):
    X, y, _ = shop(3000, 5)
    weights = np.arange(len(X)) % 2 * 5.0
    policy = policy_of(X, y.where(weights > 0, 2), sample_weight=weights)
    assert policy.decide(new[0])["forecast"].mean() == pytest.approx(35, rel=0.04)


def test_a_payoff_may_read_the_column_that_caps_the_sales(new):
    policy = policy_of(*shop(500, 0)[:2], scoring=Newsvendor(3, 1, high="stock"))
    assert (policy.predict(new[0]) <= new[0]["stock"]).all()


def test_sales_that_all_sold_out_are_refused():
    X, y, _ = shop(200, 0)
    with pytest.raises(InputError, match="`censored` marks all but 0 of the rows"):
        policy_of(X.assign(stock=y), y)


def test_the_report_estimates_what_the_demand_would_have_shown(reports, new):
    said, real = (one.figures for one in reports)
    for key, error in {"service_level": 0.03, "fill_rate": 0.02, "shortage_cost": 0.2}.items():
        assert said["quantity"][key] == pytest.approx(real["quantity"][key], rel=error)
    lost = (new[2] - new[1]).sum()
    assert said["distribution"]["lost"]["units"] == pytest.approx(lost, rel=0.12)
    low, high = said["today"]["gain_interval"]
    assert low < real["today"]["gain"] < high
    costs = said["quantity"]["shortage_cost"] + said["quantity"]["excess_cost"]
    assert -costs == pytest.approx(said["payoff"])
    assert said["payoff"] == pytest.approx(reports[0].ledger["payoff"].sum())


def test_the_stock_may_be_the_baseline(search):
    X, sales, demand = shop(1000, 7)
    today = evaluate(search, X, sales, baseline="stock").figures["baselines"]["today"]
    assert today["payoff"] == pytest.approx(COSTS.score(demand, X["stock"]) * 1000, rel=0.15)


def test_estimates_are_marked(reports):
    estimated, complete = reports
    for words in ("enough on an estimated", "Shortage cost an estimated", "lost an estimated"):
        assert words in repr(estimated)
        assert words not in repr(complete)
    for words in ("Service level, estimated", "Fill rate, estimated", "No method can know"):
        assert words in estimated.html
        assert words not in complete.html


def test_demand_that_has_grown_shows_in_the_estimate_and_in_the_quantiles(search):
    X, sales, demand = shop(3000, 6, level=0.75, growth=1.25)
    said = evaluate(search, X, sales).figures["distribution"]
    real = evaluate(search, X, demand, censored=False).figures["distribution"]
    assert said["mean_outcome"] == pytest.approx(demand.mean(), rel=0.05)
    shares, true = said["quantiles"]["observed"], real["quantiles"]["observed"]
    assert shares[:8] == pytest.approx(true[:8], abs=0.02)
    assert shares[6] < 0.35  # Half of the outcomes should be below their medians.
    assert shares[-3:] == [None] * 3  # No row had the stock to test these.


def test_a_metric_scores_demand_and_not_sales(new):
    X, sales, demand = new
    policy = policy_of(*shop(2000, 0)[:2], scoring="r2")
    real = evaluate(policy, X, demand, censored=False).figures["score"]
    report = evaluate(policy, X, sales)
    assert report.figures["score"] == pytest.approx(real, abs=0.05)
    assert "The score is an estimate" in repr(report)


@pytest.mark.parametrize("seed", range(3))
def test_possible_outcomes_keep_what_was_seen(search, seed):
    X, sales, _ = shop(300, seed)
    policy, rng, sales = search.policy_, np.random.default_rng(seed), sales.to_numpy(float)
    distribution = distribution_of(policy.problem.predict(policy.predictor, X))
    hidden, sold_out = rng.random(300) < 0.3, sales >= X["stock"].to_numpy()
    chances = np.where(hidden & (rng.random(300) < 0.5), 0.0, 0.7)
    recorded = np.where(hidden, np.nan, sales)
    observed = Observed(recorded, ~hidden & ~sold_out, hidden, chances, 1.0 * ~hidden)
    variants = possible_numbers(distribution, observed, observed.evidence)
    estimate, none_lost, twice = ((one.values * one.shares).sum(axis=0) for one in variants)
    prior = distribution.mean
    assert variants[0].shares.sum(axis=0) == pytest.approx(1)
    robust = np.where(hidden, prior, prior + (sales - prior) / 0.7)
    assert none_lost == pytest.approx(robust, abs=0.3)
    assert twice - estimate == pytest.approx(estimate - none_lost)
    assert ((estimate > none_lost) == observed.censored).all()


def test_a_hidden_number_is_counted_without_bias():
    def lent(seed):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame({"usual": rng.uniform(0, 100, 4000)})
        X["chance"] = np.where(X["usual"] > 50, 1.0, 0.3)
        y = X["usual"] - 30 * seed * (X["usual"] < 50) + rng.normal(0, 10, 4000)
        return X, y.where(rng.random(4000) < X["chance"]), y

    payoffs = PayoffTable({"lend": "outcome - 20", "decline": 0}, hides_outcome=["decline"])
    policy = fit_policy("usual", *lent(0)[:2], scoring=payoffs, propensity="chance")
    X, seen, y = lent(1)  # The rows that are seldom seen have got worse.
    real = (y - 20)[policy.predict(X) == "lend"].sum()
    assert policy.decide(X)["expected_payoff"].sum() > 1.25 * real
    assert evaluate(policy, X, seen).figures["payoff"] == pytest.approx(real, rel=0.05)


def test_quantiles_above_a_floor():
    dice = EqualScenarios.for_all([1.0, 2, 3, 4, 5, 6], 3)
    floors = np.array([0.0, 5, 9])
    assert dice.share_below(floors) == pytest.approx([0, 4 / 6, 1], abs=1e-3)
    assert dice.at_least(floors, [0.25, 0.75]).tolist() == [[2, 5, 9], [5, 6, 9]]


def test_the_kaplan_meier_curve_is_scipys():
    rng = np.random.default_rng(0)
    values, stock = rng.integers(0, 30, (2, 500)) * 1.0
    recorded, censored = np.minimum(values, stock), values > stock
    curve = KaplanMeier.fit(recorded, censored, np.ones(500))
    theirs = stats.ecdf(stats.CensoredData.right_censored(recorded, censored)).cdf
    assert [*map(curve.share_at_most, range(15))] == pytest.approx(theirs.evaluate(range(15)))
    assert curve.share_at_most(28) is None
