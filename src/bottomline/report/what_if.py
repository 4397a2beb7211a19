"""The result under other costs and capacities, each worked out by repricing the policy."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import yaml

from bottomline.data.frames import finite
from bottomline.errors import InputError
from bottomline.objectives.constraints import FLAGGED, Budget, Constraint
from bottomline.objectives.costs import (
    Cost,
    arguments_of,
    costs_of,
    with_itemized_spend,
    with_separate_costs,
    with_size,
)
from bottomline.objectives.formula_parts import sizes_of
from bottomline.objectives.payoffs import as_payoff
from bottomline.objectives.registry import describe_objective
from bottomline.policy.ledger import PredictionLedger
from bottomline.policy.policy import (
    Policy,
    allocation_of,
    decider_of,
    for_what_if,
    with_out_of_fold,
)
from bottomline.report.evaluation import Evaluation
from bottomline.report.sections.headline import gains
from bottomline.report.summarize import Summarized
from bottomline.report.summary import Figures, may_claim_gain

# Each cost and capacity is tried at this number of the ROUND numbers on either side of its own.
STEPS, ROUND = 3, (1, 1.5, 2, 3, 4, 5, 7.5)
MAX_COSTS = 12

# A size's label, the parameters that would make it real, and the evaluation under those.
Scenario = tuple[Any, Figures, Evaluation]


class WhatIf:
    """Varies one thing at a time. Rules are tuned on any ``out_of_fold`` table, as in repricing."""

    def __init__(self, found: Summarized, out_of_fold: pd.DataFrame | None) -> None:
        self._found, self._assumed = found, found.evaluation
        self._is_of_search = out_of_fold is not None or found.held_out is not None
        self._is_new = ~found.ledger["repeats_training"].to_numpy()
        if out_of_fold is not None:
            self._policy = with_out_of_fold(found.policy, out_of_fold)

    @cached_property
    def _policy(self) -> Policy:
        policy, held_out = self._found.policy, self._found.held_out
        if held_out is None:
            return policy
        return with_out_of_fold(policy, held_out.table(policy.problem.labels))

    def figures(self) -> list[Figures]:
        """Return each cost and each capacity that can be varied, with the results of its sizes."""
        problem = self._policy.problem
        if not (problem.payoffs and may_claim_gain(self._found.summary["test"])):
            return []
        with warnings.catch_warnings():  # They would be about policies that nobody has asked for.
            warnings.simplefilter("ignore")
            controls = [*self._costs(), *self._limits(), *self._budgets()]
        return [one for one in controls if len(one["scenarios"]) > 1 or one["refusal"]]

    def _costs(self) -> Iterator[Figures]:
        problem, objective = self._policy.problem, self._policy.objective
        objective = with_separate_costs(objective) if problem.assignment else objective
        objective = with_itemized_spend(objective)

        def scenario(cost: Cost, size: float) -> Scenario:
            changed = cost.applied(objective, size)
            kind, arguments = (describe_objective(changed) or {})["type"], arguments_of(changed)
            written = ", ".join(f"{name}={one!r}" for name, one in arguments.items())
            call = f"{type(changed).__name__}({written})"
            parameters = self._written({"objective": {"type": kind} | arguments}, call)
            repriced = self._evaluated(for_what_if(self._policy, changed))
            return with_size(cost.term, cost.term, size), parameters, repriced

        costs = costs_of(objective, problem.labels, is_experiment=bool(problem.assignment))
        for cost in costs[:MAX_COSTS]:
            named = {"action": cost.action, "outcome": cost.outcome, "arguments": cost.arguments}
            assumed = with_size(cost.term, cost.term, cost.size)
            scenarios = self._scenarios(assumed, cost.size, partial(scenario, cost))
            yield {"kind": "cost", **named} | scenarios

    def _limits(self) -> Iterator[Figures]:
        given = self._policy.problem.given_constraints

        def scenario(limit: Constraint, size: float) -> Scenario:
            limits = _as_limits([replace(k, bound=size) if k is limit else k for k in given])
            repriced = self._evaluated(for_what_if(self._policy, limits=limits))
            return size, self._written({"search": {"limits": limits}}, f"{limits=}"), repriced

        for limit in given:
            if limit.is_cap and limit in self._assumed.problem.constraints:
                scenarios = self._scenarios(limit.bound, limit.bound, partial(scenario, limit))
                yield {"kind": limit.kind, "action": limit.of} | scenarios

    def _budgets(self) -> Iterator[Figures]:
        given = self._assumed.deployment.budget
        totals = given if isinstance(given, Mapping) else {None: given} if given else {}
        per = "" if (names := self._assumed.deployment.per) is None else f", per={names!r}"

        def scenario(name: Any, term: str, size: float) -> Scenario:
            total = with_size(totals[name], term, size)
            budget = total if name is None else {**totals, name: total}
            parameters = {"yaml": _as_yaml({"scoring": {"budget": budget}})}
            parameters["python"] = f"policy.decide(X, {budget=}{per})"
            return total, parameters, self._evaluated(self._policy, budget)

        for name, total in totals.items():
            term, size = next(iter(sizes_of(as_payoff("The budget", total)).items()))
            assumed = with_size(total, term, size)
            scenarios = self._scenarios(assumed, size, partial(scenario, name, term))
            yield {"kind": "budget", "action": name} | scenarios

    def _written(self, parameters: Figures, argument: str) -> Figures:
        """Return a repricing as it is written in a project and in Python."""
        rows = ", out_of_fold=search.out_of_fold_" * self._is_of_search
        return {"yaml": _as_yaml(parameters), "python": f"policy.reprice({argument}{rows})"}

    def _scenarios(self, label: Any, size: float, scenario: Callable[[float], Scenario]) -> Figures:
        """Return each size's result, and the reason if ``reprice`` or ``evaluate`` refuses any."""
        lines, refusal = [], None
        for other in _sizes_around(size):
            try:
                value, parameters, evaluation = (
                    (label, None, self._assumed) if other == size else scenario(other)
                )
                line = {"size": other, "value": value, "parameters": parameters}
                lines.append(line | self._result(evaluation))
            except InputError as error:
                refusal = str(error)
        return {"scenarios": lines, "refusal": refusal}

    def _evaluated(self, policy: Policy, budget: Budget | None = None) -> Evaluation:
        """Do what ``evaluate`` does for a repriced policy, without predicting the rows again."""
        assumed, deployment = self._assumed, self._assumed.deployment
        seen = {name: getattr(assumed.problem, name) for name in ("assignment", "censoring")}
        policy = replace(policy, problem=(problem := replace(policy.problem, **seen)))
        given = deployment.budget if budget is None else budget
        if allocation := allocation_of(policy, given, deployment.per):
            deployment = replace(deployment, budget=given, read=allocation.budget)
        rows = assumed.ledger.seen
        prediction = problem.for_rule(self._predicted, problem.task.known(rows.frame), rows.frame)
        actions = decider_of(policy).actions(prediction)
        ledger = PredictionLedger.build(problem, rows, prediction).beside(actions)
        evaluation = Evaluation.of_ledger(policy, ledger, actions, deployment)
        evaluation = replace(evaluation, named=assumed.named, options=assumed.options)
        if assumed.current is None:
            return evaluation
        if budget is not None:  # It also binds a baseline that is a policy.
            return replace(evaluation, current=self._found.current(evaluation))
        return replace(
            evaluation, current=problem.space.recode(assumed.current, assumed.problem.space)
        )

    @cached_property
    def _predicted(self) -> Any:
        known = self._assumed.problem.task.known(self._assumed.dataset.frame)
        return self._policy.predictor.predict(known)

    def _result(self, evaluation: Evaluation) -> Figures:
        """Return the headline's figures, which are for the rows that are new to the policy."""
        space, assumed = self._assumed.problem.space, self._assumed.actions
        if len(new := np.flatnonzero(self._is_new)) < len(assumed):
            evaluation, assumed = evaluation.take(new), assumed[new]
        if evaluation.current is None:
            found = gains(evaluation)
            yardstick, gain = found["yardstick"], found.get("best_allowed") or found
        else:  # The best constant takes long to find, and is not needed.
            yardstick, gain = "today", evaluation.gain_over(evaluation.current)
        weights = evaluation.dataset.weights
        actions = space.recode(evaluation.actions, evaluation.problem.space)
        shares = [float(np.average(actions == k, weights=weights)) for k in range(len(space.names))]
        return {key: gain[key] for key in ("gain", "gain_interval", "gain_is_clear")} | {
            "payoff": finite(evaluation.payoffs.sum()),
            "yardstick": yardstick,
            "action_shares": shares,
            "mean_decision": None if shares else float(np.average(actions, weights=weights)),
            "changed_share": float(np.average(actions != assumed, weights=weights)),
        }


def _sizes_around(size: float) -> list[float]:
    """Return a size among the nearest round numbers. Whole ones are integers, as budgets are."""
    if not size > 0:
        return [size]
    powers = range(math.floor(math.log10(size)) - 1, math.floor(math.log10(size)) + 2)
    sizes = [float(f"{one}e{power}") for power in powers for one in ROUND]
    below, above = [one for one in sizes if one < size], [one for one in sizes if one > size]
    chosen = [*below[len(below) - STEPS :], size, *above[:STEPS]]
    return [one if isinstance(one, Integral) or one % 1 else int(one) for one in chosen]


def _as_yaml(parameters: Figures) -> str:
    return yaml.safe_dump(parameters, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _as_limits(constraints: Sequence[Constraint]) -> dict[str, Any]:
    """Write constraints as the argument ``limits``."""
    limits: dict[str, Any] = {}
    for one in constraints:
        limits.setdefault(one.kind, {})[FLAGGED if one.of is None else one.of] = one.bound
    return {kind: own[FLAGGED] if [*own] == [FLAGGED] else own for kind, own in limits.items()}
