"""The page, for every kind of objective, in a real browser."""

import json
import pickle
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

from bottomline import (
    BayesSearchCV,
    BinaryClassificationObjective,
    CostBenefitMatrix,
    FraudCost,
    InputError,
    LeadScoring,
    PayoffTable,
    SensitivityLowAlert,
    evaluate,
)
from bottomline.data.examples import synthetic_transactions
from bottomline.report import layout, numbers
from bottomline.report.charts import Axis, Chart, Series, as_plotly
from bottomline.report.description import rule_sentence
from bottomline.report.page import charts_of
from bottomline.report.summary import FORMAT_VERSION, Summary, headline_gain
from bottomline.report.view import SummaryView

pytestmark = pytest.mark.slow

MARKUP = "</text></svg></title><img src=x onerror=\"console.log('ran')\">{{ 7 * 7 }}"
REVIEW = {"approve": {1: "-amount"}, "review": {0: -3, 1: -3}, "decline": {0: "-0.25 * amount"}}
GRADES = {a: {b: -abs(ord(a) - ord(b)) * (1 + (b > a)) for b in "abcdef"} for a in "abcdef"}
ALWAYS = {"Where the money comes from", "What if the payoffs are wrong?"}
TORN_SIGNS = r"""() => {
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    let loose = 0;
    while (texts.nextNode()) {
        const {data, parentElement} = texts.currentNode;
        loose += /-€/.test(data) && getComputedStyle(parentElement).whiteSpace != 'nowrap'
            && parentElement.tagName != 'text';
    }
    return loose;
}"""
LOOKS = """figures => figures.map(figure => [
    ...figure.querySelectorAll('polyline, circle, text, line')
].map(one => {
    const {stroke, fill, fontSize} = getComputedStyle(one);
    return [one.outerHTML, stroke, fill, fontSize].join();
}).join())"""
NOTEBOOK = '<!doctype html><figure id="theirs" class="mark">A notebook</figure>'


class Own(BinaryClassificationObjective):
    greater_is_better = False

    def objective_function(self, y_true, y_predicted, X):
        return X["amount"][y_true & ~y_predicted].sum() + 5 * y_predicted.sum()

    def decision_function(self, ypred_proba, threshold, X):
        return ypred_proba * X["amount"] > threshold


FEW_ROUNDS = {"models": ["lightgbm"], "param_distributions": {"n_estimators": 20, "max_depth": 4}}
KINDS = {
    "fraud": {"scoring": FraudCost(interchange_fee=0.2), "time": "paid", "n_iter": 2},
    "leads": {"scoring": LeadScoring(20, -1), "limits": {"min_precision": 0.2}},
    "review": {"scoring": PayoffTable(REVIEW), "limits": {"max_share": {"review": 0.02}}},
    "late": {"scoring": CostBenefitMatrix(-5, 0, -5, "-amount"), "known_after": ["amount"]},
    "grades": {"scoring": PayoffTable(GRADES), **FEW_ROUNDS},
    "own": {"scoring": Own()},
    "alerts": {"scoring": SensitivityLowAlert(0.05)},
    "targets": {"scoring": {"roc_auc": 1, "f1": 1}},
    "grades by a metric": {"scoring": "f1_macro", **FEW_ROUNDS},
}


def table(seed, graded=False):
    X = synthetic_transactions(1_500, seed).drop(columns="transaction")
    y = X.pop("fraud")
    X["paid"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(2 * (X.index + seed * 1_500), "h")
    return X, (X["payments_today"] + y + X["abroad"]).clip(0, 5).map(
        "abcdef".__getitem__
    ) if graded else y


def reported(X, y, X_new, y_new, options, **asked):
    search = BayesSearchCV(**{"n_iter": 1, "cv": 2, "random_state": 0, "verbose": False} | options)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No proven gain")
        return evaluate(search.fit(X, y), X_new, y_new, **asked)


@pytest.fixture(scope="module", params=KINDS)
def report(request):
    graded, today = "grades" in request.param, {"review": {"review": "amount > 300"}}
    asked = {"baseline": today.get(request.param), "currency": "€", "segments": ["shop", "hour"]}
    asked |= {"yearly_volume": 250_000, "outcome_names": {"a": "top grade"} if graded else None}
    if request.param == "leads":
        asked |= {"sample_weight": np.arange(1_500) % 3 / 2, "groups": np.arange(1_500) % 50}
    return reported(*table(0, graded), *table(1, graded), KINDS[request.param], **asked)


def in_a_notebook(report):
    return NOTEBOOK + "".join(one._repr_html_() for one in report.charts.values())


def leaves(value):
    if isinstance(value, dict | list):
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        return [leaf for part in parts for leaf in leaves(part)]
    return [value]


def numerals(text):
    return {*re.findall(r"\d[\d,]*(?:\.\d+)?", re.sub(r",(?!\d)", " ", text))}


def test_every_number_on_the_page_is_in_the_summary(report, show):
    summary = json.loads(json.dumps(report.summary, allow_nan=False))
    page = show(report.html)
    page.evaluate("document.querySelectorAll('svg, pre').forEach(one => one.remove())")
    # A curve's many points would match a wrong number by chance.
    figures = summary | {"test": summary["test"] | {"curves": None, "gain_curve": None}}
    known = {"0", "50", "95", "256"}
    for value in leaves(figures):
        forms = [str(value)]
        if isinstance(value, int | float):
            forms += [numbers.money(value), numbers.number(value), numbers.count(value)]
            forms += [numbers.percent(value, digits) for digits in range(3)]
            forms += [numbers.change(value), f"{value:.1f}", f"{value:.3f}"]
        known |= numerals(" ".join(forms))
    for constraint in summary["test"]["limits"]:
        known |= numerals(numbers.money((constraint["price"] or 0) * constraint["bound"]))
    shown = numerals(page.inner_text("body"))
    assert len(shown) > 60
    assert shown - known == set()


def test_the_first_screen_has_the_result_and_the_ledger_adds_up_to_it(report, show):
    test, ledger, page = report.figures, report.ledger, show(report.html, width=390)
    headings = {*page.locator("h2").all_inner_texts()}
    assert page.locator(".lead").bounding_box()["y"] < 300
    assert {"Can the model be trusted?", "How the model was chosen", "For the record"} < headings
    if test["payoff"] is None:
        assert numbers.number(test["score"]) in page.inner_text("h1")
        assert "€" not in page.inner_text("body")
        assert headings.isdisjoint(ALWAYS)
        return
    other = "payoff_today" if test["today"] else test["yardstick"].replace("always", "payoff_if")
    gain, (low, high) = (
        (ledger["payoff"] - ledger[other]).sum(),
        headline_gain(test)["gain_interval"],
    )
    for figure in (ledger["payoff"].sum(), gain, low, high):
        assert f"{'-' * int(figure < 0)}€{abs(figure):,.2f}" in page.inner_text(".lead")
    assert ("No proven gain" in page.inner_text("h1")) == (low <= 0)
    assert headings > ALWAYS


def test_it_fits_a_laptop_a_phone_and_a_sheet_of_paper(report, show):
    outside = """[...document.querySelectorAll('text, circle, polyline')].filter(one => {
        const [mark, box] = [one, one.closest('figure')].map(it => it.getBoundingClientRect());
        return mark.left < box.left - 2 || mark.right > box.right + 2 || mark.bottom > box.bottom;
    }).map(one => one.outerHTML)"""
    page = show(report.html)
    for width, media in [(1280, "screen"), (360, "screen"), (688, "print")]:
        page.set_viewport_size({"width": width, "height": 720})
        page.emulate_media(media=media)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(outside) == []
        assert page.evaluate(TORN_SIGNS) == 0
        assert not re.search(
            r"\b(None|nan|inf)\b", page.inner_text("header") + page.inner_text("#money")
        )
        assert page.locator(".signatures").is_visible() == (media == "print")


def test_the_user_s_text_stays_text_everywhere(show):
    def marked(X, y):
        X = X.rename(columns={"shop": MARKUP, "paid": f"{MARKUP} day"})
        X[MARKUP] += MARKUP
        return X, y.map({0: "a" * 150, 1: MARKUP}).rename(MARKUP)

    costs = PayoffTable({"pass": {MARKUP: "-amount"}, MARKUP: {"a" * 150: -5}})
    costs.name = MARKUP
    asked = {"segments": MARKUP, "currency": MARKUP[:9], "time": f"{MARKUP} day"}
    asked["outcome_names"] = {MARKUP: f"{MARKUP} by name"}
    options = {"scoring": costs, "positive": MARKUP}
    report = reported(*marked(*table(0)), *marked(*table(1)), options, **asked)
    page = show(report.html, width=390)
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    for place in (".kicker", ".rule", ".legend", ".axis", "th", "td", "h3"):
        assert any(MARKUP in text for text in page.locator(place).all_inner_texts()), place
    assert f"{MARKUP} by name" in page.inner_text(".rule")
    alone = show(report.charts["calibration"]._repr_html_())
    assert alone.locator("img").count() == 0
    assert f"{MARKUP} by name" in alone.inner_text(".legend")
    drawn = json.dumps([*map(as_plotly, charts_of(report.summary).values())])
    assert "&lt;img" in drawn
    assert "<" not in drawn

    framed = show(f"<!doctype html><h2>A notebook</h2>{report._repr_html_()}")
    assert framed.frame_locator("iframe").locator("h1").inner_text() == page.inner_text("h1")
    assert framed.locator("h1, img").count() == 0


def test_the_summary_has_the_declared_keys_and_a_version(report):
    assert {*report.summary} == Summary.__required_keys__
    assert report.summary["format_version"] == FORMAT_VERSION == 1


def test_each_chart_looks_the_same_alone(report, show):
    drawn = show(report.html).locator("figure").evaluate_all(LOOKS)
    assert len(drawn) == len(report.charts) > 2
    cells = show(in_a_notebook(report), width=390)
    assert sorted(cells.locator(".bottomline figure").evaluate_all(LOOKS)) == sorted(drawn)
    heights = "plots => plots.map(one => one.getBoundingClientRect().height)"
    assert min(cells.locator(".plot > svg").evaluate_all(heights)) > 200
    assert cells.evaluate("[document.scripts.length, document.body.scrollWidth <= 390]") == [0, 1]


@pytest.mark.parametrize("report", ["fraud"], indirect=True)
def test_a_chart_leaves_the_notebook_s_style_alone_and_can_be_saved(report, show, tmp_path):
    style = """[theirs, document.body].map(one => getComputedStyle(one))
        .map(one => [one.color, one.font, one.margin])"""
    cells = show(in_a_notebook(report))
    assert cells.evaluate(style) == show(NOTEBOOK).evaluate(style)

    report.charts["roc"].save(tmp_path / "roc.html")
    saved = show((tmp_path / "roc.html").read_text(encoding="utf-8"))
    assert saved.title() == "ROC curve"
    (drawn,) = saved.locator("figure").evaluate_all(LOOKS)
    assert drawn in cells.locator("figure").evaluate_all(LOOKS)
    with pytest.raises(InputError, match=r"must end in \.html"):
        report.charts["roc"].save(tmp_path / "roc.png")
    with pytest.raises(InputError, match="Did you mean 'calibration'"):
        report.charts["calibraton"]


def test_the_page_does_not_grow_with_the_rows(policy_for):
    def size(rows):
        rng = np.random.default_rng(0)
        X = pd.DataFrame({"p": rng.random(rows), "amount": rng.lognormal(2, 1, rows)})
        X, y = X.assign(key=X["amount"].astype(str), day=range(rows)), rng.random(rows) < X["p"]
        policy = policy_for(FraudCost(interchange_fee=1), X[["p", "amount"]][:500], y[:500])
        report = evaluate(policy, X, y, segments=["key", "amount"], time="day")
        return np.array([len(report.html), len(json.dumps(report.summary))])

    assert (size(100_000) < 1.1 * size(2_000)).all()


@pytest.mark.parametrize("rows", [slice(1), slice(2), slice(1, None, 2)])
@pytest.mark.parametrize("probability", [1e-6, 0.999])
def test_the_smallest_and_dullest_test_sets_still_give_a_page(rows, probability, policy_for):
    X = pd.DataFrame({"p": [0.1, 0.9] * 5, "amount": 10.0, "day": 3})
    y = pd.Series([0, 1] * 5)
    policy = policy_for(CostBenefitMatrix(0, 0, -1, "-amount"), X, y)
    report = evaluate(policy, X.assign(p=probability)[rows], y[rows], time="day", segments="p")
    assert re.search("<h1>(No proven gain|The policy loses money)", report.html)
    assert json.loads(json.dumps(report.summary, allow_nan=False))["test"]["gain"] <= 0


def test_the_rule_is_a_sentence_that_gives_the_policy_s_decisions(policy_for):
    X = pd.DataFrame({"p": np.linspace(0.01, 0.99, 200)})
    y = pd.Series(np.random.default_rng(0).random(200) < X["p"], name="churn") * 1
    for limits in (None, {"max_share": 0.3}):
        policy = policy_for(
            CostBenefitMatrix(-1, 0, -2, -7), X, y, limits=limits, decision="expected_value"
        )
        sentence = rule_sentence(SummaryView(evaluate(policy, X, y).summary))
        (threshold,) = re.findall(
            r"^The policy flags a row when the probability of churn = 1 is above (.*)%\.$", sentence
        )
        assert limits or threshold == "25.00"
        assert policy.predict(X).tolist() == (X["p"] > float(threshold) / 100).tolist()


def test_arrays_a_pickled_search_and_a_file(numeric, tune, tmp_path):
    X, y = (part.to_numpy() for part in numeric)
    search = tune(LogisticRegression(), cv=[(np.arange(300), np.arange(300, 600))]).fit(X, y)
    report = evaluate(pickle.loads(pickle.dumps(search)), X, y, segments=0)
    report.save(tmp_path / "new" / "report.html")
    assert (tmp_path / "new/report.html").read_text(encoding="utf-8") == report.html
    assert (report.summary["seed"], report.figures["repeats"]) == (0, 600)
    assert report.summary["configuration"]["cv"] == "1 given splits"
    digest = report.summary["data"]["test_sha256"]
    assert digest == evaluate(search.policy_, X, y).summary["data"]["test_sha256"]
    assert digest != evaluate(search, X, 1 - y).summary["data"]["test_sha256"]
    with pytest.raises(InputError, match="is a folder"):
        report.save(tmp_path)
    with pytest.raises(InputError, match="Make a policy of it with fit_policy"):
        evaluate(search.best_estimator_, X, y)
    with pytest.raises(NotFittedError):
        evaluate(tune(), X, y)


@given(st.lists(st.floats(-1e13, 1e13).map(lambda value: round(value, 6)), min_size=1))
def test_an_axis_holds_its_values_and_its_labels_are_true(values):
    chart = Chart("", Axis(""), Axis("", "money"), [Series("", values, values)])
    for scale in layout.scales(chart, "$"):
        assert all(-0.01 <= scale.at(value) <= 100.01 for value in [*values, *scale.ticks])
        assert 1 <= len({*scale.ticks.values()}) == len(scale.ticks) <= 8
        for value, label in scale.ticks.items():
            multiple = layout.MULTIPLES.get(label[-1], 1)
            assert float(re.sub("[$kMBT]", "", label)) * multiple == pytest.approx(value)


@given(st.integers(-(10**14), 10**14))
def test_money_is_written_to_the_cent(cents):
    assert round(float(re.sub("[£,]", "", numbers.money(cents / 100, "£"))) * 100) == cents
