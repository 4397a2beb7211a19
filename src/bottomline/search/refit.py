"""Training a tested policy's models again, on its training rows and on later ones."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.frames import Positions
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.ensemble import Ensemble, as_weight
from bottomline.models.learners import Learner
from bottomline.policy.out_of_fold import PREFIX, OutOfFoldPredictions
from bottomline.policy.policy import Policy
from bottomline.policy.training_data import TrainingData
from bottomline.search.spaces import MODEL, Candidate
from bottomline.search.summary import to_jsonable
from bottomline.search.training import Trainer, features_for


def members_of(trials: pd.DataFrame) -> list[dict[str, Any]]:
    """Return what it takes to train each trial of the ensemble again."""
    return [
        {"params": to_jsonable(one.params) if MODEL in one.params else one.params}
        | {"weight": getattr(one, "weight_by_action", float(one.weight))}
        | {"rounds": None if pd.isna(one.rounds) else int(one.rounds)}
        for one in trials[trials["weight"] > 0].sort_values("trial").itertuples()
    ]


def refit_models(
    members: Sequence[Mapping[str, Any]], data: TrainingData, seed: int, own: Learner | None = None
) -> tuple[FeaturePipeline, Ensemble]:
    """Train each member on all of these rows, with its own hyperparameters and weight.

    The members are built-in learners, or else the user's ``own``.
    """
    settings = [dict(member["params"]) for member in members]
    task = data.problem.task
    candidates = [Candidate(own or task.learner(one.pop(MODEL)), one) for one in settings]
    learner = candidates[0].learner
    features = features_for(data, learner)
    trainer, features = Trainer.prepare(data.with_nuisances(features), features, learner, [], seed)
    models = [
        trainer.refit(candidate, member["rounds"])[1]
        for candidate, member in zip(candidates, members, strict=True)
    ]
    weights = [as_weight(member["weight"]) for member in members]
    return features, Ensemble(models, weights, data.problem.labels, features.names)


def refitted_policy(
    tested: Policy,
    out_of_fold: pd.DataFrame,
    data: TrainingData,
    test: Positions,
    models: tuple[FeaturePipeline, Ensemble],
) -> Policy:
    """Make a policy of refitted ``models``, as the search would have with one more fold.

    ``data`` starts with the training rows of the ``tested`` policy, whose predictions for the rows
    at ``test`` are that last fold's. So the calibration and the rule learn from the newest rows,
    by predictions for rows that a model had not seen.
    """
    features, ensemble = models
    before = tested.predictor
    earlier = OutOfFoldPredictions.read(out_of_fold, before, tested.metadata)
    raw, data = before.calibrator.undo(earlier.predicted), data.with_nuisances(features)
    held_out = OutOfFoldPredictions(
        data.dataset,
        np.append(out_of_fold[PREFIX + "row"], test),
        np.append(earlier.folds, np.full(len(test), earlier.folds.max() + 1)),
        np.vstack([raw, before.predict_raw(data.dataset.frame.iloc[test])]),
    )
    ledger = held_out.ledger(data.problem, features.input_names)
    training, seed = data.summarize(features), tested.metadata.seed
    with warnings.catch_warnings():  # The search has said so, and the test rows have the last word.
        warnings.filterwarnings("ignore", "No proven gain")
        policy, _ = data.make_policy(features, ensemble, held_out, ledger, training, seed)
    metadata = replace(policy.metadata, name=tested.metadata.name)
    return data.levelled(replace(policy, metadata=metadata))
