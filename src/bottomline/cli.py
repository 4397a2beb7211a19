"""``kedro run`` with messages in place of tracebacks."""

import re
from typing import Any

import click
from kedro.framework.cli.project import run as kedro_run
from kedro.framework.project import pipelines
from kedro.io import DatasetError

from bottomline.errors import InputError, hint
from bottomline.terminal import plain_errors


@click.group(name="bottomline")
def cli() -> None:
    """Bottomline's commands inside a project, where Kedro finds them."""


@cli.command(params=kedro_run.params, help=kedro_run.help)
@click.pass_context
def run(context: click.Context, /, **options: Any) -> Any:
    """Run the pipelines."""
    with plain_errors(DatasetError):
        for name in options["pipelines"] or ():
            if name not in pipelines:
                raise InputError(f"There is no pipeline {name!r}. {hint(name, pipelines)}")
        if "scoring" in (options["pipelines"] or ()):
            options["is_async"] = False  # Kedro cannot save a generator node's chunks that way.
        try:
            return context.invoke(kedro_run, **options)
        except ValueError as error:
            if str(error).startswith(("Pipeline does not contain", "Pipeline contains no nodes")):
                raise InputError(f"{error} Check the names that select nodes.") from error
            if lacking := re.match(r"Pipeline input\(s\) \{(.*)\} not found", str(error)):
                advice = "Add each to parameters.yml, without `params:`, or to catalog.yml."
                raise InputError(f"A node needs {lacking[1]}. {advice}") from error
            raise
