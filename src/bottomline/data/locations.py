"""A file or a folder on any file system that fsspec knows."""

import json
import shutil
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from os.path import relpath
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory, gettempdir, mkdtemp
from typing import Any, Self
from urllib.parse import urlsplit
from uuid import uuid4

import fsspec
from filelock import BaseFileLock, FileLock
from fsspec.core import split_protocol, url_to_fs

from bottomline.data.files import DRAFT, replacing, short_digest
from bottomline.errors import InputError


@dataclass(frozen=True)
class Location:
    """A path at which a file takes the place of another only once it is complete.

    ``host`` is the server that its address named, unless that is a part of the path.
    """

    fs: Any
    protocol: str
    path: PurePosixPath
    host: str = ""

    @classmethod
    def of(cls, address: str, **options: Any) -> Self:
        """Return what fsspec opens for an address, given the file system's ``options``."""
        if "://" not in address:  # fsspec would read :: in a file's name as a chain of addresses.
            return cls.local(address)
        fs, path = url_to_fs(address, **options)
        return cls(fs, split_protocol(address)[0], PurePosixPath(path), _host_in(address, fs))

    @classmethod
    def local(cls, path: str | Path) -> Self:
        """Return a path of this machine."""
        return cls(fsspec.filesystem("file"), "file", PurePosixPath(Path(path).absolute()))

    def __str__(self) -> str:
        return str(self.path) if self.is_local else f"{self.protocol}://{self.host}{self.path}"

    def __truediv__(self, name: str) -> Self:
        return self.at(self.path / name)

    @property
    def is_local(self) -> bool:
        """Whether it is on this machine's own file system."""
        return self.protocol == "file"

    @property
    def name(self) -> str:
        """The last part of the path."""
        return self.path.name

    @property
    def shown(self) -> str:
        """How a message names it."""
        return relpath(self.path) if self.is_local else str(self)

    @property
    def parent(self) -> Self:
        """The folder that it is in."""
        return self.at(self.path.parent)

    def at(self, path: str | PurePosixPath) -> Self:
        """Return another path of the same file system."""
        return replace(self, path=PurePosixPath(path))

    def beside(self, address: str, **options: Any) -> Self:
        """Return another address. Without ``options``, one on the same server shares these."""
        is_like = not options and split_protocol(address)[0] == self.protocol
        if is_like and _host_in(address, self.fs) in ("", self.host):
            return self.at(self.fs._strip_protocol(address))
        return self.of(address, **options)

    def exists(self) -> bool:
        """Say whether anything is there."""
        self.fs.invalidate_cache()
        return bool(self.fs.exists(str(self.path)))

    def is_folder(self) -> bool:
        """Say whether a folder is there."""
        return bool(self.fs.isdir(str(self.path)))

    def children(self) -> list[Self]:
        """Return what is in the folder, sorted by name. An absent folder holds nothing."""
        if not self.exists():
            return []
        names = {PurePosixPath(one).name for one in self.fs.ls(str(self.path), detail=False)}
        return [self / name for name in sorted(names)]

    def read_bytes(self) -> bytes:
        """Return the file's contents."""
        return bytes(self.fs.cat_file(str(self.path)))

    def read_json(self) -> Any:
        """Return what a JSON file of ours holds."""
        try:
            return json.loads(self.read_bytes())
        except ValueError as error:
            raise InputError(f"{self} is damaged. Restore it from a backup.") from error

    def write_json(self, contents: Any) -> None:
        """Write a JSON file."""
        with self.replacing() as draft:
            draft.write_text(json.dumps(contents, indent=2), encoding="utf-8")

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Give a local draft to write to."""
        if self.is_local:
            with replacing(Path(self.path)) as draft:
                yield draft
            return
        with TemporaryDirectory() as folder:
            yield (draft := Path(folder, self.name))
            uploaded = self.parent / f"{DRAFT}{uuid4().hex}"
            self.fs.makedirs(str(self.path.parent), exist_ok=True)
            self.fs.put_file(str(draft), str(uploaded.path))
            uploaded.move_to(self)

    def copy_to(self, target: "Location") -> None:
        """Copy the file, which may go to another file system."""
        with target.replacing() as draft:
            self.fs.get_file(str(self.path), str(draft))

    def move_to(self, target: "Location") -> None:
        """Rename the file. On this machine that is one step, which needs no room on the disk."""
        self.fs.makedirs(str(target.path.parent), exist_ok=True)
        if self.is_local:
            Path(self.path).replace(target.path)
        else:
            self.fs.mv(str(self.path), str(target.path))

    def remove(self) -> None:
        """Remove the file or the folder, if it is there."""
        with suppress(FileNotFoundError):
            if not self.is_folder():
                self.fs.rm_file(str(self.path))
            elif self.is_local:  # fsspec would read [ and * in the path as a pattern.
                shutil.rmtree(self.path)
            else:
                self.fs.rm(str(self.path), recursive=True)

    def fetch(self, owner: object) -> Path:
        """Return a file or a folder as a local one. A copy lasts as long as its ``owner``."""
        if self.is_local:
            return Path(self.path)
        local = Path(mkdtemp(), self.name)
        weakref.finalize(owner, shutil.rmtree, local.parent, ignore_errors=True)
        if self.exists():
            self._download(local)
        return local

    def _download(self, local: Path) -> None:
        if not self.is_folder():  # fs.get would read [ and * in a name as a pattern.
            self.fs.get_file(str(self.path), str(local))
            return
        local.mkdir()
        for child in filter(Location.exists, self.children()):  # A store may list a marker too.
            child._download(local / child.name)

    def folder_for_locks(self) -> Path:
        """Return the folder itself or, as other file systems have no locks, a local stand-in."""
        if self.is_local:
            return Path(self.path)
        return Path(gettempdir(), f"bottomline-{short_digest(str(self).encode())}")

    def lock(self) -> BaseFileLock:
        """Return the folder's lock, which the system releases if its process is killed."""
        return FileLock(self.folder_for_locks() / ".lock")


def _host_in(address: str, fs: Any) -> str:
    """Return the server in an address, without any password, if the file system reads one there."""
    return urlsplit(address).netloc.rpartition("@")[2] if fs._get_kwargs_from_urls(address) else ""
