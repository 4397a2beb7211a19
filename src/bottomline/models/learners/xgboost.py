"""The adapter for XGBoost."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xgboost
from hyperopt import hp
from xgboost.callback import EarlyStopping

from bottomline.data.frames import Positions
from bottomline.data.splitting import subsample
from bottomline.models.learners.base import Model, log_uniform, portfolio
from bottomline.models.learners.booster import Booster
from bottomline.models.learners.rows import FoldRows, TrainingSet, as_matrix, category_places
from bottomline.models.trees.arrays import Trees
from bottomline.models.trees.reading import xgboost_nodes

# Finding the cuts is most of the time that binning takes. LightGBM and CatBoost sample as many.
ROWS_FOR_CUTS = 200_000
RAW = "binary:logitraw"
PROBABILITY_OBJECTIVES = ("binary:logistic", "reg:logistic", "multi:softprob", "multi:softmax")


class XGBoost(Booster):
    """XGBoost, stored in its binary JSON format."""

    name = library = "xgboost"
    suffix = ".ubj"
    takes_new_categories = False
    takes_any_labels = False
    prediction_cost = 0.5
    classifier_class, regressor_class = xgboost.XGBClassifier, xgboost.XGBRegressor
    built_in_settings: ClassVar[Mapping[str, Any]] = {"max_cat_to_onehot": 64}
    numeric_settings: ClassVar[Mapping[str, Any]] = {"max_cat_to_onehot": 8}
    synonyms: ClassVar[Mapping[str, str]] = {
        "eta": "learning_rate",
        "min_split_loss": "gamma",
        "alpha": "reg_alpha",
        "lambda": "reg_lambda",
        "seed": "random_state",
        "nthread": "n_jobs",
    }
    unlisted = ("rate_drop", "skip_drop", "one_drop", "sample_type", "normalize_type", "updater")
    binned_settings = (
        *("min_child_weight", "gamma", "reg_alpha", "max_delta_step", "max_cat_to_onehot"),
        *("colsample_bytree", "colsample_bylevel", "colsample_bynode", "max_leaves", "grow_policy"),
    )
    numeric_portfolio = portfolio(
        "learning_rate max_depth min_child_weight subsample colsample_bytree reg_lambda",
        (0.1, 6, 3, 0.9, 0.6, 5),
        (0.06, 3, 5, 0.7, 0.4, 5),
    )
    portfolio = portfolio(
        "learning_rate max_depth min_child_weight subsample colsample_bynode reg_lambda",
        (0.12, 4, 1, 0.8, 0.4, 5),
        (0.08, 9, 0.5, 0.8, 0.25, 5),
    )
    inputs = staticmethod(as_matrix)

    def space(self) -> dict[str, Any]:
        """Return the booster's default space."""
        columns, low, high = "colsample_bynode", 0.15, 0.8
        if self.is_numeric:
            columns, low, high = "colsample_bytree", 0.3, 1.0
        return {
            "learning_rate": log_uniform("learning_rate", 0.05, 0.2),
            "max_depth": hp.quniform("max_depth", 2, 10, 1),
            "min_child_weight": log_uniform("min_child_weight", 0.2, 20),
            "subsample": hp.uniform("subsample", 0.6, 1),
            columns: hp.uniform(columns, low, high),
            "reg_lambda": log_uniform("reg_lambda", 0.3, 50),
        }

    def complete(self, settings: dict[str, Any], categories: list[int]) -> dict[str, Any]:
        """Let categories in, and give positions of columns in the form that XGBoost reads."""
        if isinstance(groups := settings.get("interaction_constraints"), list):
            by_position = all(isinstance(one, int) for group in groups for one in group)
            settings["interaction_constraints"] = str(groups) if by_position else groups
        return settings | ({"enable_categorical": True} if categories else {})

    def stops_early(self, estimator: Any) -> bool:
        """Say whether an estimator's settings call for validation rows."""
        by_callback = any(isinstance(c, EarlyStopping) for c in estimator.callbacks or [])
        return super().stops_early(estimator) or by_callback

    def without_early_stopping(self, estimator: Any, rounds: int) -> dict[str, Any]:
        """Return the settings that train for exactly this number of ``rounds``."""
        others = [c for c in estimator.callbacks or [] if not isinstance(c, EarlyStopping)]
        return super().without_early_stopping(estimator, rounds) | {"callbacks": others or None}

    def fit(self, estimator: Any, train: TrainingSet, validation: TrainingSet | None) -> int | None:
        """Fit an estimator. The exact method knows no categories, so it splits on their codes."""
        if estimator.tree_method != "exact" or not estimator.enable_categorical:
            return super().fit(estimator, train, validation)
        estimator.enable_categorical = False
        rounds = super().fit(estimator, _coded(train), _coded(validation) if validation else None)
        estimator.enable_categorical = True  # In predicting, it then reads them as their codes.
        return rounds

    def fit_stopping_early(
        self, estimator: Any, train: TrainingSet, validation: TrainingSet
    ) -> int:
        """Fit, and return the number of rounds that was best on the validation rows."""
        estimator.fit(
            train.features,
            train.target,
            sample_weight=train.weights,
            eval_set=[(validation.features, validation.target)],
            sample_weight_eval_set=None if validation.weights is None else [validation.weights],
            verbose=False,
        )
        return int(estimator.best_iteration) + 1

    def bin(self, rows: FoldRows, max_bin: int | None) -> Any:
        """Return a fold's training and validation rows as XGBoost's matrices."""
        categories = category_places(rows.sample.features)
        kinds = ["c" if i in categories else "q" for i in range(rows.sample.features.shape[1])]

        def binned(positions: Positions, like: Any) -> Any:
            matrix, target, weights, _ = rows.sample.take_matrix(positions)
            return xgboost.QuantileDMatrix(
                matrix,
                target,
                weight=weights,
                ref=like,
                feature_types=kinds,
                enable_categorical=True,
                max_bin=max_bin,
                nthread=1,
            )

        train = binned(subsample(ROWS_FOR_CUTS, rows.fold.train, 0), None)
        if len(rows.fold.train) > ROWS_FOR_CUTS:
            train = binned(rows.fold.train, train)
        return train, binned(rows.fold.validation, train)

    def train_binned(self, settings: dict[str, Any], binned: Any, classes: int) -> tuple[Any, int]:
        """Return the trees up to the best round, and their number."""
        train, validation = binned
        most, patience = settings.pop("n_estimators"), settings.pop("early_stopping_rounds", None)
        settings.pop("enable_categorical", None)
        loss: dict[str, Any] = {"objective": "binary:logistic" if classes else "reg:squarederror"}
        loss |= {"objective": "multi:softprob", "num_class": classes} if classes > 2 else {}
        trees = xgboost.train(
            loss | settings,
            train,
            most,
            evals=[(validation, "validation")] if patience else [],
            early_stopping_rounds=patience,
            verbose_eval=False,
        )
        rounds = trees.best_iteration + 1 if patience else most
        return trees[:rounds], rounds

    def cost_per_round(self, settings: Mapping[str, Any]) -> float:
        """Return the cost of one round."""
        return float(settings.get("max_depth") or 6)

    def pandas_categories(self, estimator: Any) -> dict[int, list[Any]]:
        """Return the categories of each column that was a pandas category when it was fitted."""
        if not hasattr(estimator, "feature_names_in_"):
            return {}
        booster = estimator.get_booster()
        places = [place for place, kind in enumerate(booster.feature_types or []) if kind == "c"]
        saved = booster.get_categories(export_to_arrow=True)
        # A model that was fitted before XGBoost 3.1 has none.
        return {at: [] if saved.empty() else saved.to_arrow()[at][1].to_pylist() for at in places}

    def gives_margins(self, estimator: Any) -> bool:
        """Say whether ``predict_proba`` gives scores. A user's function gets probabilities."""
        if estimator.objective != RAW:
            is_own = callable(estimator.objective)
            return not is_own and estimator.objective not in PROBABILITY_OBJECTIVES
        # Only later versions of XGBoost turn these margins into probabilities.
        row = np.zeros((1, estimator.n_features_in_))
        given = estimator.predict_proba(row, validate_features=False)[:, 1]
        margin = estimator.predict(row, output_margin=True, validate_features=False)
        return np.allclose(given, margin)

    def to_model(self, estimator: Any, sample: TrainingSet) -> Model:
        """Keep a model. For ``binary:logitraw``, the native one gives margins in any version."""
        model = super().to_model(estimator, sample)
        is_raw = model.learner is XGBoost and estimator.objective == RAW
        return replace(model, margins=True) if is_raw else model

    def native(self, estimator: Any) -> Any:
        """Return the trees up to the best round. The file holds no marker for missing values."""
        standard = estimator.objective in ("binary:logistic", RAW, "multi:softprob")
        standard |= self.is_numeric and str(estimator.objective).startswith(("reg:", "count:"))
        if not standard or estimator.booster == "gblinear" or not np.isnan(estimator.missing):
            return None
        booster = estimator.get_booster()
        return booster[: booster.best_iteration + 1] if booster.attr("best_iteration") else booster

    @staticmethod
    def trees(fitted: Any) -> Trees | None:
        """Return the trees. The intercepts are what XGBoost adds to them for an empty row."""
        if (nodes := xgboost_nodes(json.loads(fitted.save_raw("json")))) is None:
            return None
        trees, row = Trees.of(nodes), np.full((1, fitted.num_features()), np.nan)
        margins = fitted.inplace_predict(row, predict_type="margin", validate_features=False)
        return replace(trees, starts=np.ravel(margins - trees.without_links().predict(row)))

    @staticmethod
    def predict(fitted: Any, inputs: Any) -> Any:
        """Return each class's probability. For two classes, only the second's will do."""
        return fitted.inplace_predict(inputs, validate_features=False)

    @staticmethod
    def dump(fitted: Any) -> bytes:
        """Return the contents of the model's file."""
        return bytes(fitted.save_raw("ubj"))

    @staticmethod
    def load(contents: bytes) -> Any:
        """Make a model from the contents of its file."""
        return xgboost.Booster({"nthread": 1}, model_file=bytearray(contents))


def _coded(sample: TrainingSet) -> TrainingSet:
    if not isinstance(sample.features, pd.DataFrame):
        return sample
    categories = sample.features.select_dtypes("category")
    features = sample.features.copy(deep=False)
    for name in categories:
        features[name] = categories[name].cat.codes
    return sample._replace(features=features)
