"""From the user's table to the checked rows that the task is about."""

from bottomline.pipelines.ingestion.pipeline import create_pipeline

__all__ = ["create_pipeline"]
