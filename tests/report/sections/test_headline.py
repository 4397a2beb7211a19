import numpy as np
import pandas as pd
import pytest

from bottomline import CostBenefitMatrix, InputError, LeadScoring, PayoffTable, evaluate
from bottomline.objectives import Metric

X = pd.DataFrame(
    {"p": [0.9, 0.2, 0.2, 0.6, 0.1], "value": [100, 80, 10, 5, 20]}, index=[4, 4, 2, 1, 0]
)
Y = ["yes", "yes", "yes", "no", "no"]
CALLS = CostBenefitMatrix(-10, 0, -10, "-value")
THREE = PayoffTable(
    {"approve": {"yes": "-value"}, "review": {"no": -4, "yes": -4}, "decline": {"no": -30}}
)


def parts(report):
    return report.ledger, report.figures


@pytest.fixture
def run(policy_for):
    def make(objective, rows=X, weights=None, baseline=None, decision="expected_value", **problem):
        policy = policy_for(objective, X, Y, positive="yes", decision=decision, **problem)
        return parts(evaluate(policy, rows, Y, weights, baseline=baseline))

    return make


def test_every_figure_equals_the_sum_by_hand(run):
    ledger, test = run(CALLS)
    assert ledger["decision"].tolist() == ["yes", "yes", "no", "no", "no"]
    assert ledger["payoff"].tolist() == [-10, -10, -10, 0, 0]
    assert (test["payoff"], test["gain"], test["savings"], test["score"]) == (-30, 20, 0.4, -6)
    assert (test["best_constant"], test["today"], test["best_allowed"]) == ("yes", None, None)
    assert {name: (way["payoff"], way["savings"]) for name, way in test["baselines"].items()} == {
        "no_model": (-40, 0.2),  # At a rate of 60%, it calls the three values above 16.7.
        "always_yes": (-50, 0),
        "always_no": (-190, -2.8),
        "likeliest": (-110, -1.2),
    }
    assert [tuple(cell.values())[:4] for cell in test["results"]] == [
        ("no", "no", 2, 0),
        ("no", "yes", 1, -10),
        ("yes", "no", 0, 0),
        ("yes", "yes", 2, -20),
    ]
    metrics = test["metrics"]
    assert [metrics["precision"], metrics["recall"]] == pytest.approx([1, 2 / 3])
    assert metrics["roc_auc"] == pytest.approx(4 / 6)


def test_three_actions_add_up_too(run):
    ledger, test = run(THREE)
    assert ledger["decision"].tolist() == ["decline", "review", "approve", "approve", "approve"]
    assert (test["payoff"], test["best_constant"], test["gain"]) == (-14, "review", 6)
    assert ledger["payoff_if_decline"].tolist() == [0, 0, 0, -30, -30]
    assert (test["flagged"], test["metrics"]["recall"]) == (2, pytest.approx(2 / 3))


def test_a_weight_counts_as_repeated_rows_in_every_figure(policy_for):
    weights, policy = np.array([1, 3, 2, 0, 5]), policy_for(THREE, X, Y, positive="yes")
    ledger, weighted = parts(evaluate(policy, X, Y, weights, baseline={"review": "value > 15"}))
    rows = np.arange(5).repeat(weights)
    lines, repeated = parts(
        evaluate(policy, X.iloc[rows], np.array(Y)[rows], baseline={"review": "value > 15"})
    )
    for key in ("payoff", "gain", "savings", "flagged", "positives", "results", "baselines"):
        assert weighted[key] == repeated[key], key
    assert weighted["metrics"] == pytest.approx(repeated["metrics"])
    assert (weighted["rows"], weighted["population"]) == (5, 11)
    money = ["payoff", "expected_payoff", "payoff_today"]
    assert ledger[money].sum().tolist() == pytest.approx(lines[money].sum().tolist())


@pytest.mark.parametrize(("leads", "gain"), [(LeadScoring(3, -1), 0), (LeadScoring(1, -3), 1)])
def test_savings_is_null_unless_the_best_constant_action_is_a_cost(leads, gain, run):
    _, test = run(leads, X.assign(p=0.9) if gain == 0 else X)
    assert (test["gain"], test["savings"]) == (gain, None)


def test_an_objective_without_payoffs_has_scores_only(run):
    ledger, test = run(Metric("accuracy"), X.assign(p=0.1), baseline="value > 50", decision="auto")
    assert ledger["payoff"].isna().all()
    assert (test["score"], test["payoff"], test["gain"], test["savings"]) == (0.4, None, None, None)
    assert (test["baselines"]["today"]["score"], test["today"]) == (0.8, None)
    assert test["metrics"]["precision"] is None


@pytest.mark.parametrize(
    ("baseline", "column"),
    [
        ("value > 15", 0),
        ({"yes": "value > 15"}, 0),
        ({False: "value <= 15"}, 0),
        ("old rule", ["yes", "yes", "no", "no", "yes"]),
        ("`old rule`", [True, True, False, False, True]),
        ("old rule", [1.0, 1, 0, 0, 1]),
        ("`old rule` == 'call'", ["call", "call", "wait", None, "call"]),
    ],
)
def test_every_money_figure_is_also_given_against_today_s_rule(baseline, column, run):
    ledger, test = run(CALLS, X.assign(**{"old rule": column}), baseline=baseline)
    assert ledger["decision_today"].tolist() == ["yes", "yes", "no", "no", "yes"]
    assert ledger["payoff_today"].tolist() == [-10, -10, -10, 0, -10]
    today = [test["today"][key] for key in ("gain", "savings", "gain_standard_error")]
    assert today == pytest.approx([10, 0.25, 10])
    assert (test["yardstick"], test["today"]["gain_is_clear"]) == ("today", False)
    over_today = {name: way["gain_over_yardstick"] for name, way in test["baselines"].items()}
    constants = {"always_no": -150, "always_yes": -10}
    assert over_today == {"today": 0, "no_model": 0, "likeliest": -70, **constants}
    assert sum(cell["payoff_today"] for cell in test["results"]) == -40


def test_the_first_formula_that_holds_gives_the_action(run):
    ledger, _ = run(THREE, baseline={"decline": "value > 90", "review": "value > 15"})
    assert ledger["decision_today"].tolist() == [
        "decline",
        "review",
        "approve",
        "approve",
        "review",
    ]


def test_true_means_flagged_even_where_the_positive_label_is_0(policy_for):
    y, rows = [0, 0, 0, 1, 1], X.assign(flagged=X["value"] > 50, label=[0, 0, 1, 1, 1])
    rows["word"] = ["Yes", "Yes", "No", "No", "No"]
    policy = policy_for(CALLS, X, y, positive=0)
    for baseline in ("flagged", "label", "word", "value > 50"):
        ledger = evaluate(policy, rows, y, baseline=baseline).ledger
        assert ledger["decision_today"].tolist() == [0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("baseline", "message"),
    [
        ("value > 15", r"not with which of .* \{decline: value > 15\}"),
        ({"reveiw": "value > 15"}, "Did you mean 'review'"),
        ({"approve": "value < 15"}, "does not say what the other rows get"),
        ("olde", "Did you mean 'old'"),
        ("old", "holds 'hold' in row 2"),
        ("gap", "'gap' is empty in row 0"),
        ({"decline": "late > 0"}, "in `known_after`"),
        ("late", "in `known_after`"),
        (pd.Series(Y), "Give a column's name"),
    ],
)
def test_a_bad_baseline_is_explained(baseline, message, policy_for):
    rows = X.assign(old=["review"] * 2 + ["hold"] * 3, gap=["review"] * 4 + [None], late=1)
    policy = policy_for(THREE, rows, Y, positive="yes", known_after=["late"])
    with pytest.raises(InputError, match=message):
        evaluate(policy, rows, Y, baseline=baseline)


def test_a_constant_that_the_limits_rule_out_is_not_the_only_baseline(run):
    _, test = run(CALLS, limits={"max_share": 0.2})
    assert (test["payoff"], test["best_constant"], test["gain"]) == (-100, "yes", -50)
    assert (test["best_allowed"]["action"], test["best_allowed"]["gain"]) == ("no", 90)


def test_a_limit_is_called_broken_only_beyond_sampling_error(policy_for, only_sections):
    only_sections("limits")

    def drawn(seed, shift=0):
        rng = np.random.default_rng(seed)
        rows = pd.DataFrame({"p": rng.beta(1 + shift, 4, 1000), "value": 100})
        return rows, rng.random(1000) < rows["p"]

    def held(seed, shift=0):
        policy = policy_for(CALLS, *drawn(seed), limits={"max_share": 0.1})
        return evaluate(policy, *drawn(seed + 1000, shift)).figures["limits"][0]

    limits = pd.DataFrame(held(seed) for seed in range(60))
    assert limits["standard_error"].mean() == pytest.approx(limits["value"].std(), rel=0.25)
    assert (limits["state"] == "held").tolist() == (limits["value"] <= 0.1).tolist()
    assert (limits["state"] == "broken").sum() <= 3
    assert held(0, shift=0.5)["state"] == "broken"
