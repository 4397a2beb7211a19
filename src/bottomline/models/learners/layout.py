"""Settings that name the user's columns or labels, put in terms of what a learner is given."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from bottomline.data.frames import Name
from bottomline.data.labels import Label, index_of
from bottomline.errors import InputError, hint

MONOTONE = {"monotone_constraints", "monotonic_cst"}
# Settings with a value for each column, and the value that changes nothing.
PER_COLUMN = dict.fromkeys(MONOTONE, 0) | {"feature_weights": 1, "feature_contri": 1}
PER_COLUMN |= {"cegb_penalty_feature_lazy": 0, "cegb_penalty_feature_coupled": 0}
PER_COLUMN |= {"first_feature_use_penalties": 0, "per_object_feature_penalties": 0}
PER_COLUMN |= {"max_bin_by_feature": 255}
COLUMN_LISTS = {"ignored_features", "categorical_feature", "categorical_features"}
COLUMN_GROUPS = {"interaction_constraints", "interaction_cst"}
CLASS_WEIGHTS = {"class_weight", "class_weights"}


@dataclass(frozen=True)
class Layout:
    """How the user's labels and columns appear to a learner.

    Attributes
    ----------
    labels : dict
        The label that the learner is trained on for each of the user's, in the outcomes' order.
    columns, counted : list
        All the input columns, and those that a position counts: the ones that are not ignored.
    sources : list
        The input column of each prepared one. It is empty if the user's own steps prepare them.
    unordered : list
        The input columns that a learner does not get as one number, such as categories.
    monotone : dict
        The direction in which a number, or the positive label's probability, goes with a column.
    """

    labels: Mapping[Label, Label] = field(default_factory=dict)
    columns: Sequence[Name] = ()
    counted: Sequence[Name] = ()
    sources: Sequence[Name] = ()
    unordered: Sequence[Name] = ()
    monotone: Mapping[Name, int] = field(default_factory=dict)

    @property
    def sign(self) -> int:
        """1 if the positive label is the learner's later class, which its constraints are on."""
        first, positive = self.labels.values() or (0, 1)  # A number has no labels.
        return 1 if sorted([first, positive])[0] == first else -1

    def constraining(self, setting: str, own: Any = None) -> dict[str, Any]:
        """Return a learner's setting for ``monotone``, on top of its ``own`` translated one."""
        if not self.monotone:
            return {}
        ours = (self.sign * self.monotone.get(source, 0) for source in self.sources)
        pairs = zip(ours, own or [0] * len(self.sources), strict=True)
        return {setting: tuple(direction or other for direction, other in pairs)}

    def translate(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return those of the settings that must change, with their new values."""
        changed: dict[str, Any] = {}
        is_recoded = any(own != given for own, given in self.labels.items())
        for key, value in settings.items():
            name = key.rpartition("__")[2]
            if value is None or (isinstance(value, str) and value.isidentifier()):
                continue  # A word such as "balanced" names nothing.
            if key in CLASS_WEIGHTS and self.labels and (is_recoded or isinstance(value, Mapping)):
                changed[key] = self._by_label(key, value)
            elif self.sources and name in PER_COLUMN:
                changed[key] = self._by_column(name, value)
            elif self.sources and name in COLUMN_LISTS:
                changed[key] = self._places(name, _parsed(value))
            elif self.sources and name in COLUMN_GROUPS:
                groups = [self._places(name, group) for group in _parsed(value)]
                changed[key] = [group for group in groups if group]
        return changed

    def _by_label(self, setting: str, given: Any) -> dict[Label, Any]:
        classes = sorted(self.labels)
        weights = given if isinstance(given, Mapping) else dict(zip(classes, given, strict=True))
        by_label = dict.fromkeys(sorted(self.labels.values()), 1)
        for label, weight in weights.items():
            if (place := index_of(label, classes)) is None:
                advice = hint(label, classes)
                raise InputError(f"`{setting}` names {label!r}, which is no label. {advice}")
            by_label[self.labels[classes[place]]] = weight
        return by_label

    def by_name(self, setting: str, given: Any) -> dict[Name, Any]:
        """Return a setting that has a value for each column, in any form, as a dict by name."""
        if isinstance(given := _parsed(given), Mapping):
            return {self._column(setting, name): value for name, value in given.items()}
        options = (self.counted, self.columns)
        if (names := next((one for one in options if len(one) == len(given)), None)) is None:
            raise InputError(
                f"`{setting}` has {len(given)} values, but {len(self.counted)} columns are "
                "not ignored. Give a value for each, or a dict by column name."
            )
        return dict(zip(names, given, strict=True))

    def _by_column(self, setting: str, given: Any) -> tuple[Any, ...]:
        values = self.by_name(setting, given)
        if setting in MONOTONE and (odd := [one for one in self.unordered if values.get(one)]):
            raise InputError(
                f"`{setting}` cannot hold on {odd[0]!r}, which is a category or a date with "
                "calendar parts. Convert the column to a number, or leave it unconstrained."
            )
        return tuple(values.get(source, PER_COLUMN[setting]) for source in self.sources)

    def _places(self, setting: str, given: Any) -> list[int]:
        names = {self._column(setting, name) for name in as_columns(given)}
        return [place for place, source in enumerate(self.sources) if source in names]

    def _column(self, setting: str, name: Any) -> Name:
        if isinstance(name, Integral) and 0 <= int(name) < len(self.counted):
            return self.counted[int(name)]
        if name not in self.columns:
            advice = hint(name, self.columns)
            raise InputError(f"`{setting}` names the column {name!r}, which X lacks. {advice}")
        return name


def as_columns(given: Any) -> list[Any]:
    """Return the names or positions in a setting that lists columns, or marks them in a mask."""
    if given is None or (isinstance(given, str) and given.isidentifier()):
        return []
    listed = [*_parsed(given)]
    if listed and all(str(one) in ("True", "False") and not isinstance(one, str) for one in listed):
        return [place for place, marked in enumerate(listed) if marked]
    return listed


def _parsed(value: Any) -> Any:
    """Read the boosters' forms of text: "(1,0,-1)", "[0,1],[2]", "name:a,b" and "age:1,3:-1"."""
    if not isinstance(value, str):
        return value
    if value.startswith("name:"):
        return value.removeprefix("name:").split(",")
    if ":" in value:
        pairs = (pair.strip().rpartition(":") for pair in value.split(","))
        return {int(a) if a.isdecimal() else a: ast.literal_eval(b.strip()) for a, _, b in pairs}
    parsed = ast.literal_eval(value)
    return parsed if isinstance(parsed, list | tuple) else [parsed]
