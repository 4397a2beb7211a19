"""``fit_policy``: a policy for a model or a score that the user already has."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from bottomline.data.columns import Columns
from bottomline.data.confirmed import confirming
from bottomline.data.frames import Name, as_frame, column
from bottomline.data.labels import Label, as_column
from bottomline.data.spelling import plain_name, with_names
from bottomline.decisions.rules import Decision
from bottomline.errors import InputError, hint, listing
from bottomline.features.cross_fitting import parts_of
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.ensemble import Ensemble
from bottomline.models.fitted import fitted_model, input_columns, named_like
from bottomline.models.learners.base import Model
from bottomline.models.score_column import score_features, score_model
from bottomline.objectives.business_rules import Rule
from bottomline.objectives.registry import as_objective
from bottomline.policy.history import as_pair
from bottomline.policy.metadata import TrainingSummary
from bottomline.policy.out_of_fold import OutOfFoldPredictions
from bottomline.policy.policy import Policy
from bottomline.policy.preparation import Setup
from bottomline.policy.training_data import TrainingData


def fit_policy(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    scoring: Any = "neg_log_loss",
    limits: Mapping[str, Any] | None = None,
    rules: Sequence[Rule] | None = None,
    decision: Decision = "auto",
    known_after: Collection[Name] | None = None,
    positive: Label | None = None,
    groups: Any = None,
    time: Name | None = None,
    id: Name | None = None,
    ignore: Collection[Name] | None = None,
    confirmed: Collection[Name] | Mapping[Name, Any] | None = None,
    text: Collection[Name] | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    protected: Collection[Name] | Mapping[Name, Any] | None = None,
    monotone: Mapping[Name, int] | None = None,
    propensity: Name | None = None,
    duration: Name | None = None,
    horizon: float | None = None,
    censored: Name | None = None,
    gap: float | str | None = None,
    as_of: Any = None,
    treatment: Name | None = None,
    entities: Collection[Name] | None = None,
    history: Any = None,
) -> Policy:
    """Turn a fitted model, or a column of scores, into a policy. No search is run.

    The predictions are calibrated on these rows, and the decision rule is fitted to them.

    Parameters
    ----------
    model : fitted estimator, or column name
        Anything with ``predict_proba``, such as a ``Pipeline``, which gets the columns of ``X``
        that it was fitted on. Or the column that holds a score, which may run in either direction.
        For a numeric outcome, it is a regressor or the column that holds a forecast. In an
        experiment it is a column, such as an uplift model's predictions.
    X, y, sample_weight
        Rows that the model was not trained on. Keep other rows back for ``evaluate``.
    scoring, limits, rules, decision, known_after, positive : optional
        As in ``BayesSearchCV``.
    groups : column name or array-like, optional
        Rows of one group, such as a customer, count as one observation in any interval.
    time, id, ignore, confirmed, text, decimal, day_first, protected : optional
        As in ``BayesSearchCV``.
    propensity, duration, horizon, censored, gap, as_of : optional
        For outcomes that were seen only in part, as in ``BayesSearchCV``.
    treatment : column name, optional
        As in ``BayesSearchCV``. Each action's effect is learned as a curve over the score.
    entities, history : optional
        As in ``BayesSearchCV`` and its ``fit``. The model then also gets any features of the
        entities' past that it was fitted on, under the names that ``Policy.prepare`` gives them.
    monotone : dict, optional
        As in ``BayesSearchCV``. The model is checked against it, and is refused if it fails.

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
    columns = Columns.of(
        positive=positive,
        id=id,
        time=time,
        ignore=ignore,
        known_after=known_after,
        protected=protected,
        confirmed=confirmed,
        text=text,
        decimal=decimal,
        day_first=day_first,
        propensity=propensity,
        duration=duration,
        horizon=horizon,
        censored=censored,
        treatment=treatment,
        entities=entities,
    )
    if isinstance(model, str | PathLike) and Path(model).suffix in (".joblib", ".pkl", ".pickle"):
        raise InputError(f"`model` is the file {model}. Load it first, as with joblib.load.")
    setup = Setup(as_objective(scoring), columns, decision, limits, monotone, gap, as_of, rules)
    return policy_for_model(model, X, y, sample_weight, groups, setup, history)


def policy_for_model(
    model: Any, X: Any, y: Any, sample_weight: Any, groups: Any, setup: Setup, history: Any = None
) -> Policy:
    """Do the work of ``fit_policy``."""
    is_score, columns = isinstance(model, str | Integral), setup.columns
    frame, numeric = as_frame(X), setup.objective.is_numeric
    if columns.treatment is not None and not is_score:
        raise InputError(
            "With `treatment`, the model must be a score. Put its predicted effects in a column, "
            "and give that column's name."
        )
    frame = with_names(frame, [model]) if is_score else named_like(model, frame, numeric=numeric)
    if np.isscalar(groups):
        groups = column(frame, groups, "`groups`")
    roles = columns.roles(frame).hiding_arguments(frame, as_column(y), sample_weight, groups)
    wanted = [model] if is_score else input_columns(model, frame)
    marks = [plain_name(f"for this {one}") for one in columns.entities]
    of_past = [k for k in wanted if k not in frame and any(one in plain_name(k) for one in marks)]
    if is_score and not of_past:
        column(frame, model, "`model`")
    if barred := [name for name in wanted if name in columns.protected]:
        raise InputError(
            f"The model takes {barred[0]!r}, which is `protected`. Fit it without that column. To "
            "measure the fairness of a model that reads it, pass `protected` to evaluate instead."
        )
    # A pipeline may list a column that it drops. If it does need one of these, it will say so.
    known = {*frame, *of_past}.difference(roles.hidden)
    if not (read := [name for name in wanted if name in known]):
        raise InputError(
            f"The model reads {listing(wanted, 8)}, but X has no such column that is known when "
            "you decide. Pass those columns, and take them out of `ignore` and `known_after`."
        )
    setup = replace(setup, columns=columns.ignoring(one for one in frame if one not in read))
    data = setup.prepare(frame, y, sample_weight, groups, verbatim=not is_score)
    data, spelled = _with_history(data, of_past, setup.gap, history) if of_past else (data, {})
    read = [spelled.get(name, name) for name in read]
    fitted, labels = None, data.problem.labels
    if is_score:
        features = score_features(read[0], data.dataset, labels)
    else:
        is_plain = any(theirs != ours for theirs, ours in spelled.items())
        features, fitted = fitted_model(model, read, data.dataset, labels, plain_names=is_plain)
    # Unlike an ignored column, one that the model merely does not read may break ties, and
    # adjusts an experiment's estimates.
    unread = [name for name in roles.features(frame) if name not in read]
    left_out = [*features.left_out, *([name, "unread"] for name in unread)]
    features = replace(features, left_out=left_out).with_derived(data.history, None)
    if columns.treatment is not None:
        data.problem.task.check_features(unread, data.dataset, data.target)
    training, data = data.summarize(features), data.with_nuisances(features)
    return _policy_of(features, fitted or score_model(read[0], data.dataset), data, training)


def _with_history(
    data: TrainingData, names: list[Name], gap: Any, history: Any
) -> tuple[TrainingData, dict[Name, Name]]:
    """Add the features of the entities' past that a model names. Also return our name for each."""
    features = data.choose_history(gap).like(names, data.dataset.frame)
    ours = {plain_name(one): one for one in features.by_name}
    for name in (name for name in names if plain_name(name) not in ours):
        raise InputError(
            f"The model reads {name!r}, which is neither a column nor a feature of the history. "
            f"Give the same `entities` and `gap` as before. {hint(name, features.by_name)}"
        )
    data = data.with_history(features, *([] if history is None else [as_pair(history)]))
    return data, {name: ours[plain_name(name)] for name in names}


def _policy_of(
    features: FeaturePipeline, model: Model, data: TrainingData, training: TrainingSummary
) -> Policy:
    """Make a policy of one model, for which all the rows are held out."""
    dataset, rows = data.dataset, np.arange(len(data.dataset))
    ensemble = Ensemble([model], [1.0], data.problem.labels, features.names)
    raw = ensemble.outputs(features.transform(dataset.frame))
    is_too_good = data.problem.task.seems_trained_on(raw, dataset)
    if is_too_good and (doubted := features.doubted(dataset.roles.trusted("leak"))):
        raise InputError(
            "The model is right on nearly every row, as if it had been trained on them, and the "
            "policy would be too confident on new rows. Pass rows that the model has not seen. If "
            f"these are such rows, {confirming(doubted[:8], 'leak')}"
            + (", and the model's other columns likewise." if doubted[8:] else ".")
        )
    held_out = OutOfFoldPredictions(dataset, rows, parts_of(dataset), raw)
    ledger = held_out.ledger(data.problem, features.input_names)
    policy, calibrated = data.make_policy(features, ensemble, held_out, ledger, training)
    return replace(policy, _out_of_fold=calibrated)
