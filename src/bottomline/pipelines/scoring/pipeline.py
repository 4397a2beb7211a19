"""The scoring pipeline."""

from collections.abc import Collection, Sequence
from functools import partial, update_wrapper

from kedro.pipeline import Node, Pipeline

from bottomline.pipelines.features import collecting
from bottomline.pipelines.related import PREFIX
from bottomline.pipelines.scoring.nodes import decide_rows
from bottomline.pipelines.wiring import PARAMETERS, without


def create_pipeline(
    features: Pipeline | None = None, absent: Collection[str] = (), related: Sequence[str] = ()
) -> Pipeline:
    """Return the nodes from new rows to their decisions, which compute any ``features``."""
    inputs = {
        "parameters": PARAMETERS,
        "registry": "registry",
        "decision_log": "decision_log",
        "new_rows": "new_rows",
        "other_policy": "other_policy",
    } | {PREFIX + name: name for name in related}
    nodes = []
    if features:
        inputs["features"] = "features"
        nodes = [collecting(features)]
    decide = partial(decide_rows, namespaced="other_policy" in absent)
    return Pipeline(
        [
            *nodes,
            Node(
                func=update_wrapper(decide, decide_rows),
                inputs=without(absent, inputs),
                outputs="decisions",
                name="decide_rows",
                tags=["writes_decision_log", "writes_registry"],
            ),
        ]
    )
