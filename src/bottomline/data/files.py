"""Writing files so that a failure never costs one that was there, and damage shows."""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

DRAFT = ".draft-"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a draft to write to, which takes the place of ``path`` only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{DRAFT}{uuid4().hex[:12]}-{path.name[-180:]}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def short_digest(contents: bytes) -> str:
    """Return what names a file after its contents."""
    return sha256(contents).hexdigest()[:16]
