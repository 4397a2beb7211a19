"""``evaluate``: the evaluation and its report as one call."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn, cast

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from bottomline.data.files import replacing
from bottomline.data.frames import Name, as_names, is_real
from bottomline.data.reading import FEWER
from bottomline.errors import InputError, hint
from bottomline.objectives.constraints import Budget
from bottomline.partitions.sampling import SAMPLE_SIZE, Importance, check_sample_size
from bottomline.partitions.sources import Labelled, labelled
from bottomline.partitions.table import Partitions, Running
from bottomline.policy.policy import Policy
from bottomline.report.alternatives import Alternatives
from bottomline.report.charts import Chart
from bottomline.report.deployment import Deployment
from bottomline.report.evaluation import EvaluationOptions
from bottomline.report.every_row import WHOLE_FOR_A_BUDGET, Sample, over_every_row
from bottomline.report.model_card import description_of, read_statements, render_card
from bottomline.report.page import charts_of, render_chart, render_page
from bottomline.report.printed import result_sentences
from bottomline.report.sections.headline import yearly_gain
from bottomline.report.summarize import summarize
from bottomline.report.summary import FORMAT_VERSION, Figures, Summary, names_by_label
from bottomline.report.what_if import WhatIf
from bottomline.search.bayes_search import BayesSearchCV


@dataclass(frozen=True, repr=False, eq=False)
class ReportChart:
    """One of a report's charts, which a notebook shows on its own."""

    _chart: Chart
    _currency: str | None

    def save(self, path: str | PathLike[str]) -> None:
        """Write the chart to an HTML file, which opens offline."""
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise InputError(f"A chart is saved as HTML, so {path} must end in .html.")
        _write(render_chart(self._chart, self._currency, as_page=True), path)

    def __repr__(self) -> str:
        return f"<Chart: {self._chart.title}>"

    def _repr_html_(self) -> str:
        return render_chart(self._chart, self._currency, as_page=False)


class _Charts(dict[str, ReportChart]):
    def __missing__(self, name: str) -> NoReturn:
        raise InputError(f"This report has no chart {name!r}. {hint(name, self)}")


@dataclass(frozen=True, repr=False, eq=False)
class ModelCard:
    """One page of facts about a policy, for reviewers. A notebook shows it.

    Attributes
    ----------
    html : str
        The page.
    """

    html: str

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page to an HTML file, which opens offline."""
        _write_page(self.html, path)

    def __repr__(self) -> str:
        return "<Model card>"

    def _repr_html_(self) -> str:
        return _framed(self.html, "Model card")


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """What a policy earned on some rows. A notebook shows it as a page, and ``print`` in words.

    Attributes
    ----------
    ledger : DataFrame
        A line for each row or, of too many rows to hold, their sums by period, decision and
        outcome. Its ``payoff`` adds up to the summary's.
    """

    _summary: dict[str, Any]
    ledger: pd.DataFrame
    _policy: Policy | None = None
    _what_if: Callable[[], list[Figures]] | None = None

    @cached_property
    def summary(self) -> Summary:
        """Every figure of the page. Those under ``what_if`` are worked out at this point."""
        what_if = self._what_if() if self._what_if else []
        vars(self)["_what_if"] = None  # It holds the rows.
        self._summary["what_if"] = what_if
        return cast("Summary", self._summary)

    @property
    def figures(self) -> dict[str, Any]:
        """The summary's ``test``: ``payoff``, ``gain``, ``gain_interval`` and the rest.

        ``gain`` is over the best constant action. With a ``baseline``, the headline's gain is under
        ``today``. If the constraints rule that action out, it is under ``best_allowed``.
        """
        figures: Figures = self._summary["test"]
        return figures

    @property
    def html(self) -> str:
        """The page."""
        return render_page(self.summary)

    @property
    def charts(self) -> Mapping[str, ReportChart]:
        """The page's charts by name. A notebook shows each alone, and each has ``save(path)``."""
        charts, currency = charts_of(self._summary), self._summary["currency"]
        return _Charts({name: ReportChart(chart, currency) for name, chart in charts.items()})

    @property
    def model_card(self) -> ModelCard:
        """The policy's model card, which has ``html`` and ``save(path)``."""
        if self._policy is None:
            raise InputError(
                "A backtest has many policies, so no model card. Evaluate one of them."
            )
        return ModelCard(render_card(self._summary, description_of(self._policy)))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page to an HTML file, which opens offline."""
        _write_page(self.html, path)

    def __repr__(self) -> str:
        return "\n".join(result_sentences(self._summary))

    def __getstate__(self) -> dict[str, Any]:
        return {"summary": self.summary} | vars(self)

    def _repr_html_(self) -> str:
        return _framed(self.html, "Report")


def _framed(html: str, title: str) -> str:
    """In a frame, the page's style and the notebook's leave each other alone."""
    style = "width: 100%; height: 46rem; border: 1px solid #dde2e8"
    # A link within the page would otherwise lead to the notebook's own address.
    page = escape(html.replace("<head>", '<head><base href="about:srcdoc">', 1))
    sandbox = "allow-scripts" * ("<script>" in html)
    return f'<iframe title="{title}" sandbox="{sandbox}" style="{style}" srcdoc="{page}"></iframe>'


def _write_page(html: str, path: str | PathLike[str]) -> None:
    if Path(path).suffix.lower() in (".pdf", ".png", ".docx", ".xlsx", ".pptx"):
        raise InputError("A report is saved as HTML. Name it .html, and print that for a PDF.")
    _write(html, path)


def _write(html: str, path: str | PathLike[str]) -> None:
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as report.html.")
    with replacing(Path(path)) as draft:
        draft.write_text(html, encoding="utf-8")


def evaluate(
    model: BayesSearchCV | Policy | Pipeline,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    baseline: Any = None,
    budget: Budget | None = None,
    per: Collection[Name] | Name | None = None,
    batch_size: int | None = None,
    part_of: tuple[Any, ...] | None = None,
    explore: float = 0.0,
    random_state: int = 0,
    currency: str | None = None,
    segments: Collection[Name] | Name | None = None,
    groups: Any = None,
    time: Name | None = None,
    training: tuple[Any, ...] | None = None,
    history: tuple[Any, Any] | None = None,
    tables: Mapping[str, Any] | None = None,
    propensity: Any = None,
    as_of: Any = None,
    censored: Name | bool | None = None,
    protected: Collection[Name] | Mapping[Name, Any] | None = None,
    favorable: Any = None,
    alternatives: Alternatives | None = None,
    card: Mapping[str, str] | None = None,
    outcome_names: Mapping[Any, str] | None = None,
    yearly_volume: float | None = None,
    what_if: bool = True,
    out_of_fold: pd.DataFrame | None = None,
    sample_size: float = SAMPLE_SIZE,
    n_jobs: int | None = None,
    scheduler: str | None = None,
) -> Report:
    """Work out what a policy earns on rows whose outcomes are known, and report on it.

    Parameters
    ----------
    model : BayesSearchCV, Policy or Pipeline
        Given a fitted search, the report also describes its trials and its training rows. A
        scikit-learn ``Pipeline`` must end in a search.
    X, y, sample_weight
        Rows that the search never saw: no gain is claimed on any that it did. ``X`` includes the
        columns in ``known_after``, and any that says how much was seen of the outcome. It may be a
        Dask DataFrame, as in the search's ``fit``.
    baseline : str, dict, Policy or fitted model, optional
        How rows are decided now: the name of a column of decisions, a formula that holds where a
        row is flagged, ``{action: formula}``, another policy, or a model, by its ``predict``.
        Where a number is decided, a column, a formula or a constant gives that number.
    budget, per : optional
        As in ``Policy.decide``. Every figure is then for the policy within that budget, which also
        binds the baselines that need no model, and a ``baseline`` that is a policy. A row counts
        towards it as often as its weight says.
    batch_size : int, optional
        How many rows share one ``budget``. By default, all of these rows do. They are cut into
        batches in the order of their times, and a shorter batch gets its share of the budget.
        With ``per``, it is the number of rows in a real group, on average.
    part_of : (X, y) or (X, y, sample_weight), optional
        The whole table, if these rows are a sample of it. They then get only their share of each
        day's budget.
    explore, random_state : optional
        As in ``Policy.decide``. Every figure then includes the random actions.
    currency : str, optional
        A symbol or a code for the payoffs' unit, such as "$" or "EUR".
    segments : list of column names, optional
        Columns of ``X`` to break the money and the actions down by.
    groups : column name or array-like, optional
        Rows of one group count as one observation in the interval. By default, as in the search.
    time : column name, optional
        The interval then allows for good and bad periods. By default, as in the search.
    training : (X, y) or (X, y, sample_weight), optional
        The rows that the search was fitted on. They help to find test rows of the same customers
        when no ``id`` or ``groups`` was given.
    history : (X_past, y_past), optional
        For a policy with ``entities``: the rows before these. Given a search, they are its training
        rows by default. Each test row also sees the earlier ones, and their outcomes after ``gap``.
    tables : dict, optional
        For a policy with ``related``: the rows of its tables, up to the last of these rows. Given a
        search, they are by default those that it was fitted on.
    propensity : column name or dict, optional
        For an experiment or hidden outcomes, as in the search. Give it if these rows were assigned
        in another way, or ``{}`` to have it estimated.
    as_of : date or number, optional
        The day on which these outcomes were exported. Rows that were then younger than the search's
        ``gap`` are left out. By default it is the search's, or else today.
    censored : column name, formula or False, optional
        What marks the rows that sold out, or False if none did. By default, as in the search.
    protected : list of column names, or dict, optional
        The columns to measure fairness by. By default, as in the search. ``[]`` measures none.
    favorable : action or list of actions, optional
        What a person would want, which the impact ratio counts. By default, it is assumed to be
        the first action. In an experiment, it is any but the first.
    alternatives : Alternatives, optional
        What ``find_alternatives`` returned, to be shown. The model must be one of them.
    card : dict, optional
        Your own words for the model card: ``purpose``, ``owner``, ``limits_of_use`` and ``data``.
    outcome_names : dict, optional
        A noun for any of the labels, such as ``{1: "default"}``, for the report to use.
    yearly_volume : float, optional
        How many rows the policy decides in a year. The headline then gives the gain a year too.
    what_if : bool, default True
        Whether the page lets its reader move each cost and each capacity. That reprices the policy
        six times for each, when the page or the ``summary`` is first asked for.
    out_of_fold : DataFrame, optional
        For those repricings, the ``out_of_fold_`` of the search that made a policy. Without it, a
        policy with constraints or a tuned threshold gets no such controls.
    sample_size, n_jobs, scheduler : optional
        For a Dask DataFrame. Of more than twice ``sample_size`` rows, that many are held in memory
        for the charts, and the money is added up over every row, on these cores or this cluster.

    Returns
    -------
    Report

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from bottomline import BayesSearchCV, CostBenefitMatrix
    >>> X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    >>> costs = CostBenefitMatrix(false_positive=-1, false_negative=-5)
    >>> search = BayesSearchCV(scoring=costs, n_iter=1, positive=0, random_state=0, verbose=False)
    >>> report = evaluate(search.fit(X[::2], y[::2]), X[1::2], y[1::2], currency="$")
    >>> report.figures["payoff"] == float(report.ledger["payoff"].sum())
    True
    """
    check_wording(currency, outcome_names)
    if yearly_volume is not None and not (is_real(yearly_volume) and 0 < yearly_volume < math.inf):
        raise InputError(f"`yearly_volume` is {yearly_volume!r}. Give a positive number of rows.")
    if not isinstance(alternatives, Alternatives | None):
        raise InputError("`alternatives` must be what find_alternatives returned.")
    statements = read_statements(card)
    check_sample_size(sample_size)
    table = later = None
    if isinstance(X, Sample):
        X, table = X
    elif given := labelled(X, y, sample_weight, groups, Running(n_jobs, scheduler, verbose=True)):
        rows, later = _held(
            model, given, 2 * sample_size if budget is None else math.inf, random_state
        )
        X, y, sample_weight, own = given.separate(rows)
        table, groups = (
            given._replace(table=later) if later else None,
            groups if np.isscalar(groups) else own,
        )
    options = EvaluationOptions(
        baseline,
        as_names(segments),
        groups,
        time,
        training,
        history,
        propensity,
        protected,
        favorable,
        Deployment(budget, batch_size, explore, per, random_state, part_of),
        as_of,
        censored,
        tables,
        later=later,
    )
    found = summarize(model, X, y, sample_weight, options)
    summary, ledger, policy = (over_every_row(found, table) if table else found)[:3]
    if alternatives is not None:
        summary["alternatives"] = alternatives.figures(policy)
    summary |= {
        "card": statements,
        "currency": currency,
        "outcome_names": names_by_label(outcome_names or {}, summary["policy"]["outcomes"]),
        "yearly": yearly_gain(summary["test"], ledger, yearly_volume),
    }
    varied = WhatIf(found, out_of_fold).figures if what_if else None
    return Report({"format_version": FORMAT_VERSION} | summary, ledger, policy, varied)


def _held(
    model: Any, given: Labelled, size: float, seed: int
) -> tuple[pd.DataFrame, Partitions | None]:
    """Draw the rows to hold. The steps of a pipeline may need all of them, as a budget does."""
    if size == math.inf or not isinstance(policy := getattr(model, "policy_", model), Policy):
        return given.table.whole(WHOLE_FOR_A_BUDGET if size == math.inf else FEWER), None
    problem, target = policy.problem, given.table.target
    is_plain = not (
        problem.assignment or problem.hiding.any() or problem.timing or problem.censoring.censored
    )
    return given.held(
        Importance.of(policy.objective, target, given.weight, is_plain=is_plain), size, seed
    )


def check_wording(currency: Any, outcome_names: Any) -> None:
    """Check the arguments of these names."""
    if currency is not None and not isinstance(currency, str):
        raise InputError(f"`currency` is {currency!r}. Give a symbol or a code, such as 'EUR'.")
    if not isinstance(outcome_names, Mapping | None):
        raise InputError(f"`outcome_names` is {outcome_names!r}. Give a dict: {{1: 'default'}}.")
