"""The wiring of the reporting pipeline."""

from kedro.pipeline import Node, Pipeline

from bottomline.pipelines.reporting import nodes


def create_pipeline() -> Pipeline:
    """Return the pipeline."""
    return Pipeline(
        [
            Node(
                nodes.write_report,
                ["summary", "trials", "search_record"],
                "report",
                name="write_report",
            )
        ]
    )
