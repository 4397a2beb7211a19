"""MLflow inside another's job, from a subfolder, without an install, and with a broken store."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import bottomline
from bottomline import InputError

pytestmark = pytest.mark.slow

IN_A_JOB = """
import json, os, mlflow
from kedro.framework.session import KedroSession
from kedro.framework.startup import bootstrap_project
root = os.getcwd()
client = mlflow.MlflowClient(f"sqlite:///{root}/mlflow.db")
job = client.create_run("0", run_name="nightly").info.run_id
os.environ["MLFLOW_RUN_ID"] = job
bootstrap_project(root)
os.chdir("conf")
params = {"mlflow": {"uri": "sqlite:///mlflow.db", "experiment": "/Shared/fraud"}}
with KedroSession.create(root, env="mine", runtime_params=params) as session:
    session.run(pipeline_names=["reporting"])
(child,) = client.search_runs([client.get_experiment_by_name("/Shared/fraud").experiment_id])
after = client.get_run(job)
print(json.dumps({
    "job": [after.info.run_name, after.info.status, after.data.params],
    "is_child": child.data.tags["mlflow.parentRunId"] == job == os.environ["MLFLOW_RUN_ID"],
    "models": [one.name for one in client.search_registered_models()],
}))
"""
SERVE = """
import json, sys, mlflow
decided = mlflow.pyfunc.load_model(sys.argv[1]).predict(json.loads(sys.argv[2]))
print(decided["expected_payoff"].tolist())
"""


def test_a_job_s_run_is_left_alone_and_the_model_needs_no_install(
    trained, empty_store, tmp_path_factory
):
    shutil.copy(empty_store, trained.folder)
    done = trained.python("-c", IN_A_JOB)
    assert done.returncode == 0, done.stdout
    assert json.loads(done.stdout.splitlines()[-1]) == {
        "job": ["nightly", "RUNNING", {}],
        "is_child": True,
        "models": ["Shared-fraud-mine"],
    }
    assert [*trained.folder.rglob("mlflow.db")] == [trained.folder / "mlflow.db"]
    model = min((trained.folder / "mlruns").rglob("MLmodel")).parent

    libraries = tmp_path_factory.mktemp("libraries")
    for installed in Path(sysconfig.get_path("purelib")).iterdir():
        if "bottomline" not in installed.name:
            (libraries / installed.name).symlink_to(installed)
    rows = {"shop": ["games", "food"], "risk": ["1", "-1"], "noise": ["0", "0"]}
    rows["amount"] = ["$1,200.50", "$7"]
    served = subprocess.run(
        [sys.executable, "-S", "-c", SERVE, model, json.dumps(rows)],
        env=os.environ | {"PYTHONPATH": str(libraries)},
        cwd=libraries,
        capture_output=True,
        text=True,
    )
    assert served.returncode == 0, served.stderr
    own = bottomline.load_policy(trained.file("policy", "mine")).decide(rows)
    assert json.loads(served.stdout.splitlines()[-1]) == own["expected_payoff"].tolist()


def test_scoring_keeps_its_decisions_if_the_store_cannot_be_made(trained, new_payments):
    new_payments[0].to_csv(trained.folder / "new.csv", index=False)
    params = "--params=scoring.path=new.csv,mlflow.uri=sqlite:///new.csv/mlflow.db"
    done = trained.kedro("run", "--env=mine", "--pipelines=scoring", params)
    assert done.returncode == 0, done.stdout
    assert "alias" in done.stdout
    assert len(trained.table("decisions.csv")) == len(new_payments[0])


def test_a_model_s_name_that_mlflow_refuses_is_refused_before_training(project):
    with pytest.raises(InputError, match=r"`mlflow\.model`"):
        project.run("mine", mlflow={"uri": "sqlite:///mlflow.db", "model": "team/fraud"})
    assert not (project.folder / "data/06_models").exists()
