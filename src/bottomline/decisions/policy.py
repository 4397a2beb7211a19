"""The policy: everything that it takes to decide a new row."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bottomline.data.cases import Cases
from bottomline.data.frames import Codes, Floats, Name
from bottomline.data.labels import Label, Labels, decode
from bottomline.data.probabilities import compact
from bottomline.data.roles import Roles
from bottomline.data.schema import ColumnCheck, Schema
from bottomline.data.spelling import with_names
from bottomline.decisions import storage
from bottomline.decisions.budgets import spend
from bottomline.decisions.estimates import Estimates
from bottomline.decisions.folder import PolicyReader, PolicyWriter
from bottomline.decisions.out_of_fold import OutOfFold, Stamp
from bottomline.decisions.prospects import Prospects, expected
from bottomline.decisions.reasons import top_reasons
from bottomline.decisions.repricing import are_the_same, revised_terms, tune_again
from bottomline.decisions.rules import Decision, Rule
from bottomline.decisions.statuses import DECIDED, filter_statuses, with_statuses
from bottomline.decisions.terms import Terms
from bottomline.decisions.training_summary import TrainingSummary
from bottomline.errors import InputError
from bottomline.models.blend import Blend
from bottomline.models.calibration import Calibration
from bottomline.models.preparation import Preparation
from bottomline.objectives import Objective
from bottomline.objectives.formulas import Formula
from bottomline.objectives.payoffs import earned
from bottomline.objectives.registry import describe_objective

Budget = int | Mapping[Label, int]
# The parts of a record that no longer hold once the policy is repriced.
OF_THE_TERMS = ("name", "run", "validation")


@dataclass(frozen=True, repr=False)
class Policy:
    """An input schema, features, models, calibration, a rule and an objective, as one thing.

    A row gets the same decision alone, in a batch and after reloading. A search makes a policy:
    see the examples of ``BayesSearchCV`` and ``load_policy``.
    """

    schema: Schema
    preparation: Preparation
    blend: Blend
    calibration: Calibration
    terms: Terms
    rule: Rule
    estimates: Estimates
    stamp: Stamp
    roles: Roles = field(default_factory=Roles)
    training: TrainingSummary = field(default_factory=TrainingSummary)
    # How it was made, for its report and for scoring. No decision depends on it.
    record: dict[str, Any] = field(default_factory=dict)
    # Whether the objective was handed to ``load_policy``, in place of a stored class.
    borrows_objective: bool = False

    def __repr__(self) -> str:
        limits = "".join(f"{limit}, " for limit in self.terms.limits)
        return f"Policy({self.objective.name}, {self.rule}, {limits}{self.blend})"

    @property
    def objective(self) -> Objective:
        """What the decisions are worth."""
        return self.terms.objective

    @property
    def labels(self) -> Labels:
        """The target's labels and, of two, which is positive."""
        return self.terms.labels

    def decide(self, X: Any, *, budget: Budget | None = None, reasons: int = 0) -> pd.DataFrame:
        """Decide each row.

        Parameters
        ----------
        X : table
            A pandas, Polars or Arrow table, or an array. The columns in ``known_after`` may be
            left out. They are never read.
        budget : int or {action: int}, optional
            The most rows of this batch that may be flagged, or get each action. They are the rows
            that gain most, so a row's decision then depends on the others.
        reasons : int, default 0
            Adds so many columns, ``reason_1`` and on, that name what speaks most for the decision.

        Returns
        -------
        DataFrame
            On ``X``'s index: ``probability`` of the positive label (with more than two labels,
            ``probability_<label>`` for each), ``decision``, and that decision's
            ``expected_payoff`` (NaN if the objective has no payoffs). If a project's
            filter chose the training rows there is also a ``status``, and a row that does not
            meet the filter gets no decision.
        """
        frame = self.read(X, self.inputs(self.schema.filter))
        statuses = filter_statuses(frame, self.schema.filter) if self.schema.filter else None
        if statuses is not None:
            frame = frame[(statuses == DECIDED).to_numpy()]
        prospects = self.prospects(self._checked(frame))
        lines = self.tabulate(prospects, self.actions(prospects, budget), reasons)
        return lines if statuses is None else with_statuses(lines, statuses)

    def tabulate(self, prospects: Prospects, actions: Codes, reasons: int = 0) -> pd.DataFrame:
        """Return what ``decide`` does, for actions that are already chosen."""
        probability, frame, payoffs = prospects
        columns: dict[str, Any] = {"probability": probability}
        if probability.ndim == 2:
            names = [f"probability_{label}" for label in self.labels.outcomes]
            columns = dict(zip(names, probability.T, strict=True))
        worth = np.nan if payoffs is None else earned(expected(payoffs, probability), actions)
        columns |= {"decision": decode(actions, self.terms.actions), "expected_payoff": worth}
        if reasons and len(frame):
            towards = (actions != 0) * 1 if probability.ndim == 1 else probability.argmax(axis=1)
            columns |= top_reasons(self.preparation, self.blend, frame, towards, reasons)
        return pd.DataFrame(columns, index=frame.index)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each row's decision: one of the user's labels, or an action's name."""
        if self.schema.filter:
            return self.decide(X)["decision"].to_numpy()
        frame = self._checked(self.read(X, self.inputs()))
        return decode(self.assess(frame)[1], self.terms.actions)

    def predict_proba(self, X: Any) -> Floats:
        """Return the calibrated probabilities that the rule uses, a column for each class."""
        frame = self._checked(self.read(X, self.preparation.seen))
        return self.labels.by_class(self.prospects(frame, priced=False).probability)

    def assess(self, frame: pd.DataFrame) -> tuple[Floats, Codes]:
        """Return each parsed row's probabilities, and the code of its action."""
        prospects = self.prospects(frame, priced=self.rule.name == "expected_value")
        return prospects.probability, self.actions(prospects)

    def cases(
        self, X: Any, y: Any, sample_weight: Any = None, also: Collection[Name] = ()
    ) -> Cases:
        """Parse rows, and line them up with their outcomes.

        Columns that the policy does not read are parsed if they can be, and so are those that
        it never saw but that are named in ``also``.
        """
        required = self.inputs(self.schema.filter)
        frame = with_names(self.read(X, required, self.schema.columns), also)
        if new := [name for name in also if name in frame and name not in self.schema.columns]:
            frame = frame.copy(deep=False)
            frame[new] = Schema.infer(frame[new], unused=new)[1]
        return Cases.gather(self._checked(frame), self.labels.encode(y), sample_weight)

    def prepare(self, X: Any) -> Any:
        """Return the columns as the models, and so ``best_estimator_``, take them."""
        prepared = self.preparation.apply(self.read(X, self.preparation.seen))
        return self.preparation.in_table_order(prepared)

    def inputs(self, conditions: Iterable[str] = ()) -> list[Name]:
        """Return the columns that the models, the payoffs and any ``conditions`` read."""
        read = {
            *self.terms.known_prices,
            *(name for one in conditions for name in Formula(one).columns),
        }
        by_text = {str(name): name for name in self.schema.columns}
        return [
            *dict.fromkeys([*self.preparation.seen, *(by_text.get(n, n) for n in sorted(read))])
        ]

    @property
    def optional_inputs(self) -> list[Name]:
        """The columns that a user's own objective may read."""
        return [] if describe_objective(self.objective) else [*self.schema.columns]

    def read(
        self, X: Any, required: Collection[Name], optional: Iterable[Name] = ()
    ) -> pd.DataFrame:
        """Return ``X`` with the schema's names, and these columns parsed by it."""
        frame = self.schema.name_columns(X, optional=self.terms.known_after)
        rest = {*optional, *self.optional_inputs}.difference(required)
        return self.schema.parser([*required, *rest]).parse(with_names(frame, required), rest)

    def reprice(
        self,
        scoring: Any = None,
        *,
        limits: Any = None,
        known_after: Collection[Name] | None = None,
        decision: Decision | None = None,
        out_of_fold: pd.DataFrame | None = None,
    ) -> Self:
        """Return a policy of the same models for other payoffs or limits. This one is unchanged.

        Parameters
        ----------
        scoring, limits, known_after, decision : optional
            As in ``BayesSearchCV``. What is left out stays; ``limits={}`` lifts the limits.
        out_of_fold : DataFrame, optional
            The search's ``out_of_fold_``. Limits, thresholds and estimates are tuned on it.

        Examples
        --------
        >>> from sklearn.datasets import load_breast_cancer
        >>> from bottomline import BayesSearchCV, CostBenefitMatrix
        >>> X, y = load_breast_cancer(return_X_y=True, as_frame=True)
        >>> search = BayesSearchCV(n_iter=1, positive=0, random_state=0, verbose=False).fit(X, y)
        >>> costs = CostBenefitMatrix(false_positive=-1, false_negative=-20)
        >>> limits = {"max_share": {0: 0.25}}
        >>> capped = search.policy_.reprice(costs, limits=limits, out_of_fold=search.out_of_fold_)
        >>> bool((capped.predict(X) == 0).mean() < (search.predict(X) == 0).mean())
        True
        """
        if all(one is None for one in (scoring, limits, known_after, decision, out_of_fold)):
            return replace(self)
        table, columns = None, self.preparation.columns
        if out_of_fold is not None:
            table = OutOfFold.read(out_of_fold, self.labels, self.stamp, columns)
        seen = self.preparation.seen
        confirmed, rates = self.roles.confirmed, self.training.base_rates
        terms = revised_terms(
            self.terms, table, seen, scoring, limits, known_after, decision, confirmed
        )
        if table is None and are_the_same(terms, self.terms):
            return replace(self)
        rule, estimates, noted = tune_again(terms, table, seen, self.calibration, rates)
        kept = {key: value for key, value in self.record.items() if key not in OF_THE_TERMS}
        return replace(self, terms=terms, rule=rule, estimates=estimates, record=kept | noted)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the policy to a folder. One already there stays whole until this one is."""
        writer = PolicyWriter()
        writer.write(Path(path), storage.describe(self, writer))

    def prospects(self, frame: pd.DataFrame, *, priced: bool = True) -> Prospects:
        """Return parsed rows as the rule sees them."""
        frame = self.terms.known(frame)
        features = self.preparation.apply(frame)
        if not len(frame):
            return Prospects(compact(np.zeros((0, self.terms.shape[1]))), frame, None)
        probability = self.calibration.apply(self.blend.probability(features))
        payoffs = self.estimates.payoffs(self.terms, frame) if priced else None
        return Prospects(probability, frame, payoffs)

    def actions(self, prospects: Prospects, budget: Budget | None = None) -> Codes:
        """Return the code of each row's action."""
        if not len(prospects.frame):
            return np.zeros(0, dtype=np.intp)
        if budget is not None:
            return spend(budget, self.terms, self.rule, prospects)
        return self.rule.apply(self.objective, prospects)

    def _checked(self, frame: pd.DataFrame) -> pd.DataFrame:
        check = ColumnCheck(self.schema, self.preparation.seen, self.inputs())
        check.add(frame)
        check.check()
        return frame


def load_policy(
    path: str | PathLike[str], *, trust: bool = False, objective: Objective | None = None
) -> Policy:
    """Open a policy that ``Policy.save`` or ``kedro run`` wrote.

    A policy of built-in learners and objectives opens without running any stored code.

    Parameters
    ----------
    path : path
        The policy's folder.
    trust : bool, default False
        Whether to unpickle an objective or an estimator of your own, which runs code.
    objective : objective, optional
        Takes the place of an objective of your own, which then needs no trust.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn.datasets import load_breast_cancer
    >>> from bottomline import BayesSearchCV
    >>> X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    >>> search = BayesSearchCV(n_iter=1, random_state=0, verbose=False).fit(X, y)
    >>> with TemporaryDirectory() as folder:
    ...     search.policy_.save(folder)
    ...     load_policy(folder).decide(X).equals(search.policy_.decide(X))
    True
    """
    reader = PolicyReader(Path(path))
    try:
        return Policy(**storage.assemble(reader, objective, trust=trust))
    except (KeyError, TypeError) as error:
        raise reader.damaged(f"its description is incomplete ({error})") from error
    except ImportError as error:
        raise InputError(
            f"The policy in {path} uses a class of your own, which cannot be imported: {error}. "
            "Make that module importable."
        ) from error
