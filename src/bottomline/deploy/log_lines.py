"""The lines that the decision log gets for some decided rows. Their names are a file format."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bottomline.data.dataset import Dataset
from bottomline.data.duplicates import group_digests
from bottomline.data.frames import TEXT, Codes, Floats, Name, numbers
from bottomline.data.labels import are_known
from bottomline.decisions.exploration import Explored
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.predictions.numeric import INTERVAL, NumericPrediction
from bottomline.deploy.decision_log import (
    BIN,
    CELL,
    EACH,
    EXPLORED,
    INPUT,
    NUMERIC,
    PAYOFF,
    PROBABILITY,
    SPENT,
    as_text,
    as_times,
)
from bottomline.features.drift import bins_of
from bottomline.objectives.numeric_payoffs import QuantityFormulas
from bottomline.objectives.payoffs import QUANTITY, SPEND, select_action
from bottomline.objectives.supply import supply_of
from bottomline.policy.policy import Policy, reader_of
from bottomline.policy.problem import DecisionProblem


def log_lines(
    policy: Policy,
    dataset: Dataset,
    prediction: Prediction,
    actions: Codes,
    digests: NDArray[np.uint32],
    ids: pd.Series | None,
    group: Name | None,
) -> pd.DataFrame:
    """Return a line for each decided row."""
    rows, size, training = dataset.frame, len(dataset), policy.metadata.training
    times = as_times(rows.get(policy.metadata.roles.time), size)
    is_later = times > (np.inf if training.last_time is None else training.last_time)
    problem, expected = policy.problem, prediction.expected(actions)
    of_each = _each_action(problem, prediction) if problem.matrix else {}
    spent = expected
    if size and problem.payoffs and problem.payoffs.spend:
        spent = prediction.spent(problem.payoffs, actions)
    prediction = prediction.under(actions)
    lines: dict[str, Any] = {
        "row": rows.index.to_numpy(dtype=np.int64),
        "id": pd.array([None] * size, dtype=TEXT) if ids is None else ids.array,
        "time": times,
        "group": group_digests(rows[group]) if group in rows else np.zeros(size, np.uint32),
        "weight": dataset.weights,
        "action": problem.space.codes(actions).astype(np.int16),
        "decision": as_text(actions, problem.space.decode),
        "expected_payoff": expected,
        "had_outcome": are_known(dataset.outcomes),
        "matches_training": (training.matches(digests) | (training.share < 1)) & ~is_later,
        "digest": digests,
    }
    payoffs = np.full(prediction.probability.shape, np.nan)
    if prediction.payoffs is not None:
        payoffs = select_action(prediction.payoffs, actions)
    if isinstance(prediction, NumericPrediction):
        lines |= _numeric_columns(problem, prediction, actions)
    if problem.payoffs and problem.payoffs.spend:
        lines[NUMERIC + SPEND] = spent
    for prefix, by_outcome in ((PROBABILITY, prediction.probability), (PAYOFF, payoffs)):
        lines |= {f"{prefix}{code}": values for code, values in enumerate(by_outcome.T)}
    bins = bins_of(policy.predictor.features, training.profile, rows)
    lines |= {BIN + name: codes for name, codes in bins.items()}
    if problem.estimates_payoffs or dataset.is_numeric:  # The payoffs will be worked out again.
        for name in policy.problem.known_payoff_columns:
            (original,) = (one for one in rows if str(one) == name)
            is_number = policy.schema.columns[original].kind in ("number", "boolean")
            lines[INPUT + name] = (
                numbers(rows[original]) if is_number else rows[original].astype(TEXT).array
            )
    return pd.DataFrame(lines | of_each, copy=False)


def _each_action(problem: DecisionProblem, prediction: Prediction) -> dict[str, Floats]:
    """Return what it takes to price every named action, whichever of them is taken."""
    size, matrix, lines = len(prediction), problem.matrix, dict[str, Floats]()
    assert matrix is not None
    table = prediction.under(np.zeros(size, np.intp)).payoffs if size else None
    spends = prediction.spends(matrix) if matrix.spend and size else None
    if matrix.spend and matrix.spend.reads_outcome:
        spent = matrix.spend.evaluate(prediction.frame)
        lines |= {f"{SPENT}.{k}.{j}": spent[:, k, j] for k, j in np.ndindex(spent.shape[1:])}
    for code in range(len(problem.actions)):
        always, empty = np.full(size, code), np.zeros(0)
        lines[f"expected.{code}"] = prediction.expected(always) if size else empty
        lines[f"variance.{code}"] = prediction.variance(always) if size else empty
        if matrix.spend:
            lines[f"{SPEND}.{code}"] = empty if spends is None else spends[:, code]
        for outcome in range(len(problem.labels.classes)):
            lines[f"{PAYOFF}{code}.{outcome}"] = empty if table is None else table[:, code, outcome]
    return {EACH + name: one for name, one in lines.items()}


def explored_lines(drawn: Explored) -> dict[str, Any]:
    """Return the log's further columns for a run that explored."""
    lines: dict[str, Any] = {"preferred": drawn.preferred.astype(np.int16)}
    lines["is_random"] = drawn.is_random
    lines |= {f"propensity.{code}": one for code, one in enumerate(drawn.propensities.T)}
    return {EXPLORED + name: one for name, one in lines.items()}


def cell_lines(policy: Policy, rows: pd.DataFrame, ids: pd.Series | None) -> dict[str, Any]:
    """Return the log's columns that keep these ``rows``, to train on later."""
    read, columns = reader_of(policy).columns(), policy.schema.columns
    cells = {  # Their types must be the same in every chunk.
        str(name): numbers(values)
        if name in read and columns[name].kind == "number"
        else values.astype(TEXT).array
        for name, values in rows.items()
    }
    cells |= {} if ids is None else {str(ids.name): ids.array}
    return {CELL + name: one for name, one in cells.items()}


def supplies(formulas: QuantityFormulas, rows: Dataset, quantities: Floats) -> Floats:
    """Return the outcomes that some quantities just cover, or NaN if the payoff names none."""
    supply = supply_of(formulas, rows) if len(rows) else None
    return supply.of(quantities) if supply else np.full(len(rows), np.nan)


def _numeric_columns(
    problem: DecisionProblem, prediction: NumericPrediction, actions: Codes
) -> dict[str, Floats]:
    """Return each row's forecast and interval, and how far its outcome and payoff should stray."""
    distribution, size = prediction.distribution, len(prediction)
    lower, upper = distribution.interval(INTERVAL)
    variance, coverage, zero, sold_out, shortage = np.zeros((5, size))
    supply = np.full(size, np.nan)
    if problem.quantities:
        supply = supplies(problem.quantities, Dataset(prediction.frame, distribution.mean), actions)
    for block, scenarios in distribution.by_block():
        values = scenarios.values
        variance[block] = scenarios.mean((values - distribution.mean[block]) ** 2)
        coverage[block] = scenarios.mean((values >= lower[block]) & (values <= upper[block]))
        zero[block] = scenarios.mean(values == 0)
        if problem.quantities:
            sold_out[block] = scenarios.mean(values >= supply[block])
            shortage[block] = scenarios.mean(np.maximum(values - supply[block], 0))
    columns = {"forecast": distribution.mean, "lower": lower, "upper": upper}
    columns |= {"variance": variance, "coverage": coverage, "zero": zero}
    if problem.payoffs:
        columns["payoff_variance"] = prediction.variance(actions) if size else variance
    if problem.quantities:
        columns |= {"supply": supply, "sold_out": sold_out, "shortage": shortage}
    if not problem.actions:
        columns[QUANTITY] = actions.astype(np.float64)
    return {NUMERIC + name: values for name, values in columns.items()}
