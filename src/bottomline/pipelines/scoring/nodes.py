"""The nodes of the scoring pipeline."""

import warnings

from bottomline.decisions.policy import Policy
from bottomline.errors import InputError
from bottomline.pipelines.datasets import Opener
from bottomline.pipelines.parameters import (
    DataParameters,
    ObjectiveParameters,
    ScoringParameters,
    SearchParameters,
)
from bottomline.pipelines.provenance import require_same_terms
from bottomline.pipelines.scoring.stream import Stream


def decide_rows(
    policy: Policy,
    opener: Opener,
    data: DataParameters,
    objective: ObjectiveParameters,
    search: SearchParameters,
    scoring: ScoringParameters,
) -> Stream:
    """Decide the new rows, by the payoffs and limits that the policy was made for."""
    try:
        require_same_terms(policy, data, objective, search)
    except InputError as error:
        if policy.borrows_objective:
            raise
        if scoring.policy is None:
            warnings.warn(f"The policy keeps its own terms. {error}", stacklevel=1)
    return Stream(policy, opener, data, scoring)
