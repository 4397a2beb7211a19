"""Listing a project's policies and changing the live one, with what to tell the user."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

from bottomline.deploy.registry import Registry, Version
from bottomline.deploy.tracking import Tracker
from bottomline.errors import InputError, listing
from bottomline.pipelines.parameters import Parameters
from bottomline.report.fairness_wording import ratio
from bottomline.report.numbers import money, number
from bottomline.report.promotion import change_sentences
from bottomline.workflow import provenance

# Besides the payoffs and the constraints, scoring adopts no candidate that differs in these.
BINDING = {"search.monotone", "data.target", "data.positive", "data.ignore", "data.filter"}
ACTIONS = {
    "promote": "promoted",
    "adopt": "adopted by scoring",
    "rollback": "restored by a rollback",
    "import": "taken over from the `released` folder",
}


def list_policies(parameters: Parameters, registry: Registry) -> Iterator[str]:
    """Yield a table of the versions, and then the log of changes."""
    registry.version()  # Says so if there is none.
    table = [("Policy", "Gain on its test rows", "95% interval", "State")]
    for version in registry.versions():
        check = version.checks[0]
        gain = f"(score {number(check.score)})"
        if check.gain is not None:
            gain = money(check.gain, check.currency)
        interval = " to ".join(money(one, check.currency) for one in check.gain_interval or [])
        table.append((version.name, gain, interval, _state(parameters, registry, version)))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for name, gain, interval, state in table:
        yield f"{name:<{widths[0]}}  {gain:>{widths[1]}}  {interval:>{widths[2]}}  {state}"
    yield "" if registry.log() else "\nNo policy is live yet."
    for change in registry.log():
        forced = " with --force" * bool(change["overridden"])
        yield f"{change['time']}  {change['live']} was {ACTIONS[change['action']]}{forced}."


def promote(
    parameters: Parameters,
    registry: Registry,
    name: str | None,
    *,
    force: bool,
    min_impact_ratio: float | None = None,
) -> Iterator[str]:
    """Make a version live, by default the newest, and say what that changes."""
    least = parameters.fairness.min_impact_ratio if name else _minimum(parameters, registry)
    least = min_impact_ratio or least
    version, live = registry.version(name), registry.live()
    if live and live.name == version.name:
        yield f"The policy {version.name} is already live."
    else:
        if live:
            yield from next((one.comparison for one in version.checks if one.live == live.name), [])
            if least and (own := live.checks[0].impact_ratio) is not None and own < least:
                yield (
                    f"The live policy's own lowest impact ratio was {ratio(own)}, which is below "
                    f"the minimum of {least:g}. A fairer policy may have to earn less."
                )
        yield from _changes(live, version)
        objections = _forbidden(parameters, registry, version)
        if name is None and (doubt := _needs_naming(parameters, registry, version)):
            objections.append(doubt + " To promote such a policy, give its name." * (not force))
        for reason in registry.promote(
            version.name,
            objections=objections,
            force=force,
            min_impact_ratio=least,
        ):
            yield f"Overridden by --force: {reason}"
        yield f"The policy {version.name} is now live" + (
            f", in place of {live.name}. To undo this, run `bottomline rollback`." if live else "."
        )
    mirror(parameters, registry)


def rollback(parameters: Parameters, registry: Registry) -> Iterator[str]:
    """Undo the latest promotion, and say what that changes."""
    live, earlier = registry.live(), registry.previous()
    if parameters.data.protected and (reasons := _forbidden(parameters, registry, earlier)):
        raise InputError(f"The policy {earlier.name} cannot be live again. {reasons[0]}")
    version = registry.rollback()
    yield from _changes(live, version)
    yield f"The policy {version.name} is live again, in place of {live and live.name}."
    mirror(parameters, registry)


def adoptable(parameters: Parameters, registry: Registry) -> Version:
    """Return the newest candidate that passes the check with the project's payoffs and constraints.

    One that has all of the project's settings comes first.
    """
    newest, least = registry.version(), _minimum(parameters, registry)
    planned = provenance.planned_run(parameters)

    def refusals(version: Version) -> list[str]:
        changes = provenance.changed_terms(version.run, planned) or [
            one for one in provenance.changed_settings(version, parameters) if one["key"] in BINDING
        ]
        found = version.refusals(None, least) or [*map(_difference, changes[:1])]
        return found or _forbidden(parameters, registry, version)

    versions = registry.versions()[::-1]
    versions.sort(key=lambda one: bool(provenance.changed_settings(one, parameters)))
    if version := next((one for one in versions if not refusals(one)), None):
        return version
    command = "--force" if newest.refusals(None, least) else newest.name
    raise InputError(
        "No policy is live, and no candidate passes the promotion check with the project's "
        f"current payoffs and constraints. The newest is {newest.name}. "
        f"{' '.join(refusals(newest))} To use it anyway, run `bottomline promote {command}`."
    )


def warn_of_other_terms(parameters: Parameters, live: Version) -> None:
    """Say if the project's payoffs or constraints differ. Only a promotion changes those in use."""
    if changes := provenance.changed_terms(live.run, provenance.planned_run(parameters)):
        warnings.warn(
            f"The policy keeps its own payoffs and constraints. {_difference(changes[0])} If the "
            "policy is right, correct the parameters. Otherwise run the repricing pipeline and "
            "`bottomline promote`.",
            stacklevel=1,
        )


def waiting(parameters: Parameters, registry: Registry, live: Version) -> dict[str, object] | None:
    """Name the newest candidate, if it is newer than the live policy and has never been live."""
    newest = registry.version()
    if newest.name <= live.name or any(one["live"] == newest.name for one in registry.log()):
        return None
    return {
        "policy": newest.name,
        "passes": not newest.refusals(live.name, _minimum(parameters, registry)),
        "has_other_terms": bool(provenance.changed_terms(live.run, newest.run)),
    }


def tracker_for(parameters: Parameters, registry: Registry) -> Tracker | None:
    """Return what logs to MLflow, if the parameters name a store."""
    mlflow = parameters.mlflow
    if not mlflow.uri:
        return None
    # An experiment's name may be a path, and a model's may not.
    parts = [*re.split("[/:]", mlflow.experiment), registry.name]
    model = mlflow.model or "-".join(filter(None, parts))
    return Tracker(mlflow.uri, mlflow.experiment, model, registry)


def mirror(parameters: Parameters, registry: Registry) -> None:
    """Point MLflow's alias at the live policy, if the parameters name a store."""
    if tracker := tracker_for(parameters, registry):
        tracker.mirror_live()


def _state(parameters: Parameters, registry: Registry, version: Version) -> str:
    promoted = registry.promoted()
    if version.name in promoted[-1:]:
        return "live"
    if version.name in promoted:
        return "was live"
    if any(change["live"] == version.name for change in registry.log()):
        return "rolled back"
    if refusals := version.refusals(
        promoted[-1] if promoted else None, parameters.fairness.min_impact_ratio
    ):
        return f"fails the check: {refusals[0].partition('. ')[0].removesuffix('.')}"
    return "passes the check"


def _changes(live: Version | None, version: Version) -> Iterator[str]:
    if live and (changes := provenance.changed_terms(live.run, version.run)):
        yield "The payoffs or the constraints differ from those of the policy that was live:"
        yield from (f"  {sentence}" for sentence in change_sentences(changes))


def _minimum(parameters: Parameters, registry: Registry) -> float | None:
    """Return the impact ratio that a candidate needs, if nobody names it."""
    asked = parameters.fairness.min_impact_ratio, registry.minimum_asked()
    return max(filter(None, asked), default=None)


def _forbidden(parameters: Parameters, registry: Registry, version: Version) -> list[str]:
    """Say if a version reads a protected column. Raise ``InputError`` if it cannot be opened."""
    read = provenance.protected_reads(registry.open_policy(version.policy_folder), parameters.data)
    return [f"It decides by {listing(read)}, which `data.protected` now lists."] * bool(read)


def _needs_naming(parameters: Parameters, registry: Registry, version: Version) -> str | None:
    """Say why a version may be an experiment, or may have been turned down."""
    live = registry.live()
    for other in registry.withdrawn():
        if other.name == version.name:
            return "It was live before, and was taken out of use."
        if _are_alike(other, version) and not (live and _are_alike(other, live)):
            return f"It has the rows and the settings of {other.name}, which was taken out of use."
    changes = provenance.changed_settings(version, parameters)
    return f"The project's files do not describe it. {_difference(changes[0])}" if changes else None


def _are_alike(one: Version, other: Version) -> bool:
    first, second = (
        run and (run.rows, run.configuration, run.objective_code) for run in (one.run, other.run)
    )
    return first == second and one.checks[0].settings == other.checks[0].settings


def _difference(change: dict[str, Any]) -> str:
    then, now = (
        "no value" if change[key] is None else repr(change[key]) for key in ("live", "candidate")
    )
    return f"It has {then} for `{change['key']}`, where the project has {now}."
