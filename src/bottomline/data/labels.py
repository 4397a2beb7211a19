"""The user's labels, and which of two is the event to act on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import column_or_1d

from bottomline.data.frames import Codes, Flags, Floats, as_series, is_missing, name_rows
from bottomline.data.numerals import PLAIN
from bottomline.data.spelling import TRUTH, Categories, unify_spellings
from bottomline.errors import InputError, listing

Label = bool | int | float | str

MAX_CLASSES = 50
MIN_ROWS_PER_STRATUM = 20
# YAML reads these words as booleans unless they are quoted.
YAML_BOOLEANS = {True: {"yes", "true", "on"}, False: {"no", "false", "off"}}


@dataclass(frozen=True)
class Labels:
    """The classes in sorted order and, if there are two, the positive one.

    It is ``assumed`` if the user did not name it, and the labels do not make it plain.
    """

    classes: tuple[Label, ...]
    positive: Label | None
    assumed: bool = False

    @classmethod
    def find(cls, y: Any, positive: Label | None, *, either_will_do: bool = False) -> Self:
        """Read the labels off a target. ``either_will_do`` suits a score that is symmetric."""
        values = as_labels(y, positive)
        found = _distinct(values)
        if len(found) < 2:
            raise InputError(
                f"The target has only one class, {listing(found)}. Both outcomes must occur."
            )
        if len(found) > 2:
            _check_classes(found, positive)
            return cls(tuple(found), None)
        if positive is None and either_will_do and not _are_flags(found):
            first_is_rarer = 2 * (values == found[0]).sum() < len(values)
            return cls(tuple(found), found[0 if first_is_rarer else 1], assumed=True)
        return cls(tuple(found), _match(positive, found))

    @property
    def outcomes(self) -> tuple[Label, ...]:
        """The labels in the order of their codes. Of two, the positive one is the second."""
        return self.classes[::-1] if self.classes[:1] == (self.positive,) else self.classes

    @property
    def not_one(self) -> str:
        """What a message calls a value that is no outcome."""
        return f"none of {listing(self.classes)}"

    def unknown(self, rows: int) -> Codes:
        """Return the outcomes of a number of ``rows``, none of which is known yet."""
        return np.full(rows, -1)

    def encode(self, y: Any) -> Codes:
        """Return each row's place in ``outcomes``."""
        values = as_labels(y)
        if (unknown := (codes := self.recognize(values)) < 0).any():
            raise InputError(
                f"The target holds {listing(map(_plain, values[unknown].unique()))}, but the "
                f"policy knows only {listing(self.classes)}. Use the labels that it was trained on."
            )
        return codes

    def encode_known(self, y: Any) -> Codes:
        """Encode the outcomes that a target has, and leave the empty ones unknown."""
        values, is_known = known_part(y)
        codes = self.unknown(len(is_known))
        if is_known.any():
            codes[is_known] = self.encode(values)
        return codes

    def decode_known(self, codes: Codes) -> NDArray[Any]:
        """Undo ``encode_known``."""
        if (known := are_known(codes)).all() or codes.dtype.kind == "f":
            return self.decode(codes)
        return np.where(known, self.decode(codes).astype(object), np.array(None))

    def recognize(self, values: pd.Series) -> Codes:
        """Return each row's place in ``outcomes``, however its label is spelled, or else -1."""
        known, places = Categories(self.outcomes), [*map(str, self.outcomes)]

        def place(label: Any) -> int:
            if label in self.outcomes:
                return self.outcomes.index(label)
            # Where the positive label is "no", 1 may mean either of the two.
            unclear = TRUTH.get(str(self.positive).lower()) is False and not isinstance(label, str)
            found = None if unclear else known.find(str(label))
            return self._place_of_number(str(label)) if found is None else places.index(found)

        codes, distinct = values.factorize()
        return np.array([*map(place, map(_plain, distinct)), -1], dtype=np.int8)[codes]

    def _place_of_number(self, text: str) -> int:
        """Find a label that is a number, as an export may write 1 as 1.00 or 1,00 or 1E+00."""
        if not re.fullmatch(PLAIN, text.strip()):
            return -1
        number = float(text.replace(",", "."))
        may_be_thousands = re.search(r"[1-9]\d*[.,]\d{3}$", text.strip())
        if number not in self.outcomes or (may_be_thousands and 1000 * number in self.outcomes):
            return -1
        return self.outcomes.index(number)

    def decode(self, codes: Codes) -> NDArray[Any]:
        """Turn codes into the user's own labels."""
        return decode(codes, self.outcomes)

    def predicted_by(self, outputs: Floats) -> NDArray[Any]:
        """Return the label to which a model gives the highest probability."""
        return self.decode(outputs.argmax(axis=1))

    def by_class(self, probability: Floats) -> Floats:
        """Return a column of probabilities for each of ``classes``."""
        return probability[:, [self.outcomes.index(one) for one in self.classes]]

    def require_positive(self, user: str) -> None:
        """Stop unless there are two labels, and it is known which is the event to act on."""
        if self.positive is None:
            raise _not_binary(self.classes, user)
        if self.assumed:
            raise InputError(
                f"The labels are {listing(self.classes)}, and {user} needs to know which is the "
                "event to act on. Name it with `positive` in the search."
            )


def are_known(outcomes: Codes) -> Flags:
    """Mark the outcomes that are known. An unknown class is -1, and an unknown number is NaN."""
    return ~np.isnan(outcomes) if outcomes.dtype.kind == "f" else outcomes >= 0


def strata_of(outcomes: Codes) -> Codes:
    """Return classes as they are, and numbers as the codes of their quarters if those are large."""
    if outcomes.dtype.kind != "f":
        return outcomes
    quarters = np.searchsorted(np.unique(np.quantile(outcomes, [0.25, 0.5, 0.75])), outcomes)
    _, strata, sizes = np.unique(quarters, return_inverse=True, return_counts=True)
    return strata * (sizes.min() >= MIN_ROWS_PER_STRATUM)


def index_of(name: object, names: Sequence[Label]) -> int | None:
    """Find a label or an action among others, however YAML, JSON or a file has typed it."""
    exact = (place for place, other in enumerate(names) if name == other)
    loose = (place for place, other in enumerate(names) if _means(name, other))
    return next(exact, next(loose, None))


def encode(values: pd.Series, names: Sequence[Label], what: str) -> Codes:
    """Return the place of each value among ``names``. ``what`` is the values' name in a message."""
    codes, found = values.factorize()
    known = Categories(names)
    places = [index_of(_plain(name), names) for name in found]
    for at in (at for at, place in enumerate(places) if place is None):
        if isinstance(found[at], str) and (spelling := known.find(found[at])) is not None:
            places[at] = index_of(spelling, names)
    if None in places:
        unknown = places.index(None)
        raise InputError(
            f"{what} holds {_plain(found[unknown])!r} in "
            f"{name_rows(values.index, codes == unknown)}. Use only {listing(names)}."
        )
    return np.array(places, dtype=np.int8)[codes]


def decode(codes: Codes, names: Sequence[Label]) -> NDArray[Any]:
    """Turn places into names."""
    alike = len({*map(type, names)}) == 1 and not isinstance(names[0], str)
    return np.array(names, dtype=None if alike else object)[codes.astype(np.intp)]


def as_column(y: Any) -> pd.Series:
    """Return a target as a Series, which may have empty cells."""
    y = as_series(y)
    if not isinstance(y, pd.Series):
        y = pd.Series(column_or_1d(np.array(y, dtype=object), warn=True)).infer_objects()
    if y.empty:
        raise InputError("There are no rows. Pass at least one.")
    return y


def as_target(y: Any) -> pd.Series:
    """Return a target as a Series that has a value in every row."""
    if (empty := is_missing(y := as_column(y))).any():
        raise no_outcome_error(y.name, y.index, empty)
    return y


def known_part(y: Any) -> tuple[pd.Series, Flags]:
    """Return a target without its empty cells, and mark the rows that are left."""
    if (is_known := ~is_missing(y := as_column(y))).all():
        return y, is_known
    values = y[is_known].infer_objects()
    # An empty cell turns whole numbers into floats.
    are_whole = values.dtype.kind == "f" and (values.abs() < 2**53).all() and not (values % 1).any()
    return values.astype(np.int64) if are_whole else values, is_known


def with_open_label(values: pd.Series) -> pd.Series:
    """Return both labels if only the event has occurred, as where all the other rows are open."""
    return pd.Series([0, 1]).astype(values.dtype) if values.isin([1]).all() else values


def no_outcome_error(target: Any, index: pd.Index, empty: Flags) -> InputError:
    """Return the error for empty outcomes that no setting explains."""
    named = "The target" if target is None else f"The target {target!r}"
    return InputError(
        f"{named} is empty (NaN) in {name_rows(index, empty)}. If an action such as declining hid "
        "those outcomes, name it in a payoff table's `hides_outcome`. If they are still to come, "
        "set `duration` and `horizon`, or `gap` and `as_of`. Otherwise fill them in."
    )


def as_labels(y: Any, positive: Label | None = None) -> pd.Series:
    """Return a target as a Series that has a label in every row, each in one spelling."""
    y = as_target(y)
    if y.dtype.kind in "biuf":
        return y.sparse.to_dense() if isinstance(y.dtype, pd.SparseDtype) else y
    if pd.api.types.infer_dtype(y) != "string":
        y = y.astype(object).map(_plain)
    return unify_spellings(
        y, [positive] if isinstance(positive, str) and (y == positive).any() else []
    )


def as_flags(y: Any, positive: Label | None) -> Flags:
    """Mark the positive rows of a batch, in which only one label may happen to occur."""
    values = as_labels(y, positive)
    found = _distinct(values)
    if len(found) > 2:
        _check_classes(found, None)
        raise _not_binary(found, "this objective")
    if positive is not None and len(found) == 1 and not _means(positive, found[0]):
        return np.zeros(len(values), dtype=bool)
    return np.asarray(values.astype(object) == _match(positive, found), dtype=bool)


def _plain(name: Any) -> Any:
    """Return a label in a type that JSON holds. Any other, such as an interval, becomes text."""
    name = name.item() if isinstance(name, np.generic) else name
    if isinstance(name, Decimal):
        return int(name) if name == int(name) else float(name)
    return name if isinstance(name, Label) else str(name)


def _distinct(values: pd.Series) -> list[Label]:
    found = [*map(_plain, values.unique())]
    try:
        return sorted(found)
    except TypeError:
        raise InputError(
            f"The labels mix text and numbers: {listing(found)}. Spell them one way."
        ) from None


def _check_classes(found: list[Label], positive: Label | None) -> None:
    continuous = any(isinstance(label, float) and not label.is_integer() for label in found)
    if continuous or len(found) > MAX_CLASSES:
        raise InputError(
            f"The target has {len(found):,} {'continuous values' if continuous else 'labels'}: "
            f"{listing(found, 6)}. Map them to classes, {MAX_CLASSES} at most. For a numeric "
            "outcome, use an objective such as Newsvendor, or a metric such as 'r2'."
        )
    if positive is not None:
        raise InputError(
            f"`positive` is one of two labels, but there are {len(found)} labels: "
            f"{listing(found, 6)}. Map them to two, or leave `positive` out to tell them all "
            "apart. If one means that a row has no outcome yet, leave those cells empty instead."
        )


def _not_binary(found: Sequence[Label], user: str) -> InputError:
    return InputError(
        f"There are {len(found)} labels, {listing(found, 6)}, but {user} is for two. Map them "
        "to two, or use a PayoffTable, which takes any number. For a numeric outcome, use an "
        "objective such as Newsvendor."
    )


def _means(name: object, label: object) -> bool:
    for flag, word in ((name, label), (label, name)):
        if isinstance(flag, bool) and isinstance(word, str):
            return word.casefold() in YAML_BOOLEANS[flag]
    return name == label or str(name).removesuffix(".0") == str(label).removesuffix(".0")


def _are_flags(found: list[Label]) -> bool:
    return set(found) <= {0, 1}


def _match(positive: Label | None, found: list[Label]) -> Label:
    if positive is None:
        if not _are_flags(found):
            raise InputError(
                f"The labels are {listing(found)}: which is the event to act on? "
                "Name it with `positive`."
            )
        return type(found[0])(1)
    if (place := index_of(positive, found)) is None:
        raise InputError(
            f"`positive` is {positive!r}, but the labels are {listing(found)}. Name one of those."
        )
    return found[place]


def by_outcome(probability: Floats) -> Floats:
    """Return probabilities with a column for each outcome, which is their shape everywhere inside.

    Of two outcomes, libraries, files and users' functions give only the positive one's.
    """
    return np.array([1 - probability, probability]).T if probability.ndim == 1 else probability


def compact(columns: Floats) -> Floats:
    """Undo ``by_outcome``."""
    return columns[:, 1].copy() if columns.ndim == 2 and columns.shape[1] == 2 else columns
