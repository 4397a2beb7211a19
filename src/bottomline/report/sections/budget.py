"""How a budget, exploring and scoring's filter applied to the test rows. The headline says it."""

from collections.abc import Iterator

from bottomline.decisions.allocation import sums
from bottomline.errors import listing
from bottomline.objectives.constraints import ROUNDING
from bottomline.report.evaluation import Evaluation
from bottomline.report.numbers import count, percent, rows, series
from bottomline.report.summary import Figures
from bottomline.report.view import SummaryView


def figures(evaluation: Evaluation) -> Figures | None:
    """Return the batches, and what the policy and the current rule use of each total in one."""
    deployment, ledger, current = evaluation.deployment, evaluation.ledger, evaluation.current
    if (read := deployment.read) is None:
        return None
    groups, available = deployment.capacity(ledger.dataset).by_group()
    weight, is_grouped = float(ledger.dataset.weights.sum()), deployment.sizes is not None
    batches = len(available) if is_grouped else weight / (deployment.batch_size or weight)
    ours = deployment.uses(ledger, evaluation.actions)
    theirs = [None] * len(read.totals) if current is None else deployment.uses(ledger, current).T
    totals = [
        {"kind": one.kind, "of": deployment.action_of(one, ledger)}
        | {"total": float(f"{total / batches:.12g}"), "used": float(used.sum() / batches)}
        | {"today": None if today is None else float(today.sum() / batches)}
        for one, total, used, today in zip(
            read.totals, available.sum(axis=0), ours.T, theirs, strict=True
        )
    ]
    size = weight / batches if is_grouped else deployment.batch_size
    found: Figures = {"batch_size": size, "batches": batches, "totals": totals}
    if evaluation.problem.rules:
        is_over = sums(groups, ours, len(available)) > available * (1 + ROUNDING)
        found["exceeded"] = int(is_over.any(axis=1).sum())
    if deployment.sizes is not None:
        found |= {"per": [*read.per], "share": float(weight / deployment.sizes.sum())}
    return found


def sentences(summary: SummaryView) -> Iterator[str]:
    """Say under what the policy ran, if its rule did not decide every test row alone."""
    if budget := summary.test.get("budget"):
        total, used = (_amounts(summary, budget, key) for key in ("total", "used"))
        if per := budget.get("per"):
            yield (
                f"The budget holds for each {series([*map(str, per)])}. The test rows have "
                f"{count(budget['batches'])} such groups. An average one had "
                f"{rows(round(budget['batch_size']))} and a budget of {total}, and the policy used "
                f"{used}."
            )
            if abs(budget["share"] - 1) < 1e-6:
                yield "If a real group has another number of rows, set `batch_size`."
            else:
                part = percent(budget["share"])
                yield f"The test rows are {part} of their groups, and got as much of the budget."
        elif budget["batches"] == 1:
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
    if share := summary.test.get("explore"):
        drawn = f"the random actions that {percent(share)} of the rows get"
        if hiding := summary.objective.get("hides_outcome"):
            drawn = f"exploring about {percent(share)} of the rows that would get {listing(hiding)}"
        yield f"The figures include {drawn}."
    if (conditions := summary.data.get("scoring_filter")) and conditions["rows"]:
        left_out = rows(conditions["rows"], "test")
        yield f"No figure includes the {left_out} that `scoring.filter` rules out."


def cautions(summary: SummaryView) -> Iterator[str]:
    """Say where the figures are not for the same rows or the same budget."""
    if (conditions := summary.data.get("scoring_filter")) and conditions["not_applied"]:
        yield (
            f"The figures do not apply {listing(conditions['not_applied'])} of `scoring.filter`, "
            "as the test rows lack its columns or none of them meets it."
        )
    budget = summary.test.get("budget") or {}
    if size := budget.get("exceeded"):
        yield f"The business rules force more than the budget allows, in {size:,} of its groups."
    compared = budget["totals"] if budget and summary.test["baselines"].get("today") else []
    if any(one["today"] > one["total"] * (1 + 1e-9) for one in compared):
        used = _amounts(summary, budget, "today")
        yield f"The policy has to keep to the budget, but the current rule uses {used} in a batch."


def _amounts(summary: SummaryView, budget: Figures, key: str) -> str:
    def amount(one: Figures) -> str:
        if one["kind"] == "max_mean_spend":
            return f"{summary.money(one[key])} of spend"
        if one["kind"] == "max_mean_quantity":
            return f"{count(one[key])} units"
        return f"{rows(one[key])} of '{one['of']}'"

    return " and ".join(map(amount, budget["totals"]))
