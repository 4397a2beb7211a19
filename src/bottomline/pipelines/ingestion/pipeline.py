"""The wiring of the ingestion pipeline."""

from kedro.pipeline import Node, Pipeline

from bottomline.pipelines.ingestion import nodes


def create_pipeline() -> Pipeline:
    """Return the pipeline."""
    return Pipeline(
        [
            Node(
                nodes.select_rows,
                [
                    "source_table",
                    "test_file",
                    "params:data",
                    "params:objective",
                    "params:search",
                    "params:report",
                ],
                ["table", "table_record"],
                name="select_rows",
            )
        ]
    )
