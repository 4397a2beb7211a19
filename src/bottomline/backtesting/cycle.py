"""One turn of the cycle, as a project runs it: split, search, test, refit and promotion check."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, NamedTuple

import pandas as pd
from hyperopt.fmin import generate_trials_to_calculate
from sklearn.base import clone

from bottomline.backtesting.timeline import Timeline
from bottomline.data.frames import Flags
from bottomline.data.split_keys import times_of
from bottomline.deploy.candidates import Contenders, for_test_rows, within_filter
from bottomline.errors import InputError
from bottomline.models.learners import Learner, has_own_encoder
from bottomline.policy.metadata import RunRecord
from bottomline.policy.policy import Policy, lenient
from bottomline.policy.preparation import Setup
from bottomline.report.comparison import Rows
from bottomline.report.evaluation import EvaluationOptions
from bottomline.report.sections import fairness, promotion
from bottomline.report.summarize import summarize
from bottomline.report.summary import Figures
from bottomline.search.bayes_search import BayesSearchCV
from bottomline.search.refit import members_of
from bottomline.search.running import DEFAULT_TRIALS
from bottomline.search.spaces import Point
from bottomline.training.holdout import split_table
from bottomline.training.policies import for_files, for_search, with_metadata
from bottomline.training.refit import Refit
from bottomline.training.tables import described

# The sections of a report that the promotion check reads.
CHECKED = ("checks", "limits", "unseen", "fairness")
# A search that goes on from earlier settings gets this share of the first one's trials and time.
SHARE_FOR_LATER_SEARCH = 1 / 4
# Settings that are not searched for need folds only to be weighted and calibrated. These few
# validate the same rows as more would.
FOLDS_WITHOUT_SEARCH = 2


class Turn(NamedTuple):
    """A date's ``candidate``, its ensemble's ``settings``, and any reasons why it was refused."""

    candidate: Policy
    settings: list[Point]
    rows: int
    is_searched: bool
    refusals: list[str]


class Trained(NamedTuple):
    """A turn before its check, with the tested policy's ``summary`` and its new test rows.

    ``as_recent`` has what ``refit.until`` gave for the time of the policy that is likely live.
    """

    turn: Turn
    refit: Refit
    summary: Figures
    is_new: Flags
    as_recent: dict[float | None, tuple[Policy, int] | None]


class Training(NamedTuple):
    """The job of one date. Unless it ``searches``, it tries only the earlier ``settings``."""

    date: float
    settings: list[Point]
    searches: bool
    live_time: float | None = None

    @property
    def title(self) -> str:
        """What a message calls the job."""
        return "The search"

    def run(self, shared: "Cycle") -> Trained | InputError:
        """Train the candidate. An error is returned, as it may have to leave a worker."""
        try:
            return shared.train(self)
        except InputError as error:
            return InputError(str(error))


@dataclass(frozen=True)
class Terms:
    """How candidates are tested and rows are decided, in a project's own terms."""

    options: EvaluationOptions
    test_size: float = 0.25
    refit: bool | None = None
    min_impact_ratio: float | None = None
    filter: Sequence[str] = ()


@dataclass(frozen=True)
class Cycle:
    """All that the turns share. The ``table`` has its target, and ``tables`` are related.

    ``learner`` is the user's estimator, if the ``search`` tunes one.
    """

    search: BayesSearchCV
    learner: Learner | None
    setup: Setup
    terms: Terms
    timeline: Timeline
    table: pd.DataFrame
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)

    def rows_at(self, date: float) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
        """Return the table and the related tables as they were known at a date."""
        tables = dict(self.tables)
        for name, related in self.setup.columns.related.items():
            if related.time is not None and related.time in tables[name]:
                tables[name] = tables[name][times_of(tables[name][related.time]) < date]
        return self.timeline.rows_at(date, self.table, self.setup.columns), tables

    def train(self, job: Training) -> Trained:
        """Make a date's candidate from what was known then, and test it on the latest rows."""
        cells, tables = self.rows_at(job.date)
        if cells.empty:
            raise InputError("No row is older than `gap` yet.")
        schema, table = self.setup.parsed(cells, verbatim=has_own_encoder(self.learner))
        kinds = {name: described(one) for name, one in schema.columns.items()}
        record = {"columns": kinds, "data": {"filter": []}, "test_file_rows": 0}
        setup, columns = for_search(self.setup, table, record), self.setup.columns
        seed = self.search.random_state
        train, test, record = split_table(setup, table, record, self.terms.test_size, seed)
        search, history = self._search_for(job, setup), columns.separate(table)
        with warnings.catch_warnings():  # The promotion check has the last word on that.
            warnings.filterwarnings("ignore", "No proven gain|The policy loses money")
            search.fit(*columns.for_fit(train), history[:2], tables)
        run = RunRecord(record, {}, None, {"members": members_of(trials := search.cv_results_)})
        tested = with_metadata(for_files(search.policy_, columns, record), run=run)
        test_rows = self._tested(tested, test)
        options = self.terms.options._replace(sections=CHECKED, as_of=math.inf)
        options = options._replace(deployment=replace(options.deployment, part_of=history))
        found = summarize(for_test_rows(tested, history, tables), *test_rows, options)
        refit = Refit(
            setup,
            tested,
            table,
            train,
            test,
            search.out_of_fold_,
            self.terms.refit,
            tables,
            self.learner,
        )
        candidate = refit.on_all_rows() if refit.is_wanted else tested
        members = trials[trials["weight"] > 0]["trial"]
        settings = [_point_of(search.trials_.trials[number]) for number in members]
        turn = Turn(candidate, settings, len(table), job.searches, [])
        is_new = ~found.ledger["repeats_training"].to_numpy()
        as_recent = {job.live_time: refit.until(job.live_time)}
        return Trained(turn, refit, found.summary, is_new, as_recent)

    def check(self, trained: Trained, live: Policy | None) -> Turn:
        """Return the turn with the result of the promotion check against the live policy."""
        turn, refit, summary, is_new, as_recent = trained
        contenders = Contenders(None)
        if live is not None:
            time = live.metadata.training.last_time
            refitted = as_recent[time] if time in as_recent else refit.until(time)
            contenders = Contenders(None, live_policy=lenient(live), refitted=refitted)
        history = self.setup.columns.separate(refit.table)
        figures, _ = contenders.compare(
            for_test_rows(refit.tested, history, refit.tables),
            history,
            refit.tables,
            self._tested(refit.tested, refit.test_rows),
            is_new,
            replace(self.terms.options.deployment, part_of=history),
        )
        summary = summary | {"promotion": figures | {"over_no_model": None}, "currency": None}
        too_low = fairness.refusal(fairness.impact_ratio(summary), self.terms.min_impact_ratio)
        return turn._replace(refusals=promotion.refusals(summary) + too_low)

    def _tested(self, policy: Policy, rows: pd.DataFrame) -> Rows:
        separate = self.setup.columns.separate
        if self.terms.filter:
            rows = rows[within_filter(policy, separate(rows)[0], self.terms.filter)[0]]
        return separate(rows)

    def _search_for(self, job: Training, setup: Setup) -> BayesSearchCV:
        """Return the user's search or, once that has run, one that starts from its best."""
        own, changes = self.search, setup.arguments() | {"weights_matrix": None, "verbose": False}
        if job.settings:
            changes |= {"trials": generate_trials_to_calculate(job.settings)}
        if job.settings and job.searches:
            count = own.n_iter or (None if own.timeout else DEFAULT_TRIALS)
            changes["n_iter"] = count and len(job.settings) + int(count * SHARE_FOR_LATER_SEARCH)
            changes["timeout"] = own.timeout and own.timeout * SHARE_FOR_LATER_SEARCH
        elif job.settings:
            changes |= dict.fromkeys(["timeout", "n_jobs", "scheduler", "journal"])
            changes["n_iter"] = len(job.settings)
            changes["cv"] = FOLDS_WITHOUT_SEARCH if isinstance(own.cv, Integral) else own.cv
        search: BayesSearchCV = clone(own).set_params(**changes)
        return search


def _point_of(document: Mapping[str, Any]) -> Point:
    return {label: found[0] for label, found in document["misc"]["vals"].items() if found}
