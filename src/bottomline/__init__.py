"""Tune gradient-boosted models for money, not accuracy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bottomline.loading import without_collecting
from bottomline.versions import __version__ as __version__

if TYPE_CHECKING:
    from bottomline.api import *  # noqa: F403
    from bottomline.api import __all__ as __all__
else:
    # The library loads at its first use, so that a command or a worker imports only what it needs.
    def __getattr__(name: str) -> Any:
        if name == "__all__" or not name.startswith("_"):
            with without_collecting():
                api = import_module("bottomline.api")
            globals().update({one: getattr(api, one) for one in ["__all__", *api.__all__]})
        if name not in globals():
            raise AttributeError(f"module 'bottomline' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*__getattr__("__all__"), *globals()})
