"""The registry: every version of a policy, which of them is live, and how that came to be.

A version is a folder that is never rewritten. ``log.json`` lists each change of the live version,
and its last entry says which one is live, so replacing that one file both makes and logs a change.
Files know a version by its stored name, which is a time, and people by its number in
``numbers.json``. The keys here are a file format.
"""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

import pandas as pd

from bottomline.data.files import DRAFT
from bottomline.data.locations import Location
from bottomline.deploy.shadow_evidence import ShadowEvidence
from bottomline.errors import InputError, hint
from bottomline.policy.folder import DESCRIPTION, install_policy
from bottomline.policy.metadata import RunRecord
from bottomline.policy.policy import Policy
from bottomline.policy.storage import RUN
from bottomline.report.sections import fairness
from bottomline.report.summary import headline_gain

FORMAT_VERSION = 1
LOG, NUMBERS, ASKED = "log.json", "numbers.json", "adoption.json"
RUN_NAME = "%Y-%m-%dT%H.%M.%S.%fZ"


def run_name() -> str:
    """Return the name for a run that starts now, which is the time in UTC."""
    return datetime.now(UTC).strftime(RUN_NAME)


class Check(NamedTuple):
    """What a run found of a candidate, while the version ``live`` was live.

    ``refusals`` are the reasons not to promote it, and ``comparison`` says how it did against the
    live one. ``refit`` identifies the models of a policy that was refitted on all rows, and
    ``settings`` are the parameters that shaped the check, by their full keys.
    """

    live: str | None
    refusals: list[str]
    comparison: list[str]
    gain: float | None
    gain_interval: list[float] | None
    score: float | None
    currency: str | None
    refit: str | None
    impact_ratio: float | None = None
    settings: dict[str, Any] | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the check as it is stored."""
        return {"format_version": FORMAT_VERSION} | self._asdict()

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        """Undo ``to_dict``."""
        values: dict[str, Any] = cls._field_defaults | saved
        return cls(*(values[key] for key in cls._fields))


class EarlierResults(NamedTuple):
    """Where a project that has no registry yet keeps what it knows of its released policy."""

    history: Location
    train_rows: Location
    split_record: Location


@dataclass(frozen=True)
class Version:
    """One stored policy."""

    folder: Location

    @property
    def name(self) -> str:
        """The name of the run that made it."""
        return self.folder.name

    @property
    def policy_folder(self) -> Location:
        """The folder that ``load_policy`` opens."""
        return self.folder / "policy"

    @property
    def train_rows(self) -> Location:
        """The rows that a policy of format 1 was trained on, as it cannot recognize them itself."""
        return self.folder / "train_rows.parquet"

    @property
    def history(self) -> Location:
        """What the history has of the training table, if the policy reads one."""
        return self.folder / "history.parquet"

    @property
    def model_card(self) -> Location:
        """The page that describes it to reviewers."""
        return self.folder / "model_card.html"

    @property
    def is_complete(self) -> bool:
        """Whether it was stored to the end. The policy's description comes last."""
        return (self.policy_folder / DESCRIPTION).exists()

    @cached_property
    def run(self) -> RunRecord | None:
        """The rows and the parameters that it was made with."""
        return run_in(self.policy_folder)

    @cached_property
    def checks(self) -> list[Check]:
        """The result of each run that evaluated it, the latest first."""
        files = (one for one in self.folder.children() if one.name.startswith("check-"))
        return [Check.from_dict(_current(file)) for file in files][::-1]

    def check_against(self, live: str | None) -> Check | None:
        """Return the latest check that was made while the version ``live`` was live."""
        return next((one for one in self.checks if one.live == live), None)


@dataclass(frozen=True)
class Registry:
    """The versions in a folder. ``released`` is another folder, which gets a copy of the live one.

    ``open_policy`` loads a policy's folder, and ``name`` is that of the environment.
    """

    folder: Location
    open_policy: Callable[[Location], Policy]
    released: Location | None = None
    name: str | None = None

    def versions(self) -> list[Version]:
        """Return the versions, the oldest first."""
        folders = (one for one in (self.folder / "versions").children())
        return [version for version in map(Version, folders) if version.is_complete]

    def version(self, name: str | None = None) -> Version:
        """Return the version of this number or stored name, or else the newest."""
        if not (versions := {one.name: one for one in self.versions()}):
            raise InputError(f"There is no policy yet. Make one with `kedro run{self.env_option}`.")
        if name is None:
            return [*versions.values()][-1]
        numbers = self.numbers()
        name = {str(number): stored for stored, number in numbers.items()}.get(name, name)
        if name in versions:
            return versions[name]
        if name in numbers:
            raise InputError(
                f"Policy {numbers[name]} has been pruned or removed, or its run has not stored it. "
                "Name another one."
            )
        listed = f"`bottomline policies{self.env_option}` lists them."
        advice = listed if name.isdigit() else hint(name, reversed(versions))
        raise InputError(f"There is no policy {name!r}. {advice}")

    @property
    def env_option(self) -> str:
        """What a command needs to reach this registry, as each environment has its own numbers."""
        return "" if self.name in (None, "base") else f" --env {self.name}"

    def numbers(self) -> dict[str, int]:
        """Return the number of every policy that there has been, by its stored name.

        Policies that an earlier release stored follow the others, the oldest first.
        """
        # A policy is numbered before it is stored, so NUMBERS is read last to have all of these.
        folders, log = (self.folder / "versions").children(), self.log()
        numbers = self._stored_numbers()
        others = {
            one.name for one in folders if one.name not in numbers and Version(one).is_complete
        }
        others |= {change["live"] for change in log} - numbers.keys()
        return numbers | {name: at for at, name in enumerate(sorted(others), len(numbers) + 1)}

    def numbers_of(self, names: Iterable[str | None]) -> dict[str, int]:
        """Return the numbers of those of these policies that have one."""
        wanted = set(names)
        return {name: number for name, number in self.numbers().items() if name in wanted}

    def number(self, name: str) -> int:
        """Return the number of one of the registry's policies."""
        return self.numbers()[name]

    def reserve(self, name: str) -> int:
        """Give a policy the next number unless it has one, so that its report can show that."""
        with self.folder.lock():
            return self._store_numbers(name)[name]

    def log(self) -> list[dict[str, Any]]:
        """Return each change of the live version, the oldest first."""
        file = self.folder / LOG
        return _current(file)["changes"] if file.exists() else []

    def promoted(self) -> list[str]:
        """Return the versions that went live and were not rolled back. The last one is live."""
        names: list[str] = []
        for change in self.log():
            names = names[:-1] if change["action"] == "rollback" else [*names, change["live"]]
        return names

    def live(self) -> Version | None:
        """Return the version that scoring uses."""
        return self._named(name) if (name := self._live_name()) else None

    def add(
        self,
        policy: Policy,
        check: Check,
        card: Callable[[bytes], str],
        history: pd.DataFrame | None = None,
    ) -> Version:
        """Store a candidate. One that is there already only gets the new check and model card.

        ``card`` writes that page, given the stored policy's description.
        """
        assert policy.metadata.name is not None
        version = self._named(policy.metadata.name)
        with TemporaryDirectory() as scratch, self.folder.lock():
            if version.is_complete and version.checks[0].refit != check.refit:
                raise InputError(
                    f"Policy {self.number(version.name)} was stored with another `split.refit`, "
                    "and a stored policy never changes. Make a new one with `kedro run`."
                )
            self._store_numbers(version.name)
            (version.folder / f"check-{run_name()}.json").write_json(check.to_dict())
            saved = version.policy_folder if version.is_complete else Location.local(scratch)
            if not version.is_complete:
                if history is not None:
                    with version.history.replacing() as draft:
                        history.to_parquet(draft, index=False)
                policy.save(scratch)
            with version.model_card.replacing() as draft:
                draft.write_bytes(card((saved / DESCRIPTION).read_bytes()).encode())
            if not version.is_complete:
                install_policy(saved, version.policy_folder)
        return self._named(version.name)

    def refusals(self, version: Version, min_impact_ratio: float | None = None) -> list[str]:
        """Return the reasons not to let a version replace the live one."""
        shadow = ShadowEvidence.read(version.folder, live := self._live_name())
        if check := version.check_against(live) or (version.checks[0] if shadow.is_gain else None):
            too_low = fairness.refusal(check.impact_ratio, min_impact_ratio)
            return shadow.applied_to(check.refusals) + too_low
        if live is None:
            return ["It was compared with a policy that is not live. Test it with `kedro run`."]
        return shadow.applied_to([]) or [
            f"It cannot be compared with the live policy {self.number(live)}, which went live "
            "after it was tested. Test it again with `kedro run`."
        ]

    def promote(
        self,
        name: str,
        *,
        objections: Sequence[str] = (),
        force: bool = False,
        min_impact_ratio: float | None = None,
    ) -> list[str]:
        """Make a version live, if it passes the check. Return the refusals that were overridden.

        ``objections`` are the project's own reasons to refuse.
        """
        with self._changing() as live:
            version = self.version(name)
            if version.name == live:
                return []
            failed = self.refusals(version, min_impact_ratio)
            if (refusals := [*failed, *objections]) and not force:
                if failed != self.refusals(version):
                    asked = {"min_impact_ratio": min_impact_ratio, "live": live}
                    (self.folder / ASKED).write_json({"format_version": FORMAT_VERSION} | asked)
                lines = [f"Policy {self.number(version.name)} is not promoted.", *refusals]
                raise InputError("\n  ".join(lines) + "\nTo promote it anyway, add --force.")
            self._record("promote", version, live, refusals)
            return refusals

    def minimum_asked(self) -> float | None:
        """Return the impact ratio for which a promotion was refused, while this policy was live."""
        asked = _current(self.folder / ASKED) if (self.folder / ASKED).exists() else {}
        return asked.get("min_impact_ratio") if asked.get("live") == self._live_name() else None

    def withdrawn(self) -> list[Version]:
        """Return the versions that were live, until somebody went back to an earlier one."""
        names: set[str] = set()
        for change in self.log():
            if change["action"] == "rollback" or change["live"] < (change["before"] or ""):
                names.add(change["before"])
            names.discard(change["live"])
        return [one for one in self.versions() if one.name in names]

    @contextmanager
    def adopting(self, name: str) -> Iterator[None]:
        """Make a version the first live one, and undo that if the block fails."""
        with self._changing() as live:
            if live is not None:
                raise InputError(
                    f"Policy {self.number(live)} went live during this run. Score again."
                )
            self._record("adopt", self.version(name), None)
            try:
                yield
            except BaseException:
                if self.released:
                    (self.released / DESCRIPTION).remove()
                (self.folder / LOG).remove()
                raise

    def rollback(self) -> Version:
        """Undo the latest promotion, and return the version that is live again."""
        with self._changing() as live:
            self._record("rollback", version := self.previous(), live)
            return version

    def previous(self) -> Version:
        """Return the version that a rollback gives."""
        if len(names := self.promoted()) < 2:
            raise InputError(
                "No earlier policy was live, so there is none to roll back to. Name another "
                "one with `bottomline promote`."
            )
        if not (version := self._named(names[-2])).is_complete:
            raise InputError(
                f"Policy {self.number(version.name)}, which was live before, has been pruned. "
                "Name another one with `bottomline promote`."
            )
        return version

    def prune(self, names: Collection[str], *, dry_run: bool) -> list[Location]:
        """Remove these versions unless they are protected, and any that were never completed."""
        with self.folder.lock():
            versions, kept = map(Version, (self.folder / "versions").children()), self.protected()
            old = [one for one in versions if one.name in names or not one.is_complete]
            old = [one for one in old if one.name not in kept]
            for version in () if dry_run else old:
                self._store_numbers()  # Those that follow from the folders would change.
                (version.policy_folder / DESCRIPTION).remove()  # It stops being listed.
                version.folder.remove()
        return [version.folder for version in old]

    def protected(self) -> set[str]:
        """Return the live version, the one that it replaced, and the one that a rollback gives."""
        replaced = [change["before"] for change in self.log()[-1:] if change["before"]]
        return {*self.promoted()[-2:], *replaced}

    def settle(self, earlier: EarlierResults | None = None) -> None:
        """Bring ``released`` and the registry into step, and store the policies' numbers.

        In a project that had no registry, the released policy becomes the live one. Otherwise the
        two differ only if a change was cut short, or if one of them was deleted.
        """
        if self.released and not _is_same_policy(self.released, self.live()):
            with self._changing() as name:
                copied = _name_in(self.released)
                if name is None and copied:
                    self._record("import", self._import(self.released, copied, earlier), None)
                elif name and name == copied and not self._named(name).is_complete:
                    self._import(self.released, name, earlier)
                elif name and self._named(name).is_complete:
                    with self._releasing(self._named(name)):
                        pass
        if self.numbers() != self._stored_numbers():
            with suppress(OSError), self.folder.lock():  # A read-only registry can still score.
                self._store_numbers()
        if (live := self.live()) and not live.is_complete:
            warnings.warn(
                f"The live policy's folder {live.folder} is missing. Restore it, or run "
                "`bottomline rollback` or `bottomline promote --force`.",
                stacklevel=1,
            )

    def _stored_numbers(self) -> dict[str, int]:
        file = self.folder / NUMBERS
        return _current(file)["numbers"] if file.exists() else {}

    def _store_numbers(self, new: str | None = None) -> dict[str, int]:
        """Store every policy's number, and the next for a ``new`` one. The caller has the lock."""
        numbers = self.numbers()
        if new is not None:
            numbers.setdefault(new, len(numbers) + 1)
        if numbers != self._stored_numbers():
            stored = {"format_version": FORMAT_VERSION, "numbers": numbers}
            (self.folder / NUMBERS).write_json(stored)
        return numbers

    def _import(self, released: Location, name: str, earlier: EarlierResults | None) -> Version:
        version, run = self._named(name), run_in(released)
        figures: dict[str, Any] = {}
        if earlier and (summary := earlier.history / name / "summary.json").exists():
            stored = summary.read_json()
            # That release's headline was of all the test rows, whether or not some were repeats.
            figures = stored | stored["test"]
            figures |= headline_gain(stored["test"] | {"without_repeats": None})
        stored_rows = earlier and earlier.split_record.exists() and earlier.train_rows.exists()
        if earlier and stored_rows and run and earlier.split_record.read_json() == run.rows:
            earlier.train_rows.copy_to(version.train_rows)
        check = Check.from_dict({key: figures.get(key) for key in Check._fields})
        check = check._replace(refusals=[], comparison=[])
        (version.folder / f"check-{run_name()}.json").write_json(check.to_dict())
        install_policy(released, version.policy_folder)
        return version

    @contextmanager
    def _changing(self) -> Iterator[str | None]:
        """Hold the lock, and give the live version's name."""
        with self.folder.lock():
            yield self._live_name()

    def _live_name(self) -> str | None:
        return next(reversed(self.promoted()), None)

    def _record(
        self,
        action: str,
        version: Version,
        before: str | None,
        overridden: Sequence[str] = (),
    ) -> None:
        """Change the log and ``released``, or else neither."""
        change = {"time": f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC", "action": action}
        earlier, named = self.log(), {"live": version.name, "before": before}
        try:
            with self._releasing(version):
                self._write_log([*earlier, change | named | {"overridden": [*overridden]}])
        except Exception:
            if (
                self.released
                and not _is_same_policy(self.released, version)
                and self.log() != earlier
            ):
                self._write_log(earlier)
            raise

    def _write_log(self, changes: list[dict[str, Any]]) -> None:
        (self.folder / LOG).write_json({"format_version": FORMAT_VERSION, "changes": changes})

    @contextmanager
    def _releasing(self, version: Version) -> Iterator[None]:
        """Copy a version to ``released``. After the block, only renaming is left to do."""
        if self.released is None or _is_same_policy(self.released, version):
            yield
            return
        draft = self.released / f"{DRAFT}policy"
        try:
            install_policy(version.policy_folder, draft)
            yield
            install_policy(draft, self.released, move=True)
        except OSError as error:
            raise InputError(
                f"Policy {self.number(version.name)} cannot be put in {self.released.shown}: "
                f"{error.strerror or error}. Make room or allow writing there, and try again."
            ) from error
        finally:
            with suppress(OSError):
                draft.remove()

    def _named(self, name: str) -> Version:
        return Version(self.folder / "versions" / name)


def run_in(folder: Location) -> RunRecord | None:
    """Return the record of the run that made a saved policy, without opening its models."""
    file = folder / DESCRIPTION
    record = file.read_json().get("record", {}) if file.exists() else {}
    return RUN.from_dict(record["run"]) if "run" in record else None


def _name_in(folder: Location) -> str | None:
    """Return the name of any saved policy. One that no run made gets a new name."""
    file = folder / DESCRIPTION
    return (file.read_json()["record"].get("name") or run_name()) if file.exists() else None


def _is_same_policy(released: Location, live: Version | None) -> bool:
    copy = released / DESCRIPTION
    if live is None or not live.is_complete:
        return not copy.exists()
    return copy.exists() and copy.read_bytes() == (live.policy_folder / DESCRIPTION).read_bytes()


def _current(file: Location) -> dict[str, Any]:
    saved: dict[str, Any] = file.read_json()
    if saved["format_version"] > FORMAT_VERSION:
        raise InputError(f"A later release wrote {file}. Upgrade Bottomline.")
    return saved
