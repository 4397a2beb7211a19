"""The model card: one page of facts about a policy, for those who review it."""

from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from markupsafe import Markup

from bottomline.errors import InputError, hint
from bottomline.policy.folder import DESCRIPTION
from bottomline.policy.policy import Policy
from bottomline.report.blocks import Block, Sentence, bold, facts, note, paragraph
from bottomline.report.description import rule_sentence
from bottomline.report.page import Chapters, render_blocks
from bottomline.report.sections import (
    alternatives,
    business_rules,
    checks,
    constraints,
    curves,
    fairness,
    headline,
    monotone,
    payoffs,
    record,
    search,
)
from bottomline.report.summary import policy_name
from bottomline.report.view import SummaryView

# What only the user can say, with each part's heading.
STATEMENTS = {
    "purpose": "Purpose",
    "owner": "Owner",
    "limits_of_use": "Limits of use",
    "data": "About the data",
}


def read_statements(given: Any) -> dict[str, str]:
    """Check the argument ``card``."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"`card` is {given!r}. Give a dict with some of {', '.join(STATEMENTS)}.")
    for key, text in (given or {}).items():
        if key not in STATEMENTS:
            raise InputError(f"`card` has the key {key!r}. {hint(key, STATEMENTS)}")
        if not isinstance(text, str):
            raise InputError(f"In `card`, {key} is {text!r}. Give one text, in quotes.")
    return dict(given or {})


def description_of(policy: Policy) -> bytes:
    """Return the ``policy.json`` that saving the policy would write."""
    with TemporaryDirectory() as folder:
        policy.save(folder)
        return Path(folder, DESCRIPTION).read_bytes()


def render_card(summary: Mapping[str, Any], description: bytes) -> str:
    """Return the page, given the saved policy's ``policy.json``, which has its files' hashes."""
    view = SummaryView({**summary, "what_if": None})
    digest = sha256(description).hexdigest()
    chapters: Chapters = [
        ("decides", "How it decides", [facts(_how_it_decides(view))]),
        ("data", "Data, dates and exclusions", [facts(_about_the_data(view))]),
        ("payoffs", "Payoffs", [*_payoffs(view)]),
        ("constraints", "Constraints", [*_constraints(view)]),
        ("performance", "Performance", [*_performance(view)]),
        ("fairness", "Fairness", [*_fairness(view)]),
        ("record", "Versions and hashes", [facts(record.lines(view, digest))]),
    ]
    name = view.policy["name"] and f"policy {policy_name(view, view.policy['name'])}"
    header = [
        paragraph("Bottomline", name and f"· {name}", style="kicker"),
        Markup("<h1>Model card{}</h1>").format(f": {view.target}" if view.data["target"] else ""),
        facts(_statement(view, key) for key in ("purpose", "owner", "limits_of_use")),
        note(
            "Those three statements are the owner's own words. The rest was measured or recorded.",
            "This card states facts, and makes no claim that the policy complies with any law.",
        ),
    ]
    title = f"Model card: {name}" if name else "Model card"
    return render_blocks(view, title, header, chapters, style="card")


def _statement(view: SummaryView, key: str) -> tuple[str, str]:
    words = view["card"].get(key, "").strip() or Markup("<i>Not stated.</i>")
    return STATEMENTS[key], Markup('<div class="statement">{}</div>').format(words)


def _how_it_decides(view: SummaryView) -> Iterator[tuple[str, Sentence]]:
    yield "Rule", rule_sentence(view)
    described = (view["search"] or view.has_own_model) and " ".join(search.sentences(view))
    yield "Models", described or _names(view.policy["models"])
    if chosen := search.alternative(view):
        yield "Origin", f"It is the alternative {chosen} of a larger search."
    yield "Columns that the models read", _names(view.policy["inputs"])
    yield "Columns that the payoffs read", _names(view.objective["columns"])
    largest = (view.test["effects"] or {}).get("features", [])[:5]
    yield "Most influential columns", _names(one["column"] for one in largest if one["effect"])


def _about_the_data(view: SummaryView) -> Iterator[tuple[str, Sentence]]:
    data, settings = view.data, (view["configuration"] or {}).get("data") or {}
    if view["card"].get("data"):
        yield _statement(view, "data")
    yield "Source", data["source"]
    yield "Source of the test rows", data["test_source"] != data["source"] and data["test_source"]
    if not data["dates"]:
        yield "Dates", "No column was named as the time, so the rows' dates are not known."
    for key, name in {"training": view.fitted_rows, "test": "test rows"}.items():
        span = data["dates"] and data["dates"][key]
        yield f"Dates of the {name}", span and f"{data['time']} runs from {' to '.join(span)}."
    yield "Rows that are included", " and ".join(settings.get("filter", []))
    yield "Protected columns", _names(view.policy["protected"])
    yield "Other columns that no model reads", _names(view.policy["unused"])
    for finding in checks.findings(view):
        yield finding.check, "Caution. " * finding.caution + finding.found


def _payoffs(view: SummaryView) -> Iterator[Block]:
    signs = "Gains are positive, and costs are negative."
    yield paragraph(
        f"The objective is {view.objective['name']}.",
        signs if view.is_priced else "It gives the rows no payoffs.",
    )
    yield from payoffs.tables(view)


def _constraints(view: SummaryView) -> Iterator[Block]:
    yield from [*constraints.sentences(view)] or ["The decisions are under no limit."]
    yield monotone.statement(view) if view.test["monotone"] else "There is no monotone constraint."
    yield from business_rules.SECTION.blocks(view)


def _fairness(view: SummaryView) -> Iterator[Block]:
    if view.test["fairness"]:
        yield from fairness.render(view, in_full=False)
        yield from alternatives.render(view, in_full=False)
    else:
        yield "No column was named as protected, so fairness was not measured."


def _performance(view: SummaryView) -> Iterator[Block]:
    yield paragraph(bold(f"{headline.verdict(view)}."), *headline.sentences(view))
    yield from headline.refit_sentences(view)
    yield from (paragraph(one, style="caution") for one in checks.cautions(view))
    yield from curves.render_metrics(view)


def _names(columns: Iterable[Any]) -> str:
    return ", ".join(map(str, columns))
