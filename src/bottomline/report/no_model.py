"""The decisions that need no model, under a policy's own constraints and budget.

Without a model many rows tie, and a cap may have room for only some of them. So the best decisions
are a mixture. A linear programme finds it, and its shadow prices give the next decisions to mix in.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linprog

from bottomline.data.frames import Codes, Floats, numbers
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.predictions.distributions import EqualScenarios, slice_means
from bottomline.decisions.predictions.effects import EffectPrediction
from bottomline.errors import InputError
from bottomline.ledger.mixtures import Mixture, Strategy
from bottomline.policy.ledger import PredictionLedger
from bottomline.policy.policy import Policy, decider_of
from bottomline.policy.problem import DecisionProblem
from bottomline.report.deployment import Deployment
from bottomline.tasks.experiments.nonlinear_payoffs import NonlinearPayoffs
from bottomline.tasks.numbers.task import BASE_SLICES

MAX_ROUNDS, ORDERS = 40, 16
# The search ends when a round adds less than this share of the range of the decisions' values.
NEGLIGIBLE = 1e-6
# At this shadow price, every row takes the action that uses least of a cap.
PROHIBITIVE = 1e12


class NoModel(NamedTuple):
    """The decisions without a model that earn most, and all that they were chosen from.

    If the policy exceeds a cap, those ``with_equal_room`` exceed it as far.
    """

    best: Strategy
    allowed: list[Strategy]
    with_equal_room: list[Strategy]


def without_model(
    policy: Policy,
    ledger: PredictionLedger,
    actions: Codes,
    deployment: Deployment,
    later_rates: Floats | None = None,
) -> NoModel:
    """Decide a ledger's rows without a model, beside the policy's ``actions``.

    ``later_rates`` has each row's own base rates, if those were kept up to date.
    """
    constants = [*map(ledger.always, ledger.constants)]
    programmes, allowed = [], list[Strategy]()
    for prediction in _predictions(policy, ledger, later_rates):
        if ledger.budgeted:
            allowed.append(_in_each_group(policy, ledger, prediction, deployment))
            continue
        programmes.append(programme := _Programme(ledger, partial(_expected, ledger, prediction)))
        programme.search(constants, partial(_best_at_prices, ledger.problem, prediction))
    if ledger.problem.actions and ledger.problem.constraints and not ledger.budgeted:
        programmes.append(programme := _Programme(ledger, lambda one: ledger.payoffs(one).sum()))
        programme.add(*constants)
    allowed += [mixed for one in programmes for mixed in one.best()]
    allowed.append(ledger.always(ledger.best_allowed))
    best = max(allowed, key=lambda one: ledger.payoffs(one).sum())
    return NoModel(best, allowed, [mixed for one in programmes for mixed in one.best(actions)])


def _in_each_group(
    policy: Policy, ledger: PredictionLedger, prediction: Prediction, deployment: Deployment
) -> Strategy:
    """Share out each group's budget as the policy does, with tied rows in several random orders."""
    decider, plain, parts = decider_of(policy), replace(deployment, explore=0.0), []
    if not policy.problem.constraints:
        decider = replace(decider, rule=policy.problem.space.free_rule())
    shuffled, count = ledger.shuffled(), ORDERS if ledger.problem.actions else 1
    for seed in range(count):
        order = np.random.default_rng(seed).permutation(shuffled)
        actions = plain.run(ledger.take(order), decider, prediction.take(order))
        parts.append((1 / count, actions[np.argsort(order)]))
    return Mixture(parts) if count > 1 else parts[0][1]


class _Programme:
    """Mixes sets of decisions so that they meet the constraints, or else just the caps."""

    def __init__(self, ledger: PredictionLedger, value_of: Callable[[Codes], float]) -> None:
        self._ledger, self._value_of = ledger, value_of
        self._constraints = ledger.problem.constraints
        self._are_caps = np.array([one.is_cap for one in self._constraints], dtype=bool)
        self._decisions: list[Codes] = []
        self._values: list[float] = []
        self._excesses: list[Floats] = []

    def add(self, *decisions: Codes) -> None:
        """Offer more decisions to mix."""
        self._decisions += decisions
        self._values += map(self._value_of, decisions)
        self._excesses += map(self._excess, decisions)

    def search(self, constants: list[Codes], best_at: Callable[[Floats], Codes]) -> None:
        """Add the best decisions at the programme's shadow prices, until they add nothing."""
        self.add(best_at(0.0 * self._are_caps))
        if (self._excesses[0] <= 0).all():
            return
        self.add(*constants)
        with suppress(InputError):  # Under a high price, a quantity may fall without limit.
            if self._ledger.problem.actions:
                self.add(best_at(PROHIBITIVE * self._are_caps))
            for _ in range(MAX_ROUNDS):
                if (solved := self._solve(0.0)) is None:
                    return
                self.add(best_at(prices := solved[1]))
                net = self._values - np.array(self._excesses) @ prices
                if net[-1] <= net[:-1].max() + NEGLIGIBLE * np.ptp(self._values):
                    return

    def best(self, beside: Codes | None = None) -> Iterator[Strategy]:
        """Yield the best mixture, if there is one. It may exceed a cap as far as ``beside`` do."""
        room = 0.0 if beside is None else self._excess(beside).clip(0) * self._are_caps
        if (beside is None or np.any(room)) and (solved := self._solve(room)):
            parts = [(float(solved[0][at]), self._decisions[at]) for at in solved[0].nonzero()[0]]
            yield Mixture(parts) if len(parts) > 1 else parts[0][1]

    def _excess(self, actions: Codes) -> Floats:
        counts = (self._ledger.counts(one, actions).sum(axis=1) for one in self._constraints)
        return np.array([one.excess(*n) for one, n in zip(self._constraints, counts, strict=True)])

    def _solve(self, room: Any) -> tuple[Floats, Floats] | None:
        """Return each set's share of the best mixture, and each constraint's shadow price."""
        values, excesses = np.array(self._values), (np.array(self._excesses) - room).T
        # The solver's tolerances are absolute.
        unit, sizes = np.ptp(values) or 1.0, np.abs(excesses).max(axis=1).clip(1e-9)
        for kept in (np.ones_like(self._are_caps), self._are_caps):
            solved = linprog(
                (values.max() - values) / unit,
                excesses * (kept / sizes)[:, None],
                np.zeros(len(kept)),
                np.ones((1, len(values))),
                [1],
            )
            if solved.success:
                return solved.x.clip(0), (-solved.ineqlin.marginals * unit / sizes).clip(0)
        return None


def _expected(ledger: PredictionLedger, prediction: Prediction, actions: Codes) -> float:
    return float(prediction.expected(actions) @ ledger.dataset.weights)


def _best_at_prices(problem: DecisionProblem, prediction: Prediction, prices: Floats) -> Codes:
    rule = problem.space.free_rule([*zip(problem.constraints, prices, strict=True)])
    return rule.apply(problem.objective, prediction)


def _predictions(
    policy: Policy, ledger: PredictionLedger, later_rates: Floats | None
) -> Iterator[Prediction]:
    """Yield what can be expected without a model: the usual outcome, and an entity's own past."""
    prediction, rates = ledger.prediction, policy.metadata.training.base_rates
    if isinstance(prediction, EffectPrediction):
        outcomes = prediction.outcomes
        weights = (outcomes.allowed * ledger.dataset.weights[:, None])[:, :, None]
        usual = (outcomes.means * weights).sum(axis=0) / weights.sum(axis=0).clip(1e-300)
        alike = replace(outcomes, means=np.broadcast_to(usual, outcomes.means.shape))
        problem = ledger.problem
        if isinstance(model := problem.payoff_model, NonlinearPayoffs):
            problem = replace(problem, payoff_model=replace(model, trees=[None] * len(model.trees)))
        yield replace(problem.prediction(alike, prediction.frame), rules=prediction.rules)
    elif rates:
        yield prediction.without_model(rates)
        if later_rates is not None:
            is_numeric = ledger.dataset.is_numeric
            yield prediction.given(EqualScenarios(later_rates.T) if is_numeric else later_rates)
        if (history := policy.predictor.features.history) and (names := history.of_outcomes):
            past = np.array([numbers(prediction.frame[name]) for name in names])
            own = _numbers_by_past if ledger.dataset.is_numeric else _classes_by_past
            yield prediction.given(own(past, rates, ledger))


def _classes_by_past(past: Floats, rates: Sequence[float], ledger: PredictionLedger) -> Floats:
    """Return the past shares that fit best, drawn towards the base rates as far as fits best."""
    weights, usual = ledger.dataset.weights, np.array(rates[1:])[:, None]
    seen = (ledger.dataset.outcomes == np.arange(1, len(rates))[:, None]) - usual
    shifts = np.nan_to_num(past.reshape(-1, *seen.shape) - usual)
    products, squares = ((shifts * one).sum(axis=1) @ weights for one in (seen, shifts))
    slopes = (products / squares.clip(1e-300)).clip(0, 1)
    best = (slopes * (2 * products - slopes * squares)).argmax()
    later = usual + slopes[best] * shifts[best]
    return np.vstack([1 - later.sum(axis=0), later]).T.clip(0)


def _numbers_by_past(
    past: Floats, rates: Sequence[float], ledger: PredictionLedger
) -> EqualScenarios:
    """Return the past mean that fits best, with the errors that it makes around it."""
    outcomes, weights = ledger.dataset.outcomes, ledger.dataset.weights
    means = np.where(np.isnan(past), np.mean(rates), past)
    centre = means[((means - outcomes) ** 2 @ weights).argmin()]
    # Errors of counts and amounts grow with their level.
    is_amount = min(centre.min(), outcomes.min()) >= 0 and centre.any()
    scale = np.sqrt(centre + centre.mean() / 100) if is_amount else np.ones(len(centre))
    order = np.argsort(errors := (outcomes - centre) / scale)
    order = order[weights[order] > 0]
    slices = slice_means(errors[order], weights[order], np.linspace(0, 1, BASE_SLICES + 1))
    return EqualScenarios((centre + slices[:, None] * scale).clip(outcomes.min(), outcomes.max()))
