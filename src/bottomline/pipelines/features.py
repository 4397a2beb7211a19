"""A user's feature nodes as one function, which scoring runs on each chunk."""

from functools import partial, update_wrapper
from typing import Any

import pandas as pd
from kedro.pipeline import Node, Pipeline

from bottomline.data.files import short_digest
from bottomline.features.computed import Features
from bottomline.pipelines.source import code_of, code_used_by

# The dataset that the feature nodes start from.
ROWS = "rows"


def collecting(features: Pipeline) -> Node:
    """Return the node that makes the dataset ``features``."""
    return Node(
        func=update_wrapper(partial(collect_features, features=features), collect_features),
        inputs=_other_inputs(features),
        outputs="features",
        name="collect_features",
    )


def collect_features(*inputs: Any, features: Pipeline) -> Features:
    """Return the feature nodes as one function of the rows, given their other ``inputs``."""
    given = dict(zip(_other_inputs(features), inputs, strict=True))
    settings = {name: one for name, one in given.items() if name.startswith("params:")}
    code = sorted(code_of(node.func) for node in features.nodes)
    digest = short_digest(repr((code, settings)).encode())
    helpers = short_digest(repr(code_used_by(node.func for node in features.nodes)).encode())
    return Features(partial(_run, features.nodes, given), f"{digest}-{helpers}")


def _other_inputs(features: Pipeline) -> list[str]:
    return sorted(features.inputs() - {ROWS})


def _run(nodes: list[Node], given: dict[str, Any], table: pd.DataFrame) -> Any:
    datasets = given | {ROWS: table}
    for node in nodes:
        datasets |= node.run({name: datasets[name] for name in node.inputs})
    return datasets[min(Pipeline(nodes).outputs())]
