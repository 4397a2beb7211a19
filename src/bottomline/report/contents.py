"""The report's sections, in the order of the page. The headline comes before them all."""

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
    importance,
    monotone,
    payoffs,
    promotion,
    quantities,
    record,
    related,
    search,
    sensitivity,
    unseen,
    validation,
)

CHAPTERS = (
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
    Chapter("search", "How the model was chosen", [search.SECTION]),
    Chapter("record", "For the record", [record.SECTION]),
)
SECTIONS = [section for chapter in CHAPTERS for section in chapter.sections]
