"""Checked rows with their decision problem, and the policy that is made from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Name
from bottomline.data.labels import Labels
from bottomline.data.schema import Schema
from bottomline.data.splitting import Fold
from bottomline.errors import InputError
from bottomline.features.history import HistoryFeatures
from bottomline.features.pipeline import FeaturePipeline
from bottomline.features.related.features import RelatedFeatures
from bottomline.features.related.rows import RelatedRows
from bottomline.models.ensemble import Ensemble
from bottomline.models.nuisances import Nuisances
from bottomline.models.support import Support
from bottomline.policy.history import PastRows
from bottomline.policy.ledger import PredictionLedger
from bottomline.policy.metadata import PolicyMetadata, TrainingSummary
from bottomline.policy.monotone import Directions, check_ordered, verify
from bottomline.policy.out_of_fold import OutOfFoldPredictions
from bottomline.policy.policy import Policy, build_policy
from bottomline.policy.problem import DecisionProblem
from bottomline.tasks.base import FinalModels
from bottomline.tasks.checks import check_known_for_every_row
from bottomline.tasks.levelling import LatestRows
from bottomline.tasks.predictor import Predictor
from bottomline.versions import versions


@dataclass(frozen=True)
class TrainingData:
    """The parsed rows, how they were read, and the decision problem on them.

    ``counted`` are the columns that a position in a learner's setting counts. Rows that are
    ``too_young`` to have their outcomes serve only as history. The ``past`` is kept if it is in
    files, as those take long to write.
    """

    dataset: Dataset
    schema: Schema
    problem: DecisionProblem
    counted: list[Name]
    target: Name | None
    history: HistoryFeatures | None = None
    nuisances: Nuisances | None = None
    monotone: Directions = field(default_factory=dict)
    too_young: Dataset | None = None
    related: RelatedFeatures | None = None
    past: PastRows | None = None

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

    def with_history(self, features: HistoryFeatures, *others: tuple[Any, Any]) -> Self:
        """Add the features as columns. Each row sees the earlier ones, and any ``others``."""
        dataset = self.dataset
        for name in () if others else features.entities:
            if dataset.frame[name].dropna().is_unique:
                raise InputError(
                    f"No value of {name!r} occurs twice, so it has no past to learn from. Remove "
                    "it from `entities`, which is for ids that recur, such as a card's."
                )
        past = PastRows.none(features, self.schema, self.problem.labels, dataset.roles.id)
        for rows in others:
            past = past.adding(*rows)
        frame = past.allowing(math.inf).joined(dataset.frame, dataset.recorded)
        kept = past if past.history.store.files else None
        return replace(self, dataset=replace(dataset, frame=frame), history=features, past=kept)

    def with_related(self, rows: RelatedRows) -> Self:
        """Add the features of related tables as columns."""
        dataset = replace(self.dataset, frame=rows.joined(self.dataset.frame))
        return replace(self, dataset=dataset, related=rows.features)

    def with_nuisances(self, features: FeaturePipeline, folds: Sequence[Fold] = ()) -> Self:
        """Fit any models that the task's target needs, as an experiment's effects do."""
        support, dataset = Support.fit(
            self.dataset, features.input_names, self.problem.later_columns
        )
        dataset, nuisances = self.problem.task.with_nuisances(dataset, features, folds)
        problem = replace(self.problem, support=support) if support else self.problem
        return replace(self, dataset=dataset, problem=problem, nuisances=nuisances)

    def summarize(self, features: FeaturePipeline) -> TrainingSummary:
        """Return what a policy keeps of the rows. Stop if a feature gives the outcome away."""
        dataset, task = self.dataset, self.problem.task
        check_ordered(self.monotone, features, dataset.frame)
        check_known_for_every_row(features.doubted(), dataset, task.actions)
        is_checked = task.check_features(features.doubted(), dataset.complete_rows(), self.target)
        rates = task.base_rates(dataset)
        return TrainingSummary.of(dataset.population, features, rates, {} if is_checked else None)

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
        final = FinalModels(features, ensemble, self.nuisances, bool(self.monotone))
        calibrator, predicted = self.problem.task.calibrate(raw.held_out, final, ends_at)
        calibrated = replace(raw, predicted=predicted, calibrator=calibrator)
        if (observed := self.dataset.observed) and observed.censored.any():
            # The summary was made before the outcomes of those rows were estimated.
            training = replace(training, base_rates=self.problem.task.base_rates(self.dataset))
        roles, checksum = self.dataset.roles, calibrated.checksum
        metadata = PolicyMetadata(
            roles, training, checksum, seed, dict(versions()), monotone=self.monotone
        )
        predictor = Predictor(features, ensemble, calibrator)
        verify(predictor, self.dataset, self.monotone)
        # Payoffs that are estimated depend on the predictions too, as they do in repricing.
        if self.nuisances or self.dataset.observed:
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
