"""Spaces written as plain data, such as ``{"max_depth": {"quniform": [2, 8, 1]}}``."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from hyperopt import hp

from bottomline.errors import InputError, hint

# Each distribution's arguments. Those in LOGGED are typed as values and passed on as logarithms.
ARGUMENTS = {
    "randint": ("low", "high"),
    "uniform": ("low", "high"),
    "quniform": ("low", "high", "q"),
    "loguniform": ("low", "high"),
    "qloguniform": ("low", "high", "q"),
    "normal": ("mean", "sigma"),
    "qnormal": ("mean", "sigma", "q"),
    "lognormal": ("median", "sigma"),
    "qlognormal": ("median", "sigma", "q"),
}
LOGGED = {"low", "high", "median"}
DISTRIBUTIONS = ["choice", *ARGUMENTS]


def parse_space(settings: Mapping[str, Any], path: str = "") -> dict[str, Any]:
    """Turn settings as YAML gives them into constants and hp expressions."""
    return {name: _parse(value, f"{path}{name}") for name, value in settings.items()}


def _parse(value: Any, label: str) -> Any:
    if not isinstance(value, Mapping):
        return value
    kinds = [key for key in value if key in DISTRIBUTIONS]
    if not kinds:
        # A dict can be a constant, as class weights are, but those hold no lists.
        for key, inner in value.items():
            if isinstance(inner, list) or hint(key, DISTRIBUTIONS).startswith("Did you mean"):
                raise InputError(f"{label}: {key!r} is no distribution. {hint(key, DISTRIBUTIONS)}")
        return dict(value)
    if len(value) > 1:
        raise InputError(
            f"{label} has the keys {', '.join(map(str, value))}. Give one distribution, with its "
            "arguments under it: {uniform: [0.5, 1]}."
        )
    kind, given = kinds[0], value[kinds[0]]
    if kind == "choice":
        return _choice(given, label)
    arguments = _arguments(kind, given, label)
    if "log" in kind:
        arguments = {key: math.log(x) if key in LOGGED else x for key, x in arguments.items()}
    return getattr(hp, kind)(label, *arguments.values())


def _choice(options: Any, label: str) -> Any:
    if not isinstance(options, list) or not options:
        raise InputError(f"{label}: choice takes a list of options, not {options!r}.")

    def parse(option: Any, place: str) -> Any:
        is_group = isinstance(option, Mapping) and {*option}.isdisjoint(DISTRIBUTIONS)
        return parse_space(option, f"{place}.") if is_group else _parse(option, place)

    return hp.choice(label, [parse(option, f"{label}.{i}") for i, option in enumerate(options)])


def _arguments(kind: str, given: Any, label: str) -> dict[str, Any]:
    names = ARGUMENTS[kind]

    def refuse(need: str) -> InputError:
        return InputError(f"{label}: {kind} [{', '.join(names)}] needs {need}, but has {given!r}.")

    values = given if isinstance(given, list) else [given]
    if isinstance(given, Mapping) and {*given} == {*names}:
        values = [given[name] for name in names]
    if kind == "randint" and len(values) == 1:
        values = [0, *values]
    wanted = int if kind == "randint" else Real
    if len(values) != len(names) or not all(
        isinstance(x, wanted) and not isinstance(x, bool) and math.isfinite(x) for x in values
    ):
        raise refuse(f"{len(names)} {'whole ' if wanted is int else ''}numbers")
    arguments = dict(zip(names, values, strict=True))
    if "low" in arguments and arguments["low"] >= arguments["high"]:
        raise refuse("low below high")
    for name, number in arguments.items():
        if number <= 0 and name in LOGGED and "log" in kind:
            raise refuse(f"{name} above 0, as the value itself and not its logarithm")
        if number <= 0 and name in ("q", "sigma"):
            raise refuse(f"{name} above 0")
    return arguments
