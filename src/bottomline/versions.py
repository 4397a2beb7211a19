"""The versions that a policy or a report was made with."""

import platform
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

# It is not read from the package's metadata, which the code inside an MLflow model lacks.
__version__ = "0.3.0"
LIBRARIES = ("xgboost", "lightgbm", "catboost", "hyperopt", "sklearn", "pandas", "numpy", "scipy")


def versions() -> dict[str, str]:
    """Return the versions of Bottomline, Python and the libraries, without importing any."""
    found = {"bottomline": __version__, "python": platform.python_version()}
    for name in LIBRARIES:
        # A loaded library may be installed under another name, such as xgboost-cpu.
        with suppress(PackageNotFoundError):
            found[name] = getattr(sys.modules.get(name), "__version__", None) or version(name)
    return found
