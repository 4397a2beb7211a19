"""What a search tried and what came of it, as a report tells it."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bottomline.data.frames import finite
from bottomline.search.recording import plain
from bottomline.search.spaces import MODEL
from bottomline.search.trials import FIRST_FOLD, State

# A setting is judged only on so many trials of its learner, and so many in each of its bands.
FEWEST_TRIALS, FEWEST_A_BAND, MOST_BANDS = 8, 4, 3
SIGNIFICANCE = 0.05
MOST_ERRORS = 5


def account_of(trials: pd.DataFrame, estimator: Any) -> dict[str, Any]:
    """Sum up the ``cv_results_`` of a search of this estimator, or of built-in learners."""
    learner = trials[f"param_{MODEL}"] if estimator is None else type(estimator).__name__
    trials = trials.assign(learner=learner)
    in_order, best = trials.sort_values("trial"), trials.iloc[0]
    failed = trials.loc[trials["state"] == State.FAILED, ["learner", "error"]].value_counts()
    return {
        **_counts(trials),
        "blended": int((trials["weight"] > 0).sum()),
        "best_learner": best["learner"],
        "best_params": plain(best["params"]),
        "optimistic_score": finite(best["score"]),
        "repriced": False,
        "learners": [
            {"name": name, **_counts(own), "share": float(own["weight"].sum())}
            | {"best_score": finite(own["score"].iloc[0]), "settings": _settings(own)}
            for name, own in trials.groupby("learner", sort=False)
        ],
        "errors": [
            {"learner": name, "error": error, "trials": int(count)}
            for (name, error), count in failed.head(MOST_ERRORS).items()
        ],
        "progress": [
            {"trial": one.trial, "learner": one.learner, "seconds": seconds, "score": one.score}
            for one, seconds in zip(in_order.itertuples(), in_order["time"].cumsum(), strict=True)
            if np.isfinite(one.loss)
        ],
    }


def _counts(trials: pd.DataFrame) -> dict[str, Any]:
    ended = {state.value: int((trials["state"] == state).sum()) for state in State}
    return {"trials": len(trials), **ended, "seconds": float(trials["time"].sum())}


def _settings(trials: pd.DataFrame) -> list[dict[str, Any]]:
    """Say how much of the order of a learner's trials each setting explains, the most first.

    That is their order on the first fold, which is all that a dropped trial may have run.
    """
    judged = trials.reindex(columns=[FIRST_FOLD, "params"]).dropna()
    judged = judged[~judged["params"].map(repr).duplicated()]
    ranks = judged[FIRST_FOLD].rank().reset_index(drop=True)
    table = pd.DataFrame(judged["params"].tolist(), dtype=object)
    found = [_explained(table[name].dropna().map(plain), ranks) for name in table]
    return sorted(filter(None, found), key=lambda one: -one["explains"])


def _explained(values: pd.Series, ranks: pd.Series) -> dict[str, Any] | None:
    """Compare a setting's bands by Kruskal and Wallis's test, less what chance would explain."""
    ranks, count = ranks[values.index], min(len(values) // FEWEST_A_BAND, MOST_BANDS)
    if len(values) < FEWEST_TRIALS or ranks.nunique() < 2:
        return None
    ordered = all(isinstance(one, Real) for one in values) and values.nunique() > count
    bands = pd.qcut(values.astype(float), count, duplicates="drop") if ordered else values.map(repr)
    by_band = [own for _, own in ranks.groupby(bands, observed=True)]
    if not 1 < len(by_band) <= len(values) // 2:
        return None
    test, best = stats.kruskal(*by_band), values[min(by_band, key=np.mean).index]
    beyond_chance = (test.statistic - len(by_band) + 1) / (len(values) - len(by_band))
    return {
        "name": str(values.name),
        "explains": max(float(beyond_chance), 0.0),
        "is_clear": bool(test.pvalue < SIGNIFICANCE),
        "best": [*dict.fromkeys([min(best), max(best)])] if ordered else best.tolist()[:1],
    }
