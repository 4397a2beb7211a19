"""Weighted samples, and the partitions that they are drawn from."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bottomline import InputError
from bottomline.data.columns import STANDS_FOR
from bottomline.data.locations import Location
from bottomline.partitions import sources, table
from bottomline.partitions.sampling import Importance, Sampler, draw
from bottomline.partitions.sources import Files, of_dask
from bottomline.partitions.table import Running

BY = Importance("fraud", ["amount"])


def files(folder, **running):
    return Files(Location.local(folder), "fraud").partitions(Running(**running))


def test_a_sample_keeps_what_matters_and_its_sums_are_unbiased(many):
    rows, _ = many()
    surveyed = of_dask(dd.from_pandas(rows, npartitions=3), "fraud", Running()).surveyed(0)
    samples = [draw(surveyed, BY, 4_000, seed)[0] for seed in range(20)]
    for sample in samples:
        assert len(sample) == pytest.approx(4_000, rel=0.06)
        assert sample["fraud"].sum() == rows["fraud"].sum()
        assert rows["amount"].idxmax() in sample.index
        assert sample["amount"].equals(rows["amount"][sample.index])
    for values in (pd.Series(1, rows.index), rows["amount"], rows["risk"] > 1):
        sums = np.array([one[STANDS_FOR] @ values[one.index] for one in samples])
        assert abs(sums.mean() - values.sum()) < 3.5 * sums.std() / np.sqrt(len(sums))
        assert sums.std() < 0.06 * values.sum()


@given(st.integers(0, 1_000), st.floats(0.01, 0.99), st.floats(0, 0.5), st.floats(0, 4))
def test_every_row_that_counts_has_a_chance_and_the_chances_add_up(seed, share, rate, spread):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"fraud": rng.random(300) < rate, "weight": rng.integers(0, 4, 300)})
    rows["amount"] = rng.lognormal(0, spread, 300) * rng.integers(-1, 2, 300)
    chances = Sampler.fit(rows, BY._replace(weight="weight"), share).chances(rows)
    assert ((chances > 0) == (rows["weight"] > 0)).all()
    assert chances.max() <= 1
    assert chances.mean() == pytest.approx(min(share, (rows["weight"] > 0).mean()))


def test_the_pilot_is_even_and_the_same_for_any_workers(many, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "PILOT_ROWS", 1_000)
    monkeypatch.setattr(sources, "CELLS_PER_CHUNK", 9_000)
    rows, _ = many()
    for part in range(4):
        rows[part * 6_000 : (part + 1) * 6_000].to_parquet(tmp_path / f"{part}.parquet")
    alone = files(tmp_path).surveyed(0)
    assert alone.sizes == (6_000,) * 4
    assert alone.pilot["risk"].equals(rows["risk"][alone.pilot.index])
    assert np.bincount(alone.pilot.index // 6_000) == pytest.approx(250, abs=50)
    assert files(tmp_path, n_jobs=2).surveyed(0).pilot.equals(alone.pilot)
    monkeypatch.setattr(sources, "MAX_BYTES_PER_JOB", 0)
    assert files(tmp_path, n_jobs=2).surveyed(0).pilot.equals(alone.pilot)


def test_a_folder_as_spark_writes_it(many, tmp_path):
    rows = many(900)[0].assign(note=lambda table: table["card"].where(table["shop"] == "food"))
    rows.to_parquet(tmp_path, partition_cols=["shop"])
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "shop=food/.part.crc").write_text("x")
    rows[:0].drop(columns="shop").to_parquet(tmp_path / "shop=fuel/empty.parquet")
    found = Files(Location.local(tmp_path), "fraud").whole()
    expected = rows.sort_values("shop", kind="stable", ignore_index=True)
    pd.testing.assert_frame_equal(found[rows.columns], expected, check_dtype=False)
    assert Files(Location.local(tmp_path), "fraud").whole(899) is None


def test_dates_may_be_text_in_some_of_the_files(many, tmp_path):
    rows = many(200)[0]
    rows[:100].to_parquet(tmp_path / "a.parquet")
    rows[100:].astype({"at": str}).to_parquet(tmp_path / "b.parquet")
    found = Files(Location.local(tmp_path), "fraud").whole()["at"]
    assert found.tolist() == [*rows["at"][:100].astype(str), *rows["at"][100:].astype(str)]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("fraud,amount\n1,2\n0,3,4,5\n1,2\n", "In b.csv, the header has 2 cells"),
        ("fraud,price\n1,2\n", "a.csv and b.csv differ in .*'amount'"),
        ("amount,price\n1,2\n", "b.csv has no column 'fraud'.* move it out of the folder"),
        ("", "b.csv is empty"),
    ],
)
def test_a_damaged_file_is_named(contents, message, tmp_path):
    (tmp_path / "a.csv").write_text("fraud,amount\n1,2\n")
    (tmp_path / "b.csv").write_text(contents)
    with pytest.raises(InputError, match=message):
        files(tmp_path).surveyed(0)


def test_a_table_that_changes_between_two_passes_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("fraud,amount\n1,2\n")
    surveyed = files(tmp_path).surveyed(0)
    (tmp_path / "a.csv").write_text("fraud,amount\n1,2\n0,3\n")
    with pytest.raises(InputError, match="has changed since"):
        [*surveyed.each(len, "Counting")]
