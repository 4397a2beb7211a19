"""Searching on a sample, and adding up the money over every row."""

import json
import os
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from bottomline import (
    BayesSearchCV,
    CostBenefitMatrix,
    InputError,
    Newsvendor,
    PayoffTable,
    Related,
    Rule,
    evaluate,
    load_policy,
)
from bottomline.policy.policy import reader_of
from bottomline.search.bayes_search import policy_of, training_rows_of

pytestmark = pytest.mark.slow

COSTS = CostBenefitMatrix(true_positive=-3, false_positive=-3, false_negative="-amount")
REVIEW = {"pass": {1: "-amount"}, "review": {0: -2, 1: "-2 - 0.3 * amount"}, "block": {0: -9, 1: 0}}
MONEY = ["rows", "population", "positives", "payoff", "gain", "gain_per_row", "savings", "flagged"]
MONEY += ["gain_over_yardstick", "expected_payoff", "best_constant", "yardstick", "largest_rows"]
MONEY += ["actions", "outcomes", "results"]


def quick(scoring=COSTS, **options):
    usual = {"n_iter": 1, "models": ["lightgbm"], "random_state": 0, "verbose": False}
    usual["param_distributions"] = {"n_estimators": 40, "num_leaves": 4, "learning_rate": 0.15}
    return BayesSearchCV(scoring=scoring, **usual | {"sample_size": 2_000} | options)


def parted(rows, count=5):
    return dd.from_pandas(rows, npartitions=count)


def pair(rows):
    return rows.drop(columns="fraud"), rows["fraud"]


def same(ours, theirs):
    if isinstance(ours, dict):
        return ours.keys() == theirs.keys() and all(same(ours[key], theirs[key]) for key in ours)
    if isinstance(ours, list):
        return len(ours) == len(theirs) and all(map(same, ours, theirs))
    return ours == (pytest.approx(theirs, rel=1e-9) if isinstance(theirs, float) else theirs)


@pytest.mark.parametrize(
    "as_given", [lambda rows: pair(rows), lambda rows: (parted(rows), "fraud")]
)
def test_calibration_and_constraints_hold_for_the_whole_table(as_given, many):
    search = quick(limits={"max_share": 0.04}, sample_size=5_000).fit(*as_given(many(60_000)[0]))
    rows, chance = many(60_000, seed=1)
    decided = search.policy_.decide(pair(rows)[0])
    assert decided["probability"].mean() == pytest.approx(chance.mean(), rel=0.1)
    assert decided["decision"].mean() == pytest.approx(0.04, rel=0.12)
    used = search.rows_used_
    assert used["table"] == 60_000
    assert used["trials"] == pytest.approx(5_000, rel=0.06)
    assert used["trials"] < used["final"] <= used["given"]
    assert search.cv_results_["weight"].sum() == pytest.approx(1)
    tighter = search.policy_.reprice(limits={"max_share": 0.02}, out_of_fold=search.out_of_fold_)
    assert tighter.predict(pair(rows)[0]).mean() == pytest.approx(0.02, rel=0.2)


def test_the_final_models_stop_growing_when_more_rows_add_nothing(many):
    rows = many(70_000)[0][["risk", "amount"]].assign(risk=lambda table: table["risk"] > 0)
    y = np.random.default_rng(0).random(len(rows)) < np.where(rows["risk"], 0.5, 0.1)
    one = {"n_estimators": 1, "num_leaves": 2}
    search = quick(sample_size=1_000, param_distributions=one).fit(rows, y)
    assert [point["pays"] for point in search.rows_used_["curve"]] == [True, False]
    assert search.rows_used_["final"] < 19_000
    held_out = search.out_of_fold_
    assert held_out["amount"].tolist() == rows["amount"][held_out["out_of_fold.row"]].tolist()
    assert "No gain is claimed" in repr(evaluate(search.policy_, rows, y))


def test_a_small_table_is_used_whole_however_it_comes(many):
    rows, _ = many(3_000)
    X, y = pair(rows)
    expected, frame = quick(sample_size=np.inf).fit(X, y), parted(rows)
    for given in [(X, y), (frame, "fraud"), pair(frame), (pair(frame)[0], y)]:
        search = quick().fit(*given)
        assert search.rows_used_ is None
        assert search.policy_.decide(X).equals(expected.policy_.decide(X))
    later = many(3_000, seed=1)[0]
    ledger = evaluate(search, parted(later), "fraud").ledger
    assert ledger.equals(evaluate(search, *pair(later)).ledger)


@pytest.mark.parametrize(
    ("options", "asked"),
    [
        ({}, {"segments": ["shop"]}),
        ({"time": "at", "gap": "7D"}, {"baseline": "amount > 300", "as_of": "2026-05-20"}),
        (
            {"scoring": PayoffTable(REVIEW), "rules": [Rule("small", "amount < 5", action="pass")]},
            {},
        ),
        ({"limits": {"max_share": 0.03}}, {"explore": 0.05}),
        ({"time": "at", "entities": ["card"], "gap": "3D"}, {}),
        ({"time": "at", "related": {"cards": Related(on="card")}}, {}),
        ({}, {"groups": "card", "sample_weight": "count"}),
    ],
)
def test_the_test_figures_are_those_of_all_the_rows_in_memory(options, asked, many):
    cards = pd.DataFrame({"card": range(400), "age": np.arange(400) % 7})
    tables = {"cards": cards} if "related" in options else None
    earlier, rows = many(start="2025-08-04")[0], many(seed=1, start="2026-01-01")[0]
    search = quick(**options).fit(parted(earlier), "fraud", tables=tables)
    rows["count"] = 1 + rows["card"] % 3
    report = evaluate(search, parted(rows), "fraud", sample_size=2_000, n_jobs=2, **asked)
    weights = {"sample_weight": rows["count"]} if "sample_weight" in asked else {}
    found, true = report.figures, evaluate(search, *pair(rows), **asked | weights).figures
    assert found["sample"]["rows"] < 4_500 < found["rows"]
    for key in [*MONEY, "segments", "periods"]:
        assert same(found[key], true[key]), key
    for name, line in true["baselines"].items():
        is_estimate = name == "no_model" and {"limits", "entities"} & {*options}
        error = 0.05 * abs(line["payoff"]) if is_estimate else 1e-6
        assert found["baselines"][name]["payoff"] == pytest.approx(line["payoff"], abs=error)
    assert same([one["value"] for one in found["limits"]], [one["value"] for one in true["limits"]])
    ours, theirs = ((one["today"] or one)["gain_interval"] for one in (found, true))
    assert ours == pytest.approx(theirs, abs=0.12 * (theirs[1] - theirs[0]))
    assert report.ledger["payoff"].sum() == pytest.approx(found["payoff"])
    assert report.ledger["rows"].sum() == found["rows"]
    assert f"exact sums over all {found['rows']:,} test rows" in report.html
    assert json.loads(json.dumps(report.summary, allow_nan=False))["test"] == found
    assert pickle.loads(pickle.dumps(report)).html == report.html


def test_the_same_for_quantities(many):
    def demand(seed):
        rows = many(seed=seed)[0].drop(columns=["fraud", "at", "card"])
        return rows.assign(sold=np.random.default_rng(seed).poisson(np.exp(2 + rows["risk"] / 2)))

    search, rows = quick(Newsvendor(3, 1)).fit(parted(demand(0)), "sold"), demand(1)
    report = evaluate(search, parted(rows), "sold", sample_size=2_000, baseline=9)
    true = evaluate(search, rows.drop(columns="sold"), rows["sold"], baseline=9).figures
    for part in (
        lambda k: k["payoff"],
        lambda k: k["today"]["gain"],
        lambda k: k["forecast"]["gain"],
        lambda k: k["quantity"],
        lambda k: k["baselines"]["today"]["quantity"],
        lambda k: k["baselines"]["no_model"]["quantity"],
    ):
        assert part(report.figures) == pytest.approx(part(true))
    assert "exact sums" in report.html
    assert "These figures are estimates from a weighted sample" in report.html


def test_the_best_constant_is_that_of_all_the_rows(many):
    rows, search = many(seed=1)[0], quick().fit(*pair(many(3_000)[0]))
    even = (rows["fraud"] * rows["amount"]).mean()
    for factor, best in [(0.9999, 1), (1.0001, 0)]:
        costs = CostBenefitMatrix(-even * factor, 0, -even * factor, "-amount")
        policy = search.policy_.reprice(costs, out_of_fold=search.out_of_fold_)
        found = evaluate(policy, parted(rows), "fraud", sample_size=1_000).figures
        assert found["best_constant"] == best
        assert found["gain"] == pytest.approx(evaluate(policy, *pair(rows)).figures["gain"])


def test_a_history_comes_from_all_the_rows(many):
    rows, later = many()[0], many(500, seed=1, start="2025-03-01")[0]
    search = quick(time="at", entities=["card", "shop"], gap="3D").fit(parted(rows), "fraud")
    whole, names = (
        search.policy_.with_history(*pair(rows)),
        [*search.policy_.predictor.features.derived],
    )
    trained = training_rows_of(search).frame
    true = reader_of(whole).dataset(*pair(rows)).frame
    pd.testing.assert_frame_equal(trained[names], true.loc[trained.index, names])
    X = pair(later)[0][:100]
    assert policy_of(search, None).decide(X).equals(whole.decide(X))
    assert search.policy_.decide(X, history=pair(parted(rows))).equals(whole.decide(X))
    with pytest.raises(InputError, match="The history has no row between"):
        search.predict(X.assign(at=X["at"] + pd.Timedelta(days=100)))


def test_the_training_table_proves_no_gain_although_most_of_it_was_not_drawn(many, tmp_path):
    rows = many()[0].drop(columns="at")
    quick().fit(parted(rows), "fraud").policy_.save(tmp_path)
    for given in (pair(rows), (parted(rows), "fraud")):
        assert "No gain is claimed" in repr(
            evaluate(load_policy(tmp_path), *given, sample_size=2_000)
        )
    mixed = pd.concat([rows[:1_000], many(9_000, seed=1)[0].drop(columns="at")], ignore_index=True)
    report = evaluate(load_policy(tmp_path), *pair(mixed))
    assert report.figures["repeats_by_reason"]["training_rows"] <= 1_000
    assert "these rows may be training rows" in repr(report)
    assert "Drop the test rows that are in the training table" in report.html


def test_a_budget_is_shared_out_among_all_the_test_rows(many):
    search, rows = quick().fit(*pair(many(3_000)[0])), many(seed=1)[0]
    ledger = evaluate(search, parted(rows), "fraud", budget=70, sample_size=1_000).ledger
    assert (
        ledger["decision"].tolist() == search.policy_.decide(rows, budget=70)["decision"].tolist()
    )


def test_an_experiment_is_drawn_evenly_and_its_figures_say_that_they_are_estimates(many):
    def experiment(seed):
        rows, rng = many(seed=seed)[0].drop(columns=["at", "card"]), np.random.default_rng(seed + 9)
        arm = rng.choice(["none", "call"], len(rows))
        left = rng.random(len(rows)) < 0.4 - 0.3 * (arm == "call") * (rows["risk"] > 0)
        return rows.assign(arm=arm, fraud=left.astype(int))

    table = PayoffTable({"none": {0: 0, 1: -20}, "call": {0: -2, 1: -22}})
    search = quick(table, treatment="arm", param_distributions=None).fit(
        parted(experiment(0)), "fraud"
    )
    report = evaluate(
        search, parted(rows := experiment(1)), "fraud", baseline="none", sample_size=4_000
    )
    true = (search.predict(pair(rows)[0]) == "call") @ (6 * (rows["risk"] > 0) - 2)
    low, high = report.figures["today"]["gain_interval"]
    assert 0 < low < true < high
    assert "The test figures are estimates from a weighted sample" in repr(report)


def test_a_cluster_gives_the_same_even_if_a_worker_is_killed(many, cluster, tmp_path, capsys):
    def killing_once(rows):
        if len(rows) and rows.index[0] > 10_000 and armed.exists():
            armed.unlink()
            os._exit(1)
        return rows

    armed, address = tmp_path / "armed", cluster.scheduler.address
    earlier, rows = (parted(many(seed=seed)[0], 8) for seed in (0, 1))
    alone, shared = quick().fit(earlier, "fraud"), quick(scheduler=address)
    armed.touch()
    shared.fit(earlier.map_partitions(killing_once, meta=earlier._meta), "fraud")
    assert not armed.exists()
    armed.touch()
    spoiled = rows.map_partitions(killing_once, meta=rows._meta)
    found = evaluate(shared, spoiled, "fraud", sample_size=2_000, scheduler=address)
    assert not armed.exists()
    assert found.figures == evaluate(alone, rows, "fraud", sample_size=2_000).figures
    assert "Testing: 100%" in capsys.readouterr().err
    cluster.wait_for_workers(2)


def test_a_cluster_gives_the_same_features_to_keys_that_are_text(many, cluster, monkeypatch):
    monkeypatch.setattr("bottomline.features.related.large.MAX_CELLS_HELD", 1_000)
    rows = many()[0].assign(card=lambda one: "card-" + one["card"].astype(str))
    visits = parted(rows[["card", "at", "risk"]].assign(at=rows["at"] - pd.Timedelta(minutes=1)))
    options = {"time": "at", "entities": ["card"], "gap": "3D", "ignore": ["risk"]}
    options["related"] = {"visits": Related("card", "at")}
    alone, shared = (
        quick(**options, scheduler=one).fit(parted(rows), "fraud", tables={"visits": visits})
        for one in (None, cluster.scheduler.address)
    )
    assert "latest risk of visits" in training_rows_of(alone).frame
    pd.testing.assert_frame_equal(training_rows_of(shared).frame, training_rows_of(alone).frame)


def test_a_sample_that_could_not_be_held_is_refused_before_it_is_drawn(many, monkeypatch):
    monkeypatch.setattr("bottomline.partitions.table.PILOT_ROWS", 1_000)
    monkeypatch.setattr("bottomline.data.reading.MAX_CELLS", 40_000)
    with pytest.raises(InputError, match=r"more than 40,000 cells.* lower `sample_size`"):
        quick().fit(parted(many()[0]), "fraud")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda frame: (frame, "frod"), "`y` is 'frod', which X lacks. Choose from 'at'"),
        (lambda frame: (frame, frame["fraud"].repartition(npartitions=2)), "differ in partitions"),
        (lambda frame: (frame, frame[frame["risk"] > 0]["fraud"]), "X and `y` have different rows"),
        (lambda frame: (frame, frame[["fraud"]]), "`y` is a table"),
        (lambda frame: (frame[frame["risk"] > 99], "fraud"), "has no rows"),
    ],
)
def test_a_mistake_is_named(given, message, many):
    with pytest.raises(InputError, match=message):
        quick().fit(*given(parted(many(500)[0])))
