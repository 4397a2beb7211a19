"""Frames from whatever was passed as ``X``, and numbers from their columns."""

import math
import sys
from collections.abc import Collection, Hashable, Iterable, Mapping
from hashlib import sha256
from itertools import chain
from numbers import Real
from typing import Any

import narwhals
import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array

from bottomline.errors import InputError, RowError, hint, listing

Name = str | int
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Positions = NDArray[np.intp]
# Each row's outcome or action, as an index. If there are only two, it may be a boolean. A numeric
# outcome, or a quantity, is the number itself, as a float.
Codes = NDArray[Any]

PANDAS = tuple(map(int, pd.__version__.split(".")[:2]))
# The dtype of all text, which pandas 3 calls "str". Before that, "str" turns NaN into "nan".
TEXT = pd.StringDtype("pyarrow", np.nan) if PANDAS >= (2, 3) else pd.StringDtype("pyarrow_numpy")
DECODED = {"floating", "decimal", "boolean", "bytes", "datetime64", "date", "timedelta64"}
MAX_SPARSE_CELLS = 200_000_000
FILL_IT_IN = "Fill it in, or leave those rows out."


def as_frame(X: Any) -> pd.DataFrame:
    """Return any table as a pandas frame. An array's columns are named 0, 1, 2 and so on."""
    if isinstance(X, pa.Table | pa.RecordBatch):
        X = from_arrow(X)
    elif isinstance(X, list) and X and isinstance(X[0], Mapping):
        X = pd.DataFrame(X)
    elif isinstance(X, dict) and not sparse.issparse(X):
        X = pd.DataFrame(X if any(map(pd.api.types.is_list_like, X.values())) else [X])
    elif is_dask(X):
        X = X.compute()
    elif not isinstance(X, pd.DataFrame):
        table = narwhals.from_native(X, pass_through=True)
        if isinstance(table, narwhals.DataFrame | narwhals.LazyFrame):
            X = from_arrow(table.lazy().collect().to_arrow())
    if isinstance(X, pd.DataFrame):
        if X.columns.has_duplicates:
            repeated = listing(X.columns[X.columns.duplicated()].unique().tolist())
            raise InputError(f"More than one column is named {repeated}. Rename or drop one.")
        return _in_usual_types(X)
    if sparse.issparse(X):
        if X.shape[0] * X.shape[1] > MAX_SPARSE_CELLS:
            raise InputError(
                f"A sparse matrix of shape {X.shape} is too large to use as a table. "
                "Pass the columns before they are encoded."
            )
        X = X.toarray()
    if isinstance(X, list):
        X = np.array(X, dtype=object)  # NumPy would turn the numbers of a mixed row into text.
    array = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    return _in_usual_types(pd.DataFrame(array, copy=False).infer_objects())


def is_dask(table: Any) -> bool:
    """Say whether this is a Dask DataFrame or Series, without importing Dask."""
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(table, module.DataFrame | module.Series)


def _in_usual_types(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a frame whose columns have the type that is usual for their values."""
    usual = frame
    for name, dtype in frame.dtypes.items():
        if dtype.kind in "biufmM" and not isinstance(dtype, pd.ArrowDtype):
            continue
        if (values := _in_usual_type(given := frame[name])) is not given:
            usual = frame.copy(deep=False) if usual is frame else usual
            usual[name] = values.array
    return usual


def _in_usual_type(values: pd.Series) -> pd.Series:
    if isinstance(values.dtype, pd.ArrowDtype) and values.dtype.kind not in "iu":
        return from_arrow(pa.table({"": pa.array(values.array)}))[""]
    if isinstance(values.dtype, pd.CategoricalDtype):
        # Whole numbers are made categories on purpose, and anything else only to save memory.
        levels = values.cat.categories
        is_coded = levels.dtype.kind in "iu" or (levels.dtype.kind == "f" and not any(levels % 1))
        if not is_coded and levels.inferred_type in DECODED:
            decoded = levels.array.take(values.cat.codes.to_numpy(), allow_fill=True)
            return _in_usual_type(pd.Series(decoded).infer_objects())
    elif values.dtype.kind in "OS" and pd.api.types.infer_dtype(values) in ("bytes", "mixed"):
        return values.astype(object).map(_decoded)
    return values


def _decoded(cell: Any) -> Any:
    return cell.decode("utf-8", "backslashreplace") if isinstance(cell, bytes) else cell


def from_arrow(table: Any) -> pd.DataFrame:
    """Return an Arrow table as a frame, in which a missing value costs no integer its digits."""
    table = pa.table(table)
    for place, field in enumerate(table.schema):
        # Polars numbers its categories with unsigned integers, which older pyarrow cannot convert.
        if pa.types.is_dictionary(kind := field.type):
            signed = pa.dictionary(pa.int64(), kind.value_type, kind.ordered)
            table = table.set_column(place, field.with_type(signed), table[place].cast(signed))
    frame = table.to_pandas()
    for name, values in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_integer(values.type) and values.null_count and name in frame:
            frame[name] = pd.arrays.ArrowExtensionArray(values)
    return _in_usual_types(frame)


def as_series(values: Any) -> Any:
    """Return a Polars or an Arrow column as a pandas one, and anything else as it is."""
    if isinstance(values, pd.Series):
        return values
    found = narwhals.from_native(values, series_only=True, pass_through=True)
    if not isinstance(found, narwhals.Series):
        return values
    return from_arrow(pa.table({"": found.to_arrow()}))[""].rename(found.name or None)


def as_names(given: Any) -> tuple[Name, ...]:
    """Return a list of columns, of which the user may have given one alone, or none."""
    if given is None:
        return ()
    return tuple(pd.Index([given] if np.isscalar(given) else list(given)).tolist())


def are_positions(names: list[Any]) -> bool:
    """Say whether columns are only numbered, as an array's are."""
    return names == list(range(len(names)))


def column(frame: pd.DataFrame, name: Hashable, user: str) -> pd.Series:
    """Return a column. If it is absent, the error says that ``user`` ("The model") needs it."""
    if name not in frame:
        advice = column_hint(frame, name)
        raise InputError(f"{user} needs the column {name!r}, which the table lacks. {advice}")
    return frame[name]


def column_hint(frame: pd.DataFrame, name: Hashable) -> str:
    """Say what to do about a column that the frame lacks."""
    return hint(name, frame.columns.tolist()) if frame.columns.size else "Pass it in X."


def is_real(value: Any) -> bool:
    """Say whether an argument is a number, which True and False are not."""
    return isinstance(value, Real) and not isinstance(value, bool)


def totals_by(codes: Codes, values: Any, size: int = 0) -> Floats:
    """Add up the values of each code, for ``size`` codes at least."""
    return np.asarray(np.bincount(codes, values, size), dtype=np.float64)


def hashes_of(values: pd.Series | pd.Index) -> NDArray[np.uint64]:
    """Return a number for each cell, which is the same in every process."""
    if PANDAS < (3, 0) and pd.api.types.infer_dtype(values) == "string":
        values = pd.Series(values.to_numpy(object, na_value=np.nan))  # None hashes unlike NaN.
    try:
        return pd.util.hash_pandas_object(values, index=False, categorize=False).to_numpy()
    except (TypeError, ValueError):  # Cells such as lists.
        return pd.util.hash_pandas_object(values.map(ascii), index=False).to_numpy()


def identities(values: pd.Series, *, caseless: bool = False) -> NDArray[np.uint64]:
    """Return a number for each id, which is the same for 7, 7.0 and "007", and 0 if it is empty."""
    codes, distinct = values.array.factorize()
    text = pd.Series(distinct).astype(TEXT).str.strip()
    text = text.str.replace(r"^0*(\d+)(\.0)?$", r"\1", regex=True)
    text = text.str.normalize("NFKC").str.casefold() if caseless else text
    hashes = pd.util.hash_array(text.to_numpy(object), categorize=False) * (text != "").to_numpy()
    return np.append(hashes, np.uint64(0))[codes]


def digest_of(frame: pd.DataFrame, *beside: NDArray[Any]) -> str:
    """Return a hash of a frame's cells, and of any arrays that go with its rows."""
    digest = sha256()
    for part in chain((hashes_of(values) for _, values in frame.items()), beside):
        digest.update(part.tobytes())
    return digest.hexdigest()


def finite(value: Any) -> float | None:
    """Return a number as JSON holds it: None if it is not finite, and no sign on a zero."""
    return float(value) + 0.0 if math.isfinite(value) else None


def name_rows(index: pd.Index, at_fault: Flags) -> str:
    """Name the first row at fault by its index label, and count the others."""
    others = int(at_fault.sum()) - 1
    return f"row {index[at_fault][0]}" + (f" (and {others:,} more)" if others else "")


def is_missing(values: pd.Series) -> Flags:
    """Mark the cells that are missing or hold only spaces."""
    missing: Flags = values.isna().to_numpy()
    if values.dtype.kind in "biufmM":
        return missing
    return missing | (values.astype(TEXT).str.strip() == "").to_numpy()


def numbers(values: pd.Series) -> Floats:
    """Return a column as float64 with NaN where it is missing. Any other text is an error."""
    if values.dtype.kind in "mM":
        raise InputError(
            f"Column {values.name!r} holds dates or times where numbers are needed. If they are "
            f"plain numbers that were taken for dates, add {{{values.name!r}: ['time']}} to "
            "`confirmed`."
        )
    if not pd.api.types.is_numeric_dtype(values):
        empty = is_missing(values)
        parsed = pd.to_numeric(values.astype(object).mask(empty), errors="coerce")
        if (text := parsed.isna().to_numpy() & ~empty).any():
            raise RowError(
                f"Column {values.name!r} must hold numbers, but {name_rows(values.index, text)} "
                f"holds {values[text].iloc[0]!r}. Correct it to a plain number.",
                values.index[text],
                f"{values.name} is not a number",
            )
        values = parsed
    return values.to_numpy(dtype=np.float64, na_value=np.nan)


def check_no_missing(values: pd.Series, advice: str = FILL_IT_IN) -> None:
    """Stop on an empty cell in a column that money depends on."""
    if (empty := is_missing(values)).any():
        message = f"Column {values.name!r} is empty in {name_rows(values.index, empty)}. {advice}"
        raise RowError(message, values.index[empty], f"{values.name} is empty")


def check_not_rounded(ids: pd.Series) -> None:
    """Stop on ids that are floats, and too long for a float to have kept all their digits."""
    if ids.dtype.kind != "f":
        return
    longest = 2.0 ** (np.finfo(getattr(ids.dtype, "numpy_dtype", ids.to_numpy().dtype)).nmant + 1)
    if (np.abs(numbers(ids)) > longest).any():
        raise InputError(
            f"Column {ids.name!r} holds long ids as floats, which have lost their last digits. "
            "Load it as text, or with dtype_backend='numpy_nullable'."
        )


def amounts(values: pd.Series, advice: str = FILL_IT_IN) -> Floats:
    """Return a column that money depends on: a finite number in every row."""
    result = numbers(values)
    if not (finite := np.isfinite(result)).all():
        check_no_missing(values, advice)
        rows = name_rows(values.index, ~finite)
        message = f"Column {values.name!r} is infinite in {rows}. Correct it."
        raise RowError(message, values.index[~finite], f"{values.name} is infinite")
    return result


def named_in(names: Iterable[Name], texts: Collection[str]) -> list[Name]:
    """Return those of the ``names`` that are among ``texts``, as formulas know only text."""
    return [name for name in names if str(name) in texts]
