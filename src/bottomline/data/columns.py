"""Which columns there is nothing to learn from."""

import re

import pandas as pd

from bottomline.data.column_schema import kind_of

# With fewer rows, values can all differ by chance.
FEWEST_ROWS = 50
NEARLY_ALL = 0.95
# Whole numbers that all differ, and fill this share of their range, were handed out in turn.
DENSE = 0.25
NAMED_AS_KEY = re.compile(r"(?i:(^|[\W_])(id|key|no|nr|number|ref))$|[a-z](ID|Id|Key|No|Number)$")


def is_identifier(values: pd.Series) -> bool:
    """Say whether a column names its rows: text that hardly repeats, or a serial number."""
    if len(values) < FEWEST_ROWS or not (values.dtype.kind in "iu" or kind_of(values) == "text"):
        return False
    if values.dtype.kind not in "iu":
        return bool(values.astype("str").nunique() >= NEARLY_ALL * len(values))
    dense = len(values) >= DENSE * (float(values.max()) - float(values.min()) + 1)
    return bool((dense or NAMED_AS_KEY.search(str(values.name))) and values.is_unique)


def is_constant(values: pd.Series) -> bool:
    """Say whether a column is the same in every row, gaps included."""
    # Most columns show in their first rows that they are not.
    return all(len(part.astype("str").unique()) == 1 for part in (values.iloc[:100], values))
