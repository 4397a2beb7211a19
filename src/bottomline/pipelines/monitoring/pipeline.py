"""The monitoring pipeline."""

from kedro.pipeline import Node, Pipeline

from bottomline.pipelines.monitoring.nodes import (
    log_outcomes,
    monitor_outcomes,
    store_shadow_evidence,
    write_monitoring_page,
)
from bottomline.pipelines.wiring import PARAMETERS


def create_pipeline() -> Pipeline:
    """Return the nodes from late outcomes to the monitoring page."""
    return Pipeline(
        [
            Node(
                func=monitor_outcomes,
                inputs=[PARAMETERS, "registry", "decision_log", "outcomes", "source_table"],
                outputs=[
                    "monitoring_ledger",
                    "monitoring_summary",
                    "experiment",
                    "next_table",
                    "joined_runs",
                ],
                name="monitor_outcomes",
            ),
            Node(
                func=log_outcomes,
                inputs="joined_runs",
                outputs=None,
                name="log_outcomes",
                tags="writes_decision_log",
            ),
            Node(
                func=store_shadow_evidence,
                inputs=["registry", "monitoring_summary"],
                outputs=None,
                name="store_shadow_evidence",
                tags="writes_registry",
            ),
            Node(
                func=write_monitoring_page,
                inputs="monitoring_summary",
                outputs="monitoring_page",
                name="write_monitoring_page",
            ),
        ]
    )
