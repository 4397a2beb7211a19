import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from bottomline import (
    BayesSearchCV,
    InputError,
    PayoffTable,
    evaluate,
    find_alternatives,
    fit_policy,
    load_policy,
)
from bottomline.policy.policy import decided_ledger, reader_of
from bottomline.report.sections import promotion

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain")
QUICK = {"n_iter": 1, "cv": 3, "models": ["lightgbm"], "random_state": 0, "verbose": False}


@pytest.fixture(scope="module")
def explored(decided, loan_payoffs):
    X, y, _, _ = decided(6000, 0, explore=0.2)
    return BayesSearchCV(scoring=loan_payoffs, propensity="chance", **QUICK).fit(X, y)


@pytest.fixture(scope="module")
def unexplored(decided, loan_payoffs):
    X, y, _, _ = decided(4000, 0, explore=0)
    return BayesSearchCV(scoring=loan_payoffs, **QUICK).fit(X.drop(columns="chance"), y)


def test_the_ledger_is_doubly_robust_and_has_a_line_for_every_applicant(explored, decided):
    X, y, _, _ = decided(800, 1, explore=0.2)
    report = evaluate(explored, X, y, segments=["arrears"])
    lines, figures = report.ledger, report.figures
    expected = X["amount"] * (0.12 - 0.72 * lines["probability"])
    corrections = ((X["amount"] * (0.12 - 0.72 * y) - expected) / X["chance"]).fillna(0)
    assert lines["payoff_if_approve"].to_numpy() == pytest.approx(expected + corrections)
    assert lines["outcome"].isna().equals(y.isna().rename("outcome"))
    assert (
        (lines["seen"] == "hidden").sum() == figures["unseen"]["rows"]["hidden"] == y.isna().sum()
    )

    is_approved, unseen = lines["decision"] == "approve", figures["unseen"]
    assert figures["payoff"] == pytest.approx((expected + corrections)[is_approved].sum())
    assert figures["score"] == pytest.approx(figures["payoff"] / 800) == explored.score(X, y)
    seen = (X["amount"] * (0.12 - 0.72 * y))[is_approved].sum()
    assert unseen["observed_payoff"] == pytest.approx(seen) == lines["observed_payoff"].sum()
    assert lines["observed_payoff"].isna().tolist() == y.isna().tolist()
    assert unseen["estimated_payoff"] == pytest.approx(figures["payoff"] - seen)
    assert "The payoff is an estimate" in str(report)
    assert "something that the table does not hold" in report.html
    json.dumps(report.summary, allow_nan=False)


@pytest.mark.parametrize("is_stated", [True, False])
def test_the_interval_holds_the_true_gain(explored, decided, true_payoff, is_stated):
    policy, held, errors = explored.policy_, [], []
    for seed in range(1, 21):
        X, y, _, truth = decided(1500, seed, explore=0.2)
        X = X if is_stated else X.assign(chance=np.nan)
        ledger, actions = decided_ledger(policy, reader_of(policy).dataset(X, y))
        gain = ledger.compare(actions, ledger.always(policy.problem.actions.index("approve")))
        real = true_payoff(X, truth, policy.predict(X)) - true_payoff(X, truth, ["approve"] * 1500)
        held.append(gain.low <= real <= gain.high)
        errors.append(gain.total / real - 1)
    assert np.mean(held) >= 0.9
    assert abs(np.mean(errors)) < 0.08


def test_rows_like_none_that_were_approved_are_declined_and_prove_nothing(
    unexplored, decided, tmp_path
):
    X, y, _, _ = decided(2000, 1, explore=0)
    unexplored.policy_.save(tmp_path)
    policy, in_arrears = load_policy(tmp_path), X["arrears"] == 1
    lines = policy.decide(X, reasons=1)
    assert lines.equals(pickle.loads(pickle.dumps(unexplored.policy_)).decide(X, reasons=1))
    assert lines["probability"][in_arrears].mean() < 0.1  # It is really over a half.
    assert set(lines["decision"][in_arrears]) == {"decline"}
    assert (lines["decision"] == "approve")[X["chance"] == 1].mean() > 0.85
    assert "no outcome of such rows has been seen" in set(lines["reason_1"])
    assert policy.decide_one(X[in_arrears].iloc[0].to_dict())["decision"] == "decline"
    assert set(policy.decide(X, budget={"approve": 2000})["decision"][in_arrears]) == {"decline"}
    assert set(policy.reprice(limits={}, decision="auto").predict(X[in_arrears])) == {"decline"}

    report = evaluate(policy, X, y)
    assert report.ledger["unproven"][in_arrears].all()
    assert not report.ledger["payoff_if_approve"][in_arrears].any()
    assert "where an outcome could be seen" in str(report)
    assert "are unproven" in str(report)


def test_a_policy_that_approves_what_the_test_rows_hide_is_not_promoted(
    applicants, decided, loan_payoffs
):
    search = BayesSearchCV(scoring=loan_payoffs, propensity="chance", **QUICK)
    X, y, _ = applicants(2000, 0)
    search.fit(X.assign(chance=1), y)
    X, y, _, _ = decided(2000, 1, explore=0)
    X["chance"] *= X["amount"] < 5000
    report = evaluate(search, X, y.where(X["chance"] > 0))
    assert not report.ledger["payoff"][X["chance"] == 0].any()
    check = {"over_no_model": None, "not_compared": None, "comparison": None}
    assert (
        "could not have been seen" in promotion.refusals(report.summary | {"promotion": check})[-1]
    )


def test_exploring_approves_most_often_near_the_boundary_and_logs_true_chances(explored, decided):
    X, y, _, _ = decided(30_000, 1, explore=0.2)
    plain, lines = explored.policy_.decide(X), explored.policy_.decide(X, explore=0.1)
    is_declined, chances = plain["decision"] == "decline", lines["propensity_approve"]
    assert (chances[~is_declined] == 1).all()
    assert (lines["decision"] != plain["decision"]).equals(lines["explored"])
    assert lines["explored"][is_declined].mean() == pytest.approx(0.1, abs=0.015)
    near, far = plain["probability"].between(1 / 6, 0.25), plain["probability"] > 0.5
    assert chances[near].mean() > 3 * chances[far].mean() >= 3 * 0.025
    for rows in (near, far):
        assert lines["explored"][rows].mean() == pytest.approx(chances[rows].mean(), rel=0.2)

    report = evaluate(explored, X[:2000], y[:2000], explore=0.1)
    drawn = report.ledger["decision"] != plain["decision"][:2000]
    cost = -report.ledger["expected_payoff"][drawn & ~report.ledger["unproven"]].sum()
    assert report.figures["unseen"]["exploring_cost"] == pytest.approx(cost)
    assert "at an expected cost of" in str(report)


def test_the_columns_that_exploring_writes_are_read_and_are_no_features(decided, loan_payoffs):
    X, y, _, _ = decided(1500, 0, explore=0.3)
    logged = X.drop(columns="chance").assign(
        propensity_approve=X["chance"], propensity_decline=1 - X["chance"]
    )
    search = BayesSearchCV(scoring=loan_payoffs, **QUICK).fit(logged, y)
    assert set(search.policy_.predictor.features.input_names) == {"risk", "arrears", "amount"}
    assert search.out_of_fold_["out_of_fold.chance"].sort_index().equals(X["chance"])


def test_limits_count_every_applicant(explored, decided):
    X, _, real, _ = decided(20_000, 1, explore=0.2)
    table = explored.out_of_fold_
    capped = explored.policy_.reprice(limits={"max_share": {"approve": 0.5}}, out_of_fold=table)
    assert np.mean(capped.predict(X) == "approve") == pytest.approx(0.5, abs=0.03)
    careful = explored.policy_.reprice(limits={"min_recall": 0.9}, out_of_fold=table)
    assert np.mean(careful.predict(X)[real == 1] == "decline") == pytest.approx(0.9, abs=0.04)


def test_a_late_amount_is_needed_only_where_the_outcome_was_seen(decided, true_payoff):
    def with_losses(seed):
        X, y, _, truth = decided(4000, seed, explore=0.4)
        shares = np.random.default_rng(seed).uniform(0.4, 0.8, len(X))
        return X.assign(loss=(shares * X["amount"]).where(y == 1)), y, truth

    table = {"approve": {0: "0.12 * amount", 1: "-loss"}, "decline": {0: 0}}
    search = BayesSearchCV(scoring=PayoffTable(table, hides_outcome="decline"), **QUICK)
    search.set_params(known_after=["loss"], propensity="chance").fit(*with_losses(0)[:2])
    X, y, truth = with_losses(2)
    figures = evaluate(search, X, y).figures
    assert figures["payoff"] == pytest.approx(true_payoff(X, truth, search.predict(X)), rel=0.12)


def test_a_score_with_text_labels_weights_and_protected_groups(decided, loan_payoffs):
    X, y, _, truth = decided(4000, 0, explore=0.3)
    X, y = X.assign(score=truth, sex=np.arange(4000) % 2), y.map({0: "paid", 1: "lost"})
    table = {"approve": {"paid": "0.12 * amount", "lost": "-0.6 * amount"}, "decline": {}}
    scoring, weights = PayoffTable(table, hides_outcome=["decline"]), np.full(2000, 3.0)
    options = {"propensity": "chance", "positive": "lost", "protected": ["sex"]}
    policy = fit_policy("score", X[:2000], y[:2000], weights, scoring=scoring, **options)
    once, thrice = (evaluate(policy, X[2000:], y[2000:], one).figures for one in (None, weights))
    assert thrice["payoff"] == pytest.approx(3 * once["payoff"])
    for group in once["fairness"]["columns"][0]["groups"]:
        low, high = group["observed"]["interval"]
        assert low < truth.mean() < high


def test_alternatives_are_compared_on_every_applicant(decided, loan_payoffs):
    X, y, _, _ = decided(1500, 0, explore=0.3)
    X["sex"] = 1 * (np.random.default_rng(0).random(1500) < expit(X["risk"]))
    search = BayesSearchCV(scoring=loan_payoffs, propensity="chance", protected=["sex"], **QUICK)
    table = find_alternatives(search.fit(X, y), X, y, favorable="approve", proxies=1).table
    assert table.loc["without_risk", "impact_ratio"] > table.loc["original", "impact_ratio"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"scoring": PayoffTable({"approve": {0: 1, 1: -5}, "decline": {}})}, "`hides_outcome`"),
        ({"propensity": "own"}, "chance that a row's outcome would be seen"),
        ({"propensity": "percent"}, "50% is 0.5"),
        ({"propensity": {"approve": 0.5}}, "Give its name"),
        ({"decision": "threshold"}, "Remove `decision`"),
        ({"censored": "arrears"}, "`censored` is for a numeric outcome"),
        ({"treatment": "arrears"}, "Remove that or `hides_outcome`"),
    ],
)
def test_a_mistake_names_its_setting(decided, loan_payoffs, change, words):
    X, y, _, _ = decided(1000, 0, explore=0.2)
    X = X.assign(own=X["chance"].where(y.notna(), 1 - X["chance"]), percent=100 * X["chance"])
    with pytest.raises(InputError, match=words) as refusal:
        BayesSearchCV(**QUICK | {"scoring": loan_payoffs} | change).fit(X, y)
    assert "leave them out" not in str(refusal.value)


def test_the_table_checks_the_actions_that_hide_and_repricing_keeps_some(explored):
    table = {"approve": {0: 1, 1: -5}, "decline": {}}
    with pytest.raises(InputError, match="'declined', which is no action"):
        PayoffTable(table, hides_outcome=["declined"])
    with pytest.raises(InputError, match="every action"):
        PayoffTable(table, hides_outcome=[*table])
    with pytest.raises(InputError, match="also says which actions hide"):
        explored.policy_.reprice(PayoffTable(table), out_of_fold=explored.out_of_fold_)


def test_complete_outcomes_give_what_they_do_without_the_setting(applicants, loan_payoffs):
    (X, y, _), (new, real, _) = applicants(800, 0), applicants(400, 1)
    plain = PayoffTable(loan_payoffs.table)
    ledgers = [
        evaluate(
            BayesSearchCV(scoring=one, decision="expected_value", **QUICK).fit(X, y), new, real
        ).ledger
        for one in (loan_payoffs, plain)
    ]
    pd.testing.assert_frame_equal(*ledgers)


@pytest.mark.parametrize(
    ("column", "words"), [("rate", "filled in after the decision"), ("was", "actions' names")]
)
def test_a_column_that_follows_the_decision_is_no_feature(decided, loan_payoffs, column, words):
    X, y, _, _ = decided(1000, 0, explore=0.3)
    later = {
        "rate": X["risk"].where(y.notna()) ** 2,
        "was": np.where(y.notna(), "approve", "decline"),
    }
    X = X.drop(columns="chance").assign(**{column: later[column]})
    search = BayesSearchCV(scoring=loan_payoffs, **QUICK)
    with pytest.raises(InputError, match=words):
        search.fit(X, y)
    chances = search.set_params(ignore=[column]).fit(X, y).out_of_fold_["out_of_fold.chance"]
    assert chances[X["arrears"] == 1].mean() == pytest.approx(0.3, abs=0.08)


def test_a_decline_by_a_column_that_no_model_reads_is_allowed_for(loan_payoffs, true_payoff):
    def rows(seed):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame({"risk": rng.normal(size=8000), "interview": rng.integers(0, 2, 8000)})
        X["amount"], truth = 5000, expit(-3.5 + X["risk"] + 2 * X["interview"]).to_numpy()
        is_seen = rng.random(8000) < np.where(X["interview"], 0.25, 0.9)
        return X, pd.Series(1 * (rng.random(8000) < truth)).where(is_seen), truth

    search = BayesSearchCV(scoring=loan_payoffs, ignore=["interview"], **QUICK).fit(*rows(0)[:2])
    X, y, truth = rows(1)
    real = true_payoff(X, truth, search.predict(X))
    assert evaluate(search, X, y).figures["payoff"] == pytest.approx(real, rel=0.15)
    assert evaluate(search, X.drop(columns="interview"), y).figures["payoff"] > 1.3 * real
