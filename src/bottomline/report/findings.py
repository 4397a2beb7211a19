"""What was checked in the rows, and what a reader must know before trusting the headline."""

from collections.abc import Iterator
from typing import NamedTuple

from bottomline.errors import listing
from bottomline.report.numbers import money, number, percent, rows
from bottomline.report.wording import Summary, lead, outcome_name

LEFT_OUT = {"identifier": "row identifiers", "constant": "constant"}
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
    checks = (_split, _leaks, _left_out, _repeats, _outcomes, _drift)
    return [finding for check in checks for finding in check(summary)]


def cautions(summary: Summary) -> list[str]:
    """Return what qualifies the headline."""
    test, lines = summary["test"], [one.found for one in findings(summary) if one.caution]
    if (largest := test["largest_rows"]) and largest["share"] > 0.5 and lead(test)["gain_is_clear"]:
        lines.append(f"Just {rows(largest['rows'])} made {percent(largest['share'])} of the gain.")
    if summary["objective"]["counts_errors"]:
        lines.append(
            "Every error costs 1, so the figures count errors and not money. "
            "Fill in the `objective`."
        )
    return lines


def for_the_terminal(summary: Summary) -> list[str]:
    """Return the cautions, after what was left out of the training."""
    left_out = [one.found for one in _left_out(summary)]
    return left_out + cautions(summary)


def _split(summary: Summary) -> Iterator[Finding]:
    data, kept = summary["data"], []
    if "train_rows" not in data:  # The user made the split.
        return
    if data["time"] is not None:
        kept.append(f"are later in {data['time']!r} than the training rows")
    if data["group"] is not None:
        kept.append(f"share no {data['group']!r} with the training rows")
    drawn = "come from a file of their own" if data["test_file_rows"] else "were drawn at random"
    yield Finding("The split", f"The test rows {' and '.join(kept) or drawn}.")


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
        why = "to keep the test rows' time or groups apart"
        yield Finding("Rows", f"{aside:,} rows were set aside, {why}.")


def _repeats(summary: Summary) -> Iterator[Finding]:
    repeats, rest = summary["test"]["repeats"], summary["test"]["without_repeats"]
    if repeats == 0:
        yield Finding("Repeats", "No test row repeats a training row.")
    if not repeats:
        return
    found = f"A training row is repeated in {rows(repeats, 'test')}."
    if rest and rest["gain"] is None:
        found += f" Without them the score is {number(rest['score'])}."
    elif rest:
        gain, savings = lead(rest)["gain"], lead(rest)["savings"]
        found += f" Without them the gain is {money(gain, summary['currency'])}"
        found += "." if savings is None else f" (savings {percent(savings)})."
    yield Finding("Repeats", found, caution=repeats >= 0.01 * summary["test"]["rows"])


def _outcomes(summary: Summary) -> Iterator[Finding]:
    tested, outcomes = summary["test"]["rows"], summary["test"]["checks"]["outcomes"]
    rarest = min(outcomes, key=lambda one: one["rows"])
    few = rarest["rows"] < FEW_ROWS
    found = f"{'only ' * few}{rows(rarest['rows'], 'test')}"
    name = outcome_name(summary, rarest["outcome"])
    yield Finding("Rarest outcome", f"The figures rest on {found} with {name}.", few)
    for one in outcomes if len(outcomes) > 2 else [rarest]:
        if not (then := one["training_share"]):
            continue
        now, error = one["share"], (then * (1 - then) / tested) ** 0.5
        shifted = not 1 / SHIFT < now / then < SHIFT and abs(now - then) > SHIFT_ERRORS * error
        if shifted or one is rarest:
            found = f"The share of {outcome_name(summary, one['outcome'])} is {percent(now)} of "
            found += f"the test rows, against {percent(then)} of the training rows."
            yield Finding("Outcome rate", found, shifted)


def _drift(summary: Summary) -> Iterator[Finding]:
    if drift := summary["test"]["checks"]["drift"]:
        yield Finding("Drift", drift_sentence(drift), any(one["drifted"] for one in drift))


def drift_sentence(drift: list[Summary]) -> str:
    """Name the columns that have drifted."""
    if drifted := [one["column"] for one in drift if one["drifted"]]:
        return f"Drifted from the training rows: {listing(drifted)}."
    return "No column has clearly drifted from the training rows."
