"""Kedro's settings for the repository, and for a project that release 0.1.0 made."""

from bottomline.pipelines.config import ConfigLoader
from bottomline.pipelines.hooks import RunHooks

HOOKS = (RunHooks(),)
DISABLE_HOOKS_FOR_PLUGINS = ("kedro-telemetry", "kedro-viz")

CONFIG_LOADER_CLASS = ConfigLoader
CONFIG_LOADER_ARGS = {"base_env": "base", "default_run_env": "local"}
