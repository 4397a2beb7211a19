"""The adapter for the functions that users write in EvalML's style. Nothing else calls them."""

import inspect
import traceback
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import TEXT, Codes, Flags, Floats, Name, check_no_missing, column_hint
from bottomline.data.labels import by_outcome
from bottomline.errors import InputError, RowError
from bottomline.objectives.payoffs import Scorer

Run = Callable[[pd.DataFrame], object]


@dataclass(frozen=True)
class UserScore:
    """The ``objective_function`` of the objective called ``name``."""

    function: Callable[..., Any]
    name: str
    needs_proba: bool
    may_be_empty: Collection[str]

    def scorer(self, dataset: Dataset) -> Scorer:
        """Prepare to score many sets of decisions on the same rows."""
        weights = dataset.sample_weight
        takes_weights = "sample_weight" in inspect.signature(self.function).parameters
        if weights is not None and not takes_weights:
            raise InputError(
                f"Rows have weights, which {self.name} would ignore. Give its objective_function "
                "a `sample_weight` argument and use it."
            )
        call = _caller(self.function, "y_true", "y_predicted", "X")
        truth = dataset.outcomes if dataset.is_numeric else dataset.positive

        def predicted(actions: Codes, probability: Floats) -> Any:
            if dataset.is_numeric:
                return actions.copy()
            return probability[:, 1].copy() if self.needs_proba else actions != 0

        return lambda actions, probability: float(
            call(
                y_true=pd.Series(truth.copy()),
                y_predicted=pd.Series(predicted(actions, probability)),
                X=dataset.frame.reset_index(drop=True),
                y_train=None,
                sample_weight=None if weights is None else pd.Series(weights.copy()),
            )
        )

    def check(self, dataset: Dataset) -> None:
        """Raise ``InputError`` if the rows lack a column or an amount that the function reads."""
        rising = np.linspace(0.01, 0.99, len(dataset))

        def score(positive: Floats, rows: pd.DataFrame) -> float:
            made_up = dataset.outcomes * (0.5 + positive) if dataset.is_numeric else positive > 0.5
            return self.scorer(replace(dataset, frame=rows))(made_up, by_outcome(positive))

        runs = [partial(score, rising), partial(score, 1 - rising)]  # Each row goes both ways.
        _try_out(runs, dataset.frame, f"The objective_function of {self.name}", self.may_be_empty)


@dataclass(frozen=True)
class UserRule:
    """The ``decision_function`` of the objective called ``name``."""

    function: Callable[..., Any]
    name: str
    may_be_empty: Collection[str]

    def decider(self, positive: Floats, frame: pd.DataFrame) -> Callable[[float], Flags]:
        """Prepare to decide the same rows at many thresholds, given the positive probabilities."""
        call = _caller(self.function, "ypred_proba", "threshold", "X")

        def decide(threshold: float) -> Flags:
            given = {"ypred_proba": pd.Series(positive.copy()), "X": frame.reset_index(drop=True)}
            return _as_decisions(call(threshold=threshold, **given), len(frame))

        return decide

    def check(self, frame: pd.DataFrame, threshold: float | None = None) -> None:
        """Raise ``InputError`` if the function cannot decide these rows."""
        at = default_threshold(self.function) if threshold is None else threshold
        runs = [lambda rows: self.decider(np.linspace(0.01, 0.99, len(rows)), rows)(at)]
        _try_out(runs, frame, f"The decision_function of {self.name}", self.may_be_empty)

    def decides_without(self, frame: pd.DataFrame, names: Collection[Name]) -> bool:
        """Say whether the function can decide these rows without the named columns."""
        try:
            self.check(frame.drop(columns=[*names]))
        except InputError:
            return False
        return True


def overrides(objective: object, method: Callable[..., Any]) -> bool:
    """Say whether an objective's class has replaced this method."""
    return getattr(type(objective), method.__name__) is not method


def declares_direction(objective: object) -> bool:
    """Say whether a user has set ``greater_is_better``, which the base class also has."""
    return (
        sum("greater_is_better" in vars(one) for one in (objective, *type(objective).__mro__)) > 1
    )


def default_threshold(function: Callable[..., Any]) -> float:
    """Return the default of a decision function's threshold, or else a half."""
    declared = inspect.signature(function).parameters.get("threshold")
    default = declared.default if declared else None
    return float(default) if isinstance(default, int | float) else 0.5


def _caller(function: Callable[..., Any], *names: str) -> Callable[..., Any]:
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


def _as_decisions(result: Any, rows: int) -> Flags:
    """Check what a ``decision_function`` returned, and make flags of it."""
    if isinstance(result, pd.Series) and result.index.dtype.kind == "i":
        result = result.sort_index()  # The function got rows 0, 1, 2... and may have sorted them.
    values = np.asarray(result)
    if values.shape != (rows,) or not (values.dtype == bool or np.isin(values, (0, 1)).all()):
        raise InputError("decision_function must return True or False for each row of X.")
    return values.astype(bool)


def _try_out(runs: Sequence[Run], frame: pd.DataFrame, what: str, exempt: Collection[str]) -> None:
    """Run a user's function on made-up decisions, and stop if it fails or reads empty amounts.

    pandas skips missing values in silence, which would give a wrong figure. The function reads a
    column if any of ``runs`` turns out otherwise once it has another name and other values.
    """
    failure = _attempt(runs[0], frame)
    # Made-up decisions may well divide by zero.
    if isinstance(failure, Exception) and not isinstance(failure, ArithmeticError):
        raise _explained(failure, what, frame) from failure
    suspects = [
        name
        for name in frame.columns[frame.isna().any()]
        if name not in exempt and _holds_numbers(frame[name])
    ]

    def outcomes(rows: pd.DataFrame) -> list[object]:
        results = [_attempt(run, rows) for run in runs]
        return [type(r) if isinstance(r, Exception) else np.asarray(r).tobytes() for r in results]

    def reads(names: list[str]) -> bool:
        altered = frame.copy(deep=False)
        altered[names] = 1e9
        return outcomes(altered.rename(columns={n: f"hidden {n}" for n in names})) != plain

    plain = outcomes(frame) if suspects else []
    if suspects and reads(suspects):
        check_no_missing(
            frame[next((name for name in suspects if reads([name])), suspects[0])],
            f"{what} reads it: fill it in or, if your code deals with missing values, "
            "list the column in the class's `may_be_empty`.",
        )


def _attempt(run: Run, frame: pd.DataFrame) -> object:
    """Return a run's result, or the error that it raised."""
    try:
        with np.errstate(all="ignore"):
            return run(frame)
    except Exception as error:
        return error


def _holds_numbers(values: pd.Series) -> bool:
    """Go by the values, as a database gives amounts as Decimal and JSON gives NaN as None."""
    if values.dtype.kind != "O":
        return values.dtype.kind in "iuf"
    filled = values.dropna().head(100).astype(TEXT)
    return bool(pd.to_numeric(filled, errors="coerce").notna().all())


def _explained(error: Exception, what: str, frame: pd.DataFrame) -> InputError:
    if isinstance(error, RowError):
        return RowError(str(error), error.rows, error.status)
    if isinstance(error, InputError):
        return InputError(str(error))
    by_attribute = isinstance(error, AttributeError) and isinstance(error.obj, pd.DataFrame)
    if by_attribute or (isinstance(error, KeyError) and error.args):
        name = getattr(error, "name", None) or error.args[0]
        advice = column_hint(frame, name)
        return InputError(f"{what} looks up {name!r}, which the table lacks. {advice}")
    steps = traceback.extract_tb(error.__traceback__)
    theirs = next((s for s in steps if Path(s.filename).parent != Path(__file__).parent), steps[-1])
    return InputError(
        f"{what} fails at line {theirs.lineno} of {Path(theirs.filename).name} with "
        f"{type(error).__name__}: {error}"
    )
