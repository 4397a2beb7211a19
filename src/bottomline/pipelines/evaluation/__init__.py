"""Testing a policy, and comparing it with the live one."""

from bottomline.pipelines.evaluation.pipeline import create_pipeline

__all__ = ["create_pipeline"]
