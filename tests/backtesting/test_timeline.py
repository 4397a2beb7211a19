"""The periods, and what was known when each began."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bottomline import InputError, PayoffTable
from bottomline.backtesting.timeline import Step, Timeline
from bottomline.data.columns import Columns
from bottomline.policy.preparation import Setup

LOANS = PayoffTable({"approve": {0: 1, 1: -5}, "decline": {0: 0, 1: 0}})
COLUMNS = Columns(target="bad", time="issued", duration="months", horizon=12, known_after=("lost",))


def seconds(*dates):
    return np.array([pd.Timestamp(one).timestamp() for one in dates])


def timeline_of(table, start, unit=None):
    dataset = Setup(LOANS, COLUMNS).dataset_of(table)[1]
    return Timeline.of(dataset, np.ones(len(table), dtype=bool), COLUMNS, start, 100, unit)


@pytest.mark.parametrize(
    ("every", "second"),
    [
        ("month", "2024-02-29"),
        ("monthly", "2024-02-29"),
        ("daily", "2024-02-01"),
        ("MS", "2024-02-29"),
        ("3 months", "2024-04-30"),
        ("quarter", "2024-04-30"),
        ("1Y", "2025-01-31"),
        ("2 weeks", "2024-02-14"),
        ("30D", "2024-03-01"),
        (30, "2024-03-01"),
        (pd.Timedelta(hours=12), "2024-01-31 12:00"),
    ],
)
def test_a_period_is_a_length_or_a_number_of_calendar_months(every, second):
    step = Step.of(every, "every", is_dated=True)
    assert step.after(*seconds("2024-01-31"), np.array([1])) == seconds(second)


@pytest.mark.parametrize("every", ["3m", "0D", -1, "often", True, "0 months", float("inf")])
def test_any_other_period_is_refused(every):
    with pytest.raises(InputError, match=r"`every` is .* such as 7D, 12h, month or 3 months"):
        Step.of(every, "every", is_dated=True)


@given(st.sampled_from(["month", "quarter", "year", "7D", "5h"]), st.integers(0, 365), st.data())
def test_each_time_lies_between_the_ends_of_its_period(every, day, data):
    step, start = Step.of(every, "every", is_dated=True), seconds("2024-01-01")[0] + 86_400 * day
    hours = data.draw(st.lists(st.integers(-40_000, 40_000), min_size=1, max_size=5))
    ends = step.after(start, np.arange(-14, 14))
    counts = step.counts(start, times := np.append(start + 3_600.0 * np.array(hours), ends))
    assert (step.after(start, counts) <= times).all()
    assert (times < step.after(start, counts + 1)).all()


def test_a_loan_is_open_until_the_unit_of_its_outcome_has_ended():
    table = pd.DataFrame({"issued": [1, 1, 1, 1, 4, 5], "months": [2, 3, 4, np.nan, 1, 1]})
    table = table.assign(bad=[1, 0, 1, np.nan, 1, 0], lost=[7, 0, 9, np.nan, 3, 0])
    rows = timeline_of(table, 5, unit=1).rows_at(5, table, COLUMNS).fillna(-1)
    assert rows["bad"].tolist() == [1, 0, -1, -1, -1]
    assert rows["months"].tolist() == [2, 3, 3, -1, 0]
    assert rows["lost"].tolist() == [7, 0, -1, -1, -1]


@pytest.mark.parametrize("days", [1, 7, 30.4375, 365.25])
def test_the_open_rows_show_the_unit_of_the_duration(days):
    ages = np.arange(40) / 4
    issued = pd.Timestamp("2025-01-01") - pd.to_timedelta(ages * days, "D").round("s")
    table = pd.DataFrame({"issued": issued, "months": ages // 1, "lost": 0.0})
    table["bad"] = [np.nan, np.nan, 0, 1] * 10
    assert timeline_of(table, issued[9]).unit.length == days * 86_400
    with pytest.raises(InputError, match="`duration_unit` is '12h', but the ages"):
        timeline_of(table, issued[9], "12h")
    with pytest.raises(InputError, match="Set `duration_unit`, such as month or day"):
        timeline_of(table.fillna(0), issued[9])
