"""What a fitted part needs to store itself: plain values by key, and files beside them."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from bottomline.models.learners import BUILT_IN

Saved = dict[str, Any]


class FileWriter(Protocol):
    """Where a policy's files go."""

    def add(self, kind: str, suffix: str, contents: bytes) -> str:
        """Take in a file, and return the name that it will have."""


class FileReader(Protocol):
    """Where a policy's files come from."""

    def read(self, name: str) -> bytes:
        """Return the contents of a file."""


class Record:
    """The stored keys of a flat record. ``key:field`` gives a key whose field has another name."""

    def __init__(self, make: Callable[..., Any], keys: str, tuples: str = "") -> None:
        pairs = (key.partition(":") for key in keys.split())
        self._make, self._fields = make, {key: field or key for key, _, field in pairs}
        self._tuples = tuples.split()

    def to_dict(self, record: Any) -> Saved:
        """Return a record's fields by their stored keys."""
        return {key: getattr(record, field) for key, field in self._fields.items()}

    def from_dict(self, saved: Mapping[str, Any], **others: Any) -> Any:
        """Undo ``to_dict``. The ``others`` are the fields that are stored elsewhere."""
        values = {**saved, **{key: tuple(saved[key]) for key in self._tuples}}
        return self._make(**{field: values[key] for key, field in self._fields.items()}, **others)


def write_trees(trees: Any, files: FileWriter) -> str | None:
    """Store small trees, if there are any, and return their file's name."""
    return trees and files.add("estimate", ".txt", BUILT_IN["lightgbm"].dump(trees))


def read_trees(name: str | None, files: FileReader) -> Any:
    """Undo ``write_trees``."""
    return name and BUILT_IN["lightgbm"].load(files.read(name))
