"""Rows in which some columns have the values of a typical row, as models and payoffs take them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import Flags, Floats, Name, Positions
from bottomline.data.plain_rows import numbers_in
from bottomline.models.learners.rows import FeatureMatrix
from bottomline.policy.explain.reference_rows import ReferenceRow, extended, with_references
from bottomline.tasks.predictor import Predictor


class TypicalRows(NamedTuple):
    """The reference rows: parsed, as a ``matrix`` by feature if the models take one, and by column.

    ``varied`` marks the columns that each has a value for.
    """

    references: Sequence[ReferenceRow]
    cells: dict[Name, pd.Series]
    matrix: Floats | None
    varied: Flags

    @classmethod
    def of(
        cls, references: Sequence[ReferenceRow], predictor: Predictor, like: pd.DataFrame
    ) -> Self:
        """Give the references the columns and the types of some parsed rows."""
        frame = with_references(like[:1], references)[1:]
        matrix = predictor.features.matrix(frame).T if predictor.takes_matrix else None
        varied = np.array([[name in one.values for name in like] for one in references])
        return cls(references, dict(frame.items()), matrix, varied)


class Mixer:
    """Holds some rows followed by the references, of which each row has its ``own``."""

    def __init__(
        self,
        predictor: Predictor,
        typical: TypicalRows,
        frame: pd.DataFrame,
        read: Sequence[Name],
        own: Positions,
    ) -> None:
        self._features, self._references = predictor.features, len(frame) + own
        places = {name: place for place, name in enumerate(typical.cells)}
        self._places = np.array([places[name] for name in self._features.sources])
        self._read = {
            name: (places.get(name), _with_typical(frame, name, typical)) for name in read
        }
        self._prepared: Any
        if typical.matrix is None:
            both = with_references(frame[[*typical.cells]], typical.references)
            self._prepared = [
                one for each in self._features.encoders for one in each.transform(both)
            ]
            unlike = np.array([*map(self._unlike, self._prepared)])
        else:
            self._prepared = np.hstack([self._features.matrix(frame).T, typical.matrix])
            unlike = self._unlike(self._prepared)
        differs = np.zeros((len(places), len(frame)), dtype=bool)
        for place, marks in zip(self._places.tolist(), unlike, strict=True):
            differs[place] |= marks
        for at, values in self._read.values():
            if at is not None and typical.varied[:, at].any():
                differs[at] |= self._unlike(values)
        self.differs: Flags = differs.T & typical.varied[own]
        self.width = len(self._places) + len(read)

    def for_models(self, rows: Positions, replaced: Flags) -> Any:
        """Return some rows' prepared columns, with the reference's values where ``replaced``."""
        sources = np.where(replaced.T, self._references[rows], rows)
        pairs = zip(self._prepared, self._places.tolist(), strict=True)
        columns = [values.take(sources[place]) for values, place in pairs]
        if isinstance(self._prepared, list):
            return self._features.as_table(columns)
        return FeatureMatrix(np.array(columns).T, self._features.category_places)

    def for_payoffs(self, rows: Positions, replaced: Flags) -> pd.DataFrame:
        """Return the same of the parsed columns that the payoffs and the rule read."""
        references = self._references[rows]
        read = {
            name: values.take(rows if at is None else np.where(replaced[:, at], references, rows))
            for name, (at, values) in self._read.items()
        }
        return pd.DataFrame(read, pd.RangeIndex(len(rows)), copy=False)

    def _unlike(self, values: Any) -> Flags:
        """Mark the rows that are unlike their references, in one array or in each of several."""
        if getattr(values, "dtype", None) != np.float64:
            values = pd.Series(values).factorize()[0]
        ours, theirs = values[..., : len(self._references)], values[..., self._references]
        return np.asarray((ours != theirs) & ((ours == ours) | (theirs == theirs)))


def _with_typical(frame: pd.DataFrame, name: Name, typical: TypicalRows) -> Any:
    """Return a column's values, and then those of the references."""
    cells = typical.cells.get(name)
    if cells is not None and typical.matrix is not None and cells.dtype.kind in "iuf":
        return np.concatenate([numbers_in(frame, name, ""), cells.to_numpy(float, na_value=np.nan)])
    return extended(frame[name], typical.references).array
