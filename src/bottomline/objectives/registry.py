"""Objectives by name: from a ``scoring`` argument, from YAML, and to and from a saved policy."""

import inspect
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from bottomline.errors import InputError, hint
from bottomline.objectives.base import Objective
from bottomline.objectives.fraud import FraudCost
from bottomline.objectives.metrics import Metric, MetricTargets
from bottomline.objectives.presets import CostBenefitMatrix, LeadScoring, SensitivityLowAlert
from bottomline.objectives.quantities import Newsvendor, QuantityPayoff
from bottomline.objectives.table import PayoffTable

BUILT_IN: dict[str, type[Any]] = {
    "cost_benefit": CostBenefitMatrix,
    "fraud_cost": FraudCost,
    "lead_scoring": LeadScoring,
    "sensitivity_low_alert": SensitivityLowAlert,
    "payoff_table": PayoffTable,
    "newsvendor": Newsvendor,
    "quantity_payoff": QuantityPayoff,
    "metric": Metric,
    "metrics": MetricTargets,
}


def as_objective(scoring: Any, weights_matrix: Any = None) -> Objective:
    """Make an objective of an objective, a scorer's name or ``{metric: ideal value}``."""
    rows = scoring.values() if isinstance(scoring, Mapping) else ()
    if any(isinstance(row, Mapping) or "outcome" in str(row) for row in rows):
        raise InputError("`scoring` is a plain dict of payoffs. Wrap it: PayoffTable({...}).")
    if isinstance(scoring, Mapping):
        return MetricTargets(scoring, weights_matrix)
    if weights_matrix is not None:
        raise InputError("`weights_matrix` goes only with a `scoring` of {metric: ideal value}.")
    if isinstance(scoring, str):
        return Metric(scoring)
    if isinstance(scoring, Objective):
        return scoring
    raise InputError(
        f"`scoring` is {scoring!r}. Give an objective such as FraudCost(), a scorer's name, "
        "or {metric: ideal value}."
    )


def build_objective(kind: str, arguments: Mapping[str, Any]) -> Objective:
    """Make a built-in objective from its name, or a user's from its dotted path."""
    cls = BUILT_IN.get(kind) or _imported(kind)
    signature = inspect.signature(cls)
    try:
        signature.bind(**arguments)
    except TypeError as error:
        if unknown := [key for key in arguments if key not in signature.parameters]:
            problem = f"takes no {unknown[0]!r}. {hint(unknown[0], signature.parameters)}"
        else:
            problem = f"is {error}. Add it."
        raise InputError(f"The objective {kind!r} {problem}") from None
    return cls(**arguments)


def describe_objective(objective: Any) -> dict[str, Any] | None:
    """Return what ``build_objective`` needs to make this again, or None if it is a user's."""
    for kind, cls in BUILT_IN.items():
        if type(objective) is cls:
            return {"type": kind, "arguments": objective.arguments()}
    return None


def _imported(path: str) -> type[Objective]:
    if "." not in path:
        raise InputError(
            f"There is no objective of type {path!r}. {hint(path, BUILT_IN)} "
            "A class of your own goes by its dotted path: my_module.MyClass."
        )
    try:
        cls = resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"The objective {path!r} cannot be imported: {error}. Check the spelling, and that "
            "its module is in the project's folder or in src."
        ) from error
    if not (isinstance(cls, type) and issubclass(cls, Objective)) or inspect.isabstract(cls):
        raise InputError(
            f"{path!r} is not an objective. Derive it from BinaryClassificationObjective or "
            "RegressionObjective, and write its objective_function."
        )
    return cls
