"""Telling whether a table is the one that was given before, without reading its values."""

from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.frames import PANDAS, is_dask
from bottomline.partitions.table import Partitions


class Snapshot:
    """Equal to another if both are of the same, unchanged table. It reads no pandas column.

    pandas 3 moves a column to other memory before it changes one that is also held here.
    """

    def __init__(self, X: Any, y: Any) -> None:
        is_known = PANDAS >= (3, 0) and isinstance(X, pd.DataFrame)
        self._held = [values for _, values in X.items()] if is_known else []
        self._marks: list[Any] = [(one.name, _memory_of(one)) for one in self._held] or [object()]
        if is_dask(X) or isinstance(X, Partitions):
            self._held, self._marks = [X, y], [id(X), id(y)]
        elif isinstance(y, pd.Series):
            self._held.append(y.copy(deep=False))
            self._marks.append(_memory_of(y))
        elif y is not None:
            self._held.append(np.array(y))
            self._marks.append(self._held[-1].tobytes())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._marks == other._marks


def _memory_of(values: pd.Series) -> Any:
    """Return where a column's values are, or else something that equals nothing."""
    if isinstance(values.dtype, pd.DatetimeTZDtype):
        return _memory_of(pd.Series(values.array.view("int64"), copy=False)), values.dtype
    array = values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    if isinstance(array, pd.Categorical):
        return _memory_of(pd.Series(array.codes, copy=False)), id(array.categories)
    if isinstance(array, np.ndarray):
        return array.__array_interface__["data"][0], array.dtype, array.shape, array.strides
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        chunks = array.__arrow_array__().chunks
        return [(one.offset, len(one), [b and b.address for b in one.buffers()]) for one in chunks]
    return object()
