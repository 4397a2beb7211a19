import json

import numpy as np
import pandas as pd
import pytest
from hyperopt import hp
from sklearn.model_selection import KFold
from sklearn.tree import DecisionTreeClassifier

from bottomline import evaluate
from bottomline.search.account import account_of
from bottomline.search.recording import plain
from bottomline.search.trials import FIRST_FOLD, State, Trial, tabulate


def test_the_setting_that_matters_is_found_and_failures_are_counted(numeric, tune):
    space = {
        "max_depth": hp.quniform("max_depth", -1, 12, 1),
        "random_state": hp.randint("random_state", 1000),
    }
    search = tune(DecisionTreeClassifier(), space, "roc_auc", n_iter=40, algo="random")
    told = evaluate(search.fit(*numeric), *numeric).summary["search"]
    trials, (learner,) = search.cv_results_, told["learners"]
    depth, seed = learner["settings"]
    assert (depth["name"], depth["is_clear"], seed["is_clear"]) == ("max_depth", True, False)
    assert depth["explains"] > 0.4 > 0.15 > seed["explains"]
    assert max(depth["best"]) <= 5
    assert (
        told["failed"]
        == sum(one["trials"] for one in told["errors"])
        == (trials["param_max_depth"] <= 0).sum()
        > 0
    )
    assert told["complete"] + told["dropped"] + told["failed"] == told["trials"] == 40
    assert max(one["score"] for one in told["progress"]) == search.best_score_
    seconds = [one["seconds"] for one in told["progress"]]
    assert seconds == sorted(seconds)
    assert seconds[-1] <= told["seconds"] + 1e-9 == pytest.approx(trials["time"].sum())


def test_chance_alone_is_seldom_called_clear():
    rng, clear = np.random.default_rng(0), []
    for _ in range(100):
        trials = [
            Trial(
                number,
                {},
                {"a": a, "b": b > 0, "c": "same"},
                State.COMPLETE,
                loss,
                {"score": loss, FIRST_FOLD: loss},
            )
            for number, (a, b, loss) in enumerate(rng.normal(size=(15, 3)))
        ]
        (learner,) = account_of(tabulate(trials, {0: 1}), DecisionTreeClassifier())["learners"]
        assert {one["name"] for one in learner["settings"]} == {"a", "b"}
        clear += [one["is_clear"] for one in learner["settings"]]
    assert np.mean(clear) < 0.08


def test_arguments_are_recorded_as_json_and_without_rows():
    given = {
        "space": {"depth": hp.quniform("depth", 2, 6, 1)},
        "cv": KFold(3),
        1: (np.int64(2), np.inf, np.mean, pd.DataFrame({"secret": [1]})),
    }
    assert json.loads(json.dumps(plain(given), allow_nan=False)) == {
        "space": {"depth": "quniform(2, 6, 1)"},
        "cv": "KFold(n_splits=3, random_state=None, shuffle=False)",
        "1": [2, "inf", "numpy.mean", "DataFrame"],
    }
