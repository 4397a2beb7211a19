"""Protected columns, the figures by group, alternatives, and the model card."""

import json
from hashlib import sha256

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics
from scipy import stats
from scipy.stats.contingency import association as cramers_v
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from bottomline import (
    BinaryClassificationObjective,
    CostBenefitMatrix,
    InputError,
    evaluate,
    find_alternatives,
    fit_policy,
    load_policy,
)
from bottomline.ledger.intervals import Clusters
from bottomline.report.bins import Bins
from bottomline.report.groups import association, impact_ratios, share
from bottomline.report.sections.fairness import impact_ratio

TODAY = {"decline": "delinquencies > 0"}


def groups_in(report, column):
    (found,) = (one for one in report.figures["fairness"]["columns"] if one["column"] == column)
    return {group["name"]: group for group in found["groups"]}


@pytest.fixture(scope="module")
def report(lending, new_loans):
    card = {"purpose": "To lend.\n<script>alert(1)</script>", "owner": "Risk & Co"}
    return evaluate(lending, *new_loans, baseline=TODAY, currency="$", card=card)


def test_nothing_reads_a_protected_column(lending, loans, new_loans, tmp_path):
    lending.policy_.save(tmp_path)
    X, policy = new_loans[0][:200], load_policy(tmp_path)
    lines = policy.decide(X, reasons=2)
    assert lines.equals(policy.decide(X.drop(columns=["sex", "age"]), reasons=2))
    assert lines.equals(policy.decide(X.assign(sex="?", age="old"), reasons=2))
    assert policy.reprice(CostBenefitMatrix(0, 0, -1, -5)).problem.protected == {
        "sex": [],
        "age": [25, 62],
    }
    blind = (
        clone(lending)
        .set_params(protected=None)
        .fit(loans[0].drop(columns=["sex", "age"]), loans[1])
    )
    assert blind.predict_proba(X) == pytest.approx(policy.predict_proba(X))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("side", ["policy", "today"])
def test_the_figures_agree_with_fairlearn(side, weighted, lending, new_loans):
    X, y = new_loans
    weights = np.random.default_rng(0).uniform(1, 5, len(y)) if weighted else np.ones(len(y))
    report = evaluate(lending, X, y, weights if weighted else None, baseline=TODAY)
    ending = "" if side == "policy" else "_today"
    declined = 1 * (report.ledger[f"decision{ending}"] == "decline")
    names = ["under 25", "25 to under 62", "62 and over"]
    bands = pd.cut(X["age"], [0, 25, 62, 200], right=False, labels=names).astype(str)
    lowest = []
    for column, values in {"sex": X["sex"], "age": bands}.items():
        measures = {
            name: getattr(metrics, name)
            for name in ("selection_rate", "false_positive_rate", "false_negative_rate")
        }
        by_group = metrics.MetricFrame(
            metrics=measures,
            y_true=y,
            y_pred=declined,
            sensitive_features=values,
            sample_params={name: {"sample_weight": weights} for name in measures},
        ).by_group
        groups = groups_in(report, column)
        assert {*groups} == {*by_group.index}
        for name, group in groups.items():
            own, rows = group[side], (values == name).to_numpy()
            found = [
                own["action_shares"][1],
                own["false_positive_rate"],
                own["false_negative_rate"],
            ]
            assert [one["value"] for one in found] == pytest.approx(by_group.loc[name].tolist())
            payoff = report.ledger[f"payoff{ending}"][rows].sum() / weights[rows].sum()
            assert own["payoff_per_row"]["value"] == pytest.approx(payoff)
            chance = np.average(report.ledger["probability"][rows], weights=weights[rows])
            assert group["predicted"] == pytest.approx(chance)
            assert group["observed"]["value"] == pytest.approx(
                np.average(y[rows], weights=weights[rows])
            )
        lowest.append(
            metrics.demographic_parity_ratio(
                y, 1 - declined, sensitive_features=values, sample_weight=weights
            )
        )
        assert min(one[side]["impact_ratio"]["value"] for one in groups.values()) == pytest.approx(
            lowest[-1]
        )
    assert report.figures["fairness"][f"lowest{ending}"]["value"] == pytest.approx(min(lowest))


def test_a_share_has_wilson_s_interval():
    for hits in (0, 3, 40):
        found = share(np.arange(40) < hits, np.ones(40, bool), Clusters(np.ones(40)))
        assert found["interval"] == pytest.approx(
            stats.binomtest(hits, 40).proportion_ci(method="wilson")
        )


@pytest.mark.parametrize("copies", [1, 8])
def test_the_ratio_s_interval_keeps_its_level_also_when_customers_recur(copies):
    rng, held = np.random.default_rng(0), []
    group, customer = np.repeat(np.arange(400) < 100, copies) * 1, np.repeat(range(400), copies)
    clusters = Clusters(np.ones(len(group)), customer if copies > 1 else None)
    for _ in range(300):
        favoured = rng.random(400)[customer] < np.where(group, 0.45, 0.75)
        low, high = impact_ratios(favoured, Bins(group, ["a", "b"]), clusters)[1]["interval"]
        held.append(low <= 0.6 <= high)
    assert 0.92 <= np.mean(held) < 0.99


def test_tiny_and_unknown_groups_are_shown_but_decide_nothing(lending, new_loans, report):
    X, y = new_loans
    approved = np.flatnonzero(lending.predict(X) == "approve")
    declined = np.flatnonzero(lending.predict(X) == "decline")
    sex = X["sex"].to_numpy(object, copy=True)
    sex[approved[:5]], sex[declined[:40]] = "other", None
    found = evaluate(lending, X.assign(sex=sex), y, protected=["sex"])
    large = {name: one["is_large"] for name, one in groups_in(found, "sex").items()}
    assert large == {"male": True, "female": True, "other": False, "(empty)": False}
    assert found.figures["fairness"]["lowest"]["group"] == "female"
    assert groups_in(found, "sex")["male"]["policy"]["impact_ratio"]["value"] == 1


def test_a_tiny_group_counts_if_it_is_clearly_worse_off(lending, new_loans):
    X, y = new_loans
    declined = np.flatnonzero(lending.predict(X) == "decline")
    found = [
        evaluate(
            lending,
            X.assign(few=np.isin(range(len(X)), declined[:size])),
            y,
            protected="few",
            favorable="approve",
        )
        for size in (12, 1)
    ]
    assert [impact_ratio(one.summary) for one in found] == [0, None]
    assert "There is no impact ratio for 'few'" in repr(found[1])


def test_the_favourable_action_is_given_or_assumed_whatever_its_name(lending, new_loans, loans):
    assumed = evaluate(lending, *new_loans).figures["fairness"]
    assert (assumed["favorable"], assumed["is_assumed"]) == (["approve"], True)
    guessed = evaluate(fit_policy("utilization", *loans, scoring="f1", protected="sex"), *new_loans)
    assert ("set `favorable`" in repr(guessed), impact_ratio(guessed.summary)) == (True, None)
    other = evaluate(lending, *new_loans, favorable="decline", protected="sex")
    assert other.figures["fairness"]["lowest"]["group"] == "male"
    X, y = loans[0], loans[1].map({0: "Good", 1: "Bad"})
    policy = fit_policy("utilization", X, y, scoring="f1", positive="Good", protected=["sex"])
    assert evaluate(policy, X, y).figures["fairness"]["favorable"] == ["Bad"]


def test_proxies_are_named_and_many_levels_alone_make_none(report):
    found = {one["column"]: one["proxies"] for one in report.figures["fairness"]["columns"]}
    assert [[one["column"] for one in found[name]] for name in ("sex", "age")] == [
        ["weekly_hours"],
        ["years_of_credit"],
    ]
    rng, ones = np.random.default_rng(0), np.ones(20_000)
    postcode, group = rng.integers(0, 500, 20_000), rng.integers(0, 2, 20_000)
    assert association(postcode, group, ones) < 0.05
    group = 1 * (rng.random(20_000) < np.where(postcode % 2, 0.8, 0.2))
    plain = cramers_v(pd.crosstab(postcode % 2, group).to_numpy())
    assert association(postcode, group, ones) == pytest.approx(plain, abs=0.01)


def test_a_policy_that_reads_the_column_can_be_audited(loans, new_loans):
    policy = fit_policy("age", *loans)
    found = evaluate(policy, *new_loans, protected={"age": 40})
    assert "decides by 'age'" in repr(found)
    assert "No model and no rule reads" not in found.html


def test_quantities_experiments_and_three_labels_have_their_own_figures(
    orders, new_demand, coupons, experiment_maker, payments, tune
):
    found = evaluate(orders, *new_demand, protected=["shop"])
    own, rows = groups_in(found, "shop")["town"], new_demand[0]["shop"] == "town"
    assert own["policy"]["mean_decision"]["value"] == pytest.approx(
        found.ledger["decision"][rows].mean()
    )
    assert (found.figures["fairness"]["lowest"], "Mean decision" in found.model_card.html) == (
        None,
        True,
    )
    found = evaluate(coupons, *experiment_maker(1000, 1)[:2], protected=["channel"])
    assert found.figures["fairness"]["favorable"] == ["coupon"]
    assert "By channel" in found.html + found.model_card.html
    X, y = payments[0], payments[1] + (payments[0]["risk"] > -0.5)
    found = evaluate(tune(protected=["shop"]).fit(X, y), X, y)
    wrong = (found.ledger["decision"] != y)[X["shop"] == "fuel"].mean()
    assert groups_in(found, "shop")["fuel"]["policy"]["error_rate"]["value"] == pytest.approx(wrong)
    assert "Error rate" in found.html


class ByGroup(BinaryClassificationObjective):
    name, greater_is_better, score_needs_proba = "By group", True, False

    def objective_function(self, y_true, y_predicted, X=None, sample_weight=None):
        return np.mean(y_true == y_predicted)

    def decision_function(self, ypred_proba, threshold=0.5, X=None):
        return ypred_proba > threshold + 0.1 * (X["sex"] == "male")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protected": ["gender"]}, "`protected` needs the column 'gender'"),
        ({"protected": {"age": "young"}}, "Give the numbers at which"),
        ({"protected": {"age": range(99)}}, "too many bands"),
        ({"protected": {"sex": [1]}}, "Bands are for numbers"),
        ({"scoring": CostBenefitMatrix(0, 0, -1, "-age")}, "A payoff reads 'age'"),
        ({"scoring": ByGroup()}, "reads a column that is in `protected`"),
        ({"monotone": {"age": 1}}, "No model reads 'age'"),
        ({"time": "age"}, "take it out of `time`"),
    ],
)
def test_any_way_to_read_one_is_refused_before_training(options, message, loans, tune):
    with pytest.raises(InputError, match=message):
        tune(**{"protected": ["sex", "age"]} | options).fit(*loans)


def test_other_mistakes_are_named(lending, loans, new_loans):
    X, y = new_loans
    model = LogisticRegression().fit(loans[0][["age", "utilization"]], loans[1])
    with pytest.raises(InputError, match="Fit it without that column"):
        fit_policy(model, X, y, protected=["age"])
    with pytest.raises(InputError, match="needs the column 'sex'"):
        evaluate(lending, X.drop(columns="sex"), y)
    assert evaluate(lending, X.drop(columns="sex"), y, protected=[]).figures["fairness"] is None
    for options, message in (
        ({"favorable": "aprove"}, "Did you mean 'approve'"),
        ({"favorable": ["approve", "decline"]}, "not all of them"),
        ({"card": {"limits": "None"}}, "limits_of_use"),
    ):
        with pytest.raises(InputError, match=message):
            evaluate(lending, X, y, **options)
    with pytest.raises(InputError, match="not the rows that the search was fitted on"):
        find_alternatives(lending, X, y)


@pytest.mark.filterwarnings("ignore:No proven gain")
def test_alternatives_are_measured_out_of_fold_and_keep_the_constraints(lending, loans, new_loans):
    found = find_alternatives(lending, *loans, trials=1, proxies=1)
    both = "without_weekly_hours_years_of_credit"
    assert found["original"] is lending
    assert [*found][2:] == ["without_weekly_hours", "without_years_of_credit", both]
    for name, search in found.items():
        table = search.out_of_fold_
        approved = (0.1 - 0.7 * table["out_of_fold.probability_1"]) * table["amount"] >= 120
        earned = approved * ((0.1 - 0.7 * table["out_of_fold.outcome"]) * table["amount"] - 120)
        bands = np.digitize(table["age"], [25, 62])
        ratio = min(
            metrics.demographic_parity_ratio(approved, approved, sensitive_features=one)
            for one in (table["sex"], bands)
        )
        assert found.table.loc[name, ["payoff_per_row", "impact_ratio"]].tolist() == pytest.approx(
            [earned.mean(), ratio]
        )
        assert search.policy_.metadata.monotone == lending.monotone
    ratios = {one["name"]: one["impact_ratios"]["sex"] for one in found.lines}
    assert ratios["without_weekly_hours"] > ratios["original"]
    assert {*found[both].cv_results_["param_model"]} == {*lending.policy_.blend.shares}
    assert "weekly_hours" not in found[both].policy_.explain(new_loans[0][:1])
    report = evaluate(found[both], *new_loans, alternatives=found)
    assert f"{both} (this policy)" in report.html
    assert "alternatives" in report.charts
    with pytest.raises(InputError, match="Did you mean 'without_weekly_hours'"):
        found["without_hours"]


@pytest.mark.parametrize("width", [390, 1280])
def test_the_report_and_the_card_in_a_browser(width, report, lending, show, tmp_path):
    page = show(report.html, width)
    assert page.locator("#fairness table").count() == 6
    assert page.locator("figure", has_text="Mean probability of").count() == 2
    card = show(report.model_card.html, width)
    lending.policy_.save(tmp_path / "policy")
    digest = sha256((tmp_path / "policy/policy.json").read_bytes()).hexdigest()
    text = card.inner_text("body")
    facts = ["To lend.\n<script>alert(1)</script>", "Risk & Co", "Not stated.", digest, "sex, age"]
    facts += ["-0.6 * amount - 120", "never falls with a rise in delinquencies", "By age", "numpy"]
    assert [one for one in facts if one not in text] == []
    for one in (page, card):
        assert one.evaluate("document.documentElement.scrollWidth") <= width
    json.dumps(report.summary, allow_nan=False)
