"""Calling the functions that users write, whichever of the usual arguments they take."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.frames import Flags, refuse_gaps
from bottomline.errors import InputError


def caller(function: Callable[..., Any], *names: str) -> Callable[..., Any]:
    """Wrap a function so that it gets those of the keyword arguments that it has a place for.

    ``names`` are the arguments that, if the function calls them otherwise, go by position.
    """
    parameters = inspect.signature(function).parameters.values()
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    own = [parameter for parameter in parameters if parameter.kind not in variadic]
    takes_any = any(parameter.kind is variadic[1] for parameter in parameters)
    own_names = {parameter.name for parameter in own}

    def call(**arguments: Any) -> Any:
        unplaced = [name for name in names if name not in own_names]
        keywords = {}
        for parameter in own:
            if parameter.name in arguments:
                keywords[parameter.name] = arguments.pop(parameter.name)
            elif unplaced and (unplaced[0] != "X" or parameter.default in (parameter.empty, None)):
                keywords[parameter.name] = arguments.pop(unplaced.pop(0))
        if takes_any:
            keywords |= {name: value for name, value in arguments.items() if value is not None}
        return function(**keywords)

    return call


def takes(function: Callable[..., Any], name: str) -> bool:
    """Say whether a function names this argument."""
    return name in inspect.signature(function).parameters


def as_decisions(result: Any, rows: int) -> Flags:
    """Check what a ``decision_function`` returned, and make flags of it."""
    if isinstance(result, pd.Series) and result.index.dtype.kind == "i":
        result = result.sort_index()  # The function got rows 0, 1, 2... and may have sorted them.
    values = np.asarray(result)
    if values.shape != (rows,) or not (values.dtype == bool or np.isin(values, (0, 1)).all()):
        raise InputError("decision_function must return True or False for each row of X.")
    return values.astype(bool)


def try_out(
    run: Callable[[pd.DataFrame], object], frame: pd.DataFrame, what: str, exempt: Collection[str]
) -> None:
    """Run a user's function once, and stop if it lacks a column or reads one with empty amounts.

    pandas sums over gaps in silence, which would give a wrong figure. To learn whether the
    function reads a column, it is run with that column renamed.
    """
    try:
        _run_quietly(run, frame)
    except KeyError as error:
        raise InputError(
            f"{what} looks up {error}, which it did not find. Check that the table has that column."
        ) from error
    numeric = frame.select_dtypes("number")
    suspects = [name for name in numeric.columns[numeric.isna().any()] if name not in exempt]

    def reads(names: list[str]) -> bool:
        try:
            _run_quietly(run, frame.rename(columns={name: f"hidden {name}" for name in names}))
        except (KeyError, AttributeError, NameError):
            return True
        return False

    if suspects and reads(suspects):
        refuse_gaps(
            frame[next((name for name in suspects if reads([name])), suspects[0])],
            f"{what} reads it: fill it in or, if your code deals with the gaps, "
            "list the column in the class's `may_be_empty`.",
        )


def _run_quietly(run: Callable[[pd.DataFrame], object], frame: pd.DataFrame) -> None:
    try:
        with np.errstate(all="ignore"):
            run(frame)
    except ArithmeticError:
        return  # The made-up decisions of a try-out may well divide by zero.
