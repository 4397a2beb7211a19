"""What the ledger adds up to, beside what each baseline would have earned."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from bottomline.data.frames import finite
from bottomline.evaluation.decisions import Evaluation
from bottomline.evaluation.no_model import NoModel
from bottomline.evaluation.numeric import quantity_figures
from bottomline.objectives.metrics import (
    MetricObjective,
    defined,
    metric_parts,
    reads_probabilities,
)
from bottomline.policy.mixtures import Decisions, averaged
from bottomline.policy.rule_selection import metrics_of, ranking_metrics

Figures = dict[str, Any]

LARGEST_ROWS = 10
ONLY_WITH_PAYOFFS = ["gain_standard_error", "gain_interval", "gain_is_clear", "best_constant"]
ONLY_WITH_PAYOFFS += ["best_allowed", "today", "yardstick", "no_model", "forecast"]


def headline(evaluation: Evaluation) -> Figures:
    """Return the score and the money. A figure that does not apply, or is undefined, is None."""
    ledger, name_of = evaluation.ledger, evaluation.problem.name_of
    figures = {"rows": len(ledger.dataset), **_strategy(evaluation, evaluation.actions)}
    figures |= dict.fromkeys(ONLY_WITH_PAYOFFS)
    if not ledger.problem.payoffs:
        return figures
    constants, allowed = map(ledger.always, ledger.constants), ledger.allowed_constants
    figures |= gain_over(evaluation, ledger.always(ledger.best_constant), constants)
    figures["best_constant"] = name_of(ledger.best_constant)
    if ledger.best_constant not in allowed:
        gain = gain_over(
            evaluation, ledger.always(ledger.best_allowed), map(ledger.always, allowed)
        )
        figures["best_allowed"] = {"action": name_of(ledger.best_allowed)} | gain
    if evaluation.no_model is not None:
        figures["no_model"] = _over_no_model(evaluation, evaluation.no_model)
    if evaluation.by_forecast is not None:
        figures["forecast"] = gain_over(evaluation, evaluation.by_forecast)
    if evaluation.current is None:
        return figures | {"yardstick": f"always_{name_of(ledger.best_allowed)}"}
    return figures | {"yardstick": "today", "today": gain_over(evaluation, evaluation.current)}


def totals(evaluation: Evaluation) -> Figures:
    """Return the counts and sums that stand behind the headline."""
    ledger, dataset, clusters = evaluation.ledger, evaluation.dataset, evaluation.ledger.clusters
    expected, has_payoffs = (
        ledger.prediction.expected(evaluation.actions),
        bool(ledger.problem.payoffs),
    )
    metrics = metrics_of(ledger, evaluation.actions, _usual_metrics(evaluation))
    return {
        "population": None if dataset.sample_weight is None else evaluation.count(True),
        "positives": evaluation.count(dataset.positive) if evaluation.binary else None,
        "groups": clusters.count(clusters.groups),
        "stretches": clusters.count(clusters.time_blocks),
        "period_too_short": has_payoffs and clusters.is_too_short(evaluation.gains),
        "expected_payoff": finite(np.sum(expected * dataset.weights)),
        "baselines": {name: _strategy(evaluation, one) for name, one in _baselines(evaluation)},
        "rules": _rules(evaluation),
        **_results(evaluation),
        "largest_rows": _largest_rows(evaluation),
        "metrics": metrics,
        "metric_parts": metric_parts(evaluation.problem.objective, metrics),
    }


def _usual_metrics(evaluation: Evaluation) -> list[str]:
    problem, accuracies = evaluation.problem, ["accuracy", "balanced_accuracy"]
    if evaluation.binary:
        ranking = [*ranking_metrics(problem), "average_precision", "neg_brier_score"]
        return [*accuracies, "precision", "recall", "f1", *ranking]
    return ([*accuracies, "f1_macro"] if problem.predicts_labels else []) + ranking_metrics(problem)


def _baselines(evaluation: Evaluation) -> Iterator[tuple[str, Decisions]]:
    """Yield each baseline's key in the summary, with its decisions."""
    ledger, problem = evaluation.ledger, evaluation.problem
    if evaluation.current is not None:
        yield "today", evaluation.current
    is_scored = (
        isinstance(problem.objective, MetricObjective) or problem.objective.score_needs_proba
    )
    if is_scored and problem.actions:
        return
    for key, actions in {
        "forecast": evaluation.by_forecast,
        "no_model": evaluation.no_model.best if evaluation.no_model else None,
    }.items():
        if actions is not None:
            yield key, actions
    for constant in ledger.constants:
        yield f"always_{problem.name_of(constant)}", ledger.always(constant)
    if problem.predicts_labels:
        yield "likeliest", ledger.prediction.probability.argmax(axis=1)


def _strategy(evaluation: Evaluation, actions: Decisions) -> Figures:
    """Return the figures of the policy's decisions, or of any others."""
    ledger, problem = evaluation.ledger, evaluation.problem
    probability = ledger.prediction.probability
    # Only the policy has probabilities, which some scores read.
    scored = actions is evaluation.actions or not reads_probabilities(problem.objective)
    flagged = (
        averaged(lambda one: evaluation.count(one != 0), actions) if evaluation.binary else None
    )
    return {
        "flagged": flagged,
        "flagged_share": None if flagged is None else flagged / evaluation.count(True),
        "quantity": quantity_figures(evaluation, actions),
        "keeps_limits": ledger.satisfies(actions, problem.constraints),
        "score": averaged(lambda one: defined(evaluation.scorer, one, probability), actions)
        if scored
        else None,
        "payoff": finite(ledger.payoffs(actions).sum()),
        **ledger.gain(actions, ledger.always(ledger.best_constant)),
        "gain_over_yardstick": ledger.gain(actions, evaluation.baseline)["gain"],
    }


def _rules(evaluation: Evaluation) -> list[Figures]:
    """Return what each rule earns here. All were fitted, and one was chosen, on training rows."""
    validation, chosen = evaluation.policy.metadata.validation, evaluation.policy.rule.name
    return [
        {"rule": rule.name, "threshold": rule.to_dict()["threshold"], "chosen": rule.name == chosen}
        | _strategy(evaluation, evaluation.under(rule))
        # A budget goes by the expected payoffs, whatever the rule.
        for rule in (validation.rules if validation and not evaluation.deployment.totals else [])
    ]


def _over_no_model(evaluation: Evaluation, no_model: NoModel) -> Figures:
    """Return what the model adds, and what can be gained without it."""
    added = gain_over(evaluation, no_model.best, no_model.allowed)
    if no_model.with_equal_room and (interval := added["gain_interval"]):
        # What a policy earns by exceeding a cap is not proven to come from its model.
        gains = (
            evaluation.ledger.compare(evaluation.actions, one) for one in no_model.with_equal_room
        )
        interval[0] = min(interval[0], *(one.low for one in gains))
        added["gain_is_clear"] = interval[0] > 0
    free = evaluation.ledger.gain(no_model.best, evaluation.baseline)
    cost = -float(evaluation.ledger.payoffs(evaluation.baseline).sum())
    return added | {
        "gain_without_model": free["gain"],
        "savings_without_model": free["savings"],
        "savings_added": added["gain"] / cost if cost > 0 else None,
    }


def gain_over(
    evaluation: Evaluation, theirs: Decisions, others: Iterable[Decisions] = ()
) -> Figures:
    """Return the gain over other decisions, with its interval."""
    gain = evaluation.ledger.compare(evaluation.actions, theirs, others)
    interval = [gain.low + 0.0, gain.high + 0.0] if np.isfinite(gain.high - gain.low) else None
    return evaluation.ledger.gain(evaluation.actions, theirs) | {
        "gain_standard_error": finite(gain.standard_error),
        "gain_interval": interval,
        "gain_is_clear": gain.is_significant,
    }


def _results(evaluation: Evaluation) -> Figures:
    """Return the rows and the payoff of each action, in all and by outcome, and those of today."""
    problem, tables = evaluation.problem, {}
    if not problem.actions:
        return {"actions": [], "outcomes": [], "results": []}
    for suffix, decided in (("", evaluation.actions), ("_today", evaluation.current)):
        if decided is not None:
            rows = evaluation.by_result(decided, evaluation.dataset.weights)
            tables[f"rows{suffix}"] = rows.astype(type(evaluation.count(True)))
        if decided is not None and evaluation.problem.payoffs:
            tables[f"payoff{suffix}"] = evaluation.payoffs_by_result(decided)

    def sums(place: Any) -> Figures:
        found = {name: table[place].sum().item() for name, table in tables.items()}
        return dict.fromkeys(["rows", "payoff", "rows_today", "payoff_today"]) | found

    actions = [{"action": name} | sums(action) for action, name in enumerate(problem.actions)]
    if problem.assignment:  # A row's outcome is that of the action that it got, and not of ours.
        return {"actions": actions, "outcomes": [], "results": []}
    return {
        "actions": actions,
        "outcomes": [
            {"outcome": name} | sums((..., outcome))
            for outcome, name in enumerate(problem.labels.outcomes)
        ],
        "results": [
            {"action": problem.actions[action], "outcome": problem.labels.outcomes[outcome]}
            | sums((action, outcome))
            for action, outcome in np.ndindex(len(problem.actions), len(problem.labels.outcomes))
        ],
    }


def _largest_rows(evaluation: Evaluation) -> Figures | None:
    """Return how much of the gain over the baseline a few rows make."""
    if not (gain := evaluation.gains.sum()) > 0:
        return None
    largest = np.sort(evaluation.gains[evaluation.gains > 0])[-LARGEST_ROWS:]
    theirs = float(largest.sum())
    return {
        "rows": len(largest),
        "gain": theirs,
        "share": theirs / float(gain),
        "gain_of_the_rest": float(gain) - theirs,
    }
