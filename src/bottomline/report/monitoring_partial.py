"""What monitoring says of outcomes that were seen in part, and of the next training table."""

from collections.abc import Iterator
from functools import partial

from bottomline.errors import listing
from bottomline.report.charts import MAX_SERIES, Axis, Chart, Series
from bottomline.report.numbers import money, percent
from bottomline.report.summary import Figures, policy_name

STATES = {"open": "are still open", "sold_out": "sold out"}
STATES["hidden"] = "got an action that hides the outcome"


def money_sentences(summary: Figures) -> Iterator[str]:
    """Say how much was seen, and what was earned. Money that nobody observed is shown apart."""
    total, write = summary["total"], partial(money, currency=summary["currency"])
    counts = [f"{total['known']:,} have a known outcome"]
    counts += [
        f"{size:,} {words}" for key, words in STATES.items() if (size := total["partial"][key])
    ]
    yield f"Of the {total['decisions']:,} logged decisions, {_joined(counts)}."
    if total["payoff"] is None:
        return
    yield f"The payoff that has been observed so far is {write(total['payoff'])}."
    earned = total["payoff"] + total["estimated_payoff"]
    if size := total["estimated"]:
        yield (
            f"That of {size:,} other rows is an estimate, of {write(total['estimated_payoff'])}, "
            f"which makes {write(earned)}. Later outcomes will revise it, for earlier periods too."
        )
    if not total["partial"]["unsettled"]:
        yield f"The policy expected {write(total['expected_payoff'])}."


def unseen_sentences(summary: Figures) -> Iterator[str]:
    """Say how often each policy's rows sold out, and what its exploring cost."""
    write = partial(money, currency=summary["currency"])
    for policy in summary["policies"][-1:]:
        name = policy_name(summary, policy["policy"])
        if (found := (policy["numeric"] or {}).get("sold_out")) and found["expected"] is not None:
            yield (
                f"Under policy {name}, {percent(found['observed'])} of the rows sold out, where "
                f"{percent(found['expected'])} was expected."
            )
    if not (costs := [one["exploring"] for one in summary["policies"] if "exploring" in one]):
        return
    total = {key: sum(one[key] or 0 for one in costs) for key in costs[0]}
    yield (
        f"Exploring has changed {total['rows']:,} decisions, at an expected cost of "
        f"{write(total['expected_cost'])}."
    )
    if size := total["reported"]:
        estimated = f", with {total['estimated']:,} of them estimated" * bool(total["estimated"])
        yield (
            f"The {size:,} that have been reported cost {write(total['reported_cost'])}"
            f"{estimated}, where {write(total['reported_expected_cost'])} was expected."
        )


def cautions(summary: Figures) -> Iterator[str]:
    """Say what the outcomes cannot show, and name any setting that they call for."""
    found, counts = summary.get("found", {}), summary["total"].get("partial", {})
    if actions := found.get("undeclared_hiding"):
        yield (
            f"The rows that got {listing(actions)} have (almost) no outcomes, so they count as "
            "hidden. If that is so, name the action in `objective.hides_outcome`."
        )
    if size := found.get("hidden_with_outcome"):
        yield (
            f"Outcomes of rows whose action hides the outcome are not read: {size:,}. If they got "
            "another action, say which in a column `decision` of the outcomes."
        )
    if found.get("undeclared_cap"):
        yield (
            "The outcomes often equal the order and are hardly ever above it, so they are sales "
            "that sold out, and not demand. To train on them, set `data.censored` to sold_out."
        )
    if found.get("lacks_zeros"):
        yield (
            "The outcomes hold no zero, and some rows have none, so they seem to list only the "
            "rows with a sale. Add the other rows, with a 0."
        )
    if size := counts.get("unsettled"):
        yield (
            f"Of the rows that have been reported, {size:,} are from times at which many decisions "
            "are still open or unreported. Some outcomes show sooner than others, so those rows "
            "are not compared with what was expected."
        )
        if not found.get("lacks_zeros") and not any(one["numeric"] for one in summary["policies"]):
            yield (
                "To count open rows, list each with its age in the outcomes. That needs a policy "
                "that was trained with `data.duration` and `data.horizon`. Or say in `split.gap` "
                "how long an outcome takes."
            )
    if size := found.get("out_of_date"):
        yield (
            f"The ages of {size:,} open rows are out of date, as later rows have closed at a "
            "greater age. List every open row in the outcomes, with its age today."
        )
    if size := found.get("without_age"):
        yield f"For {size:,} outcomes, the column of `data.duration` is empty or absent. Add it."
    if size := counts.get("too_young"):
        yield (
            f"The outcomes of {size:,} rows are not read, as they were younger than `split.gap` at "
            "`split.as_of`, which by default is today."
        )


def next_table_sentences(summary: Figures) -> Iterator[str]:
    """Say what the next training table holds, or why there is none."""
    if (table := summary.get("next_table")) is None:
        if summary.get("found") or summary["retraining"]["state"] == "retrain":
            yield (
                "The log does not hold these rows' columns, so there is no next table to train "
                "on. To get one, set `scoring.log_rows` to true, and score the same files again."
            )
        return
    if problem := table.get("problem"):
        yield f"No next table to train on was written. {problem}"
        return
    yield (
        f"The next table to train on has {table['rows']:,} rows, of which {table['added']:,} are "
        f"new and {table['updated']:,} have a newer outcome."
    )
    if size := table["waiting"]:
        yield f"It leaves out {size:,} rows until the outcomes of their time have been reported."
    if size := table.get("too_young"):
        yield (
            f"It leaves out {size:,} rows of the training table that were too young to have their "
            "outcomes when it was exported. To keep them, list them in the outcomes too."
        )
    if size := table["without_columns"]:
        yield (
            f"It leaves out {size:,} rows whose columns are not in the log. Set `scoring.log_rows` "
            "to true, and score the same files again."
        )
    if names := table["empty_columns"]:
        yield f"Its new rows lack {listing(names)}. To fill that in, add it to the outcomes."


def cohort_charts(summary: Figures, event: str) -> list[Chart]:
    """Draw the latest cohorts' share of events by age, beside what was expected."""
    drawn = [one for one in summary.get("cohorts", []) if one["curve"]["ages"]]
    return [
        Chart(
            f"The rows of {cohort['name']}",
            Axis("Age", includes=[0]),
            Axis(f"Share with {event} so far", "share", [0]),
            [
                Series("Observed", [0, *curve["ages"]], [0, *curve["observed"]], "joined"),
                Series("Expected", [0, *curve["ages"]], [0, *curve["expected"]], "guide"),
            ],
        )
        for cohort in drawn[-MAX_SERIES:]
        for curve in [cohort["curve"]]
    ]


def _joined(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
