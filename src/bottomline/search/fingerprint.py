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
from uuid import uuid4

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
    try:
        for piece in _spell(things, {}):
            hasher.update(piece if isinstance(piece, bytes) else piece.encode(errors="replace"))
            hasher.update(b"\0")
    except RuntimeError:  # Too deep, or changing as it is read. It then equals nothing else.
        hasher.update(uuid4().bytes)
    return hasher.hexdigest()[:16]


def _probe(judge: Judge) -> list[str]:
    """Score made-up predictions. That shows a change outside the code, such as a file of fees."""
    outcomes = judge.pooled.outcomes
    noise = np.random.RandomState(0).uniform(0.01, 0.69, len(outcomes))
    scores = []
    with suppress(Exception), np.errstate(all="ignore"):
        scores.append(judge.score_pool(noise > 0.35, noise))
        verdict = judge(noise + 0.3 * outcomes)
        scores += [verdict.loss, verdict.rule.threshold or 0.0]
    return [f"{score:.8g}" for score in scores]


def _spell(thing: Any, seen: dict[int, tuple[int, Any]]) -> Iterator[str | bytes]:
    """Spell a thing out. One that was seen before is spelt as its place among those seen."""
    if isinstance(thing, np.generic):
        thing = thing.item()
    if isinstance(thing, PLAIN):
        yield repr(thing)
    elif isinstance(thing, pd.Series | pd.Index):
        yield _hashed_cells(thing)
    elif isinstance(thing, np.ndarray) and thing.ndim < 2:
        yield _hashed_cells(pd.Series(thing.ravel())) if thing.dtype.hasobject else thing.tobytes()
    elif id(thing) in seen:
        yield f"#{seen[id(thing)][0]}"
    else:
        if not isinstance(thing, tuple):  # Python shares equal tuples when it likes.
            seen[id(thing)] = len(seen), thing
        yield "("
        for part in _parts(thing):
            yield from _spell(part, seen)
        yield ")"


def _hashed_cells(values: pd.Series | pd.Index) -> bytes:
    try:
        hashes = pd.util.hash_pandas_object(values, index=False, categorize=False)
    except (TypeError, ValueError):  # Cells such as lists.
        hashes = pd.util.hash_pandas_object(values.map(ascii), index=False)
    return bytes(hashes.to_numpy())


def _parts(thing: Any) -> list[Any]:
    """Return what a thing is made of."""
    match thing:
        case pd.DataFrame():
            return [*thing.items()]
        case np.ndarray():
            return [*thing.T]
        case Mapping():
            return sorted(thing.items(), key=lambda item: repr(item[0]))
        case Set():
            return sorted(thing, key=repr)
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
    if hasattr(type(thing), "get_params"):
        # What it has learned counts too, as a frozen estimator is not fitted again.
        learned = {name: value for name, value in vars(thing).items() if name.endswith("_")}
        settings = thing.get_params(deep=False) | learned
        return [type(thing), {name: value for name, value in settings.items() if value is not None}]
    try:
        recipe = thing.__reduce_ex__(4)
    except Exception:  # Such as a lock or a connection, which holds nothing to compare.
        return [type(thing)]
    parts = [recipe] if isinstance(recipe, str) else recipe
    return [type(thing), *([*part] if isinstance(part, Iterator) else part for part in parts)]


def _own_code(thing: type | FunctionType) -> list[Any]:
    """Return the code of a user's class or function, with the variables that it reads."""
    if isinstance(thing, type):
        return [
            {
                name: value
                for name, value in vars(owner).items()
                if isinstance(value, FunctionType) or not name.startswith("__")
            }
            for owner in thing.__mro__
            if not _is_installed(owner)
        ]
    read = []
    for cell in thing.__closure__ or ():
        with suppress(ValueError):  # A variable that has no value yet.
            read.append(cell.cell_contents)
    if _is_installed(thing):  # It may be a decorator's wrapper around the user's own.
        return [value for value in read if isinstance(value, FunctionType)]
    names = _names_in(thing.__code__)
    read += map(thing.__globals__.get, names)
    # A list that the code appends to is its log, and no setting.
    settings = [value for value in read if not (isinstance(value, list) and "append" in names)]
    return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, settings]


def _names_in(code: CodeType) -> list[str]:
    inner = (value for value in code.co_consts if isinstance(value, CodeType))
    return [*code.co_names, *(name for part in inner for name in _names_in(part))]


def _is_installed(thing: type | FunctionType) -> bool:
    package = str(thing.__module__).partition(".")[0]
    file = getattr(sys.modules.get(thing.__module__), "__file__", None) or ""
    return package in {"bottomline", *sys.stdlib_module_names} or bool(
        INSTALLED.intersection(Path(file).parts)
    )
