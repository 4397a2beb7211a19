"""Loading the configuration of a project that is all about one Bottomline policy."""

import re
import warnings
from functools import cache, partial
from pathlib import Path
from typing import Any

from kedro.config import MissingConfigException, OmegaConfigLoader
from kedro.io.core import parse_dataset_definition
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from bottomline.data.labels import index_of
from bottomline.deploy.registry import EarlierResults, run_name
from bottomline.errors import InputError
from bottomline.pipelines import create_pipelines, related
from bottomline.pipelines.datasets import DecisionsDataset
from bottomline.pipelines.features import ROWS
from bottomline.pipelines.large import SOURCE_FILES
from bottomline.pipelines.parameters import Parameters
from bottomline.pipelines.wiring import INPUTS, PARAMETER

# Kedro's own use of OmegaConf, which a user can do nothing about.
warnings.filterwarnings("ignore", message=r"register_new_resolver\(\) is deprecated")

SECTIONS = [*Parameters.model_fields]
GLOBAL_SECTIONS = {"data", "objective", "model", "scoring", "monitoring"}
PANDAS_TABLE = re.compile(
    r"(kedro_datasets\.)?pandas\.(\w+\.)?(?P<format>SQLQuery|SQLTable|CSV|Parquet|Feather|Excel)Dataset"
)
DOLLAR_SIGN = r"For a plain dollar sign before a brace, write '\${value}', in single quotes."


class ConfigLoader(OmegaConfigLoader):
    """Kedro's loader, with rules that keep one table's payoffs and results from another's.

    An environment with its own ``data`` inherits none of Bottomline's sections. ``--params``
    changes single keys, where Kedro would drop the rest of a section that is inherited.

    The catalog gets five sections as globals, such as ``${globals:data.path}``. ``${globals:run}``
    is the environment's name, and ``${globals:history}`` is a folder for this run alone.
    """

    def __init__(
        self,
        conf_source: str | Path,
        env: str | None = None,
        runtime_params: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        given = runtime_params or {}
        self._plain = partial(type(self), conf_source, env, None, **options)
        try:
            kedro = OmegaConfigLoader(conf_source, env, **options)
            shared, names = kedro["globals"], (kedro.base_env, env or kedro.default_run_env)
            base, own = (_read(conf_source, name, given, shared, options) for name in names)
        except (MissingConfigException, OmegaConfBaseException, YAMLError, ValueError) as error:
            advice = f"\n{DOLLAR_SIGN}" * isinstance(error, OmegaConfBaseException)
            raise InputError(f"The parameters cannot be loaded. {error}{advice}") from error
        if "data" in own:
            base = {key: one for key, one in base.items() if key not in SECTIONS}
        parameters = _overridden(base | own, given)
        self.added_keys = parameters.keys() - (base | own)  # Only `--params` has them.
        ours = {key: parameters[key] for key in SECTIONS if key in parameters}
        super().__init__(conf_source, env, runtime_params, **options)
        run = self.base_env if env in (None, self.default_run_env) else env
        folders = {"run": run, "history": f"data/09_history/{run}/{run_name()}"}
        self["parameters"] = parameters | {PARAMETER: ours}
        sections = {key: ours[key] for key in ours.keys() & GLOBAL_SECTIONS}
        self._related = _related_in(ours)
        related.declare(self._related)
        self["globals"] = literal(_overridden(shared, sections)) | folders

    def written_parameters(self) -> dict[str, Any]:
        """Return Bottomline's sections as the files have them, without any `--params`."""
        try:
            return (self._plain() if self.runtime_params else self)["parameters"][PARAMETER]
        finally:
            self._register_globals_resolver()  # OmegaConf has only one, which each loader takes.

    def __getitem__(self, key: str) -> dict[str, Any]:
        config = super().__getitem__(key)
        if key != "catalog":
            return config
        if "released_policy" in config:
            raise InputError(
                "This catalog is from release 0.1. Make a new project with `bottomline init`, and "
                "copy its conf/base/catalog.yml over this one. Your stored results still open."
            )
        config = related.catalog_entries(self._related, config, self["globals"]["run"]) | config
        for name in config.keys() & {*INPUTS, *self._related}:
            config = config | {name: _with_exact_numbers(config[name])}
        if "source_table" in config:
            config = config | _in_place(config["source_table"])
        if "decisions" in config:
            config = config | {"decisions": _collecting(config["decisions"], self["globals"])}
        if "monitoring_page" in config:
            config = _added_entries(self["globals"]) | config
        earlier = {name: _address_of(config.get(name, {})) for name in EarlierResults._fields}
        earlier["history"] = {"path": self["globals"]["history"].rpartition("/")[0]}
        if "registry" in config and all(one["path"] for one in earlier.values()):
            config = config | {"registry": {"earlier": earlier} | config["registry"]}
        return config


@cache
def own_datasets() -> set[str]:
    """Return the names that Bottomline's pipelines use, which no related table may have."""
    names = {name for one in create_pipelines(related=()).values() for name in one.datasets()}
    return names | {"parameters", ROWS, "features"}


def _related_in(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the related tables by name. Any other mistake is for the check of the parameters."""
    tables = data.get("related") if isinstance(data := parameters.get("data"), dict) else None
    if not (isinstance(tables, dict) and tables):
        return {}
    for name in tables:
        if not re.fullmatch(r"[A-Za-z]\w*", str(name), re.ASCII) or name in own_datasets():
            raise InputError(
                f"A related table cannot be called {name!r}. Give it a name of letters, digits and "
                "underscores that none of Bottomline's own datasets has."
            )
    return tables


def _in_place(entry: dict[str, Any]) -> dict[str, Any]:
    """Return the table's entry, and one that gives its partitions to the nodes after ingestion."""
    kind, own = str(entry.get("type")), "bottomline.pipelines.datasets.LocationDataset"
    if kind == "bottomline.pipelines.datasets.PathDataset":
        return dict.fromkeys(["source_table", SOURCE_FILES], entry | {"type": own})
    is_lazy = kind.removeprefix("kedro_datasets.").startswith("dask.")
    return {SOURCE_FILES: entry if is_lazy else {"type": own, "path": None}}


def _address_of(entry: dict[str, Any]) -> dict[str, Any]:
    options = {key: entry[key] for key in ("credentials", "fs_args") if key in entry}
    return {"path": entry.get("filepath")} | options


def _added_entries(folders: dict[str, Any]) -> dict[str, Any]:
    """Return the entries that a catalog of release 0.2 lacks."""
    files = {
        "next_table": ("pandas.ParquetDataset", "07_model_output", "next_table.parquet"),
        "backtest_ledger": ("pandas.CSVDataset", "07_model_output", "backtest_ledger.csv"),
        "backtest_summary": ("json.JSONDataset", "07_model_output", "backtest_summary.json"),
        "backtest_page": ("text.TextDataset", "08_reporting", "backtest.html"),
    }
    return {
        name: {
            "type": "bottomline.pipelines.datasets.AtomicDataset",
            "skip_empty": name == "next_table",
            "dataset": dataset,
            "filepath": f"data/{layer}/{folders['run']}/{file}",
            "history": {"path": folders["history"]},
        }
        for name, (dataset, layer, file) in files.items()
    }


def _collecting(entry: dict[str, Any], folders: dict[str, Any]) -> dict[str, Any]:
    """Put any other dataset for the decisions inside the one that collects their chunks."""
    if issubclass(parse_dataset_definition({"type": entry.get("type")})[0], DecisionsDataset):
        return entry
    return {
        "type": "bottomline.pipelines.datasets.DecisionsDataset",
        "filepath": f"data/07_model_output/{folders['run']}/monitoring.json",
        "history": {"path": folders["history"]},
        "dataset": entry,
    }


def _with_exact_numbers(entry: dict[str, Any]) -> dict[str, Any]:
    """Keep pandas from making floats of whole numbers beside a null, which rounds long ids."""
    if not (found := PANDAS_TABLE.fullmatch(str(entry.get("type")))):
        return entry
    if found["format"].startswith("SQL"):
        return entry | {"type": f"bottomline.pipelines.sql.{found['format']}Dataset"}
    load_args = {"dtype_backend": "numpy_nullable"} | (entry.get("load_args") or {})
    return entry | {"load_args": load_args}


def literal(value: Any) -> Any:
    """Keep Kedro from reading ``${...}`` in a column's name as an instruction."""
    if isinstance(value, dict):
        return {key: literal(one) for key, one in value.items()}
    if isinstance(value, list):
        return [*map(literal, value)]
    return value.replace("${", r"\${") if isinstance(value, str) else value


def _read(source: str | Path, env: str, given: Any, shared: Any, options: Any) -> dict[str, Any]:
    """Load one environment's parameters, with the ``given`` ones in its ``${...}`` only."""
    alone = options | {"base_env": env, "default_run_env": env}
    loader = OmegaConfigLoader(source, env, given, **alone)
    loader["globals"] = literal(shared)
    # Under any other name than "parameters", Kedro merges nothing into them.
    loader.config_patterns["written"] = loader.config_patterns["parameters"]
    written = loader["written"]
    # A plain ${fee} follows `--params fee=2` too. The resolver has kept all the given ones.
    loader.runtime_params = {
        key: one for key, one in given.items() if key in written.keys() - SECTIONS or key[0] == "_"
    }
    return loader["parameters"] if loader.runtime_params else written


def _overridden(old: Any, new: Any) -> Any:
    """Merge key by key. A section that gets another ``type``, or is {}, keeps no old key."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    if new.get("type", old.get("type")) != old.get("type"):
        return new
    merged, keys = dict(old), list(old)
    for given, value in new.items():
        # On the command line a key is text, where YAML has read the outcome 1, or yes as true.
        place = index_of(given, keys)
        key = given if place is None else keys[place]
        merged[key] = {} if value == {} else _overridden(old.get(key), value)
    return merged
