"""Opening a Kedro project for the commands that manage its policies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from kedro.framework.context import KedroContext
from kedro.framework.session import KedroSession
from kedro.framework.startup import bootstrap_project
from kedro.utils import find_kedro_project
from omegaconf import OmegaConf

from bottomline.deploy.decision_log import DecisionLog
from bottomline.deploy.promotion import Promoter
from bottomline.deploy.runs import RunFolders
from bottomline.deploy.tracking import Tracker
from bottomline.errors import InputError
from bottomline.pipelines.hooks import markers_folder
from bottomline.pipelines.parameters import Parameters, check_parameters
from bottomline.pipelines.policies import RegistryDataset
from bottomline.pipelines.provenance import settings_of
from bottomline.pipelines.wiring import PARAMETER


class Project(NamedTuple):
    """What those commands work on. ``options`` open it again, and ``prefix`` is its namespace's."""

    promoter: Promoter
    tracker: Tracker | None
    folders: RunFolders
    decision_log: DecisionLog | None
    parameters: Parameters
    context: KedroContext
    catalog: Any
    prefix: str
    options: tuple[str | None, str, str | None, str | None]


@contextmanager
def open_project(
    env: str | None, params: str, conf_source: str | None, namespace: str | None
) -> Iterator[Project]:
    """Open the project that the current folder is in, with the options of ``kedro run``."""
    if (root := find_kedro_project(Path.cwd())) is None:
        raise InputError("This folder is in no Kedro project. Go to your project's folder first.")
    pairs = [pair.strip() for pair in params.split(",") if pair.strip()]
    if odd := [pair for pair in pairs if "=" not in pair]:
        raise InputError(f"`--params` has {odd[0]!r}. Write key=value.")
    given: Any = OmegaConf.to_container(OmegaConf.from_dotlist(pairs))
    bootstrap_project(root)
    session: Any
    with KedroSession.create(
        root, env=env, runtime_params=given, conf_source=conf_source
    ) as session:
        context, prefix = session.load_context(), f"{namespace}." if namespace else ""
        catalog = context.catalog
        if not isinstance(stored := catalog.get(f"{prefix}registry"), RegistryDataset):
            found = [name.rpartition(".")[0] for name in catalog if name.endswith(".registry")]
            advice = f"Add `--namespace {found[0]}`." if found else "Add it to catalog.yml."
            raise InputError(f"The catalog has no `{prefix}registry`. {advice}")
        history = getattr(catalog.get(f"{prefix}policy"), "history", None)
        journals = getattr(catalog.get(f"{prefix}journal"), "location", None)
        parameters = check_parameters(context.params[namespace or PARAMETER])
        stored.settle()
        registry = stored.load()
        yield Project(
            Promoter(registry, settings_of(parameters)),
            Tracker.of(registry, **parameters.mlflow.model_dump()),
            RunFolders(history and history.parent, journals, markers_folder(root, catalog)),
            catalog.load(log) if (log := f"{prefix}decision_log") in catalog else None,
            parameters,
            context,
            catalog,
            prefix,
            (env, params, conf_source, namespace),
        )
