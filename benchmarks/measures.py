"""The command line of a module of measures."""

from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path


def run_measures(description: str, *measures: Callable[[Path], None]) -> None:
    """Run the measures that the command line names, or all of them."""
    by_name = {measure.__name__: measure for measure in measures}
    parser = ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds the tasks' files")
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    given = parser.parse_args()
    for name in given.only:
        by_name[name](given.data)
