"""Business rules, which force or forbid actions or bound a quantity, whatever a model says."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.column_schema import kind_of
from bottomline.data.confirmed import confirming
from bottomline.data.frames import Flags, Floats, Name, column, is_missing, is_real, name_rows
from bottomline.data.labels import Label, index_of
from bottomline.data.plain_rows import named_as_text
from bottomline.errors import InputError, RowError, hint, listing
from bottomline.objectives.formulas import Formula
from bottomline.objectives.payoffs import Payoff, as_payoff

MAX_SUGGESTED = 1_000


@dataclass(frozen=True)
class Rule:
    """A business rule. It binds every decision of a policy, and is saved with it.

    Rules apply in order. Of two that cannot both be kept, the earlier one wins.

    Parameters
    ----------
    name : str
        What the output's ``decided_by``, the reasons and the report call the rule.
    when : str, optional
        A formula that holds where the rule applies, such as ``"age < 18"``. By default the rule
        applies to every row. A row for which an empty cell leaves this open is an error.
    action : action or number, optional
        The action that such a row must get, or its quantity.
    forbid : action or list of actions, optional
        The actions that such a row may not get.
    low, high : float or str, optional
        Bounds on such a row's quantity, which may be formulas.
    code : str, optional
        The rule's reason code.

    Examples
    --------
    >>> Rule("under age", when="age < 18", action="decline", code="R10")
    Rule('under age', when='age < 18', action='decline', code='R10')
    """

    name: str
    when: str | None = None
    _: KW_ONLY
    action: Any = None
    forbid: Any = None
    low: Payoff | None = None
    high: Payoff | None = None
    code: str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.strip()):
            raise InputError(f"A rule's name is {self.name!r}. Give it one in words.")
        for key in ("when", "code"):  # YAML reads the code 010 as 8.
            if not isinstance(value := getattr(self, key), str | None):
                raise InputError(f"{self._called} has the `{key}` {value!r}. Put it in quotes.")
        if self.forbid is not None:
            actions = self.forbid if pd.api.types.is_list_like(self.forbid) else [self.forbid]
            object.__setattr__(self, "forbid", tuple(actions) or None)
        effects = [self.action, self.forbid, self.high if self.low is None else self.low]
        if sum(one is not None for one in effects) != 1:
            raise InputError(
                f"{self._called} must do one thing. Give it an `action`, or actions to `forbid`, "
                "or `low` and `high` for a quantity."
            )
        self._formulas("when", "low", "high")

    def __repr__(self) -> str:
        given = (f", {key}={value!r}" for key, value in self.to_dict().items() if key != "name")
        return f"Rule({self.name!r}{''.join(given)})"

    def to_dict(self) -> dict[str, Any]:
        """Return the rule as ``parameters.yml`` and a saved policy hold it."""
        given = {key: value for key, value in asdict(self).items() if value is not None}
        return given | ({"forbid": [*self.forbid]} if self.forbid else {})

    @property
    def columns(self) -> list[str]:
        """The names, as text, of the columns that the condition and the bounds read."""
        formulas = self._formulas("when", "low", "high")
        return [*dict.fromkeys(name for one in formulas.values() for name in one.columns)]

    def holds(self, frame: pd.DataFrame) -> Flags:
        """Mark the rows that the rule applies to."""
        if self.when is None:
            return np.ones(len(frame), dtype=bool)
        return np.asarray(self._known("when", frame) != 0)

    def check_spelling(self, frame: pd.DataFrame, changing: Collection[Name]) -> None:
        """Stop if the rule applies to no training row, and looks for text that none of them has.

        The columns that are ``changing`` may have that text in new rows.
        """
        if self.when is None or self.holds(frame).any():
            return
        formula, named = self._formulas("when")["when"], frame.rename(columns=str)
        for name, text in (one for one in formula.texts if one[0] not in map(str, changing)):
            if kind_of(cells := named[name]) == "text" and text not in (found := {*cells.dropna()}):
                raise InputError(
                    f"{self._called} applies to no training row, as {name!r} is never {text!r}. "
                    f"{hint(text, sorted(map(str, found))[:MAX_SUGGESTED])} If only new rows will "
                    f"have that value, {confirming([name], 'change')}."
                )

    def bounds(self, frame: pd.DataFrame, holds: Flags) -> Floats:
        """Return the lowest and the highest quantity of each row. Most have no bound."""
        bounds = np.repeat([[-np.inf], [np.inf]], len(frame), axis=1)
        for side, key in zip(bounds, ("low", "high"), strict=True):
            if getattr(self, key) is not None:
                side[holds] = self._known(key, frame, holds)[holds]
        self._refuse(frame, bounds[0] > bounds[1], "has a `low` above its `high`", "Correct them.")
        return bounds

    def for_actions(self, actions: Sequence[Label]) -> "Rule":
        """Return the rule in the spelling of some actions. Without any, it bounds a quantity."""
        if not actions:
            if self.forbid:
                raise InputError(
                    f"{self._called} has `forbid`, but a quantity is decided. Give `low`, `high`, "
                    "or the quantity as its `action`."
                )
            if self.action is None:
                return self
            if not is_real(self.action):
                raise InputError(
                    f"{self._called} has the action {self.action!r}, but a quantity is decided. "
                    "Give a number, or give a formula as both `low` and `high`."
                )
            return replace(self, action=None, low=self.action, high=self.action)
        if self.action is not None:
            return replace(self, action=self._spelled(self.action, actions))
        if not self.forbid:
            raise InputError(
                f"{self._called} bounds a quantity, but the actions are {listing(actions)}. Give "
                "it an `action`, or actions to `forbid`."
            )
        forbidden = dict.fromkeys(self._spelled(one, actions) for one in self.forbid)
        if len(forbidden) == len(actions):
            raise InputError(f"{self._called} forbids every action. Leave one for its rows.")
        return replace(self, forbid=tuple(forbidden))

    @property
    def forces(self) -> bool:
        """Whether the rule leaves a row only the one decision that it names."""
        return self.action is not None or (self.low is not None and self.low == self.high)

    @property
    def _called(self) -> str:
        return f"The rule {self.name!r}"

    def _formulas(self, *keys: str) -> dict[str, Formula]:
        given = {key: one for key in keys if (one := getattr(self, key)) is not None}
        return {key: as_payoff(f"`{key}` of {self.name!r}", one) for key, one in given.items()}

    def _known(self, key: str, frame: pd.DataFrame, needed: Any = True) -> Floats:
        """Work out one of the formulas. To guess at an empty cell could break the rule."""
        formula, named = self._formulas(key)[key], named_as_text(frame)
        for name in (name for name in formula.columns if name not in named):
            column(named, name, self._called)
        values = formula.where_known(named)
        if np.count_nonzero(is_open := np.isnan(values) & needed):
            cells = [named[name] for name in formula.columns]
            empty = [one.name for one in cells if is_missing(one[is_open]).any()]
            cause = f"reads an empty {empty[0]!r}" if empty else f"has no value for `{key}`"
            example = f"fillna({formula.text}, 1)" if key == "when" else "fillna(column, 0)"
            advice = f"Fill it in, or say what holds there, as in {example}."
            self._refuse(frame, is_open, cause, advice)
        return values

    def _refuse(self, frame: pd.DataFrame, rows: Flags, cause: str, advice: str) -> None:
        if rows.any():
            message = f"{self._called} {cause} in {name_rows(frame.index, rows)}. {advice}"
            raise RowError(message, frame.index[rows], f"the rule {self.name!r} {cause}")

    def _spelled(self, name: Any, actions: Sequence[Label]) -> Label:
        if (place := None if pd.api.types.is_list_like(name) else index_of(name, actions)) is None:
            raise InputError(
                f"{self._called} names {name!r}, which is no action. {hint(name, actions)}"
            )
        return actions[place]


def read_rules(given: Any) -> tuple[Rule, ...]:
    """Read the argument ``rules``: a list of rules, or of dicts of their arguments."""
    if not isinstance(given, list | tuple):
        given = [] if given is None else [given]
    rules = tuple(one if isinstance(one, Rule) else _from_dict(one) for one in given)
    names = [one.name for one in rules]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two rules are called {repeated[0]!r}. Rename one.")
    return rules


def rule_columns(rules: Sequence[Rule]) -> list[str]:
    """Return the names, as text, of the columns that some rules read."""
    return [*dict.fromkeys(name for one in rules for name in one.columns)]


def _from_dict(given: Any) -> Rule:
    if not (isinstance(given, Mapping) and "name" in given):
        raise InputError(
            f"`rules` has {given!r}. Give a list of rules, each with a name, such as "
            "{name: under age, when: age < 18, action: decline}."
        )
    keys = [one.name for one in fields(Rule)]
    for key in (key for key in given if key not in keys):
        raise InputError(f"The rule {given['name']!r} has the key {key!r}. {hint(key, keys)}")
    if given.get("when", "") is None:
        raise InputError(
            f"The rule {given['name']!r} has an empty `when`. Give a condition or, for a rule on "
            "every row, leave that key out."
        )
    return Rule(**given)
