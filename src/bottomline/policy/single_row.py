"""Deciding one row of plain values, without a pandas column for each of its features.

The row is parsed and encoded value by value. The models, the filter, the payoffs and the rule are
those of ``Policy.decide``, and the last three get a frame of only the columns that they read.
"""

from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.frames import Name, named_in
from bottomline.data.scalars import NeedsParserError, Scalar, parse_scalar
from bottomline.errors import InputError
from bottomline.models.learners import Learner
from bottomline.models.learners.rows import FeatureMatrix
from bottomline.objectives.formulas import Formula
from bottomline.policy.deciding import Batch, Decider
from bottomline.policy.inputs import DECIDED, InputReader

MAX_CACHED_HEADERS = 64
FIRST = np.zeros(1, np.intp)


class RowDecider:
    """Decides the rows that it can, and leaves every other, and every error, to ``decide``."""

    def __init__(self, reader: InputReader, decider: Decider) -> None:
        self._reader, self._decider = reader, decider
        schema, problem = reader.schema, reader.problem
        self._conditions = [*map(Formula, schema.filter)]
        self._required = reader.columns(schema.filter)
        self._checked = reader.column_check().columns_one_row_can_fail
        read = {*problem.known_payoff_columns, *map(str, [*self._checked, *reader.tie_columns])}
        read.update(problem.rule_columns)
        read.update(name for one in self._conditions for name in one.columns)
        self._in_frame = {*named_in(self._required, read)}
        self._categories = reader.predictor.features.category_places
        self._header = lru_cache(MAX_CACHED_HEADERS)(self._match)
        self._is_supported = _takes_scalars(reader)

    def decide(self, row: Mapping[Any, Any], interval: float) -> dict[str, Any] | None:
        """Return the row's line of ``Policy.decide``, or None if that method has to decide it."""
        if not self._is_supported:
            return None
        try:
            return self._decide(row, interval)
        except (NeedsParserError, InputError):
            return None

    def _decide(self, row: Mapping[Any, Any], interval: float) -> dict[str, Any] | None:
        reader, (keys, in_frame) = self._reader, self._header(*row)
        problem, predictor, columns = reader.problem, reader.predictor, reader.schema.columns
        values = {name: parse_scalar(columns[name], row[key]) for name, key in keys.items()}
        frame = _frame([values[name] for name in in_frame], in_frame)
        if not all(condition.is_true(frame)[0] for condition in self._conditions):
            return None
        if self._checked:
            reader.checked(frame)
        features = FeatureMatrix(predictor.features.transform_scalars(values), self._categories)
        if not np.isfinite(raw := predictor.ensemble.outputs(features)).all():
            return None
        prediction = problem.prediction(
            predictor.calibrated(raw, features), problem.task.known(frame)
        )
        batch = Batch(problem.with_rules(prediction, frame), FIRST)
        outputs = self._decider.columns(self._decider.decide(batch), interval)
        line = {name: output.tolist()[0] for name, output in outputs.items()}
        return line | {"status": DECIDED} if self._conditions else line

    def _match(self, *keys: Hashable) -> tuple[dict[Name, Hashable], pd.Index]:
        """Return the key of each column that is read, and those of them that go in the frame."""
        places = pd.DataFrame([dict(zip(keys, range(len(keys)), strict=True))])
        named = self._reader.named(places, self._required)
        found = {name: keys[named[name].item()] for name in self._required if name in named}
        if not {*self._reader.features} <= found.keys() <= self._reader.schema.columns.keys():
            raise NeedsParserError
        return found, pd.Index([name for name in found if name in self._in_frame])


def _takes_scalars(reader: InputReader) -> bool:
    """Say whether nothing needs all the columns in a frame, as a user's code and estimates do."""
    predictor, columns = reader.predictor, reader.schema.columns
    if reader.optional_columns or reader.problem.payoff_model or predictor.features.history:
        return False
    if (support := reader.problem.support) and support.cutoff is not None:
        return False
    return all(model.learner is not Learner for model in predictor.ensemble.models) and all(
        one.name in columns and one.takes_scalars_of(columns[one.name].kind)
        for one in predictor.features.encoders
    )


def _frame(values: list[Scalar], names: pd.Index) -> pd.DataFrame:
    """Return a row as a frame. pandas makes one of an array in a fraction of the time."""
    are_numbers = all(type(value) is float for value in values)
    return pd.DataFrame(np.array([values]) if are_numbers else [values], columns=names)
