"""How a budget, exploring and scoring's filter were applied to the test rows, in plain words."""

from collections.abc import Iterator

from bottomline.errors import listing
from bottomline.evaluation.totals import Figures
from bottomline.report.numbers import count, money, percent, rows
from bottomline.report.summary import Summary


def sentences(summary: Summary) -> Iterator[str]:
    """Say under what the policy ran, if its rule did not decide every test row alone."""
    if budget := summary["test"].get("budget"):
        total, used = (_amounts(summary, budget, key) for key in ("total", "used"))
        if budget["batches"] == 1:
            yield (
                f"The test rows were decided as one batch, with a budget of {total}, and the "
                f"policy used {used}. If a batch has another number of rows, set `batch_size`."
            )
        else:
            yield (
                f"The test rows were decided with a budget of {total} for each batch of "
                f"{rows(budget['batch_size'])}, and with its share for a shorter one. The policy "
                f"used {used} in an average batch."
            )
    if share := summary["test"].get("explore"):
        yield f"The figures include the random actions that {percent(share)} of the rows get."
    if (conditions := summary["data"].get("scoring_filter")) and conditions["rows"]:
        left_out = rows(conditions["rows"], "test")
        yield f"No figure includes the {left_out} that `scoring.filter` rules out."


def cautions(summary: Summary) -> Iterator[str]:
    """Say where the figures are not for the same rows or the same budget."""
    if (conditions := summary["data"].get("scoring_filter")) and conditions["not_applied"]:
        yield (
            f"The figures do not apply {listing(conditions['not_applied'])} of `scoring.filter`, "
            "as the test rows lack its columns or none of them meets it."
        )
    budget = summary["test"].get("budget")
    if (
        budget
        and summary["test"]["baselines"].get("today")
        and any(one["today"] > one["total"] * (1 + 1e-9) for one in budget["totals"])
    ):
        used = _amounts(summary, budget, "today")
        yield f"The policy has to keep to the budget, but the current rule uses {used} in a batch."


def _amounts(summary: Summary, budget: Figures, key: str) -> str:
    def amount(one: Figures) -> str:
        if one["kind"] == "max_mean_spend":
            return f"{money(one[key], summary['currency'])} of spend"
        if one["kind"] == "max_mean_quantity":
            return f"{count(one[key])} units"
        return f"{rows(one[key])} of '{one['of']}'"

    return " and ".join(map(amount, budget["totals"]))
