import copy
import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from bottomline.data.locations import Location
from bottomline.deploy.decision_log import DecisionLog
from bottomline.deploy.registry import Registry
from bottomline.pipelines.ingestion.nodes import select_rows
from bottomline.pipelines.monitoring.nodes import monitor_outcomes
from bottomline.pipelines.parameters import check_parameters
from bottomline.pipelines.scoring.nodes import decide_rows
from bottomline.pipelines.search.nodes import search_for_policy
from bottomline.pipelines.splitting.nodes import split_rows
from bottomline.report.monitoring import monitoring_sentences, render_monitoring

TERM = 6
LOANS = {"approve": {0: "0.12 * amount", 1: "-0.6 * amount"}, "decline": {0: 0, 1: 0}}
LENDER = {
    "data": {"target": "bad", "id": "key", "time": "day"},
    "model": {"score": "risk"},
    "objective": {"type": "payoff_table", "table": LOANS},
}
SHOP = {
    "data": {"target": "sales", "id": "key", "time": "day"},
    "model": {"score": "usual"},
    "objective": {"type": "newsvendor", "underage": 3, "overage": 2, "step": 1},
}


class Desk:
    """A project's nodes without Kedro. A score stands in for the search, which saves its time."""

    def __init__(self, folder, settings):
        self.folder, self.settings = folder, copy.deepcopy(settings)
        self.log = DecisionLog(Location.local(folder / "log"))
        self.registry = Registry(Location.local(folder / "registry"), None)
        self.table = self.policy = None

    def set(self, **sections):
        for name, keys in sections.items():
            self.settings[name] = self.settings.get(name, {}) | keys
        return self

    @property
    def parameters(self):
        return check_parameters(self.settings)

    def split(self, table):
        return split_rows(self.parameters, *select_rows(self.parameters, table), self.log)

    def train(self, table):
        train, _, record = self.split(table)
        self.table, self.policy = table, search_for_policy(self.parameters, train, record)[2]
        return self

    def score(self, rows):
        """Log the decisions as the live policy's, and return them. Any truth is kept back."""
        if isinstance(rows, pd.DataFrame):
            rows = rows.loc[:, ~rows.columns.str.startswith("_")].reset_index(drop=True)
        _, *chunks, self.scored = decide_rows(
            self.parameters, self.registry, self.log, rows, self.policy
        )
        run = self.log.runs()[-1]
        run.file.write_json(run.record | {"is_live": True, "policy": "first"})
        return pd.concat(chunks)

    def monitor(self, outcomes):
        """Return the summary, and keep the ledger, the next table, the sentences and the page."""
        found = monitor_outcomes(self.parameters, self.registry, self.log, outcomes, self.table)
        self.ledger, self.next = found[0], found[3]
        summary = json.loads(json.dumps(found[1], allow_nan=False))
        self.said, self.page = " ".join(monitoring_sentences(summary)), render_monitoring(summary)
        return summary

    def adopt_next(self):
        """Point the project at the next table's file."""
        self.table = self.folder / "next_table.parquet"
        self.next.to_parquet(self.table, index=False)
        return self.table


def make_applicants(month, size=1500, shift=0.0):
    """Return a month's applicants. Columns that start with an underscore are the truth."""
    rng = np.random.default_rng(month)
    days = pd.to_timedelta(np.sort(rng.integers(28, size=size)), "D")
    rows = pd.DataFrame({"key": [f"{month}-{row}" for row in range(size)]})
    rows["day"] = pd.Timestamp("2020-01-01") + pd.DateOffset(months=month) + days
    rows["risk"], rows["amount"] = rng.normal(size=size), rng.uniform(1000, 9000, size).round(2)
    rows["_chance"] = expit(-2.2 + shift + 1.3 * rows["risk"])
    rows["_bad"] = 1 * (rng.random(size) < rows["_chance"])
    repaid = np.where(rng.random(size) < 0.2, rng.integers(1, TERM, size), TERM)
    rows["_ends"] = np.where(rows["_bad"], rng.integers(1, 5, size), repaid)
    return rows.assign(_month=month, _worth=rows["amount"] * (0.12 - 0.72 * rows["_bad"]))


def make_book(loans, now):
    """Return the loans as they stand at the start of a month."""
    ages = now - loans["_month"]
    bad = loans["_bad"].where(loans["_ends"] <= ages)
    return loans[["key"]].assign(bad=bad, months=np.minimum(loans["_ends"], ages))


def make_days(month, size=1500, factor=1.0, usual=(8, 30)):
    """Return a month's products by day, with their demand."""
    rng = np.random.default_rng(month)
    days = pd.to_timedelta(np.sort(rng.integers(28, size=size)), "D")
    rows = pd.DataFrame({"key": [f"{month}-{row}" for row in range(size)]})
    rows["day"] = pd.Timestamp("2020-01-01") + pd.DateOffset(months=month) + days
    rows["usual"], rows["stock"] = rng.uniform(*usual, size).round(2), rng.integers(4, size=size)
    return rows.assign(_demand=rng.poisson(factor * rows["usual"] * rng.gamma(16, 1 / 16, size)))


def visible(rows):
    return rows.loc[:, ~rows.columns.str.startswith("_")]


@pytest.fixture(scope="session")
def applicants():
    return make_applicants


@pytest.fixture(scope="session")
def book():
    return make_book


@pytest.fixture(scope="session")
def days():
    return make_days


@pytest.fixture(scope="session")
def fitted(tmp_path_factory):
    """Train once for each kind of project."""

    @cache
    def fit(kind):
        desk = Desk(tmp_path_factory.mktemp(kind), SHOP if kind in ("shop", "sparse") else LENDER)
        if kind in ("shop", "sparse"):
            rows = make_days(0, 4000, usual=(8, 30) if kind == "shop" else (1, 6))
            return desk.train(visible(rows).assign(sales=rows["_demand"]))
        rows = pd.concat([make_applicants(month, 800) for month in range(12)], ignore_index=True)
        if kind != "undeclared":
            desk.set(objective={"hides_outcome": ["decline"]})
        if kind == "open":
            desk.set(data={"duration": "months", "horizon": TERM})
            return desk.train(visible(rows).merge(make_book(rows, 12)))
        desk.set(search={"limits": {"min_recall": 0.7}})
        return desk.train(visible(rows).assign(bad=rows["_bad"]))

    return fit


@pytest.fixture
def desk_of(fitted, tmp_path):
    """Give a trained project a log of its own."""

    def make(kind, **sections):
        desk = Desk(tmp_path, fitted(kind).settings).set(**sections)
        desk.table, desk.policy = fitted(kind).table, fitted(kind).policy
        return desk

    return make


@pytest.fixture
def new_desk(tmp_path):
    return lambda kind: Desk(tmp_path, {"shop": SHOP, "lender": LENDER}[kind])


@pytest.fixture(scope="session")
def approved():
    """Score applicants, and return those who were approved."""
    return lambda desk, rows: rows[(desk.score(rows)["decision"] == "approve").to_numpy()]


@pytest.fixture(scope="session")
def sold():
    """Score days, and return them with their orders and their sales."""

    def score(desk, rows):
        orders = desk.score(rows)["decision"].to_numpy(float)
        return rows.assign(_order=orders, sales=np.minimum(orders, rows["_demand"]))

    return score
