"""The policy: everything that it takes to decide a new row."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Floats, Name, as_names
from bottomline.data.related import check_given
from bottomline.data.scalars import NeedsParserError
from bottomline.data.schema import Schema
from bottomline.decisions.allocation import EXCEEDED, Allocation
from bottomline.decisions.budget import BatchBudget
from bottomline.decisions.exploration import Exploration
from bottomline.decisions.in_order import InOrder
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.predictions.numeric import INTERVAL
from bottomline.decisions.rules import Decision, DecisionRule, ExpectedValueRule
from bottomline.errors import InputError
from bottomline.features.related.rows import RelatedRows
from bottomline.models.ensemble import Ensemble
from bottomline.models.support import with_chances
from bottomline.objectives.base import Objective
from bottomline.objectives.business_rules import Rule
from bottomline.objectives.constraints import Budget
from bottomline.objectives.registry import describe_objective
from bottomline.policy import storage
from bottomline.policy.deciding import BY_RULE, Batch, DecideOptions, Decider
from bottomline.policy.dicts import DictReader
from bottomline.policy.explain.reasons import Reasons
from bottomline.policy.explain.reference_rows import reference_rows
from bottomline.policy.history import PastRows, as_pair
from bottomline.policy.inputs import DECIDED, InputReader, filter_statuses, with_statuses
from bottomline.policy.ledger import PredictionLedger
from bottomline.policy.metadata import PolicyMetadata
from bottomline.policy.out_of_fold import OutOfFoldPredictions
from bottomline.policy.problem import DecisionProblem
from bottomline.policy.repricing import is_unchanged, revised_problem, rule_without_rows
from bottomline.policy.rule_selection import select_rule
from bottomline.policy.snapshot import Snapshot
from bottomline.tasks.predictor import Predictor

FIRST = np.zeros(1, np.intp)


@dataclass(frozen=True, repr=False)
class Policy:
    """Decides new rows. It comes from ``BayesSearchCV``, ``fit_policy`` or ``load_policy``.

    It holds the input schema, the predictor, the decision problem and the rule. A row gets the same
    decision alone, in a batch and after reloading, with two exceptions: a budget is shared by the
    batch, and with ``entities`` a row also sees the earlier rows of its own entities in its batch.
    Use the methods below, as those parts may change between releases.
    """

    schema: Schema
    predictor: Predictor
    problem: DecisionProblem
    rule: DecisionRule
    metadata: PolicyMetadata
    _out_of_fold: OutOfFoldPredictions | None = field(default=None, compare=False)
    _past: PastRows | None = field(default=None, compare=False)
    _tables: RelatedRows | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        constraints = "".join(f"{one}, " for one in self.problem.constraints)
        return f"Policy({self.objective.name}, {self.rule}, {constraints}{self.blend})"

    def __getstate__(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) if one.compare else None for one in fields(self)}

    @property
    def objective(self) -> Objective:
        """What the decisions are worth."""
        return self.problem.objective

    @property
    def blend(self) -> Ensemble:
        """The ensemble, with its fitted ``models`` and each learner's share in ``shares``."""
        return self.predictor.ensemble

    @property
    def out_of_fold_(self) -> pd.DataFrame:
        """The rows that ``fit_policy`` was given, with their probabilities, for ``reprice``.

        A policy that was saved or pickled does not have them.
        """
        if self._out_of_fold is None:
            raise AttributeError(
                "Only a policy that fit_policy has just made has `out_of_fold_`. A search keeps "
                "the table itself, and a saved policy holds no rows."
            )
        return self._out_of_fold.table(self.problem.labels)

    def decide(
        self,
        X: Any,
        *,
        budget: Budget | None = None,
        per: Collection[Name] | Name | None = None,
        reasons: int = 0,
        reason_codes: Mapping[Any, Any] | None = None,
        history: Any = None,
        tables: Any = None,
        interval: float = INTERVAL,
        explore: float = 0.0,
        random_state: int = 0,
    ) -> pd.DataFrame:
        """Decide each row.

        Parameters
        ----------
        X : table
            A pandas, Polars or Arrow table, or an array. The columns in ``known_after`` may be
            left out. They are never read.
        budget : number, column name or dict, optional
            The most rows of this batch that may be flagged, or get each action. They are the rows
            that gain most, so a row's decision then depends on the others. ``{"spend": total}``
            caps the spend instead. For a quantity, it is the batch's total, or a dict with
            ``quantity``, ``spend`` or both. A column or a formula may stand in place of any number.
        per : list of column names, optional
            The budget then holds for each group of rows that agree in these. Dates count by the
            day. If no column is called "day", that name means the day of the search's ``time``.
        reasons : int, default 0
            The number of columns to add, from ``reason_1`` on. They name a rule or a limit that
            decided, and then the largest contributions of ``explain``.
        reason_codes : dict, optional
            Your own words, as ``{action: {column: {"text": ..., "code": ...}}}``. Codes add the
            columns ``reason_code_1`` and on.
        history : (X_past, y_past), optional
            For a policy with ``entities``: the earlier rows, and their outcomes, which are missing
            where they are not known yet. A row also sees the earlier rows of ``X`` itself.
        tables : dict, optional
            For a policy with ``related``: the rows of each table that it reads, by name. They may
            include later events than a row's, which that row does not see.
        interval : float, default 0.8
            For a numeric outcome, the probability that it lies from ``lower`` to ``upper``.
        explore : float, default 0
            The share of the rows that get a random action, which makes the batch an experiment.
            It adds the columns ``explored`` and, for each action, ``propensity_<action>``. With
            ``hides_outcome``, it is about the share of the rows with such an action that get their
            best other action instead, most often near the boundary. Random actions keep to the
            rules, the limits and the budget.
        random_state : int, default 0
            Seeds those draws, together with each row's ``id`` or, without one, its values.

        Returns
        -------
        DataFrame
            On ``X``'s index: ``probability`` of the positive label (with more than two labels,
            ``probability_<label>`` for each), ``decision``, and that decision's
            ``expected_payoff`` (NaN if the objective has no payoffs). A numeric outcome has
            ``forecast``, which is its mean, ``lower`` and ``upper`` in place of a probability. An
            experiment has the outcome under the first action, and ``effect_<action>`` for each
            other. If a project's filter chose the training rows there is also a ``status``, and a
            row that does not meet the filter gets no decision. With ``entities``, ``history`` says
            whether the row's history is complete. With ``rules``, ``decided_by`` names any that
            forced the decision or ruled a better one out.
        """
        _check_levels("interval", [interval])
        decider, wanted = decider_of(self), reasons_for(self, reasons, reason_codes)
        allocation, roles = allocation_of(self, budget, per), self.metadata.roles
        exploration = Exploration.of(explore, random_state, self.objective)
        frame, statuses, prediction = with_arguments(self, history, tables)._within_filter(X)
        if allocation:
            frame = allocation.budget.parsed(frame, self.schema, reader_of(self).columns())
        options = DecideOptions(allocation, exploration, wanted)
        batch = decider.batch(prediction, options, frame, frame.get(roles.id), roles.group)
        options = decider.with_chosen(batch, options)
        if options.chosen and options.chosen.exceeded:
            warnings.warn(EXCEEDED.format(options.chosen.exceeded), stacklevel=2)
        lines = decider.table(decider.decide(batch, options), interval)
        return lines if statuses is None else with_statuses(lines, statuses)

    def decide_one(
        self,
        row: Mapping[Any, Any],
        *,
        reasons: int = 0,
        reason_codes: Mapping[Any, Any] | None = None,
        history: Any = None,
        tables: Any = None,
        interval: float = INTERVAL,
    ) -> dict[str, Any]:
        """Decide one row, with exactly the result or the error of ``decide``, in less time.

        It is quickest on numbers, booleans, categories, missing values, and dates as objects or in
        ISO 8601. A row with any other value, such as "$1,200.50", takes as long as in ``decide``.
        So does every row if the policy estimates payoffs, or holds code of your own.

        Parameters
        ----------
        row : dict
            Each column's value, by the column's name.
        history, tables : optional
            As in ``decide``. In a service, give them once to ``with_history`` and ``with_tables``.
        reasons, reason_codes, interval : optional
            As in ``decide``.

        Returns
        -------
        dict
            The columns of ``decide``, with plain Python values.

        Examples
        --------
        >>> from sklearn.datasets import load_breast_cancer
        >>> from bottomline import BayesSearchCV
        >>> X, y = load_breast_cancer(return_X_y=True, as_frame=True)
        >>> policy = BayesSearchCV(n_iter=1, random_state=0, verbose=False).fit(X, y).policy_
        >>> policy.decide_one(X.iloc[0].to_dict())["decision"]
        0
        """
        if not isinstance(row, (dict, Mapping)):
            raise InputError(
                f"`row` is a {type(row).__name__}. Give a dict of each column's value, or pass a "
                "table to `decide`."
            )
        _check_levels("interval", [interval])
        options = BY_RULE
        if reasons != 0 or reason_codes is not None:
            options = DecideOptions(reasons=reasons_for(self, reasons, reason_codes))
        with suppress(NeedsParserError, InputError):  # Only `decide` words an error.
            dicts, reader, decider = with_arguments(self, history, tables)._for_dicts
            batch = Batch(decider.predict(reader.with_derived(dicts.parse([row]))), FIRST)
            (line,) = decider.dicts(decider.decide(batch, options), interval)
            return line | {"status": DECIDED} if self.schema.filter else line
        table = pd.DataFrame([dict(row)])
        lines = self.decide(
            table,
            reasons=reasons,
            reason_codes=reason_codes,
            history=history,
            tables=tables,
            interval=interval,
        )
        return lines.to_dict("records")[0]

    def explain(
        self, X: Any, *, history: Any = None, tables: Any = None, details: bool = False
    ) -> pd.DataFrame:
        """Return each column's contribution to each row's decision, as Shapley values.

        A row's *margin* is the expected payoff of its action, less that of its next best action.
        The contributions add up to this margin, less the *reference*: the same margin for a typical
        row that gets the next best action. Where a threshold decides, the margin is the distance
        from it. Where a number is decided, the margin is that number.

        Parameters
        ----------
        X, history, tables
            As in ``decide``.
        details : bool, default False
            Whether to add ``(decision)``, ``(next best)``, ``(margin)`` and ``(reference)``.

        Returns
        -------
        DataFrame
            On ``X``'s index, a column for each one that the models or the payoffs read. A positive
            contribution speaks for the decision. A row that a filter sets aside has none.

        Examples
        --------
        >>> from sklearn.datasets import load_breast_cancer
        >>> from bottomline import CostBenefitMatrix, fit_policy
        >>> X, y = load_breast_cancer(return_X_y=True, as_frame=True)
        >>> costs = CostBenefitMatrix(false_positive=-1, false_negative="-`mean area` / 100")
        >>> fit_policy("mean radius", X, y, scoring=costs, positive=0).explain(X).columns.tolist()
        ['mean radius', 'mean area']
        """
        _, statuses, prediction = with_arguments(self, history, tables)._within_filter(X)
        decider = decider_of(self)
        lines = decider.explainer.table(prediction, decider.actions(prediction), details=details)
        if statuses is None:
            return lines
        decided = np.flatnonzero(statuses == DECIDED)
        return lines.set_axis(decided).reindex(range(len(statuses))).set_axis(statuses.index)

    def predict(self, X: Any, *, history: Any = None, tables: Any = None) -> NDArray[Any]:
        """Return each row's decision: one of your labels, an action's name or a number."""
        if self.schema.filter:
            return self.decide(X, history=history, tables=tables)["decision"].to_numpy()
        reader = reader_of(with_arguments(self, history, tables))
        with_payoffs = isinstance(self.rule, ExpectedValueRule)
        frame = reader.with_derived(reader.checked(reader.parse(X, reader.columns())))
        prediction = self.problem.predict(self.predictor, frame, with_payoffs=with_payoffs)
        return self.problem.space.decode(decider_of(self).actions(prediction))

    def predict_proba(self, X: Any, *, history: Any = None, tables: Any = None) -> Floats:
        """Return the calibrated probabilities that the rule uses, a column for each class."""
        return self.problem.task.probabilities(with_arguments(self, history, tables)._predicted(X))

    def predict_quantiles(
        self, X: Any, levels: Any, *, history: Any = None, tables: Any = None
    ) -> Floats:
        """Return the quantiles of a numeric outcome, by row and level. They never cross."""
        _check_levels("levels", wanted := np.ravel(levels).tolist())
        return self.problem.task.quantiles(
            with_arguments(self, history, tables)._predicted(X), wanted
        )

    def prepare(self, X: Any, *, history: Any = None, tables: Any = None) -> Any:
        """Return the features as the models, and so ``best_estimator_``, take them."""
        features, reader = self.predictor.features, reader_of(with_arguments(self, history, tables))
        frame = reader.with_derived(reader.parse(X, reader.features))
        return features.in_table_order(features.transform(frame))

    def with_history(self, X: Any, y: Any = None, *, max_pause: Any = None) -> "Policy":
        """Return the policy with past rows at hand, so that its methods need no ``history``.

        The rows are indexed, and each decision then reads only those of its own entities. They are
        added to any that the policy has, and a row that it has already counts once. They are never
        saved or pickled with it. A policy without ``entities`` has no use for them.

        Parameters
        ----------
        X, y
            Earlier rows and their outcomes, which are missing where they are not known yet.
        max_pause : float or str, optional
            The longest time without any row that is no sign of missing rows, given as ``gap`` is.
        """
        if (features := self.predictor.features.history) is None:
            return self
        labels, id = self.problem.labels, self.metadata.roles.id
        past = self._past or PastRows.none(features, self.schema, labels, id)
        return _holding(self, _past=past.adding(X, y).allowing(max_pause))

    def with_tables(self, tables: Mapping[str, Any], *, max_pause: Any = None) -> "Policy":
        """Return the policy with related tables at hand, so that its methods need no ``tables``.

        The rows are indexed, and each decision then reads only those of its own keys. They are
        added to any that the policy has: an event that it has already counts once, and a look-up's
        row takes the place of the one with its key. Events keep the look-ups' values that they were
        added with. No row is ever saved or pickled with the policy.

        Parameters
        ----------
        tables : dict
            The rows of each table, by name. The first call needs all that the policy reads.
        max_pause : float or str, optional
            As in ``Related``, for all the tables.
        """
        return _holding_tables(self, tables, max_pause, is_final=False)

    def reprice(
        self,
        scoring: Any = None,
        *,
        limits: Any = None,
        rules: Sequence[Rule] | None = None,
        known_after: Collection[Name] | None = None,
        decision: Decision | None = None,
        out_of_fold: pd.DataFrame | None = None,
    ) -> "Policy":
        """Return a policy of the same models for other payoffs, constraints or rules.

        Parameters
        ----------
        scoring, limits, rules, known_after, decision : optional
            As in ``BayesSearchCV``. What is left out stays. ``limits={}`` lifts all constraints,
            and ``rules=[]`` all business rules. This policy stays as it is.
        out_of_fold : DataFrame, optional
            The search's ``out_of_fold_``. Constraints, thresholds and estimates are tuned on it.
            A policy that ``fit_policy`` has just made uses its own.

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
        if all(one is None for one in (scoring, limits, rules, known_after, decision, out_of_fold)):
            return replace(self)
        table = self._out_of_fold
        if out_of_fold is not None:
            table = OutOfFoldPredictions.read(out_of_fold, self.predictor, self.metadata)
        return _repriced(self, table, scoring, limits, rules, known_after, decision)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the policy to a folder. One already there stays whole until this one is."""
        parts = self.schema, self.predictor, self.problem, self.rule, self.metadata
        storage.save(Path(path), *parts)

    @cached_property
    def _for_dicts(self) -> tuple[DictReader, InputReader, Decider]:
        dicts = self._shared.get("dicts") or DictReader(reader_of(self), self.schema.filter)
        return self._shared.setdefault("dicts", dicts), reader_of(self), decider_of(self)

    @cached_property
    def _shared(self) -> dict[str, Any]:
        """What is worked out once for the policy, whatever rows it has at hand."""
        return {}

    def _within_filter(self, X: Any) -> tuple[pd.DataFrame, pd.Series | None, Prediction]:
        """Return the parsed rows that meet any filter, all rows' statuses, and the prediction."""
        reader, conditions = reader_of(self), self.schema.filter
        frame = reader.parse(X, reader.columns(conditions))
        statuses = filter_statuses(frame, conditions) if conditions else None
        if statuses is not None:
            frame = frame[(statuses == DECIDED).to_numpy()]
        rows = reader.with_derived(reader.checked(frame))
        return frame, statuses, decider_of(self).predict(rows)

    def _predicted(self, X: Any) -> Any:
        reader = reader_of(self)
        frame = reader.checked(reader.parse(X, reader.features))
        return self.predictor.predict(reader.with_derived(frame))


def with_arguments(policy: Policy, history: Any, tables: Any) -> Policy:
    """Return a policy with the arguments of these names, which are indexed again if they change."""
    features = policy.predictor.features
    history = as_pair(history) if history is not None and features.history else None
    if tables is not None and features.related:
        tables = check_given(tables, features.related.table)
        tables = {name: tables[name] for name in features.related.table}
    else:
        tables = None
    if history is None and not tables:
        return policy
    marks = history and Snapshot(*history), [Snapshot(one, None) for one in (tables or {}).values()]
    if (last := vars(policy).get("_last_given")) is None or last[0] != marks:
        held = policy.with_history(*history) if history else policy
        held = _holding_tables(held, tables, None, is_final=True) if tables else held
        last = vars(policy)["_last_given"] = marks, held
    return last[1]


def lenient(policy: Policy) -> Policy:
    """Turn the checks for changed columns off, for rows of a table that has been checked."""
    return replace(policy, schema=policy.schema.allowing_new(policy.schema.columns))


def with_past(policy: Policy, past: PastRows) -> Policy:
    """Return a policy with a history that has been read already, for the same features."""
    return _holding(policy, _past=past)


def with_out_of_fold(policy: Policy, table: pd.DataFrame) -> Policy:
    """Return a policy that can be repriced many times, without reading its table each time."""
    read = OutOfFoldPredictions.read(table, policy.predictor, policy.metadata)
    return _holding(policy, _out_of_fold=read)


def _holding_tables(policy: Policy, tables: Any, max_pause: Any, *, is_final: bool) -> Policy:
    """Do what ``with_tables`` does. Tables that are final take the place of any others."""
    if (features := policy.predictor.features.related) is None:
        return policy
    rows = RelatedRows.none(features, policy.schema)
    if held := policy._tables:
        rows = replace(rows, max_pause=held.max_pause) if is_final else held
    return _holding(policy, _tables=rows.adding(tables, is_final=is_final).allowing(max_pause))


def _holding(policy: Policy, **rows: Any) -> Policy:
    held = replace(policy, **rows)
    vars(held)["_shared"] = policy._shared
    return held


def _check_levels(name: str, levels: list[Any]) -> None:
    for level in levels:
        if not (isinstance(level, (float, Real)) and 0 < float(level) < 1):
            raise InputError(f"`{name}` has {level!r}. Give a share between 0 and 1: 95% is 0.95.")


def build_policy(
    schema: Schema,
    predictor: Predictor,
    held_out: OutOfFoldPredictions,
    ledger: PredictionLedger,
    metadata: PolicyMetadata,
    *,
    validate: bool = True,
) -> Policy:
    """Fit the rule to the ledger of a predictor's held-out predictions, and return the policy.

    The search, ``fit_policy`` and repricing all end here. Unless it is to ``validate`` the rule,
    the policy gets no out-of-fold figures and no new reference rows, which deciding does not need.
    """
    selected = select_rule(ledger, predictor, held_out, metadata.roles)
    if validate:
        rows = held_out.dataset.frame, held_out.rows
        references = reference_rows(predictor.features, selected.ledger, selected.rule, *rows)
        metadata = replace(metadata, validation=selected.validation(), references=references)
    return Policy(schema, predictor, ledger.problem, selected.rule, metadata)


def for_what_if(policy: Policy, scoring: Any = None, limits: Any = None) -> Policy:
    """Return a policy that decides as ``reprice``'s does, without the time to validate it."""
    return _repriced(policy, policy._out_of_fold, scoring, limits, None, None, None, validate=False)


def _repriced(
    policy: Policy, table: OutOfFoldPredictions | None, *changes: Any, validate: bool = True
) -> Policy:
    features, dataset = policy.predictor.features, table.dataset if table else None
    confirmed = policy.metadata.roles.trusted("rule")
    problem = revised_problem(policy.problem, features, confirmed, dataset, *changes)
    schema = problem.schema_for_rules(policy.schema, dataset)
    metadata = replace(policy.metadata, name=None, run=None, validation=None)
    if table:
        ledger = table.ledger(problem, features.input_names)
        built = build_policy(schema, policy.predictor, table, ledger, metadata, validate=validate)
        return replace(
            built, _out_of_fold=policy._out_of_fold, _past=policy._past, _tables=policy._tables
        )
    if is_unchanged(problem, policy.problem):
        return replace(policy)
    rule = replace(rule_without_rows(problem, policy.predictor), nearness=policy.rule.nearness)
    return replace(policy, schema=schema, problem=problem, rule=rule, metadata=metadata)


def decided_ledger(policy: Policy, dataset: Dataset) -> tuple[PredictionLedger, Codes]:
    """Return the ledger of rows that a policy was not made from, and its decisions for them."""
    problem, predictor = policy.problem, policy.predictor
    dataset = problem.task.for_testing(dataset, predictor.features, predictor.calibrator)
    if dataset.observed and not dataset.weights.any():
        raise InputError(
            "Nothing is known yet of any test row's outcome, among the rows that can be used. Wait "
            "for more outcomes, or add older rows that were not used in training."
        )
    columns = predictor.features.input_names, problem.later_columns
    dataset = with_chances(dataset, *columns, problem.support)
    decider = decider_of(policy)
    ledger = PredictionLedger.build(problem, dataset, decider.predict(dataset.frame))
    return ledger.beside(actions := decider.actions(ledger.prediction)), actions


def reader_of(policy: Policy) -> InputReader:
    """Return what parses a policy's input."""
    parts = policy.schema, policy.problem, policy.predictor, policy._past, policy._tables
    return InputReader(*parts, tie_columns=policy.rule.tie_columns)


def decider_of(policy: Policy) -> Decider:
    """Return what decides a policy's parsed rows."""
    if "decider" not in policy._shared:
        parts = policy.predictor, policy.problem, policy.rule, policy.metadata.references
        policy._shared["decider"] = Decider(*parts)
    return policy._shared["decider"]


def allocation_of(
    policy: Policy,
    budget: Budget | None,
    per: Any = None,
    *,
    is_strict: bool = True,
    in_order: bool = False,
) -> Allocation[Any] | None:
    """Check ``decide``'s ``budget`` and ``per``, and return what shares the budget out."""
    if budget is None:
        if as_names(per):
            raise InputError("`per` says whom a budget is for. Give a `budget`, or remove it.")
        return None
    time, ids = (roles := policy.metadata.roles).time, (roles.id, roles.group, *roles.entities)
    dates = time if time is not None and policy.schema.columns[time].kind == "date" else None
    groups = BatchBudget((), as_names(per), dates, ids, is_strict and not in_order)
    allocation = decider_of(policy).allocation(groups, budget)
    return (
        InOrder(allocation.budget, allocation, policy.problem.payoffs) if in_order else allocation
    )


def has_own_code(policy: Policy) -> bool:
    """Say whether a policy runs a user's own code, which need not be safe in threads."""
    return not (policy.predictor.takes_matrix and describe_objective(policy.objective))


def prediction_of(policy: Policy, X: Any) -> Prediction:
    """Return the prediction for those of some rows that meet the policy's filter."""
    return policy._within_filter(X)[2]


def reasons_for(policy: Policy, count: Any, wordings: Any) -> Reasons:
    """Check ``decide``'s arguments ``reasons`` and ``reason_codes``."""
    columns = [*policy.schema.columns, *policy.predictor.features.derived]
    return Reasons.of(count, wordings, policy.problem, columns)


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
    try:
        return Policy(*storage.load(Path(path), objective, trust=trust))
    except ImportError as error:
        raise InputError(
            f"The policy in {path} uses a class of your own, which cannot be imported: {error}. "
            "Make that module importable."
        ) from error
