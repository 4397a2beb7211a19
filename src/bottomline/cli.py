"""The ``bottomline`` command, and ``kedro run`` with messages in place of tracebacks."""

import errno
import re
import shlex
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from kedro.framework.cli.project import run as kedro_run

from bottomline.data.reading import TableFile
from bottomline.errors import InputError, hint
from bottomline.pipeline_registry import register_pipelines
from bottomline.starter.project import PARAMETERS, write_project

NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_, **__: click.echo(f"Warning: {text}", err=True)
            yield
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None:  # Kedro wraps what a dataset raises.
            if isinstance(cause, InputError):
                raise click.ClickException(str(cause)) from error
            if isinstance(cause, OSError) and cause.errno in NO_ROOM:
                message = "The disk is full. Make room and run again: earlier results are whole."
                raise click.ClickException(message) from error
            cause = cause.__cause__
        raise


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
    with _plain_errors():
        return context.invoke(kedro_run, **options)


@click.group()
def main() -> None:
    """Tune classifiers for money, not accuracy."""


@main.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--data", type=click.Path(path_type=Path), help="Your table. Without it, an example.")
@click.option("--target", help="The column of outcomes.")
@click.option("--positive", help="Which of two labels is the event to act on.")
@click.option("--encoding", default=TableFile.encoding, help="That of a text file, if not UTF-8.")
@click.option("--sheet", help="The sheet of a workbook, if several have the target.")
def init(
    folder: Path,
    data: Path | None,
    target: str | None,
    positive: str | None,
    encoding: str,
    sheet: str | None,
) -> None:
    """Write a Kedro project to FOLDER."""
    if (data is None) != (target is None) or (data is None and positive is not None):
        raise click.UsageError("Give --data and --target together.")
    table = TableFile(data, [target], encoding, sheet, "--data") if data and target else None
    with _plain_errors():
        try:
            write_project(folder, table, positive)
        except InputError as error:  # There are no parameters yet, so name the options.
            words = re.sub(r"`(?:data\.)?(positive|encoding|sheet)`", r"`--\1`", str(error))
            raise InputError(words) from error
    click.echo(f"Wrote {folder}. Say what a decision is worth in {folder / PARAMETERS}, then run")
    click.echo(f"  cd {shlex.quote(str(folder))} && kedro run")
