"""What the pipelines share: the names of their inputs, and a way to pass results in memory."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

# The parameter that holds all of ours, where no namespace does.
PARAMETER = "bottomline"
PARAMETERS = f"params:{PARAMETER}"
OPTIONAL_INPUTS = ("test_file", "model_file", "journal", "outcomes")
INPUTS = ("source_table", "new_rows", *OPTIONAL_INPUTS)

T = TypeVar("T")


@dataclass(frozen=True)
class Uncopied(Generic[T]):
    """A result that no node changes. Kedro would copy its models on each save and each load."""

    value: T

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def without(absent: Collection[str], inputs: dict[str, str]) -> dict[str, str]:
    """Return a node's inputs, less the datasets that the project lacks. Those default to None."""
    return {argument: dataset for argument, dataset in inputs.items() if dataset not in absent}
