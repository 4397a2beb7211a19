"""Contributions to the margin, and the reasons that are made of them."""

from itertools import combinations
from math import factorial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from bottomline import CostBenefitMatrix, InputError, PayoffTable, fit_policy, load_policy
from bottomline.policy.explain.shapley import design_for

COSTS = CostBenefitMatrix(false_positive=-5, false_negative="-amount")


def contributions(lines):
    return lines.filter(regex=r"^[^(]")


def assert_adds_up(policy, X, **options):
    lines = policy.explain(X, details=True, **options)
    difference = lines["(margin)"] - lines["(reference)"]
    assert contributions(lines).sum(axis=1).to_numpy() == pytest.approx(difference, abs=1e-6)
    assert (lines["(decision)"] == policy.decide(X, **options)["decision"]).all()
    return lines


def shapley(worth, players):
    """Work the values out from their definition."""
    count, values = len(players), dict.fromkeys(players, 0.0)
    for name in players:
        for size in range(count):
            share = factorial(size) * factorial(count - size - 1) / factorial(count)
            for others in combinations([one for one in players if one != name], size):
                values[name] += share * (worth({*others, name}) - worth({*others}))
    return values


@given(st.integers(1, 40), st.integers(0, 2**32 - 1))
def test_any_design_is_exact_for_a_game_in_which_only_pairs_interact(columns, seed):
    pairs, (coalitions, weights) = (
        np.random.default_rng(seed).normal(size=(columns, columns)),
        design_for(columns),
    )
    worth = np.einsum("ki,ij,kj->k", coalitions, pairs, coalitions)
    assert worth @ weights == pytest.approx((pairs.sum(axis=0) + pairs.sum(axis=1)) / 2)
    assert (coalitions[0].any(), coalitions[-1].all()) == (False, True)


def test_a_table_that_is_too_wide_is_refused_before_any_work():
    with pytest.raises(InputError, match="at most 3,000 can be explained"):
        design_for(10**6)


def test_they_are_the_exact_shapley_values_of_the_whole_policy(payments, new_payments, tune):
    search = tune(scoring=COSTS, models=["extra_trees", "lightgbm"], ignore=["amount"])
    policy = search.set_params(decision="expected_value").fit(*payments).policy_
    assert len(policy.blend.shares) == 2
    flagged = policy.predict(X := new_payments[0]) == 1
    rows = pd.concat([X[flagged][:2], X[~flagged][:1]])
    found, typical = (
        policy.explain(rows),
        {one.action: one.values for one in policy.metadata.references},
    )
    for label, row in rows.iterrows():
        action = policy.decide_one(row.to_dict())["decision"]

        def margin(kept, row=row, action=action):
            mixed = typical[1 - action] | {name: row[name] for name in kept}
            chance = policy.decide_one(mixed)["probability"]
            return (2 * action - 1) * (chance * mixed["amount"] - 5 * (1 - chance))

        assert found.loc[label].to_dict() == pytest.approx(shapley(margin, [*X]), abs=1e-7)


def test_the_margin_is_in_expected_payoff_and_a_row_is_explained_alike_alone(
    lending, new_loans, tmp_path
):
    X, policy = new_loans[0][:300].drop(columns=["sex", "age"]), lending.policy_
    lines, chance = assert_adds_up(policy, X), policy.predict_proba(X)[:, 1]
    approving = (0.1 - 0.7 * chance) * X["amount"] - 120
    assert lines["(margin)"].to_numpy() == pytest.approx(approving.abs())
    assert [*contributions(lines)] == [*X]
    policy.save(tmp_path)
    alone = pd.concat([load_policy(tmp_path).explain(X[at : at + 1]) for at in range(5)])
    pd.testing.assert_frame_equal(alone, contributions(lines)[:5])
    assert policy.explain(X[:0], details=True).columns.equals(lines.columns)


def test_a_wide_table_s_estimates_add_up_and_an_unused_column_gets_nothing(payments):
    X, y = payments
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(rng.normal(size=(600, 30)), X.index).add_prefix("x").assign(risk=X["risk"])
    model = LogisticRegression().fit(wide, y)
    model.coef_[0, :10] = 0
    lines = assert_adds_up(fit_policy(model, wide, y), wide[:50])
    assert (lines.iloc[:, :10] == 0).all(axis=None)
    assert contributions(lines).abs().mean().idxmax() == "risk"


def test_every_row_has_reasons_in_the_order_of_their_sizes(lending, new_loans):
    X = new_loans[0][:400]
    lines, sizes = lending.policy_.decide(X, reasons=3), lending.policy_.explain(X)
    assert lines["reason_1"].notna().all()
    for label, own in sizes.iterrows():
        named = [one.split(" is ")[0] for one in lines.loc[label].filter(like="reason").dropna()]
        ranked = own[own > 0].sort_values(ascending=False).index
        assert named in (ranked[:3].tolist(), ranked.drop("amount", errors="ignore")[:3].tolist())


def test_a_loan_that_is_only_too_small_is_told_so(lending, new_loans):
    X, policy = new_loans[0], lending.policy_
    is_safe = policy.predict_proba(X)[:, 1] < 0.05
    small = X[is_safe].assign(amount=900)
    assert len(small) > 30
    lines = policy.decide(small, reasons=1)
    assert {*lines["decision"], *lines["reason_1"]} == {"decline", "amount is 900"}


def test_an_amount_that_only_scales_the_payoffs_is_no_reason(loans, new_loans, tune):
    table = {"approve": {0: "0.1 * amount", 1: "-0.6 * amount"}, "decline": {0: 0, 1: 0}}
    policy = tune(scoring=PayoffTable(table), ignore=["amount"]).fit(*loans).policy_
    X = new_loans[0][:200]
    assert (policy.explain(X).idxmax(axis=1) == "amount").any()
    reasons = policy.decide(X, reasons=4).filter(like="reason")
    assert reasons["reason_1"].str.contains(" is ").all()
    assert "amount" not in reasons.to_csv()


def test_a_loan_is_too_large_only_if_a_typical_one_would_be_a_better_bet():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"amount": rng.uniform(5, 50, 4000), "arrears": rng.random(4000) < 0.1})
    y = 1 * (rng.random(4000) < np.where(X["arrears"], 0.97, X["amount"] / 200))
    model = DecisionTreeClassifier(max_depth=2, min_samples_leaf=300).fit(X, y)
    table = {"approve": {0: "0.15 * amount - 0.3", 1: "-0.75 * amount - 0.3"}, "decline": {}}
    policy = fit_policy(model, X, y, scoring=PayoffTable(table), confirmed=["arrears"])
    rows = pd.DataFrame({"amount": [50.0, 50.0], "arrears": [False, True]})
    reasons = policy.decide(rows, reasons=2).filter(like="reason").fillna("")
    assert reasons.to_numpy().tolist() == [["amount is 50", ""], ["arrears is True", ""]]


def test_columns_with_the_same_words_give_one_reason_with_the_larger_one_s_value(
    lending, new_loans
):
    X, shared = new_loans[0][:300], {"code": "R1", "text": "Record: {value}"}
    words = {"decline": dict.fromkeys(["delinquencies", "utilization"], shared)}
    lines = lending.policy_.decide(X, reasons=4, reason_codes=words)
    sizes = lending.policy_.explain(X)[[*words["decline"]]]
    both = (sizes > 0).all(axis=1) & (lines["decision"] == "decline")
    assert both.sum() > 5
    for row, name in sizes[both].idxmax(axis=1).items():
        (reason,) = (one for one in lines.loc[row].map(str) if one.startswith("Record: "))
        assert float(reason.removeprefix("Record: ")) == pytest.approx(X.loc[row, name])


def test_words_are_not_used_where_they_would_be_false(payments, tune):
    X, y = payments
    X = X.assign(risk=X["risk"].mask((y == 1) & (np.arange(600) % 3 == 0)))
    table = {"pass": {0: 0, 1: -50}, "check": {0: -3, 1: -15}, "block": {0: -20, 1: 0}}
    policy = tune(scoring=PayoffTable(table), confirmed=["risk"]).fit(X, y).policy_
    words = {one: {"risk": {"text": "Too risky", "code": "R"}} for one in ("check", "block")}
    lines = policy.decide(X, reasons=4, reason_codes=words)
    is_told = (lines.filter(regex=r"reason_\d") == "Too risky").any(axis=1)
    is_spared = (lines["decision"] == "check") & (lines["next_best"] == "block")
    assert is_spared.any()
    assert X["risk"][is_told].mean(skipna=False) > 0.5
    assert not is_told[is_spared].any()
    assert {*lines["reason_1"][X["risk"].isna()]} == {"risk is empty"}


def test_a_limit_or_a_budget_is_named_where_it_decided(lending, new_loans):
    X, free = new_loans[0][:400], lending.policy_
    capped = free.reprice(limits={"max_share": {"approve": 0.2}}, out_of_fold=lending.out_of_fold_)
    for lines, words in (
        (capped.decide(X, reasons=2), "the limit max_share 0.2 of 'approve'"),
        (free.decide(X, reasons=2, budget={"approve": 50}), "the budget went to"),
    ):
        changed = lines["decision"] != free.predict(X)
        assert changed.sum() > 30
        assert (lines["reason_1"].str.startswith(words) == changed).all()


def test_a_row_that_nothing_counts_against_is_told_that_all_are_refused(loans):
    X, y = loans
    table = PayoffTable({"approve": {0: 1, 1: -900}, "decline": {0: 0, 1: 0}})
    with pytest.warns(UserWarning, match="No proven gain"):
        policy = fit_policy("utilization", X, y, scoring=table)
    lines = policy.decide({"utilization": [0.0, 0.9]}, reasons=1)
    assert lines["reason_1"].tolist() == [
        "a typical row gets this decision too",
        "utilization is 0.9",
    ]


def test_the_user_s_words_go_by_action_and_side_and_are_given_once(lending, new_loans):
    record = {"code": "R1", "text": "Credit record"}
    amount = {
        "code": "7",
        "low": "{value:,.0f} is too small",
        "high": {"text": "Too large", "code": "R8"},
    }
    words = {"decline": {"delinquencies": record, "utilization": record, "amount": amount}}
    X = new_loans[0][:400]
    lines = lending.policy_.decide(X, reasons=4, reason_codes=words)
    assert [*lines][3:6] == ["reason_1", "reason_code_1", "reason_2"]
    texts, codes = (
        lines.filter(regex=rf"{name}_\d").to_numpy(object, na_value="")
        for name in ("reason", "code")
    )
    declined = (lines["decision"] == "decline").to_numpy()
    assert not codes[~declined].any()
    assert ((texts == "Credit record") == (codes == "R1")).all()
    assert (codes == "R1").sum(axis=1).max() == 1
    small, large = ((codes == one).any(axis=1) for one in ("7", "R8"))
    assert X["amount"][small].max() < min(X["amount"][large], default=10_000)
    assert texts[codes == "7"].tolist() == [
        f"{one:,.0f} is too small" for one in X["amount"][small]
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reasons": -1}, "Give a number of reasons"),
        ({"reason_codes": {"income": "Low"}}, "Say which action"),
        ({"reason_codes": {"decline": {"incom": "Low"}}}, "Did you mean 'income'"),
        ({"reason_codes": {"decline": {"income": {"txt": "Low"}}}}, "Did you mean 'text'"),
        ({"reason_codes": {"decline": {"income": {"code": 8}}}}, "Put it in quotes"),
        ({"reason_codes": {"decline": {"income": "Only {valeu}"}}}, "has {valeu} in the text"),
        ({"reason_codes": {"decline": {"income": {"low": "{value:zz}"}}}}, "give it a format"),
        ({"reason_codes": {"decline": ["income"]}}, "in place of a dict"),
    ],
)
def test_mistakes_in_the_words_are_named(options, message, lending, new_loans):
    with pytest.raises(InputError, match=message):
        lending.policy_.decide(new_loans[0][:3], **{"reasons": 1} | options)


@pytest.mark.parametrize("route", ["search", "fitted"])
def test_a_user_s_own_pipeline_is_explained(route, payments, tune, tmp_path):
    X, y = payments
    notes = [
        f"{'it broke' if one else 'all fine'} on day {at} of this month"
        for at, one in enumerate(X["risk"] > 1)
    ]
    X = X.assign(
        note=notes, kind=pd.Categorical(X["shop"].fillna("none")), count=np.arange(600) % 4
    )
    X = X.assign(day=pd.Timestamp("2025-01-01", tz="UTC"), is_new=X["noise"] > 0)
    steps = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["risk", "noise", "count"]),
        (OneHotEncoder(), ["kind", "is_new"]),
        (TfidfVectorizer(min_df=20), "note"),
    )
    model = make_pipeline(steps, LogisticRegression())
    if route == "search":
        policy = tune(model, scoring=COSTS, n_iter=1).fit(X, y).policy_
    else:
        policy = fit_policy(model.fit(X[:300], y[:300]), X[300:], y[300:], scoring=COSTS)
    policy.save(tmp_path)
    policy = load_policy(tmp_path, trust=True)
    sizes = contributions(assert_adds_up(policy, X[:100])).abs().mean()
    assert sizes[["shop", "day"]].tolist() == [0, 0]
    assert (sizes[["risk", "kind", "note", "amount"]] > 0).all()
    lines = policy.decide(X[:100], reasons=2)
    assert lines["reason_1"][lines["decision"] == 1].str.match("risk|amount|kind|note").all()


def test_a_threshold_s_margin_is_the_distance_from_it(payments, tune):
    X, y = payments
    policy = tune(scoring="f1", decision="threshold").fit(X, y).policy_
    distance = np.abs(policy.predict_proba(X[:50])[:, 1] - policy.rule.threshold)
    assert assert_adds_up(policy, X[:50])["(margin)"].to_numpy() == pytest.approx(distance)


def test_three_actions_are_explained_against_the_next_best(payments, tune):
    X, y = payments
    table = {
        "pass": {0: 0, 1: "-amount"},
        "check": {0: -3, 1: "-3 - amount / 4"},
        "block": {0: -20, 1: 0},
    }
    policy = tune(scoring=PayoffTable(table)).fit(X, y).policy_
    lines, chance = assert_adds_up(policy, X[:200]), policy.predict_proba(X[:200])[:, 1]
    amount = X["amount"][:200]
    payoffs = np.sort([-chance * amount, -3 - chance * amount / 4, -20 * (1 - chance)], axis=0)
    assert lines["(margin)"].to_numpy() == pytest.approx(payoffs[2] - payoffs[1])
    assert lines["(decision)"].nunique() == 3


def test_a_quantity_is_explained_by_its_costs_too(orders, new_demand):
    X = new_demand[0][:40]
    lines = assert_adds_up(orders.policy_, X)
    assert lines["(margin)"].to_numpy() == pytest.approx(orders.predict(X))
    assert lines["cost"].corr(X["cost"]) < -0.7 < 0.7 < lines["heat"].corr(X["heat"])


def test_an_experiment_is_explained_by_what_changes_the_effect(coupons, experiment_maker):
    X = experiment_maker(100, 1)[0]
    assert contributions(assert_adds_up(coupons.policy_, X)).abs().mean().idxmax() == "thrift"


def test_estimated_payoffs_and_a_formula_that_made_up_rows_would_break(payments, tune):
    X, y = payments
    X = X.assign(
        loss=y * X["amount"], low=1.0 * (np.arange(600) % 3), high=1.0 + np.arange(600) % 3
    )
    costs = CostBenefitMatrix(false_positive="-5 / (high - low)", false_negative="-loss")
    search = tune(scoring=costs, known_after=["loss"], decision="expected_value").fit(X, y)
    lines = assert_adds_up(search.policy_, X[:60].drop(columns="loss"))
    assert np.isfinite(contributions(lines)).all(axis=None)
    assert lines["amount"].abs().mean() > lines["noise"].abs().mean()


def test_a_reference_row_holds_no_rare_value(payments, tune, tmp_path):
    X, y = payments
    X = X.assign(name=[f"person{at}" for at in range(600)])
    steps = make_column_transformer(("passthrough", ["risk"]))
    tune(make_pipeline(steps, LogisticRegression()), n_iter=1).fit(X, y).policy_.save(tmp_path)
    references = load_policy(tmp_path, trust=True).metadata.references
    assert [sorted(one.values) for one in references] == [["amount", "noise", "risk", "shop"]] * 3
