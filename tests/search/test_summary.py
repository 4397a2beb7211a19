import json

import numpy as np
import pandas as pd
import pytest
from hyperopt import hp
from sklearn.model_selection import KFold
from sklearn.tree import DecisionTreeClassifier

from bottomline import evaluate
from bottomline.search.summary import to_jsonable


def test_trials_and_their_failures_are_counted(numeric, tune):
    space = {
        "max_depth": hp.quniform("max_depth", -1, 12, 1),
        "random_state": hp.randint("random_state", 1000),
    }
    search = tune(DecisionTreeClassifier(), space, "roc_auc", n_iter=40, algo="random")
    told = evaluate(search.fit(*numeric), *numeric).summary["search"]
    trials = search.cv_results_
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


def test_arguments_are_recorded_as_json_and_without_rows():
    given = {
        "space": {"depth": hp.quniform("depth", 2, 6, 1)},
        "cv": KFold(3),
        1: (np.int64(2), np.inf, np.mean, pd.DataFrame({"secret": [1]})),
    }
    assert json.loads(json.dumps(to_jsonable(given), allow_nan=False)) == {
        "space": {"depth": "quniform(2, 6, 1)"},
        "cv": "KFold(n_splits=3, random_state=None, shuffle=False)",
        "1": [2, "inf", "numpy.mean", "DataFrame"],
    }
