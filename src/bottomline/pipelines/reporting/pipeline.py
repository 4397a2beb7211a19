"""The reporting pipeline."""

from collections.abc import Collection, Sequence

from kedro.pipeline import Node, Pipeline

from bottomline.pipelines.large import SOURCE_FILES
from bottomline.pipelines.related import with_related_inputs
from bottomline.pipelines.reporting.nodes import (
    draw_charts,
    refit_policy,
    register_candidate,
    track_run,
    write_report,
)
from bottomline.pipelines.wiring import PARAMETERS


def create_pipeline(absent: Collection[str] = (), related: Sequence[str] = ()) -> Pipeline:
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
                func=refit_policy,
                inputs=with_related_inputs(
                    [
                        PARAMETERS,
                        "policy",
                        "summary",
                        "table",
                        "train_rows",
                        "test_rows",
                        "split_record",
                        *{SOURCE_FILES}.difference(absent),
                        "out_of_fold",
                        "registry",
                    ],
                    related,
                ),
                outputs="final_policy",
                name="refit_policy",
            ),
            Node(
                func=register_candidate,
                inputs=[PARAMETERS, "final_policy", "summary", "report", "registry"],
                outputs=["candidate", "model_card"],
                name="register_candidate",
                tags="writes_registry",
            ),
            Node(
                func=track_run,
                inputs=[PARAMETERS, "registry", "candidate", "summary", "report", "trials"],
                outputs="mlflow_model",
                name="track_run",
            ),
        ]
    )
