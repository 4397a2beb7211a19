"""A policy's folder: ``policy.json``, and files that are named after their contents.

The files are written first and the description last, in one step. A save that is cut short
therefore leaves the earlier policy whole.
"""

import json
import re
from pathlib import Path
from typing import Any

from bottomline.data.files import replacing, short_digest
from bottomline.data.locations import Location
from bottomline.errors import InputError
from bottomline.policy.migrations import MIGRATIONS

FORMAT_VERSION = 8
DESCRIPTION = "policy.json"
OUR_FILE = re.compile(r"[a-z]+-(?P<digest>[0-9a-f]{16})\.[a-z]+")


def _checksum(description: dict[str, Any]) -> str:
    return short_digest(json.dumps(description, sort_keys=True).encode())


class PolicyWriter:
    """Collects a policy's files, then writes them."""

    def __init__(self) -> None:
        self._files: dict[str, bytes] = {}

    def add(self, kind: str, suffix: str, contents: bytes) -> str:
        """Take in a file, and return the name that it will have."""
        name = f"{kind}-{short_digest(contents)}{suffix}"
        self._files[name] = contents
        return name

    def write(self, folder: Path, description: dict[str, Any]) -> None:
        """Write the folder, and clear away the files of the policy that was there."""
        versioned = {"format_version": FORMAT_VERSION, **description}
        plain = json.loads(json.dumps(versioned, allow_nan=False, default=lambda one: one.item()))
        text = json.dumps(plain | {"checksum": _checksum(plain)}, indent=2)
        if folder.is_file():
            raise InputError(f"{folder} is a file, and a policy is a folder. Choose another name.")
        for name, contents in [*self._files.items(), (DESCRIPTION, text.encode())]:
            with replacing(folder / name) as draft:
                draft.write_bytes(contents)
        for file in folder.iterdir():
            if OUR_FILE.fullmatch(file.name) and file.name not in self._files:
                file.unlink()


class PolicyReader:
    """Opens a policy's folder in any released format, and checks each file that it hands out."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not (folder / DESCRIPTION).is_file():
            raise InputError(
                f"There is no policy in {folder}. Name the folder that holds {DESCRIPTION}."
            )
        try:
            self.description: dict[str, Any] = json.loads((folder / DESCRIPTION).read_bytes())
            version = self.description["format_version"]
        except (ValueError, KeyError, TypeError) as error:
            raise self.damaged(f"{DESCRIPTION} cannot be read") from error
        if version not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"The policy in {folder} has format {version}, and this release reads up to format "
                f"{FORMAT_VERSION}. Upgrade Bottomline."
            )
        if self.description.pop("checksum", None) != _checksum(self.description):
            raise self.damaged(f"{DESCRIPTION} has changed since it was saved")
        for earlier in range(version, FORMAT_VERSION):
            self.description = MIGRATIONS[earlier](self.description)

    def read(self, name: str) -> bytes:
        """Return the contents of one of the policy's files."""
        named = OUR_FILE.fullmatch(name)
        if not named or not (self.folder / name).is_file():
            raise self.damaged(f"{name} is missing")
        contents = (self.folder / name).read_bytes()
        if short_digest(contents) != named["digest"]:
            raise self.damaged(f"{name} has changed since it was saved")
        return contents

    def damaged(self, problem: str) -> InputError:
        """Return the error for a policy that is not as it was saved."""
        return InputError(
            f"The policy in {self.folder} is damaged: {problem}. Copy or save it again."
        )


def install_policy(source: Location, target: Location, *, move: bool = False) -> None:
    """Put a saved policy in a folder, in which an earlier one stays whole until this one is."""
    files = [one for one in source.children() if OUR_FILE.fullmatch(one.name)]
    for file in [*files, *filter(Location.exists, [source / DESCRIPTION])]:
        file.move_to(target / file.name) if move else file.copy_to(target / file.name)
    description = (target / DESCRIPTION).read_bytes() if (target / DESCRIPTION).exists() else b""
    for file in target.children():
        if OUR_FILE.fullmatch(file.name) and file.name.encode() not in description:
            file.remove()
