"""From split rows to a policy: by a search, by repricing, or by a refit on later rows."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.files import short_digest
from bottomline.data.frames import Flags
from bottomline.data.numeric_labels import NumericLabels
from bottomline.data.protected import read_protected
from bottomline.data.split_keys import SplitKeys
from bottomline.deploy.registry import run_name
from bottomline.evaluation.alternatives import ORIGINAL, find_alternatives
from bottomline.evaluation.baselines import baseline_column
from bottomline.policy.fitting import fit_policy
from bottomline.policy.metadata import RunRecord
from bottomline.policy.policy import Policy
from bottomline.policy.preparation import DataOptions, prepare
from bottomline.search.bayes_search import BayesSearchCV
from bottomline.search.refit import members_of, refit_models, refitted_policy
from bottomline.search.summary import summarize_trials
from bottomline.workflow import provenance
from bottomline.workflow.parameters import Parameters, naming_parameters
from bottomline.workflow.provenance import code_digest
from bottomline.workflow.rows import check_table, load_model


@naming_parameters()
def search_for_policy(
    parameters: Parameters,
    train_rows: pd.DataFrame,
    split_record: dict[str, Any],
    journal: Path | None = None,
    model_file: Path | None = None,
    table: pd.DataFrame | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame, Policy]:
    """Return the trials, the out-of-fold table and the policy. A user's model needs no trials.

    The whole ``table`` is the history, as the split may have set earlier rows aside.
    """
    provenance.require_same_split(split_record, parameters)
    model, scoring = parameters.model, parameters.objective.build()
    X, y, weights, groups = _arguments(parameters, train_rows)
    options = _options(parameters, train_rows, split_record)
    if model.is_given:
        own = model.score or load_model(model_file)
        policy = fit_policy(own, X, y, weights, groups=groups, scoring=scoring, **options)
        out_of_fold, summary = policy.out_of_fold_, None
        trials = pd.DataFrame(columns=["trial", "score", "params"])
    else:
        options |= parameters.search.arguments()
        history = None if table is None else parameters.data.separate(table)[:2]
        search = BayesSearchCV(
            scoring=scoring, random_state=parameters.seed, journal=journal, **options
        ).fit(X, y, weights, groups, history)
        facts: dict[str, Any] = {}
        if (fairness := parameters.fairness).seeks_alternatives:
            rows = X, y, weights, groups, history
            found = find_alternatives(search, *rows, favorable=fairness.favorable)
            search = found[name := fairness.candidate or ORIGINAL]
            (line,) = (one for one in found.lines if one["name"] == name)
            facts = {"alternative": name, "without": line["without"]}
            facts["alternatives"] = {"chosen": name, "lines": found.lines}
        policy, out_of_fold, trials = search.policy_, search.out_of_fold_, search.cv_results_
        summary = summarize_trials(trials, None) | {"members": members_of(trials)} | facts
    run = RunRecord(
        split_record, parameters.configuration(), code_digest(parameters.objective), summary
    )
    policy = with_metadata(_for_files(policy, parameters, split_record), run=run, name=run_name())
    return trials.drop(columns="params"), out_of_fold, policy


@naming_parameters()
def reprice_policy(
    parameters: Parameters,
    saved_policy: Policy,
    out_of_fold: pd.DataFrame,
    table: pd.DataFrame,
    split_record: dict[str, Any],
) -> Policy:
    """Give the saved policy the current objective, constraints and rule. Its models stay."""
    data, objective, policy = parameters.data, parameters.objective, saved_policy
    record = provenance.run_of(policy)
    # What would stop the evaluation must stop this first, while the old policy is still there.
    provenance.require_same_models(policy, parameters, split_record, table)
    check_table(parameters, table, split_record)
    rule = parameters.search.rule_settings()
    roles = replace(policy.metadata.roles, confirmed=tuple(data.confirmed))
    policy = replace(
        policy, problem=replace(policy.problem, protected=read_protected(data.protected))
    )
    repriced = with_metadata(policy, roles=roles).reprice(
        objective.build(), known_after=data.known_after, out_of_fold=out_of_fold, **rule
    )
    now = parameters.configuration()
    configuration = record.configuration | {key: now[key] for key in ("data", "objective")}
    configuration["search"] = configuration["search"] | rule
    trials = record.search and record.search | {"repriced": True, "alternatives": None}
    run = RunRecord(record.rows, configuration, code_digest(objective), trials)
    return with_metadata(repriced, run=run, name=run_name())


@dataclass(frozen=True)
class Refit:
    """A ``tested`` policy, with the stored rows that it can be refitted on."""

    parameters: Parameters
    tested: Policy
    table: pd.DataFrame
    train_rows: pd.DataFrame
    test_rows: pd.DataFrame
    out_of_fold: pd.DataFrame

    @property
    def is_wanted(self) -> bool:
        """Whether the candidate is to be refitted. By default it is, if the split was by time."""
        run, asked = provenance.run_of(self.tested), self.parameters.split.refit
        if run.search is not None and "members" not in run.search:  # Release 0.1.0 made it.
            return False
        return self._time is not None if asked is None else asked

    @property
    def digest(self) -> str:
        """What two refits share if they would train the same models, as after repricing."""
        run, metadata = provenance.run_of(self.tested), self.tested.metadata
        trained = run.search and run.search["members"], run.configuration.get("model")
        inputs = self.tested.predictor.features.input_names
        parts = run.rows, trained, inputs, metadata.seed, metadata.versions
        return short_digest(json.dumps(parts, sort_keys=True).encode())

    def on_all_rows(self, earlier: Policy | None = None) -> Policy:
        """Return the refitted policy. An ``earlier`` one of the same digest lends its models."""
        return self._on(np.ones(len(self._rows), dtype=bool), earlier)

    def until(self, time: float | None) -> tuple[Policy, int] | None:
        """Refit on the rows up to a time, if it is within the test period. Also count the rows."""
        if time is None or self._time not in self._rows or not self.is_wanted:
            return None
        times = SplitKeys.of(self._rows[self._time], None, None, may_be_missing=True).times
        known = np.asarray(times) <= time
        if known[self._is_test].all() or not known[self._is_test].any():
            return None
        known[: len(self.train_rows)] = True
        return self._on(known, None), int(known.sum())

    @property
    def _time(self) -> str | None:
        return self.parameters.data.time or provenance.run_of(self.tested).rows.get("inferred_time")

    @cached_property
    def _rows(self) -> pd.DataFrame:
        """The training rows, then the test rows, then those that the split set aside."""
        from_test_file = provenance.run_of(self.tested).rows["test_file_rows"]
        own = self.table.iloc[: len(self.table) - from_test_file].drop(self.train_rows.index)
        aside = own if from_test_file else own.drop(self.test_rows.index)
        parts = [self.train_rows, self.test_rows, aside]
        return pd.concat([one for one in parts if len(one)], ignore_index=True)

    @property
    def _is_test(self) -> Flags:
        after_training = np.arange(len(self._rows)) - len(self.train_rows)
        return (after_training >= 0) & (after_training < len(self.test_rows))

    def _on(self, used: Flags, earlier: Policy | None) -> Policy:
        parameters, tested, rows = self.parameters, self.tested, self._rows[used]
        run, scoring = provenance.run_of(tested), parameters.objective.build()
        if tested.problem.assignment:  # The held-out effects are in this order of the actions.
            scoring = tested.objective
        options = DataOptions(**_options(parameters, rows, run.rows))
        ignored = [*(options.ignore or ()), *(run.search or {}).get("without", ())]
        options = replace(options, ignore=ignored, monotone=tested.metadata.monotone)
        is_model = parameters.model.path is not None
        if run.search is None:  # A user's model is not ours to train, and reads what it read.
            earlier, seen = tested, tested.predictor.features.input_names
            hidden = [name for name in rows if name not in (*seen, parameters.data.target)]
            options = replace(options, ignore=hidden)
        data = prepare(*_arguments(parameters, rows), scoring, options, verbatim=is_model)
        if isinstance(labels := tested.problem.labels, NumericLabels):
            data = data.transformed(labels.transform)  # The held-out predictions are on that scale.
        if history := tested.predictor.features.history:
            data = data.with_history(history, parameters.data.separate(self.table)[:2])
        if earlier:
            models = earlier.predictor.features, earlier.predictor.ensemble
        else:
            assert run.search is not None
            models = refit_models(run.search["members"], data, tested.metadata.seed or 0)
        test = np.flatnonzero(self._is_test[used])
        policy = refitted_policy(tested, self.out_of_fold, data, test, models)
        record = replace(run, rows=run.rows | {"refit_rows": len(rows)})
        return with_metadata(_for_files(policy, parameters, run.rows), run=record)


def with_metadata(policy: Policy, **metadata: Any) -> Policy:
    """Return the policy with other values for some of its metadata."""
    return replace(policy, metadata=replace(policy.metadata, **metadata))


def _arguments(parameters: Parameters, rows: pd.DataFrame) -> tuple[Any, Any, Any, Any]:
    """Return X, y, the weights and the groups."""
    X, y, weights = parameters.data.separate(rows)
    return X, y, weights, X[parameters.data.group] if parameters.data.group else None


def _options(parameters: Parameters, rows: pd.DataFrame, record: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments about the table and the rule."""
    data, columns = parameters.data, record["columns"]
    text = [name for name in rows if name != data.target and columns[name]["kind"] == "text"]
    options = data.model_dump(include={"positive", "id", "confirmed", "known_after", "protected"})
    options["monotone"] = parameters.search.monotone
    options |= parameters.search.rule_settings() | {"ignore": data.unseen(rows)}
    if not parameters.model.is_given:
        options |= data.model_dump(include={"time", "entities", "treatment", "propensity"})
        if data.treatment and (current := baseline_column(data.baseline, rows)):
            options["confirmed"] = [*data.confirmed, current]  # It was decided before the action.
        return options | {"text": text, "gap": parameters.split.gap}
    as_text = [name for name in text if rows[name].dtype.kind == "O"]
    return options | {"text": as_text, "time": data.time or record["inferred_time"]}


def _for_files(policy: Policy, parameters: Parameters, record: dict[str, Any]) -> Policy:
    """Give a policy's schema the formats of the file that its rows came from, and the filter."""
    kinds = {name: one.kind for name, one in policy.schema.columns.items()}
    formats = {
        name: one for name, one in record["columns"].items() if one["kind"] == kinds.get(name)
    }
    conditions = parameters.data.filter_in_use(policy.metadata.roles.time)
    return replace(policy, schema=replace(policy.schema.with_formats(formats), filter=conditions))
