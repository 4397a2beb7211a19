"""Compiling loops over arrays with Numba, which needs no compiler on the machine."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile a function when it is first called. It frees the GIL, and divides as NumPy does.

    The code is kept beside the source, or else in the user's cache or ``NUMBA_CACHE_DIR``. Numba
    renews it only when the function's own file changes, so it must call none from another file.
    """
    compile_ = partial(numba.njit, nogil=True, error_model="numpy")
    try:
        return cast("Function", compile_(cache=True)(function))
    except RuntimeError:  # No such folder can be written, so each process compiles anew.
        return cast("Function", compile_()(function))


def inlined(function: Function) -> Function:
    """Have a small function become a part of each compiled one that calls it."""
    return cast("Function", numba.njit(inline="always")(function))
