"""`fit_policy`: a fitted classifier or a score column becomes a full policy."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from scipy.special import expit, logit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

from bottomline import CostBenefitMatrix, InputError, PayoffTable, evaluate, fit_policy, load_policy
from bottomline.data.examples import synthetic_payments
from bottomline.deploy.batch import BatchOptions, BatchScorer
from bottomline.deploy.chunks import RowOptions

COSTS = CostBenefitMatrix(false_positive=-10, false_negative="-amount")
NUMBERS = ["risk", "order value"]


def loans(rows, seed):
    """Return rows, their outcomes, and the true probabilities."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"risk": rng.normal(size=rows), "order value": rng.normal(size=rows)})
    X["shop"] = rng.choice(["fuel", "Games", "food"], rows)
    X["amount"] = rng.lognormal(4, 0.7, rows).round(2)
    truth = expit(-2 + 1.5 * X["risk"] + 1.2 * (X["shop"] == "Games"))
    return X, pd.Series(rng.random(rows) < truth, name="bad").astype(int), truth


TRAIN, HELD_OUT, NEW = loans(1500, 0), loans(4000, 1), loans(2000, 2)


def scored(data, scale):
    X, y, truth = data
    return X.assign(score=scale(logit(truth))), y


@pytest.mark.parametrize(
    "scale",
    [
        pytest.param(lambda odds: (650 - 40 * odds).round(), id="points, of which more are safer"),
        pytest.param(lambda odds: expit(3 * odds + 2), id="an overconfident probability"),
        pytest.param(lambda odds: 1 - expit(odds), id="the other label's probability"),
        pytest.param(lambda odds: np.exp(2 * odds), id="a skewed amount"),
        pytest.param(lambda odds: odds.round(1).astype(str), id="numbers as text"),
    ],
)
def test_a_score_on_any_scale_gives_the_true_probabilities_and_nearly_the_best_payoff(scale):
    policy = fit_policy("score", *scored(HELD_OUT, scale), scoring=COSTS)
    (X, y), truth = scored(NEW, scale), NEW[2]
    decided = policy.decide(X[["score", "amount"]])
    assert (decided["probability"] - truth).abs().mean() < 0.015

    def expected(flags):
        return -np.where(flags, 10 * (1 - truth), truth * X["amount"]).sum()

    best = expected(truth * X["amount"] > 10 * (1 - truth))
    assert expected(decided["decision"] == 1) == pytest.approx(best, rel=0.005)
    by_hand = -np.where(decided["decision"] == 1, 10 * (1 - y), y * X["amount"]).sum()
    figures = evaluate(policy, X, y).figures
    assert (figures["payoff"], figures["gain_is_clear"]) == (pytest.approx(by_hand), True)


def test_a_missing_score_has_a_rate_of_its_own_or_else_the_base_rate():
    X, y = scored(HELD_OUT, lambda odds: odds)
    unknown = {"score": [np.nan], "amount": [1]}
    complete = fit_policy("score", X, y, scoring=COSTS)
    assert complete.predict_proba(unknown)[0, 1] == pytest.approx(y.mean(), abs=0.01)
    X.loc[:799, "score"], y = np.nan, y.mask(y.index < 800, y.index % 5 < 3).astype(int)
    thin = fit_policy("score", X, y, scoring=COSTS)
    assert thin.predict_proba(unknown)[0, 1] == pytest.approx(0.6, abs=0.01)


@pytest.mark.parametrize("code", [-9, 0, 9999])
def test_a_bureau_s_code_for_no_record_is_not_read_as_a_score(code):
    X, y = scored(HELD_OUT, lambda odds: (650 - 40 * odds).round())
    X.loc[:399, "score"] = code
    found = fit_policy("score", X, y, scoring=COSTS).predict_proba(X)[:, 1]
    assert found[0] == pytest.approx(y[:400].mean(), abs=0.01)
    assert np.abs(found - HELD_OUT[2])[400:].mean() < 0.015


def test_weights_undo_sampling_down_the_negatives():
    X, y = scored(loans(20_000, 3), lambda odds: -odds)
    kept = (y == 1) | (y.index % 5 == 0)
    policy = fit_policy("score", X[kept], y[kept], np.where(y[kept], 1, 5), scoring=COSTS)
    assert policy.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), abs=0.01)


def test_a_score_that_is_noise_proves_no_gain():
    X, y, _ = HELD_OUT
    errors = CostBenefitMatrix(false_positive=-1, false_negative=-4)
    with pytest.warns(UserWarning, match="No proven gain"):
        policy = fit_policy("order value", X, y, scoring=errors)
    assert not evaluate(policy, *NEW[:2]).figures["gain_is_clear"]


def as_categories(X):
    return X[["shop", "risk"]].astype({"shop": "category"})


def encoded():
    steps = make_column_transformer((OneHotEncoder(), ["shop"]), (StandardScaler(), ["risk"]))
    return make_pipeline(steps, LogisticRegression(class_weight="balanced"))


def catboost(**settings):
    return CatBoostClassifier(30, depth=3, verbose=0, allow_writing_files=False, **settings)


# Each model, the columns that it is fitted on, and whether it can be stored without a pickle.
MODELS = {
    "pipeline": (encoded(), lambda X: X, False),
    "linear": (LogisticRegression(), lambda X: X[NUMBERS[::-1]], False),
    "xgboost": (XGBClassifier(n_estimators=20, max_depth=2), lambda X: X[NUMBERS], True),
    "lightgbm": (LGBMClassifier(num_leaves=3, verbose=-1), lambda X: X[NUMBERS], True),
    "catboost": (catboost(), lambda X: X[NUMBERS], True),
    "xgboost with categories": (
        XGBClassifier(max_depth=1, enable_categorical=True),
        as_categories,
        False,
    ),
    "lightgbm with categories": (LGBMClassifier(num_leaves=3, verbose=-1), as_categories, False),
    "catboost with text": (catboost(cat_features=("shop",)), lambda X: X[["shop", "risk"]], False),
}


@pytest.mark.parametrize(("model", "columns", "is_native"), MODELS.values(), ids=MODELS)
def test_a_model_keeps_its_order_and_decides_alike_alone_and_reloaded(
    model, columns, is_native, tmp_path
):
    model.fit(columns(TRAIN[0]), TRAIN[1])
    (X, y, _), new = HELD_OUT, NEW[0]
    policy = fit_policy(model, X, y, scoring=COSTS)
    decided, own = policy.decide(new), model.predict_proba(columns(new))[:, 1]
    assert np.corrcoef(logit(own), logit(decided["probability"]))[0, 1] == pytest.approx(1)
    assert decided["probability"].mean() == pytest.approx(NEW[2].mean(), abs=0.015)
    alone = pd.concat([policy.decide(new[row : row + 1]) for row in range(8)])
    pd.testing.assert_frame_equal(alone, decided[:8])
    assert policy.decide(new[:50], reasons=1)["reason_1"].str.startswith("risk is").any()

    model.fit(columns(TRAIN[0]), 1 - TRAIN[1])  # The policy has its own copy.
    policy.save(tmp_path)
    if not is_native:
        with pytest.raises(InputError, match="trust=True"):
            load_policy(tmp_path)
    reloaded = load_policy(tmp_path, trust=not is_native)
    pd.testing.assert_frame_equal(reloaded.decide(new[new.columns[::-1]]), decided)


def test_categories_that_the_rows_had_are_restored_in_text():
    model = LGBMClassifier(num_leaves=3, verbose=-1).fit(as_categories(TRAIN[0]), TRAIN[1])
    policy = fit_policy(model, HELD_OUT[0].astype({"shop": "category"}), HELD_OUT[1], scoring=COSTS)
    assert policy.decide(NEW[0]).equals(policy.decide(NEW[0].astype({"shop": "category"})))


@pytest.mark.parametrize("model", [LogisticRegression(), LGBMClassifier(num_leaves=3, verbose=-1)])
def test_arrays_and_frames_may_be_mixed(model):
    errors, found = CostBenefitMatrix(false_positive=-1, false_negative=-4), []
    for fitted_on in (pd.DataFrame, np.asarray):
        model.fit(fitted_on(TRAIN[0][NUMBERS]), TRAIN[1])
        for given in (pd.DataFrame, np.asarray):
            policy = fit_policy(model, given(HELD_OUT[0][NUMBERS]), HELD_OUT[1], scoring=errors)
            found.append(policy.predict(given(NEW[0][NUMBERS])).tolist())
    assert found == [found[0]] * 4


@pytest.mark.parametrize("codes", [lambda y: y, lambda y: 1 - y], ids=["flags", "sorted codes"])
def test_a_model_of_zeros_and_ones_works_with_the_real_labels(codes):
    model = XGBClassifier(n_estimators=20, max_depth=2).fit(TRAIN[0][NUMBERS], codes(TRAIN[1]))
    X, y, _ = HELD_OUT
    policy = fit_policy(model, X, y.map({1: "bad", 0: "good"}), scoring=COSTS, positive="bad")
    assert np.corrcoef(policy.decide(NEW[0])["probability"], NEW[2])[0, 1] > 0.85


def test_a_model_of_three_classes_gets_a_cost_table():
    def sizes(X):
        return pd.cut(X["risk"] + X["order value"], [-9, -1, 1, 9], labels=["s", "m", "l"]).astype(
            str
        )

    model = LogisticRegression().fit(TRAIN[0][["risk"]], sizes(TRAIN[0]))
    table = PayoffTable({"s": {"m": -1, "l": -9}, "m": {"s": -1, "l": -4}, "l": {"s": -1, "m": -1}})
    policy = fit_policy(model, HELD_OUT[0], sizes(HELD_OUT[0]), scoring=table)
    assert policy.predict({"risk": [-4, 4]}).tolist() == ["s", "l"]


def test_constraints_hold_and_can_be_repriced_from_the_policy_or_its_saved_table(tmp_path):
    (X, y), new = scored(HELD_OUT, np.negative), scored(NEW, np.negative)[0]
    capped = fit_policy("score", X, y, scoring=COSTS, limits={"max_share": 0.1})
    assert capped.predict(X).mean() == pytest.approx(0.1, abs=0.001)
    wider = fit_policy("score", X, y, scoring=COSTS, limits={"max_share": 0.2}).decide(new)
    assert capped.reprice(limits={"max_share": 0.2}).decide(new).equals(wider)

    capped.save(tmp_path)
    for stored in (load_policy(tmp_path), pickle.loads(pickle.dumps(capped))):
        assert not hasattr(stored, "out_of_fold_")
        with pytest.raises(InputError, match="Pass the `out_of_fold_` table"):
            stored.reprice(limits={"max_share": 0.2})
        repriced = stored.reprice(limits={"max_share": 0.2}, out_of_fold=capped.out_of_fold_)
        assert repriced.decide(new).equals(wider)


def test_a_payoff_that_is_known_afterwards_is_estimated():
    X, y = scored(HELD_OUT, np.negative)
    claims = CostBenefitMatrix(false_positive=-10, false_negative="-loss")
    X["loss"] = X["amount"] * y
    with pytest.raises(InputError, match="`known_after`"):
        fit_policy("score", X, y, scoring=claims)
    decided = fit_policy("score", X, y, scoring=claims, known_after="loss").decide(X[["score"]])
    lowest = decided["probability"][decided["decision"] == 1].min()
    assert lowest == pytest.approx(10 / (10 + X["loss"][y == 1].mean()), rel=0.03)


def test_no_gain_is_claimed_on_the_rows_that_fitted_the_policy():
    X, y = scored(HELD_OUT, np.negative)
    assert not evaluate(fit_policy("score", X, y, scoring=COSTS), X, y).figures["gain_is_clear"]


def test_a_coarse_score_does_not_make_new_rows_look_like_old_ones():
    policy = fit_policy("score", *scored(HELD_OUT, np.round), scoring=COSTS)
    figures = evaluate(policy, *scored(NEW, np.round)).figures
    assert (figures["repeats"], figures["gain_is_clear"]) == (0, True)


def test_a_model_s_own_training_rows_are_refused():
    X, y, _ = TRAIN
    forest = RandomForestClassifier(60, random_state=0).fit(X[NUMBERS], y)
    with pytest.raises(InputError, match="as if it had been trained on them"):
        fit_policy(forest, X, y, scoring=COSTS)
    fit_policy(forest, X, y, scoring=COSTS, confirmed=NUMBERS)


LINEAR = LogisticRegression().fit(TRAIN[0][NUMBERS], TRAIN[1])


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("riks", {}, "Did you mean 'risk'"),
        ("model.joblib", {}, "Load it first"),
        ("shop", {}, "'shop' must hold numbers"),
        ("same", {}, "'same' cannot rank the rows"),
        ("outcome", {}, "'outcome' alone gives away 'bad'"),
        ("risk", {"known_after": "risk"}, "take them out of `ignore` and `known_after`"),
        ("risk", {"ignore": "shpo"}, "Did you mean 'shop'"),
        (LINEAR, {"known_after": "risk"}, "cannot predict from the columns 'order value'"),
        (LogisticRegression(), {}, "not fitted"),
        (LinearSVC(), {}, "has no predict_proba"),
        (LogisticRegression().fit([[0], [1]], ["a", "b"]), {}, "classes are 'a', 'b'"),
    ],
)
def test_a_mistake_is_named(model, options, message):
    X, y, _ = HELD_OUT
    with pytest.raises(InputError, match=message):
        fit_policy(
            model, X.assign(same=1, outcome=5 * y + X["risk"] / 9), y, scoring=COSTS, **options
        )


@pytest.mark.parametrize(
    "model",
    [LGBMClassifier(num_leaves=3, verbose=-1), XGBClassifier(max_depth=1, enable_categorical=True)],
    ids=["lightgbm", "xgboost"],
)
def test_numbers_and_text_become_the_categories_that_a_booster_was_fitted_on(model):
    def graded(X):
        return X.assign(grade=(X["risk"] * 2).round().clip(-3, 3).astype(int))

    def cast(X):
        return graded(X)[["order value", "grade", "shop"]].astype(
            {"grade": "category", "shop": "category"}
        )

    model.fit(cast(TRAIN[0]), TRAIN[1])
    policy, new = fit_policy(model, graded(HELD_OUT[0]), HELD_OUT[1], scoring=COSTS), graded(NEW[0])
    own, found = model.predict_proba(cast(new))[:, 1], policy.predict_proba(new)[:, 1]
    assert np.corrcoef(logit(own), logit(found))[0, 1] == pytest.approx(1)
    with_missing = policy.predict_proba(new.assign(grade=new["grade"].where(new.index > 0)))
    assert with_missing[1:, 1] == pytest.approx(found[1:])
    ledger = evaluate(policy, new, NEW[1], baseline=model).ledger
    assert ledger["decision_today"].tolist() == model.predict(cast(new)).tolist()


def test_columns_with_names_like_a_booster_s_own_are_still_matched_by_name():
    X, y, _ = HELD_OUT
    named = X[["amount", *NUMBERS]].set_axis(["amount", "f1", "f0"], axis="columns")
    model = LogisticRegression().fit(named[["f0", "f1"]][:999], y[:999])
    found = fit_policy(model, named[999:], y[999:], scoring=COSTS).predict_proba(named)[:, 1]
    assert np.corrcoef(found, HELD_OUT[2])[0, 1] > 0.85


@pytest.mark.parametrize(
    ("name", "value", "message"), [("risk", np.nan, "a missing value"), ("shop", "toys", "'toys'")]
)
def test_a_value_that_the_model_refuses_is_named_and_costs_only_its_own_rows(name, value, message):
    policy, X = fit_policy(encoded().fit(*TRAIN[:2]), *HELD_OUT[:2], scoring=COSTS), NEW[0][:300]
    broken = X.assign(**{name: X[name].mask(X.index.isin([7, 250]), value)})
    with pytest.raises(
        InputError, match=rf"take {message} in column '{name}', as in row 7 \(and 1 more"
    ):
        policy.decide(broken)
    scorer = BatchScorer(policy, [broken], lambda table: [table], RowOptions(), BatchOptions())
    (lines,) = (chunk.lines for chunk in scorer.chunks())
    assert lines["row"][lines["status"] != "decided"].tolist() == [7, 250]
    assert lines["decision"].dropna().tolist() == policy.predict(X.drop([7, 250])).tolist()


def test_scores_on_another_scale_are_refused():
    X, y = scored(HELD_OUT, lambda odds: (650 - 40 * odds).round())
    X.loc[:199, "score"] = -9
    policy = fit_policy("score", X, y, scoring=COSTS)
    assert len(policy.decide(X[:200])) == 200
    with pytest.raises(InputError, match="outside the range that the policy was fitted on"):
        policy.decide(X.assign(score=X["score"] / 1000))


@pytest.mark.filterwarnings("ignore:A column-vector y")
@pytest.mark.parametrize("form", [pd.Series, pd.DataFrame])
def test_labels_in_another_order_than_the_rows_are_refused(form):
    X, y = (part[100:].sample(frac=1, random_state=0) for part in HELD_OUT[:2])
    with pytest.raises(InputError, match="same index in a different order"):
        fit_policy("risk", X, form(y.sort_index()), scoring=COSTS)
    policy = fit_policy("risk", X, y.reset_index(drop=True), scoring=COSTS)
    with pytest.raises(InputError, match="same index in a different order"):
        evaluate(policy, X, form(y.sort_index()))


@pytest.mark.parametrize("form", [np.array, list])
def test_labels_without_an_index_go_with_shuffled_rows_by_position(form):
    X, y = (part.reset_index(drop=True).sample(frac=1, random_state=0) for part in HELD_OUT[:2])
    policy, aligned = (fit_policy("risk", X, one, scoring=COSTS) for one in (form(y), y))
    assert policy.decide(X).equals(aligned.decide(X))
    with warnings.catch_warnings(action="ignore"):
        assert evaluate(policy, X, form(y)).ledger.equals(evaluate(policy, X, y).ledger)


def offers(arms, numeric=False):
    costs = dict(zip(arms, (0, 1.5, 1.5), strict=False))
    if numeric:
        return PayoffTable({arm: f"value * outcome - {one}" for arm, one in costs.items()})
    return PayoffTable({arm: {0: -one, 1: f"value - {one}"} for arm, one in costs.items()})


@pytest.mark.parametrize("numeric", [False, True])
@pytest.mark.parametrize("confounding", [0, 1])
@pytest.mark.parametrize("arms", [("none", "coupon"), ("none", "coupon", "call")])
def test_a_score_in_an_experiment_earns_what_it_claims(
    arms, confounding, numeric, experiment_maker, tmp_path
):
    def rows(seed):
        X, y, means = experiment_maker(8_000, seed, confounding / len(arms), arms, numeric)
        return X.drop(columns="chance").assign(score=-np.exp(X["thrift"])), y, means

    (X, y, _), (new, outcomes, means) = rows(0), rows(1)
    fit_policy("score", X, y, scoring=offers(arms, numeric), treatment="arm").save(tmp_path)
    decided = (policy := load_policy(tmp_path)).decide(new[["score", "value"]])
    effects = decided["effect_coupon"].groupby(np.sign(new["thrift"]).to_numpy()).mean()
    assert effects.tolist() == pytest.approx([0.03, 0.27], abs=0.05)
    payoffs = means * new[["value"]].to_numpy() - 1.5 * (np.arange(len(arms)) > 0)
    true = payoffs[np.arange(8_000), pd.Index(arms).get_indexer(decided["decision"])].sum()
    figures = evaluate(policy, new, outcomes).figures
    true -= payoffs[:, arms.index(figures["best_constant"])].sum()
    assert figures["gain_interval"][0] < true < figures["gain_interval"][1]
    assert true > 0.3 * 8_000


def test_an_effect_may_be_highest_in_the_middle_of_a_score_or_for_its_code():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"risk": rng.random(20_000), "arm": rng.choice(["none", "coupon"], 20_000)})
    X.loc[:1_999, "risk"] = 99
    lift = 0.4 * (X["risk"].between(0.3, 0.7) | (X["risk"] == 99)) * (X["arm"] == "coupon")
    y, X["value"] = 1 * (rng.random(20_000) < 0.2 + lift), 10
    policy = fit_policy("risk", X, y, scoring=offers(("none", "coupon")), treatment="arm")
    decided = policy.predict({"risk": [0.05, 0.5, 0.95, 99], "value": 10})
    assert decided.tolist() == ["none", "coupon", "none", "coupon"]


def test_an_experiment_refuses_an_estimator_and_a_column_from_afterwards(experiment_maker):
    X, y, _ = experiment_maker(2_000, 0)
    options = {"scoring": offers(("none", "coupon")), "treatment": "arm", "ignore": ["chance"]}
    with pytest.raises(InputError, match="Put its predicted effects in a column"):
        fit_policy(LogisticRegression().fit(X[["value"]], y), X, y, **options)
    with pytest.raises(InputError, match="'spent'"):
        fit_policy("thrift", X.assign(spent=y * X["value"]), y, **options)


@pytest.mark.parametrize(
    "model",
    [LGBMClassifier(n_estimators=30, verbosity=-1), RandomForestClassifier(20, random_state=0)],
)
@pytest.mark.filterwarnings("ignore:No proven gain")
def test_a_model_gets_the_features_of_the_history_that_it_was_fitted_on(model, tune, tmp_path):
    X = synthetic_payments(12_000)[["paid_at", "card", "terminal", "amount", "fraud"]]
    y, first, second, last = X.pop("fraud"), slice(7_000), slice(7_000, 9_000), slice(9_000, None)
    options = {"scoring": COSTS, "time": "paid_at", "entities": ["card", "terminal"], "gap": "3D"}
    search = tune(**options, n_iter=1, models=["lightgbm"]).fit(X[first], y[first])
    prepared = search.policy_.prepare(X, history=(X, y)).filter(regex="amount|this")
    model, history = model.fit(prepared[first], y[first]), (X[first], y[first])
    fit_policy(model, X[second], y[second], history=history, **options).save(tmp_path)
    policy = load_policy(tmp_path, trust=True)
    ours = policy.prepare(X[last], history=(X, y))
    assert ours[prepared.columns].to_numpy() == pytest.approx(prepared[last], nan_ok=True)
    figures = evaluate(policy, X[last], y[last], history=(X, y), baseline=model).figures
    assert figures["savings"] > 0.3
    own = COSTS.score(y[last], model.predict(prepared[last]), X[last])
    assert figures["baselines"]["today"]["payoff"] == pytest.approx(own * 3_000)
    with pytest.raises(InputError, match="Give the same `entities` and `gap`"):
        fit_policy(model, X[second], y[second], **options | {"gap": None})
    plain = fit_policy("amount", X[second], y[second], **options)
    assert len(plain.decide({"amount": [5, 500]})) == 2
