"""Logging a run to MLflow."""

import inspect
import os
from importlib.metadata import requires, version
from pathlib import Path
from typing import Any

import pandas as pd

import bottomline
from bottomline.errors import InputError
from bottomline.objectives.registry import BUILT_IN
from bottomline.pipelines.parameters import Parameters

FILES = ("report", "summary", "trials")


def import_mlflow() -> Any:
    """Return MLflow, with its telemetry off."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    try:
        import mlflow
    except ImportError as error:
        raise InputError(
            "`mlflow.uri` needs MLflow. Install Bottomline again, with its `mlflow` extra."
        ) from error
    return mlflow


def log_run(
    parameters: Parameters, summary: dict[str, Any], trials: pd.DataFrame, paths: dict[str, str]
) -> str:
    """Log the parameters, figures, trials, report and policy. Return the policy's address.

    The ledger stays out, as it holds rows.
    """
    mlflow = import_mlflow()
    try:
        mlflow.set_tracking_uri(parameters.mlflow.uri)
        mlflow.set_experiment(parameters.mlflow.experiment)
        with mlflow.start_run(run_name=summary["policy"]["name"]):
            mlflow.log_params(_flat(summary["configuration"]))
            figures = _flat({"test": summary["test"]}).items()
            mlflow.log_metrics(
                {key: value for key, value in figures if isinstance(value, int | float)}
            )
            for trial in trials.dropna(subset="score").itertuples():
                mlflow.log_metric("trial_score", trial.score, step=trial.trial)
            for name in FILES:
                mlflow.log_artifact(paths[name])
            logged = mlflow.pyfunc.log_model(
                name="policy",
                loader_module="bottomline.serving",
                data_path=paths["policy"],
                # No index has this package, so its code travels with the model.
                code_paths=[str(Path(bottomline.__file__).parent), *_own_code(parameters)],
                pip_requirements=_requirements(),
            )
    except mlflow.MlflowException as error:
        raise InputError(
            f"The results are saved, but MLflow did not take them: {error.message} Correct "
            "`mlflow.uri`, and run the reporting pipeline."
        ) from error
    return str(logged.model_uri)


def _flat(nested: dict[Any, Any]) -> dict[str, Any]:
    """Join the keys of the two outer levels. Deeper ones may be a user's, in any script."""
    return {
        f"{key}.{inner}" if inner else key: value
        for key, section in nested.items()
        for inner, value in (section if isinstance(section, dict) else {"": section}).items()
        if value not in (None, [], {})
    }


def _own_code(parameters: Parameters) -> list[str]:
    """Return the module or the package that holds the user's objective, if there is one."""
    if parameters.objective.type in BUILT_IN:
        return []
    owner = type(parameters.objective.build())
    file = Path(inspect.getfile(owner))
    depth = owner.__module__.count(".") + (file.name == "__init__.py")
    return [str(file.parents[depth - 1] if depth else file)]


def _requirements() -> list[str]:
    from packaging.requirements import Requirement  # MLflow brings it.

    wanted = map(Requirement, requires("bottomline") or [])
    needed = [one.name for one in wanted if not one.marker or one.marker.evaluate({"extra": ""})]
    return [f"{name}=={version(name)}" for name in needed]
