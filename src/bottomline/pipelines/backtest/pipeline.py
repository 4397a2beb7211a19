"""The backtest pipeline."""

from collections.abc import Collection, Sequence

from kedro.pipeline import Node, Pipeline

from bottomline.pipelines import ingestion
from bottomline.pipelines.backtest.nodes import run_backtest, write_backtest_page
from bottomline.pipelines.large import SOURCE_FILES
from bottomline.pipelines.related import with_related_inputs
from bottomline.pipelines.wiring import PARAMETERS, without


def create_pipeline(
    features: Pipeline | None = None, absent: Collection[str] = (), related: Sequence[str] = ()
) -> Pipeline:
    """Return the nodes from the source to the backtest's ledger, summary and page.

    The rows are read into datasets of its own, so the stored policy keeps those it was made from.
    """
    reading = ingestion.create_pipeline(features, {*absent, SOURCE_FILES}, related)
    parameters = {name for name in reading.inputs() if name.startswith("params:")}
    sources = reading.inputs() - parameters - {"parameters"}
    own = {
        name: f"backtest_{name}" for name in with_related_inputs(["table", "table_record"], related)
    }
    reading = Pipeline(
        reading, inputs=sources, outputs=own, parameters=parameters, namespace="backtest"
    )
    inputs = {"parameters": PARAMETERS, "journal": "journal"} | own
    return reading + Pipeline(
        [
            Node(
                func=run_backtest,
                inputs=without(absent, inputs),
                outputs=["backtest_ledger", "backtest_summary"],
                name="run_backtest",
                tags="writes_journal",
            ),
            Node(
                func=write_backtest_page,
                inputs="backtest_summary",
                outputs="backtest_page",
                name="write_backtest_page",
            ),
        ]
    )
