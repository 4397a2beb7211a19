"""Dask and Spark write a file even for a partition without rows."""

import pytest

from bottomline import InputError

pytestmark = pytest.mark.slow


def test_parts_without_rows_are_skipped_unless_there_are_no_others(live, new_payments):
    rows, folder = new_payments[0][:50], live.folder / "parts"
    folder.mkdir()
    rows[:0].to_parquet(folder / "0.parquet")
    rows[:0].to_csv(folder / "1.csv", index=False)
    (folder / "2.csv").touch()
    scoring = {"path": "parts", "budget": 5}
    with pytest.raises(InputError, match="no rows"):
        live.run("mine", ["scoring"], scoring=scoring)
    rows.to_parquet(folder / "3.parquet")
    live.run("mine", ["scoring"], scoring=scoring)
    expected = live.live_policy().decide(rows, budget=5)["decision"]
    assert live.table("decisions.csv")["decision"].tolist() == expected.tolist()
