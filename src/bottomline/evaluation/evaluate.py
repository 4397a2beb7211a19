"""From labelled rows to their ledger and all of their figures."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Name, Positions, as_frame, as_names, column, digest_of
from bottomline.data.roles import Roles
from bottomline.data.schema import Schema
from bottomline.data.split_keys import SplitKeys
from bottomline.errors import InputError, listing
from bottomline.evaluation.baselines import baseline_actions, baseline_columns, model_actions
from bottomline.evaluation.bins import Bins
from bottomline.evaluation.breakdown import by_bin, gain_curve, segments
from bottomline.evaluation.checks import data_checks, find_overlap
from bottomline.evaluation.constraints import constraint_figures
from bottomline.evaluation.curves import curves
from bottomline.evaluation.description import describe_policy
from bottomline.evaluation.evaluation import Evaluation
from bottomline.evaluation.importance import feature_effects
from bottomline.evaluation.sensitivity import sensitivity
from bottomline.evaluation.summary import Figures, headline, totals
from bottomline.policy.inputs import DECIDED, filter_statuses
from bottomline.policy.policy import Policy, reader_of
from bottomline.search.bayes_search import BayesSearchCV, training_rows_of
from bottomline.search.summary import summarize_trials, to_jsonable
from bottomline.versions import versions


class EvaluationOptions(NamedTuple):
    """The arguments of ``evaluate`` that have these names."""

    baseline: Any
    segments: Collection[Name]
    groups: Any
    time: Name | None
    training: tuple[Any, ...] | None

    @property
    def columns(self) -> list[Name]:
        """The columns that the options name, which the policy may never have seen."""
        group = as_names(self.groups) if np.isscalar(self.groups) else ()
        named = [*self.segments, *group, *as_names(self.time), *baseline_columns(self.baseline)]
        return [*dict.fromkeys(named)]


def summarize(
    model: Any, X: Any, y: Any, sample_weight: Any, options: EvaluationOptions
) -> tuple[dict[str, Any], pd.DataFrame]:
    """Return the summary of what a policy earns on these rows, and its ledger as a table."""
    model, transform = _last_step(model)
    policy, training, made = _origins(model)
    reader, problem, given = reader_of(policy), policy.problem, as_frame(X)
    dataset = reader.dataset(transform(X) if transform else X, y, sample_weight, options.columns)
    shown = dataset.frame
    if transform:  # The options name columns as they were before the pipeline's first steps.
        named = given[[name for name in options.columns if name in given]]
        named, frame = Schema.infer(named, unused=named.columns)[1], shown.set_axis(given.index)
        dataset = replace(
            dataset, frame=_with_columns(frame, named.drop(columns=frame.columns, errors="ignore"))
        )
        shown = _with_columns(frame, named)
    roles = _roles_for(policy, dataset.frame, options.groups, options.time)
    dataset = dataset.with_roles(roles, None if np.isscalar(options.groups) else options.groups)
    kept, filtered_out = _within_filter(policy, dataset)
    if filtered_out:
        dataset, given, shown = dataset.take(kept), given.iloc[kept], shown.iloc[kept]
    policy.objective.check_rows(dataset)
    if options.training is not None:
        X_train, *rest = options.training
        training = reader.dataset(transform(X_train) if transform else X_train, *rest)
        if (group := policy.metadata.roles.group) in training.frame:
            training = replace(training, split_keys=SplitKeys.of(None, training.frame[group], None))
    current = None
    if hasattr(options.baseline, "predict"):
        current = model_actions(options.baseline, problem, given)
    elif options.baseline is not None:
        current = baseline_actions(options.baseline, problem, shown)
    by = [column(shown, name, "`segments`") for name in options.segments]
    table, figures = _figures(policy, dataset, training, current, by)
    data = {"target": to_jsonable(getattr(y, "name", None)), "positive": problem.labels.positive}
    data |= {"source": None, "test_source": None, "filtered_out": filtered_out}
    data |= {"time": roles.time, "time_inferred": roles.time_inferred, "group": roles.group}
    data |= {"test_sha256": digest_of(dataset.frame, dataset.outcomes, dataset.weights)}
    made_with = {"search": policy.metadata.versions, "evaluation": dict(versions())}
    summary = {"data": data, "test": figures, **describe_policy(policy), **made}
    return summary | {"seed": policy.metadata.seed, "versions": made_with}, table


def _figures(
    policy: Policy,
    dataset: Dataset,
    training: Dataset | None,
    current: Codes | None,
    by: list[pd.Series],
) -> tuple[pd.DataFrame, Figures]:
    """Return the ledger as a table, and the figures that a summary holds under ``test``."""
    overlap, dataset = find_overlap(policy, dataset, training)
    evaluation, repeated, time = (
        Evaluation.build(policy, dataset, current),
        overlap.any,
        dataset.roles.time,
    )
    table, figures = evaluation.table(), headline(evaluation) | totals(evaluation)
    table["repeats_training"] = repeated
    figures |= {
        "limits": constraint_figures(evaluation),
        "checks": data_checks(evaluation, training),
    }
    is_checked = training is not None or bool(policy.metadata.training.digests)
    figures |= {"repeats": int(repeated.sum()) if is_checked else None, "without_repeats": None}
    figures["repeats_by_reason"] = overlap.counts()
    if repeated.any() and dataset.weights[~repeated].any():
        figures["without_repeats"] = headline(evaluation.take(np.flatnonzero(~repeated)))
    if figures["checks"]["leaks"]:
        _limit_claims(figures, None)
    elif repeated.any():
        _limit_claims(figures, figures["without_repeats"])
    return table, figures | {
        "gain_curve": gain_curve(evaluation),
        "segments": segments(evaluation, by),
        "periods": [] if time is None else by_bin(evaluation, Bins.of_times(dataset.frame[time])),
        "sensitivity": sensitivity(evaluation),
        "curves": curves(evaluation),
        "effects": feature_effects(evaluation),
    }


def _last_step(model: Any) -> tuple[Any, Callable[[Any], Any] | None]:
    """Return the model at the end of a pipeline, and what its other steps do to rows."""
    steps = []
    while isinstance(model, Pipeline):
        steps += [model[:-1]] if len(model) > 1 else []
        model = model[-1]
    return model, partial(reduce, lambda X, step: step.transform(X), steps) if steps else None


def _origins(model: Any) -> tuple[Policy, Dataset | None, dict[str, Any]]:
    """Return the policy, its training rows, and what is known of the search that made it."""
    if isinstance(model, Policy):
        run = model.metadata.run
        return (
            model,
            None,
            {"search": run and run.search, "configuration": run and run.configuration},
        )
    if not isinstance(model, BayesSearchCV):
        raise InputError(
            f"A {type(model).__name__} has no payoffs to be evaluated by. Make a policy of it with "
            "fit_policy, or pass a BayesSearchCV."
        )
    check_is_fitted(model)
    arguments = model.get_params(deep=False)
    if not isinstance(model.cv, int) and not hasattr(model.cv, "split"):
        arguments["cv"] = f"{model.n_splits_} given splits"
    given = {name: value for name, value in arguments.items() if name not in ("trials", "verbose")}
    made = {"search": summarize_trials(model.cv_results_, model.estimator)}
    return model.policy_, training_rows_of(model), made | {"configuration": to_jsonable(given)}


def _with_columns(frame: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for name, values in others.items():
        frame[name] = values.array
    return frame


def _within_filter(policy: Policy, dataset: Dataset) -> tuple[Positions, dict[str, Any] | None]:
    """Return the rows that the policy decides, and a count of any others."""
    kept = (filter_statuses(dataset.frame, policy.schema.filter) == DECIDED).to_numpy()
    if not kept.any():
        raise InputError(f"No row meets the policy's filter, {listing(policy.schema.filter)}.")
    labels = policy.problem.labels.outcomes
    counts = np.bincount(dataset.outcomes[~kept], minlength=len(labels)).tolist()
    others = {"rows": sum(counts), "outcomes": dict(zip(map(str, labels), counts, strict=True))}
    return np.flatnonzero(kept), None if kept.all() else others


def _roles_for(policy: Policy, frame: pd.DataFrame, groups: Any, time: Name | None) -> Roles:
    """Return the policy's roles of columns, with a time and a group column that are given."""
    roles, seen = policy.metadata.roles, {*policy.predictor.features.input_names}
    if (time := next(iter(as_names(time)), roles.time)) != roles.time:
        roles = replace(roles, time=time, time_inferred=False)
    if np.isscalar(groups):
        roles = replace(roles, group=as_names(groups)[0])
    elif groups is not None:
        roles = replace(roles, group=None)
    elif roles.grouped and roles.group is None:
        raise InputError(
            "The search kept groups of rows together, and the interval must too. Pass `groups`."
        )
    return replace(roles, hidden=tuple(name for name in frame.columns if name not in seen))


def _limit_claims(figures: Figures, proof: Figures | None) -> None:
    """Call a gain clear only if it also is in the ``proof``: the figures of the rows that count."""
    for key in ("today", "best_allowed", "no_model", None):
        ours = figures if key is None else figures[key]
        if ours and ours["gain_is_clear"]:
            theirs = proof and (proof if key is None else proof[key])
            ours["gain_is_clear"] = bool(theirs and theirs["gain_is_clear"])
