"""The Kedro pipelines. Each node is a function of ``bottomline.workflow``."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator, Mapping
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
from kedro.pipeline import Node, Pipeline

from bottomline.errors import InputError, hint
from bottomline.workflow import rows, steps
from bottomline.workflow.parameters import Parameters

# The parameter that holds all of ours, where no namespace does.
PARAMETER = "bottomline"
ROWS, OPTIONAL = "rows", ("test_file", "model_file", "journal")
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
        ``test_file``, ``model_file`` and ``journal``.
    """
    inputs, features = dict(inputs or {}), features or Pipeline([])
    if unknown := [name for name in inputs if name not in INPUTS]:
        raise InputError(f"`inputs` has the key {unknown[0]!r}. {hint(unknown[0], INPUTS)}")
    if features.nodes and (ROWS not in features.inputs() or len(features.outputs()) != 1):
        raise InputError(f"The feature nodes must start from {ROWS!r} and end in one dataset.")
    absent = [name for name in OPTIONAL if namespace and name not in inputs]
    parts = _parts(features, absent, follows_parameters=not namespace)
    renamed = inputs | {name: name for name in features.inputs() - {ROWS}}
    renamed[f"params:{PARAMETER}"] = f"params:{namespace or PARAMETER}"
    for name, part in parts.items():
        own = {key: one for key, one in renamed.items() if key in part.inputs() - {"parameters"}}
        parameters = {key: own.pop(key) for key in [*own] if key.startswith("params:")}
        parts[name] = Pipeline(part, inputs=own, parameters=parameters, namespace=namespace)
    training = Pipeline(
        [one for name, one in parts.items() if name not in ("repricing", "scoring")]
    )
    parts["repricing"] += parts["evaluation"] + parts["reporting"]
    named = {f"{namespace}.{name}" if namespace else name: one for name, one in parts.items()}
    return named | {namespace or "__default__": training}


def _parts(
    features: Pipeline, absent: list[str], *, follows_parameters: bool
) -> dict[str, Pipeline]:
    def node(function: Callable[..., Any], inputs: str, outputs: str, **options: Any) -> Node:
        """Wire a function, which takes each dataset as the argument of the same name."""
        wired = {name: name for name in inputs.split() if name not in absent}
        wired = {"parameters": f"params:{PARAMETER}"} | wired | options.pop("more", {})
        taken = inspect.signature(function).parameters
        wired = {key: one for key, one in wired.items() if key != "parameters" or key in taken}
        made = outputs.split() if " " in outputs else outputs
        return Node(function, wired, made, name=function.__name__, **options)

    extra = {f"input_{at}": name for at, name in enumerate(sorted(features.inputs() - {ROWS}))}
    featured = dict(zip(["with_features"], features.outputs(), strict=False)) | extra
    charts = " ".join(f"{name}_chart" for name in steps.MAIN_CHARTS)
    read = [node(rows.read_rows, "source_table test_file", ROWS), *features.nodes]
    select = _bound(select_rows, features=features)
    decide = _bound(decide_rows, features=features, follows_parameters=follows_parameters)
    nodes = {
        "ingestion": [
            *(read if features.nodes else []),
            node(select, "source_table test_file model_file", "table table_record", more=featured),
        ],
        "splitting": [
            node(rows.split_rows, "table table_record", "train_rows test_rows split_record")
        ],
        "search": [
            node(
                steps.search_for_policy,
                "train_rows split_record journal model_file",
                "trials out_of_fold policy",
                confirms=None if "journal" in absent else "journal",
            )
        ],
        "evaluation": [
            node(
                steps.evaluate_policy, "policy train_rows test_rows split_record", "ledger summary"
            )
        ],
        "reporting": [
            node(steps.write_report, "summary policy", "report"),
            node(steps.draw_charts, "summary", charts),
            node(steps.release_policy, "policy report", "released_policy"),
            node(steps.track_run, "policy summary report trials", "mlflow_model"),
        ],
        "repricing": [
            node(steps.reprice_policy, "saved_policy out_of_fold table split_record", "policy")
        ],
        "scoring": [node(decide, "released_policy new_rows", "decisions", more=extra)],
    }
    return {name: Pipeline(some) for name, some in nodes.items()}


def select_rows(
    parameters: Parameters,
    source_table: rows.Source,
    test_file: rows.Source = None,
    model_file: Path | None = None,
    with_features: Any = None,
    *,
    features: Pipeline,
    **extra: Any,
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the checked rows that pass the filter, with the columns of any feature nodes."""
    own = _as_function(features, extra)
    return rows.select_rows(parameters, source_table, test_file, model_file, own, with_features)


def decide_rows(
    parameters: Parameters,
    released_policy: Any,
    new_rows: rows.Source,
    *,
    features: Pipeline,
    follows_parameters: bool,
    **extra: Any,
) -> Iterator[Any]:
    """Yield the decisions chunk by chunk, with the feature nodes run on each chunk."""
    if not follows_parameters and (parameters.scoring.path or parameters.scoring.policy):
        raise InputError(
            "Under a namespace, the catalog names the new rows and the policy. Remove "
            "`scoring.path` and `scoring.policy`."
        )
    yield from steps.decide_rows(
        parameters, released_policy, new_rows, _as_function(features, extra)
    )


def _bound(function: Callable[..., Any], **arguments: Any) -> Callable[..., Any]:
    return update_wrapper(partial(function, **arguments), function)


def _as_function(features: Pipeline, extra: dict[str, Any]) -> rows.Features | None:
    """Return feature nodes as one function of the rows, given their ``extra`` inputs."""
    if not features.nodes:
        return None
    names = sorted(features.inputs() - {ROWS})
    given = {name: extra[f"input_{at}"] for at, name in enumerate(names)}

    def run(table: pd.DataFrame) -> Any:
        datasets = given | {ROWS: table}
        for node in features.nodes:
            datasets |= node.run({name: datasets[name] for name in node.inputs})
        return datasets[min(features.outputs())]

    settings = {name: one for name, one in given.items() if name.startswith("params:")}
    code = sorted(_code_of(node.func) for node in features.nodes)
    return rows.Features(run, joblib.hash(repr((code, settings))))


def _code_of(function: Any) -> str:
    """Return a function's code without its comments and layout, or else its name."""
    try:
        source = inspect.getsource(getattr(function, "func", function))
        return ast.unparse(ast.parse(textwrap.dedent(source)))
    except (OSError, TypeError, SyntaxError):
        return str(getattr(function, "__qualname__", type(function).__qualname__))
