"""Related tables of which only a small pilot is ever held, against the same tables in memory."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from bottomline import CostBenefitMatrix, InputError, Related
from bottomline.data.columns import Columns
from bottomline.deploy.related import TableSource
from bottomline.deploy.tables import TableReader
from bottomline.features import event_files
from bottomline.features.related import large
from bottomline.features.related.planning import plan
from bottomline.features.related.rows import RelatedRows
from bottomline.partitions import table
from bottomline.policy.preparation import Setup
from bottomline.starter.related import Sample, propose_related
from bottomline.training.related import as_stored, write_stored

START, DAY = pd.Timestamp("2025-01-01"), pd.Timedelta(days=1)
RELATED = {
    "orders": Related("buyer", "placed", "1D"),
    "lines": Related("order", "placed", parent="orders"),
    "refunds": Related("order", "placed", parent="orders"),
    "products": Related("product", parent="lines"),
    "buyers": Related("buyer"),
}
COLUMNS = Columns.of(time="at", related=RELATED)


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(table, "PILOT_ROWS", 500)
    monkeypatch.setattr(large, "MAX_CELLS_HELD", 3_000)
    for name, one in {
        "CELLS_PER_PART": 30_000,
        "EVENTS_SAMPLED": 4_000,
        "MAX_PERIODS": 300,
    }.items():
        monkeypatch.setattr(event_files, name, one)


def shop(unit="min"):
    rng, steps = np.random.default_rng(0), 200 * DAY // pd.Timedelta(1, unit)

    def times(size):
        return START + pd.to_timedelta(rng.integers(0, steps, size), unit)

    buyers = pd.DataFrame({"buyer": [f"buyer-{one}" for one in range(2_000)]})
    orders = buyers.sample(20_000, replace=True, random_state=0, ignore_index=True)
    orders = orders.assign(placed=times(20_000), order=[f"order-{one}" for one in range(20_000)])
    lines = orders[["order"]].sample(30_000, replace=True, random_state=1, ignore_index=True)
    tables = {
        "orders": orders.assign(total=rng.gamma(9, 5, 20_000).round(2)),
        "lines": lines.assign(product=rng.integers(0, 5_000, 30_000)),
        "refunds": orders[["order"]][:30].assign(back=rng.gamma(2, 9, 30).round(2)),
        "products": pd.DataFrame({"product": range(5_000), "weight": rng.random(5_000).round(3)}),
        "buyers": buyers.assign(income=rng.gamma(9, 99, 2_000).round(2)),
    }
    return buyers.sample(600, replace=True, random_state=2).assign(at=times(600)), tables


def parted(tables):
    return {name: dd.from_pandas(one, npartitions=4) for name, one in tables.items()}


def planned(X, tables):
    setup = Setup(CostBenefitMatrix(false_negative=-1), COLUMNS, gap=0)
    data = setup.prepare(
        X.reset_index(drop=True), np.arange(len(X)) % 2, None, None, verbatim=False
    )
    return plan(COLUMNS, data.schema, data.dataset, tables).rows, data.dataset.frame


def test_a_plan_from_pilots_has_the_features_of_all_the_rows():
    X, tables = shop()
    (ours, frame), (theirs, _) = planned(X, parted(tables)), planned(X, tables)
    assert [name for name, one in ours.events.items() if one.files] == ["orders", "lines"]
    assert all(one.files for one in [*ours.look_ups.values(), *ours.parents.values()])
    found, expected = ours.joined(frame), theirs.joined(frame)
    shared = found.columns.intersection(expected.columns)
    assert {"total back of refunds so far", "mean weight of lines so far"} < {*shared}
    assert len(shared) > 0.95 * expected.shape[1]
    pd.testing.assert_frame_equal(found[shared], expected[shared])
    for one, other in zip(ours.features.tables, theirs.features.tables, strict=True):
        assert (one.start, one.max_pause) == (other.start, other.max_pause)
        assert one.matched == pytest.approx(other.matched, abs=0.05)


def test_rows_that_are_added_to_files_count_once_and_correct_a_look_up():
    X, tables = shop()
    rows, frame = planned(X, tables)
    wrong = tables["buyers"].assign(income=lambda one: one["income"].mask(one.index < 50, 900.0))
    first = parted(tables | {"orders": tables["orders"][:-100], "buyers": wrong})
    later = {"orders": tables["orders"][-300:], "buyers": tables["buyers"][:50]}
    held, names = RelatedRows(rows.features).adding(first), "orders|buyers"
    expected = rows.joined(frame).filter(regex=names)
    pd.testing.assert_frame_equal(held.adding(later).joined(frame).filter(regex=names), expected)
    replaced = held.adding({"buyers": wrong[:90]}).adding(parted({"buyers": tables["buyers"]}))
    assert replaced.joined(frame)["income in buyers"].equals(expected["income in buyers"])


def after(day):
    return lambda rows: rows["placed"] > START + day * DAY


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda one: one[~after(150)(one)], "is stale"),
        (lambda one: one[after(90)(one)], "starts at"),
        (lambda one: one[~after(100)(one) | after(140)(one)], "has no event between 2025-04-1"),
        (lambda one: pd.concat([one, one]), "2.0 rows for each key and time"),
        (lambda one: one.assign(total=one["total"] * 100 ** after(50)(one)), "total"),
        (lambda one: one.assign(buyer="b" + one["buyer"]), "values of 'buyer' match"),
    ],
)
def test_events_in_files_are_checked_as_others_are(change, message):
    X, tables = shop()
    rows, frame = planned(X, tables)
    given = parted(tables | {"orders": change(tables["orders"]).reset_index(drop=True)})
    with pytest.raises(InputError, match=message):
        RelatedRows(rows.features).adding(given).joined(frame[frame["at"] > START + 180 * DAY])


def test_a_table_that_has_outgrown_memory_since_training_raises_no_alarm(monkeypatch):
    monkeypatch.setattr("bottomline.features.related.checks.EVENTS_COMPARED", 10)
    X, tables = shop("D")
    thrice = pd.concat([tables["orders"]] * 3).sample(frac=1, random_state=0, ignore_index=True)
    rows, frame = planned(X, tables := tables | {"orders": thrice})
    found = RelatedRows(rows.features).adding(parted(tables)).joined(frame)
    pd.testing.assert_frame_equal(found, rows.joined(frame))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("products", {"product": 7}, "partition 3: .* 7 comes again in row 1249"),
        ("orders", {"placed": "soon"}, "'orders': In partition 3: .*row 4999"),
        ("orders", {"order": "order-0"}, "unclear whom a row of 'lines' belongs to"),
    ],
)
def test_a_mistake_that_the_pilot_lacks_is_found(name, change, message):
    X, tables = shop()
    rows = tables[name].astype(dict.fromkeys({"placed"} & {*change}, str))
    if "placed" not in change and name == "orders":
        rows.loc[[0, 19_999], "placed"] = START
    rows.loc[rows.index[-1], [*change]] = [*change.values()]
    with pytest.raises(InputError, match=message):
        planned(X, parted(tables | {name: rows}))


def read(folder, **settings):
    declared = Related("buyer", "placed", **settings)
    return TableSource(None, TableReader(["buyer"], "path"), declared).rows("orders", folder)


@pytest.mark.parametrize("most", [3_000, 10**6])
def test_a_subfolder_may_name_an_export_or_tell_events_apart(most, tmp_path, monkeypatch):
    def count(**settings):
        return len(as_stored("orders", read(tmp_path, **settings), COLUMNS, {"kind": "date"}))

    monkeypatch.setattr(large, "MAX_CELLS_HELD", most)
    orders = shop()[1]["orders"]
    for name, rows in {"part=1": orders[:2_000], "part=2": orders[1_500:3_000]}.items():
        (tmp_path / name).mkdir()
        rows.to_csv(tmp_path / name / "a.csv", index=False)
    with pytest.raises(InputError, match=r"differ only in 'part'.*`related.orders.ignore`"):
        count()
    assert (count(ignore=["part"]), count(confirmed=["part"])) == (3_000, 3_500)
    orders[3_000:4_000].assign(placed="soon").to_csv(tmp_path / "part=2/b.csv", index=False)
    with pytest.raises(InputError, match=r"In part=2/b.csv: .*row \d{1,2} "):
        count(ignore=["part"])


def test_a_partition_that_dask_cannot_compute_is_named():
    X, tables = shop()
    given = parted(tables)
    broken = given["orders"].map_partitions(lambda one: one[["nothing"]], meta=tables["orders"][:0])
    with pytest.raises(InputError, match="'orders': Dask cannot compute partition 0: KeyError"):
        planned(X, given | {"orders": broken})


def test_overlapping_files_are_stored_as_they_would_be_if_they_were_small(tmp_path, monkeypatch):
    orders = shop()[1]["orders"].assign(code=lambda one: (one.index % 900).astype(str))
    orders.loc[9_500, "code"] = "C12"  # The pilot takes this column for numbers.
    orders = pd.concat([orders, orders[-5:]], ignore_index=True)
    (folder := tmp_path / "orders/nested").mkdir(parents=True)
    day_first = "%d/%m/%Y %H:%M"
    orders[:10_000].to_csv(folder / "a.csv", index=False, date_format=day_first)
    later = orders[9_000:].rename(columns=str.upper)
    later.to_csv(folder / "b.csv", index=False, date_format=day_first, float_format="%.3f")
    later[600:700].to_csv(folder / "c.csv", index=False, date_format=day_first)
    columns = Columns.of(time="at", related={"orders": Related("buyer", "placed", text=["code"])})
    write_stored("orders", read(folder.parent), columns, {"kind": "date"}, tmp_path / "stored")
    monkeypatch.setattr(large, "MAX_CELLS_HELD", 10**6)
    small = as_stored("orders", read(folder.parent), columns, {"kind": "date"})
    for found in (pd.read_parquet(tmp_path / "stored"), small):
        pd.testing.assert_frame_equal(found, orders, check_dtype=False)


def test_init_finds_the_keys_in_small_samples():
    X, tables = shop()
    samples = {name: tables[name].sample(frac=0.02, random_state=0) for name in ("orders", "lines")}
    assert propose_related(Sample(X), {name: Sample(one, 0.02) for name, one in samples.items()})[
        "orders"
    ] == {"on": "buyer", "time": "placed"}


@pytest.mark.parametrize("seed", range(5))
def test_a_file_gives_the_rows_of_any_keys_and_period(seed, monkeypatch):
    rng, file = np.random.default_rng(seed), event_files.KeyedFile(3, 1)
    monkeypatch.setattr(event_files, "CELLS_PER_PART", 3**seed * 40)
    rows, keys = rng.integers(-40, 40, (900, 3)), rng.integers(-50, 50, 30)
    for block in np.split(rows, np.sort(rng.integers(0, 900, 5))):
        file.add(block)
    file.sort(np.asarray)
    known = rows[(rows[:, 1] != 0) & (rows[:, 0] <= 9)]
    expected = known[np.isin(known[:, 1], keys) & (known[:, 0] >= -7)]
    assert sorted(file.rows_of(keys, -7, 9).tolist()) == sorted(expected.tolist())
    assert file.has(keys, 9).tolist() == np.isin(keys, known[:, 1]).tolist()


def test_more_rows_of_one_key_than_can_be_held_are_refused(monkeypatch):
    monkeypatch.setattr(event_files, "MAX_CELLS", 1_000)
    with pytest.raises(InputError, match="A few keys have 600 rows or more"):
        event_files.KeyedFile(2, 1).add(np.ones((600, 2), np.int64))
