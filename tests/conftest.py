import gc
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from scipy import stats
from scipy.special import expit, softmax

from bottomline import BayesSearchCV, Newsvendor, PayoffTable
from bottomline.data.dataset import Dataset
from bottomline.data.examples import synthetic_credit
from bottomline.data.labels import by_outcome
from bottomline.data.schema import Schema
from bottomline.features.encoders import InputSpec
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.ensemble import Ensemble
from bottomline.models.learners import Learner, Model
from bottomline.policy.metadata import PolicyMetadata, TrainingSummary
from bottomline.policy.out_of_fold import OutOfFoldPredictions
from bottomline.policy.policy import build_policy
from bottomline.policy.problem import DecisionProblem
from bottomline.tasks.classes.calibrator import ProbabilityCalibrator
from bottomline.tasks.predictor import Predictor

os.environ |= {"DO_NOT_TRACK": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # Or else every full collection walks all that the libraries and the tests define.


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
    import dask
    from distributed import Client, LocalCluster
    from distributed.utils import get_mp_context

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 60}
    # Workers are forked from a process that has imported the libraries, as that takes seconds.
    forking = dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})
    preloaded = ["distributed", "bottomline.api", "lightgbm", "xgboost", "catboost"]
    get_mp_context().set_forkserver_preload(preloaded)
    with (
        forking,
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as started,
        Client(started, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="session")
def preloaded():
    """A folder whose `python`, `kedro` and `bottomline` start at once, through preloaded.py."""
    script, installed = Path(__file__).with_name("preloaded.py"), Path(sys.executable).parent
    # Not in pytest's folder, whose path may be too long for a socket.
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        tools = Path(folder)
        listener.bind(address := str(tools / "socket"))
        listener.listen()
        for name in ("python", "kedro", "bottomline"):
            command = [sys.executable, "-S", script, address]
            command += [] if name == "python" else [installed / name]
            (tools / name).write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
            (tools / name).chmod(0o700)
        serve = [sys.executable, script, "serve", str(listener.fileno())]
        with subprocess.Popen(serve, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]) as server:
            listener.close()  # So that commands fail, and do not wait, if the server has died.
            yield tools
            server.kill()


class Echo:
    """A model whose probabilities stand in the columns p, or p0, p1 and so on."""

    def predict_proba(self, X):
        return by_outcome(X["p"].to_numpy()) if "p" in X else X.filter(regex=r"^p\d").to_numpy()


@pytest.fixture(scope="session")
def policy_for():
    """Make a policy that reads its probabilities off the rows, and tune its rule on those rows.

    Unlike `fit_policy` it does not calibrate them, so that a test can work out each figure by hand.
    """

    def make(objective, X, y, weights=None, positive=None, **options):
        labels, rows = objective.labels_of(y, positive), np.arange(len(X))
        dataset = Dataset.from_xy(X, labels.encode(y), weights)
        predictor = Predictor(
            FeaturePipeline.fit(X, options.get("known_after", ()), InputSpec()),
            Ensemble([Model(Learner, Echo(), tuple(range(len(labels.classes))))], [1.0], labels),
            ProbabilityCalibrator(1.0, (0.0,) * (len(labels.classes) - 1)),
        )
        held_out = OutOfFoldPredictions(dataset, rows, rows % 5, predictor.predict(X))
        problem = DecisionProblem.validate(objective, labels, dataset, **options)
        ledger = held_out.ledger(problem, predictor.features.input_names)
        rates = np.bincount(dataset.outcomes, dataset.weights) / dataset.weights.sum()
        training = TrainingSummary(tuple(rates.tolist()), leaks={})
        metadata = PolicyMetadata(training=training, checksum=held_out.checksum)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No proven gain|The policy loses money")
            return build_policy(Schema.infer(X)[0], predictor, held_out, ledger, metadata)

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


@pytest.fixture(scope="module")
def spare_pages(browser):
    """The pages that no test is using. A new one takes longer to start than a file does to load."""
    return []


@pytest.fixture
def show(browser, spare_pages, tmp_path):
    """Open a page from a file. The test fails if it writes to the console or asks for anything."""
    pages, heard = [], []

    def open_page(html, width=1280):
        file = tmp_path / f"page_{len(pages)}.html"
        file.write_text(html, encoding="utf-8")
        listeners = {
            "console": lambda message: heard.append(message.text),
            "pageerror": lambda error: heard.append(error),
            "request": lambda asked: asked.url == file.as_uri() or heard.append(asked.url),
        }
        page = spare_pages.pop() if spare_pages else browser.new_page()
        pages.append((page, listeners))
        page.set_viewport_size({"width": width, "height": 720})
        page.emulate_media(media="null")
        for event, listener in listeners.items():
            page.on(event, listener)
        page.goto(file.as_uri())
        return page

    yield open_page
    for page, listeners in pages:
        page.title()  # Any events that are on their way come before the answer.
        for event, listener in listeners.items():
            page.remove_listener(event, listener)
        spare_pages.append(page)
    assert heard == []


def make_demand(rows, seed):
    """Return rows, their demand, and each row's true distribution, which is lognormal."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "shop": rng.choice(["town", "station", "airport"], rows),
            "heat": rng.uniform(-1, 1, rows),
            "promotion": rng.random(rows) < 0.4,
            "price": rng.uniform(4, 9, rows).round(2),
            "cost": rng.uniform(1, 3, rows).round(2),
        },
        index=rng.permutation(rows) + 1000,
    )
    usual = np.exp(3 + 0.7 * X["heat"] + 0.5 * (X["shop"] == "airport"))
    truth = stats.lognorm(np.where(X["promotion"], 0.6, 0.25), scale=usual)
    return X, pd.Series(truth.rvs(random_state=rng), X.index, name="demand"), truth


@pytest.fixture(scope="session")
def demand():
    return make_demand(1500, seed=0)[:2]


@pytest.fixture(scope="session")
def new_demand():
    return make_demand(1000, seed=1)[:2]


@pytest.fixture(scope="session")
def orders(demand):
    """A search for order quantities, which no test may change."""
    costs = Newsvendor("price - cost", "cost", spend="cost * quantity")
    return BayesSearchCV(scoring=costs, n_iter=2, cv=3, random_state=0, verbose=False).fit(*demand)


@pytest.fixture(scope="session")
def demand_maker():
    return make_demand


@pytest.fixture(scope="session")
def loans():
    X = synthetic_credit(3000).drop(columns="application")
    return X, X.pop("defaulted")


@pytest.fixture(scope="session")
def new_loans():
    X = synthetic_credit(1500, seed=1).drop(columns="application")
    return X, X.pop("defaulted")


@pytest.fixture(scope="session")
def lending(loans):
    """A search with protected columns and monotone constraints, which no test may change."""
    table = {
        "approve": {0: "0.1 * amount - 120", 1: "-0.6 * amount - 120"},
        "decline": {0: 0, 1: 0},
    }
    search = BayesSearchCV(
        scoring=PayoffTable(table), n_iter=3, cv=3, random_state=0, verbose=False
    )
    search.set_params(protected={"sex": None, "age": [25, 62]}, decision="expected_value")
    return search.set_params(monotone={"delinquencies": 1, "income": -1}).fit(*loans)


def make_experiment(rows, seed, confounding=0.0, arms=("none", "coupon"), numeric=False):
    """Return rows with their `arm` and its `chance`, their outcomes, and each action's mean."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "interest": rng.normal(size=rows),
            "thrift": rng.normal(size=rows),
            "channel": rng.choice(["web", "shop", "phone"], rows),
            "value": rng.uniform(5, 15, rows).round(2),
        },
        index=rng.permutation(rows) + 1000,
    )
    chances = softmax(confounding * np.outer(X["interest"], range(len(arms))), axis=1)
    got = (chances.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1)
    lifts = np.array([np.zeros(rows), X["thrift"] > 0, X["channel"] == "phone"])[: len(arms)]
    means = expit(-1 + X["interest"].to_numpy() + 1.5 * lifts).T
    own = means[np.arange(rows), got]
    y = own + 0.3 * rng.normal(size=rows) if numeric else 1 * (rng.random(rows) < own)
    X.loc[rng.random(rows) < 0.03, "thrift"] = np.nan
    X = X.assign(arm=np.array(arms)[got], chance=chances[np.arange(rows), got])
    return X, pd.Series(y, X.index, name="bought"), means


@pytest.fixture(scope="session")
def experiment_maker():
    return make_experiment


@pytest.fixture(scope="session")
def coupons():
    """A search on a randomized test, which no test may change. A coupon costs 1.5."""
    table = {"none": {0: 0, 1: "value"}, "coupon": {0: -1.5, 1: "value - 1.5"}}
    search = BayesSearchCV(scoring=PayoffTable(table, {"coupon": 1.5}), n_iter=5, cv=3)
    search.set_params(treatment="arm", ignore=["chance"], random_state=0, verbose=False)
    return search.fit(*make_experiment(4000, 0)[:2])


@pytest.fixture(scope="session", autouse=True)
def _without_what_if():
    """Each report would reprice its policy some twenty times, which few tests need."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bottomline.report.what_if.STEPS", 0)
        yield


@pytest.fixture
def what_if(monkeypatch):
    monkeypatch.setattr("bottomline.report.what_if.STEPS", 3)
