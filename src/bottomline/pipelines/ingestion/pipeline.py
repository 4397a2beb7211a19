"""The ingestion pipeline."""

from collections.abc import Collection, Sequence

from kedro.pipeline import Node, Pipeline

from bottomline.pipelines.features import ROWS, collecting
from bottomline.pipelines.ingestion.nodes import read_rows, select_rows
from bottomline.pipelines.large import SOURCE_FILES
from bottomline.pipelines.related import storing
from bottomline.pipelines.wiring import PARAMETERS, without


def create_pipeline(
    features: Pipeline | None = None, absent: Collection[str] = (), related: Sequence[str] = ()
) -> Pipeline:
    """Return the nodes from the source to the table, with any ``features`` between them."""
    sources = {"parameters": PARAMETERS, "source_table": "source_table", "test_file": "test_file"}
    inputs = sources | {"model_file": "model_file"}
    nodes = []
    if not features:  # A user's own nodes take all the rows at once.
        inputs[SOURCE_FILES] = SOURCE_FILES
    else:
        inputs |= {"features": "features", "with_features": min(features.outputs())}
        nodes = [
            Node(func=read_rows, inputs=without(absent, sources), outputs=ROWS, name="read_rows"),
            *features.nodes,
            collecting(features),
        ]
    return Pipeline(
        [
            *nodes,
            Node(
                func=select_rows,
                inputs=without(absent, inputs),
                outputs=["table", "table_record"],
                name="select_rows",
            ),
            *map(storing, related),
        ]
    )
