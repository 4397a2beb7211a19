"""What each related table adds: the policy, against itself without that table's features."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Floats, Name, Positions, finite
from bottomline.decisions.predictions.base import Prediction
from bottomline.errors import InputError, listing
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.small_trees import SmallTrees
from bottomline.policy.policy import decider_of
from bottomline.report.blocks import Block, Column, heading, note, stacked, table
from bottomline.report.evaluation import Evaluation
from bottomline.report.numbers import span
from bottomline.report.section import Section
from bottomline.report.summary import Figures, interval_of
from bottomline.report.view import SummaryView
from bottomline.tasks.predictor import Predictor

# A row is predicted with the table's features of this many other rows.
DRAWS, PARTS, STANDARD_ERRORS = 16, 3, 2.0


def _figures(evaluation: Evaluation) -> list[Figures]:
    """Compare the policy with itself without each table, within the same budget and limits."""
    features = evaluation.policy.predictor.features
    if (related := features.related) is None:
        return []
    ours, found = evaluation.preferred, []
    ledger = evaluation.ledger.beside(ours)
    for name in (*related.table, *related.unused):
        own = related.features_through(name) if name in related.table else []
        own = [one for one in own if one in features.input_names]
        theirs = _decided(evaluation, _without(evaluation, [*own])) if own else ours
        gain = ledger.compare(ours, theirs) if ledger.problem.payoffs and own else None
        found.append(
            {
                "table": name,
                "features": own,
                "left_out": [column for its, column in related.left_out if its == name],
                "changed": evaluation.count(ours != theirs),
                "gain": finite(gain.total) if gain else 0.0 if ledger.problem.payoffs else None,
                "gain_interval": gain and interval_of(gain.low, gain.high),
            }
        )
    return found


def _without(evaluation: Evaluation, names: list[Name]) -> Prediction:
    """Predict the rows without some features, by averaging over the values of similar rows.

    Rows are similar if the other features say the same of what these contribute. So a table gets
    no credit for what the rest also show. No outcome is read.
    """
    predictor, prediction = evaluation.policy.predictor, evaluation.ledger.prediction
    frame, order = (
        evaluation.dataset.frame,
        evaluation.ledger.shuffled(predictor.features.input_names),
    )
    order = np.random.default_rng(0).permutation(order)
    usual = np.mean(
        [predictor.predict_raw(one) for one in _swapped(frame, names, order, 2)], axis=0
    )
    added = (predictor.predict_raw(frame) - usual).reshape(len(frame), -1)
    expected = _expected(predictor, frame, names, added[:, added.var(axis=0).argmax()], order)
    order = order[expected[order].argsort(kind="stable")]
    decider = decider_of(evaluation.policy)
    return prediction.mixed([*map(decider.predict, _swapped(frame, names, order, DRAWS))])


def _swapped(
    frame: pd.DataFrame, names: list[Name], order: Positions, count: int
) -> Iterator[pd.DataFrame]:
    """Yield the rows with some columns from each of the ``count`` nearest others in an order."""
    places = np.argsort(order)
    first = (places - count // 2).clip(0, max(len(order) - count - 1, 0))
    for step in range(count):
        donors = order[(first + step + (first + step >= places)) % len(order)]
        changed = frame.copy(deep=False)
        for name in names:
            changed[name] = frame[name].array[donors]
        yield changed


def _expected(
    predictor: Predictor, frame: pd.DataFrame, names: list[Name], added: Floats, order: Positions
) -> Floats:
    """Return what the other features, held out, say of what some features have added."""
    others = [one for one in predictor.features.input_names if one not in names]
    if not others:
        return np.zeros(len(frame))
    features, rows = FeaturePipeline.for_trees(frame[others]), np.arange(len(frame))
    matrix, parts = features.matrix(frame), np.argsort(order) % PARTS
    trees = SmallTrees(matrix, features.category_places, np.ones(len(frame)), parts)
    fitted = trees.fit("l2", rows, added - added.mean(), np.zeros(len(frame)), STANDARD_ERRORS)
    return fitted[1] if fitted else np.zeros(len(frame))


def _decided(evaluation: Evaluation, prediction: Prediction) -> Codes:
    """Decide by another prediction. Any limits get the shadow prices that it needs."""
    decider, ledger = decider_of(evaluation.policy), evaluation.ledger
    problem = decider.problem
    if problem.constraints and decider.rule.name == "expected_value":
        with suppress(InputError):  # Without the table, a limit may be out of reach.
            rule = problem.space.constrained_rule(problem.constraints, prediction, ledger.dataset)
            decider = replace(decider, rule=rule)
    return replace(evaluation.deployment, explore=0.0).run(ledger, decider, prediction)


def _render(summary: SummaryView) -> Iterator[Block]:
    lines = summary.test["related"]

    def added(one: Figures) -> Block:
        if not one["features"]:
            return "Did not help in training, so it is not used"
        bounds = one["gain_interval"] and span(one["gain_interval"], summary.money)
        return stacked(summary.money(one["gain"]), bounds) if one["gain"] is not None else ""

    yield heading("What each related table adds")
    yield table(
        lines,
        Column("Table", "table"),
        Column("Features kept", lambda one: len(one["features"])),
        Column("Decisions that it changes", "changed"),
        *[Column("Adds, with its 95% interval", added)] * (lines[0]["gain"] is not None),
    )
    yield note(
        "Each figure estimates what this policy would lose without a table and those that join "
        "it. The test rows are decided again, with the table's features averaged over those of "
        "similar rows. The models are not trained again, so a table that is not read cannot stand "
        "in for it. Tables that show the same thing each add little, so the figures do not sum to "
        "the gain.",
        *(
            f"In {one['table']!r}, {listing(one['left_out'])} was left out, as its dates lie after "
            "some decisions, and may have been written since."
            for one in lines
            if one["left_out"]
        ),
    )


SECTION = Section("related", _figures, _render)
