"""Turning a user's columns into a learner's: decided at fit, recorded, and replayed after."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import as_frame
from bottomline.errors import InputError, hint
from bottomline.models.columns import is_constant, is_identifier
from bottomline.models.features import Feature, Name, Needs


@dataclass(frozen=True)
class Preparation:
    """The columns that a policy was trained on, and how those that its models see are prepared."""

    columns: list[Name]
    features: list[Feature]
    plain_names: bool = False
    left_out: list[Any] = field(default_factory=list)  # Each name, with the reason.

    @classmethod
    def learn(
        cls,
        frame: pd.DataFrame,
        ignore: Collection[Name],
        needs: Needs,
        keep: Collection[Name] | None = None,
    ) -> Self:
        """Decide about each column that is not ignored.

        Given a list to ``keep``, even an empty one, leave out any other identifier or constant.
        """
        columns = frame.columns.tolist()
        if odd := [name for name in columns if not isinstance(name, str | int)]:
            raise InputError(f"A column is named {odd[0]!r}. Name it with text or a whole number.")
        if unknown := [name for name in ignore if name not in columns]:
            raise InputError(
                f"`ignore` names {unknown[0]!r}, which is not a column. {hint(unknown[0], columns)}"
            )
        seen = [name for name in columns if name not in ignore]
        if not seen:
            raise InputError("No column is left to learn from. Add some, or ignore fewer.")
        features = [
            Feature.learn(
                name, frame[name], needs, is_category=bool({name, place} & {*needs.categories})
            )
            for place, name in enumerate(seen)
        ]
        reasons = {
            feature.name: reason
            for feature in features
            if keep is not None
            and feature.name not in keep
            and (reason := _useless(feature, frame))
        }
        if len(reasons) == len(features):
            reasons = {}
        features = _with_intervals([one for one in features if one.name not in reasons])
        return cls(columns, features, needs.plain_names, [*map(list, reasons.items())])

    @property
    def seen(self) -> list[Name]:
        """The names of the columns that the models see."""
        return [feature.name for feature in self.features]

    def name_columns(self, X: Any, optional: Collection[Name] = ()) -> pd.DataFrame:
        """Return ``X`` as a frame. Columns match by name or, where one side has none, by place.

        The ``optional`` columns may be left out, but by place only all together.
        """
        frame, needed = as_frame(X), [name for name in self.columns if name not in optional]
        unnamed = not isinstance(X, pd.DataFrame) or _are_places(frame.columns.tolist())
        if not unnamed and not _are_places(self.columns):
            return frame
        if isinstance(X, pd.DataFrame) and {*needed} <= {*frame.columns}:
            return frame
        if frame.shape[1] == len(needed):
            return frame.set_axis(needed, axis="columns")
        if frame.shape[1] != len(self.columns):
            raise InputError(
                f"X has {frame.shape[1]} features, but BayesSearchCV is expecting "
                f"{len(self.columns)} features as input. Pass the columns that it was fitted on."
            )
        return frame.set_axis(self.columns, axis="columns")

    def apply(self, frame: pd.DataFrame) -> Any:
        """Return what the models take: a frame, or an array if they were given one of numbers."""
        names, arrays = zip(
            *(prepared for feature in self.features for prepared in feature.prepare(frame)),
            strict=True,
        )
        spelled = [re.sub(r"\W", "_", str(name)) if self.plain_names else name for name in names]
        # Boosters only read, so they share the user's columns and a large table is not held twice.
        prepared = dict(zip(_distinct(spelled), arrays, strict=True))
        table = pd.DataFrame(prepared, copy=not self.plain_names)
        if _are_places(self.columns) and table.select_dtypes("category").columns.empty:
            return table.to_numpy()
        return table


def as_names(given: Any) -> tuple[Name, ...]:
    """Return a list of columns, of which the user may have given one alone, or none."""
    if given is None:
        return ()
    return tuple(pd.Index([given] if np.isscalar(given) else list(given)).tolist())


def _useless(feature: Feature, frame: pd.DataFrame) -> str | None:
    values = frame[feature.name]
    if is_constant(values):
        return "constant"
    may_name_rows = feature.kind == "category" or values.dtype.kind in "iu"
    return "identifier" if may_name_rows and is_identifier(values) else None


def _with_intervals(features: list[Feature]) -> list[Feature]:
    """Have each date measured against the one that is usually latest, as an age is."""
    dated = [one for one in features if one.kind == "date" and one.typical]
    latest = max(dated, key=lambda one: str(one.typical), default=None)
    return [
        replace(one, until=latest.name) if latest and one in dated and one is not latest else one
        for one in features
    ]


def _are_places(names: list[Any]) -> bool:
    return names == list(range(len(names)))


def _distinct(names: list[Name]) -> list[Name]:
    """Tell repeated names apart. scikit-learn also refuses a mix of text and numbers."""
    as_text = any(isinstance(name, str) for name in names)
    taken: dict[Name, None] = {}
    for name in names:
        unique = str(name) if as_text else name
        while unique in taken:
            unique = f"{unique}_"
        taken[unique] = None
    return list(taken)
