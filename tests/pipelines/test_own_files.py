"""From a user's own file, however it was saved, to an honest test figure."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from bottomline import BayesSearchCV, CostBenefitMatrix, InputError, load_policy

pytestmark = pytest.mark.slow


@pytest.fixture
def table(project):
    """The payments, each with a day and a customer."""
    table, rng = pd.read_csv(project.folder / "payments.csv"), np.random.default_rng(7)
    table["day"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(200, size=600), "D")
    table["customer"] = [f"{number:04}" for number in rng.integers(300, size=600)]
    table.to_csv(project.folder / "payments.csv", index=False)
    return table


def test_every_way_to_save_a_table_gives_the_same_result(project, table):
    project.run("mine")
    clean, folder = project.summary()["test"], project.folder
    table.to_parquet(folder / "t.parquet")
    table.to_excel(folder / "t.xlsx", startrow=2, startcol=1, index=False)
    messy = table.copy()
    messy.loc[::3, "status"] = table["status"].str.upper() + " "
    messy.loc[::4, "shop"] = table["shop"].str.title()
    text = messy.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y", index=False, na_rep=" ")
    (folder / "t.csv").write_text("Payments für 2025\n\n" + text, "cp1252", newline="\r\n")
    table.to_csv(folder / "t.tsv.zip", sep="\t", index=False)
    for name in ("t.parquet", "t.xlsx", "t.csv", "t.tsv.zip"):
        project.run("mine", data={"path": name, "encoding": "cp1252"})
        assert project.summary()["test"] == clean, name

    with closing(sqlite3.connect(folder / "payments.db")) as database:
        table.to_sql("payments", database, index=False)
    (folder / "conf/mine/credentials.yml").write_text("db: {con: 'sqlite:///payments.db'}")
    (folder / "conf/mine/catalog.yml").write_text(
        "source_table: {type: pandas.SQLQueryDataset, sql: SELECT * FROM payments, credentials: db}"
    )
    done = project.kedro("run", "--env=mine", "--params=data.path=null")
    assert "the catalog's table" in done.stdout
    assert project.summary()["test"] == clean


@pytest.mark.parametrize(
    "leak",
    [
        lambda fraud, rng: np.where(fraud, rng.uniform(5, 9, 600), 0),
        lambda fraud, rng: np.where(fraud, rng.choice(["stolen", "cloned"], 600), "none"),
        lambda fraud, rng: np.where(fraud, "2025-06-01", ""),
        lambda fraud, rng: 2 * rng.integers(20, size=600) + fraud,
        lambda fraud, rng: pd.date_range("2025", periods=600) + pd.to_timedelta(fraud * 9, "h"),
        lambda fraud, rng: fraud ^ (np.arange(600) == 7),
    ],
)
def test_a_column_that_gives_the_target_away_stops_the_run(leak, project, table):
    table["later"] = leak(table["status"] == "fraud", np.random.default_rng(0))
    table.to_csv(project.folder / "payments.csv", index=False)
    with pytest.raises(InputError, match=r"'later' alone gives away 'status'.*`data.confirmed`"):
        project.run("mine")
    assert not list(project.folder.glob("data/*/mine/journal"))
    project.run("mine", data={"ignore": "later"})
    assert project.summary()["test"]["metrics"]["roc_auc"] < 0.95
    project.run("mine", ["ingestion", "splitting", "search"], data={"confirmed": "later"})
    assert "later" in load_policy(project.file("policy", "mine")).prepare(table)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(status="fraud"), "only one class"),
        (
            lambda t: t.assign(status=np.where(t.index < 2, "fraud", "ok")),
            "rarest class has 1 rows",
        ),
        (lambda t: t.assign(status=t["status"].mask(t.index == 9, " ")), "empty .* in row 9"),
        (lambda t: t.rename(columns={"noise": "risk"}), "more than one column named 'risk'"),
    ],
)
def test_a_table_that_cannot_be_learned_from_says_why(change, message, project, table):
    change(table).to_csv(project.folder / "payments.csv", index=False)
    with pytest.raises(InputError, match=message):
        project.run("mine")


def test_the_report_says_what_was_left_out(project, table):
    table.assign(serial=table.index, country="NA").to_csv(
        project.folder / "payments.csv", index=False
    )
    project.run("mine")
    page = project.file("report.html", "mine").read_text().replace("&#39;", "'")
    assert "Columns that identify rows were left out: 'serial'." in page
    assert "Columns that never vary were left out: 'country'." in page


@pytest.mark.filterwarnings("ignore:No proven gain")
def test_with_time_and_groups_every_split_looks_backwards_and_keeps_groups_apart(project, table):
    project.run(
        "mine", data={"time": "day", "group": "customer"}, split={"gap": 10, "test_size": 0.3}
    )
    train, test, pairs = (
        pd.read_parquet(project.file(f"{name}.parquet", "mine"))
        for name in ("train_rows", "test_rows", "out_of_fold")
    )
    assert test["day"].min() - train["day"].max() > pd.Timedelta(days=10)
    assert test["day"].min() > table["day"].quantile(0.68)
    assert {*train["customer"]}.isdisjoint(test["customer"])
    first, second = (fold["day"] for _, fold in pairs.groupby("out_of_fold.fold"))
    assert train["day"].quantile(0.45) < first.min() < first.max() < second.min()
    assert project.summary()["data"]["set_aside"] == 600 - len(train) - len(test) > 0
    assert "customer" not in load_policy(project.file("policy", "mine")).prepare(test)


def test_a_separate_test_file_is_read_alike_and_its_copies_train_nothing(project, table):
    table[:400].to_csv(project.folder / "payments.csv", index=False)
    later = table[350:][table.columns[::-1]].rename(columns=str.upper)
    later.to_csv(project.folder / "later.csv", sep=";", decimal=",", index=False)
    project.run("mine", data={"test_path": "later.csv"})
    summary, ledger = project.summary(), project.table("ledger.csv")
    assert ledger["row"].tolist() == [*range(250)]
    assert ledger["outcome"].tolist() == later["STATUS"].tolist()
    assert (summary["data"]["set_aside"], summary["test"]["repeats"]) == (50, 0)
    with pytest.raises(InputError, match="left to train on"):
        project.run("mine", data={"test_path": "later.csv", "time": "day"})


def test_empty_amounts_are_all_counted_and_can_be_filled_or_filtered(project, table, capsys):
    empty = table.index[table["status"] == "fraud"][:20].union([0, 1, 2])
    table.loc[empty, "amount"] = None
    table.to_csv(project.folder / "payments.csv", index=False)
    with pytest.raises(InputError, match=rf"empty in row 0 \(and {len(empty) - 1} more\)"):
        project.run("mine")
    project.run("mine", data={"filter": "amount > 0"})
    assert (
        f"The filter left out {len(empty)} rows, 20 of them with status = fraud"
        in capsys.readouterr().out
    )

    filled = {"false_negative": "-fillna(amount, 77)"}
    project.run("mine", objective=filled)
    ledger = project.table("ledger.csv").query("row in @empty and outcome == 'fraud'")
    assert {*ledger["payoff_if_ok"]} == {-77}
    project.run("mine", ["scoring"], objective=filled, scoring={"path": "payments.csv"})
    assert len(project.table("decisions.csv")) == len(table)


def test_a_policy_keeps_how_its_file_was_written(project, table):
    table["day"] = table["day"].dt.strftime("%d.%m.%Y")
    table["rate"] = [f"{row % 20},5%" for row in table.index]
    table["shop"] = table["shop"].replace({"food": "Épicerie", "fuel": "None"})
    table = table.rename(columns={"customer": "numéro"})
    table.to_csv(
        project.folder / "payments.csv", sep=";", decimal=",", index=False, encoding="cp1252"
    )
    data = {"id": "numéro", "encoding": "cp1252"}
    project.run("mine", data=data)
    new = table[:30].assign(day="03.04.2025", rate="12%", amount=12.345).drop(columns="status")
    new.to_csv(project.folder / "new.csv", index=False)
    project.run("mine", ["scoring"], data={"id": "numéro"}, scoring={"path": "new.csv"})
    policy, decided = load_policy(project.file("policy", "mine")), project.table("decisions.csv")
    clean = policy.decide(new.assign(day=pd.Timestamp("2025-04-03"), rate=0.12))
    assert decided["id"].tolist() == new["numéro"].astype(int).tolist()
    for other in (decided, policy.decide(pd.read_csv(project.folder / "new.csv"))):
        assert other["expected_payoff"].tolist() == pytest.approx(clean["expected_payoff"].tolist())
    with pytest.raises(InputError, match="'rate' held percentages"):
        policy.decide(new.assign(rate=12))


def noise(kind, seed):
    rng, rows = np.random.default_rng(seed), np.arange(400).repeat(3)
    table = pd.DataFrame(rng.normal(size=(400, 3)), columns=[*"abc"]).iloc[rows]
    is_fraud = (rng.random(400) < 0.5)[rows]
    if kind == "coarse copies":
        table = table.round().clip(-2, 2)
    if kind == "ids":
        table = (table + rng.normal(0, 0.01, table.shape)).assign(
            customer=rng.permutation(400)[rows]
        )
    if kind == "dates":
        days = rng.integers(360, size=1_200)
        table = pd.DataFrame(
            {"a": rng.normal(size=1_200), "day": pd.Timestamp("2025") + pd.to_timedelta(days, "D")}
        )
        is_fraud = rng.random(1_200) < rng.permutation([0.1, 0.8] * 6)[days // 30]
    return table.assign(status=np.where(is_fraud, "fraud", "ok")).sample(frac=1, random_state=seed)


@pytest.mark.filterwarnings("ignore:No proven gain", "ignore:The policy loses money")
@pytest.mark.parametrize("kind", ["copies", "coarse copies", "ids", "dates"])
def test_noise_gives_no_clear_gain_in_a_project(kind, project):
    options = {"objective": {"false_positive": -1, "false_negative": -1}}
    options |= {
        "search": {"models": "extra_trees"},
        "data": {"id": "customer"} if kind == "ids" else {"id": None},
    }
    for seed in range(3):
        noise(kind, seed).to_csv(project.folder / "payments.csv", index=False)
        project.run("mine", ["ingestion", "splitting", "search", "evaluation"], **options)
        summary = project.summary()
        assert (summary["test"]["gain_is_clear"], summary["test"]["repeats"]) == (False, 0)
        assert summary["validation"]["savings"] < 0.3  # A leak gives nearly 1.
    train, test, pairs = (
        pd.read_parquet(project.file(f"{name}.parquet", "mine"))
        for name in ("train_rows", "test_rows", "out_of_fold")
    )
    if kind == "dates":
        assert train["day"].max() < test["day"].min()
    elif kind != "coarse copies":
        key = "customer" if kind == "ids" else "a"
        assert {*train[key]}.isdisjoint(test[key])
        assert pairs.groupby(key)["out_of_fold.fold"].nunique().max() == 1


def test_a_project_and_python_make_the_same_policy_of_the_same_text(project, table):
    table["amount"] = table["amount"].map("${:,.2f}".format)
    table["day"] = table["day"].dt.strftime("%d/%m/%Y")
    table.to_csv(project.folder / "payments.csv", index=False)
    project.run("mine", data={"id": "customer"})
    train = table.loc[pd.read_parquet(project.file("train_rows.parquet", "mine")).index]
    costs = CostBenefitMatrix(false_positive=-5, false_negative="-amount")
    search = BayesSearchCV(
        scoring=costs, n_iter=1, cv=2, random_state=0, positive="fraud", id="customer"
    )
    search.fit(train, train["status"])
    assert search.policy_.decide(table).equals(
        load_policy(project.file("policy", "mine")).decide(table)
    )
