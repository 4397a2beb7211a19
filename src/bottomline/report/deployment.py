"""Deciding test rows as new rows will be decided: in batches under a budget, or exploring."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Floats, Positions, as_frame, is_real, totals_by
from bottomline.decisions.allocation import sums
from bottomline.decisions.budget import DAY, UNLIMITED, BatchBudget, Capacity
from bottomline.decisions.exploration import Exploration
from bottomline.decisions.predictions.base import Prediction
from bottomline.errors import InputError
from bottomline.objectives.constraints import ROUNDING, Budget, Constraint
from bottomline.policy.deciding import DecideOptions, Decider
from bottomline.policy.ledger import PredictionLedger
from bottomline.policy.policy import Policy, allocation_of, reader_of

# The halvings that find the budget of weighted rows.
HALVINGS = 14
# A budget that another policy exceeds is lowered in proportion, and by this much more.
SHRINK = 0.999


@dataclass(frozen=True)
class Deployment:
    """The ``budget`` of every ``batch_size`` rows or of each group, and how rows ``explore``.

    A daily budget is for all the rows that the test rows are ``part_of``: X, y and any weights.
    ``read`` is the budget as the policy reads it, and ``sizes`` has the weight of the rows that
    share it in each group, if those are known.
    """

    budget: Budget | None = None
    batch_size: float | None = None
    explore: float = 0.0
    per: Any = None
    seed: int = 0
    part_of: tuple[Any, ...] | None = None
    read: BatchBudget | None = None
    sizes: pd.Series | None = None

    def checked(self, policy: Policy, dataset: Dataset) -> Self:
        """Read the budget for a policy. Unless a batch has a size, these rows are one batch.

        Any part of these rows then gets its share of the budget.
        """
        size, frame, weights = self.batch_size, dataset.frame, dataset.population.weights
        if size is not None and not (is_real(size) and 1 <= size < math.inf):
            raise InputError(f"`batch_size` is {size!r}. Give a number of rows, 1 or more.")
        if self.read or not (allocation := allocation_of(policy, self.budget, self.per)):
            return self
        if not (keys := (read := allocation.budget).keys(frame)):
            return replace(self, read=read, batch_size=size or float(weights.sum()))
        sizes = pd.Series(weights).groupby(read.capacity(frame).groups).sum()
        if size:
            sizes *= size / sizes.mean()
        elif self.part_of and DAY in keys:
            X, _, theirs = (*self.part_of, None)[:3]
            rows = read.parsed(reader_of(policy).named(as_frame(X), ()), policy.schema, ())
            theirs = pd.Series(np.ones(len(rows)) if theirs is None else np.asarray(theirs))
            whole = theirs.groupby(read.capacity(rows).groups).sum().reindex(sizes.index)
            sizes = sizes.clip(lower=whole.fillna(0))
        return replace(self, read=read, sizes=sizes)

    def capacity(self, dataset: Dataset) -> Capacity:
        """Return each row's batch or group, with that one's share of the budget."""
        assert self.read is not None
        capacity, weights = self.read.capacity(dataset.frame), dataset.weights
        if self.sizes is None:
            groups = self._batches(dataset)
            shares = totals_by(groups, weights)[groups] / (self.batch_size or 1)
            return Capacity(groups.astype(np.uint64), capacity.totals * shares[:, None])
        groups, sizes = pd.factorize(capacity.groups)[0], self.sizes[capacity.groups].to_numpy()
        shares = (totals_by(groups, weights)[groups] / sizes.clip(1e-300)).round(9)
        # Rounding down would leave nothing of a small group's share, so it is rounded at random.
        lots = (pd.util.hash_array(capacity.groups) / 2**64)[:, None]
        counts = np.floor(np.floor(capacity.totals + ROUNDING) * shares[:, None] + lots)
        are_counts = [one.caps_rows for one in self.read.totals]
        return capacity._replace(
            totals=np.where(are_counts, counts, capacity.totals * shares[:, None])
        )

    def constrained(self, ledger: PredictionLedger, actions: Codes) -> PredictionLedger:
        """Return the ledger with the budget as constraints, in place of those that it replaces.

        Where business rules make the policy's ``actions`` exceed it, others may do so as far.
        """
        if self.read is None:
            return ledger
        problem, (groups, totals) = ledger.problem, self.capacity(ledger.dataset).by_group()
        if problem.rules:
            totals = np.maximum(totals, sums(groups, self.uses(ledger, actions), len(totals)))
        means = totals.sum(axis=0) / ledger.dataset.weights.sum()
        own = [
            Constraint(one.kind, float(mean), self.action_of(one, ledger), one.action)
            for one, mean in zip(self.read.totals, means, strict=True)
        ]
        kept = [
            c for c in problem.given_constraints if not c.gives_way_to(own, len(problem.actions))
        ]
        capacity = Capacity(groups.astype(np.uint64), totals[groups])
        problem = replace(problem, given_constraints=(*kept, *own))
        return replace(
            ledger, problem=problem, budgeted=None if self.sizes is None else (own, capacity)
        )

    @staticmethod
    def action_of(total: Constraint, ledger: PredictionLedger) -> Any:
        """Return the name of the action that one of the totals is for, if it is for one."""
        return None if total.action is None else ledger.problem.actions[total.action]

    def run(self, ledger: PredictionLedger, decider: Decider, prediction: Prediction) -> Codes:
        """Return the actions that a ledger's rows would really get, given a policy's prediction."""
        dataset, problem = ledger.dataset, decider.problem
        share = self.explore if problem.matrix or not ledger.problem.matrix else 0
        options = DecideOptions(exploration=Exploration.of(share, self.seed, problem.objective))
        ids, group = dataset.frame.get(dataset.roles.id), dataset.roles.group
        batch = decider.batch(prediction, options, dataset.frame, ids, group)
        if self.read is None:
            return decider.decide(batch, options).actions
        capacity, read = self.capacity(dataset), self.read

        def within(totals: Floats, *, is_strict: bool) -> Codes:
            allocation = decider.allocation(replace(read, is_strict=is_strict), self.budget)
            own = batch._replace(capacity=capacity._replace(totals=totals[groups]))
            budgeted = decider.with_chosen(own, replace(options, allocation=allocation))
            return decider.decide(own, budgeted).actions

        # A budget counts each row once, but a test row uses its weight's worth of it.
        (groups, totals), counted = capacity.by_group(), dataset.weights[dataset.weights > 0]
        by_group = pd.Series(dataset.weights).where(dataset.weights > 0).groupby(groups)
        low, high = (
            totals / one.fillna(1).to_numpy()[:, None] for one in (by_group.max(), by_group.min())
        )
        is_alike = {*(space := ledger.problem.space).names} == {*problem.actions}

        def used_by(actions: Codes) -> Floats:
            own = space.recode(actions, problem.space) if is_alike else actions
            return sums(groups, self.uses(ledger, own), len(totals))

        # A policy that underestimates its spend would otherwise get more of the budget.
        spend, is_strict = ledger.problem.matrix and ledger.problem.matrix.spend, True
        is_other = spend and spend.reads_outcome and prediction is not ledger.prediction
        for _ in range(HALVINGS if is_other else 0):
            used = used_by(within(low, is_strict=False))
            if not (is_over := (used > totals) & [not k.caps_rows for k in read.totals]).any():
                break
            low, is_strict = low * np.where(is_over, SHRINK * totals / used.clip(1e-300), 1), False
        least, found, has_fitted = low, np.zeros(len(dataset)), np.zeros(len(totals), dtype=bool)
        for _ in range(HALVINGS if np.ptp(counted) else 0):
            actions = within(middle := np.sqrt(low * high), is_strict=False)
            fits = used_by(actions) <= totals
            low, high = np.where(fits, middle, low), np.where(fits, high, middle)
            found = np.where(fits[groups].all(axis=1), actions, found).astype(actions.dtype)
            has_fitted |= fits.all(axis=1)
        if has_fitted.all():
            return found
        try:
            actions = within(np.where(has_fitted[:, None], UNLIMITED, least), is_strict=is_strict)
        except InputError as error:
            raise InputError(
                f"{error} This budget is for {dataset.weights.sum() / len(totals):,.0f} test rows. "
                "If a batch has another number of rows, set `batch_size`."
            ) from error
        return np.where(has_fitted[groups], found, actions).astype(actions.dtype)

    def uses(self, ledger: PredictionLedger, actions: Codes) -> Floats:
        """Return what some decisions use, by row and total, weights included."""
        assert self.read is not None
        return np.transpose([ledger.counts(one, actions)[0] for one in self.read.totals])

    def _batches(self, dataset: Dataset) -> Positions:
        """Cut the rows into batches, in the order of their times if they have any."""
        times = dataset.split_keys.times
        order = np.arange(len(dataset)) if times is None else np.argsort(times, kind="stable")
        weights = dataset.weights[order]
        places = (weights.cumsum() - weights / 2) * (1 - ROUNDING) // self.batch_size
        return np.asarray(places[np.argsort(order)], np.intp)


# No budget, and no random action.
BY_RULE = Deployment()
