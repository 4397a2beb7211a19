"""Less discriminatory alternatives to a search's policy, with what each would earn."""

import re
import warnings
from collections.abc import Iterator, Mapping
from itertools import chain
from numbers import Integral
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from sklearn.base import clone

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Name, as_names, finite
from bottomline.errors import InputError, hint
from bottomline.policy.ledger import PredictionLedger
from bottomline.policy.policy import Policy, decider_of
from bottomline.policy.problem import DecisionProblem
from bottomline.report.groups import favorable_actions, groups_of, impact_ratios, proxies_of
from bottomline.report.summary import Figures, interval_of
from bottomline.search.bayes_search import (
    BayesSearchCV,
    held_out_of,
    training_rows_of,
    was_fitted_on,
)
from bottomline.search.spaces import MODEL
from bottomline.search.trials import State

ORIGINAL = "original"


class _Plan(NamedTuple):
    """The hyperparameters of an alternative's trials, and the columns that it does without."""

    settings: list[dict[str, Any]]
    without: tuple[Name, ...] = ()


class Alternatives(Mapping[str, BayesSearchCV]):
    """Fitted searches by name, starting with the ``"original"``. Each has its ``policy_``.

    Attributes
    ----------
    table : DataFrame
        Each one's out-of-fold ``impact_ratio``, which is the lowest of any group, its
        ``payoff_per_row`` and ``score``, and its ``difference`` in payoff from the original.
    """

    def __init__(self, searches: dict[str, BayesSearchCV], lines: list[Figures]) -> None:
        self._searches, self.lines = searches, lines
        shown = ["name", "impact_ratio", "payoff_per_row", "difference", "score"]
        self.table = pd.DataFrame(lines)[shown].set_index("name")

    def __getitem__(self, name: str) -> BayesSearchCV:
        if name not in self._searches:
            raise InputError(f"There is no alternative {name!r}. {hint(name, self._searches)}")
        return self._searches[name]

    def __contains__(self, name: object) -> bool:
        return name in self._searches

    def __iter__(self) -> Iterator[str]:
        return iter(self._searches)

    def __len__(self) -> int:
        return len(self._searches)

    def __repr__(self) -> str:
        return self.table.to_string()

    def figures(self, policy: Policy) -> Figures:
        """Return the comparison as a summary holds it, for one of the alternatives' policies."""
        for name, search in self.items():
            own = search.policy_
            if (own.metadata.checksum, own.rule) == (policy.metadata.checksum, policy.rule):
                return {"chosen": name, "lines": self.lines}
        raise InputError("The policy is none of these `alternatives`. Leave them out.")


def check_comparable(problem: DecisionProblem) -> None:
    """Stop unless alternatives can be compared by an impact ratio."""
    if not problem.protected:
        raise InputError("Alternatives are compared by group. Name columns in `protected`.")
    if problem.assignment or not problem.actions:
        raise InputError(
            "Alternatives cannot be searched for an experiment or a quantity. To try one, list a "
            "proxy in `ignore` and search again."
        )


def find_alternatives(
    search: BayesSearchCV,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    groups: Any = None,
    history: Any = None,
    tables: Any = None,
    *,
    favorable: Any = None,
    trials: int = 5,
    proxies: int = 3,
) -> Alternatives:
    """Train other policies that may treat the protected groups more evenly, and compare them.

    All are compared out of fold, so the test rows play no part. None of them reads a protected
    column, has a threshold for each group, or decides at random.

    Parameters
    ----------
    search : BayesSearchCV
        A search with ``protected`` columns, which was fitted in this process.
    X, y, sample_weight, groups, history, tables
        What its ``fit`` was given.
    favorable : action or list of actions, optional
        As in ``evaluate``.
    trials : int, default 5
        How many of the best trials are each tried alone.
    proxies : int, default 3
        The ensemble is trained without each protected column's strongest proxy, and without all of
        those together. Then it is the two strongest, and so on up to this many.

    Returns
    -------
    Alternatives
    """
    if not isinstance(search, BayesSearchCV):
        raise InputError(f"`search` is a {type(search).__name__}. Pass the fitted BayesSearchCV.")
    for name, count in {"trials": trials, "proxies": proxies}.items():
        if not isinstance(count, Integral) or count < 0:
            raise InputError(f"`{name}` is {count!r}. Give a whole number, 0 or more.")
    held_out_of(search)
    check_comparable(problem := search.policy_.problem)
    wanted = favorable_actions(favorable, problem)
    if not was_fitted_on(search, y):
        raise InputError("These are not the rows that the search was fitted on. Pass those.")
    plans = _of_trials(search, trials) | _without_proxies(search, proxies)
    searches = {ORIGINAL: search}
    for name, plan in plans.items():
        try:
            searches[name] = _search_for(search, plan).fit(
                X, y, sample_weight, groups, history, tables
            )
        except InputError as error:  # A user's own steps may ask for each column by its name.
            warnings.warn(f"The alternative {name!r} is left out. {error}", stacklevel=2)
    lines = _compared(searches, wanted)
    for line in lines:
        line["without"] = [*plans[line["name"]].without] if line["name"] in plans else []
    return Alternatives(searches, lines)


def _of_trials(search: BayesSearchCV, count: int) -> dict[str, _Plan]:
    table = search.cv_results_
    usable = table[(table["state"] == State.COMPLETE) & np.isfinite(table["loss"])]
    others = usable[usable["weight"] < 1].head(count)
    return {f"trial_{one.trial}": _Plan([one.params]) for one in others.itertuples()}


def _without_proxies(search: BayesSearchCV, count: int) -> dict[str, _Plan]:
    """Keep the hyperparameters of each learner's heaviest trial in the ensemble."""
    policy, table = search.policy_, search.cv_results_
    rows = held_out_of(search).dataset.population
    members = table[table["weight"] > 0].sort_values("weight")["params"]
    settings = [*{params.get(MODEL): params for params in members}.values()]
    features = policy.predictor.features
    plans: dict[frozenset[Name], _Plan] = {}
    names = [name for name in features.input_names if name not in features.derived]
    strongest = [
        [one["column"] for one in proxies_of(groups, rows.frame[names], rows.weights)]
        for groups in groups_of(rows.frame, policy.problem.protected).values()
    ]
    for size in range(1, count + 1):
        each = [own[:size] for own in strongest]
        for without in [*each, [*dict.fromkeys(chain(*each))]]:
            if 0 < len(without) < len(names):
                plans.setdefault(frozenset(without), _Plan(settings, tuple(without)))
    named = {"_".join(map(str, plan.without)): plan for plan in plans.values()}
    return {"without_" + re.sub(r"\W+", "_", name): plan for name, plan in named.items()}


def _search_for(search: BayesSearchCV, plan: _Plan) -> Any:
    """Return a search that runs just a plan's trials, under the original's constraints."""
    metadata, space, models = search.policy_.metadata, plan.settings[0], search.models
    if len(plan.settings) > 1:
        space = {one[MODEL]: {k: v for k, v in one.items() if k != MODEL} for one in plan.settings}
        models = [*space]
    return clone(search).set_params(
        param_distributions=space,
        models=models,
        n_iter=len(plan.settings),
        ignore=[*as_names(search.ignore), *plan.without],
        monotone={name: one for name, one in metadata.monotone.items() if name not in plan.without},
        random_state=metadata.seed,
        verbose=False,
        **dict.fromkeys(["timeout", "trials", "journal"]),
    )


def _held_out(search: BayesSearchCV) -> tuple[PredictionLedger, "pd.Series[int]", Codes]:
    """Return the out-of-fold ledger, each training row's place in it, and the decisions."""
    policy, predictions = search.policy_, held_out_of(search)
    ledger = predictions.ledger(policy.problem, policy.predictor.features.input_names)
    ledger = ledger.reading(predictions.dataset.frame, policy.rule.tie_columns)
    rows, first = np.unique(predictions.training_rows, return_index=True)
    actions = decider_of(policy).actions(ledger.prediction).astype(np.intp)
    return ledger, pd.Series(first, rows), actions


def _compared(searches: dict[str, BayesSearchCV], wanted: Any) -> list[Figures]:
    """Value every search's decisions on the original's ledger, on the rows that all validated."""
    found = {name: _held_out(search) for name, search in searches.items()}
    places = pd.DataFrame({name: one[1] for name, one in found.items()}).dropna().astype(np.intp)
    decided = {name: one[2][places[name]] for name, one in found.items()}
    ledger = found[ORIGINAL][0].take(places[ORIGINAL].to_numpy())
    frame = cast(Dataset, training_rows_of(searches[ORIGINAL])).frame.iloc[places.index]
    favoured = [wanted[actions] for actions in decided.values()]
    protected = groups_of(frame, ledger.problem.protected, favoured)
    rows = ledger.dataset.weights.sum()
    lines = []
    for name, actions in decided.items():
        ratios = {}
        for column, groups in protected.items():
            own = impact_ratios(wanted[actions], groups, ledger.clusters)
            counted = (one["value"] for one in own if one and one["counts"])
            ratios[str(column)] = min(counted, default=None)
        validation = searches[name].policy_.metadata.validation
        gain = ledger.compare(actions, decided[ORIGINAL]) if ledger.problem.payoffs else None
        bounds = gain and interval_of(gain.low / rows, gain.high / rows)
        lines.append(
            {
                "name": name,
                "impact_ratio": min((r for r in ratios.values() if r is not None), default=None),
                "impact_ratios": ratios,
                "payoff_per_row": finite(ledger.payoffs(actions).sum() / rows),
                "difference": gain and gain.total / rows,
                "difference_interval": None if name == ORIGINAL else bounds,
                "score": validation and validation.score,
            }
        )
    return lines
