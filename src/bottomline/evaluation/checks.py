"""What in the rows themselves could make the test figures mislead."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.cases import Cases
from bottomline.data.frames import Flags, hashes_of
from bottomline.data.probabilities import by_outcome
from bottomline.decisions.policy import Policy
from bottomline.evaluation.books import Books
from bottomline.evaluation.drift import Drift, profile
from bottomline.models.leaks import find_leaks


def data_checks(books: Books, training: Cases | None) -> dict[str, Any]:
    """Look for leaks, and count each outcome's rows. Set any training rows beside them."""
    policy, test = books.policy, books.cases
    outcomes, drift = policy.labels.outcomes, None

    def shares(cases: Cases | None) -> list[Any]:
        if cases is None:
            return [None] * len(outcomes)
        sizes = np.bincount(cases.outcomes, cases.weights, len(outcomes))
        return (sizes / sizes.sum()).tolist()

    if training is not None:
        drift = Drift(policy.preparation, profile(policy.preparation, training))
        drift.add(test.frame, test.weights)
    searched = test if training is None else training
    seen = replace(searched, frame=searched.frame[policy.preparation.seen])
    confirmed = policy.record.get("confirmed", [])
    rows = np.bincount(test.outcomes[test.weights > 0], minlength=len(outcomes)).tolist()
    chances = np.average(by_outcome(books.prospects.probability), axis=0, weights=test.weights)
    lines = zip(outcomes, rows, shares(test), chances.tolist(), shares(training), strict=True)
    keys = ("outcome", "rows", "share", "predicted_share", "training_share")
    return {
        "outcomes": [dict(zip(keys, line, strict=True)) for line in lines],
        "leaks": find_leaks(seen, confirmed),
        "confirmed": confirmed,
        "drift": None if drift is None else drift.figures(),
    }


def repeats(policy: Policy, test: Cases, training: Cases) -> Flags:
    """Mark the test rows that have the features and the outcome of a training row."""
    ours, theirs = (_digests(policy, cases) for cases in (test, training))
    return np.asarray(ours.isin(theirs))


def _digests(policy: Policy, cases: Cases) -> pd.Series:
    seen = cases.frame[policy.preparation.seen]
    seen = seen.astype(dict.fromkeys(seen.select_dtypes(["number", "bool"]), np.float64))
    hashes = [hashes_of(values) for _, values in seen.items()]
    return pd.util.hash_pandas_object(
        pd.DataFrame(dict(enumerate([*hashes, cases.outcomes]))), index=False
    )
