"""Moved."""

from typing import Any

from bottomline.objectives.constraints import Budget as Budget  # moved
from bottomline.policy.problem import DecisionProblem
from bottomline.policy.rules import Rule


def allocation_for(budget: Budget, problem: DecisionProblem, rule: Rule) -> Any:  # moved
    """Return the allocation."""
    return problem.space.allocation(problem.budget(budget), problem.constraints, rule)
