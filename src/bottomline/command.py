"""The ``bottomline`` command. Each subcommand imports what it needs, so that help is quick."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bottomline.errors import InputError
from bottomline.loading import without_collecting
from bottomline.terminal import plain_errors
from bottomline.versions import __version__

if TYPE_CHECKING:
    from bottomline.pipelines.project import Project


@click.group()
@click.version_option(__version__)
def main() -> None:
    """Tune models for money, not accuracy."""


@main.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.option(
    "--data", type=click.Path(path_type=Path), help="A file or a folder. By default, an example."
)
@click.option("--target", help="The column of outcomes.")
@click.option(
    "--related",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="Another table to learn from, as a file or a folder. Repeat it for each one.",
)
@click.option("--positive", help="Which of two labels is the event to act on.")
@click.option(
    "--outcome",
    type=click.Choice(["class", "number"]),
    help="Which objective to start from. By default, many different numbers are a number.",
)
@click.option(
    "--encoding",
    help="The text file's encoding. UTF-8, UTF-16 and cp1252 are read without this option.",
)
@click.option("--sheet", help="The sheet of a workbook, if several have the target.")
@click.option("--score", help="A column of scores to decide by, in place of a search.")
@click.option(
    "--model",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A fitted model's joblib or pickle file to decide by, in place of a search.",
)
@click.option("--trust", is_flag=True, help="Allow the --model file to be opened, which runs code.")
def init(
    folder: Path,
    data: Path | None,
    target: str | None,
    related: tuple[Path, ...],
    positive: str | None,
    outcome: str | None,
    encoding: str | None,
    sheet: str | None,
    score: str | None,
    model: Path | None,
    trust: bool,
) -> None:
    """Write a Kedro project to FOLDER."""
    if (data is None) != (target is None) or (
        data is None and (positive or outcome or score or model or related)
    ):
        raise click.UsageError("Give --data and --target together.")
    if sum(map(bool, (score, model, related))) > 1:
        raise click.UsageError("Give either --score or --model, and neither with --related.")
    if bool(model) != trust:
        raise click.UsageError("Opening a model runs code, so give --model and --trust together.")
    with without_collecting():
        from bottomline.data.locations import Location
        from bottomline.partitions.sources import Files
        from bottomline.starter.project import PARAMETERS, write_project

    table = None
    if data and target:
        table = Files(Location.local(data), target, encoding, sheet, "--data")
    with plain_errors():
        try:
            write_project(folder, table, positive, score or model, outcome, related)
        except InputError as error:  # There are no parameters yet, so name the options.
            words = re.sub(r"`(?:data\.)?(positive|encoding|sheet)`", r"`--\1`", str(error))
            raise InputError(words) from error
    click.echo(
        f"Wrote the project. Say what a decision is worth in {folder / PARAMETERS}, then run"
    )
    click.echo(f"  cd {shlex.quote(str(folder))} && kedro run")


def in_project(command: Callable[..., Iterable[str]]) -> Callable[..., None]:
    """Open the project that the current folder is in for a command, and print what it yields."""

    @click.option("--env", "-e", help="The environment, as for `kedro run`.")
    @click.option("--params", default="", help="Parameters to change, as for `kedro run`.")
    @click.option(
        "--conf-source", help="The configuration's folder or archive, as for `kedro run`."
    )
    @click.option("--namespace", help="The namespace that was given to create_pipelines.")
    @wraps(command)
    def opened(env: str, params: str, conf_source: str, namespace: str, **options: Any) -> None:
        from kedro.io import DatasetError

        from bottomline.pipelines.project import open_project

        with plain_errors(DatasetError), open_project(env, params, conf_source, namespace) as found:
            for line in command(found, **options):
                click.echo(line)

    return opened


@main.command()
@in_project
def policies(project: "Project") -> Iterable[str]:
    """List every policy with its gain, and show which one is live."""
    return project.promoter.list_policies()


@main.command()
@click.argument("policy", required=False)
@click.option("--force", is_flag=True, help="Promote it even if it fails the check.")
@click.option(
    "--min-impact-ratio",
    type=click.FloatRange(0, 1, min_open=True),
    help="Refuse it if a protected group's impact ratio is lower, such as 0.8.",
)
@in_project
def promote(project: "Project", policy: str | None, **options: Any) -> Iterator[str]:
    """Make POLICY live if it passes the check. Give its number, such as 7, or its stored name.

    By default it takes the newest, provided that the project's files describe it and that nobody
    has turned it down. The check also uses what monitoring found of the policy in shadow.
    """
    yield from project.promoter.promote(policy, **options)
    if project.tracker:
        project.tracker.mirror_live()


@main.command()
@in_project
def rollback(project: "Project") -> Iterator[str]:
    """Undo the latest promotion."""
    yield from project.promoter.rollback()
    if project.tracker:
        project.tracker.mirror_live()


@main.command()
@click.option(
    "--keep", type=click.IntRange(1), default=5, show_default=True, help="How many runs to keep."
)
@click.option(
    "--log-days",
    type=click.IntRange(0, 36_500),
    metavar="DAYS",
    help="Also remove the logged decisions that are older than DAYS.",
)
@click.option("--dry-run", is_flag=True, help="Only list what would be removed.")
@in_project
def prune(project: "Project", keep: int, log_days: int | None, dry_run: bool) -> Iterator[str]:
    """Remove old runs and journals. The live policy and the one before it always stay."""
    from bottomline.deploy import runs
    from bottomline.pipelines.scoring.runs import log_served

    registry = project.promoter.registry
    if project.decision_log and not dry_run:  # That needs the policies which decided.
        log_served(project.parameters, registry, project.decision_log, project.catalog.load)
    removed = runs.prune(registry, project.folders, keep, dry_run=dry_run)
    if log_days is not None and project.decision_log:
        removed += runs.prune_log(project.decision_log, registry, log_days, dry_run=dry_run)
    for folder in removed:
        yield f"{'Would remove' if dry_run else 'Removed'} {folder.shown}"
    if not removed:
        yield "There is nothing to remove."


@main.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Any other needs a token.")
@click.option("--port", type=click.IntRange(0, 65_535), default=8000, show_default=True)
@click.option("--workers", type=click.IntRange(1), default=1, help="The number of processes.")
@in_project
def serve(project: "Project", host: str, port: int, workers: int) -> Iterable[str]:
    """Decide live requests over HTTP by the live policy, and log each decision."""
    if not all(map(find_spec, ("orjson", "prometheus_client", "starlette", "uvicorn"))):
        raise InputError("This needs Uvicorn. Install Bottomline again, with its `serve` extra.")
    from bottomline.pipelines import serving

    serving.serve(project, (host, port), workers)
    return ["The service has stopped, and its decisions are in the log."]
