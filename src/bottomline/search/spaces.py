"""The space that hyperopt searches, and the learner and settings that a point in it means."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from hyperopt import Domain, hp, pyll, space_eval
from hyperopt.exceptions import DuplicateLabel

from bottomline.errors import InputError, hint
from bottomline.models.learners import (
    BOOSTERS,
    BUILT_IN,
    FIRST_FOR_NUMBERS,
    Learner,
    built_in,
    learner_for,
)
from bottomline.models.learners.effects import EffectLearner, effect_learners
from bottomline.models.learners.layout import CLASS_WEIGHTS, PER_COLUMN

# hyperopt's raw values by label. For a choice that is an index, not the option.
Point = dict[str, Any]

MODEL = "model"
QUANTISED = {"quniform", "qloguniform", "qnormal", "qlognormal"}


class Candidate(NamedTuple):
    """A learner with the settings to try."""

    learner: Learner
    params: dict[str, Any]

    @property
    def reported(self) -> dict[str, Any]:
        """The settings as they are reported, with a built-in learner's name."""
        return {MODEL: self.learner.name, **self.params} if self.learner.built_in else self.params


class Space:
    """One or more learners, each with its own space. Which learner is part of the search."""

    def __init__(self, learners: Sequence[Learner], spaces: Sequence[Any]) -> None:
        self.learners, self._given = list(learners), list(spaces)
        several = len(learners) > 1
        prefixes = [f"{learner.name}." if several else "" for learner in learners]
        self.branches = []
        for learner, space, prefix in zip(learners, spaces, prefixes, strict=True):
            branch = _graph(learner.default_space() if space is None else space, prefix)
            _check_names(branch, learner)
            # In a tuple, as hyperopt fails on a graph of one node, which an empty space is.
            self.branches.append(pyll.as_apply((branch,)))
        whole = hp.choice(MODEL, self.branches) if several else self.branches[0]
        try:
            self.domain = Domain(None, whole)
        except DuplicateLabel as error:
            raise InputError(
                f"Two hp expressions share the label {str(error)!r}. Give each its own."
            ) from error
        self.domains = [Domain(None, branch) for branch in self.branches]
        self.portfolios = [
            [
                self.point({prefixes[place] + name: [value] for name, value in row.items()}, place)
                for row in learner.portfolio_points
                if learner.built_in and spaces[place] is None
            ]
            for place, learner in enumerate(learners)
        ]

    def only(self, learners: Sequence[Learner]) -> "Space":
        """Return the space of some of the learners."""
        return Space(learners, [self._given[self.learners.index(one)] for one in learners])

    def point(self, values: Mapping[str, Sequence[Any]], learner: int | None = None) -> Point:
        """Make a point of hyperopt's lists of values, which may be those of one learner alone."""
        point = {label: self.snap(label, found[0]) for label, found in values.items() if found}
        return point if learner is None or len(self.learners) == 1 else {MODEL: learner} | point

    def learner_index(self, point: Point) -> int:
        """Return the place in ``learners`` of the one that a point is for."""
        return int(point[MODEL]) if len(self.learners) > 1 else 0

    def decode(self, point: Point) -> Candidate:
        """Return the learner and the settings that a point stands for."""
        index = self.learner_index(point)
        learner, (settings,) = self.learners[index], space_eval(self.branches[index], point)
        return Candidate(learner, learner.coerce_params(_flat(settings, learner)))

    def contains(self, label: str, value: Any) -> bool:
        """Say whether a raw value is within its bounds, as far as hyperopt itself keeps to them."""
        node = self.domain.params[label]
        arguments = _constants(node)
        low, high = _bounds(node)
        if node.name == "randint":
            low, high = (0, low) if "high" not in arguments else (low, high)
            return bool(low <= value < high)
        slack = arguments.get("q", 0) / 2 + 1e-9 * abs(value)
        return bool(low - slack <= value <= high + slack)

    def snap(self, label: str, value: Any) -> Any:
        """Keep a quantised value within its bounds, and rid it of rounding noise."""
        node = self.domain.params[label]
        arguments = _constants(node)
        if node.name not in QUANTISED or "q" not in arguments:
            return int(value) if node.name in ("randint", "categorical") else float(value)
        step = arguments["q"]
        if {"low", "high"} <= arguments.keys():
            low, high = _bounds(node)
            first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
            if first <= last:
                low, high = first * step, last * step
            value = min(max(value, low), high)
        return float(f"{value:.12g}")


def space_for(
    estimator: Any,
    param_distributions: Any,
    models: Any,
    *,
    numeric: bool = False,
    effects: bool = False,
) -> Space:
    """Make the space that ``BayesSearchCV``'s arguments of these names describe."""
    if estimator is not None:
        if effects:
            raise InputError(
                "Only built-in `models` can learn from `treatment`. Remove `estimator`."
            )
        if models is not None:
            raise InputError("Give either an `estimator` or the built-in `models`, not both.")
        return Space([learner_for(estimator, numeric=numeric)], [param_distributions])
    if isinstance(param_distributions, Mapping) and MODEL in param_distributions:
        # This is how ``best_params_`` names its learner.
        param_distributions = dict(param_distributions)
        models = [param_distributions.pop(MODEL)]
        if effects:
            return Space([EffectLearner(models[0], numeric=numeric)], [param_distributions])
    by_model = isinstance(param_distributions, Mapping) and BUILT_IN.keys() & param_distributions
    if models is None:
        # One space for all is a space of boosters' settings.
        models = list(BUILT_IN if by_model or param_distributions is None else BOOSTERS)
    names = [models] if isinstance(models, str) else models
    if not names:
        raise InputError(f"`models` is empty. Name some of {', '.join(BUILT_IN)}.")
    first = [name for name in FIRST_FOR_NUMBERS if numeric and name in names]
    learners = [built_in(name, numeric=numeric) for name in dict.fromkeys([*first, *names])]
    for name in param_distributions if by_model else ():
        if built_in(name).name not in names:
            raise InputError(
                f"There is a space for {name!r}, which is not in `models`. Add it there, or "
                "remove its space."
            )
    spaces = param_distributions if by_model else dict.fromkeys(names, param_distributions)
    if effects:
        wrapped = effect_learners(names, numeric=numeric)
        return Space(wrapped, [spaces.get(learner.base.name) for learner in wrapped])
    return Space(learners, [spaces.get(learner.name) for learner in learners])


def _graph(space: Any, prefix: str) -> pyll.Apply:
    """Copy a user's space into a hyperopt graph, with ``prefix`` before each label."""
    if isinstance(space, Mapping):
        # hyperopt would turn a constant list into a tuple.
        space = {name: v if _varies(v) else pyll.Literal(v) for name, v in space.items()}
    elif not isinstance(space, pyll.Apply):
        raise InputError(
            f"A space maps settings to hp expressions or constants, but this one is {space!r}."
        )
    copies: dict[pyll.Apply, pyll.Apply] = {}
    for node in pyll.dfs(graph := pyll.as_apply(space)):
        copies[node] = _corrected(node.clone_from_inputs([*map(copies.get, node.inputs())]), prefix)
    return copies[graph]


def _corrected(node: pyll.Apply, prefix: str) -> pyll.Apply:
    if node.name == "hyperopt_param":
        return pyll.scope.hyperopt_param(prefix + node.pos_args[0].obj, *node.pos_args[1:])
    if node.name == "randint":  # TPE fails on bounds that were given by keyword.
        named = dict(node.named_args)
        bounds = [named[key] for key in ("low", "high", "upper") if key in named]
        return pyll.scope.randint(*node.pos_args, *bounds)
    is_whole = node.name == "float" and _steps_by_whole_numbers(node.pos_args[0])
    return pyll.scope.int(*node.pos_args) if is_whole else node


def _varies(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(map(_varies, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_varies, value))
    return isinstance(value, pyll.Apply)


def _constants(node: pyll.Apply) -> dict[str, Any]:
    return {name: arg.obj for name, arg in node.arg.items() if isinstance(arg, pyll.Literal)}


def _bounds(node: pyll.Apply) -> tuple[float, float]:
    """Return a distribution's ``low`` and ``high`` as values, and not as their logarithms."""
    arguments = _constants(node)
    low, high = arguments.get("low", -math.inf), arguments.get("high", math.inf)
    return (math.exp(low), math.exp(high)) if "log" in node.name else (low, high)


def _steps_by_whole_numbers(node: pyll.Apply) -> bool:
    if node.name != "hyperopt_param" or node.pos_args[1].name not in QUANTISED:
        return False
    return float(_constants(node.pos_args[1]).get("q", 0.5)).is_integer()


def _is_group(name: str, inner: Any, learner: Learner) -> bool:
    """Tell a group of settings, as a nested choice gives, from a setting that is a dict."""
    return all(isinstance(key, str) for key in inner) and (
        name in inner or not (learner.accepts(name) or name in {*PER_COLUMN, *CLASS_WEIGHTS})
    )


def _flat(settings: Mapping[str, Any], learner: Learner) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, Mapping) and _is_group(name, value, learner):
            flat |= _flat(value, learner)
        else:
            is_number = isinstance(value, np.generic | np.ndarray) and value.ndim == 0
            flat[name] = value.item() if is_number else value
    return flat


def _options(node: pyll.Apply) -> Iterator[pyll.Apply]:
    if node.name == "switch":
        for option in node.pos_args[1:]:
            yield from _options(option)
    elif isinstance(node, pyll.Literal) and isinstance(node.obj, dict):
        yield pyll.as_apply(node.obj)
    else:
        yield node


def _check_names(space: pyll.Apply, learner: Learner) -> None:
    """Stop on a setting that the learner does not have, in any branch of the space."""
    for settings in _options(space):
        for name, value in settings.named_args:
            for option in _options(value):
                if option.name == "dict" and _is_group(name, dict(option.named_args), learner):
                    _check_names(option, learner)
                elif not learner.accepts(name):
                    advice = hint(name, learner.setting_names())
                    raise InputError(f"{learner.title} has no setting {name!r}. {advice}")
