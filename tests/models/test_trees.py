"""The compiled loops against each library's own predictor."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

import bottomline
from bottomline.data.labels import Labels
from bottomline.models.ensemble import Ensemble
from bottomline.models.learners import BUILT_IN, Model
from bottomline.models.learners.effects import EffectLearner, EffectModel
from bottomline.models.learners.rows import FeatureMatrix
from bottomline.models.trees import loops

CATEGORIES = [3, 4, 5]


def table(seed, rows=1500):
    """Return numbers that differ only in float64, missing values, and 3, 40 and 300 categories."""
    rng = np.random.default_rng(seed)
    numbers = [
        rng.normal(size=rows),
        1 + rng.integers(9, size=rows) * 1e-10,
        rng.integers(-2, 3, rows),
    ]
    X = np.column_stack([*numbers, *(rng.integers(n + seed, size=rows) for n in (3, 40, 300))])
    score = X[:, 0] + (X[:, 1] > 1 + 4e-10) + X[:, 2] / 2 + (X[:, 3:] % 3).sum(axis=1) / 2
    empty = rng.random((rows, 2)) < 0.1
    X[:, [0, 2]] = np.where(empty, np.nan, X[:, [0, 2]])
    return X, score + empty @ [2, -2] + rng.normal(size=rows) / 3


def target(score, classes):
    if not classes:
        return np.exp(score / 3)
    return np.digitize(score, np.quantile(score, np.arange(1, classes) / classes))


def by_lightgbm(X, y, classes, **settings):
    objective = {0: "l2", 2: "binary", 3: "multiclass"}[classes]
    own = {"objective": objective, "num_class": 3 if classes == 3 else 1, "verbosity": -1}
    own |= {"min_data_per_group": 3, "min_data_in_leaf": 3, "cat_smooth": 1, "num_threads": 1}
    data = lightgbm.Dataset(X, y, categorical_feature=CATEGORIES)
    return lightgbm.train(own | settings, data, 12)


def by_xgboost(X, y, classes, **settings):
    objective = {0: "reg:squarederror", 2: "binary:logistic", 3: "multi:softprob"}[classes]
    own = {"objective": objective, "nthread": 1} | ({"num_class": 3} if classes == 3 else {})
    kinds = ["c" if place in CATEGORIES else "q" for place in range(X.shape[1])]
    data = xgboost.DMatrix(X, y, feature_types=kinds, enable_categorical=True)
    return xgboost.train(own | settings, data, 12)


def by_catboost(X, y, classes, **settings):
    own = {"iterations": 25, "max_ctr_complexity": 1, "one_hot_max_size": 32, "thread_count": 1}
    own |= {"verbose": False, "allow_writing_files": False}
    kind = catboost.CatBoostClassifier if classes else catboost.CatBoostRegressor
    frame = pd.DataFrame(X).astype(dict.fromkeys(CATEGORIES, int))
    return kind(**own | settings).fit(frame, y, cat_features=CATEGORIES)


FITS = {"lightgbm": by_lightgbm, "xgboost": by_xgboost, "catboost": by_catboost}


def model_of(name, classes, X=None, margins=False, **settings):
    features, score = table(0)
    fitted = FITS[name](features if X is None else X, target(score, classes), classes, **settings)
    learner = BUILT_IN[name]
    return Model(learner, learner.load(learner.dump(fitted)), tuple(range(classes)), margins)


def hard_rows(model):
    """Return new categories, and values on each cut and on both sides of it."""
    X, rng = table(5)[0], np.random.default_rng(0)
    X[::50, 1] = np.nan  # It was never missing in training.
    X[::70, 0] = rng.choice([1e30, -1e30, 0.0], len(X[::70]))
    if model.learner.name != "catboost":
        X[::30, CATEGORIES] = rng.choice([np.nan, -1, 5000], (len(X[::30]), 3))
    if model.trees:
        inputs, cuts = model.trees.inputs[model.trees.nodes["input"]], model.trees.nodes["cut"]
        splits = np.flatnonzero(
            (inputs["levels"] == 0) & (np.abs(cuts) < 1e30) & (abs(cuts) > 1e-30)
        )
        for row, node in enumerate(rng.choice(splits, 600) if len(splits) else ()):
            cut = cuts[node] if row % 2 else np.float32(cuts[node])
            X[row, inputs["column"][node]] = np.nextafter(cut, cut + type(cut)(row % 3 - 1))
    return FeatureMatrix(X, CATEGORIES)


PLAIN = [(name, classes, {}) for name in FITS for classes in (0, 2, 3)] + [
    ("lightgbm", 2, {"num_leaves": 300}),
    ("lightgbm", 2, {"num_leaves": 4, "sigmoid": 0.4}),
    ("lightgbm", 2, {"objective": "cross_entropy", "use_missing": False}),
    ("lightgbm", 2, {"boosting": "rf", "bagging_fraction": 0.7, "bagging_freq": 1}),
    ("lightgbm", 2, {"boosting": "dart"}),
    ("lightgbm", 2, {"min_data_in_leaf": 5000, "feature_pre_filter": False}),
    ("lightgbm", 2, {"objective": "l2", "margins": True}),
    ("lightgbm", 3, {"objective": "multiclassova"}),
    ("lightgbm", 0, {"objective": "tweedie"}),
    ("lightgbm", 0, {"objective": "quantile"}),
    ("xgboost", 2, {"max_depth": 14, "min_child_weight": 0}),
    ("xgboost", 2, {"max_depth": 2, "max_cat_to_onehot": 64}),
    ("xgboost", 2, {"booster": "dart", "rate_drop": 0.4}),
    ("xgboost", 2, {"gamma": 1e9}),
    ("xgboost", 3, {"num_parallel_tree": 2, "subsample": 0.7}),
    ("xgboost", 0, {"objective": "count:poisson"}),
    ("xgboost", 0, {"objective": "reg:absoluteerror"}),
    ("catboost", 2, {"depth": 10, "iterations": 5}),
    ("catboost", 2, {"nan_mode": "Max", "one_hot_max_size": 2}),
    ("catboost", 2, {"loss_function": "MultiClass"}),
    ("catboost", 2, {"ignored_features": [0, 3]}),
    ("catboost", 3, {"loss_function": "MultiClassOneVsAll"}),
    ("catboost", 0, {"one_hot_max_size": 255, "loss_function": "MAE"}),
]


@pytest.mark.parametrize(("name", "classes", "settings"), PLAIN, ids=str)
def test_the_loops_give_the_librarys_outputs_alone_and_in_any_batch(name, classes, settings):
    model = model_of(name, classes, **settings)
    rows = hard_rows(model)
    assert model.trees
    ours, precision = model.outputs(rows), 5e-6 if name == "xgboost" else 1e-12
    np.testing.assert_allclose(ours, model.library_outputs(rows), rtol=precision, atol=precision)
    for size in (1, loops.MANY_ROWS - 1, loops.MANY_ROWS):
        parts = [model.trees.predict(rows.values[at : at + size]) for at in range(0, 600, size)]
        assert (np.vstack(parts)[:600] == ours[:600]).all()
    assert (model.trees.predict(np.tile(rows.values, (3, 1)))[-len(ours) :] == ours).all()
    assert (model.trees.predict(np.asfortranarray(rows.values)) == ours).all()


def test_those_models_use_every_loop():
    models = (model_of(name, classes, **settings) for name, classes, settings in PLAIN[:11])
    used = {loop for model in models for loop in model.trees.trees["loop"].tolist()}
    assert used == {loops.BY_ROW, loops.BY_SPLIT, loops.BY_LEVEL}


@pytest.mark.parametrize(
    ("name", "classes", "settings"),
    [
        ("lightgbm", 0, {"linear_tree": True}),
        ("lightgbm", 0, {"zero_as_missing": True}),
        ("lightgbm", 0, {"reg_sqrt": True}),
        ("lightgbm", 2, {"objective": "poisson", "margins": True}),
        ("xgboost", 3, {"multi_strategy": "multi_output_tree", "max_cat_to_onehot": 999}),
        ("catboost", 2, {"grow_policy": "Depthwise"}),
        ("catboost", 2, {"max_ctr_complexity": 3, "iterations": 300, "depth": 4}),
    ],
    ids=str,
)
def test_a_model_with_other_parts_is_left_to_its_library(name, classes, settings, monkeypatch):
    if "multi_strategy" in settings:
        monkeypatch.setattr(sys.modules[__name__], "CATEGORIES", [])
    model = model_of(name, classes, **settings)
    assert model.trees is None
    assert np.isfinite(model.outputs(FeatureMatrix(table(5)[0], CATEGORIES))).all()


def test_an_ensemble_is_its_models_weighted_mean_and_pickles_without_its_arrays():
    models = [model_of(name, 2) for name in FITS] + [
        model_of("catboost", 2, grow_policy="Depthwise")
    ]
    models[0] = Model(models[0].learner, models[0].fitted, (1, 0))
    ensemble = Ensemble(models, [1, 2, 3, 4], Labels((0, 1), 1))
    size, rows = len(pickle.dumps(ensemble)), FeatureMatrix(table(5)[0], CATEGORIES)
    mean = np.average([one.library_outputs(rows) for one in models], 0, [1, 2, 3, 4])
    np.testing.assert_allclose(ensemble.outputs(rows), mean, atol=1e-6)
    assert len(pickle.dumps(ensemble)) < 1.01 * size


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize("kind", ["s", "t", "dr", "lift"])
def test_effects_by_the_loops_are_those_by_the_library(name, kind):
    X, score = table(0)
    with_actions = np.hstack([X, np.eye(3)[target(score, 3)]])
    parts = {
        "s": lambda: [model_of(name, 2, with_actions)],
        "t": lambda: [model_of(name, 2, learning_rate=rate) for rate in (0.1, 0.2, 0.3)],
        "dr": lambda: [model_of(name, 0, learning_rate=rate) for rate in (0.1, 0.2)],
        "lift": lambda: [model_of(name, 2)],
    }[kind]()
    model = Model(EffectLearner, EffectModel(kind, parts, 3, [[0.5], [-2.0]]), ())
    rows = FeatureMatrix(table(5)[0], CATEGORIES)
    assert model.trees
    theirs = model.library_outputs(rows)
    assert np.ptp(theirs) > 0.01
    np.testing.assert_allclose(model.outputs(rows), theirs, atol=1e-5)


@pytest.mark.parametrize("has_cache", [True, False])
def test_an_installation_that_cannot_be_written_compiles(tmp_path, has_cache):
    """A file stands where each cache folder would be, which stops even the root user."""
    shutil.copy(Path(bottomline.__file__).with_name("compiling.py"), tmp_path)
    (tmp_path / "__pycache__").touch()
    (tmp_path / "home").mkdir() if has_cache else (tmp_path / "home").touch()
    (tmp_path / "loop.py").write_text(
        "from compiling import compiled\n@compiled\ndef twice(x):\n    return 2 * x\n"
        "print([twice(21), len(twice.stats.cache_hits)])"
    )
    home = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "home"))
    env = {name: one for name, one in os.environ.items() if name != "NUMBA_CACHE_DIR"} | home
    command = [sys.executable, "-c", "import loop"]
    runs = [json.loads(subprocess.check_output(command, cwd=tmp_path, env=env)) for _ in range(2)]
    assert runs == [[42, 0], [42, int(has_cache)]]
