"""Deciding new rows, and what is kept from run to run."""

import json
import re
import shutil
import weakref

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from bottomline import InputError, evaluate, load_policy
from bottomline.data import reading
from bottomline.deploy.batch import BatchScorer
from bottomline.deploy.serving import Served

pytestmark = pytest.mark.slow


@pytest.fixture
def score(project, trained):
    def score(rows, **scoring):
        rows.to_csv(project.folder / "new.csv", index=False)
        project.run("mine", ["scoring"], scoring={"path": "new.csv", **scoring})
        figures = json.loads(project.file("monitoring.json", "mine").read_text())
        return project.table("decisions.csv"), figures

    return score


@pytest.mark.parametrize("options", [{}, {"budget": 30}, {"reasons": 2}])
def test_chunks_order_extra_columns_and_new_levels_change_nothing(
    options, project, score, new_payments, monkeypatch
):
    X = new_payments[0].reset_index(drop=True)
    X.loc[3, "shop"] = "never seen"
    wanted = load_policy(project.file("policy", "mine")).decide(X, **options)
    monkeypatch.setattr(reading, "CELLS_PER_CHUNK", 150)
    junk = ["03/04/2025"] * 100 + ["1,200"] * 100
    decided, figures = score(X[X.columns[::-1]].assign(note=junk), **options)
    pd.testing.assert_frame_equal(
        decided.set_index("row").rename_axis(None),
        wanted.assign(status="decided", policy=figures["policy"]),
        check_dtype=False,
    )
    assert figures["expected_payoff"] == pytest.approx(wanted["expected_payoff"].sum())
    assert figures["with_outcomes"] is None


def test_a_missing_column_or_many_bad_cells_are_named_and_the_last_decisions_stay(
    project, score, new_payments
):
    X = new_payments[0].reset_index(drop=True)
    before, _ = score(X)
    for rows, message in [
        (X.rename(columns={"risk": "risks"}), "needs the column 'risk'.* Did you mean 'risks'"),
        (X.assign(amount=[*X["amount"][:150], *["ask"] * 50]), "row 150 .* holds 'ask'"),
        (X.assign(amount=X["amount"][:150]), "'amount' is empty in row 150.* 50 of 200 rows"),
    ]:
        rows.to_csv(project.folder / "new.csv", index=False)
        done = project.kedro(
            "run", "--env=mine", "--pipelines=scoring", "--params=scoring.path=new.csv"
        )
        assert re.fullmatch(f"Error: .*{message}.*\n", done.stdout), done.stdout
    assert project.table("decisions.csv").equals(before)
    assert not [*project.folder.rglob(".draft*"), *project.folder.rglob(".run-*")]


@pytest.mark.parametrize("options", [{}, {"budget": 30}])
def test_every_row_gets_a_line_and_a_bad_one_stops_no_other(
    options, project, score, new_payments, monkeypatch, capsys
):
    X = new_payments[0].reset_index(drop=True)
    cells = X.astype({"amount": object, "risk": object})
    cells.loc[[3, 70, 199], "amount"], cells.loc[120, "risk"] = [None, "12%", "inf"], "high"
    lines = cells.to_csv(index=False).splitlines()
    lines[1 + 150] += ",extra"
    (project.folder / "new.csv").write_text("\n".join(lines))
    monkeypatch.setattr(reading, "CELLS_PER_CHUNK", 150)
    project.run("mine", ["scoring"], scoring={"path": "new.csv", **options})
    decided = project.table("decisions.csv").set_index("row").rename_axis(None)
    assert decided.pop("policy").notna().all()
    errors = {
        3: "error: amount is empty",
        70: "error: amount is in another unit",
        120: "error: risk is not a number",
        150: "error: the line has the wrong number of cells",
        199: "error: amount is infinite",
    }
    assert decided["status"].tolist() == [errors.get(row, "decided") for row in range(200)]
    assert decided.loc[[*errors]].drop(columns="status").isna().all(axis=None)
    wanted = load_policy(project.file("policy", "mine")).decide(X.drop([*errors]), **options)
    pd.testing.assert_frame_equal(decided.drop([*errors]).drop(columns="status"), wanted)
    assert "not decided (error: amount is empty): 1" in capsys.readouterr().out
    many = X.assign(amount=X["amount"][:100])
    assert score(many, max_errors=0.5)[1]["statuses"] == {"decided": 100, errors[3]: 100}


def test_a_row_that_the_filter_keeps_out_of_training_gets_no_decision(project, new_payments):
    data = {"filter": ["amount > 0", "status != 'disputed'"]}
    project.run("mine", data=data)
    X, y = (part.reset_index(drop=True) for part in new_payments)
    X.loc[:59, "amount"] *= -1
    X.to_csv(project.folder / "new.csv", index=False)
    project.run("mine", ["scoring"], data=data, scoring={"path": "new.csv"})
    decided, policy = project.table("decisions.csv"), load_policy(project.file("policy", "mine"))
    assert (
        decided["status"].tolist()
        == ["filtered out: does not meet amount > 0"] * 60 + ["decided"] * 140
    )
    assert decided["decision"].isna().tolist() == [True] * 60 + [False] * 140
    figures = json.loads(project.file("monitoring.json", "mine").read_text())
    assert figures["expected_payoff"] == pytest.approx(
        policy.decide(X[60:])["expected_payoff"].sum()
    )
    pd.testing.assert_frame_equal(
        policy.decide(X), decided.drop(columns=["row", "policy"]), check_dtype=False
    )
    assert evaluate(policy, X, y.map({0: "ok", 1: "fraud"})).ledger.index.tolist() == [
        *range(60, 200)
    ]
    served = Served(policy).predict(X).to_dict("records")
    assert json.loads(json.dumps(served, allow_nan=False))[0]["decision"] is None
    project.run("mine", ["scoring"], data=data, scoring={"path": "new.csv", "filter": "[]"})
    assert {*project.table("decisions.csv")["status"]} == {"decided"}


def test_ids_come_out_as_they_went_in(project, new_payments):
    table = pd.read_csv(project.folder / "payments.csv")
    table.assign(key=table.index).to_csv(project.folder / "payments.csv", index=False)
    project.run("mine", data={"id": "key"})

    def ids(name):
        project.run("mine", ["scoring"], data={"id": "key"}, scoring={"path": name})
        file = project.file("decisions.csv", "mine")
        return pd.read_csv(file, dtype=str, keep_default_na=False)["id"].tolist()

    X, large = new_payments[0][:6], [2**60 + 1, 2**60 + 2, None, 2**60 + 3, 4, -5]
    rows = pa.Table.from_pandas(X, preserve_index=False).append_column("key", [pa.array(large)])
    pyarrow.parquet.write_table(rows.replace_schema_metadata(), project.folder / "new.parquet")
    assert ids("new.parquet") == [str(one or "") for one in large]
    typed = ["+447700900123", "007", "NA", "ab1", "AB1", "1.50"]
    X.assign(KEY=typed).to_csv(project.folder / "new.csv", index=False)
    assert ids("new.csv") == typed
    X.assign(keys=typed).to_csv(project.folder / "new.csv", index=False)
    with pytest.raises(InputError, match=r"`data.id` needs the column 'key'.* mean 'keys'"):
        ids("new.csv")


def test_a_column_with_another_meaning_fails_the_file_whatever_its_chunks(
    project, score, new_payments, monkeypatch
):
    X = new_payments[0].reset_index(drop=True)
    monkeypatch.setattr(reading, "CELLS_PER_CHUNK", 100)
    before, _ = score(X.assign(shop=X["shop"].mask(X.index < 60, "toys")))
    with pytest.raises(InputError, match=r"'shop', .* are new.* `data.confirmed`"):
        score(X.assign(shop="toys"))
    assert project.table("decisions.csv").equals(before)
    project.run("mine", ["scoring"], data={"confirmed": "shop"}, scoring={"path": "new.csv"})


def test_training_rows_are_said_to_be_such_and_earn_nothing(project, score, capsys):
    _, figures = score(pd.read_csv(project.folder / "payments.csv"))
    assert (figures["training_rows"], figures["with_outcomes"]["rows"]) == (300, 300)
    assert figures["with_outcomes"]["payoff"] == pytest.approx(project.summary()["test"]["payoff"])
    assert "300 are training rows" in capsys.readouterr().out


def test_drift_and_the_shift_in_actions_are_told_and_chance_is_not(score, new_payments, capsys):
    X = new_payments[0]
    for rows in (X, X[:20]):
        assert not any(one["drifted"] for one in score(rows)[1]["drift"])
    decided, figures = score(X.assign(risk=X["risk"] + 1.5, shop="games"))
    assert {one["column"] for one in figures["drift"] if one["drifted"]} == {"risk", "shop"}
    flagged = figures["actions"][1]
    assert (
        flagged["share"]
        == (decided["decision"] == "fraud").mean()
        > flagged["training_share"] + 0.2
    )
    assert "drifted since the policy was fitted: 'shop', 'risk'." in capsys.readouterr().out


def test_rows_with_outcomes_give_realised_beside_expected_money(score, new_payments):
    X, y = new_payments
    status = y.map({0: "OK", 1: "Fraud"}).where(np.arange(200) < 150)
    decided, figures = score(X.assign(status=status))
    flagged, fraud = (decided["decision"] == "fraud").to_numpy(), y.to_numpy() == 1
    paid = np.where(flagged, -5 * ~fraud, -X["amount"] * fraud)
    known = {
        "rows": 150,
        "payoff": paid[:150].sum(),
        "expected_payoff": decided["expected_payoff"][:150].sum(),
    }
    assert figures["with_outcomes"] == pytest.approx(known)


@pytest.mark.filterwarnings("ignore:Accessing the")
def test_an_outcome_that_is_pending_stops_no_decision(score, new_payments):
    decided, figures = score(new_payments[0].assign(status=["pending", "ok"] * 100))
    assert (len(decided), figures["with_outcomes"]["rows"]) == (200, 100)
    with pytest.warns(UserWarning, match="'status' holds 'chargeback'"):
        again, figures = score(new_payments[0].assign(status=["chargeback", "ok"] * 100))
    assert again.equals(decided)
    assert figures["with_outcomes"] is None  # It would be the money of the honest rows alone.


def test_a_user_s_text_does_not_run_in_a_spreadsheet(project, new_payments):
    table = pd.read_csv(project.folder / "payments.csv").rename(columns={"risk": "=risk"})
    table.assign(key="=1+1").to_csv(project.folder / "payments.csv", index=False)
    project.run("mine", data={"id": "key"})
    project.run(
        "mine", ["scoring"], data={"id": "key"}, scoring={"path": "payments.csv", "reasons": 1}
    )
    decided = project.table("decisions.csv")
    assert {*decided["id"]} == {"'=1+1"}
    assert decided["reason_1"].str.startswith("'=risk is").any()
    assert not decided["reason_1"].str.startswith("=").any()


@pytest.mark.filterwarnings("ignore:Accessing the")  # Kedro's, which `warns` raises again.
def test_no_run_destroys_an_earlier_one_s_policy_or_report_and_scoring_names_its_policy(
    project, score, new_payments
):
    X, (first, figures) = new_payments[0], score(new_payments[0])
    page = project.file("report.html", "mine").read_text()
    kept = project.folder / "data/09_history/mine" / figures["policy"]
    assert figures["policy"] == project.summary()["policy"]["name"]
    project.run("mine", objective={"false_positive": -30})
    assert (
        (kept / "report.html").read_text()
        == page
        != project.file("report.html", "mine").read_text()
    )
    project.command("promote", "--force")
    with pytest.warns(
        UserWarning, match="keeps its own payoffs.* -30 for `objective.false_positive`"
    ):
        assert score(X)[1]["policy"] > kept.name
    score(X, policy=str(kept / "policy"))
    assert project.table("shadow_decisions.csv").equals(first)
    shadow = json.loads(project.file("shadow_monitoring.json", "mine").read_text())
    assert shadow["scored_before"] is None  # Monitoring would not confuse it with a live run.


def test_scoring_holds_only_a_few_chunks_at_a_time(project, trained, monkeypatch):
    made, alive, chunks = [], [], BatchScorer.chunks

    def counting(scorer):
        for chunk in chunks(scorer):
            made.append(weakref.ref(chunk.lines))
            alive.append(sum(one() is not None for one in made))
            yield chunk

    monkeypatch.setattr(BatchScorer, "chunks", counting)
    monkeypatch.setattr(reading, "CELLS_PER_CHUNK", 150)
    project.run("mine", ["scoring"], scoring={"path": "payments.csv"})
    assert project.table("decisions.csv")["row"].tolist() == [*range(600)]
    assert max(alive) <= 4 < 15 < len(made)


def test_a_project_s_own_class_is_never_unpickled_and_no_other_is_trusted(project, new_payments):
    (project.folder / "own_costs.py").write_text(
        "from bottomline import CostBenefitMatrix\nclass Mine(CostBenefitMatrix):\n    pass\n"
    )
    own = {"type": "own_costs.Mine", "false_positive": -5, "false_negative": "-amount"}
    project.run("mine", objective=own)
    shutil.copytree(project.file("policy", "mine"), project.folder / "theirs")
    next(project.file("policy", "mine").glob("*.pickle")).unlink()
    project.run("mine", ["scoring"], objective=own, scoring={"path": "payments.csv"})
    assert len(project.table("decisions.csv")) == 600
    with pytest.raises(InputError, match=r"made with 'own_costs\.Mine'"):
        project.run("mine", ["scoring"], scoring={"path": "payments.csv", "policy": "theirs"})


def test_a_policy_from_python_can_score_too(project, score, tune, payments):
    X, y = payments
    policy = tune(n_iter=1).fit(X, y).policy_
    policy.save(project.folder / "from_python")
    decided, figures = score(X, policy="from_python")
    assert decided["decision"].tolist() == policy.predict(X).tolist()
    assert (figures["policy"], figures["training_rows"]) == ("from_python", 600)
    assert {one["column"] for one in figures["drift"] if not one["drifted"]} == {*X}
