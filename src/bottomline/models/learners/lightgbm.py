"""The adapter for LightGBM."""

import math
import re
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any, ClassVar

import lightgbm
import numpy as np
from hyperopt import hp

from bottomline.models.learners.base import log_uniform, portfolio
from bottomline.models.learners.booster import Booster
from bottomline.models.learners.rows import FoldRows, TrainingSet, as_matrix, category_places
from bottomline.models.trees.arrays import Trees
from bottomline.models.trees.reading import lightgbm_nodes

# The objectives whose outputs are probabilities, in each of their spellings.
PROBABILITY_OBJECTIVES = {"binary", "cross_entropy", "xentropy", "multiclass", "softmax"}
PROBABILITY_OBJECTIVES |= {"multiclassova", "multiclass_ova", "ova", "ovr"}
SEARCHED = "learning_rate num_leaves min_child_samples subsample colsample_bytree reg_lambda "
SEARCHED += "max_cat_to_onehot"
BAGGING = {"subsample", "pos_bagging_fraction", "neg_bagging_fraction"}
# LightGBM documents its aliases, but has no public function that lists them. Each group starts with
# the spelling that is used here. Those for its command line and for clusters are left out.
ALIASES = """
n_estimators num_iterations num_iteration n_iter num_tree num_trees num_round num_rounds nrounds
num_boost_round max_iter; learning_rate eta shrinkage_rate; boosting_type boosting boost;
early_stopping_rounds early_stopping_round early_stopping n_iter_no_change; max_bin max_bins;
num_leaves num_leaf max_leaves max_leaf max_leaf_nodes; min_split_gain min_gain_to_split;
min_child_samples min_data_in_leaf min_data_per_leaf min_data min_samples_leaf;
min_child_weight min_sum_hessian_in_leaf min_sum_hessian_per_leaf min_sum_hessian min_hessian;
reg_alpha lambda_l1 l1_regularization; reg_lambda lambda_l2 lambda l2_regularization;
max_delta_step max_tree_output max_leaf_output; subsample bagging_fraction bagging sub_row;
pos_bagging_fraction pos_bagging pos_sub_row pos_subsample; subsample_freq bagging_freq;
neg_bagging_fraction neg_bagging neg_sub_row neg_subsample; bagging_seed bagging_fraction_seed;
colsample_bytree feature_fraction sub_feature; extra_trees extra_tree; linear_tree linear_trees;
feature_fraction_bynode colsample_bynode sub_feature_bynode; drop_rate rate_drop; top_k topk;
monotone_constraints monotone_constraint monotonic_cst mc; num_class num_classes;
monotone_constraints_method monotone_constraining_method mc_method; device_type device;
monotone_penalty monotone_splits_penalty ms_penalty mc_penalty; data_random_seed data_seed;
feature_contri feature_contrib feature_penalty fc fp; random_state seed random_seed;
categorical_feature categorical_features categorical_column cat_feature cat_column;
objective objective_type app application loss; metric metrics metric_types eval_metric;
is_unbalance unbalance unbalanced_sets; subsample_for_bin bin_construct_sample_cnt;
n_jobs num_threads num_thread nthread nthreads; tree_learner tree tree_type tree_learner_type;
forcedsplits_filename forced_splits_filename forced_splits_file forced_splits fs;
is_enable_sparse is_sparse enable_sparse sparse; enable_bundle is_enable_bundle bundle;
histogram_pool_size hist_pool_size; verbosity verbose; metric_freq output_freq;
is_provide_training_metric training_metric is_training_metric train_metric
"""


class LightGBM(Booster):
    """LightGBM, stored in its text format."""

    name = library = "lightgbm"
    suffix = ".txt"
    classifier_class, regressor_class = lightgbm.LGBMClassifier, lightgbm.LGBMRegressor
    category_setting = "categorical_feature"
    built_in_settings: ClassVar[Mapping[str, Any]] = {"force_col_wise": True}
    # A number says more of a category than a label does, so a few rows of one are enough.
    numeric_settings: ClassVar[Mapping[str, Any]] = {
        "min_data_per_group": 20,
        "cat_smooth": 5,
        "cat_l2": 2,
    }
    synonyms: ClassVar[Mapping[str, str]] = {
        alias: group.split()[0] for group in ALIASES.split(";") for alias in group.split()
    }
    binned_settings = (
        *("num_leaves", "min_child_samples", "min_child_weight", "min_split_gain", "reg_alpha"),
        *("subsample_freq", "colsample_bytree", "feature_fraction_bynode", "extra_trees"),
        *("max_cat_to_onehot", "cat_smooth", "cat_l2", "min_data_per_group", "path_smooth"),
    )
    numeric_portfolio = portfolio(
        SEARCHED, (0.09, 40, 10, 1, 0.7, 5, 4), (0.05, 8, 20, 0.8, 0.5, 5, 4)
    )
    portfolio = portfolio(SEARCHED, (0.1, 8, 5, 1, 0.5, 10, 1024), (0.06, 16, 30, 0.8, 0.4, 10, 4))
    inputs = staticmethod(as_matrix)

    def space(self) -> dict[str, Any]:
        """Return the booster's default space."""
        return {
            "learning_rate": log_uniform("learning_rate", 0.03 if self.is_numeric else 0.05, 0.2),
            "num_leaves": hp.qloguniform("num_leaves", 1.3, 4.6 if self.is_numeric else 4, 1),
            "min_child_samples": hp.qloguniform("min_child_samples", 1.6, 4.6, 1),
            "subsample": hp.uniform("subsample", 0.6, 1),
            "colsample_bytree": hp.uniform("colsample_bytree", 0.4, 1),
            "reg_lambda": log_uniform("reg_lambda", 0.1, 50),
            "max_cat_to_onehot": hp.qloguniform("max_cat_to_onehot", 1, 7.5, 1),
        }

    def setting_names(self) -> Collection[str]:
        """Return the names of all settings, as LightGBM itself ignores a misspelt one."""
        return [*super().setting_names(), *_recorded_settings()]

    def complete(self, settings: dict[str, Any], categories: list[int]) -> dict[str, Any]:
        """Turn logging off, and set ``subsample_freq``, without which ``subsample`` is ignored."""
        samples_by_gradient = "goss" in map(settings.get, ("boosting_type", "data_sample_strategy"))
        bags = not BAGGING.isdisjoint(settings) and not samples_by_gradient
        if settings.get("metric") in ("logloss", "error"):  # As LightGBM's ``fit`` spells them.
            settings["metric"] = f"binary_{settings['metric']}"
        return {"verbosity": -1} | ({"subsample_freq": 1} if bags else {}) | settings

    def fit_stopping_early(
        self, estimator: Any, train: TrainingSet, validation: TrainingSet
    ) -> int:
        """Fit, and return the number of rounds that was best on the validation rows."""
        target, held_out = train.target, validation.target
        if not self.is_numeric:
            # LightGBM numbers the training labels from 0, but reads ``eval_y`` as it comes.
            classes, target = np.unique(target, return_inverse=True)
            held_out = np.searchsorted(classes, held_out)
            if isinstance(by_label := estimator.class_weight, Mapping):
                by_code = {code: by_label.get(label, 1) for code, label in enumerate(classes)}
                estimator.set_params(class_weight=by_code)
        estimator.fit(
            train.features,
            target,
            sample_weight=train.weights,
            eval_X=validation.features,
            eval_y=held_out,
            eval_sample_weight=None if validation.weights is None else [validation.weights],
        )
        return int(estimator.best_iteration_ or estimator.n_estimators_)

    def bin(self, rows: FoldRows, max_bin: int | None) -> Any:
        """Return a fold's training and validation rows as LightGBM's datasets."""
        # The filter would drop columns by the first trial's leaf size, and later trials need them.
        settings = {"feature_pre_filter": False, "verbosity": -1, "n_jobs": 1}
        settings |= {"data_random_seed": 1, "max_bin": 255 if max_bin is None else max_bin}
        sets: list[lightgbm.Dataset] = []
        for positions in rows.fold:
            matrix, target, weights, _ = rows.sample.take_matrix(positions)
            unbinned = lightgbm.Dataset(
                matrix,
                target,
                reference=sets[0] if sets else None,
                weight=weights,
                categorical_feature=category_places(rows.sample.features),
                params=settings,
            )
            sets.append(unbinned.construct())
        return settings, *sets

    def train_binned(self, settings: dict[str, Any], binned: Any, classes: int) -> tuple[Any, int]:
        """Return the trees up to the best round, and their number."""
        of_bins, train, validation = binned
        watched = [validation] if "early_stopping_rounds" in settings else []
        several = {"objective": "multiclass", "num_class": classes} if classes > 2 else {}
        trees = lightgbm.train(
            {"objective": "binary" if classes else "l2", **several, **of_bins, **settings},
            train,
            valid_sets=watched,
        )
        return trees, trees.current_iteration()

    def cost_per_round(self, settings: Mapping[str, Any]) -> float:
        """Return the cost of one round."""
        depth, limit = math.log2(settings.get("num_leaves") or 31), settings.get("max_depth") or -1
        return 1.5 * (min(depth, limit) if limit > 0 else depth)

    def classes_of(self, estimator: Any) -> list[Any]:
        """Return none, as LightGBM sorts the labels, and ``fit_stopping_early`` renames them."""
        return []

    def pandas_categories(self, estimator: Any) -> dict[int, list[Any]]:
        """Return the places of the columns that were pandas categories when it was fitted."""
        booster = getattr(estimator, "booster_", None)
        if booster is None or not booster.pandas_categorical:
            return {}
        # The key is the second in a model that has been copied or unpickled.
        places = booster.params.get(
            "categorical_column", booster.params.get(self.category_setting, ())
        )
        return {place: [] for place in places}

    def gives_margins(self, estimator: Any) -> bool:
        """Say whether the outputs are scores, as they are for a function of the user's own."""
        return callable(estimator.objective_) or estimator.objective_ not in PROBABILITY_OBJECTIVES

    def native(self, estimator: Any) -> Any:
        """Return the trees up to the best round."""
        return self.load(self.dump(estimator.booster_))

    @staticmethod
    def trees(fitted: Any) -> Trees | None:
        """Return the trees, unless they are linear or take zero for a missing value."""
        nodes = lightgbm_nodes(fitted.model_to_string())
        return Trees.of(nodes) if nodes else None

    @staticmethod
    def predict(fitted: Any, inputs: Any) -> Any:
        """Return each class's probability. For two classes, only the second's will do."""
        return fitted.predict(inputs, num_threads=1)

    @staticmethod
    def dump(fitted: Any) -> bytes:
        """Return the contents of the model's file."""
        return bytes(fitted.model_to_string(), "utf-8")

    @staticmethod
    def load(contents: bytes) -> Any:
        """Make a model from the contents of its file."""
        return lightgbm.Booster(model_str=contents.decode())


@cache
def _recorded_settings() -> list[str]:
    """Return the settings of the installed version, which it lists in every model's file."""
    quiet = {"verbosity": -1, "num_threads": 1}
    empty = lightgbm.Booster(quiet, lightgbm.Dataset(np.zeros((2, 1)), [0, 1], params=quiet))
    return re.findall(r"^\[(\w+):", empty.model_to_string(), re.MULTILINE)
