"""Logging a run to MLflow, and its policy as a model. MLflow imports this module to serve one."""

import inspect
import json
import os
from importlib.metadata import requires, version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from bottomline.errors import InputError
from bottomline.objectives.registry import describe_objective
from bottomline.policy.policy import Policy, load_policy, reader_of


class Served:
    """What MLflow calls for each request."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def predict(self, model_input: Any, params: Any = None) -> pd.DataFrame:
        """Decide the rows. JSON has no NaN, so a payoff that does not apply is left out or null."""
        lines = self._policy.decide(model_input)
        if "status" not in lines:
            return lines.dropna(axis="columns", how="all")
        has_missing = lines.isna().any(axis=None)
        return lines.astype(object).where(lines.notna(), None) if has_missing else lines


def _load_pyfunc(path: str) -> Served:
    # An MLflow model brings its own code, so whoever serves one has already trusted it.
    return Served(load_policy(path, trust=True))


def log_run(
    uri: str, experiment: str, policy: Policy, summary: Any, report: str, trials: pd.DataFrame
) -> str:
    """Log the parameters, figures, trials, report and policy. Return the policy's address.

    A run that is already active gets this one as its child, and stays as it is.
    """
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow

    was_set = mlflow.is_tracking_uri_set()  # type: ignore[no-untyped-call]
    earlier_uri = mlflow.get_tracking_uri() if was_set else None
    try:
        mlflow.set_tracking_uri(uri)
        found = mlflow.get_experiment_by_name(experiment)
        number = found.experiment_id if found else mlflow.create_experiment(experiment)
        with (
            mlflow.start_run(experiment_id=number, run_name=policy.metadata.name, nested=True),
            TemporaryDirectory() as folder,
        ):
            mlflow.log_params(_flat(summary["configuration"]))
            figures = _flat({"test": summary["test"]}).items()
            mlflow.log_metrics({key: one for key, one in figures if isinstance(one, int | float)})
            for trial in trials.dropna(subset="score").itertuples():
                mlflow.log_metric("trial_score", trial.score, step=trial.trial)
            mlflow.log_text(report, "report.html")
            mlflow.log_text(json.dumps(summary, indent=2), "summary.json")
            mlflow.log_text(trials.to_csv(index=False), "trials.csv")
            policy.save(saved := Path(folder, "policy"))
            logged = mlflow.pyfunc.log_model(
                name="policy",
                loader_module=__name__,
                data_path=str(saved),
                signature=_signature(policy),
                # No index has this package, so its code travels with the model.
                code_paths=[str(Path(__file__).parents[1]), *_own_code(policy)],
                pip_requirements=_requirements(),
            )
    except mlflow.MlflowException as error:
        raise InputError(
            f"The results are saved, but MLflow did not take them: {error.message} Correct "
            "`mlflow.uri`, and run the reporting pipeline."
        ) from error
    finally:
        mlflow.set_tracking_uri(earlier_uri)  # type: ignore[arg-type]
    return str(logged.model_uri)


def _signature(policy: Policy) -> Any:
    """Name the columns, and leave their types to the policy, which reads 12, 12.0 and "$12"."""
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, Schema

    reader, labels = reader_of(policy), policy.problem.labels
    anything = AnyType()  # type: ignore[no-untyped-call]
    required = reader.columns()
    read = dict.fromkeys([*reader.columns(policy.schema.filter), *reader.optional_columns])
    inputs = [ColSpec(anything, str(name), required=name in required) for name in read]
    several = [f"probability_{label}" for label in labels.classes]
    numbers = several if labels.positive is None else ["probability"]
    outputs = [*(ColSpec("double", name) for name in numbers), ColSpec(anything, "decision")]
    outputs += [ColSpec("double", "expected_payoff")] * bool(policy.problem.payoffs)
    outputs += [ColSpec("string", "status")] * bool(policy.schema.filter)
    return ModelSignature(Schema([*inputs]), Schema([*outputs]))


def _flat(nested: dict[Any, Any]) -> dict[str, Any]:
    """Join the keys of the two outer levels. Deeper ones may be a user's, in any script."""
    return {
        f"{key}.{inner}" if inner else key: value
        for key, section in nested.items()
        for inner, value in (section if isinstance(section, dict) else {"": section}).items()
        if value not in (None, [], {})
    }


def _own_code(policy: Policy) -> list[str]:
    """Return the module or the package that holds the user's objective, if there is one."""
    if describe_objective(policy.objective):
        return []
    owner = type(policy.objective)
    file = Path(inspect.getfile(owner))
    depth = owner.__module__.count(".") + (file.name == "__init__.py")
    return [str(file.parents[depth - 1] if depth else file)]


def _requirements() -> list[str]:
    from packaging.requirements import Requirement  # MLflow brings it.

    wanted = map(Requirement, requires("bottomline") or [])
    needed = [one.name for one in wanted if not one.marker or one.marker.evaluate({"extra": ""})]
    return [f"{name}=={version(name)}" for name in needed]
