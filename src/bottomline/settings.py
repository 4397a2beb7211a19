"""Kedro's settings for the project."""

import warnings

from bottomline.pipelines.config import ConfigLoader
from bottomline.pipelines.hooks import RunHooks

# Kedro's own use of OmegaConf, which a user can do nothing about.
warnings.filterwarnings("ignore", message=r"register_new_resolver\(\) is deprecated")

HOOKS = (RunHooks(),)
DISABLE_HOOKS_FOR_PLUGINS = ("kedro-telemetry", "kedro-viz")

CONFIG_LOADER_CLASS = ConfigLoader
CONFIG_LOADER_ARGS = {"base_env": "base", "default_run_env": "local"}
