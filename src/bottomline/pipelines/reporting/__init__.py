"""From the summary to the report."""

from bottomline.pipelines.reporting.pipeline import create_pipeline

__all__ = ["create_pipeline"]
