"""A digest of all that a search's trials depend on, which is the same in every process.

A pickle would not do: it holds a user's class by its name alone or with a random tag, and the
order of its sets differs from run to run.
"""

import sys
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
from hyperopt import pyll

from bottomline.objectives.registry import describe_objective
from bottomline.search.judging import Judge
from bottomline.search.spaces import Space
from bottomline.search.training import Trainer

PLAIN = (type(None), bool, int, float, complex, str, bytes)
INSTALLED = {"site-packages", "dist-packages"}


def fingerprint(trainer: Trainer, judge: Judge, space: Space, *rest: Any) -> str:
    """Digest the rows, the folds, the space, the objective, and whatever else is given."""
    learners = [one.name if one.built_in else one.estimator for one in space.learners]
    return digest(
        [trainer.sample, trainer.positive_column, judge.priced_by, trainer.folds, trainer.seed],
        [learners, space.branches],
        [describe_objective(judge.objective) or [judge.objective, _probe(judge)], judge.decision],
        *rest,
    )


def digest(*things: Any) -> str:
    """Return a short name that changes if any of the things does."""
    hasher = sha256()
    for piece in _spell(things, ()):
        hasher.update(piece if isinstance(piece, bytes) else piece.encode(errors="replace"))
        hasher.update(b"\0")
    return hasher.hexdigest()[:16]


def _probe(judge: Judge) -> list[str]:
    """Score made-up predictions. That shows a change that is not in the code, such as a fee."""
    outcomes = judge.pooled.outcomes
    noise = np.random.RandomState(0).uniform(0.01, 0.69, len(outcomes))
    scores = []
    with suppress(Exception), np.errstate(all="ignore"):
        scores.append(judge.score_pool(noise > 0.35, noise))
        verdict = judge(noise + 0.3 * outcomes)
        scores += [verdict.loss, verdict.rule.threshold or 0.0]
    return [f"{score:.8g}" for score in scores]


def _spell(thing: Any, within: tuple[int, ...]) -> Iterator[str | bytes]:
    if isinstance(thing, np.generic):
        thing = thing.item()
    if isinstance(thing, PLAIN):
        yield repr(thing)
    elif isinstance(thing, np.ndarray | pd.Series | pd.Index):
        values = pd.Series(thing.ravel() if isinstance(thing, np.ndarray) else thing, copy=False)
        try:
            hashes = pd.util.hash_pandas_object(values, index=False, categorize=False)
        except (TypeError, ValueError):  # Cells such as lists.
            hashes = pd.util.hash_pandas_object(values.map(ascii), index=False)
        yield from (repr(thing.shape), hashes.to_numpy().tobytes())
    elif id(thing) not in within:
        yield "("
        for part in _parts(thing):
            yield from _spell(part, (*within, id(thing)))
        yield ")"


def _parts(thing: Any) -> list[Any]:
    """Return what a thing is made of."""
    match thing:
        case pd.DataFrame():
            return [[name, values] for name, values in thing.items()]
        case Mapping():
            return sorted(thing.items(), key=lambda item: digest(item[0]))
        case Set():
            return sorted(map(digest, thing))
        case list() | tuple():
            return [*thing]
        case pyll.Literal():
            return [thing.obj]
        case pyll.Apply():
            return [thing.name, thing.pos_args, thing.named_args]
        case ModuleType():
            return [thing.__name__]
        case CodeType():
            return [thing.co_code, thing.co_consts, thing.co_names]
        case type() | FunctionType():
            return [thing.__module__, thing.__qualname__, *_own_code(thing)]
        case property():
            return [thing.fget]
        case staticmethod() | classmethod():
            return [thing.__func__]
    if hasattr(thing, "get_params"):
        settings = thing.get_params(deep=False)
        return [type(thing), {name: value for name, value in settings.items() if value is not None}]
    try:
        recipe = thing.__reduce_ex__(4)
    except Exception:  # Such as a lock or a connection, which holds nothing to compare.
        return [type(thing)]
    parts = [recipe] if isinstance(recipe, str) else recipe
    return [type(thing), *([*part] if isinstance(part, Iterator) else part for part in parts)]


def _own_code(thing: type | FunctionType) -> list[Any]:
    """Return the code of a user's class or function, and of the functions that it calls."""
    if isinstance(thing, FunctionType):
        closure = [cell.cell_contents for cell in thing.__closure__ or ()]
        settings = [value for value in closure if isinstance(value, (*PLAIN, tuple, FunctionType))]
        if _is_installed(thing):
            return [value for value in settings if isinstance(value, FunctionType)]
        named = map(thing.__globals__.get, thing.__code__.co_names)
        called = [value for value in named if isinstance(value, FunctionType)]
        return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, settings, called]
    code = (FunctionType, property, staticmethod, classmethod)
    return [
        {name: value for name, value in vars(owner).items() if isinstance(value, code)}
        for owner in thing.__mro__
        if not _is_installed(owner)
    ]


def _is_installed(thing: type | FunctionType) -> bool:
    package = thing.__module__.partition(".")[0]
    file = getattr(sys.modules.get(thing.__module__), "__file__", None) or ""
    return package in {"bottomline", *sys.stdlib_module_names} or bool(
        INSTALLED.intersection(Path(file).parts)
    )
