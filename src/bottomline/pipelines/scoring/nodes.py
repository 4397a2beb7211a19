"""The nodes of the scoring pipeline."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from bottomline.deploy.batch import BatchOptions, BatchScorer
from bottomline.errors import InputError
from bottomline.pipelines.checking import naming_parameters
from bottomline.pipelines.datasets import Opener
from bottomline.pipelines.parameters import (
    DataParameters,
    ObjectiveParameters,
    ScoringParameters,
    SearchParameters,
)
from bottomline.pipelines.provenance import require_same_terms
from bottomline.policy.policy import Policy, reader_of


class Decisions(NamedTuple):
    """A file's decisions, which are made as the dataset writes them."""

    scorer: BatchScorer
    made_from: dict[str, Any]

    def chunks(self) -> Iterator[pd.DataFrame]:
        """Yield a line for each row."""
        with naming_parameters():
            yield from self.scorer.chunks()

    def figures(self) -> dict[str, Any]:
        """Return what was decided, and by which policy."""
        return self.made_from | self.scorer.figures()


def decide_rows(
    policy: Policy,
    opener: Opener,
    data: DataParameters,
    objective: ObjectiveParameters,
    search: SearchParameters,
    scoring: ScoringParameters,
) -> Decisions:
    """Decide the new rows, by the payoffs and limits that the policy was made for."""
    try:
        require_same_terms(policy, data, objective, search)
    except InputError as error:
        if policy.metadata.borrows_objective:
            raise
        if scoring.policy is None:
            warnings.warn(f"The policy keeps its own terms. {error}", stacklevel=1)
    needed = {*reader_of(policy).columns()}
    file = opener([str(name) for name in policy.schema.columns if name in needed])
    trained_on = policy.schema.filter or data.filter_in_use(policy.metadata.roles.time)
    options = BatchOptions(
        id=data.id,
        target=data.target,
        weight=data.weight,
        formats=data.formats,
        filter=trained_on if scoring.filter is None else scoring.filter,
        confirmed=data.confirmed,
        budget=scoring.budget,
        reasons=scoring.reasons,
        max_errors=scoring.max_errors,
    )
    made_from = {"policy": policy.metadata.name or scoring.policy, "source": file.path.name}
    return Decisions(BatchScorer(policy, file.chunks, options), made_from)
