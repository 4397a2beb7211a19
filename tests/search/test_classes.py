"""Targets with more than two labels."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_validate

from bottomline import FraudCost, InputError, PayoffTable, evaluate, load_policy
from bottomline.models.learners import BOOSTERS, BUILT_IN

SIZES = np.array(["large", "medium", "small"])
COSTS = PayoffTable(
    {
        "small": {"medium": -2, "large": -10},
        "medium": {"small": -1, "large": -4},
        "large": {"small": -1, "medium": -1},
    }
)


def jobs(seed, rows=900):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"load": rng.normal(size=rows), "kind": rng.choice([*"abc"], rows)})
    odds = np.column_stack([2.5 * X["load"] - 2, 2.0 * (X["kind"] == "a"), -1.5 * X["load"]])
    return X, SIZES[(odds + rng.gumbel(size=odds.shape)).argmax(axis=1)], softmax(odds, axis=1)


@pytest.mark.parametrize("models", [*([name] for name in BUILT_IN), None])
def test_each_learner_and_their_blend_take_the_cheapest_action(models, tune, tmp_path):
    (X, y, _), (new, outcomes, true) = jobs(0), jobs(1)
    search = tune(scoring=COSTS, models=models, n_iter=1 if models else 4).fit(X, y)
    chances, decided = search.predict_proba(new), search.policy_.decide(new)
    assert search.classes_.tolist() == SIZES.tolist()
    assert log_loss(outcomes, chances) < log_loss(outcomes, true) + 0.17
    expected = chances @ np.array([[0, -4, -10], [-1, 0, -2], [-1, -1, 0]])
    assert decided["decision"].tolist() == SIZES[expected.argmax(axis=1)].tolist()
    assert decided["expected_payoff"].tolist() == pytest.approx(expected.max(axis=1))
    assert decided["probability_medium"].tolist() == chances[:, 1].tolist()
    assert search.score(new, outcomes) == pytest.approx(COSTS.score(outcomes, decided["decision"]))
    search.policy_.save(tmp_path)
    loaded = load_policy(tmp_path)
    assert not list(tmp_path.glob("*.pickle"))
    assert pd.concat([loaded.decide(new[n : n + 1]) for n in range(9)]).equals(decided[:9])
    assert loaded.decide(new[:0]).columns.equals(decided.columns)


@pytest.mark.parametrize("booster", BOOSTERS)
def test_a_user_s_booster_stops_early_and_is_stored_as_its_own_file(booster, tune, tmp_path):
    X, y, true = jobs(0)
    given = BOOSTERS[booster].classifier_class(
        n_estimators=99, early_stopping_rounds=3, max_depth=2
    )
    search = tune(given, {"learning_rate": 0.5}, COSTS, n_iter=1).fit(X, y)
    assert search.cv_results_["rounds"][0] < 99
    search.policy_.save(tmp_path)
    assert not list(tmp_path.glob("*.pickle"))
    assert np.abs(load_policy(tmp_path).predict_proba(X) - true).mean() < 0.06


def test_metric_targets_are_what_cross_validate_gives(tune, tmp_path):
    X, y, _ = jobs(0)
    X, given = X[["load"]], LogisticRegression(class_weight={"large": 9, "medium": 1, "small": 1})
    ideals = {"f1_macro": 1, "roc_auc_ovr": 1, "neg_log_loss": 0}
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    search = tune(given, None, ideals, n_iter=1, cv=folds).fit(X, y)
    scores = cross_validate(given, X, y, cv=folds, scoring=[*ideals])
    is_missing = [ideal - scores[f"test_{name}"].mean() for name, ideal in ideals.items()]
    assert search.min_loss == pytest.approx(np.linalg.norm(is_missing))
    search.policy_.save(tmp_path)
    assert (
        load_policy(tmp_path, trust=True).predict(X).tolist() == given.fit(X, y).predict(X).tolist()
    )
    assert search.predict_proba(X)[:, 0].mean() == pytest.approx((y == "large").mean(), abs=0.01)


def test_the_actions_need_not_be_the_classes(tune):
    X, y, _ = jobs(0)
    queues = PayoffTable({"fast": {"small": 0, "medium": -2, "large": -9}, "slow": {"small": -9}})
    policy = tune(scoring=queues, n_iter=1, limits={"max_share": {"slow": 0.3}}).fit(X, y).policy_
    figures = evaluate(policy, *jobs(1)[:2]).figures
    assert figures["limits"][0]["value"] == pytest.approx(0.3, abs=0.05)
    assert (len(figures["results"]), figures["flagged"], figures["gain_is_clear"]) == (
        6,
        None,
        True,
    )
    assert [*figures["metrics"]] == ["roc_auc_ovr", "neg_log_loss"]


def test_a_search_goes_on_from_its_journal(tune, tmp_path):
    X, y, _ = jobs(0)
    tune(scoring=COSTS, journal=tmp_path).fit(X, y)
    resumed, unbroken = (
        tune(scoring=COSTS, n_iter=3, journal=at).fit(X, y) for at in (tmp_path, None)
    )
    assert resumed.policy_.decide(X).equals(unbroken.policy_.decide(X))
    assert len(next(tmp_path.glob("*/trials.jsonl")).read_text().splitlines()) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scoring": FraudCost(amount_col="load")}, "3 labels, .* use a PayoffTable"),
        ({"scoring": "f1"}, "Use 'f1_macro'"),
        ({"positive": "large"}, "leave `positive` out"),
        ({"scoring": COSTS, "decision": "threshold"}, "two actions and two labels"),
        (
            {
                "cv": [
                    (np.flatnonzero(jobs(0)[1] != "large"), np.flatnonzero(jobs(0)[1] == "large"))
                ]
            },
            "2 of the classes",
        ),
    ],
)
def test_what_is_for_two_labels_says_so(options, message, tune):
    with pytest.raises(InputError, match=message):
        tune(**options).fit(*jobs(0)[:2])
