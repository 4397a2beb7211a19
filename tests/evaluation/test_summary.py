import numpy as np
import pandas as pd
import pytest

from bottomline import CostBenefitMatrix, LeadScoring, Policy
from bottomline.data.labels import Labels
from bottomline.decisions.rules import Rule
from bottomline.evaluation.ledger import make_ledger
from bottomline.evaluation.summary import summarise
from bottomline.models.blend import Blend
from bottomline.models.calibration import Calibration
from bottomline.models.learners import Learner, Model
from bottomline.models.preparation import Needs, Preparation
from bottomline.objectives import Metric

X = pd.DataFrame(
    {"p": [0.9, 0.2, 0.2, 0.6, 0.1], "value": [100, 80, 10, 5, 20]}, index=[4, 4, 2, 1, 0]
)
Y = ["yes", "yes", "yes", "no", "no"]


class Reader:
    def predict_proba(self, X):
        return np.column_stack([1 - X["p"], X["p"]])


def evaluate(objective, rule):
    blend = Blend([Model(Learner, Reader(), 1)], [1.0], Labels(("no", "yes"), "yes"))
    policy = Policy(Preparation.learn(X, (), Needs()), blend, Calibration(), rule, objective)
    cases = policy.cases(X, Y)
    ledger = make_ledger(policy, cases)
    return ledger, summarise(policy, cases, ledger)


def test_every_figure_equals_the_sum_by_hand():
    ledger, test = evaluate(CostBenefitMatrix(-10, 0, -10, "-value"), Rule("expected_value"))
    assert ledger["decision"].tolist() == ["yes", "yes", "no", "no", "no"]
    assert ledger["payoff"].tolist() == [-10, -10, -10, 0, 0]
    assert (test["payoff"], test["gain"], test["savings"], test["score"]) == (-30, 20, 0.4, -6)
    assert test["best_constant"] == "flag_all"
    assert {name: (way["payoff"], way["savings"]) for name, way in test["baselines"].items()} == {
        "flag_all": (-50, 0),
        "flag_none": (-190, -2.8),
        "cut_at_half": (-110, -1.2),
    }
    assert test["results"]["false_negative"] == {"rows": 1, "payoff": -10}
    metrics = test["metrics"]
    assert [metrics["precision"], metrics["recall"]] == pytest.approx([1, 2 / 3])
    assert metrics["roc_auc"] == pytest.approx(4 / 6)


@pytest.mark.parametrize(("leads", "gain"), [(LeadScoring(3, -1), 1), (LeadScoring(1, -3), 0)])
def test_savings_is_null_unless_the_best_constant_action_is_a_cost(leads, gain):
    _, test = evaluate(leads, Rule("threshold", 0.15))
    assert (test["gain"], test["savings"]) == (gain, None)


def test_an_objective_without_payoffs_has_scores_only():
    ledger, test = evaluate(Metric("accuracy"), Rule("threshold", 0.95))
    assert ledger["payoff"].isna().all()
    assert (test["score"], test["payoff"], test["gain"], test["savings"]) == (0.4, None, None, None)
    assert test["metrics"]["precision"] is None
