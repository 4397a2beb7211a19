"""The report's sections, in the order of the page. The first screen comes before them all."""

from bottomline.report import backtest
from bottomline.report.section import Chapter
from bottomline.report.sections import (
    alternatives,
    baselines,
    breakdown,
    business_rules,
    checks,
    constraints,
    curves,
    decisions,
    distribution,
    experiment,
    fairness,
    gain_curves,
    headline,
    importance,
    monotone,
    payoffs,
    promotion,
    quantities,
    record,
    related,
    rows_used,
    search,
    sensitivity,
    unseen,
    validation,
    what_if,
)

CHAPTERS = (
    Chapter("result", "The result in detail", [headline.SECTION]),
    Chapter(
        "money",
        "Where the money comes from",
        [
            payoffs.SECTION,
            quantities.SECTION,
            *decisions.SECTIONS,
            *gain_curves.SECTIONS,
            *baselines.SECTIONS,
            related.SECTION,
            business_rules.SECTION,
            constraints.SECTION,
            *breakdown.SECTIONS,
        ],
        title_without_money="What the policy decides",
    ),
    Chapter("unseen", "Outcomes that were not seen", [unseen.SECTION]),
    Chapter("experiment", "What the experiment shows", [experiment.SECTION]),
    Chapter("fairness", "How it treats each group", [fairness.SECTION, alternatives.SECTION]),
    Chapter("promotion", "Should this policy go live?", [promotion.SECTION]),
    Chapter("what-if", "What if a cost or a capacity changes?", [what_if.SECTION]),
    Chapter("costs", "What if the payoffs are wrong?", [sensitivity.SECTION]),
    Chapter(
        "trust",
        "Can the model be trusted?",
        [
            *validation.SECTIONS,
            distribution.SECTION,
            *curves.SECTIONS,
            importance.SECTION,
            monotone.SECTION,
            checks.SECTION,
        ],
    ),
    Chapter("search", "How the model was chosen", [search.SECTION, rows_used.SECTION]),
    Chapter("record", "For the record", [record.SECTION]),
)
SECTIONS = [section for chapter in CHAPTERS for section in chapter.sections]

OF_BACKTEST = (
    Chapter("periods", "The money over time", [backtest.MONEY]),
    Chapter("retraining", "How often to retrain", [backtest.RETRAINING]),
    Chapter(
        "money",
        "Where the money comes from",
        [payoffs.SECTION, *decisions.SECTIONS, baselines.SECTIONS[0], breakdown.SECTIONS[0]],
    ),
    Chapter("method", "What the backtest assumes", [backtest.METHOD]),
    Chapter("record", "For the record", [record.SECTION]),
)
