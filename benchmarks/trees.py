"""Measure the compiled loops against each library's predictor and ONNX Runtime, on the same trees.

ONNX Runtime needs `onnxruntime`, `onnxmltools` and `skl2onnx`, and is left out without them. It
takes no categories from CatBoost, so the models that it runs get their codes as numbers.
"""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

from benchmarks.measures import run_measures
from benchmarks.one_run import BATCH
from benchmarks.policies import KINDS, case_of
from benchmarks.speed import median_seconds
from benchmarks.tasks import TASKS
from benchmarks.ways import categories_of
from bottomline.models.learners import Model, learner_for
from bottomline.models.learners.rows import FeatureMatrix, as_matrix


def _estimators() -> dict[str, Any]:
    quiet: dict[str, Any] = {"verbose": False, "allow_writing_files": False}
    return {
        "LightGBM, default": LGBMClassifier(verbosity=-1),
        "LightGBM, 400 of depth 6": LGBMClassifier(n_estimators=400, max_depth=6, verbosity=-1),
        "XGBoost, default": XGBClassifier(),
        "XGBoost, 300 of depth 4": XGBClassifier(n_estimators=300, max_depth=4),
        "CatBoost, 500 of depth 6": CatBoostClassifier(500, **quiet),
    }


def _onnx(estimator: Any, matrix: Any) -> Callable[[], Any]:
    """Return a call of ONNX Runtime on a ready float32 array, which gives plain probabilities."""
    import onnxmltools
    import onnxruntime
    from onnxmltools.convert.common.data_types import FloatTensorType

    types = [("features", FloatTensorType([None, matrix.shape[1]]))]
    if isinstance(estimator, CatBoostClassifier):
        with TemporaryDirectory() as folder:
            estimator.save_model(file := f"{folder}/model.onnx", format="onnx")
            model = onnxmltools.utils.load_model(file)
        del model.graph.node[1:], model.graph.output[1:]  # They make a dict of each row.
        model.graph.output.add().name = model.graph.node[0].output[1]
    elif isinstance(estimator, LGBMClassifier):
        model = onnxmltools.convert_lightgbm(estimator, initial_types=types, zipmap=False)
    else:
        model = onnxmltools.convert_xgboost(estimator, initial_types=types)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    given = {"features": matrix.astype(np.float32)}
    return lambda: session.run(None, given)


def _speed_ups(model: Model, rows: FeatureMatrix, *others: Callable[[], Any]) -> list[float]:
    inputs = model.learner.inputs(rows)  # The library gets its rows ready, even as a pool.
    predict = model.learner.predict if model.columns else model.learner.predict_numbers
    assert np.allclose(model.outputs(rows), model.library_outputs(rows), atol=1e-5)
    with threadpool_limits(1):
        ours, *theirs = median_seconds(
            5, lambda: model.outputs(rows), lambda: predict(model.fitted, inputs), *others
        )
    return [1e6 * ours / len(rows.values), *(one / ours for one in theirs)]


def on_numbers(data: Path) -> None:
    """Time usual settings of each booster."""
    runs = {}
    for task in ("taiwan", "fraud", "gmsc"):
        train, test = TASKS[task](data).split(0)
        prepare = categories_of(train.features)
        X, rows = (
            as_matrix(prepare(one.features).apply(lambda c: getattr(c.array, "codes", c)))
            for one in (train, test.repeated(BATCH))
        )
        for name, estimator in _estimators().items():
            learner = learner_for(estimator.fit(X, train.outcomes))
            native = learner.load(learner.dump(learner.native(estimator)))  # type: ignore[attr-defined]
            peers = [_onnx(estimator, rows)] if find_spec("onnxruntime") else []
            model = Model(type(learner), native, (0, 1))
            runs[task, name] = _speed_ups(model, FeatureMatrix(rows, []), *peers)
    _show(runs)


def in_policies(data: Path) -> None:
    """Time the boosters of default policies, with their categories."""
    runs = {}
    with TemporaryDirectory() as folder:
        for task in (*KINDS["classes"], *KINDS["a quantity"]):
            case = case_of(data, task, Path(folder))
            features = case.policy.predictor.features
            matrix = as_matrix(features.transform(case.rows))[np.arange(BATCH) % len(case.rows)]
            for model in {one.learner: one for one in case.policy.blend.models}.values():
                rows = FeatureMatrix(matrix, features.category_places)
                runs[task, model.learner.name] = _speed_ups(model, rows)
    _show(runs)


def _show(runs: dict[Any, list[float]]) -> None:
    table = pd.DataFrame(runs).T
    names = ["ours (us a row)", "the library, times ours", "ONNX Runtime, times ours"]
    print(table.rename(columns=dict(enumerate(names))).round(2).to_string())


if __name__ == "__main__":
    run_measures(__doc__, on_numbers, in_policies)
