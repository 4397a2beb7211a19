"""A candidate against the live policy, on rows that neither of them was trained on."""

from dataclasses import replace
from operator import itemgetter

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Flags, Floats, Positions, finite
from bottomline.errors import InputError, listing
from bottomline.objectives.metrics import defined
from bottomline.policy.inputs import DECIDED, filter_statuses
from bottomline.policy.metadata import TrainingSummary
from bottomline.policy.policy import Policy, decider_of, reader_of
from bottomline.report.deployment import Deployment
from bottomline.report.evaluation import Evaluation
from bottomline.report.overlap import find_overlap, for_interval
from bottomline.report.summary import Figures, interval_of

# X, y and the weights.
Rows = tuple[pd.DataFrame, pd.Series, Floats | None]
# With fewer rows, nothing could show that a candidate is worse. Half of a small test set will do.
MIN_ROWS = 100


def compare_with_live(
    candidate: Policy, live: Policy, rows: Rows, is_new: Flags, deployment: Deployment
) -> tuple[Figures, pd.DataFrame]:
    """Return the comparison's figures, and its columns of the ledger.

    Each policy decides by its own rule within the same budget, and both are valued by the
    candidate's objective. Only rows that are marked as new count, and they get their share of the
    budget. If the two cannot be compared, an ``InputError`` says why.
    """
    problem = candidate.problem
    is_same_space = isinstance(live.problem.space, type(problem.space))
    if problem.objective.is_numeric != live.objective.is_numeric or not is_same_space:
        raise InputError(f"Its objective, {live.objective.name}, is for another kind of decision.")
    for what, ours, theirs in (
        ("labels", problem.labels.outcomes, live.problem.labels.outcomes),
        ("actions", problem.actions, live.problem.actions),
    ):
        if {*ours} != {*theirs}:
            raise InputError(f"Its {what} are {listing(theirs)}, and not {listing(ours)}.")
    if not live.metadata.training.digests:
        raise InputError("It does not record which rows it was trained on.")
    dataset, for_live = (_dataset(policy, rows) for policy in (candidate, live))
    usable = is_new & (filter_statuses(for_live.frame, live.schema.filter) == DECIDED).to_numpy()
    for policy, parsed in ((candidate, dataset), (live, for_live)):
        usable &= ~find_overlap(policy, parsed, None)[0].any
    at = np.flatnonzero(usable & (dataset.population.weights > 0))
    if len(at) < min(MIN_ROWS, len(dataset) / 2):
        few = f"Only {len(at):,}" if len(at) else "None"
        raise InputError(
            f"{few} of the {len(dataset):,} test rows are new to both policies. Add "
            "rows that are newer than the live policy."
        )
    prediction = decider_of(live).predict(for_live.frame.iloc[at])
    deployment = deployment.checked(candidate, dataset)
    evaluation = Evaluation.build(candidate, dataset.take(at), deployment=deployment)
    by_live = deployment.run(evaluation.ledger, decider_of(live), prediction)
    actions = problem.space.recode(by_live, live.problem.space)
    evaluation = replace(evaluation, current=actions)
    figures = {"rows": len(at), "left_out": len(dataset) - len(at), **_changes(evaluation, actions)}
    lines = pd.DataFrame(index=at)
    for name, own in (("candidate", evaluation.actions), ("live", actions)):
        lines[f"decision_{name}"] = problem.space.decode(own).astype(object)
        lines[f"payoff_{name}"] = evaluation.ledger.payoffs(own)
        figures[name] = finite(lines[f"payoff_{name}"].to_numpy().sum())
    if problem.payoffs:
        figures |= evaluation.gain_over(actions)
    else:
        order = [live.problem.labels.outcomes.index(one) for one in problem.labels.outcomes]
        scores = _score_gain(evaluation, actions, prediction.probability[:, order or [0]])
        figures |= scores | {"live": scores.pop("other")}
    if not figures["gain_interval"]:
        raise InputError("The rows that are new to both policies are too few for an interval.")
    return figures, lines.reindex(range(len(dataset)))


def score_over_no_model(
    policy: Policy, rows: Rows, is_new: Flags, deployment: Deployment
) -> Figures | None:
    """Compare a score with that of the base rates and the best constant action, if it has one.

    Under a cap, the policy's own actions are also shared out at random.
    """
    dataset = _dataset(policy, rows)
    deployment = deployment.checked(policy, dataset)
    evaluation = Evaluation.build(policy, dataset.take(np.flatnonzero(is_new)), None, deployment)
    ledger, loss = evaluation.ledger, policy.objective.loss
    rates = policy.metadata.training.base_rates or ledger.problem.task.base_rates(ledger.dataset)
    probability = ledger.prediction.without_model(rates).probability
    others = [*map(ledger.always, ledger.allowed_constants)]
    if any(one.is_cap for one in ledger.problem.constraints):
        shuffled = np.sort(evaluation.actions)[np.argsort(ledger.shuffled())]
        others.append(ledger.prediction.within_rules(shuffled))
    scored = [(defined(evaluation.scorer, one, probability), one) for one in others]
    losses = [(loss(score), one) for score, one in scored if score is not None]
    if not losses:
        return None
    return _score_gain(evaluation, min(losses, key=itemgetter(0))[1], probability)


def knowing_its_rows(policy: Policy, training: Rows) -> Policy:
    """Return a policy of format 1 as one that recognizes the rows that it was trained on."""
    summary = TrainingSummary.of(_dataset(policy, training), policy.predictor.features, (), None)
    return replace(policy, metadata=replace(policy.metadata, training=summary))


def _dataset(policy: Policy, rows: Rows) -> Dataset:
    dataset = reader_of(policy).dataset(*rows)
    return dataset.with_roles(for_interval(policy, policy.metadata.roles, dataset.frame))


def _changes(evaluation: Evaluation, live: Codes) -> Figures:
    """Count the rows whose decision would change, and add up what each kind of change earns."""
    space, ours = evaluation.problem.space, evaluation.actions
    names = space.names
    changes: list[Figures] = []
    # Quantities all share one code, so only their share of changes is counted.
    pairs = np.column_stack([space.codes(live), space.codes(ours)])
    for before, after in np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0):
        rows = (live == before) & (ours == after)
        change = {"live": names[before], "candidate": names[after], "rows": evaluation.count(rows)}
        change["positives"] = evaluation.count_positive(rows)
        changes.append(change | {"gain": finite(evaluation.gains[rows].sum())})
    return {
        "changed_share": evaluation.count(live != ours) / evaluation.count(True),
        "changes": sorted(changes, key=lambda one: -one["rows"]),
    }


def _score_gain(evaluation: Evaluation, actions: Codes, probability: Floats) -> Figures:
    """Return by how much the policy's score is better than that of other predictions."""
    objective, dataset = evaluation.problem.objective, evaluation.dataset
    sides = (evaluation.actions, evaluation.ledger.prediction.probability), (actions, probability)

    def scores(rows: Positions) -> list[float | None]:
        scorer = objective.scorer(dataset.take(rows))
        return [defined(scorer, decided[rows], predicted[rows]) for decided, predicted in sides]

    def gain(rows: Positions) -> float:
        ours, theirs = scores(rows)
        if ours is None or theirs is None:
            return np.nan
        return objective.loss(theirs) - objective.loss(ours)

    ours, theirs = scores(every := np.arange(len(dataset)))
    order = evaluation.ledger.shuffled()
    clusters = evaluation.ledger.clusters.take(order)
    _, low, high = clusters.interval_of(lambda rows: gain(order[rows]))
    return {
        "candidate": ours,
        "other": theirs,
        "gain": finite(gain(every)),
        "gain_interval": interval_of(low, high),
        "gain_is_clear": bool(low > 0),
    }
