"""Stopping on time and on Ctrl-C. The clock here is one on which each fit takes a second."""

import re
import signal
import time

import lightgbm
import numpy as np
import pytest
from hyperopt import hp, rand
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

from bottomline import BinaryClassificationObjective, Newsvendor

pytestmark = pytest.mark.slow

C = {"C": hp.loguniform("C", -1, 2)}


@pytest.fixture(autouse=True)
def budget(monkeypatch, fits):
    monkeypatch.setattr(time, "monotonic", lambda: float(len(fits)))


@pytest.fixture
def interrupt(monkeypatch, fits):
    """Press Ctrl-C in the fit of this number. A fit that it reaches may hide it, and go wrong."""

    def at(number, presses=1, hidden=False):
        fit = LogisticRegression.fit

        def interrupted(self, X, y):
            fit(self, X, y)
            try:
                for _ in range(presses if len(fits) == number else 0):
                    signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                if not hidden:
                    raise
                self.coef_ *= -1
            return self

        monkeypatch.setattr(LogisticRegression, "fit", interrupted)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield at
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def test_a_trial_that_the_clock_ends_cannot_win(tune, numeric):
    search = tune(LogisticRegression(), C, n_iter=None, timeout=8).fit(*numeric)
    assert search.cv_results_["state"].tolist() == ["complete", "complete", "timed_out"]
    assert np.isnan(search.cv_results_["loss"].iloc[-1])


@pytest.mark.parametrize("timeout", [5, 7.5, 12, 30])
def test_the_timeout_covers_the_refit(timeout, tune, numeric, fits):
    tune(LogisticRegression(), C, n_iter=None, timeout=timeout).fit(*numeric)
    assert timeout - 1 <= len(fits) <= timeout + 1


def test_with_no_time_for_a_trial_the_policy_rests_on_its_first_folds(tune, numeric, fits):
    X, y = numeric
    with pytest.warns(UserWarning, match="only 1 of the first trial's 3 folds"):
        search = tune(LogisticRegression(), {"C": 2}, timeout=0.5).fit(X, y)
    assert (len(fits), search.n_splits_, len(search.cv_results_)) == (2, 1, 1)
    train, held = next(StratifiedKFold(3, shuffle=True, random_state=0).split(X, y))
    model = LogisticRegression(C=2).fit(X.iloc[train], y.iloc[train])
    assert search.min_loss == pytest.approx(
        log_loss(y.iloc[held], model.predict_proba(X.iloc[held]))
    )


def test_a_trial_of_too_few_folds_is_not_gone_on_from(tune, numeric, outcome, tmp_path):
    with pytest.warns(UserWarning, match="only 1 of"):
        short = tune(LogisticRegression(), C, timeout=0.5, journal=tmp_path).fit(*numeric)
    whole = outcome(tune(LogisticRegression(), C).fit(*numeric))
    for way in ({"journal": tmp_path}, {"trials": short.trials_}):
        assert outcome(tune(LogisticRegression(), C, **way).fit(*numeric)).equals(whole)


def test_the_number_of_trials_without_n_iter(tune, numeric):
    def trials(space, **options):
        search = tune(LogisticRegression(), space, n_iter=None, cv=2, algo="random", **options)
        return len(search.fit(*numeric).cv_results_)

    assert trials(C) == 40
    assert trials(C, timeout=99) >= 49
    assert trials(None) == 1
    assert trials({"C": hp.choice("C", [1, 2])}, timeout=99) < 70


@pytest.mark.parametrize("press", [(8, 1, True), (9, 2, False), (9, 2, True)])
def test_ctrl_c_ends_with_the_best_policy_so_far(press, tune, numeric, interrupt, outcome):
    interrupt(*press)
    with pytest.warns(UserWarning, match="Interrupted"):
        search = tune(LogisticRegression(), C, n_iter=9).fit(*numeric)
    assert search.cv_results_["state"].tolist() == ["complete", "complete", "timed_out"]
    two = tune(LogisticRegression(), C, n_iter=2).fit(*numeric)
    assert search.policy_.decide(numeric[0]).equals(two.policy_.decide(numeric[0]))
    resumed = tune(LogisticRegression(), C, n_iter=9, trials=search.trials_).fit(*numeric)
    assert outcome(resumed).equals(outcome(tune(LogisticRegression(), C, n_iter=9).fit(*numeric)))


def test_ctrl_c_before_any_fold_is_done_is_passed_on(tune, numeric, interrupt):
    interrupt(1, presses=2)
    with pytest.raises(KeyboardInterrupt):
        tune(LogisticRegression(), C).fit(*numeric)


def test_ctrl_c_in_the_refit_lets_it_finish(tune, numeric, interrupt):
    interrupt(7)
    assert tune(LogisticRegression(), C).fit(*numeric).score(*numeric) > -0.5


def test_repeated_points_do_not_outrun_the_clock(tune, numeric, fits):
    def slow(*arguments):
        fits.append("a second to suggest")
        return rand.suggest(*arguments)

    tune(LogisticRegression(), {"C": hp.choice("C", [1])}, n_iter=500, timeout=20, algo=slow).fit(
        *numeric
    )
    assert len(fits) <= 21


def test_an_objective_that_is_slow_to_score_neither_overruns_nor_ends_early(tune, numeric, fits):
    class Slow(BinaryClassificationObjective):
        greater_is_better, score_needs_proba = False, True

        def objective_function(self, y_true, y_predicted, X):
            fits.append("a second to score")
            return (y_true - y_predicted).abs().mean()

    tune(LogisticRegression(), C, Slow(), n_iter=None, timeout=100).fit(*numeric)
    assert 90 <= len(fits) <= 110


def test_under_a_timeout_progress_goes_by_the_clock(tune, numeric, capsys):
    tune(LogisticRegression(), C, n_iter=100_000, timeout=12, verbose=True).fit(*numeric)
    last = capsys.readouterr().err.strip().split("\r")[-1]
    assert int(re.match(r"Searching: +(\d+)%", last)[1]) >= 75
    assert "100000" not in last


@pytest.mark.parametrize("timeout", [60, 90])
def test_the_timeout_covers_the_trees_that_correct_a_quantity(
    timeout, tune, demand, fits, monkeypatch
):
    update = lightgbm.Booster.update
    monkeypatch.setattr(
        lightgbm.Booster,
        "update",
        lambda *given, **named: fits.append(0) or update(*given, **named),
    )
    search = tune(LinearRegression(), scoring=Newsvendor(2, 1), n_iter=1, timeout=timeout)
    search.fit(*demand)
    assert timeout / 3 < len(fits) <= 1.1 * timeout
