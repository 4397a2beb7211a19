"""Times mean what the user meant: on their own clock, and never a number that only spells one."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bottomline import BayesSearchCV, InputError, Newsvendor, load_policy

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain")

DAYS = pd.date_range("2026-10-01", "2027-01-10")
SALES = pd.DataFrame(
    [(day, f"item {n}") for day in DAYS for n in range(4)], columns=["day", "item"]
)
SOLD = pd.Series(np.random.default_rng(0).poisson(30, len(SALES)), name="sold")
WINTER = pd.Series(pd.date_range("2025-11-10", periods=400, freq="7h"))


def fitted(X, y, **options):
    few = {"param_distributions": {"n_estimators": 5}, "models": ["lightgbm"], "n_iter": 1, "cv": 2}
    return BayesSearchCV(**few | options, random_state=0, verbose=False).fit(X, y).policy_


def sales_features(days=SALES["day"], gap=7, rows=slice(None)):
    X = SALES.assign(day=days)
    policy = fitted(X, SOLD, scoring=Newsvendor(2, 1), time="day", entities=["item"], gap=gap)
    return policy.prepare(X[rows], history=(X, SOLD))


def policy_on(times):
    return fitted(pd.DataFrame({"at": times}), (WINTER.dt.hour > 12) ^ (WINTER.index % 5 == 0))


def hours(policy, *times):
    return policy.prepare(pd.DataFrame({"at": [*times]}))["at_hour"].tolist()


@pytest.mark.parametrize(
    "gap",
    ["7D", "168h", "1W", "7 days", "6 days 24:00:00", "P7D", timedelta(7), np.timedelta64(7, "D")],
)
def test_a_week_is_a_week_however_it_is_written(gap):
    known = sales_features(gap=gap)["last_known_sold_for_this_item"]
    assert known[28:].tolist() == SOLD[:-28].tolist()


@pytest.mark.parametrize(
    "gap",
    [
        *[
            "3MS",
            "3ms",
            "3M",
            "3m",
            "3ME",
            "P3M",
            "3 months",
            "1Y",
            "1YS",
            "1Q",
            "7",
            "1.5",
            "",
            True,
        ],
        *[np.timedelta64(3, "M"), pd.DateOffset(months=3), pd.offsets.MonthBegin(3)],
    ],
    ids=repr,
)
def test_a_gap_that_may_mean_months_or_has_no_unit_is_refused(gap):
    with pytest.raises(InputError, match=r"`gap` is .* Give a number of days"):
        sales_features(gap=gap)


@pytest.mark.parametrize("dtype", [int, float, str])
def test_days_written_as_20261130_are_dates(dtype):
    compact = SALES["day"].dt.strftime("%Y%m%d").astype(dtype)
    pd.testing.assert_frame_equal(sales_features(compact), sales_features())


@pytest.mark.parametrize(
    "form", ["%Y%m", "%G%V", "%Y%j", "%y%m%d", "%d%m%Y", "%m%d%Y", "%Y%m%d%H%M"]
)
def test_other_numbers_that_spell_a_time_are_refused(form):
    with pytest.raises(InputError, match=r"'day' holds numbers such as .* do not count time"):
        sales_features(SALES["day"].dt.strftime(form).astype(int))


def test_so_are_compact_days_of_which_one_is_no_day():
    compact = SALES["day"].dt.strftime("%Y%m%d").astype(int)
    with pytest.raises(InputError, match="must hold dates, but row 5 holds 20261131"):
        sales_features(compact.mask(compact.index == 5, 20261131))


@pytest.mark.parametrize("placeholder", [0, -1, 99999999])
@pytest.mark.parametrize("dtype", [int, float, str])
def test_a_placeholder_among_such_days_is_a_missing_date(placeholder, dtype):
    days = SALES["day"].mask(SALES.index == 0)
    compact = days.dt.strftime("%Y%m%d").fillna(str(placeholder)).astype(int).astype(dtype)
    found, expected = (
        fitted(X, SOLD, scoring=Newsvendor(2, 1)).decide(X[1:])
        for X in (SALES.assign(day=compact), SALES.assign(day=days))
    )
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.parametrize("unit", ["s", "ms", "ns"])
def test_a_gap_of_7_is_not_taken_for_so_many_seconds_of_unix_time(unit):
    with pytest.raises(InputError, match="'day' seems to hold Unix times"):
        sales_features(SALES["day"].dt.as_unit(unit).astype("int64"))


@pytest.mark.parametrize("start", [1, 20_700, 46_000, 2_461_000])
def test_numbers_that_count_days_are_times(start):
    known = sales_features(start + SALES.index // 4)["last_known_sold_for_this_item"]
    assert known[28:].tolist() == SOLD[:-28].tolist()


@pytest.mark.parametrize("year", [1970, 2062])
def test_one_mistyped_year_in_training_changes_no_window(year):
    days = SALES["day"].mask(SALES.index == 200, pd.Timestamp(year, 3, 1))
    assert {*sales_features(days, rows=slice(300, None)).columns} == {*sales_features().columns}


def test_times_from_elsewhere_are_put_on_the_clock_that_training_had(tmp_path):
    policy_on(WINTER.dt.tz_localize("America/New_York")).save(tmp_path)
    noon = [
        "2026-07-01 12:00",
        "2026-07-01T16:00Z",
        "2026-07-01T18:00+02:00",
        "2026-01-05 17:00 UTC",
    ]
    assert hours(policy := load_policy(tmp_path), *noon) == [12] * 4
    assert hours(policy, pd.Timestamp("2026-07-02 01:00", tz="Asia/Tokyo")) == [12]


def test_an_offset_follows_the_change_of_the_clocks():
    policy = policy_on(WINTER.dt.strftime("%Y-%m-%dT%H:%M+01:00"))
    noon = ["2026-07-01T12:00+02:00", "2026-01-05T20:00+09:00", "2026-01-05T11:00Z", "2026-01-05"]
    assert hours(policy, *noon) == [12, 12, 12, 0]


def test_times_of_several_places_are_compared_in_utc():
    offsets = np.where(WINTER.index % 2, "-05:00", "-06:00")
    policy = policy_on(WINTER.dt.strftime("%Y-%m-%dT%H:%M") + offsets)
    assert hours(policy, "2026-07-01T07:00-05:00", "2026-07-01T06:00-06:00") == [12, 12]


@pytest.fixture(scope="module")
def zoned_policies():
    zoned = [WINTER.dt.tz_localize(one) for one in (None, "UTC", "Asia/Tehran", "America/Denver")]
    return [*map(policy_on, [*zoned, WINTER.astype(str) + "+01:00"])]


@given(
    st.datetimes(pd.Timestamp("1990").to_pydatetime(), pd.Timestamp("2036").to_pydatetime()),
    st.sampled_from(["", "Z", "+00:00", "+01:00", "+02:00", "-07:00", "+05:45"]),
    st.integers(0, 4),
    st.booleans(),
)
def test_a_time_is_read_alike_alone_and_below_any_other(
    zoned_policies, moment, offset, place, as_text
):
    policy, text = zoned_policies[place], moment.isoformat(timespec="seconds") + offset
    times = [one if as_text else pd.Timestamp(one) for one in ("2026-03-04T10:00:00+09:00", text)]
    below = policy.decide(pd.DataFrame({"at": times}))["probability"][1]
    assert policy.decide_one({"at": times[1]})["probability"] == below
