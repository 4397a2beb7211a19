"""Training never changes what is in use. Only a promotion does, and only after its check."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from bottomline import load_policy

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:No proven gain|The policy loses money|Accessing the"),
]

STORED = Path(__file__).parents[1] / "stored"
BLIND = {"ignore": ["risk", "shop", "amount"]}
LOG_LOSS = {"type": "metric", "metric": "neg_log_loss"}


def newest(project):
    return project.registry().version().name


def live_name(project):
    return project.registry().live().name


def paid(decisions, rows, fee=5):
    flagged, fraud = np.asarray(decisions) == "fraud", (rows["status"] == "fraud").to_numpy()
    return np.where(flagged, -fee * ~fraud, -rows["amount"] * fraud)


def test_no_run_changes_the_live_policy_and_scoring_says_that_one_is_waiting(
    live, new_payments, capsys
):
    X, name = new_payments[0], live_name(live)
    before = live.decided(X)
    live.run("mine", data=BLIND)
    live.run("mine", ["repricing"], data=BLIND, objective={"false_positive": -0.001})
    assert live.decided(X).equals(before)
    assert "is waiting. It fails the promotion check" in capsys.readouterr().out
    live.run("mine", search={"n_iter": 2})
    assert live.decided(X).equals(before)
    assert (
        "policy 4, is waiting. To use it, run `bottomline promote 4 --env mine`"
        in capsys.readouterr().out
    )
    assert live.live_policy().metadata.name == name


def test_scoring_says_that_it_adopts_a_candidate_only_once(trained, new_payments, capsys):
    trained.decided(new_payments[0])
    assert "scoring adopted policy 1" in capsys.readouterr().out
    trained.decided(new_payments[0])
    assert "adopted" not in capsys.readouterr().out


def test_a_run_suggests_promoting_only_if_that_would_work(trained, capsys):
    trained.run("mine", ["repricing"], search={"n_jobs": 2})
    printed = capsys.readouterr().out
    assert "Policy 2 passes" in printed
    assert "run `bottomline promote --env mine`" in printed
    trained.run("mine", ["repricing"], split={"refit": True})
    printed = capsys.readouterr().out
    assert ("`split.refit`" in printed, "bottomline promote" in printed) == (True, False)
    assert "`split.refit`" in trained.command("promote").output
    assert trained.command("promote", "2").output == "Policy 2 is now live.\n"
    forced = trained.command("promote", "3", "--force").output
    assert "Policy 3 is now live, in place of policy 2." in forced
    assert trained.command("rollback").output == "Policy 2 is live again, in place of policy 3.\n"
    listed = trained.command("policies").output.splitlines()
    assert f"{trained.summary()['test']['gain']:,.2f}" in listed[3]


def test_both_policies_are_valued_by_the_new_payoffs_on_rows_that_neither_has_seen(live):
    table = pd.read_csv(live.folder / "payments.csv")
    unseen_by_live = {*live.table("ledger.csv")["row"]}
    live.run("mine", seed=1, objective={"false_positive": -9})
    ledger, promotion = live.table("ledger.csv"), live.summary()["promotion"]
    rows = table.loc[sorted(unseen_by_live & {*ledger["row"]})]
    old = live.live_policy().predict(rows)
    new = load_policy(live.file("policy", "mine")).predict(rows)

    found = promotion["comparison"]
    assert ledger.dropna(subset="decision_live")["row"].tolist() == rows.index.tolist()
    assert found["live"] == pytest.approx(paid(old, rows, 9).sum()) == ledger["payoff_live"].sum()
    assert found["gain"] == pytest.approx((paid(new, rows, 9) - paid(old, rows, 9)).sum())
    assert found["gain_interval"][0] < found["gain"] < found["gain_interval"][1]
    changed = pd.Series([*zip(old, new, strict=True)])[old != new].value_counts().to_dict()
    assert {(one["live"], one["candidate"]): one["rows"] for one in found["changes"]} == changed
    assert sum(one["gain"] for one in found["changes"]) == pytest.approx(found["gain"])
    assert "The decisions that would change" in live.file("report.html", "mine").read_text()
    assert "`objective.false_positive` changes from -5 to -9" in live.command("promote").output


@pytest.mark.parametrize(
    ("params", "reason"),
    [
        ({"data": BLIND}, "No proven gain"),
        ({"data": {"ignore": "risk"}}, "clearly worse than the live policy"),
        ({"split": {"test_size": 0.25}, "data": {"path": "trained_on.csv"}}, "None of the 75"),
        (
            {
                "objective": {
                    "type": "payoff_table",
                    "table": {"pay": {"fraud": "-amount"}, "stop": {"ok": -5}},
                }
            },
            "Its actions are 'ok', 'fraud', and not",
        ),
        ({"data": {"path": "no_noise.csv"}}, "cannot be compared.* 'noise'"),
        (
            {"data": {"test_path": "riskier.csv"}, "search": {"limits": {"max_share": 0.3}}},
            "violates the constraint that at most 30%",
        ),
    ],
)
def test_promote_refuses_with_the_reason_unless_it_is_forced(params, reason, live, new_payments):
    table, name = pd.read_csv(live.folder / "payments.csv"), live_name(live)
    table.drop(live.table("ledger.csv")["row"]).to_csv(live.folder / "trained_on.csv", index=False)
    table.drop(columns="noise").to_csv(live.folder / "no_noise.csv", index=False)
    riskier = new_payments[0].assign(status=new_payments[1].map({0: "ok", 1: "fraud"}))
    riskier.query("risk > -0.3").to_csv(live.folder / "riskier.csv", index=False)
    live.run("mine", **params)
    refused = live.command("promote")
    assert (refused.exit_code, live_name(live)) == (1, name)
    assert pd.Series([refused.output]).str.contains(reason).all(), refused.output


def test_a_candidate_that_never_met_the_live_policy_is_tested_again_first(trained):
    first = newest(trained)
    trained.run("mine", search={"n_iter": 2})
    assert trained.command("promote", first).exit_code == 0
    assert "went live after it was tested" in trained.command("promote").output
    folder = Path(trained.registry().version().policy_folder.path)
    before = {file: file.stat().st_mtime_ns for file in folder.iterdir()}
    trained.run("mine", ["evaluation", "reporting"])
    assert trained.command("promote", "--params=search.n_iter=2").exit_code == 0
    assert {file: file.stat().st_mtime_ns for file in folder.iterdir()} == before
    assert "already live" in trained.command("promote").output
    assert len(trained.registry().versions()) == len(trained.registry().log()) == 2


def test_an_objective_without_payoffs_is_compared_by_its_score(project):
    project.run("mine", objective=LOG_LOSS, data=BLIND)
    assert "No proven gain over deciding without a model" in project.command("promote").output
    project.run("mine", objective=LOG_LOSS)
    assert project.command("promote", newest(project)).exit_code == 0
    project.run("mine", objective=LOG_LOSS, data={"ignore": "risk"})
    assert "clearly worse" in project.command("promote").output
    rows = pd.read_csv(project.folder / "payments.csv").loc[project.table("ledger.csv")["row"]]
    found = project.summary()["promotion"]["comparison"]
    old = project.live_policy().predict_proba(rows)
    assert found["live"] == pytest.approx(-log_loss(rows["status"], old))
    assert found["gain"] == pytest.approx(project.summary()["test"]["score"] - found["live"])


def test_a_command_says_what_is_wrong(trained, tmp_path_factory):
    assert "no policy '7'" in trained.command("promote", "7").output
    assert "no policy yet" in trained.command("policies", env=None).output
    assert "conf/mien" in trained.command("policies", env="mien").output
    next(Path(trained.registry().version().policy_folder.path).glob("model-*")).unlink()
    assert "is damaged" in trained.command("promote", "--force").output
    assert trained.registry().live() is None
    trained.folder = tmp_path_factory.mktemp("elsewhere")
    assert "in no Kedro project" in trained.command("rollback").output


def test_a_live_policy_keeps_the_parameters_of_a_user_s_own_class(project, new_payments):
    (project.folder / "fees.py").write_text(
        "from bottomline import CostBenefitMatrix\nclass Mine(CostBenefitMatrix):\n    pass\n"
    )
    own = {"type": "fees.Mine", "false_positive": -5, "false_negative": "-amount"}
    project.run("mine", objective=own)
    before = project.decided(new_payments[0], objective=own)
    project.run("mine", ["repricing"], objective=own | {"false_positive": -50})
    with pytest.warns(UserWarning, match="keeps its own payoffs"):
        after = project.decided(new_payments[0], objective=own | {"false_positive": -50})
    assert after.equals(before)


def test_the_released_policy_of_release_0_1_is_live_and_can_be_compared_with(project):
    shutil.copytree(STORED / "project_1", project.folder, dirs_exist_ok=True)
    table = pd.read_csv(project.folder / "data/01_raw/payments.csv")
    trained_on = pd.read_parquet(project.file("train_rows.parquet", "base")).index
    old, gain = project.live_policy("base"), project.summary("base")["test"]["gain"]

    project.run(seed=1)
    listed = project.command("policies", env=None).output.splitlines()
    assert listed[1].split()[:3] == ["1", old.metadata.name, f"{gain:,.2f}"]
    assert listed[1].endswith("  live")
    assert project.decided(table, "base")["decision"].tolist() == old.predict(table).tolist()
    ledger = project.table("ledger.csv", "base")
    assert {*ledger.dropna(subset="decision_live")["row"]} == {*ledger["row"]} - {*trained_on}
    assert project.command("promote", "--params=seed=1", env=None).exit_code == 0
    assert project.command("rollback", env=None).exit_code == 0
    assert project.live_policy("base").decide(table).equals(old.decide(table))


def test_a_project_of_release_0_1_whose_test_rows_had_repeats_is_repriced(project):
    shutil.copytree(STORED / "project_1_with_repeats", project.folder, dirs_exist_ok=True)
    (file,) = project.folder.glob("data/09_history/base/*/summary.json")
    test = json.loads(file.read_text())["test"]
    assert test["without_repeats"]
    assert f"{test['gain']:,.2f}" in project.command("policies", env=None).output
    project.run(pipelines=["repricing"])
    assert project.summary("base")["promotion"]["comparison"]["changed_share"] == 0


def test_a_refit_learns_from_the_newest_rows_and_the_figures_do_not(project, months):
    table = pd.read_csv(project.folder / "payments.csv").assign(shop="old")
    is_new = (table.index > 2400) & (table.index % 4 == 0)
    table.loc[is_new, ["shop", "status"]] = ["new", "fraud"]
    table.loc[table.index % 7 == 1, "shop"] = "other"
    table.to_csv(project.folder / "payments.csv", index=False)
    project.run("mine", split={"refit": False, "gap": 1})
    figures, tested = project.summary()["test"], project.summary()["policy"]["name"]
    assert project.summary()["refit"] is None
    project.run("mine", split={"gap": 1})
    assert project.summary()["test"] == figures
    assert "is refitted on all 3,000 rows" in project.file("report.html", "mine").read_text()

    later, registry = months(2, 15).assign(shop="new", risk=-1.0), project.registry()
    old, new = (registry.open_policy(registry.version(one).policy_folder) for one in (tested, None))
    assert (
        old.decide(later)["probability"].max() < 0.2 < 0.6 < new.decide(later)["probability"].min()
    )

    project.run("mine", ["repricing"], split={"gap": 1}, objective={"false_positive": -50})
    repriced = registry.open_policy(registry.version().policy_folder)
    assert repriced.objective.false_positive == -50
    assert np.array_equal(repriced.predict_proba(later), new.predict_proba(later))


def test_a_refit_does_not_count_a_rise_in_the_rate_twice(project):
    rng = np.random.default_rng(0)
    days = np.sort(rng.uniform(0, 305, 15_000))
    table = pd.DataFrame({"at": pd.Timestamp("2025") + pd.to_timedelta(days, "D").round("s")})
    table = table.assign(shop=rng.choice([*"abcdefgh"], len(days)), risk=rng.normal(size=len(days)))
    chance = 1 / (1 + np.exp(3 - table["risk"] - 1.5 * (days > 221)))
    table["fraud"] = 1 * (rng.random(len(days)) < chance)
    table[days < 303].to_csv(project.folder / "rise.csv", index=False)
    project.configure(
        "rise",
        data={"path": "rise.csv", "target": "fraud", "time": "at", "entities": ["shop"]},
        split={"gap": 1},
        objective={"type": "cost_benefit", "false_positive": -1, "false_negative": -5},
        search={"n_iter": 1, "n_jobs": 1, "models": ["lightgbm"]},
    )
    project.run("rise")
    project.command("promote", "--force", env="rise")
    decided = project.decided(table[days >= 303], "rise")
    assert decided["probability"].mean() == pytest.approx(chance[days >= 303].mean(), rel=0.2)


def test_repricing_a_refitted_policy_trains_nothing(project, months, monkeypatch):
    project.run_once("months")
    monkeypatch.delattr("bottomline.search.training.Trainer.refit")
    project.run("mine", ["repricing"], objective={"false_positive": -50})
    assert len(project.registry().versions()) == 2


def test_a_refitted_live_policy_is_compared_on_later_rows_with_a_candidate_as_recent(
    project, months
):
    pd.concat([months(1, 6000), months(2, weight=-2.0)]).to_csv(
        project.folder / "payments.csv", index=False
    )
    project.run("mine")
    project.command("promote", "--force")
    project.run("mine", seed=1)
    assert "None of the" in project.command("promote").output
    with (project.folder / "payments.csv").open("a") as file:
        months(3, 600, weight=-2.0).to_csv(file, header=False, index=False)
    project.run("mine")
    found = project.summary()["promotion"]["comparison"]
    assert (found["rows"], found["refitted_rows"]) == (600, 7500)
    assert found["gain_interval"][1] > 0
    assert project.table("ledger.csv")["payoff"][-600:].sum() < found["candidate"]


def test_a_user_s_score_is_calibrated_again_on_all_rows(project, months):
    project.run("mine", model={"score": "risk"})
    stored = project.registry().open_policy(project.registry().version().policy_folder)
    table = pd.read_csv(project.folder / "payments.csv")
    rate = (table["status"] == "fraud").mean()
    assert stored.decide(table)["probability"].mean() == pytest.approx(rate, abs=0.002)
    assert stored.metadata.checksum.rows == 3000
