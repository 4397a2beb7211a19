"""A search's arguments and trials, in a form that JSON holds and a report can show."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from hyperopt.pyll import Apply, Literal

from bottomline.data.frames import finite
from bottomline.objectives import Objective
from bottomline.objectives.registry import describe_objective
from bottomline.search.spaces import MODEL
from bottomline.search.trials import State

MAX_ERRORS_SHOWN = 5


def summarize_trials(trials: pd.DataFrame, estimator: Any) -> dict[str, Any]:
    """Sum up the ``cv_results_`` of a search of this estimator, or of built-in learners."""
    learner = trials[f"param_{MODEL}"] if estimator is None else type(estimator).__name__
    trials = trials.assign(learner=learner)
    in_order, best = trials.sort_values("trial"), trials.iloc[0]
    failed = trials.loc[trials["state"] == State.FAILED, ["learner", "error"]].value_counts()
    return {
        **_counts(trials),
        "blended": int((trials["weight"] > 0).sum()),
        "best_learner": best["learner"],
        "best_params": to_jsonable(best["params"]),
        "optimistic_score": finite(best["score"]),
        "repriced": False,
        "learners": [
            {"name": name, **_counts(own), "share": float(own["weight"].sum())}
            | {"best_score": finite(own["score"].iloc[0])}
            for name, own in trials.groupby("learner", sort=False)
        ],
        "errors": [
            {"learner": name, "error": error, "trials": int(count)}
            for (name, error), count in failed.head(MAX_ERRORS_SHOWN).items()
        ],
        "progress": [
            {"trial": one.trial, "learner": one.learner, "seconds": seconds, "score": one.score}
            for one, seconds in zip(in_order.itertuples(), in_order["time"].cumsum(), strict=True)
            if np.isfinite(one.loss)
        ],
    }


def _counts(trials: pd.DataFrame) -> dict[str, Any]:
    ended = {state.value: int((trials["state"] == state).sum()) for state in State}
    return {"trials": len(trials), **ended, "seconds": float(trials["time"].sum())}


def to_jsonable(value: Any) -> Any:
    """Keep numbers, text and containers of them, and describe anything else."""
    match value:
        case np.generic() | np.ndarray():
            return to_jsonable(value.tolist())
        case None | bool() | int() | str():
            return value
        case float() if math.isfinite(value):
            return value
        case Mapping():
            return {str(key): to_jsonable(one) for key, one in value.items()}
        case list() | tuple():
            return [*map(to_jsonable, value)]
        case Objective():
            own = {name: one for name, one in vars(value).items() if not name.startswith("_")}
            return to_jsonable(describe_objective(value) or {"type": type(value), "arguments": own})
        case Apply():
            return _expression(value)
    if inspect.isroutine(value) or inspect.isclass(value):
        return f"{value.__module__}.{value.__qualname__}"
    # A table's own text would show its rows.
    return type(value).__name__ if hasattr(value, "shape") else " ".join(repr(value).split())


def _expression(node: Apply) -> str:
    if isinstance(node, Literal):
        return str(to_jsonable(node.obj))
    if node.name in ("float", "hyperopt_param"):
        return _expression(node.pos_args[-1])
    named = [f"{name}={_expression(one)}" for name, one in node.named_args]
    return f"{node.name}({', '.join([*map(_expression, node.pos_args), *named])})"
