"""Listing a project's policies and changing the live one, with what to tell the user."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bottomline.deploy.provenance import ProjectSettings, changed_terms
from bottomline.deploy.registry import Registry, Version
from bottomline.deploy.shadow_evidence import ShadowEvidence
from bottomline.errors import InputError, listing
from bottomline.report.monitoring_comparisons import challenger_sentences
from bottomline.report.numbers import money, number, ratio
from bottomline.report.sections.promotion import change_sentences

# Besides the payoffs and the constraints, scoring adopts no candidate that differs in these.
BINDING = {"search.monotone", "data.target", "data.positive", "data.ignore", "data.filter"}
ACTIONS = {
    "promote": "promoted",
    "adopt": "adopted by scoring",
    "rollback": "restored by a rollback",
    "import": "taken over from the `released` folder",
}


@dataclass(frozen=True)
class Promoter:
    """Says which of a registry's policies may be live under a project's settings."""

    registry: Registry
    settings: ProjectSettings

    def list_policies(self) -> Iterator[str]:
        """Yield a table of the versions, and then the log of changes."""
        self.registry.version()  # Says so if there is none.
        numbers, log = self.registry.numbers(), self.registry.log()
        table = [("Policy", "Stored as", "Gain on its test rows", "95% interval", "State")]
        for one in self.registry.versions():
            table.append((str(numbers[one.name]), one.name, *_gain(one), self._state(one)))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for *cells, state in table:
            yield "  ".join([*map(str.rjust, cells, widths), state])
        yield "" if log else "\nNo policy is live yet."
        for change in log:
            action = ACTIONS[change["action"]] + " with --force" * bool(change["overridden"])
            yield f"{change['time']}  Policy {numbers[change['live']]} was {action}."

    def promote(
        self, name: str | None = None, *, force: bool = False, min_impact_ratio: float | None = None
    ) -> Iterator[str]:
        """Make a version live, by default the newest, and say what that changes."""
        registry = self.registry
        version, live = registry.version(name), registry.live()
        if version == live:
            yield f"Policy {self._number(version)} is already live."
            return
        least = min_impact_ratio or (self.settings.min_impact_ratio if name else self._minimum())
        if live:
            yield from self._comparison(live, version, least)
            yield from _changes(live, version)
        objections = self._forbidden(version)
        if name is None and (doubt := self._doubt(version)):
            objections.append(doubt + " To promote such a policy, give its number." * (not force))
        for reason in registry.promote(
            version.name, objections=objections, force=force, min_impact_ratio=least
        ):
            yield f"Overridden by --force: {reason}"
        if live:
            yield (
                f"Policy {self._number(version)} is now live, in place of policy "
                f"{self._number(live)}. To undo this, run `{self._command('rollback')}`."
            )
        else:
            yield f"Policy {self._number(version)} is now live."

    def rollback(self) -> Iterator[str]:
        """Undo the latest promotion, and say what that changes."""
        live, earlier = self.registry.live(), self.registry.previous()
        assert live is not None
        if self.settings.protected and (reasons := self._forbidden(earlier)):
            raise InputError(f"Policy {self._number(earlier)} cannot be live again. {reasons[0]}")
        version = self.registry.rollback()
        yield from _changes(live, version)
        yield (
            f"Policy {self._number(version)} is live again, in place of policy "
            f"{self._number(live)}."
        )

    def advice(self, version: Version) -> str | None:
        """Say how to make a run's candidate live, or why not to, if it has passed its check."""
        least = self.settings.min_impact_ratio
        if version == self.registry.live() or self.registry.refusals(version, least):
            return None
        if changes := self.settings.changed_settings(version):
            return (
                f"It is only a what-if. {changes[0].sentence()} To use it, first change the "
                "project's files."
            )
        objections = self.registry.refusals(version, self._minimum())
        usual = f"To make it live, run `{self._command('promote')}`."
        return " ".join(objections) or self._doubt(version) or usual

    def adoptable(self) -> Version:
        """Return the newest candidate that passes the check with the project's terms.

        One that has all of the project's settings comes first.
        """
        newest, versions = self.registry.version(), self.registry.versions()[::-1]
        versions.sort(key=lambda one: bool(self.settings.changed_settings(one)))
        if version := next((one for one in versions if not self._not_adoptable(one)), None):
            return version
        fails = self.registry.refusals(newest, self._minimum())
        command = self._command(f"promote {'--force' if fails else self._number(newest)}")
        raise InputError(
            "No policy is live, and no candidate passes the promotion check with the project's "
            f"current payoffs and constraints. The newest is policy {self._number(newest)}. "
            f"{' '.join(self._not_adoptable(newest))} To use it anyway, run `{command}`."
        )

    def waiting(self, live: Version) -> dict[str, Any] | None:
        """Describe the newest candidate, if it is newer than ``live`` and has never been live."""
        newest = self.registry.version()
        if newest.name <= live.name or self._has_been_live(newest):
            return None
        check = newest.check_against(live.name)  # There is none while ``live`` is being adopted.
        is_compared = bool(check) or ShadowEvidence.read(newest.folder, live.name).is_gain
        return {
            "policy": newest.name,
            "passes": is_compared and not self.registry.refusals(newest, self._minimum()),
            "has_other_terms": bool(changed_terms(live.run, newest.run)),
            "command": self._command(f"promote {self._number(newest)}"),
        }

    def _state(self, version: Version) -> str:
        promoted = self.registry.promoted()
        if version.name in promoted[-1:]:
            return "live"
        if version.name in promoted:
            return "was live"
        if self._has_been_live(version):
            return "rolled back"
        if refusals := self.registry.refusals(version, self.settings.min_impact_ratio):
            return f"fails the check: {refusals[0].partition('. ')[0].removesuffix('.')}"
        return "passes the check"

    def _comparison(self, live: Version, version: Version, least: float | None) -> Iterator[str]:
        if check := version.check_against(live.name):
            for sentence in check.comparison:  # An earlier release's has the stored name.
                yield sentence.replace(live.name, str(self._number(live)))
        shadow = ShadowEvidence.read(version.folder, live.name)
        yield from shadow.comparison
        if shadow.is_gain and not (check and shadow.applied_to(check.refusals) == check.refusals):
            yield "The check uses this gain in shadow, in place of the comparison on test rows."
        elif shadow.verdict:
            yield "The check uses both this result in shadow and the policy's test rows."
        elif shadow.comparison:
            yield "That is not clear, so the check uses only the policy's test rows."
        if least and (own := live.checks[0].impact_ratio) is not None and own < least:
            yield (
                f"The live policy's own lowest impact ratio was {ratio(own)}, which is below "
                f"the minimum of {least:g}. A fairer policy may have to earn less."
            )

    def _not_adoptable(self, version: Version) -> list[str]:
        changes = self.settings.changed_terms(version.run) or [
            one for one in self.settings.changed_settings(version) if one.key in BINDING
        ]
        return (
            self.registry.refusals(version, self._minimum())
            or [one.sentence() for one in changes[:1]]
            or self._forbidden(version)
        )

    def _forbidden(self, version: Version) -> list[str]:
        """Say if a version reads a protected column. Raise ``InputError`` if it cannot open."""
        read = self.settings.protected_reads(self.registry.open_policy(version.policy_folder))
        return [f"It decides by {listing(read)}, which `data.protected` now lists."] * bool(read)

    def _doubt(self, version: Version) -> str | None:
        """Say why a version may be a what-if, or may have been turned down."""
        live = self.registry.live()
        for other in self.registry.withdrawn():
            if other == version:
                return "It was live before, and was taken out of use."
            if _are_alike(other, version) and not (live and _are_alike(other, live)):
                return (
                    f"It has the rows and the settings of policy {self._number(other)}, which was "
                    "taken out of use."
                )
        if changes := self.settings.changed_settings(version):
            return f"The project's files do not describe it. {changes[0].sentence()}"
        return None

    def _minimum(self) -> float | None:
        """Return the impact ratio that a candidate needs, if nobody names it."""
        asked = self.settings.min_impact_ratio, self.registry.minimum_asked()
        return max(filter(None, asked), default=None)

    def _has_been_live(self, version: Version) -> bool:
        return any(change["live"] == version.name for change in self.registry.log())

    def _number(self, version: Version) -> int:
        return self.registry.number(version.name)

    def _command(self, arguments: str) -> str:
        return f"bottomline {arguments}{self.registry.env_option}"


def store_evidence(registry: Registry, summary: dict[str, Any]) -> None:
    """Keep with each challenger what monitoring found. Finding nothing replaces no evidence."""
    compared = [one for one in summary.get("challengers", []) if one["rows"]]
    folders = {one.name: one.folder for one in registry.versions()} if compared else {}
    for found in (one for one in compared if one["policy"] in folders):
        evidence = ShadowEvidence(found["verdict"], [*challenger_sentences(summary, found)])
        evidence.write(folders[found["policy"]], found["live"])


def _gain(version: Version) -> tuple[str, str]:
    """Return the gain on a version's test rows, or else its score, and the interval."""
    check = version.checks[0]
    interval = " to ".join(money(one, check.currency) for one in check.gain_interval or [])
    if check.gain is None:
        return f"(score {number(check.score)})", interval
    return money(check.gain, check.currency), interval


def _changes(live: Version, version: Version) -> Iterator[str]:
    if changes := changed_terms(live.run, version.run):
        yield "The payoffs, constraints or rules differ from those of the policy that was live:"
        yield from (f"  {line}" for line in change_sentences([one.figures() for one in changes]))


def _are_alike(one: Version, other: Version) -> bool:
    first, second = (
        run and (run.rows, run.configuration, run.objective_code) for run in (one.run, other.run)
    )
    return first == second and one.checks[0].settings == other.checks[0].settings
