"""The Kedro pipelines, which wire the functions of ``bottomline.workflow``."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial, update_wrapper
from typing import Any

import pandas as pd
from kedro.pipeline import Node, Pipeline

from bottomline.data.files import short_digest
from bottomline.errors import InputError, hint
from bottomline.pipelines.source import code_of, code_used_by
from bottomline.workflow import reporting, rows, scoring, training
from bottomline.workflow.feature_nodes import Features

# The parameter that holds all of ours, where no namespace does.
PARAMETER = "bottomline"
ROWS, OPTIONAL = "rows", ("test_file", "model_file", "journal", "outcomes")
ON_REQUEST = ("repricing", "scoring", "monitoring")
INPUTS = ("source_table", "new_rows", *OPTIONAL)


def create_pipelines(
    features: Pipeline | None = None,
    *,
    namespace: str | None = None,
    inputs: Mapping[str, str] | None = None,
) -> dict[str, Pipeline]:
    """Return each pipeline by name, for a project's ``register_pipelines``.

    Parameters
    ----------
    features : Pipeline, optional
        Nodes that take the dataset ``rows``, and end in those rows with more columns. They run
        before training, and on each chunk of a file that is scored.
    namespace : str, optional
        The key that holds the parameters, and the prefix of every dataset, node and pipeline.
        The pipeline from a table to a report then has this name, and is not the default.
    inputs : dict, optional
        With a namespace, your own dataset for ``source_table`` and ``new_rows``, and for any of
        ``test_file``, ``model_file``, ``journal`` and ``outcomes``.
    """
    inputs, features = dict(inputs or {}), features or Pipeline([])
    if unknown := [name for name in inputs if name not in INPUTS]:
        raise InputError(f"`inputs` has the key {unknown[0]!r}. {hint(unknown[0], INPUTS)}")
    if features.nodes and (ROWS not in features.inputs() or len(features.outputs()) != 1):
        raise InputError(f"The feature nodes must start from {ROWS!r} and end in one dataset.")
    absent = {name for name in OPTIONAL if namespace and name not in inputs}
    absent |= set() if features.nodes else {"features", "with_features"}
    absent |= {"other_policy"} if namespace else set()
    parts = _parts(features, absent, namespaced=bool(namespace))
    renamed = inputs | {name: name for name in features.inputs() - {ROWS, "parameters"}}
    renamed[f"params:{PARAMETER}"] = f"params:{namespace or PARAMETER}"
    for name, part in parts.items():
        own = {key: one for key, one in renamed.items() if key in part.inputs()}
        parameters = {key: own.pop(key) for key in [*own] if key.startswith("params:")}
        parts[name] = Pipeline(part, inputs=own, parameters=parameters, namespace=namespace)
    default = Pipeline([parts[name] for name in parts if name not in ON_REQUEST])
    parts["repricing"] += parts["evaluation"] + parts["reporting"]
    named = {f"{namespace}.{name}" if namespace else name: one for name, one in parts.items()}
    return named | {namespace or "__default__": default}


def _parts(features: Pipeline, absent: set[str], *, namespaced: bool) -> dict[str, Pipeline]:
    datasets = {"parameters": f"params:{PARAMETER}"}
    datasets["with_features"] = min(features.outputs(), default="")

    def node(function: Callable[..., Any], *outputs: str, confirms: str | None = None) -> Node:
        """Wire a function, each of whose arguments takes the dataset of the same name."""
        arguments = inspect.signature(function).parameters.values()
        names = [one.name for one in arguments if one.kind is not one.KEYWORD_ONLY]
        inputs = {name: datasets.get(name, name) for name in names if name not in absent}
        made = [*outputs] if outputs[1:] else outputs[0]
        return Node(function, inputs, made, name=function.__name__, confirms=confirms)

    collect, compute = [], []
    if features.nodes:
        extra = sorted(features.inputs() - {ROWS})
        function = _bound(collect_features, features=features)
        collect = [Node(function, extra, "features", name="collect_features")]
        compute = [node(rows.read_rows, ROWS), *features.nodes]
    journal = None if "journal" in absent else "journal"
    decide = _bound(scoring.decide_rows, namespaced=namespaced)
    nodes = {
        "ingestion": [*collect, *compute, node(rows.select_rows, "table", "table_record")],
        "splitting": [node(rows.split_rows, "train_rows", "test_rows", "split_record")],
        "search": [
            node(training.search_for_policy, "trials", "out_of_fold", "policy", confirms=journal)
        ],
        "evaluation": [node(reporting.evaluate_policy, "ledger", "summary")],
        "reporting": [
            node(reporting.write_report, "report"),
            node(reporting.draw_charts, *(f"{name}_chart" for name in reporting.MAIN_CHARTS)),
            node(reporting.store_candidate, "candidate", "model_card"),
            node(reporting.track_run, "mlflow_model"),
        ],
        "repricing": [node(training.reprice_policy, "policy")],
        "scoring": [*collect, node(decide, "decisions")],
    }
    if "outcomes" not in absent:
        nodes["monitoring"] = [
            node(scoring.monitor_outcomes, "monitoring_ledger", "monitoring_summary", "experiment"),
            node(scoring.write_monitoring_page, "monitoring_page"),
        ]
    return {name: Pipeline(some) for name, some in nodes.items()}


def collect_features(*inputs: Any, features: Pipeline) -> Features:
    """Return the feature nodes as one function of the rows, given their other ``inputs``."""
    given = dict(zip(sorted(features.inputs() - {ROWS}), inputs, strict=True))
    settings = {name: one for name, one in given.items() if name.startswith("params:")}
    code = sorted(code_of(node.func) for node in features.nodes)
    digest = short_digest(repr((code, settings)).encode())
    helpers = short_digest(repr(code_used_by(node.func for node in features.nodes)).encode())
    return Features(partial(_run, features.nodes, given), f"{digest}-{helpers}")


def _run(nodes: list[Node], given: dict[str, Any], table: pd.DataFrame) -> Any:
    datasets = given | {ROWS: table}
    for node in nodes:
        datasets |= node.run({name: datasets[name] for name in node.inputs})
    return datasets[min(Pipeline(nodes).outputs())]


def _bound(function: Callable[..., Any], **arguments: Any) -> Callable[..., Any]:
    return update_wrapper(partial(function, **arguments), function)
