"""A gain is claimed only if new rows would give it too."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.model_selection import KFold, train_test_split

from bottomline import (
    BayesSearchCV,
    BinaryClassificationObjective,
    CostBenefitMatrix,
    InputError,
    evaluate,
    load_policy,
)
from bottomline.report.sections.headline import verdict
from bottomline.report.view import SummaryView

ERRORS = CostBenefitMatrix(false_positive=-1, false_negative=-1)
COSTS = CostBenefitMatrix(false_positive=-5, false_negative="-amount")
# A learner that remembers its rows, and so gains from any that a split lets through.
MEMORY = {"model": "extra_trees", "n_estimators": 5, "smoothing": 0.05}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:No proven gain", "ignore:The policy loses money"),
]


def remembering(**options):
    quick = {"scoring": ERRORS, "n_iter": 1, "cv": 2, "random_state": 0, "verbose": False}
    return BayesSearchCV(None, MEMORY, **quick | options)


def noise(rng, rows):
    return pd.DataFrame(rng.normal(size=(rows, 3)), columns=[*"abc"]), rng.integers(2, size=rows)


def copies(rng):
    X, y = noise(rng, 300)
    rows = np.arange(300).repeat(rng.integers(1, 6, 300))
    return X.iloc[rows].assign(serial=range(len(rows))), y[rows], {}


def coarse_copies(rng):
    X, y = pd.DataFrame(rng.integers(4, size=(300, 3)), columns=[*"abc"]), rng.integers(2, size=300)
    return pd.concat([X] * 3), np.tile(y, 3), {}


def customers(rng):
    """A customer's rows differ a little, and have one label."""
    X, y = noise(rng, 300)
    X = X.iloc[rows := np.arange(300).repeat(3)] + rng.normal(0, 0.01, (900, 3))
    return X.assign(customer=[f"C{one}" for one in rng.permutation(300)[rows]]), y[rows], {}


def named_customers(rng):
    """Their labels agree only in part, so it takes the id to know."""
    X, y, _ = customers(rng)
    return X, y ^ (rng.random(900) < 0.1), {"id": "customer"}


def drifting(rng):
    X, days = noise(rng, 900)[0], rng.integers(360, size=900)
    y = rng.random(900) < rng.permutation([0.1, 0.8] * 6)[days // 30]
    return X.assign(date=pd.Timestamp("2025") + pd.to_timedelta(days, "D")), y, {}


@pytest.mark.parametrize("world", [copies, coarse_copies, customers, named_customers, drifting])
def test_noise_gives_a_clear_gain_no_more_often_than_the_level_allows(world, only_sections):
    only_sections()

    def claims_a_gain(seed, guarded=True):
        X, y, options = world(np.random.default_rng(seed))
        X, X_test, y, y_test = train_test_split(X, y, random_state=seed)
        if guarded:
            report = evaluate(remembering(**options).fit(X, y), X_test, y_test)
            said = verdict(SummaryView(report.summary))
            return report.figures["gain_is_clear"] or said.startswith("The policy earns")
        search = remembering(confirmed=[*X]).fit(X, y, groups=np.arange(len(y)))
        return evaluate(search, X_test, y_test, groups=np.arange(len(y_test))).figures["gain"] > 10

    assert sum(map(claims_a_gain, range(20))) <= stats.binom.isf(0.02, 20, 0.025)
    assert sum(claims_a_gain(seed, guarded=False) for seed in range(4)) >= 2


def test_copies_stay_together_in_a_user_s_own_splits_too():
    X, y, _ = copies(np.random.default_rng(0))
    table = remembering(cv=KFold(3, shuffle=True)).fit(X, y).out_of_fold_
    assert (len(table), table.groupby("a")["out_of_fold.fold"].nunique().max()) == (len(X), 1)
    alone = remembering().fit(X, y, groups=X["serial"]).out_of_fold_
    assert alone.groupby("a")["out_of_fold.fold"].nunique().max() == 2


@pytest.mark.parametrize("levels", [2, 4, 10])
def test_honest_rows_with_coarse_features_are_no_copies(levels, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(levels, size=(3_000, 3)), columns=[*"abc"])
    y = rng.random(3_000) < expit(6 * (X["a"] + X["b"]) / (levels - 1) / 2 - 3)
    search = remembering().fit(X[:2_000], y[:2_000])
    search.policy_.save(tmp_path)
    for model in (search, load_policy(tmp_path)):
        figures = evaluate(model, X[2_000:], y[2_000:]).figures
        assert (figures["repeats"], figures["groups"], figures["gain_is_clear"]) == (0, None, True)
        assert not evaluate(model, X[:2_000], y[:2_000]).figures["gain_is_clear"]


def test_an_ignored_column_that_follows_the_outcome_makes_no_copies():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(30, size=(3_000, 2)), columns=[*"ab"]).eval("c = a // 2")
    y = rng.random(3_000) < 0.3
    X["rating"] = np.where(y, 1, 5)
    assert "out_of_fold.group" not in remembering(ignore="rating").fit(X, y).out_of_fold_


def test_training_rows_prove_no_gain_even_to_a_saved_policy(payments, new_payments, tmp_path):
    (X, y), (X_new, y_new) = payments, new_payments
    remembering(scoring=COSTS).fit(X, y).policy_.save(tmp_path)
    policy = load_policy(tmp_path)
    for rows in (slice(None), slice(40)):
        report = evaluate(policy, X[rows], y[rows])
        assert "<h1>No gain is claimed: these rows are training rows" in report.html
        assert (report.figures["gain"] > 0, report.figures["gain_is_clear"]) == (True, False)
    mixed = evaluate(policy, pd.concat([X, X_new]), pd.concat([y, y_new]))
    assert mixed.ledger["repeats_training"].tolist() == [True] * 600 + [False] * 200
    assert repr(mixed).splitlines()[1] == repr(evaluate(policy, X_new, y_new)).splitlines()[1]


@pytest.mark.parametrize("spelling", ["%Y%m%d", "%Y%m", "%b %Y", "%b-%y", "%Y-%m", "%m/%Y"])
def test_a_date_is_found_however_it_is_written(spelling):
    X, y, _ = drifting(np.random.default_rng(0))
    X["date"] = X["date"].dt.strftime(spelling)
    search = remembering().fit(X[:600], y[:600])
    assert "rows are not later than the training rows" in repr(evaluate(search, X[600:], y[600:]))


def test_a_saved_policy_knows_its_customers_and_rows_that_were_rounded(tmp_path):
    X, y, _ = named_customers(np.random.default_rng(0))
    X = X.assign(**noise(np.random.default_rng(1), 900)[0].set_axis(X.index))  # No near-copies.
    train, test = np.flatnonzero(np.arange(900) % 3), np.arange(0, 900, 3)
    for options, groups in (({"id": "customer"}, None), ({}, X["customer"].iloc[train[:400]])):
        search = remembering(**options).fit(X.iloc[train[:400]], y[train[:400]], groups=groups)
        search.policy_.save(tmp_path)
        ledger = evaluate(load_policy(tmp_path), X.iloc[test], y[test]).ledger
        assert ledger["repeats_training"].tolist() == [True] * 200 + [False] * 100
    rounded = X.iloc[train[:400]].astype({"a": "float32"}).assign(customer=[*map(str, range(400))])
    assert evaluate(load_policy(tmp_path), rounded, y[train[:400]]).figures["repeats"] == 400


def test_customers_that_no_setting_names_are_expected_to_be_new():
    (X, y, _), (new, _, _) = (customers(np.random.default_rng(seed)) for seed in (0, 1))
    assert len(remembering().fit(X, y).predict(new.assign(customer="N" + new["customer"]))) == 900


def test_a_date_with_which_the_rate_moves_becomes_the_time_unless_it_is_a_feature():
    X, y, _ = drifting(np.random.default_rng(0))
    search = remembering().fit(X[:600], y[:600])
    assert "date" not in search.policy_.prepare(X)
    assert "list them all in `confirmed`" in repr(evaluate(search, X[600:], y[600:]))
    born = X.assign(date=pd.Timestamp("1950") + (X["date"] - X["date"].min()) * 50)
    for rows, options in ((X, {"confirmed": "date"}), (born, {})):
        search = remembering(**options).fit(rows[:600], y[:600])
        assert evaluate(search, rows[600:], y[600:]).figures["repeats"] == 0
    assert "date" in remembering().fit(X, np.random.default_rng(0).permutation(y)).policy_.prepare(
        X
    )


@pytest.mark.parametrize(
    "reason",
    [
        lambda rng: rng.choice(["price", "moved", "service"], 2_000),
        lambda rng: rng.uniform(1, 50, 2_000),
        lambda rng: np.datetime_as_string(
            np.datetime64("2025-01-01") + rng.integers(300, size=2_000)
        ),
        lambda rng: [f"note {number}" for number in range(2_000)],
    ],
)
@pytest.mark.parametrize("share", [0.95, 0.4])
def test_a_column_that_is_filled_in_for_one_outcome_stops_the_search(reason, share):
    rng = np.random.default_rng(0)
    X, y = noise(rng, 2_000)[0], pd.Series(rng.random(2_000) < 0.25, name="left")
    X["cancel_reason"] = pd.Series(reason(rng)).where(y & (rng.random(2_000) < share))
    with pytest.raises(InputError, match=r"'cancel_reason' alone gives away 'left'.* `confirmed`"):
        remembering().fit(X, y)
    for answer in ("ignore", "confirmed"):
        remembering(**{answer: "cancel_reason"}).fit(X, y)


def test_strong_honest_features_stop_nothing():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"score": rng.normal(size=4_000).round(2), "area": rng.integers(40, size=4_000)}
    )
    y = (rng.random(4_000) < expit(5 * X["score"] - 4)) | (X["area"] < 3)
    X = X.assign(
        area=X["area"].map("area {}".format), outcome=y * 1_000 + rng.integers(99, size=4_000)
    )
    search = remembering(ignore="outcome").fit(X[:3_000], y[:3_000])
    figures = evaluate(search, X[3_000:], y[3_000:]).figures
    assert (figures["gain_is_clear"], figures["repeats"], figures["groups"]) == (True, 0, None)


class ByClaim(BinaryClassificationObjective):
    def objective_function(self, y_true, y_predicted, X):
        return (150 - X["claim"])[~y_predicted].sum()

    def decision_function(self, ypred_proba, threshold, X):
        return X["claim"] * ypred_proba > threshold


@pytest.mark.parametrize(
    "scoring", [CostBenefitMatrix(0, "150 - claim", 0, "150 - claim"), ByClaim()]
)
@pytest.mark.parametrize("ignore", [[], ["claim"]])
def test_deciding_by_a_claim_is_hindsight_although_one_row_disagrees(scoring, ignore, payments):
    X, y = payments
    X = X.assign(claim=20 * X["amount"] * (y | (np.arange(600) == y.argmin())))
    with pytest.raises(InputError, match=r"'claim' is 0.0 in nearly every row .* `known_after`"):
        remembering(scoring=scoring, ignore=ignore).fit(X, y)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.from_pandas])
def test_no_model_sees_the_target_the_groups_or_the_weights(table, payments):
    X, y = payments
    extra = {"fraud": y, "customer": np.arange(600) % 50, "stands for": 1.0 + 9 * (y == 0)}
    whole = table(X.assign(**extra))
    search = remembering().fit(
        whole, whole["fraud"], whole["stands for"].to_numpy(), whole["customer"]
    )
    assert [*search.policy_.prepare(X)] == [*X]
    with pytest.raises(InputError, match="'fraud' alone gives away"):
        remembering().fit(whole, y.to_numpy())


def test_a_leak_in_an_array_stops_the_search_or_in_a_few_rows_the_claim(numeric):
    X, y = np.column_stack([*numeric]), numeric[1].to_numpy()
    for rows in (600, 200):
        with pytest.raises(InputError, match="2 alone gives away"):
            remembering().fit(X[:rows], y[:rows])
    few = np.append(np.flatnonzero(y[:200])[:9], np.flatnonzero(y[:200] == 0))
    report = evaluate(remembering().fit(X[few], y[few]).policy_, X[200:], y[200:])
    assert repr(report).startswith("No gain is claimed: 2 gives the outcome away.")
    assert not report.figures["gain_is_clear"]


def payments_over_time(rng, level):
    days = np.sort(rng.uniform(0, 200, 16_000))
    X = pd.DataFrame({"x": rng.normal(size=16_000)})
    chance = expit(-3 + X["x"] + level(days))
    X["paid_at"] = pd.Timestamp("2025") + pd.to_timedelta(days, "D")
    return X, rng.random(16_000) < chance, chance


@pytest.mark.parametrize(
    "level",
    [lambda days: -1.5 * ((days > 146) & (days < 150)), lambda days: np.minimum(days, 130) / 70],
    ids=["four quiet days at the end", "a rise that lasts"],
)
def test_later_rows_get_the_lasting_rate_and_not_that_of_the_last_days(level, tune):
    X, y, chance = payments_over_time(np.random.default_rng(0), level)
    X["booked_at"] = X["paid_at"] - pd.Timedelta(days=1)
    search = tune(time="paid_at", n_iter=1).fit(X[:12_000], y[:12_000])
    predicted = search.predict_proba(X[12_000:])[:, 1].mean()
    assert predicted == pytest.approx(chance[12_000:].mean(), rel=0.12)


def test_the_bank_s_rising_rate_is_followed(tune):
    bank = pd.read_csv(Path(__file__).parents[2] / "data/01_raw/bank-full.csv.gz", sep=";")
    X = bank[["age", "job", "balance", "housing"]]
    X = X.assign(called_on=pd.Timestamp("2008-05-05") + pd.to_timedelta(X.index // 50, "D"))
    y, threshold = bank["y"] == "yes", 34_000
    search = tune(time="called_on", n_iter=1).fit(X[:threshold], y[:threshold])
    predicted = search.predict_proba(X[threshold:])[:, 1].mean()
    assert 2 * y[:threshold].mean() < predicted < y[threshold:].mean()


def test_the_report_splits_the_gain_between_the_payoffs_and_the_model(payments, new_payments, tune):
    (X, y), (X_new, y_new) = payments, new_payments
    report = evaluate(tune(scoring=COSTS).fit(X, y), X_new, y_new)
    flagged = y.mean() * X_new["amount"] > (1 - y.mean()) * 5
    by_hand = np.where(flagged, -5 * (1 - y_new), -X_new["amount"] * y_new)
    test, added = report.figures, report.figures["no_model"]
    assert report.ledger["payoff_no_model"].tolist() == pytest.approx(by_hand)
    assert added["gain"] == pytest.approx(test["payoff"] - by_hand.sum())
    assert added["gain"] + added["gain_without_model"] == pytest.approx(test["gain"])
    assert added["savings_added"] + added["savings_without_model"] == pytest.approx(test["savings"])
    assert added["gain_interval"][0] < added["gain"] < added["gain_interval"][1]
    assert f"{added['gain_interval'][1]:,.2f}." in repr(report)


def test_on_noise_the_payoffs_gain_and_the_model_adds_nothing(tune):
    rng = np.random.default_rng(0)
    X, y = noise(rng, 4_000)[0].assign(amount=rng.lognormal(2.5, 1, 4_000)), rng.random(4_000) < 0.2
    for limits in (None, {"max_share": 0.1}):
        search = tune(scoring=COSTS, n_iter=1, limits=limits).fit(X[::2], y[::2])
        report = evaluate(search, X[1::2], y[1::2])
        baseline = report.figures["baselines"]["no_model"]
        assert baseline["flagged_share"] == pytest.approx(0.1 if limits else 0.3, abs=0.03)
        assert report.figures["gain_is_clear"]
        assert "the model adds no proven gain" in repr(report)


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_the_search_s_own_test_counts_a_group_once(tune):
    rng = np.random.default_rng(0)
    groups = np.arange(2_400) % 12
    X, _ = noise(rng, 2_400)
    y = rng.random(2_400) < expit(X["a"] * np.where(groups < 8, 2, -2))
    with pytest.warns(UserWarning, match="No proven gain"):
        search = tune(scoring=ERRORS, n_iter=1, cv=KFold(3)).fit(X, y, groups=groups)
    with pytest.warns(UserWarning, match="No proven gain"):
        search.policy_.reprice(out_of_fold=search.out_of_fold_)
    without = tune(scoring=ERRORS, n_iter=1).fit(X, y).policy_.metadata.validation
    assert without.gain > 3 * 2_400**0.5


def test_a_test_period_of_one_long_run_is_said_to_be_too_short(policy_for):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"p": rng.random(6_000), "day": np.arange(6_000) // 60})
    steady = rng.random(6_000) < X["p"]
    policy = policy_for(ERRORS, X, steady)
    assert "too short" not in repr(evaluate(policy, X, steady, time="day"))
    fading = np.where(rng.random(6_000) < X["day"] / 100, rng.random(6_000) < 0.5, steady)
    assert "test period is too short" in repr(evaluate(policy, X, fading, time="day"))


def test_repricing_to_the_same_terms_keeps_a_tuned_threshold(policy_for):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"p": rng.beta(1, 4, 3_000) / 5})
    costs = CostBenefitMatrix(false_positive=-1, false_negative=-4)
    policy = policy_for(costs, X, rng.random(3_000) < 5 * X["p"])
    assert policy.rule.name == "threshold"
    for same in (policy.reprice(), policy.reprice(costs), policy.reprice(limits={})):
        assert same.decide(X).equals(policy.decide(X))
