"""Monitoring writes the table that the next policy is trained on."""

import numpy as np
import pandas as pd
import pytest

from bottomline import InputError
from bottomline.pipelines.datasets import AtomicDataset

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain")


def outcomes(loans):
    return loans[["key"]].assign(bad=loans["_bad"])


def test_every_decision_gets_one_line_with_its_latest_outcome(desk_of, applicants, book):
    desk = desk_of("open", scoring={"explore": 0.2})
    past = pd.concat([applicants(month, 800) for month in range(12)], ignore_index=True)
    rows = pd.concat([applicants(12), applicants(13)], ignore_index=True)
    lines = [desk.score(rows[:1500]), desk.set(scoring={"explore": 0}).score(rows[1500:])]
    lines = pd.concat(lines, ignore_index=True)
    loans = pd.concat([past, rows[lines["decision"] == "approve"]])

    # The second month is not reported yet, so its rows are neither declined nor good.
    figures = desk.monitor(first := book(loans.query("_month < 13"), 13))["next_table"]
    assert (figures["added"], figures["waiting"]) == (1500, 1500)
    assert "no logged decision" not in desk.said
    desk.adopt_next()
    desk.monitor(pd.concat([book(loans, 15), first]))
    table, everyone = desk.next, pd.concat([past, rows], ignore_index=True)
    expected = everyone[["key", "day", "risk", "amount"]].merge(book(loans, 15), "left")
    for name, values in expected.items():
        pd.testing.assert_series_equal(table[name].astype(values.dtype), values)
    chances = lines["propensity_approve"].fillna(1.0 * (lines["decision"] == "approve"))
    assert table["propensity_approve"][len(past) :].tolist() == chances.tolist()
    assert table["propensity_approve"][: len(past)].isna().all()

    desk.adopt_next()
    figures = desk.monitor(first)["next_table"]  # An older report changes nothing.
    assert (figures["added"], figures["updated"]) == (0, 0)
    pd.testing.assert_frame_equal(desk.next.astype("string"), table.astype("string"))
    desk.train(desk.table)
    assert "propensity_approve" not in desk.policy.predictor.features.input_names


def test_an_unreported_loan_is_left_out(desk_of, applicants, approved):
    loans = approved(desk := desk_of("hidden"), rows := applicants(12))
    desk.monitor(outcomes(loans.drop(lost := loans.index[::50])))
    assert {*rows["key"]} - {*desk.next["key"]} == {*rows["key"][lost]}
    assert desk.next["bad"].isna().sum() == len(rows) - len(loans)


def test_formats_zones_and_text_survive(new_desk, applicants, tmp_path):
    def write(rows, name):
        table = rows.loc[:, ~rows.columns.str.startswith("_")].assign(
            day=rows["day"].dt.strftime("%d/%m/%Y"),
            amount=rows["amount"].map("{:.2f} €".format).str.replace(".", ","),
            seen=(rows["day"] + pd.Timedelta(hours=9)).dt.strftime("%Y-%m-%dT%H:%M:%S+02:00"),
            branch=np.resize(["007", "012"], len(rows)),
            is_new=np.resize([True, False, False], len(rows)),
        )
        table.to_csv(tmp_path / name, index=False, sep=";", decimal=",")
        return tmp_path / name

    desk = new_desk("lender").set(objective={"hides_outcome": "decline"}, data={"positive": "bad"})
    desk.settings["objective"]["table"] = {
        "approve": {"ok": "0.12 * amount", "bad": "-0.6 * amount"}
    }
    desk.settings["objective"]["table"]["decline"] = 0
    past, rows = (applicants(month, 1000) for month in (0, 1))
    desk.train(write(past.assign(bad=np.where(past["_bad"], "bad", "ok")), "past.csv"))
    loans = rows[desk.score(write(rows, "new.csv"))["decision"] == "approve"]
    desk.monitor(loans[["key"]].assign(bad=np.where(loans["_bad"], "BAD", "Ok")))
    table, both = desk.next, pd.concat([past, rows], ignore_index=True)
    for name in ("day", "amount", "risk"):
        assert table[name].tolist() == both[name].tolist()
    assert {*table["seen"].dt.strftime("%H%z")} == {"09+0200"}
    assert ({*table["branch"]}, {*table["bad"].dropna()}) == ({"007", "012"}, {"ok", "bad"})
    assert table["is_new"].sum() == 2 * 334

    # The next policy still knows that the day comes first, although Parquet does not say so.
    desk.train(desk.adopt_next()).score(
        write(applicants(2, 50).assign(day=rows["day"][0]), "a.csv")
    )
    assert {*desk.log.runs()[-1].lines("time")["time"]} == {rows["day"][0].timestamp()}


def test_what_is_not_logged_comes_from_the_outcomes_or_stays_empty(new_desk, applicants):
    def extended(rows):
        is_bad = rows["_bad"] == 1
        return rows.assign(
            sex=np.resize(["f", "m"], len(rows)),
            phone=rows["key"] + "-555",
            loss=(rows["amount"] * np.resize([0.5, 0.7, 0.6], len(rows))).where(is_bad),
            n=np.resize([1, 2], len(rows)),
        )

    table = {"approve": {0: "0.12 * amount", 1: "-loss"}, "decline": 0}
    desk = new_desk("lender").set(objective={"table": table, "hides_outcome": "decline"})
    desk.set(data={"protected": "sex", "ignore": "phone", "known_after": "loss", "weight": "n"})
    past, rows = (extended(applicants(month)) for month in (0, 1))
    desk.train(past.loc[:, ~past.columns.str.startswith("_")].assign(bad=past["_bad"]))
    loans = rows[desk.score(rows.drop(columns="loss"))["decision"] == "approve"]
    assert {*desk.log.runs()[0].cell_names} == {"key", "day", "risk", "amount", "n"}

    summary = desk.monitor(outcomes(loans).assign(loss=loans["loss"]))
    new = desk.next[len(past) :].reset_index(drop=True)
    assert new[["sex", "phone"]].isna().all().all()
    assert summary["next_table"]["empty_columns"] == ["sex"]
    assert new["loss"].dropna().tolist() == loans["loss"].dropna().tolist()
    assert new["n"].tolist() == rows["n"].tolist()
    desk.split(desk.next)
    desk.monitor(rows[["key", "sex"]].assign(bad=loans["_bad"], loss=loans["loss"]))
    assert desk.next["sex"][len(past) :].tolist() == rows["sex"].tolist()


def test_no_row_is_logged_unless_a_setting_needs_it(desk_of, applicants, approved):
    loans = approved(desk := desk_of("undeclared"), rows := applicants(12))
    assert desk.log.runs()[0].cell_names == []
    assert desk.monitor(outcomes(loans))["next_table"] is None
    assert "`scoring.log_rows`" in desk.said
    # The approved rows' columns would not be enough.
    whole = loans[["key", "day", "risk", "amount"]].assign(bad=loans["_bad"])
    assert desk.monitor(whole)["next_table"]["added"] == 0

    desk.set(scoring={"log_rows": True}).score(rows)
    assert desk.monitor(outcomes(loans))["next_table"]["added"] == len(rows)
    with pytest.raises(InputError, match="hides_outcome"):
        desk.split(desk.next)
    desk.set(objective={"hides_outcome": "decline"}).train(desk.adopt_next())


def test_complete_outcomes_can_bring_their_own_columns(desk_of, applicants):
    (desk := desk_of("undeclared")).score(rows := applicants(12))
    desk.monitor(whole := rows[["key", "day", "risk", "amount"]].assign(bad=rows["_bad"]))
    assert desk.next.astype(object).equals(
        pd.concat([desk.table, whole], ignore_index=True).astype(object)
    )


@pytest.mark.parametrize("time", ["day", None])
def test_a_customer_who_comes_back_gets_another_line(time, new_desk, applicants):
    desk = new_desk("lender").set(data={"time": time}, scoring={"log_rows": True})
    names = ["key", "risk", "amount", *filter(None, [time])]
    past, rows = applicants(0), applicants(1).assign(key=applicants(0)["key"])
    desk.train(past[names].assign(bad=past["_bad"])).score(rows[names])
    for _ in range(2):
        desk.monitor(outcomes(rows))
        assert desk.next["bad"].tolist() == [*past["_bad"], *rows["_bad"]]
        desk.adopt_next()


@pytest.mark.parametrize(
    ("censored", "column", "before"),
    [(None, "sold_out", None), ("sales >= shelf", "shelf", 999), ("hours > 0", "hours", 0)],
)
def test_sold_out_rows_are_marked_as_the_project_asks(
    censored, column, before, desk_of, days, sold
):
    rows = sold(desk := desk_of("shop", data={"censored": censored}), days(1))
    size, is_sold_out = len(desk.table), rows["_demand"] >= rows["_order"]
    if censored:
        desk.table = desk.table.assign(**{column: before})
    desk.monitor(rows[["key", "sales"]])
    marks = desk.next.astype({column: float}).eval(censored or "sold_out == 1")
    assert marks.tolist() == [False] * size + is_sold_out.tolist()
    desk.set(data={"censored": censored or column}).split(desk.adopt_next())


def test_the_outcomes_own_columns_say_what_sold_out(desk_of, days, sold):
    rows = sold(desk := desk_of("shop", data={"censored": "hours > 2"}), days(1))
    desk.table = desk.table.assign(hours=0)
    summary = desk.monitor(rows[["key", "sales"]])
    assert "lack what `data.censored` reads: 'hours'" in summary["next_table"]["problem"]
    hours = 5 * (rows["_demand"] >= rows["_order"]) + 3 * (rows.index % 7 == 0)
    summary = desk.monitor(rows[["key", "sales"]].assign(hours=hours))
    assert summary["total"]["partial"]["sold_out"] == (hours > 2).sum()
    assert desk.next["hours"][-len(rows) :].tolist() == hours.tolist()


def test_a_table_that_cannot_be_read_stops_nothing_else(desk_of, applicants, approved, tmp_path):
    loans = approved(desk := desk_of("hidden"), applicants(12))
    desk.table = tmp_path / "gone.csv"
    assert desk.monitor(outcomes(loans))["total"]["known"] == len(loans)
    assert desk.next.empty
    assert "No next table to train on was written. There is no file" in desk.said


@pytest.mark.parametrize("closing", ["logged", "earlier"])
def test_closed_loans_are_not_brought_up_to_date_alone(
    closing, desk_of, applicants, approved, book
):
    loans = approved(desk := desk_of("open"), applicants(12))
    past = pd.concat([applicants(month, 800) for month in range(6, 12)])
    later = book(loans if closing == "logged" else past, 15).dropna()
    figures = desk.monitor(pd.concat([book(loans, 13), later]))["next_table"]
    assert not figures.get("added")
    assert "are out of date" in desk.said


def test_an_experiment_s_rows_keep_their_stated_shares(desk_of, applicants):
    desk = desk_of("undeclared", scoring={"explore": 0.2})
    lines = desk.score(rows := applicants(12, 300))
    shares = {"approve": 0.7, "decline": 0.3}
    desk.set(data={"treatment": "arm", "propensity": shares}, model={"score": None})
    desk.table = desk.table[:100].assign(arm=["approve"] * 70 + ["decline"] * 30)
    for _ in range(2):
        desk.monitor(outcomes(rows))
        assert desk.next["arm"][100:].tolist() == lines["decision"].tolist()
        expected = [0.7] * 100 + lines["propensity_approve"].tolist()
        assert desk.next["propensity_approve"].tolist() == pytest.approx(expected)
        desk.adopt_next()


def test_no_empty_table_replaces_the_stored_one(tmp_path):
    dataset = AtomicDataset(
        str(tmp_path / "next.parquet"), "pandas.ParquetDataset", skip_empty=True
    )
    dataset.save(pd.DataFrame({"bad": [0, 1]}))
    dataset.save(pd.DataFrame())
    assert dataset.load()["bad"].tolist() == [0, 1]


def test_a_later_report_corrects_a_wrong_outcome(desk_of, applicants, approved, book):
    loans = approved(desk := desk_of("open"), applicants(12))
    wrong = book(loans, 13)
    mistaken = loans["key"][loans["_ends"] > 2][:30]
    desk.monitor(wrong.assign(bad=wrong["bad"].mask(wrong["key"].isin(mistaken), 0)))
    desk.adopt_next()
    desk.monitor(right := book(loans, 14))
    found = desk.next.set_index("key").loc[right["key"], ["bad", "months"]].astype(float)
    np.testing.assert_array_equal(found, right[["bad", "months"]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.fillna({"bad": 0}), "Leave the target of an open row empty"),
        (lambda rows: rows.assign(months=30 * rows["months"]), "unit of the training table"),
    ],
)
def test_a_report_that_closes_open_loans_is_refused(
    change, message, desk_of, applicants, approved, book
):
    loans = approved(desk := desk_of("open"), applicants(12))
    with pytest.raises(InputError, match=message):
        desk.monitor(change(book(loans, 14)))


def test_declined_rows_of_the_table_get_no_outcome(desk_of, applicants):
    desk, past = desk_of("hidden"), applicants(11, 800)
    desk.table = desk.table.assign(bad=desk.table["bad"].where(desk.table["risk"] < 1))
    desk.score(rows := applicants(12))
    desk.monitor(pd.concat([outcomes(past).assign(bad=0)[past["risk"] >= 1], outcomes(rows)]))
    assert desk.next["bad"][: len(desk.table)].isna().equals(desk.table["bad"].isna())


def test_whole_labels_stay_whole(desk_of, applicants):
    (desk := desk_of("undeclared", scoring={"log_rows": True})).score(rows := applicants(12))
    desk.monitor(outcomes(rows).assign(bad=rows["_bad"].mask(rows.index % 50 == 0)))
    assert desk.next["bad"].dtype.kind == "i"


def test_rows_that_were_too_young_stay_only_if_they_are_reported(new_desk, applicants):
    desk = new_desk("lender").set(
        split={"gap": 45, "as_of": "2020-06-29"}, scoring={"log_rows": True}
    )
    past = pd.concat([applicants(month, 600) for month in range(6)], ignore_index=True)
    is_young = past["day"] > "2020-05-15"
    desk.train(past[["key", "day", "risk", "amount"]].assign(bad=past["_bad"] * ~is_young))
    desk.score(rows := applicants(6))
    figures = desk.set(split={"as_of": "2020-12-01"}).monitor(outcomes(rows))["next_table"]
    assert figures["too_young"] == is_young.sum()
    assert desk.next["bad"].tolist() == [*past["_bad"][~is_young], *rows["_bad"]]
    assert "list them in the outcomes too" in desk.said
    desk.monitor(outcomes(everyone := pd.concat([past, rows])))
    assert desk.next["bad"].tolist() == everyone["_bad"].tolist()


@pytest.mark.parametrize("as_of", [None, "2199-01-01"])
def test_outcomes_of_an_earlier_export_are_refused(as_of, desk_of, applicants):
    desk = desk_of("undeclared", split={"gap": 30, "as_of": as_of})
    desk.score(rows := pd.concat([applicants(12), applicants(13)], ignore_index=True))
    with pytest.raises(InputError, match="too young to have their outcomes"):
        desk.monitor(outcomes(rows).assign(bad=rows["_bad"] * (rows["_month"] == 12)))
