"""``BayesSearchCV``: the search as a scikit-learn estimator."""

import copy
import math
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from hyperopt import Trials, tpe
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from bottomline.data.columns import ARGUMENTS, Columns
from bottomline.data.dataset import Dataset
from bottomline.data.files import short_digest
from bottomline.data.frames import Floats, Name
from bottomline.data.labels import Label
from bottomline.data.maturity import are_mature, could_be_exported
from bottomline.data.related import Related
from bottomline.data.split_keys import SplitKeys
from bottomline.data.splitting import make_folds
from bottomline.decisions.rules import Decision
from bottomline.errors import InputError
from bottomline.models.learners import has_own_encoder, unfitted_copy
from bottomline.models.trees.arrays import compile_loops
from bottomline.objectives.business_rules import Rule
from bottomline.objectives.registry import as_objective
from bottomline.partitions.sampling import HELD, SAMPLE_SIZE
from bottomline.partitions.sources import labelled
from bottomline.partitions.table import Running
from bottomline.policy.history import PastRows, as_pair
from bottomline.policy.out_of_fold import OutOfFoldPredictions
from bottomline.policy.policy import Policy, decided_ledger, reader_of, with_arguments, with_past
from bottomline.policy.preparation import Setup
from bottomline.policy.related import chosen_related
from bottomline.search.large import of_sample, search_rows
from bottomline.search.running import SearchConfig
from bottomline.search.spaces import space_for
from bottomline.search.study import algorithm
from bottomline.search.warm_start import seed_for

AS_GIVEN = ["cv", "n_iter", "timeout", "lag", "journal", "max_models", "n_jobs", "scheduler"]
AS_GIVEN += ["verbose", "sample_size"]


class KeptRows(NamedTuple):
    """The rows that a fitted search holds on to, and that a pickled one leaves out.

    Those that were ``too_young`` to train on are a part of the history, unless the ``past`` of a
    large table has them already.
    """

    out_of_fold: OutOfFoldPredictions
    training: Dataset
    too_young: Dataset | None
    past: PastRows | None
    tables: Mapping[str, Any] | None


class BayesSearchCV(ClassifierMixin, BaseEstimator):
    """Tune models with hyperopt for what its decisions are worth.

    Parameters
    ----------
    estimator : estimator, optional
        Your own estimator to tune: a classifier with ``predict_proba``, or a regressor. It keeps
        the hyperparameters that the space does not name. By default, the built-in ``models`` are
        tuned, and their best trials are combined into an ensemble.
    param_distributions : dict, optional
        The search space, which maps hyperparameters to ``hp`` expressions or constants. Without an
        estimator, give one space for all the boosters, or ``{model: space}``. A model that is given
        no space gets its default one.
    scoring : objective, str or dict, default "neg_log_loss"
        An objective, a scikit-learn scorer's name, or ``{scorer name: ideal value}``. It says
        whether the outcome is a class or a number.
    n_iter : int, optional
        The number of trials, counting those in ``trials``. By default 40 new trials are run or, if
        there is a ``timeout``, as many as fit in it.
    weights_matrix : array-like, optional
        ``W`` in the loss ``sqrt(g @ W @ g)`` of metric targets. The identity by default.
    cv : int, splitter or list of splits, default 5
        An int gives shuffled, stratified folds, which keep groups and copies of a row together.
    random_state : int, RandomState or Generator, optional
        Seeds the folds, hyperopt, and an estimator that has no seed. By default it is that of the
        search that made ``trials``, or 0 with a ``journal``, or random.
    algo : callable or str, default tpe.suggest
        How hyperopt suggests hyperparameters: ``tpe.suggest`` or "tpe", or else ``rand.suggest``
        or "random".
    trials : hyperopt.Trials, optional
        A warm start from the same space. It is never changed.
    timeout : float, optional
        Seconds for the whole fit. A fold that is being fitted is not cut short.
    n_jobs : int, optional
        How many cores fit folds, each in a process of its own; -1 for all. By default, and with
        1, folds are fitted in this process. It does not change the result.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then fit the folds.
    journal : path, optional
        A folder that keeps each finished trial. The same search goes on from those that it finds.
    models : list of str, optional
        Some of "xgboost", "extra_trees", "lightgbm" and "catboost". All four by default.
    max_models : int, optional
        The most fitted models that the policy may hold. With 1 it is the best trial, refitted.
        From 6 on, it holds the trials' fold models instead. The default is 12 for classes, and 4
        for a numeric outcome, an experiment, folds by time, or fewer than four folds.
    lag : int, default 4
        How many trials are under way at once. Trial ``i`` learns from those up to ``i - lag``.
    sample_size : int, default 250,000
        With more than twice as many rows, the trials run on a weighted sample of this size, and the
        best are then fitted to more rows. Of a Dask DataFrame, four times as many rows are held in
        memory. With ``math.inf``, every step uses all the rows.
    positive : label, optional
        The event to act on. Needed for two labels other than 0 and 1, unless the scoring
        treats them alike.
    ignore : list of column names, optional
        Columns that the objective may read and no model sees.
    id : column name, optional
        It names the rows, and no model sees it. Rows that share an id are a group.
    confirmed : dict or list of column names, optional
        The checks to switch off for columns that you know to be valid, as in
        ``{"balance": ["leak"]}``. The checks are "leak", "treatment", "identifier", "time",
        "money", "change", "stock", "rule" and, for the target, "zeros". A list switches off all.
    text : list of column names, optional
        Columns that are categories, although they look like numbers or dates.
    decimal : {".", ","}, optional
        The decimal mark of numbers that are text, if their cells do not show it.
    day_first : bool, optional
        Whether the text 03/04/2025 is in April, if the other cells do not show it.
    time : column name, optional
        Each fold then validates on later rows than it trains on. By default it is a date column
        with which the outcome's rate moves, if there is one.
    gap : float or str, optional
        How long a label takes to be known, in days or as text such as "12h" if ``time`` is dates.
        Without a ``duration``, rows that are younger than that are not learned from.
    as_of : date or number, optional
        The day on which the outcomes were exported, from which ``gap`` is counted back. By default
        it is today.
    duration : column name, optional
        Each row's age at its outcome or, if it is still open and ``y`` is missing, its age so far.
        Open rows then count for as long as they were observed. It is for two labels.
    horizon : float, optional
        With ``duration``, and in its unit: the age by which the positive label has to occur.
    censored : column name or formula, optional
        True where a numeric outcome is really ``y`` or more, as demand is on a day that sold out.
    entities : list of column names, optional
        Columns such as a card or a shop. With ``time``, each entity's earlier rows become features,
        and with ``gap`` so do their outcomes. The policy then needs a history to decide.
    related : dict of Related, optional
        Other tables to learn from, by name. ``fit`` takes their rows as ``tables``, and keeps the
        features that help on the folds. The policy then needs the tables that those read.
    known_after : list of column names, optional
        Columns that a payoff reads but that come too late to decide by, such as a claim's size.
        The rule uses an estimate of each such payoff, and new rows need not have the columns.
    treatment : column name, optional
        The action that each row got in an experiment, by its name in a ``PayoffTable``. The models
        then learn each action's effect against the first. New rows need not have the column.
    propensity : column name or dict, optional
        With ``treatment``, the column that holds the probability of each row's own action, or
        ``{action: share or column}``. With a payoff table's ``hides_outcome``, the column that
        holds the chance that each row's outcome would be seen. By default it is read from the
        columns that ``explore`` writes, if ``X`` has them, and is otherwise estimated.
    decision : {"auto", "expected_value", "threshold", "objective"}, default "auto"
        The rule that turns probabilities into decisions.
    limits : dict, optional
        Some of ``{"max_share": {action: 0.02}, "min_precision": 0.5, "min_recall": 0.9}``. Every
        trial is scored within them, and the policy meets these constraints by shadow prices.
        ``max_mean_spend`` and, for a quantity, ``max_mean_quantity`` are for an average row.
    rules : list of Rule, optional
        Business rules, which force or forbid actions or bound a quantity. They bind every decision.
    monotone : dict, optional
        ``{column: 1}`` if the positive label's probability, or a numeric outcome's forecast and
        quantiles, may only rise with a column, and -1 if they may only fall. Learners that cannot
        keep to that are left out, and the policy is checked.
    protected : list of column names, or dict, optional
        Columns that no model or rule reads, and by which ``evaluate`` measures fairness. A dict
        gives the numbers at which bands start: ``{"sex": None, "age": [25, 62]}``.
    verbose : bool, default True
        Whether to show a progress bar.

    Attributes
    ----------
    policy_ : Policy
        Decides new rows, and can be saved.
    best_estimator_ : estimator
        The refitted clone of ``estimator``, or the ensemble of built-in models. It takes
        ``policy_.prepare(X)``, and knows nothing of calibration or money.
    best_params_, best_hyperparameters_ : dict
        The best trial's hyperparameters, with ``model`` if it is a built-in one.
    best_score_ : float
        The best trial's out-of-fold score, negated if the objective is a cost, so that greater
        is better. It is optimistic, as the same rows chose the trial. In an experiment, it is the
        negated error of the effects, and with payoffs on incomplete outcomes the negated training
        loss.
    min_loss : float
        What hyperopt minimised: ``-best_score_``.
    cv_results_ : DataFrame
        One row a trial, best first. ``weight`` is its share of the policy.
    rule_comparison_ : DataFrame or None
        Each rule's out-of-fold payoff, if the rules were compared.
    out_of_fold_ : DataFrame
        The training rows with their out-of-fold probabilities, for ``Policy.reprice``. A pickled
        search leaves it out.
    trials_ : hyperopt.Trials
        All the trials, to pass as ``trials`` to go on. It holds the leading trials' models, so a
        pickled search is larger than a saved policy.
    feature_importances_ : ndarray
        For each column of ``X``, its share of how far the probabilities move when one column is
        shuffled, on 500 training rows. It is worked out on request, and a pickled search lacks it.
    rows_used_ : dict or None
        For a large table, how many rows each step used, and the learning curve.
    classes_, n_features_in_, feature_names_in_, n_splits_
        As in scikit-learn.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from bottomline import CostBenefitMatrix
    >>> X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    >>> costs = CostBenefitMatrix(false_positive=-1, false_negative=-20)
    >>> search = BayesSearchCV(scoring=costs, n_iter=2, positive=0, random_state=0, verbose=False)
    >>> search.fit(X, y).policy_.decide(X).columns.tolist()
    ['probability', 'decision', 'expected_payoff']
    """

    def __init__(
        self,
        estimator: Any = None,
        param_distributions: Any = None,
        scoring: Any = "neg_log_loss",
        n_iter: int | None = None,
        weights_matrix: Any = None,
        cv: Any = 5,
        random_state: Any = None,
        algo: Any = tpe.suggest,
        trials: Trials | None = None,
        *,
        timeout: float | None = None,
        n_jobs: int | None = None,
        scheduler: str | None = None,
        journal: str | PathLike[str] | None = None,
        models: Sequence[str] | None = None,
        max_models: int | None = None,
        lag: int = 4,
        sample_size: float = SAMPLE_SIZE,
        positive: Label | None = None,
        ignore: Collection[Name] | None = None,
        id: Name | None = None,
        confirmed: Collection[Name] | Mapping[Name, Any] | None = None,
        text: Collection[Name] | None = None,
        decimal: str | None = None,
        day_first: bool | None = None,
        time: Name | None = None,
        gap: float | str | None = None,
        as_of: Any = None,
        duration: Name | None = None,
        horizon: float | None = None,
        censored: Name | None = None,
        entities: Collection[Name] | None = None,
        related: Mapping[str, Related] | None = None,
        known_after: Collection[Name] | None = None,
        treatment: Name | None = None,
        propensity: Name | Mapping[Label, float | Name] | None = None,
        decision: Decision = "auto",
        limits: Mapping[str, Any] | None = None,
        rules: Sequence[Rule] | None = None,
        monotone: Mapping[Name, int] | None = None,
        protected: Collection[Name] | Mapping[Name, Any] | None = None,
        verbose: bool = True,
    ) -> None:
        self.estimator = estimator
        self.param_distributions = param_distributions
        self.scoring = scoring
        self.n_iter = n_iter
        self.weights_matrix = weights_matrix
        self.cv = cv
        self.random_state = random_state
        self.algo = algo
        self.trials = trials
        self.timeout = timeout
        self.n_jobs = n_jobs
        self.scheduler = scheduler
        self.journal = journal
        self.models = models
        self.max_models = max_models
        self.lag = lag
        self.sample_size = sample_size
        self.positive = positive
        self.ignore = ignore
        self.id = id
        self.confirmed = confirmed
        self.text = text
        self.decimal = decimal
        self.day_first = day_first
        self.time = time
        self.gap = gap
        self.as_of = as_of
        self.duration = duration
        self.horizon = horizon
        self.censored = censored
        self.entities = entities
        self.related = related
        self.known_after = known_after
        self.treatment = treatment
        self.propensity = propensity
        self.decision = decision
        self.limits = limits
        self.rules = rules
        self.monotone = monotone
        self.protected = protected
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        history: Any = None,
        tables: Mapping[str, Any] | None = None,
    ) -> Self:
        """Search, and build the policy. All input is checked before any model is trained.

        ``sample_weight`` says how many rows each row stands for. ``groups`` gives each row's group,
        such as its customer, and a group is never on two sides of a split. With ``entities``,
        ``history`` is a pair of other rows and their outcomes, which count but are not trained on.
        ``tables`` has the rows of each ``related`` table.

        If ``X`` is a Dask DataFrame, each of ``y``, ``sample_weight`` and ``groups`` is a Dask
        Series or the name of one of its columns.
        """
        setup = setup_of(self)
        config, columns = config_of(self), setup.columns
        # The built-in learners all take the same columns.
        verbatim = has_own_encoder(config.space.learners[0])
        running, table = Running(self.n_jobs, self.scheduler, self.verbose), None
        if given := labelled(X, y, sample_weight, groups, running):
            by = setup.importance(given.table.target, given.weight)
            rows, table = given.held(by, HELD * self.sample_size, config.seed)
            X, y, sample_weight, groups = given.separate(rows)
        data = setup.prepare(X, y, sample_weight, groups, verbatim=verbatim)
        if data.dataset.roles.entities:
            others = [as_pair(history)] if history is not None else []
            others += [(table, None)] if table else []
            data = data.with_history(data.choose_history(self.gap), *others)
        if columns.related or tables:
            folds = make_folds(config.cv, data.dataset, config.seed)
            config = config._replace(cv=folds) if isinstance(config.cv, Iterator) else config
            related = chosen_related(data, columns, tables, folds, verbose=self.verbose)
            data = data.with_related(related)
        result = search_rows(data, config)
        made = result.policy, result.rows_used
        self.policy_, self.rows_used_ = of_sample(*made, len(y), table.rows) if table else made
        kept = result.out_of_fold, result.training_rows, data.too_young
        self._rows = KeptRows(*kept, data.past if table else None, tables and dict(tables))
        self.best_estimator_ = result.estimator
        self.best_params_, self.best_score_ = dict(result.best.params), -result.best.loss
        self.cv_results_, self.trials_ = result.table, result.history
        validation = result.policy.metadata.validation
        compared = validation and validation.comparison
        self.rule_comparison_ = pd.DataFrame(compared) if compared else None
        self.n_features_in_ = len(result.policy.predictor.features.columns)
        self.n_splits_ = result.n_folds
        self._outcomes = short_digest(data.problem.labels.encode_known(y).tobytes())
        return self

    def predict(self, X: Any, *, history: Any = None, tables: Any = None) -> NDArray[Any]:
        """Return the policy's decisions: labels, actions' names or numbers."""
        return policy_of(self, history, tables).predict(X)

    @available_if(lambda search: search._has_classes())  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any, *, history: Any = None, tables: Any = None) -> Floats:
        """Return the calibrated probabilities that the rule uses, in the order of ``classes_``."""
        return policy_of(self, history, tables).predict_proba(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score the policy by ``scoring``. A cost is negated, so that greater is better."""
        policy, objective = policy_of(self, None), self.policy_.objective
        dataset = reader_of(policy).dataset(X, y, sample_weight)
        if (roles := policy.metadata.roles).gap and roles.time in dataset.frame:
            keys = SplitKeys.of(dataset.frame[roles.time], None, None, may_be_missing=True)
            dated = replace(dataset, roles=roles, split_keys=keys)
            dataset = dataset.take(np.flatnonzero(are_mature(dated, as_of_for(self, dated, None))))
        objective.check_rows(dataset.complete_rows())
        ledger, actions = decided_ledger(policy, dataset)
        return -objective.loss(ledger.scorer()(actions, ledger.prediction.probability))

    @property
    def out_of_fold_(self) -> pd.DataFrame:
        """The table that ``Policy.reprice`` tunes on."""
        return self._with_rows("out_of_fold_").table(self.policy_.problem.labels)

    @property
    def feature_importances_(self) -> Floats:
        """Each input column's share of how far the probabilities move when one is shuffled."""
        dataset = self._with_rows("feature_importances_").dataset
        return self.policy_.predictor.importances(dataset)

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, in sorted order."""
        if self.policy_.objective.is_numeric:
            raise AttributeError("A numeric outcome has no classes.")
        return self.policy_.blend.classes_

    @property
    def min_loss(self) -> float:
        """The best trial's loss."""
        return -self.best_score_

    @property
    def best_hyperparameters_(self) -> dict[str, Any]:
        """Another name for ``best_params_``."""
        return self.best_params_

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        """The names of the columns seen in ``fit``, if they were all text."""
        names = self.policy_.predictor.features.columns
        if not all(isinstance(name, str) for name in names):
            raise AttributeError("The search was fitted on columns without names.")
        return np.array(names, dtype=object)

    def _is_numeric(self) -> bool:
        with suppress(InputError):  # It is for ``fit`` to say what is wrong.
            return as_objective(self.scoring, self.weights_matrix).is_numeric
        return False

    def _has_classes(self) -> bool:
        return self.treatment is None and not self._is_numeric()

    def _with_rows(self, attribute: str) -> OutOfFoldPredictions:
        check_is_fitted(self)
        if "_rows" not in vars(self):
            raise AttributeError(
                f"Only a search that was fitted here has `{attribute}`, as a pickled one holds no "
                "training rows. Save that attribute itself before you pickle the search."
            )
        return self._rows.out_of_fold

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_rows"}

    def __sklearn_clone__(self) -> Self:
        # ``clone`` refuses some estimators, and would part the settings that share an expression.
        plain = copy.copy(self)
        plain.estimator = plain.param_distributions = None
        twin: Self = BaseEstimator.__sklearn_clone__(plain)
        twin.estimator = unfitted_copy(self.estimator)
        twin.param_distributions = copy.deepcopy(self.param_distributions)
        return twin

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        if self._is_numeric():
            tags.estimator_type, tags.classifier_tags = "regressor", None
            tags.regressor_tags = RegressorTags()
        return tags


def setup_of(search: BayesSearchCV) -> Setup:
    """Return what a search's arguments say of the rows and of the decisions."""
    objective = as_objective(search.scoring, search.weights_matrix)
    columns = Columns.of(**{name: getattr(search, name) for name in ARGUMENTS})
    rule = search.decision, search.limits, search.monotone
    return Setup(objective, columns, *rule, search.gap, search.as_of, search.rules)


def config_of(search: BayesSearchCV) -> SearchConfig:
    """Check the arguments that say how a search is to run, starting now."""
    SearchConfig.check(given := {name: getattr(search, name) for name in AS_GIVEN})
    compile_loops()
    tuned = search.estimator, search.param_distributions, search.models
    return SearchConfig(
        ends_at=time.monotonic() + (search.timeout or math.inf),
        seed=seed_for(search.random_state, search.trials, has_journal=bool(search.journal)),
        space=space_for(*tuned, numeric=search._is_numeric(), effects=search.treatment is not None),
        algo=algorithm(search.algo),
        warm_start=search.trials,
        **given,
    )


def held_out_of(search: BayesSearchCV) -> OutOfFoldPredictions:
    """Return the out-of-fold predictions of a search that was fitted in this process."""
    try:
        return search._with_rows("out_of_fold_")
    except AttributeError as error:
        raise InputError("The search is pickled or not fitted. Fit it first.") from error


def as_of_for(model: BayesSearchCV | Policy, dataset: Dataset, as_of: Any) -> Any:
    """Return when some rows were exported. A search's ``as_of`` holds unless a row is later."""
    if (model if isinstance(model, Policy) else model.policy_).problem.timing:
        return math.inf
    if as_of is None and (earlier := getattr(model, "as_of", None)) is not None:
        return earlier if could_be_exported(dataset, earlier) else None
    return as_of


def was_fitted_on(search: BayesSearchCV, y: Any) -> bool:
    """Say whether these are the outcomes that a fitted search was given."""
    return search._outcomes == short_digest(search.policy_.problem.labels.encode_known(y).tobytes())


def training_rows_of(search: BayesSearchCV) -> Dataset | None:
    """Return the rows that a search was fitted on. A pickled search has none."""
    return search._rows.training if "_rows" in vars(search) else None


def policy_of(search: BayesSearchCV, history: Any, tables: Any = None) -> Policy:
    """Return a search's policy with a history and tables, by default those of its fit."""
    check_is_fitted(search)
    kept: KeptRows | None = vars(search).get("_rows")
    tables = kept.tables if kept and tables is None else tables
    policy = with_arguments(search.policy_, None, tables)
    if history is not None:
        return policy.with_history(*as_pair(history))
    if kept is None or not kept.training.roles.entities:
        return policy
    if kept.past:
        return with_past(policy, kept.past)
    for one in filter(None, [kept.training, kept.too_young]):
        policy = policy.with_history(one.frame, policy.problem.labels.decode_known(one.recorded))
    return policy
