"""Going on from a journal: after a kill, with more trials, and never from another search's."""

import importlib
import json
import runpy
import subprocess
import sys

import numpy as np
import pytest
from hyperopt import hp
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from bottomline import BinaryClassificationObjective, CostBenefitMatrix, InputError, load_policy
from bottomline.search.training import Trainer

pytestmark = pytest.mark.slow

C = {"C": hp.loguniform("C", -1, 2)}
MONEY = CostBenefitMatrix(false_positive=-5, false_negative="-amount")

SCRIPT = """
import os, signal, sys
import pandas as pd
from bottomline import BayesSearchCV, BinaryClassificationObjective
from bottomline.search.training import Trainer

class Losses(BinaryClassificationObjective):
    greater_is_better = False
    def objective_function(self, y_true, y_predicted, X):
        risky = X["shop"].isin({"games", "fuel", "cash"})
        return X["amount"][y_true & ~y_predicted].sum() + (5 + risky)[y_predicted].sum()

folds, fit_fold = [], Trainer.fit_fold
def counting(*arguments):
    folds.append(1)
    if len(folds) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
    return fit_fold(*arguments)
Trainer.fit_fold = counting

X = pd.read_parquet("rows.parquet")
y = X.pop("y")
search = BayesSearchCV(scoring=Losses(), models=["lightgbm", "extra_trees"], n_iter=7, cv=2)
search.set_params(journal=sys.argv[3], verbose=False)
search.fit(X, y).policy_.save(sys.argv[1])
search.cv_results_.drop(columns="time").to_csv(sys.argv[1] + ".csv")
print(len(folds))
"""


def lines(folder):
    (file,) = folder.glob("*/trials.jsonl")
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.fixture
def folds(monkeypatch):
    """The folds that are fitted."""
    seen, fit_fold = [], Trainer.fit_fold
    monkeypatch.setattr(
        Trainer, "fit_fold", lambda *given: seen.append(given[2]) or fit_fold(*given)
    )
    return seen


def test_a_killed_search_and_two_at_once_end_as_an_unbroken_one(
    payments, preloaded, tmp_path, monkeypatch, capsys
):
    X, y = payments
    X.assign(y=y)[:250].to_parquet(tmp_path / "rows.parquet")
    (tmp_path / "search.py").write_text(SCRIPT)

    def start(name, killed_at, journal):
        command = [preloaded / "python", "search.py", name, str(killed_at), journal]
        return subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True)

    def finish(run):
        return run.communicate()[0].strip(), run.returncode

    def run_here(name, journal):
        with monkeypatch.context() as patch:
            patch.chdir(tmp_path)
            patch.setattr(sys, "argv", ["search.py", name, "0", journal])
            patch.setattr(Trainer, "fit_fold", Trainer.fit_fold)  # The script replaces it.
            runpy.run_path("search.py", run_name="__main__")
        return int(capsys.readouterr().out)

    killed = start("killed", 8, "shared")
    fitted, (_, code) = run_here("whole", "alone"), finish(killed)
    assert (code, len(lines(tmp_path / "shared"))) == (-9, 3)
    for count, code in [finish(run) for run in [start(name, 0, "shared") for name in "ab"]]:
        assert (code, int(count) <= fitted - 6) == (0, True)
    assert run_here("c", "shared") == 0
    for name in "abc":
        assert (tmp_path / f"{name}.csv").read_text() == (tmp_path / "whole.csv").read_text()
        assert (
            load_policy(tmp_path / name, trust=True)
            .decide(X)
            .equals(load_policy(tmp_path / "whole", trust=True).decide(X))
        )


def test_raising_n_iter_extends_a_search_and_lowering_it_fits_nothing(
    tune, payments, outcome, folds, tmp_path
):
    short = tune(scoring=MONEY, n_iter=5, journal=tmp_path).fit(*payments)
    longer = tune(scoring=MONEY, n_iter=7, journal=tmp_path).fit(*payments)
    again = tune(scoring=MONEY, n_iter=5, journal=tmp_path).fit(*payments)
    assert (len(folds), [line["trial"] for line in lines(tmp_path)]) == (21, [*range(7)])
    assert again.cv_results_.equals(short.cv_results_)
    assert outcome(longer).equals(outcome(tune(scoring=MONEY, n_iter=7).fit(*payments)))


def test_another_size_of_policy_needs_no_new_trials(tune, payments, folds, tmp_path):
    tune(journal=tmp_path).fit(*payments)
    assert len(tune(journal=tmp_path, max_models=1).fit(*payments).policy_.blend.models) == 1
    assert len(folds) == 6


def changed_cell(X, name):
    X = X.copy()
    X.iloc[7, X.columns.get_loc(name)] += 1
    return X


def scaled_by(factor):
    return make_pipeline(FunctionTransformer(lambda X: X * factor), LogisticRegression())


CHANGES = {
    "a feature": lambda X, y: {"X": changed_cell(X, "risk")},
    "an amount that no model sees": lambda X, y: {"X": changed_cell(X, "amount")},
    "a label": lambda X, y: {"y": y.where(np.arange(len(y)) != 3, 1 - y)},
    "the weights": lambda X, y: {"sample_weight": 1 + np.arange(len(y)) % 2},
    "the positive label": lambda X, y: {"positive": 0},
    "the ignored columns": lambda X, y: {"ignore": []},
    "the folds": lambda X, y: {"cv": 4},
    "the seed": lambda X, y: {"random_state": 1},
    "a bound": lambda X, y: {"param_distributions": {"C": hp.loguniform("C", -1, 3)}},
    "the estimator": lambda X, y: {"estimator": LogisticRegression(fit_intercept=False)},
    "a payoff": lambda X, y: {"scoring": CostBenefitMatrix(0, 0, -5.01, "-amount")},
    "the rule": lambda X, y: {"decision": "threshold"},
    "the algorithm": lambda X, y: {"algo": "random"},
    "the lag": lambda X, y: {"lag": 1},
}


@pytest.mark.filterwarnings("ignore:No proven gain")
@pytest.mark.parametrize("change", CHANGES)
def test_another_search_reuses_nothing(change, tune, numeric, folds, tmp_path):
    def fit(X, y, sample_weight=None, **options):
        usual = {"estimator": LogisticRegression(), "param_distributions": C, "scoring": MONEY}
        usual |= {"ignore": ["amount"], "journal": tmp_path, "n_iter": 1}
        folds.clear()
        tune(**usual | options).fit(X, y, sample_weight)
        return len(folds)

    rows = dict(zip("Xy", numeric, strict=True))
    assert fit(**rows) == 3
    assert fit(**rows | CHANGES[change](*numeric)) >= 3
    assert fit(**rows) == 0


def test_a_change_to_the_user_s_own_code_or_its_constants_reuses_nothing(tune, numeric, tmp_path):
    fees = tmp_path / "fee.txt"
    fees.write_text("5")
    journal = tmp_path / "journal"

    class Calls(BinaryClassificationObjective):
        greater_is_better = False

        def objective_function(self, y_true, y_predicted, X):
            fee = float(fees.read_text())
            return X["amount"][y_true & ~y_predicted].sum() + fee * y_predicted.sum()

    def searches(estimator):
        tune(estimator, None, Calls(), n_iter=1, journal=journal).fit(*numeric)
        return len(list(journal.iterdir()))

    shifted = make_pipeline(FunctionTransformer(lambda X: X + 1), LogisticRegression())
    counts = [searches(one) for one in (scaled_by(1), scaled_by(1), scaled_by(2), shifted)]
    assert counts == [1, 1, 2, 3]
    fees.write_text("6")
    assert searches(shifted) == 4


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    cut=st.integers(0, 1500), junk=st.binary(max_size=9) | st.sampled_from([b"\n7\n", b"\n{}\n"])
)
def test_a_journal_that_was_cut_anywhere_gives_the_same_search(
    cut, junk, tune, numeric, outcome, folds, tmp_path
):
    def search():
        options = {"n_iter": 3, "cv": 2, "decision": "expected_value", "journal": tmp_path}
        return outcome(tune(LogisticRegression(), C, MONEY, **options).fit(*numeric))

    whole = search()
    (file,) = tmp_path.glob("*/trials.jsonl")
    file.write_bytes(file.read_bytes()[:cut] + junk)
    assert search().equals(whole)
    folds.clear()
    assert search().equals(whole)
    assert folds == []
    file.unlink()


def test_a_trial_whose_file_is_damaged_or_gone_is_run_again(
    tune, payments, outcome, folds, tmp_path
):
    whole = tune(n_iter=3, journal=tmp_path).fit(*payments)
    first, second, _ = tmp_path.glob("*/*.npz")
    first.unlink()
    second.write_bytes(second.read_bytes()[:-1] + b"x")
    assert outcome(tune(n_iter=3, journal=tmp_path).fit(*payments)).equals(outcome(whole))
    assert len(folds) == 9 + 6


def test_a_failure_of_the_machine_is_not_remembered(tune, numeric, tmp_path, monkeypatch):
    search = tune(LogisticRegression(), C, journal=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(LogisticRegression, "fit", lambda *_: bytearray(2**62))
        with pytest.raises(InputError, match="MemoryError"):
            search.fit(*numeric)
    assert [line["state"] for line in lines(tmp_path)] == ["failed"] * 2
    assert (search.fit(*numeric).cv_results_["state"] == "complete").all()


def test_a_journal_that_cannot_be_written_is_an_error_before_training(
    tune, numeric, folds, tmp_path
):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot be written"):
        tune(journal=tmp_path / "file").fit(*numeric)
    assert folds == []


def test_a_journal_of_a_later_format_is_refused(tune, numeric, tmp_path):
    tune(n_iter=1, journal=tmp_path).fit(*numeric)
    (file,) = tmp_path.glob("*/trials.jsonl")
    file.write_text(file.read_text().replace('"format_version": 3', '"format_version": 4'))
    with pytest.raises(InputError, match="Upgrade Bottomline"):
        tune(n_iter=1, journal=tmp_path).fit(*numeric)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
def test_another_version_of_a_booster_reuses_nothing_and_leaves_the_journal_whole(
    library, tune, numeric, folds, tmp_path, monkeypatch
):
    search = tune(models=[library], n_iter=1, journal=tmp_path).fit(*numeric)
    before, trials = contents(tmp_path), search.trials_
    with monkeypatch.context() as patch:
        patch.setattr(sys.modules[library], "__version__", "99.0")
        for _ in range(2):
            search.fit(*numeric)
        assert len(folds) == 3 + 3
        warm = tune(models=[library], n_iter=1, trials=trials).fit(*numeric)
        assert "foreign" in {*warm.cv_results_["state"]}
    folds.clear()
    search.fit(*numeric)
    assert (folds, before.items() <= contents(tmp_path).items()) == ([], True)


INSTALLED = """
import numpy as np
from sklearn.linear_model import LogisticRegression
from team_model.scale import SCALE

class Model(LogisticRegression):
    def fit(self, X, y):
        return super().fit(np.asarray(X) * SCALE, y)

    def predict_proba(self, X):
        return super().predict_proba(np.asarray(X) * SCALE)
"""


def test_a_change_to_an_installed_estimator_s_code_reuses_nothing(
    tune, numeric, tmp_path, monkeypatch
):
    package = tmp_path / "site-packages/team_model"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(INSTALLED)
    monkeypatch.syspath_prepend(package.parent)

    def score(scale, journal):
        (package / "scale.py").write_text(f"SCALE = {scale}")
        for name in ("team_model", "team_model.scale"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        estimator = importlib.import_module("team_model").Model()
        return tune(estimator, n_iter=1, journal=journal).fit(*numeric).best_score_

    first = score("1", tmp_path / "journal")
    assert score("[0, 1]", tmp_path / "journal") == score("[0, 1]", None) < first - 0.05
