"""Making a policy from stored rows, which were parsed when their file was read."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
import pandas as pd

from bottomline.data.columns import STANDS_FOR, Columns
from bottomline.data.frames import Name
from bottomline.errors import InputError
from bottomline.objectives.formulas import Formula
from bottomline.policy.policy import Policy
from bottomline.policy.preparation import Setup
from bottomline.training.tables import RowRecord


def for_search(setup: Setup, rows: pd.DataFrame, record: RowRecord) -> Setup:
    """Return the setup under which the stored rows keep the types that their file gave them.

    The split has left out any rows that were too young, so all of these are old enough.
    """
    columns, kinds = setup.columns, record["columns"]
    text = tuple(
        name
        for name in rows
        if name not in (columns.target, STANDS_FOR) and kinds[name]["kind"] == "text"
    )
    parsed = replace(columns, text=text, dates=(), decimal=None, day_first=None)
    return replace(setup, columns=parsed, as_of=math.inf)


def for_own_model(setup: Setup, rows: pd.DataFrame, record: RowRecord) -> Setup:
    """Do the same for a user's model or score."""
    columns = (setup := for_search(setup, rows, record)).columns
    text = tuple(name for name in columns.text if rows[name].dtype.kind == "O")
    time = columns.time or record["inferred_time"]
    return replace(setup, columns=replace(columns, text=text, time=time))


def for_files(policy: Policy, columns: Columns, record: RowRecord) -> Policy:
    """Give a policy's schema the formats of the file that its rows came from, and the filter."""
    kinds = {name: one.kind for name, one in policy.schema.columns.items()}
    formats = {
        name: one for name, one in record["columns"].items() if one["kind"] == kinds.get(name)
    }
    conditions = filter_in_use(record["data"]["filter"], columns, policy.metadata.roles.time)
    return replace(policy, schema=replace(policy.schema.with_formats(formats), filter=conditions))


def filter_in_use(
    conditions: Iterable[str], columns: Columns, time: Name | None
) -> tuple[str, ...]:
    """Return the conditions that apply to new rows: those on no outcome, and not on the time."""
    late = {columns.target, time, *columns.later()}
    return tuple(one for one in conditions if late.isdisjoint(Formula(one).columns))


def repriced(policy: Policy, setup: Setup, out_of_fold: pd.DataFrame) -> Policy:
    """Give a policy the objective, the constraints, the rule and the checks of another setup."""
    columns = setup.columns
    policy = with_metadata(
        policy, roles=replace(policy.metadata.roles, confirmed=columns.confirmed)
    )
    return replace(policy, problem=replace(policy.problem, protected=columns.protected)).reprice(
        setup.objective,
        limits=setup.limits,
        rules=setup.rules or (),
        known_after=columns.known_after,
        decision=setup.decision,
        out_of_fold=out_of_fold,
    )


def with_metadata(policy: Policy, **metadata: Any) -> Policy:
    """Return the policy with other values for some of its metadata."""
    return replace(policy, metadata=replace(policy.metadata, **metadata))


def load_model(file: Path | None) -> Any:
    """Open the fitted model that ``model.path`` names."""
    if file is None or not file.is_file():
        raise InputError(f"There is no file {file or 'in the catalog'}. Correct `model.path`.")
    try:
        return joblib.load(file)
    except Exception as error:  # A pickle can raise anything.
        raise InputError(
            f"{file.name} cannot be opened: {error!r}. Name a file from joblib.dump or pickle in "
            "`model.path`, and install the packages that the model was made with."
        ) from error
