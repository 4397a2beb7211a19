import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bottomline import InputError
from bottomline.data.reading import read_table

CLEAN = "amount,zip,country,y\n1200.5,01234,NA,yes\n,99999,None,no\n3,01234,São Tomé,no\n"
EXPECTED = pd.DataFrame(
    {
        "amount": [1200.5, np.nan, 3],
        "zip": ["01234", "99999", "01234"],
        "country": ["NA", "None", "São Tomé"],
        "y": ["yes", "no", "no"],
    }
)
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def read(contents, name="table.csv", **options):
        (folder / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return read_table(folder / name, "y", **options)

    return read


@pytest.mark.parametrize(
    "contents",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n"),
        "Export of y values\n\n" + CLEAN,
        "sep=;\n" + SEMICOLONS,
        CLEAN.replace("yes\n", "yes \n\n,,,\n  \n"),
        CLEAN.replace("\n,", "\nN/A,"),
        CLEAN.replace("1200.5", '"$1,200.50"'),
        SEMICOLONS.replace("1200.5", "1.200,50"),
        SEMICOLONS.replace("1200.5", "1\u202f200,5 €"),
        EXPECTED.to_csv(),
    ],
)
def test_a_file_as_people_save_it_reads_as_a_clean_one(read, contents):
    pd.testing.assert_frame_equal(read(contents), EXPECTED)


def test_compression_parquet_and_a_named_encoding(read):
    pd.testing.assert_frame_equal(
        read(gzip.compress(CLEAN.encode(), mtime=0), "table.csv.gz"), EXPECTED
    )
    pd.testing.assert_frame_equal(read(EXPECTED.to_parquet(), "table.parquet"), EXPECTED)
    pd.testing.assert_frame_equal(read(CLEAN.encode("cp1252"), encoding="cp1252"), EXPECTED)


def test_true_and_false_are_booleans_in_any_case(read):
    assert read("a,y\nTRUE,1\nfalse,0\n")["a"].tolist() == [True, False]


def test_an_ambiguous_number_is_settled_by_the_file_or_by_the_user(read):
    assert read("a,y\n1.200,0\n")["a"][0] == 1.2
    assert read("a;b;y\n1.200;0,5;0\n")["a"][0] == 1200
    assert read("a;b;y\n1.200;0.5;0\n")["a"][0] == 1.2
    assert read("a;y\n1.200;0\n", decimal=",")["a"][0] == 1200
    for contents in ("a;y\n1.200;0\n", 'a,y\n"1,200",0\n'):
        with pytest.raises(InputError, match=r"Column 'a' holds .* Set `data.decimal`"):
            read(contents)


def test_an_amount_never_becomes_a_category_in_silence(read):
    contents = "a,y\n" + "".join(f"{number}.5,0\n" for number in range(20)) + "about 3,1\n"
    with pytest.raises(InputError, match="row 20 holds 'about 3'"):
        read(contents)
    assert read(contents, text=["a"])["a"][0] == "0.5"


@pytest.mark.parametrize(
    ("contents", "name", "message"),
    [
        ("", "table.csv", "is empty"),
        ("a,y\n", "table.csv", "no rows"),
        ("a,Y\n1,2\n", "table.csv", "Did you mean 'Y'"),
        ("a,a,y\n1,2,3\n", "table.csv", "more than one column named 'a'"),
        ("a,y\n1,200,0\n", "table.csv", "this line has 3: '1,200,0'"),
        ("a,b,y\n1,0\n", "table.csv", "this line has 2"),
        ("a,y\n$1,0\n€2,1\n", "table.csv", "mixes currencies"),
        (CLEAN.encode("cp1252"), "table.csv", "data.encoding"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "table.csv.gz", "cannot be read"),
        (CLEAN, "table.parquet", "cannot be read"),
        (CLEAN, "table.xlsx", "Save its sheet as CSV"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(read, contents, name, message):
    with pytest.raises(InputError, match=message):
        read(contents, name)


@given(
    st.lists(
        st.tuples(st.integers(-(10**11), 10**11), st.text('ab,;"\n\t |é').map("w{}w".format)),
        min_size=1,
        max_size=8,
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from([("", "."), (",", "."), ("", ","), (".", ","), (" ", ","), ("'", ".")]),
)
def test_what_a_spreadsheet_writes_reads_back(read, rows, delimiter, marks):
    spelling = str.maketrans({",": marks[0], ".": marks[1]})
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows(
        [("amount", "y"), *((f"{cents / 100:,.2f}".translate(spelling), y) for cents, y in rows)]
    )
    table = read(file.getvalue())
    assert table.to_numpy().tolist() == [[cents / 100, y] for cents, y in rows]
