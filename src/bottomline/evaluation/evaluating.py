"""From labelled rows to their ledger and all of their figures."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.cases import Cases
from bottomline.data.frames import Name, as_names, column
from bottomline.data.roles import Roles
from bottomline.decisions.policy import Policy
from bottomline.errors import InputError
from bottomline.evaluation.bands import Bands
from bottomline.evaluation.books import Books
from bottomline.evaluation.breakdown import by_band, gain_curve, segments
from bottomline.evaluation.checks import data_checks
from bottomline.evaluation.curves import curves
from bottomline.evaluation.effects import feature_effects
from bottomline.evaluation.holding import limits_held
from bottomline.evaluation.overlap import find_overlap
from bottomline.evaluation.sensitivity import sensitivity
from bottomline.evaluation.summary import Figures, headline, totals


def evaluate_cases(
    policy: Policy,
    cases: Cases,
    training: Cases | None,
    time: Name | None,
    baseline: Any,
    by: Collection[Name],
) -> tuple[pd.DataFrame, Figures]:
    """Return the ledger, and the figures that a summary holds under ``test``."""
    columns = [column(cases.frame, name, "`segments`") for name in by]
    overlap, cases = find_overlap(policy, cases, training)
    books, repeated = Books.open(policy, cases, baseline), overlap.any
    ledger, figures = books.ledger(), headline(books) | totals(books)
    ledger["repeats_training"] = repeated
    figures |= {"limits": limits_held(books), "checks": data_checks(books, training)}
    is_checked = training is not None or bool(policy.training.digests)
    figures |= {"repeats": int(repeated.sum()) if is_checked else None, "without_repeats": None}
    figures["repeats_by_reason"] = overlap.counts()
    if repeated.any() and cases.weights[~repeated].any():
        figures["without_repeats"] = headline(books.take(np.flatnonzero(~repeated)))
    if figures["checks"]["leaks"]:
        _limit_claims(figures, None)
    elif repeated.any():
        _limit_claims(figures, figures["without_repeats"])
    return ledger, figures | {
        "gain_curve": gain_curve(books),
        "segments": segments(books, columns),
        "periods": [] if time is None else by_band(books, Bands.of_times(cases.frame[time])),
        "sensitivity": sensitivity(books),
        "curves": curves(books),
        "effects": feature_effects(books),
    }


def roles_for(policy: Policy, frame: pd.DataFrame, groups: Any, time: Name | None) -> Roles:
    """Return the policy's roles of columns, with a time and a group column that are given."""
    roles, seen = policy.roles, {*policy.preparation.seen}
    if (time := next(iter(as_names(time)), roles.time)) != roles.time:
        roles = replace(roles, time=time, time_inferred=False)
    if np.isscalar(groups):
        roles = replace(roles, group=as_names(groups)[0])
    elif groups is not None:
        roles = replace(roles, group=None)
    elif roles.grouped and roles.group is None:
        raise InputError(
            "The search kept groups of rows together, and the interval must too. Pass `groups`."
        )
    return replace(roles, hidden=tuple(name for name in frame.columns if name not in seen))


def _limit_claims(figures: Figures, proof: Figures | None) -> None:
    """Call a gain clear only if it also is in the ``proof``: the figures of the rows that count."""
    for key in ("today", "best_allowed", "no_model", None):
        ours = figures if key is None else figures[key]
        if ours and ours["gain_is_clear"]:
            theirs = proof and (proof if key is None else proof[key])
            ours["gain_is_clear"] = bool(theirs and theirs["gain_is_clear"])
