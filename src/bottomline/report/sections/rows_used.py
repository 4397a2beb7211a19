"""How many rows each step used, if the table was too large for every step to use all."""

from collections.abc import Iterator
from typing import Any

from bottomline.report.blocks import Block, Column, heading, note, table
from bottomline.report.numbers import count, number, rows
from bottomline.report.section import Section
from bottomline.report.view import SummaryView

NOT_SUMMED = {
    "no_payoffs": "a score is no sum over rows",
    "estimated": "what was not seen is estimated from those rows together",
    "no_claim": "the checks found a leak, or rows that are not new",
    "baseline": "the current rule reads other rows",
}


def sentences(summary: SummaryView) -> Iterator[str]:
    """Say which figures are exact, and which are estimates from a sample."""
    if used := (summary["search"] or {}).get("rows_used"):
        yield (
            f"The trials used a weighted sample of {rows(used['trials'], 'training')}, and the "
            f"final models used {used['final']:,}."
        )
    if not (sample := summary.test.get("sample")):
        return
    drawn = f"a weighted sample of {rows(sample['rows'], 'test')}"
    if reason := sample["not_summed"]:
        yield f"The test figures are estimates from {drawn}, because {NOT_SUMMED[reason]}."
        return
    added = ""
    if summary.test["limits"] or (summary.policy.get("history") or {}).get("gap") is not None:
        added = " what the model adds,"
    yield (
        f"The payoffs, the gains and the constraints are exact sums over all "
        f"{rows(summary.test['rows'], 'test')}, and so are the tables by decision, segment and "
        f"period. The rest is estimated from {drawn}, including{added} the what-if figures and any "
        "comparison with the live policy."
    )


def _render(summary: SummaryView) -> Iterator[Block]:
    if not (said := [*sentences(summary)]):
        return
    used: dict[str, Any] = (summary["search"] or {}).get("rows_used") or {}
    sample = summary.test.get("sample") or {}
    is_estimate = "train_rows" in summary.data and summary.holds_a_sample
    steps = {
        "The training rows" + ", estimated" * is_estimate: used.get("table"),
        "Held in memory": used.get("given"),
        "The trials": used.get("trials"),
        "The final models": used.get("final"),
        "Their calibration and the decision rule": used.get("validation"),
        "The test": summary.test["rows"],
        "The test's estimates and charts": sample.get("rows"),
    }
    yield heading("The rows that each step used")
    yield " ".join(said)
    lines = [{"step": step, "rows": size} for step, size in steps.items() if size]
    yield table(lines, Column("Step", "step"), Column("Rows", "rows", count))
    if curve := used.get("curve"):
        yield heading("The learning curve of the best trial")
        yield table(
            curve,
            Column("Training rows", "rows", count),
            Column("Validation loss", "loss", number),
            Column("Validation score", "score", number),
        )
        could_grow = curve[1:] and curve[-1]["pays"] and used["final"] < used["table"]
        yield note(
            "The final models use the size with the lowest loss.",
            could_grow
            and "More rows may earn more. To hold more in memory, raise the sample size.",
        )


SECTION = Section("data", render=_render)
