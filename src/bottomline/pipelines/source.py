"""Reading the code of a user's feature nodes, without its comments and layout."""

import ast
import inspect
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any


def code_of(function: Any) -> str:
    """Return a function's code, or else its name."""
    if tree := _parsed(getattr(function, "func", function)):
        return ast.unparse(tree)
    return str(getattr(function, "__qualname__", type(function).__qualname__))


def code_used_by(functions: Iterable[Any]) -> list[str]:
    """Return the code of the helpers and constants that functions use from their own package."""
    found: set[str] = set()
    waiting = [getattr(one, "func", one) for one in functions]
    while waiting:
        for code, helper in _used_by(waiting.pop()):
            if code not in found and helper:
                waiting.append(helper)
            found.add(code)
    return sorted(found)


def _used_by(function: Any) -> Iterator[tuple[str, Any]]:
    """Yield the code of what a function names, with the thing itself if it is a helper."""
    tree, own = _parsed(function), inspect.getmodule(function)
    if not (tree and own):
        return
    names = {getattr(one, "id", getattr(one, "attr", "")) for one in ast.walk(tree)}
    package, modules = own.__name__.partition(".")[0], [own]
    for module in modules:  # The list grows by the package's modules that the function names.
        statements = getattr(_parsed(module), "body", [])
        for name in names.intersection(vars(module)):
            value = vars(module)[name]
            is_ours = getattr(inspect.getmodule(value), "__name__", "").split(".")[0] == package
            if inspect.ismodule(value):
                modules += [value] * (is_ours and value not in modules)
            elif is_ours and callable(value):
                yield code_of(value), value
            elif isinstance(value, int | float | str):
                yield f"{name} = {value!r}", None
            else:  # Its value may be a cache that fills, so its definition stands for it.
                yield from ((ast.unparse(one), None) for one in statements if _assigns(one, name))


def _assigns(statement: ast.stmt, name: str) -> bool:
    targets = getattr(statement, "targets", [getattr(statement, "target", None)])
    return any(getattr(one, "id", None) == name for one in targets)


def _parsed(thing: Any) -> ast.Module | None:
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(thing)))
    except (OSError, TypeError, SyntaxError):
        return None
