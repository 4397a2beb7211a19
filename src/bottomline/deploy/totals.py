"""Running totals of a batch: its rows' statuses, their drift, their actions and their money."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from bottomline.decisions.allocation import EXCEEDED
from bottomline.deploy.chunks import ScoredChunk
from bottomline.deploy.decision_log import BIN, EXPLORED, NUMERIC
from bottomline.deploy.reported import MAX_UNREPORTED
from bottomline.deploy.sold_out import Capping
from bottomline.errors import InputError, listing
from bottomline.features.drift import Drift
from bottomline.objectives.payoffs import QUANTITY, SPEND
from bottomline.policy.deciding import DECIDED_BY
from bottomline.policy.inputs import DECIDED, ERROR
from bottomline.policy.policy import Policy
from bottomline.report.numbers import count, money, number, percent, rows
from bottomline.report.sections.checks import drift_sentence


class BatchTotals:
    """Adds up chunk after chunk, in memory that does not grow."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._drift = policy, Drift(policy.metadata.training.profile)
        self._training, self._known = policy.metadata.training, 0
        self._statuses: Counter[str] = Counter()
        self._first_error: str | None = None
        self._actions = np.zeros(len(policy.problem.actions))
        self._expected, self._blank_ids, self._is_weighted = 0.0, 0, False
        self._copies = 0
        self._matching, self._digests, self._weight, self._explored = 0, 0, 0.0, 0
        self._has_odd_outcomes, self._capping = False, Capping()
        self._ruled: Counter[str] = Counter()
        # What earlier runs have used of a daily budget, and the groups that exceed theirs.
        self.spent_earlier: list[dict[str, Any]] = []
        self.exceeded, self._repeats = 0, Counter(kept=0, changed=0)
        self._totals: dict[str, float] = {}
        # Rows, expected payoff and payoff: of the rows that match no training row, then the others.
        self._with_outcomes = np.zeros((2, 3))

    def add(self, chunk: ScoredChunk) -> None:
        """Take in a chunk."""
        log = chunk.log
        weights, matching = log["weight"].to_numpy(), log["matches_training"].to_numpy()
        worth = log["expected_payoff"].to_numpy() * weights
        self._statuses.update(chunk.lines["status"].value_counts().to_dict())
        if DECIDED_BY in chunk.lines:
            self._ruled.update(chunk.lines[DECIDED_BY].value_counts().to_dict())
        self._repeats.update(chunk.repeats)
        self._first_error = self._first_error or chunk.first_error
        self._has_odd_outcomes |= bool(chunk.warning)
        self._capping += chunk.capping
        self._actions += self._policy.problem.space.totals(log["action"].to_numpy(), weights)
        self._weight += float(weights.sum())
        for name in (name for name in (QUANTITY, SPEND) if NUMERIC + name in log):
            self._totals[name] = self._totals.get(name, 0.0) + float(weights @ log[NUMERIC + name])
        self._explored += int(log.get(EXPLORED + "is_random", np.zeros(0)).sum())
        self._expected += float(worth.sum())
        self._drift.add({name: log[BIN + name].to_numpy() for name in self._drift.columns}, weights)
        self._matching += int(matching.sum())
        self._known += int(self._training.matches(log["digest"].to_numpy()[matching]).sum())
        self._digests += chunk.digests
        self._blank_ids += int(log["id"].isna().sum()) if "id" in chunk.lines else 0
        alike = log.loc[log["digest"].duplicated(keep=False), ["id", "time", "digest"]]
        self._copies += int(alike[alike["id"].notna()].duplicated().sum())
        self._is_weighted |= bool((weights != 1).any())
        known = ~np.isnan(chunk.payoffs)
        for place, values in enumerate((np.ones(len(log)), worth, chunk.payoffs)):
            self._with_outcomes[:, place] += np.bincount(matching[known], values[known], 2)

    def check(self, max_errors: float) -> None:
        """Raise ``InputError`` if more than this share of the rows have errors, or none is left."""
        rows, decided = self._statuses.total(), self._statuses[DECIDED]
        errors = sum(count for status, count in self._statuses.items() if status.startswith(ERROR))
        # However short the table, one bad row is not many.
        if errors > (max(max_errors * rows, 1) if max_errors and decided else 0):
            raise InputError(
                f"{self._first_error} In all, {errors:,} of {rows:,} rows have an error, so no "
                "decisions are written. To decide the other rows anyway, raise `max_errors`."
            )
        if not decided:
            raise InputError(
                f"No row can be decided: {listing(self._statuses, 3)}. If the filter is for "
                "training only, set `scoring.filter` to []."
            )

    def figures(self) -> dict[str, Any]:
        """Return the totals so far. Training rows have no part in the money with outcomes."""
        problem, shares = self._policy.problem, self._actions / (self._actions.sum() or 1)
        trained: list[Any] = [*self._policy.rule.shares] or [None] * len(shares)
        training, decided = self._training, self._statuses[DECIDED]
        known = training.are_training_rows(self._known, decided, self._digests)
        if known and training.is_undated_sample:
            known = training.hides_training_rows(self._known / decided)
        rows, expected, payoff = self._with_outcomes[: 1 if known else 2].sum(axis=0).tolist()
        money = {"rows": int(rows), "expected_payoff": expected, "payoff": payoff}
        is_partial = bool(rows and (problem.censoring.is_declared or self._capping.is_clear))
        spend = problem.matrix and problem.matrix.spend
        is_counted = rows and not (is_partial or self._has_odd_outcomes)
        return {
            "rows_read": self._statuses.total(),
            "statuses": dict(self._statuses.most_common()),
            "rows": self._statuses[DECIDED],
            "blank_ids": self._blank_ids,
            "copies": self._copies,
            "explored": self._explored,
            "rules": {one.name: self._ruled[one.name] for one in problem.rules},
            "budget": {
                "earlier": self.spent_earlier,
                **self._repeats,
                "exceeded": self.exceeded,
            },
            "is_weighted": self._is_weighted,
            "caps": [
                {"of": one.of, "bound": one.bound, "share": float(one.covers(len(shares)) @ shares)}
                for one in problem.constraints
                if one.caps_rows
            ],
            "totals": [
                {"of": name, "total": total, "mean": total / (self._weight or 1)}
                | {
                    "bound": next(
                        (c.bound for c in problem.constraints if c.resource == name), None
                    )
                }
                | ({"is_expected": True} if name == SPEND and spend and spend.reads_outcome else {})
                for name, total in self._totals.items()
                if problem.payoffs
            ],
            "training_rows": self._matching if known else 0,
            "knows_training_rows": training.share == 1,
            "actions": [
                {"action": action, "rows": float(rows), "share": float(now), "training_share": then}
                for action, rows, now, then in zip(
                    problem.actions, self._actions, shares, trained, strict=True
                )
            ],
            "expected_payoff": float(self._expected) if problem.payoffs else None,
            "with_outcomes": money if is_counted else None,
            "has_partial_outcomes": is_partial,
            "drift": self._drift.figures(),
        }


def for_the_log(figures: dict[str, Any]) -> dict[str, bool]:
    """Return what a run's record needs of its totals, to tell what ``matches_training`` means."""
    knows = figures["knows_training_rows"]
    return {"has_training_rows": bool(figures["training_rows"]), "knows_training_rows": knows}


def scoring_sentences(figures: dict[str, Any], currency: str | None) -> list[str]:
    """Say what was decided and by which policy, what has drifted, and what is waiting."""
    numbers, lines = figures.get("policy_numbers", {}), []
    name = numbers.get(figures["policy"], figures["policy"])
    remedy = "For a hard limit, set `scoring.budget`."
    if figures["has_budget"]:
        remedy = "To stay within it, set `scoring.budget` for it, or lower that budget."
    if figures["adopted"]:
        lines.append(
            f"No policy was live, so scoring adopted policy {name}, which passes the promotion "
            "check. From now on, only `bottomline promote` and `rollback` change the live policy."
        )
    lines.append(f"Policy {name} decided {figures['rows']:,} rows of {figures['source']}.")
    for status, size in figures["statuses"].items():
        if status != DECIDED:
            lines.append(f"  not decided ({status}): {size:,}")
    for one in figures["actions"]:
        before = one["training_share"]
        shift = "" if before is None else f", against {percent(before)} in validation"
        size = count(one["rows"]) + " by weight" * figures["is_weighted"]
        lines.append(f"  {one['action']!r}: {size} ({percent(one['share'])}{shift})")
    lines += _rules_and_budget(figures, currency)
    if size := figures["explored"]:
        lines.append(f"Of these rows, {size:,} got a random action, as `scoring.explore` asks.")
    for one in figures["totals"]:
        total, mean = (
            money(one[key], currency) if one["of"] == SPEND else number(one[key])
            for key in ("total", "mean")
        )
        expected = "expected " * one.get("is_expected", False)
        lines.append(f"The {expected}total {one['of']} is {total}, which is {mean} a row.")
        lines[-1] += (
            " Both are by weight, while a budget counts each row once." * figures["is_weighted"]
        )
        if one["bound"] is not None and one["mean"] > one["bound"]:
            lines[-1] += f" That is above the limit of {one['bound']:g}. {remedy}"
    for cap in (one for one in figures["caps"] if one["share"] > one["bound"]):
        which = "flagged rows" if cap["of"] is None else repr(cap["of"])
        lines.append(
            f"The share of {which} is {percent(cap['share'], 2)}, which is above the cap of "
            f"{100 * cap['bound']:g}%. {remedy}"
        )
    if figures["expected_payoff"] is not None:
        total = money(figures["expected_payoff"], currency)
        lines.append(f"The expected payoff of all the decided rows is {total}.")
    if figures["training_rows"]:
        verb = "are" if figures["knows_training_rows"] else "may be"
        lines.append(
            f"Of these, {figures['training_rows']:,} {verb} training rows. What the policy earns "
            "on them proves no gain, and is not counted."
        )
    lines += _with_outcomes(figures, currency)
    for one in (one for one in figures.get("shadows", ()) if not one["problem"]):
        lines.append(
            f"Policy {one['named']} decided {rows(one['rows'])} in shadow, for the log alone."
        )
    if figures["drift"]:
        lines.append(drift_sentence(figures["drift"]))
    if size := figures["blank_ids"]:
        lines.append(f"Rows with an empty id can never be joined to an outcome: {size:,}.")
    if size := figures["copies"]:
        lines.append(
            f"Rows that repeat another's id, time and features: at least {size:,}. Each has a "
            "decision of its own, so remove them if they should not be acted on twice."
        )
    if earlier := figures["scored_before"]:
        lines.append(
            f"The run {earlier} has already scored these rows. If its decisions differ from this "
            f"run's, {figures['run']}, monitoring will ask which of them were taken."
        )
    if newer := figures["waiting"]:
        advice = "It fails the promotion check: `bottomline policies` says why."
        if newer["passes"]:
            advice = f"To use it, run `{newer['command']}`."
        other = " with other payoffs or constraints" * newer["has_other_terms"]
        name = numbers.get(newer["policy"], newer["policy"])
        lines.append(f"A newer candidate{other}, policy {name}, is waiting. {advice}")
    return lines


def _rules_and_budget(figures: dict[str, Any], currency: str | None) -> Iterator[str]:
    for name, size in figures["rules"].items():
        yield f"The rule {name!r} decided {rows(size)}."
    budget = figures["budget"]
    for one in budget["earlier"]:
        used = money(one["used"], currency) if one["of"] == SPEND else count(one["used"])
        of = "" if one["of"] is None else f" for {one['of']!r}"
        yield f"Earlier runs have used {used} of the budget{of} on the same days."
    if budget["kept"]:
        yield f"Rows that keep an earlier decision of the same day: {budget['kept']:,}."
    if budget["changed"]:
        yield (
            "Rows whose ids were decided on their day already, but which have changed, count as "
            f"new: {budget['changed']:,}. If this file replaces an earlier one, list that run in "
            "`monitoring.ignore_runs` and score again."
        )
    if budget["exceeded"]:
        yield EXCEEDED.format(budget["exceeded"])


def _with_outcomes(figures: dict[str, Any], currency: str | None) -> Iterator[str]:
    """Say what the rows that came with outcomes would have earned, as far as that is known."""
    if known := figures["with_outcomes"]:
        real, foreseen = (money(known[key], currency) for key in ("payoff", "expected_payoff"))
        new = figures["rows"] - figures["training_rows"]
        result = f"{real}, where {foreseen} was expected"
        if (lacking := new - known["rows"]) > MAX_UNREPORTED * new:
            result = (
                f"{real}. That says little of the policy, as {lacking:,} other rows have no outcome"
            )
        size = known["rows"]
        yield f"On the {size:,} rows with outcomes, these decisions would have earned {result}."
    elif figures["has_partial_outcomes"]:
        yield "The rows' outcomes may be open or capped by the stock, so no money is counted here."
    else:
        return
    yield "For what the decisions that were taken did earn, run the monitoring pipeline."
