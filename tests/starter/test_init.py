"""A new project in an empty folder, from this checkout and from each way to install it."""

import json
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression

from bottomline.command import main
from bottomline.data.examples import synthetic_payments

pytestmark = pytest.mark.slow

ROOT, UV = Path(__file__).parents[2], [sys.executable, "-m", "uv", "--quiet"]
QUICK = "--params=search.n_iter=1,search.cv=2,search.n_jobs=1"


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def init(*arguments):
    return CliRunner().invoke(main, ["init", *map(str, arguments)])


@pytest.fixture
def kedro(preloaded):
    return partial(run, preloaded / "kedro")


@pytest.fixture
def export(tmp_path, payments):
    X, y = payments
    table = X.assign(**{"Is it: fraud?": y.map({0: "no", 1: "yes"}), "key": X.index})
    table.to_csv(tmp_path / "my export.csv", sep=";", decimal=",", index=False)
    return ["--data", tmp_path / "my export.csv", "--target", "Is it: fraud?", "--positive", "yes"]


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """An environment that starts empty. It is shared, as compiling its libraries takes long."""
    run(*UV, "venv", "--python", sys.executable, folder := tmp_path_factory.mktemp("env"), cwd=ROOT)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_bottomline_leads_from_a_file_to_decisions(
    source, environment, export, tmp_path
):
    if source == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
        package = next(tmp_path.glob("*.whl"))
    else:  # A repository of the files as they are, committed or not.
        git = ["git", f"--git-dir={tmp_path / 'repository'}", f"--work-tree={ROOT}"]
        git += ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        run("git", "init", "--bare", "repository", cwd=tmp_path)
        run(*git, "add", ".", cwd=ROOT)
        run(*git, "commit", "--no-gpg-sign", "--message=test", cwd=ROOT)
        package = f"git+{(tmp_path / 'repository').as_uri()}"
    tools, project = environment / "bin", tmp_path / "new project"
    python, pins = f"--python={environment}", ROOT / "requirements.lock"
    run(*UV, "pip", "uninstall", python, "bottomline", cwd=tmp_path)
    run(*UV, "pip", "install", python, "-c", pins, package, cwd=tmp_path)

    given = export if source == "wheel" else []
    assert run(tools / "bottomline", "init", project, *given, cwd=tmp_path).startswith("Wrote")
    said = run(tools / "kedro", "run", QUICK, cwd=project)
    assert ("Every error costs 1" in said) == (source == "wheel")
    (rows,) = project.glob("data/01_raw/*.csv*")
    run(tools / "kedro", "run", "--pipelines=scoring", f"--params=scoring.path={rows}", cwd=project)
    decided = pd.read_csv(project / "data/07_model_output/base/decisions.csv")
    assert (len(decided), {*decided["decision"].dropna()}) == (
        600 if source == "wheel" else 45_211,
        {"yes", "no"},
    )
    assert (project / ".telemetry").read_text() == "consent: false\n"


def test_a_packaged_project_runs_elsewhere(export, kedro, preloaded, tmp_path):
    project, elsewhere = tmp_path / "fraud", tmp_path / "elsewhere"
    assert init(project, *export, "--score", "risk").exit_code == 0
    kedro("package", cwd=project)
    (wheel,), (conf,) = project.glob("dist/*.whl"), project.glob("dist/*.tar.gz")
    run(
        *UV,
        "pip",
        "install",
        "--python",
        sys.executable,
        "--target",
        elsewhere,
        wheel,
        cwd=tmp_path,
    )
    (project / "data").rename(elsewhere / "data")
    command = [preloaded / "python", "-m", "fraud", "--conf-source", conf]
    assert "existing score" in run(*command, cwd=elsewhere)
    assert (elsewhere / "data/08_reporting/base/report.html").exists()
    done = subprocess.run(
        [*command, "--params=seed=x"], cwd=elsewhere, text=True, capture_output=True
    )
    assert done.stderr.startswith("Error: `seed` is 'x'")


def test_a_project_may_start_from_a_model(payments, kedro, tmp_path):
    X, y = payments
    X.assign(y=y).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(LogisticRegression().fit(X[["risk"]], y)))
    given = ["--data", tmp_path / "t.csv", "--target", "y", "--model", tmp_path / "m.pkl"]
    assert "--model and --trust together" in init(tmp_path / "p", *given).output
    assert init(tmp_path / "p", *given, "--trust").exit_code == 0
    assert "existing model" in kedro("run", cwd=tmp_path / "p")


@pytest.mark.parametrize(
    ("folder", "package"),
    [("Q3 loans", "q3_loans"), ("json", "my_json"), ("data", "my_data"), ("2025", "my_2025")],
)
def test_the_package_hides_no_other(folder, package, tmp_path):
    assert init(tmp_path / folder).exit_code == 0
    assert (tmp_path / folder / package / "settings.py").exists()


def test_a_class_beside_the_parameters_is_found_and_viz_draws_the_project(
    export, kedro, preloaded, tmp_path
):
    project = tmp_path / "project"
    assert init(project, *export).exit_code == 0
    parameters = yaml.safe_load((project / "conf/base/parameters.yml").read_text())
    assert (parameters["data"]["positive"], parameters["data"]["id"]) == ("yes", "key")
    (project / "beside.py").write_text(
        "from bottomline import FraudCost\nclass Mine(FraudCost):\n    pass\n"
    )
    said = kedro("run", QUICK + ",objective.type=beside.Mine", cwd=project)
    assert "Every error" not in said
    graph = (
        "from pathlib import Path; from kedro_viz.server import load_and_populate_data as load;"
        "from kedro_viz.api.rest.responses.pipelines import get_pipeline_response as graph;"
        "load(Path.cwd()); print(graph().model_dump_json())"
    )
    drawn = json.loads(run(preloaded / "python", "-c", graph, cwd=project).splitlines()[-1])
    assert "reporting" in drawn["layers"]


def test_several_labels_and_awkward_text_make_parameters_that_run(payments, kedro, tmp_path):
    X, y = payments
    grades = (y + (X["risk"] + X["noise"].fillna(0) > 0)).map({0: "no", 1: "${x} #1", 2: 'é: "b"'})
    X.assign(**{"${oc.env:HOME}": grades}).to_csv(tmp_path / "t.csv", index=False)
    assert (
        init(tmp_path / "p", "--data", tmp_path / "t.csv", "--target", "${oc.env:HOME}").exit_code
        == 0
    )
    assert "Every error costs 1" in kedro("run", QUICK, cwd=tmp_path / "p")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda given: given[:4], "Name it with `--positive`"),
        (lambda given: [*given[:5], "oui"], "the labels are 'no', 'yes'"),
        (lambda given: [*given[:3], "Is it fraud"], "Did you mean 'Is it: fraud?'"),
        (lambda given: [*given, "--score", "risks"], "`--score` needs the column 'risks'"),
        (lambda given: given[:2], "--data and --target together"),
        (lambda given: ["--data", "none.csv", *given[2:]], "Correct `--data`"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(change, message, export, tmp_path):
    done = init(tmp_path / "project", *change(export))
    assert message in done.output
    assert done.exit_code
    assert not (tmp_path / "project").exists()


def test_no_file_is_overwritten(tmp_path):
    (tmp_path / "pyproject.toml").write_text("mine")
    assert "left as it is" in init(tmp_path).output
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_the_time_and_a_repeating_id_are_proposed(payments, tmp_path):
    X, y = payments
    days = pd.date_range("2025", periods=600)
    X = X.assign(born=days - pd.Timedelta(days=9_000), paid=days.strftime("%d/%m/%Y"))
    X.assign(customer_id=X.index // 3, y=y).to_csv(tmp_path / "t.csv", index=False)
    assert init(tmp_path / "p", "--data", tmp_path / "t.csv", "--target", "y").exit_code == 0
    data = yaml.safe_load((tmp_path / "p/conf/base/parameters.yml").read_text())["data"]
    assert (data["time"], data["id"]) == ("paid", "customer_id")


@pytest.mark.parametrize("held", [100, 1_000])
def test_a_folder_stays_where_it_is(held, payments, tmp_path, monkeypatch):
    monkeypatch.setattr("bottomline.starter.project.SAMPLE_SIZE", held)
    rows = payments[0].assign(y=payments[1], paid=pd.date_range("2025", periods=600))
    rows.assign(half=rows.index // 300).to_parquet(tmp_path / "parts", partition_cols=["half"])
    done = init(tmp_path / "p", "--data", tmp_path / "parts", "--target", "y")
    assert ("proposed from a sample" in done.output) == (held == 100)
    data = yaml.safe_load((tmp_path / "p/conf/base/parameters.yml").read_text())["data"]
    assert (Path(data["path"]), data["time"]) == (tmp_path / "parts", "paid")
    assert not (tmp_path / "p/data").exists()


@pytest.mark.parametrize(
    "values",
    [
        ["#DIV/0!", *(f"{row * 1.37:.2f}" for row in range(1, 600))],
        ["unknown", *pd.date_range("2025", periods=599).strftime("%Y-%m-%d")],
        [f"The parcel came {row} days late, and its box was torn" for row in range(600)],
    ],
    ids=["amounts", "dates", "free text"],
)
def test_a_feature_whose_values_all_differ_is_not_proposed_as_the_id(values, payments, tmp_path):
    X, y = payments
    codes = [f"K{row:04}" for row in range(600)]
    X.assign(feature=values, reference=codes, y=y).to_csv(tmp_path / "t.csv", index=False)
    assert init(tmp_path / "p", "--data", tmp_path / "t.csv", "--target", "y").exit_code == 0
    data = yaml.safe_load((tmp_path / "p/conf/base/parameters.yml").read_text())["data"]
    assert data["id"] == "reference"


def test_names_only_propose_which_numbers_are_dates_or_keys(payments, kedro, tmp_path):
    (X, y), serials = payments, 46_000 + np.arange(600) // 3
    X = X.assign(order_date=serials, revenue_per_day=serials[::-1], order_no=X.index * 997, y=y)
    X.to_csv(tmp_path / "t.csv", index=False)
    assert init(tmp_path / "p", "--data", tmp_path / "t.csv", "--target", "y").exit_code == 0
    data = yaml.safe_load((tmp_path / "p/conf/base/parameters.yml").read_text())["data"]
    assert (data["dates"], data["time"], data["id"]) == (["order_date"], "order_date", "order_no")
    kedro("run", "--pipelines=ingestion", cwd=tmp_path / "p")
    row = pd.read_parquet(tmp_path / "p/data/03_primary/base/table.parquet").iloc[0]
    assert (row["order_date"], row["revenue_per_day"]) == (pd.Timestamp("2025-12-09"), 46_199)


def test_a_date_that_describes_the_customer_is_proposed_as_a_feature(payments, tmp_path):
    X, y = payments
    X.assign(signup=pd.date_range("2022", periods=600), y=y).to_csv(tmp_path / "t.csv", index=False)
    assert init(tmp_path / "p", "--data", tmp_path / "t.csv", "--target", "y").exit_code == 0
    data = yaml.safe_load((tmp_path / "p/conf/base/parameters.yml").read_text())["data"]
    assert (data.get("time"), data["confirmed"]) == (None, {"signup": ["time"]})


def test_a_book_whose_good_loans_are_all_open_has_two_labels(tmp_path):
    rows = synthetic_payments(2_000)
    rows.assign(fraud=rows["fraud"].where(rows["fraud"] == 1)).to_csv(
        tmp_path / "t.csv", index=False
    )
    assert init(tmp_path / "p", "--data", tmp_path / "t.csv", "--target", "fraud").exit_code == 0
    assert (
        yaml.safe_load((tmp_path / "p/conf/base/parameters.yml").read_text())["data"]["positive"]
        == 1
    )


def test_ids_that_recur_are_proposed_as_entities(tmp_path):
    rows = synthetic_payments(6_000)
    rows.insert(0, "city_id", rows.index % 40)
    rows.insert(0, "store_id", rows.index % 80)
    rows.to_csv(tmp_path / "t.csv", index=False)
    assert init(tmp_path / "p", "--data", tmp_path / "t.csv", "--target", "fraud").exit_code == 0
    text = (tmp_path / "p/conf/base/parameters.yml").read_text()
    assert "entities" not in yaml.safe_load(text)["data"]
    uncommented = yaml.safe_load(text.replace("# entities:", "entities:"))
    assert uncommented["data"]["entities"] == ["store_id", "card", "terminal"]


def test_a_numeric_target_gets_a_project_that_runs(demand, kedro, tmp_path):
    X, y = demand
    table = X.assign(sold=(y // 6).clip(upper=17).astype(int), grade=(y // 20).clip(upper=3))
    table.drop(columns="grade").to_csv(tmp_path / "sales.csv", index=False)
    table.drop(columns="sold").to_csv(tmp_path / "grades.csv", index=False)

    def objective(name, file, *options):
        assert init(tmp_path / name, "--data", tmp_path / file, *options).exit_code == 0
        parameters = (tmp_path / name / "conf/base/parameters.yml").read_text()
        return yaml.safe_load(parameters)["objective"]["type"]

    assert objective("orders", "sales.csv", "--target=sold") == "newsvendor"
    assert objective("codes", "sales.csv", "--target=sold", "--outcome=class") == "payoff_table"
    assert objective("grades", "grades.csv", "--target=grade") == "payoff_table"
    assert objective("few", "grades.csv", "--target=grade", "--outcome=number") == "newsvendor"
    said = kedro("run", QUICK, cwd=tmp_path / "orders")
    assert "The gain over a quantity of" in said
    assert "A unit short and a unit over both cost 1" in said


def test_so_does_one_that_is_often_negative(demand, kedro, tmp_path):
    X, y = demand
    X.assign(margin=y - 30).to_csv(tmp_path / "margins.csv", index=False)
    init(tmp_path / "p", "--data", tmp_path / "margins.csv", "--target=margin")
    for options in ([QUICK], ["--pipelines=repricing", "--params=objective.overage=9"]):
        said = kedro("run", *options, cwd=tmp_path / "p")
    assert "The gain over a quantity of -" in said


def test_a_column_that_looks_like_a_treatment_is_pointed_out(experiment_maker, kedro, tmp_path):
    X, y, _ = experiment_maker(400, 0)
    table = X.drop(columns=["chance", "arm"]).assign(bought=y)
    table.to_csv(tmp_path / "plain.csv", index=False)
    mail = X["arm"].map({"none": "No E-Mail", "coupon": "E-Mail"})
    table.assign(segment=mail).to_csv(tmp_path / "test.csv", index=False)
    assert (
        "treatment"
        not in init(tmp_path / "a", "--data", tmp_path / "plain.csv", "--target=bought").output
    )
    said = init(tmp_path / "b", "--data", tmp_path / "test.csv", "--target=bought").output
    assert "'segment' looks like the treatment" in said

    file = tmp_path / "b/conf/base/parameters.yml"
    text = file.read_text().replace("# treatment:", "treatment:")
    suggested = text.partition("the control first.\n")[2].partition("# For a class")[0]
    parameters = yaml.safe_load(text) | {"objective": yaml.safe_load(suggested.replace("#", ""))}
    assert [*parameters["objective"]["table"]] == ["No E-Mail", "E-Mail"]
    file.write_text(yaml.safe_dump(parameters, sort_keys=False))
    said = kedro("run", QUICK, cwd=tmp_path / "b")
    assert "estimates from the experiment" in said
