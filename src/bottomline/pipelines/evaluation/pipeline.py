"""The wiring of the evaluation pipeline."""

from kedro.pipeline import Node, Pipeline

from bottomline.pipelines.evaluation import nodes


def create_pipeline() -> Pipeline:
    """Return the pipeline."""
    return Pipeline(
        [
            Node(
                nodes.evaluate_policy,
                [
                    "policy",
                    "train_rows",
                    "test_rows",
                    "split_record",
                    "params:data",
                    "params:objective",
                    "params:search",
                    "params:report",
                ],
                ["ledger", "summary"],
                name="evaluate_policy",
            )
        ]
    )
