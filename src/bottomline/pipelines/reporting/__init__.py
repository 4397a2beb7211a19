"""Writing the report, and registering the policy as a candidate."""

from bottomline.pipelines.reporting.pipeline import create_pipeline

__all__ = ["create_pipeline"]
