"""Whether the predictions keep to their monotone constraints."""

from collections.abc import Iterator

from markupsafe import Markup

from bottomline.policy.monotone import response_curves
from bottomline.report.blocks import Block, Charts, heading, paragraph
from bottomline.report.charts import Axis, Chart, Series
from bottomline.report.evaluation import Evaluation
from bottomline.report.numbers import rows
from bottomline.report.section import Section
from bottomline.report.summary import Figures
from bottomline.report.view import SummaryView


def _figures(evaluation: Evaluation) -> list[Figures]:
    """Return each monotone constraint with its curve, and count the rows that violate it."""
    policy, figures = evaluation.policy, []
    curves = response_curves(policy.predictor, evaluation.dataset, policy.metadata.monotone)
    key = "forecast" if evaluation.dataset.is_numeric else "probability"
    for name, direction in policy.metadata.monotone.items():
        if curve := curves.get(name):
            values = curve.values.astype(float if curve.values.dtype.kind in "iuf" else str)
            figures.append(
                {"column": str(name), "direction": direction, "values": values.tolist()}
                | {key: curve.mean.tolist()}
                | {"rows": curve.rows, "violations": curve.violations}
            )
    return figures


def _key(summary: SummaryView) -> str:
    return "forecast" if "forecast" in summary.test["monotone"][0] else "probability"


def _subject(summary: SummaryView) -> str:
    return "forecast" if _key(summary) == "forecast" else f"probability of {summary.positive}"


def statement(summary: SummaryView) -> Markup:
    """State the constraints, and how they were checked."""
    curves, columns, stated = summary.test["monotone"], summary.objective["columns"], []
    for direction, never in ((1, "falls"), (-1, "rises")):
        if names := [one["column"] for one in curves if one["direction"] == direction]:
            any_of = "any of " * (len(names) > 1) + ", ".join(names)
            stated.append(f"The {_subject(summary)} never {never} with a rise in {any_of}.")
    violated = [
        f"The constraint on {one['column']} was violated for {rows(one['violations'])}."
        for one in curves
        if one["violations"]
    ]
    return paragraph(
        *stated,
        "A missing value has no place in that order, and is learned freely. This was "
        f"checked by moving each column over its range in {rows(curves[0]['rows'], 'test')}, with "
        "the other columns fixed.",
        *violated or ["No row violated a constraint."],
        columns
        and f"The constraints are on the {_key(summary)}. A decision also depends on the payoffs, "
        f"which read {', '.join(columns)}.",
        style="caution" if violated else "",
    )


def _render(summary: SummaryView) -> Iterator[Block]:
    key, charts = _key(summary), {}
    y = Axis(f"Mean {_subject(summary)}", "number" if key == "forecast" else "share")
    for curve in summary.test["monotone"]:
        name, values = curve["column"], curve["values"]
        names = values if isinstance(values[0], str) else ()
        drawn = Series(name, range(len(names)) if names else values, curve[key])
        charts[f"monotone_{name}"] = Chart(name, Axis(name, names=names), y, [drawn])
    yield heading("Monotone constraints")
    yield statement(summary)
    yield Charts(charts, side_by_side=True)


SECTION = Section("monotone", _figures, _render)
