"""What was checked in the rows, and what a reader must know before trusting the headline."""

from collections.abc import Iterator
from operator import itemgetter

import numpy as np
from markupsafe import Markup

from bottomline.data.confirmed import confirming
from bottomline.errors import listing
from bottomline.features.drift import Drift, bins_of, profile
from bottomline.features.leaks import find_leaks
from bottomline.report.blocks import Block, facts, heading, text
from bottomline.report.evaluation import Evaluation
from bottomline.report.numbers import percent, rows, series
from bottomline.report.section import Finding, Section
from bottomline.report.sections import (
    budget,
    business_rules,
    constraints,
    decisions,
    distribution,
    experiment,
    quantities,
    unseen,
)
from bottomline.report.summary import Figures, may_claim_gain
from bottomline.report.view import SummaryView

LEFT_OUT = {"identifier": "identify rows", "constant": "never vary", "time": "give the time"}
LEFT_OUT |= {"personal": "hold names or contact details"}
NOT_NEW = {
    "training_rows": "are {} or copies of them",
    "shared_group": "share a group, such as a customer, with {}",
    "not_later": "are not later than the {}",
    "unknown": "may be {}",
}
FEW_ROWS = 30
# A share has shifted if it is off by the factor SHIFT, and by SHIFT_ERRORS standard errors.
SHIFT, SHIFT_ERRORS = 1.25, 3


def _figures(evaluation: Evaluation) -> Figures:
    """Count each outcome's rows, beside what is known of the training rows, and name any leaks."""
    test, training, task = evaluation.dataset, evaluation.training, evaluation.problem.task
    seen = evaluation.ledger.seen
    features, summary = evaluation.policy.predictor.features, evaluation.policy.metadata.training
    rates, histograms, leaks = summary.base_rates, summary.profile, summary.leaks
    if training is not None:
        rates = task.base_rates(training)
        histograms = profile(features, training.population, evaluation.policy.metadata.roles.time)
    drift = Drift(histograms)
    drift.add(bins_of(features, histograms, test.frame), test.weights)
    if leaks is None:  # The search had too few rows to tell, or a policy of format 1 did not say.
        doubted = features.doubted(test.roles.trusted("leak"))
        found = find_leaks((seen if training is None else training).complete_rows(), doubted)
        found = find_leaks(seen.complete_rows(), doubted) if found is None else found
        leaks = None if found is None else {name: leak.score for name, leak in found.items()}
    predicted = np.average(evaluation.as_observed.probability, axis=0, weights=seen.weights)
    shares = task.base_rates(seen)
    outcomes = [
        {
            "outcome": label,
            "rows": int(np.count_nonzero(seen.weights[seen.outcomes == code])),
            "share": shares[code],
            "predicted_share": float(predicted[code]),
            "training_share": rates[code] if rates else None,
        }
        for code, label in enumerate(task.labels.outcomes)
    ]
    checks = {"outcomes": outcomes, "leaks": leaks, "confirmed": test.roles.trusted("leak")}
    return checks | {"drift": drift.figures() if histograms else None}


def findings(summary: SummaryView) -> list[Finding]:
    """Return those of the checks that could be made."""
    checks = (
        experiment.findings,
        _split,
        _time,
        short_period,
        _filter,
        _leaks,
        _left_out,
        _features,
    )
    of_outcomes = (_repeats, _rates, distribution.findings, _drift)
    return [finding for check in (*checks, *of_outcomes) for finding in check(summary)]


def left_out(summary: SummaryView) -> list[str]:
    """Say which columns and rows the models did without, and what else they read."""
    return [one.found for check in (_time, _left_out, _features) for one in check(summary)]


def cautions(summary: SummaryView) -> Iterator[str]:
    """Yield what qualifies the headline."""
    yield from (one.found for one in findings(summary) if one.caution)
    for more in (
        unseen.cautions,
        unseen.estimate_cautions,
        decisions.cautions,
        constraints.cautions,
        budget.cautions,
        business_rules.cautions,
        without_money,
    ):
        yield from more(summary)


def without_money(summary: SummaryView) -> Iterator[str]:
    """Say if the payoffs only count errors."""
    if summary.objective["counts_errors"]:
        yield (
            "Every error costs 1, so the figures count errors and not money. "
            "To see money, put your own payoffs in the `objective`."
        )
    if (summary.objective.get("quantity") or {}).get("unit_costs") == ["1", "1"]:
        yield (
            "A unit short and a unit over both cost 1, so the figures count units and not money. "
            "To see money, put your own costs in the `objective`."
        )


def repeats_advice(summary: SummaryView) -> str:
    """Say what to do about test rows that are not new."""
    data, words = summary.data, "Only rows that are new to the policy can prove a gain."
    if summary.test["repeats_by_reason"]["not_later"] and data["time_inferred"]:
        words += (
            f" The outcome changes with {data['time']!r}, so test on later rows. If your "
            "dates are ordinary features, list them all in `confirmed`, for the check 'time'."
        )
    if summary.test["repeats_by_reason"].get("unknown"):
        words += (
            " The policy was trained on a sample, and many test rows match rows of that sample. "
            "Drop the test rows that are in the training table, or raise `sample_size`."
        )
    return words


def drift_sentence(drift: list[Figures]) -> str:
    """Name the columns that have drifted."""
    if drifted := [one["column"] for one in drift if one["drifted"]]:
        return f"These columns have drifted since the policy was fitted: {listing(drifted)}."
    return "No column has clearly drifted since the policy was fitted."


def _render(summary: SummaryView) -> Iterator[Block]:
    flag = Markup('<b class="flag">Caution.</b> ')
    yield heading("Data checks")
    yield facts((one.check, flag * one.caution + text(one.found)) for one in findings(summary))
    yield heading("What past rows cannot show")
    yield from quantities.assumptions(summary)
    if summary.test.get("unseen"):
        yield from unseen.assumptions(summary)
    elif summary.test.get("experiment"):
        other = "another row's group" if summary.test["groups"] else "another row"
        yield (
            f"These figures assume that one row's action does not affect {other}, and that future "
            "rows will respond as the test rows did. They cover only the outcome that was "
            "measured, over the time for which it was measured. An offer that brings a purchase "
            "forward, or that wears off with use, earns less than is shown."
        )
    else:
        yield (
            "These figures assume that a decision does not change a row's outcome, and that future "
            "rows will be like the test rows. Cases that were turned away in the past have no "
            "outcomes, so this report says nothing about them. What an action achieves, such as "
            "whether an offer keeps a customer, is an assumption in the payoffs. Only an "
            "experiment with a control group can measure it."
        )


def _split(summary: SummaryView) -> Iterator[Finding]:
    data, fitted, kept = summary.data, summary.fitted_rows, []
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


def _time(summary: SummaryView) -> Iterator[Finding]:
    if summary.data["time_inferred"]:
        time = summary.data["time"]
        found = f"The outcome changes with {time!r}, so that column was used as the time. "
        found += f"If it is an ordinary feature, {confirming([time], 'time')}."
        yield Finding("Time", found)


def short_period(summary: SummaryView) -> Iterator[Finding]:
    """Say if the rows span too little time for their interval."""
    if summary.test["period_too_short"]:
        found = "The test period is too short to show how the gain changes over time, so the "
        yield Finding("Test period", found + "interval may be too narrow.", caution=True)


def _filter(summary: SummaryView) -> Iterator[Finding]:
    if not (excluded := summary.data.get("filtered_out")):
        return
    found, is_biased = f"The filter left out {rows(excluded['rows'])}", False
    if rarest := _rarest(summary):
        theirs = excluded["outcomes"].get(str(rarest["outcome"]), 0)
        found += f", {theirs:,} of them with {summary.outcome(rarest['outcome'])}"
        is_biased = theirs >= max(5, 2 * rarest["share"] * excluded["rows"])
    yield Finding("Filter", f"{found}. No figure includes those rows.", is_biased)


def _leaks(summary: SummaryView) -> Iterator[Finding]:
    leaks, exempt = (summary.test["checks"][key] for key in ("leaks", "confirmed"))
    if leaks:
        found = f"{listing(leaks)} gives the outcome away on its own. If it is filled in after the "
        found += "decision, the policy cannot earn these figures, so list it in `ignore`."
        yield Finding("Leaks", found, caution=True)
    elif leaks is not None:
        others = f", other than {listing(exempt)}, which is listed in `confirmed`,"
        found = f"No column{others if exempt else ''} gives the outcome away on its own."
        yield Finding("Leaks", found)


def _left_out(summary: SummaryView) -> Iterator[Finding]:
    for reason, words in LEFT_OUT.items():
        if names := [name for name, why in summary.policy["left_out"].items() if why == reason]:
            yield Finding("Columns", f"Columns that {words} were left out: {listing(names)}.")
    if young := summary.data.get("too_young"):
        which = f"{summary.counted(young)} whose outcomes were younger than the gap"
        yield Finding("Rows", f"No figure includes the {which}.")
    if aside := summary.data.get("set_aside"):
        why = f"so that the test rows share no period, group or copy with the {summary.fitted_rows}"
        yield Finding("Rows", f"The split set aside {summary.counted(aside)}, {why}.")


def _features(summary: SummaryView) -> Iterator[Finding]:
    if text := summary.policy.get("text"):
        yield Finding("Free text", f"The models read the words in {listing(text)}.")
    if history := summary.policy.get("history"):
        outcomes = "They read no earlier outcome, as no `gap` says how long one takes to be known."
        if history["gap"]:
            outcomes = f"The figures assume that each outcome is known after {history['gap']}."
        entities = " and ".join(map(repr, history["entities"]))
        past = f"The models read the last {history['windows'][-1]} of each {entities}."
        yield Finding("History", f"{past} {outcomes}")
    if tables := summary.policy.get("related"):
        delays = [
            f"those of {one['table']!r} within {one['delay']}".replace("within 0 days", "at once")
            for one in tables
            if one["delay"]
        ]
        look_ups = [repr(one["table"]) for one in tables if not one["delay"]]
        found = (
            [f"The figures assume that events arrive in time: {series(delays)}."] if delays else []
        )
        if look_ups:
            found.append(f"The figures assume that the values in {series(look_ups)} never changed.")
        yield Finding("Related tables", " ".join(found))


def _repeats(summary: SummaryView) -> Iterator[Finding]:
    test, fitted = summary.test, summary.fitted_rows
    if test["repeats"] == 0:
        yield Finding("Repeated rows", f"No test row repeats one of the {fitted}.")
    elif test["repeats"]:
        counts = test["repeats_by_reason"].items()
        which = series([f"{size:,} {NOT_NEW[key].format(fitted)}" for key, size in counts if size])
        found = f"Of the {rows(test['rows'], 'test')}, {which}. {repeats_advice(summary)}"
        if some_are_new := may_claim_gain(test):  # Otherwise the headline has said so.
            found += " The headline uses only the new rows, but the tables and charts use all rows."
        yield Finding("Repeated rows", found, some_are_new)
    if summary.has_own_model:
        found = "The rows that the existing model or score was built from are unknown. If they "
        yield Finding("Existing model", found + "include test rows, the figures are too good.")


def _rarest(summary: SummaryView) -> Figures | None:
    return min(summary.test["checks"]["outcomes"], key=itemgetter("rows"), default=None)


def _rates(summary: SummaryView) -> Iterator[Finding]:
    """Count the rarest outcome, and compare its rate with the expected, and any that is far off."""
    if not (rarest := _rarest(summary)):
        return
    name, few = summary.outcome(rarest["outcome"]), rarest["rows"] < FEW_ROWS
    found = f"The figures rest on {'only ' * few}{rows(rarest['rows'], 'test')} with {name}."
    yield Finding("Rarest outcome", found if rarest["rows"] else f"No test row has {name}.", few)
    outcomes = summary.test["checks"]["outcomes"]
    for one in outcomes if len(outcomes) > 2 else [rarest]:
        now, then, foreseen = one["share"], one["training_share"], one["predicted_share"]
        # Rows that were seen in part say as much as fewer whole ones.
        tested = one["rows"] / now if now and summary.test.get("unseen") else summary.test["rows"]
        shifted = any(_is_far(now, other, tested) for other in (then, foreseen))
        if shifted or one == rarest:
            found = f"The rate of {summary.outcome(one['outcome'])} is {percent(now)} in the test "
            found += f"rows, and the policy predicted {percent(foreseen)}."
            if then is not None:
                found += f" It was {percent(then)} in the {summary.fitted_rows}."
            yield Finding("Outcome rate", found, shifted)


def _is_far(share: float, expected: float | None, tested: float) -> bool:
    if not expected:
        return False
    error = (expected * (1 - expected) / tested) ** 0.5
    return not 1 / SHIFT < share / expected < SHIFT and abs(share - expected) > SHIFT_ERRORS * error


def _drift(summary: SummaryView) -> Iterator[Finding]:
    if drift := summary.test["checks"]["drift"]:
        yield Finding("Drift", drift_sentence(drift), any(one["drifted"] for one in drift))


SECTION = Section("checks", _figures, _render)
