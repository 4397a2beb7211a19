"""A score column or a fitted model in place of the search."""

import shutil

import joblib
import numpy as np
import pandas as pd
import pytest
from kedro.io import DatasetError
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from bottomline import CostBenefitMatrix, InputError, fit_policy, load_policy

pytestmark = pytest.mark.slow

COSTS = CostBenefitMatrix(false_positive=-5, false_negative="-amount")
MODEL = {"path": "model.joblib", "trust": True}


def train_rows(project, table):
    return table.loc[pd.read_parquet(project.file("train_rows.parquet", "mine")).index]


def test_a_score_is_evaluated_scored_and_repriced_without_a_search(project, new_payments):
    X, model = new_payments[0], {"score": "risk"}
    project.run("mine", model=model)
    train = train_rows(project, pd.read_csv(project.folder / "payments.csv"))
    wanted = fit_policy("risk", train, train["status"], scoring=COSTS, positive="fraud")
    assert project.summary()["search"] is None
    assert project.table("trials.csv").empty
    decided = project.decided(X[["risk", "amount"]], model=model)
    assert decided["probability"].tolist() == pytest.approx(wanted.predict_proba(X)[:, 0])
    limits = {"max_share": 0.1}
    project.run("mine", ["repricing"], model=model, search={"limits": limits})
    capped = load_policy(project.file("policy", "mine")).predict(X)
    assert capped.tolist() == wanted.reprice(limits=limits).predict(X).tolist()
    with pytest.raises(InputError, match=r"`model\.score` is 'noise'.* from the search pipeline"):
        project.run("mine", ["repricing"], model={"score": "noise"})


@pytest.mark.filterwarnings("ignore:No proven gain")
@pytest.mark.parametrize(
    ("dates", "data", "time"),
    [
        ("%d/%m/%Y", {"confirmed": "day"}, None),
        ("%Y-%m-%d", {"time": "day"}, "day"),
        ("%Y-%m-%d", {"time": None}, "day"),
    ],
)
def test_a_model_gets_its_columns_as_pandas_read_them(dates, data, time, project):
    file, rng = project.folder / "payments.csv", np.random.default_rng(5)
    table = pd.read_csv(file).assign(
        day=rng.choice(pd.date_range("2025-01-05", periods=20).strftime(dates), 600),
        plan=rng.choice(["None", "Gold", "gold", "NA", " Basic"], 600),
        fee=rng.choice(["$1,200", "$5"], 600),
        zip=rng.choice(["01234", "09999"], 600),
        member=rng.choice(["yes", "no"], 600),
        online=rng.choice(["TRUE", "FALSE"], 600),
    )
    bad_day = pd.Timestamp("2025-01-15").strftime(dates)
    table.loc[table.query("status == 'fraud'").index[:40], "day"] = bad_day
    table.to_csv(file, index=False)
    table = pd.read_csv(file)
    coded = ["shop", "day", "plan", "fee", "zip", "member", "online"]
    columns = make_column_transformer((OneHotEncoder(), coded), remainder="passthrough")
    model = make_pipeline(columns, LogisticRegression())
    model.fit(table[[*coded, "risk"]], table["status"])
    joblib.dump(model, project.folder / "model.joblib")
    params = {"model": MODEL, "data": data}
    project.run("mine", split={"refit": False}, **params)
    project.command("promote", "--force", "--params=model.trust=true")
    project.run("mine", ["scoring"], scoring={"path": "payments.csv"}, **params)
    own, decided = (
        model.predict_proba(table[[*coded, "risk"]])[:, 0],
        project.table("decisions.csv"),
    )
    # The calibration keeps the order, and the encoder refuses any value that it has not seen.
    assert decided["probability"].rank().tolist() == pd.Series(own).rank().tolist()
    ledger = project.table("ledger.csv").set_index("row")
    assert ledger["decision"].equals(decided["decision"][ledger.index])
    assert load_policy(project.file("policy", "mine"), trust=True).metadata.roles.time == time
    if time:
        days = pd.to_datetime(table["day"], format=dates)
        assert train_rows(project, days).max() < days[ledger.index].min()


def test_trust_in_the_project_s_model_is_no_trust_in_another_policy(project, payments):
    X, y = payments
    joblib.dump(LogisticRegression().fit(X[["risk"]], y), project.folder / "model.joblib")
    project.run("mine", model=MODEL)
    shutil.copytree(project.file("policy", "mine"), project.folder / "theirs")
    with pytest.raises(InputError, match=r"run code.* set `model\.trust` to true"):
        project.decided(X)
    with pytest.raises(DatasetError, match=r"run code.* set `scoring\.trust` to true"):
        project.decided(X, model=MODEL, scoring={"policy": "theirs"})
    trusted = project.decided(X, model=MODEL, scoring={"policy": "theirs", "trust": True})
    assert trusted.equals(project.decided(X, model=MODEL))
