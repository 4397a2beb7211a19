"""The catalog's datasets for policies: one policy, the registry, and the decision log."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kedro.io import Version

from bottomline.data.locations import Location
from bottomline.deploy.decision_log import DecisionLog
from bottomline.deploy.registry import EarlierResults, Registry, run_in
from bottomline.errors import InputError
from bottomline.pipelines.datasets import Options, PathDataset, Result, locate
from bottomline.pipelines.parameters import ObjectiveParameters
from bottomline.policy.folder import DESCRIPTION, install_policy
from bottomline.policy.policy import Policy, load_policy


class PolicyDataset(Result):
    """A policy's folder.

    A user's objective is made anew from its parameters, if the project's ``objective`` is of the
    same class. Anything else of theirs is unpickled only with ``trust``.
    """

    def __init__(
        self,
        filepath: str,
        objective: Options | None = None,
        trust: bool = False,
        history: Options | None = None,
        version: Version | None = None,
        credentials: Options | None = None,
        fs_args: Options | None = None,
        metadata: Options | None = None,
    ) -> None:
        super().__init__(filepath, history, version, credentials, fs_args, metadata)
        self._open = partial(_open_policy, objective=objective, trust=trust)

    def load(self) -> Policy:
        """Open the policy."""
        return self._open(self._existing())

    def save(self, data: Policy) -> None:
        """Write the policy. With a history, it takes the name of that folder."""
        folders = [self._target()]
        if self.history:
            data = replace(data, metadata=replace(data.metadata, name=self.history.name))
            folders.insert(0, self.history / self.location.name)
        with TemporaryDirectory() as scratch:
            data.save(scratch)
            for folder in folders:
                install_policy(Location.local(scratch), folder)

    def _is_complete(self, path: str) -> bool:
        return super()._is_complete(f"{path}/{DESCRIPTION}")


class RegistryDataset(PathDataset):
    """The registry in the folder ``path``. ``objective`` and ``trust`` are as for a policy.

    ``released: {path: folder}`` gets a copy of the live policy, and ``name`` is part of the model's
    name in MLflow. ``earlier`` has the same form for each of a project's ``EarlierResults``.
    """

    def __init__(
        self,
        path: str,
        released: Options | None = None,
        name: str | None = None,
        objective: Options | None = None,
        trust: bool = False,
        earlier: Options | None = None,
        credentials: Options | None = None,
        fs_args: Options | None = None,
        metadata: Options | None = None,
    ) -> None:
        super().__init__(path, credentials, fs_args, metadata)
        folder = locate(path, credentials, fs_args)
        copy = locate(**released, beside=folder) if released else None
        opening = partial(_open_policy, objective=objective, trust=trust)
        self._registry, self._earlier = Registry(folder, opening, copy, name), earlier

    def load(self) -> Any:
        """Return the registry."""
        return self._registry

    def settle(self) -> None:
        """Finish what a killed command or an earlier release left, before a run or a command."""
        registry, earlier = self._registry, None
        if self._earlier and not registry.versions():
            found = {k: locate(**one, beside=registry.folder) for k, one in self._earlier.items()}
            earlier = EarlierResults(**found)
        registry.settle(earlier)


class DecisionLogDataset(PathDataset):
    """The decision log in the folder ``path``.

    A service first stores its decisions in a local file, which is in that folder unless
    ``requests: {path: file}`` names another.
    """

    def __init__(
        self,
        path: str,
        requests: Options | None = None,
        credentials: Options | None = None,
        fs_args: Options | None = None,
        metadata: Options | None = None,
    ) -> None:
        super().__init__(path, credentials, fs_args, metadata)
        folder = locate(path, credentials, fs_args)
        file = locate(**requests) if requests else folder / "requests.sqlite"
        self._log = DecisionLog(folder, Path(file.path) if file.is_local else None)

    def load(self) -> Any:
        """Return the log."""
        return self._log


class OtherPolicyDataset(PathDataset):
    """The folder that ``scoring.policy`` names. It loads as that policy, or as None.

    It is None too for a number that is no folder, and so names one of the registry's policies.
    """

    def __init__(
        self,
        path: str | None,
        objective: Options | None = None,
        trust: bool = False,
        credentials: Options | None = None,
        fs_args: Options | None = None,
        metadata: Options | None = None,
    ) -> None:
        super().__init__(path, credentials, fs_args, metadata)
        self._open = partial(_open_policy, objective=objective, trust=trust, key="scoring.trust")

    def load(self) -> Any:
        """Open the policy."""
        folder = self.location
        if folder is None or (folder.name.isdigit() and not folder.exists()):
            return None
        return self._open(folder)


def _open_policy(
    folder: Location, objective: Options | None, trust: bool, key: str | None = None
) -> Policy:
    """Open a policy. No class is imported unless the project's own ``objective`` names it."""
    made_with = (run := run_in(folder)) and run.configuration["objective"]
    if objective and made_with and made_with["type"] == objective["type"]:
        objective = made_with
    own = ObjectiveParameters(**objective).build() if objective else None
    try:
        return load_policy(folder.fetch(folder), trust=trust is True, objective=own)
    except InputError as error:
        key = key or ("model.trust" if own else "trust")
        advice = str(error).replace("use load_policy(path, trust=True)", f"set `{key}` to true")
        raise InputError(advice) from error
