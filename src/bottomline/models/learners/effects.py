"""The learners of an experiment's effects, each of which is built from an ordinary learner.

An S-learner has one model of the outcome, with the action as a feature. A T-learner has one for
each action. A DR-learner fits the doubly robust effects themselves. The last model takes each
effect to be in proportion to the outcome, as one relative lift for everyone is.
"""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from io import BytesIO
from typing import Any, Literal, cast

import numpy as np
import pandas as pd
from hyperopt import hp

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Flags, Floats
from bottomline.data.splitting import Fold
from bottomline.errors import InputError
from bottomline.models.doubly_robust import DoublyRobustEffects, effects_of
from bottomline.models.learners import BOOSTERS, BUILT_IN, built_in
from bottomline.models.learners.base import Fitted, Learner, Model, log_uniform, portfolio
from bottomline.models.learners.ridge import Ridge
from bottomline.models.learners.rows import (
    FeatureMatrix,
    FoldRows,
    TrainingSet,
)
from bottomline.models.trees.arrays import Trees

Kind = Literal["s", "t", "dr", "lift"]

# A short search has time for only a few trials, so these come first. They are least alike.
FIRST = ["s_lightgbm", "dr_extra_trees", "lift_lightgbm", "t_lightgbm", "dr_lightgbm"]
FIRST += ["s_catboost", "dr_ridge"]
# A DR-learner's smallest leaf is a share of the rows, which each learner takes by this setting.
LEAF_SETTINGS = {
    "lightgbm": "min_child_samples",
    "xgboost": "min_child_weight",
    "catboost": "reg_lambda",
    "extra_trees": "min_samples_leaf",
}
MIN_LEAF = 5
OUTCOME_PORTFOLIOS = {
    "lightgbm": portfolio(
        "learning_rate num_leaves min_child_samples subsample colsample_bytree reg_lambda "
        "max_cat_to_onehot",
        (0.1, 6, 20, 0.9, 0.8, 8, 4),
    ),
    "xgboost": portfolio(
        "learning_rate max_depth min_child_weight subsample colsample_bynode reg_lambda",
        (0.1, 3, 3, 0.8, 0.6, 10),
    ),
    "catboost": portfolio(
        "learning_rate max_depth reg_lambda colsample_bylevel subsample", (0.12, 5, 3, 0.5, 0.7)
    ),
}


def target_of(dataset: Dataset) -> Any:
    """Return what effects are learned from, as one record for each row."""
    effects, weights = DoublyRobustEffects.of(dataset)
    columns = {"outcome": dataset.outcomes, "action": dataset.treatment.actions}
    columns |= {"effects": effects, "weights": weights}
    if (balance := dataset.treatment.balance) is not None:
        columns["balance"] = balance
    records = np.empty(len(dataset), [(n, one.dtype, one.shape[1:]) for n, one in columns.items()])
    for name, values in columns.items():
        records[name] = values
    return records


@dataclass(frozen=True, eq=False)
class EffectModel:
    """The ``parts`` that a learner of one ``kind`` has fitted, and any ``lifts`` by action."""

    kind: Kind
    parts: list[Model]
    actions: int
    lifts: list[list[float]]

    @property
    def name(self) -> str:
        """The name of its learner."""
        return f"{self.kind}_{self.parts[0].learner.name}"

    def __getstate__(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self)}

    def outcomes(self, features: FeatureMatrix) -> Floats:
        """Return an S- or a T-learner's outcomes, by row, action and class."""
        if self._outcome_trees:
            return self._outcome_trees.predict(features.values)
        return _by_action(self._outputs(features))

    def effects(self, features: FeatureMatrix) -> Floats:
        """Return the effects, by row, later action and class."""
        return self._effects(self._outputs(features))

    @cached_property
    def trees(self) -> Trees | None:
        """Trees that give the effects, if all parts are made of them."""
        return self._joined(self._effects)

    @cached_property
    def _outcome_trees(self) -> Trees | None:
        return self._joined(_by_action)

    def _joined(self, combine: Callable[[list[Floats]], Floats]) -> Trees | None:
        parts = [part.trees for part in self.parts if part.trees]
        if parts and self.kind == "s":
            parts = [*map(parts[0].with_last_columns, np.eye(self.actions))]
        return Trees.joined(parts, combine) if len(parts) >= len(self.parts) else None

    def _outputs(self, features: FeatureMatrix) -> list[Floats]:
        if self.kind != "s":
            return [part.library_outputs(features) for part in self.parts]
        actions = np.arange(self.actions)[:, None].repeat(len(features.values), axis=1)
        by_action = (with_actions(features, one, self.actions) for one in actions)
        return [*map(self.parts[0].library_outputs, by_action)]

    def _effects(self, outputs: list[Floats]) -> Floats:
        if self.kind in ("s", "t"):
            return effects_of(_by_action(outputs))
        joined = np.hstack(outputs)
        if self.kind == "dr":
            return joined.reshape(len(joined), self.actions - 1, -1)
        return joined[:, None, -len(self.lifts[0]) :] * np.array(self.lifts)


def _by_action(outputs: list[Floats]) -> Floats:
    return np.stack(outputs, axis=1)


class EffectLearner(Learner):
    """One kind of effect model on one built-in learner, which it hands each of its parts."""

    name, suffix, library = "effects", ".npz", "lightgbm"
    built_in = True
    inputs = staticmethod(FeatureMatrix.of)

    def __init__(self, name: str, *, numeric: bool) -> None:
        kind, _, base = name.partition("_")
        self.name, self.kind = name, cast("Kind", kind)
        self.base = (
            Ridge() if base == Ridge.name else built_in(base, numeric=numeric or kind == "dr")
        )
        super().__init__(self.base.estimator)
        self.library = self.base.library

    @property
    def portfolio_points(self) -> Sequence[Mapping[str, float]]:
        """The points of the default space that are tried first."""
        if self.kind != "dr":
            return OUTCOME_PORTFOLIOS[self.base.name]
        if self.base.name in BOOSTERS:
            names = "n_estimators learning_rate max_depth subsample leaf_share"
            return portfolio(names, (100, 0.05, 3, 0.6, 0.012))
        if self.base.name in BUILT_IN:
            return portfolio("max_features leaf_share", (0.6, 0.01))
        return self.base.portfolio_points

    def default_space(self) -> dict[str, Any]:
        """Return the space to search if the user gives none.

        Stopping early on such noise would flatter a DR-learner, so its rounds are searched.
        """
        if self.base.name not in BUILT_IN:
            return self.base.default_space()
        if self.kind != "dr":
            return built_in(self.base.name).default_space()
        leaves = {"leaf_share": log_uniform("leaf_share", 0.003, 0.05)}
        if self.base.name not in BOOSTERS:
            return leaves | {"max_features": hp.uniform("max_features", 0.3, 1)}
        return leaves | {
            "n_estimators": hp.qloguniform("n_estimators", 3.4, 5.5, 10),
            "learning_rate": log_uniform("learning_rate", 0.03, 0.08),
            "max_depth": hp.quniform("max_depth", 1, 4, 1),
            "subsample": hp.uniform("subsample", 0.5, 0.9),
        }

    def setting_names(self) -> Collection[str]:
        """Return the names of the valid hyperparameters."""
        return [*self.base.setting_names(), "leaf_share"]

    def coerce_params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return a point of the space with each value in the type that the learner takes."""
        return self.base.coerce_params(params)

    def fit_fold(self, params: Mapping[str, Any], rows: FoldRows, seed: int) -> Fitted:
        """Fit each part on a fold. The learners of one kind share the parts' rows."""
        parts = rows.binned(self.kind, (), lambda: [*self._parts(rows.sample, rows.fold)])
        fits = [self.base.fit_fold(self._settings(params, one), one, seed) for one in parts]
        model = self._model([fit.model for fit in fits], rows.sample, rows.fold.train)
        stops = [fit.rounds for fit in fits if fit.rounds]
        rounds = round(sum(stops) / len(stops)) if stops else None
        return Fitted(model, rounds, sum(fit.cost for fit in fits))

    def refit(
        self, params: Mapping[str, Any], sample: TrainingSet, rounds: int | None, seed: int
    ) -> tuple[Any, Model]:
        """Fit each part on all rows."""
        every, fitted = np.arange(len(sample.target)), []
        for one in self._parts(sample, Fold(every, every)):
            own = one.sample.take(one.fold.train)
            fitted.append(self.base.refit(self._settings(params, one), own, rounds, seed)[1])
        model = self._model(fitted, sample, every)
        return model.fitted, model

    def _parts(self, sample: TrainingSet, fold: Fold) -> Iterator[FoldRows]:
        """Yield the rows that each part learns from."""
        records = sample.target
        outcomes, count = sample._replace(target=records["outcome"].copy()), _actions(sample)
        if "balance" in records.dtype.names:
            outcomes = outcomes._replace(weights=balanced(sample.weights, records["balance"]))
        if self.kind == "s":
            features = with_actions(sample.features, records["action"], count)
            sources = [*sample.layout.sources, *[""] * count]
            layout = replace(sample.layout, sources=sources)
            yield FoldRows(outcomes._replace(features=features, layout=layout), fold)
        elif self.kind == "t":
            for action in range(count):
                yield FoldRows(outcomes, _within(fold, records["action"] == action, outcomes))
        elif self.kind == "lift":
            yield FoldRows(outcomes, fold)
        else:
            for action, place in np.ndindex(records["effects"].shape[1:]):
                target, weights = records["effects"][:, action, place].copy(), _weights(sample)
                own = weights[:, action] / (weights[fold.train, action].mean() or 1) + 1e-6
                yield FoldRows(sample._replace(target=target, weights=own), fold)

    def _settings(self, params: Mapping[str, Any], rows: FoldRows) -> dict[str, Any]:
        settings = dict(params)
        if share := settings.pop("leaf_share", None):
            size = max(round(share * len(rows.fold.train)), MIN_LEAF)
            settings[LEAF_SETTINGS[self.base.name]] = size
        return settings

    def _model(self, parts: list[Model], sample: TrainingSet, rows: Any) -> Model:
        if any(part.learner is Learner for part in parts):
            raise InputError("With `treatment`, a space cannot hold a loss of your own.")
        lifts = []
        if self.kind == "lift":
            effects, weights = sample.target["effects"][rows], _weights(sample)[rows]
            outputs = parts[0].library_outputs(sample.features.take(rows, axis=0))
            outcomes = outputs[:, -effects.shape[2] :]
            products = np.einsum("ra,rac,rc->ac", weights, effects, outcomes)
            lifts = (products / np.maximum(weights.T @ outcomes**2, 1e-300)).tolist()
        return Model(EffectLearner, EffectModel(self.kind, parts, _actions(sample), lifts), ())

    @classmethod
    def name_of(cls, fitted: Any) -> str:
        """Return the name of the learner that fitted a model."""
        return str(fitted.name)

    @staticmethod
    def trees(fitted: Any) -> Trees | None:
        """Return trees that give the effects."""
        return fitted.trees

    @staticmethod
    def predict(fitted: Any, inputs: Any) -> Any:
        """Return the effects, by row, later action and class."""
        return fitted.effects(inputs)

    @staticmethod
    def dump(fitted: Any) -> bytes:
        """Return the contents of the model's file: a description, and then each part's file."""
        learner, file = fitted.parts[0].learner, BytesIO()
        description = {"kind": fitted.kind, "learner": learner.name, "actions": fitted.actions}
        description["lifts"] = fitted.lifts
        description["parts"] = [{"columns": p.columns, "margins": p.margins} for p in fitted.parts]
        files = [json.dumps(description).encode(), *(learner.dump(p.fitted) for p in fitted.parts)]
        np.savez(file, *(np.frombuffer(one, dtype=np.uint8) for one in files))
        return file.getvalue()

    @staticmethod
    def load(contents: bytes) -> Any:
        """Make a model from the contents of its file."""
        first, *files = (one.tobytes() for one in np.load(BytesIO(contents)).values())
        saved = json.loads(first)
        learner = Ridge if saved["learner"] == Ridge.name else BUILT_IN[saved["learner"]]
        parts = [
            Model(learner, learner.load(file), tuple(part["columns"]), part["margins"])
            for part, file in zip(saved["parts"], files, strict=True)
        ]
        return EffectModel(saved["kind"], parts, saved["actions"], saved["lifts"])


def effect_learners(names: Sequence[str], *, numeric: bool) -> list[EffectLearner]:
    """Return the effect models that are searched on these built-in learners."""
    boosters = [name for name in names if name in BOOSTERS]
    every = [f"{kind}_{name}" for kind in ("s", "t") for name in boosters]
    every += [f"dr_{name}" for name in (*names, Ridge.name)]
    every += [f"lift_{name}" for name in sorted(boosters, key=lambda one: one != "lightgbm")[:1]]
    ordered = dict.fromkeys([*(name for name in FIRST if name in every), *every])
    return [EffectLearner(name, numeric=numeric) for name in ordered]


def with_actions(features: Any, actions: Any, count: int) -> Any:
    """Return prepared columns with one more for each action, which marks its rows."""
    marks = np.eye(count)[actions]
    if isinstance(features, FeatureMatrix):
        return FeatureMatrix(np.hstack([features.values, marks]), features.categories)
    if not isinstance(features, pd.DataFrame):
        return np.hstack([features, marks])
    both = pd.concat([features, pd.DataFrame(marks, features.index)], axis="columns")
    return both.set_axis([f"column_{place}" for place in range(both.shape[1])], axis="columns")


def balanced(weights: Floats | None, balance: Floats | None) -> Floats | None:
    """Return the weights that a model of the outcome learns with, if the rows have any."""
    return weights if balance is None else balance * (1 if weights is None else weights)


def _actions(sample: TrainingSet) -> int:
    return int(sample.target["effects"].shape[1]) + 1


def _weights(sample: TrainingSet) -> Floats:
    """Return the weights of the doubly robust effects, by row and later action."""
    weights: Floats = sample.target["weights"]
    return weights if sample.weights is None else weights * sample.weights[:, None]


def _within(fold: Fold, own: Flags, sample: TrainingSet) -> Fold:
    """Return a fold's rows of one action or, if those are too few to learn from, all of them."""
    own = own if sample.weights is None else own & (sample.weights > 0)
    train, validation = (rows[own[rows]] for rows in fold)
    is_enough = len(np.unique(sample.target[train])) >= max(sample.classes, 2)
    return Fold(train, validation) if is_enough and len(validation) else fold
