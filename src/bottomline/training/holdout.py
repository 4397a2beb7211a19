"""Holding out a stored table's test rows."""

from dataclasses import asdict

import numpy as np
import pandas as pd

from bottomline.data.columns import STANDS_FOR
from bottomline.data.confirmed import confirming
from bottomline.data.maturity import mature_until
from bottomline.data.splitting import hold_out
from bottomline.errors import InputError
from bottomline.policy.preparation import Setup
from bottomline.training.large import Sides
from bottomline.training.tables import RowRecord, with_dates


def split_table(
    setup: Setup, table: pd.DataFrame, record: RowRecord, test_size: float, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame, RowRecord]:
    """Return the training rows, the test rows, and the record with how they were split.

    A row that is too late, or in one of the test rows' groups, trains nothing. One that is too
    young to have its outcome is in neither part.
    """
    labels, dataset = setup.dataset_of(with_dates(table, record))
    is_mature, times = setup.mature(dataset), dataset.split_keys.times
    mature = np.flatnonzero(is_mature)
    dataset = dataset if is_mature.all() else dataset.take(mature)
    if dataset.observed:  # Open rows count for less when time is cut.
        dataset = setup.problem_on(labels, dataset)[1]
    keys, roles = dataset.split_keys, dataset.roles
    if record["test_file_rows"]:
        is_tested = mature >= len(table) - record["test_file_rows"]
        if not is_tested.any():
            raise InputError("Every test row is younger than `gap`. Test on older rows.")
        train, test = np.flatnonzero(keys.may_train(is_tested)), np.flatnonzero(is_tested)
    elif "sample" in record:
        sides = Sides.of(dataset, test_size, seed, mature_until(dataset, setup.as_of))
        (train, test), record = sides.hold_out(dataset), record | {"sides": asdict(sides)}
    else:
        train, test = hold_out(dataset.outcomes, test_size, seed, keys)
    trained_on = dataset.outcomes[train][dataset.weights[train] > 0]
    if lacking := [one for one in labels.classes if labels.outcomes.index(one) not in trained_on]:
        advice = "Hold out fewer rows, or shorten `gap`."
        if roles.time_inferred:
            advice = (
                f"The outcome moves with the date, so {roles.time!r} was taken as the time. If it "
                "is filled in afterwards, list it in `ignore`, and otherwise "
                f"{confirming([roles.time], 'time')}."
            )
        raise InputError(
            f"No row labelled {lacking[0]!r} is left to train on, once the test rows' time and "
            f"groups are kept apart. {advice}"
        )
    if not len(train):
        raise InputError("No row is left to train on. Hold out fewer, or shorten `gap`.")
    if not len(test):
        raise InputError("No row is left to test on. Raise `split.test_size`.")
    # The counts of a sample's rows are estimates of the table's.
    counts = table[STANDS_FOR].fillna(1).to_numpy() if STANDS_FOR in table else np.ones(len(table))
    total, own, tested = (round(counts[one].sum()) for one in (mature, mature[train], mature[test]))
    facts: RowRecord = {
        "split_seed": seed,
        "train_rows": own,
        "set_aside": total - own - tested if len(mature) > len(train) + len(test) else 0,
        "inferred_time": roles.time if roles.time_inferred else None,
        "linked": keys.groups is not None and (roles.group is None or keys.links is not None),
    }
    if times is not None and not is_mature.all():
        facts |= {
            "too_young": round(counts[~is_mature].sum()),
            "mature_until": float(times[mature].max()),
        }
    return table.iloc[mature[train]], table.iloc[mature[test]].sort_index(), record | facts
