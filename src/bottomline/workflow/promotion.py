"""Listing a project's policies and changing the live one, with what to tell the user."""

from collections.abc import Iterator

from bottomline.deploy.registry import Registry, Version
from bottomline.deploy.tracking import Tracker
from bottomline.errors import InputError
from bottomline.report.fairness_wording import ratio
from bottomline.report.numbers import money, number
from bottomline.report.promotion import change_sentences
from bottomline.workflow import provenance
from bottomline.workflow.parameters import Parameters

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
    least = parameters.fairness.min_impact_ratio if min_impact_ratio is None else min_impact_ratio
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
        registry.open_policy(version.policy_folder)  # One that cannot be opened never goes live.
        for reason in registry.promote(version.name, force=force, min_impact_ratio=least):
            yield f"Overridden by --force: {reason}"
        yield f"The policy {version.name} is now live" + (
            f", in place of {live.name}. To undo this, run `bottomline rollback`." if live else "."
        )
    mirror(parameters, registry)


def rollback(parameters: Parameters, registry: Registry) -> Iterator[str]:
    """Undo the latest promotion, and say what that changes."""
    live = registry.live()
    version = registry.rollback()
    yield from _changes(live, version)
    yield f"The policy {version.name} is live again, in place of {live and live.name}."
    mirror(parameters, registry)


def adoptable(parameters: Parameters, registry: Registry) -> Version:
    """Return the newest candidate that passes the check and has the project's current payoffs.

    One that also has the project's constraints comes first.
    """
    asked = parameters.fairness.min_impact_ratio, registry.minimum_for_adoption()
    newest, least = registry.version(), max(filter(None, asked), default=None)
    passing = [
        one
        for one in reversed(registry.versions())
        if not one.refusals(None, least) and not _differs(one, parameters, payoffs_only=True)
    ]
    if passing:
        return next((one for one in passing if not _differs(one, parameters)), passing[0])
    reasons = newest.refusals(None, least) or [_differs(newest, parameters, payoffs_only=True)]
    raise InputError(
        "No policy is live, and no candidate passes the promotion check with the project's "
        f"current payoffs. The newest is {newest.name}. {' '.join(reasons)} To use it anyway, run "
        f"`bottomline promote{' --force' * bool(newest.refusals(None, least))}`."
    )


def waiting(parameters: Parameters, registry: Registry, live: Version) -> dict[str, object] | None:
    """Name the newest candidate, if it is newer than the live policy and has never been live."""
    newest = registry.version()
    if newest.name <= live.name or any(one["live"] == newest.name for one in registry.log()):
        return None
    differs = bool(provenance.changed_terms(live.run, newest.run))
    return {
        "policy": newest.name,
        "passes": not newest.refusals(live.name, parameters.fairness.min_impact_ratio),
        "has_other_terms": differs,
    }


def tracker_for(parameters: Parameters, registry: Registry) -> Tracker | None:
    """Return what logs to MLflow, if the parameters name a store."""
    mlflow = parameters.mlflow
    if not mlflow.uri:
        return None
    model = mlflow.model or "-".join(filter(None, [mlflow.experiment, registry.name]))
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


def _differs(version: Version, parameters: Parameters, *, payoffs_only: bool = False) -> str:
    """Say how a version's terms differ from the project's, or nothing if they do not."""
    for one in provenance.changed_terms(version.run, provenance.planned_run(parameters)):
        if not (payoffs_only and one["key"].startswith("search.")):
            return f"It has {one['live']!r} for `{one['key']}`, and not {one['candidate']!r}."
    return ""
