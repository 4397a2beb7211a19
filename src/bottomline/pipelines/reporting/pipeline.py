"""The reporting pipeline."""

from kedro.pipeline import Node, Pipeline

from bottomline.pipelines.wiring import PARAMETERS
from bottomline.workflow.reporting import draw_charts, store_candidate, track_run, write_report


def create_pipeline() -> Pipeline:
    """Return the nodes from a summary to the report, and to a candidate in the registry."""
    return Pipeline(
        [
            Node(
                func=write_report,
                inputs=["summary", "policy"],
                outputs="report",
                name="write_report",
            ),
            Node(
                func=draw_charts,
                inputs="summary",
                outputs=["gain_chart", "costs_chart", "calibration_chart", "search_chart"],
                name="draw_charts",
            ),
            Node(
                func=store_candidate,
                inputs=[
                    PARAMETERS,
                    "policy",
                    "summary",
                    "report",
                    "table",
                    "train_rows",
                    "test_rows",
                    "split_record",
                    "out_of_fold",
                    "registry",
                ],
                outputs=["candidate", "model_card"],
                name="store_candidate",
            ),
            Node(
                func=track_run,
                inputs=[PARAMETERS, "registry", "candidate", "summary", "report", "trials"],
                outputs="mlflow_model",
                name="track_run",
            ),
        ]
    )
