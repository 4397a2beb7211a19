"""Every pair of features works, with its money checked against the truth, or is refused early.

By default the pairs that work are packed into a few cases. With EVERY_PAIR set, each runs alone.
"""

import os
from itertools import combinations

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.special import expit

from bottomline import (
    BayesSearchCV,
    InputError,
    Newsvendor,
    PayoffTable,
    Related,
    Rule,
    evaluate,
    fit_policy,
    load_policy,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:No proven gain")]

SHARED = "time entities related text weights groups protected limits rules budget sampled score"
FEATURES = {
    "classes": f"{SHARED} monotone estimator known_after hidden duration explore".split(),
    "a quantity": f"{SHARED} monotone estimator censored".split(),
    "actions on a number": f"{SHARED} monotone estimator censored hidden explore".split(),
    "an experiment": f"{SHARED} explore".split(),
}
# A score takes the place of a search, so it has none of these arguments.
EXCLUSIVE = [{"score", one} for one in ("related", "sampled", "estimator")]
REFUSED = [
    ("a quantity", "known_after", "only the outcome itself can be unknown"),
    ("a quantity", "duration", "`duration`"),
    ("actions on a number", "known_after", "only the outcome itself can be unknown"),
    ("classes", "censored", "`censored`"),
    ("an experiment", "monotone", "differences between outcomes"),
    ("an experiment", "estimator", "`estimator`"),
    ("an experiment", "known_after", "a payoff cannot read"),
    ("an experiment", "hidden", "`hides_outcome`"),
    ("an experiment", "duration", "`duration`"),
    ("an experiment", "censored", "`censored`"),
]


def cases():
    for task, features in FEATURES.items():
        pairs = [{*one} for one in combinations(features, 2) if {*one} not in EXCLUSIVE]
        while pairs:
            chosen = pairs.pop(0)
            for one in () if os.environ.get("EVERY_PAIR") else pairs:
                if len(chosen | one) <= 12 and not any(k <= chosen | one for k in EXCLUSIVE):
                    chosen = chosen | one
            pairs = [one for one in pairs if not one <= chosen]
            yield pytest.param(task, chosen, id=f"{task}: {' '.join(sorted(chosen))}")


def world(task, size):
    """Return rows, their true outcomes, and what each action really earns on each."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=size), "z": rng.normal(size=size)})
    X["day"] = pd.date_range("2024", "2025-06", periods=size).round("s")
    X["customer"] = [f"c{one}" for one in rng.integers(0, size // 12, size)]
    X["note"] = [f"the client was {'keen' if one > 0 else 'bored'} on the call" for one in X["z"]]
    X["note"] += " number " + rng.integers(0, 10**6, size).astype(str).astype(object)
    X["value"], X["weight"] = rng.uniform(5, 15, size).round(2), rng.integers(1, 4, size)
    X["sex"], X["team"] = rng.choice(["f", "m"], size), rng.choice(["north", "south"], size)
    value, signal = X["value"].to_numpy(), (X["x"] + 0.5 * X["z"]).to_numpy()
    if task == "an experiment":
        X["arm"] = rng.choice(["skip", "act"], size)
        skipped, acted = np.full(size, 0.2), 0.2 + 0.7 * (signal < 0)
        y = 1 * (rng.random(size) < np.where(X["arm"] == "act", acted, skipped))
        return X, y, lambda acts: value * np.where(acts, acted, skipped) - 3 * acts
    if task == "classes":
        y = 1 * (rng.random(size) < expit(2 * signal - 1))
        return X, y, lambda acts: acts * np.where(y, -value, 4)
    y = rng.poisson(np.exp(2 + 0.4 * signal))
    if task == "a quantity":
        return X, y, lambda order: -value * (y - order).clip(0) - 3 * (order - y).clip(0)
    return X, y, lambda acts: acts * (value - y)


def objective_for(task, features):
    value = "loss" if "known_after" in features else "value"
    if task == "a quantity":
        return Newsvendor(value, 3)
    table = {
        "classes": {"skip": {0: 0, 1: 0}, "act": {0: 4, 1: f"-{value}"}},
        "actions on a number": {"skip": 0, "act": f"{value} - outcome"},
        "an experiment": {"skip": {0: 0, 1: value}, "act": {0: -3, 1: f"{value} - 3"}},
    }[task]
    return PayoffTable(table, hides_outcome=["skip"] if "hidden" in features else [])


def as_seen(X, y, features):
    """Return the rows and the outcomes as the features would have recorded them, and the roles."""
    rng, y, roles = np.random.default_rng(1), pd.Series(y, name="y", dtype=float), {}
    if "known_after" in features:
        X["loss"], roles["known_after"] = X["value"] * (y > 0), ["loss"]
    if "censored" in features:
        X["stock"] = np.ceil(np.exp(2.3 + 0.3 * X["x"] + 0.3 * rng.normal(size=len(X))))
        y, roles["censored"] = y.clip(upper=X["stock"]), "y >= stock"
    if "duration" in features:
        ends, ages = np.where(y, rng.integers(1, 12, len(X)), 12), rng.integers(1, 40, len(X))
        X["months"], y = np.minimum(ends, ages), y.where(ends <= ages)
        roles |= {"duration": "months", "horizon": 12}
    if "hidden" in features:
        X["chance"], roles["propensity"] = np.where(X["x"] < 0.5, 1, 0.5), "chance"
        is_seen = rng.random(len(X)) < X["chance"]
        y = y.where(is_seen)
        for name in {"months", "loss"}.intersection(X):
            X[name] = X[name].where(is_seen)
    return X, y.rename("y"), roles


def fitted(task, features, X, y, roles, train):
    """Return a policy, what it needs to decide, and the search if there was one."""
    is_quantity, given, tables = task == "a quantity", {}, None
    options = roles | {"scoring": objective_for(task, features)}
    options |= {"treatment": "arm"} if "arm" in X else {}
    if features & {"time", "entities", "related"}:
        options |= {"time": "day", "gap": "1D"}
    rule = Rule("small", "value < 6", **{"action": 0} if is_quantity else {"forbid": "act"})
    options |= {
        name: one
        for name, one in {
            "entities": ["customer"],
            "related": {"visits": Related("customer", "at")},
            "protected": ["sex"],
            "limits": {"max_mean_quantity": 9} if is_quantity else {"max_share": {"act": 0.4}},
            "rules": [rule],
            "monotone": {"x": 1},
        }.items()
        if name in features
    }
    unused = {"weight", "team", "day", "customer", "note", "stock"}.intersection(X)
    unused -= {"note"} if "text" in features else set()
    unused -= {options.get("time"), *["customer"] * bool(features & {"entities", "related"})}
    if "related" in features:
        tables = {"visits": X[["customer", "z"]].assign(at=X["day"] - pd.Timedelta("1h"))}
        given["tables"], unused = tables, unused | {"z"}
    given |= {"history": (X, y)} if "entities" in features else {}
    options["ignore"], rows = sorted(unused), X[train].assign(y=y)
    weights, groups = ("weights" in features and "weight"), ("groups" in features and "customer")
    beside = [rows[one] if one else None for one in (weights, groups)]
    if "score" in features:
        return fit_policy("x", X[train], y[train], beside[0], groups=beside[1], **options), given
    search = BayesSearchCV(n_iter=1, cv=2, n_jobs=1, random_state=0, verbose=False, **options)
    if "estimator" in features:
        kind = LGBMClassifier if task in ("classes", "an experiment") else LGBMRegressor
        search.set_params(estimator=kind(n_estimators=30, verbosity=-1, n_jobs=1))
        search.set_params(param_distributions={"num_leaves": 4})
    else:
        search.set_params(models=["lightgbm"])
    if "sampled" in features:
        search.set_params(sample_size=1_000)
        search.fit(dd.from_pandas(rows, 3), "y", weights or None, groups or None, tables=tables)
    else:
        search.fit(X[train], y[train], *beside, tables=tables)
    return search.policy_, given


@pytest.mark.parametrize(("task", "features"), [*cases()])
def test_features_work_together(task, features, tmp_path):
    half = 4_200 if "sampled" in features else 1_500
    X, y, earned = world(task, 2 * half)
    train, test = slice(half), slice(half, None)
    if "groups" in features and not features & {"entities", "related"}:
        X.loc[half:, "customer"] += " anew"  # Otherwise no test row would be new.
    X, y, roles = as_seen(X, y, features)
    policy, given = fitted(task, features, X, y, roles, train)
    policy.save(tmp_path)
    policy, is_quantity = load_policy(tmp_path, trust=True), task == "a quantity"

    most = (4 if is_quantity else 0.15) * half
    asked = {"budget": most if is_quantity else {"act": round(most)}, "per": ["team"]}
    asked = asked if "budget" in features else {}
    lines = policy.decide(X[test], reasons=1, **asked, **given)
    amounts = (lines["decision"] if is_quantity else lines["decision"] == "act").to_numpy()
    assert amounts.any()
    assert not asked or pd.Series(amounts).groupby(X["team"][test].to_numpy()).sum().max() <= most
    assert "rules" not in features or not amounts[X["value"][test] < 6].any()
    if not asked:
        row = policy.decide_one(X.iloc[-1].to_dict(), **given)
        assert row["decision"] == pytest.approx(lines["decision"].iloc[-1])
    if "explore" in features:
        explored = policy.decide(X[test], explore=0.1, **asked, **given)
        assert explored["explored"].any()
        assert not asked or (explored["decision"] == "act").groupby(X["team"]).sum().max() <= most

    weights = X["weight"][test] if "weights" in features else pd.Series(1, X.index[test])
    rows = X[test], y[test], weights
    if "sampled" in features:
        parts = dd.from_pandas(X[test].assign(y=y, weight=weights), 3)
        rows, asked = (parts, "y", "weight"), asked | {"sample_size": 1_000}
    report = evaluate(policy, *rows, **asked, **given)
    if "budget" in features:  # There, a row uses as much of it as the rows that it stands for.
        decided = report.ledger["decision"]
        amounts = (decided if is_quantity else decided == "act").to_numpy()
        assert (amounts * weights).groupby(X["team"]).sum().max() <= most
    true = earned(np.append(np.zeros(half, amounts.dtype), amounts))[test] * weights
    is_estimate = task == "an experiment" or features & {"hidden", "duration", "censored"}
    expected = pytest.approx(true.sum(), rel=0.15 if is_estimate else 1e-9)
    assert report.figures["payoff"] == expected


@pytest.mark.parametrize(("task", "feature", "message"), REFUSED)
def test_the_rest_is_refused_before_any_trial(task, feature, message, monkeypatch):
    monkeypatch.delattr("bottomline.search.training.Trainer.fit_fold")
    with pytest.raises(InputError, match=message):
        fitted(task, {feature}, *as_seen(*world(task, 600)[:2], {feature}), slice(None))
