"""Monitoring of decisions that hid their outcomes, left them open, or capped them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bottomline import InputError


def outcomes(loans):
    return loans[["key"]].assign(bad=loans["_bad"])


def kinds(summary):
    return {one["kind"] for one in summary["retraining"]["findings"]}


def holds(total, truth):
    low, high = total["difference_interval"]
    return low < truth - total["expected_payoff"] < high


def assert_ledger_adds_up(desk, total):
    for name in ("payoff", "estimated_payoff", "expected_payoff"):
        assert desk.ledger[name].sum() == pytest.approx(total[name])
    assert not (desk.ledger["payoff"].notna() & desk.ledger["estimated_payoff"].notna()).any()


@pytest.mark.parametrize("kind", ["hidden", "undeclared"])
def test_recall_is_not_measurable_without_the_declined_rows(kind, desk_of, applicants, approved):
    loans = approved(desk := desk_of(kind), rows := applicants(12))
    summary = desk.monitor(outcomes(loans))
    total, (recall,) = summary["total"], summary["policies"][0]["limits"]
    assert (recall["share"], summary["retraining"]["state"]) == (None, "not_yet")
    assert (total["unknown"], total["partial"]["hidden"]) == (0, len(rows) - len(loans))
    assert total["payoff"] == pytest.approx(loans["_worth"].sum())
    assert len(desk.ledger) == len(rows)
    assert "not measurable" in desk.page
    assert ("`objective.hides_outcome`" in desk.said) == (kind == "undeclared")


def test_declined_rows_that_are_listed_as_good_are_not_read(desk_of, applicants, approved):
    loans = approved(desk := desk_of("hidden"), rows := applicants(12))
    listed = outcomes(rows).assign(bad=rows["_bad"] * rows.index.isin(loans.index))
    (rate,) = desk.monitor(listed)["policies"][0]["outcomes"]
    assert rate["observed"] == pytest.approx(loans["_bad"].mean())
    assert f"are not read: {len(rows) - len(loans):,}" in desk.said


def test_exploring_shows_recall_the_gain_and_its_own_cost(desk_of, applicants):
    desk, rows = desk_of("hidden", scoring={"explore": 0.3}), applicants(12, 8000)
    lines = desk.score(rows)
    is_seen, chance = lines["decision"] == "approve", lines["propensity_approve"]
    is_own = is_seen ^ lines["explored"]  # Some are declined, to keep the minimum recall.
    (figures,) = desk.monitor(outcomes(rows[is_seen]))["policies"]

    bad = lines["probability"] + is_seen * (rows["_bad"] - lines["probability"]) / chance
    (recall,), true_recall = figures["limits"], (~is_own)[rows["_bad"] == 1].mean()
    assert recall["share"] == pytest.approx(bad[~is_own].sum() / bad.sum())
    assert recall["interval"][0] < true_recall < recall["interval"][1]

    worth = rows["amount"] * (0.12 - 0.72 * bad)
    for one, sign in zip(figures["effect"]["over"], [-1 * ~is_own, 1 * is_own], strict=True):
        assert one["gain"] == pytest.approx(sign @ worth)
        assert one["gain_interval"][0] < sign @ rows["_worth"] < one["gain_interval"][1]

    cost, drawn = figures["exploring"], lines["explored"]
    assert (cost["rows"], cost["reported"]) == (drawn.sum(), (drawn & is_seen).sum())
    if_approved = rows["amount"] * (0.12 - 0.72 * lines["probability"])
    assert cost["expected_cost"] == pytest.approx((1.0 * is_own - is_seen) @ if_approved)
    assert cost["reported_cost"] == pytest.approx(-rows["_worth"][drawn & is_seen].sum())


def test_a_hidden_payoff_that_depends_on_the_outcome_is_an_estimate(new_desk, applicants):
    table = {"approve": {0: 0, 1: "-0.6 * amount"}, "decline": {0: "-0.12 * amount", 1: 0}}
    desk = new_desk("lender").set(objective={"table": table, "hides_outcome": ["decline"]})
    past = applicants(0, 3000)
    desk.train(past[["key", "day", "risk", "amount"]].assign(bad=past["_bad"]))
    lines = desk.set(scoring={"explore": 0.3}).score(rows := applicants(1, 6000, shift=1))
    is_seen = lines["decision"] == "approve"
    summary = desk.monitor(outcomes(rows[is_seen]))
    total, gain = summary["total"], summary["policies"][0]["effect"]["over"][0]
    assert total["estimated"] == (~is_seen).sum()
    assert total["payoff"] == pytest.approx(-0.6 * (rows["amount"] * rows["_bad"])[is_seen].sum())
    # The policy's own expectation of the declined rows is now far off, and must not be claimed.
    truth = -rows["_worth"][~is_seen | lines["explored"]].sum()
    assert gain["gain_interval"][0] < truth < gain["gain_interval"][1]
    assert_ledger_adds_up(desk, total)


@pytest.mark.parametrize(("shift", "state"), [(0, "not_yet"), (1, "retrain")])
def test_open_loans_count_by_their_age(shift, state, desk_of, applicants, approved, book):
    desk = desk_of("open")
    loans = pd.concat([approved(desk, applicants(month, 2000, shift)) for month in (12, 13, 14)])
    summary = desk.monitor(listed := book(loans, 15))
    total, is_open = summary["total"], listed["bad"].isna()
    assert summary["retraining"]["state"] == state
    assert total["partial"]["open"] == total["estimated"] == is_open.sum()
    assert total["payoff"] == pytest.approx(loans["_worth"][~is_open].sum())
    truth = loans["_worth"].sum()
    assert holds(total, truth)
    assert (
        abs(total["payoff"] + total["estimated_payoff"] - truth) < 0.15 * total["expected_payoff"]
    )
    assert_ledger_adds_up(desk, total)

    assert [one["name"] for one in summary["cohorts"]] == ["2021-01", "2021-02", "2021-03"]
    first, curve = loans[loans["_month"] == 12], summary["cohorts"][0]["curve"]
    by_age = [(first["_bad"] * (first["_ends"] <= age)).mean() for age in (1, 2, 3)]
    assert (curve["ages"], curve["observed"]) == ([1, 2, 3], pytest.approx(by_age))
    predicted = applicants(12, 2000)["_chance"][first.index].mean()
    assert curve["expected"] == pytest.approx(predicted * np.array([1, 2, 3]) / 4, rel=0.25)
    assert "The rows of 2021-03" in desk.page


@pytest.mark.parametrize("kind", ["hidden", "open"])
def test_closed_loans_alone_get_no_verdict(kind, desk_of, applicants, approved, book):
    loans = approved(desk := desk_of(kind), applicants(12, 3000))
    summary = desk.monitor(book(loans, 15).dropna())
    assert (summary["retraining"]["state"], kinds(summary)) == ("too_early", set())
    assert summary["total"]["difference"] is None
    assert summary["next_table"]["added"] == 0
    assert "`data.duration`" in desk.said
    assert "was expected." not in desk.said.replace("what was expected.", "")


def test_no_outcome_is_read_that_is_younger_than_the_gap(desk_of, applicants, approved):
    desk = desk_of("hidden", split={"gap": 120, "as_of": "2021-06-01"})
    old, young = (approved(desk, applicants(month)) for month in (12, 15))
    summary = desk.monitor(pd.concat([outcomes(old), outcomes(young).assign(bad=0)]))
    assert summary["total"]["payoff"] == pytest.approx(old["_worth"].sum())
    assert summary["total"]["partial"]["too_young"] == len(young)
    assert (summary["next_table"]["added"], summary["next_table"]["waiting"]) == (1500, 1500)


def shortage_and_excess(rows):
    short = rows["_demand"] - rows["_order"]
    return np.where(short > 0, -3 * short, 2 * short)


@pytest.mark.parametrize(
    ("kind", "usual", "factor"),
    [("shop", (8, 30), 1), ("shop", (8, 30), 1.3), ("shop", (8, 30), 0.75), ("sparse", (1, 6), 1)],
)
def test_sold_out_rows_are_recognized_and_estimated(kind, usual, factor, desk_of, days, sold):
    rows = sold(desk := desk_of(kind), days(1, 3000, factor, usual))
    summary = desk.monitor(rows[["key", "sales"]])
    total, is_sold_out = summary["total"], rows["_demand"] >= rows["_order"]
    earned = shortage_and_excess(rows)
    assert total["partial"]["sold_out"] == is_sold_out.sum()
    assert total["payoff"] == pytest.approx(earned[~is_sold_out].sum())
    assert total["payoff"] + total["estimated_payoff"] == pytest.approx(earned.sum(), rel=0.08)
    assert holds(total, earned.sum())
    numeric = summary["policies"][0]["numeric"]
    assert numeric["mean"]["observed"] == pytest.approx(rows["_demand"].mean(), rel=0.03)
    assert ("sold_out" in kinds(summary)) == (factor != 1) == bool(kinds(summary))
    assert "Expected to sell out" in desk.page
    assert_ledger_adds_up(desk, total)


@pytest.mark.parametrize(("kind", "usual"), [("shop", (8, 30)), ("sparse", (1, 6))])
def test_demand_is_not_taken_for_capped_sales(kind, usual, desk_of, days, sold):
    rows = sold(desk := desk_of(kind), days(1, usual=usual))
    total = desk.monitor(rows[["key"]].assign(sales=rows["_demand"]))["total"]
    assert "partial" not in total
    assert total["payoff"] == pytest.approx(shortage_and_excess(rows).sum())
    assert "sold_out" not in desk.next
    with pytest.raises(InputError, match=r"do not show which rows sold out.* 'gone'"):
        desk.set(data={"censored": "gone"}).monitor(rows[["key"]].assign(sales=rows["_demand"]))


def test_packs_on_top_of_the_stock_are_the_supply(new_desk, days):
    payoff = "5 * min(6 * quantity + stock, outcome) - 12 * quantity"
    desk, past = new_desk("shop"), days(0)
    desk.settings["objective"] = {"type": "quantity_payoff", "payoff": payoff, "step": 1, "low": 0}
    desk.train(past.rename(columns={"_demand": "sales"}))
    packs = desk.score(rows := days(1))["decision"]
    sales = np.minimum(6 * packs + rows["stock"], rows["_demand"])
    total = desk.monitor(rows[["key"]].assign(sales=sales))["total"]
    assert total["partial"]["sold_out"] == (sales == 6 * packs + rows["stock"]).sum()
    # A lost sale costs nothing more here, so no money is estimated.
    assert (total["estimated"], total["payoff"]) == (
        0,
        pytest.approx((5 * sales - 12 * packs).sum()),
    )


def test_a_list_of_the_rows_with_a_sale_is_not_complete(desk_of, days, sold):
    rows = sold(desk := desk_of("sparse"), days(1, usual=(2, 6)))
    assert 0.02 < (rows["sales"] == 0).mean() < 0.08
    summary = desk.monitor(rows.loc[rows["sales"] > 0, ["key", "sales"]])
    assert (summary["total"]["difference"], summary["next_table"]["added"]) == (None, 0)
    assert "list only the rows with a sale" in desk.said


def test_scoring_counts_no_money_on_capped_or_open_outcomes(desk_of, days, sold, applicants, book):
    rows = sold(desk := desk_of("shop"), days(1))
    desk.score(rows)
    assert (desk.scored["with_outcomes"], desk.scored["has_partial_outcomes"]) == (None, True)
    desk.score(rows.assign(sales=rows["_demand"]))
    assert desk.scored["with_outcomes"]["payoff"] == pytest.approx(shortage_and_excess(rows).sum())
    (desk := desk_of("open")).score((rows := applicants(12)).merge(book(rows, 14).dropna()))
    assert desk.scored["with_outcomes"] is None


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["open", "shop"])
def test_money_is_in_proportion_to_the_weights(kind, seed, desk_of, applicants, book, days, sold):
    desk, rng = (
        desk_of(kind, data={"weight": "n"}, scoring={"log_rows": False}),
        np.random.default_rng(seed),
    )
    weights, factor, totals = rng.choice([0, 0.5, 1, 3], 400), rng.uniform(2, 9), []
    for scale in (1, factor):
        if kind == "shop":
            rows = sold(desk, days(1 + seed, 400, 1.2).assign(n=scale * weights))
            listed = rows[["key", "sales"]]
        else:
            rows = applicants(12 + seed, 400).assign(n=scale * weights)
            listed = book(rows[desk.score(rows)["decision"] == "approve"], 16)
        totals.append(desk.monitor(listed)["total"])
        assert_ledger_adds_up(desk, totals[-1])
        desk.log.runs()[0].remove()
    for key in ("payoff", "estimated_payoff", "expected_payoff", "difference_interval"):
        assert totals[1][key] == pytest.approx(factor * np.array(totals[0][key]), rel=1e-4)


def test_a_log_of_format_3_gives_the_money_that_its_loans_earned(desk_of):
    desk, stored = desk_of("open"), Path(__file__).parents[2] / "stored/deployment_3"
    shutil.copytree(stored / "decision_log", desk.folder / "log")
    rows = pd.read_csv(stored / "decided.csv")
    summary = desk.monitor(rows[["key", "bad", "months"]])
    total, is_declined = summary["total"], rows["decision"] == "decline"
    assert total["payoff"] == pytest.approx((rows["amount"] * (0.12 - 0.72 * rows["bad"])).sum())
    assert total["partial"]["hidden"] == is_declined.sum()
    assert total["estimated"] == (rows["bad"].isna() & ~is_declined).sum()
    assert summary["policies"][0]["exploring"]["rows"] == rows["explored"].sum()
    assert desk.next["amount"][-len(rows) :].tolist() == rows["amount"].tolist()
