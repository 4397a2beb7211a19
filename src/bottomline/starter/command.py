"""The ``bottomline`` command. It keeps clear of Kedro's own, which logs as it is imported."""

import re
import shlex
from pathlib import Path

import click

from bottomline.data.reading import TableFile
from bottomline.errors import InputError
from bottomline.starter.project import PARAMETERS, write_project
from bottomline.terminal import plain_errors


@click.group()
def main() -> None:
    """Tune classifiers for money, not accuracy."""


@main.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--data", type=click.Path(path_type=Path), help="Your table. Without it, an example.")
@click.option("--target", help="The column of outcomes.")
@click.option("--positive", help="Which of two labels is the event to act on.")
@click.option(
    "--encoding",
    default=TableFile.encoding,
    help="The text file's encoding. UTF-8, UTF-16 and cp1252 are read without this option.",
)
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
    with plain_errors():
        try:
            write_project(folder, table, positive)
        except InputError as error:  # There are no parameters yet, so name the options.
            words = re.sub(r"`(?:data\.)?(positive|encoding|sheet)`", r"`--\1`", str(error))
            raise InputError(words) from error
    click.echo(f"Wrote {folder}. Say what a decision is worth in {folder / PARAMETERS}, then run")
    click.echo(f"  cd {shlex.quote(str(folder))} && kedro run")
