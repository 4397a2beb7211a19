"""The wiring of the search pipeline."""

from kedro.pipeline import Node, Pipeline

from bottomline.pipelines.search import nodes


def create_pipeline() -> Pipeline:
    """Return the pipeline."""
    return Pipeline(
        [
            Node(
                nodes.record_configuration,
                [
                    "split_record",
                    "params:data",
                    "params:objective",
                    "params:split",
                    "params:search",
                    "params:seed",
                ],
                "configuration",
                name="record_configuration",
            ),
            Node(
                nodes.search_for_policy,
                ["train_rows", "split_record", "configuration", "journal"],
                ["trials", "out_of_fold", "policy"],
                name="search_for_policy",
            ),
        ]
    )
