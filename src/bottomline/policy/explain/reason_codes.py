"""A user's own words and codes for the reasons."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from bottomline.data.frames import Name
from bottomline.data.labels import index_of
from bottomline.errors import InputError, hint
from bottomline.objectives.business_rules import Rule
from bottomline.policy.problem import DecisionProblem

# The reasons that are no column, as ``reason_codes`` names them.
LIMIT, TYPICAL = "(limit)", "(typical)"
SIDES = ("low", "high", "missing")
# For a number, it may have a format: {value:,.0f}.
VALUE = re.compile(r"\{value(?::([^{}]{0,10}))?\}")


class Wording(NamedTuple):
    """A user's text for a reason, and its code. Either may be left out."""

    text: str | None = None
    code: str | None = None

    def filled(self, plain: str, value: str = "") -> Self:
        """Put the value in for ``{value}``. Without a text, give the ``plain`` one."""

        def written(found: re.Match[str]) -> str:
            with suppress(ValueError):
                return format(float(value), found[1]) if found[1] else value
            return value

        return type(self)(VALUE.sub(written, self.text) if self.text else plain, self.code)


@dataclass(frozen=True)
class ReasonCodes:
    """The wordings by an action's code, by a column's name, and by any of the ``SIDES``."""

    entries: Mapping[tuple[int, str, str | None], Wording] = field(default_factory=dict)
    rules: Sequence[Rule] = ()

    @classmethod
    def of(cls, given: Any, problem: DecisionProblem, columns: list[Name]) -> Self:
        """Check the argument ``reason_codes``."""
        entries: dict[tuple[int, str, str | None], Wording] = {}
        known = [*map(str, columns), *(one.name for one in problem.rules), LIMIT, TYPICAL]
        for action, by_column in _by_action(given, problem).items():
            for name, entry in _mapping(by_column, "each column's words").items():
                if str(name) not in known:
                    advice = hint(str(name), known)
                    raise InputError(f"`reason_codes` names {name!r}, which is no column. {advice}")
                entries |= {(action, str(name), side): one for side, one in _sides(entry, name)}
        return cls(entries, problem.rules)

    @property
    def has_codes(self) -> bool:
        """Whether any wording has a code."""
        return any(one.code for one in self.entries.values()) or any(r.code for r in self.rules)

    def of_rule(self, action: int, place: int) -> Wording:
        """Return the words and the code for a business rule, which by default are its own."""
        own = self.wording(action, (rule := self.rules[place]).name).filled(rule.name)
        return Wording(own.text, own.code or rule.code)

    def wording(self, action: int, name: str, side: str | None = None) -> Wording:
        """Return whatever words and code the user has for a reason."""
        usual = self.entries.get((action, name, None), Wording())
        own = self.entries.get((action, name, side))
        if side == "missing":  # Words such as "too high" would be false of it.
            usual = Wording(code=usual.code if own else None)
        own = own or usual
        return Wording(own.text or usual.text, own.code or usual.code)


def _by_action(given: Any, problem: DecisionProblem) -> dict[int, Any]:
    """Return each action's entry by its code. Words for a refusal would be false of an approval."""
    if given is None or not problem.actions:
        return {0: given or {}}
    entries = {}
    for action, entry in _mapping(given, "the words for each action").items():
        if (code := index_of(action, problem.actions)) is None:
            raise InputError(
                f"`reason_codes` starts with {action!r}, which is no action. Say which action the "
                f"words are for, as in {{{problem.actions[-1]!r}: {{column: words}}}}."
            )
        entries[code] = entry
    return entries


def _mapping(given: Any, what: str) -> Mapping[Any, Any]:
    if not isinstance(given, Mapping):
        raise InputError(f"`reason_codes` has {given!r} in place of a dict. Give {what}.")
    return given


def _sides(entry: Any, name: Any, side: str | None = None) -> Iterator[tuple[str | None, Wording]]:
    """Yield the wording for a column on any side, and that for each side which has its own."""
    entry = _mapping({"text": entry} if isinstance(entry, str) else entry, "a text and a code")
    keys = [*Wording._fields, *(() if side else SIDES)]
    for key, value in entry.items():
        if key not in keys:
            raise InputError(f"`reason_codes` gives {name!r} the key {key!r}. {hint(key, keys)}")
        if key in SIDES:
            yield from _sides(value, name, key)
        elif not isinstance(value, str):  # YAML reads the code 010 as 8.
            raise InputError(
                f"`reason_codes` gives {name!r} the {key} {value!r}. Put it in quotes."
            )
    for placeholder in re.findall(r"\{[^{}]*\}", entry.get("text", "")):
        if not _is_value(placeholder):
            raise InputError(
                f"`reason_codes` has {placeholder} in the text for {name!r}. Write {{value}} for "
                "the row's value, or give it a format for decimals, as in {value:,.0f}."
            )
    yield side, Wording(*map(entry.get, Wording._fields))


def _is_value(placeholder: str) -> bool:
    with suppress(ValueError):
        return bool((found := VALUE.fullmatch(placeholder)) and format(1.0, found[1] or ""))
    return False
