"""Limits, weights and the currency, through a whole search."""

import re

import numpy as np
import pandas as pd
import pytest
from hyperopt import hp
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin

from bottomline import CostBenefitMatrix, InputError, PayoffTable, SensitivityLowAlert, evaluate

FEW_TREES = {"n_estimators": 20, "learning_rate": hp.uniform("learning_rate", 0.1, 0.3)}


class Reader(ClassifierMixin, BaseEstimator):
    def __init__(self, column="top"):
        self.column = column

    def fit(self, X, y):
        return self

    def predict_proba(self, X):
        return np.column_stack([1 - X[self.column], X[self.column]])


def review(unit=1):
    return PayoffTable(
        {
            "approve": {1: f"-amount * {unit}"},
            "review": {0: -2 * unit, 1: f"(-2 - 0.1 * amount) * {unit}"},
            "decline": {0: f"-0.4 * amount * {unit}"},
        }
    )


@pytest.fixture
def two_models():
    """`top` is sure of a fifth of the positives; `broad` finds them all, among false alarms."""
    row = np.arange(1000)
    y = row < 250
    X = pd.DataFrame({"top": np.where(row < 50, 0.9, 0.2), "broad": np.where(row < 400, 0.6, 0.1)})
    return X.assign(none=0.5), y


def best(tune, rows, scoring, **options):
    space = {"column": hp.choice("column", ["top", "broad", "none"])}
    return tune(Reader(), space, scoring, n_iter=12, **options).fit(*rows)


def test_every_trial_is_scored_within_the_limits(tune, two_models):
    costs = CostBenefitMatrix(false_positive=-1, false_negative=-2)
    assert best(tune, two_models, costs).best_params_ == {"column": "broad"}
    capped = best(tune, two_models, costs, limits={"max_share": {True: 0.1}})
    assert (capped.best_params_, capped.best_score_) == ({"column": "top"}, -0.4)
    alerts = best(tune, two_models, SensitivityLowAlert(0.1))
    assert (alerts.best_params_, alerts.best_score_) == ({"column": "top"}, 0.2)


def test_a_trial_that_cannot_keep_the_limits_loses_to_one_that_can(tune, two_models, tmp_path):
    costs = CostBenefitMatrix(false_positive=-1, false_negative=-2)
    for _ in ("searched", "read from the journal"):
        search = best(tune, two_models, costs, limits={"min_precision": 0.9}, journal=tmp_path)
        infeasible = search.cv_results_.query("param_column != 'top' and state == 'complete'")
        assert search.best_params_ == {"column": "top"}
        assert {*infeasible["error"]} == {"Alone, it cannot meet the constraints."}
        assert {*infeasible["loss"]} == {np.inf}


def test_limits_that_no_trial_keeps_are_an_error_with_the_nearest(tune, payments):
    limits = {"max_share": {"flagged": 0.05}, "min_recall": 0.9}
    search = tune(None, FEW_TREES, review(), n_iter=3, limits=limits)
    with pytest.raises(InputError, match=r"The nearest that can is max_share 0\.05 and") as raised:
        search.fit(*payments)
    nearest = float(re.search(r"([\d.]+)\.$", str(raised.value))[1])
    assert 0.1 < nearest <= 0.05 / payments[1].mean()
    search.set_params(limits=limits | {"min_recall": nearest}).fit(*payments)


def test_other_limits_never_reuse_a_journal_s_trials(tune, payments, tmp_path):
    for share in (0.1, 0.2, 0.1):
        limits = {"max_share": {"review": share}}
        tune(scoring=review(), n_iter=1, limits=limits, journal=tmp_path).fit(*payments)
    assert len([*tmp_path.iterdir()]) == 2


@pytest.mark.parametrize("limits", [{}, {"max_share": {"review": 0.05}, "min_recall": 0.8}])
@pytest.mark.filterwarnings("ignore:No proven gain")
def test_neither_the_currency_nor_the_weights_unit_changes_a_decision(
    limits, tune, payments, new_payments
):
    def decisions(unit, weight):
        search = tune(None, FEW_TREES, review(unit), n_iter=5, limits=limits)
        return search.fit(*payments, weight * (2.0 - payments[1])).predict(new_payments[0]).tolist()

    assert decisions(1, 1) == decisions(100, 1) == decisions(1 / 137, 1e-4)


def test_negatives_sampled_down_give_the_population_s_decisions_and_totals(tune):
    def population(seed, rows=60_000):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame({"risk": rng.normal(size=rows), "amount": rng.lognormal(4, 0.5, rows)})
        return X, pd.Series(rng.random(rows) < expit(1.8 * X["risk"] - 4.5))

    def sampled(X, y):
        kept = y | (X.index % 10 == 0)
        return X[kept], y[kept], np.where(y[kept], 1, 10)

    train, test = population(0), population(1)
    search = tune(scoring=review(), n_iter=1, limits={"max_share": {"review": 0.05}})
    whole = evaluate(search.fit(*train).policy_, *test)
    policy = search.fit(*sampled(*train)).policy_
    ours, estimated = evaluate(policy, *test), evaluate(policy, *sampled(*test)).figures
    assert ours.ledger["probability"].mean() == pytest.approx(test[1].mean(), rel=0.06)
    assert (ours.ledger["decision"] == whole.ledger["decision"]).mean() > 0.97
    assert ours.figures["limits"][0]["value"] == pytest.approx(0.05, abs=0.006)
    assert ours.figures["payoff"] == pytest.approx(whole.figures["payoff"], rel=0.03)
    assert estimated["payoff"] == pytest.approx(ours.figures["payoff"], rel=0.03)
    assert estimated["population"] == pytest.approx(60_000, rel=0.01)
    unweighted = search.fit(*sampled(*train)[:2]).predict_proba(test[0])[:, 1]
    assert unweighted.mean() > 3 * test[1].mean()
