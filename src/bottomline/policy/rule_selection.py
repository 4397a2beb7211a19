"""Fitting rules to out-of-fold predictions, and selecting the policy's."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from bottomline.data.frames import Codes, finite
from bottomline.data.roles import Roles
from bottomline.decisions.exploration import fitted_to
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.rules import (
    DecisionRule,
    MostProbableRule,
    ObjectiveRule,
    RuleName,
    ThresholdRule,
)
from bottomline.features.cross_fitting import cross_fit
from bottomline.ledger.ledger import PairedDifference
from bottomline.objectives.binary import BinaryClassificationObjective
from bottomline.objectives.constraints import Constraint, InfeasibleError, infeasible
from bottomline.objectives.metrics import (
    defined,
    measure,
    metric_parts,
    own_metrics,
)
from bottomline.policy.ledger import PredictionLedger
from bottomline.policy.metadata import Validation
from bottomline.policy.out_of_fold import PARTS, OutOfFoldPredictions
from bottomline.policy.problem import DecisionProblem
from bottomline.policy.ties import MIN_TIED, TieColumns, with_ties_broken
from bottomline.tasks.predictor import Predictor

# Seeds the parts that rules are compared on. It is fixed, so that repricing repeats a search.
SEED = 0
# The nearest constraint that can be met is found to one part in STEPS.
STEPS = 10_000
# A cap is missed if the final models would use this share of it more, or less, than the folds.
CAP_MISSED = 0.05
# Predictions that owe this share of their spread to the rows' own outcomes say nothing of new rows.
MEMORIZED = 0.3
# Under a threshold, more capacity is valued by the NEXT_ROWS that would be flagged next.
NEXT_ROWS = 50


class RuleResult(NamedTuple):
    """How a rule did out of fold, and its gain over the default rule."""

    rule: RuleName
    payoff: float
    gain: PairedDifference


class Selection(NamedTuple):
    """A policy's rule, with the out-of-fold ``ledger`` and the ``actions`` that validate it.

    ``final`` is the ledger that the rule was last fitted to, and ``results`` compare it to others.
    """

    rule: DecisionRule
    ledger: PredictionLedger
    actions: Codes
    final: PredictionLedger
    results: list[RuleResult]

    def validation(self) -> Validation:
        """Return how the rule did out of fold, and warn if it has no proven gain."""
        rule, ledger, actions, final, results = self
        if (problem := ledger.problem).payoffs:
            _warn_if_no_gain(ledger, actions)
        metrics = metrics_of(ledger, actions, problem.task.ranking_metrics)
        return Validation(
            score=defined(ledger.scorer(), actions, ledger.prediction.probability),
            **ledger.gain(actions, ledger.always(ledger.best_allowed)),
            metrics=metrics,
            metric_parts=metric_parts(problem.objective, metrics),
            comparison=[
                {"rule": name, "payoff": payoff, "advantage": gain.total}
                | {"standard_error": finite(gain.standard_error), "chosen": name == rule.name}
                for name, payoff, gain in results
            ],
            rules=_alternatives(final, rule) if problem.payoffs else [],
        )


def select_rule(
    ledger: PredictionLedger, predictor: Predictor, held_out: OutOfFoldPredictions, roles: Roles
) -> Selection:
    """Fit the policy's rule.

    The rule is fitted to the final models' predictions for the same rows if those of the folds
    would mislead it: in an experiment, whose effects are mostly noise, where rows tie at another
    value in each fold, and where a weak model would miss a cap.
    """
    problem, dataset, folds = ledger.problem, ledger.dataset, ledger.prediction
    calibration, columns = predictor.calibrator, TieColumns()
    may_mislead = bool(problem.constraints) and (
        problem.assignment or folds.is_weak or folds.most_tied * PARTS >= MIN_TIED
    )
    if may_mislead:
        columns = TieColumns.of(problem, predictor.features, roles, held_out.dataset.frame)
        ledger = ledger.reading(
            held_out.dataset.frame, [*columns.read, *columns.id, *columns.unread]
        )
    results = compare_rules(ledger, SEED) if problem.compares_rules else []
    try:
        rule = (
            fit_rule(best_rule(results), ledger) if results else default_rule(ledger, calibration)
        )
    except InfeasibleError:
        raise _explain_infeasible(ledger) from None
    rule = _tie_broken(rule, ledger, columns)
    ledger = final = ledger.beside(actions := ledger.decide(rule))
    if may_mislead:
        predicted = _as_if_new(predictor, held_out)
        rule, final = _for_final_models(rule, ledger, predicted, calibration, columns)
    taken = actions if final is ledger else final.decide(rule)
    shares = problem.space.totals(taken, dataset.weights) / dataset.weights.sum()
    excesses = (one.excess(*final.counts(one, taken).sum(axis=1)) for one in problem.constraints)
    slack = [max(-float(one / dataset.weights.sum()), 0.0) for one in excesses]
    decided = final.prediction, taken, dataset.weights, slack
    for_exploring = fitted_to(problem.objective, problem.constraints, *decided)
    rule = replace(rule, shares=shares.tolist(), **for_exploring)
    return Selection(rule, ledger, actions, final, results)


def default_rule(ledger: PredictionLedger, calibration: Any) -> DecisionRule:
    """Return the rule that trials are scored under."""
    problem = ledger.problem
    return untuned_rule(problem, calibration) or _first_feasible(ledger, problem.constraints)


def untuned_rule(problem: DecisionProblem, calibration: Any) -> DecisionRule | None:
    """Return the default rule, if it takes no rows to fit it."""
    if problem.decision_rules == ["forecast"]:
        return only[0] if len(only := problem.task.forecast_rules) == 1 else None
    if not problem.scores_raw_predictions:
        is_free = problem.decision_rules[0] == "expected_value" and not problem.constraints
        return problem.space.free_rule() if is_free else None
    even = np.full((1, problem.shape[1]), 1 / problem.shape[1])
    calibrated = calibration.apply(even) if problem.objective.reads_decisions else even
    thresholds = calibrated[0].tolist()
    return ThresholdRule(thresholds[1]) if len(thresholds) == 2 else MostProbableRule(thresholds)


def fit_rule(
    name: RuleName, ledger: PredictionLedger, constraints: Sequence[Constraint] = ()
) -> DecisionRule:
    """Fit one rule."""
    problem, dataset, probability = ledger.problem, ledger.dataset, ledger.prediction.probability
    if name == "forecast":
        return _best_forecast_rule(ledger)
    if name == "expected_value":
        if not constraints:
            return problem.space.free_rule()
        return problem.space.constrained_rule(constraints, ledger.prediction, dataset)
    if name == "objective":
        own = cast(BinaryClassificationObjective, problem.objective)
        threshold = own.tune_decision_function(
            probability, dataset, constraints, problem.known_after
        )
        rule = ObjectiveRule(threshold, shadow_prices=[None] * len(constraints))
        if problem.rules and not ledger.satisfies(ledger.decide(rule), constraints):
            raise infeasible(constraints)  # The function knows nothing of the business rules.
        return rule
    statistic = probability[:, 1]
    if problem.rules:
        may_pass, may_flag = ledger.prediction.permitted.T
        statistic = np.where(may_pass, np.where(may_flag, statistic, -np.inf), np.inf)
    threshold = problem.objective.tune_threshold(statistic, probability, dataset, constraints)
    prices = [_shadow_price(one, ThresholdRule(threshold), ledger) for one in constraints]
    return ThresholdRule(threshold, shadow_prices=prices)


def compare_rules(ledger: PredictionLedger, seed: int) -> list[RuleResult]:
    """Compare the rules that the problem allows. The default comes first.

    A threshold would flatter itself on the rows that tuned it, so each part of the rows is
    decided by a threshold that was tuned on the other parts.
    """
    groups, names = ledger.dataset.split_keys.groups, ledger.problem.decision_rules
    distinct, row = np.unique(ledger.rows if groups is None else groups, return_inverse=True)
    parts = np.random.default_rng(seed).permutation(len(distinct))[row] % PARTS
    by_rule = {name: np.zeros(len(parts), dtype=np.int8) for name in names}
    for part in np.unique(parts) if len(distinct) > 1 else ():
        tuning, held_out = (
            ledger.take(np.flatnonzero(rows)) for rows in (parts != part, parts == part)
        )
        for name, actions in by_rule.items():
            actions[parts == part] = held_out.decide(fit_rule(name, tuning))
    return [
        RuleResult(name, float(ledger.payoffs(own).sum()), ledger.compare(own, by_rule[names[0]]))
        for name, own in by_rule.items()
    ]


def best_rule(results: list[RuleResult]) -> RuleName:
    """Return the default rule, unless another is significantly better."""
    better = [result for result in results if result.gain.is_significant]
    return max(better, key=lambda result: result.payoff, default=results[0]).rule


def metrics_of(
    ledger: PredictionLedger, actions: Codes, names: list[str]
) -> dict[str, float | None]:
    """Return the objective's own metrics, and these."""
    predicted = ledger.prediction.for_metrics(actions)
    return {
        name: defined(measure, name, ledger.seen, predicted, ledger.prediction.probability)
        for name in dict.fromkeys([*own_metrics(ledger.problem.objective), *names])
    }


def _best_forecast_rule(ledger: PredictionLedger) -> DecisionRule:
    objective, score = ledger.problem.objective, ledger.scorer()

    def loss(rule: DecisionRule) -> float:
        found = defined(score, ledger.decide(rule), ledger.prediction.probability)
        return np.inf if found is None else objective.loss(found)

    return min(ledger.problem.task.forecast_rules, key=loss)


def _first_feasible(ledger: PredictionLedger, constraints: Sequence[Constraint]) -> DecisionRule:
    *preferred, last = ledger.problem.decision_rules
    for name in preferred:
        with suppress(InfeasibleError):
            return fit_rule(name, ledger, constraints)
    return fit_rule(last, ledger, constraints)


def _as_if_new(predictor: Predictor, held_out: OutOfFoldPredictions) -> Any:
    """Predict the held-out rows by the final models, from text scores that never saw them."""
    fitted, prepared, _ = cross_fit(predictor.features, held_out.dataset, ())
    if fitted.names != predictor.features.names:  # These rows alone have too few words.
        prepared = predictor.features.transform(held_out.dataset.frame)
    return predictor.calibrated(predictor.ensemble.outputs(prepared), prepared)[held_out.rows]


def _for_final_models(
    rule: DecisionRule,
    folds: PredictionLedger,
    predicted: Any,
    calibration: Any,
    columns: TieColumns,
) -> tuple[DecisionRule, PredictionLedger]:
    """Return the rule that suits what the final models ``predicted``, and its ledger."""
    problem = folds.problem
    if problem.assignment:
        prediction = problem.prediction(predicted, folds.prediction.frame)
        final = replace(folds, prediction=replace(prediction, rules=folds.prediction.rules))
        return _tie_broken(default_rule(final, calibration), final, columns), final
    final = folds.given(predicted)
    with suppress(InfeasibleError):
        refitted = _tie_broken(default_rule(final, calibration), final, columns)
        if rule.tie_breaks or refitted.tie_breaks:
            return refitted, final
        if unseen := _if_a_cap_is_missed(rule, folds, final.prediction):
            return default_rule(unseen, calibration), unseen
    return rule, folds


def _if_a_cap_is_missed(
    rule: DecisionRule, folds: PredictionLedger, final: Prediction
) -> PredictionLedger | None:
    """Return the rows as the final models would see them if new, unless the rule suits that."""
    problem, dataset, held_out = folds.problem, folds.dataset, folds.prediction.probability
    are_caps = all(one.is_cap for one in problem.constraints)
    if not (folds.prediction.is_weak and are_caps) or dataset.observed:
        return None
    # The final models have moved towards each row's own outcome, by a share that a line shows.
    errors = np.eye(held_out.shape[1])[dataset.outcomes] - held_out
    terms = np.column_stack([(one - one.mean(axis=0)).ravel() for one in (errors, held_out)])
    pull = np.linalg.lstsq(terms, final.probability.ravel(), rcond=None)[0][0]
    if abs(pull) * errors.std() >= MEMORIZED * final.probability.std(axis=0).mean():
        return None
    probability = (final.probability - pull * errors).clip(1e-9)
    unseen = folds.given(probability / probability.sum(axis=1, keepdims=True))
    for one in problem.constraints:
        planned, found = (own.counts(one, own.decide(rule))[0] for own in (folds, unseen))
        by_chance = 2 * np.linalg.norm(found - planned)
        if abs(found.sum() - planned.sum()) > max(by_chance, CAP_MISSED * planned.sum()):
            return unseen
    return None


def _tie_broken(rule: DecisionRule, ledger: PredictionLedger, columns: TieColumns) -> DecisionRule:
    return with_ties_broken(rule, ledger, columns, partial(fit_rule, rule.name, ledger))


def _alternatives(ledger: PredictionLedger, chosen: DecisionRule) -> list[DecisionRule]:
    """Fit each rule that the objective allows, and that can meet the constraints."""
    problem, rules = ledger.problem, []
    for name in problem.possible_rules:
        with suppress(InfeasibleError):
            rules.append(
                chosen if name == chosen.name else fit_rule(name, ledger, problem.constraints)
            )
    return rules if len(rules) > 1 else []


def _warn_if_no_gain(ledger: PredictionLedger, actions: Codes) -> None:
    problem, constant = ledger.problem, ledger.always(ledger.best_allowed)
    gain = ledger.compare(actions, constant)
    if ledger.satisfies(constant, problem.constraints) and not gain.is_significant:
        found = "No proven gain: out of fold, the policy does not clearly earn more"
        if gain.high < 0:
            found = "The policy loses money: out of fold, it earns clearly less"
        action = problem.space.name_of(ledger.best_allowed)
        rows = "every row"
        if (ledger.estimator.counted(constant) != constant).any():
            rows += " whose outcome could be seen"
        warnings.warn(
            f"{found} than deciding {action!r} for {rows}, which needs no model.", stacklevel=7
        )


def _explain_infeasible(ledger: PredictionLedger) -> InfeasibleError:
    """Return the error for constraints that cannot be met, with the nearest that can."""
    given, words = ledger.problem.constraints, []
    kept: list[Constraint] = []

    def can_meet(another: Constraint) -> bool:
        with suppress(InfeasibleError):
            return bool(_first_feasible(ledger, [*kept, another]))
        return False

    for constraint in sorted(given, key=lambda one: one.kind):  # Capacity gives way last.
        nearest = _nearest(constraint, can_meet)
        kept.extend(nearest)
        words.append(str(nearest[0]) if nearest else f"no {constraint.kind}")
    within = " within the rules" * bool(ledger.problem.rules)
    return InfeasibleError(
        f"Out of fold, {' and '.join(map(str, given))} cannot be met{within}. "
        f"The nearest that can is {' and '.join(words)}."
    )


def _nearest(constraint: Constraint, can_meet: Callable[[Constraint], bool]) -> list[Constraint]:
    """Return the constraint, loosened as little as will do, or nothing if no bound will."""
    if can_meet(constraint):
        return [constraint]
    if not constraint.measure.is_share:
        return []
    fails, holds = round(constraint.bound * STEPS), STEPS if constraint.is_cap else 1
    if not can_meet(replace(constraint, bound=holds / STEPS)):
        return []
    while abs(holds - fails) > 1:
        middle = (holds + fails) // 2
        met = can_meet(replace(constraint, bound=middle / STEPS))
        fails, holds = (fails, middle) if met else (middle, holds)
    return [replace(constraint, bound=holds / STEPS)]


def _shadow_price(
    constraint: Constraint, rule: ThresholdRule, ledger: PredictionLedger
) -> float | None:
    """Return what one more row of a capped action would gain under a threshold."""
    if not ledger.problem.payoffs or not constraint.caps_rows:
        return None
    action = int(constraint.covers(2).argmax())
    weights = ledger.dataset.weights
    actions = ledger.decide(rule)
    others = np.flatnonzero((actions != action) & (weights > 0))
    places = ledger.prediction.probability[others, 1] * (-1 if action else 1)
    following = others[places <= np.sort(places)[:NEXT_ROWS].max(initial=-np.inf)]
    slack = -constraint.excess(*ledger.counts(constraint, actions).sum(axis=1))
    if slack >= weights[following].sum():
        return 0.0
    expected = ledger.prediction.take(following).expected_payoffs
    gains = expected[:, action] - expected[:, 1 - action]
    return max(float(np.average(gains, weights=weights[following])), 0.0)
