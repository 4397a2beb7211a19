"""Numeric outcomes where the truth is known: how near the optimum, and how well calibrated."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from scipy import stats
from scipy.special import expit
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split

from benchmarks.measures import run_measures
from benchmarks.quantities import QUANTITY_TASKS
from benchmarks.tasks import MAX_TRAINING_ROWS
from benchmarks.ways import categories_of
from bottomline import BayesSearchCV, Newsvendor, PayoffTable

TRAINING_ROWS, TEST_ROWS, TRIALS, SEEDS = 20_000, 40_000, 8, (0, 1, 2)
UNDERAGE, OVERAGE = 3, 1
LEVELS = (np.arange(2_000) + 0.5)[:, None] / 2_000

# From a level, the signal and a number that widens the noise, to that quantile of the outcome.
FAMILIES: dict[str, Callable[[Any, Any, Any], Any]] = {
    "Normal": lambda u, m, s: 100 + 20 * m + (8 + 16 * s) * stats.norm.ppf(u),
    "Counts": lambda u, m, s: stats.nbinom.ppf(u, 5, 5 / (5 + np.exp(1.2 + 0.6 * m))),
    "Many zeros": lambda u, m, s: stats.gamma.ppf(
        (1 - (1 - u) / expit(m + s - 0.5)).clip(0), 2, scale=np.exp(3 + s)
    ),
    "Negative values": lambda u, m, s: 2 * m + (1 + s) * stats.t.ppf(u, 4),
    "Heavy tail": lambda u, m, s: np.exp(0.5 * m + (0.8 + 0.6 * s) * stats.norm.ppf(u)),
}


def _rows(size: int, rng: np.random.Generator) -> tuple[pd.DataFrame, Any, Any]:
    """Return five features, of which one is noise, and the signal and the width that they give."""
    X = pd.DataFrame(rng.uniform(size=(size, 4)), columns=[*"abcd"])
    kind = rng.integers(4, size=size)
    signal = 2 * X["a"] + 0.5 * np.sin(5 * X["b"]) + X["a"] * (kind == 0) + 0.3 * kind - 1.6
    return X.assign(kind=np.array([*"wxyz"])[kind]), signal.to_numpy(), X["c"].to_numpy()


def _one_simulation(quantile: Callable[[Any, Any, Any], Any], seed: int) -> dict[str, float]:
    rng, costs = np.random.default_rng(seed), Newsvendor(UNDERAGE, OVERAGE, low=-1e6)
    (X, *of_training), (new, *of_test) = (_rows(size, rng) for size in (TRAINING_ROWS, TEST_ROWS))
    y = quantile(rng.uniform(size=len(X)), *of_training)
    outcomes = quantile(rng.uniform(size=len(new)), *of_test)
    search = BayesSearchCV(scoring=costs, n_iter=TRIALS, random_state=seed, verbose=False)
    policy = search.fit(X, y).policy_
    lines = policy.decide(new)
    best = quantile(UNDERAGE / (UNDERAGE + OVERAGE), *of_test)
    found = {
        "Cost above the optimum": costs.score(outcomes, lines["decision"])
        / costs.score(outcomes, best)
        - 1
    }
    for coverage in (0.8, 0.95):
        ends = (1 - coverage) / 2, (1 + coverage) / 2
        ours = policy.predict_quantiles(new, ends).T
        true = np.array([quantile(u, *of_test) for u in ends])
        for name, (low, high) in {"": ours, ", true": true}.items():
            is_within = (low <= outcomes) & (outcomes <= high)
            found[f"{coverage:.0%}{name}"] = float(is_within.mean())
    true_mean = quantile(LEVELS, *(one[:1_000] for one in of_test)).mean()
    return found | {
        "Error of the mean": (lines["forecast"][:1_000].mean() - true_mean)
        / np.abs(outcomes).mean()
    }


def simulated(_: Path) -> None:
    """Compare quantities, intervals and means with those of the true distribution."""
    means = {
        name: pd.DataFrame([_one_simulation(quantile, seed) for seed in SEEDS]).mean()
        for name, quantile in FAMILIES.items()
    }
    print(pd.DataFrame(means).T.to_string(float_format="{:.1%}".format))


def claims(data: Path) -> None:
    """Compare the forecasts of a heavy tail with what was claimed, in training and on new rows."""
    rows = pd.read_csv(data / "ausprivauto0405.csv.gz").drop(columns=["ClaimOcc", "ClaimNb"])
    payoffs, y = PayoffTable({"keep": "300 - outcome", "pass on": 150}), rows.pop("ClaimAmount")
    for seed in SEEDS:
        X, new, trained, tested = train_test_split(rows, y, train_size=0.6, random_state=seed)
        search = BayesSearchCV(scoring=payoffs, n_iter=TRIALS, random_state=seed, verbose=False)
        forecast = search.fit(X, trained).policy_.decide(new)["forecast"]
        fifths = pd.DataFrame({"forecast": forecast, "claimed": tested})
        fifths = fifths.groupby(pd.qcut(forecast, 5, labels=False)).mean().round().T
        print(
            f"Seed {seed}: the mean forecast is {forecast.mean():.1f}. The mean claim is "
            f"{trained.mean():.1f} in training, and {tested.mean():.1f} ± {tested.sem():.1f} in "
            f"the test rows. By fifth of the forecast:\n{fifths.to_string(header=False)}"
        )


def regression(data: Path) -> None:
    """Compare the R² of a ten-second search with that of default LightGBM."""
    for name, make in QUANTITY_TASKS.items():
        train, test = make(data).split(0, MAX_TRAINING_ROWS)
        search = BayesSearchCV(scoring="r2", timeout=10, random_state=0, verbose=False)
        ours = search.fit(train.features, train.outcomes).score(test.features, test.outcomes)
        prepare = categories_of(train.features)
        peer = LGBMRegressor(n_jobs=1, verbosity=-1).fit(prepare(train.features), train.outcomes)
        theirs = r2_score(test.outcomes, peer.predict(prepare(test.features)))
        print(f"{name}: {ours:.3f}, against {theirs:.3f}")


if __name__ == "__main__":
    run_measures(__doc__, simulated, claims, regression)
