"""Scoring runs as the parameters describe them, for files and for the requests of a service."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from bottomline.data.frames import Name
from bottomline.data.protected import read_protected
from bottomline.data.sources import Source
from bottomline.decisions.budget import BatchBudget
from bottomline.deploy.batch import BatchOptions
from bottomline.deploy.chunks import RowOptions
from bottomline.deploy.decision_log import DecisionLog
from bottomline.deploy.promotion import Promoter
from bottomline.deploy.provenance import computed_columns
from bottomline.deploy.registry import Registry
from bottomline.deploy.scoring import ChosenPolicy, ScoringRun, choose_policy
from bottomline.deploy.served_runs import log_requests
from bottomline.deploy.shadows import Beside
from bottomline.deploy.tables import TableReader
from bottomline.features.computed import Features
from bottomline.pipelines.parameters import Parameters
from bottomline.pipelines.provenance import settings_of
from bottomline.pipelines.related import sources_of
from bottomline.policy.policy import Policy, reader_of, reasons_for
from bottomline.report.current_rule import baseline_columns
from bottomline.training.policies import filter_in_use

# The parameters that the log of some requests depends on, which are stored with those.
STORED = {
    "data": {"id", "target", "weight", "group"},
    "scoring": {"shadow", "budget", "per", "explore", "random_state", "max_pause", "log_rows"},
}
NO_REASONS = {"reasons": 0, "reason_codes": None}


@dataclass(frozen=True)
class ScoringRuns:
    """Makes any policy's run. Without ``features``, the rows bring their ``digest``'s columns.

    ``load`` gives the catalog's entry for a related table.
    """

    parameters: Parameters
    promoter: Promoter
    log: DecisionLog
    load: Callable[[str], Source]
    digest: str | None = None
    features: Features | None = None

    def by(self, chosen: ChosenPolicy) -> ScoringRun:
        """Return the run in which a policy decides."""
        parameters, scoring = self.parameters, self.parameters.scoring
        computed = computed_columns(chosen.policy, self.digest)
        return ScoringRun(
            chosen,
            self.promoter,
            self.log,
            _reader(parameters, chosen.policy, computed),
            _row_options(parameters, chosen.policy, self.features, computed),
            BatchOptions(
                scoring.budget, scoring.max_errors, scoring.n_jobs, scoring.scheduler, scoring.per
            ),
            explore=scoring.explore,
            seed=parameters.exploring_seed,
            max_pause=scoring.max_pause,
            is_logged=scoring.log,
            shadows={name: partial(self._in_shadow, name) for name in scoring.shadow},
            ignored=parameters.monitoring.ignore_runs,
            related=sources_of(parameters, self.load),
        )

    def setup(self, chosen: ChosenPolicy) -> dict[str, Any]:
        """Return what it takes to log a policy's answers later, whatever has changed by then."""
        stored = {
            section: getattr(self.parameters, section).model_dump(include=keys)
            for section, keys in STORED.items()
        }
        stored["scoring"]["random_state"] = self.parameters.exploring_seed
        return {"policy": chosen.name, "features": self.digest, **stored}

    def of_setup(self, setup: dict[str, Any]) -> ScoringRun:
        """Undo ``setup``. Its policy has decided, so the project is not asked if it still may."""
        registry, scoring = self.promoter.registry, setup["scoring"] | NO_REASONS | {"log": True}
        parameters = self._with(data=setup["data"], scoring=scoring)
        version = registry.version(setup["policy"])
        chosen = ChosenPolicy(
            registry.open_policy(version.policy_folder), version.name, version, version
        )
        return replace(self, parameters=parameters, digest=setup["features"]).by(chosen)

    def _in_shadow(self, name: str, beside: Beside) -> Iterator[Any]:
        bare = self._with(scoring={"log_rows": False, "shadow": [], **NO_REASONS})
        return (
            replace(self, parameters=bare).by(choose_policy(self.promoter, name)).in_shadow(beside)
        )

    def _with(self, **sections: Any) -> Parameters:
        old = self.parameters
        return old.model_copy(
            update={key: getattr(old, key).model_copy(update=one) for key, one in sections.items()}
        )


def log_served(
    parameters: Parameters, registry: Registry, log: DecisionLog, load: Callable[[str], Source]
) -> None:
    """Add to the log any decisions of a service that it lacks, before something reads it."""
    if log.has_requests:
        promoter = Promoter(registry, settings_of(parameters))
        log_requests(log, ScoringRuns(parameters, promoter, log, load).of_setup)


def _reader(parameters: Parameters, policy: Policy, computed: list[str]) -> TableReader:
    data, run = parameters.data, policy.metadata.run
    needed = {*reader_of(policy).columns()}.difference(computed) or {*policy.schema.columns}
    header = [str(name) for name in policy.schema.columns if name in needed]
    as_text = run.rows.get("model", {}).get("text", []) if run else []
    return TableReader(header, "scoring.path", data.encoding, data.sheet, tuple(as_text))


def _row_options(
    parameters: Parameters, policy: Policy, features: Features | None, computed: list[str]
) -> RowOptions:
    data, scoring, logs_rows = parameters.data, parameters.scoring, _logs_rows(parameters, policy)
    of_training = policy.schema.filter or filter_in_use(
        data.filter, data.columns, policy.metadata.roles.time
    )
    return RowOptions(
        data.columns,
        typed_ids=scoring.format == "parquet",
        filter=of_training if scoring.filter is None else scoring.filter,
        reasons=reasons_for(policy, scoring.reasons, scoring.reason_codes),
        interval=scoring.interval,
        computed=computed if features else (),
        compute=partial(features.compute, columns=data.columns) if features and computed else None,
        trained_on=_training_columns(parameters, policy, computed) if logs_rows else (),
    )


def _logs_rows(parameters: Parameters, policy: Policy) -> bool:
    """Say whether to log the rows. By default that is so if the decisions shape the next table."""
    data, scoring, problem = parameters.data, parameters.scoring, policy.problem
    if scoring.log_rows is not None:
        return scoring.log_rows
    is_order = problem.quantities and problem.quantities.unit_costs
    hides = problem.objective.hidden_actions or parameters.objective.build().hidden_actions
    return bool(scoring.explore or is_order or hides or data.duration or data.censored)


def _training_columns(parameters: Parameters, policy: Policy, computed: list[str]) -> set[Name]:
    """Return the columns of scored rows that training on them would read."""
    data, run = parameters.data, policy.metadata.run
    named = {data.weight, data.group, policy.metadata.roles.time, *parameters.report.segments}
    named |= {*reader_of(policy).columns(policy.schema.filter), *baseline_columns(data.baseline)}
    named |= {*BatchBudget.columns_of(parameters.scoring.budget, parameters.scoring.per)}
    if run and run.search is None:  # A search may learn from more than a user's score or model.
        named |= {*policy.schema.columns}.difference(data.ignore, [data.id])
    hidden = {data.target, *data.columns.later(named), *read_protected(data.protected), *computed}
    hidden |= {*policy.problem.censoring.columns}
    return {name for name in named - hidden if name is not None}
