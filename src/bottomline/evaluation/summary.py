"""What the books add up to, beside what simpler ways of deciding would have earned."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bottomline.data.frames import Codes, finite
from bottomline.data.probabilities import by_outcome
from bottomline.decisions.comparison import keeps
from bottomline.decisions.prospects import expected
from bottomline.decisions.rules import Rule
from bottomline.decisions.validation import gain_over, measured, ranking_metrics
from bottomline.evaluation.books import Books
from bottomline.objectives.metrics import (
    MetricObjective,
    defined,
    metric_parts,
    reads_probabilities,
)
from bottomline.objectives.payoffs import earned

Figures = dict[str, Any]

LARGEST_ROWS = 10
OF_LUCK = ("gain_standard_error", "gain_interval", "gain_is_clear")


def headline(books: Books) -> Figures:
    """Return the score and the money. A figure that does not apply, or is undefined, is None."""
    actions = books.terms.actions
    figures = {"rows": len(books.cases), **_way(books, books.actions)}
    figures |= dict.fromkeys([*OF_LUCK, "best_constant", "best_allowed", "today", "yardstick"])
    figures["no_model"] = None
    if not books.priced:
        return figures
    figures |= _lead_over_constants(books, books.constant, range(len(actions)))
    figures["best_constant"] = actions[books.constant]
    if books.constant not in books.simple_rules:
        lead = _lead_over_constants(books, books.simplest, books.simple_rules)
        figures["best_allowed"] = {"action": actions[books.simplest]} | lead
    if books.no_model is not None:
        figures["no_model"] = _over_no_model(books, books.no_model)
    if books.today is None:
        return figures | {"yardstick": f"always_{actions[books.simplest]}"}
    return figures | {"yardstick": "today", "today": _lead(books, books.today)}


def totals(books: Books) -> Figures:
    """Return the counts and sums that stand behind the headline."""
    cases, (probability, _, payoffs) = books.cases, books.prospects
    foreseen = np.nan
    if payoffs is not None:
        foreseen = float(earned(expected(payoffs, probability), books.actions) @ cases.weights)
    metrics = measured(_usual_metrics(books), books.terms, cases, books.actions, probability)
    return {
        "population": None if cases.sample_weight is None else books.count(True),
        "positives": books.count(cases.positive) if books.binary else None,
        "groups": books.clusters.count(books.clusters.groups),
        "stretches": books.clusters.count(books.clusters.time_blocks),
        "period_too_short": books.priced and books.clusters.is_too_short(books.gains),
        "expected_payoff": finite(foreseen),
        "baselines": {name: _way(books, own) for name, own in _simpler_ways(books).items()},
        "rules": _rules(books),
        **_results(books),
        "largest_rows": _largest_rows(books),
        "metrics": metrics,
        "metric_parts": metric_parts(books.terms.objective, metrics),
    }


def _usual_metrics(books: Books) -> list[str]:
    terms, accuracies = books.terms, ["accuracy", "balanced_accuracy"]
    if books.binary:
        ranking = [*ranking_metrics(terms), "average_precision", "neg_brier_score"]
        return [*accuracies, "precision", "recall", "f1", *ranking]
    predicts = terms.actions == terms.labels.outcomes
    return ([*accuracies, "f1_macro"] if predicts else []) + ranking_metrics(terms)


def _simpler_ways(books: Books) -> dict[str, Codes]:
    terms = books.terms
    ways = {} if books.today is None else {"today": books.today}
    if isinstance(terms.objective, MetricObjective) or terms.objective.score_needs_proba:
        return ways
    if books.no_model is not None:
        ways["no_model"] = books.no_model
    ways |= {f"always_{name}": books.always(code) for code, name in enumerate(terms.actions)}
    if terms.actions == terms.labels.outcomes:
        ways["likeliest"] = by_outcome(books.prospects.probability).argmax(axis=1)
    return ways


def _way(books: Books, actions: Codes) -> Figures:
    """Return the figures of one way to decide."""
    payoffs = earned(books.money, actions)
    # Only the policy has probabilities, which some scores read.
    scored = actions is books.actions or not reads_probabilities(books.terms.objective)
    flagged = books.count(actions != 0) if books.binary else None
    return {
        "flagged": flagged,
        "flagged_share": None if flagged is None else flagged / books.count(True),
        "keeps_limits": keeps(books.terms.limits, books.terms, actions, books.cases),
        "score": defined(books.scorer, actions, books.prospects.probability) if scored else None,
        "payoff": finite(payoffs.sum()),
        **gain_over(payoffs, books.money[:, books.constant], books.cases.weights),
        "gain_over_yardstick": finite(payoffs.sum() - earned(books.money, books.yardstick).sum()),
    }


def _rules(books: Books) -> list[Figures]:
    """Return what each rule earns here. All were fitted, and one was chosen, on training rows."""
    lines = []
    for rival in books.policy.record.get("validation", {}).get("rules", []):
        rule = Rule.from_dict(rival)
        actions = rule.apply(books.terms.objective, books.prospects)
        chosen = rule.name == books.policy.rule.name
        lines.append({"rule": rule.name, "threshold": rule.threshold, "chosen": chosen})
        lines[-1] |= _way(books, actions)
    return lines


def _over_no_model(books: Books, no_model: Codes) -> Figures:
    """Return what the model adds, and what the payoffs and the base rates gain without it."""
    theirs, baseline = earned(books.money, no_model), earned(books.money, books.yardstick)
    added, free = _lead(books, no_model), gain_over(theirs, baseline, books.cases.weights)
    cost = -float(baseline.sum())
    return added | {
        "gain_without_model": free["gain"],
        "savings_without_model": free["savings"],
        "savings_added": added["gain"] / cost if cost > 0 else None,
    }


def _lead_over_constants(books: Books, best: int, among: Iterable[int]) -> Figures:
    return _lead(books, books.always(best), map(books.always, among))


def _lead(books: Books, theirs: Codes, rivals: Iterable[Codes] = ()) -> Figures:
    """Return the gain over other decisions, and how far that could be luck."""
    gain = books.comparison.gain(books.actions, theirs, rivals)
    return gain_over(books.payoffs, earned(books.money, theirs), books.cases.weights) | {
        "gain_standard_error": finite(gain.standard_error),
        "gain_interval": [gain.low + 0.0, gain.high + 0.0]
        if np.isfinite(gain.high - gain.low)
        else None,
        "gain_is_clear": gain.is_clear,
    }


def _results(books: Books) -> Figures:
    """Return the rows and the payoff of each action, in all and by outcome, and those of today."""
    terms, tables = books.terms, {}
    for suffix, actions in (("", books.actions), ("_today", books.today)):
        if actions is not None:
            rows = books.by_cell(actions, books.cases.weights)
            tables[f"rows{suffix}"] = rows.astype(type(books.count(True)))
        if actions is not None and books.priced:
            tables[f"payoff{suffix}"] = books.money_by_cell(actions)

    def sums(place: Any) -> Figures:
        found = {name: table[place].sum().item() for name, table in tables.items()}
        return dict.fromkeys(["rows", "payoff", "rows_today", "payoff_today"]) | found

    return {
        "actions": [{"action": name} | sums(action) for action, name in enumerate(terms.actions)],
        "outcomes": [
            {"outcome": name} | sums((..., outcome))
            for outcome, name in enumerate(terms.labels.outcomes)
        ],
        "results": [
            {"action": terms.actions[action], "outcome": terms.labels.outcomes[outcome]}
            | sums((action, outcome))
            for action, outcome in np.ndindex(terms.shape)
        ],
    }


def _largest_rows(books: Books) -> Figures | None:
    """Return how much of the gain over the yardstick a few rows make."""
    if not (gain := books.gains.sum()) > 0:
        return None
    largest = np.sort(books.gains[books.gains > 0])[-LARGEST_ROWS:]
    theirs = float(largest.sum())
    return {
        "rows": len(largest),
        "gain": theirs,
        "share": theirs / float(gain),
        "gain_of_the_rest": float(gain) - theirs,
    }
