"""Errors and warnings as a command shows them."""

import errno
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import click

from bottomline.errors import InputError
from bottomline.loading import collecting_only_new

NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}


@contextmanager
def plain_errors(*also: type[Exception]) -> Iterator[None]:
    """Give a message in place of a traceback, if the user can put it right, as with ``also``."""
    try:
        with collecting_only_new(), warnings.catch_warnings():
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
        if isinstance(error, also):
            raise click.ClickException(str(error)) from error
        raise
