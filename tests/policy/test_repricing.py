import pickle

import pandas as pd
import pytest

from bottomline import CostBenefitMatrix, FraudCost, InputError, PayoffTable, load_policy
from bottomline.search.training import Trainer

OLD = CostBenefitMatrix(true_positive=-5, false_positive=-5, false_negative="-amount")
NEW = CostBenefitMatrix(true_positive=-9, false_positive=-9, false_negative="-amount")
REVIEW = PayoffTable(
    {"decline": {0: "-amount / 2"}, "review": {0: -2, 1: -2}, "approve": {1: "-amount"}}
)
LOSSES = CostBenefitMatrix(false_positive=-5, false_negative="-loss")


@pytest.fixture
def fit(tune, payments):
    X, y = payments
    X, weights = X.assign(loss=X["amount"] * y), 1 + (y == 0)
    return lambda **problem: tune(n_iter=1, ignore=["loss"], **problem).fit(X, y, weights)


@pytest.mark.parametrize(
    "problem",
    [
        {"scoring": NEW},
        {"scoring": FraudCost(0, 0.2), "decision": "objective"},
        {"scoring": REVIEW, "limits": {"max_share": {"review": 0.1}, "min_recall": 0.7}},
        {"scoring": LOSSES, "known_after": ["loss"], "limits": {"max_share": 0.2}},
        {"scoring": "f1", "limits": {"min_precision": 0.7}},
        {"scoring": "f1"},
    ],
)
def test_it_gives_what_a_search_would_of_the_same_models(
    problem, fit, new_payments, tmp_path, monkeypatch
):
    old, searched, X = fit(scoring=OLD), fit(**problem).policy_, new_payments[0]
    old.policy_.save(tmp_path / "old")
    old.out_of_fold_.to_parquet(tmp_path / "table.parquet")
    monkeypatch.delattr(Trainer, "prepare")
    saved, table = load_policy(tmp_path / "old"), pd.read_parquet(tmp_path / "table.parquet")
    saved.reprice(**problem, out_of_fold=table).save(tmp_path / "new")
    pd.testing.assert_frame_equal(load_policy(tmp_path / "new").decide(X), searched.decide(X))
    assert saved.decide(X).equals(old.policy_.decide(X))
    assert searched.predict(X).tolist() != saved.predict(X).tolist()


def test_payoffs_alone_need_no_table(fit, new_payments):
    X, policy = new_payments[0], fit(scoring=OLD).policy_
    at_risk = policy.predict_proba(X)[:, 1] * X["amount"]
    assert policy.reprice(NEW).predict(X).tolist() == (at_risk > 9).tolist()


def test_what_is_left_out_stays_and_is_fitted_again(fit, payments):
    search = fit(scoring=REVIEW, limits={"max_share": {"review": 0.1}})
    policy, table = search.policy_, search.out_of_fold_
    dearer = PayoffTable(REVIEW.table | {"review": {0: -3, 1: -3}})
    (before,), (after,) = (
        policy.rule.shadow_prices,
        policy.reprice(dearer, out_of_fold=table).rule.shadow_prices,
    )
    assert after == pytest.approx(before - 1)
    lifted = policy.reprice(REVIEW, limits={})
    assert (lifted.predict(payments[0]) == "review").mean() > 0.2
    assert lifted.problem.actions[0] == "approve"
    with pytest.raises(InputError, match="'review', which is no action"):
        policy.reprice(NEW, out_of_fold=table)


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        ({"limits": {"min_recall": 0.9}}, "The shadow prices must be fitted again"),
        ({"decision": "threshold"}, "The threshold must be fitted again"),
        ({"scoring": LOSSES, "known_after": ["loss"]}, "The estimates must be fitted again"),
        ({"scoring": LOSSES}, "never decided by 'loss'"),
        ({"scoring": REVIEW}, "which of these actions passes"),
        ({"known_after": ["amount"]}, "models learned from 'amount'"),
    ],
)
def test_what_takes_rows_or_a_search_says_so(problem, message, fit):
    with pytest.raises(InputError, match=message):
        fit(scoring=OLD).policy_.reprice(**problem)


def test_new_payoffs_are_checked_as_a_search_checks_them(fit):
    search = fit(scoring=OLD)
    with pytest.raises(InputError, match="List it in `known_after`"):
        search.policy_.reprice(LOSSES, out_of_fold=search.out_of_fold_)


def test_only_the_policy_s_own_table_will_do_in_any_order_and_from_any_file(fit, tmp_path):
    search, limits = fit(scoring=OLD), {"max_share": 0.1}
    policy, table = search.policy_, search.out_of_fold_
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "table.csv", index=False)
    from_csv = policy.reprice(limits=limits, out_of_fold=pd.read_csv(tmp_path / "table.csv"))
    assert from_csv.rule.shadow_prices == pytest.approx(
        policy.reprice(limits=limits, out_of_fold=table).rule.shadow_prices
    )
    for other in (fit(scoring=OLD, random_state=1).out_of_fold_, table[1:]):
        with pytest.raises(InputError, match="not the one that the policy was made with"):
            policy.reprice(limits=limits, out_of_fold=other)


def test_money_never_goes_by_a_label_that_was_only_assumed_to_be_positive(tune, payments):
    X, y = payments
    policy = tune(scoring="roc_auc", n_iter=1).fit(X, y.map({0: "ok", 1: "fraud"})).policy_
    with pytest.raises(InputError, match="Name it with `positive`"):
        policy.reprice(NEW)


def test_a_pickled_search_holds_no_rows_and_a_change_to_x_leaves_the_table(tune, payments):
    X, y = payments
    X = X.assign(card=[f"card-{number}" for number in range(600)])
    search = tune(scoring=OLD, n_iter=1, ignore="card").fit(X, y)
    X.loc[:, "card"] = "gone"
    assert search.out_of_fold_["card"].nunique() == 600
    assert b"card-" not in pickle.dumps(search)
    with pytest.raises(AttributeError, match="Save that attribute itself"):
        _ = pickle.loads(pickle.dumps(search)).out_of_fold_


def test_a_late_column_cannot_be_made_known_unchecked(fit):
    with pytest.raises(InputError, match="never decided by 'loss'"):
        fit(scoring=LOSSES, known_after=["loss"]).policy_.reprice(known_after=[])


def test_the_table_of_an_array_survives_a_file(tune, numeric, tmp_path):
    (X, y), limits = numeric, {"max_share": 0.1}
    costs, rows = FraudCost(0, 0.2, amount_col=1), X.to_numpy()
    search = tune(scoring=costs, n_iter=1, known_after=[1], limits=limits).fit(rows, y)
    search.out_of_fold_.to_csv(tmp_path / "table.csv")
    again = search.policy_.reprice(out_of_fold=pd.read_csv(tmp_path / "table.csv"))
    assert again.predict(rows).tolist() == search.predict(rows).tolist()
