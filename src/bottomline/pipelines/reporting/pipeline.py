"""The wiring of the reporting pipeline."""

from kedro.pipeline import Node, Pipeline

from bottomline.pipelines.reporting import nodes


def create_pipeline() -> Pipeline:
    """Return the pipeline."""
    return Pipeline(
        [
            Node(
                nodes.write_report,
                ["summary", "trials", "policy"],
                "report",
                name="write_report",
            ),
            Node(
                nodes.release_policy, ["policy", "report"], "released_policy", name="release_policy"
            ),
        ]
    )
