"""What happens around a run: the parameters are checked first, and the result is told last."""

import os
import sys
from pathlib import Path
from typing import Any

import click
from kedro.framework.context import KedroContext
from kedro.framework.hooks import hook_impl
from kedro.io import DataCatalog
from kedro.pipeline import Pipeline

from bottomline.deploy.monitoring import scoring_sentences
from bottomline.errors import InputError
from bottomline.pipelines import tracking
from bottomline.pipelines.parameters import Parameters, check_parameters
from bottomline.report import findings, wording

RESULTS = ("report", "policy", "summary", "ledger", "trials", "decisions")


class RunHooks:
    """The project's hooks."""

    def __init__(self) -> None:
        self._paths: dict[str, str] = {}
        self._parameters: Parameters

    @hook_impl
    def after_context_created(self, context: KedroContext) -> None:
        """Check all parameters at once, with a user's objective importable from the project."""
        if str(context.project_path) not in sys.path:
            sys.path.append(str(context.project_path))
        self._parameters = check_parameters(context.config_loader["parameters"])
        if self._parameters.mlflow.uri:
            tracking.import_mlflow()

    @hook_impl
    def after_catalog_created(self, conf_catalog: dict[str, Any]) -> None:
        """Note where each dataset's file is."""
        self._paths = {
            name: entry["filepath"] for name, entry in conf_catalog.items() if "filepath" in entry
        }

    @hook_impl
    def before_pipeline_run(self, pipeline: Pipeline, catalog: DataCatalog) -> None:
        """Stop if a pipeline that runs alone lacks an earlier one's results."""
        for name in sorted(pipeline.inputs() & self._paths.keys()):
            if not catalog.exists(name):
                raise InputError(
                    f"{os.path.relpath(self._paths[name])} does not exist. Run the pipelines that "
                    "come before this one, or all of them with `kedro run`."
                )

    @hook_impl
    def after_pipeline_run(self, pipeline: Pipeline, catalog: DataCatalog) -> None:
        """End on the result, and on where the files are."""
        lines, written = [], pipeline.all_outputs() & self._paths.keys()
        names = [name for name in RESULTS if name in written] or sorted(written)
        places = {name: os.path.relpath(self._paths[name]) for name in names}
        if "summary" in pipeline.datasets():
            summary = catalog.load("summary")
            lines = [wording.search_sentence(summary), wording.blend_sentence(summary)]
            lines += wording.headline(summary) + wording.limit_sentences(summary)
            lines += findings.for_the_terminal(summary)
            if "report" in written and self._parameters.mlflow.uri:
                trials = catalog.load("trials")
                places["mlflow"] = tracking.log_run(self._parameters, summary, trials, self._paths)
        if "decisions" in written:
            lines = scoring_sentences(catalog.load("decisions"), self._parameters.report.currency)
            figures = places.pop("decisions")
            released = os.path.relpath(self._paths["released_policy"])
            places["policy"] = self._parameters.scoring.policy or released
            places |= {
                "decisions": str(Path(figures).with_name("decisions.csv")),
                "figures": figures,
            }
        width = max(map(len, places), default=0)
        lines += [f"  {name:<{width}}  {place}" for name, place in places.items()]
        click.echo("\n" + "\n".join(lines))
