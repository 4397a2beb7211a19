"""Deciding a file chunk by chunk."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.cases import checked_weights
from bottomline.data.frames import Codes, amounts, column
from bottomline.data.typist import Typist, spelt_alike
from bottomline.decisions.policy import Policy
from bottomline.decisions.prospects import Prospects
from bottomline.evaluation.watching import Watch
from bottomline.objectives.payoffs import has_payoffs
from bottomline.objectives.registry import describe_objective
from bottomline.pipelines.datasets import Opener
from bottomline.pipelines.parameters import DataParameters, ScoringParameters


class Stream:
    """A file's decisions, made as they are asked for."""

    def __init__(
        self, policy: Policy, opener: Opener, data: DataParameters, scoring: ScoringParameters
    ) -> None:
        self._policy, self._data, self._scoring = policy, data, scoring
        self._file = opener([*map(str, policy.preparation.seen)])
        self._watch = Watch(policy)

    def chunks(self) -> Iterator[pd.DataFrame]:
        """Yield a line for each row."""
        policy, data = self._policy, self._data
        for rows, prospects, actions in self._decided():
            lines = policy.tabulate(prospects, actions, reasons=self._scoring.reasons)
            weights, outcomes = np.ones(len(rows)), None
            if data.weight in rows:
                weights = checked_weights(amounts(rows[data.weight]), rows.index)
            if data.target in rows and all(name in rows for name in policy.terms.known_after):
                outcomes = spelt_alike(rows[data.target], policy.labels.classes)
            self._watch.add(rows, actions, lines["expected_payoff"].to_numpy(), weights, outcomes)
            if data.id in rows:
                lines.insert(0, "id", rows[data.id])
            yield lines.reset_index(names="row")

    def figures(self) -> dict[str, Any]:
        """Return what was decided, and by which policy."""
        made_by = {"policy": self._policy.record.get("name") or self._scoring.policy}
        return made_by | {"source": self._file.path.name} | self._watch.figures()

    def _decided(self) -> Iterator[tuple[pd.DataFrame, Prospects, Codes]]:
        policy, budget = self._policy, self._scoring.budget
        if budget is None:
            for rows in self._rows():
                prospects = policy.prospects(rows)
                yield rows, prospects, policy.actions(prospects)
            return
        # A budget takes the whole batch, so a first pass keeps each row's few numbers.
        chances, payoffs = zip(*(policy.prospects(rows)[::2] for rows in self._rows()), strict=True)
        batch = Prospects(
            np.concatenate(chances),
            pd.DataFrame(index=range(sum(map(len, chances)))),
            None if payoffs[0] is None else np.concatenate(payoffs),
        )
        actions = policy.actions(batch, budget)
        for rows, chance, money in zip(self._rows(), chances, payoffs, strict=True):
            yield rows, Prospects(chance, policy.terms.known(rows), money), actions[rows.index]

    def _rows(self) -> Iterator[pd.DataFrame]:
        """Yield the columns that matter, typed as in training. Nothing in another can go wrong."""
        policy, data = self._policy, self._data
        features = policy.preparation.features
        needed = {data.id, data.target, data.weight, *policy.preparation.seen}
        if describe_objective(policy.objective) is None:
            needed |= {*policy.preparation.columns}
        elif has_payoffs(policy.objective):
            needed |= {*policy.objective.columns, *policy.terms.known_after}
        words = [str(one.name) for one in features if one.levels]
        typist = Typist(data.ways, [*data.as_text, *words], policy.record.get("reading"))
        for cells in self._file.chunks():
            cells = cells.rename(columns=str)
            for feature in features:  # Checked here, where a misspelt name can still be suggested.
                column(cells, feature.name, "The policy")
            yield typist(cells[[name for name in cells if name in needed]])
