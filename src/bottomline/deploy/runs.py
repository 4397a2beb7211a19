"""Keeping each run's results apart from any other's, and pruning those of old runs.

A run writes each result to a hidden file beside its usual place, and reads its own files back. When
it has written them all, it renames them under a lock. Its marker file says where they are and
whether the renaming has begun, so that the next run can finish or discard what a killed one left.
"""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from hashlib import file_digest
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from bottomline.data.files import DRAFT, replacing
from bottomline.data.locations import Location
from bottomline.deploy.decision_log import DecisionLog, LoggedRun
from bottomline.deploy.history import runs_in_use
from bottomline.deploy.registry import RUN_NAME, Registry
from bottomline.policy.folder import DESCRIPTION, install_policy
from bottomline.search.journal import LINES


def own_output(result: Location, run: str) -> Location:
    """Return where a run keeps a result until it publishes it."""
    return result.parent / f".run-{run}-out-{result.name}"


def own_input(result: Location, run: str) -> Location:
    """Return where a run keeps its copy of an earlier result that it builds on."""
    return result.parent / f".run-{run}-in-{result.name}"


class Run:
    """One run's hidden files. ``markers`` is a local folder that all of a project's runs share."""

    def __init__(self, name: str, markers: Path) -> None:
        self.name, self._markers = name, markers
        # Renaming the marker takes no room, so a full disk cannot stop the publishing.
        self._writing, self._publishing = (
            markers / f"{name}.writing",
            markers / f"{name}.publishing",
        )
        self._alive = FileLock(markers / f"{name}.lock", thread_local=False)
        self._folders: list[Location] = []
        self._built_on: list[Location] = []

    def begin(self, inputs: Collection[Location], outputs: Collection[Location]) -> None:
        """Copy the stored results that the run reads, as they all are at this moment."""
        self._folders = [*dict.fromkeys(one.parent for one in [*inputs, *outputs])]
        with FileLock(self._markers / ".lock"):
            self._recover_others()
            self._alive.acquire()
            with replacing(self._writing) as draft:
                folders = [[_system_of(one), str(one.path)] for one in self._folders]
                draft.write_text(json.dumps(folders), encoding="utf-8")
            for result in (one for one in inputs if one.exists()):
                self._built_on.append(result)
                copy = own_input(result, self.name)
                install_policy(result, copy) if result.is_folder() else result.copy_to(copy)

    def publish(self) -> bool:
        """Make the run's results the latest, unless another has replaced what they build on."""
        with FileLock(self._markers / ".lock"):
            self._recover_others()
            is_current = all(
                _contents(one) == _contents(own_input(one, self.name)) for one in self._built_on
            )
            if is_current:
                self._writing.replace(self._publishing)
            self._finish()
        return is_current

    def discard(self) -> None:
        """Remove the run's hidden files, and leave the latest results as they were."""
        with FileLock(self._markers / ".lock"):
            self._finish()

    def _finish(self) -> None:
        publishing = self._publishing.exists()
        own, output = f".run-{self.name}-", f".run-{self.name}-out-"
        try:
            for folder in self._folders:
                for file in (one for one in folder.children() if own in one.name):
                    if publishing and file.name.startswith(output):
                        result = folder / file.name.removeprefix(output)
                        if file.is_folder():
                            install_policy(file, result, move=True)
                        else:
                            file.move_to(result)
                    file.remove()
            (self._publishing if publishing else self._writing).unlink(missing_ok=True)
        finally:
            self._alive.release()
        Path(self._alive.lock_file).unlink(missing_ok=True)

    def _recover_others(self) -> None:
        systems = {_system_of(one): one for one in self._folders} | {"file": Location.local("")}
        for marker in _markers_in(self._markers):
            other = Run(marker.stem, self._markers)
            if other.name == self.name or other.is_running():
                continue
            left = json.loads(marker.read_bytes())
            if all(system in systems for system, _ in left):
                other._folders = [systems[system].at(path) for system, path in left]
                other._finish()

    def is_running(self) -> bool:
        """Say whether a process holds the run's lock."""
        with suppress(Timeout), self._alive.acquire(timeout=0):
            return False
        return True


class RunFolders(NamedTuple):
    """Where a project's runs leave their history, their journals and their markers."""

    history: Location | None
    journals: Location | None
    markers: Path


def prune(registry: Registry, where: RunFolders, keep: int, *, dry_run: bool) -> list[Location]:
    """Remove all but the latest ``keep`` runs that made a policy, and as many other runs.

    The live policy, the one before it and any run that is under way always stay. A journal goes
    if no run since the earliest of those latest ones has used it. Return what was removed.
    """
    history, journals, markers = where
    with FileLock(markers / ".lock"):  # No run can begin meanwhile.
        marked = (Run(marker.stem, markers) for marker in _markers_in(markers))
        running = [run.name for run in marked if run.is_running()]
        folders = [one for one in (history.children() if history else []) if _start_of(one.name)]
        versions = [one.name for one in registry.versions()]
        trained = sorted({*versions, *(one.name for one in folders if (one / "policy").exists())})
        others = [one.name for one in folders if one.name not in trained]
        # A run that failed has a folder but no version, and must not crowd a version out.
        latest = [*trained[-keep:], *versions[-keep:], *running]
        removed = registry.prune({*versions} - {*latest}, dry_run=dry_run)
        kept = {*latest, *others[-keep:], *registry.protected()}
        old = [one for one in folders if one.name not in kept]
        if journals and len(trained) > keep:
            old += _unused_since(journals, filter(None, map(_start_of, latest)))
        for folder in () if dry_run else old:
            # Under its own name, a folder is whole or absent.
            hidden = folder.parent / f"{DRAFT}{folder.name}" if folder.is_local else folder
            if hidden != folder:
                hidden.remove()
                folder.move_to(hidden)
            hidden.remove()
    return [*removed, *old]


def prune_log(log: DecisionLog, registry: Registry, days: int, *, dry_run: bool) -> list[Location]:
    """Remove the runs of more than ``days`` ago, unless the live policy's history needs them."""
    oldest = (datetime.now(UTC) - timedelta(days)).strftime(RUN_NAME)
    with log.folder.lock():
        live = registry.live()
        kept = runs_in_use(registry.open_policy(live.policy_folder), log.runs()) if live else set()
        # A run that was killed has left its lines without a description.
        names = {one.name.partition("Z.")[0] + "Z" for one in log.folder.children()}
        old = [name for name in sorted(names - kept) if _start_of(name) and name < oldest]
        for name in () if dry_run else old:
            LoggedRun(log.folder / f"{name}.json").remove()
        if log.has_requests and not dry_run:
            with log.open_requests() as store:
                before = min(one.timestamp() for one in map(_start_of, [oldest, *kept]) if one)
                store.forget(before, ["batches", "answers", "outcomes"])
    return [log.folder / f"{name}.*" for name in old]


def _markers_in(folder: Path) -> list[Path]:
    return sorted([*folder.glob("[!.]*.writing"), *folder.glob("*.publishing")])


def _unused_since(journals: Location, starts: Iterable[datetime]) -> Iterator[Location]:
    """Yield the journals that no search has opened since the earliest of these moments."""
    since = min(starts)
    for folder in journals.children():
        lines = folder / LINES
        if lines.exists() and lines.fs.modified(str(lines.path)).timestamp() < since.timestamp():
            yield folder


def _start_of(run: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.strptime(run, RUN_NAME).replace(tzinfo=UTC)
    return None


def _system_of(location: Location) -> str:
    return "://".join(filter(None, [location.protocol, location.host]))


def _contents(result: Location) -> bytes | None:
    """Return what identifies a result. fsspec's `ukey` will not do, as reading may change it."""
    file = result / DESCRIPTION if result.is_folder() else result
    if not file.exists():
        return None
    with file.fs.open(str(file.path)) as contents:
        return file_digest(contents, "sha256").digest()
