"""The repository's pipelines, which are also those of a project that release 0.1.0 made."""

from kedro.pipeline import Pipeline

from bottomline.pipelines import create_pipelines


def register_pipelines() -> dict[str, Pipeline]:
    """Return each pipeline by name."""
    return create_pipelines()
