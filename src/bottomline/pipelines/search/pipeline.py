"""The search pipeline."""

from collections.abc import Collection, Sequence

from kedro.pipeline import Node, Pipeline

from bottomline.pipelines.large import SOURCE_FILES
from bottomline.pipelines.related import with_related_inputs
from bottomline.pipelines.search.nodes import search_for_policy
from bottomline.pipelines.wiring import PARAMETERS, without


def create_pipeline(absent: Collection[str] = (), related: Sequence[str] = ()) -> Pipeline:
    """Return the node from the training rows to a policy."""
    inputs = {
        "parameters": PARAMETERS,
        "train_rows": "train_rows",
        "split_record": "split_record",
        "journal": "journal",
        "model_file": "model_file",
        "table": "table",
        SOURCE_FILES: SOURCE_FILES,
    }
    return Pipeline(
        [
            Node(
                func=search_for_policy,
                inputs=with_related_inputs(without(absent, inputs), related),
                outputs=["trials", "out_of_fold", "policy"],
                name="search_for_policy",
                tags="writes_journal",
                confirms=None if "journal" in absent else "journal",
            ),
        ]
    )
