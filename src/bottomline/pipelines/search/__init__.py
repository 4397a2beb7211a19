"""From the training rows to a policy."""

from bottomline.pipelines.search.pipeline import create_pipeline

__all__ = ["create_pipeline"]
