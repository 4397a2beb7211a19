"""Reading, filtering and checking a project's table."""

from bottomline.pipelines.ingestion.pipeline import create_pipeline

__all__ = ["create_pipeline"]
