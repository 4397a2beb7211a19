"""The interfaces of all that depends on the kind of outcome.

Every problem comes down to two arrays of shape (rows, actions). The expected payoffs are what each
action should earn, and rules read only those. The realized payoffs are what each action did earn.
A task takes the models' raw outputs as far as the first: its calibrator makes them probabilities,
distributions or potential outcomes, and its prediction joins those with the payoffs.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Floats, Name, Positions, named_in
from bottomline.data.labels import Label, Labels
from bottomline.data.observed import PossibleOutcomes
from bottomline.data.splitting import Fold
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.rules import DecisionRule, RuleName
from bottomline.errors import InputError
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.ensemble import Ensemble
from bottomline.models.learners import Learner, built_in
from bottomline.models.nuisances import Nuisances
from bottomline.models.records import FileReader, FileWriter, Saved
from bottomline.objectives.base import Objective
from bottomline.objectives.constraints import Constraint
from bottomline.objectives.payoffs import PayoffMatrix, Payoffs
from bottomline.tasks.censoring import Censoring, showing_actions
from bottomline.tasks.checks import check_leaks, check_no_treatment_among
from bottomline.tasks.levelling import LatestRows


@dataclass(frozen=True)
class HeldOut:
    """What was ``predicted`` for the ``rows`` of a dataset, by models that never saw them.

    A row may recur. Any further model that learns from them holds out each of the ``parts``.
    """

    dataset: Dataset
    rows: Positions
    parts: Positions
    predicted: Any

    @cached_property
    def validated(self) -> Dataset:
        """The rows themselves. Their columns are left out, as those would be copied."""
        return replace(self.dataset, frame=self.dataset.frame[[]]).take(self.rows)


class FinalModels(NamedTuple):
    """The models that a policy keeps. Only an experiment has ``nuisances``."""

    features: FeaturePipeline
    ensemble: Ensemble
    nuisances: Nuisances | None
    is_monotone: bool = False


class NumberColumns(Protocol):
    """The columns of an out-of-fold table that its calibrator wrote."""

    def __contains__(self, name: str) -> bool: ...

    def __getitem__(self, name: str) -> Floats: ...


class Calibration(Protocol):
    """What makes a trial's raw outputs fit to be scored."""

    def apply(self, raw: Floats) -> Any:
        """Return the calibrated predictions."""


class Calibrator(ABC):
    """Turns a policy's raw outputs into predictions that mean what they say."""

    @abstractmethod
    def apply(self, raw: Floats, features: Any) -> Any:
        """Return the predictions for prepared rows, given the ensemble's outputs for them."""

    @abstractmethod
    def undo(self, predicted: Any) -> Floats:
        """Return the raw outputs that gave these predictions."""

    @abstractmethod
    def to_dict(self, files: FileWriter) -> Saved:
        """Hand any models to ``files``, and return the rest."""

    @classmethod
    @abstractmethod
    def from_dict(cls, saved: Saved, files: FileReader) -> Self:
        """Undo ``to_dict``."""

    @abstractmethod
    def as_array(self, predicted: Any) -> Floats:
        """Return the numbers that identify some predictions, with a line for each row."""

    @abstractmethod
    def to_columns(self, predicted: Any, rows: Dataset, labels: Labels) -> dict[str, Any]:
        """Return the columns in which an out-of-fold table keeps the predictions for some rows."""

    @abstractmethod
    def from_columns(
        self, table: NumberColumns, rows: Dataset, labels: Labels
    ) -> tuple[Any, Dataset]:
        """Undo ``to_columns``. Also return the rows, with whatever else the columns say of them."""

    def levelled(self, latest: LatestRows) -> "Calibrator":
        """Return the calibrator, corrected for any drift that the latest rows show."""
        return self

    def check(self, raw: Floats, rows: pd.DataFrame) -> None:  # noqa: B027
        """Stop on raw outputs that cannot be calibrated."""

    def monotone_values(self, predicted: Any) -> Floats:
        """Return the numbers that a monotone constraint is on."""
        return np.asarray(predicted[:, 1])

    def point_predictions(self, raw: Floats) -> Floats:
        """Return the numbers whose change shows how much a column matters."""
        return raw


class PayoffEstimator(ABC):
    """Learns the payoffs that the predicted outcome and a row's known columns do not give."""

    features: FeaturePipeline

    @classmethod
    @abstractmethod
    def fit(
        cls, task: "Task", held_out: HeldOut, frame: pd.DataFrame, inputs: Collection[Name]
    ) -> tuple[Self, Prediction]:
        """Learn from the ``inputs``. Also predict the held-out rows, which are in ``frame``.

        No row's estimate in that prediction has seen the row.
        """

    @abstractmethod
    def prediction(self, predicted: Any, frame: pd.DataFrame, matrix: PayoffMatrix) -> Prediction:
        """Return rows with their predictions and their estimated payoffs."""

    @abstractmethod
    def to_dict(self, files: FileWriter) -> Saved:
        """Hand any models to ``files``, and return all else but the ``features``."""

    @classmethod
    @abstractmethod
    def from_dict(cls, saved: Saved, features: FeaturePipeline, files: FileReader) -> Self:
        """Undo ``to_dict``."""


@dataclass(frozen=True)
class Task(ABC):
    """All that depends on the kind of outcome, and on whether the actions change it."""

    loss_name: ClassVar[str]
    calibrator: ClassVar[type[Calibrator]]
    # Only a task that ``estimates_payoffs`` needs one.
    payoff_estimator: ClassVar[type[PayoffEstimator]]
    # What to do about a column that a payoff reads, but that is known only afterwards.
    late_column_advice: ClassVar[str] = (
        "List it in `known_after`, and the rule will use an estimate instead."
    )

    labels: Labels
    objective: Objective
    known_after: Sequence[Name]
    protected: Collection[Name]
    censoring: Censoring = field(default_factory=Censoring, kw_only=True)

    # The decision problem

    @abstractmethod
    def check(self, decision: str, constraints: Sequence[Constraint]) -> None:
        """Stop if a part of the decision problem does not suit the task."""

    def check_monotone(self, setting: str) -> None:  # noqa: B027
        """Stop unless the models predict one number, whose order the calibration keeps."""

    def check_features(self, names: Sequence[Name], dataset: Dataset, target: Name | None) -> bool:
        """Stop if a feature gives the outcome or the action away. Say if the rows could tell."""
        is_checked = check_leaks(dataset, names, self.labels, target)
        if self.actions != self.labels.outcomes:
            doubted = dataset.roles.doubted(names, "treatment")
            check_no_treatment_among(doubted, dataset.frame, self.actions)
        return is_checked

    def check_recorded(self, dataset: Dataset, target: Name | None) -> None:  # noqa: B027
        """Stop if the outcomes seem to have been recorded in part, and the user has not said so."""

    def check_precede_action(self, names: Sequence[Name], dataset: Dataset) -> None:  # noqa: B027
        """Stop if one of these columns seems to be measured after the action that a row got."""

    def seems_trained_on(self, raw: Floats, dataset: Dataset) -> bool:
        """Say whether a user's model is so accurate on some rows that it has likely seen them."""
        return False

    def repriced(self, objective: Objective) -> Objective:
        """Return another objective as the task's models can serve it, or stop if they cannot."""
        if objective.is_numeric == bool(self.labels.classes):
            kind = "classes" if self.labels.classes else "a numeric outcome"
            raise InputError(
                f"The models predict {kind}, and {objective.name} is not for that. Search again."
            )
        return objective

    @property
    def actions(self) -> tuple[Label, ...]:
        """The actions' names in the order of their codes, or none if a number is decided."""
        return self.objective.action_names(self.labels)

    @property
    def rules(self) -> list[RuleName]:
        """The rules that the objective allows, starting with the default."""
        return ["expected_value" if self.objective.row_payoffs() else "forecast"]

    @property
    def forecast_rules(self) -> list[DecisionRule]:
        """The forecasts that may score best, if there are no payoffs to decide by."""
        return []

    @property
    def late_payoff_columns(self) -> list[Name]:
        """The columns that a payoff reads, but that are not known when a row is decided."""
        return named_in([*self.known_after, *self.hidden_columns], self.objective.payoff_columns())

    @property
    def estimates_payoffs(self) -> bool:
        """Whether the objective needs the ``payoff_estimator``."""
        return bool(self.late_payoff_columns)

    @property
    def unknown_columns(self) -> tuple[Name, ...]:
        """The columns that a row is decided without: those that come later, and protected ones."""
        return (*self.known_after, *self.hidden_columns, *self.protected)

    @property
    def hidden_columns(self) -> Sequence[Name]:
        """The columns that say how the outcome was observed, which no decision may read."""
        return self.censoring.columns

    @property
    def may_be_partly_seen(self) -> bool:
        """Whether the user has said that outcomes can be hidden, open or censored."""
        return self.censoring.is_declared or bool(self.objective.hidden_actions)

    def known(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the columns that are known when a row is decided."""
        if post_outcome := [name for name in self.unknown_columns if name in frame]:
            return frame.drop(columns=post_outcome)
        return frame

    def observed(self, dataset: Dataset) -> Dataset:
        """Return the rows with what their ``hidden_columns`` say."""
        if self.may_be_partly_seen or dataset.observed:
            dataset = self.censoring.read(dataset, showing_actions(self.objective, self.labels))
        is_complete = dataset.observed and dataset.observed.complete.all()
        return replace(dataset, observed=None) if is_complete else dataset

    def for_testing(
        self, dataset: Dataset, features: FeaturePipeline, calibrator: Calibrator
    ) -> Dataset:
        """Return rows that a policy was not made from, with all that their ledger needs."""
        return self.observed(dataset)

    def possible_outcomes(self, prediction: Prediction, dataset: Dataset) -> list[PossibleOutcomes]:
        """Return an estimate of outcomes that were seen in part, and then any bounds on it."""
        raise NotImplementedError

    def stand_ins(self, prediction: Prediction, dataset: Dataset) -> Codes:
        """Return one outcome for each row, for what cannot be added up over the possible ones."""
        return dataset.outcomes

    @abstractmethod
    def base_rates(self, dataset: Dataset) -> tuple[float, ...]:
        """Return all that is known of the outcome without a model."""

    # The search

    def with_nuisances(
        self, dataset: Dataset, features: FeaturePipeline, folds: Sequence[Fold]
    ) -> tuple[Dataset, Nuisances | None]:
        """Fit any models that the ``target`` needs, and give the rows their predictions."""
        return dataset, None

    def learner(self, name: str) -> Learner:
        """Return the built-in learner that a trial names."""
        return built_in(name, numeric=not self.labels.classes)

    def scaled_labels(self, dataset: Dataset, like: Labels | None = None) -> Labels:
        """Return the labels on the scale that models learn: that of ``like``, or one that suits."""
        return self.labels

    @abstractmethod
    def target(self, dataset: Dataset, trained: Sequence[Label]) -> Any:
        """Return what a learner is fitted to, given the label that it takes for each class."""

    @abstractmethod
    def calibrate_trial(self, raw: Floats, dataset: Dataset) -> Calibration:
        """Quickly calibrate a trial's outputs for rows that its models never saw."""

    @abstractmethod
    def losses(self, predicted: Any, dataset: Dataset) -> Floats:
        """Return each row's training loss under a trial's calibrated predictions."""

    def trial_loss(self, by_objective: float, training_loss: float) -> float:
        """Return the loss that trials are ranked by."""
        return by_objective

    @abstractmethod
    def ensemble_weights(
        self, raws: Iterable[Floats], dataset: Dataset, most: int, penalties: Floats, loss: float
    ) -> list[Any]:
        """Return the weights of least loss, of which at most ``most`` are above zero.

        ``penalties`` are added to each model's training loss, of which ``loss`` is the least.
        """

    def prefers_ensemble(self, ensemble_loss: float, best_loss: float) -> bool:
        """Say whether to take an ensemble instead of the best trial."""
        return ensemble_loss <= best_loss

    def before_calibration(self, raw: Floats, dataset: Dataset) -> Any:
        """Return predictions that stand in for raw outputs until those are calibrated."""
        return raw

    # The policy

    @abstractmethod
    def calibrate(
        self, held_out: HeldOut, final: FinalModels, ends_at: float
    ) -> tuple[Calibrator, Any]:
        """Calibrate the ``final`` models on held-out outputs, until ``ends_at`` at the latest.

        Also return the predictions for the held-out rows. ``ends_at`` is a ``time.monotonic``.
        """

    def seconds_to_calibrate(self, dataset: Dataset, rows: int, features: FeaturePipeline) -> float:
        """Estimate how long ``calibrate`` takes for this number of held-out ``rows``."""
        return 0.0

    # New rows

    @abstractmethod
    def prediction(
        self, predicted: Any, frame: pd.DataFrame, payoffs: Payoffs | None
    ) -> Prediction:
        """Return rows with their calibrated predictions and their payoffs."""

    @abstractmethod
    def columns(self, prediction: Prediction, interval: float) -> dict[str, Floats]:
        """Return the predictions as ``Policy.decide`` shows them."""

    def probabilities(self, predicted: Any) -> Floats:
        """Return calibrated predictions as ``Policy.predict_proba`` does."""
        raise InputError("A numeric outcome has no classes. Use `predict_quantiles`.")

    def quantiles(self, predicted: Any, levels: Sequence[float]) -> Floats:
        """Return calibrated predictions as ``Policy.predict_quantiles`` does."""
        raise InputError("Classes have no quantiles. Use `predict_proba`.")

    @property
    def ranking_metrics(self) -> list[str]:
        """The metrics that score the predictions, whatever the decisions."""
        return []
