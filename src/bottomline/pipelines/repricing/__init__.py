"""From a saved policy and new terms to a new policy."""

from bottomline.pipelines.repricing.pipeline import create_pipeline

__all__ = ["create_pipeline"]
