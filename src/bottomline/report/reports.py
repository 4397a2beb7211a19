"""``evaluate``: the evaluation and its report as one call."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from bottomline.data.cases import Cases
from bottomline.data.files import replacing
from bottomline.data.frames import Name, as_names, digest_of
from bottomline.data.ordering import Order
from bottomline.decisions.policy import Policy
from bottomline.decisions.statuses import DECIDED, filter_statuses
from bottomline.errors import InputError, listing
from bottomline.evaluation.description import describe_policy
from bottomline.evaluation.evaluating import evaluate_cases, roles_for
from bottomline.evaluation.today import baseline_columns
from bottomline.report import findings, wording
from bottomline.report.page import render_page
from bottomline.search.account import account_of
from bottomline.search.bayes_search import BayesSearchCV
from bottomline.search.recording import plain
from bottomline.versions import versions


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """What a policy earned on some rows. A notebook shows it as a page, and ``print`` in words.

    Attributes
    ----------
    summary : dict
        Every figure of the page, as a run writes them to ``summary.json``.
    ledger : DataFrame
        A line for each row. Its ``payoff`` adds up to the summary's.
    """

    summary: dict[str, Any]
    ledger: pd.DataFrame

    @property
    def figures(self) -> dict[str, Any]:
        """The summary's ``test``: ``payoff``, ``gain``, ``gain_interval`` and the rest."""
        return self.summary["test"]

    @property
    def html(self) -> str:
        """The page."""
        return render_page(self.summary)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page to a file, which opens offline."""
        if Path(path).is_dir():
            raise InputError(f"{path} is a folder. Name a file, such as report.html.")
        with replacing(Path(path)) as draft:
            draft.write_text(self.html, encoding="utf-8")

    def __repr__(self) -> str:
        lines = wording.headline(self.summary) + wording.limit_sentences(self.summary)
        return "\n".join(lines + findings.cautions(self.summary))

    def _repr_html_(self) -> str:
        # In a frame, the page's style and the notebook's leave each other alone.
        style = "width: 100%; height: 46rem; border: 1px solid #dde2e8"
        return (
            f'<iframe title="Report" sandbox style="{style}" srcdoc="{escape(self.html)}"></iframe>'
        )


def evaluate(
    model: BayesSearchCV | Policy,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    baseline: Any = None,
    currency: str | None = None,
    segments: Collection[Name] | Name | None = None,
    groups: Any = None,
    time: Name | None = None,
    training: tuple[Any, ...] | None = None,
) -> Report:
    """Work out what a policy earns on rows whose outcomes are known, and report on it.

    Parameters
    ----------
    model : BayesSearchCV or Policy
        Given a fitted search, the report also tells of its trials and its training rows.
    X, y, sample_weight
        Rows that the search never saw: no gain is claimed on any that it did. ``X`` includes the
        columns in ``known_after``.
    baseline : str or dict, optional
        Today's rule: the name of a column of decisions, a formula that holds where a row is
        flagged, or ``{action: formula}``.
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
    if currency is not None and not isinstance(currency, str):
        raise InputError(f"`currency` is {currency!r}. Give a symbol or a code, such as 'EUR'.")
    policy, trained_on, made = _origins(model)
    by, group = as_names(segments), as_names(groups) if np.isscalar(groups) else ()
    named = [*by, *group, *as_names(time), *baseline_columns(baseline)]
    cases = policy.cases(X, y, sample_weight, also=named)
    roles = roles_for(policy, cases.frame, groups, time)
    cases = replace(
        cases, order=roles.order(cases.frame, cases.outcomes, None if group else groups)
    )
    cases, filtered_out = _within_filter(policy, cases)
    policy.objective.check_rows(cases)
    if training is not None:
        trained_on = policy.cases(*training)
        if policy.roles.group in trained_on.frame:
            trained_on = replace(
                trained_on, order=Order.of(None, trained_on.frame[policy.roles.group], None)
            )
    ledger, figures = evaluate_cases(policy, cases, trained_on, roles.time, baseline, by)
    data = {"target": plain(getattr(y, "name", None)), "positive": policy.labels.positive}
    data |= {"source": None, "test_source": None, "filtered_out": filtered_out}
    data |= {"time": roles.time, "time_inferred": roles.time_inferred, "group": roles.group}
    data |= {"test_sha256": digest_of(cases.frame, cases.outcomes, cases.weights)}
    summary = {"data": data, "currency": currency, "test": figures, **describe_policy(policy)}
    made_with = {"search": policy.record.get("versions"), "evaluation": dict(versions())}
    return Report(
        summary | made | {"seed": policy.record.get("seed"), "versions": made_with}, ledger
    )


def _within_filter(policy: Policy, cases: Cases) -> tuple[Cases, dict[str, Any] | None]:
    """Leave out the rows that the policy does not decide, and count them."""
    kept = (filter_statuses(cases.frame, policy.schema.filter) == DECIDED).to_numpy()
    if kept.all():
        return cases, None
    if not kept.any():
        raise InputError(f"No row meets the policy's filter, {listing(policy.schema.filter)}.")
    counts = np.bincount(cases.outcomes[~kept], minlength=len(policy.labels.classes)).tolist()
    outcomes = dict(zip(map(str, policy.labels.outcomes), counts, strict=True))
    return cases.take(np.flatnonzero(kept)), {"rows": sum(counts), "outcomes": outcomes}


def _origins(model: Any) -> tuple[Policy, Cases | None, dict[str, Any]]:
    """Return the policy, its training rows, and what is known of the search that made it."""
    if isinstance(model, Policy):
        run = model.record.get("run", {})
        return model, None, {key: run.get(key) for key in ("search", "configuration")}
    if not isinstance(model, BayesSearchCV):
        raise InputError(
            f"A {type(model).__name__} cannot be evaluated. Pass a BayesSearchCV or its policy."
        )
    check_is_fitted(model)
    arguments = model.get_params(deep=False)
    if not isinstance(model.cv, int) and not hasattr(model.cv, "split"):
        arguments["cv"] = f"{model.n_splits_} given splits"
    given = {name: value for name, value in arguments.items() if name not in ("trials", "verbose")}
    made = {"search": account_of(model.cv_results_, model.estimator), "configuration": plain(given)}
    return model.policy_, model.training_rows_, made
