"""Classes that are hidden or still open: what they say to a model, and what they may be."""

from dataclasses import replace

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Floats
from bottomline.data.labels import by_outcome
from bottomline.data.observed import Observed, PossibleOutcomes
from bottomline.data.timing import NEAREST_TO_CERTAIN, Timing

# However young the rows are, they are taken to have shown this share of their information.
MIN_INFORMATION = 0.02


def as_evidence(
    dataset: Dataset, timing: Timing | None, probability: Floats | None = None
) -> Dataset:
    """Turn each open row into a part of a closed one that says the same of its ``probability``.

    A row that has stayed open moves its probabilities some of the way towards one outcome. It
    counts as that outcome, with that share of its weight. By default all rows have the usual rate.
    """
    if timing is None or (observed := dataset.observed) is None or not observed.open.any():
        return dataset
    at, outcomes, evidence = observed.open, dataset.outcomes.copy(), observed.evidence.copy()
    prior = by_outcome(np.full(at.sum(), timing.rate)) if probability is None else probability[at]
    ratios = timing.posterior(prior, observed.ages[at]) / prior.clip(NEAREST_TO_CERTAIN)
    evidence[at] = (1 - ratios.min(axis=1)).clip(0).round(9)
    outcomes[at] = ratios.argmax(axis=1) * (evidence[at] > 0)
    return dataset.observing(replace(observed, evidence=evidence), outcomes)


def possible_classes(
    probability: Floats, observed: Observed, timing: Timing | None, weights: Floats | None = None
) -> PossibleOutcomes:
    """Return each class's doubly robust share of each row.

    It is the ``probability``, plus how far what was seen moves that, over how much was to be seen.
    Its mean is the true probability, however wrong the predicted one is.
    """
    counts, information = observed.inverse_chances, 1.0
    if timing and (at := observed.open).any() and counts.any():
        by_row = np.ones(len(counts))
        by_row[at] = timing.information(probability[at], observed.ages[at])
        mean = np.average(by_row, weights=counts * (1.0 if weights is None else weights))
        information = max(float(mean), MIN_INFORMATION)
    moves = _posterior(probability, observed, timing) - probability
    shares = (probability + moves * (counts / information)[:, None]).T
    classes = np.arange(len(shares), dtype=np.int8)[:, None]
    return PossibleOutcomes(np.broadcast_to(classes, shares.shape), shares, information)


def drawn_classes(probability: Floats, observed: Observed, timing: Timing | None) -> Codes:
    """Return a class for each row, drawn from its probabilities given what was seen."""
    levels = _posterior(probability, observed, timing).cumsum(axis=1)[:, :-1]
    draws = np.random.default_rng(0).random((len(levels), 1))
    return np.asarray((levels <= draws).sum(axis=1), dtype=np.int8)


def _posterior(probability: Floats, observed: Observed, timing: Timing | None) -> Floats:
    seen = np.eye(probability.shape[1])[observed.recorded]
    posterior = np.where(observed.complete[:, None], seen, probability)
    if timing and (at := observed.open).any():
        posterior[at] = timing.posterior(probability[at], observed.ages[at])
    return posterior
