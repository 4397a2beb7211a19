"""What the policy's own rows and its predictions promised, beside what the test rows gave."""

from collections.abc import Iterator
from typing import Any

from bottomline.data.frames import finite
from bottomline.objectives.metrics import metric_parts
from bottomline.report.blocks import Block, Column, heading, note, nth, table
from bottomline.report.evaluation import Evaluation
from bottomline.report.numbers import capitalized, number, percent, shown_savings
from bottomline.report.section import Section
from bottomline.report.sections import search
from bottomline.report.view import SummaryView


def _render_origin(summary: SummaryView) -> Iterator[Block]:
    if summary.has_own_model:
        yield (
            f"{search.sentences(summary)[0]} They were calibrated, and the decision rule was "
            "fitted, on a set of labelled rows that this report calls the calibration rows."
        )


def _render_validation(summary: SummaryView) -> Iterator[Block]:
    fitted, test = summary["validation"], summary.test
    simple = test["best_allowed"] or test
    savings = [shown_savings(one["savings"]) for one in (fitted, simple)]
    measures: list[tuple[str, Any, list[Any]]] = [
        (f"Score ({summary.objective['name']})", number, [fitted["score"], test["score"]])
    ]
    if summary.is_priced:
        gains = [one["gain_per_row"] for one in (fitted, simple)]
        measures.append(("Gain per row over the best simple rule", summary.money, gains))
    if savings != [None, None]:
        measures.append(("Savings over the best simple rule", percent, savings))
    measures += [
        (name, number, [one, test["metrics"][name]]) for name, one in fitted["metrics"].items()
    ]
    yield heading(f"Results on the {summary.fitted_rows} and on the test rows")
    yield table(
        [{"name": name, "values": [*map(write, values)]} for name, write, values in measures],
        Column("Measure", "name"),
        Column(f"{capitalized(summary.fitted_rows)} (optimistic)", nth("values", 0)),
        Column("Test rows", nth("values", 1)),
    )
    yield note(
        "The figures for the calibration rows are optimistic, because the policy was fitted to "
        "those same rows."
        if summary.has_own_model
        else "The figures for the training rows are cross-validated. They are still optimistic, "
        "because the same rows were used to choose the models and to decide when to stop training "
        "them."
    )


def _metric_parts(evaluation: Evaluation) -> Any:
    return metric_parts(evaluation.problem.objective, evaluation.metrics)


def _render_metric_parts(summary: SummaryView) -> Iterator[Block]:
    fitted = (summary["validation"] or {}).get("metric_parts") or {}
    yield heading("How much each metric contributes to the loss")
    yield table(
        [
            part | {"name": name, "fitted": fitted.get(name, {}).get("share")}
            for name, part in summary.test["metric_parts"].items()
        ],
        Column("Metric", "name"),
        Column("Ideal value", "ideal", number),
        Column("Value on the test rows", "value", number),
        Column("Share of the loss", "share", percent, bars=True),
        Column(f"Share on the {summary.fitted_rows}", "fitted", percent),
    )
    yield note(
        "The loss is the weighted distance of the metrics from their ideal values. The metric with "
        "the largest share has the most influence on the policy."
    )


def _expected_payoff(evaluation: Evaluation) -> float | None:
    return finite(evaluation.ledger.expected(evaluation.actions).sum())


def _render_expected_payoff(summary: SummaryView) -> Iterator[Block]:
    expected, earned = (summary.money(summary.test[key]) for key in ("expected_payoff", "payoff"))
    how = summary.terms.realized
    yield (
        f"The policy expected a payoff of {expected} on the test rows, and the {how} payoff was "
        f"{earned}."
    )


SECTIONS = (
    Section("policy", render=_render_origin),
    Section("validation", render=_render_validation),
    Section("metric_parts", _metric_parts, _render_metric_parts),
    Section("expected_payoff", _expected_payoff, _render_expected_payoff),
)
