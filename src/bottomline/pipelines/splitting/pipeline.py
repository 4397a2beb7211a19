"""The wiring of the splitting pipeline."""

from kedro.pipeline import Node, Pipeline

from bottomline.pipelines.splitting import nodes


def create_pipeline() -> Pipeline:
    """Return the pipeline."""
    return Pipeline(
        [
            Node(
                nodes.split_rows,
                ["table", "table_record", "params:data", "params:split", "params:seed"],
                ["train_rows", "test_rows", "split_record"],
                name="split_rows",
            )
        ]
    )
