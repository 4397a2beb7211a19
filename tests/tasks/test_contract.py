"""What every task and its calibrator promise."""

import json
import pickle
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from bottomline import (
    BayesSearchCV,
    CostBenefitMatrix,
    InputError,
    Newsvendor,
    PayoffTable,
    load_policy,
)
from bottomline.policy.out_of_fold import OutOfFoldPredictions

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain")

ROWS = 900
GRADES = {"pass": {0: 0, 1: -4, 2: "-amount"}, "check": {0: -3, 1: -3, 2: -3}}
OFFERS = {"none": {0: 0, 1: "amount"}, "coupon": {0: -2, 1: "amount - 2"}}
# Each task's outcome, and its arguments.
CASES = {
    "two labels": ("flag", {"scoring": CostBenefitMatrix(0, 0, -5, "-amount")}),
    "three labels": ("grade", {"scoring": PayoffTable(GRADES)}),
    "estimated payoffs": (
        "flag",
        {"scoring": CostBenefitMatrix(0, 0, -5, "-claim"), "known_after": ["claim"]},
    ),
    "a quantity": ("sales", {"scoring": Newsvendor("amount", 5)}),
    "actions on a number": ("sales", {"scoring": PayoffTable({"keep": "outcome", "sell": 9})}),
    "an experiment on labels": ("flag", {"scoring": PayoffTable(OFFERS), "treatment": "arm"}),
    "an experiment on a number": (
        "sales",
        {"scoring": PayoffTable({"none": "outcome", "coupon": "outcome - 2"}), "treatment": "arm"},
    ),
    "an experiment with estimated payoffs": (
        "sales",
        {"scoring": PayoffTable({"none": "min(outcome, 12)", "coupon": "outcome - 2"})}
        | {"treatment": "arm"},
    ),
}


class Case(NamedTuple):
    X: pd.DataFrame
    search: BayesSearchCV

    @property
    def policy(self):
        return self.search.policy_

    @property
    def task(self):
        return self.policy.problem.task

    @property
    def calibrator(self):
        return self.policy.predictor.calibrator

    def outputs(self):
        features = self.policy.predictor.features.transform(self.X)
        return self.policy.blend.outputs(features), features

    def held_out(self):
        """Return the raw outputs for the validated rows, and those rows."""
        parts = self.search.out_of_fold_, self.policy.predictor, self.policy.metadata
        read = OutOfFoldPredictions.read(*parts)
        rows = read.dataset.take(read.rows)
        if rows.treatment:  # The table has the predicted outcomes once, with the predictions.
            rows = replace(rows, treatment=replace(rows.treatment, predicted=read.predicted.means))
        return self.calibrator.undo(read.predicted), rows


class Files(dict):
    def add(self, kind, suffix, contents):
        self[name := f"{kind}-{len(self)}{suffix}"] = contents
        return name

    def read(self, name):
        return self[name]


def make_rows(outcome, options):
    """The outcome rises with `x`. In an experiment, the coupon adds to it where `z` is high."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=ROWS), "z": rng.normal(size=ROWS)})
    X = X.assign(noise=rng.normal(size=ROWS), amount=rng.uniform(8, 20, ROWS).round(2))
    signal = 1.5 * X["x"]
    if "treatment" in options:
        X["arm"] = rng.choice(["none", "coupon"], ROWS)
        signal = 0.7 * X["x"] - 1 + 3 * (X["arm"] == "coupon") * (X["z"] > 0)
    y = {
        "flag": 1 * (rng.random(ROWS) < expit(signal)),
        "grade": np.digitize(signal + rng.logistic(size=ROWS), [-1, 1]),
        "sales": (10 + 1.5 * signal + rng.normal(0, 2, ROWS)).clip(0),
    }[outcome]
    if "known_after" in options:
        X["claim"] = y * X["amount"] * rng.uniform(0.5, 1.5, ROWS)
    return X, np.asarray(y)


@pytest.fixture(scope="module", params=CASES)
def case(request):
    outcome, options = CASES[request.param]
    X, y = make_rows(outcome, options)
    search = BayesSearchCV(models=["lightgbm"], n_iter=1, cv=2, random_state=0, verbose=False)
    return Case(X, search.set_params(**options).fit(X, y))


def mean_loss(task, raw, rows):
    return task.losses(task.calibrate_trial(raw, rows).apply(raw), rows).mean()


def shuffled(raw):
    return np.random.default_rng(0).permutation(raw)


def test_a_model_has_less_loss_than_its_outputs_for_other_rows(case):
    raw, rows = case.held_out()
    assert mean_loss(case.task, raw, rows) < mean_loss(case.task, shuffled(raw), rows)


@pytest.mark.parametrize("most", [1, 2])
def test_an_ensemble_s_weights_add_up_to_one_and_favour_the_better_model(case, most):
    raw, rows = case.held_out()
    found = case.task.ensemble_weights([shuffled(raw), raw], rows, most, np.zeros(2), 1.0)
    worse, better = map(np.mean, found)
    assert worse + better == pytest.approx(1)
    assert worse < better
    assert np.count_nonzero([worse, better]) <= most


def test_the_task_makes_the_learner_that_a_trial_names(case):
    name = case.search.best_params_["model"]
    learner = case.task.learner(name)
    assert (learner.name, type(learner)) == (name, case.policy.blend.models[0].learner)


def test_undoing_a_calibration_gives_the_raw_outputs(case):
    raw, features = case.outputs()
    undone = case.calibrator.undo(case.calibrator.apply(raw, features))
    np.testing.assert_allclose(undone, raw, atol=1e-9)


def test_a_calibrator_that_is_read_back_predicts_and_is_stored_alike(case):
    files, again = Files(), Files()
    saved = json.loads(json.dumps(case.calibrator.to_dict(files), allow_nan=False))
    read = case.task.calibrator.from_dict(saved, files)
    ours, theirs = (one.as_array(one.apply(*case.outputs())) for one in (case.calibrator, read))
    np.testing.assert_array_equal(ours, theirs)
    assert json.loads(json.dumps(read.to_dict(again))) == saved


def test_a_row_is_decided_alike_however_it_is_asked(case, tmp_path):
    lines = case.policy.decide(case.X)
    case.policy.save(tmp_path)
    for policy in (load_policy(tmp_path), pickle.loads(pickle.dumps(case.policy))):
        assert policy.decide(case.X).equals(lines)
    assert case.policy.decide(case.X[5:9]).equals(lines[5:9])
    assert case.policy.decide_one(case.X.iloc[7].to_dict()) == pytest.approx(
        lines.iloc[7].to_dict(), abs=1e-12
    )
    assert [*case.policy.decide(case.X[:0])] == [*lines]


def test_some_rows_of_a_prediction_keep_their_expected_payoffs(case):
    problem, some = case.policy.problem, np.array([9, 2, 2])
    prediction = problem.predict(case.policy.predictor, case.X)
    actions = case.policy.rule.apply(problem.objective, prediction)
    taken = prediction.take(some)
    assert taken.expected(actions[some]).tolist() == prediction.expected(actions)[some].tolist()
    assert taken.most_tied >= 2


def test_the_out_of_fold_table_gives_the_policy_again_from_a_file(case, tmp_path):
    case.search.out_of_fold_.to_parquet(tmp_path / "table.parquet")
    table = pd.read_parquet(tmp_path / "table.parquet")
    again = case.policy.reprice(out_of_fold=table)
    pd.testing.assert_frame_equal(again.decide(case.X), case.policy.decide(case.X), rtol=1e-9)
    with pytest.raises(InputError, match="not the one that the policy was made with"):
        case.policy.reprice(out_of_fold=table[1:])


def test_the_column_that_the_models_need_matters_most(case):
    shares = pd.Series(case.search.feature_importances_, case.search.feature_names_in_)
    assert shares.sum() == pytest.approx(1)
    assert shares.idxmax() == ("z" if "arm" in case.X else "x")


def test_an_objective_for_the_other_kind_of_outcome_is_refused(case):
    other = (
        CostBenefitMatrix(0, 0, -1, -1) if case.policy.objective.is_numeric else Newsvendor(2, 1)
    )
    with pytest.raises(InputError, match="is not for that"):
        case.task.repriced(other)
