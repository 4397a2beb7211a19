"""A lender's project: from the search to an alternative, its promotion, and coded reasons."""

from functools import partial
from hashlib import sha256

import pandas as pd
import pytest

from bottomline import InputError
from bottomline.data.examples import EXAMPLES, synthetic_credit
from bottomline.pipelines.config import ConfigLoader

pytestmark = pytest.mark.slow
QUICK = {"n_iter": 1, "cv": 2, "n_jobs": 1, "models": ["lightgbm"]}
FAIRER = "without_weekly_hours_years_of_credit"


def test_the_example_from_a_refused_candidate_to_coded_reasons(project):
    project.run("credit", search=QUICK)
    summary = project.summary("credit")
    assert summary["test"]["today"]["gain_is_clear"]
    assert [one["violations"] for one in summary["test"]["monotone"]] == [0] * 4
    assert FAIRER in [one["name"] for one in summary["alternatives"]["lines"]]
    refused = project.command("promote", "--min-impact-ratio=0.88", env="credit")
    assert (refused.exit_code, "below the minimum of 0.88" in refused.output) == (1, True)

    fairness = {"candidate": FAIRER, "min_impact_ratio": 0.88}
    with pytest.raises(InputError, match=r"`fairness\.candidate` is"):
        project.run("credit", ["evaluation"], search=QUICK, fairness=fairness)
    project.run("credit", search=QUICK, fairness=fairness, split={"refit": True})
    name = project.registry("credit").version().name
    assert project.command("promote", name, "--min-impact-ratio=0.88", env="credit").exit_code == 0
    policy, card = project.live_policy("credit"), project.file("model_card.html", "credit")
    assert policy.metadata.monotone == {"delinquencies": 1, "utilization": 1, "income": -1}
    digest = sha256((project.file("released", "credit") / "policy.json").read_bytes()).hexdigest()
    assert digest in card.read_text("utf-8")
    assert "A second search, for this alternative, ran" in card.read_text("utf-8")
    assert "Consumer credit risk" in card.read_text("utf-8")
    assert project.registry("credit").live().model_card.read_bytes() == card.read_bytes()

    new = synthetic_credit(3000, seed=1).drop(columns=["sex", "age", "weekly_hours", "defaulted"])
    lines = project.decided(new, "credit")
    declined = lines[lines["decision"] == "decline"]
    assert declined["reason_code_1"].str.fullmatch(r"R\d\d").all()
    assert lines["reason_code_1"].notna().sum() == len(declined) > 50
    assert (declined["reason_code_1"][new["amount"] < 900] == "R07").mean() > 0.5


def test_a_minimum_in_the_parameters_binds_every_way_to_go_live(project):
    table = synthetic_credit(6000).assign(day=pd.date_range("2024", periods=6000, freq="h"))
    table.to_csv(project.folder / "loans.csv", index=False)
    data = {"path": "loans.csv", "target": "defaulted", "id": "application", "time": "day"}
    objective = {"type": "cost_benefit", "false_positive": -1, "false_negative": -6}
    sections = {
        "objective": objective,
        "search": QUICK,
        "fairness": {"min_impact_ratio": 0.99, "favorable": 0},
    }
    project.configure("mine", data=data | {"protected": ["sex", "age"]}, **sections)
    project.run("mine")
    assert "below the minimum of 0.99" in project.file("report.html", "mine").read_text("utf-8")
    assert "day runs from 2024-01-01 to" in project.file("model_card.html", "mine").read_text(
        "utf-8"
    )
    assert "fails the check: Its lowest impact ratio" in project.command("policies").output
    assert project.command("promote").exit_code == 1
    with pytest.raises(InputError, match="below the minimum"):
        project.decided(table[:5])
    project.run("mine", ["repricing"], data={"protected": {"age": [40]}})
    assert project.summary()["test"]["fairness"]["columns"][0]["groups"][0]["name"] == "under 40"
    with pytest.raises(InputError, match="learned from 'housing'"):
        project.run("mine", ["evaluation"], data={"protected": ["housing"]})
    with pytest.raises(InputError, match=r"`search\.monotone` is"):
        project.run("mine", ["repricing"], search={"monotone": {"income": -1}})
    with pytest.raises(InputError, match="`filter` reads 'age'"):
        project.run("mine", data={"filter": "age > 20"})


def test_scoring_does_not_undo_a_refusal_and_a_policy_that_falls_short_is_pointed_out(
    project, monkeypatch
):
    smaller = EXAMPLES["synthetic_credit"]._replace(make=partial(synthetic_credit, 6000))
    monkeypatch.setitem(EXAMPLES, "synthetic_credit", smaller)
    project.run("credit", search=QUICK, fairness={"alternatives": False})
    new = synthetic_credit(50, seed=1).drop(columns="defaulted")
    assert project.command("promote", "--min-impact-ratio=0.99", env="credit").exit_code == 1
    with pytest.raises(InputError, match=r"below the minimum of 0\.99"):
        project.decided(new, "credit")
    assert "below the minimum of 0.99" in project.command("promote", env="credit").output
    name = project.registry("credit").version().name
    assert project.command("promote", name, env="credit").exit_code == 0
    with pytest.raises(InputError, match="decides by 'housing'"):
        project.decided(new, "credit", data={"protected": ["housing"]})
    project.run("credit", ["repricing"], search=QUICK, fairness={"alternatives": False})
    said = project.command("promote", "--min-impact-ratio=0.99", env="credit").output
    assert "The live policy's own lowest impact ratio was" in said


@pytest.mark.filterwarnings("ignore:In the sequence")
def test_a_dollar_sign_before_a_value_is_explained_and_the_advice_works(tmp_path):
    (file := tmp_path / "base" / "parameters.yml").parent.mkdir()
    written = "scoring: {reason_codes: {decline: {amount: '${value:,.0f} is too small'}}}"
    options = {"env": "base", "base_env": "base", "default_run_env": "base"}
    file.write_text(written)
    with pytest.raises(InputError, match=r"write '\\\$\{value\}'"):
        ConfigLoader(tmp_path, **options)
    file.write_text(written.replace("$", r"\$"))
    words = ConfigLoader(tmp_path, **options)["parameters"]["scoring"]["reason_codes"]
    assert words == {"decline": {"amount": "${value:,.0f} is too small"}}
