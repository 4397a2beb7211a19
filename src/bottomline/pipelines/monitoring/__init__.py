"""Finding what the logged decisions earned."""

from bottomline.pipelines.monitoring.pipeline import create_pipeline

__all__ = ["create_pipeline"]
