"""A policy that learns from related tables, through the public interface."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit
from sklearn.base import clone

from bottomline import (
    BayesSearchCV,
    CostBenefitMatrix,
    InputError,
    Newsvendor,
    PayoffTable,
    Related,
    evaluate,
    load_policy,
)
from bottomline.data.examples import synthetic_shop
from bottomline.errors import RowError

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain")

TABLES = synthetic_shop(900)
X = TABLES.pop("months")
y = X.pop("cancelled")
PAST, LATER = X["month"] < "2026-02-01", X["month"] >= "2026-03-01"
NEW = X[X["month"] == "2026-04-01"]
RELATED = {
    "members": Related(on="member"),
    "orders": Related(on="member", time="placed_at", delay="1D"),
    "products": Related(on="product", parent="orders"),
    "tickets": Related(on="member", time="opened_at"),
    "newsletters": Related(on="member", time="sent_at"),
}
VOUCHERS = CostBenefitMatrix(true_positive="0.4 * value - 6", false_positive=-6)
QUICK = {"models": ["lightgbm"], "n_iter": 1, "cv": 3, "random_state": 0, "verbose": False}


def fitted(tables=TABLES, related=RELATED, rows=X, **settings):
    search = BayesSearchCV(scoring=VOUCHERS, time="month", related=related, **QUICK | settings)
    return search.fit(rows[PAST], y[PAST], tables=tables)


@pytest.fixture(scope="module")
def search():
    return fitted()


@pytest.fixture(scope="module")
def policy(search):
    return search.policy_


def test_only_useful_tables_are_kept_and_needed(search, policy):
    read = {name: TABLES[name] for name in policy.predictor.features.related.table}
    assert {"orders", "tickets"} <= read.keys() <= TABLES.keys() - {"newsletters"}
    decided = policy.decide(NEW, tables=read, reasons=3)
    assert decided["decision"].tolist() == search.predict(NEW).tolist()
    assert decided["reason_1"].str.contains("orders in the last 60 days is").any()
    assert len(policy.predictor.features.derived) <= 60


def test_a_row_gets_the_same_decision_in_every_way(search, policy, tmp_path):
    expected = policy.decide(NEW, tables=TABLES, reasons=2)
    policy.save(tmp_path)
    as_polars = {name: pl.from_pandas(one) for name, one in TABLES.items()}
    for other in (load_policy(tmp_path), pickle.loads(pickle.dumps(policy.with_tables(TABLES)))):
        assert other.decide(NEW, tables=as_polars, reasons=2).equals(expected)
        with pytest.raises(InputError, match="Pass it as tables="):
            other.decide(NEW)
    serving = policy.with_tables(TABLES)
    lines = [serving.decide_one(row, reasons=2) for row in NEW[:20].to_dict("records")]
    pd.testing.assert_frame_equal(
        pd.DataFrame(lines, NEW.index[:20]), expected[:20], check_dtype=False, check_exact=True
    )
    ledger = evaluate(policy, X[LATER], y[LATER], tables=TABLES).ledger
    assert ledger["probability"][NEW.index].equals(expected["probability"])
    assert policy.explain(NEW[:3], tables=TABLES).shape[0] == 3
    repriced = serving.reprice(
        CostBenefitMatrix(true_positive=30, false_positive=-1), out_of_fold=search.out_of_fold_
    )
    assert repriced.decide(NEW)["decision"].sum() > expected["decision"].sum()


def test_later_events_change_neither_the_policy_nor_a_decision(policy):
    def spoilt(moment):
        orders, tickets = TABLES["orders"].copy(), TABLES["tickets"].copy()
        orders.loc[orders["placed_at"] >= moment, ["amount", "product"]] = 1e7, 1
        at_the_moment = tickets[:500].assign(opened_at=moment, topic="late delivery")
        return TABLES | {"orders": orders, "tickets": pd.concat([at_the_moment, tickets])}

    expected = policy.decide(NEW, tables=TABLES)
    assert policy.decide(NEW, tables=spoilt(NEW["month"].max())).equals(expected)
    assert (
        fitted(spoilt(X["month"][PAST].max())).policy_.decide(NEW, tables=TABLES).equals(expected)
    )


def test_names_of_tables_and_columns_change_no_decision(policy):
    names = {"amount": "a", "topic": "z", "department": "id"}
    tables = {name: one.rename(columns=names) for name, one in TABLES.items()}
    tables["a table"], related = tables.pop("tickets"), dict(RELATED)
    related["a table"] = related.pop("tickets")
    tables["orders"] = tables["orders"].iloc[::-1, ::-1]
    decided = fitted(tables, related).policy_.decide(NEW, tables=tables)
    assert decided.equals(policy.decide(NEW, tables=TABLES))


def test_a_saved_policy_and_a_pickled_search_hold_no_rows(tmp_path):
    members = TABLES["members"].assign(email=lambda one: one["member"] + "@example.com")
    members["badge"] = "badge " + members["member"]
    search = fitted(TABLES | {"members": members})
    search.policy_.save(tmp_path)
    for stored in (*(one.read_bytes() for one in tmp_path.iterdir()), pickle.dumps(search)):
        assert b"member-" not in stored
    assert clone(search).related == RELATED


def orders_where(condition):
    return {"orders": TABLES["orders"].query(condition)}


def recent(**columns):
    orders = TABLES["orders"]
    is_recent = orders["placed_at"] > "2026-02-15"
    return {"orders": pd.concat([orders[~is_recent], orders[is_recent].assign(**columns)])}


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (
            orders_where("placed_at < '2026-03-20'"),
            "'orders' is stale: its last event is of 2026-03-19",
        ),
        (orders_where("placed_at > '2026-03-01'"), "'orders' starts at 2026-03-01"),
        (
            orders_where("not '2026-02-01' < placed_at < '2026-03-01'"),
            "no event between 2026-01-31",
        ),
        (orders_where("amount < 0"), "'orders' has no events"),
        (
            {"orders": TABLES["orders"].assign(member=lambda one: one["member"] + "x")},
            "None of .* match",
        ),
        (
            {"orders": TABLES["orders"].assign(amount=lambda one: one["amount"] * 100)},
            "another unit",
        ),
        ({"tickets": TABLES["tickets"].drop(columns="topic")}, "'tickets': .* column 'topic'"),
        (
            {"tickets": TABLES["tickets"].assign(topic=lambda one: one["topic"].str[:2])},
            "values are new",
        ),
        (recent(member=lambda one: "x" + one["member"]), "keys in its latest events, 0 occur"),
        (recent(member=None), "'member' is empty in"),
        (recent(placed_at=pd.NaT), "'placed_at' is empty in"),
        (orders_where("member < 'member-2'"), "Only .* match"),
        ({"orders": pd.concat([TABLES["orders"]] * 2)}, "2.0 rows for each key and time"),
        ({"tickets": TABLES["tickets"].assign(topic=None)}, "'topic' is empty in all"),
        (
            {
                "tickets": TABLES["tickets"]
                .set_index("opened_at")
                .tz_localize("Asia/Tokyo")
                .reset_index()
            },
            "has a zone",
        ),
        (orders_where("placed_at < '2026-03-26' or placed_at == placed_at.max()"), "is stale"),
        ({"tickets": None}, "'tickets' is missing"),
    ],
)
def test_a_table_that_is_not_as_in_training_is_refused(policy, changed, message):
    for decide in (
        lambda one: policy.decide(NEW, tables=one),
        lambda one: policy.with_tables(one).predict(NEW),
    ):
        with pytest.raises(InputError, match=message):
            decide(TABLES | changed)


def test_only_the_rows_after_a_table_s_end_are_refused_and_a_pause_can_be_allowed(policy):
    tables = TABLES | orders_where("placed_at < '2026-04-20'")
    with pytest.raises(RowError) as raised:
        policy.decide(X[LATER], tables=tables)
    assert [*raised.value.rows] == [*X.index[X["month"] > "2026-04-01"]]
    assert len(policy.with_tables(tables, max_pause="60D").decide(X[LATER])) == LATER.sum()
    with pytest.raises(InputError, match="Did you mean 'tickets'"):
        policy.with_tables(TABLES).with_tables({"ticket": TABLES["tickets"]})
    unknown = NEW.iloc[0].to_dict() | {"member": "new"}
    assert 0 < policy.decide_one(unknown, tables=TABLES)["probability"] < 1


LEFT_ON = (X["month"][y == 1] + pd.Timedelta(days=9)).set_axis(X["member"][y == 1])


@pytest.mark.parametrize("column", ["status", "left_on"])
def test_a_look_up_that_gives_the_outcome_away_is_refused_until_it_is_ignored(column):
    left_on = TABLES["members"]["member"].map(LEFT_ON.groupby(level=0).first())
    values = {"left_on": left_on, "status": np.where(left_on.isna(), "active", "gone")}[column]
    tables = TABLES | {"members": TABLES["members"].assign(**{column: values})}
    with pytest.raises(
        InputError, match=f"'{column}' of the table 'members' gives the outcome away"
    ):
        fitted(tables)
    ignoring = fitted(tables, RELATED | {"members": Related("member", ignore=column)})
    assert not ignoring.policy_.prepare(NEW, tables=tables).filter(like=column).size


def test_a_look_up_s_later_dates_and_protected_columns_reach_no_model():
    last = TABLES["orders"].groupby("member")["placed_at"].max()
    noise = pd.to_timedelta(np.random.default_rng(0).normal(0, 200, 900), "D").round("D")
    members = TABLES["members"].assign(seen=TABLES["members"]["member"].map(last) + noise)
    tables = TABLES | {"members": members.rename(columns={"plan": "Sex"})}
    rows = X.assign(sex=X["member"].map(members.set_index("member")["plan"]))
    search = fitted(tables, rows=rows, protected=["sex"])
    assert not search.policy_.prepare(NEW, tables=tables).filter(like="members").size
    lines = evaluate(search, rows[LATER], y[LATER]).figures["related"]
    assert {one["table"]: one["left_out"] for one in lines}["members"] == ["seen"]


def three_tables(size=12_000):
    """Return rows with two independent signals, each in a look-up, and a copy of one of those."""
    rng, keys = np.random.default_rng(0), np.arange(size) * 7
    a, b = rng.normal(size=(2, size))
    tables = {"a": a, "b": b, "copy of b": b + rng.normal(0, 0.02, size)}
    tables = {name: pd.DataFrame({"key": keys, "x": one}) for name, one in tables.items()}
    return pd.DataFrame({"key": keys}), tables, a, b, rng


@pytest.mark.parametrize("task", ["classes", "limits", "numbers", "experiment"])
def test_what_a_table_adds_is_near_what_knowing_its_signal_is_worth(task):
    rows, tables, a, b, rng = three_tables()
    test, others = np.arange(len(a)) % 2 == 1, rng.normal(size=(400, 1))
    settings = {"scoring": CostBenefitMatrix(true_positive=3, false_positive=-1)}
    if task == "numbers":
        outcomes, settings = (
            50 + 6 * a + 4 * b + rng.normal(0, 3, len(a)),
            {"scoring": Newsvendor(3, 1)},
        )
        truth = test.sum() * 1.271 * (np.hypot(6, 3) - 3)  # The cost for each unit of deviation.
    elif task == "experiment":
        rows["got"], effect = rng.choice(["none", "offer"], len(a)), 2 * a + b
        outcomes = (rows["got"] == "offer") * effect + rng.normal(size=len(a))
        settings = {
            "scoring": PayoffTable({"none": "outcome", "offer": "outcome"}),
            "treatment": "got",
        }
        truth = (effect * (1 * (effect > 0) - (b > 0)))[test].sum()
    else:
        chances = expit(1.5 * a + b - 1), expit(1.5 * others + b - 1).mean(axis=0)
        outcomes, share = (rng.random(len(a)) < chances[0]) * 1, 0.15 if task == "limits" else 1
        settings["limits"] = {"max_share": share} if task == "limits" else None
        full, blind = (1 * (one > max(0.25, np.quantile(one, 1 - share))) for one in chances)
        truth = ((4 * outcomes - 1) * (full - blind))[test].sum()
    related = dict.fromkeys(tables, Related(on="key"))
    search = BayesSearchCV(related=related, **QUICK, **settings)
    report = evaluate(
        search.fit(rows[~test], outcomes[~test], tables=tables), rows[test], outcomes[test]
    )
    adds = {one["table"]: one["gain"] for one in report.figures["related"]}
    assert adds["a"] == pytest.approx(truth, rel=0.15)
    assert abs(adds["b"]) + abs(adds["copy of b"]) < 0.15 * truth
    assert "What each related table adds" in report.html


def test_related_tables_work_beside_a_history():
    search = fitted(entities=["member"], gap="28D")
    earlier = X["month"] < "2026-04-01"
    names = search.policy_.prepare(NEW, history=(X[earlier], y[earlier]), tables=TABLES).columns
    assert names.str.contains("for_this_member").any()
    assert names.str.contains("orders").any()
    assert evaluate(search, X[~PAST], y[~PAST]).figures["gain"] > 0


def test_tables_that_say_nothing_leave_a_policy_that_needs_none():
    related, tables = ({"newsletters": one["newsletters"]} for one in (RELATED, TABLES))
    policy = fitted(
        tables, {"newsletters": replace(related["newsletters"], windows=["7D"])}
    ).policy_
    assert policy.decide(NEW).equals(policy.decide(NEW, tables=tables))
    assert policy.with_tables({}).decide_one(NEW.iloc[0].to_dict())["decision"] in (0, 1)
