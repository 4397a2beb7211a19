"""Around a run: the parameters are checked first, and the results are published last."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

import click
from kedro.framework.context import KedroContext
from kedro.framework.hooks import hook_impl
from kedro.framework.project import pipelines
from kedro.io import DataCatalog
from kedro.pipeline import Pipeline

from bottomline.deploy.promotion import Promoter
from bottomline.deploy.registry import run_name
from bottomline.deploy.runs import Run, own_output
from bottomline.deploy.totals import scoring_sentences
from bottomline.deploy.tracking import absolute_uri
from bottomline.errors import InputError, hint
from bottomline.objectives.constraints import KINDS
from bottomline.partitions.workers import release_memory
from bottomline.pipelines.config import ConfigLoader
from bottomline.pipelines.datasets import DecisionsDataset, Result
from bottomline.pipelines.parameters import Parameters, check_parameters
from bottomline.pipelines.policies import RegistryDataset
from bottomline.pipelines.provenance import settings_of
from bottomline.pipelines.scoring.runs import log_served
from bottomline.pipelines.wiring import PARAMETER
from bottomline.report.monitoring import monitoring_sentences
from bottomline.report.printed import candidate_sentences, result_sentences, run_sentences

# The results that a run ends by naming, with their labels.
SHOWN = {"report": "report", "model_card": "card"}
SHOWN |= {name: name for name in ("policy", "summary", "ledger", "trials")}
SHOWN |= {
    f"{pipeline}_{name}": name
    for pipeline in ("monitoring", "backtest")
    for name in ("page", "summary", "ledger")
}
MARKERS = "data/.runs"


class RunHooks:
    """The hooks of a project whose settings name ``ConfigLoader``."""

    def __init__(self) -> None:
        self._parameters: Parameters
        self._project: Path
        self._loader: ConfigLoader
        # By the catalog's identity, as one process may have several sessions at once.
        self._runs: dict[int, Run] = {}

    @hook_impl
    def after_context_created(self, context: KedroContext) -> None:
        """Check all parameters at once, with a line for each mistake."""
        assert isinstance(context.config_loader, ConfigLoader)
        self._loader = context.config_loader
        parameters = self._loader["parameters"]
        _check_other_keys(self._loader)
        self._parameters = check_parameters(parameters[PARAMETER])
        self._project = context.project_path
        if uri := self._parameters.mlflow.uri:  # Kedro does the same for the catalog's paths.
            parameters[PARAMETER]["mlflow"]["uri"] = absolute_uri(uri, self._project)

    @hook_impl
    def before_pipeline_run(self, pipeline: Pipeline, catalog: DataCatalog) -> None:
        """Give the run files of its own, so that no other run can mix with it."""
        results = _results(pipeline.datasets(), catalog)
        name = next((one.history.name for one in results.values() if one.history), None)
        run = Run(name or run_name(), markers_folder(self._project, catalog))
        if isinstance(registry := catalog.get("registry"), RegistryDataset):
            registry.settle()  # It takes over any released policy while its rows are there.
            if "decision_log" in pipeline.inputs():
                log_served(
                    self._parameters, registry.load(), catalog.load("decision_log"), catalog.load
                )
        inputs = [one.location for key, one in results.items() if key in pipeline.inputs()]
        self._runs[id(catalog)] = run
        try:
            run.begin(inputs, [one.location for one in results.values()])
        except BaseException:
            self._runs.pop(id(catalog)).discard()
            raise
        for result in results.values():
            result.run = run.name

    @hook_impl
    def before_node_run(self) -> None:
        """Give back what the last node and the loading of this one's inputs have freed."""
        release_memory()

    @hook_impl
    def on_pipeline_error(self, pipeline: Pipeline, catalog: DataCatalog) -> None:
        """Keep the earlier results, unless the run has stored a candidate or logged decisions."""
        decisions = self._decisions(pipeline, catalog)
        run, outputs = self._ended(pipeline, catalog), _results(pipeline.all_outputs(), catalog)
        written = {key: own_output(one.location, run.name) for key, one in outputs.items()}
        if "candidate" in outputs and all(one.exists() for one in written.values()):
            run.publish()
        elif decisions and own_output(decisions.location, run.name).exists():
            for name in written.keys() - {"decisions"}:
                written[name].remove()
            run.publish()
        else:
            run.discard()

    @hook_impl
    def after_pipeline_run(self, pipeline: Pipeline, catalog: DataCatalog) -> None:
        """Publish the run's results. End on what they say, and on where the files are."""
        decisions = self._decisions(pipeline, catalog)
        lines = [*self._sentences(pipeline, catalog, decisions)]
        is_latest = self._ended(pipeline, catalog).publish()
        places = _places(pipeline.all_outputs(), catalog, decisions, in_history=not is_latest)
        if decisions and not decisions.is_versioned and not decisions.dataset:
            decisions.in_other_format.remove()  # An earlier run's, which the history keeps.
            places |= {"this run's copy": decisions.history.shown} if decisions.history else {}
        if not is_latest:
            lines.append(
                "Another run has finished meanwhile, so this one's files are in the history."
            )
        if "mlflow_model" in pipeline.outputs() and self._parameters.mlflow.uri:
            places["mlflow"] = catalog.load("mlflow_model")
        width = max(map(len, places), default=0)
        lines += [f"  {name:<{width}}  {place}" for name, place in places.items()]
        click.echo("\n" + "\n".join(lines))

    def _ended(self, pipeline: Pipeline, catalog: DataCatalog) -> Run:
        for result in _results(pipeline.datasets(), catalog).values():
            result.run = None
        return self._runs.pop(id(catalog))

    def _decisions(self, pipeline: Pipeline, catalog: DataCatalog) -> DecisionsDataset | None:
        """Return the files that got the run's decisions, which another process may have written."""
        decisions = catalog.get("decisions") if "decisions" in pipeline.all_outputs() else None
        if not isinstance(decisions, DecisionsDataset):
            return None
        shadow = decisions.shadow
        shadow.run = decisions.run
        is_shadow = self._parameters.scoring.policy and shadow.exists()
        is_shadow = is_shadow and shadow.load()["run"] > self._runs[id(catalog)].name
        return shadow if is_shadow else decisions

    def _sentences(
        self, pipeline: Pipeline, catalog: DataCatalog, decisions: DecisionsDataset | None
    ) -> Iterator[str]:
        if "summary" in pipeline.datasets() and catalog.exists("summary"):
            summary = catalog.load("summary")
            yield from run_sentences(summary)
            if "candidate" in pipeline.all_outputs():
                yield from candidate_sentences(summary)
                yield from filter(None, [self._advice(catalog)])
        if decisions:
            figures = decisions.load()
            yield from scoring_sentences(figures, self._parameters.report.currency)
            if table := figures.get("table"):
                yield (
                    f"The decisions are in the table {table['name']!r}, as the run {table['run']}."
                    + " It already had them, so no row was added."
                    * (table["run"] != figures["run"])
                )
        if "backtest_summary" in pipeline.all_outputs() and catalog.exists("backtest_summary"):
            yield from result_sentences(catalog.load("backtest_summary"))
        if "monitoring_summary" in pipeline.all_outputs() and catalog.exists("monitoring_summary"):
            yield from monitoring_sentences(catalog.load("monitoring_summary"))

    def _advice(self, catalog: DataCatalog) -> str | None:
        """Say how to promote the candidate. The command will not have this run's `--params`."""
        parameters, registry = self._parameters, catalog.load("registry")
        with suppress(InputError):  # Files that need `--params` get them every time.
            parameters = check_parameters(self._loader.written_parameters())
        promoter = Promoter(registry, settings_of(parameters))
        return promoter.advice(registry.version(catalog.load("candidate")))


def markers_folder(project: Path, catalog: DataCatalog) -> Path:
    """Return the local folder in which a project's runs show that they are under way."""
    registry = getattr(catalog.get("registry"), "location", None)
    return (
        registry.folder_for_locks() / "runs"
        if registry and not registry.is_local
        else project / MARKERS
    )


def _results(names: Collection[str], catalog: DataCatalog) -> dict[str, Result]:
    datasets = {name: catalog.get(name) for name in sorted(names)}
    return {
        k: one for k, one in datasets.items() if isinstance(one, Result) and not one.is_versioned
    }


def _places(
    written: Collection[str],
    catalog: DataCatalog,
    decisions: DecisionsDataset | None,
    *,
    in_history: bool,
) -> dict[str, str]:
    """Return the files to point the user to."""
    results = {
        name: one for name in sorted(written) if isinstance(one := catalog.get(name), Result)
    }
    shown = {label: results[name] for name, label in SHOWN.items() if name in results}
    if {"next_table", "monitoring_summary"} <= {*results}:
        is_written = "rows" in (catalog.load("monitoring_summary")["next_table"] or ())
        shown |= {"next table": results["next_table"]} if is_written else {}
    if decisions:
        shown = ({} if decisions.dataset else {"decisions": decisions.lines}) | {
            "figures": decisions
        }
    places = {}
    for label, one in (shown or results).items():
        if file := one.history and one.history / one.location.name if in_history else one.location:
            places[label] = file.shown
    return places


def _check_other_keys(loader: ConfigLoader) -> None:
    """Stop on a key that nothing reads, if `--params` brings it in or it looks like one of ours."""
    parameters, conf = loader["parameters"], Path(loader.conf_source)
    limits = {kind: f"search.limits.{kind}" for kind in KINDS}
    meant = limits | {key: f"objective.{key}" for key in parameters.get("objective") or ()}
    for name, section in Parameters.model_fields.items():
        meant |= {key: f"{name}.{key}" for key in getattr(section.annotation, "model_fields", ())}
    meant |= {name: name for name in Parameters.model_fields}
    others = sorted(map(str, parameters.keys() - Parameters.model_fields - {PARAMETER}))
    if not others or not conf.is_dir():
        return
    read = [name for pipeline in pipelines.values() for name in pipeline.inputs()]
    text = "\n".join(read + [file.read_text("utf-8", "replace") for file in conf.rglob("*.y*ml")])
    for key in others:
        name = re.escape(key)
        if "parameters" in read or re.search(rf"(params:\s*|\$\{{){name}\b|\b{name}: &", text):
            continue
        inner = parameters[key] if isinstance(parameters.get(key), dict) else {}
        close = get_close_matches(key, meant, n=1, cutoff=0.8) or [*limits.keys() & inner]
        if close:
            raise InputError(f"There is no parameter `{key}`. Did you mean {meant[close[0]]!r}?")
        if key in loader.added_keys:
            raise InputError(f"There is no parameter `{key}`. {hint(key, Parameters.model_fields)}")
