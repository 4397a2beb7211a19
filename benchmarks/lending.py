"""Measure what monotone constraints cost, and how quick, exact and stable the reasons are."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.metrics import log_loss

from benchmarks.measures import run_measures
from benchmarks.speed import default_policy, median_seconds
from benchmarks.tasks import COSTS, FLAT_TASKS, Task
from benchmarks.ways import TIME_LIMIT, categories_of
from bottomline import BayesSearchCV, Policy
from bottomline.policy.policy import decider_of, reader_of

# FICO's data dictionary gives these directions for the probability of a bad account.
FALLS = """ExternalRiskEstimate MSinceOldestTradeOpen MSinceMostRecentTradeOpen AverageMInFile
NumSatisfactoryTrades PercentTradesNeverDelq MSinceMostRecentDelq MSinceMostRecentInqexcl7days
MaxDelq_PublicRecLast12M MaxDelqEver"""
RISES = """NumTrades60Ever_DerogPubRec NumTrades90Ever_DerogPubRec NumTradesOpeninLast12M
NumInqLast6M NumInqLast6Mexcl7days NetFractionRevolvingBurden NetFractionInstallBurden
NumBank_NatlTradesWHighUtilization"""
SPECIAL_CODES = [-7, -8, -9]
ROWS, ROWS_COMPARED, MANY_COALITIONS = 10_000, 100, 8_192


def monotone(folder: Path) -> None:
    """Compare the test log loss on `heloc` with and without constraints on 18 of its columns."""
    directions: Any = dict.fromkeys(FALLS.split(), -1) | dict.fromkeys(RISES.split(), 1)
    task = FLAT_TASKS["heloc"](folder)
    as_missing = task.features.mask(task.features.isin(SPECIAL_CODES))
    ways = {"free": (task.features, None), "constrained": (task.features, directions)}
    ways["constrained, with the special codes missing"] = as_missing, directions
    losses = pd.DataFrame(index=[*ways])
    for seed in range(3):
        for name, (features, constraints) in ways.items():
            train, test = task._replace(features=features).split(seed)
            search = BayesSearchCV(timeout=TIME_LIMIT, monotone=constraints, random_state=seed)
            search.set_params(verbose=False).fit(train.features, train.outcomes)
            losses.loc[name, seed] = log_loss(test.outcomes, search.predict_proba(test.features))
    means = losses.mean(axis=1)
    print(losses.assign(mean=means, above_free=means / means["free"] - 1).round(4).to_string())


def reasons(folder: Path) -> None:
    """Explain the default policies of two seeds, which were trained on the same rows."""
    for name in ("heloc", "adult", "hmeq", "gmsc"):
        train, test = FLAT_TASKS[name](folder).split(0)
        first, second = (default_policy(train, seed) for seed in (0, 1))
        rows = test.features.join(test.costs)
        found = _speed(first, train, rows) | _stability(first, second, rows) | _error(first, rows)
        print(
            name,
            first.blend,
            {key: round(float(value), 3) for key, value in found.items()},
            flush=True,
        )


def _speed(policy: Policy, train: Task, rows: pd.DataFrame) -> dict[str, float]:
    prepare, batch = categories_of(train.features), rows.sample(ROWS, replace=True, random_state=0)
    model = LGBMClassifier(n_jobs=1, verbosity=-1).fit(prepare(train.features), train.outcomes)
    ours, theirs = median_seconds(
        1,
        lambda: policy.decide(batch, reasons=4),
        lambda: model.predict(prepare(batch.drop(columns=COSTS)), pred_contrib=True),
    )
    return {"seconds": ours, "times LightGBM's SHAP": ours / theirs}


def _stability(first: Policy, second: Policy, rows: pd.DataFrame) -> dict[str, float]:
    both = rows[(first.predict(rows) == 1) & (second.predict(rows) == 1)][:1_000]
    ours, theirs = (one.decide(both, reasons=4).filter(like="reason") for one in (first, second))
    among = theirs.eq(ours["reason_1"], axis=0).fillna(False)
    return {"same first": among["reason_1"].mean(), "among four": among.any(axis=1).mean()}


def _error(policy: Policy, rows: pd.DataFrame) -> dict[str, float]:
    """Compare flagged rows' contributions with those from many more coalitions."""
    reader, flagged = reader_of(policy), rows[policy.predict(rows) == 1][:ROWS_COMPARED]
    frame, chosen = reader.parse(flagged, reader.columns()), np.ones(len(flagged), dtype=np.intp)
    usual: Any = decider_of(policy).explainer
    ours, exact = (
        one.explain(frame, chosen, 0 * chosen).contributions
        for one in (usual, replace(usual, coalitions=MANY_COALITIONS))
    )
    return {
        "error": np.abs(ours - exact).sum() / np.abs(exact).sum(),
        "same first as exact": np.mean(ours.argmax(axis=1) == exact.argmax(axis=1)),
    }


if __name__ == "__main__":
    run_measures(__doc__, monotone, reasons)
