"""From the policy and the test rows to the ledger and the summary."""

from bottomline.pipelines.evaluation.pipeline import create_pipeline

__all__ = ["create_pipeline"]
