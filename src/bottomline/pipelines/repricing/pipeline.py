"""The repricing pipeline."""

from kedro.pipeline import Node, Pipeline

from bottomline.pipelines.repricing.nodes import reprice_policy
from bottomline.pipelines.wiring import PARAMETERS


def create_pipeline() -> Pipeline:
    """Return the node from the saved policy to a repriced one."""
    return Pipeline(
        [
            Node(
                func=reprice_policy,
                inputs=[PARAMETERS, "saved_policy", "out_of_fold", "table", "split_record"],
                outputs="policy",
                name="reprice_policy",
            ),
        ]
    )
