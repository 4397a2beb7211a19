"""The wiring of the scoring pipeline."""

from kedro.pipeline import Node, Pipeline

from bottomline.pipelines.scoring import nodes


def create_pipeline() -> Pipeline:
    """Return the pipeline."""
    return Pipeline(
        [
            Node(
                nodes.decide_rows,
                [
                    "released_policy",
                    "new_rows",
                    "params:data",
                    "params:objective",
                    "params:search",
                    "params:scoring",
                ],
                "decisions",
                name="decide_rows",
            )
        ]
    )
