import os
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from scipy.special import expit

from bottomline import BayesSearchCV, Policy
from bottomline.data.cases import Cases
from bottomline.data.probabilities import by_outcome
from bottomline.data.schema import Schema
from bottomline.decisions.estimates import Estimates
from bottomline.decisions.out_of_fold import OutOfFold
from bottomline.decisions.rules import Rule
from bottomline.decisions.terms import Terms
from bottomline.decisions.training_summary import TrainingSummary
from bottomline.models.blend import Blend
from bottomline.models.calibration import Calibration
from bottomline.models.features import Needs
from bottomline.models.learners import Learner, Model
from bottomline.models.preparation import Preparation

os.environ |= {"DO_NOT_TRACK": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def make_payments(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "shop": rng.choice(["fuel", "games", "food"], rows),
            "risk": rng.normal(size=rows),
            "noise": rng.normal(size=rows),
            "amount": np.round(rng.lognormal(3.5, 1, rows), 2),
        },
        index=rng.permutation(rows) + 1000,
    )
    chance = expit(-2.2 + 2 * X["risk"] + 1.5 * (X["shop"] == "games"))
    X.loc[rng.random(rows) < 0.05, "shop"] = None
    X.loc[rng.random(rows) < 0.05, "noise"] = np.nan
    return X, (chance > rng.random(rows)).astype(int)


@pytest.fixture
def payments():
    """Synthetic rows with text, gaps, an amount and a shuffled index."""
    return make_payments(600, seed=0)


@pytest.fixture
def new_payments():
    return make_payments(200, seed=1)


@pytest.fixture
def numeric(payments):
    X, y = payments
    return X[["risk", "amount"]], y


@pytest.fixture
def tune():
    """Make a small, seeded and quiet search."""

    def make(*arguments, **options):
        quick = {"n_iter": 2, "cv": 3, "random_state": 0, "verbose": False}
        return BayesSearchCV(*arguments, **quick | options)

    return make


@pytest.fixture
def cluster():
    """A scheduler with two worker processes. A worker that dies is replaced."""
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 60}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as started,
        Client(started, set_as_default=False) as client,
    ):
        yield client


class Echo:
    """A model whose probabilities stand in the columns p, or p0, p1 and so on."""

    def predict_proba(self, X):
        return by_outcome(X["p"].to_numpy()) if "p" in X else X.filter(regex=r"^p\d").to_numpy()


@pytest.fixture(scope="session")
def policy_for():
    """Make a policy that reads its probabilities off the rows, and tune its rule on those rows."""

    def make(objective, X, y, weights=None, positive=None, **terms):
        labels = objective.labels_of(y, positive)
        cases = Cases.gather(X, labels.encode(y), weights)
        preparation = Preparation.learn(X, terms.get("known_after", ()), Needs())
        model = Model(Learner, Echo(), tuple(range(len(labels.classes))))
        blend, rows = Blend([model], [1.0], labels), np.arange(len(X))
        line = Calibration(1.0, (0.0,) * (len(labels.classes) - 1))
        table = OutOfFold(cases, rows, rows % 5, line.apply(blend.probability(X)))
        blank = Terms(objective, labels), Rule("threshold", 0.5), Estimates(), table.stamp
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No proven gain|The policy loses money")
            rates = np.bincount(cases.outcomes, cases.weights) / cases.weights.sum()
            training = TrainingSummary(tuple(rates.tolist()), leaks={})
            policy = Policy(Schema.infer(X)[0], preparation, blend, line, *blank, training=training)
            return policy.reprice(out_of_fold=table.table(labels), **terms)

    return make


@pytest.fixture(scope="module")
def browser():
    """Chromium, which can resolve no name. Its event loop must not outlive the module."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed.")
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=chromium, args=offline)


@pytest.fixture
def show(browser, tmp_path):
    """Open a page from a file. The test fails if it writes to the console or asks for anything."""
    pages, heard = [], []

    def open_page(html, width=1280):
        file = tmp_path / f"page_{len(pages)}.html"
        file.write_text(html, encoding="utf-8")
        pages.append(page := browser.new_page(viewport={"width": width, "height": 720}))
        page.on("console", lambda message: heard.append(message.text))
        page.on("pageerror", lambda error: heard.append(error))
        page.on("request", lambda asked: asked.url == file.as_uri() or heard.append(asked.url))
        page.goto(file.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert heard == []
