import json
import pickle
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from bottomline import CostBenefitMatrix, FraudCost, InputError, LeadScoring, load_policy
from bottomline.decisions.rules import ThresholdRule
from bottomline.models.learners import BUILT_IN
from bottomline.models.learners.base import Learner

COSTS = CostBenefitMatrix(true_positive=-5, false_positive=-5, false_negative="-amount")


@pytest.fixture
def policy(tune, payments):
    X, y = payments
    search = tune(scoring=COSTS, models=["lightgbm"], n_iter=1, positive="fraud", ignore=["amount"])
    return search.fit(X, y.map({0: "ok", 1: "fraud"})).policy_


def test_decide_gives_the_expected_payoff_of_the_better_action(policy, new_payments):
    X, _ = new_payments
    decided = policy.decide(X)
    at_risk = decided["probability"] * X["amount"]
    assert decided.index.equals(X.index)
    assert decided["decision"].tolist() == np.where(at_risk > 5, "fraud", "ok").tolist()
    assert decided["expected_payoff"].tolist() == pytest.approx(-np.minimum(at_risk, 5))
    assert policy.predict_proba(X)[:, 0].tolist() == decided["probability"].tolist()


def test_a_row_s_decision_does_not_depend_on_how_it_arrives(policy, new_payments):
    X, _ = new_payments
    X = X[:25].assign(shop=["unseen", None, *X["shop"][2:25]])
    decided = policy.decide(X)
    assert policy.decide(X[X.columns[::-1]].assign(extra=1)).equals(decided)
    assert pd.concat([policy.decide(X[row : row + 1]) for row in range(25)]).equals(decided)
    assert policy.decide(X[1:2].assign(shop=np.nan)).equals(decided[1:2])
    assert policy.predict(X.to_numpy()).tolist() == decided["decision"].tolist()
    assert policy.decide(X[:0]).empty


def test_what_is_missing_from_new_rows_is_named(policy, new_payments):
    X, _ = new_payments
    with pytest.raises(InputError, match="needs the column 'risk'"):
        policy.decide(X.drop(columns="risk"))
    with pytest.raises(InputError, match="needs the column 'amount'"):
        policy.decide(X.drop(columns="amount"))
    with pytest.raises(InputError, match=f"'amount' is empty in row {X.index[0]}"):
        policy.decide(X.assign(amount=np.nan))


def test_no_model_sees_an_ignored_column(policy, new_payments):
    X, _ = new_payments
    np.testing.assert_array_equal(
        policy.predict_proba(X.drop(columns="amount")), policy.predict_proba(X)
    )


@pytest.mark.parametrize(
    "scoring", [FraudCost(0.4, np.float32(0.25)), LeadScoring("amount", -5), "f1", {"f1": 1}]
)
def test_built_in_objectives_are_saved_as_json(scoring, tune, payments, tmp_path):
    policy = tune(scoring=scoring, n_iter=1).fit(*payments).policy_
    policy.save(tmp_path)
    loaded = load_policy(tmp_path)
    assert not list(tmp_path.glob("*.pickle"))
    assert loaded.objective == policy.objective
    assert loaded.decide(payments[0]).equals(policy.decide(payments[0]))


def test_a_user_s_own_classes_open_in_another_process(tune, payments, preloaded, tmp_path):
    class Cautious(FraudCost):
        def decision_function(self, ypred_proba, threshold, X):
            return (ypred_proba > threshold) & (X["amount"] > 5)

    estimator = LogisticRegression(max_iter=1000)
    policy = tune(estimator, scoring=Cautious(0, 0.2), n_iter=1).fit(*payments).policy_
    policy.save(tmp_path / "policy")
    payments[0].to_parquet(tmp_path / "rows.parquet")
    code = (
        "import bottomline, pandas; "
        "policy = bottomline.load_policy('policy', trust=True); "
        "print(policy.predict(pandas.read_parquet('rows.parquet')).tolist())"
    )
    printed = subprocess.check_output([preloaded / "python", "-c", code], cwd=tmp_path)
    assert json.loads(printed) == policy.predict(payments[0]).tolist()


@pytest.mark.parametrize("model", BUILT_IN)
def test_a_policy_holds_no_training_rows(model, tune, tmp_path):
    """A model may cut at a row's value, but no row may be left whole, as numbers or as text."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(1000, 100, (400, 6)).astype(np.float32)).add_prefix("x")
    X["name"] = [f"person-{row}" for row in range(400)]
    search = tune(models=[model], n_iter=1).fit(X, X["x0"] + rng.normal(0, 100, 400) > 1000)
    search.policy_.save(tmp_path)

    def rows_found_in(contents):
        def is_found(value):
            forms = (
                np.float32(value).tobytes(),
                np.float64(value).tobytes(),
                f"{value:.9f}"[:8].encode(),
            )
            return any(form in contents for form in forms)

        return X.drop(columns="name").map(is_found).all(axis=1).sum()

    assert rows_found_in(pickle.dumps(X)) == 400
    for contents in (
        pickle.dumps(search.policy_),
        b"".join(one.read_bytes() for one in tmp_path.iterdir()),
    ):
        assert (rows_found_in(contents), b"person-" in contents) == (0, False)


def test_saving_again_replaces_the_policy_and_nothing_else(policy, tune, payments, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    tune(models=["xgboost"], n_iter=1).fit(*payments).policy_.save(tmp_path)
    policy.save(tmp_path)
    assert {file.suffix for file in tmp_path.iterdir()} == {".json", ".txt"}
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_save_that_fails_leaves_the_earlier_policy(policy, tmp_path, monkeypatch):
    def full_disk(file, contents):
        with file.open("wb") as opened:
            opened.write(contents[:10])
        raise OSError("No space left on device")

    policy.save(tmp_path)
    before = sorted(tmp_path.iterdir())
    monkeypatch.setattr(Path, "write_bytes", full_disk)
    with pytest.raises(OSError, match="No space"):
        replace(policy, rule=ThresholdRule(0.9)).save(tmp_path)
    assert load_policy(tmp_path).rule == policy.rule
    assert sorted(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("pattern", "contents", "message"),
    [
        ("policy.json", None, "There is no policy"),
        ("policy.json", "{", "damaged"),
        ("policy.json", '{"format_version": 1}', "damaged"),
        ("policy.json", '{"format_version": 99}', "Upgrade Bottomline"),
        ("policy.json", '["format_version"]', "damaged"),
        ("model-*", None, "is missing"),
        ("model-*", "tree", "has changed"),
    ],
)
def test_a_damaged_or_newer_policy_is_refused(policy, tmp_path, pattern, contents, message):
    policy.save(tmp_path)
    file = next(tmp_path.glob(pattern))
    file.unlink() if contents is None else file.write_text(contents)
    with pytest.raises(InputError, match=message):
        load_policy(tmp_path)


@pytest.mark.parametrize("model", BUILT_IN)
def test_a_library_that_reads_a_model_otherwise_is_found_out(
    model, tune, payments, tmp_path, monkeypatch
):
    X, y = payments
    X = X.assign(
        member=np.where(X["noise"] > 0, "yes", "no"), opened=pd.date_range("2020", periods=600)
    )
    tune(models=[model], n_iter=1).fit(X, y).policy_.save(tmp_path)
    learner, trees = BUILT_IN[model], BUILT_IN[model].trees
    misread = staticmethod(
        lambda fitted: replace(trees(fitted), values=1.05 * trees(fitted).values)
    )
    monkeypatch.setattr(learner, "trees", misread)
    with pytest.raises(InputError, match=rf"is off by .* Install {learner.library} \d"):
        load_policy(tmp_path)
    monkeypatch.setattr(learner, "load", staticmethod(lambda contents: 1 / 0))
    with pytest.raises(InputError, match="cannot open a model"):
        load_policy(tmp_path)


def test_a_changed_digit_in_the_description_is_damage(policy, tmp_path):
    policy.save(tmp_path)
    file = tmp_path / "policy.json"
    file.write_text(file.read_text().replace('"false_positive": -5', '"false_positive": -6'))
    with pytest.raises(InputError, match=r"damaged: policy.json has changed"):
        load_policy(tmp_path)


class Dearer(CostBenefitMatrix):
    pass


def test_nothing_is_unpickled_without_trust(policy, tune, numeric, tmp_path, monkeypatch):
    policy.save(tmp_path / "built in")
    own = tune(scoring=Dearer(0, 0, -1, -3), n_iter=1).fit(*numeric).policy_
    own.save(tmp_path / "objective")
    tune(LogisticRegression(), n_iter=1).fit(*numeric).policy_.save(tmp_path / "estimator")
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    assert load_policy(tmp_path / "built in").rule == policy.rule
    for name in ("objective", "estimator"):
        with pytest.raises(InputError, match=f"contains an {name} .* trust=True"):
            load_policy(tmp_path / name)
    lent = load_policy(tmp_path / "objective", objective=Dearer(0, 0, -1, -3))
    assert lent.decide(numeric[0]).equals(own.decide(numeric[0]))


def test_the_reasons_name_what_speaks_for_the_decision(policy, new_payments):
    X = new_payments[0][:2].assign(risk=[3, -3], shop=["games", "food"], amount=50)
    decided = policy.decide(X, reasons=4)
    assert decided["decision"].tolist() == ["fraud", "ok"]
    assert decided["reason_1"].tolist() == ["risk is 3", "risk is -3"]
    assert decided["reason_4"].isna().all()
    assert policy.decide(X[1:], reasons=4).equals(decided[1:])


def test_a_pickle_under_another_learner_s_name_is_not_opened(tune, numeric, tmp_path, monkeypatch):
    own = tune(LogisticRegression(), n_iter=1).fit(*numeric).policy_
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "name", "of_a_later_release")
        own.save(tmp_path)
    monkeypatch.delattr(pickle, "loads")
    with pytest.raises(InputError, match="learner 'of_a_later_release', which this release lacks"):
        load_policy(tmp_path)
