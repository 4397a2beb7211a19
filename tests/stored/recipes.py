"""The searches behind the stored policies and journals, which need only the public API.

To store a release's formats, run this file under that release, with the formats' numbers:
`python recipes.py <policy> <journal>`.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from hyperopt import hp
from sklearn.linear_model import LogisticRegression

from bottomline import BayesSearchCV, BinaryClassificationObjective, CostBenefitMatrix, FraudCost

MONEY = CostBenefitMatrix(false_positive=-5, false_negative="-amount")
FEW = {"n_estimators": hp.quniform("n", 2, 4, 1), "max_depth": 2}
LEARNERS = ["xgboost", "extra_trees", "lightgbm", "catboost"]


class ReviewCost(BinaryClassificationObjective):
    greater_is_better = False

    def objective_function(self, y_true, y_predicted, X):
        return X["amount"][y_true & ~y_predicted].sum() + 5 * y_predicted.sum()

    def decision_function(self, ypred_proba, threshold, X):
        return ypred_proba * X["amount"] > threshold


class Cautious(FraudCost):
    pass


def table(start=0):
    """Return 240 rows that depend on no random generator."""
    row = np.arange(start, start + 240)
    X = pd.DataFrame({"risk": row * 37 % 101, "shop": ["Fuel", "games", "Café"] * 80})
    X["member"] = np.where(row * 7 % 5 < 2, "yes", "no")
    X["amount"] = 5.0 + row % 41
    return X, (X["risk"] + row * 13 % 50 + 20 * (X["member"] == "yes") > 110).astype(int)


def fit(name, journal=None):
    linear = {"estimator": LogisticRegression(max_iter=1000), "scoring": MONEY, "n_iter": 2}
    options = {
        "limits": {"scoring": MONEY, "limits": {"max_share": 0.3, "min_recall": 0.2}},
        "own_objective": {"scoring": ReviewCost(), "n_iter": 1},
        "own_subclass": {"scoring": Cautious(0, 0.2), "n_iter": 1},
        "own_estimator": linear | {"param_distributions": {"C": hp.loguniform("C", -2, 0)}},
    }[name]
    row = np.arange(240)
    usual = {"param_distributions": dict.fromkeys(LEARNERS, FEW), "n_iter": 4, "max_models": 8}
    usual |= {"cv": [(row[:120], row[120:]), (row[120:], row[:120])], "random_state": 0}
    return BayesSearchCV(**usual | options, journal=journal, verbose=False).fit(*table())


def table_with_features():
    """Return 480 rows with free text, and with cards that recur."""
    X, y = (pd.concat(parts, ignore_index=True) for parts in zip(table(), table(240), strict=True))
    row, words = np.arange(480), np.array(["late", "fine", "torn", "soft", "large", "plain", "red"])
    X["at"], X["card"] = pd.date_range("2025-01-01", periods=480, freq="2h"), row * row % 127
    chosen = np.array([row % 7, row // 7 % 7, row // 49 % 7, X["risk"] // 15]).T
    X["note"] = [" ".join(["it was", *words[places]]) for places in chosen]
    return X, y


def store_features(folder):
    """Store a policy of format 3 or later, which reads text and a history."""
    X, y = table_with_features()
    search = BayesSearchCV(scoring=MONEY, n_iter=1, cv=2, random_state=0, models=["lightgbm"])
    search.set_params(time="at", entities=["card"], gap=1, ignore=["risk"], verbose=False)
    policy = search.fit(X[:440], y[:440]).policy_
    policy.save(folder / "features")
    policy.decide(X[440:], history=(X, y)).to_csv(folder / "features_decided.csv", index=False)
    policy.prepare(X[440:], history=(X, y)).to_csv(folder / "features_prepared.csv", index=False)


def table_with_claims():
    """Return 960 rows whose claims, which are known afterwards, rise with the risk."""
    X, y = (
        pd.concat(one, ignore_index=True)
        for one in zip(*map(table, range(0, 960, 240)), strict=True)
    )
    return X.assign(claim=y * (1 + X["risk"] // 20) ** 3 * (1 + X.index % 7)), y


def store_estimates(folder):
    """Store a policy whose estimates of a payoff have trees."""
    X, y = table_with_claims()
    costs = CostBenefitMatrix(false_positive=-300, false_negative="-claim")
    search = BayesSearchCV(scoring=costs, n_iter=1, cv=2, random_state=0, models=["lightgbm"])
    policy = search.set_params(known_after=["claim"], verbose=False).fit(X, y).policy_
    policy.save(folder / "estimates")
    policy.decide(X[:60]).to_csv(folder / "estimates_decided.csv", index=False)


def table_with_demand():
    """Return 960 rows whose demand is often zero, and is less certain for members."""
    X, _ = table_with_claims()
    row, X = X.index.to_numpy(), X.drop(columns="claim")
    demand = X["risk"] // 4 + (row * 29 % 23 - 11) * np.where(X["member"] == "yes", 2, 0.3) // 1
    return X, demand.clip(lower=0)


def store_quantities(folder):
    """Store a policy of format 4 or later, which decides a quantity within a limit."""
    from bottomline import Newsvendor

    X, y = table_with_demand()
    costs, limits = Newsvendor(3, 1, spend="amount * quantity"), {"max_mean_spend": 300}
    search = BayesSearchCV(None, FEW, costs, n_iter=3, cv=2, random_state=0, limits=limits)
    policy = search.set_params(verbose=False).fit(X, y).policy_
    policy.save(folder / "quantities")
    policy.decide(X[:60]).to_csv(folder / "quantities_decided.csv", index=False)


def table_with_offers():
    """Return 960 rows with three offers, of which no row of low risk got a call."""
    X, _ = table_with_demand()
    row = X.index.to_numpy()
    offer = np.array(["none", "coupon", "call"])[row // 7 % np.where(X["risk"] < 30, 2, 3)]
    lift = (offer == "coupon") * (X["member"] == "yes") + (offer == "call") * X["risk"] / 50
    return X.assign(offer=offer), X["amount"] + 20 * lift + row * 29 % 23


def store_experiment(folder):
    """Store a policy of format 4 or later with each kind of effect model, and a limit on spend."""
    from bottomline import PayoffTable

    X, y = table_with_offers()
    table = {"none": "outcome", "coupon": "outcome - 5", "call": "min(outcome, 70) - 9"}
    search = BayesSearchCV(scoring=PayoffTable(table, {"coupon": 5, "call": 9}), treatment="offer")
    search.set_params(n_iter=6, cv=2, max_models=8, limits={"max_mean_spend": 3}, random_state=0)
    few = {
        "lightgbm": {"n_estimators": 6, "max_depth": 2},
        "extra_trees": {"n_estimators": 2, "max_depth": 3},
    }
    search.set_params(models=[*few], param_distributions=few, verbose=False)
    policy = search.fit(X, y).policy_
    policy.save(folder / "experiment")
    policy.decide(X[:60]).to_csv(folder / "experiment_decided.csv", index=False)


def store_lending(folder):
    """Store a policy of format 4 or later with constraints, a protected column and references."""
    X, y = table()
    search = BayesSearchCV(scoring=CostBenefitMatrix(0, 0, -10, "-amount"), positive=y.max())
    search.set_params(param_distributions={"n_estimators": 6, "max_depth": 2}, models=["lightgbm"])
    search.set_params(monotone={"amount": 1}, protected=["member"], cv=2, random_state=0)
    policy = search.set_params(verbose=False).fit(X, y).policy_
    policy.save(folder / "lending")
    policy.explain(X[:40]).to_csv(folder / "lending_explained.csv", index=False)


def table_with_zones():
    """Return 480 rows with times across a change of the clocks, and with ids in either case."""
    X, y = table_with_features()
    X["at"] = pd.date_range("2025-02-25", periods=480, freq="2h", tz="Europe/Berlin")
    X["card"] = [f"{'kK'[row // 7 % 2]}{card}" for row, card in enumerate(X["card"])]
    return X.drop(columns="note"), y | (X["at"].dt.hour > 18)


def store_zones(folder):
    """Store a policy of format 3 or later that reads those."""
    X, y = table_with_zones()
    search = BayesSearchCV(scoring=MONEY, n_iter=1, cv=2, random_state=0, models=["lightgbm"])
    search.set_params(param_distributions={"n_estimators": 8}, verbose=False)
    policy = search.set_params(time="at", entities=["card"], gap=1).fit(X[:440], y[:440]).policy_
    policy.save(folder / "zones")
    policy.decide(X[440:], history=(X, y)).to_csv(folder / "zones_decided.csv", index=False)
    policy.prepare(X[440:], history=(X, y)).to_csv(folder / "zones_prepared.csv", index=False)


def table_with_loans():
    """Return 960 loans, of which the riskiest were all declined, and some others are still open."""
    X, y = table_with_claims()
    row, X = X.index.to_numpy(), X.drop(columns="claim")
    y = 1 * (X["risk"] + row * 13 % 50 > 85)
    ends, ages = np.where(y, 1 + row % 9, 12), row * 11 % 17
    X["months"] = np.where(X["risk"] < 75, np.minimum(ends, ages), np.nan)
    return X, y.where(X["months"] == ends)


def store_unseen(folder):
    """Store a policy of format 6 or later for hidden and open outcomes, and what it reports."""
    from bottomline import PayoffTable, evaluate

    X, y = table_with_loans()
    table = {"approve": {0: "amount", 1: "-amount"}, "decline": {}}
    search = BayesSearchCV(scoring=PayoffTable(table, hides_outcome=["decline"]), n_iter=1, cv=2)
    search.set_params(param_distributions={"n_estimators": 8}, models=["lightgbm"], random_state=0)
    policy = search.set_params(duration="months", horizon=12, verbose=False).fit(X, y).policy_
    policy.save(folder / "unseen")
    policy.decide(X[:60], explore=0.2).to_csv(folder / "unseen_decided.csv", index=False)
    ledger = evaluate(
        policy, X.assign(stated=1.0 * X["months"].notna()), y, propensity="stated"
    ).ledger
    ledger[["seen", "unproven", "payoff"]][:60].to_csv(folder / "unseen_ledger.csv", index=False)


CELL = """
import bottomline as b

class Binary(b.BinaryClassificationObjective):
    greater_is_better = False
    def objective_function(self, y_true, y_predicted, X):
        return X["amount"][y_true & ~y_predicted].sum() + 5 * y_predicted.sum()

class Numeric(b.RegressionObjective):
    greater_is_better = False
    def objective_function(self, y_true, y_predicted, X=None):
        return (3 * (y_true - y_predicted)).clip(y_predicted - y_true).mean()

class Costs(b.CostBenefitMatrix): pass
class Fraud(b.FraudCost): pass
class Leads(b.LeadScoring): pass
class Alerts(b.SensitivityLowAlert): pass
class Table(b.PayoffTable): pass
class Stock(b.Newsvendor): pass
class Quantity(b.QuantityPayoff): pass

OBJECTIVES = [
    Binary(),
    Numeric(),
    Costs(false_positive=-5, false_negative="-amount"),
    Fraud(0, 0.2),
    Leads(3, -1),
    Alerts(0.3),
    Table({"pass": {0: 0, 1: "-amount"}, "review": {0: -5, 1: -5}}),
    Stock(3, 1),
    Quantity("4 * min(quantity, outcome) - quantity"),
]
"""


def store_notebook(folder):
    """Store a policy for a notebook's subclass of each objective, which is pickled by value."""
    from bottomline import fit_policy

    notebook, decided = {"__name__": "__main__"}, {}
    exec(compile(CELL, "<cell>", "exec"), notebook)
    for objective in notebook["OBJECTIVES"]:
        X, y = table_with_demand() if objective.is_numeric else table()
        policy = fit_policy("risk", X[:240], y[:240], scoring=objective)
        policy.save(folder / "notebook" / type(objective).__name__)
        decided[type(objective).__name__] = policy.predict(X[:40])
    pd.DataFrame(decided).to_csv(folder / "notebook_decided.csv", index=False)


NAMES = ["limits", "own_objective", "own_subclass", "own_estimator"]


def store_rules(folder):
    """Store policies of format 7 or later with rules, and what they decide within budgets."""
    from bottomline import Newsvendor, PayoffTable, Rule, fit_policy

    X, y = table()
    offers = PayoffTable({"skip": {0: 0, 1: 0}, "call": {0: -5, 1: "amount"}}, {"call": {1: 4}})
    rules = [
        Rule("dear", "amount > 42", action="call"),
        Rule("no", 'shop == "games"', forbid="call"),
    ]
    policy = fit_policy(
        "risk", X, y, scoring=offers, rules=rules, limits={"max_share": {"call": 0.3}}
    )
    policy.save(folder / "rules")
    lines = policy.decide(X[:60], budget={"spend": 40}, per="member", explore=0.3)
    lines.to_csv(folder / "rules_decided.csv", index=False)
    X, y = table_with_demand()
    orders = Newsvendor(3, 1, step="1 + risk % 3", on_hand="amount / 10")
    policy = fit_policy("risk", X, y, scoring=orders, rules=[Rule("shelf", high="amount")])
    policy.save(folder / "stock")
    policy.decide(X[:60]).to_csv(folder / "stock_decided.csv", index=False)


def related_tables():
    """Return rows with their outcomes, and tables of events and look-ups that explain those."""
    rng, start = np.random.default_rng(0), pd.Timestamp("2025-01-01")
    X = pd.DataFrame({"customer": rng.integers(0, 80, 900), "amount": rng.uniform(5, 50, 900)})
    X["at"] = start + pd.to_timedelta(np.sort(rng.integers(500, 4_000, 900)), "h")
    visits = pd.DataFrame({"who": rng.integers(0, 80, 4_000), "page": rng.integers(0, 9, 4_000)})
    visits["seen"] = start + pd.to_timedelta(np.arange(4_000), "h")
    pages = pd.DataFrame({"page": range(9), "topic": ["help", "news", "shop"] * 3})
    customers = pd.DataFrame({"customer": range(80), "tier": ["a", "b"] * 40})
    helped = visits[visits["page"] % 3 == 0]
    recent = [
        ((helped["who"] == who) & (at - helped["seen"]).dt.days.between(1, 14)).sum()
        for who, _, at in X.values
    ]
    y = (rng.logistic(size=900) + 2 * np.array(recent) + 2 * (X["customer"] % 2) > 4.5) * 1
    return X, y, {"visits": visits, "pages": pages, "customers": customers}


def store_related(folder):
    """Store a policy of format 8 or later that reads related tables, and what it decides."""
    from bottomline import Related

    X, y, tables = related_tables()
    related = {
        "visits": Related({"customer": "who"}, "seen", "1D"),
        "pages": Related("page", parent="visits", confirmed={"topic": ["change"]}),
        "customers": Related("customer"),
    }
    space = {"n_estimators": 12, "num_leaves": 4, "learning_rate": 0.3}
    search = BayesSearchCV(None, space, MONEY, 1, cv=2, random_state=0, models=["lightgbm"])
    search.set_params(time="at", related=related, verbose=False).fit(X, y, tables=tables)
    search.policy_.save(folder / "related")
    lines = search.policy_.decide(X[-60:], tables=tables, reasons=1)
    lines.to_csv(folder / "related_decided.csv", index=False)


if __name__ == "__main__":
    import recipes  # So that a pickle names this module, and not __main__.

    here = Path(__file__).parent
    folder, journals = here / f"policy_{sys.argv[1]}", here / f"journal_{sys.argv[2]}"
    for name in NAMES:
        policy = recipes.fit(name, journals / name).policy_
        policy.save(folder / name)
        decided = policy.decide(table(240)[0][:40])
        decided.to_csv(folder / f"{name}_decided.csv", index=False)
    for name in ("features", "estimates", "quantities", "experiment", "lending", "zones"):
        getattr(recipes, f"store_{name}")(folder)
    recipes.store_notebook(folder)
    recipes.store_unseen(folder)
    recipes.store_rules(folder)
    recipes.store_related(folder)
