"""The versions that a policy or a report was made with."""

import platform
from functools import cache
from importlib import import_module
from importlib.metadata import version

LIBRARIES = ("xgboost", "lightgbm", "catboost", "hyperopt", "sklearn", "pandas", "numpy", "scipy")


@cache
def versions() -> dict[str, str]:
    """Return those of Bottomline, of Python, and of each library that has a part in a figure."""
    ours = {"bottomline": version("bottomline"), "python": platform.python_version()}
    return ours | {name: import_module(name).__version__ for name in LIBRARIES}
