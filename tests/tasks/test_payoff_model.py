"""Money that is known only afterwards."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from bottomline import (
    BinaryClassificationObjective,
    CostBenefitMatrix,
    FraudCost,
    InputError,
    evaluate,
    load_policy,
)
from bottomline.data.dataset import Dataset
from bottomline.data.labels import Labels
from bottomline.policy.out_of_fold import OutOfFoldPredictions
from bottomline.policy.problem import DecisionProblem

CLAIMS = CostBenefitMatrix(true_positive=-60, false_positive=-60, false_negative="-claim")


def claims(seed, rows=4000):
    """A claim is ten times as large on a truck, which is no likelier to have one."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"p": rng.beta(2, 6, rows), "body": rng.choice(["car", "truck"], rows)})
    y = rng.random(rows) < X["p"]
    return X.assign(
        claim=y * np.where(X["body"] == "truck", 1000, 100) * rng.gamma(4, 0.25, rows)
    ), y


def cost_of_a_miss(policy, X):
    return -policy.problem.predict(policy.predictor, X).payoffs[:, 0, 1]


def test_the_estimate_follows_the_features_and_the_ledger_the_real_amounts(tune, tmp_path):
    (X, y), (new, outcomes) = claims(0), claims(1)
    policy = tune(scoring=CLAIMS, known_after=["claim"], n_iter=1).fit(X, y).policy_
    true = np.where(new["body"] == "truck", 1000, 100)
    assert np.median(np.abs(cost_of_a_miss(policy, new) / true - 1)) < 0.15
    report = evaluate(policy, new, outcomes)
    ledger, figures = report.ledger, report.figures
    assert figures["payoff"] == pytest.approx(
        np.where(ledger["decision"], -60, -new["claim"]).sum()
    )
    assert figures["payoff"] > 1.05 * np.where(new["p"] * true > 60, -60, -new["claim"]).sum()
    policy.save(tmp_path)
    assert not list(tmp_path.glob("*.pickle"))
    assert load_policy(tmp_path).decide(new).equals(policy.decide(new))


@pytest.mark.filterwarnings("ignore:No proven gain")  # A threshold cannot tell cars from trucks.
@pytest.mark.parametrize("decision", ["auto", "threshold"])
def test_it_reaches_no_model_and_no_decision(decision, tune):
    (X, y), (new, _) = claims(0, 1500), claims(1, 30)
    search = tune(LogisticRegression(), None, CLAIMS, known_after="claim", decision=decision)
    policy = search.fit(X, y).policy_
    decided, without = policy.decide(new), new.drop(columns="claim")
    assert "claim" not in policy.prepare(new)
    for rows in (without, new.assign(claim=1e9), new.assign(claim="?"), without.to_numpy()):
        assert policy.decide(rows).equals(decided)
    assert pd.concat([policy.decide(without[n : n + 1]) for n in range(30)]).equals(decided)
    with pytest.raises(InputError, match="needs the column 'claim'"):
        search.score(without, y[:30])


def test_out_of_fold_no_row_s_estimate_has_seen_its_own_amount():
    rng, rows = np.random.default_rng(0), np.arange(1200)
    X, y = pd.DataFrame(rng.normal(size=(1200, 40))).add_prefix("x"), rows % 2
    true, luck = 100 * np.exp(X["x0"]), rng.gamma(4, 0.25, 1200)
    problem = DecisionProblem(CLAIMS, Labels((0, 1), 1), known_after=("claim",))
    dataset = Dataset.from_xy(X.assign(claim=y * true * luck), y)
    ledger = OutOfFoldPredictions(dataset, rows, rows % 5, np.full((1200, 2), 0.5)).ledger(
        problem, [*X]
    )
    in_sample = ledger.problem.payoff_model.prediction(None, X, problem.payoffs).payoffs

    def luck_foreseen(payoffs):
        return np.corrcoef(np.log(-payoffs[:, 0, 1] / true)[y == 1], luck[y == 1])[0, 1]

    assert luck_foreseen(ledger.prediction.payoffs) < 0.1 < luck_foreseen(in_sample)


@pytest.mark.parametrize(
    "cell",
    [
        "-loan * (1 - recovered)",
        "-min(claim, loan)",
        "-loan * (status == 'lost')",
        "-loan * (visits == 3) - 5",
        "-claim * recovered",
    ],
)
def test_a_cell_is_estimated_as_a_whole_with_what_is_known_of_it(cell, policy_for):
    rng = np.random.default_rng(0)
    rows = 6000
    late = pd.DataFrame({"claim": rng.lognormal(4, 1, rows), "visits": rng.integers(1, 5, rows)})
    late["recovered"] = late["claim"].rank(pct=True)
    late["status"] = rng.choice(["lost", "won"], rows, p=[0.3, 0.7])
    y = np.arange(rows) % 2 == 0
    X = late.where(pd.Series(y), axis=0).assign(p=0.5, loan=rng.lognormal(4, 1.5, rows))
    objective = CostBenefitMatrix(false_positive=-20, false_negative=cell)
    policy = policy_for(objective, X, y, known_after=[*late], decision="expected_value")
    for loan in (10, 100, 1000):
        true = -objective.score(y[y], ~y[y], late[y].assign(loan=loan))
        assert cost_of_a_miss(policy, X[:1].assign(loan=loan))[0] == pytest.approx(true, rel=0.05)


def test_weights_count_in_an_estimate(policy_for):
    X = pd.DataFrame({"p": 0.5, "claim": [0, 0, 0, 100, 100, 500]})
    policy = policy_for(CLAIMS, X, X["claim"] > 0, [1, 1, 1, 1, 2, 5], known_after=["claim"])
    assert cost_of_a_miss(policy, X) == pytest.approx(np.full(6, 350))


def test_the_currency_changes_no_decision(policy_for):
    (X, y), (new, _) = claims(0), claims(1)

    def decisions(unit):
        costs = CostBenefitMatrix(-60 * unit, 0, -60 * unit, "-claim")
        rows, limits = X.assign(claim=X["claim"] * unit), {"max_share": 0.2}
        return (
            policy_for(costs, rows, y, known_after=["claim"], limits=limits).predict(new).tolist()
        )

    assert decisions(1) == decisions(100) == decisions(1 / 1.37)


def test_fraud_cost_s_own_rule_is_not_used_on_a_late_amount(policy_for):
    X, y = claims(0, 500)
    late = {"objective": FraudCost(amount_col="claim"), "known_after": ["claim"]}
    assert policy_for(X=X, y=y, **late).problem.decision_rules == ["expected_value", "threshold"]
    with pytest.raises(InputError, match="only what is known"):
        policy_for(X=X, y=y, decision="objective", **late)


def test_a_user_s_score_may_read_it_and_their_rule_may_not(policy_for):
    class Scored(BinaryClassificationObjective):
        def objective_function(self, y_true, y_predicted, X):
            return -X["claim"][~y_predicted].sum() - 60 * y_predicted.sum()

    class Peeks(Scored):
        def decision_function(self, ypred_proba, threshold, X):
            return X["claim"] > threshold

    class PeeksIfItCan(Scored):
        def decision_function(self, ypred_proba, threshold, X):
            return X.get("claim", ypred_proba) > threshold

    X, y = claims(0, 500)
    plain = policy_for(Scored(), X, y, known_after=["claim"]).predict(X[["p", "body"]])
    assert (
        policy_for(PeeksIfItCan(), X, y, known_after=["claim"]).predict(X).tolist()
        == plain.tolist()
    )
    with pytest.raises(InputError, match="reads a column that is in `known_after`"):
        policy_for(Peeks(), X, y, known_after=["claim"])


def test_what_cannot_be_priced_is_named(tune):
    X, y = claims(0, 500)
    search = tune(scoring=CLAIMS, known_after=["claim"])
    with pytest.raises(InputError, match=f"'claim' is empty in row {y.idxmax()}"):
        search.fit(X.assign(claim=X["claim"].drop(y.idxmax())), y)
    with pytest.raises(InputError, match=r"`known_after` needs .* Did you mean 'claim'"):
        search.set_params(known_after=["clam"]).fit(X, y)
    with pytest.raises(InputError, match=r"'claim' is empty in every row .* `known_after`"):
        search.set_params(known_after=None).fit(X.assign(claim=X["claim"][y]), y)


@pytest.mark.parametrize("defaults", [20, 400])
def test_a_recovery_may_be_an_amount_or_a_share_of_the_loan(defaults, policy_for):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"p": rng.beta(1, 5, 2000), "loan": rng.lognormal(8, 1.5, 2000)})
    y = X["p"].rank(ascending=False) <= defaults
    X["recovery"] = (X["loan"] * rng.uniform(0.3, 0.7, 2000)).where(y)
    costs = CostBenefitMatrix(true_negative="0.1 * loan", false_negative="recovery - loan")
    policy = policy_for(costs, X, y, known_after=["recovery"], decision="expected_value")
    assert cost_of_a_miss(policy, X) == pytest.approx(0.5 * X["loan"], rel=0.12, abs=5)


def test_a_cell_that_was_always_a_cost_is_never_estimated_as_a_gain(policy_for):
    X = pd.DataFrame({"p": 0.5, "loan": [100, 200, 100, 200], "recovery": [0, 0, 80, 80]})
    costs = CostBenefitMatrix(false_positive=-9, false_negative="recovery - loan")
    policy = policy_for(costs, X, [0, 0, 1, 1], known_after=["recovery"], decision="expected_value")
    assert cost_of_a_miss(policy, X[:2].assign(loan=[10, 90])).tolist() == [0, 10]
