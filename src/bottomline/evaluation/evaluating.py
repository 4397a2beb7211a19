"""From labelled rows to their ledger and all of their figures."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.cases import Cases
from bottomline.data.frames import column, finite
from bottomline.data.ordering import Order
from bottomline.decisions.policy import Policy
from bottomline.errors import InputError
from bottomline.evaluation.bands import Bands
from bottomline.evaluation.books import Books
from bottomline.evaluation.breakdown import by_band, gain_curve, segments
from bottomline.evaluation.checks import data_checks, repeats
from bottomline.evaluation.curves import curves
from bottomline.evaluation.effects import feature_effects
from bottomline.evaluation.holding import limits_held
from bottomline.evaluation.sensitivity import sensitivity
from bottomline.evaluation.summary import Figures, headline, totals
from bottomline.models.features import Name
from bottomline.models.preparation import as_names

WITHOUT_REPEATS = ("rows", "score", "payoff", "gain", "savings", "gain_over_yardstick")


def evaluate_cases(
    policy: Policy,
    cases: Cases,
    training: Cases | None,
    order: Order,
    time: Name | None,
    baseline: Any,
    by: Collection[Name],
) -> tuple[pd.DataFrame, Figures]:
    """Return the ledger, and the figures that a summary holds under ``test``."""
    columns = [column(cases.frame, name, "`segments`") for name in by]
    books = Books.open(policy, cases, baseline, order)
    ledger, figures = books.ledger(), headline(books) | totals(books)
    figures |= {"limits": limits_held(books), "repeats": None, "without_repeats": None}
    if training is not None:
        ledger["repeats_training"] = repeated = repeats(policy, cases, training)
        figures["repeats"] = int(repeated.sum())
        if repeated.any() and cases.weights[~repeated].any():
            rest = headline(books.take(np.flatnonzero(~repeated)))
            rest["gain_over_yardstick"] = finite(books.gains[~repeated].sum())
            figures["without_repeats"] = {key: rest[key] for key in WITHOUT_REPEATS}
    return ledger, figures | {
        "gain_curve": gain_curve(books),
        "segments": segments(books, columns),
        "periods": [] if time is None else by_band(books, Bands.of_times(cases.frame[time])),
        "sensitivity": sensitivity(books),
        "curves": curves(books),
        "effects": feature_effects(books),
        "checks": data_checks(books, training),
    }


def order_of(
    policy: Policy, frame: pd.DataFrame, groups: Any, time: Name | None
) -> tuple[Order, dict[str, Any]]:
    """Read the rows' times and groups, and name their columns. By default they are the search's."""
    fitted = policy.record.get("order", {})
    time = next(iter(as_names(time)), fitted.get("time"))
    groups = groups.item() if isinstance(groups, np.generic) else groups
    if groups is None and (groups := fitted.get("group")) is True:
        raise InputError(
            "The search kept groups of rows together, and the interval must too. Pass `groups`."
        )
    named = {"time": time, "group": groups if isinstance(groups, str | int) else None}
    if named["group"] is not None:
        groups = column(frame, groups, "`groups`")
    if groups is not None and np.shape(groups) != (len(frame),):
        raise InputError(
            f"`groups` has shape {np.shape(groups)}, but there are {len(frame):,} rows. "
            "Pass one group a row, or a column's name."
        )
    return Order.of(None if time is None else column(frame, time, "`time`"), groups, None), named
