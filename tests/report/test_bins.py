from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bottomline.report.bins import Bins


@pytest.mark.parametrize(
    ("values", "names"),
    [
        ([3, 1, 1, np.nan], ["3", "1", "1", "(empty)"]),
        ([True, False], ["True", "False"]),
        ([48.8501, 48.8502, 12345.6], ["48.8501", "48.8502", "12345.6"]),
        ([Decimal("1.50"), None], ["1.5", "(empty)"]),
        (["29.85", " "], ["29.85", "(empty)"]),
        *(
            (pd.Series([date(2026, 1, 5), date(2026, 9, 1)], dtype=dtype), ["2026-01", "2026-09"])
            for dtype in (object, "date32[pyarrow]", "timestamp[ns][pyarrow]")
        ),
        (pd.Categorical([2, 10]), ["2", "10"]),
        ([None, " "], ["(empty)", "(empty)"]),
        (
            pd.to_datetime(["2026-01-31 09:10", "2026-01-31 12:00"]),
            ["2026-01-31 09:00", "2026-01-31 12:00"],
        ),
        (
            pd.to_datetime(["2026-01-07", "2026-03-01"]),
            ["Week of 2026-01-05", "Week of 2026-02-23"],
        ),
        (pd.to_datetime(["1990-05-01", "2026-03-01"], utc=True), ["1990", "2026"]),
    ],
)
def test_bands_have_names_that_a_reader_knows(values, names):
    bins = Bins.of_values(pd.Series(values))
    assert [bins.names[code] for code in bins.codes] == names


def test_many_levels_end_in_one_band_and_a_common_number_gets_its_own():
    codes, names, _ = Bins.of_values(pd.Series([f"shop {n}" for n in range(30)] + ["shop 7"] * 5))
    assert (names[0], names[codes.max()], codes.max()) == ("shop 7", "(19 others)", 11)
    codes, names, _ = Bins.of_values(pd.Series([0] * 80 + [*range(1, 21)]))
    assert [names[code] for code in np.unique(codes)] == ["0", "1 to 20"]


@given(st.lists(st.one_of(st.integers(-20, 20), st.floats(width=32)), min_size=1, max_size=80))
def test_bands_of_numbers_are_few_and_in_order(numbers):
    values = pd.Series(numbers, dtype=float)
    codes, names, _ = Bins.of_values(values)
    known = codes[np.argsort(values.to_numpy())][: values.count()]
    assert (np.diff(known) >= 0).all()
    assert values.groupby(codes).nunique().sum() == values.nunique()
    assert codes.max() < len(names) <= 13
