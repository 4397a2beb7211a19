"""Kedro's settings for the repository."""

from bottomline.pipelines.config import ConfigLoader
from bottomline.pipelines.hooks import RunHooks

HOOKS = (RunHooks(),)
DISABLE_HOOKS_FOR_PLUGINS = ("kedro-telemetry", "kedro-viz")

CONFIG_LOADER_CLASS = ConfigLoader
CONFIG_LOADER_ARGS = {"base_env": "base", "default_run_env": "local"}
