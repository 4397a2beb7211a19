"""The project's pipelines."""

from kedro.pipeline import Pipeline

from bottomline.pipelines import evaluation, ingestion, reporting, search, splitting


def register_pipelines() -> dict[str, Pipeline]:
    """Return each pipeline by name, and all of them as the default."""
    pipelines = {
        "ingestion": ingestion.create_pipeline(),
        "splitting": splitting.create_pipeline(),
        "search": search.create_pipeline(),
        "evaluation": evaluation.create_pipeline(),
        "reporting": reporting.create_pipeline(),
    }
    return pipelines | {"__default__": Pipeline(list(pipelines.values()))}
