"""History features equal a brute-force count, and nothing that was not yet known changes them."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bottomline.data.dataset import Dataset
from bottomline.data.roles import Roles
from bottomline.features.clock import DAY
from bottomline.features.event_index import MAX_ROWS_LOOKED_UP
from bottomline.features.event_values import key_of, keys_of
from bottomline.features.events import EventStore, History, events_of
from bottomline.features.history import HistoryFeatures

COLUMNS = ["at", "card", "shop", "amount", "y"]
ROW = st.tuples(
    st.integers(0, 14),
    st.sampled_from(["a", "b", None]),
    st.sampled_from(["x", "y", "z", None]),
    st.sampled_from([0.1, 0.2, 19.99, 1234.56, -5.0, math.nan]),
    st.sampled_from([-1, 0, 1]),
)
TABLES = st.lists(ROW, min_size=1, max_size=30).map(
    lambda rows: pd.DataFrame(rows, columns=COLUMNS)
)
GAPS = st.sampled_from([0, 1, 3])


def spec_for(gap):
    entities, amounts = ("card", "shop"), ("amount",)
    return HistoryFeatures("at", False, 3, entities, amounts, (4,), (1, 4), gap, ("bad",), 0, 99)


def features(spec, table, *earlier):
    def events(rows):
        return events_of(spec, rows, rows["y"].to_numpy(), "id")

    history = History(spec, EventStore(len(spec.entities)))
    for rows in earlier:
        history = history.adding(events(rows))
    values, _ = history.features_of(events(table), [events(table)], math.inf, lambda: table.index)
    return pd.DataFrame(values.T, table.index, [*spec.by_name])


def by_hand(rows, row, entity, other, gap):
    """Return one row's features for an entity, from the words of their names."""
    past = [one for one in rows if one[entity] == row[entity] and one["at"] < row["at"]]
    found, means = {}, []
    for window in (1, 4):
        recent = [one for one in past if row["at"] - one["at"] <= window]
        amounts = [one["amount"] for one in recent if not math.isnan(one["amount"])]
        ages = range(max(gap, 1), max(gap, 1) + window)
        known = [one["y"] for one in past if row["at"] - one["at"] in ages and one["y"] >= 0]
        words = f"for this {entity} in the last {window} units of at"
        words = words.replace("last 1 units", "last unit")
        means.append(round(np.mean(amounts), 12) if amounts else np.nan)
        found[f"rows {words}"] = len(recent)
        found[f"total amount {words}"] = sum(amounts)
        found[f"share of bad {words} of known outcomes"] = np.mean(known) if known else np.nan
    usual = means[1] if means[1] > 0 else np.nan
    shorter = f"mean amount for this {entity} in the last unit of at"
    found[f"{shorter}, divided by that in the last 4 units of at"] = means[0] / usual
    found[f"amount divided by its mean {words}"] = row["amount"] / usual
    found[f"distinct {other} values {words}"] = len(
        {o[other] for o in recent if pd.notna(o[other])}
    )
    last = max((one["at"] for one in recent), default=np.nan)
    found[f"units of at since the last row for this {entity}"] = row["at"] - last
    return dict.fromkeys(found, np.nan) if pd.isna(row[entity]) else found


@given(TABLES, GAPS)
def test_every_value_equals_a_brute_force_count(table, gap):
    rows = table.to_dict("records")
    expected = pd.DataFrame(
        by_hand(rows, row, "card", "shop", gap) | by_hand(rows, row, "shop", "card", gap)
        for row in rows
    )
    found = features(spec_for(gap), table)
    pd.testing.assert_frame_equal(found, expected, check_like=True, check_dtype=False, rtol=1e-9)


@given(TABLES, TABLES, GAPS, st.data())
def test_no_row_sees_its_own_moment_a_later_one_or_an_unknown_outcome(table, others, gap, data):
    place = data.draw(st.integers(0, len(table) - 1))
    now, spec = table["at"][place], spec_for(gap)
    changed = table[(table["at"] < now) | (table.index == place)].copy()
    unknown = (changed["at"] > now - gap) | (changed.index == place)
    changed.loc[unknown, "y"] = data.draw(st.sampled_from([-1, 0, 1]))
    later = others.assign(at=now + others["at"] // 4).set_axis(others.index + len(table))
    found = features(spec, pd.concat([later, changed]))
    pd.testing.assert_series_equal(
        found.loc[place], features(spec, table).loc[place], check_exact=True
    )


@given(TABLES, GAPS, st.integers(0, 14))
def test_a_later_day_gets_exactly_what_it_would_in_training(table, gap, day):
    spec, today = spec_for(gap), table[table["at"] == day].assign(y=-1)
    needed = table[table["at"].between(day - spec.lookback, day - 1)]
    by_day = [rows for _, rows in needed.groupby("at")]
    in_training = features(spec, table).loc[today.index]
    for history in ([needed], by_day, [table], [needed.assign(y=-1), needed, needed.assign(y=-1)]):
        pd.testing.assert_frame_equal(
            features(spec, today, *history), in_training, check_exact=True
        )


def test_looking_entities_up_gives_what_reading_the_whole_period_does():
    rng, size = np.random.default_rng(0), 3 * MAX_ROWS_LOOKED_UP
    values = [rng.integers(most, size=size) for most in (20, 30, 10, 100, 2)]
    table, spec = pd.DataFrame(dict(zip(COLUMNS, values, strict=True))), spec_for(1)
    alone = pd.concat([features(spec, table[n : n + 1], table) for n in range(0, size, 40)])
    pd.testing.assert_frame_equal(alone, features(spec, table, table)[::40], check_exact=True)


def test_an_id_tells_equal_rows_apart_and_lets_a_row_be_corrected():
    first = pd.DataFrame([[1, "a", "x", 10.0, 0]], columns=COLUMNS).assign(id="p1")
    asked = first.assign(at=2, id="p9")

    def total(*history):
        return features(spec_for(0), asked, *history).filter(like="total").iloc[0, 0]

    assert total(first, first) == 10
    assert total(first, first.assign(id="p2")) == 20
    assert total(first, first.assign(amount=7.0)) == 7
    assert total(first.drop(columns="id"), first) == 10


@pytest.mark.parametrize(
    ("then", "now"),
    [(7, "7"), (7.0, 7), ("007", 7), ("AB-1 ", "AB-1"), (558997776694438.0, "558997776694438")],
)
def test_an_entity_is_the_same_however_it_was_saved(then, now):
    earlier, row = (
        pd.DataFrame([[at, card, "x", 1.0, 0]], columns=COLUMNS)
        for at, card in enumerate([then, now])
    )
    assert features(spec_for(0), row, earlier).iloc[0, 0] == 1
    assert features(spec_for(0), row.assign(card=70), earlier).iloc[0, 0] == 0


@pytest.mark.parametrize(
    ("step", "count", "days"),
    [
        ("1min", 60 * 24 * 40, [1 / 24, 1, 7, 30]),
        ("1D", 20, [1, 7]),
        ("1h", 24 * 900, [1, 7, 30, 365]),
        ("MS", 8, [31, 92, 184]),
    ],
)
def test_the_windows_suit_the_span_and_the_spacing_of_the_rows(step, count, days):
    frame = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=count, freq=step), "card": 1})
    dataset = Dataset(frame, np.arange(count) % 2).with_roles(Roles(time="at", entities=("card",)))
    windows = HistoryFeatures.fit(dataset, [], None, ["bad"]).windows
    assert [one / DAY for one in windows] == pytest.approx(days)


@given(TABLES, GAPS, st.booleans())
def test_outcomes_by_id_count_as_if_the_rows_had_come_with_them(table, gap, are_many):
    """With many ids, they are not looked up one by one."""
    spec, table = spec_for(gap), table.assign(id=table.index % 7).drop_duplicates(["id", "at"])
    history, others = (
        History(spec, EventStore(len(spec.entities))),
        np.arange(100, 100 + are_many * MAX_ROWS_LOOKED_UP),
    )
    for _, rows in table.groupby(table["at"] % 2):
        history = history.adding(events_of(spec, rows, None, "id"))
    is_latest = table["at"] == table.groupby("id")["at"].transform("max")
    ids, times = np.append(table["id"], others), np.append(table["at"].mask(is_latest), 0 * others)
    history = history.with_outcomes([*map(str, ids)], times, np.append(table["y"], 0 * others + 1))
    values, _ = history.features_of(events_of(spec, table, None, "id"), [], math.inf, None)
    np.testing.assert_array_equal(values.T, features(spec, table))


@given(TABLES, st.sampled_from([1, 3]))
def test_a_numeric_outcomes_means_equal_a_brute_force_count(table, gap):
    spec = replace(spec_for(gap), entities=("card",), outcomes=("y",), outcome_decimals=4)
    table = table.assign(y=table["amount"]).dropna(subset="card")
    for (_, row), (_, found) in zip(
        table.iterrows(), features(spec, table).iterrows(), strict=True
    ):
        ages = row["at"] - table["at"]
        known = table[(table["card"] == row["card"]) & ages.between(gap, gap + 3)].dropna(
            subset="y"
        )
        last = known["y"][known["at"] == known["at"].max()].mean()
        mean = found["mean y for this card in the last 4 units of at of known outcomes"]
        assert [mean, found["last known y for this card"]] == pytest.approx(
            [known["y"].mean(), last], nan_ok=True
        )


@pytest.mark.parametrize("matching", ["exact", "unpadded", "caseless"])
def test_many_ids_get_the_keys_that_each_has_alone(matching):
    rng = np.random.default_rng(0)
    pieces = [*"0179aZ-. é", "", "", "none", "NaN", "#N/A", ".0", "123456789", "٣"]
    ids = ["".join(rng.choice(pieces, rng.integers(1, 6))) for _ in range(5_000)]
    found = keys_of(pd.DataFrame({"id": ids}), "id", matching)
    assert found.tolist() == [key_of(one, matching) for one in ids]
