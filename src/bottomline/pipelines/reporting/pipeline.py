"""The wiring of the reporting pipeline."""

from kedro.pipeline import Node, Pipeline

from bottomline.pipelines.reporting import nodes


def create_pipeline() -> Pipeline:
    """Return the pipeline."""
    charts = [f"{name}_chart" for name in nodes.PREVIEWED]
    return Pipeline(
        [
            Node(nodes.write_report, ["summary", "policy"], "report", name="write_report"),
            Node(nodes.draw_charts, "summary", charts, name="draw_charts"),
            Node(
                nodes.release_policy, ["policy", "report"], "released_policy", name="release_policy"
            ),
        ]
    )
