"""What the search tried, and which models the policy is made of."""

from collections.abc import Iterator
from itertools import accumulate

from markupsafe import Markup

from bottomline.report.blocks import (
    Block,
    Charts,
    Column,
    heading,
    note,
    paragraph,
    swatch,
    table,
    tiles,
)
from bottomline.report.charts import Axis, Chart, Series
from bottomline.report.numbers import number, percent, series
from bottomline.report.section import Section
from bottomline.report.summary import Figures
from bottomline.report.view import SummaryView

MAX_ERROR_LENGTH = 300


def alternative(summary: SummaryView) -> str | None:
    """Name the alternative that the policy is, unless it is the first search's own."""
    chosen = (summary.get("alternatives") or {}).get("chosen")
    chosen = chosen or (summary["search"] or {}).get("alternative")
    return None if chosen == "original" else chosen


def sentences(summary: SummaryView) -> list[str]:
    """Say what the search tried or that there was none, and then what the policy's models are."""
    if not (search := summary["search"]):
        sources = {"score": "an existing score", "model": "an existing model"}
        source = sources.get(summary.policy.get("origin", ""), "the models that it trained")
        predictions = "probabilities" if summary.policy["outcomes"] else "forecasts"
        return [
            f"The policy gets its {predictions} from {source}.",
            f"The {predictions} and the decision rule were fitted to the {summary.fitted_rows}.",
        ]
    stopped = {"pruned": search["dropped"], "failed": search["failed"]}
    counts = ", ".join(f"{size:,} {how}" for how, size in stopped.items() if size)
    which = "A second search, for this alternative," if alternative(summary) else "The search"
    return [
        f"{which} ran {search['trials']:,} trial{'s' * (search['trials'] != 1)}"
        f"{counts and f' ({counts})'}. The best one used {search['best_learner']}, and had an "
        f"optimistic cross-validated score of {number(search['optimistic_score'])}"
        + (" before the policy was repriced." if search["repriced"] else "."),
        _ensemble(search),
    ]


def _ensemble(search: Figures) -> str:
    ranked, size = sorted(search["learners"], key=lambda one: -one["share"]), search["blended"]
    if size == 1:
        return f"The policy uses a single trial of {ranked[0]['name']}."
    shares = [f"{percent(one['share'], 0)} on {one['name']}" for one in ranked if one["share"]]
    return f"The policy is an ensemble of {size} trials, which puts a weight of {series(shares)}."


def _render(summary: SummaryView) -> Iterator[Block]:
    search = summary["search"]
    yield paragraph("A trial tests one learner with one choice of settings.", *sentences(summary))
    if summary.test.get("experiment"):
        yield note(
            Markup(
                "Trials are ranked by their error on the doubly robust effects, which is less "
                "noisy than their score in money. In a learner's name, <code>s</code> is one model "
                "with the action as a feature, <code>t</code> is one model for each action, "
                "<code>dr</code> is a model of the effects themselves, and <code>lift</code> is "
                "one relative lift for everyone."
            )
        )
    if search["progress"]:
        yield Charts({"search": _chart(search, higher=summary.objective["greater_is_better"])})
    yield note(
        len(search["progress"]) >= 10 and "The chart leaves out the worst tenth of the trials."
    )
    yield heading("The learners")
    yield table(
        [one | {"mark": swatch("dots", place)} for place, one in enumerate(search["learners"])],
        Column("Learner", lambda one: one["mark"] + one["name"]),
        Column("Best score (optimistic)", "best_score", number),
        Column("Weight in the ensemble", "share", percent),
        Column("Trials", "trials", number, "minor"),
        Column("Pruned", "dropped", number),
        Column("Failed", "failed", number),
        Column("Seconds", "seconds", "{:.1f}".format, "minor"),
    )
    yield note(
        "A trial is pruned, which means stopped early, if it does clearly worse on its first folds "
        "than the best trial of the same learner.",
        search["timed_out"]
        and f"The time budget ran out during {search['timed_out']:,} of the trials.",
    )
    if search["errors"]:
        yield table(
            search["errors"],
            Column("Learner", "learner"),
            Column("Failed trials", "trials", number),
            Column("Error message", "error", _shortened, "words"),
        )
    if search["best_params"]:
        yield heading("The best trial's settings")
        yield tiles({name: number(value) for name, value in search["best_params"].items()})


def _shortened(error: str) -> str:
    return error if len(error) <= MAX_ERROR_LENGTH else f"{error[:MAX_ERROR_LENGTH]}..."


def _chart(search: Figures, *, higher: bool) -> Chart:
    """Leave out the worst tenth of the trials, which would flatten the others."""
    ranked = sorted(search["progress"], key=lambda one: one["score"], reverse=higher)
    trials = sorted(ranked[: len(ranked) - len(ranked) // 10], key=lambda one: one["trial"])
    best = [*accumulate((one["score"] for one in trials), max if higher else min)]
    moments = [*(one["seconds"] for one in trials), search["seconds"]]
    series = []
    for learner in search["learners"]:
        own = [one for one in trials if one["learner"] == learner["name"]]
        x, y = ([one[key] for one in own] for key in ("seconds", "score"))
        series.append(Series(learner["name"], x, y, "dots"))
    steps = sorted(moments * 2)[1:-1], [score for score in best for _ in range(2)]
    return Chart(
        "Each trial's score as the search went on",
        Axis("Seconds of training, added up over all cores", includes=[0]),
        Axis(f"Cross-validated score (optimistic; {'higher' if higher else 'lower'} is better)"),
        [*series, Series("Best score so far", *steps, "guide")],
    )


SECTION = Section("search", render=_render)
