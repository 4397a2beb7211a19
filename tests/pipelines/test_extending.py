"""The guide's lines add features to a project, and our pipelines to another project."""

import json
import re
import shutil
import sys
from contextlib import chdir, closing
from pathlib import Path
from textwrap import indent

import pandas as pd
import pytest
import yaml
from click.testing import CliRunner
from kedro.framework.project import pipelines
from kedro.io import DatasetError
from kedro.pipeline import Node, Pipeline

from bottomline import InputError, load_policy
from bottomline.command import main
from bottomline.pipelines import create_pipelines
from bottomline.pipelines.project import open_project
from bottomline.pipelines.scoring.runs import log_served
from bottomline.pipelines.serving import worker_for

pytestmark = pytest.mark.slow

GUIDE = (Path(__file__).parents[2] / "docs/guides/kedro.md").read_text(encoding="utf-8")
FEATURES, REGISTRY, PARAMETERS, CATALOG = re.findall(r"(?ms)^```(?:py|yml)\n(.*?)^```", GUIDE)
OWN_REGISTRY = f"""
from kedro.pipeline import Node, Pipeline

def clean(table, data):
    return table.drop(columns=data["drop"])

def register_pipelines():
    own = Pipeline([Node(clean, ["raw_payments", "params:data"], "payments")])
    pipelines = {{"__default__": own}}
{indent(REGISTRY, "    ")}
    return pipelines
"""
OWN_CATALOG = """
raw_payments: {type: pandas.CSVDataset, filepath: payments.csv}
payments: {type: pandas.ParquetDataset, filepath: data/payments.parquet}
new_payments: {type: pandas.CSVDataset, filepath: new.csv}
"""
QUICK = {"n_iter": 1, "cv": 2, "n_jobs": 1}


def with_features(rows):
    return rows.assign(is_large=rows["amount"] > 100, exposure=rows["risk"] * rows["amount"])


@pytest.fixture
def extended(project, tmp_path_factory):
    """The project with the package that `init` writes, and the guide's feature nodes."""
    new = tmp_path_factory.mktemp("new") / "Card Fraud"
    assert CliRunner().invoke(main, ["init", str(new)]).exit_code == 0
    shutil.copytree(new, project.folder, dirs_exist_ok=True)
    (project.folder / "card_fraud/features.py").write_text(FEATURES)
    (project.folder / "conf/base/parameters_features.yml").write_text("large: 100")
    yield project
    for name in [name for name in sys.modules if name.startswith("card_fraud")]:
        del sys.modules[name]


def test_a_feature_node_reaches_the_service_which_keeps_no_input_of_it(extended, new_payments):
    extended.run("mine", data={"ignore": "risk"})
    assert extended.command("promote", "--force").exit_code == 0
    X = new_payments[0][:5]
    with chdir(extended.folder), open_project("mine", "data.ignore=risk", None, None) as opened:
        with closing(worker_for(opened)) as worker:
            (answers,) = worker.decide([X.to_dict("records")])
        with opened.decision_log.open_requests() as store:
            assert json.loads(store.cells(0)[0][1])["rows"].keys() & {"risk", "exposure"} == {
                "exposure"
            }
        log_served(
            opened.parameters, opened.promoter.registry, opened.decision_log, opened.catalog.load
        )
    wanted = extended.live_policy().decide(with_features(X))["probability"].tolist()
    assert [json.loads(one)["probability"] for one in answers] == wanted
    assert opened.decision_log.runs()[0].lines("probability.1").squeeze().tolist() == wanted


def test_a_feature_node_reaches_training_and_scoring(extended, new_payments, monkeypatch):
    params = {"report": {"segments": "is_large"}, "data": {"ignore": "risk"}}
    extended.run("mine", **params)
    assert any(node.func.__name__ == "add_features" for node in pipelines["__default__"].nodes)
    policy = load_policy(extended.file("policy", "mine"))
    X = new_payments[0].reset_index(drop=True)
    assert {"exposure", "is_large"} < {*policy.prepare(with_features(X))}

    monkeypatch.setattr("bottomline.data.reading.CELLS_PER_CHUNK", 150)
    typed = X.assign(amount=X["amount"].map("${:,.2f}".format), exposure=0).astype({"risk": object})
    typed.loc[7, "risk"] = "high"
    decided = extended.decided(typed, **params)
    assert decided["status"][7] == "error: risk is not a number"
    wanted = policy.decide(with_features(X.drop(7)))
    pd.testing.assert_frame_equal(decided.drop(7)[wanted.columns], wanted)
    assert (extended.decided(X, scoring={"budget": 9}, **params)["decision"] == "fraud").sum() == 9

    with pytest.raises(InputError, match="feature nodes read 'risk'"):
        extended.decided(X.drop(columns="risk"), **params)
    with pytest.raises(InputError, match="parameters have changed since the policy was made"):
        extended.decided(X, large=5, **params)
    code = extended.folder / "card_fraud/features.py"
    scoring = ["run", "--env=mine", "--pipelines=scoring", "--params=scoring.path=new.csv"]
    code.write_text(FEATURES.replace("    return rows", "    # A remark.\n    return rows"))
    assert "decided 200 rows" in extended.kedro(*scoring, "--runner=ParallelRunner").stdout
    code.write_text(FEATURES.replace('"] * rows', '"] / rows'))
    assert re.fullmatch("Error: The feature nodes .* changed .*\n", extended.kedro(*scoring).stdout)


def test_scoring_stops_if_a_helper_or_a_constant_of_a_feature_node_changes(extended, new_payments):
    code = FEATURES.replace('* rows["amount"]', '* helpers.scaled(rows["amount"])')
    (extended.folder / "card_fraud/features.py").write_text(f"from . import helpers\n{code}")
    helpers = extended.folder / "card_fraud/helpers.py"
    text = "RATES = [2]\ndef scaled(values):\n    return values * RATES[0]\n"
    helpers.write_text(text)
    extended.run("mine")
    helpers.write_text(f"{text}def unused():\n    pass\n")
    assert len(extended.decided(new_payments[0])) == 200
    for changed in (text.replace("[2]", "[200]"), text.replace("*", "/")):
        helpers.write_text(changed)
        with pytest.raises(InputError, match=r"feature nodes .* changed"):
            extended.decided(new_payments[0])


def test_exploring_logs_an_ignored_column_only_if_a_feature_node_reads_it(extended, new_payments):
    data = {"ignore": ["risk", "shop"]}
    extended.run("mine", data=data)
    extended.command("promote", "--force")
    extended.decided(new_payments[0], data=data, scoring={"explore": 0.2})
    (file,) = extended.file("decision_log", "mine").glob("*.parquet")
    cells = {name for name in pd.read_parquet(file) if name.startswith("cell.")}
    assert cells == {"cell.risk", "cell.noise", "cell.amount"}


def test_the_rows_of_a_test_file_get_their_own_features(extended):
    table = pd.read_csv(extended.folder / "payments.csv")
    table[:400].to_csv(extended.folder / "payments.csv", index=False)
    table[400:].to_csv(extended.folder / "later.csv", index=False)
    extended.run("mine", ["ingestion"], data={"test_path": "later.csv"})
    stored = pd.read_parquet(extended.file("table.parquet", "mine"))
    assert stored["exposure"].tolist() == pytest.approx(with_features(table)["exposure"].tolist())


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (
            'rows.assign(odd=rows["amount"] - rows["amount"].mean())',
            "'odd' .* when that row is alone",
        ),
        ('rows.assign(amount=rows["amount"] / 2)', "change or drop the column 'amount'"),
        ('rows[rows["amount"] > large]', "same rows.* `data.filter`"),
        ('rows.assign(status="ok")', "already has a column 'status'"),
    ],
)
def test_a_feature_that_scoring_could_not_repeat_is_refused(result, message, extended):
    code = re.sub(r"return rows\.assign.*", f"return {result}", FEATURES)
    (extended.folder / "card_fraud/features.py").write_text(code)
    with pytest.raises(InputError, match=message):
        extended.run("mine")


def test_pipelines_that_cannot_be_wired_say_why():
    with pytest.raises(InputError, match="start from 'rows'"):
        create_pipelines(Pipeline([Node(with_features, "table", "more")]))
    with pytest.raises(InputError, match="Choose from 'source_table'"):
        create_pipelines(namespace="fraud", inputs={"source": "payments"})


def test_an_existing_project_keeps_its_own_settings_and_parameters(project, trained, new_payments):
    wanted, folder = project.decided(new_payments[0]).drop(columns="policy"), project.folder
    for name in ("conf", "data"):
        shutil.rmtree(folder / name)
    kedro = 'package_name = "shop"\nproject_name = "Shop"\nkedro_init_version = "1.7.0"'
    files = {
        "pyproject.toml": f"[tool.kedro]\n{kedro}",
        "src/shop/__init__.py": "",
        "src/shop/settings.py": "",
        "src/shop/pipeline_registry.py": OWN_REGISTRY,
        "conf/base/parameters.yml": "data: {drop: []}\nmodel: theirs\n" + PARAMETERS,
        "conf/base/catalog.yml": OWN_CATALOG + CATALOG,
        "conf/local/.gitkeep": "",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    fraud = {"search": QUICK, "split": {"test_size": 0.5}}
    project.run(None, ["__default__", "fraud"], fraud=fraud)
    project.run(None, ["fraud.scoring"])
    assert "the catalog&#39;s table" in (folder / "data/08_reporting/fraud.html").read_text("utf-8")
    pd.testing.assert_frame_equal(
        pd.read_csv(folder / "data/07_model_output/decisions.csv").drop(columns="policy"), wanted
    )
    with pytest.raises(InputError, match="the catalog names the new rows and the policy"):
        project.run(None, ["fraud.scoring"], fraud={"scoring": {"policy": "another"}})

    plain = "fraud.decisions: {type: pandas.CSVDataset, filepath: out.csv}"
    (folder / "conf/local/catalog.yml").write_text(plain)
    with pytest.raises(DatasetError, match="under its key `dataset`"):
        project.run(None, ["fraud.scoring"])

    kept = dict.fromkeys(
        ["table", "train_rows", "test_rows", "out_of_fold"], "pandas.ParquetDataset"
    )
    kept |= {"split_record": "json.JSONDataset", "trials": "pandas.CSVDataset"}
    entries = {f"fraud.{name}": {"type": one, "filepath": name} for name, one in kept.items()}
    policy = {"type": "bottomline.pipelines.policies.PolicyDataset", "filepath": "policy"}
    entries |= {"fraud.policy": policy, "fraud.saved_policy": {**policy}}
    (folder / "conf/local/catalog.yml").write_text(yaml.safe_dump(entries))
    project.run(None, ["fraud"], fraud=fraud)
    project.run(None, ["fraud.repricing"], fraud=fraud | {"objective": {"false_positive": -30}})
    assert "Add `--namespace fraud`" in project.command("promote", env=None).output
    promoted = project.command("promote", "--namespace=fraud", "--force", env=None)
    assert "`objective.false_positive` changes from -5 to -30" in promoted.output
