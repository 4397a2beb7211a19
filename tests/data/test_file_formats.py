"""Encodings, archives and Parquet files, as other programs write them."""

import bz2
import gzip
import lzma
import zipfile
from datetime import datetime
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from bottomline import InputError
from bottomline.data import reading
from bottomline.data.reading import TableFile

PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}


def cities(*names):
    return "city,y\r\n" + "".join(f"{name},{row}\r\n" for row, name in enumerate(names))


@pytest.fixture
def read(tmp_path):
    def read(contents, name="t.csv", **options):
        (tmp_path / name).write_bytes(contents)
        return TableFile(tmp_path / name, ["y"], **options).whole()

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32"])
@pytest.mark.parametrize("word", ["Köln", "€", "café", "£5", "ÉTÉ", "Ñ", "™®", "25°C"])
def test_what_excel_saves_needs_no_encoding(read, encoding, word):
    for names in ([word], [word] * 30, ["Paris"] * 300 + [word]):
        assert read(cities(*names).encode(encoding))["city"].tolist() == names


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_may_hold_the_byte_of_a_line_feed_within_a_character(read, encoding):
    names = ["上海\U0001f60a"] * 6_000
    assert read(("\ufeff" + cities(*names)).encode(encoding))["city"].tolist() == names


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        *((one, "東京") for one in ("iso2022_jp", "shift_jis", "utf-16-le", "utf-32-be", "utf-7")),
        ("cp1251", "Жук"),
        ("cp1252", "Ã©"),  # These bytes are also UTF-8.
        ("utf-8", "Köln"),
    ],
)
def test_a_named_encoding_is_obeyed(read, encoding, word):
    assert read(cities(word).encode(encoding), encoding=encoding)["city"].tolist() == [word]


def test_a_byte_order_mark_is_no_part_of_the_first_name(read):
    assert [*read(cities("Köln").encode("utf-8-sig"), encoding="utf-8")] == ["city", "y"]


@pytest.mark.parametrize("named", [None, "utf-8", "ascii", "utf-16", "misspelt"])
def test_a_byte_that_does_not_fit_the_encoding_is_an_error(read, named):
    with pytest.raises(InputError, match=r"t.csv is not text in .* `data.encoding`"):
        read(cities("Köln").encode() + "München,1\r\n".encode("cp1252"), encoding=named)


@pytest.mark.parametrize("rows", [2, 900])
def test_a_cell_may_be_very_long(read, rows):
    names = ["x" * 300_000, *["Paris"] * rows, "y" * 300_000]
    assert read(cities(*names).encode())["city"].tolist() == names


@pytest.mark.parametrize("between", [1, 20_000])
def test_two_stray_quotes_do_not_swallow_the_rows_between_them(read, between):
    with pytest.raises(InputError, match=f"a stray quote joins {between + 2:,} lines, from '\"Le"):
        read(cities('"Le Mans', *["Paris"] * between, '"Big" Apple').encode())
    quoted = "Hello, Ann\n" * between + "Bye, Bob"
    assert read(cities(f'"{quoted}"').encode())["city"].tolist() == [quoted]


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_compressed_file_is_read_to_its_last_member_or_said_to_be_damaged(read, suffix):
    first, second = map(PACKERS[suffix], [cities(*map(hex, range(99))).encode(), b"Oslo,1\r\n"])
    assert read(first + second, f"t.csv.{suffix}")["city"].tolist()[-2:] == ["0x62", "Oslo"]
    for damaged in (first[:30] + b"\xff" * 30 + first[60:], first[:-20]):
        with pytest.raises(InputError, match=f"t.csv.{suffix} cannot be read"):
            read(damaged, f"t.csv.{suffix}")


@pytest.mark.parametrize(("field", "value"), [("flag_bits", 1), ("compress_type", 9)])
def test_a_zip_with_a_password_or_in_deflate64_has_to_be_unpacked(tmp_path, field, value):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", cities("Paris"))
        setattr(archive.getinfo("t.csv"), field, value)
    with pytest.raises(InputError, match=r"t.zip cannot be read: .* Unpack it"):
        TableFile(tmp_path / "t.zip", ["y"]).whole()


@pytest.mark.parametrize("suffix", ["csv.gz", "csv.bz2", "csv.xz", "zip", "parquet", "xlsx"])
def test_the_size_limit_is_on_what_a_file_unpacks_to(tmp_path, suffix, monkeypatch):
    table, path = pd.DataFrame({"note": "word " * 20, "y": [0] * 2_000}), tmp_path / f"t.{suffix}"
    write = {"parquet": table.to_parquet, "xlsx": table.to_excel}.get(suffix, table.to_csv)
    write(path, index=False)
    assert path.stat().st_size < 100_000
    assert len(TableFile(path, ["y"]).whole()) == 2_000
    monkeypatch.setattr(reading, "MAX_BYTES", 100_000)
    with pytest.raises(InputError, match="MB of data, which is the limit"):
        TableFile(path, ["y"]).whole()


def test_a_sas_file_has_the_same_limit(monkeypatch):
    monkeypatch.setattr(reading, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="MB of data, which is the limit"):
        TableFile(Path(__file__).with_name("clean.sas7bdat"), ["y"]).whole()


def test_spark_s_timestamps_may_be_far_off(tmp_path):
    ends = [datetime(9999, 12, 31), datetime(1, 1, 1), datetime(2025, 4, 3, 12, 30, 0, 250)]
    table = pa.table({"ends": pa.array(ends, pa.timestamp("us")), "y": [0, 1, 0]})
    as_spark = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet", **as_spark)
    assert TableFile(tmp_path / "t.parquet", ["y"]).whole()["ends"].tolist() == ends


@pytest.mark.parametrize(
    ("index", "columns"),
    [
        (pd.RangeIndex(20, 8, -2, name="id"), {"id": [20, 18, 16, 14, 12, 10]}),
        (pd.Index([*"uvwxyz"], name="id"), {"id": [*"uvwxyz"]}),
        (
            pd.MultiIndex.from_arrays([[*"uvwxyz"], [7] * 6], names=["id", None]),
            {"id": [*"uvwxyz"]},
        ),
        (pd.Index([3, 1, 4, 1, 5, 9]), {}),
        (pd.Index([3, 1, 4, 1, 5, 9], name="__null_dask_index__"), {}),
        (pd.Index([0, 1] * 3, name="y"), {}),
    ],
)
def test_only_the_named_levels_of_an_index_become_columns(read, index, columns, monkeypatch):
    monkeypatch.setattr(reading, "CELLS_PER_CHUNK", 3)
    table = read(pd.DataFrame({"y": [0, 1] * 3}, index).to_parquet(), "t.parquet")
    assert table.to_dict("list") == columns | {"y": [0, 1] * 3}


def test_the_attrs_in_a_parquet_file_say_nothing_about_it(read):
    table = pd.DataFrame({"y": [0, 1]})
    table.attrs = {"delimiter": ";", "malformed": {"0": "a note of the user's"}}
    assert [*read(table.to_parquet(), "t.parquet").attrs] == ["sha256"]


def test_a_file_knows_whether_it_has_rows(tmp_path):
    table = pd.DataFrame({"city": ["Oslo", "Bern"], "y": [0, 1]})
    for rows in (0, 2):
        table[:rows].to_parquet(tmp_path / f"{rows}.parquet")
        table[:rows].to_csv(tmp_path / f"{rows}.csv.gz", index=False)
    (tmp_path / "0.csv").touch()
    filled = {one.name for one in tmp_path.iterdir() if TableFile(one, ["y"]).has_rows()}
    assert filled == {"2.parquet", "2.csv.gz"}
    (tmp_path / "late.csv").write_text("\n" * 60 + cities("Oslo"))
    with pytest.raises(InputError, match="Remove the empty lines"):
        TableFile(tmp_path / "late.csv", ["y"]).has_rows()
