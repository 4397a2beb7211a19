import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from kedro.framework.project import configure_project
from kedro.framework.session import KedroSession

ROOT = Path(__file__).parents[2]


class Project:
    """A copy of the project's configuration, in which real Kedro sessions run."""

    def __init__(self, folder):
        self.folder = folder
        shutil.copytree(ROOT / "conf", folder / "conf", ignore=shutil.ignore_patterns("local"))
        (folder / "conf/local").mkdir()
        (folder / "src").mkdir()
        (folder / "data/01_raw").mkdir(parents=True)
        for name in ("pyproject.toml", ".telemetry", "data/01_raw/bank-full.csv.gz"):
            shutil.copy(ROOT / name, folder / name)

    def configure(self, env, **sections):
        (self.folder / "conf" / env).mkdir(exist_ok=True)
        (self.folder / "conf" / env / "parameters.yml").write_text(yaml.safe_dump(sections))

    def session(self, env=None, **params):
        configure_project("bottomline")
        return KedroSession.create(self.folder, env=env, runtime_params=params)

    def run(self, env=None, pipelines=None, **params):
        with self.session(env, **params) as session:
            session.run(pipeline_names=pipelines)

    def kedro(self, *arguments):
        return self.python("-m", "kedro", *arguments)

    def python(self, *arguments):
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=self.folder,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def file(self, name, env):
        (found,) = self.folder.glob(f"data/*/{env}/{name}")
        return found

    def summary(self, env="mine"):
        return json.loads(self.file("summary.json", env).read_text())

    def table(self, name, env="mine"):
        return pd.read_csv(self.file(name, env))


@pytest.fixture
def project(tmp_path, payments):
    """A project with a small environment, `mine`, beside those that it ships with."""
    project = Project(tmp_path)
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
