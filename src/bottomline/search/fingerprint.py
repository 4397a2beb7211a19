"""A digest of all that a search's trials depend on."""

from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np

from bottomline.data.probabilities import compact, leaning_to
from bottomline.objectives.registry import describe_objective
from bottomline.search.digests import digest, installed_code
from bottomline.search.judging import Judge
from bottomline.search.spaces import Space
from bottomline.search.training import Trainer


def fingerprint(trainer: Trainer, judge: Judge, space: Space, *rest: Any) -> str:
    """Digest the rows, the folds, the space, the objective, and whatever else is given."""
    terms = judge.terms
    learners = [one.name if one.built_in else one.estimator for one in space.learners]
    features, target, weights, layout = trainer.sample
    trained = [*layout.labels.values()]
    positive_column = sorted(trained).index(trained[1]) if len(trained) == 2 else 1
    return digest(
        [
            [features, target, weights],
            positive_column,
            judge.priced_by,
            trainer.folds,
            trainer.seed,
        ],
        [learners, space.branches],
        [describe_objective(judge.objective) or [judge.objective, _probe(judge)], terms.decision],
        [[limit.to_dict() for limit in terms.given_limits], terms.known_after],
        *rest,
    )


def code_fingerprint(judge: Judge, space: Space) -> str:
    """Digest the installed code that fits and scores the trials."""
    built_in = [import_module(one.library) for one in space.learners if one.built_in]
    own = [one.estimator for one in space.learners if not one.built_in]
    objective = None if describe_objective(judge.objective) else judge.objective
    return digest(installed_code(built_in, own, space.branches, objective))


def _probe(judge: Judge) -> list[str]:
    """Score made-up predictions. That shows a change outside the code, such as a file of fees."""
    outcomes, count = judge.pooled.outcomes, judge.terms.shape[1]
    noise = np.random.RandomState(0).dirichlet(np.ones(count), len(outcomes))
    scores = []
    with suppress(Exception), np.errstate(all="ignore"):
        scores.append(judge.score_pool(noise.argmax(axis=1), compact(noise)))
        verdict = judge((compact(noise) + leaning_to(outcomes, count, 0.5)) / 2)
        scores += [verdict.loss, verdict.details["threshold"] or 0.0]
    return [f"{score:.8g}" for score in scores]
