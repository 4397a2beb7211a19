import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from scipy.integrate import trapezoid
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve, roc_auc_score, roc_curve
from xgboost import XGBClassifier

from bottomline import CostBenefitMatrix, evaluate
from bottomline.objectives import MetricTargets
from bottomline.report.sections.checks import cautions
from bottomline.report.view import SummaryView

COSTS = CostBenefitMatrix(false_positive=-5, false_negative="-amount")
BOOSTERS = ["xgboost", "lightgbm", "catboost"]


def drawn(seed, rows=3_000, lie=1.0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"p": rng.beta(1, 6, rows).round(3).clip(0.001), "amount": 30.0})
    return X, rng.random(rows) < lie * X["p"], rng.integers(3, size=rows)


def test_the_curves_are_scikit_learn_s(policy_for):
    X, y, weights = drawn(0)
    test = evaluate(policy_for(COSTS, X, y), X, y, weights).figures
    (ours,) = test["curves"]
    alarms, recalls, _ = roc_curve(y, X["p"], sample_weight=weights, drop_intermediate=False)
    precisions, also_recalls, _ = precision_recall_curve(y, X["p"], sample_weight=weights)
    for key, theirs in (
        ("false_positive_rate", (recalls, alarms)),
        ("precision", (also_recalls, precisions)),
    ):
        points = {*map(tuple, np.round(theirs, 9).T)}
        assert {*map(tuple, np.round([ours["recall"], ours[key]], 9).T)} <= points
    area = trapezoid([0, *ours["recall"]], [0, *ours["false_positive_rate"]])
    assert area == pytest.approx(roc_auc_score(y, X["p"], sample_weight=weights), abs=0.003)
    for key in ("recall", "precision"):
        assert ours["policy"][key] == pytest.approx(test["metrics"][key])


@pytest.mark.parametrize("lie", [1.0, 0.5])
def test_calibration_shows_whether_the_chances_are_right(lie, policy_for):
    X, y, weights = drawn(1, 30_000, lie)
    (curves,) = evaluate(policy_for(COSTS, X, y), X, y, weights).figures["curves"]
    rows, predicted, observed = map(np.array, curves["calibration"].values())
    assert (len(rows), rows.sum(), rows @ observed) == pytest.approx(
        (10, weights.sum(), weights @ y)
    )
    assert observed == pytest.approx(lie * predicted, abs=0.03)


@pytest.mark.parametrize(
    "options",
    [
        {"models": ["xgboost", "extra_trees"], "n_iter": 2},
        {"models": ["extra_trees"]},
        {"estimator": LogisticRegression(max_iter=5000)},
        {"estimator": XGBClassifier(n_estimators=20), "positive": 0},
        {"estimator": CatBoostClassifier(n_estimators=20)},
    ],
)
def test_the_effects_of_any_learner_find_the_cause_and_its_direction(options, payments, tune):
    search = tune(**{"n_iter": 1} | options).fit(*payments)
    first = evaluate(search, *payments).figures["effects"]["features"][0]
    higher, lower = (first[key].startswith("-") for key in ("raises", "lowers"))
    is_reversed = options.get("positive") == 0
    assert (first["column"], higher, lower) == ("risk", is_reversed, not is_reversed)


def test_the_effects_of_three_classes_are_the_mean_sizes_of_the_explanations(payments, tune):
    X, y = (one[:150] for one in payments)
    X = X.assign(opened=pd.date_range("2020", periods=len(X), freq="41h"))
    policy = tune(n_iter=1).fit(X, y := y + (X["risk"] > -0.5)).policy_
    effects = evaluate(policy, X, y).figures["effects"]["features"]
    assert (effects[0]["column"], effects[0]["raises"]) == ("risk", None)
    sizes = {one["column"]: one["effect"] for one in effects}
    assert sizes == pytest.approx(policy.explain(X).abs().mean().to_dict())


def test_every_column_of_a_wide_table_has_an_effect(tune):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 25))).add_prefix("x")
    y = X["x24"] + np.random.default_rng(1).normal(size=300) > 0
    effects = evaluate(tune(n_iter=1, cv=2).fit(X, y), X[:30], y[:30]).figures["effects"]
    assert (len(effects["features"]), effects["features"][0]["column"]) == (25, "x24")


def test_the_cross_validated_figure_is_the_policy_s_out_of_fold_and_follows_repricing(
    payments, new_payments, tune
):
    search = tune(scoring=COSTS, decision="expected_value").fit(*payments)
    table = search.out_of_fold_
    chance, fraud = table["out_of_fold.probability_1"], table["out_of_fold.outcome"] == 1
    dearer = search.policy_.reprice(CostBenefitMatrix(0, 0, -9, "-amount"), out_of_fold=table)
    for fee, policy in ((5, search.policy_), (9, dearer)):
        flagged = chance * table["amount"] > (1 - chance) * fee
        cost = fee * (flagged & ~fraud).sum() + table["amount"][fraud & ~flagged].sum()
        simplest = min(fee * (~fraud).sum(), table["amount"][fraud].sum())
        validation = evaluate(policy, *new_payments).summary["validation"]
        assert validation["savings"] == pytest.approx(1 - cost / simplest)
        assert validation["gain_per_row"] == pytest.approx((simplest - cost) / len(table))
        assert validation["metrics"]["roc_auc"] == pytest.approx(roc_auc_score(fraud, chance))
    assert evaluate(dearer.reprice(COSTS), *new_payments).summary["validation"] is None


def test_each_metric_s_part_of_the_loss(policy_for):
    X, y, _ = drawn(2)
    targets = MetricTargets({"roc_auc": 1, "neg_brier_score": 0}, [[1, 0], [0, 4]])
    test = evaluate(policy_for(targets, X, y), X, y).figures
    is_missing = 1 - roc_auc_score(y, X["p"]), ((X["p"] - y) ** 2).mean()
    shares = [part["share"] for part in test["metric_parts"].values()]
    assert shares == pytest.approx(np.square(is_missing) * [1, 4] / test["score"] ** 2)
    assert sum(shares) == pytest.approx(1)


def test_rows_unlike_the_training_rows_get_a_caution_and_like_ones_none(policy_for):
    X, y, _ = drawn(3)
    X["noise"] = np.arange(len(X)) / 7
    policy = policy_for(COSTS, X, y)
    new, outcomes, _ = drawn(4)
    new["noise"] = X["noise"] + 0.01
    assert [*cautions(SummaryView(evaluate(policy, new, outcomes, training=(X, y)).summary))] == []
    new["noise"] += 200
    rate, drift = [
        *cautions(SummaryView(evaluate(policy, new, drawn(4, lie=2)[1], training=(X, y)).summary))
    ]
    assert f"It was {y.mean():.1%} in the calibration rows" in rate
    assert drift == "These columns have drifted since the policy was fitted: 'noise'."
    assert "these rows are calibration rows" in repr(evaluate(policy, X, y, training=(X, y)))
