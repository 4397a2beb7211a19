"""What is added up over each chunk of the test rows, when those are too many to hold.

A sample's evaluation has settled all that depends on the rows as a whole, such as the bins and the
best constant. Each chunk is then evaluated as any other rows are.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats, Name, Positions, identities, totals_by
from bottomline.data.labels import no_outcome_error
from bottomline.data.roles import Roles
from bottomline.data.split_keys import known_times
from bottomline.ledger.intervals import PERIODS
from bottomline.partitions.sampling import tickets
from bottomline.policy.inputs import DECIDED, filter_statuses
from bottomline.policy.policy import Policy, reader_of
from bottomline.report.bins import Bins
from bottomline.report.evaluation import Evaluation, EvaluationOptions
from bottomline.report.no_model import NoModel
from bottomline.report.sections import baselines, breakdown, decisions, quantities
from bottomline.report.summarize import current_actions

# For the interval, each period's rows are added up in this many lots. A group stays in one lot.
LOTS = 500
TABLES, TABLE_SUMS = (
    ("actions", "outcomes", "results"),
    ["rows", "payoff", "rows_today", "payoff_today"],
)
POLICY = "policy"


class Totals(NamedTuple):
    """Sums that can be added to those of other rows, and the ``largest`` gains of single rows.

    By period and lot, ``cells`` has the weight, then each strategy's payoff, and then the predicted
    variance of the gain over each.
    """

    sums: dict[Any, Any]
    cells: Floats
    ledger: pd.DataFrame
    largest: Floats

    def __add__(self, other: Any) -> "Totals":
        return Totals(
            {key: one + other.sums[key] for key, one in self.sums.items()},
            self.cells + other.cells,
            self.ledger.add(other.ledger, fill_value=0),
            np.sort(np.append(self.largest, other.largest))[-decisions.LARGEST_ROWS :],
        )


@dataclass(frozen=True)
class ChunkEvaluator:
    """``settled`` has the ledger's choice of constants, and ``bins`` has the time's under None.

    The interval's periods begin at the ``starts``. No row after ``until`` has its outcome yet.
    """

    policy: Policy
    options: EvaluationOptions
    roles: Roles
    settled: dict[str, Any]
    bins: dict[Name | None, Bins]
    starts: Floats
    until: float
    group: Name | None
    has_no_model: bool

    def read(self, X: pd.DataFrame, y: pd.Series, weights: Any) -> tuple[Dataset, pd.DataFrame]:
        """Parse some rows, and return those that count, also as they were given."""
        dataset = reader_of(self.policy).dataset(X, y, weights, self.options.columns)
        frame, time = dataset.frame, self.roles.time
        counts = np.ones(len(frame), dtype=bool)
        if self.policy.schema.filter:
            counts &= (filter_statuses(frame, self.policy.schema.filter) == DECIDED).to_numpy()
        if self.until < np.inf:
            counts &= ~(known_times(frame[time]) > self.until)
        dataset = replace(dataset, roles=self.roles)
        if counts.all():
            return dataset, X
        return dataset.take(np.flatnonzero(counts)), X[counts]

    def totals(self, dataset: Dataset, given: pd.DataFrame, rows: pd.DataFrame) -> Totals | None:
        """Decide what ``read`` made of some ``rows``, and add up what that earned."""
        if not len(dataset):
            return None
        evaluation = self._evaluated(dataset, given)
        dataset = evaluation.dataset
        ledger, weights, actions = evaluation.ledger, dataset.weights, evaluation.actions
        strategies, cells = strategies_of(evaluation), self._cells(dataset.frame, rows)
        columns = [weights, *map(ledger.payoffs, strategies.values())]
        for one in strategies.values():
            columns.append(
                (weights * ledger.estimator.spread(ledger.prediction, actions, one)) ** 2
            )
        sums: dict[Any, Any] = {
            "rows": len(dataset),
            "expected_payoff": ledger.expected(actions).sum(),
            "outcome_rows": np.bincount(
                dataset.classes[weights > 0], minlength=ledger.problem.shape[1]
            ),
            "flagged": np.array([weights @ (one != 0) for one in strategies.values()]),
        }
        for place, one in enumerate(strategies.values()):
            if (summed := quantities.quantity_sums(evaluation, one)) is not None:
                sums["quantity", place] = summed
        for section in decisions.SECTIONS:
            if section.key in TABLES and section.figures:
                lines = pd.DataFrame(section.figures(evaluation), columns=TABLE_SUMS)
                sums[section.key] = lines.astype(np.float64)
        sides = {"value": evaluation.preferred, "explored": actions, "today": evaluation.current}
        for place, constraint in enumerate(ledger.problem.constraints):
            for side, own in sides.items():
                if own is not None:
                    sums[place, side] = ledger.counts(constraint, own).sum(axis=1)
        places = {
            name: bins.place(dataset.frame[self.roles.time if name is None else name])
            for name, bins in self.bins.items()
        }
        for name, codes in places.items():
            sums["bins", name] = breakdown.sums_by_bin(
                evaluation, self.bins[name]._replace(codes=codes)
            )
        return Totals(
            sums,
            np.transpose([totals_by(cells, one, PERIODS * LOTS) for one in columns]),
            self._lines(evaluation, places.get(None)),
            np.sort(evaluation.gains)[-decisions.LARGEST_ROWS :],
        )

    def _evaluated(self, dataset: Dataset, given: pd.DataFrame) -> Evaluation:
        if dataset.observed and not dataset.observed.complete.all():
            raise no_outcome_error(None, dataset.frame.index, ~dataset.observed.complete)
        self.policy.objective.check_rows(dataset := replace(dataset.population, observed=None))
        evaluation = Evaluation.build(self.policy, dataset, deployment=self.options.deployment)
        evaluation = replace(evaluation, options=self.options)
        if self.options.baseline is not None:
            evaluation = replace(evaluation, current=current_actions(evaluation, given, None, None))
        vars(evaluation.ledger).update(self.settled)
        found = evaluation.no_model if self.has_no_model else None
        # Its first candidate goes by the base rates. Which one is best is known only at the end.
        vars(evaluation)["no_model"] = found and NoModel(found.allowed[0], [], [])
        return evaluation

    def _cells(self, frame: pd.DataFrame, rows: pd.DataFrame) -> Positions:
        keys: Any = frame.index
        if self.group is not None:
            keys = identities(frame.get(self.group, rows.get(self.group)).loc[keys], caseless=True)
        lots = (tickets(keys, 0, "lots") * LOTS).astype(np.intp)
        if self.roles.time is None:
            return lots
        times = np.nan_to_num(known_times(frame[self.roles.time]), nan=-np.inf)
        return np.asarray((self.starts.searchsorted(times, "right") - 1).clip(0) * LOTS + lots)

    def _lines(self, evaluation: Evaluation, periods: Positions | None) -> pd.DataFrame:
        """Add up the ledger by period and, unless those are numbers, by decision and outcome."""
        lines, problem = evaluation.table().assign(rows=1), evaluation.problem
        lines["period"] = "all" if periods is None else np.array(self.bins[None].names)[periods]
        keys = ["period", *["decision", "decision_today"] * bool(problem.actions)]
        keys += ["outcome"] * bool(evaluation.labels)
        summed = lines.filter(regex="^(rows|weight|expected_payoff|payoff.*)$")
        return summed.groupby([lines[one] for one in keys if one in lines]).sum()


def strategies_of(evaluation: Evaluation) -> dict[str, Any]:
    """Return the decisions of the policy and of each baseline."""
    return {POLICY: evaluation.actions, **dict(baselines.strategies_of(evaluation))}
