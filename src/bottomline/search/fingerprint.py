"""A digest of all that a search's trials depend on."""

from contextlib import suppress
from typing import Any

import numpy as np

from bottomline.objectives.registry import describe_objective
from bottomline.search.digests import digest
from bottomline.search.judging import Judge
from bottomline.search.spaces import Space
from bottomline.search.training import Trainer


def fingerprint(trainer: Trainer, judge: Judge, space: Space, *rest: Any) -> str:
    """Digest the rows, the folds, the space, the objective, and whatever else is given."""
    learners = [one.name if one.built_in else one.estimator for one in space.learners]
    return digest(
        [trainer.sample, trainer.positive_column, judge.priced_by, trainer.folds, trainer.seed],
        [learners, space.branches],
        [describe_objective(judge.objective) or [judge.objective, _probe(judge)], judge.decision],
        *rest,
    )


def _probe(judge: Judge) -> list[str]:
    """Score made-up predictions. That shows a change outside the code, such as a file of fees."""
    outcomes = judge.pooled.outcomes
    noise = np.random.RandomState(0).uniform(0.01, 0.69, len(outcomes))
    scores = []
    with suppress(Exception), np.errstate(all="ignore"):
        scores.append(judge.score_pool(noise > 0.35, noise))
        verdict = judge(noise + 0.3 * outcomes)
        scores += [verdict.loss, verdict.rule.threshold or 0.0]
    return [f"{score:.8g}" for score in scores]
