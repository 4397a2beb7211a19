"""Features of related tables, against the same figures worked out row by row with pandas."""

import re
from io import StringIO

import numpy as np
import pandas as pd
import pytest

from bottomline import CostBenefitMatrix, InputError, Related
from bottomline.data.columns import Columns
from bottomline.data.overlap import united
from bottomline.features import event_files, events
from bottomline.features.related import large
from bottomline.features.related.planning import plan
from bottomline.features.related.rows import RelatedRows
from bottomline.partitions.table import Partition, Partitions, Running
from bottomline.policy.preparation import Setup

START, DAY = pd.Timestamp("2025-01-01"), pd.Timedelta(days=1)
RELATED = {
    "orders": Related(on="customer", time="placed"),
    "products": Related(on="product", parent="orders"),
    "customers": Related(on={"customer": "id"}),
    "regions": Related(on="region", parent="customers"),
}


@pytest.fixture(autouse=True, params=["in memory", "in partitions"])
def either_way(request, monkeypatch):
    """Run each test again with any table of over 45 cells in many chunks and many parts."""
    if request.param == "in partitions":
        monkeypatch.setattr(large, "MAX_CELLS_HELD", 45)
        monkeypatch.setattr(event_files, "CELLS_PER_PART", 2_000)
        monkeypatch.setattr(large, "held", lambda one, held=large.held, **_: held(parted(one)))


def parted(rows):
    if not (isinstance(rows, pd.DataFrame) and len(rows)):
        return rows
    parts = (rows.iloc[one].reset_index(drop=True) for one in np.array_split(range(len(rows)), 3))
    parts = [Partition(f"part {at}", lambda one=one: [one]) for at, one in enumerate(parts)]
    return Partitions("The table", tuple(parts), "", Running())


def shop(seed=0, unit="h", rows=60, orders=900):
    """Return coarse times and few customers, so that ties and empty windows are common."""
    rng, steps = np.random.default_rng(seed), {"h": 6, "D": 1}[unit]

    def times(size):
        return START + pd.to_timedelta(
            rng.integers(0, 100 * {6: 4, 1: 1}[steps], size) * steps, unit
        )

    X = pd.DataFrame({"customer": rng.integers(0, 14, rows), "at": times(rows)})
    placed = pd.DataFrame({"customer": rng.integers(0, 12, orders), "placed": times(orders)})
    placed["amount"] = np.where(
        rng.random(orders) < 0.1, np.nan, rng.normal(20, 30, orders).round(2)
    )
    placed["product"] = rng.integers(100, 122, orders)
    placed["channel"] = rng.choice(["web", "shop", "phone", None], orders)
    products = pd.DataFrame({"product": range(100, 120), "weight": rng.uniform(1, 9, 20).round(1)})
    products["kind"] = rng.choice(["food", "toys", "tools"], 20)
    customers = pd.DataFrame({"id": range(13), "region": [*"NS"] * 6 + ["E"]})
    customers["born"] = START - pd.to_timedelta(rng.integers(7_000, 9_000, 13), "D")
    regions = pd.DataFrame({"region": ["N", "S"], "tax": [0.1, 0.25]})
    return X, {"orders": placed, "products": products, "customers": customers, "regions": regions}


def planned(X, tables, related=RELATED, time="at"):
    columns, y = Columns.of(time=time, related=related), np.arange(len(X)) % 2
    data = Setup(CostBenefitMatrix(false_negative=-1), columns, gap=time and 0).prepare(
        X, y, None, None, verbatim=False
    )
    return plan(columns, data.schema, data.dataset, tables).rows, data.dataset.frame


def features(X, tables, related=RELATED, time="at"):
    rows, frame = planned(X, tables, related, time)
    return rows.joined(frame).drop(columns=X.columns)


def again(rows, frame, *tables):
    """Compute the planned features from other tables, which are added one after another."""
    held = RelatedRows(rows.features, max_pause=np.inf)
    for one in tables:
        held = held.adding(one)
    return held.joined(frame)


def together(*parts):
    return united(pd.concat(parts, ignore_index=True), dict(enumerate(map(len, parts))))


def by_its_name(name, past, now, delay):
    """Work a feature of the orders out from its name alone."""
    if found := re.search(r" in the last (?:(\d+) )?(day|hour)s?$", name):
        window = pd.Timedelta(int(found[1] or 1), found[2])
        past, name = past[past["placed"] >= now - delay - window], name[: found.start()]
    name = name.removesuffix(" so far")
    if name == "orders":
        return len(past)
    if name == "days with orders":
        return past["placed"].dt.date.nunique()
    if found := re.fullmatch("days since the (first|last) of the orders", name):
        return (now - past["placed"].agg({"first": "min", "last": "max"}[found[1]])) / DAY
    if found := re.fullmatch(r"share of orders with (\w+) = (\w+)", name):
        return (past[found[1]].dropna().astype(str) == found[2]).mean()
    statistic, column = re.fullmatch(r"(\w+) (\w+)(?: values)? of orders", name).groups()
    known = past.dropna(subset=column)
    if statistic == "latest":
        return known.loc[known["placed"] == known["placed"].max(), column].mean()
    how = {"total": "sum", "lowest": "min", "highest": "max", "distinct": "nunique"}
    return known[column].agg(how.get(statistic, statistic))


@pytest.mark.parametrize(
    ("seed", "unit", "delay"), [(0, "h", 0), (1, "h", 2), (2, "D", 0), (3, "D", 3)]
)
def test_every_feature_of_events_is_what_its_name_says(seed, unit, delay):
    X, tables = shop(seed, unit, rows=25)
    related = RELATED | {"orders": Related("customer", "placed", delay)}
    found = features(X, tables, related).filter(regex="orders")
    orders = tables["orders"].merge(tables["products"], "left")
    assert {"total", "mean", "lowest", "highest", "latest", "share", "distinct", "days"} < {
        name.split()[0] for name in found
    }
    for row, (customer, now) in X.iterrows():
        past = orders[(orders["customer"] == customer) & (orders["placed"] + delay * DAY < now)]
        truth = [by_its_name(name, past, now, delay * DAY) for name in found]
        expected = dict(zip(found, pd.to_numeric(pd.Series(truth)), strict=True))
        assert found.loc[row].to_dict() == pytest.approx(expected, nan_ok=True, abs=1e-6)


def test_look_ups_are_joined_in_also_through_each_other():
    X, tables = shop()
    found = features(X, tables)
    truth = X.merge(tables["customers"], "left", left_on="customer", right_on="id")
    truth = truth.merge(tables["regions"], "left")
    assert found["tax in regions"].tolist() == pytest.approx(truth["tax"].tolist(), nan_ok=True)
    ages = ((truth["at"] - truth["born"]) / DAY).tolist()
    assert found["days since born in customers"].tolist() == pytest.approx(ages, nan_ok=True)
    regions = truth["region"].replace("E", "(other)").fillna("")  # Only one customer has that.
    assert found["region in customers"].fillna("").tolist() == regions.tolist()


@pytest.mark.parametrize("seed", range(6))
def test_no_event_at_or_after_a_row_s_time_changes_its_features(seed):
    X, tables = shop(seed, "hD"[seed % 2])
    (rows, frame), rng, orders = planned(X, tables), np.random.default_rng(seed), tables["orders"]
    moment = X["at"].sort_values().iloc[rng.integers(10, 50)]
    frame, is_later = frame[frame["at"] <= moment], orders["placed"] >= moment
    changed = orders[is_later].assign(amount=1e9, product=-1, channel="new")
    at_the_moment = changed.assign(placed=moment, customer=rng.integers(0, 14, len(changed)))
    for later in (changed[:0], changed, at_the_moment):
        other = pd.concat([orders[~is_later], later]).sample(frac=1, random_state=seed)
        found = again(rows, frame, tables | {"orders": other})
        pd.testing.assert_frame_equal(found, rows.joined(frame), check_exact=True)


def test_an_event_with_only_a_date_counts_from_the_next_day():
    X, tables = shop(unit="D")
    related = {"orders": RELATED["orders"]}
    found = features(X.assign(at=X["at"] + 0.9 * DAY), {"orders": tables["orders"]}, related)
    orders = tables["orders"]
    earlier = [
        ((orders["customer"] == one) & (orders["placed"] < at)).sum() for one, at in X.values
    ]
    assert found["orders so far"].tolist() == earlier


def test_a_row_has_the_same_features_alone_in_a_batch_and_in_parts(monkeypatch):
    X, tables = shop(rows=260)
    rows, frame = planned(X, tables)
    whole = rows.joined(frame)
    for size in (1, 7):
        parts = [rows.joined(frame[start : start + size]) for start in range(0, 21, size)]
        pd.testing.assert_frame_equal(pd.concat(parts), whole[:21], check_exact=True)
    monkeypatch.setattr(events, "EVENTS_AT_ONCE", 50)
    pd.testing.assert_frame_equal(rows.joined(frame), whole, check_exact=True)


def test_events_that_are_added_again_count_once_and_equal_ones_each_count():
    X, tables = shop()
    orders = pd.concat([tables["orders"], tables["orders"][:40]], ignore_index=True)
    rows, frame = planned(X, tables | {"orders": orders})
    as_text = orders[600:900].astype(object).map(lambda one: None if pd.isna(one) else str(one))
    first = tables | {"orders": orders.drop(range(700, 900))}
    found = again(rows, frame, first, {"orders": as_text}, {"orders": orders[:40]})
    pd.testing.assert_frame_equal(found, rows.joined(frame))
    assert len(together(first["orders"], orders[600:900], orders[:40])) == len(orders)


@pytest.mark.parametrize("style", [{"float_format": "%.3f"}, {"date_format": "%Y-%m-%dT%H:%M:%S"}])
def test_exports_that_overlap_may_write_their_values_differently(style):
    orders = shop()[1]["orders"]
    later = orders[500:].assign(customer=lambda one: one["customer"].mask(one.index == 899))
    files = orders[:700].to_csv(index=False), later.to_csv(index=False, **style)
    assert len(together(*(pd.read_csv(StringIO(one), dtype=str) for one in files))) == len(orders)


def test_a_look_up_s_new_row_takes_the_place_of_the_one_with_its_key():
    X, tables = shop()
    rows, frame = planned(X, tables)
    found = again(rows, frame, tables, {"regions": pd.DataFrame({"region": ["N"], "tax": [0.5]})})
    taxes = found.groupby("region in customers")["tax in regions"].mean()
    assert taxes[["N", "S"]].tolist() == [0.5, 0.25]


@pytest.mark.parametrize("written", ["{}", "{:05}", "{}.0", " {} "])
def test_a_key_joins_whether_it_is_a_number_or_text(written):
    X, tables = shop()
    orders = tables["orders"].assign(customer=tables["orders"]["customer"].map(written.format))
    products = tables["products"].astype({"product": float})
    expected = features(X, tables)
    assert features(X, tables | {"orders": orders, "products": products}).equals(expected)
    assert features(X.assign(customer=X["customer"].map(written.format)), tables).equals(expected)


def test_a_key_of_several_columns_may_include_the_day():
    X, _ = shop()
    days = pd.MultiIndex.from_product([range(14), pd.date_range(START, periods=100)])
    prices = days.to_frame(False, ["customer", "day"]).assign(price=np.arange(1_400) / 8 + 0.01)
    related = {"prices": Related(on={"customer": "customer", "at": "day"})}
    found = features(X, {"prices": prices}, related)["price in prices"]
    truth = (100 * X["customer"] + (X["at"] - START).dt.days) / 8 + 0.01
    assert found.tolist() == pytest.approx(truth.tolist())


@pytest.mark.parametrize("has_own_time", [False, True])
def test_events_that_join_events_are_seen_once_both_have_arrived(has_own_time):
    X, tables = shop()
    rng, orders = np.random.default_rng(0), tables["orders"].rename_axis("order").reset_index()
    lines = pd.DataFrame({"order": rng.integers(0, 950, 2_000), "units": rng.random(2_000)})
    joined = lines.merge(orders, "left")
    arrived = joined["placed"] + 2 * DAY
    if has_own_time:
        lines["packed"] = joined["placed"].fillna(START) + pd.to_timedelta(
            rng.integers(0, 99, 2_000), "h"
        )
        arrived = arrived.where(arrived.isna() | (arrived > lines["packed"]), lines["packed"])
    related = {"orders": Related("customer", "placed", "2D")}
    related["lines"] = Related("order", "packed" if has_own_time else "placed", parent="orders")
    found = features(X, {"orders": orders, "lines": lines}, related)["total units of lines so far"]
    truth = [
        lines["units"][(joined["customer"] == one) & (arrived < at)].sum() for one, at in X.values
    ]
    assert found.tolist() == pytest.approx(truth)


def test_an_event_joins_the_earliest_of_its_parents_whichever_was_added_first():
    X, tables = shop()
    orders = tables["orders"][["customer", "placed"]].assign(order=range(900))
    amended = orders.assign(placed=orders["placed"] + 9 * DAY)
    lines = pd.DataFrame({"order": range(900), "price": np.arange(900) % 37})
    related = {
        "orders": Related(on="customer", time="placed"),
        "lines": Related(on="order", time="placed", parent="orders"),
    }
    both = {"orders": pd.concat([orders, amended], ignore_index=True), "lines": lines}
    rows, frame = planned(X, both, related)
    at_once = again(rows, frame, both)
    for first, second in [(orders, amended), (amended, orders)]:
        steps = {"orders": first, "lines": lines[:1]}, {"orders": second, "lines": lines[1:]}
        others = X["customer"] != orders["customer"][0]
        pd.testing.assert_frame_equal(again(rows, frame, *steps)[others], at_once[others])


def test_times_may_be_numbers_and_windows_may_be_given():
    X, tables = shop(unit="D")
    X["at"], orders = (X["at"] - START).dt.days, tables["orders"]
    orders["placed"] = (orders["placed"] - START).dt.days
    related = {"orders": Related("customer", "placed", windows=[5])}
    found = features(X, {"orders": orders}, related)
    truth = [
        ((orders["customer"] == one) & orders["placed"].between(at - 5, at - 1)).sum()
        for one, at in X.values
    ]
    assert found["orders in the last 5 units of at"].tolist() == truth
    assert not found.filter(like="so far").size


def test_events_in_another_zone_are_put_on_the_decisions_clock():
    X, tables = shop()
    zoned = X.assign(at=X["at"].dt.tz_localize("Asia/Tokyo"))
    placed = tables["orders"]["placed"].dt.tz_localize("Asia/Tokyo").dt.tz_convert("UTC")
    in_utc = tables | {"orders": tables["orders"].assign(placed=placed)}
    assert features(zoned, in_utc).equals(features(X, tables))
    with pytest.raises(InputError, match="has a zone, and the time of the decisions has none"):
        features(X, in_utc)


def test_ids_with_a_few_letters_are_counted_and_not_taken_for_numbers():
    X, tables = shop()
    invoices = [f"{'C' * (one % 40 == 0)}{53_000 + one // 3}" for one in range(900)]
    found = features(X, tables | {"orders": tables["orders"].assign(invoice=invoices)})
    assert [*found.filter(like="invoice")] == [
        "distinct invoice values of orders in the last 60 days"
    ]


def changed(name, change):
    return lambda tables: tables | {name: change(tables[name])}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (changed("products", lambda one: pd.concat([one, one[:1]])), "'product' is repeated: 100"),
        (
            changed("orders", lambda one: one.assign(customer="c" + one["customer"].astype(str))),
            "None of its keys match.*'c\\d+'",
        ),
        (
            changed("products", lambda one: one.assign(product=one["product"] + 500)),
            "'products': None of its keys",
        ),
        (changed("orders", lambda one: one[one["placed"] < "2025-02-01"]), "'orders' is stale"),
        (
            changed("orders", lambda one: one.assign(placed=one["placed"] + 999 * DAY)),
            "No value of 'placed' is earlier",
        ),
        (changed("orders", lambda one: one.assign(placed=range(900))), "holds numbers, unlike"),
        (changed("orders", lambda one: one.drop(columns="placed")), "needs the column 'placed'"),
        (
            changed("orders", lambda one: one.rename(columns={"customer": "custmer"})),
            "Did you mean 'custmer'",
        ),
        (changed("orders", lambda _: "orders.csv"), "Read the file"),
        (changed("orders", lambda one: one[:0]), "It has no rows"),
        (changed("orders", lambda one: one.assign(placed="soon")), r"such as 2025-04-13\.$"),
        (changed("orders", lambda _: None), "'orders' is missing"),
        (lambda tables: tables | {"extra": tables["orders"]}, "`tables` has 'extra'"),
        (lambda tables: [*tables.values()], "must be a dict"),
    ],
)
def test_a_table_that_cannot_be_used_is_refused_with_the_cause(change, message):
    X, tables = shop()
    with pytest.raises(InputError, match=message):
        planned(X, change(tables))


@pytest.mark.parametrize(
    ("related", "message"),
    [
        ({"a": Related("x", parent="b"), "b": Related("x", parent="a")}, "lead in a circle"),
        (
            {"products": Related("x", parent="order"), "orders": Related("x")},
            "Did you mean 'orders'",
        ),
        ({"a": {"on": "x", "tme": "at"}}, "Did you mean 'time'"),
        ({"a": {"on": "x", "delay": 1}}, "Only events have 'delay'"),
        ({"a": "x"}, "Say how it is joined"),
        ([Related("x")], "must give each table a name"),
    ],
)
def test_a_wrong_declaration_is_refused(related, message):
    with pytest.raises(InputError, match=message):
        Columns.of(related=related)


def test_events_need_the_time_of_each_decision():
    X, tables = shop()
    with pytest.raises(InputError, match="Name that in `time`"):
        planned(X.drop(columns="at"), tables, time=None)
