"""Loading the configuration so that the catalog follows the parameters."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kedro.config import MissingConfigException, OmegaConfigLoader
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from bottomline.data.labels import place_of
from bottomline.errors import InputError


class ConfigLoader(OmegaConfigLoader):
    """Kedro's loader, with globals for the catalog and ``--params`` applied last.

    ``${globals:data}``, ``objective`` and ``scoring`` are those sections of the parameters.
    ``${globals:run}`` is the environment's name, which keeps each environment's results apart,
    and ``${globals:history}`` is a folder for this run alone.

    Kedro applies ``--params`` to each environment before it merges them. A single key would
    then take the place of a whole section that only ``base`` defines.
    """

    def __init__(
        self,
        conf_source: str | Path,
        env: str | None = None,
        runtime_params: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        try:
            from_files = _from_files(conf_source, env, options)
        except (MissingConfigException, OmegaConfBaseException, YAMLError, ValueError) as error:
            raise InputError(f"The parameters cannot be loaded. {error}") from error
        super().__init__(conf_source, env, runtime_params, **options)
        self["parameters"] = parameters = _overridden(
            {"report": {}, "scoring": {}} | from_files, runtime_params or {}
        )
        run = self.base_env if env in (None, self.default_run_env) else env
        history = f"data/09_history/{run}/{datetime.now(UTC):%Y-%m-%dT%H.%M.%S.%fZ}"
        sections = {
            name: literal(parameters.get(name)) for name in ("data", "objective", "scoring")
        }
        self["globals"] = self["globals"] | sections | {"run": run, "history": history}


def _from_files(conf_source: str | Path, env: str | None, options: dict[str, Any]) -> Any:
    """Load the parameters. An environment that has a table of its own inherits none of them."""
    loader = OmegaConfigLoader(conf_source, env, **options)
    merged, name = loader["parameters"], env or loader.default_run_env
    alone: dict[str, Any] = options | {"base_env": name, "default_run_env": name}
    with suppress(MissingConfigException):
        if "data" in (own := OmegaConfigLoader(conf_source, **alone)["parameters"]):
            return {"split": {}, "search": {}, "seed": 0} | own
    return merged


def literal(value: Any) -> Any:
    """Keep Kedro from reading ``${...}`` in a column's name as an instruction."""
    if isinstance(value, dict):
        return {key: literal(one) for key, one in value.items()}
    if isinstance(value, list):
        return [*map(literal, value)]
    return value.replace("${", r"\${") if isinstance(value, str) else value


def _overridden(old: Any, new: Any) -> Any:
    """Merge key by key. A section that gets another ``type``, or is {}, keeps no old key."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    if new.get("type", old.get("type")) != old.get("type"):
        return new
    merged, keys = dict(old), list(old)
    for given, value in new.items():
        # On the command line a key is text, where YAML has read the outcome 1, or yes as true.
        place = place_of(given, keys)
        key = given if place is None else keys[place]
        merged[key] = {} if value == {} else _overridden(old.get(key), value)
    return merged
