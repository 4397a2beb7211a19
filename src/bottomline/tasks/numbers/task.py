"""Regression: the models predict a typical value, and calibration makes it a distribution."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats, Name
from bottomline.data.labels import Label, Labels
from bottomline.data.numeric_labels import NumericLabels, PowerTransform
from bottomline.data.observed import PossibleOutcomes
from bottomline.data.splitting import Fold
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.predictions.distributions import (
    CalibratedDistribution,
    Distribution,
    EqualScenarios,
    slice_means,
)
from bottomline.decisions.predictions.numeric import NumericPrediction, distribution_of
from bottomline.decisions.rules import DecisionRule, ForecastRule
from bottomline.errors import InputError
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models import small_trees
from bottomline.models.ensemble import check_forecasts
from bottomline.models.learners.rows import beside
from bottomline.objectives.constraints import Constraint
from bottomline.objectives.metrics import BEST_FOR_MEAN, BEST_FOR_MEDIAN, own_metrics
from bottomline.objectives.numeric_payoffs import QuantityFormulas
from bottomline.objectives.payoffs import Payoffs
from bottomline.objectives.supply import supply_of
from bottomline.tasks.base import Calibrator, FinalModels, HeldOut, Task
from bottomline.tasks.ensemble_weights import least_squares_weights
from bottomline.tasks.numbers.calibration import DistributionCalibration
from bottomline.tasks.numbers.calibrator import DistributionCalibrator
from bottomline.tasks.numbers.imputation import check_some_are_complete, imputed
from bottomline.tasks.numbers.partly_seen import as_certain, drawn, possible_numbers, with_hidden
from bottomline.tasks.numbers.sales_checks import check_has_zeros, check_no_flag, check_not_capped
from bottomline.tasks.numbers.stock import with_stock

# Without a model, every row has the training outcomes' distribution in this number of slices.
BASE_SLICES = 50
# The quantiles that are tried as the prediction, where the objective does not say which is best.
FORECAST_LEVELS = (0.01, 0.02, *(step / 20 for step in range(1, 20)), 0.98, 0.99)
SMALL_ERRORS = 0.02


@dataclass(frozen=True)
class Regression(Task):
    """The task of an outcome that is a number."""

    loss_name = "crps"
    calibrator = DistributionCalibrator

    labels: NumericLabels

    def check(self, decision: str, constraints: Sequence[Constraint]) -> None:
        """Stop on what is only for classes."""
        if decision not in ("auto", *self.rules):
            raise InputError(f"`decision` is {decision!r}, which is for classes. Remove it.")
        if constraints and not self.objective.row_payoffs():
            raise InputError("`limits` need payoffs. Use an objective such as Newsvendor.")
        if late := self.late_payoff_columns:
            raise InputError(
                f"A payoff reads {late[0]!r}, which is in `known_after`. With a numeric outcome, "
                "only the outcome itself can be unknown. Use a column that holds an estimate."
            )

    def seems_trained_on(self, raw: Floats, dataset: Dataset) -> bool:
        """Say whether the errors' spread is below the share SMALL_ERRORS of the outcome's."""
        check_forecasts(raw, dataset.frame)
        return bool(np.std(raw[:, 0] - dataset.outcomes) < SMALL_ERRORS * dataset.outcomes.std())

    @property
    def forecast_rules(self) -> list[DecisionRule]:
        """The forecasts that may score best. As in scikit-learn, a metric scores a user's own."""
        metrics = {*own_metrics(self.objective)}
        if metrics and not self.labels.is_transformed:
            return [ForecastRule("model")]
        if metrics and metrics <= BEST_FOR_MEAN:
            return [ForecastRule("mean")]
        if metrics and metrics <= BEST_FOR_MEDIAN:
            return [ForecastRule(0.5)]
        rules: list[DecisionRule] = [ForecastRule("mean"), *map(ForecastRule, FORECAST_LEVELS)]
        return rules + [ForecastRule("log_mean")] * (self.labels.lowest >= 0)

    def base_rates(self, dataset: Dataset) -> tuple[float, ...]:
        """Return equally probable outcomes."""
        order = np.argsort(dataset.outcomes)
        order = order[dataset.weights[order] > 0]
        values, edges = dataset.outcomes[order], np.linspace(0, 1, BASE_SLICES + 1)
        return tuple(slice_means(values, dataset.weights[order], edges).tolist())

    def check_recorded(self, dataset: Dataset, target: Name | None) -> None:
        """Stop on sales that would pass for demand. Without payoffs, they may be what is wanted."""
        if not (payoffs := self.objective.row_payoffs()):
            return
        is_demand = False
        if isinstance(payoffs, QuantityFormulas):
            is_demand = supply_of(payoffs, dataset) is not None
            check_not_capped(dataset)
            if self.censoring.censored is None:
                check_no_flag(dataset)
        check_has_zeros(dataset, target, is_demand=is_demand)

    def observed(self, dataset: Dataset) -> Dataset:
        """Return the rows with what was seen of each, and with any stock that they had."""
        return with_stock(super().observed(dataset))

    def with_nuisances(
        self, dataset: Dataset, features: FeaturePipeline, folds: Sequence[Fold]
    ) -> tuple[Dataset, None]:
        """Estimate the outcomes of any rows that sold out."""
        check_some_are_complete(dataset)
        return imputed(dataset, features, self.labels.transform), None

    def for_testing(
        self, dataset: Dataset, features: FeaturePipeline, calibrator: Calibrator
    ) -> Dataset:
        """Give a metric that is the objective estimates which owe nothing to the policy."""
        dataset = self.observed(dataset)
        if self.objective.row_payoffs():
            return dataset
        return imputed(dataset, features, self.labels.transform)

    def possible_outcomes(self, prediction: Prediction, dataset: Dataset) -> list[PossibleOutcomes]:
        """Return outcomes from the rows' distributions or, before calibration, the stand-ins."""
        distribution = distribution_of(prediction)
        assert dataset.observed is not None
        if isinstance(distribution, CalibratedDistribution):
            return possible_numbers(distribution, dataset.observed, dataset.weights)
        return [with_hidden(as_certain(dataset.outcomes), distribution, dataset.observed)]

    def stand_ins(self, prediction: Prediction, dataset: Dataset) -> Floats:
        """Draw the outcomes that were not seen from the rows' distributions, once there are any."""
        distribution, observed = distribution_of(prediction), dataset.observed
        if not (observed and isinstance(distribution, CalibratedDistribution)):
            return dataset.outcomes
        return drawn(distribution, observed)

    def scaled_labels(self, dataset: Dataset, like: Labels | None = None) -> NumericLabels:
        """Return the labels with the transform of ``like``, or with one that suits these rows."""
        if isinstance(like, NumericLabels):
            return replace(self.labels, transform=like.transform)
        counted = dataset.outcomes[dataset.weights > 0]
        return replace(self.labels, transform=PowerTransform.fit(counted))

    def target(self, dataset: Dataset, trained: Sequence[Label]) -> Floats:
        """Return the outcomes on the models' scale."""
        means = dataset.observed.means if dataset.observed else None
        return self.labels.transform.forward(dataset.outcomes if means is None else means)

    def calibrate_trial(self, raw: Floats, dataset: Dataset) -> DistributionCalibration:
        """Fit curves over the predictions, without the trees that would correct them."""
        rows = dataset.outcomes, dataset.weights
        return DistributionCalibration.fit(raw[:, 0], *rows, self.labels.transform)[0]

    def losses(self, predicted: CalibratedDistribution, dataset: Dataset) -> Floats:
        """Return each row's continuous ranked probability score."""
        return predicted.crps(dataset.outcomes)

    def ensemble_weights(
        self, raws: Iterable[Floats], dataset: Dataset, most: int, penalties: Floats, loss: float
    ) -> list[float]:
        """Return the weights of least squared error on the models' scale."""
        errors = np.array([raw[:, 0] for raw in raws]) - self.target(dataset, ())
        return least_squares_weights(errors, dataset.weights, most, penalties / (loss or 1))

    def before_calibration(self, raw: Floats, dataset: Dataset) -> EqualScenarios:
        """Give every row the usual outcome, as raw outputs are no distributions."""
        return EqualScenarios.for_all([dataset.outcomes.mean()], len(dataset))

    def calibrate(
        self, held_out: HeldOut, final: FinalModels, ends_at: float
    ) -> tuple[DistributionCalibrator, CalibratedDistribution]:
        """Fit the curves and their trees. With times, refit those for the final models."""
        raw, rows, features = held_out.predicted, held_out.validated, final.features
        if rows.observed and rows.observed.censored.any():
            # The ensemble knows more than the trees that drew the first stand-ins.
            rows = held_out.dataset.take(held_out.rows)
            halfway = (time.monotonic() + ends_at) / 2
            rows = imputed(rows, features, self.labels.transform, raw[:, 0], halfway)
        prepared: Any = np.zeros((len(rows), 0))
        if features.are_numbers:
            frame = held_out.dataset.frame.iloc[held_out.rows]
            prepared = features.transform_without_words(frame)
        # Trees on the prediction alone would only repeat the curves, so no part is held out.
        inputs, parts = beside(prepared, raw), held_out.parts * features.are_numbers
        given = inputs, raw[:, 0], rows.outcomes, rows.weights, parts, self.labels.transform
        calibrator, predicted = DistributionCalibrator.fit(
            *given, ends_at, is_monotone=final.is_monotone
        )
        if features.are_numbers and rows.split_keys.times is not None and not final.is_monotone:
            later = final.ensemble.outputs(features.transform(frame))[:, 0]
            calibrator = calibrator.for_later_models(inputs, later, rows, parts, ends_at)
        return calibrator, predicted

    def seconds_to_calibrate(self, dataset: Dataset, rows: int, features: FeaturePipeline) -> float:
        """Allow for trees of the centre and of the spread and, with times, of the centre again.

        Drawing the outcomes of sold-out rows again takes about as long as one of those.
        """
        if not features.are_numbers:
            return 0.0
        fits = 2 if dataset.split_keys.times is None else 3
        fits += bool(dataset.observed and dataset.observed.censored.any())
        cells = min(rows, small_trees.MAX_ROWS) * len(features.names)
        return fits * cells * small_trees.SECONDS_PER_CELL

    def prediction(
        self, predicted: Any, frame: pd.DataFrame, payoffs: Payoffs | None
    ) -> NumericPrediction:
        """Return rows with their distributions and their payoffs."""
        return NumericPrediction.of(predicted, frame, payoffs)

    def columns(self, prediction: Prediction, interval: float) -> dict[str, Floats]:
        """Return each row's mean, and the bounds of an interval of this coverage."""
        distribution = distribution_of(prediction)
        lower, upper = distribution.interval(interval)
        return {"forecast": distribution.mean, "lower": lower, "upper": upper}

    def quantiles(self, predicted: Distribution, levels: Sequence[float]) -> Floats:
        """Return the quantiles by row and level."""
        return np.array([predicted.quantile(level) for level in levels]).T

    @property
    def ranking_metrics(self) -> list[str]:
        """The usual scores of a forecast."""
        return ["r2", "neg_root_mean_squared_error", "neg_mean_absolute_error"]
