import contextlib
import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner
from kedro.framework.session import KedroSession
from kedro.framework.startup import bootstrap_project
from scipy.special import expit

from bottomline import load_policy
from bottomline.command import main

ROOT = Path(__file__).parents[2]


class Project:
    """A copy of the project's configuration, in which real Kedro sessions run."""

    def __init__(self, folder, preloaded, shared):
        self.folder, self._preloaded, self._shared = folder, preloaded, shared
        self._registries, self._bootstrapped = {}, None
        shutil.copytree(ROOT / "conf", folder / "conf", ignore=shutil.ignore_patterns("local"))
        (folder / "conf/local").mkdir()
        (folder / "data/01_raw").mkdir(parents=True)
        for name in ("pyproject.toml", ".telemetry", "data/01_raw/bank-full.csv.gz"):
            shutil.copy(ROOT / name, folder / name)

    def configure(self, env, **sections):
        (self.folder / "conf" / env).mkdir(exist_ok=True)
        (self.folder / "conf" / env / "parameters.yml").write_text(yaml.safe_dump(sections))

    def session(self, env=None, **params):
        if self._bootstrapped != (metadata := (self.folder / "pyproject.toml").read_text()):
            bootstrap_project(self.folder)
            self._bootstrapped = metadata
        return KedroSession.create(self.folder, env=env, runtime_params=params)

    def run(self, env=None, pipelines=None, options=None, **params):
        with self.session(env, **params) as session:
            session.run(pipeline_names=pipelines, **options or {})

    def run_once(self, key, env="mine", **params):
        """Give the project the results of a run, which the tests of this key share."""
        self.once(key, lambda: self.run(env, **params))

    def once(self, key, step):
        """Give the project the data that a step leaves. Only the key's first test takes it."""
        if not (shared := self._shared / key).exists():
            step()
            shutil.copytree(self.folder / "data", shared)
        shutil.copytree(shared, self.folder / "data", dirs_exist_ok=True)

    def edit_catalog(self, env="mine", **changes):
        """Give an environment some of base's entries, with other values for some keys."""
        base = yaml.safe_load((self.folder / "conf/base/catalog.yml").read_text())
        entries = {name: base.get(name, {}) | keys for name, keys in changes.items()}
        (self.folder / "conf" / env / "catalog.yml").write_text(yaml.safe_dump(entries))

    def decided(self, rows, env="mine", **params):
        rows.to_csv(self.folder / "new.csv", index=False)
        scoring = {"path": "new.csv"} | params.pop("scoring", {})
        self.run(env, ["scoring"], scoring=scoring, **params)
        return self.table("decisions.csv", env)

    def command(self, *arguments, env="mine"):
        """Run the `bottomline` command in the project's folder."""
        with contextlib.chdir(self.folder):
            options = [f"--env={env}"] if env else []
            return CliRunner().invoke(main, [*arguments, *options], catch_exceptions=False)

    def registry(self, env="mine"):
        """Open the registry as a command does. That takes a session only if `conf` has changed."""
        key = env, *(file.read_bytes() for file in self.folder.glob("conf/*/*.yml"))
        if key not in self._registries:
            with self.session(env) as session:
                self._registries[key] = session.load_context().catalog["registry"]
        self._registries[key].settle()
        return self._registries[key].load()

    def live_policy(self, env="mine"):
        return load_policy(self.file("released", env))

    def kedro(self, *arguments):
        return self.python("-m", "kedro", *arguments)

    def python(self, *arguments):
        """Run Python in another process, with its errors among its output."""
        with self.start(*arguments) as process:
            printed = process.communicate()[0]
        return subprocess.CompletedProcess(arguments, process.returncode, printed)

    def start(self, *arguments):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        command = [self._preloaded / "python", *arguments]
        return subprocess.Popen(command, cwd=self.folder, text=True, **streams)

    def file(self, name, env):
        (found,) = self.folder.glob(f"data/*/{env}/{name}")
        return found

    def summary(self, env="mine"):
        return json.loads(self.file("summary.json", env).read_text())

    def table(self, name, env="mine"):
        return pd.read_csv(self.file(name, env))


@pytest.fixture
def project(tmp_path, tmp_path_factory, preloaded, payments, monkeypatch):
    """A project with a small environment, `mine`, beside those that it ships with."""
    monkeypatch.setattr(sys, "path", [*sys.path])  # Kedro adds the project to both.
    monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
    if not find_spec("ibis"):  # Kedro would search the path for it again for each parameter.
        monkeypatch.setitem(sys.modules, "ibis", None)
    project = Project(tmp_path, preloaded, tmp_path_factory.getbasetemp() / "shared results")
    X, y = payments
    X.assign(status=y.map({0: "ok", 1: "fraud"})).to_csv(tmp_path / "payments.csv", index=False)
    project.configure(
        "mine",
        data={"path": "payments.csv", "target": "status", "positive": "fraud"},
        objective={"type": "cost_benefit", "false_positive": -5, "false_negative": "-amount"},
        split={"test_size": 0.5},
        search={"n_iter": 1, "cv": 2, "n_jobs": 1},
    )
    return project


@pytest.fixture
def trained(project):
    """The project after a plain run of `mine`, which all the tests share."""
    project.run_once("payments")
    return project


@pytest.fixture
def live(trained):
    """The trained project, with its one policy promoted."""

    def promote():
        assert trained.command("promote").exit_code == 0

    trained.once("payments, promoted", promote)
    return trained


@pytest.fixture(scope="session")
def empty_store(preloaded, tmp_path_factory):
    """An MLflow database to copy, as making its tables takes seconds."""
    folder = tmp_path_factory.mktemp("mlflow")
    program = "import mlflow; mlflow.MlflowClient('sqlite:///mlflow.db').search_experiments()"
    subprocess.run([preloaded / "python", "-c", program], cwd=folder, check=True)
    return folder / "mlflow.db"


@pytest.fixture
def months(project):
    """A project of payments with ids and times, and a function that makes any month's rows."""

    def month(number, rows=1500, weight=2.0):
        rng = np.random.default_rng(number)
        table = pd.DataFrame(
            {
                "key": [f"{number}{row:05}" for row in range(rows)],
                "at": pd.date_range(f"2025-{number:02}-01", f"2025-{number:02}-28", rows).round(
                    "s"
                ),
                "risk": rng.normal(size=rows),
                "other": rng.normal(size=rows),
                "amount": np.round(rng.uniform(10, 90, rows), 2),
            }
        )
        is_fraud = expit(-2 + weight * table["risk"]) > rng.random(rows)
        return table.assign(status=np.where(is_fraud, "fraud", "ok"))

    month(1, 3000).to_csv(project.folder / "payments.csv", index=False)
    data = {"path": "payments.csv", "target": "status", "positive": "fraud"}
    project.configure(
        "mine",
        data=data | {"id": "key", "time": "at"},
        objective={"type": "cost_benefit", "false_positive": -5, "false_negative": "-amount"},
        search={"n_iter": 1, "cv": 2, "n_jobs": 1, "models": ["lightgbm"]},
    )
    return month
