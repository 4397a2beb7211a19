"""The user's two labels, and which of them is the event to act on."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import column_or_1d

from bottomline.data.frames import Flags, Floats, gaps, name_rows
from bottomline.errors import InputError, listing

Label = bool | int | float | str

# YAML reads these words as booleans unless they are quoted.
YAML_BOOLEANS = {True: {"yes", "true", "on"}, False: {"no", "false", "off"}}


@dataclass(frozen=True)
class Labels:
    """The two classes, in sorted order, and the positive one."""

    classes: tuple[Label, Label]
    positive: Label

    @classmethod
    def find(cls, y: Any, positive: Label | None, *, either_will_do: bool = False) -> Self:
        """Read the labels off a target. ``either_will_do`` suits a score that is symmetric."""
        found = _distinct(as_labels(y))
        if len(found) < 2:
            raise InputError(
                f"The target has only one class, {listing(found)}. Both outcomes must occur."
            )
        _refuse_many(found)
        if positive is None and either_will_do:
            positive = found[1]
        return cls((found[0], found[1]), _match(positive, found))

    @property
    def negative(self) -> Label:
        """The label of a row that needs no action."""
        return self.classes[1 - self.positive_index]

    @property
    def positive_index(self) -> int:
        """Where the positive label stands in ``classes``."""
        return self.classes.index(self.positive)

    def encode(self, y: Any) -> Flags:
        """Mark the rows that have the positive label."""
        values = as_labels(y)
        if strangers := [label for label in _distinct(values) if label not in self.classes]:
            raise InputError(
                f"The target holds {listing(strangers)}, but the policy knows only "
                f"{listing(self.classes)}. Use the labels that it was trained on."
            )
        return np.asarray(values.astype(object) == self.positive, dtype=bool)

    def decode(self, flags: Flags) -> NDArray[Any]:
        """Turn flags into the user's own labels."""
        kind = object if isinstance(self.positive, str) else None
        return np.array([self.negative, self.positive], dtype=kind)[flags.astype(int)]

    def by_class(self, probability: Floats) -> Floats:
        """Turn the positive label's probability into a column for each of ``classes``."""
        columns = [1 - probability, probability]
        return np.column_stack(columns if self.positive_index else columns[::-1])


def as_labels(y: Any) -> pd.Series:
    """Return a target as a Series that has a label in every row."""
    if not isinstance(y, pd.Series):
        y = pd.Series(column_or_1d(np.array(y, dtype=object), warn=True)).infer_objects()
    if y.empty:
        raise InputError("There are no rows. Pass at least one.")
    if (empty := gaps(y)).any():
        target = "The target" if y.name is None else f"The target {y.name!r}"
        raise InputError(
            f"{target} is empty (NaN) in {name_rows(y.index, empty)}. "
            "Label those rows or leave them out."
        )
    return y


def as_flags(y: Any, positive: Label | None) -> Flags:
    """Mark the positive rows of a batch, in which only one label may happen to occur."""
    values = as_labels(y)
    found = _distinct(values)
    _refuse_many(found)
    if positive is not None and len(found) == 1 and not _means(positive, found[0]):
        return np.zeros(len(values), dtype=bool)
    return np.asarray(values.astype(object) == _match(positive, found), dtype=bool)


def _distinct(values: pd.Series) -> list[Label]:
    found = [item.item() if isinstance(item, np.generic) else item for item in values.unique()]
    try:
        return sorted(found)
    except TypeError:
        raise InputError(
            f"The labels mix text and numbers: {listing(found)}. Spell them one way."
        ) from None


def _refuse_many(found: list[Label]) -> None:
    if len(found) > 2:
        continuous = any(isinstance(label, float) and not label.is_integer() for label in found)
        raise InputError(
            f"Only binary classification is supported, but there are {len(found):,} "
            f"{'continuous values' if continuous else 'labels'}: {listing(found, 6)}. "
            "Map them to two."
        )


def _means(positive: Label, label: Label) -> bool:
    if isinstance(positive, bool) and isinstance(label, str):
        return label.casefold() in YAML_BOOLEANS[positive]
    return positive == label or str(positive) == str(label)


def _match(positive: Label | None, found: list[Label]) -> Label:
    if positive is None:
        if not set(found) <= {0, 1}:
            raise InputError(
                f"The labels are {listing(found)}: which is the event to act on? "
                "Name it with `positive`."
            )
        return type(found[0])(1)
    for label in found:
        if _means(positive, label):
            return label
    raise InputError(
        f"`positive` is {positive!r}, but the labels are {listing(found)}. Name one of those."
    )
