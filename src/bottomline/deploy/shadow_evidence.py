"""What monitoring found of a policy in shadow, which is kept with it for the promotion check.

The keys here are a file format.
"""

from typing import NamedTuple, Self

from bottomline.data.locations import Location
from bottomline.errors import InputError

FORMAT_VERSION = 1
# The starts of the stored refusals that say how a policy's test against the live one went.
OF_COMPARISON = "It cannot be compared with the live policy", "It is clearly worse than the live"
LOSS = "It was clearly worse than the live policy in shadow."


class ShadowEvidence(NamedTuple):
    """A ``verdict`` of "gain", "loss" or None against one live policy, and its ``comparison``."""

    verdict: str | None
    comparison: list[str]

    @classmethod
    def read(cls, folder: Location, live: str | None) -> Self:
        """Return the evidence in a version's folder, which is empty if there is none."""
        if live is None or not (file := _file(folder, live)).exists():
            return cls(None, [])
        if (saved := file.read_json())["format_version"] > FORMAT_VERSION:
            raise InputError(f"A later release wrote {file}. Upgrade Bottomline.")
        return cls(saved["verdict"], saved["comparison"])

    def write(self, folder: Location, live: str) -> None:
        """Put it in a version's folder, in place of earlier evidence against the same policy."""
        _file(folder, live).write_json({"format_version": FORMAT_VERSION} | self._asdict())

    @property
    def is_gain(self) -> bool:
        """Whether it stands in for the comparison on test rows."""
        return self.verdict == "gain"

    def applied_to(self, refusals: list[str]) -> list[str]:
        """Return the reasons not to promote the policy, given those of its test."""
        if self.is_gain:
            return [one for one in refusals if not one.startswith(OF_COMPARISON)]
        return [LOSS] * (self.verdict == "loss") + refusals


def _file(folder: Location, live: str) -> Location:
    return folder / f"shadow-{live}.json"
