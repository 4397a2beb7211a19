"""`evaluate` on a pipeline, and against a baseline that is a policy or a fitted model."""

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from bottomline import CostBenefitMatrix, InputError, PayoffTable, evaluate, fit_policy

COSTS = CostBenefitMatrix(false_positive=-5, false_negative="-amount")
ERRORS = CostBenefitMatrix(false_positive=-1, false_negative=-3)
CELLS = {"decline": {0: -5}, "approve": {1: "-amount"}}


def payoff(flags, X, y):
    return -np.where(flags, 5 * (1 - y), y * X["amount"]).sum()


def test_a_pipeline_is_evaluated_as_its_search_is_on_the_transformed_rows(
    payments, new_payments, tune
):
    step = FunctionTransformer(lambda X: X.assign(risk=-X["risk"]).drop(columns="shop"))
    pipeline = make_pipeline(step, tune(scoring=COSTS, n_iter=1)).fit(*payments)
    X, y = new_payments
    report = evaluate(pipeline, X, y, segments="shop", baseline="risk > 1", training=payments)
    assert report.ledger["decision"].tolist() == pipeline.predict(X).tolist()
    assert report.figures["gain"] == evaluate(pipeline[-1], step.transform(X), y).figures["gain"]
    # The baseline and the segments name the columns as the pipeline is given them.
    assert report.ledger["payoff_today"].sum() == pytest.approx(payoff(X["risk"] > 1, X, y))
    assert {one["name"] for one in report.figures["segments"][0]["bands"]} > {"fuel", "games"}


def test_a_pipeline_may_hand_its_search_an_array(payments, new_payments, tune):
    scaled = make_column_transformer((StandardScaler(), ["risk", "amount"]))
    pipeline = make_pipeline(scaled, make_pipeline(tune(scoring=ERRORS, n_iter=1))).fit(*payments)
    X, y = new_payments
    ledger = evaluate(pipeline, X, y, groups=X.index // 2, segments="amount").ledger
    assert (ledger.index.equals(X.index), ledger["decision"].tolist()) == (
        True,
        [*pipeline.predict(X)],
    )


@pytest.mark.parametrize("ours", [COSTS, PayoffTable(CELLS)], ids=["labels", "named actions"])
@pytest.mark.parametrize("kind", ["model", "search", "policy", "policy with named actions"])
def test_the_gain_over_another_model_is_the_difference_of_the_payoffs(
    ours, kind, payments, new_payments, tune
):
    (X, y), (X_new, y_new) = payments, new_payments
    if kind == "model":
        other = LogisticRegression().fit(X[["risk"]], y)
        flags = other.predict(X_new[["risk"]]) == 1
    elif kind == "search":
        other = tune(scoring=ERRORS, n_iter=1).fit(X, y)
        flags = other.predict(X_new) == 1
    else:
        scoring = ERRORS if kind == "policy" else PayoffTable({"stop": {0: -9}, "go": {1: -20}})
        other = fit_policy("risk", X, y, scoring=scoring)
        flags = [one in (1, "stop") for one in other.predict(X_new)]
    figures = evaluate(fit_policy("risk", X, y, scoring=ours), X_new, y_new, baseline=other).figures
    assert figures["today"]["gain"] == pytest.approx(
        figures["payoff"] - payoff(flags, X_new, y_new)
    )


def test_a_model_s_zeros_and_ones_count_only_if_they_can_mean_one_thing(payments, new_payments):
    (X, y), (X_new, y_new) = payments, new_payments
    model = LogisticRegression().fit(X[["risk"]], y)

    def against_the_model(names):
        policy = fit_policy("risk", X, y.map(names), scoring=COSTS, positive=names[1])
        return (
            evaluate(policy, X_new, y_new.map(names), baseline=model).ledger["payoff_today"].sum()
        )

    flags = model.predict(X_new[["risk"]])
    assert against_the_model({0: "fine", 1: "fraud"}) == pytest.approx(payoff(flags, X_new, y_new))
    with pytest.raises(
        InputError, match="`baseline` decides 0, 1, but the actions are 'good', 'bad'"
    ):
        against_the_model({0: "good", 1: "bad"})


def test_a_baseline_that_cannot_be_used_says_why(payments, new_payments):
    X, y = payments
    policy = fit_policy("risk", X, y, scoring=COSTS, known_after="amount")
    with pytest.raises(InputError, match="reads 'amount', which is in `known_after`"):
        evaluate(policy, *new_payments, baseline=LogisticRegression().fit(X[["amount"]], y))
    with pytest.raises(InputError, match="needs the column 'other'"):
        evaluate(policy, *new_payments, baseline=LogisticRegression().fit(y.to_frame("other"), y))
    three = fit_policy("risk", X, y, scoring=PayoffTable(CELLS | {"review": {0: -2, 1: -2}}))
    with pytest.raises(InputError, match="Map its decisions to those in a column"):
        evaluate(three, *new_payments, baseline=LogisticRegression().fit(X[["risk"]], y))


def test_rows_that_the_baseline_was_trained_on_do_not_count(payments, new_payments, tune):
    X, y = new_payments
    policy, other = (
        fit_policy("risk", *payments, scoring=COSTS),
        tune(n_iter=1).fit(X[:120], y[:120]),
    )
    figures = evaluate(policy, X, y, baseline=other).figures
    fair = evaluate(policy, X[120:], y[120:], baseline=other).figures
    assert (figures["repeats"], fair["repeats"]) == (120, 0)
    assert figures["without_repeats"]["today"]["gain"] == pytest.approx(fair["today"]["gain"])


@pytest.mark.parametrize("scale", [np.log1p, lambda amounts: amounts / 500])
def test_a_pipeline_that_rescales_the_money_is_refused(scale, payments, new_payments, tune):
    step = FunctionTransformer(lambda X: X.assign(amount=scale(X["amount"])))
    costs = CostBenefitMatrix(false_positive="-amount", false_negative="-3 * amount")
    pipeline = make_pipeline(step, tune(scoring=costs, n_iter=1)).fit(*payments)
    with pytest.raises(
        InputError, match="steps change 'amount', so payoffs in it are no longer money"
    ):
        evaluate(pipeline, *new_payments)


def test_options_may_name_a_column_in_another_letter_case(payments, new_payments):
    policy = fit_policy("risk", *payments, scoring=COSTS, known_after="amount")
    exact = evaluate(policy, *new_payments, segments="risk", baseline="risk > 1").figures
    other = evaluate(policy, *new_payments, segments="Risk", baseline="RISK > 1").figures
    assert other["today"] == exact["today"]
    assert other["segments"][0]["bands"] == exact["segments"][0]["bands"]
    with pytest.raises(InputError, match="which is in `known_after`"):
        evaluate(policy, *new_payments, baseline="Amount > 50")


@pytest.mark.parametrize(("share", "violates"), [(0.105, False), (0.3, True)])
def test_the_current_rule_is_allowed_the_same_sampling_error(
    share, violates, payments, new_payments
):
    policy, (X, y) = (
        fit_policy("risk", *payments, scoring=COSTS, limits={"max_share": 0.1}),
        new_payments,
    )
    report = evaluate(policy, X.assign(old=np.arange(len(X)) < share * len(X)), y, baseline="old")
    assert report.figures["limits"][0]["today"] == pytest.approx(share)
    assert ("which the current rule violates" in repr(report)) == violates
