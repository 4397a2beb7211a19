"""Logging runs to MLflow, and mirroring the versions and the live one in its model registry."""

import inspect
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import requires, version
from pathlib import Path
from typing import Any

import pandas as pd

from bottomline.deploy import serving
from bottomline.deploy.registry import Registry, Version
from bottomline.errors import InputError
from bottomline.objectives.registry import describe_objective
from bottomline.policy.policy import Policy, reader_of

ALIAS, TAG = "live", "bottomline.policy"


@dataclass(frozen=True)
class Tracker:
    """A tracking store, the experiment that gets the runs, and the name of the registered model."""

    uri: str
    experiment: str
    model: str
    registry: Registry

    def log_run(self, candidate: Version, summary: Any, report: str, trials: pd.DataFrame) -> str:
        """Log the parameters, figures, trials, report and policy. Return the policy's address."""
        failure = "The results are saved, but MLflow did not take them"
        with self._connected(failure, "run the reporting pipeline") as mlflow:
            with self._run(mlflow, candidate):
                mlflow.log_params(_flat(summary["configuration"]))
                figures = _flat({"test": summary["test"]}).items()
                mlflow.log_metrics({k: one for k, one in figures if isinstance(one, int | float)})
                for trial in trials.dropna(subset="score").itertuples():
                    mlflow.log_metric("trial_score", trial.score, step=trial.trial)
                mlflow.log_text(report, "report.html")
                mlflow.log_text(json.dumps(summary, indent=2), "summary.json")
                mlflow.log_text(trials.to_csv(index=False), "trials.csv")
                address = self._log_model(mlflow, candidate)
            self._set_alias(mlflow)
        return address

    def mirror_live(self) -> None:
        """Give the live policy the alias, and register it first if it is not there."""
        failure = "The live policy has changed, but MLflow's alias has not"
        with self._connected(failure, "run `bottomline promote` with that policy's name") as mlflow:
            self._set_alias(mlflow)

    def _set_alias(self, mlflow: Any) -> None:
        # Of two changes at once, the later sets it last. A slow server must not hold up a rollback.
        with (self.registry.folder / "mlflow").lock():
            if (live := self.registry.live()) is None:
                return
            if self._number_of(mlflow, live) is None:
                with self._run(mlflow, live):
                    self._log_model(mlflow, live)
            number = self._number_of(mlflow, live)
            mlflow.MlflowClient().set_registered_model_alias(self.model, ALIAS, number)

    @contextmanager
    def _connected(self, failure: str, remedy: str) -> Iterator[Any]:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        import mlflow

        was_set = mlflow.is_tracking_uri_set()  # type: ignore[no-untyped-call]
        earlier_uri = mlflow.get_tracking_uri() if was_set else None
        try:
            mlflow.set_tracking_uri(self.uri)
            yield mlflow
        except mlflow.MlflowException as error:
            raise InputError(
                f"{failure}: {error.message} Correct `mlflow.uri`, and {remedy}."
            ) from error
        finally:
            mlflow.set_tracking_uri(earlier_uri)  # type: ignore[arg-type]

    def _run(self, mlflow: Any, stored: Version) -> Any:
        """Start a run. One that is already active gets it as its child, and stays as it is."""
        found = mlflow.get_experiment_by_name(self.experiment)
        number = found.experiment_id if found else mlflow.create_experiment(self.experiment)
        return mlflow.start_run(experiment_id=number, run_name=stored.name, nested=True)

    def _log_model(self, mlflow: Any, stored: Version) -> str:
        policy = self.registry.open_policy(stored.policy_folder)
        logged = mlflow.pyfunc.log_model(
            name="policy",
            loader_module=serving.__name__,
            data_path=str(stored.policy_folder.fetch(policy.predictor)),
            signature=_signature(policy),
            # No index has this package, so its code travels with the model.
            code_paths=[str(Path(__file__).parents[1]), *_own_code(policy)],
            pip_requirements=_requirements(),
        )
        if self._number_of(mlflow, stored) is None:
            mlflow.register_model(logged.model_uri, self.model, tags={TAG: stored.name})
        return str(logged.model_uri)

    def _number_of(self, mlflow: Any, stored: Version) -> str | None:
        """Return the number that MLflow gave to a version, if it is registered."""
        found = mlflow.search_model_versions(filter_string=f"tags.`{TAG}` = '{stored.name}'")
        return next((str(one.version) for one in found if one.name == self.model), None)


def _signature(policy: Policy) -> Any:
    """Name the columns, and leave their types to the policy, which reads 12, 12.0 and "$12"."""
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, Schema

    reader = reader_of(policy)
    anything = AnyType()  # type: ignore[no-untyped-call]
    required = reader.columns()
    read = dict.fromkeys([*reader.columns(policy.schema.filter), *reader.optional_columns])
    inputs = [ColSpec(anything, str(name), required=name in required) for name in read]
    outputs = [
        ColSpec(anything if name == "decision" else "double", name)
        for name in serving.columns_of(policy)
    ]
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
