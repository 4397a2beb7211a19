"""The repository's pipelines."""

from kedro.pipeline import Pipeline

from bottomline.pipelines import create_pipelines


def register_pipelines() -> dict[str, Pipeline]:
    """Return each pipeline by name."""
    return create_pipelines()
