"""What was checked in the rows, and what a reader must know before trusting the headline."""

from collections.abc import Iterator
from typing import NamedTuple

from bottomline.errors import listing
from bottomline.report.numbers import percent, rows
from bottomline.report.wording import Summary, lead, objection, outcome_name, repeats_sentence, way

LEFT_OUT = {"identifier": "row identifiers", "constant": "constant", "time": "the time"}
FEW_ROWS = 30
# An outcome's share has shifted if it is off by this factor, and by so many standard errors.
SHIFT, SHIFT_ERRORS = 1.25, 3


class Finding(NamedTuple):
    """A check, and what it found. A ``caution`` is repeated beside the headline."""

    check: str
    found: str
    caution: bool = False


def findings(summary: Summary) -> list[Finding]:
    """Return those of the checks that could be made."""
    checks = (_split, _time, _period, _filter, _leaks, _left_out, _repeats, _rarest, _rates, _drift)
    return [finding for check in checks for finding in check(summary)]


def cautions(summary: Summary) -> list[str]:
    """Return what qualifies the headline."""
    test, lines = summary["test"], [one.found for one in findings(summary) if one.caution]
    is_claimed = lead(test)["gain_is_clear"] and not objection(test)
    if (largest := test["largest_rows"]) and largest["share"] > 0.5 and is_claimed:
        part = f"{percent(largest['share'])} of the gain over {way(test['yardstick'])}"
        lines.append(f"Just {rows(largest['rows'])} made {part}.")
    if test["yardstick"] and not test["baselines"][test["yardstick"]]["keeps_limits"]:
        lines.append(f"The policy is held to the limits, which {way(test['yardstick'])} breaks.")
    if summary["objective"]["counts_errors"]:
        lines.append(
            "Every error costs 1, so the figures count errors and not money. "
            "Fill in the `objective`."
        )
    return lines


def for_the_terminal(summary: Summary) -> list[str]:
    """Return the cautions, after what was left out of the training."""
    left_out = [one.found for check in (_time, _left_out) for one in check(summary)]
    return left_out + cautions(summary)


def _split(summary: Summary) -> Iterator[Finding]:
    data, kept = summary["data"], []
    if "train_rows" not in data:  # The user made the split.
        return
    if data["time"] is not None:
        kept.append(f"are later in {data['time']!r} than the training rows")
    if data["group"] is not None:
        kept.append(f"share no {data['group']!r} with the training rows")
    if data.get("linked"):
        kept.append("share no id and no copy with the training rows")
    drawn = "come from a file of their own" if data["test_file_rows"] else "were drawn at random"
    yield Finding("The split", f"The test rows {' and '.join(kept) or drawn}.")


def _time(summary: Summary) -> Iterator[Finding]:
    if summary["data"]["time_inferred"]:
        found = f"The outcome's rate moves with the date, so {summary['data']['time']!r} was taken "
        yield Finding(
            "Time", found + "as the time. If it is an ordinary feature, list it in `confirmed`."
        )


def _period(summary: Summary) -> Iterator[Finding]:
    if summary["test"]["period_too_short"]:
        found = "The test period is too short to show how the gain changes over time, so the "
        yield Finding("Test period", found + "interval may be too narrow.", caution=True)


def _filter(summary: Summary) -> Iterator[Finding]:
    if not (dropped := summary["data"].get("filtered_out")):
        return
    rarest, total = _rarest_outcome(summary), dropped["rows"]
    theirs = dropped["outcomes"].get(str(rarest["outcome"]), 0)
    found = f"The filter left out {rows(total)}, {theirs:,} of them with "
    found += f"{outcome_name(summary, rarest['outcome'])}. No figure counts those."
    yield Finding("The filter", found, theirs >= max(5, 2 * rarest["share"] * total))


def _leaks(summary: Summary) -> Iterator[Finding]:
    leaks, exempt = (summary["test"]["checks"][key] for key in ("leaks", "confirmed"))
    if leaks:
        found = f"{listing(leaks)} alone gives the outcome away. If it is filled in afterwards, "
        yield Finding("Leaks", found + "these figures cannot be earned: ignore it.", caution=True)
    elif leaks is not None:
        others = f", other than {listing(exempt)}, which was confirmed," if exempt else ""
        yield Finding("Leaks", f"No column{others} alone gives the outcome away.")


def _left_out(summary: Summary) -> Iterator[Finding]:
    for reason, words in LEFT_OUT.items():
        if names := [name for name, why in summary["policy"]["left_out"].items() if why == reason]:
            yield Finding("Columns", f"Left out as {words}: {listing(names)}.")
    if aside := summary["data"].get("set_aside"):
        why = "to keep the test rows' time, groups or copies apart"
        yield Finding("Rows", f"{aside:,} rows were set aside, {why}.")


def _repeats(summary: Summary) -> Iterator[Finding]:
    test = summary["test"]
    if test["repeats"] == 0:
        yield Finding("Repeats", "No test row is a training row, or a copy of one.")
    elif test["repeats"] and objection(test):  # The headline has said so.
        yield Finding("Repeats", repeats_sentence(summary))
    elif test["repeats"]:
        scope = " The headline is of the new rows, and the tables and charts are of all rows."
        yield Finding("Repeats", repeats_sentence(summary) + scope, caution=True)


def _rarest_outcome(summary: Summary) -> Summary:
    return dict(min(summary["test"]["checks"]["outcomes"], key=lambda one: one["rows"]))


def _rarest(summary: Summary) -> Iterator[Finding]:
    rarest = _rarest_outcome(summary)
    name, few = outcome_name(summary, rarest["outcome"]), rarest["rows"] < FEW_ROWS
    found = f"The figures rest on {'only ' * few}{rows(rarest['rows'], 'test')} with {name}."
    yield Finding("Rarest outcome", found if rarest["rows"] else f"No test row has {name}.", few)


def _rates(summary: Summary) -> Iterator[Finding]:
    """Hold the rarest outcome's rate against what was expected, and any other's that is far off."""
    rarest, outcomes = _rarest_outcome(summary), summary["test"]["checks"]["outcomes"]
    for one in outcomes if len(outcomes) > 2 else [rarest]:
        now, then, foreseen = one["share"], one["training_share"], one["predicted_share"]
        shifted = any(_is_far(now, other, summary["test"]["rows"]) for other in (then, foreseen))
        if shifted or one == rarest:
            found = f"The share of {outcome_name(summary, one['outcome'])} is {percent(now)} of "
            found += f"the test rows, where the policy predicted {percent(foreseen)}"
            found += "." if then is None else f" and the training rows had {percent(then)}."
            yield Finding("Outcome rate", found, shifted)


def _is_far(share: float, expected: float | None, tested: int) -> bool:
    if not expected:
        return False
    error = (expected * (1 - expected) / tested) ** 0.5
    return not 1 / SHIFT < share / expected < SHIFT and abs(share - expected) > SHIFT_ERRORS * error


def _drift(summary: Summary) -> Iterator[Finding]:
    if drift := summary["test"]["checks"]["drift"]:
        yield Finding("Drift", drift_sentence(drift), any(one["drifted"] for one in drift))


def drift_sentence(drift: list[Summary]) -> str:
    """Name the columns that have drifted."""
    if drifted := [one["column"] for one in drift if one["drifted"]]:
        return f"Drifted from the training rows: {listing(drifted)}."
    return "No column has clearly drifted from the training rows."
