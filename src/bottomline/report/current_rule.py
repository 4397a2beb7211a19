"""The decisions to compare a policy with: a column, formulas, another policy, or a model."""

import ast
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Flags, Floats, Name, amounts, check_no_missing, name_rows
from bottomline.data.labels import MAX_CLASSES, encode, index_of
from bottomline.data.spelling import name_key
from bottomline.decisions.predictions.base import Prediction
from bottomline.errors import InputError, hint, listing
from bottomline.models.fitted import (
    explaining_failure,
    feature_names,
    features_as_fitted,
    for_frames,
    input_columns,
)
from bottomline.models.learners import check_suits_outcome
from bottomline.objectives.formulas import Formula
from bottomline.policy.deciding import Decider
from bottomline.policy.policy import Policy, decider_of, prediction_of, reader_of
from bottomline.policy.problem import DecisionProblem

# A baseline may give a quantity below zero, where none is allowed, on this share of the rows.
MAX_NEGATIVE_SHARE = 0.1


def baseline_actions(baseline: Any, problem: DecisionProblem, frame: pd.DataFrame) -> Codes:
    """Return the action that a column or formulas give each row."""
    if not problem.actions:
        return _possible(_numbers(baseline, problem, frame), problem, frame)
    if isinstance(baseline, Mapping):
        return _by_formulas(baseline, problem, frame)
    if not isinstance(baseline, str | int):
        raise InputError(
            f"`baseline` is a {type(baseline).__name__}. Give a column's name, a formula, "
            "{action: formula}, a policy or a fitted model."
        )
    if (name := baseline_column(baseline, frame)) is not None:
        _check_known_in_time([name], problem)
        return _recorded(frame[name], problem)
    if baseline in problem.actions and isinstance(baseline, str):
        return np.full(len(frame), problem.actions.index(baseline))
    return _as_actions(_holds(str(baseline), problem, frame), baseline, problem)


def model_actions(
    model: Any,
    problem: DecisionProblem,
    X: pd.DataFrame,
    run: Callable[[Decider, Prediction], Codes] | None = None,
) -> Codes:
    """Return each row's action by a model's ``predict``, or by a policy as it is ``run``."""
    if isinstance(model, Policy):
        _check_known_in_time(reader_of(model).columns(), problem)
        if run and len(prediction := prediction_of(model, X)) == len(X):
            decided = model.problem.space.decode(run(decider_of(model), prediction))
        else:
            decided = model.predict(X)
    else:
        if not problem.actions:
            check_suits_outcome(model, numeric=True)
        names = input_columns(model, X)
        if feature_names(model) is None:
            names = [name for name in names if name not in problem.unknown_columns]
        _check_known_in_time(names, problem)
        inputs = features_as_fitted(model, names, X).transform(X)
        with explaining_failure(model, names):
            decided = for_frames(model).predict(inputs)
    decisions = pd.Series(np.ravel(decided), X.index, name="baseline")
    check_no_missing(decisions, "Leave out the rows that it does not decide.")
    if not problem.actions:
        return _possible(amounts(decisions), problem, X)
    found, labels = decisions.unique().tolist(), problem.labels
    if all(one in problem.actions for one in found):
        return encode(decisions, problem.actions, "`baseline`")
    # Of two actions, the second is for the positive label, whatever either side calls them.
    if isinstance(model, Policy) and model.problem.shape == (2, 2):
        theirs = encode(decisions, model.problem.actions, "`baseline`")
        decisions = pd.Series(model.problem.labels.decode(theirs))
    if problem.shape == (2, 2):
        if ((outcomes := labels.recognize(decisions)) >= 0).all():
            return outcomes
        if (outcomes < 0).all() and {*found} <= {0, 1} and labels.classes[1] == labels.positive:
            return decisions.to_numpy(dtype=np.int8)  # As flags or as sorted codes, 1 is positive.
    raise InputError(
        f"`baseline` decides {listing(sorted(found, key=str))}, but the actions are "
        f"{listing(problem.actions)}. Map its decisions to those in a column of X, and name "
        "that column as `baseline`."
    )


def baseline_column(baseline: Any, frame: pd.DataFrame) -> Any:
    """Return the column of current decisions, if that is what the baseline names."""
    if not isinstance(baseline, str | int):
        return None
    spelled = str(baseline).strip().strip("`")
    return next((name for name in frame.columns if str(name) == spelled), None)


def baseline_columns(baseline: Any) -> list[Any]:
    """Return every name that a baseline may mean as a column."""
    names: list[Any] = []
    for text in baseline.values() if isinstance(baseline, Mapping) else [baseline]:
        if isinstance(text, str):
            names.append(text.strip().strip("`"))
            with suppress(InputError):
                names += Formula(text).columns
    return [*dict.fromkeys(names)]


def _numbers(baseline: Any, problem: DecisionProblem, frame: pd.DataFrame) -> Floats:
    """Return the numbers that are decided now. They count as they are, whatever the bounds."""
    if isinstance(baseline, bool) or not isinstance(baseline, str | Real):
        raise InputError(
            f"`baseline` is a {type(baseline).__name__}. Give a column's name, a number, a "
            "formula for the quantity, a policy or a fitted model."
        )
    if (name := baseline_column(baseline, frame)) is not None:
        _check_known_in_time([name], problem)
        return amounts(frame[name], "Fill in today's decision, or leave those rows out.")
    formula = Formula(str(baseline))
    _check_known_in_time(formula.columns, problem)
    if isinstance(formula.tree, ast.Compare):
        raise InputError(
            f"`baseline` is the condition {baseline!r}. Give a formula for the quantity."
        )
    return formula.evaluate(frame)


def _possible(numbers: Floats, problem: DecisionProblem, frame: pd.DataFrame) -> Floats:
    """Return a baseline's quantities, unless many are below zero where none can be."""
    formulas = problem.quantities
    if formulas and np.mean((numbers < 0) & (formulas.range(frame).low >= 0)) > MAX_NEGATIVE_SHARE:
        raise InputError(
            f"`baseline` gives a quantity below zero in {name_rows(frame.index, numbers < 0)}. "
            "Correct it, or write max(..., 0) around its formula."
        )
    return numbers


def _recorded(values: pd.Series, problem: DecisionProblem) -> Codes:
    """Read actions by name or, where they are not names, as whether a row is flagged."""
    check_no_missing(values, "Fill in today's decision, or leave those rows out.")
    found = values.unique().tolist()
    named = all(index_of(one, problem.actions) is not None for one in found)
    # True equals 1, but says "flagged" even where the positive label is 0.
    booleans = pd.api.types.is_bool_dtype(values) and not isinstance(problem.actions[0], bool | str)
    are_flags = all(index_of(one, (False, True)) is not None for one in found)
    if are_flags and (booleans or not named):
        return _as_actions(encode(values, (False, True), "") == 1, values.name, problem)
    if values.dtype.kind in "iuf" and len(found) > MAX_CLASSES:
        raise InputError(
            f"The baseline's column {values.name!r} holds numbers, and not decisions. Give a "
            f"formula such as '{values.name} > 500', or make a policy of a score with fit_policy."
        )
    return encode(values, problem.actions, f"The baseline's column {values.name!r}")


def _by_formulas(
    formulas: Mapping[Any, Any], problem: DecisionProblem, frame: pd.DataFrame
) -> Codes:
    """Give each row the first action whose formula holds, or else the one that has no formula."""
    actions = np.full(len(frame), -1)
    left = [*range(len(problem.actions))]
    for name, formula in formulas.items():
        if (action := index_of(name, problem.actions)) is None:
            raise InputError(
                f"`baseline` names {name!r}, which is no action. {hint(name, problem.actions)}"
            )
        actions[(actions < 0) & _holds(str(formula), problem, frame)] = action
        left = [one for one in left if one != action]
    if (actions >= 0).all():
        return actions
    if len(left) != 1 and not (0 in left and _first_action_passes(problem)):
        raise InputError(
            "`baseline` does not say what the other rows get. End it with an action whose "
            "formula is 1."
        )
    return np.where(actions < 0, left[0], actions)


def _holds(text: str, problem: DecisionProblem, frame: pd.DataFrame) -> Flags:
    formula = Formula(text)
    _check_known_in_time(formula.columns, problem)
    return formula.is_true(frame)


def _check_known_in_time(read: Iterable[Name], problem: DecisionProblem) -> None:
    keys, unknown = {*map(name_key, read)}, problem.task.hidden_columns
    if problem.censoring.censored not in (None, *unknown):
        unknown = ()  # That is a formula, and the stock that it reads may be today's decision.
    if hidden := [name for name in unknown if name_key(name) in keys]:
        raise InputError(
            f"`baseline` reads {hidden[0]!r}, which is about the action that a row got. The report "
            "already shows what those actions earned. Give a rule of the row's other columns."
        )
    if later := [name for name in problem.known_after if name_key(name) in keys]:
        raise InputError(
            f"`baseline` reads {later[0]!r}, which is in `known_after`, so it cannot decide new "
            "rows. Decide by what is known at the time."
        )


def _first_action_passes(problem: DecisionProblem) -> bool:
    labels = problem.labels
    return bool(problem.assignment) or (labels.positive is not None and not labels.assumed)


def _as_actions(flags: Flags, baseline: Any, problem: DecisionProblem) -> Codes:
    if len(problem.actions) > 2 or not _first_action_passes(problem):
        raise InputError(
            f"`baseline` says when to act, but not with which of {listing(problem.actions)}. "
            f"Name it: {{{problem.actions[-1]}: {baseline}}}."
        )
    return flags.astype(np.intp)
