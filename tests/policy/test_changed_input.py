"""New rows that no longer mean what training's did are refused or marked, and no others are."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import pandas as pd
import pytest

from bottomline import BayesSearchCV, CostBenefitMatrix, InputError, evaluate, fit_policy

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain")

RNG = np.random.default_rng(0)
COSTS = CostBenefitMatrix(false_positive=-10, false_negative="-amount")
CARD = RNG.integers(0, 80, 3_000)
X = pd.DataFrame(
    {
        "at": pd.date_range("2026-01-01", periods=3_000, freq="h"),
        "card": [f"c{one}" for one in CARD],
        "amount": RNG.lognormal(3, 1.2, 3_000).round(2),
        "risk": RNG.normal(size=3_000),
    }
)
y = pd.Series(RNG.random(3_000) < 0.05 + 0.5 * (CARD % 2) + 0.2 * (X["risk"] > 0), dtype=int)
PAST, NEW = (X[:2_500], y[:2_500]), X[2_500:2_560]


def with_entities(rows=X, **options):
    search = BayesSearchCV(None, {"n_estimators": 10}, COSTS, n_iter=1, cv=2, models=["lightgbm"])
    search.set_params(time="at", entities=["card"], gap=3, random_state=0, verbose=False, **options)
    return search.fit(rows[:2_500], y[:2_500]).policy_


@pytest.fixture(scope="module")
def policy():
    return with_entities()


@pytest.mark.parametrize("factor", [100, 1_000, 1 / 100, 1 / 1_000])
@pytest.mark.parametrize("name", ["amount", "income"])
def test_a_column_in_another_unit_is_refused_unless_it_is_confirmed(name, factor):
    rows = X[["amount"]].assign(income=500 * np.exp(X["risk"]))
    scaled = rows[2_500:].assign(**{name: rows[name] * factor})
    search = BayesSearchCV(None, {"n_estimators": 3}, COSTS, n_iter=1, cv=2, models=["lightgbm"])
    with pytest.raises(InputError, match=f"'{name}' seems to be in another unit"):
        search.set_params(verbose=False).fit(rows[:2_500], y[:2_500]).predict(scaled)
    assert (
        len(search.set_params(confirmed=[name]).fit(rows[:2_500], y[:2_500]).predict(scaled)) == 500
    )


def test_so_are_amounts_that_are_partly_in_cents_or_have_lost_their_sign():
    rows = X.assign(amount=X["amount"].clip(5, 120))
    policy = fit_policy("risk", rows, y, scoring=COSTS)
    with pytest.raises(InputError, match="another unit: 1,000 of 3,000"):
        policy.decide(rows.assign(amount=rows["amount"] * np.where(rows.index % 3, 1, 100)))
    with pytest.raises(InputError, match="'amount' seems to have changed its sign"):
        policy.decide(rows.assign(amount=-rows["amount"]))
    refunds = rows.assign(amount=rows["amount"] * np.where(rows.index % 3, 1, -1))
    assert len(policy.decide(refunds)) == 3_000


def test_sorting_the_rows_without_their_outcomes_is_refused():
    policy, by_amount = fit_policy("risk", X, y, scoring=COSTS), X.sort_values("amount")
    for call in (partial(evaluate, policy), BayesSearchCV(scoring=COSTS).fit):
        with pytest.raises(InputError, match="same index in a different order"):
            call(by_amount, y)


def test_higher_prices_or_a_queue_of_the_largest_amounts_are_decided():
    policy, rng = fit_policy("risk", *PAST, scoring=COSTS), np.random.default_rng(1)
    amounts = np.sort(rng.lognormal(3, 1.2, 10_000))
    for batch in (3 * amounts, amounts / 3, amounts[-200:], amounts[:200]):
        assert len(policy.decide({"amount": batch, "risk": np.zeros(len(batch))})) == len(batch)


@pytest.mark.parametrize(
    "ids",
    [
        [f"A{one // 2}{'xX'[one % 2]}" for one in CARD],
        [f"{'0' * (one % 2)}{one // 2 + 1}" for one in CARD],
    ],
)
def test_ids_that_differ_only_in_case_or_zeros_have_histories_of_their_own(ids, policy):
    rows = X.assign(card=ids)
    decided = with_entities(rows).decide(rows[2_500:], history=(rows, y))
    assert decided.equals(policy.decide(X[2_500:], history=(X, y)))


def test_ids_that_a_float_has_rounded_are_refused():
    with pytest.raises(InputError, match="'card' holds long ids as floats"):
        with_entities(X.assign(card=10.0**18 + CARD))


@pytest.mark.parametrize(("alike", "count"), [(0, "none"), (1, "only 1")])
def test_a_history_of_other_ids_is_refused(alike, count, policy):
    ids = NEW["card"].where(np.arange(len(NEW)) < alike, NEW["card"].str.upper())
    with pytest.raises(InputError, match=rf"has {count} of these rows' \d+ values of 'card'"):
        policy.decide(NEW.assign(card=ids), history=PAST)


def test_so_is_one_whose_outcomes_were_all_filled_with_zero(policy):
    with pytest.raises(InputError, match="All 2,500 outcomes in the history are the same"):
        policy.decide(NEW, history=(PAST[0], 0 * PAST[1]))


def test_so_is_one_of_a_few_shops_that_were_all_renamed():
    rows = X.assign(card=[f"shop {one % 5}" for one in CARD])
    with pytest.raises(InputError, match="none of these rows' 5 values of 'card'"):
        with_entities(rows).decide(rows[2_500:2_560].assign(card=CARD[:60] % 5), history=(rows, y))


def test_but_not_where_most_entities_are_new():
    rows = X.assign(card=[f"c{place - (place % 20 == 1)}" for place in X.index])
    first_timers = rows[2_502:2_560].drop_duplicates("card")
    decided = with_entities(rows).decide(first_timers, history=(rows[:2_500], y[:2_500]))
    assert {*decided["history"]} == {"none for this card"}


def test_the_output_marks_rows_without_a_history(policy):
    rows = NEW[:4].assign(card=["c1", "new", None, "new"])
    marks = policy.decide(rows, history=PAST)["history"].tolist()
    assert marks == ["complete", "none for this card", "none for this card", "complete"]


@pytest.mark.parametrize(("days", "overdue"), [(4, False), (12, True)])
def test_and_rows_that_lack_outcomes_which_training_had(policy, days, overdue):
    with pytest.warns(match="has no outcome after") if overdue else nullcontext():
        marks = policy.decide(X[2_500 : 2_500 + 24 * days], history=PAST)["history"]
    assert {*marks[: 24 * 3]} == {"complete"}
    assert {*marks[24 * 7 :]} == ({"outcomes overdue"} if overdue else set())


@pytest.mark.parametrize("outcomes", [None, y[:2_500].where(y.index[:2_500] < 100)])
def test_a_history_without_any_outcome_in_reach_is_refused(policy, outcomes):
    with pytest.raises(InputError, match="The history has no outcome"):
        policy.decide(NEW, history=(X[:2_500], outcomes))


@pytest.mark.parametrize("time", ["2062-04-15", "2026-06-15"])
def test_a_mistyped_time_is_blamed_on_its_own_row(policy, time):
    rows = NEW.assign(at=NEW["at"].mask(NEW.index == 2_507, pd.Timestamp(time)))
    with pytest.raises(InputError, match=r"Check the time of row 2507\. ") as caught:
        policy.decide(rows, history=PAST)
    assert [*caught.value.rows] == [2_507]
