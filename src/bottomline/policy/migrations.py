"""Bringing the description of a policy that an earlier release saved up to today's format."""

import math
from collections.abc import Callable
from typing import Any

from bottomline.models.records import Saved

# So few categories that all of them were kept, and new ones are unusual.
FEW_CATEGORIES = 100


def _from_format_1(saved: Saved) -> Saved:
    """Format 1 had no schema, roles, training summary or model check, and one class order."""
    record, count = dict(saved["record"]), len(saved["labels"]["classes"])
    order, reading = record.pop("order", {}), record.pop("reading", None)
    profile, confirmed = record.pop("profile", {}), record.pop("confirmed", [])
    features = {one["name"]: one for one in saved["preparation"]["features"]}
    columns = [
        _column_of_format_1(name, features.get(name), reading, profile.get(str(name)))
        for name in saved["preparation"]["columns"]
    ]

    def model(entry: Saved) -> Saved:
        positive = entry.pop("positive_column")
        places = [1 - positive, positive] if count == 2 else [*range(count)]
        return entry | {"columns": places, "margins": False}

    def with_origins(entry: Saved) -> Saved:
        return entry | {
            "features": [one | {"origin": 0.0, "raw": True} for one in entry["features"]]
        }

    estimates, group = saved["estimates"], order.get("group")
    return saved | {
        "schema": {"columns": columns, "filter": []},
        "roles": {"confirmed": confirmed, "id": None, "time": order.get("time")}
        | {"group": None if group is True else group, "grouped": group is not None}
        | {"time_inferred": False},
        "training": {"base_rates": [], "profile": profile, "digests": None, "total": None}
        | {"chance": 0.0, "last_time": None, "leaks": None},
        "models": [*map(model, saved["models"])],
        "preparation": with_origins(saved["preparation"]),
        "estimates": estimates
        and estimates | {"preparation": with_origins(estimates["preparation"])},
        "model_check": None,
        "record": record,
    }


def _column_of_format_1(
    name: Any, feature: Saved | None, reading: Saved | None, spread: Any
) -> Saved:
    """Rebuild a column's schema from its feature and, in a project, from how its file was read."""
    reading = reading or {"kinds": {}, "ways": {}, "units": {}}
    feature = feature or {"kind": None, "levels": [], "typical": None}
    kinds = {"number": "number", "date": "date", "duration": "duration"}
    kinds |= {"category": "text", "one_hot": "text"}
    kind = kinds.get(feature["kind"]) or reading["kinds"].get(name, "other")
    levels, unit = feature["levels"], reading["units"].get(name)
    # Only a project's profile shows that no value was missing, beside a category such as None.
    words = [one for one in ("none", "na", "n/a", "null") if one in levels]
    is_complete = spread is not None and spread[2][-1] == 0
    is_plain_number = feature["kind"] == "number" and unit != "%"
    return {
        "name": name,
        "kind": kind,
        "format": reading["ways"].get(name),
        "unit": unit,
        "scale": max(abs(feature["typical"] or 0), 1) if is_plain_number else None,
        "categories": levels,
        "missing_as": words[0] if len(words) == 1 and is_complete else None,
        "complete": False,
        "closed": 0 < len(levels) < FEW_CATEGORIES,
        "case": "lower",
    }


def _from_format_2(saved: Saved) -> Saved:
    """Format 2 had no free text and no history."""

    def without_history(part: Saved) -> Saved:
        return part | {"preparation": part["preparation"] | {"history": None}}

    estimates = saved["estimates"] and without_history(saved["estimates"])
    roles = saved["roles"] | {"entities": []}
    return without_history(saved) | {"roles": roles, "estimates": estimates}


def _from_format_3(saved: Saved) -> Saved:
    """Format 3 had no numeric outcome, experiment or spend, and its estimates had only a mean.

    Nor did it record protected columns, monotone constraints or reference rows.
    """

    def with_history(part: Saved) -> Saved:
        history = part["preparation"]["history"]
        changed = {"history": history and history | {"outcome_decimals": None}}
        return part | {"preparation": part["preparation"] | changed}

    if estimates := saved["estimates"]:
        cells = [one | {"correction": _certain(**one["correction"])} for one in estimates["cells"]]
        estimates = with_history(estimates) | {"cells": cells}
    record, free = dict(saved["record"]), {"spend_price": 0.0}
    if validation := record.get("validation"):
        rules = [rule | free for rule in validation["rules"]]
        record["validation"] = validation | {"rules": rules}
    changed = {"estimates": estimates, "rule": saved["rule"] | free, "record": record}
    added: Saved = {"treatment": None, "protected": [], "monotone": [], "references": []}
    return with_history(saved) | changed | added


def _certain(origin: float, scale: float, most: float, trees: str | None) -> Saved:
    """Return the distribution that is certain to be ``origin + scale * min(exp(trees), most)``."""
    shift, flat, end = 50.0, {"knots": [0.0], "values": [0.0], "slope": 0.0}, origin + scale * most
    # A power of 0 is the logarithm of one plus the distance. In so small a unit, the one is lost.
    transform = {"origin": origin, "unit": scale * math.exp(-shift), "power": 0.0}
    return {
        "transform": transform | {"mean": shift, "deviation": 1.0},
        "curves": {"centre": flat, "spread": flat},
        "trees": {"centre": trees} if trees else {},
        "knots": [0.0],
        "residuals": [[0.0] * 96],
        "bounds": [None, end] if scale > 0 else [end, None],
        "whole": False,
    }


def _from_format_4(saved: Saved) -> Saved:
    """Format 4 took all times in UTC, ignored the case of ids, and kept only a number's scale."""
    typical = {one["name"]: one["typical"] for one in saved["preparation"]["features"]}

    def column(entry: Saved) -> Saved:
        scale, median = entry["scale"], typical.get(entry["name"])
        median = abs(median) if isinstance(median, float) and median else scale
        # Training gave up `complete` for a confirmed column, and format 1 has no true scale.
        sizes = [0.0, median, 2 * scale] if scale and entry["complete"] else []
        return entry | {"zone": "UTC", "sizes": sizes, "sign": 0}

    def with_ids(part: Saved) -> Saved:
        history = part["preparation"]["history"]
        changed = {"history": history and history | {"ids": "caseless", "nonzero_share": 0.0}}
        return part | {"preparation": part["preparation"] | changed}

    schema = saved["schema"] | {"columns": [*map(column, saved["schema"]["columns"])]}
    estimates = saved["estimates"] and with_ids(saved["estimates"])
    return with_ids(saved) | {"schema": schema, "estimates": estimates}


def _from_format_5(saved: Saved) -> Saved:
    """Format 5 took every outcome to be complete, and kept a gap only for its history."""
    censoring = dict.fromkeys(["propensity", "duration", "horizon", "censored", "target"])
    added: Saved = {"censoring": censoring | {"columns": []}, "timing": None, "support": None}
    return saved | added | {"roles": saved["roles"] | {"gap": 0.0}}


def _from_format_6(saved: Saved) -> Saved:
    """Format 6 had no business rules."""
    return saved | {"business_rules": []}


def _from_format_7(saved: Saved) -> Saved:
    """Format 7 had no related tables."""

    def unrelated(part: Saved) -> Saved:
        return part | {"preparation": part["preparation"] | {"related": None}}

    others = {key: saved[key] and unrelated(saved[key]) for key in ("estimates", "support")}
    return unrelated(saved) | others | {"roles": saved["roles"] | {"keys": []}}


# Each step takes a description of its format, and returns one of the next.
MIGRATIONS: dict[int, Callable[[Saved], Saved]] = {
    1: _from_format_1,
    2: _from_format_2,
    3: _from_format_3,
    4: _from_format_4,
    5: _from_format_5,
    6: _from_format_6,
    7: _from_format_7,
}
