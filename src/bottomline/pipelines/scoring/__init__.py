"""From the policy and new rows to their decisions."""

from bottomline.pipelines.scoring.pipeline import create_pipeline

__all__ = ["create_pipeline"]
