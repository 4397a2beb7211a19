"""The summary that a report is written from, and which of its figures make the headline."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

from bottomline.data.labels import Label, index_of
from bottomline.errors import InputError, hint

# Raised when a key is removed or changes its meaning, and not when one is added.
FORMAT_VERSION = 1

# Any part of a summary. It holds only what JSON can.
Figures = dict[str, Any]


class Summary(TypedDict):
    """The top level of ``summary.json``. The manual's reference describes each key."""

    format_version: int
    data: dict[str, Any]
    test: Figures
    yearly: Figures | None
    validation: Figures | None
    objective: dict[str, Any]
    policy: dict[str, Any]
    search: dict[str, Any] | None
    configuration: dict[str, Any] | None
    seed: int | None
    versions: dict[str, dict[str, str] | None]
    currency: str | None
    outcome_names: dict[str, str]
    alternatives: Figures | None
    card: dict[str, str]
    what_if: list[Figures]
    # Only in a backtest, which has fewer of the keys above.
    backtest: NotRequired[Figures]
    # Only in a project.
    promotion: NotRequired[Figures]
    refit: NotRequired[Figures | None]
    policy_numbers: NotRequired[dict[str, int]]


def interval_of(low: float, high: float) -> list[float] | None:
    """Return an interval as a summary holds it, which is None unless it has both bounds."""
    return [float(low) + 0.0, float(high) + 0.0] if math.isfinite(high - low) else None


def new_rows(test: Figures) -> Figures:
    """Return the figures of the test rows that are new to the policy, and so can prove a gain."""
    return dict(test["without_repeats"] or test)


def headline_gain(test: Figures) -> Figures:
    """Return the gain over the current rule, or else over the best simple rule."""
    new = new_rows(test)
    return dict(new["today"] or new["best_allowed"] or new)


def may_claim_gain(test: Figures) -> bool:
    """Say whether some test rows are new, and no column leaks the outcome."""
    return not test["checks"]["leaks"] and bool(test["without_repeats"] or not test["repeats"])


def is_loss(gain: Figures) -> bool:
    """Say whether a gain's interval is wholly below zero."""
    return bool(gain["gain_interval"] and gain["gain_interval"][1] < 0)


def policy_name(summary: Mapping[str, Any], name: str) -> str:
    """Return what people call a policy: its number, or its stored name if it has none."""
    return str(summary.get("policy_numbers", {}).get(name, name))


def names_by_label(given: Mapping[Any, str], labels: Sequence[Label]) -> dict[str, str]:
    """Check the names that a user gave to outcomes, and key them by each real label's text."""
    names: dict[str, str] = {}
    for label, name in given.items():
        if (place := index_of(label, labels)) is None:
            raise InputError(
                f"`outcome_names` has the unknown label {label!r}. {hint(label, labels)}"
            )
        if not isinstance(name, str) or not name.strip():
            raise InputError(
                f"`outcome_names` calls {label!r} {name!r}. Give text, such as 'fraud'."
            )
        if str(labels[place]) in names or name in names.values():
            raise InputError(f"`outcome_names` repeats {label!r} or {name!r}. Use each only once.")
        names[str(labels[place])] = name
    return names
