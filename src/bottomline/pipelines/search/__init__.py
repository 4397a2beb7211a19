"""Making a policy from the training rows."""

from bottomline.pipelines.search.pipeline import create_pipeline

__all__ = ["create_pipeline"]
