"""Classes that are hidden or still open: what they say to a model, and what they may be."""

from dataclasses import replace
from typing import Any

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Floats
from bottomline.data.observed import Observed, PossibleOutcomes
from bottomline.data.timing import NEAREST_TO_CERTAIN, Timing

# However young the rows are, they are taken to have shown this share of their information.
MIN_INFORMATION = 0.02


def as_evidence(
    dataset: Dataset, timing: Timing | None, probability: Floats | None = None
) -> Dataset:
    """Count each row that has had no event as a part of one that never will.

    That part makes a weighted fit agree with the likelihood of young rows, at this ``probability``.
    By default it is the usual rate.
    """
    if timing is None or (observed := dataset.observed) is None or not observed.open.any():
        return dataset
    exposures = _exposures(observed, timing, dataset.split_keys.times)
    final: Any = timing.rate if probability is None else probability[:, 1]
    final = np.clip(final, NEAREST_TO_CERTAIN, 1 - NEAREST_TO_CERTAIN)
    # Under proportional hazards, riskier rows also have their events sooner.
    so_far = 1 - (1 - final) ** (np.log1p(-timing.rate * exposures) / np.log1p(-timing.rate))
    evidence = np.where(observed.recorded == 1, 1.0, so_far / (1 - so_far) * (1 - final) / final)
    return dataset.observing(replace(observed, evidence=evidence.round(9)), dataset.outcomes)


def possible_classes(
    probability: Floats,
    observed: Observed,
    timing: Timing | None,
    weights: Floats | None = None,
    times: Floats | None = None,
) -> PossibleOutcomes:
    """Return each class's doubly robust share of each row.

    It is the ``probability``, plus what was seen less what was expected to be, over the share that
    could be seen. Its mean is the true probability, however wrong the predicted one is.
    """
    counts, information = observed.inverse_chances, 1.0
    errors = np.eye(probability.shape[1])[observed.recorded] - probability
    if timing and observed.open.any():
        exposures = _exposures(observed, timing, times)
        events = (observed.recorded == 1) - probability[:, 1] * exposures
        counted = counts * (1.0 if weights is None else weights)
        information = max(float(exposures @ counted / (counted.sum() or 1)), MIN_INFORMATION)
        errors = np.outer(events / information, [-1, 1])
    shares = (probability + errors * counts[:, None]).T
    classes = np.arange(len(shares), dtype=np.int8)[:, None]
    return PossibleOutcomes(np.broadcast_to(classes, shares.shape), shares, information)


def drawn_classes(probability: Floats, observed: Observed, timing: Timing | None) -> Codes:
    """Return a class for each row, drawn from its probabilities given what was seen."""
    posterior = probability.copy()
    if timing and (at := observed.open).any():
        posterior[at] = timing.posterior(probability[at], observed.ages[at])
    draws = np.random.default_rng(0).random((len(posterior), 1))
    drawn = (posterior.cumsum(axis=1)[:, :-1] <= draws).sum(axis=1)
    return np.where(observed.complete, observed.recorded, drawn).astype(np.int8)


def _exposures(observed: Observed, timing: Timing, times: Floats | None) -> Floats:
    exposures, at = np.zeros(len(observed.hidden)), ~observed.hidden
    own_times = None if times is None else times[at]
    exposures[at] = timing.exposures(observed.ages[at], observed.open[at], own_times)
    return exposures
