import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from bottomline import BayesSearchCV, CostBenefitMatrix
from bottomline.data.columns import Columns
from bottomline.data.frames import digest_of
from bottomline.data.locations import Location
from bottomline.decisions.exploration import Exploration
from bottomline.deploy.batch import BatchOptions, BatchScorer
from bottomline.deploy.chunks import RowOptions
from bottomline.deploy.decision_log import DecisionLog
from bottomline.deploy.history import store_outcomes
from bottomline.deploy.monitoring import monitor
from bottomline.deploy.outcome_files import JoinOptions
from bottomline.deploy.outcomes import join_outcomes
from bottomline.deploy.registry import run_name
from bottomline.report.monitoring import monitoring_sentences, render_monitoring


class Production:
    """A decision log, with the scoring that fills it and the monitoring that reads it."""

    def __init__(self, folder):
        self.log = DecisionLog(Location.local(folder / "decision_log"))
        self.id, self.target = "key", "status"

    def score(self, policy, rows, name="first", *, budget=None, explore=0, live=True, **options):
        """Decide rows, log them, and return the decisions. They come without their outcomes."""
        hidden = [] if options.pop("with_outcomes", False) else [self.target]
        table = rows.drop(columns=hidden).reset_index(drop=True)
        history, digest = options.pop("history", None), digest_of(table)
        drawn = Exploration.of(explore, 0, policy.objective)
        trained_on = options.pop("trained_on", ())
        columns = Columns(id=self.id, target=self.target, **options)
        options = RowOptions(columns, exploration=drawn, trained_on=trained_on)
        batch = BatchOptions(budget)
        scorer = BatchScorer(policy, [table], lambda one: [one], options, batch, history)
        with self.log.adding(run := run_name(), policy) as writer:
            (chunk,) = scorer.chunks()
            writer.add(chunk.log.assign(table=np.int32(0)))
            facts = {"policy": name, "source": "new.csv", "is_live": live, "budget": budget}
            facts["tables"] = [["new.csv", digest]]
            facts["has_training_rows"] = bool(scorer.totals.figures()["training_rows"])
            writer.finish(facts | (history.store(run) if history else {}))
        return chunk.lines

    def join(self, outcomes, *columns, **options):
        """Join the ids and the outcomes of some rows, and any further columns, to the log."""
        table = outcomes[[self.id, self.target, *columns]].reset_index(drop=True)
        options = JoinOptions(self.id, self.target, {}, **options)
        return join_outcomes(self.log, {"outcomes.csv": table}, options)

    def monitor(self, outcomes, *columns, live=None, **options):
        """Return the summary as its file holds it, and keep the ledger in `table`."""
        joined = self.join(outcomes, *columns, **options)
        self.table, summary = monitor(joined, live)
        store_outcomes(joined.runs)
        return json.loads(json.dumps(summary, allow_nan=False))

    def sentences(self, summary):
        return " ".join(monitoring_sentences(self._with_words(summary)))

    def page(self, summary):
        return render_monitoring(self._with_words(summary))

    def _with_words(self, summary):
        words = {"source": "outcomes.csv", "target": self.target, "outcome_names": {}}
        return summary | words | {"currency": None, "experiment_rows": 0}


@pytest.fixture
def production(tmp_path):
    return Production(tmp_path)


@pytest.fixture(scope="session")
def month():
    """Make any month's payments, with their ids, times and outcomes."""

    def make(number, rows=1500, weight=2.0):
        rng = np.random.default_rng(number)
        times = pd.date_range(f"2025-{number:02}-01", f"2025-{number:02}-28", rows).round("s")
        table = pd.DataFrame({"key": [f"{number}{row:05}" for row in range(rows)], "at": times})
        table["risk"], table["other"] = rng.normal(size=(2, rows))
        table["amount"] = rng.uniform(10, 90, rows).round(2)
        is_fraud = expit(-2 + weight * table["risk"]) > rng.random(rows)
        return table.assign(status=np.where(is_fraud, "fraud", "ok"))

    return make


@pytest.fixture(scope="session")
def train(month):
    """Make a policy for payments. A false alarm costs the `fee`, and a miss the amount."""

    def make(rows=None, fee=5, **options):
        rows = month(1, 3000) if rows is None else rows
        X, y = rows.drop(columns="status"), rows["status"]
        costs = CostBenefitMatrix(false_positive=-fee, false_negative="-amount")
        usual = {"scoring": costs, "positive": "fraud", "id": "key", "time": "at"}
        quick = {"n_iter": 1, "cv": 2, "models": ["lightgbm"], "random_state": 0, "verbose": False}
        return BayesSearchCV(**quick | usual | options).fit(X, y).policy_

    return make


@pytest.fixture(scope="session")
def policy(train):
    return train()


@pytest.fixture(scope="session")
def cautious(train):
    """A policy for which a false alarm costs 20."""
    return train(fee=20)


@pytest.fixture(scope="session")
def paid():
    """Work out what the decisions on some payments earned, row by row."""

    def earned(decided, rows, fee=5):
        flagged, is_fraud = decided["decision"].to_numpy() == "fraud", rows["status"] == "fraud"
        return np.where(flagged, -fee * ~is_fraud, -rows["amount"] * is_fraud)

    return earned
