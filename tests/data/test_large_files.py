"""Arrow reads the regular parts of a large file, and must give what the csv module gives."""

import csv
import io
import math
import random
import re

import numpy as np
import pandas as pd
import pytest

from bottomline import InputError
from bottomline.data import delimited, reading
from bottomline.data.duplicates import row_digests
from bottomline.data.frames import TEXT
from bottomline.data.numerals import plain_readings
from bottomline.data.reading import TableFile

PLAIN = ["1", "2.5", "", "NA", "São", "a b", "-", "x\t", "\u00a0", "\\", "\u2028", "a"]
SPACED = [" 1", " - ", "  ", " a"]
QUOTED = ['"a"', '""', '"a, b; c|\td"', '"a\nb"', '"\n\n"', '"a ""b"""', '" - "', '5" disk']
ODD = [' "a,b"', '"a"b"', '"a" ', '"', "\0", "\ufeff", "\x1a"]
FOOTERS = ["", "Total", "\nSource: the ledger", "\n(3 rows affected)\n\n\n"]


def random_file(rng):
    """Return text whose header has the column y, and its delimiter."""
    delimiter = rng.choice(",,;\t| ")
    header = rng.choice([["y"], ["a", "y"], ["a", "b", "y"], ["a", "y", ""]])
    cells = PLAIN + rng.choice([[], SPACED, QUOTED, SPACED + QUOTED])
    faults, lines = rng.choice([0, 0.005, 0.05]), [delimiter.join(header)]
    for _ in range(rng.randrange(1, 900)):
        row = [rng.choice(cells) if name else "" for name in header]
        if rng.random() < faults:
            odd = [*row]
            odd[rng.randrange(len(odd))] = rng.choice(ODD)
            row = rng.choice([[], [""] * len(row), header, row[1:], [*row, "9"], odd, odd])
        lines.append(delimiter.join(row))
    return "\n".join([*lines, rng.choice(FOOTERS)]), delimiter


def outcome(path):
    """Return each chunk's contents, and then any error."""
    found = []
    try:
        for chunk in TableFile(path, ["y"]).chunks():
            found.append((chunk.fillna("").to_dict("split"), [*chunk.dtypes], chunk.attrs))
    except InputError as error:
        found.append(str(error))
    return found


def without_blocks(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(delimited, "MIN_LINES_PER_BLOCK", math.inf)
        return outcome(path)


def by_csv(lines, delimiter):
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def test_blocks_hold_the_cells_that_the_csv_module_finds(monkeypatch):
    monkeypatch.setattr(delimited, "MIN_LINES_PER_BLOCK", 3)
    monkeypatch.setattr(delimited, "_check_quotes", lambda *_: None)
    rng, in_blocks, in_all = random.Random(0), 0, 0
    for _ in range(60):
        text, delimiter = random_file(rng)
        header, *expected = by_csv(io.StringIO(text), delimiter)
        lines, found = io.StringIO(text.partition("\n")[2]), []
        for one in delimited.split_in_blocks(lines, delimiter, header, rng.randrange(3, 40)):
            if isinstance(one, list):
                found.append(one)
            else:
                found += [[*row.values()] for row in one.to_pylist()]
                in_blocks += len(one)
        empty, in_all = [""] * len(header), in_all + len(found)
        assert [row or empty for row in found] == [row or empty for row in expected]
    assert in_blocks > in_all / 3


@pytest.mark.parametrize("seed", range(60))
def test_chunks_and_errors_are_those_of_the_csv_module(seed, tmp_path, monkeypatch):
    rng, path = random.Random(seed), tmp_path / "table.csv"
    text = random_file(rng)[0].replace("\n", rng.choice(["\n", "\r\n", "\r"]))
    path.write_bytes(text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])))
    monkeypatch.setattr(delimited, "MIN_LINES_PER_BLOCK", 3)
    monkeypatch.setattr(reading, "CELLS_PER_CHUNK", rng.randrange(150, 900))
    assert outcome(path) == without_blocks(path, monkeypatch)


@pytest.mark.parametrize(
    ("fault", "message"),
    [(b"\xff,1", "is not text"), (b'"x,1', "never closed")],
    ids=["encoding", "open quote"],
)
def test_the_rows_before_a_fault_still_come_first(fault, message, tmp_path, monkeypatch):
    rows, path = "São Tomé and Príncipe,1\n".encode(), tmp_path / "table.csv"
    path.write_bytes(b"a,y\n" + rows * 5_000 + fault + b"\n" + rows * 500)
    monkeypatch.setattr(reading, "CELLS_PER_CHUNK", 4_000)
    *chunks, error = found = outcome(path)
    assert (len(chunks), message in error) == (2, True)
    assert found == without_blocks(path, monkeypatch)


def test_a_large_file_loses_its_footer_its_empty_lines_and_its_repeated_header(tmp_path):
    lines = "".join(f'"Lee, {number}",{number}\n' for number in range(300))
    (tmp_path / "t.csv").write_text(f"a,y\n{lines}\n,\na,y\n{lines}\nTotal,9\n" + "\n" * 300)
    table = TableFile(tmp_path / "t.csv", ["y"]).whole()
    assert table.to_numpy().tolist() == [[f"Lee, {n}", str(n)] for n in range(300)] * 2


def plain_by_rule(cells):
    filled = [cell for cell in cells if cell not in (None, "", "NA", "?")]
    marks = {mark for mark in ".," for cell in filled if mark in cell}
    marked = [cell for cell in filled if marks & {*cell}]
    thousands = marked and all(re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", one) for one in marked)
    if len(marks) > 1 or thousands or any(re.match(r"0\d|\d{16}|x|-$", one) for one in filled):
        return None
    values = [float(cell.replace(",", ".")) if cell in filled else np.nan for cell in cells]
    return np.array(values).tobytes(), next(iter(marks), None)


def test_plain_numbers_are_read_as_python_reads_them_unless_they_are_in_doubt():
    rng = random.Random(0)
    spellings = [None, "", "NA", "?", "x", "-", "0", "-0", "7", "07", "-07", "1e3", "inf", "0.5"]
    spellings += ["1.200", "-12.345", "0.125", "1234.567", "1,200", "2,5", ".5", "1.5e3"]
    spellings += ["1" * 15, "1" * 16, "1" * 15 + ".25", "0.1234567890123456789"]
    for _ in range(1_500):
        cells = rng.choices(spellings, k=rng.randrange(2, 6))
        column = pd.Series(cells, dtype=TEXT)
        found = plain_readings(rng.choice([column[1:], pd.concat([column[1:2], column[2:]])]))
        assert (found and (found[0].tobytes(), found[1])) == plain_by_rule(cells[1:]), cells


@pytest.mark.parametrize("dtype", ["int64", "uint8", "bool", "Int64", "float32"])
def test_a_digest_does_not_depend_on_the_type_of_a_number(dtype):
    frame = pd.DataFrame({"a": [0.0, 1.0]})
    assert [*row_digests(frame.astype(dtype), ["a"])] == [*row_digests(frame, ["a"])]
