"""Which columns move the decisions most, by the contributions that explain each one."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bottomline.data.frames import Floats
from bottomline.decisions.rules import ExpectedValueRule
from bottomline.features.text import TextEncoder, texts_of
from bottomline.policy.explain.shapley import MAX_COLUMNS
from bottomline.policy.policy import decider_of
from bottomline.report.bins import Bins
from bottomline.report.blocks import Block, Column, heading, note, table
from bottomline.report.evaluation import Evaluation
from bottomline.report.section import Section
from bottomline.report.summary import Figures
from bottomline.report.view import SummaryView

# A row's contributions take as long as some hundreds of predictions, and longer in a wide table.
MAX_ROWS, MIN_ROWS, MAX_CELLS = 200, 30, 20_000
MIN_ROWS_PER_BIN, MAX_SHOWN = 5, 12
MOVED = {
    "payoff": "the margin in expected payoff between two actions",
    "decision": "the number that is decided",
    "score": "the score that the rule compares",
}


def _figures(evaluation: Evaluation) -> Figures | None:
    """Return the mean size of each column's contributions, largest first, on a sample of rows.

    Of two actions, every row's margin is that of the second over the first, so signs compare.
    """
    policy, weights = evaluation.policy, evaluation.dataset.weights
    encoders, actions = policy.predictor.features.encoders, policy.problem.actions
    if len(encoders) + len(policy.problem.known_payoff_columns) > MAX_COLUMNS:
        return None
    rows, most = np.flatnonzero(weights), np.clip(MAX_CELLS // len(encoders), MIN_ROWS, MAX_ROWS)
    if len(rows) > most:
        order = evaluation.ledger.shuffled(one.name for one in encoders)
        rows = np.random.default_rng(0).choice(order, most, p=weights[order] / weights.sum())
        weights = np.ones(len(weights))  # They were drawn by weight.
    prediction, weights = evaluation.ledger.prediction.take(rows), weights[rows]
    explainer, chosen = decider_of(policy).explainer, evaluation.actions[rows]
    chosen = np.ones(len(rows), dtype=np.intp) if len(actions) == 2 else chosen
    found = explainer.explain(prediction.frame, chosen, explainer.next_best(prediction, chosen))
    sizes = np.average(np.abs(found.contributions), axis=0, weights=weights)
    texts, effects = {one.name: one for one in encoders if isinstance(one, TextEncoder)}, []
    for place in np.argsort(-sizes, kind="stable"):
        name, own = found.columns[place], found.contributions[:, place]
        raises = lowers = None
        if len(actions) <= 2 and name in texts:
            raises, lowers = _words(texts[name], prediction.frame, own)
        elif len(actions) <= 2:
            raises, lowers = _extremes(prediction.frame[name], own, weights)
        effect = {"column": str(name), "effect": float(sizes[place])}
        effects.append(effect | {"raises": raises, "lowers": lowers})
    unit = "payoff" if isinstance(policy.rule, ExpectedValueRule) else "score"
    return {"rows": len(rows), "unit": unit if actions else "decision", "features": effects}


def _words(encoder: TextEncoder, frame: pd.DataFrame, effects: Floats) -> list[str | None]:
    """Quote the words that most raise the margin, and those that most lower it."""
    scores = np.nan_to_num(encoder.transform(frame)[1:])
    if len(scores) != 1:
        return [None, None]
    rises = (scores[0] - scores[0].mean()) @ effects >= 0
    return [encoder.quote(texts_of(frame[encoder.name]), int(one)) for one in (rises, not rises)]


def _extremes(values: pd.Series, effects: Floats, weights: Floats) -> list[str | None]:
    """Name the bin that most raises the margin, and the one that most lowers it."""
    codes, names, _ = Bins.of_values(values)
    means = {
        names[place]: np.average(effects[codes == place], weights=weights[codes == place])
        for place in np.flatnonzero(np.bincount(codes) >= MIN_ROWS_PER_BIN)
    }
    ranked = sorted(means, key=means.__getitem__)
    if not ranked or means[ranked[0]] == means[ranked[-1]]:
        return [None, None]
    return [ranked[-1], ranked[0]]


def _render(summary: SummaryView) -> Iterator[Block]:
    found, actions = summary.test["effects"], summary.policy["actions"]
    unit, raises, lowers = found.get("unit", "score"), "raise it most", "lower it most"
    if len(actions) == 2:
        lowers, raises = (f"speak most for '{summary.action(one).name}'" for one in actions)
    write = summary.money if unit == "payoff" else "{:.3f}".format
    yield heading("Which columns affect the decisions most")
    yield table(
        found["features"][:MAX_SHOWN],
        Column("Column", "column"),
        Column("Mean effect", "effect", write, bars=True),
        Column(f"Values that {raises}", "raises", style="words"),
        Column(f"Values that {lowers}", "lowers", style="words"),
    )
    yield note(
        f"A column's effect is how far it moves {MOVED[unit]} from that of a typical row. It is "
        f"the mean size of its Shapley values on {found['rows']:,} of the test rows, and covers "
        f"all the models{' and the payoffs' * (unit == 'payoff')}. The effects show what the "
        "policy relies on, and not what causes the outcome."
    )


SECTION = Section("effects", _figures, _render)
