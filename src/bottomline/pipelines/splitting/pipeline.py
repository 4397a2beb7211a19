"""The splitting pipeline."""

from kedro.pipeline import Node, Pipeline

from bottomline.pipelines.splitting.nodes import split_rows
from bottomline.pipelines.wiring import PARAMETERS


def create_pipeline() -> Pipeline:
    """Return the node from the table to the training rows and the test rows."""
    return Pipeline(
        [
            Node(
                func=split_rows,
                inputs=[PARAMETERS, "table", "table_record", "decision_log"],
                outputs=["train_rows", "test_rows", "split_record"],
                name="split_rows",
            ),
        ]
    )
