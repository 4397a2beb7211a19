"""Public experiments, and the ways of choosing each row's action that are compared on them.

Each peer's environment imports this module, so a way imports its library only when it is made.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_predict, train_test_split

from benchmarks.ways import TIME_LIMIT, Decided, Way, categories_of

ECONML = ("econml", "lightgbm", "scikit-learn", "pandas")
MIN_PROPENSITY = 0.05
WELFARE = "year age educ income marital sex race polviews partyid childs wrkstat hrs1 prestg80"


class ExperimentTask(NamedTuple):
    """Rows with the action that each got, coded from 0, and its outcome.

    A unit of outcome has a ``worth``, and any action but the first has a ``cost``. ``truth`` is the
    outcome under each action: exact in a simulation, and otherwise a doubly robust score.
    """

    features: pd.DataFrame
    outcomes: pd.Series
    actions: pd.Series
    worth: float
    cost: float
    truth: pd.DataFrame | None = None
    history: None = None

    def split(self, seed: int, most: int) -> tuple["ExperimentTask", "ExperimentTask"]:
        """Return the training half and the test half. Only the test half has the ``truth``."""
        halves = train_test_split(
            np.arange(len(self.actions)), train_size=0.5, stratify=self.actions, random_state=seed
        )
        train, test = map(self.take, halves)
        truth = _doubly_robust(train, test) if test.truth is None else test.truth
        return train._replace(truth=None), test._replace(truth=truth)

    def take(self, rows: Any) -> "ExperimentTask":
        """Return the rows at these positions."""
        parts = self.features.iloc[rows], self.outcomes.iloc[rows], self.actions.iloc[rows]
        truth = None if self.truth is None else self.truth.iloc[rows]
        return ExperimentTask(*parts, self.worth, self.cost, truth)

    @property
    def arms(self) -> int:
        """The number of actions."""
        return int(self.actions.max()) + 1

    def payoffs(self, outcomes: Any) -> Any:
        """Return what each action earns, given the outcomes by row and action."""
        return self.worth * np.asarray(outcomes) - self.cost * (np.arange(self.arms) > 0)

    def cost_of(self, actions: Any) -> Any:
        """Return each row's cost, on a scale on which savings are the gain a row in costs."""
        payoffs = self.payoffs(self.truth)
        chosen = payoffs[np.arange(len(payoffs)), np.asarray(actions, dtype=int)]
        return self.cost - (chosen - payoffs[:, payoffs.sum(axis=0).argmax()])

    def cost_without_a_model(self) -> float:
        """Return the cost of the best constant action, on that scale."""
        return self.cost * len(self.actions)


class Instances(NamedTuple):
    """Simulations on the same features. Each seed takes one of its own."""

    tasks: list[ExperimentTask]
    tests_only_overlap: bool = False

    def split(self, seed: int, most: int) -> tuple[ExperimentTask, ExperimentTask]:
        """Return the two halves of a seed's simulation."""
        train, test = (whole := self.tasks[seed % len(self.tasks)]).split(seed, most)
        if self.tests_only_overlap:
            test = test.take(np.flatnonzero(_have_overlap(whole)[test.actions.index]))
        return train, test


def _have_overlap(task: ExperimentTask) -> pd.Series:
    """Mark the rows that could have got either action, by a model that is no tool's own."""
    trees = HistGradientBoostingClassifier(
        max_leaf_nodes=8, learning_rate=0.05, max_iter=200, random_state=0
    )
    rows = pd.get_dummies(task.features, dtype=float)
    chances = cross_val_predict(trees, rows, task.actions, method="predict_proba")
    return pd.Series(chances.min(axis=1) >= MIN_PROPENSITY, task.actions.index)


def _outcomes_by_lightgbm(
    train: ExperimentTask, *, is_binary: bool
) -> Callable[[pd.DataFrame], Any]:
    """Fit default LightGBM with the action as a feature. It predicts by row and action."""
    from lightgbm import LGBMClassifier, LGBMRegressor

    prepare = categories_of(train.features)
    model: Any = (LGBMClassifier if is_binary else LGBMRegressor)(n_jobs=1, verbosity=-1)
    model.fit(prepare(train.features).assign(action=train.actions), train.outcomes)

    def predict(rows: pd.DataFrame) -> Any:
        return model.predict_proba(rows)[:, 1] if is_binary else model.predict(rows)

    actions = range(train.arms)
    return lambda rows: np.transpose([predict(prepare(rows).assign(action=a)) for a in actions])


def _doubly_robust(train: ExperimentTask, test: ExperimentTask) -> pd.DataFrame:
    predicted = _outcomes_by_lightgbm(train, is_binary=train.outcomes.nunique() == 2)(test.features)
    got = np.eye(test.arms)[test.actions]
    errors = test.outcomes.to_numpy()[:, None] - predicted
    return pd.DataFrame(predicted + got / got.mean(axis=0) * errors)


def _hillstrom(folder: Path) -> ExperimentTask:
    rows = pd.read_csv(folder / "hillstrom.csv.gz")
    actions = rows["segment"].map({"No E-Mail": 0, "Mens E-Mail": 1, "Womens E-Mail": 2})
    return ExperimentTask(rows.iloc[:, :8], rows["visit"], actions, 1, 0.07)


def _starbucks(folder: Path) -> ExperimentTask:
    rows = pd.read_csv(folder / "starbucks.csv.gz")
    actions = (rows["Promotion"] == "Yes") * 1
    return ExperimentTask(rows.filter(regex=r"^V\d"), rows["purchase"], actions, 10, 0.15)


def _welfare(folder: Path) -> ExperimentTask:
    names = [*WELFARE.split(), "attblack"]
    rows = pd.read_csv(folder / "gss_welfare.csv.gz", usecols=[*names, "w", "y"], na_values=-999)
    rows = rows[~rows["year"].isin([1987, 2006])].reset_index(drop=True)
    return ExperimentTask(rows[names], rows["y"], 1 - rows["w"], 1, 0.34)


def _acic(folder: Path) -> Instances:
    def task(rows: pd.DataFrame) -> ExperimentTask:
        cost, truth = round((rows["mu1"] - rows["mu0"]).mean(), 1), rows[["mu0", "mu1"]]
        return ExperimentTask(rows.filter(like="x_"), rows["y"], rows["z"], 1, cost, truth)

    simulations = pd.read_csv(folder / "acic2016.csv.gz").groupby("instance")
    return Instances([task(rows) for _, rows in simulations])


EXPERIMENT_TASKS = {
    "hillstrom": _hillstrom,
    "starbucks": _starbucks,
    "welfare": _welfare,
    "acic": _acic,
}
OVERLAP_TASKS = {name: one for name, one in EXPERIMENT_TASKS.items() if name != "acic"}
OVERLAP_TASKS["acic-overlap"] = lambda folder: _acic(folder)._replace(tests_only_overlap=True)
Choose = Callable[[ExperimentTask], Decided]
Fit = Callable[[ExperimentTask, int], Choose]


def payoff_table(task: ExperimentTask) -> Any:
    """Return what each action earns, as Bottomline takes it."""
    from bottomline import PayoffTable

    costs = enumerate([0.0, *[task.cost] * (task.arms - 1)])
    if task.outcomes.nunique() == 2:
        return PayoffTable({action: {0: -cost, 1: task.worth - cost} for action, cost in costs})
    return PayoffTable({action: f"{task.worth} * outcome - {cost}" for action, cost in costs})


def _bottomline() -> Fit:
    from bottomline import BayesSearchCV

    def fit(train: ExperimentTask, seed: int) -> Choose:
        search = BayesSearchCV(scoring=payoff_table(train), treatment="action", timeout=TIME_LIMIT)
        search.set_params(random_state=seed, verbose=False)
        search.fit(train.features.assign(action=train.actions), train.outcomes)
        return lambda test: Decided(search.predict(test.features))

    return fit


def _as_numbers(train: pd.DataFrame) -> Callable[[pd.DataFrame], Any]:
    """Return a function that gives rows as EconML takes them: without text or missing values."""
    prepare = categories_of(train)
    medians = pd.get_dummies(prepare(train), dtype=float).median()
    return lambda rows: pd.get_dummies(prepare(rows), dtype=float).fillna(medians).to_numpy()


def _nuisances(seed: int) -> tuple[Any, Any]:
    from lightgbm import LGBMClassifier, LGBMRegressor

    # Smaller trees than LightGBM's default, which overfits an action that is all but random.
    settings: dict[str, Any] = {
        "num_leaves": 8,
        "learning_rate": 0.05,
        "n_jobs": 1,
        "verbosity": -1,
    }
    outcomes = LGBMRegressor(**settings, random_state=seed).set_params(learning_rate=0.1)
    return outcomes, LGBMClassifier(**settings, random_state=seed)


def _causal_forest() -> Fit:
    from econml.dml import CausalForestDML

    def fit(train: ExperimentTask, seed: int) -> Choose:
        prepare, (outcomes, actions) = _as_numbers(train.features), _nuisances(seed)
        forest = CausalForestDML(
            model_y=outcomes,
            model_t=actions,
            discrete_treatment=True,
            n_estimators=200,
            min_samples_leaf=max(len(train.actions) // 500, 5),
            cv=5,
            n_jobs=1,
            random_state=seed,
        ).fit(train.outcomes, train.actions, X=prepare(train.features))

        def decide(test: ExperimentTask) -> Decided:
            effects = forest.const_marginal_effect(prepare(test.features))
            return Decided(test.payoffs(np.pad(effects, ((0, 0), (1, 0)))).argmax(axis=1))

        return decide

    return fit


def _policy_forest() -> Fit:
    from econml.policy import DRPolicyForest

    def fit(train: ExperimentTask, seed: int) -> Choose:
        prepare, (outcomes, actions) = _as_numbers(train.features), _nuisances(seed)
        earned = train.worth * train.outcomes - train.cost * (train.actions > 0)
        forest = DRPolicyForest(
            model_regression=outcomes,
            model_propensity=actions,
            n_estimators=200,
            min_samples_leaf=max(len(train.actions) // 500, 5),
            min_propensity=0.01,
            cv=5,
            n_jobs=1,
            random_state=seed,
        ).fit(earned, train.actions, X=prepare(train.features))
        return lambda test: Decided(forest.predict(prepare(test.features)))

    return fit


def _s_learner() -> Fit:
    import lightgbm  # noqa: F401

    def fit(train: ExperimentTask, seed: int) -> Choose:
        # On these tasks a regressor finds the effects better than a classifier, also on 0 and 1.
        predict = _outcomes_by_lightgbm(train, is_binary=False)
        return lambda test: Decided(test.payoffs(predict(test.features)).argmax(axis=1))

    return fit


EXPERIMENT_WAYS = {
    "bottomline-experiments": Way("Bottomline, 30 s", _bottomline),
    "s-learner": Way("S-learner on default LightGBM", _s_learner),
    "econml-causal": Way("EconML's CausalForestDML", _causal_forest, ECONML),
    "econml-policy": Way("EconML's DRPolicyForest", _policy_forest, ECONML),
}
