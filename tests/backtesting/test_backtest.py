"""The backtest from Python: its money, its cycle, and that it never sees the future."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from bottomline import (
    BayesSearchCV,
    InputError,
    Newsvendor,
    PayoffTable,
    Related,
    Report,
    Rule,
    backtest,
)
from bottomline.backtesting import cycle

pytestmark = pytest.mark.slow

MONTHLY = {"start": "2025-04-01", "every": "month"}
DECIDED = ["period", "policy", "decision", "expected_payoff"]
LOANS = {"approve": {0: 8, 1: "-amount"}, "decline": {0: 0, 1: 0}}


def earned(flags, X, y):
    return np.where(flags, -5, -X["amount"] * y)


def test_every_sum_is_that_of_the_decisions(half_year, quick):
    X, y = half_year()
    search = quick(gap="7D")
    report = backtest(search, X, y, baseline="amount > 50", currency="$", **MONTHLY)
    ledger, figures, found = report.ledger, report.figures, report.summary["backtest"]
    X, y = X[later := X["at"] >= "2025-04-01"], y[later]
    assert isinstance(report, Report)
    assert not hasattr(search, "policy_")
    assert ledger.index.equals(X.index)
    assert ledger["period"].tolist() == X["at"].dt.strftime("%Y-%m-01").tolist()
    ours, today = earned(ledger["decision"], X, y), earned(X["amount"] > 50, X, y)
    assert ledger["payoff"].to_numpy() == pytest.approx(ours)
    assert figures["payoff"] == pytest.approx(ours.sum())
    assert figures["today"]["gain"] == pytest.approx((ours - today).sum())
    best = max(earned(flag, X, y).sum() for flag in (0, 1))
    assert figures["gain"] == pytest.approx(ours.sum() - best)
    assert figures["expected_payoff"] == pytest.approx(ledger["expected_payoff"].sum())
    for period in found["periods"]:
        own = (ledger["period"] == period["start"]).to_numpy()
        assert period["gain"] == pytest.approx((ours - today)[own].sum())
        assert period["gain_interval"][0] < period["gain"] < period["gain_interval"][1]
        assert period["expected_payoff"] == pytest.approx(ledger["expected_payoff"][own].sum())
        assert period["payoff_no_model"] == pytest.approx(ledger["payoff_no_model"][own].sum())
    for one in found["schedules"][1:]:
        assert one["gain"] == pytest.approx(ledger[f"payoff_{one['schedule']}"].sum() - ours.sum())
    assert json.loads(json.dumps(report.summary, allow_nan=False))["backtest"] == found
    assert pickle.loads(pickle.dumps(report)).html == report.html
    assert f"${(ours - today).sum():,.2f}" in repr(report)
    with pytest.raises(InputError, match="no model card"):
        report.model_card  # noqa: B018


def with_gap(X, y, rng):
    return {"gap": "10D", "entities": ["card"]}, {}, X, y, X["at"] + pd.Timedelta(days=10)


def with_duration(X, y, rng):
    weeks = pd.Series(rng.integers(0, 4, len(X)), X.index)
    known = X["at"] + pd.to_timedelta(7 * (weeks + 1), "D")
    options = {"scoring": PayoffTable(LOANS), "duration": "weeks", "horizon": 4}
    return options, {"duration_unit": "week"}, X.assign(weeks=weeks), y, known


def with_hidden(X, y, rng):
    options = {"scoring": PayoffTable(LOANS, hides_outcome=["decline"]), "propensity": "chance"}
    seen = y.where(rng.random(len(y)) < 0.7)
    return options, {"explore": 0.1}, X.assign(chance=0.7), seen, X["at"]


def with_quantity(X, y, rng):
    demand = (20 + 4 * X["risk"] + rng.normal(size=len(X))).round().rename("sales")
    rows = X.assign(sold_out=demand >= 24)
    options = {"scoring": Newsvendor(3, 1), "censored": "sold_out"}
    return options, {"budget": 300, "per": "day"}, rows, demand.clip(upper=24), X["at"]


def with_experiment(X, y, rng):
    arm = rng.choice(["none", "call"], len(X))
    table = PayoffTable({"none": {0: 0, 1: -20}, "call": {0: -2, 1: -22}})
    return (
        {"scoring": table, "treatment": "arm"},
        {},
        X.assign(arm=arm),
        y * (arm == "none"),
        X["at"],
    )


def with_events(X, y, rng):
    events = X[["card", "at", "amount"]][y == 1].reset_index(drop=True)
    related = {"alerts": Related(on="card", time="at")}
    return {"related": related}, {"tables": {"alerts": events}}, X, y, X["at"]


@pytest.mark.parametrize(
    "kind", [with_gap, with_duration, with_hidden, with_quantity, with_experiment, with_events]
)
def test_nothing_that_came_later_changes_a_decision(kind, half_year, quick):
    rng = np.random.default_rng(len(kind.__name__))
    options, asked, X, y, known_at = kind(*half_year(), rng)
    before = backtest(quick(**options), X, y, **MONTHLY, **asked)
    cut = pd.Timestamp("2025-05-01") + pd.Timedelta(days=int(rng.integers(1, 30)))
    later, unknown = X["at"] >= cut, (known_at > cut) & y.notna()
    X, y = X.copy(), y.copy()
    X.loc[later, ["amount", "risk"]] *= 1.5
    X.loc[later, "shop"] = "travel"
    X.loc[later, "card"] = rng.permutation(X.loc[later, "card"])
    y[unknown] = rng.permutation(y[unknown])
    if events := asked.get("tables"):
        old = events["alerts"]
        added = old[old["at"] >= cut].assign(amount=1e6, card=1)
        asked["tables"] = {"alerts": pd.concat([old, added], ignore_index=True)}
    kept = ~later | (rng.random(len(X)) < 0.8)
    after = backtest(quick(**options), X[kept], y[kept], **MONTHLY, **asked)
    earlier = X.index[(X["at"] >= MONTHLY["start"]) & ~later]
    assert before.ledger.loc[earlier, DECIDED].equals(after.ledger.loc[earlier, DECIDED])
    assert before.ledger.loc[earlier, "decision"].nunique() > 1
    rest = X.index[later & kept]
    assert not before.ledger.loc[rest, DECIDED].equals(after.ledger.loc[rest, DECIDED])
    assert before.figures["payoff"] == pytest.approx(before.ledger["payoff"].sum())
    assert "The money over time" in before.html


def test_the_estimate_of_open_loans_is_exact_once_a_period_has_closed(half_year, quick):
    options, _, X, y, known_at = with_duration(*half_year(6_000), np.random.default_rng(0))
    is_open = known_at > (today := pd.Timestamp("2025-07-01"))
    ages = ((today - X["at"]).dt.days // 7 - 1).clip(lower=0)
    rows = X.assign(weeks=X["weeks"].mask(is_open, ages))
    report = backtest(quick(**options), rows, y.mask(is_open), duration_unit="week", **MONTHLY)
    ledger = report.ledger
    true = (ledger["decision"] == "approve") * np.where(y, -X["amount"], 8)[X["at"] >= "2025-04-01"]
    april = ledger["period"] == "2025-04-01"
    assert ledger["payoff"][april].to_numpy() == pytest.approx(true[april].to_numpy())
    low, high = report.figures["gain_interval"]
    assert report.figures["best_constant"] == "decline"
    assert low < true.sum() < high
    assert "The payoff is an estimate" in repr(report)


def test_retraining_pays_after_a_change_and_the_page_says_how_often(half_year, quick):
    X, y = half_year(6_000, turn="2025-02-01")
    report = backtest(quick(), X, y, start="2025-02-01", every="month")
    found = report.summary["backtest"]
    never = {one["schedule"]: one for one in found["schedules"]}["never"]
    assert never["gain"] < -0.3 * abs(report.figures["payoff"])
    assert [one["searched"] for one in found["periods"]] == [True, False, True, False, False]
    assert "Retraining every month was often enough" in repr(report)
    assert "periods of 1 month. In the worst, which began at 2025-02-01" in repr(report)


@pytest.mark.parametrize(
    ("behind", "advice"),
    [
        ([0, 0.3, 0.01, 0.5], "Retraining every 3 months was often enough"),
        ([0, 0.3, 0.3, 0.04], "Retraining added little"),
        ([0, -0.2, 0.0, 0.0], "Retraining every 2 months was often enough"),
    ],
)
def test_the_advice_is_the_rarest_schedule_that_is_near_the_best(behind, advice, half_year, quick):
    report = backtest(quick(), *half_year(), start="2025-03-01", every="month")
    for line, share in zip(report.summary["backtest"]["schedules"], behind, strict=False):
        line["gain"] = -share * report.figures["gain"]
    assert advice in repr(report)


def test_a_refused_candidate_decides_nothing(half_year, quick):
    X, y = half_year()
    spoiled = y.mask(X["at"].between("2025-04-01", "2025-05-01"), 1 - y)
    report = backtest(quick(), X, spoiled, **MONTHLY)
    first, second, _ = report.summary["backtest"]["periods"]
    assert (first["refusals"], second["policy"]) == ([], 1)
    assert second["refusals"]
    may = report.ledger.query("period == '2025-05-01'")
    assert may["payoff"].equals(may["payoff_never"])
    assert not may["payoff"].equals(may["payoff_unchecked"])


@pytest.mark.parametrize(
    ("asked", "keys"),
    [
        ({"budget": 30}, []),
        ({"budget": 10, "per": "shop"}, ["shop"]),
        ({"budget": 1, "per": "day"}, ["day"]),
    ],
)
def test_the_rules_and_the_budget_hold_in_each_period(asked, keys, half_year, quick):
    X, y = half_year()
    rules = [Rule("small", when="amount < 15", action=0)]
    ledger = backtest(quick(rules=rules), X, y, **MONTHLY, **asked).ledger
    rows = ledger.join(X.assign(day=X["at"].dt.date))
    used = rows.groupby(["period", *keys])["decision"].sum()
    assert used.max() == used.median() == asked["budget"]
    assert not rows.query("amount < 15")["decision"].any()
    assert (rows["decided_by"] == "small").sum() == (rows["amount"] < 15).sum()


def test_rows_that_are_too_young_are_decided_and_earn_nothing_yet(half_year, quick):
    X, y = half_year()
    is_young = X["at"] > "2025-05-31"
    search = quick(gap="10D", as_of="2025-06-10")
    report = backtest(search, X, y.mask(is_young), budget=50, **MONTHLY)
    ledger, whole = report.ledger, backtest(quick(gap="10D"), X, y, budget=50, **MONTHLY).ledger
    assert ledger["decision"].tolist() == whole["decision"].tolist()
    assert ledger["payoff"].isna().equals(is_young[ledger.index])
    assert report.figures["payoff"] == pytest.approx(whole["payoff"][~is_young].sum())
    assert report.summary["backtest"]["periods"][-1]["gain"] is None
    assert f"No sum includes the {is_young.sum()} rows" in report.html


def test_text_weights_groups_and_an_own_estimator(half_year, quick):
    X, y = half_year()
    steps = (OneHotEncoder(handle_unknown="ignore"), ["shop"]), (StandardScaler(), ["risk"])
    own = make_pipeline(make_column_transformer(*steps), LogisticRegression())
    search = quick(estimator=own, models=None, param_distributions=None, positive="yes")
    clean = backtest(search, X, y.map({0: "no", 1: "yes"}), **MONTHLY).ledger
    assert (clean["payoff"] != clean["payoff_never"]).any()

    weights = 1.0 + (X["shop"] == "food")
    typed = X.assign(at=X["at"].dt.strftime("%d.%m.%Y %H:%M"), amount=X["amount"].map("${}".format))
    given = {"sample_weight": weights, "groups": np.arange(len(X)) // 2} | MONTHLY
    ledger = backtest(quick(), typed.set_axis([0] * len(X)), y.to_numpy(), **given).ledger
    assert ledger["payoff"].tolist() == backtest(quick(), X, y, **given).ledger["payoff"].tolist()
    later = X["at"] >= "2025-04-01"
    true = earned(ledger["decision"], X[later], y[later]) * weights[later]
    assert ledger["payoff"].tolist() == pytest.approx(true.tolist())


def test_later_dates_try_only_the_best_settings(half_year, quick, monkeypatch):
    fitted, fit = [], BayesSearchCV.fit
    monkeypatch.setattr(BayesSearchCV, "fit", lambda *given: fitted.append(fit(*given)) or given[0])
    backtest(quick(param_distributions=None, n_iter=6), *half_year(), start="2025-05-01", every=31)
    first, second = (one.cv_results_ for one in fitted)
    assert len(first) == 6 > len(second)
    assert {*map(str, second["params"])} == {*map(str, first.query("weight > 0")["params"])}


def test_cores_and_a_cluster_give_the_same_ledger(half_year, quick, cluster):
    X, y = half_year()
    alone = backtest(quick(entities=["card"]), X, y, **MONTHLY)
    for workers in ({"n_jobs": 2}, {"scheduler": cluster.scheduler.address}):
        shared = backtest(quick(entities=["card"], **workers), X, y, **MONTHLY)
        assert shared.ledger.equals(alone.ledger)
        assert shared.summary["backtest"] == alone.summary["backtest"]


def test_it_goes_on_from_its_journal(half_year, quick, tmp_path, monkeypatch, capsys):
    X, y = half_year()
    trained, train = [], cycle.Cycle.train

    def killed_in_june(self, job):
        trained.append(self.timeline.name(job.date)[5:7])
        if trained == ["04", "05", "06"]:
            raise SystemExit
        return train(self, job)

    whole, search = backtest(quick(), X, y, **MONTHLY), quick(journal=tmp_path)
    monkeypatch.setattr(cycle.Cycle, "train", killed_in_june)
    with pytest.raises(SystemExit):
        backtest(search, X, y, **MONTHLY)
    assert backtest(search.set_params(verbose=True), X, y, **MONTHLY).ledger.equals(whole.ledger)
    assert trained[3:] == ["06"]
    assert "3/3 periods" in capsys.readouterr().err

    y[X["at"].between("2025-05-10", "2025-05-11")] = 0
    backtest(search, X, y, **MONTHLY)
    assert trained[4:] == ["06"]
    for file in tmp_path.glob("backtest/*/policy/policy.json"):
        file.write_text("{")
    backtest(search, X, y, **MONTHLY)
    assert trained[5:] == ["04", "05", "06"]


@pytest.mark.parametrize(
    ("options", "asked", "message"),
    [
        ({"time": None}, {}, "name a column in `time`"),
        ({"scoring": "roc_auc"}, {}, "gives a row no payoff"),
        ({"cv": [([0], [1])]}, {}, "give `cv` as a number"),
        ({}, {"start": "2026-01-01"}, "the rows are from 2025-01-01.* to 2025-06-30"),
        ({}, {"start": "04/01/2025"}, "Give a date such as"),
        ({}, {"start": 1500}, "Give a date such as"),
        ({}, {"every": "1h"}, "at most 400"),
        ({}, {"duration_unit": 1}, "is for a search with a `duration`"),
        ({}, {"test_size": 25}, "Give a share"),
        ({}, {"baseline": "amont > 5"}, "Did you mean 'amount'"),
        ({"gap": 40}, {"start": "2025-02-01"}, "At 2025-02-01, with the 0 rows .* later `start`"),
    ],
)
def test_a_mistake_is_named_before_any_training(
    options, asked, message, half_year, quick, monkeypatch
):
    monkeypatch.setattr(BayesSearchCV, "fit", None)
    with pytest.raises(InputError, match=message):
        backtest(quick(**options), *half_year(), **MONTHLY | asked)


def test_the_page_in_a_browser(half_year, quick, show):
    markup = "</title><img src=x onerror=\"console.log('ran')\">"
    X, y = half_year()
    table = PayoffTable({"pass": {markup: "-amount"}, markup: {"ok": -5, markup: -5}})
    search = quick(table, positive=markup, time=markup)
    rows, outcomes = X.rename(columns={"at": markup}), y.map({0: "ok", 1: markup})
    report = backtest(search, rows, outcomes, currency="€", segments="shop", **MONTHLY)
    page = show(report.html)
    assert f"€{report.figures['gain']:,.2f} more" in page.inner_text("h1")
    assert page.locator("img, script").count() == 0
    assert markup in page.inner_text("#money")
    assert page.locator("figure").count() == len(report.charts) == 4
    assert page.locator("#periods tr.chosen").count() == 1
    for width, media in [(360, "screen"), (688, "print")]:
        page.set_viewport_size({"width": width, "height": 720})
        page.emulate_media(media=media)
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.filterwarnings("ignore:No proven gain")
def test_each_period_s_spend_is_what_its_own_policy_expected():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"at": pd.date_range("2025", "2025-05-31", 6_000), "x": rng.normal(size=6_000)}
    )
    y = 1 * (rng.logistic(size=6_000) < np.where(X["at"] < "2025-03", 0.4, 2) * X["x"] - 2)
    mail = PayoffTable({"skip": {0: 0, 1: 0}, "mail": {0: -1, 1: 20}}, {"mail": {0: 1, 1: 6}})
    search = BayesSearchCV(scoring=mail, time="at", models=["lightgbm"], n_iter=1, verbose=False)
    search.set_params(random_state=0, cv=2)
    report = backtest(search, X, y, start="2025-03-01", every="month", budget={"spend": 300})
    lines, budget = report.ledger, report.figures["budget"]
    spent = (lines["decision"] == "mail") @ (1 + 5 * lines["probability"])
    assert lines["policy"].nunique() > 1  # The first, which expects too little, gets no more.
    assert budget["totals"][0]["used"] * budget["batches"] == pytest.approx(spent)
    assert "known at once" in report.html
