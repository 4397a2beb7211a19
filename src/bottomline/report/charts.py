"""What each chart shows. The page and Kedro-Viz both draw these."""

from collections.abc import Sequence
from html import escape
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from bottomline.evaluation.breakdown import CLOSE_UP
from bottomline.report import experiment_wording, wording
from bottomline.report.summary import Summary
from bottomline.report.wording import action_words, outcome_name, payoff_name

# As many as there are colours that can be told apart.
MAX_SERIES = 6
# A loss is drawn up to so many times the best gain.
DEEPEST = 2
STYLES: dict[str, dict[str, Any]] = {
    "line": {"mode": "lines"},
    "dots": {"mode": "markers"},
    "joined": {"mode": "lines+markers"},
    "guide": {"mode": "lines", "line": {"dash": "dot", "color": "grey"}},
    "band": {"mode": "none", "fill": "toself", "fillcolor": "rgba(0, 114, 178, 0.15)"},
    "mark": {"mode": "markers", "marker": {"size": 12}},
}
FORMATS = {"share": "~%", "change": "+~%"}


class Axis(NamedTuple):
    """An axis of numbers or, if it has ``names``, of their places. It reaches ``includes``."""

    title: str
    unit: Literal["number", "money", "share", "change"] = "number"
    includes: Sequence[float] = ()
    names: Sequence[str] = ()


class Series(NamedTuple):
    """Points with a name.

    A ``guide`` is a faint line, a ``band`` is an outline, and a ``mark`` is the policy's own point.
    """

    name: str
    x: Sequence[float]
    y: Sequence[float]
    style: Literal["line", "dots", "joined", "guide", "band", "mark"] = "line"


class Chart(NamedTuple):
    """Series on two axes."""

    title: str
    x: Axis
    y: Axis
    series: list[Series]


def charts_of(summary: Summary) -> dict[str, Chart]:
    """Return the charts that apply, by name."""
    test, charts = summary["test"], {}
    if test["gain_curve"]:
        charts["gain"] = _gain(summary)
    if (curve := test.get("spend_curve")) and len(curve["points"]) > 1:
        charts["spend"] = _spend(summary)
    if test.get("experiment"):
        charts |= _of_effects(summary)
    if test["sensitivity"] and test["sensitivity"]["costs"]:
        charts["costs"] = _costs(summary)
    if len(test["periods"]) > 1:
        charts |= _over_time(summary)
    if test["curves"]:
        charts |= _of_probabilities(summary)
    if test.get("distribution"):
        charts["calibration"] = _of_quantiles(test["distribution"]["quantiles"])
    charts |= {
        f"monotone_{one['column']}": _response(summary, one) for one in test.get("monotone", ())
    }
    if (found := summary.get("alternatives")) and found["lines"][0]["impact_ratio"] is not None:
        charts["alternatives"] = _alternatives(found)
    if (search := summary["search"]) and search["progress"]:
        charts["search"] = _search(search, higher=summary["objective"]["greater_is_better"])
    return charts


def shown_actions(summary: Summary) -> list[int]:
    """Return the places of the actions to show rates for: the most frequent, but not passing."""
    test = summary["test"]
    places = range(
        test["flagged"] is not None or bool(test.get("experiment")), len(test["actions"])
    )
    return sorted(sorted(places, key=lambda place: -test["actions"][place]["rows"])[:4])


def _gain_axis(summary: Summary) -> Axis:
    baseline = wording.baseline_name(summary, summary["test"]["yardstick"])
    return Axis(f"Gain over {baseline}", "money", [0])


def _gain(summary: Summary) -> Chart:
    """Show the range around the policy's point, as a huge loss elsewhere would flatten it."""
    curve = summary["test"]["gain_curve"]
    own, shares, gains = curve["policy"], curve["share"], curve["gain"]
    place, reach = shares.index(own["share"]), CLOSE_UP * own["share"] or 1
    floor = min(own["gain"], 0) - DEEPEST * max(abs(own["gain"]), *gains)
    beyond = [at for at, gain in enumerate(gains) if gain < floor or shares[at] > reach]
    start = max((at + 1 for at in beyond if at < place - 1), default=0)
    end = min((at for at in beyond if at > place + 1), default=None)
    done = "get an action" if summary["test"].get("experiment") else "are flagged"
    return Chart(
        f"Gain as more rows {done}, most valuable first",
        Axis(
            f"Share of rows {'flagged' if done == 'are flagged' else f'that {done}'}", "share", [0]
        ),
        _gain_axis(summary),
        [
            Series("Gain at each share of rows", shares[start:end], gains[start:end]),
            Series("This policy", [own["share"]], [own["gain"]], "mark"),
            *_band(shares[start:end], (curve.get("intervals") or [])[start:end]),
        ],
    )


def _band(x: Sequence[float], intervals: Sequence[Sequence[float] | None]) -> list[Series]:
    """Return the outline of each point's 95% interval, if all have one."""
    if not intervals or None in intervals:
        return []
    lows, highs = zip(*intervals, strict=True)
    return [Series("95% interval", [*x, *reversed(x)], [*lows, *reversed(highs)], "band")]


def _spend(summary: Summary) -> Chart:
    points, own = (summary["test"]["spend_curve"][key] for key in ("points", "policy"))
    spends, gains, intervals = (
        [one[key] for one in points] for key in ("spend", "gain", "interval")
    )
    series = [Series("Gain at each level of spend", spends, gains)]
    series += [Series("This policy", [own["spend"]], [own["gain"]], "mark")]
    x = Axis("Total spend on the test rows", "money", [0])
    title = "Gain as more is spent, best return first"
    return Chart(title, x, _gain_axis(summary), series + _band(spends, intervals))


def _of_effects(summary: Summary) -> dict[str, Chart]:
    """Return a chart of predicted against measured effect for each of the most frequent actions."""
    unit: Any = {0: "number", 2: "change"}.get(len(summary["policy"]["outcomes"]), "money")
    y, charts = Axis(f"Measured effect on {experiment_wording.effect_name(summary)}", unit), {}
    for arm in (summary["test"]["experiment"]["arms"][place] for place in shown_actions(summary)):
        if deciles := arm["deciles"]:
            x, measured, intervals = (
                [one[key] for one in deciles] for key in ("predicted", "measured", "interval")
            )
            series = [Series("Each tenth of the rows", x, measured, "joined")]
            series += [Series("As predicted", x, x, "guide"), *_band(x, intervals)]
            title = f"The effect of '{arm['action']}'"
            charts[f"effect_{arm['action']}"] = Chart(
                title, Axis("Predicted effect", unit), y, series
            )
    return charts


def _costs(summary: Summary) -> Chart:
    changes, costs = (summary["test"]["sensitivity"][key] for key in ("changes", "costs"))
    lines = [Series(payoff_name(summary, one), changes, one["gain"]) for one in costs[:MAX_SERIES]]
    x = Axis("Change in the size of one payoff", "change")
    y = Axis(f"Gain over {wording.baseline_kind(summary)}", "money", [0])
    return Chart("Gain if one payoff is larger or smaller than assumed", x, y, lines)


def _over_time(summary: Summary) -> dict[str, Chart]:
    test, periods = summary["test"], summary["test"]["periods"]
    places = range(len(periods))
    x = Axis(str(summary["data"]["time"]), names=[period["name"] for period in periods])
    rates = [
        Series(
            f"Rows {action_words(summary, test['actions'][action]['action']).done}",
            places,
            [period["action_shares"][action] for period in periods],
            "joined",
        )
        for action in shown_actions(summary)
    ]
    if test["positives"] is not None:
        name = f"Rows with {outcome_name(summary, summary['data']['positive'])}"
        rates.append(Series(name, places, [one["positive_share"] for one in periods], "guide"))
    y = Axis("Share of rows", "share", [0])
    charts = {"rates_over_time": Chart("Decisions and outcomes in each period", x, y, rates)}
    if "mean_decision" in periods[0]:
        names = {"mean_decision": "Mean decision", "mean_outcome": "Mean outcome"}
        means = [
            Series(name, places, [one[key] for one in periods], "joined")
            for key, name in names.items()
        ]
        charts["rates_over_time"] = charts["rates_over_time"]._replace(y=Axis("Mean"), series=means)
    if test["payoff"] is not None:
        gains = Series("Gain", places, [period["gain"] for period in periods], "joined")
        charts["gain_over_time"] = Chart("Gain in each period", x, _gain_axis(summary), [gains])
    return charts


def _of_probabilities(summary: Summary) -> dict[str, Chart]:
    curves = {outcome_name(summary, one["outcome"]): one for one in summary["test"]["curves"]}

    def lines(x: str, y: str, *start: float) -> list[Series]:
        drawn = [Series(name, [*start, *one[x]], [*start, *one[y]]) for name, one in curves.items()]
        points = [one["policy"] for one in curves.values() if one["policy"]]
        return drawn + [Series("This policy", [one[x]], [one[y]], "mark") for one in points]

    def whole(title: str) -> Axis:
        return Axis(title, "share", [0, 1])

    bins = [
        Series(name, one["calibration"]["predicted"], one["calibration"]["observed"], "joined")
        for name, one in curves.items()
    ]
    guessing = Series("Random guessing", [0, 1], [0, 1], "guide")
    top = max(max(*one.x, *one.y) for one in bins)
    return {
        "calibration": Chart(
            "Calibration",
            Axis("Predicted probability", "share"),
            Axis("Observed rate", "share"),
            [*bins, Series("Perfect calibration", [0, top], [0, top], "guide")],
        ),
        "roc": Chart(
            "ROC curve",
            whole("False positive rate"),
            whole("Recall"),
            [*lines("false_positive_rate", "recall", 0), guessing],
        ),
        "precision_recall": Chart(
            "Precision and recall",
            whole("Recall"),
            whole("Precision"),
            lines("recall", "precision"),
        ),
    }


def _of_quantiles(quantiles: dict[str, list[float]]) -> Chart:
    return Chart(
        "Calibration of the quantiles",
        Axis("Level of the quantile", "share", [0, 1]),
        Axis("Share of the outcomes below it", "share", [0, 1]),
        [
            Series("This policy", quantiles["level"], quantiles["observed"], "joined"),
            Series("Perfect calibration", [0, 1], [0, 1], "guide"),
        ],
    )


def _response(summary: Summary, curve: dict[str, Any]) -> Chart:
    values, name = curve["values"], outcome_name(summary, summary["data"]["positive"])
    names = values if isinstance(values[0], str) else ()
    series = Series(curve["column"], range(len(names)) if names else values, curve["probability"])
    y = Axis(f"Mean probability of {name}", "share")
    return Chart(curve["column"], Axis(curve["column"], names=names), y, [series])


def _alternatives(found: dict[str, Any]) -> Chart:
    lines = [one for one in found["lines"] if one["impact_ratio"] is not None]
    is_priced = lines[0]["payoff_per_row"] is not None
    key = "payoff_per_row" if is_priced else "score"
    kinds = {
        "This policy": [one for one in lines if one["name"] == found["chosen"]],
        "The original": [one for one in lines[:1] if one["name"] != found["chosen"]],
        "One trial alone": [one for one in lines[1:] if not one["without"]],
        "Without proxies": [one for one in lines if one["without"]],
    }
    styles: Any = "mark", "mark", "dots", "dots"
    series = [
        Series(name, [one["impact_ratio"] for one in own], [one[key] for one in own], style)
        for (name, own), style in zip(kinds.items(), styles, strict=True)
        if own
    ]
    y = Axis("Payoff per row", "money") if is_priced else Axis("Score")
    return Chart("What a higher impact ratio costs", Axis("Lowest impact ratio"), y, series)


def _search(search: dict[str, Any], *, higher: bool) -> Chart:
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


def as_plotly(chart: Chart | None) -> dict[str, Any]:
    """Return a figure. Without a chart, it says that there is none."""
    if chart is None:
        return {"data": [], "layout": {"title": {"text": "This chart does not apply to this run"}}}
    traces = [
        {"type": "scatter", "name": _text(one.name), "x": [*one.x], "y": [*one.y]}
        | STYLES[one.style]
        for one in chart.series
    ]
    axes = {"xaxis": _axis(chart.x), "yaxis": _axis(chart.y)}
    return {"data": traces, "layout": {"title": {"text": chart.title}, **axes}}


def _axis(axis: Axis) -> dict[str, Any]:
    return {"title": {"text": _text(axis.title)}, "tickformat": FORMATS.get(axis.unit, "")}


def _text(words: str) -> str:
    """Keep Plotly from reading tags and links in a label."""
    return escape(words, quote=False)
