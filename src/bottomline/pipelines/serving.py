"""Wiring a project to its service. Each process of that opens the project for itself."""

import json
import os
import warnings
from contextlib import suppress
from typing import Any

from kedro.config import MissingConfigException
from kedro.framework.project import pipelines

from bottomline.deploy.outcome_files import DECISION
from bottomline.deploy.scoring import choose_policy
from bottomline.errors import InputError
from bottomline.features.computed import Features
from bottomline.pipelines.project import Project, open_project
from bottomline.pipelines.scoring.runs import ScoringRuns, log_served
from bottomline.policy.policy import reader_of
from bottomline.service import server
from bottomline.service.deciding import LivePolicy
from bottomline.service.worker import Worker
from bottomline.terminal import plain_errors

# The variable by which the other processes get the command's options.
OPTIONS = "BOTTOMLINE_SERVE_OPTIONS"


def serve(project: Project, address: tuple[str, int], workers: int) -> None:
    """Check that the project can be served, and serve it until the process is told to stop."""
    _token(project, address[0])
    scoring = project.parameters.scoring
    if scoring.policy or not scoring.log or project.decision_log is None:
        raise InputError(
            "The service decides by the live policy, and logs each decision. Remove "
            "`scoring.policy` and `scoring.log`, and keep `decision_log` in the catalog."
        )
    chosen = choose_policy(project.promoter)
    _live_policy(_runs(project))  # Any mistake shows here, and not in each worker.
    if chosen.is_adopted and chosen.name:
        with project.promoter.registry.adopting(chosen.name):
            pass
        if project.tracker:
            project.tracker.mirror_live()
    os.environ[OPTIONS] = json.dumps([project.options, address[0]])
    server.run(f"{__name__}:{application.__name__}", _log_requests, address, workers)


def application() -> Any:
    """Return a worker's ASGI application."""
    options, host = json.loads(os.environ[OPTIONS])
    with plain_errors(), open_project(*options) as project:
        worker, token = worker_for(project), _token(project, host)
    return server.app_of(worker, token)


def worker_for(project: Project) -> Worker:
    """Return a worker that follows the project's live policy."""
    runs, parameters = _runs(project), project.parameters
    action = parameters.monitoring.action or parameters.data.treatment or DECISION
    return Worker(runs.promoter.registry, runs.log, lambda: _live_policy(runs), action)


def _log_requests() -> None:
    with server.without_row_values(), open_project(*json.loads(os.environ[OPTIONS])[0]) as project:
        assert project.decision_log is not None
        log_served(
            project.parameters,
            project.promoter.registry,
            project.decision_log,
            project.catalog.load,
        )


def _token(project: Project, host: str) -> str | None:
    token = os.environ.get(server.TOKEN)
    with suppress(MissingConfigException):
        entry = project.context.config_loader["credentials"].get("serve")
        token = token or (entry.get("token") if isinstance(entry, dict) else entry)
    return server.checked_token(host, token)


def _runs(project: Project) -> ScoringRuns:
    assert project.decision_log is not None
    features = _features(project)
    digest = features and features.digest
    return ScoringRuns(
        project.parameters,
        project.promoter,
        project.decision_log,
        project.catalog.load,
        digest,
        features,
    )


def _features(project: Project) -> Features | None:
    """Return the project's feature nodes as one function, as its scoring pipeline would."""
    scoring, catalog = pipelines.get(f"{project.prefix}scoring"), project.catalog
    for node in scoring.nodes if scoring else ():
        if node.name == f"{project.prefix}collect_features":
            return node.run({name: catalog.load(name) for name in node.inputs})[node.outputs[0]]
    return None


def _live_policy(runs: ScoringRuns) -> LivePolicy:
    chosen, read = choose_policy(runs.promoter), []
    for name in runs.parameters.scoring.shadow:
        try:
            shadow = choose_policy(runs.promoter, name).policy
            read += reader_of(shadow).columns(shadow.schema.filter)
        except InputError as error:  # The live policy does not depend on it.
            warnings.warn(f"Policy {name} will not run in shadow. {error}", stacklevel=1)
    return LivePolicy(runs.by(chosen), runs.setup(chosen), read)
