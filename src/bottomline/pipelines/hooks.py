"""What happens around a run: the parameters are checked first, and the result is printed last."""

import os
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click
from kedro.framework.context import KedroContext
from kedro.framework.hooks import hook_impl
from kedro.framework.project import pipelines
from kedro.io import DataCatalog
from kedro.pipeline import Pipeline

from bottomline.deploy.monitoring import scoring_sentences
from bottomline.errors import InputError
from bottomline.pipelines import PARAMETER
from bottomline.report import findings, wording
from bottomline.workflow.parameters import Parameters, check_parameters

RESULTS = ("report", "policy", "summary", "ledger", "trials")


class RunHooks:
    """The hooks of a project whose settings name ``ConfigLoader``."""

    def __init__(self) -> None:
        self._paths: dict[str, str] = {}
        self._parameters: Parameters

    @hook_impl
    def after_context_created(self, context: KedroContext) -> None:
        """Check all parameters at once, with a line for each mistake."""
        parameters = context.config_loader["parameters"]
        _check_other_keys(parameters, Path(context.config_loader.conf_source))
        self._parameters = check_parameters(parameters[PARAMETER])

    @hook_impl
    def after_catalog_created(self, conf_catalog: dict[str, Any]) -> None:
        """Note where each dataset's file is."""
        paths = {
            name: str(one["filepath"]) for name, one in conf_catalog.items() if "filepath" in one
        }
        self._paths = {k: one if "://" in one else os.path.relpath(one) for k, one in paths.items()}
        self._decisions = conf_catalog.get("decisions", {}).get("decisions", "decisions.csv")

    @hook_impl
    def after_pipeline_run(self, pipeline: Pipeline, catalog: DataCatalog) -> None:
        """End on the result, and on where the files are."""
        lines, written = [], pipeline.all_outputs() & self._paths.keys()
        names = [name for name in RESULTS if name in written] or sorted(written)
        places = {name: self._paths[name] for name in names}
        if "summary" in pipeline.datasets() and catalog.exists("summary"):
            summary = catalog.load("summary")
            lines = [wording.search_sentence(summary), wording.ensemble_sentence(summary)]
            lines += wording.headline(summary) + wording.constraint_sentences(summary)
            lines += findings.for_the_terminal(summary)
        if "mlflow_model" in pipeline.outputs() and self._parameters.mlflow.uri:
            places["mlflow"] = catalog.load("mlflow_model")
        if "decisions" in written:
            lines = scoring_sentences(catalog.load("decisions"), self._parameters.report.currency)
            figures = self._paths["decisions"]
            places = {
                "policy": self._parameters.scoring.policy or self._paths["released_policy"],
                "decisions": figures.removesuffix(Path(figures).name) + self._decisions,
                "figures": figures,
            }
        width = max(map(len, places), default=0)
        lines += [f"  {name:<{width}}  {place}" for name, place in places.items()]
        click.echo("\n" + "\n".join(lines))


def _check_other_keys(parameters: dict[str, Any], conf: Path) -> None:
    """Stop on a key that nothing reads, and that looks like one of ours misspelt or misplaced."""
    meant = {
        key: f"{name}.{key}"
        for name, section in Parameters.model_fields.items()
        for key in getattr(section.annotation, "model_fields", ())
    } | {name: name for name in Parameters.model_fields}
    others = sorted(map(str, parameters.keys() - Parameters.model_fields - {PARAMETER}))
    if not others or not conf.is_dir():
        return
    read = [name for pipeline in pipelines.values() for name in pipeline.inputs()]
    text = " ".join(read + [file.read_text("utf-8", "replace") for file in conf.rglob("*.y*ml")])
    for key in others:
        is_read = re.search(rf"(params:\s*|\$\{{){re.escape(key)}\b", text) or "parameters" in read
        if not is_read and (close := get_close_matches(key, meant, n=1, cutoff=0.8)):
            raise InputError(f"There is no parameter `{key}`. Did you mean {meant[close[0]]!r}?")
