"""From what a user passes to ``fit`` or ``fit_policy``, to checked rows and then to a policy."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset, check_same_order
from bottomline.data.frames import Name, as_frame, as_names, as_series, column
from bottomline.data.labels import Label, Labels, as_labels, as_target, index_of
from bottomline.data.numeric_labels import NumericLabels, PowerTransform
from bottomline.data.protected import read_protected
from bottomline.data.roles import Roles
from bottomline.data.schema import Schema, set_formats
from bottomline.data.splitting import Fold
from bottomline.data.treatment import Assignment, check_every_action_has_rows, control_first
from bottomline.errors import InputError
from bottomline.features.cross_fitting import cross_fit, parts_of
from bottomline.features.history import HistoryFeatures
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.corrections import DistributionModel, beside
from bottomline.models.covariates import Covariates
from bottomline.models.ensemble import Ensemble, Predictor
from bottomline.models.experiment import ExperimentModel, Nuisances
from bottomline.objectives.base import Objective
from bottomline.objectives.table import PayoffTable
from bottomline.policy.checks import (
    check_leaks,
    check_measured_before_treatment,
    check_no_treatment_among,
    check_not_filled_in,
)
from bottomline.policy.confounders import check_timing_is_declared, known_before
from bottomline.policy.history import PastRows
from bottomline.policy.ledger import Ledger
from bottomline.policy.metadata import PolicyMetadata, TrainingSummary
from bottomline.policy.monotone import Directions, check_ordered, read_directions, verify
from bottomline.policy.out_of_fold import OutOfFoldPredictions
from bottomline.policy.policy import Policy, build_policy
from bottomline.policy.problem import DecisionProblem
from bottomline.policy.rules import Decision
from bottomline.tasks.calibration import Calibration, recency_weights
from bottomline.versions import versions


@dataclass(frozen=True)
class DataOptions:
    """The arguments of ``BayesSearchCV`` and ``fit_policy`` about the table and the rule."""

    positive: Label | None = None
    ignore: Collection[Name] | None = None
    id: Name | None = None
    confirmed: Collection[Name] | None = None
    text: Collection[Name] | None = None
    decimal: str | None = None
    day_first: bool | None = None
    time: Name | None = None
    gap: float | str | None = None
    known_after: Collection[Name] | None = None
    decision: Decision = "auto"
    limits: Mapping[str, Any] | None = None
    entities: Collection[Name] | None = None
    treatment: Name | None = None
    propensity: Any = None
    protected: Any = None
    monotone: Mapping[Name, Any] | None = None

    def roles(self, frame: pd.DataFrame) -> Roles:
        """Return the roles that the options give to a table's columns, all of which must exist."""
        for role in ("known_after", "text"):
            for name in as_names(getattr(self, role)):
                column(frame, name, f"`{role}`")
        id, time = (next(iter(as_names(name)), None) for name in (self.id, self.time))
        protected = read_protected(self.protected, frame)
        hidden = (*as_names(self.ignore), *as_names(self.known_after), *protected)
        for role in ("time", "entities", "treatment"):
            if both := [name for name in as_names(getattr(self, role)) if name in protected]:
                raise InputError(f"{both[0]!r} is `protected`, so take it out of `{role}`.")
        entities = tuple(dict.fromkeys(as_names(self.entities)))
        roles = Roles(hidden, as_names(self.confirmed), id=id, time=time, entities=entities)
        roles.check(frame)
        if late := [name for name in entities if name in as_names(self.known_after)]:
            raise InputError(f"{late[0]!r} is in `known_after`, so take it out of `entities`.")
        return roles


@dataclass(frozen=True)
class TrainingData:
    """The parsed rows, how they were read, and the decision problem on them.

    ``counted`` are the columns that a position in a learner's setting counts.
    """

    dataset: Dataset
    schema: Schema
    problem: DecisionProblem
    counted: list[Name]
    target: Name | None
    history: HistoryFeatures | None = None
    nuisances: Nuisances | None = None
    monotone: Directions = field(default_factory=dict)

    @classmethod
    def read(
        cls,
        X: Any,
        y: Any,
        sample_weight: Any,
        groups: Any,
        objective: Objective,
        options: DataOptions,
        *,
        verbatim: bool,
    ) -> Self:
        """Parse the columns, find the rows' times and groups, and check the problem on them.

        A model with an encoder of its own gets its columns ``verbatim``.
        """
        frame = as_frame(X)
        formats = set_formats(options.decimal, options.day_first)
        y = as_target(y) if objective.is_numeric else as_labels(y, options.positive)
        check_same_order(frame, y)
        if objective.is_numeric:
            y = pd.Series(NumericLabels(decimal=options.decimal).encode(y), y.index, name=y.name)
        roles, labels = options.roles(frame), objective.labels_of(y, options.positive)
        if isinstance(labels, NumericLabels):
            labels = replace(labels, decimal=options.decimal)
        objective, assignment = as_experiment(
            objective, labels, frame, options.treatment, options.propensity
        )
        roles = replace(roles, hidden=roles.hidden + (assignment.columns if assignment else ()))
        dataset = Dataset.from_xy(frame, labels.encode(y), as_series(sample_weight))
        counted = [name for name in roles.features(frame) if name != roles.id]
        roles = roles.hiding_arguments(frame, y, sample_weight, groups).hiding_entities(frame)
        amounts = {*objective.payoff_columns()}
        schema, frame = Schema.infer(
            frame,
            formats,
            text={*as_names(options.text), *roles.entities},
            verbatim={n for n in counted if verbatim and str(n) not in amounts}
            | {*as_names(options.treatment)},
            plain={n for n in frame.columns if str(n) in amounts or n in roles.confirmed},
            unused={n for n in roles.hidden if str(n) not in amounts and n != roles.time}
            | {*roles.entities},  # Ids keep their spellings.
        )
        roles = roles.with_inferred_time(frame, dataset.outcomes)
        dataset = replace(dataset, frame=frame).with_roles(roles, groups, options.gap)
        keys, changing = dataset.split_keys, [*roles.confirmed, *roles.entities]
        if keys.times is not None:
            changing += schema.with_own_categories(
                frame, keys.times > np.quantile(keys.times, 0.75)
            )
        if keys.groups is not None:
            changing += schema.with_own_categories(frame, keys.groups % 4 == 0)
        problem = DecisionProblem.validate(
            objective,
            labels,
            dataset,
            limits=options.limits,
            known_after=as_names(options.known_after),
            decision=options.decision,
            assignment=assignment,
            protected=read_protected(options.protected),
        )
        if assignment:
            dataset = problem.with_treatment(dataset)
            check_every_action_has_rows(
                dataset.treatment, problem.actions, dataset.weights, assignment.column
            )
        monotone = read_directions(options.monotone, dataset, problem)
        schema = schema.allowing_new(changing)
        return cls(dataset, schema, problem, counted, y.name, monotone=monotone)

    def transformed(self, transform: PowerTransform | None = None) -> Self:
        """Have models learn a numeric outcome on this scale, or else on one that suits it."""
        labels = self.problem.labels
        if not isinstance(labels, NumericLabels) or self.problem.assignment:
            return self
        counted = self.dataset.outcomes[self.dataset.weights > 0]
        labels = replace(labels, transform=transform or PowerTransform.fit(counted))
        return replace(self, problem=replace(self.problem, labels=labels))

    def choose_history(self, gap: Any) -> HistoryFeatures:
        """Choose the features of the entities' past. Without a ``gap``, none reads an outcome."""
        dataset, target = self.dataset, "outcome" if self.target is None else self.target
        return HistoryFeatures.fit(
            dataset,
            self.problem.known_payoff_columns,
            None if gap is None else dataset.split_keys.gap,
            [f"{target} = {label}" for label in self.problem.labels.outcomes[1:]] or [str(target)],
        )

    def with_history(self, features: HistoryFeatures, others: tuple[Any, Any] | None) -> Self:
        """Add the features as columns. Each row sees the earlier ones, and any ``others``."""
        dataset = self.dataset
        for name in () if others else features.entities:
            if dataset.frame[name].dropna().is_unique:
                raise InputError(
                    f"No value of {name!r} occurs twice, so it has no past to learn from. Remove "
                    "it from `entities`, which is for ids that recur, such as a card's."
                )
        past = PastRows.none(features, self.schema, self.problem.labels, dataset.roles.id)
        past = (past.adding(*others) if others else past).allowing(math.inf)
        frame = past.joined(dataset.frame, dataset.outcomes)
        return replace(self, dataset=replace(dataset, frame=frame), history=features)

    def with_nuisances(self, features: FeaturePipeline, folds: Sequence[Fold] = ()) -> Self:
        """Fit an experiment's models of the outcome and of the assignment, part by part."""
        if not (dataset := self.dataset).treatment:
            return self
        features, prepared, _ = cross_fit(features, dataset, ())
        parts, count = parts_of(dataset, folds), len(self.problem.actions)
        if not np.ptp(parts):
            raise InputError("An experiment needs more than one group of rows. Check `groups`.")
        names = known_before(self.problem, dataset, features)
        inputs = prepared, Covariates.of(dataset, names, features.input_names)
        nuisances, treatment = Nuisances.fit(*inputs, dataset, parts, count, features.sources)
        dataset = replace(dataset, treatment=treatment)
        check_timing_is_declared(self.problem, dataset, features, parts)
        return replace(self, dataset=dataset, nuisances=nuisances)

    def summarize(self, features: FeaturePipeline) -> TrainingSummary:
        """Return what a policy keeps of the rows. Stop if a feature gives the outcome away."""
        dataset, problem = self.dataset, self.problem
        check_ordered(self.monotone, features, dataset.frame)
        doubted = features.doubted(dataset.roles.confirmed)
        if dataset.treatment:
            paid_by = (n for n in dataset.frame if str(n) in problem.known_payoff_columns)
            read = [*doubted, *(name for name in paid_by if name not in dataset.roles.confirmed)]
            check_measured_before_treatment([*dict.fromkeys(read)], dataset)
        is_checked = check_leaks(dataset, doubted, problem.labels, self.target)
        if dataset.treatment:
            check_not_filled_in(doubted, dataset, problem.labels, "List it in `known_after`.")
        elif problem.actions and not problem.predicts_labels:
            check_no_treatment_among(doubted, dataset.frame, problem.actions)
        rates = problem.task.base_rates(dataset)
        return TrainingSummary.of(dataset, features, rates, {} if is_checked else None)

    def make_policy(
        self,
        features: FeaturePipeline,
        ensemble: Ensemble,
        raw: OutOfFoldPredictions,
        ledger: Ledger,
        training: TrainingSummary,
        seed: int | None = None,
        ends_at: float = math.inf,
    ) -> tuple[Policy, OutOfFoldPredictions]:
        """Calibrate an ensemble on its ``raw`` held-out predictions, and make a policy of it.

        ``ledger`` is that of the held-out rows. Also return the calibrated predictions. A
        distribution's corrections stop when ``time.monotonic`` reads ``ends_at``.
        """
        calibration, predicted = self._calibrated(features, ensemble, raw, ledger.dataset, ends_at)
        calibrated = replace(raw, predicted=predicted)
        metadata = PolicyMetadata(
            self.dataset.roles, training, calibrated.checksum, seed, dict(versions())
        )
        predictor = Predictor(features, ensemble, calibration)
        verify(predictor, self.dataset, self.monotone)
        metadata = replace(metadata, monotone=self.monotone)
        # An experiment's realized payoffs depend on the predictions too, as they do in repricing.
        if self.nuisances:
            ledger = calibrated.ledger(self.problem, features.input_names)
        else:
            ledger = ledger.given(predicted)
        return build_policy(self.schema, predictor, calibrated, ledger, metadata), calibrated

    def _calibrated(
        self,
        features: FeaturePipeline,
        ensemble: Ensemble,
        raw: OutOfFoldPredictions,
        held_out: Dataset,
        ends_at: float,
    ) -> tuple[Calibration | DistributionModel | ExperimentModel, Any]:
        """Return the calibration, and what it makes of the held-out rows."""
        outcomes, weights, labels = held_out.outcomes, held_out.weights, self.problem.labels
        if self.nuisances:
            return ExperimentModel.fit(raw.predicted, held_out, self.nuisances)
        if isinstance(labels, NumericLabels):
            prepared: Any = np.zeros((len(held_out), 0))
            if features.are_numbers:
                frame = self.dataset.frame.iloc[raw.rows]
                prepared = features.transform_without_words(frame)
            inputs, point = beside(prepared, raw.predicted), raw.predicted[:, 0]
            # Trees on the prediction alone would only repeat the curves, so no part is held out.
            parts = raw.parts * features.are_numbers
            model, predicted = DistributionModel.fit(
                inputs, point, outcomes, weights, parts, labels.transform, ends_at
            )
            if features.are_numbers and held_out.split_keys.times is not None:
                final = ensemble.outputs(features.transform(frame))[:, 0]
                model = model.for_later_models(inputs, final, held_out, parts, ends_at)
            return model, predicted
        calibration = Calibration.fit(raw.predicted, outcomes, weights)
        if (recency := recency_weights(self.dataset)) is not None:
            calibration = calibration.levelled(raw.predicted, outcomes, weights * recency[raw.rows])
        return calibration, calibration.apply(raw.predicted)


def as_experiment(
    objective: Objective, labels: Labels, frame: pd.DataFrame, treatment: Any, propensity: Any
) -> tuple[Objective, Assignment | None]:
    """Read the arguments ``treatment`` and ``propensity``, and align the objective with them."""
    if treatment is None:
        if propensity is not None:
            raise InputError("`propensity` is for an experiment. Name its column in `treatment`.")
        return objective, None
    if not isinstance(treatment, str | Integral):
        raise InputError(f"`treatment` is a {type(treatment).__name__}. Give a column's name.")
    if not isinstance(objective, PayoffTable):
        raise InputError(
            f"With `treatment`, the objective must name the actions, and {objective.name} does "
            "not. Give a PayoffTable whose first action is the control."
        )
    (name,) = as_names(treatment)
    # YAML reads an action called No as false.
    found = [one for one in column(frame, name, "`treatment`").unique() if isinstance(one, str)]
    actions = [
        found[place]
        if isinstance(one, bool) and (place := index_of(one, found)) is not None
        else one
        for one in objective.table
    ]
    actions = control_first(actions)
    return objective.for_experiment(labels, actions), Assignment.of(
        name, propensity, actions, frame
    )
