"""What in the rows themselves could make the test figures mislead."""

from typing import Any

import numpy as np

from bottomline.data.cases import Cases
from bottomline.data.probabilities import by_outcome
from bottomline.evaluation.books import Books
from bottomline.models.drift import Drift, profile
from bottomline.models.leaks import find_leaks


def data_checks(books: Books, training: Cases | None) -> dict[str, Any]:
    """Count each outcome's rows, beside what is known of the training rows, and name any leaks."""
    policy, test = books.policy, books.cases
    outcomes, summary, confirmed = policy.labels.outcomes, policy.training, policy.roles.confirmed
    trained: list[Any] = [*summary.base_rates] or [None] * len(outcomes)
    spread, leaks = summary.profile, summary.leaks
    if training is not None:
        sizes = np.bincount(training.outcomes, training.weights, len(outcomes))
        trained, spread = (sizes / sizes.sum()).tolist(), profile(policy.preparation, training)
    drift = Drift(policy.preparation, spread)
    drift.add(test.frame, test.weights)
    if leaks is None:  # The search had too few rows to tell, or a policy of format 1 did not say.
        doubted = [name for name in policy.preparation.seen if name not in confirmed]
        found = find_leaks(test if training is None else training, doubted)
        leaks = None if found is None else {name: leak.roc_auc for name, leak in found.items()}
    rows = np.bincount(test.outcomes[test.weights > 0], minlength=len(outcomes)).tolist()
    chances = np.average(by_outcome(books.prospects.probability), axis=0, weights=test.weights)
    tested = np.bincount(test.outcomes, test.weights, len(outcomes))
    lines = zip(
        outcomes, rows, (tested / tested.sum()).tolist(), chances.tolist(), trained, strict=True
    )
    keys = ("outcome", "rows", "share", "predicted_share", "training_share")
    return {
        "outcomes": [dict(zip(keys, line, strict=True)) for line in lines],
        "leaks": leaks,
        "confirmed": [*confirmed],
        "drift": drift.figures() if spread else None,
    }
