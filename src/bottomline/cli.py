"""``kedro run`` with messages in place of tracebacks."""

from typing import Any

import click
from kedro.framework.cli.project import run as kedro_run

from bottomline.errors import hint
from bottomline.pipeline_registry import register_pipelines
from bottomline.terminal import plain_errors


@click.group(name="bottomline")
def cli() -> None:
    """Bottomline's commands inside a project, where Kedro finds them."""


@cli.command(params=kedro_run.params, help=kedro_run.help)
@click.pass_context
def run(context: click.Context, /, **options: Any) -> Any:
    """Run the pipelines."""
    known = register_pipelines()
    for name in options["pipelines"] or ():
        if name not in known:
            raise click.ClickException(f"There is no pipeline {name!r}. {hint(name, known)}")
    with plain_errors():
        return context.invoke(kedro_run, **options)
