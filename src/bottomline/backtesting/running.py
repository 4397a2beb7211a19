"""``backtest``: from a search and a table to the report of what retraining would have earned."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from bottomline.backtesting.cycle import Cycle, Terms
from bottomline.backtesting.replay import Replay
from bottomline.backtesting.timeline import Timeline
from bottomline.backtesting.turns import take_turns
from bottomline.data.dataset import check_same_order, checked_weights, frame_for
from bottomline.data.frames import Name, as_names, as_series, column, digest_of, is_real
from bottomline.data.labels import as_column
from bottomline.data.related import check_given
from bottomline.decisions.budget import DAY, BatchBudget
from bottomline.errors import InputError
from bottomline.models.learners import has_own_encoder
from bottomline.objectives.constraints import Budget
from bottomline.policy.preparation import Setup
from bottomline.report.current_rule import baseline_actions
from bottomline.report.deployment import Deployment
from bottomline.report.description import describe_policy
from bottomline.report.evaluation import EvaluationOptions
from bottomline.report.reports import Report, check_wording
from bottomline.report.summarize import time_span
from bottomline.report.summary import FORMAT_VERSION, Figures, names_by_label
from bottomline.search.bayes_search import BayesSearchCV, config_of, setup_of
from bottomline.search.summary import to_jsonable
from bottomline.training.related import as_stored
from bottomline.training.tables import described
from bottomline.versions import versions

# The column that gives each period a budget of its own.
PERIOD = "period of the backtest"


def backtest(
    search: BayesSearchCV,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    start: Any = None,
    every: Any = None,
    duration_unit: Any = None,
    groups: Any = None,
    tables: Mapping[str, Any] | None = None,
    test_size: float = 0.25,
    baseline: Any = None,
    budget: Budget | None = None,
    per: Collection[Name] | Name | None = None,
    batch_size: int | None = None,
    explore: float = 0.0,
    random_state: int = 0,
    currency: str | None = None,
    segments: Collection[Name] | Name | None = None,
    outcome_names: Mapping[Any, str] | None = None,
) -> Report:
    """Replay the cycle of retraining over the past, and report what it would have earned.

    At the start of each period, a candidate is trained on what was known then. If it passes the
    promotion check, it decides that period's rows. Otherwise the live policy stays.

    Parameters
    ----------
    search : BayesSearchCV
        It needs a ``time`` and payoffs. It need not be fitted, and it is not changed. Its
        ``n_jobs``, ``scheduler``, ``journal`` and ``verbose`` apply to the whole backtest.
    X, y, sample_weight
        All the rows, from before ``start`` and after it, with their outcomes as known today.
    start : date or number, optional
        When the first policy goes live. By default, it is when half of the rows have been seen.
    every : float or str, optional
        A period's length, given as ``gap`` is, or in words such as "month" or "3 months". By
        default there are about twelve periods.
    duration_unit : float or str, optional
        With a ``duration``, the length of its unit, given as ``every`` is. By default it is read
        from the ages of the rows that are still open.
    groups, tables : optional
        As in the search's ``fit``.
    test_size : float, default 0.25
        The latest share of the known rows, on which a candidate is checked before its refit.
    budget, per, batch_size : optional
        As in ``evaluate``. Each period has the whole budget, unless that is for each day or for
        each ``batch_size`` rows.
    baseline, explore, random_state, currency, segments, outcome_names : optional
        As in ``evaluate``.

    Returns
    -------
    Report
        Its ledger has every row from ``start`` on, in the order of ``X``.

    Examples
    --------
    >>> from bottomline import BayesSearchCV, CostBenefitMatrix
    >>> from bottomline.data.examples import synthetic_transactions
    >>> X = synthetic_transactions(3_000).assign(number=range(3_000))
    >>> y, costs = X.pop("fraud"), CostBenefitMatrix(-5, 0, -5, "-amount")
    >>> search = BayesSearchCV(scoring=costs, time="number", n_iter=1, cv=2, verbose=False)
    >>> backtest(search, X, y, start=2_000, every=500).ledger["period"].value_counts().to_dict()
    {'2000': 500, '2500': 500}
    """
    if not isinstance(search, BayesSearchCV):
        raise InputError(
            f"`search` is a {type(search).__name__}, but a backtest trains again at each date. "
            "Pass a BayesSearchCV, with any steps of your own inside its `estimator`."
        )
    if not (is_real(test_size) and 0 < test_size < 1):
        raise InputError(f"`test_size` is {test_size!r}. Give a share between 0 and 1.")
    check_wording(currency, outcome_names)
    setup, table = _as_table(setup_of(search), X, y, sample_weight, groups)
    deployment = Deployment(budget, batch_size, explore, per, random_state)
    options = EvaluationOptions(baseline, as_names(segments), deployment=deployment)
    periods = start, every, duration_unit
    cycle = cycle_of(search, setup, table, tables, Terms(options, test_size), *periods)
    given = {k: one for k, one in search.get_params(deep=False).items() if k != "trials"}
    return report_of(cycle, table.index, currency, outcome_names, to_jsonable(given))


def cycle_of(
    search: BayesSearchCV,
    setup: Setup,
    table: pd.DataFrame,
    tables: Any,
    terms: Terms,
    start: Any,
    every: Any,
    duration_unit: Any,
) -> Cycle:
    """Check all that can be checked before training. The ``table`` has its target."""
    columns, config, options = setup.columns, config_of(search), terms.options
    if (name := columns.time) is None:
        raise InputError(
            "A backtest needs the order of the rows, so name a column in `time`. If they are in "
            "order but have no date, add a column that numbers them."
        )
    if not setup.objective.row_payoffs():
        raise InputError(
            f"A backtest adds up money, but {setup.objective.name} gives a row no payoff. Use an "
            "objective that does, such as a payoff table."
        )
    if not isinstance(search.cv, Integral | None) and not hasattr(search.cv, "split"):
        raise InputError("Each date has other rows, so give `cv` as a number or a splitter.")
    learner = None if config.space.learners[0].built_in else config.space.learners[0]
    schema, parsed = setup.parsed(table, verbatim=has_own_encoder(learner))
    labels, dataset = setup.dataset_of(parsed)
    is_mature = setup.mature(dataset)
    timeline = Timeline.of(dataset, is_mature, columns, start, every, duration_unit)
    problem, checked = setup.problem_on(labels, dataset.take(np.flatnonzero(is_mature)))
    if options.baseline is not None and not hasattr(options.baseline, "predict"):
        baseline_actions(options.baseline, problem, checked.frame)
    for segment in options.segments:
        column(dataset.frame, segment, "`segments`")
    table = table.reset_index(drop=True)
    if dataset.is_numeric:
        table[columns.target] = dataset.recorded
    if (deployment := options.deployment).budget is not None:
        totals, per = problem.space.budget(deployment.budget), as_names(deployment.per)
        groups = BatchBudget(totals, per, columns.time if timeline.is_dated else None)
        if DAY not in groups.keys(dataset.frame) and not deployment.batch_size:
            table[PERIOD], columns = timeline.steps, columns.ignoring([PERIOD])
            options = options._replace(deployment=replace(deployment, per=[PERIOD, *per]))
    time = described(schema.columns[name])
    given = check_given(tables, columns.related) if columns.related or tables else {}
    for name in sorted(given.keys() - columns.related.keys(), key=str):
        raise InputError(f"`tables` has {name!r}, which `related` lacks. Declare or remove it.")
    return Cycle(
        clone(search).set_params(random_state=config.seed),
        learner,
        replace(setup, columns=columns, as_of=math.inf),
        replace(terms, options=options),
        timeline,
        table,
        {name: as_stored(name, one, columns, time) for name, one in given.items()},
    )


def report_of(
    cycle: Cycle,
    index: pd.Index,
    currency: str | None,
    outcome_names: Mapping[Any, str] | None,
    configuration: Any,
) -> Report:
    """Run a backtest. The ledger names its rows by the table's ``index``."""
    turns = take_turns(cycle)
    replay, columns = Replay(cycle, turns), cycle.setup.columns
    dataset, first = replay.evaluation.dataset, describe_policy(turns[0].candidate)
    data: Figures = {
        "target": columns.target,
        "positive": replay.evaluation.problem.labels.positive,
    }
    data |= {"source": None, "test_source": None, "time": columns.time}
    data["dates"] = {"test": time_span(dataset, columns.time)}
    data["too_young"] = len(replay.rows) - len(replay.counted)
    data["test_sha256"] = digest_of(dataset.frame, dataset.outcomes, dataset.weights)
    shared = ("name", "actions", "outcomes", "history", "related")
    timeline = cycle.timeline
    data["has_instant_outcomes"] = cycle.setup.gap is None and columns.duration is None
    unit = None if columns.duration is None else timeline.unit
    lengths = {"every": timeline.every, "duration_unit": unit}
    found = {k: one and [*one.counted(is_dated=timeline.is_dated)] for k, one in lengths.items()}
    summary = {
        "format_version": FORMAT_VERSION,
        "data": data,
        "test": replay.figures(),
        "backtest": found | {"periods": replay.by_period(), "schedules": replay.by_schedule()},
        "objective": first["objective"],
        "policy": {key: first["policy"][key] for key in shared},
        "configuration": configuration,
        "seed": cycle.search.random_state,
        "versions": {"search": None, "evaluation": dict(versions())},
        "currency": currency,
        "outcome_names": names_by_label(outcome_names or {}, first["policy"]["outcomes"]),
    }
    return Report(summary, replay.table().set_axis(index[replay.rows]))


def _as_table(
    setup: Setup, X: Any, y: Any, sample_weight: Any, groups: Any
) -> tuple[Setup, pd.DataFrame]:
    """Put the outcomes, the weights and the groups into one table, as a project has them."""
    table = frame_for(X, len(values := as_column(y))).copy(deep=False)
    check_same_order(table, y)

    def added(name: Any, cells: Any) -> Name:
        """Add a column, unless it is there. A name that is taken gets longer."""
        cells = pd.Series(cells).set_axis(table.index)
        while name in table and not table[name].equals(cells):
            name = f"{name}_"
        table[name] = cells
        return str(name)

    target = added(values.name if isinstance(values.name, str) else "outcome", values)
    columns = replace(setup.columns, target=target)
    if sample_weight is not None:
        weights = checked_weights(as_series(sample_weight), table.index)
        columns = replace(columns, weight=added("sample_weight", weights))
    if groups is not None and not np.isscalar(groups):
        frame_for(X, len(groups))
        groups = added(str(getattr(groups, "name", None) or "groups"), as_series(groups))
    columns = replace(columns, group=groups)
    return replace(setup, columns=columns.ignoring(columns.unseen(table))), table
