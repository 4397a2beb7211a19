"""Searching a large table: the trials on a sample, and the final models on as many rows as pay."""

import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from operator import itemgetter
from typing import Any

import numpy as np
from hyperopt.fmin import generate_trials_to_calculate

from bottomline.data.frames import Positions, finite, named_in
from bottomline.data.splitting import Fold, make_folds
from bottomline.objectives.registry import describe_objective
from bottomline.partitions.sampling import Importance, Sampler, tickets
from bottomline.partitions.workers import release_memory
from bottomline.policy.metadata import TrainingSummary
from bottomline.policy.policy import Policy
from bottomline.policy.training_data import TrainingData
from bottomline.search.monotone import constrained
from bottomline.search.running import SearchConfig, SearchResult, run_search
from bottomline.search.scoring import TrialScorer
from bottomline.search.training import FoldFit, Trainer, features_for

logger = logging.getLogger(__name__)

# The learning curve has GROWTH times the rows at each point. It ends once that takes less than the
# share MIN_FALL off the loss on the validation rows, which is far less noisy than their money.
GROWTH, MIN_FALL = 4, 0.002
SHARE_FOR_TRIALS = 0.5
OUTCOME, WEIGHT = "(outcome)", "(weight)"


def search_rows(data: TrainingData, config: SearchConfig) -> SearchResult:
    """Run a search. Only built-in parts are sure to take weights, so only they get a sample.

    The best trials are fitted again to more rows, and are validated on the last of the usual folds.
    That sets their rounds, their weights, the calibration and the rule.
    """
    size, is_built_in = config.sample_size, config.space.learners[0].built_in
    is_built_in = is_built_in and describe_objective(data.problem.objective) is not None
    if not (
        len(data.dataset) > 2 * size and is_built_in and isinstance(config.cv, Integral | None)
    ):
        return run_search(data, config)
    fold, every = make_folds(config.cv, data.dataset, config.seed)[-1], np.arange(len(data.dataset))
    sample, drawn = _thinned(data, every, size, config.seed)
    timeout = config.timeout and SHARE_FOR_TRIALS * config.timeout
    ends_at = config.ends_at - (config.timeout or 0) + (timeout or 0)
    found = run_search(sample, config._replace(timeout=timeout, ends_at=ends_at))
    unneeded: dict[str, Any] = dict.fromkeys(["policy", "out_of_fold", "estimator"])
    found = found._replace(training_rows=data.dataset, **unneeded)
    del sample
    used: dict[str, Any] = {"trials": len(drawn), "curve": []}

    per_row = sum(one.time for one in found.members) / found.n_folds / len(drawn)
    in_time = (config.ends_at - time.monotonic()) / (3 * per_row + 1e-12)
    size = most = min(len(fold.train), max(in_time, size))
    if _is_plain(data):
        used["curve"] = [*_learning_curve(data, config, fold, found, most)]
        size = min(used["curve"], key=itemgetter("loss"))["size"]
    sample, drawn = _thinned(data, fold.train, size, config.seed)
    if config.verbose:
        logger.info("Fitting the best trials to %s rows.", f"{len(drawn):,}")
    members = found.members
    again = config._replace(
        cv=[_within(drawn, fold)],
        n_iter=len(members),
        timeout=None,
        ends_at=np.inf,
        warm_start=generate_trials_to_calculate([dict(one.point) for one in members]),
    )
    final = run_search(sample, again)
    used |= {"table": len(every), "given": len(every)}
    used |= {"final": len(drawn), "validation": len(fold.validation)}
    trials, weights = [*found.trials], {}
    for before, after in zip(members, final.trials, strict=False):
        details = before.details | {"rounds": after.details.get("rounds")}
        trials[before.number] = replace(before, details=details)
        weights[before.number] = final.weights.get(after.number, 0.0)
    policy = final.policy
    if len(drawn) < len(every):  # The rows that were not drawn prove no gain either.
        own = policy.metadata.training
        training = TrainingSummary.of(
            data.dataset.population, policy.predictor.features, own.base_rates, own.leaks
        )
        policy = replace(policy, metadata=replace(policy.metadata, training=training))
    return found._replace(
        policy=policy,
        out_of_fold=replace(final.out_of_fold, drawn=drawn),
        estimator=final.estimator,
        trials=trials,
        weights=weights,
        rows_used=used,
    )


def of_sample(
    policy: Policy, used: dict[str, Any] | None, held: int, rows: int
) -> tuple[Policy, dict[str, Any]]:
    """Record that a search was given only some of a table's ``rows``."""
    training = replace(policy.metadata.training, share=min(held / rows, 1.0))
    used = used or {"given": held, "trials": held, "final": held, "validation": None, "curve": []}
    metadata = replace(policy.metadata, training=training)
    return replace(policy, metadata=metadata), used | {"table": rows}


def _learning_curve(
    data: TrainingData, config: SearchConfig, fold: Fold, found: SearchResult, most: float
) -> Iterator[dict[str, Any]]:
    """Yield the best trial's loss and score on the fold, as it trains on more and more rows."""
    data, space = constrained(data, config.space)
    candidate, size, before = space.decode(found.best.point), config.sample_size, np.inf
    while True:
        sample, drawn = _thinned(data.scaled(), fold.train, size := min(size, most), config.seed)
        features, folds = features_for(sample, candidate.learner), [_within(drawn, fold)]
        sample = sample.with_nuisances(features, folds)
        trainer, _ = Trainer.prepare(sample, features, candidate.learner, folds, config.seed)
        if not isinstance(fit := trainer.fit_fold(candidate, 0), FoldFit):
            raise fit
        del trainer
        release_memory()
        score = TrialScorer(sample.problem, sample.dataset, folds, features.input_names)(fit.raw)
        pays = bool(score.training_loss < before * (1 - MIN_FALL))
        point = {"size": size, "rows": len(folds[0].train), "loss": score.training_loss}
        yield point | {"score": finite(score.details["score"]), "pays": pays}
        if size == most or not pays:
            return
        size, before = GROWTH * size, score.training_loss


def _is_plain(data: TrainingData) -> bool:
    """Say whether every outcome was seen. Otherwise, no estimate may depend on who was drawn."""
    return not (data.problem.assignment or data.dataset.observed)


def _thinned(
    data: TrainingData, rows: Positions, size: float, seed: int
) -> tuple[TrainingData, Positions]:
    """Keep about ``size`` of some rows, and all the others. Also return the kept positions."""
    release_memory()
    dataset, chances = data.dataset, np.ones(len(data.dataset))
    if size >= len(rows):
        return data, np.arange(len(dataset))
    amounts = named_in(dataset.frame, data.problem.objective.payoff_columns())
    own = {OUTCOME: dataset.outcomes, WEIGHT: dataset.population.weights}
    traits = dataset.frame[amounts].assign(**own).iloc[rows]
    by = Importance.of(data.problem.objective, OUTCOME, WEIGHT, is_plain=_is_plain(data))
    chances[rows] = Sampler.fit(traits, by, size / len(rows)).chances(traits)
    drawn = np.flatnonzero(tickets(np.arange(len(dataset)), seed, "trials") < chances)
    return replace(data, dataset=dataset.take(drawn).standing_for(1 / chances[drawn])), drawn


def _within(drawn: Positions, fold: Fold) -> Fold:
    return Fold(*(np.flatnonzero(np.isin(drawn, side)) for side in fold))
