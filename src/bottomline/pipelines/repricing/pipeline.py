"""The wiring of the repricing pipeline."""

from kedro.pipeline import Node, Pipeline

from bottomline.pipelines.repricing import nodes


def create_pipeline() -> Pipeline:
    """Return the pipeline."""
    return Pipeline(
        [
            Node(
                nodes.reprice_policy,
                [
                    "saved_policy",
                    "out_of_fold",
                    "table",
                    "split_record",
                    "params:data",
                    "params:objective",
                    "params:search",
                    "params:report",
                ],
                "policy",
                name="reprice_policy",
            )
        ]
    )
