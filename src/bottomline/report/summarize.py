"""From labelled rows to their ledger and all of their figures."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from bottomline.data.column_schema import kind_of
from bottomline.data.columns import Columns
from bottomline.data.confirmed import confirming
from bottomline.data.dataset import Dataset
from bottomline.data.dates import as_moments, without_placeholders
from bottomline.data.frames import (
    Codes,
    Name,
    Positions,
    as_frame,
    as_names,
    digest_of,
    numbers,
)
from bottomline.data.labels import are_known
from bottomline.data.maturity import are_mature
from bottomline.data.protected import read_protected
from bottomline.data.roles import Roles
from bottomline.data.schema import Schema
from bottomline.data.spelling import plain_name
from bottomline.data.split_keys import SplitKeys
from bottomline.data.treatment import Assignment
from bottomline.errors import InputError, listing
from bottomline.models.fitted import feature_names
from bottomline.policy.history import as_pair
from bottomline.policy.inputs import DECIDED, filter_statuses
from bottomline.policy.out_of_fold import OutOfFoldPredictions
from bottomline.policy.policy import Policy, reader_of, with_arguments
from bottomline.report.contents import SECTIONS
from bottomline.report.current_rule import baseline_actions, baseline_columns, model_actions
from bottomline.report.description import describe_policy
from bottomline.report.evaluation import Evaluation, EvaluationOptions
from bottomline.report.overlap import Overlap, find_overlap, for_interval
from bottomline.report.sections.headline import headline, row_figures
from bottomline.report.sections.quantities import check_is_demand
from bottomline.report.summary import Figures
from bottomline.search.bayes_search import (
    BayesSearchCV,
    as_of_for,
    held_out_of,
    policy_of,
    training_rows_of,
)
from bottomline.search.summary import summarize_trials, to_jsonable
from bottomline.tasks.censoring import Censoring
from bottomline.versions import versions


class Summarized(NamedTuple):
    """A summary with its ledger, the policy as it was given, and what they were worked out from.

    ``current`` gives the baseline's decisions in another evaluation of the same rows.
    ``held_out`` has a search's out-of-fold predictions, if it was fitted in this process.
    """

    summary: dict[str, Any]
    ledger: pd.DataFrame
    policy: Policy
    evaluation: Evaluation
    current: Callable[[Evaluation], Codes]
    held_out: OutOfFoldPredictions | None


def summarize(
    model: Any, X: Any, y: Any, sample_weight: Any, options: EvaluationOptions
) -> Summarized:
    """Work out what a policy earns on these rows."""
    model, steps = _last_step(model)
    history = options.history
    if history is not None and steps:
        history = _transformed(as_pair(history)[0], steps), history[1]
    policy, training, made = _origins(model, history, options.tables)
    own = policy
    policy = policy.with_history(options.later) if options.later else policy
    if options.protected is None:
        options = options._replace(protected=policy.problem.protected)
    given, reader, labels = as_frame(X), reader_of(policy), policy.problem.labels
    dataset = reader.dataset(_transformed(X, steps), y, sample_weight, options.columns)
    named = dataset.frame
    if steps:
        _check_amounts_unchanged(policy, dataset.frame, given)
        dataset, named = _before_steps(dataset, given, options.columns)
    policy = _as_assigned(policy, dataset.frame, options)
    policy = _as_censored(policy, dataset.frame, getattr(y, "name", None), options.censored)
    roles = _roles_for(policy, dataset.frame, options.groups, options.time)
    dataset = dataset.with_roles(roles, None if np.isscalar(options.groups) else options.groups)
    kept, filtered_out = _within_filter(policy, dataset)
    options = options._replace(as_of=as_of_for(model, dataset, options.as_of))
    is_mature = are_mature(dataset, options.as_of)[kept]
    if len(kept := kept[is_mature]) < len(dataset):
        dataset, given, named = dataset.take(kept), given.iloc[kept], named.iloc[kept]
    policy.objective.check_rows(dataset.complete_rows())
    if options.training is not None:
        rows = _transformed(options.training[0], steps)
        lenient = replace(reader, past=reader.past and reader.past.allowing(np.inf))
        lenient = replace(lenient, tables=reader.tables and reader.tables.allowing(np.inf))
        training = lenient.dataset(rows, *options.training[1:])
        training = own.problem.task.observed(training) if training.observed else training
        if (group := policy.metadata.roles.group) in training.frame:
            training = replace(training, split_keys=SplitKeys.of(None, training.frame[group], None))
    overlap, dataset = find_overlap(policy, dataset, training)
    if isinstance(other := getattr(options.baseline, "policy_", options.baseline), Policy):
        # Rows that only the baseline was trained on would flatter it, so they prove nothing either.
        theirs = replace(dataset, frame=reader_of(other).parse(given, (), other.schema.columns))
        overlap = Overlap(*np.logical_or(overlap, find_overlap(other, theirs, None)[0]))
    if assignment := policy.problem.assignment:
        got = policy.problem.task.observed(dataset).treatment.actions[dataset.weights > 0]
        if lacking := [one for code, one in enumerate(policy.problem.actions) if code not in got]:
            raise InputError(
                f"No test row has {lacking[0]!r} in {assignment.column!r}, so what that action "
                "earns cannot be measured. Test on rows of every action."
            )
    evaluation = Evaluation.build(policy, dataset, deployment=options.deployment)
    evaluation = replace(evaluation, named=named, training=training, options=options)
    current = partial(current_actions, given=given, X=X, y=y)
    if options.baseline is not None:
        evaluation = replace(evaluation, current=current(evaluation))
    check_is_demand(evaluation, getattr(y, "name", None))
    figures = all_figures(evaluation, overlap)
    data = {"target": to_jsonable(getattr(y, "name", None)), "positive": labels.positive}
    data |= {"source": None, "test_source": None, "filtered_out": filtered_out}
    data["too_young"] = int((~is_mature).sum())
    data |= {"time": roles.time, "time_inferred": roles.time_inferred, "group": roles.group}
    spans = {"training": time_span(training, roles.time), "test": time_span(dataset, roles.time)}
    data["dates"] = spans if spans["test"] else None
    data |= {"test_sha256": digest_of(dataset.frame, dataset.outcomes, dataset.weights)}
    made_with = {"search": policy.metadata.versions, "evaluation": dict(versions())}
    summary = {"data": data, "test": figures, **describe_policy(policy), **made}
    table = evaluation.table().assign(repeats_training=overlap.any)
    summary |= {"seed": policy.metadata.seed, "versions": made_with}
    return Summarized(summary, table, own, evaluation, current, _held_out(model))


def _held_out(model: Any) -> OutOfFoldPredictions | None:
    is_fitted_here = isinstance(model, BayesSearchCV) and training_rows_of(model) is not None
    return held_out_of(model) if is_fitted_here else None


def time_span(dataset: Dataset | None, time: Name | None) -> list[str] | None:
    """Return the rows' first and last time as text, if they have any."""
    if dataset is None or time not in dataset.frame or dataset.frame[time].isna().all():
        return None
    times = dataset.frame[time]
    times = times if kind_of(times) == "number" else without_placeholders(as_moments(times))
    ends = times.min(), times.max()
    return [str(one).removesuffix(" 00:00:00").removesuffix(".0") for one in ends]


def _as_assigned(policy: Policy, frame: pd.DataFrame, options: EvaluationOptions) -> Policy:
    """Return the policy with what the options and any logged columns say of the assignment."""
    propensity = options.propensity
    if not (problem := policy.problem).assignment:
        if propensity is None:
            return policy
        if not (problem.hiding.any() and (propensity == {} or isinstance(propensity, str | int))):
            raise InputError(
                "`propensity` is for a search with `treatment` or, as a column's name, for one "
                "with `hides_outcome`. Leave it out."
            )
        censoring = replace(problem.censoring, propensity=None if propensity == {} else propensity)
        return replace(policy, problem=replace(problem, censoring=censoring))
    own = Assignment.of(problem.assignment.column, propensity, problem.actions, frame)
    is_known = propensity is not None or own.propensity is not None
    earlier = [*read_protected(options.protected), *baseline_columns(options.baseline)]
    assignment = (own if is_known else problem.assignment).adjusting_for(earlier)
    return replace(policy, problem=replace(problem, assignment=assignment))


def _as_censored(policy: Policy, frame: pd.DataFrame, target: Any, censored: Any) -> Policy:
    """Return the policy with what marks the rows that sold out, if that differs from training."""
    if censored is None:
        return policy
    if censored is True:
        raise InputError("`censored` is True. Give the column or the formula that marks the rows.")
    problem = policy.problem
    given = Columns(censored=None if censored is False else censored)
    own = Censoring.of(given, problem.objective, frame, target)
    read = [name for name in own.columns if name not in policy.predictor.features.needed]
    columns = tuple(dict.fromkeys([*problem.censoring.columns, *read]))
    censoring = replace(
        problem.censoring, censored=own.censored, target=own.target, columns=columns
    )
    return replace(policy, problem=replace(problem, censoring=censoring))


def current_actions(evaluation: Evaluation, given: pd.DataFrame, X: Any, y: Any) -> Codes:
    """Return the baseline's decisions for the ``given`` rows, which are those of X that count.

    A policy runs as the evaluated one does, and sees the history and the test rows if it reads any.
    """
    baseline, history = evaluation.options.baseline, evaluation.options.history
    if not hasattr(baseline, "predict"):
        return baseline_actions(baseline, evaluation.problem, evaluation.named)
    if isinstance(baseline, BayesSearchCV):
        baseline = policy_of(baseline, history, evaluation.options.tables)
    elif isinstance(baseline, Policy):
        baseline = with_arguments(baseline, history, evaluation.options.tables)
    if isinstance(baseline, Policy) and reader_of(baseline).past:
        baseline = baseline.with_history(evaluation.options.later or X, y)
    model, deployment = getattr(baseline, "policy_", baseline), evaluation.deployment
    is_plain = deployment.budget is None and not deployment.explore
    run = None if is_plain else partial(deployment.run, evaluation.ledger)
    if not isinstance(model, Policy):  # It may have been fitted on what `prepare` names so.
        derived, frame = evaluation.policy.predictor.features.derived, evaluation.dataset.frame
        ours = {plain_name(one): one for one in derived if one in frame}
        read = (one for one in feature_names(model) or () if plain_name(one) in ours)
        given = given.assign(**{one: frame[ours[plain_name(one)]].array for one in read})
    return model_actions(model, evaluation.problem, given, run)


def all_figures(evaluation: Evaluation, overlap: Overlap) -> Figures:
    """Return the figures that a summary holds under ``test``."""
    dataset, training, repeated = evaluation.dataset, evaluation.training, overlap.any
    is_checked = training is not None or bool(evaluation.policy.metadata.training.digests)
    new = np.flatnonzero(~repeated)
    is_mixed = repeated.any() and dataset.weights[new].any()
    figures = {
        **headline(evaluation),
        **row_figures(evaluation),
        "repeats": int(repeated.sum()) if is_checked else None,
        "repeats_by_reason": overlap.counts(),
        "sample": None,
        "without_repeats": headline(evaluation.take(new)) if is_mixed else None,
    }
    for key, figures_of, _ in SECTIONS:
        if figures_of is not None and key in (evaluation.options.sections or [key]):
            assert key not in figures, f"A section may not replace the figure {key!r}."
            figures[key] = figures_of(evaluation)
    if figures["checks"]["leaks"]:
        _limit_claims(figures, None)
    elif repeated.any():
        _limit_claims(figures, figures["without_repeats"])
    return figures


def _last_step(model: Any) -> tuple[Any, list[Pipeline]]:
    """Return the model at the end of a pipeline, and the steps that come before it."""
    steps = []
    while isinstance(model, Pipeline):
        steps += [model[:-1]] if len(model) > 1 else []
        model = model[-1]
    return model, steps


def _transformed(X: Any, steps: list[Pipeline]) -> Any:
    return reduce(lambda rows, step: step.transform(rows), steps, X)


def _check_amounts_unchanged(policy: Policy, frame: pd.DataFrame, given: pd.DataFrame) -> None:
    """Stop if a pipeline's steps have rescaled a column that the payoffs read."""
    for name in policy.metadata.roles.doubted(policy.objective.payoff_columns(), "money"):
        if name in given and kind_of(given[name]) == kind_of(frame[name]) == "number":
            before, after = numbers(given[name]), numbers(frame[name])
            if not np.allclose(before[~np.isnan(before)], after[~np.isnan(before)]):
                raise InputError(
                    f"The pipeline's steps change {name!r}, so payoffs in it are no longer money. "
                    "Pass it through unchanged, and put any scaler inside `estimator`. "
                    f"If the new values are the right amounts, {confirming([name], 'money')}."
                )


def _before_steps(
    dataset: Dataset, given: pd.DataFrame, names: list[Name]
) -> tuple[Dataset, pd.DataFrame]:
    """Restore those of the named columns that a pipeline's steps dropped.

    Also return the rows with all the named columns as they were before those steps.
    """
    cells = given[[name for name in names if name in given]]
    frame, named = dataset.frame.set_axis(given.index), dataset.frame.set_axis(given.index)
    for name, values in Schema.infer(cells, unused=cells.columns)[1].items():
        named[name] = values.array
        frame[name] = frame.get(name, values).array
    return replace(dataset, frame=frame), named


def _origins(
    model: Any, history: Any, tables: Any
) -> tuple[Policy, Dataset | None, dict[str, Any]]:
    """Return the policy, its training rows, and what is known of the search that made it."""
    if isinstance(model, Policy):
        run = model.metadata.run
        search = run and run.search and dict(run.search)
        found = {"alternatives": search.pop("alternatives", None) if search else None}
        found |= {"search": search, "configuration": run and run.configuration}
        return with_arguments(model, history, tables), None, found
    if isinstance(model, str | PathLike):
        raise InputError(
            f"`model` is the text {str(model)!r}. Open a saved policy with load_policy."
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
    made: dict[str, Any] = {
        "alternatives": None,
        "search": summarize_trials(model.cv_results_, model.estimator),
    }
    made["search"]["rows_used"] = vars(model).get("rows_used_")
    made |= {"configuration": to_jsonable(given)}
    return policy_of(model, history, tables), training_rows_of(model), made


def _within_filter(policy: Policy, dataset: Dataset) -> tuple[Positions, dict[str, Any] | None]:
    """Return the rows that the policy decides, and a count of any others."""
    kept = (filter_statuses(dataset.frame, policy.schema.filter) == DECIDED).to_numpy()
    if not kept.any():
        raise InputError(f"No row meets the policy's filter, {listing(policy.schema.filter)}.")
    labels = policy.problem.labels.outcomes
    counts = np.bincount(
        dataset.classes[~kept & are_known(dataset.recorded)], minlength=len(labels)
    ).tolist()
    others = {
        "rows": int((~kept).sum()),
        "outcomes": dict(zip(map(str, labels), counts, strict=False)),
    }
    return np.flatnonzero(kept), None if kept.all() else others


def _roles_for(policy: Policy, frame: pd.DataFrame, groups: Any, time: Name | None) -> Roles:
    """Return the policy's roles of columns, with a time and a group column that are given."""
    roles = policy.metadata.roles
    if (time := next(iter(as_names(time)), roles.time)) != roles.time:
        roles = replace(roles, time=time, time_inferred=False, gap=0.0)
    if np.isscalar(groups):
        roles = replace(roles, group=as_names(groups)[0])
    elif groups is not None:
        roles = replace(roles, group=None)
    elif roles.grouped and roles.group is None:
        raise InputError(
            "The search kept groups of rows together, and the interval must too. Pass `groups`."
        )
    return for_interval(policy, roles, frame)


def _limit_claims(figures: Figures, of_new_rows: Figures | None) -> None:
    """Call a gain significant only if it also is on the rows that are new to the policy."""
    for key in ("today", "best_allowed", "no_model", "forecast", None):
        ours = figures if key is None else figures[key]
        if ours and ours["gain_is_clear"]:
            theirs = of_new_rows and (of_new_rows if key is None else of_new_rows[key])
            ours["gain_is_clear"] = bool(theirs and theirs["gain_is_clear"])
