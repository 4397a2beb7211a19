"""What a new section has to do, and what it gets for nothing."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bottomline import CostBenefitMatrix, evaluate
from bottomline.report import page, summarize
from bottomline.report.blocks import Charts, Column, heading, table
from bottomline.report.charts import Axis, Chart, Series
from bottomline.report.contents import CHAPTERS, SECTIONS
from bottomline.report.section import Chapter, Section

X = pd.DataFrame({"p": [0.9, 0.1, 0.1, 0.9], "amount": [50, 70, 20, 10]})
Y = [1, 1, 0, 0]


def worst_rows(evaluation):
    worst = np.sort(evaluation.payoffs)[:2]
    return [{"rank": rank, "payoff": float(one)} for rank, one in enumerate(worst, 1)]


def render(summary):
    lines = summary.test["worst_rows"]
    yield heading("The <worst> rows")
    yield f"The <worst> row earned {summary.money(lines[0]['payoff'])}."
    yield table(
        lines,
        Column("Rank", "rank", "<{}>".format),
        Column("Payoff", "payoff", summary.money),
        Column("Absent", "absent"),
    )
    drawn = Series("Payoff", [one["rank"] for one in lines], [one["payoff"] for one in lines])
    yield Charts({"worst_rows": Chart("The <worst>", Axis("Rank"), Axis("Payoff"), [drawn])})


@pytest.fixture
def report_with(policy_for, monkeypatch):
    def make(section):
        for module in (page, summarize):
            monkeypatch.setattr(module, "SECTIONS", [*SECTIONS, section])
        monkeypatch.setattr(page, "CHAPTERS", [*CHAPTERS, Chapter("new", "New", [section])])
        costs = CostBenefitMatrix(false_positive=-9, false_negative="-amount")
        return evaluate(policy_for(costs, X, Y, decision="expected_value"), X, Y, currency="$")

    return make


def test_a_section_reaches_the_summary_the_page_and_the_charts_as_text(report_with):
    report = report_with(Section("worst_rows", worst_rows, render))
    assert report.figures["worst_rows"] == [{"rank": 1, "payoff": -70}, {"rank": 2, "payoff": -9}]
    for words in (
        "<h3>The &lt;worst&gt; rows",
        "<p>The &lt;worst&gt; row",
        "<th>&lt;2&gt;",
        "-$70.00",
    ):
        assert words in report.html
    assert "<worst>" not in report.html
    assert "Absent" not in report.html
    assert "worst_rows" in report.charts


@pytest.mark.parametrize(("figure", "is_shown"), [(None, False), ([], False), (0.0, True)])
def test_a_section_and_its_chapter_are_shown_if_there_is_a_figure(figure, is_shown, report_with):
    html = report_with(Section("extra", lambda _: figure, lambda _: ["Extra."])).html
    assert ("<p>Extra.</p>" in html, "<h2>New</h2>" in html) == (is_shown, is_shown)


def test_a_section_cannot_replace_a_figure(report_with):
    with pytest.raises(AssertionError, match="'gain'"):
        report_with(Section("gain", lambda _: 1e6))


def test_the_summaries_of_release_0_1_still_give_their_charts():
    stored = [*Path(__file__).parents[1].glob("stored/project_1*/**/summary.json")]
    assert len(stored) == 3
    for file in stored:
        charts = page.charts_of(json.loads(file.read_text()))
        assert {*charts} >= {"gain", "costs", "calibration", "search"}
