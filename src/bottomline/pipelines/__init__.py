"""The Kedro pipelines. Each is a folder with ``nodes.py`` and ``pipeline.py``."""

from collections.abc import Mapping, Sequence

from kedro.pipeline import Pipeline

from bottomline.errors import InputError, hint
from bottomline.loading import without_collecting

with without_collecting():
    from bottomline.pipelines import (
        backtest,
        evaluation,
        ingestion,
        monitoring,
        reporting,
        repricing,
        scoring,
        search,
        splitting,
    )
    from bottomline.pipelines.features import ROWS
    from bottomline.pipelines.large import SOURCE_FILES
    from bottomline.pipelines.related import declared
    from bottomline.pipelines.wiring import INPUTS, OPTIONAL_INPUTS, PARAMETERS

DEFAULT = ("ingestion", "splitting", "search", "evaluation", "reporting")


def create_pipelines(
    features: Pipeline | None = None,
    *,
    namespace: str | None = None,
    inputs: Mapping[str, str] | None = None,
    related: Sequence[str] | None = None,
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
    related : list of str, optional
        With a namespace, the tables in its ``data.related``. Each is a dataset of that name.
    """
    inputs, features = dict(inputs or {}), features if features and features.nodes else None
    if unknown := [name for name in inputs if name not in INPUTS]:
        raise InputError(f"`inputs` has the key {unknown[0]!r}. {hint(unknown[0], INPUTS)}")
    if features and (ROWS not in features.inputs() or len(features.outputs()) != 1):
        raise InputError(f"The feature nodes must start from {ROWS!r} and end in one dataset.")

    absent = (
        {*OPTIONAL_INPUTS, "other_policy", SOURCE_FILES}.difference(inputs) if namespace else set()
    )
    tables = [*related] if related is not None else [] if namespace else declared()
    testing = evaluation.create_pipeline(absent, tables), reporting.create_pipeline(absent, tables)
    pipelines = {
        "ingestion": ingestion.create_pipeline(features, absent, tables),
        "splitting": splitting.create_pipeline(),
        "search": search.create_pipeline(absent, tables),
        "evaluation": testing[0],
        "reporting": testing[1],
        "repricing": sum(testing, repricing.create_pipeline()),
        "scoring": scoring.create_pipeline(features, absent, tables),
        "backtest": backtest.create_pipeline(features, absent, tables),
    }
    if "outcomes" not in absent:
        pipelines["monitoring"] = monitoring.create_pipeline()

    if features:  # What the feature nodes read is the project's own, and keeps its name.
        inputs |= {name: name for name in features.inputs() - {ROWS, "parameters"}}
    inputs |= {name: name for name in tables}
    if namespace:
        inputs[PARAMETERS] = f"params:{namespace}"
    pipelines = {name: _renamed(one, inputs, namespace) for name, one in pipelines.items()}
    prefix = f"{namespace}." if namespace else ""
    named = {prefix + name: one for name, one in pipelines.items()}
    return named | {
        namespace or "__default__": sum((pipelines[name] for name in DEFAULT), Pipeline([]))
    }


def _renamed(pipeline: Pipeline, inputs: dict[str, str], namespace: str | None) -> Pipeline:
    """Give a pipeline's ``inputs`` the project's names, and put the rest under the namespace."""
    read = {name: own for name, own in inputs.items() if name in pipeline.inputs()}
    parameters = {name: own for name, own in read.items() if name.startswith("params:")}
    datasets = {name: own for name, own in read.items() if name not in parameters}
    return Pipeline(pipeline, inputs=datasets, parameters=parameters, namespace=namespace)
