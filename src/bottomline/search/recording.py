"""A search's arguments and settings, in a form that JSON holds and a person can read."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from hyperopt.pyll import Apply, Literal

from bottomline.objectives import Objective
from bottomline.objectives.registry import describe_objective


def plain(value: Any) -> Any:
    """Keep numbers, text and containers of them, and describe anything else."""
    match value:
        case np.generic() | np.ndarray():
            return plain(value.tolist())
        case None | bool() | int() | str():
            return value
        case float() if math.isfinite(value):
            return value
        case Mapping():
            return {str(key): plain(one) for key, one in value.items()}
        case list() | tuple():
            return [*map(plain, value)]
        case Objective():
            own = {name: one for name, one in vars(value).items() if not name.startswith("_")}
            return plain(describe_objective(value) or {"type": type(value), "arguments": own})
        case Apply():
            return _expression(value)
    if inspect.isroutine(value) or inspect.isclass(value):
        return f"{value.__module__}.{value.__qualname__}"
    # A table's own text would show its rows.
    return type(value).__name__ if hasattr(value, "shape") else " ".join(repr(value).split())


def _expression(node: Apply) -> str:
    if isinstance(node, Literal):
        return str(plain(node.obj))
    if node.name in ("float", "hyperopt_param"):
        return _expression(node.pos_args[-1])
    named = [f"{name}={_expression(one)}" for name, one in node.named_args]
    return f"{node.name}({', '.join([*map(_expression, node.pos_args), *named])})"
