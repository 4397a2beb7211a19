"""The costs and values in a built-in objective, each of which can be given another size.

A cost is a term of a payoff. One fee is often a term of several payoffs, and then moves in all.
"""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from itertools import combinations
from math import isclose
from numbers import Real
from typing import Any, NamedTuple

from bottomline.data.labels import Label, Labels
from bottomline.objectives.base import Objective
from bottomline.objectives.formula_parts import resized, sizes_of
from bottomline.objectives.formulas import Formula
from bottomline.objectives.fraud import LARGEST_SHARES, FraudCost
from bottomline.objectives.payoffs import as_payoff
from bottomline.objectives.presets import CostBenefitMatrix, LeadScoring
from bottomline.objectives.quantities import Newsvendor, QuantityPayoff
from bottomline.objectives.table import PayoffTable

# The keys that lead to an amount among an objective's arguments.
Path = tuple[Any, ...]
ARGUMENTS: dict[type, list[str]] = {FraudCost: [*LARGEST_SHARES], QuantityPayoff: ["payoff"]}
ARGUMENTS[Newsvendor] = ["underage", "overage"]
MAX_FEES = 8


class Cost(NamedTuple):
    """A ``term`` of the amounts at some ``paths``, whose number is its ``size``.

    It is for one ``action`` or one ``outcome`` if it has those, or else for some ``arguments``.
    """

    term: str
    size: float
    action: Label | None
    outcome: Label | None
    paths: list[Path]

    @property
    def arguments(self) -> list[str]:
        """The names of the objective's arguments that hold it."""
        return [*dict.fromkeys(path[0] for path in self.paths)]

    def applied(self, objective: Any, size: float) -> Any:
        """Return the objective in which this cost has another size."""
        arguments = copy.deepcopy(arguments_of(objective))
        for *keys, last in self.paths:
            holder = _at(arguments, keys)
            holder[last] = with_size(holder[last], self.term, size)
        return type(objective)(**arguments)


def with_size(amount: Any, term: str, size: float) -> Any:
    """Return a number or a formula, with another size for one of its terms."""
    text = resized(_formula(amount), term, size).text
    try:
        return int(number) if (number := float(text)).is_integer() else number
    except ValueError:
        return text


def arguments_of(objective: Any) -> dict[str, Any]:
    """Return a built-in objective's arguments as a user writes them, less any defaults."""
    given = {one: getattr(objective, one.name) for one in fields(objective)}
    is_kept = ARGUMENTS.get(type(objective), [])
    return {k.name: one for k, one in given.items() if one != k.default or k.name in is_kept}


def with_separate_costs(objective: Objective) -> Objective:
    """Write an experiment's numbers as each action's own cost, plus what the outcome is worth."""
    if not isinstance(objective, PayoffTable) or objective.is_numeric:
        return objective
    table = {}
    for action, row in objective.table.items():
        own = min(row.values(), key=abs) if all(isinstance(v, Real) for v in row.values()) else 0
        table[action] = {
            label: f"{one - own:.12g} {'+' if own > 0 else '-'} {abs(own):.12g}"
            if own and one != own
            else one
            for label, one in row.items()
        }
    return replace(objective, table=table)


def with_itemized_spend(objective: Objective) -> Objective:
    """Write a spend that is the sum of its action's fees as that sum, so that it follows each."""
    if not isinstance(objective, PayoffTable) or not isinstance(objective.spend, Mapping):
        return objective
    arguments = copy.deepcopy(arguments_of(objective))
    for *keys, last in _paths(objective.spend, ("spend",)):
        holder, action = _at(arguments, keys), [*keys, last][1]
        if isinstance(holder[last], Real):
            holder[last] = _as_fees(holder[last], objective.table, action)
    return type(objective)(**arguments)


def _as_fees(amount: Any, table: Any, action: Label) -> Any:
    """Return an amount as a sum of the fixed numbers in an action's payoffs, if it is one."""
    cells = (_formula(_at(table, one)) for one in _paths(table.get(action), (action,)))
    sizes = {term: size for one in cells for term, size in sizes_of(one).items()}
    fees = [term for term in sizes if not Formula(term).columns][:MAX_FEES]
    for terms in (own for count in range(len(fees)) for own in combinations(fees, count + 1)):
        if isclose(amount, sum(sizes[one] for one in terms)):
            return " + ".join(terms) if terms[1:] else amount
    return amount


def costs_of(objective: Objective, labels: Labels, *, is_experiment: bool) -> list[Cost]:
    """Return an objective's costs. A class of the user's own has none that can be told."""
    arguments = arguments_of(objective) if (cells := [*_cells(objective, labels)]) else {}
    sizes = {path: sizes_of(_formula(_at(arguments, path, 0))) for path, _, _ in cells}
    costs: dict[Any, Cost] = {}
    for path, action, outcome in cells:
        own = [sizes[one] for one, theirs, _ in cells if theirs == action]
        for term, size in sizes[path].items():
            is_number = not Formula(term).columns
            if action is None:  # A column means the same in each argument, but a number does not.
                key: Any = None, None, path if is_number else None
            elif all(term in one for one in own) and (is_number or len(own) > 1):
                key = action, None
            else:
                key = None if is_experiment or not is_number else action, outcome
            if size:
                found = costs.setdefault((term, *key), Cost(term, size, key[0], key[1], []))
                found.paths.append(path)
    return [_with_spends(one, cells, arguments) for one in costs.values()]


def _with_spends(cost: Cost, cells: list[tuple[Path, Any, Any]], arguments: Any) -> Cost:
    """Have a cost move in the ``spend`` of its actions too. Name its action if it has just one."""
    actions = {action for path, action, _ in cells if path in cost.paths}
    paths = [
        path
        for path in _paths(arguments.get("spend"), ("spend",))
        if (len(path) == 1 or path[1] in actions)
        and cost.term in sizes_of(_formula(_at(arguments, path)))
    ]
    action = next(iter(actions)) if len(actions) == 1 else None
    return cost._replace(action=action, paths=cost.paths + paths)


def _cells(objective: Objective, labels: Labels) -> Iterator[tuple[Path, Any, Any]]:
    """Yield where each payoff is among the arguments, with its action and outcome if any."""
    if type(objective) is PayoffTable:
        for path in _paths(objective.table, ("table",)):
            yield path, path[1], path[2] if path[2:] else None
    elif type(objective) is CostBenefitMatrix or type(objective) is LeadScoring:
        for action, names in zip(labels.outcomes, objective.layout, strict=True):
            for outcome, name in zip(labels.outcomes, names, strict=True):
                yield (name,), action, outcome
    for name in ARGUMENTS.get(type(objective), ()):
        yield (name,), None, None


def _paths(held: Any, path: Path) -> Iterator[Path]:
    if isinstance(held, Mapping):
        for key, one in held.items():
            yield from _paths(one, (*path, key))
    elif held is not None:
        yield path


def _at(held: Any, path: Any, default: Any = None) -> Any:
    for key in path:
        held = held.get(key, default)
    return held


def _formula(amount: Any) -> Formula:
    return as_payoff("A cost", amount)
