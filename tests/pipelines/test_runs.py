import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from kedro.io import DatasetError
from sklearn.model_selection import train_test_split

from bottomline import InputError, load_policy

pytestmark = pytest.mark.slow

CONF = Path(__file__).parents[2] / "conf"
PIPELINES = ["ingestion", "splitting", "search", "evaluation", "reporting"]
QUICK = {"n_iter": 1, "cv": 2, "n_jobs": 1}


def test_the_bank_task_from_the_command_line(project):
    done = project.kedro("run", "--params", "search.n_iter=3")
    assert done.returncode == 0, done.stdout
    test, ledger = project.summary("base")["test"], project.table("ledger.csv", "base")

    bank = pd.read_csv(project.folder / "data/01_raw/bank-full.csv.gz", sep=";").query(
        "balance > 0"
    )
    _, rows = train_test_split(
        bank, train_size=int(0.6 * len(bank)), stratify=bank["y"], random_state=0
    )
    rows = rows.sort_index()
    policy = load_policy(project.file("policy", "base"))
    called = policy.predict(rows) == "yes"
    missed = np.maximum(1, 0.25 * 0.02463333 * rows["balance"]) * (rows["y"] == "yes")
    cost = np.where(called, 1, missed).sum()

    assert ledger["row"].tolist() == rows.index.tolist()
    assert (ledger["decision"] == "yes").tolist() == called.tolist()
    assert test["payoff"] == pytest.approx(-cost) == ledger["payoff"].sum()
    assert test["savings"] == pytest.approx(1 - cost / min(len(rows), missed.sum()))
    assert test["savings"] >= 0.48
    assert "duration" not in policy.prepare(rows)
    assert project.table("trials.csv", "base")["param_model"].nunique() == 3
    ending = "\n".join(done.stdout.splitlines()[-10:])
    assert f"savings of {test['savings']:.1%}" in ending
    assert "data/08_reporting/base/report.html" in ending


@pytest.mark.filterwarnings("ignore:No proven gain")  # One trial is too few to prove it.
def test_the_other_environments_keep_their_own_results(project, capsys):
    project.run("cancer", search=QUICK | {"n_iter": 3})
    cancer = project.summary("cancer")
    capsys.readouterr()
    project.run("fraud", search=QUICK | {"models": ["lightgbm"]})
    assert project.summary("cancer") == cancer

    assert (cancer["test"]["rows"], cancer["test"]["payoff"]) == (143, None)
    assert cancer["test"]["metrics"]["roc_auc"] > 0.95
    assert {"f1_loss", "param_gamma"} < {*project.table("trials.csv", "cancer")}
    fraud = project.summary("fraud")
    assert fraud["test"]["savings"] > 0
    assert "synthetic" in capsys.readouterr().out
    for name in ("report.html", "summary.json", "ledger.csv"):
        assert "synthetic" in project.file(name, "fraud").read_text()


@pytest.mark.parametrize("env", ["cancer", "fraud", "review"])
def test_an_environment_inherits_nothing(project, env):
    with project.session(env) as session:
        loaded = session.load_context().config_loader["parameters"]["bottomline"]
    assert loaded == yaml.safe_load((CONF / env / "parameters.yml").read_text())


def test_a_new_table_is_never_priced_or_split_as_the_bank_s_is(project):
    data = {"path": "payments.csv", "target": "status", "positive": "fraud"}
    project.configure("mine", data=data)
    with pytest.raises(InputError, match="`objective` is missing"):
        project.run("mine")
    project.configure("mine", data=data, objective={"type": "lead_scoring", "true_positives": 3})
    project.run("mine", search=QUICK)
    assert project.summary()["test"]["rows"] == 150


def test_an_environment_without_a_table_adjusts_base(project):
    project.configure("quick", search={"n_iter": 2})
    with project.session("quick") as session:
        loaded = session.load_context().config_loader["parameters"]["bottomline"]
    base = yaml.safe_load((CONF / "base/parameters.yml").read_text())
    assert loaded == base | {"search": {"n_iter": 2}}


def test_the_pipelines_one_by_one_equal_one_run(project, trained):
    whole = project.summary()
    for folder in project.folder.glob("data/*/mine"):
        folder.rename(folder.with_name("earlier"))
    with pytest.raises(DatasetError, match="Run the pipelines that come before"):
        project.run("mine", ["search"])
    for name in PIPELINES:
        project.run("mine", [name])
    again = project.summary()
    for summary in (whole, again):  # The name is a time, and the search is timed.
        search = summary["search"]
        summary["policy"]["name"] = summary["policy_numbers"] = None
        for timed in (search, *search["learners"], *search["progress"]):
            del timed["seconds"]
    assert again == whole
    assert project.file("report.html", "mine").exists()


def test_a_changed_fee_changes_the_decisions_and_the_record(project, trained):
    before = project.summary()
    assert (
        project.kedro("run", "--env=mine", "--params=objective.false_positive=-30").returncode == 0
    )
    after = project.summary()
    assert after["test"]["flagged"] < before["test"]["flagged"]
    assert after["configuration"]["objective"] == before["configuration"]["objective"] | {
        "false_positive": -30
    }


def test_params_change_one_key_or_the_whole_type(project):
    project.configure("local", seed=1)
    with project.session(search={"cv": 2}, objective={"type": "lead_scoring"}) as session:
        loaded = session.load_context().config_loader["parameters"]
    assert loaded["search"] == {"n_iter": 32, "cv": 2}
    assert loaded["objective"] == {"type": "lead_scoring"}


def test_test_rows_choose_nothing(project):
    def made():
        saved = json.loads(project.file("policy/policy.json", "mine").read_text())
        return saved | {"checksum": None, "record": None}

    project.run("mine", search={"n_iter": 3})
    policy = made()
    table = pd.read_csv(project.folder / "payments.csv", dtype=object)
    test_rows = project.table("ledger.csv")["row"]
    table.loc[test_rows, ["risk", "amount", "shop"]] = [9.0, 9999.0, "new"]
    table.to_csv(project.folder / "payments.csv", index=False)
    project.run("mine", search={"n_iter": 3})
    assert made() == policy
    assert "No proven gain" in project.file("report.html", "mine").read_text()


def test_stale_results_are_never_mixed_with_new_ones(project, trained):
    with pytest.raises(InputError, match=r"`objective.false_positive` is -1, but .* with -5"):
        project.run("mine", ["evaluation"], objective={"false_positive": -1})
    with pytest.raises(InputError, match="from the ingestion pipeline"):
        project.run("mine", ["search"], data={"filter": "amount > 9"})
    project.run("mine", ["splitting"], seed=1)
    with pytest.raises(InputError, match="may have been trained on these test rows"):
        project.run("mine", ["evaluation"])
    project.run("mine", ["search"])
    with pytest.raises(InputError, match="earlier search"):
        project.run("mine", ["reporting"])


def test_a_class_of_the_user_s_own_by_dotted_path(project):
    (project.folder / "my_costs.py").write_text(
        "from bottomline import BinaryClassificationObjective\n"
        "class Lost(BinaryClassificationObjective):\n"
        "    greater_is_better = False\n"
        "    def __init__(self, fee):\n"
        "        self.fee = fee\n"
        "    def objective_function(self, y_true, y_predicted, X):\n"
        "        return X['amount'][y_true & ~y_predicted].sum() + self.fee * y_predicted.sum()\n"
    )
    project.run("mine", objective={"type": "my_costs.Lost", "fee": 3})
    ledger, test = project.table("ledger.csv"), project.summary()["test"]
    amount = pd.read_csv(project.folder / "payments.csv")["amount"][ledger["row"]].to_numpy()
    flagged, fraud = ledger["decision"] == "fraud", ledger["outcome"] == "fraud"
    assert test["score"] == pytest.approx(amount[fraud & ~flagged].sum() + 3 * flagged.sum())
    assert test["baselines"]["always_fraud"]["score"] == 3 * len(ledger)
    assert test["payoff"] is None
    code = project.folder / "my_costs.py"
    code.write_text(code.read_text().replace("= fee", "= 2 * fee"))
    with pytest.raises(InputError, match=r"my_costs\.Lost has changed"):
        project.run("mine", ["evaluation"], objective={"type": "my_costs.Lost", "fee": 3})


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"serch": {"n_iter": 1}}, "no parameter `serch`. Did you mean 'search'"),
        ({"limits": {"max_share": 0.1}}, "no parameter `limits`. Did you mean 'search.limits'"),
        ({"model": {"path": "model.joblib"}}, "runs code.* add `trust: true`"),
        ({"model": {"path": "none.joblib", "trust": True}}, "no file .*none.joblib"),
        ({"model": {"path": "payments.csv", "trust": True}}, "payments.csv cannot be opened"),
        ({"model": {"path": "a", "score": "risk"}}, "either a `score` or a `path`"),
        ({"model": {"score": "risks"}}, "`model.score` needs .* Did you mean 'risk'"),
        ({"search": {"n_itr": 1}}, "no parameter `search.n_itr`. Did you mean 'n_iter'"),
        ({"search": {"n_iter": "many"}}, "`search.n_iter` is 'many'"),
        ({"search": {"models": ["xgbost"]}}, "Did you mean 'xgboost'"),
        ({"search": {"spaces": {"lightgbm": {"max_dept": 3}}}}, "Did you mean 'max_depth'"),
        ({"search": {"spaces": {"xgboost": {"gamma": {"uniform": [1]}}}}}, "needs 2 numbers"),
        ({"split": {"test_size": 25}}, "`split.test_size` is 25"),
        ({"split": None}, "`split` is None"),
        ({"seed": "x"}, "`seed` is 'x'"),
        ({"objective": {"false_negativ": 1}}, "Did you mean 'false_negative'"),
        ({"objective": {"false_negative": "amount.sum()"}}, "may hold only"),
        ({"objective": {"false_negative": "-amont"}}, "Did you mean 'amount'"),
        ({"objective": {"false_negative": "-noise"}}, "'noise' is empty in row"),
        ({"data": {"example": "breast_cancer"}}, "either a `path` or an `example`"),
        ({"data": {"positive": "frod"}}, "the labels are 'fraud', 'ok'"),
        ({"data": {"ignore": ["nois"]}}, "Did you mean 'noise'"),
        ({"data": {"filter": "amount < 0"}}, "No row passes"),
        ({"data": {"weight": "risk"}}, "A weight must be a number, zero or more"),
        ({"data": {"weight": "noise"}}, "'noise' is empty in row"),
        ({"data": {"known_after": "amont"}}, "`data.known_after` needs"),
        ({"data": {"baseline": "amont > 5"}}, "Did you mean 'amount'"),
        ({"search": {"limits": {"max_share": {"review": 0.1}}}}, "no action"),
        ({"scoring": {"budget": {"review": 5}}}, "The budget names 'review'"),
        ({"scoring": {"pth": "new.csv"}}, "Did you mean 'path'"),
    ],
)
def test_bad_parameters_stop_the_run_before_anything_is_written(project, params, message):
    with pytest.raises(InputError, match=message):
        project.run("mine", **params)
    assert not list(project.folder.glob("data/*/mine"))


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--params=serch.n_iter=1", "There is no parameter `serch`"),
        ("--params=data.target=statuss", "Did you mean 'status'"),
        ("--params=objective.false_negative=-noise", "Column 'noise' is empty in row"),
        ("--from-nodes=serch", "does not contain nodes named ['serch']"),
        ("--env=nowhere", "conf/nowhere"),
        ("--pipelines=serch", "Did you mean 'search'"),
    ],
)
def test_the_terminal_shows_one_line_and_no_traceback(project, argument, message):
    done = project.kedro("run", "--env=mine", argument)
    assert done.returncode == 1
    (line,) = done.stdout.splitlines()
    assert message in line


def test_a_run_goes_on_from_its_journal_unless_a_price_has_changed(project):
    def run(**params):
        project.run("mine", PIPELINES[:3], **params)
        return project.table("trials.csv").sort_values("trial")["time"].tolist()

    first, extended = run(), run(search={"n_iter": 2})
    assert (extended[:1], len(extended)) == (first, 2)
    assert run(objective={"false_positive": -6}) != first
    assert len(list(project.file("journal", "mine").iterdir())) == 2


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:No proven gain")
def test_the_cluster_environment_gives_what_one_machine_does(project, cluster):
    quick, fewer = {"n_iter": 2, "cv": 2}, {"filter": "balance > 3000"}
    project.run("cluster", data=fewer, search=quick | {"scheduler": cluster.scheduler.address})
    project.run(data=fewer, search=quick | {"n_jobs": 1})
    assert project.summary("cluster")["test"] == project.summary("base")["test"]
    assert any(event["action"] == "scatter" for _, event in cluster.get_events("all"))
