"""A digest of all that a search's trials depend on, which names its folder in a journal.

It is the same in every process, and follows a user's own code and the variables that it reads.
A pickle's hash would not do: it holds a user's class by its name alone or with a random tag, and
the order of its sets differs from run to run. Stored journals are found by these digests, so a
change here is a change of their format.
"""

import dis
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from hashlib import sha256
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
from hyperopt import pyll

from bottomline.data.frames import hashes_of, named_in
from bottomline.objectives.registry import describe_objective
from bottomline.policy.out_of_fold import columns_read
from bottomline.search.scoring import TrialScorer
from bottomline.search.spaces import Space
from bottomline.search.training import Trainer
from bottomline.versions import LIBRARIES

PLAIN = (type(None), bool, int, float, complex, str, bytes)
LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"}
INSTALLED = {"site-packages", "dist-packages"}
OURS_OR_PYTHON_S = {"bottomline", *sys.stdlib_module_names}


def fingerprint(trainer: Trainer, scorer: TrialScorer, space: Space, *rest: Any) -> str:
    """Digest the rows, the folds, the space, the objective, and whatever else is given."""
    problem, frame = scorer.problem, scorer.out_of_fold.dataset.frame
    learners = [one.name if one.built_in else one.estimator for one in space.learners]
    features, target, weights, layout = trainer.sample
    trained = [*layout.labels.values()]
    positive_column = sorted(trained).index(trained[1]) if len(trained) == 2 else 1
    return digest(
        [
            (features, target, weights),  # A list here would change the digests of stored journals.
            positive_column,
            columns_read(scorer.objective, frame),
            trainer.folds,
            trainer.seed,
        ],
        [learners, space.branches],
        [
            describe_objective(scorer.objective) or [scorer.objective, _probe(scorer)],
            problem.decision,
        ],
        [[constraint.to_dict() for constraint in problem.given_constraints], problem.known_after],
        *rest,
        *[[one.to_dict(), frame[named_in(frame, one.columns)]] for one in problem.rules],
    )


def code_fingerprint(scorer: TrialScorer, space: Space) -> str:
    """Digest the installed code that fits and scores the trials."""
    built_in = [import_module(one.library) for one in space.learners if one.built_in]
    own = [one.estimator for one in space.learners if not one.built_in]
    objective = None if describe_objective(scorer.objective) else scorer.objective
    return digest(installed_code(built_in, own, space.branches, objective))


def _probe(scorer: TrialScorer) -> list[str]:
    """Score made-up predictions. That shows a change outside the code, such as a file of fees."""
    outcomes, count = scorer.ledger.dataset.outcomes, scorer.problem.shape[1]
    noise = np.random.RandomState(0).dirichlet(np.ones(count), len(outcomes))
    scores = []
    with suppress(Exception), np.errstate(all="ignore"):
        if scorer.objective.is_numeric:
            scores += [scorer.score_all(np.roll(outcomes, shift), noise) for shift in (1, 2)]
        else:
            scores.append(scorer.score_all(noise.argmax(axis=1), noise))
            score = scorer((noise + (0.5 * np.eye(count)[outcomes] + 0.5 / count)) / 2)
            scores += [score.loss, score.details["threshold"] or 0.0]
    return [f"{score:.8g}" for score in scores]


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


def installed_code(*things: Any) -> dict[str, str]:
    """Return the version of each installed package that the things use, with a digest of its code.

    ``digest`` knows such code by its name alone. Our own libraries go by their versions.
    """
    seen: dict[int, tuple[int, Any]] = {}
    with suppress(RuntimeError):
        deque(_spell(things, seen), maxlen=0)
    code = [one for _, one in seen.values() if isinstance(one, type | FunctionType | ModuleType)]
    code += [base for one in code if isinstance(one, type) for base in one.__mro__]
    names = {_module_of(one).partition(".")[0] for one in code if _is_installed(one)}
    found = {}
    for name in sorted(names.intersection(sys.modules) - OURS_OR_PYTHON_S):
        package = sys.modules[name]
        inside = (
            file for path in getattr(package, "__path__", []) for file in Path(path).rglob("*.py")
        )
        files = [] if name in LIBRARIES else sorted(inside) or [Path(str(package.__file__))]
        source = digest([file.read_bytes() for file in files if file.is_file()])
        found[name] = f"{vars(package).get('__version__')} {source}"
    return found


def _spell(thing: Any, seen: dict[int, tuple[int, Any]]) -> Iterator[str | bytes]:
    """Spell a thing out. One that was seen before is spelt as its place among those seen."""
    if isinstance(thing, np.generic):
        thing = thing.item()
    if isinstance(thing, PLAIN):
        yield repr(thing)
    elif isinstance(thing, pd.Series | pd.Index):
        yield hashes_of(thing).tobytes()
    elif isinstance(thing, np.ndarray) and thing.ndim < 2:
        yield (hashes_of(pd.Series(thing.ravel())) if thing.dtype.hasobject else thing).tobytes()
    elif id(thing) in seen:
        yield f"#{seen[id(thing)][0]}"
    else:
        if not isinstance(thing, tuple):  # Python shares equal tuples when it likes.
            seen[id(thing)] = len(seen), thing
        yield "("
        for part in _parts(thing):
            yield from _spell(part, seen)
        yield ")"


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
    if hasattr(type(thing), "cache_info"):
        return [thing.__wrapped__]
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
    variables = dict(thing.__globals__)
    for name, cell in zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True):
        with suppress(ValueError):  # A variable that has no value yet.
            variables[name] = cell.cell_contents
    if _is_installed(thing):  # It may be a decorator's wrapper around the user's own.
        return [getattr(thing, "__wrapped__", None)]
    return [
        thing.__code__,
        thing.__defaults__,
        thing.__kwdefaults__,
        _read(thing.__code__, variables),
    ]


def _read(code: CodeType, variables: dict[str, Any]) -> list[Any]:
    """Return the values of the variables that code reads, and of those in the user's modules."""
    values: list[Any] = []
    for step, following in pairwise(dis.get_instructions(code)):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError, ValueError):
                values.append(import_module(step.argval))
        # A list that is only appended to is the code's log, and no setting.
        elif step.opname in LOADS and following.argval != "append":
            values.append(variables.get(step.argval))
    for value in values:  # The list grows, so that a module inside a module is reached too.
        if isinstance(value, ModuleType) and not _is_installed(value):
            named = [vars(value).get(name) for name in code.co_names]
            values += [new for new in named if not any(new is old for old in values)]
    inner = [_read(part, variables) for part in code.co_consts if isinstance(part, CodeType)]
    return [*values, *inner]


def _module_of(thing: type | FunctionType | ModuleType) -> str:
    return thing.__name__ if isinstance(thing, ModuleType) else str(thing.__module__)


def _is_installed(thing: type | FunctionType | ModuleType) -> bool:
    module = _module_of(thing)
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    is_ours_or_python_s = module.partition(".")[0] in OURS_OR_PYTHON_S
    return is_ours_or_python_s or not INSTALLED.isdisjoint(Path(file).parts)
