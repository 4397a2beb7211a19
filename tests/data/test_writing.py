from io import BytesIO

import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from bottomline.data.frames import TEXT
from bottomline.data.writing import csv_lines, spreadsheet_safe

WORDS = st.none() | st.text('ab é,"\n=+-@1.', min_size=1, max_size=5)
NUMBERS = st.floats(allow_infinity=False) | st.integers(-9, 9).map(float)
ROWS = st.lists(st.tuples(WORDS, NUMBERS, st.integers(-(2**62), 2**62), st.booleans()), min_size=1)


def table_of(rows):
    return pd.DataFrame(rows, columns=["a,b", "x", "n", "flag"]).astype({"a,b": TEXT})


@given(rows=ROWS, cut=st.integers(1, 5))
def test_lines_read_back_as_those_that_pandas_writes(rows, cut):
    table = table_of(rows)
    ours = csv_lines(table[:cut], header=True) + csv_lines(table[cut:], header=False)
    read = [
        pd.read_csv(
            BytesIO(text), dtype={"a,b": object}, converters={"x": lambda x: float(x or "nan")}
        )
        for text in (ours, table.to_csv(index=False).encode())
    ]
    pd.testing.assert_frame_equal(*read, check_exact=True)


@given(rows=ROWS)
def test_only_text_that_could_run_gets_an_apostrophe(rows):
    def could_run(text):
        whole, point, fraction = text[1:].partition(".")
        is_number = text[0] in "+-" and whole.isdigit() and (not point or fraction.isdigit())
        return text[0] in "=+-@" and not is_number

    table = table_of(rows)
    safe, words = spreadsheet_safe(table), table["a,b"].dropna()
    assert safe["a,b"].dropna().tolist() == ["'" * could_run(one) + one for one in words]
    assert safe.drop(columns="a,b").equals(table.drop(columns="a,b"))
