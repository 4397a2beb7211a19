import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

from bottomline import load_policy

pytestmark = pytest.mark.slow

LOGGED = """
import json, mlflow
mlflow.set_tracking_uri("sqlite:///mlflow.db")
(run,) = mlflow.search_runs(experiment_names=["bottomline"], output_format="list")
client = mlflow.MlflowClient()
files = [file.path for file in client.list_artifacts(run.info.run_id)]
trials = client.get_metric_history(run.info.run_id, "trial_score")
print(json.dumps([run.data.params, run.data.metrics, files, len(trials)]))
"""
INSIDE_A_RUN = """
import json, sys, mlflow
from kedro.framework.session import KedroSession
from kedro.framework.startup import bootstrap_project
bootstrap_project(".")
mlflow.set_tracking_uri(sys.argv[1])
params = {"mlflow": {"uri": "sqlite:///mlflow.db"}}
with mlflow.start_run() as own, KedroSession.create(env="mine", runtime_params=params) as session:
    address = session.run(pipeline_names=["reporting"])["mlflow_model"].load()
    mlflow.log_metric("own", 1)
    undisturbed = mlflow.get_run(own.info.run_id).data.metrics == {"own": 1}
mlflow.set_tracking_uri(params["mlflow"]["uri"])
model, row = mlflow.pyfunc.load_model(address), {"shop": "games", "risk": 1, "noise": None}
row["amount"] = "$1,200.50"
forms = [row, [row], {name: [value] for name, value in row.items()}]
signature = model.metadata.signature
print(json.dumps({
    "undisturbed": undisturbed, "row": row,
    "inputs": signature.inputs.input_names(), "outputs": signature.outputs.input_names(),
    "served": [model.predict(form).to_dict("records") for form in forms],
}))
"""
REGISTERED = """
import json, mlflow
mlflow.set_tracking_uri("sqlite:///mlflow.db")
names = sorted(one.tags["bottomline.policy"] for one in mlflow.search_model_versions())
live = mlflow.MlflowClient().get_model_version_by_alias("bottomline-mine", "live")
row = {"shop": "games", "risk": 0, "noise": 0, "amount": 50}
decided = mlflow.pyfunc.load_model("models:/bottomline-mine@live").predict(row)
print(json.dumps([names, live.tags["bottomline.policy"], row, decided["expected_payoff"][0]]))
"""


def wait_for(server, port):
    for _ in range(1200):
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        assert server.poll() is None
        time.sleep(0.1)


def test_a_run_is_logged_and_its_policy_is_served(project, new_payments):
    done = project.kedro(
        "run", "--env=mine", "--params=mlflow.uri=sqlite:///mlflow.db,search.n_iter=2"
    )
    name, address = done.stdout.split()[-2:]
    assert name == "mlflow", done.stdout
    params, metrics, files, trials = json.loads(
        project.python("-c", LOGGED).stdout.splitlines()[-1]
    )
    assert params["objective.false_negative"] == "-amount"
    assert metrics["test.gain"] == project.summary()["test"]["gain"]
    assert ({*files}, trials) == ({"report.html", "summary.json", "trials.csv"}, 2)

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    X, tools = new_payments[0], Path(sys.executable).parent
    command = f"models serve -m {address} --env-manager local --host 127.0.0.1 --port {port}"
    server = subprocess.Popen(
        [tools / "mlflow", *command.split()],
        cwd=project.folder,
        env=os.environ
        | {"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db", "PATH": f"{tools}:{os.environ['PATH']}"},
        start_new_session=True,
    )
    try:
        wait_for(server, port)
        sent = X.assign(amount=X["amount"].map("${:,.2f}".format), shop=X["shop"].str.upper())
        rows = f'{{"dataframe_records": {sent.to_json(orient="records", double_precision=15)}}}'
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/invocations",
            rows.encode(),
            {"Content-Type": "application/json"},
        )
        # No proxy stands between us and loopback.
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            served = pd.DataFrame(json.load(response)["predictions"])
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
    decided = load_policy(project.file("policy", "mine")).decide(X)
    assert served["decision"].tolist() == decided["decision"].tolist()
    assert served["expected_payoff"].tolist() == pytest.approx(decided["expected_payoff"].tolist())


@pytest.mark.parametrize("store", ["mlflow.db", "another.db"])
def test_an_active_run_stays_active_and_the_model_has_a_signature(
    store, project, trained, empty_store
):
    for name in {store, "mlflow.db"}:
        shutil.copy(empty_store, project.folder / name)
    done = project.python("-c", INSIDE_A_RUN, f"sqlite:///{store}")
    assert done.returncode == 0, done.stdout
    found = json.loads(done.stdout.splitlines()[-1])
    assert found["undisturbed"]
    assert sorted(found["inputs"]) == ["amount", "noise", "risk", "shop"]
    decided = load_policy(project.file("policy", "mine")).decide(pd.DataFrame([found["row"]]))
    assert found["outputs"] == [*decided]
    for served in found["served"]:
        assert served == decided.to_dict("records")


def test_the_model_registry_has_each_version_and_its_alias_follows_the_live_one(live, empty_store):
    def command(*arguments):
        main = "from bottomline.command import main; main()"
        done = live.python("-c", main, *arguments, "--env=mine", f"--params={store}")
        assert done.returncode == 0, done.stdout
        return json.loads(live.python("-c", REGISTERED).stdout.splitlines()[-1])

    shutil.copy(empty_store, live.folder)
    store = "mlflow.uri=sqlite:///mlflow.db"
    repricing = ["--pipelines=repricing", f"--params={store},objective.false_positive=-30"]
    assert live.kedro("run", "--env=mine", *repricing).returncode == 0
    versions = [one.name for one in live.registry().versions()]
    for action, name in [(["promote", versions[1]], versions[1]), (["rollback"], versions[0])]:
        names, alias, row, worth = command(*action)
        assert (names, alias) == (versions, name)
        assert worth == live.live_policy().decide_one(row)["expected_payoff"]
