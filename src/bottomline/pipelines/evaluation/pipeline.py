"""The evaluation pipeline."""

from kedro.pipeline import Node, Pipeline

from bottomline.pipelines.wiring import PARAMETERS
from bottomline.workflow.reporting import evaluate_policy


def create_pipeline() -> Pipeline:
    """Return the nodes from a policy to its ledger and its summary."""
    return Pipeline(
        [
            Node(
                func=evaluate_policy,
                inputs=[
                    PARAMETERS,
                    "policy",
                    "table",
                    "train_rows",
                    "test_rows",
                    "split_record",
                    "out_of_fold",
                    "registry",
                ],
                outputs=["ledger", "summary"],
                name="evaluate_policy",
            ),
        ]
    )
