"""Logging runs to MLflow, and mirroring the versions and the live one in its model registry."""

import inspect
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, requires, version
from numbers import Real
from pathlib import Path
from typing import Any, Self

import pandas as pd

from bottomline.deploy import serving
from bottomline.deploy.registry import Registry, Version
from bottomline.errors import InputError
from bottomline.objectives.registry import describe_objective
from bottomline.policy.policy import Policy, reader_of

ALIAS, TAG, RUN_ID = "live", "bottomline.policy", "MLFLOW_RUN_ID"
SQLITE = re.compile(r"(sqlite(?:\+\w+)?:///)(?!:memory:|file:)(.+)")


def absolute_uri(uri: str, project: Path) -> str:
    """Read a store's relative path from the project's folder, and not from the working one."""
    if database := SQLITE.fullmatch(uri):
        return database[1] + (project / database[2]).as_posix()
    return uri if ":" in uri or uri.startswith("databricks") else str(project / uri)


@dataclass(frozen=True)
class Tracker:
    """A tracking store, the experiment that gets the runs, and the name of the registered model."""

    uri: str
    experiment: str
    model: str
    registry: Registry

    @classmethod
    def of(
        cls, registry: Registry, uri: str | None, experiment: str, model: str | None
    ) -> Self | None:
        """Return the tracker, if ``uri`` names a store."""
        if not uri:
            return None
        # An experiment's name may be a path, and a model's may not.
        parts = [*re.split("[/:]", experiment), registry.name]
        return cls(uri, experiment, model or "-".join(filter(None, parts)), registry)

    def log_run(self, candidate: Version, summary: Any, report: str, trials: pd.DataFrame) -> str:
        """Log the parameters, figures, trials, report and policy. Return the policy's address."""
        failure = "The results are saved, but MLflow did not take them"
        with self._connected(failure, "run the reporting pipeline") as mlflow:
            with self._run(mlflow, candidate):
                mlflow.log_params(_flat(summary["configuration"]))
                figures = _flat({"test": summary["test"]}).items()
                mlflow.log_metrics({k: float(one) for k, one in figures if isinstance(one, Real)})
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
        with self._connected(
            failure, "run `bottomline promote` with the policy's number"
        ) as mlflow:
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
        except InputError:
            raise
        except Exception as error:  # A store lets its database's and its driver's errors through.
            raise InputError(
                f"{failure}: {str(error).rstrip('.')}. Check the store and the `mlflow` "
                f"parameters, and {remedy}."
            ) from error
        finally:
            mlflow.set_tracking_uri(earlier_uri)  # type: ignore[arg-type]

    @contextmanager
    def _run(self, mlflow: Any, stored: Version) -> Iterator[None]:
        """Start a run. One that is active, or is named by ``RUN_ID``, gets it as its child."""
        named = os.environ.pop(RUN_ID, None)  # MLflow would rename that run, and end it.
        try:
            tags = {"mlflow.parentRunId": named} if named else {}
            with mlflow.start_run(
                experiment_id=self._experiment(mlflow), run_name=stored.name, nested=True, tags=tags
            ):
                yield
        finally:
            if named:
                os.environ[RUN_ID] = named

    def _experiment(self, mlflow: Any) -> str:
        """Return the experiment's id. A new one in an SQLite store keeps its files beside that."""
        if found := mlflow.get_experiment_by_name(self.experiment):
            return found.experiment_id
        database = SQLITE.fullmatch(self.uri)
        files = database and Path(database[2]).absolute().with_name("mlruns").as_uri()
        return mlflow.create_experiment(self.experiment, files)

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
    outputs += [ColSpec("string", name) for name in serving.text_columns_of(policy)]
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
    needed = [one for one in wanted if not one.marker or one.marker.evaluate({"extra": ""})]
    return [*map(_pinned, needed)]


def _pinned(requirement: Any) -> str:
    try:
        return f"{requirement.name}=={version(requirement.name)}"
    except PackageNotFoundError:  # It is installed under another name, such as xgboost-cpu.
        return str(requirement)
