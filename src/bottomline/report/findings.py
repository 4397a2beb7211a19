"""What was checked in the rows, and what a reader must know before trusting the headline."""

from collections.abc import Iterator
from typing import NamedTuple

from bottomline.errors import listing
from bottomline.evaluation.constraints import STANDARD_ERRORS
from bottomline.evaluation.totals import Figures
from bottomline.objectives.constraints import ROUNDING
from bottomline.report import deployment_wording, experiment_wording, numeric_wording, wording
from bottomline.report.numbers import number, percent, rows
from bottomline.report.summary import Summary, headline_gain, may_claim_gain
from bottomline.report.wording import fitted_rows, outcome_name, repeats_sentence

LEFT_OUT = {"identifier": "identify rows", "constant": "never vary", "time": "give the time"}
LEFT_OUT |= {"personal": "hold names or contact details"}
FEW_ROWS = 30
# An outcome's share has shifted if it is off by this factor, and by so many standard errors.
SHIFT, SHIFT_ERRORS = 1.25, 3
# A numeric outcome's mean has shifted if it is clearly off, and by this share.
MEAN_SHIFT = 0.1
# The share of outcomes that must equal the current quantity to look like sales that sold out.
SOLD_OUT = 0.02


class Finding(NamedTuple):
    """A check, and what it found. A ``caution`` is repeated beside the headline."""

    check: str
    found: str
    caution: bool = False


def findings(summary: Summary) -> list[Finding]:
    """Return those of the checks that could be made."""
    is_numeric, is_experiment = (
        numeric_wording.is_numeric(summary),
        summary["test"].get("experiment"),
    )
    of_numbers = () if is_experiment else (_mean, _sold_out)
    checks = (
        *[_assignment] * bool(is_experiment),
        _split,
        _time,
        _period,
        _filter,
        _leaks,
        _left_out,
        _features,
        _repeats,
        *(of_numbers if is_numeric else (_rarest, _rates)),
        _drift,
    )
    return [finding for check in checks for finding in check(summary)]


def cautions(summary: Summary) -> list[str]:
    """Return what qualifies the headline."""
    test, lines = summary["test"], [one.found for one in findings(summary) if one.caution]
    is_claimed = headline_gain(test)["gain_is_clear"] and may_claim_gain(test)
    baseline = test["yardstick"] and wording.baseline_name(summary, test["yardstick"])
    if (largest := test["largest_rows"]) and largest["share"] > 0.5 and is_claimed:
        part = f"{percent(largest['share'])} of the gain over {baseline}"
        lines.append(f"Just {rows(largest['rows'])} made {part}.")
    if baseline and _baseline_violates(test):
        lines.append(f"The policy has to meet the constraints, which {baseline} violates.")
    lines += deployment_wording.cautions(summary)
    if summary["objective"]["counts_errors"]:
        lines.append(
            "Every error costs 1, so the figures count errors and not money. "
            "To see money, put your own payoffs in the `objective`."
        )
    if (summary["objective"].get("quantity") or {}).get("unit_costs") == ["1", "1"]:
        lines.append(
            "A unit short and a unit over both cost 1, so the figures count units and not money. "
            "To see money, put your own costs in the `objective`."
        )
    return lines


def _baseline_violates(test: Figures) -> bool:
    """Say whether the baseline violates a constraint, allowing it the policy's sampling error."""
    if test["yardstick"] != "today":
        return not test["baselines"][test["yardstick"]]["keeps_limits"]
    return any(
        (one["today"] - one["bound"]) * (1 if one["kind"].startswith("max_") else -1)
        > STANDARD_ERRORS * (one["standard_error"] or 0) + ROUNDING
        for one in test["limits"]
        if one["today"] is not None
    )


def for_the_terminal(summary: Summary) -> list[str]:
    """Return the cautions, after the columns and rows that were left out."""
    left_out = [one.found for check in (_time, _left_out, _features) for one in check(summary)]
    return left_out + cautions(summary)


def _assignment(summary: Summary) -> Iterator[Finding]:
    design, balance = (summary["test"]["experiment"][key] for key in ("design", "balance"))
    words = experiment_wording.DESIGNS[design]
    if design == "estimated" and balance:
        words += (
            f" Rows that got different actions differ most in {balance[0]['column']!r}. If that "
            "column was measured after the action, list it in `known_after`."
        )
    yield Finding("Assignment", words, design == "estimated")
    for sentence in experiment_wording.overlap_sentences(summary):
        yield Finding("Overlap", sentence, caution=True)


def _split(summary: Summary) -> Iterator[Finding]:
    data, fitted, kept = summary["data"], fitted_rows(summary), []
    if "train_rows" not in data:  # The user made the split.
        return
    if data["time"] is not None:
        kept.append(f"are later in {data['time']!r} than the {fitted}")
    if data["group"] is not None:
        kept.append(f"share no {data['group']!r} with the {fitted}")
    if data.get("linked"):
        kept.append(f"neither copy the {fitted} nor share an id with them")
    drawn = "come from a separate file" if data["test_file_rows"] else "were drawn at random"
    yield Finding("Test rows", f"The test rows {' and '.join(kept) or drawn}.")


def _time(summary: Summary) -> Iterator[Finding]:
    if summary["data"]["time_inferred"]:
        found = f"The outcome changes with {summary['data']['time']!r}, so that column was "
        found += "used as the time. If it is an ordinary feature, list it in `confirmed`."
        yield Finding("Time", found)


def _period(summary: Summary) -> Iterator[Finding]:
    if summary["test"]["period_too_short"]:
        found = "The test period is too short to show how the gain changes over time, so the "
        yield Finding("Test period", found + "interval may be too narrow.", caution=True)


def _filter(summary: Summary) -> Iterator[Finding]:
    if not (excluded := summary["data"].get("filtered_out")):
        return
    if numeric_wording.is_numeric(summary):
        found = f"The filter left out {rows(excluded['rows'])}. No figure includes those rows."
        yield Finding("Filter", found)
        return
    rarest, total = _rarest_outcome(summary), excluded["rows"]
    theirs = excluded["outcomes"].get(str(rarest["outcome"]), 0)
    found = f"The filter left out {rows(total)}, {theirs:,} of them with "
    found += f"{outcome_name(summary, rarest['outcome'])}. No figure includes those rows."
    yield Finding("Filter", found, theirs >= max(5, 2 * rarest["share"] * total))


def _leaks(summary: Summary) -> Iterator[Finding]:
    leaks, exempt = (summary["test"]["checks"][key] for key in ("leaks", "confirmed"))
    if leaks:
        found = f"{listing(leaks)} gives the outcome away on its own. If it is filled in after the "
        found += "decision, the policy cannot earn these figures, so list it in `ignore`."
        yield Finding("Leaks", found, caution=True)
    elif leaks is not None:
        others = (
            f", other than {listing(exempt)}, which is listed in `confirmed`," if exempt else ""
        )
        yield Finding("Leaks", f"No column{others} gives the outcome away on its own.")


def _left_out(summary: Summary) -> Iterator[Finding]:
    for reason, words in LEFT_OUT.items():
        if names := [name for name, why in summary["policy"]["left_out"].items() if why == reason]:
            yield Finding("Columns", f"Columns that {words} were left out: {listing(names)}.")
    if aside := summary["data"].get("set_aside"):
        why = (
            f"so that the test rows share no period, group or copy with the {fitted_rows(summary)}"
        )
        yield Finding("Rows", f"The split set aside {rows(aside)}, {why}.")


def _features(summary: Summary) -> Iterator[Finding]:
    if text := summary["policy"].get("text"):
        yield Finding("Free text", f"The models read the words in {listing(text)}.")
    if history := summary["policy"].get("history"):
        outcomes = "They read no earlier outcome, as no `gap` says how long one takes to be known."
        if history["gap"]:
            outcomes = f"The figures assume that each outcome is known after {history['gap']}."
        entities = " and ".join(map(repr, history["entities"]))
        past = f"The models read the last {history['windows'][-1]} of each {entities}."
        yield Finding("History", f"{past} {outcomes}")


def _repeats(summary: Summary) -> Iterator[Finding]:
    test = summary["test"]
    if test["repeats"] == 0:
        yield Finding("Repeated rows", f"No test row repeats one of the {fitted_rows(summary)}.")
    elif test["repeats"] and not may_claim_gain(test):  # The headline has said so.
        yield Finding("Repeated rows", repeats_sentence(summary))
    elif test["repeats"]:
        scope = " The headline uses only the new rows, but the tables and charts use all rows."
        yield Finding("Repeated rows", repeats_sentence(summary) + scope, caution=True)
    if wording.has_own_model(summary):
        found = "The rows that the existing model or score was built from are unknown. If they "
        yield Finding("Existing model", found + "include test rows, the figures are too good.")


def _rarest_outcome(summary: Summary) -> Figures:
    return dict(min(summary["test"]["checks"]["outcomes"], key=lambda one: one["rows"]))


def _rarest(summary: Summary) -> Iterator[Finding]:
    rarest = _rarest_outcome(summary)
    name, few = outcome_name(summary, rarest["outcome"]), rarest["rows"] < FEW_ROWS
    found = f"The figures rest on {'only ' * few}{rows(rarest['rows'], 'test')} with {name}."
    yield Finding("Rarest outcome", found if rarest["rows"] else f"No test row has {name}.", few)


def _rates(summary: Summary) -> Iterator[Finding]:
    """Compare the rarest outcome's rate with what was expected, and any other's that is far off."""
    rarest, outcomes = _rarest_outcome(summary), summary["test"]["checks"]["outcomes"]
    for one in outcomes if len(outcomes) > 2 else [rarest]:
        now, then, foreseen = one["share"], one["training_share"], one["predicted_share"]
        shifted = any(_is_far(now, other, summary["test"]["rows"]) for other in (then, foreseen))
        if shifted or one == rarest:
            found = f"The rate of {outcome_name(summary, one['outcome'])} is {percent(now)} in "
            found += f"the test rows, and the policy predicted {percent(foreseen)}."
            found += (
                "" if then is None else f" It was {percent(then)} in the {fitted_rows(summary)}."
            )
            yield Finding("Outcome rate", found, shifted)


def _is_far(share: float, expected: float | None, tested: int) -> bool:
    if not expected:
        return False
    error = (expected * (1 - expected) / tested) ** 0.5
    return not 1 / SHIFT < share / expected < SHIFT and abs(share - expected) > SHIFT_ERRORS * error


def _mean(summary: Summary) -> Iterator[Finding]:
    """Compare a numeric outcome's mean with what was forecast."""
    own, target = summary["test"]["distribution"], numeric_wording.target_name(summary)
    now, foreseen, (low, high) = (
        own["mean_outcome"],
        own["mean_forecast"],
        own["mean_error_interval"],
    )
    found = f"The mean of {target} is {number(now)} in the test rows, and the policy forecast "
    found += (
        f"{number(foreseen)}. It was {number(own['training_mean'])} in the {fitted_rows(summary)}."
    )
    is_clear = None not in (low, high) and low * high > 0
    yield Finding("Mean outcome", found, is_clear and abs(now - foreseen) > MEAN_SHIFT * abs(now))


def _sold_out(summary: Summary) -> Iterator[Finding]:
    """Notice outcomes that stop at the current quantity, as sales do when the stock runs out."""
    today = summary["test"]["baselines"].get("today", {}).get("quantity")
    if today and today["equal_share"] > SOLD_OUT and today["service_level"] >= 1 - SOLD_OUT / 2:
        found = (
            f"The outcome equals the current rule's quantity on {percent(today['equal_share'])} "
        )
        found += f"of the rows, and is hardly ever more. {numeric_wording.SOLD_OUT}"
        yield Finding("Sold out", found, caution=True)


def _drift(summary: Summary) -> Iterator[Finding]:
    if drift := summary["test"]["checks"]["drift"]:
        yield Finding("Drift", drift_sentence(drift), any(one["drifted"] for one in drift))


def drift_sentence(drift: list[Figures]) -> str:
    """Name the columns that have drifted."""
    if drifted := [one["column"] for one in drift if one["drifted"]]:
        return f"These columns have drifted since the policy was fitted: {listing(drifted)}."
    return "No column has clearly drifted since the policy was fitted."
