"""The headline: the policy's score, its gain over each baseline, and what qualifies them."""

import math
from collections.abc import Iterator

import pandas as pd

from bottomline.errors import listing
from bottomline.report.blocks import Block, bold, note, paragraph
from bottomline.report.description import rule_sentence
from bottomline.report.evaluation import Evaluation
from bottomline.report.no_model import NoModel
from bottomline.report.numbers import count, number, percent, rows, series, shown_savings, span
from bottomline.report.section import Section
from bottomline.report.sections import (
    budget,
    checks,
    constraints,
    experiment,
    fairness,
    quantities,
    unseen,
)
from bottomline.report.sections.baselines import strategy_figures
from bottomline.report.sections.checks import NOT_NEW
from bottomline.report.summary import Figures, headline_gain, is_loss, may_claim_gain, new_rows
from bottomline.report.view import SummaryView

ONLY_WITH_PAYOFFS = ["gain_standard_error", "gain_interval", "gain_is_clear", "best_constant"]
ONLY_WITH_PAYOFFS += ["best_allowed", "today", "yardstick", "no_model", "forecast"]


def headline(evaluation: Evaluation) -> Figures:
    """Return the score and the money. A figure that does not apply, or is undefined, is None."""
    ledger = evaluation.ledger
    figures = {"rows": len(ledger.dataset), **strategy_figures(evaluation, evaluation.actions)}
    figures |= dict.fromkeys(ONLY_WITH_PAYOFFS)
    if not ledger.problem.payoffs:
        return figures
    if evaluation.no_model is not None:
        figures["no_model"] = over_no_model(evaluation, evaluation.no_model)
    if evaluation.by_forecast is not None:
        figures["forecast"] = evaluation.gain_over(evaluation.by_forecast)
    return figures | gains(evaluation)


def gains(evaluation: Evaluation) -> Figures:
    """Return the gains over the best constant actions and the current rule."""
    ledger, name_of = evaluation.ledger, evaluation.problem.space.name_of
    constants, allowed = map(ledger.always, ledger.constants), ledger.allowed_constants
    figures = evaluation.gain_over(ledger.always(ledger.best_constant), constants)
    figures["best_constant"] = name_of(ledger.best_constant)
    if ledger.best_constant not in allowed:
        gain = evaluation.gain_over(ledger.always(ledger.best_allowed), map(ledger.always, allowed))
        figures["best_allowed"] = {"action": name_of(ledger.best_allowed)} | gain
    if evaluation.current is None:
        return figures | {"yardstick": f"always_{name_of(ledger.best_allowed)}"}
    return figures | {"yardstick": "today", "today": evaluation.gain_over(evaluation.current)}


def row_figures(evaluation: Evaluation) -> Figures:
    """Return how many rows, groups and periods the headline rests on, and how they were decided."""
    dataset, clusters = evaluation.dataset, evaluation.ledger.clusters
    has_payoffs = bool(evaluation.problem.payoffs)
    return {
        "population": None if dataset.sample_weight is None else evaluation.count(True),
        "positives": evaluation.count_positive(True),
        "groups": clusters.count(clusters.groups),
        "stretches": clusters.count(clusters.time_blocks),
        "period_too_short": has_payoffs and clusters.is_too_short(evaluation.gains),
        "budget": budget.figures(evaluation),
        "explore": float(evaluation.deployment.explore),
    }


def over_no_model(evaluation: Evaluation, no_model: NoModel) -> Figures:
    """Return what the model adds, and what can be gained without it."""
    ledger, added = evaluation.ledger, evaluation.gain_over(no_model.best, no_model.allowed)
    if no_model.with_equal_room and (interval := added["gain_interval"]):
        # What a policy earns by exceeding a cap is not proven to come from its model.
        gains = (ledger.compare(evaluation.actions, one) for one in no_model.with_equal_room)
        interval[0] = min(interval[0], *(one.low for one in gains))
        added["gain_is_clear"] = interval[0] > 0
    free = ledger.gain(no_model.best, evaluation.baseline)
    cost = -float(ledger.payoffs(evaluation.baseline).sum())
    return added | {
        "gain_without_model": free["gain"],
        "savings_without_model": free["savings"],
        "savings_added": added["gain"] / cost if cost > 0 else None,
    }


def yearly_gain(test: Figures, ledger: pd.DataFrame, volume: float | None) -> Figures | None:
    """Scale the headline's gain and its interval from its own rows to a year's rows."""
    if volume is None or test["payoff"] is None or not may_claim_gain(test):
        return None
    gain, population = headline_gain(test), test["population"] or test["rows"]
    if test["repeats"]:
        new = ledger[~ledger["repeats_training"]]
        population = math.fsum(new["weight"]) if "weight" in new else len(new)
    scale, interval = float(volume) / population, gain["gain_interval"]
    return {
        "volume": float(volume),
        "population": population,
        "gain": gain["gain"] * scale,
        "gain_interval": interval and [bound * scale for bound in interval],
        "gain_is_clear": gain["gain_is_clear"],
    }


def details(summary: SummaryView) -> Iterator[Block]:
    """Yield what the first screen leaves out."""
    yield paragraph(bold("How it decides."), rule_sentence(summary), style="rule")
    yield from sentences(summary)[2:]
    yield from constraints.sentences(summary)
    yield paragraph(*fairness.sentences(summary))
    yield from refit_sentences(summary)
    yield note(*money_terms(summary), *_row_terms(summary))


def money_terms(summary: SummaryView) -> Iterator[str]:
    """Say what the figures mean."""
    if not summary.is_priced:
        yield (
            "This objective does not give each row a payoff, so the report shows scores and no "
            "money."
        )
        return
    yield "The payoff is the money that the decisions earned, with costs counted as negative."
    yield "The gain is the policy's payoff minus that of a baseline."
    if (test := summary.test)["today"]:
        yield (
            "The baseline is the current rule, meaning whichever rule, model or earlier policy "
            "makes these decisions now."
        )
    else:
        yield (
            "The baseline is the best simple rule, which gives every row the same "
            f"{summary.decision}. No current rule was given, and the one in use may do better than "
            "this baseline."
        )
    if shown_savings(headline_gain(test)["savings"]) is not None:
        yield "Savings are the gain as a share of the baseline's cost."
    how = "It compares the policy and the baseline on the same rows"
    if test["groups"]:
        how += f", and counts each of the {test['groups']:,} groups as one observation"
    if (test["stretches"] or 0) > 1:
        how += ", and allows for good and bad periods"
    yield f"The 95% interval shows how much of the gain could be luck. {how}."


def _row_terms(summary: SummaryView) -> Iterator[str]:
    if summary.only_flags:
        flagged = summary.outcome(summary.policy["outcomes"][1])
        yield f"To flag a row is to treat it as a case of {flagged}."
    elif summary.test["flagged"] is not None:
        first = summary.action(summary.policy["actions"][0]).name
        yield f"A row counts as flagged if it gets any action other than '{first}'."
    if summary.test["population"]:
        yield "Counts of rows and sums of money are weighted throughout."


def verdict(summary: SummaryView) -> str:
    """Give the result in a line."""
    test = summary.test
    if leaks := test["checks"]["leaks"]:
        return f"No gain is claimed: {listing(leaks)} gives the outcome away"
    if not may_claim_gain(test):
        reason = NOT_NEW[max(counts := test["repeats_by_reason"], key=counts.get)]
        return f"No gain is claimed: these rows {reason.format(summary.fitted_rows)}"
    if not summary.is_priced:
        score, name = number(new_rows(test)["score"]), summary.objective["name"]
        return f"The policy scores {score} ({name}; {summary.better} is better)"
    baseline, gain = summary.baseline_kind, headline_gain(test)
    amount = summary.money(abs(gain["gain"]))
    if "backtest" in summary and gain["gain"]:
        result = f"{amount} {'more' if gain['gain'] > 0 else 'less'} than {baseline}"
        doubt = "" if is_loss(gain) or gain["gain_is_clear"] else ", which could be luck"
        return f"It would have earned {result}{doubt}"
    if is_loss(gain):
        return f"The policy loses money: it earns {amount} less than {baseline}"
    if not gain["gain_is_clear"]:
        return f"No proven gain over {baseline}"
    return f"The policy earns {amount} more than {baseline}"


def sentences(summary: SummaryView) -> list[str]:
    """Return the result on the test rows, in a few sentences."""
    whole, source = summary.test, summary.data["test_source"]
    if not may_claim_gain(whole):
        advice = [] if whole["checks"]["leaks"] else [checks.repeats_advice(summary)]
        return [f"{verdict(summary)}.", *advice]
    test, is_part = new_rows(whole), bool(whole["without_repeats"])
    tested = f"On the {rows(test['rows'], 'new test' if is_part else 'test')}"
    tested += f" of {source}" if source else ""
    if whole["population"] and not is_part:
        tested += f", weighted to represent {rows(whole['population'])}"
    if not summary.is_priced:
        scored = f"{tested}, the policy scores {number(test['score'])}."
        return [scored, *(() if is_part else _other_scores(summary)), *budget.sentences(summary)]
    baseline = summary.baseline(test["yardstick"])
    return [
        f"{tested}, the policy's payoff is {summary.money(test['payoff'])}, compared with "
        f"{summary.money(test['payoff'] - test['gain_over_yardstick'])} for {baseline}.",
        gain_sentence(summary, headline_gain(whole), baseline),
        *budget.sentences(summary),
        *_yearly(summary),
        *_constant_gain(summary),
        *_forecast_gain(summary),
        *model_gain(summary),
        *(() if is_part else quantities.sentences(summary)),
        *experiment.sentences(summary),
        *unseen.sentences(summary),
    ]


def refit_sentences(summary: SummaryView) -> Iterator[str]:
    """Say which model the figures describe, if another one is stored."""
    if refit := summary.get("refit"):
        which = "a weighted sample of" if refit.get("is_sample") else "all"
        trained = summary.counted(summary.data["train_rows"], summary.fitted_rows)
        yield (
            f"These figures describe the policy as fitted to {trained}. The candidate that is "
            f"stored for scoring is refitted on {which} {refit['rows']:,} rows, so that it also "
            "learns from the test rows. No rows are left to test that one on."
        )


def _constant_gain(summary: SummaryView) -> Iterator[str]:
    """Say how the best simple rule does, unless the headline has."""
    test = new_rows(summary.test)
    allowed, best = test["best_allowed"], summary.baseline(f"always_{test['best_constant']}")
    if test["today"]:
        simple = summary.baseline(f"always_{allowed['action']}") if allowed else best
        yield gain_sentence(summary, allowed or test, simple)
    if allowed:
        other = summary.money(test["payoff"] - test["gain"])
        ruled_out = _limits(summary) + (" rule" if summary.test["limits"] else " rules")
        yield f"The payoff of {best} would be {other}, but {ruled_out} that out."


def _forecast_gain(summary: SummaryView) -> Iterator[str]:
    """Say what it is worth to allow for a forecast's uncertainty."""
    test = new_rows(summary.test)
    if not (gain := test.get("forecast")):
        return
    name = summary.baseline("forecast")
    if summary.test["baselines"]["forecast"]["keeps_limits"]:
        yield gain_sentence(summary, gain, name)
    else:
        other = summary.money(test["payoff"] - gain["gain"])
        yield f"The payoff of {name} would be {other}, but that violates {_limits(summary)}."


def model_gain(summary: SummaryView) -> Iterator[str]:
    """Split the headline's gain into the part that needs no model, and the part that does."""
    if not (added := new_rows(summary.test)["no_model"]):
        return
    free = added["gain_without_model"]
    without = f"earn {summary.money(-free)} less than" if free else "earn the same as"
    if free > 0:
        without = f"gain {_amount(summary, free, added['savings_without_model'])} over"
    result, savings = "adds", added["savings_added"] if free >= 0 else None
    if not added["gain_is_clear"]:
        result = "does worse" if is_loss(added) else "adds no proven gain"
        result, savings = f"{result}: the difference is", None
    yield (
        f"The best decisions that need no model would {without} {summary.baseline()}. Compared "
        f"with those, the model {result} {_amount(summary, added['gain'], savings)}"
        + _interval(summary, added)
    )


def _yearly(summary: SummaryView) -> Iterator[str]:
    if not (yearly := summary.get("yearly")):
        return
    result = "the gain is"
    if not yearly["gain_is_clear"]:
        result = "the policy loses money" if is_loss(yearly) else "there is no proven gain"
        result += ": the difference is"
    test, batches = summary.test, summary.test.get("budget")
    tested = "new test" if test["without_repeats"] else "test"
    divisor = f"the total weight of the {tested} rows, {count(yearly['population'])},"
    yield (
        f"At {rows(yearly['volume'])} a year, {result} {summary.money(yearly['gain'])} a year"
        f"{_interval(summary, yearly)} This is {summary.money(headline_gain(test)['gain'])} "
        f"divided by {divisor if test['population'] else rows(yearly['population'], tested)} and "
        f"multiplied by {count(yearly['volume'])}, so it assumes that the year's rows are like "
        "the test rows"
        + (f", and that every {rows(batches['batch_size'])} get the budget." if batches else ".")
    )


def _other_scores(summary: SummaryView) -> Iterator[str]:
    test, objective = summary.test, summary.objective
    scores = {name: one["score"] for name, one in test["baselines"].items()}
    constants = [name for name in scores if name.startswith("always_") and scores[name] is not None]
    own = [f"{name} is {number(test['metrics'][name])}" for name in objective["metrics"]]
    if len(own) > 1:
        yield f"On those rows, {series(own)}."
    if scores.get("today") is not None:
        yield f"The current rule scores {number(scores['today'])}."
    if constants and not test["limits"]:
        best = (max if objective["greater_is_better"] else min)(constants, key=scores.__getitem__)
        name = summary.baseline(best)
        yield f"The best simple rule is {name}, which scores {number(scores[best])}."


def gain_sentence(summary: SummaryView, gain: Figures, baseline: str) -> str:
    """Say what the gain over a baseline is, and whether it is proven."""
    if gain["gain_interval"] == [0, 0] or gain["gain"] == gain.get("gain_standard_error") == 0:
        return f"There is no proven gain over {baseline}, which earns the same on every row."
    savings = gain["savings"] if gain["gain_is_clear"] else None
    amount = _amount(summary, gain["gain"], savings) + _interval(summary, gain)
    if gain["gain_is_clear"]:
        return f"The gain over {baseline} is {amount}"
    result = "The policy loses money against" if is_loss(gain) else "There is no proven gain over"
    return f"{result} {baseline}: the difference is {amount}"


def _amount(summary: SummaryView, gain: float, savings: float | None) -> str:
    share = f" (savings of {percent(savings)})" if shown_savings(savings) else ""
    return summary.money(gain) + share


def _interval(summary: SummaryView, gain: Figures) -> str:
    if not (bounds := gain["gain_interval"]):
        return ", but there are too few rows or groups for an interval."
    return f", with a 95% interval from {span(bounds, summary.money)}."


def _limits(summary: SummaryView) -> str:
    if not summary.test.get("budget"):
        return "the constraints"
    return "the budget or the constraints" if summary.test["limits"] else "the budget"


SECTION = Section("test", render=details)
