"""Refitting a tested policy on all the stored rows, or on those up to a time."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bottomline.data.columns import STANDS_FOR
from bottomline.data.files import short_digest
from bottomline.data.frames import Flags, Name
from bottomline.data.split_keys import times_of
from bottomline.features.related.rows import RelatedRows
from bottomline.models.learners import Learner, has_own_encoder
from bottomline.partitions.table import Partitions
from bottomline.policy.metadata import RunRecord
from bottomline.policy.policy import Policy
from bottomline.policy.preparation import Setup
from bottomline.policy.training_data import TrainingData
from bottomline.search.refit import refit_models, refitted_policy
from bottomline.training.policies import for_files, for_own_model, for_search, with_metadata
from bottomline.training.tables import with_dates


@dataclass(frozen=True)
class Refit:
    """A ``tested`` policy, with the stored rows that it can be refitted on.

    ``asked`` says whether the user wants it refitted, if they have said. ``tables`` are related.
    ``learner`` is the user's estimator, if the search tuned one. If the ``table`` is a sample, any
    history comes from ``every_row``.
    """

    setup: Setup
    tested: Policy
    table: pd.DataFrame
    train_rows: pd.DataFrame
    test_rows: pd.DataFrame
    out_of_fold: pd.DataFrame
    asked: bool | None = None
    tables: Mapping[str, pd.DataFrame] | None = None
    learner: Learner | None = None
    every_row: Partitions | None = None

    @property
    def is_wanted(self) -> bool:
        """Whether the candidate is to be refitted. By default it is, if the split was by time."""
        search = self._run.search
        if search is not None and "members" not in search:  # Release 0.1.0 made it.
            return False
        return self._time is not None if self.asked is None else self.asked

    @property
    def digest(self) -> str:
        """What two refits share if they would train the same models, as after repricing."""
        run, metadata = self._run, self.tested.metadata
        trained = run.search and run.search["members"], run.configuration.get("model")
        inputs = self.tested.predictor.features.input_names
        parts = run.rows, trained, inputs, metadata.seed, metadata.versions
        return short_digest(json.dumps(parts, sort_keys=True).encode())

    def on_all_rows(self, earlier: Policy | None = None) -> Policy:
        """Return the refitted policy. An ``earlier`` one of the same digest lends its models."""
        return self._on(np.ones(len(self._rows), dtype=bool), earlier)

    def until(self, time: float | None) -> tuple[Policy, int] | None:
        """Refit on the rows up to a time, if it is within the test period. Also count the rows."""
        if time is None or self._time not in self._rows or not self.is_wanted:
            return None
        known = times_of(self._rows[self._time]) <= time
        if known[self._is_test].all() or not known[self._is_test].any():
            return None
        known[: len(self.train_rows)] = True
        return self._on(known, None), int(known.sum())

    @property
    def _run(self) -> RunRecord:
        assert self.tested.metadata.run is not None
        return self.tested.metadata.run

    @property
    def _time(self) -> Name | None:
        return self.setup.columns.time or self._run.rows.get("inferred_time")

    @cached_property
    def _rows(self) -> pd.DataFrame:
        """The training rows, then the test rows, then any others that are old enough."""
        from_test_file = self._run.rows["test_file_rows"]
        own = self.table.iloc[: len(self.table) - from_test_file].drop(self.train_rows.index)
        aside = own if from_test_file else own.drop(self.test_rows.index)
        if (until := self._run.rows.get("mature_until")) is not None:
            aside = aside[times_of(with_dates(aside, self._run.rows)[self._time]) <= until]
        parts = [self.train_rows, self.test_rows, aside]
        return pd.concat([one for one in parts if len(one)], ignore_index=True)

    @property
    def _is_test(self) -> Flags:
        after_training = np.arange(len(self._rows)) - len(self.train_rows)
        return (after_training >= 0) & (after_training < len(self.test_rows))

    def _on(self, used: Flags, earlier: Policy | None) -> Policy:
        tested, run, rows = self.tested, self._run, self._rows[used]
        data = self._prepared(rows)
        if run.search is None:  # A user's model is not ours to train.
            models = tested.predictor.features, tested.predictor.ensemble
        elif earlier:
            models = earlier.predictor.features, earlier.predictor.ensemble
        else:
            seed = tested.metadata.seed or 0
            models = refit_models(run.search["members"], data, seed, self.learner)
        test = np.flatnonzero(self._is_test[used])
        policy = refitted_policy(tested, self.out_of_fold, data, test, models)
        record = replace(run, rows=run.rows | {"refit_rows": len(rows)})
        return with_metadata(for_files(policy, self.setup.columns, run.rows), run=record)

    def _prepared(self, rows: pd.DataFrame) -> TrainingData:
        """Prepare rows as the tested policy's were, so that its held-out predictions fit them."""
        tested, run, features = self.tested, self._run, self.tested.predictor.features
        if run.search:
            setup, hidden = for_search(self.setup, rows, run.rows), run.search.get("without", ())
        else:
            setup = for_own_model(self.setup, rows, run.rows)
            hidden = rows.columns.drop([*features.input_names, STANDS_FOR], errors="ignore")
        columns = setup.columns.ignoring(hidden)
        setup = replace(
            setup, objective=tested.objective, columns=columns, monotone=tested.metadata.monotone
        )
        is_model = run.configuration.get("model", {}).get("path") is not None
        data = setup.prepare(
            *columns.for_fit(rows), verbatim=is_model or has_own_encoder(self.learner)
        )
        data = data.scaled(like=tested.problem.labels)
        if features.history:
            past = (self.every_row, None) if self.every_row else columns.separate(self.table)[:2]
            data = data.with_history(features.history, past)
        if features.related:
            rows_at_hand = RelatedRows.none(features.related, data.schema).allowing(math.inf)
            data = data.with_related(rows_at_hand.adding(self.tables, is_final=True))
        return data
