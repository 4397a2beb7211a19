"""``fit_policy``: a policy for a model or a score that the user already has."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.frames import Name, are_positions, as_frame, column
from bottomline.data.labels import Label, as_labels
from bottomline.data.spelling import with_names
from bottomline.errors import InputError, hint, listing
from bottomline.models.ensemble import Ensemble
from bottomline.models.fitted import feature_names, fitted_model, input_columns, score_model
from bottomline.objectives.registry import as_objective
from bottomline.policy.metadata import TrainingSummary
from bottomline.policy.out_of_fold import PARTS, OutOfFoldPredictions
from bottomline.policy.policy import Policy
from bottomline.policy.rules import Decision
from bottomline.policy.training_data import DataOptions, TrainingData

# A model that makes fewer errors than this share of the rarest label's rows has likely seen them.
FEW_ERRORS = 0.02


def fit_policy(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    scoring: Any = "neg_log_loss",
    limits: Mapping[str, Any] | None = None,
    decision: Decision = "auto",
    known_after: Collection[Name] | None = None,
    positive: Label | None = None,
    groups: Any = None,
    **columns: Any,
) -> Policy:
    """Turn a fitted classifier, or a column of scores, into a policy. No model is trained.

    The predictions are calibrated on these rows, and the decision rule is fitted to them.

    Parameters
    ----------
    model : fitted classifier, or column name
        Anything with ``predict_proba``, such as a ``Pipeline``, which gets the columns of ``X``
        that it was fitted on. Or the column that holds a score, which may run in either direction.
    X, y, sample_weight
        Rows that the model was not trained on. Keep other rows back for ``evaluate``.
    scoring, constraints, decision, known_after, positive : optional
        As in ``BayesSearchCV``.
    groups : column name or array-like, optional
        Rows of one group, such as a customer, count as one observation in any interval.
    **columns
        ``ignore``, ``id``, ``confirmed``, ``text``, ``decimal``, ``day_first`` and ``time``, as in
        ``BayesSearchCV``.

    Returns
    -------
    Policy

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from bottomline import CostBenefitMatrix
    >>> X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    >>> costs = CostBenefitMatrix(false_positive=-1, false_negative=-5)
    >>> policy = fit_policy("mean radius", X, y, scoring=costs, positive=0)
    >>> policy.predict({"mean radius": [9, 20]}).tolist()
    [1, 0]
    """
    known = [one.name for one in fields(DataOptions)]
    if unknown := [name for name in columns if name not in known]:
        raise InputError(f"fit_policy takes no `{unknown[0]}`. {hint(unknown[0], known)}")
    options = DataOptions(
        positive, known_after=known_after, decision=decision, limits=limits, **columns
    )
    frame, is_score = as_frame(X), isinstance(model, str | Integral)
    if is_score:
        column(frame := with_names(frame, [model]), model, "`model`")
    else:
        frame = _with_model_names(model, frame)
    if np.isscalar(groups):
        groups = column(frame, groups, "`groups`")
    roles = options.roles(frame).hiding_arguments(
        frame, as_labels(y, positive), sample_weight, groups
    )
    wanted = [model] if is_score else input_columns(model, frame)
    # A pipeline may list a column that it drops. If it does need one of these, it will say so.
    if not (read := [name for name in wanted if name in frame and name not in roles.hidden]):
        raise InputError(
            f"The model reads {listing(wanted, 8)}, but X has no such column that is known when "
            "you decide. Pass those columns, and take them out of `ignore` and `known_after`."
        )
    options = replace(options, ignore=[name for name in frame.columns if name not in read])
    objective = as_objective(scoring)
    data = TrainingData.read(
        frame, y, sample_weight, groups, objective, options, verbatim=not is_score
    )
    dataset, labels = data.dataset, data.problem.labels
    features, fitted = (
        score_model(model, dataset, labels)
        if is_score
        else fitted_model(model, read, dataset, labels)
    )
    training = TrainingSummary.of(dataset, features, data.check_leaks(features))
    ensemble = Ensemble([fitted], [1.0], labels, features.names)
    raw, rows = ensemble.probability(features.transform(dataset.frame)), np.arange(len(dataset))
    rarest = np.bincount(dataset.outcomes).min()
    if not is_score and (raw.argmax(axis=1) != dataset.outcomes).sum() < FEW_ERRORS * rarest:
        warnings.warn(
            "The model is right on nearly every row, as if it had been trained on them. If it was, "
            "the policy will be too confident on new rows: pass rows that the model has not seen.",
            stacklevel=2,
        )
    units = rows if dataset.split_keys.groups is None else dataset.split_keys.groups
    parts = np.random.default_rng(0).permutation(units.max() + 1)[units] % PARTS
    held_out = OutOfFoldPredictions(dataset, rows, parts, raw)
    ledger = held_out.ledger(data.problem, features.input_names)
    policy, calibrated = data.make_policy(features, ensemble, held_out, ledger, training)
    return replace(policy, _out_of_fold=calibrated)


def _with_model_names(model: Any, frame: pd.DataFrame) -> pd.DataFrame:
    """Check that a model gives probabilities, and give an array's columns the model's names."""
    if isinstance(model, type) or not hasattr(model, "predict_proba"):
        raise InputError(
            f"`model` is a {type(model).__name__}, which has no predict_proba. Pass a fitted "
            "classifier that has, or put the scores in a column of X and pass its name."
        )
    names = feature_names(model)
    if names and are_positions(frame.columns.tolist()) and len(names) == frame.shape[1]:
        return frame.set_axis(names, axis="columns")
    return frame
