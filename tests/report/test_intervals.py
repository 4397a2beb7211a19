"""The interval's coverage, by simulation. `benchmarks/report.py` does the same on real tables."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.signal import lfilter

from bottomline import CostBenefitMatrix, InputError, PayoffTable, evaluate, fit_policy
from bottomline.data.split_keys import SplitKeys
from bottomline.ledger.intervals import Clusters
from bottomline.policy.policy import reader_of
from bottomline.report.evaluation import Evaluation
from bottomline.report.sections.headline import headline

pytestmark = pytest.mark.slow

ROWS = 1_200
COSTS = CostBenefitMatrix(false_positive=-1, false_negative="-amount")


def plain(rng):
    return rng.normal(size=ROWS), SplitKeys()


def skewed(rng):
    return rng.lognormal(0, 1.5, ROWS) - np.exp(1.5**2 / 2), SplitKeys()


def grouped(rng):
    sizes = 1 / np.arange(2, 42)
    groups = rng.choice(40, ROWS, p=sizes / sizes.sum())
    return rng.normal(size=ROWS) + rng.normal(size=40)[groups], SplitKeys(groups=groups)


def in_runs(rng, memory=0.7):
    days = rng.integers(120, size=ROWS)
    runs = lfilter([(1 - memory**2) ** 0.5], [1, -memory], rng.normal(size=270))[150:]
    return rng.normal(size=ROWS) + runs[days], SplitKeys(times=days * 1.0)


def in_long_runs(rng):
    return in_runs(rng, memory=0.96)


def both(rng):
    (by_group, one), (by_day, other) = grouped(rng), in_runs(rng)
    return by_group + by_day, SplitKeys(other.times, one.groups)


@pytest.mark.parametrize("world", [plain, skewed, grouped, in_runs, in_long_runs, both])
def test_the_interval_holds_the_truth_95_times_in_100(world):
    rng, ours, naive = np.random.default_rng(0), [], []
    for _ in range(1_000):
        values, order = world(rng)
        _, low, high = Clusters.of(order, np.ones(ROWS)).interval(values)
        ours.append(low <= 0 <= high)
        naive.append(abs(values.sum()) <= 1.96 * values.std() * ROWS**0.5)
    # Short runs cannot be told from long ones for sure, so over time the interval is cautious.
    assert 0.93 <= np.mean(ours) <= (0.985 if order.times is None else 0.999)
    assert world in (plain, skewed) or np.mean(naive) < 0.5


@pytest.mark.parametrize("stakes", [np.geomspace(20, 1, 120), np.repeat([1, 10], [100, 20])])
def test_a_season_proves_a_steady_gain_but_neither_noise_nor_luck(stakes):
    rng, proven = np.random.default_rng(0), []
    for _ in range(150):
        luck, keys = in_long_runs(rng)
        noise, clusters = rng.normal(size=ROWS), Clusters.of(keys, np.ones(ROWS))
        scaled = np.array([noise + 0.6, noise, luck]) * stakes[keys.times.astype(int)]
        proven.append([clusters.interval(values).low > 0 for values in scaled])
    steady, *by_chance = np.mean(proven, axis=0)
    assert steady > 0.95
    assert max(by_chance) <= 0.04


def test_a_rare_large_loss_that_did_not_happen_proves_no_gain(policy_for):
    """Passing a row saves 1, and one time in 500 costs 499. On average it gains nothing."""
    rng, rows = np.random.default_rng(0), pd.DataFrame({"p": [0.002] * 500, "amount": 498.9})
    policy, proven, textbook = policy_for(COSTS, rows, np.arange(500) < 1), [], []
    for _ in range(200):
        dataset = reader_of(policy).dataset(rows, rng.random(500) < 0.002)
        evaluation = Evaluation.build(policy, dataset, np.ones(500, dtype=int))
        proven.append(headline(evaluation)["today"]["gain_is_clear"])
        textbook.append(evaluation.gains.sum() > 1.96 * evaluation.gains.std() * 500**0.5)
    assert np.mean(proven) <= 0.025
    assert np.mean(textbook) > 0.25


def test_with_nothing_to_widen_it_the_interval_is_student_s():
    values = np.array([-3.0, -1, 1, 3, 5, 7])
    error, *bounds = Clusters(np.ones(6)).interval(values)
    assert error == pytest.approx(6 * stats.sem(values))
    assert bounds == pytest.approx(6 * np.array(stats.ttest_1samp(values, 0).confidence_interval()))


@given(
    st.lists(st.tuples(st.integers(-999, 999), st.integers(0, 4), st.integers(0, 9)), min_size=2),
    st.sampled_from([0.01, 100]),
)
def test_clusters_only_widen_it_and_the_currency_does_not_matter(lines, rate):
    values, groups, times = np.array(lines).T
    ones = np.ones(len(values))
    clusters = Clusters.of(SplitKeys(times * 1.0, groups), ones)
    alone, together = Clusters(ones).interval(values * 1.0), clusters.interval(values * 1.0)
    assert together.low - 1e-6 <= alone.low <= values.sum() <= alone.high <= together.high + 1e-6
    converted = clusters.interval(values * rate * 1.0)
    assert converted == pytest.approx([rate * one for one in together], abs=1e-6)


@pytest.fixture
def visits(payments):
    X, y = payments
    return X.assign(customer=np.arange(len(X)) % 30, day=np.arange(len(X)) // 10), y


def test_copies_of_a_customer_s_rows_are_no_more_evidence(policy_for):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"p": rng.random(40), "amount": 2, "customer": range(40)})
    y = rng.random(40) < X["p"]
    policy, copies = policy_for(COSTS, X, y), np.arange(40).repeat(100)
    once = evaluate(policy, X, y, baseline="p > 0.5").figures["today"]
    many = X.iloc[copies], y[copies]
    as_rows = evaluate(policy, *many, baseline="p > 0.5").figures["today"]
    as_groups = evaluate(policy, *many, baseline="p > 0.5", groups="customer").figures["today"]
    assert as_rows["gain_standard_error"] < 20 * once["gain_standard_error"]
    assert as_groups["gain_standard_error"] > 70 * once["gain_standard_error"]


def test_the_search_s_groups_and_time_are_the_default(visits, tune):
    X, y = visits
    search = tune(scoring=COSTS, n_iter=1, time="day", ignore=["customer"])
    with pytest.warns(match="No proven gain"):
        search.fit(X, y, groups=X["customer"])
    figures = evaluate(search.policy_.reprice(), X, y).figures
    assert (figures["groups"], figures["stretches"], len(figures["periods"])) == (30, 6, 12)


@pytest.mark.filterwarnings("ignore:No proven gain")
def test_groups_that_are_no_column_must_be_passed_again(visits, tune):
    X, y = visits
    groups = X.pop("customer").to_numpy()
    search = tune(scoring=COSTS, n_iter=1).fit(X, y, groups=groups)
    with pytest.raises(InputError, match="Pass `groups`"):
        evaluate(search, X, y)
    with pytest.raises(InputError, match="Pass one group a row"):
        evaluate(search, X, y, groups=groups[1:])
    assert evaluate(search, X, y, groups=groups).figures["groups"] == 30


def test_one_group_gives_no_interval_and_so_no_proof(policy_for):
    X, y = pd.DataFrame({"p": [0.01, 0.99] * 50, "amount": 2}), [0, 1] * 50
    report = evaluate(policy_for(COSTS, X, y), X, y, groups=[7] * 100)
    assert (report.figures["gain"], report.figures["gain_interval"]) == (50, None)
    assert "No proven gain" in report.html


def test_a_simple_rule_that_lost_only_by_luck_leaves_the_gain_unproven(policy_for):
    """Flagging all is surely worse by 99. Passing all is worse by more, but on one row."""
    X = pd.DataFrame({"p": [0.0001] * 99 + [0.5], "amount": [1] * 99 + [200]})
    y = [0] * 99 + [1]
    figures = evaluate(policy_for(COSTS, X, y), X, y).figures
    assert (figures["best_constant"], figures["gain"]) == (1, 99)
    assert figures["gain"] > 10 * figures["gain_standard_error"]
    assert not figures["gain_is_clear"]


@pytest.mark.filterwarnings("ignore:No proven gain")
def test_an_interval_reaches_no_loss_that_the_worst_outcomes_could_not_give():
    rng, days = np.random.default_rng(0), np.repeat([0, 40, 80], 500)
    X = pd.DataFrame({"x": rng.normal(size=1_500)})
    mail = PayoffTable({"skip": {0: 0, 1: 0}, "mail": {0: -1, 1: 20}})
    y = 1 * (rng.logistic(size=1_500) < 2 * X["x"].to_numpy() - 4)
    policy = fit_policy("x", X.assign(day=days), y, scoring=mail, time="day")
    X, y = X + 0.01, 1 * (rng.logistic(size=1_500) < 2 * X["x"].to_numpy() - 5 + days / 20)
    report = evaluate(policy, X.assign(day=days + 100), y, baseline="skip")
    mailed = (report.ledger["decision"] == "mail").sum()
    assert -1.3 * mailed < report.figures["today"]["gain_interval"][0] < -mailed
