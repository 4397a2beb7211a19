"""The monitoring pipeline."""

from kedro.pipeline import Node, Pipeline

from bottomline.pipelines.wiring import PARAMETERS
from bottomline.workflow.scoring import monitor_outcomes, write_monitoring_page


def create_pipeline() -> Pipeline:
    """Return the nodes from late outcomes to the monitoring page."""
    return Pipeline(
        [
            Node(
                func=monitor_outcomes,
                inputs=[PARAMETERS, "registry", "decision_log", "outcomes"],
                outputs=["monitoring_ledger", "monitoring_summary", "experiment"],
                name="monitor_outcomes",
            ),
            Node(
                func=write_monitoring_page,
                inputs="monitoring_summary",
                outputs="monitoring_page",
                name="write_monitoring_page",
            ),
        ]
    )
