"""New terms for models that are already fitted."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from bottomline.data.frames import Name, as_names
from bottomline.decisions.estimates import Estimates, late_cells
from bottomline.decisions.finishing import final_rule
from bottomline.decisions.out_of_fold import OutOfFold
from bottomline.decisions.pool import Pool
from bottomline.decisions.rules import Decision, Rule
from bottomline.decisions.terms import Terms
from bottomline.decisions.tuning import untuned_rule
from bottomline.errors import InputError
from bottomline.models.calibration import Calibration
from bottomline.objectives import Objective, PayoffTable
from bottomline.objectives.payoffs import has_payoffs
from bottomline.objectives.registry import as_objective, describe_objective


def revised_terms(
    old: Terms,
    table: OutOfFold | None,
    seen: Collection[Name],
    scoring: Any,
    limits: Any,
    known_after: Collection[Name] | None,
    decision: Decision | None,
    confirmed: Collection[Name],
) -> Terms:
    """Return the terms with what is given in place of what was. Models have ``seen`` columns."""
    late = old.known_after if known_after is None else as_names(known_after)
    if learned := [name for name in late if name in seen]:
        raise InputError(
            f"The models learned from {learned[0]!r}, so repricing cannot hide it from them. "
            "Search again with it in `known_after`."
        )
    objective = old.objective if scoring is None else as_objective(scoring)
    if table is None:
        _refuse_unchecked_columns(objective, late, old, seen)
    return Terms.settle(
        objective,
        old.labels,
        table.cases if table else None,
        limits=old.given_limits if limits is None else limits,
        known_after=late,
        decision=decision or old.decision,
        first=old.actions[0] if isinstance(old.objective, PayoffTable) else None,
        confirmed=confirmed,
    )


def are_the_same(new: Terms, old: Terms) -> bool:
    """Say whether revised terms change nothing. A user's own objective always may."""
    described = describe_objective(new.objective)
    is_same = described is not None and described == describe_objective(old.objective)
    return is_same and replace(new, objective=old.objective) == old


def tune_again(
    terms: Terms,
    table: OutOfFold | None,
    seen: Collection[Name],
    calibration: Calibration,
    base_rates: Sequence[float],
) -> tuple[Rule, Estimates, dict[str, Any]]:
    """Fit the rule and the estimates as the search would have. Also return what it would note."""
    if table:
        pool = Pool.gather(terms, table.cases, table.rows, table.folds, seen)
        finish = final_rule(pool, table.probability, calibration, base_rates)
        return finish.rule, pool.estimates, {"validation": finish.validation}
    rule = untuned_rule(terms, calibration)
    if rule is None or late_cells(terms):
        what = "estimates" if rule else "limits" if terms.limits else "threshold"
        raise InputError(
            f"The {what} must be fitted again, and a policy holds no rows to do that on. "
            "Pass the search's `out_of_fold_` table as `out_of_fold`."
        )
    return rule, Estimates(), {}


def _refuse_unchecked_columns(
    objective: Objective, late: Collection[Name], old: Terms, seen: Collection[Name]
) -> None:
    """Stop if the rule would read a column that it never has, and that may give outcomes away."""
    priced = old.objective.columns if has_payoffs(old.objective) else []
    safe = {*priced, *map(str, seen)} - {*map(str, old.known_after)} | {*map(str, late)}
    for name in objective.columns if has_payoffs(objective) else []:
        if name not in safe:
            raise InputError(
                f"The policy has never decided by {name!r}, so that column must be checked on "
                "rows. Pass the search's `out_of_fold_` table as `out_of_fold`."
            )
