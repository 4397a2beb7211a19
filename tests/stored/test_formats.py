"""What each release stored opens, and gives what was recorded. `recipes.py` made most of it."""

import importlib
import json
import shutil
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hyperopt import hp
from packaging.version import Version
from sklearn.linear_model import LogisticRegression

from bottomline import InputError, evaluate, load_policy
from bottomline.data.locations import Location
from bottomline.deploy.decision_log import DecisionLog
from bottomline.deploy.monitoring import monitor
from bottomline.deploy.outcomes import JoinOptions, join_outcomes
from bottomline.deploy.related import HeldTables, TableSource
from bottomline.deploy.request_store import RequestStore
from bottomline.deploy.tables import TableReader
from bottomline.versions import versions

HERE = Path(__file__).parent
FORMAT_1 = HERE / "policy_1"
NAMES = ["limits", "own_objective", "own_subclass", "own_estimator"]
POLICY_OF_JOURNAL = {1: 1, 2: 2, 3: 5}

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")]


@pytest.fixture
def recipes(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    return importlib.import_module("recipes")


@pytest.mark.parametrize("model", ["lightgbm", "xgboost", "catboost", "extra_trees"])
def test_a_policy_of_each_learner_in_format_1_still_gives_its_decisions(model):
    rows = pd.read_csv(FORMAT_1 / "synthetic_rows.csv")
    decided = load_policy(FORMAT_1 / model).decide(rows)
    assert decided["decision"].tolist() == rows[f"{model}_decision"].tolist()
    assert decided["probability"].tolist() == pytest.approx(rows[f"{model}_probability"], rel=1e-5)


def test_so_does_one_with_classes_limits_and_estimates(tmp_path):
    rows = pd.read_csv(FORMAT_1 / "synthetic_rows.csv")
    load_policy(FORMAT_1 / "classes").save(tmp_path)
    stored = pd.read_csv(FORMAT_1 / "classes_decided.csv")
    for folder in (FORMAT_1 / "classes", tmp_path):
        decided = load_policy(folder).decide(rows)
        pd.testing.assert_frame_equal(decided, stored, check_dtype=False, rtol=1e-5)


def test_a_project_s_policy_of_format_1_still_gives_its_whole_report():
    rows = pd.read_csv(FORMAT_1 / "synthetic_rows.csv")
    report = evaluate(load_policy(FORMAT_1 / "project"), rows, rows["lightgbm_decision"])
    payoffs = [rule["payoff"] for rule in report.figures["rules"]]
    assert payoffs == pytest.approx([-46.3375, -46.3375, -203.17])
    assert len(report.figures["checks"]["drift"]) == 4
    for part in (
        "Results on the training rows and on the test rows",
        "The learners",
        "synthetic.csv",
    ):
        assert part in report.html


@pytest.mark.parametrize("version", [1, 2, 5])
@pytest.mark.parametrize("name", NAMES)
def test_a_stored_policy_decides_as_recorded_also_once_saved_again(
    name, version, recipes, tmp_path
):
    if name == "own_estimator" and Version(versions()["sklearn"]) < Version("1.9"):
        pytest.skip("A pickled estimator does not open in an older scikit-learn.")
    folder, X = HERE / f"policy_{version}" / name, recipes.table(240)[0][:40]
    stored = pd.read_csv(folder.with_name(f"{name}_decided.csv"))
    load_policy(folder, trust=True).save(tmp_path)
    for policy in (load_policy(one, trust=True) for one in (folder, tmp_path)):
        pd.testing.assert_frame_equal(policy.decide(X), stored, check_dtype=False, rtol=1e-5)


def test_a_policy_of_format_1_gains_the_schema(recipes):
    policy, X = load_policy(FORMAT_1 / "limits"), recipes.table(240)[0]
    other = X.assign(member=X["member"] == "yes", shop=X["shop"].str.normalize("NFD"))
    assert policy.decide(other.rename(columns=str.upper)).equals(policy.decide(X))
    with pytest.raises(InputError, match="'shop', 240 of 240 values are new"):
        policy.decide(X.assign(shop="another"))


def test_a_policy_of_format_2_knows_its_training_rows(recipes):
    X, y = recipes.table()
    assert evaluate(load_policy(HERE / "policy_2/limits"), X[:50], y[:50]).figures["repeats"] == 50


@pytest.mark.parametrize("name", ["policy_4/lending", "policy_5/lending"])
def test_a_stored_policy_keeps_its_constraints_and_explains_as_recorded(name, recipes):
    policy, (X, y) = load_policy(HERE / name), recipes.table()
    stored = pd.read_csv(HERE / f"{name}_explained.csv")
    pd.testing.assert_frame_equal(policy.explain(X[:40]), stored, check_dtype=False, atol=1e-6)
    figures = evaluate(policy, X, y).figures
    assert figures["monotone"][0]["column"] == "amount"
    assert figures["fairness"]["columns"][0]["column"] == "member"


@pytest.mark.parametrize("name", ["policy_1/limits", "policy_1/estimates", "policy_3/limits"])
def test_an_earlier_policy_is_explained_against_its_features_typical_values(name, recipes):
    X = (recipes.table if "limits" in name else recipes.table_with_claims)()[0]
    lines = load_policy(HERE / name).explain(X[:20], details=True)
    total = lines.filter(regex=r"^[^(]").sum(axis=1).to_numpy()
    assert total == pytest.approx(lines["(margin)"] - lines["(reference)"])
    assert total.any()


def test_stored_rules_and_stock_decide_as_recorded(recipes):
    X, folder = recipes.table()[0][:60], HERE / "policy_7"
    options = {"rules": {"budget": {"spend": 40}, "per": "member", "explore": 0.3}, "stock": {}}
    for name, own in options.items():
        stored = pd.read_csv(folder / f"{name}_decided.csv")
        decided = load_policy(folder / name).decide(X, **own)
        pd.testing.assert_frame_equal(decided, stored, check_dtype=False, rtol=1e-5)


def test_a_stored_policy_reads_its_related_tables_as_recorded(recipes):
    X, _, tables = recipes.related_tables()
    policy, stored = load_policy(HERE / "policy_8/related"), HERE / "policy_8/related_decided.csv"
    decided = policy.decide(X[-60:], tables=tables, reasons=1).reset_index(drop=True)
    pd.testing.assert_frame_equal(decided, pd.read_csv(stored), check_dtype=False, rtol=1e-5)
    assert policy.predictor.features.related.table.keys() == tables.keys()


def test_rows_that_were_posted_in_format_2_are_added_to_their_tables(recipes, tmp_path):
    X, _, tables = recipes.related_tables()
    policy = load_policy(HERE / "policy_8/related")
    with RequestStore(Path(shutil.copy(HERE / "requests_2/requests.sqlite", tmp_path))) as store:
        posts = store.related()
    exported = tables | {"visits": tables["visits"][:-150], "customers": tables["customers"][:-5]}
    reader = TableReader([], "")
    sources = {name: TableSource(one.copy, reader) for name, one in exported.items()}
    held = replace(policy, _tables=HeldTables.read(policy, sources, posts, None).rows)
    assert held.decide(X[-60:]).equals(policy.decide(X[-60:], tables=tables))


def test_a_policy_of_format_6_explores_within_its_limits(recipes):
    X = pd.concat([recipes.table(start)[0] for start in range(0, 4_800, 240)], ignore_index=True)
    policy = load_policy(HERE / "policy_6/limits")
    policy = replace(
        policy, problem=replace(policy.problem, given_constraints=policy.problem.constraints[:1])
    )
    plain, lines = policy.decide(X), policy.decide(X, explore=0.5)
    assert (lines["decision"] != plain["decision"]).mean() > 0.05
    assert lines["propensity_1"].mean() == pytest.approx(plain["decision"].mean())


def test_today_s_format_has_the_stored_keys(recipes, tmp_path):
    def keys(value):
        if isinstance(value, dict):
            return {key: keys(one) for key, one in value.items() if key != "record"}
        return (
            [keys(one) for one in value if isinstance(one, dict)][:1]
            if isinstance(value, list)
            else None
        )

    recipes.fit("limits").policy_.save(tmp_path)
    now, then = (
        json.loads((one / "policy.json").read_text())
        for one in (tmp_path, HERE / "policy_8/limits")
    )
    assert keys(now) == keys(then)


def lines(folder):
    return [
        json.loads(line)
        for file in folder.glob("*/*.jsonl")
        for line in file.read_text().splitlines()
    ]


@pytest.mark.parametrize(
    ("name", "version"),
    [*product(NAMES, [1, 3]), *product(["limits", "own_estimator"], [2])],
)
def test_a_stored_journal_is_gone_on_from(name, version, recipes, tmp_path):
    stored = HERE / f"journal_{version}" / name
    policy = HERE / f"policy_{POLICY_OF_JOURNAL[version]}" / name
    made_with = json.loads((policy / "policy.json").read_text())["record"]["versions"]
    if (name, version) != ("limits", 1) and any(
        made_with[one] != versions()[one] for one in ("sklearn", "xgboost", "lightgbm", "catboost")
    ):
        pytest.skip("Under other libraries, the trials are rightly run again.")
    if name in NAMES[1:3] and sys.version_info[:2] != (3, 11):
        pytest.skip("A user's code is known by its bytecode, which each Python version changes.")
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    search = recipes.fit(name, tmp_path)
    assert lines(tmp_path) == lines(stored)
    assert sorted(search.cv_results_["time"]) == sorted(line["time"] for line in lines(stored))
    decided = search.policy_.decide(recipes.table(240)[0][:40])
    recorded = pd.read_csv(f"{policy}_decided.csv")
    pd.testing.assert_frame_equal(decided, recorded, check_dtype=False, rtol=1e-4)

    trials = search.n_iter
    for _ in ("extended", "read again"):
        assert (
            len(search.set_params(n_iter=trials + 2).fit(*recipes.table()).cv_results_)
            == trials + 2
        )
    assert (len([*tmp_path.iterdir()]), lines(tmp_path)[:trials]) == (1, lines(stored))


def test_so_is_one_without_limits(tune, recipes, tmp_path):
    row = np.arange(240)
    X = pd.DataFrame({"risk": row * 37 % 101, "shop": [*"abc"] * 80, "amount": 5.0 + row % 40})
    y = X["risk"] + row * 13 % 50 > 100
    few = {"n_estimators": hp.quniform("n", 2, 4, 1), "max_depth": 2}
    halves = [(row[:120], row[120:]), (row[120:], row[:120])]
    shutil.copytree(HERE / "journal_1/plain", tmp_path, dirs_exist_ok=True)
    spaces = dict.fromkeys(recipes.LEARNERS, few)
    search = tune(None, spaces, recipes.MONEY, n_iter=4, cv=halves, journal=tmp_path).fit(X, y)
    assert lines(tmp_path) == lines(HERE / "journal_1/plain")
    assert search.cv_results_["loss"].tolist() == sorted(line["loss"] for line in lines(tmp_path))


def test_a_journal_of_format_1_is_not_reused_by_code_that_predicts_otherwise(
    recipes, tmp_path, monkeypatch
):
    stored, predict = HERE / "journal_1/own_estimator", LogisticRegression.predict_proba
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(LogisticRegression, "predict_proba", lambda self, X: predict(self, X * 0.3))
    assert (
        recipes.fit("own_estimator", tmp_path).best_score_
        == recipes.fit("own_estimator").best_score_
    )
    (file,) = stored.glob("*/*.jsonl")
    assert (tmp_path / file.relative_to(stored)).read_bytes() == file.read_bytes()


@pytest.mark.parametrize(
    ("name", "rows", "feature"),
    [
        ("policy_3/features", "table_with_features", "note_score"),
        ("policy_4/zones", "table_with_zones", "at_hour"),
        ("policy_5/features", "table_with_features", "note_score"),
        ("policy_5/zones", "table_with_zones", "at_hour"),
    ],
)
def test_a_stored_policy_reads_its_text_times_and_history_as_recorded(
    name, rows, feature, recipes, tmp_path
):
    X, y = getattr(recipes, rows)()
    load_policy(HERE / name).save(tmp_path)
    for folder in (HERE / name, tmp_path):
        policy = load_policy(folder).with_history(X, y)
        assert feature in policy.prepare(X[440:])
        for part, found in {"decided": policy.decide, "prepared": policy.prepare}.items():
            stored = pd.read_csv(HERE / f"{name}_{part}.csv")
            stored = stored.drop(columns="history", errors="ignore").astype(float)
            np.testing.assert_allclose(
                found(X[440:])[stored.columns].astype(float), stored, rtol=1e-6
            )


def test_a_policy_of_format_4_notices_amounts_in_cents(recipes):
    X = recipes.table()[0]
    with pytest.raises(InputError, match="'amount' seems to be in another unit"):
        load_policy(HERE / "policy_4/limits").decide(X.assign(amount=100 * X["amount"]))


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("policy_1/estimates", "table_with_claims"),
        ("policy_4/quantities", "table_with_demand"),
        ("policy_4/experiment", "table_with_offers"),
        ("policy_5/estimates", "table_with_claims"),
        ("policy_5/quantities", "table_with_demand"),
        ("policy_5/experiment", "table_with_offers"),
    ],
)
def test_stored_trees_of_an_estimate_or_a_distribution_decide_as_recorded(
    name, rows, recipes, tmp_path
):
    X, stored = getattr(recipes, rows)()[0][:60], pd.read_csv(HERE / f"{name}_decided.csv")
    assert [*(HERE / name).glob("estimate-*")]
    load_policy(HERE / name).save(tmp_path)
    for folder in (HERE / name, tmp_path):
        decided = load_policy(folder).decide(X)
        pd.testing.assert_frame_equal(decided, stored, check_dtype=False, rtol=1e-5)


NOTEBOOK = HERE / "policy_4/notebook"


@pytest.mark.parametrize("name", sorted(one.name for one in NOTEBOOK.iterdir()))
def test_a_notebook_s_subclass_of_an_objective_finds_its_base_and_decides_as_recorded(
    name, recipes
):
    if sys.version_info[:2] != (3, 11):
        pytest.skip("A class that is pickled by value holds the bytecode of one Python version.")
    policy, stored = load_policy(NOTEBOOK / name, trust=True), f"{NOTEBOOK}_decided.csv"
    assert type(policy.objective).__name__ == name
    decided = policy.predict(recipes.table()[0][:40])
    assert decided.tolist() == pytest.approx(pd.read_csv(stored)[name].tolist())


def test_a_decision_log_of_format_2_gives_the_money_that_its_decisions_earned(tmp_path):
    shutil.copytree(HERE / "deployment_2/decision_log", tmp_path, dirs_exist_ok=True)
    rows, log = (
        pd.read_csv(HERE / "deployment_2/decided.csv"),
        DecisionLog(Location.local(tmp_path)),
    )
    outcomes = {"outcomes.csv": rows[["key", "status"]]}
    _, summary = monitor(join_outcomes(log, outcomes, JoinOptions("key", "status", {})), None)
    flagged, is_fraud = rows["decision"] == "fraud", rows["status"] == "fraud"
    earned = np.where(flagged, -5 * ~is_fraud, -rows["amount"] * is_fraud)
    assert summary["total"]["payoff"] == pytest.approx(earned.sum())
    assert summary["total"]["known"] == len(rows)


def test_a_policy_for_unseen_outcomes_in_format_6_still_decides_explores_and_counts(recipes):
    folder, (X, y) = HERE / "policy_6", recipes.table_with_loans()
    policy = load_policy(folder / "unseen")
    stated = X.assign(stated=1.0 * X["months"].notna())
    found = {
        "decided": policy.decide(X[:60], explore=0.2),
        "ledger": evaluate(policy, stated, y, propensity="stated").ledger[:60],
    }
    for name, lines in found.items():
        stored = pd.read_csv(folder / f"unseen_{name}.csv")
        if name == "decided":  # Other rows are drawn now, with the same propensities.
            assert lines["propensity_approve"].tolist() == pytest.approx(
                stored["propensity_approve"]
            )
            is_drawn = lines["explored"] | stored["explored"]
            lines, stored = lines[~is_drawn], stored[~is_drawn]
        pd.testing.assert_frame_equal(lines[[*stored]], stored, check_dtype=False, rtol=1e-5)
    assert found["ledger"]["unproven"].equals((X["risk"] >= 75)[:60].rename("unproven"))
