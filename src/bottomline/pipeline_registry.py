"""The project's pipelines."""

from kedro.pipeline import Pipeline

from bottomline.pipelines import (
    evaluation,
    ingestion,
    reporting,
    repricing,
    scoring,
    search,
    splitting,
)


def register_pipelines() -> dict[str, Pipeline]:
    """Return each pipeline by name, with those from a table to a report as the default."""
    pipelines = {
        "ingestion": ingestion.create_pipeline(),
        "splitting": splitting.create_pipeline(),
        "search": search.create_pipeline(),
        "evaluation": evaluation.create_pipeline(),
        "reporting": reporting.create_pipeline(),
    }
    return pipelines | {
        "__default__": Pipeline(list(pipelines.values())),
        "repricing": repricing.create_pipeline() + pipelines["evaluation"] + pipelines["reporting"],
        "scoring": scoring.create_pipeline(),
    }
