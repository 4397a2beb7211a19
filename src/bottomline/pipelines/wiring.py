"""The names of the inputs that the pipelines share, and of those that a project may lack."""

from collections.abc import Collection

# The parameter that holds all of ours, where no namespace does.
PARAMETER = "bottomline"
PARAMETERS = f"params:{PARAMETER}"
OPTIONAL_INPUTS = ("test_file", "model_file", "journal", "outcomes")
INPUTS = ("source_table", "new_rows", *OPTIONAL_INPUTS)


def without(absent: Collection[str], inputs: dict[str, str]) -> dict[str, str]:
    """Return a node's inputs, less the datasets that the project lacks. Those default to None."""
    return {argument: dataset for argument, dataset in inputs.items() if dataset not in absent}
