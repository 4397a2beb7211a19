"""Checked rows with their decision problem, and the policy that is made from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Name
from bottomline.data.labels import Labels
from bottomline.data.schema import Schema
from bottomline.data.splitting import Fold
from bottomline.errors import InputError
from bottomline.features.cross_fitting import cross_fit, parts_of
from bottomline.features.history import HistoryFeatures
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.covariates import Covariates
from bottomline.models.ensemble import Ensemble
from bottomline.models.nuisances import Nuisances
from bottomline.policy.checks import (
    check_leaks,
    check_measured_before_treatment,
    check_no_treatment_among,
    check_not_filled_in,
)
from bottomline.policy.confounders import check_timing_is_declared, known_before
from bottomline.policy.history import PastRows
from bottomline.policy.ledger import PredictionLedger
from bottomline.policy.metadata import PolicyMetadata, TrainingSummary
from bottomline.policy.monotone import Directions, check_ordered, verify
from bottomline.policy.out_of_fold import OutOfFoldPredictions
from bottomline.policy.policy import Policy, build_policy
from bottomline.policy.problem import DecisionProblem
from bottomline.tasks.base import FinalModels
from bottomline.tasks.levelling import LatestRows
from bottomline.tasks.predictor import Predictor
from bottomline.versions import versions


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

    def scaled(self, like: Labels | None = None) -> Self:
        """Have models learn the outcome on the scale of other labels, or on one that suits it."""
        labels = self.problem.task.scaled_labels(self.dataset, like)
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
        doubted = features.doubted()
        if dataset.treatment:
            paid_by = (n for n in dataset.frame if str(n) in problem.known_payoff_columns)
            check_measured_before_treatment([*dict.fromkeys([*doubted, *paid_by])], dataset)
        is_checked = check_leaks(dataset, doubted, problem.labels, self.target)
        if dataset.treatment:
            check_not_filled_in(doubted, dataset, problem.labels, "List it in `known_after`.")
        elif problem.actions and not problem.space.predicts_labels:
            names = dataset.roles.doubted(doubted, "treatment")
            check_no_treatment_among(names, dataset.frame, problem.actions)
        rates = problem.task.base_rates(dataset)
        return TrainingSummary.of(dataset, features, rates, {} if is_checked else None)

    def make_policy(
        self,
        features: FeaturePipeline,
        ensemble: Ensemble,
        raw: OutOfFoldPredictions,
        ledger: PredictionLedger,
        training: TrainingSummary,
        seed: int | None = None,
        ends_at: float = math.inf,
    ) -> tuple[Policy, OutOfFoldPredictions]:
        """Calibrate an ensemble on its ``raw`` held-out predictions, and make a policy of it.

        ``ledger`` is that of the held-out rows. Also return the calibrated predictions. A
        distribution's corrections stop when ``time.monotonic`` reads ``ends_at``.
        """
        final = FinalModels(features, ensemble, self.nuisances)
        calibrator, predicted = self.problem.task.calibrate(raw.held_out, final, ends_at)
        calibrated = replace(raw, predicted=predicted, calibrator=calibrator)
        metadata = PolicyMetadata(
            self.dataset.roles, training, calibrated.checksum, seed, dict(versions())
        )
        predictor = Predictor(features, ensemble, calibrator)
        verify(predictor, self.dataset, self.monotone)
        metadata = replace(metadata, monotone=self.monotone)
        # An experiment's realized payoffs depend on the predictions too, as they do in repricing.
        if self.nuisances:
            ledger = calibrated.ledger(self.problem, features.input_names)
        else:
            ledger = ledger.given(predicted)
        return build_policy(self.schema, predictor, calibrated, ledger, metadata), calibrated

    def levelled(self, policy: Policy) -> Policy:
        """Return a policy of these rows, calibrated to the outcome's lasting level if it is off."""
        predictor, rule = policy.predictor, policy.rule
        if self.dataset.split_keys.times is None or rule.tie_breaks:
            return policy
        models = predictor.features, predictor.ensemble
        latest = LatestRows(self.dataset, *models, has_shadow_prices=any(rule.shadow_prices))
        calibrator = predictor.calibrator.levelled(latest)
        return replace(policy, predictor=replace(predictor, calibrator=calibrator))
