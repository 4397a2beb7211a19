"""Finding rows that are nearly equal, and tell each other's outcome."""

from dataclasses import dataclass

from bottomline.data.frames import Name


@dataclass(frozen=True)
class Nearness:
    """The columns in which near-copies agree, and how closely."""

    columns: list[Name]
    centres: list[float]
    scales: list[float]
    radius: float
