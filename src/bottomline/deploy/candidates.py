"""From a tested policy to a candidate: the comparison with the live one, the refit, the check."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from bottomline.data.frames import Flags, Floats
from bottomline.data.split_keys import times_of
from bottomline.deploy.decision_log import DecisionLog
from bottomline.deploy.history import history_rows, latest_history_rows
from bottomline.deploy.provenance import (
    Change,
    ProjectSettings,
    as_stored,
    changed_terms,
    computed_columns,
    run_of,
)
from bottomline.deploy.registry import Check, Registry, Version
from bottomline.deploy.table_check import NEXT_TABLE, logged_shares
from bottomline.errors import InputError
from bottomline.objectives.formulas import Formula
from bottomline.partitions.table import Partitions
from bottomline.policy.policy import Policy, lenient, reader_of, with_arguments
from bottomline.report.comparison import (
    Rows,
    compare_with_live,
    knowing_its_rows,
)
from bottomline.report.deployment import Deployment
from bottomline.report.model_card import render_card
from bottomline.report.numbers import percent
from bottomline.report.sections import fairness, promotion
from bottomline.report.summary import Figures, Summary, headline_gain, may_claim_gain, new_rows
from bottomline.training.policies import with_metadata
from bottomline.training.refit import Refit

# The test rows lack an action if it has under FAR_FEWER times its usual share, at this LEVEL.
FAR_FEWER, LEVEL, LATEST_ROWS = 0.2, 1e-3, 1_000


@dataclass(frozen=True)
class Contenders:
    """The stored names of a tested policy and of the live one, and what their comparison needs.

    There is a ``live_policy`` unless no other is live, or ``not_compared`` says why. ``refitted``
    is the tested policy with its number of rows, if it had to be made as recent as that one.
    Neither has its history yet, as a policy loses that on the way to another process.
    ``live_shares`` are the usual shares of the live policy's actions.
    """

    tested: str | None
    live: str | None = None
    changes: Sequence[Change] = ()
    live_policy: Policy | None = None
    refitted: tuple[Policy, int] | None = None
    not_compared: str | None = None
    live_shares: Mapping[str, float] = field(default_factory=dict)

    def compare(
        self,
        tested: Policy,
        table: Rows,
        tables: Any,
        rows: Rows,
        is_new: Flags,
        deployment: Deployment,
    ) -> tuple[Figures, pd.DataFrame]:
        """Return the summary's ``promotion`` for the test ``rows``, and its columns of the ledger.

        ``tested`` comes from ``for_test_rows``,. ``table`` is the history, beside any ``tables``.
        """
        figures: Figures = {"live": self.live, "comparison": None}
        figures["not_compared"] = self.not_compared
        figures["changes"] = [one.figures() for one in self.changes]
        if self.live_policy is None:
            return figures, pd.DataFrame()
        try:
            live, size = _with_history(self.live_policy, table, tables), None
            if self.refitted:
                tested, size = for_test_rows(self.refitted[0], table, tables), self.refitted[1]
            found, lines = compare_with_live(tested, live, rows, is_new, deployment)
            if deployment.budget is None:  # A budget's share depends on the size of the batch.
                _check_all_actions(lines["decision_live"], rows[2], self.live_shares)
        except InputError as error:
            return figures | {"not_compared": str(error)}, pd.DataFrame()
        return figures | {"comparison": found | {"refitted_rows": size}}, lines


def find_contenders(
    refit: Refit, registry: Registry, settings: ProjectSettings, log: DecisionLog | None = None
) -> Contenders:
    """Open the live policy, and refit the tested one on the rows up to the same time.

    A live policy that has seen later rows would otherwise win for that reason alone.
    """
    tested, version = refit.tested, registry.live()
    if version is None:
        return Contenders(tested.metadata.name)
    changes = changed_terms(version.run, run_of(tested))
    contenders = Contenders(tested.metadata.name, version.name, changes)
    if contenders.live == contenders.tested:
        return contenders
    try:
        live = registry.open_policy(version.policy_folder)
        settings.require_same_class(live)
        live = _as_contender(live, version, refit)
        as_recent = refit.until(live.metadata.training.last_time)
    except InputError as error:
        return replace(contenders, not_compared=str(error))
    shares = _usual_shares(live, log and logged_shares(log, version.name, LATEST_ROWS))
    return replace(contenders, live_policy=live, refitted=as_recent, live_shares=shares)


def _usual_shares(live: Policy, logged: pd.Series | None) -> dict[str, float]:
    """Return the lower of each action's shares in validation and in the latest logged decisions."""
    validated = dict(zip(map(str, live.problem.actions), live.rule.shares, strict=False))
    if logged is None:
        return validated
    return {
        name: min(validated.get(name, 1.0), share)
        for name, share in logged.items()
        if live.problem.actions
    }


def _check_all_actions(
    decisions: pd.Series, weights: Floats | None, usual: Mapping[str, float]
) -> None:
    """Stop if the rows of a comparison lack those to which the live policy gives some action.

    On approved rows alone, a candidate that approves everybody would seem to lose nothing.
    """
    is_compared = decisions.notna().to_numpy()
    names, weights = (
        decisions[is_compared].map(str).str.removesuffix(".0"),  # Empty labels make floats.
        None if weights is None else weights[is_compared],
    )
    for action, share in usual.items():
        found = np.average(names == action.removesuffix(".0"), weights=weights)
        is_clear = stats.binom.cdf(found * len(names), len(names), share) < LEVEL
        if found < FAR_FEWER * share and is_clear:
            raise InputError(
                f"It usually gives {action!r} to {percent(share)} of the rows, but to only "
                f"{percent(found)} of the test rows, so such rows seem to have been left out. If "
                "they have no outcome, keep them with an empty target, and name the action in "
                f"`objective.hides_outcome`. Monitoring writes such a table, as {NEXT_TABLE}."
            )


def for_test_rows(policy: Policy, table: Rows, tables: Any) -> Policy:
    """Return a run's policy as it decides that run's test rows, with the table as its history."""
    return _trusting_own_file(_with_history(policy, table, tables))


def within_filter(
    policy: Policy, X: pd.DataFrame, conditions: Sequence[str]
) -> tuple[Flags, Figures]:
    """Return which test rows scoring would decide, and what became of its conditions.

    A condition cannot be applied if it reads a column that only new rows have, or if it picks out
    new rows, and so no test row meets it.
    """
    frame = reader_of(policy).parse(X, (), policy.schema.columns)
    kept, not_applied = np.ones(len(frame), dtype=bool), []
    for formula in map(Formula, conditions):
        is_readable = {*formula.columns} <= {*map(str, frame.columns)}
        if is_readable and (meets := kept & formula.is_true(frame)).any():
            kept = meets
        else:
            not_applied.append(formula.text)
    return kept, {"rows": int((~kept).sum()), "not_applied": not_applied}


class Candidate(NamedTuple):
    """A policy as it is to be stored, with the digest of any ``refit`` and its ``history``."""

    policy: Policy
    refit: str | None = None
    history: pd.DataFrame | None = None

    @classmethod
    def of(
        cls,
        policy: Policy,
        table: Rows,
        refit: str | None = None,
        every_row: Partitions | None = None,
    ) -> "Candidate":
        """Return the candidate, with what its history needs of the training table.

        If the ``table`` is a sample, that comes from ``every_row``.
        """
        if not (history := policy.predictor.features.history):
            return cls(policy, refit)
        X, y, _ = table
        if every_row:
            last = times_of(X[history.time]).max()
            return cls(policy, refit, latest_history_rows(policy, every_row, last))
        return cls(policy, refit, history_rows(policy, X, policy.problem.labels.recognize(y)))

    def register(self, registry: Registry, summary: Summary, settings: ProjectSettings) -> Version:
        """Store it with the result of its promotion check, and with its model card."""
        gain = headline_gain(summary["test"]) if may_claim_gain(summary["test"]) else {}
        check = Check(
            live=summary["promotion"]["live"],
            refusals=promotion.refusals(summary),
            comparison=promotion.comparison_sentences(summary),
            gain=gain.get("gain"),
            gain_interval=gain.get("gain_interval"),
            score=new_rows(summary["test"])["score"],
            currency=summary["currency"],
            refit=self.refit,
            impact_ratio=fairness.impact_ratio(summary),
            settings=as_stored(settings.of_check),
        )
        return registry.add(self.policy, check, partial(render_card, summary), self.history)


def refitted(refit: Refit, registry: Registry) -> Policy:
    """Refit on all rows. A version that has the same models, as before a repricing, lends them."""
    same = [one for one in registry.versions() if one.checks[0].refit == refit.digest]
    return refit.on_all_rows(registry.open_policy(same[-1].policy_folder) if same else None)


def _as_contender(live: Policy, version: Version, refit: Refit) -> Policy:
    """Return the live policy for the test rows, if it can still decide as it did."""
    run = run_of(refit.tested)
    features = run.rows.get("features")
    computed_columns(live, features and features["digest"])
    if run.search and refit.is_wanted and version.checks[0].refit == refit.digest:
        # It has the candidate's own models, refitted on the test rows. Only its terms can differ.
        problem = live.problem
        live = refit.tested.reprice(
            problem.objective,
            limits=problem.given_constraints,
            rules=problem.rules,
            known_after=problem.known_after,
            decision=problem.decision,
            out_of_fold=refit.out_of_fold,
        )
        return _trusting_own_file(with_metadata(live, run=run))
    if not live.metadata.training.digests and version.train_rows.exists():
        rows = pd.read_parquet(version.train_rows.fetch(version))
        return knowing_its_rows(live, refit.setup.columns.separate(rows))
    return live


def _trusting_own_file(policy: Policy) -> Policy:
    """Turn the checks for changed columns off, if the test rows are of the training file."""
    return policy if run_of(policy).rows["test_file_rows"] else lenient(policy)


def _with_history(policy: Policy, table: Rows, tables: Any) -> Policy:
    """Give a policy its related tables, and the table as its history, whatever its pauses."""
    X, y, _ = table
    return with_arguments(policy.with_history(X, y, max_pause=math.inf), None, tables)
