"""``kedro run`` as Kedro has it, except that bad input ends in a message and not a traceback."""

import warnings
from typing import Any

import click
from kedro.framework.cli.project import run as kedro_run

from bottomline.errors import InputError, hint
from bottomline.pipeline_registry import register_pipelines


@click.group(name="bottomline")
def cli() -> None:
    """Bottomline's commands."""


@cli.command(params=kedro_run.params, help=kedro_run.help)
@click.pass_context
def run(context: click.Context, /, **options: Any) -> Any:
    """Run the pipelines."""
    known = register_pipelines()
    for name in options["pipelines"] or ():
        if name not in known:
            raise click.ClickException(f"There is no pipeline {name!r}. {hint(name, known)}")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_, **__: click.echo(f"Warning: {text}", err=True)
            return context.invoke(kedro_run, **options)
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, InputError):
            cause = cause.__cause__  # Kedro wraps what a dataset raises.
        if cause is None:
            raise
        raise click.ClickException(str(cause)) from error
