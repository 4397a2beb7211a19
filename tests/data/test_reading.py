import csv
import gzip
import io
import zipfile
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bottomline import InputError
from bottomline.data import numerals, reading
from bottomline.data.column_check import ColumnCheck
from bottomline.data.frames import TEXT
from bottomline.data.reading import TableFile
from bottomline.data.schema import Schema
from bottomline.data.spelling import unify_spellings

CLEAN = "amount,zip,country,y\n1200.5,01234,NA,yes\n,99999,None,no\n3,01234,São Tomé,no\n"
EXPECTED = pd.DataFrame(
    {
        "amount": [1200.5, np.nan, 3],
        "zip": ["01234", "99999", "01234"],
        "country": ["NA", "None", "São Tomé"],
        "y": ["yes", "no", "no"],
    }
)
EXPECTED = EXPECTED.astype(dict.fromkeys(["zip", "country", "y"], TEXT))
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def read(
        contents, name="table.csv", decimal=None, first=None, text=(), earlier=None, **options
    ):
        (folder / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        formats, file = (
            {"number": decimal, "date": first},
            TableFile(folder / name, ["y"], **options),
        )
        if earlier is None:
            return Schema.infer(file.whole(), formats, text=text)[1]
        parser, check = (
            earlier.parser(earlier.columns, formats),
            ColumnCheck(earlier, (), earlier.columns, {}, ()),
        )
        check.add(table := pd.concat(map(parser.parse, file.chunks())))
        check.check()
        return table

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
        CLEAN.replace("\n", "\r"),
        "y\n\n" + CLEAN,
        CLEAN.replace("1200.5", "EUR 1200.5"),
        CLEAN.replace("\n3,", "\n0003,"),
    ],
)
def test_a_file_as_people_save_it_reads_as_a_clean_one(read, contents):
    pd.testing.assert_frame_equal(read(contents), EXPECTED)


def test_compression_parquet_and_a_named_encoding(read):
    pd.testing.assert_frame_equal(
        read(gzip.compress(CLEAN.encode(), mtime=0), "table.csv.gz"), EXPECTED
    )
    assert read(EXPECTED.to_parquet(), "table.parquet").astype(EXPECTED.dtypes).equals(EXPECTED)
    pd.testing.assert_frame_equal(read(CLEAN.encode("cp1252"), encoding="cp1252"), EXPECTED)


def test_true_and_false_are_booleans_in_any_case(read):
    assert read("a,y\nTRUE,1\nfalse,0\n")["a"].tolist() == [True, False]


def test_an_ambiguous_number_is_settled_by_the_file_or_by_the_user(read):
    assert read("a,y\n1.200,0\n")["a"][0] == 1.2
    assert read("a;b;y\n1.200;0,5;0\n")["a"][0] == 1200
    assert read("a;b;y\n1.200;0.5;0\n")["a"][0] == 1.2
    assert read("a;y\n1.200;0\n", decimal=",")["a"][0] == 1200
    for contents in ("a;y\n1.200;0\n", 'a,y\n"1,200",0\n'):
        with pytest.raises(InputError, match=r"Column 'a' holds .* Set `decimal`"):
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
        ("a,b\n1,2\n", "table.csv", "no column 'y'. Choose from 'a', 'b'"),
        ("a,a,y\n1,2,3\n", "table.csv", "more than one column named 'a'"),
        ("a,y\n1,200,0\n", "table.csv", "this line has 3: '1,200,0'"),
        ("a,b,y\n1,0\n", "table.csv", "this line has 2"),
        ("a,y\n$1,0\n€2,1\n", "table.csv", "mixes currencies"),
        (b"a,y\n\x81\x8d\x90,1\n", "table.csv", "data.encoding"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "table.csv.gz", "cannot be read"),
        (CLEAN, "table.parquet", "cannot be read"),
        (CLEAN, "table.xlsx", "cannot be read"),
        ('a,y\n1,"no\n2,no\n', "table.csv", "quote is never closed"),
        ("a,,y\n1,9.5,0\n", "table.csv", "Column 2 .* has no name"),
        ("a,y\n9.99,0\n9.99,0\n5.50,0\n5.50,0\nfree,1\n", "table.csv", "row 4 holds 'free'"),
        ("a,y\n5%,0\n5%,0\n1.5%,0\n5%,0\n0.07,1\n", "table.csv", "row 4 holds '0.07'"),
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


def test_accountants_negatives_and_percentages(read):
    table = read("a;b;y\n(1.200,50);5%;0\n30,25-;12,5 %;0\n-4;0;1\n")
    assert table[["a", "b"]].to_numpy().tolist() == [[-1200.5, 0.05], [-30.25, 0.125], [-4, 0]]


@given(
    st.lists(st.datetimes(datetime(1970, 1, 1), datetime(2060, 1, 1)), max_size=6),
    st.sampled_from(
        [
            "%Y-%m-%d",
            "%Y/%m/%d",
            "%d/%m/%Y",
            "%m/%d/%Y",
            "%d.%m.%y",
            "%-m/%-d/%y",
            "%d-%b-%Y",
            "%-d %B %Y",
            "%b %-d, %Y",
            "%d%b%Y",
        ]
    ),
    st.sampled_from(["", " %H:%M", " %H:%M:%S", " %-I:%M %p"]),
)
def test_any_spelling_of_a_date_reads_back(read, moments, day, clock):
    moments = [*moments, datetime(2025, 4, 13, 17, 5)]  # The 13th shows which number is the day.
    spellings = [moment.strftime(day + clock) for moment in moments]
    table = read("when;y\n" + "".join(f"{one};0\n" for one in spellings))
    assert table["when"].tolist() == [
        datetime.strptime(one, (day + clock).replace("%-", "%")) for one in spellings
    ]


def test_an_ambiguous_date_is_settled_by_the_file_the_user_or_the_training_file(read):
    april, unclear = pd.Timestamp("2025-04-03"), "a,y\n03/04/2025,0\n,1\n"
    assert read("a,b,y\n03/04/2025,25/12/2024,0\n")["a"][0] == april
    assert read(unclear, first="day")["a"][0] == april
    trained = learned(a=["13/04/2025"])
    assert read(unclear, earlier=trained)["a"][0] == april
    assert read("a,y\n04/03/2025,0\n04/13/2025,0\n", earlier=trained)["a"][0] == april
    with pytest.raises(
        InputError, match=r"'a' holds '03/04/2025', .* 2025-04-03 or 2025-03-04. Set `day_first`"
    ):
        read(unclear)
    with pytest.raises(InputError, match="must hold dates, but row 1 holds '04/14/2025'"):
        read("a,y\n13/04/2025,0\n04/14/2025,0\n")


def test_time_zones_versions_and_names_of_months(read):
    table = read("at,version,month,y\n2025-04-03T12:00:00+02:00,1.2.10,May,0\n")
    assert table.iloc[0].tolist() == [pd.Timestamp("2025-04-03 12:00"), "1.2.10", "May", 0]


def test_a_column_keeps_its_kind_and_its_spelling_from_chunk_to_chunk(read, monkeypatch):
    monkeypatch.setattr(reading, "CELLS_PER_CHUNK", 1)
    earlier = learned(zip=["01234", "99999", "NA"] * 2, amount=[2.5] * 6)
    table = read("zip;amount;y\n01234;1,5;0\n99999;1.200;0\nNA;;1\n", earlier=earlier)
    assert table["zip"].tolist() == ["01234", "99999", "NA"]
    assert (table["amount"][:2].tolist(), table.index.tolist()) == ([1.5, 1200], [0, 1, 2])
    with pytest.raises(InputError, match=r"row 1 holds '2\.5'"):
        read("amount;y\n1,5;0\n2.5;0\n", earlier=earlier)


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def test_a_workbook_reads_as_its_text_does_and_its_numbers_are_never_ambiguous(read):
    rows = [
        ["Export"],
        [],
        [*EXPECTED],
        [1200.5, "01234", "NA", "yes "],
        [],
        [" ", 99999, "None", "no"],
        ["3", "01234", "São Tomé", "no"],
    ]
    table = read(workbook(notes=[["By finance"]], loans=rows), "table.xlsx")
    pd.testing.assert_frame_equal(table, EXPECTED)
    typed = [["a", "day", "flag", "y"], [1.234, datetime(2025, 4, 3), True, 0]]
    assert read(workbook(one=typed), "table.xlsx", decimal=",").iloc[0].tolist() == typed[1]
    twice = workbook(one=typed, two=rows)
    with pytest.raises(InputError, match=r"'one', 'two' each have such a table.*`data.sheet`"):
        read(twice, "table.xlsx")
    assert len(read(twice, "table.xlsx", sheet="two")) == 3


@pytest.mark.parametrize("name", ["table.csv", "table.parquet"])
@pytest.mark.parametrize(
    ("limit", "message"),
    [("MAX_CELLS", "cells"), ("MAX_COLUMNS", "4 columns"), ("MAX_BYTES", "MB")],
)
def test_a_table_beyond_a_limit_is_refused(name, limit, message, tmp_path, monkeypatch):
    (tmp_path / name).write_bytes(CLEAN.encode() if "csv" in name else EXPECTED.to_parquet())
    monkeypatch.setattr(reading, limit, 3)
    with pytest.raises(InputError, match=f"{message}.* limit"):
        TableFile(tmp_path / name, ["y"]).whole()


def test_labels_that_differ_in_case_are_one_label():
    labels = pd.Series(["Yes", "yes", "NO", "No", "No", None], dtype=TEXT)
    assert unify_spellings(labels, ["yes"])[:5].tolist() == ["yes", "yes", "No", "No", "No"]


def learned(**columns):
    return Schema.infer(pd.DataFrame(columns))[0]


def test_each_column_is_read_as_it_was_in_training_unless_the_file_is_spelt_otherwise(read):
    earlier = learned(a=["52.52"], b=["1.200,50"])
    assert read("a;b;y\n48.13;1.250;0\n", earlier=earlier)["b"][0] == 1250
    earlier = learned(a=["52.52"], b=["1200.50"])
    assert read("a;b;y\n48,13;1.250;0\n", earlier=earlier)["b"][0] == 1250
    assert read("a;b;y\n48;1.250;0\n", earlier=earlier)["b"][0] == 1.25


def test_a_year_of_two_digits_may_come_first(read):
    days = pd.date_range("2023-01-01", periods=60, freq="11D")
    for spelling in ("%y-%m-%d", "%d-%m-%y", "%m/%d/%y"):
        spelt = days.strftime(spelling)
        assert read("a,y\n" + ",0\n".join(spelt) + ",0")["a"].tolist() == days.tolist()
        assert read(f"a,y\n{spelt[1]},0", earlier=learned(a=spelt))["a"][0] == days[1]


@pytest.mark.parametrize(
    "spelling",
    [
        "01/14/2024 21:00:00.000",
        "2024/01/14 21:00:00+00",
        "14Jan2024:21:00:00",
        "14-Jan-24 09.00.00 PM",
        "Sunday, January 14, 2024 9:00 PM",
        "2024-01-14 21:00:00 UTC",
    ],
)
def test_a_database_s_timestamp(read, spelling):
    assert read(f"a;y\n{spelling};0")["a"][0] == pd.Timestamp("2024-01-14 21:00")


def test_an_amount_in_any_currency_is_a_number_or_an_error(read):
    for form in ("US${}.50", "Rs. {}.50", "{}.50 Kč", "₩{}.50", "MXN {}.50"):
        assert read(f"a;y\n{form.format(12)};0")["a"][0] == 12.5
    assert read("a;y\n12,-;0\n\u20133;0\n$-;0")["a"].tolist() == [12, -3, 0]
    assert read("a;y\n050;0\n" + "".join(f"{n * 37};0\n" for n in range(40)))["a"][0] == 50
    assert read("a;y\n" + "".join(f"Shop {n};0\n" for n in range(40)))["a"][0] == "Shop 0"
    for contents, earlier, message in [
        ("a,y\nR 12.50,0", None, "Write a plain number"),
        ("a,y\n1.200 €,0\n950 €,0", None, "`decimal`"),
        ("a,y\n¥2000,0", learned(a=["$10"]), "mixes currencies"),
        ("a,y\n6,0", learned(a=["6.5%"]), "held percentages"),
        ("id,a,y\n" + "x,5,0\n" * 20 + ",100,", None, "seems to be a total"),
    ]:
        with pytest.raises(InputError, match=message):
            read(contents, earlier=earlier)


def test_a_column_of_text_stays_as_typed_in_any_kind_of_file(read):
    assert read(workbook(one=[["a", "y"], [1.5, 0]]), "table.xlsx", text=["a"])["a"][0] == "1.5"
    keys = pd.DataFrame({"a": [Decimal(123456789012345001)], "b": [7], "y": pd.Categorical(["6%"])})
    table = read(keys.to_parquet(), "table.parquet", text=["a", "b"])
    assert table.iloc[0].tolist() == ["123456789012345001", "7", 0.06]


def test_the_header_is_the_row_with_most_of_the_wanted_names(tmp_path):
    (tmp_path / "t.csv").write_text("city,All\ncity,age,plan\nOslo,30,pro\n")
    assert [*TableFile(tmp_path / "t.csv", ["city", "age"]).whole()] == ["city", "age", "plan"]


@given(
    st.lists(st.text("aeiouáãçèéñöøüßÉÖ€ ", min_size=1, max_size=9).map("w{}w".format), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16"]),
    st.sampled_from([0, 0, 8_000]),
)
def test_accents_read_back_however_late_in_the_file_they_come(read, words, encoding, plain):
    words = [*["plain"] * plain, *words]
    contents = "name,y\r\n" + "".join(f"{word},0\r\n" for word in words)
    file = read(contents.encode(encoding), text=["name"], earlier=Schema())
    assert file["name"].tolist() == words


@pytest.mark.parametrize(
    "footer",
    [
        "Total,,,\n",
        "1203.5,,Total,\n",
        ",,Grand total:,\n",
        "\nSource: the ledger\n",
        "Exported on 2025-04-03 by finance,,,\n",
        "1203.5,,TOTAL,\n\nNotes\n* Amounts are in dollars, before tax\n",
        "\n(3 rows affected)\n",
        "\nRows:,3\n",
    ],
)
def test_a_footer_is_no_row(read, footer):
    pd.testing.assert_frame_equal(read(CLEAN + footer), EXPECTED)
    rows = [*csv.reader(io.StringIO(CLEAN + footer))]
    pd.testing.assert_frame_equal(read(workbook(one=rows), "table.xlsx"), EXPECTED)


@pytest.mark.parametrize(
    "last", ["Total,fuel,9,no", "Total Energies,fuel,,no", "Cy Young,,,", "C17,,,", ",,9,no"]
)
def test_a_last_row_of_data_is_no_footer(read, last):
    assert len(read(f"name,shop,amount,y\nAnn Lee,fuel,5,no\nBo Ek,food,7,yes\n{last}\n")) == 3


def test_joined_files_may_repeat_the_header(read):
    pd.testing.assert_frame_equal(
        read(CLEAN.replace("yes\n", "yes\namount,zip,country,y\n")), EXPECTED
    )


def test_excel_s_accounting_zero_is_zero_and_a_bare_dash_is_missing(read):
    table = read('a,b,y\n" 1,200.50 ",5,0\n -   ,-,0\n" - ",7,1\n')
    assert table["a"].tolist() == [1200.5, 0, 0]
    assert table["b"].isna().tolist() == [False, True, False]


@pytest.mark.parametrize("first", ["12.5,fuel,y", "12.5,fuel,n"])
def test_a_file_without_a_header_says_so(read, first):
    with pytest.raises(InputError, match="The header is missing"):
        read(f"{first}\n3,food,n\n7.25,fuel,y\n")


def zipped(*names):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name in names:
            archive.writestr(name, CLEAN)
    return file.getvalue()


def test_a_zip_must_hold_one_table(read):
    pd.testing.assert_frame_equal(read(zipped("a.csv", "__MACOSX/._a.csv"), "t.zip"), EXPECTED)
    with pytest.raises(InputError, match=r"holds 2 files: 'a.csv', 'b.csv'"):
        read(zipped("a.csv", "b.csv"), "t.zip")


def test_sas_is_read_and_other_formats_are_told_what_is(read):
    sas = (Path(__file__).parent / "clean.sas7bdat").read_bytes()  # CLEAN, as ReadStat writes it.
    assert read(sas, "loans.sas7bdat").astype(EXPECTED.dtypes).equals(EXPECTED)
    with pytest.raises(InputError, match="cannot be read"):
        read(sas[:500], "loans.sas7bdat")
    for name in ("loans.arff", "loans.json.gz"):
        with pytest.raises(InputError, match=r"does not read .* CSV, Parquet, .* SAS"):
            read("@relation loans", name)


def test_the_first_of_each_month_is_never_taken_for_a_year(read):
    months = "a,y\n" + "".join(
        f"01.{month:02}.{year},0\n" for year in (20, 21) for month in range(1, 13)
    )
    assert read(months, first="day")["a"][1] == pd.Timestamp("2020-02-01")
    for spelling in (months, months.replace(".", "-")):
        with pytest.raises(InputError, match="Set `day_first`"):
            read(spelling)


def test_between_commas_a_point_is_decimal_whatever_training_had(read):
    earlier = learned(a=["1.200,50"])
    assert read("a,y\n12.345,0", earlier=earlier)["a"][0] == 12.345
    assert read("a,y\n12.345,0\n1.5,0", earlier=earlier)["a"][0] == 12.345


def test_one_stray_cell_does_not_change_how_the_others_are_read(read):
    with pytest.raises(InputError, match="row 40 holds '12,5'"):
        read("a;y\n" + "1.250;0\n" * 40 + "12,5;0", earlier=learned(a=["0.125"]))


def test_a_spreadsheet_s_serial_numbers_are_dates_only_where_that_is_declared(read):
    table = read("day,paid_at,y\n45750.5,45750,0\n")
    table = Schema.infer(table, dates=["day"])[1]
    assert table.iloc[0].tolist() == [pd.Timestamp("2025-04-03 12:00"), 45750, 0]


def test_a_wide_table_of_plain_numbers_skips_the_slow_parser(read, monkeypatch):
    """How long it takes is measured in `benchmarks/engine.py`."""
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 200)).round(2)).add_prefix("c")
    table = table.mask(table > 2).assign(y=0.5)
    monkeypatch.delattr(numerals, "readings")
    for options in ({}, {"sep": ";", "decimal": ","}):
        pd.testing.assert_frame_equal(
            read(table.to_csv(index=False, na_rep="NA", **options)), table
        )
