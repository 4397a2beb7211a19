"""How a stored policy differs from what a project's settings would make now."""

import json
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bottomline.data.frames import Name
from bottomline.data.spelling import name_key
from bottomline.deploy.registry import Version
from bottomline.errors import InputError
from bottomline.policy.metadata import RunRecord
from bottomline.policy.policy import Policy, reader_of

CODE = "the digest of the objective's module"
RULE, ORDER = "search.rules.", "the order of search.rules"
NOT_OF_THE_RESULT = {"search.n_jobs", "search.scheduler", "data.encoding", "model.trust"}
REPRICE = "Pass the `--params` that made them, or run the repricing pipeline."
RETRAIN = "Undo that change, or make a new policy with `kedro run` and promote it."


class Change(NamedTuple):
    """A setting whose value differs, by its full key."""

    key: str
    before: Any
    after: Any

    def figures(self) -> dict[str, Any]:
        """Return it as a summary holds a change from the live policy to a candidate."""
        return {"key": self.key, "live": self.before, "candidate": self.after}

    def sentence(self) -> str:
        """Say how a policy, which has the value ``before``, differs from the project."""
        then, now = ("no value" if one is None else repr(one) for one in (self.before, self.after))
        return f"It has {then} for `{self.key}`, where the project has {now}."

    def error(self, fix: str) -> InputError:
        """Return the error for building on results that were made ``before`` the change."""
        return InputError(
            f"`{self.key}` is {self.after!r}, but the stored results were made with "
            f"{self.before!r}. {fix}"
        )


@dataclass(frozen=True)
class ProjectSettings:
    """What a project asks for now.

    ``planned`` is the record that a run would make, without its rows and its search. ``of_check``
    has the settings that shape a candidate or its check and that no policy records, by full key.
    """

    planned: RunRecord
    of_check: dict[str, Any] = field(default_factory=dict)
    protected: Collection[Name] = ()
    min_impact_ratio: float | None = None

    def changed_terms(self, record: RunRecord | None) -> list[Change]:
        """Return how the objective, the constraints and the rule differ from a run's."""
        return changed_terms(record, self.planned)

    def changed_settings(self, version: Version) -> list[Change]:
        """Return each setting that differs from those that a version was made and checked with."""
        if (record := version.run) is None:
            return []
        sections = record.configuration | {"split": record.rows.get("split", {})}
        made_with = _by_key(sections) | (version.checks[0].settings or {})
        if "model" not in sections:
            made_with |= {"model.score": None, "model.path": None}
        now = _by_key(self.planned.configuration) | as_stored(self.of_check)
        return self.changed_terms(record) + [
            Change(key, then, now[key])
            for key, then in made_with.items()
            if key in now.keys() - NOT_OF_THE_RESULT and now[key] != then and (now[key] or then)
        ]

    def protected_reads(self, policy: Policy) -> list[Name]:
        """Return the columns that a policy decides by, although the project now protects them."""
        protected = {*map(name_key, self.protected)}
        # If it was protected then, only a business rule reads it, and that was confirmed.
        protected -= {*map(name_key, policy.problem.protected)}
        read = reader_of(policy).columns(policy.schema.filter)
        return [name for name in read if name_key(name) in protected]

    def require_same_terms(self, policy: Policy) -> None:
        """Stop if a policy was made for another objective, other constraints or another rule."""
        for change in self.changed_terms(run_of(policy)):
            raise self._module_changed(REPRICE) if change.key == CODE else change.error(REPRICE)

    def require_same_class(self, policy: Policy) -> None:
        """Stop if a policy's objective is a class of the user's that is no longer as it was."""
        if not policy.metadata.borrows_objective:
            return
        record = run_of(policy)
        then, now = _objective_type(record), _objective_type(self.planned)
        if then != now:
            raise Change("objective.type", then, now).error(RETRAIN)
        if record.objective_code != self.planned.objective_code:
            raise self._module_changed(RETRAIN)

    def _module_changed(self, fix: str) -> InputError:
        name = _objective_type(self.planned)
        return InputError(f"The module of {name} has changed since the policy was made. {fix}")


def run_of(policy: Policy) -> RunRecord:
    """Return what the run that made a policy noted of its rows, parameters and search."""
    if policy.metadata.run is None:
        raise InputError(
            "This policy was not made by a run, so it cannot be checked against the parameters. "
            + rerun_from("search")
        )
    return policy.metadata.run


def changed_terms(before: RunRecord | None, after: RunRecord | None) -> list[Change]:
    """Return each parameter of the objective, the constraints or the rules that differs."""
    if not (before and after):
        return []
    terms = _terms(before), _terms(after)
    orders = (
        [key for key in one if key.startswith(RULE) and key in other]
        for one, other in (terms, terms[::-1])
    )
    moved = Change(ORDER, *([key.removeprefix(RULE) for key in one] for one in orders))
    return changes_between(*terms) + [moved] * (moved.before != moved.after)


def changes_between(before: dict[str, Any], after: dict[str, Any]) -> list[Change]:
    """Return the keys whose values differ. One that is missing has the value None."""
    found = (Change(key, before.get(key), after.get(key)) for key in before | after)
    return [one for one in found if one.before != one.after]


def computed_columns(policy: Policy, digest: str | None) -> list[str]:
    """Return the policy's columns that feature nodes made, unless those nodes have changed."""
    if not (features := policy.metadata.run and policy.metadata.run.rows.get("features")):
        return []
    # Earlier releases stored only the digest's first part, which leaves out the nodes' helpers.
    if not (digest or "").startswith(features["digest"]):
        raise InputError(
            "The feature nodes or their parameters have changed since the policy was made. "
            + RETRAIN
        )
    return [*features["columns"]]


def rerun_from(pipeline: str) -> str:
    """Tell the user to run a pipeline again, and those after it."""
    return f"Run again from the {pipeline} pipeline on, or run all of them with `kedro run`."


def as_stored(values: dict[str, Any]) -> dict[str, Any]:
    """Return the values as they come back from a JSON file."""
    return dict(json.loads(json.dumps(values)))


def _objective_type(record: RunRecord) -> str:
    return str(record.configuration["objective"]["type"])


def _terms(record: RunRecord) -> dict[str, Any]:
    """Return the parameters that say what a decision is worth and what is allowed, by full key."""
    made_with = as_stored(record.configuration)
    rule = {key: made_with["search"][key] for key in ("decision", "limits")}
    nested = {"data": {"known_after": made_with["data"]["known_after"]}}
    rule["rules"] = {
        one["name"]: ", ".join(f"{key}: {value}" for key, value in one.items() if key != "name")
        for one in made_with["search"].get("rules", ())
    }
    nested |= {"objective": made_with["objective"], "search": rule}
    return dict(_flattened(nested)) | {CODE: record.objective_code and record.objective_code[:12]}


def _by_key(sections: dict[str, Any]) -> dict[str, Any]:
    return dict(_flattened(as_stored(sections), depth=1))


def _flattened(
    nested: dict[str, Any], prefix: str = "", depth: float = math.inf
) -> Iterator[tuple[str, Any]]:
    for key, value in nested.items():
        if isinstance(value, dict) and depth:
            yield from _flattened(value, f"{prefix}{key}.", depth - 1)
        else:
            yield prefix + key, value
