"""Experiments in which a column that the policy may not read went with the action."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from bottomline import InputError, PayoffTable, evaluate, load_policy

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain")
TABLE = PayoffTable({"none": {0: 0, 1: "value"}, "call": {0: -6, 1: "value - 6"}})


def calls(rows, seed, effect=0.0):
    """Some regions are called more often, and would buy more anyway."""
    rng = np.random.default_rng(seed)
    region = rng.integers(0, 30, rows)
    keenness = 1.6 * np.cos(region / 9)
    is_called = rng.random(rows) < expit(keenness)
    X = pd.DataFrame({"need": rng.normal(size=rows), "value": rng.uniform(10, 120, rows)})
    X = X.assign(region=region + 100 * seed, arm=np.where(is_called, "call", "none"))
    chance = 0.7 * expit(keenness - 0.5) + effect * is_called * (X["need"] > 0)
    return X, 1 * (rng.random(rows) < chance)


@pytest.fixture
def search(tune):
    def make(**options):
        return tune(scoring=TABLE, treatment="arm", models=["lightgbm"], n_iter=1, **options)

    return make


def measured_effect(report):
    return report.figures["experiment"]["arms"][1]["effect"]["measured"]


@pytest.mark.parametrize("role", ["protected", "confirmed", "time", "groups", "id"])
def test_a_useless_action_has_no_effect_whatever_the_confounders_role(role, search):
    options = {"protected": {"protected": ["region"]}, "time": {"time": "region"}, "groups": {}}
    options["id"] = {"id": "region"}
    options["confirmed"] = {"ignore": ["region"], "confirmed": {"region": ["treatment"]}}
    (X, y), test = calls(4000, 0), calls(4000, 1)
    assert y.groupby(X["arm"]).mean().diff()["none"] < -0.12
    found = search(**options[role]).fit(X, y, groups=X["region"] if role == "groups" else None)
    lines = found.policy_.decide(test[0][["need", "value"]])
    report = evaluate(found, *test)
    assert abs(lines["effect_call"].mean()) < 0.045
    assert abs(measured_effect(report)) < 0.045
    assert not report.figures["gain_is_clear"]
    assert role == "id" or report.figures["experiment"]["balance"][0]["column"] == "region"


def test_a_real_effect_is_found_and_the_policy_keeps_nothing_of_the_confounder(search, tmp_path):
    def named(X, y):
        return X.assign(region=(X["region"] % 100).map("district {}".format)), y

    (X, y), (new, later) = named(*calls(5000, 0, 0.25)), named(*calls(4000, 1, 0.25))
    found = search(protected=["region"]).fit(X, y)
    found.policy_.save(tmp_path)
    assert not any(b"district" in file.read_bytes() for file in tmp_path.iterdir())
    policy = load_policy(tmp_path)
    lines = policy.decide(new)
    assert lines.equals(policy.decide(new.drop(columns="region")))
    effects = lines["effect_call"].groupby(new["need"] > 0).mean()
    assert effects.tolist() == pytest.approx([0, 0.25], abs=0.07)
    truth = (lines["decision"] == "call") @ (0.25 * (new["need"] > 0) * new["value"] - 6)
    low, high = evaluate(policy, new, later, baseline="none").figures["today"]["gain_interval"]
    assert 0 < low < truth < high
    repriced = policy.reprice(out_of_fold=found.out_of_fold_)
    assert repriced.metadata.validation.gain == pytest.approx(policy.metadata.validation.gain)
    with pytest.raises(InputError, match="the action depended on 'region'"):
        evaluate(policy, new.drop(columns="region"), later, protected=[])


def test_a_column_that_only_evaluate_is_told_of_adjusts_too(search):
    X, y = calls(1500, 0)
    found = search().fit(X.drop(columns="region"), y)
    X, y = calls(5000, 1)
    X = X.assign(planned=np.where(X["region"] < 115, "call", "none"))
    assert measured_effect(evaluate(found, X, y)) > 0.12
    for options in ({"protected": ["region"]}, {"baseline": "planned"}):
        assert abs(measured_effect(evaluate(found, X, y, **options))) < 0.06


def test_an_ignored_column_is_asked_about_only_if_the_answer_matters(search):
    X, y = calls(4000, 0)
    with pytest.raises(InputError, match=r"'region' is ignored.*`confirmed`.*`known_after`"):
        search(ignore=["region"]).fit(X, y)
    with pytest.raises(InputError, match="the action depends on 'region'"):
        search(protected=["region"], propensity={"call": (X["arm"] == "call").mean()}).fit(X, y)
    with pytest.raises(InputError, match="The action follows from 'region'"):
        search(protected=["region"]).fit(X.assign(arm=np.where(X["region"] < 9, *TABLE.table)), y)


def test_columns_from_after_the_action_never_hide_its_effect(search):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"value": rng.uniform(10, 120, 8000), "arm": rng.choice([*TABLE.table], 8000)})
    minutes = rng.normal(size=8000) + (X["arm"] == "call")
    visit = minutes > 0.5
    y = 1 * (visit & (rng.random(8000) < 0.5))
    X = X.assign(visit=visit, paid=y * X["value"], script=X["arm"].str.upper(), empty=np.nan)
    ignored = ["visit", "paid", "script", "empty"]
    noisy = X.assign(minutes=minutes + rng.normal(0, 2, 8000))
    with pytest.raises(InputError, match="'minutes' is ignored"):
        search(ignore=[*ignored, "minutes"]).fit(noisy, y)
    found = search(ignore=ignored, known_after=["minutes"]).fit(noisy[:4000], y[:4000])
    report = evaluate(found, noisy[4000:], y[4000:])
    assert report.figures["experiment"]["design"] == "constant"
    assert measured_effect(report) == pytest.approx(0.19, abs=0.04)  # Half of 69% less 31%.


def by_postcode(rows, seed, postcodes):
    """Rich postcodes are called more often, and buy more anyway. A call does nothing."""
    rng = np.random.default_rng(seed)
    postcode = rng.integers(0, postcodes, rows)
    is_rich = np.random.default_rng(9).random(postcodes)[postcode] < 0.4
    is_called = rng.random(rows) < np.where(is_rich, 0.8, 0.2)
    X = pd.DataFrame({"postcode": 10_000 + postcode, "value": rng.uniform(10, 120, rows)})
    X["arm"] = np.where(is_called, "call", "none")
    return X, 1 * (rng.random(rows) < 0.15 + 0.4 * is_rich)


@pytest.mark.parametrize("postcodes", [500, 1_500])
@pytest.mark.parametrize("spelled", [int, hex])
@pytest.mark.parametrize("protected", [["postcode"], None])
def test_a_confounder_with_few_rows_of_each_value_is_adjusted_for(
    protected, spelled, postcodes, search
):
    (X, y), (new, later) = (by_postcode(6_000, seed, postcodes) for seed in (0, 1))
    X, new = (one.assign(postcode=one["postcode"].map(spelled)) for one in (X, new))
    report = evaluate(search(protected=protected).fit(X, y), new, later, baseline="value < 0")
    assert measured_effect(report) == pytest.approx(0, abs=0.06)  # Unadjusted, it is 0.23.
    assert not report.figures["today"]["gain_is_clear"]


@pytest.mark.parametrize("share", [0.03, 1 / 3])
def test_but_a_random_action_needs_no_such_adjustment(share, search):
    X, y = by_postcode(12_000, 0, 6_000)
    X["arm"] = np.where(np.random.default_rng(1).random(len(X)) < share, "call", "none")
    found = search(protected=["postcode"]).fit(X, y)
    assert found.out_of_fold_["out_of_fold.propensity_1"].nunique() == 1
