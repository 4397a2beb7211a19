"""The same search in this process, in worker processes, and on a real Dask cluster."""

import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest
from distributed import LocalCluster
from hyperopt import hp, rand
from hyperopt.fmin import generate_trials_to_calculate
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_info

from bottomline import CostBenefitMatrix, InputError

MONEY = CostBenefitMatrix(false_positive=-5, false_negative="-amount")
# Default spaces, and one in which some points are hopeless enough to be dropped.
SPACES = {"xgboost": {"n_estimators": 20, "max_depth": 2, "gamma": hp.loguniform("gamma", 0, 6)}}

# A dying worker's sockets are closed by the collector.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::ResourceWarning")]


@pytest.fixture
def fragile(tune):
    """Make a search whose second trial takes its process down."""

    class Fragile(LogisticRegression):
        def fit(self, X, y):
            print("Printing does no harm.")
            if self.C == 2:
                os.kill(os.getpid(), signal.SIGKILL)
            return super().fit(X, y)

    queued = generate_trials_to_calculate([{"C": value} for value in (1, 2, 3, 4)])
    space = {"C": hp.uniform("C", 0, 5)}
    return lambda **where: tune(Fragile(), space, n_iter=4, cv=2, trials=queued, **where)


def assert_only_the_second_failed(search):
    results = search.cv_results_.sort_values("trial")
    assert results["state"].tolist() == ["complete", "failed", "complete", "complete"]
    assert "crashed its worker" in results["error"].iloc[1]


def test_cores_do_not_change_the_result(tune, payments, outcome):
    one, two = (tune(None, SPACES, MONEY, n_iter=16, n_jobs=n).fit(*payments) for n in (1, 2))
    assert "dropped" in {*one.cv_results_["state"]}
    assert outcome(one).equals(outcome(two))
    assert one.policy_.decide(payments[0]).equals(two.policy_.decide(payments[0]))


def test_a_trial_that_crashes_its_process_fails_alone(fragile, numeric):
    before = {*psutil.Process().children()}
    assert_only_the_second_failed(fragile(n_jobs=2).fit(*numeric))
    assert {*psutil.Process().children()} <= before


@pytest.mark.parametrize("n_jobs", [None, 64])
def test_no_more_threads_are_fitting_than_there_are_cores(n_jobs, tune, numeric, tmp_path):
    class Telling(LogisticRegression):
        def fit(self, X, y):
            if len(X) < 600:
                threads = max(pool["num_threads"] for pool in threadpool_info())
                (tmp_path / f"{os.getpid()} {threads}").touch()
            return super().fit(X, y)

    tune(Telling(), {"C": hp.uniform("C", 1, 2)}, n_iter=6, n_jobs=n_jobs).fit(*numeric)
    assert 1 <= sum(int(file.name.split()[1]) for file in tmp_path.iterdir()) <= os.cpu_count()


def test_an_estimator_that_cannot_be_sent_is_named(tune, numeric):
    estimator = LogisticRegression()
    estimator.lock = threading.Lock()
    with pytest.raises(InputError, match="LogisticRegression cannot be sent to a worker"):
        tune(estimator, n_jobs=2).fit(*numeric)


ENDLESS = """
from sklearn.datasets import load_breast_cancer
from bottomline import BayesSearchCV
X, y = load_breast_cancer(return_X_y=True)
search = BayesSearchCV(models=["lightgbm"], n_iter=100_000, cv=2, n_jobs=2, verbose=False)
search.set_params(journal="journal").fit(X, y)
print(search.score(X, y) > -0.2)
"""


@pytest.mark.parametrize(("stop", "printed"), [(signal.SIGINT, "True\n"), (signal.SIGKILL, "")])
def test_a_real_signal_leaves_no_worker_behind(stop, printed, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as search:
        while search.poll() is None and len(list(tmp_path.glob("journal/*/*.npz"))) < 3:
            time.sleep(0.05)
        assert psutil.Process(search.pid).children()
        os.killpg(search.pid, stop)
        # The workers share the search's stderr, which therefore closes only once they have gone.
        output, errors = search.communicate(timeout=120)
    assert (output, "Traceback" in errors) == (printed, False)


def test_a_cluster_outlives_a_worker_that_is_killed_and_a_trial_that_crashes_one(
    cluster, tune, payments, outcome, fragile, numeric
):
    victims = []

    def killing(numbers, *rest):
        if numbers == [9] and victims:
            os.kill(victims.pop(), signal.SIGKILL)
        return rand.suggest(numbers, *rest)

    here = tune(scoring=MONEY, n_iter=11, cv=2, algo=killing).fit(*payments)
    victims.append(min(cluster.run(os.getpid).values()))
    there = tune(scoring=MONEY, n_iter=11, cv=2, algo=killing, scheduler=cluster.scheduler.address)
    assert outcome(there.fit(*payments)).equals(outcome(here))
    assert there.policy_.decide(payments[0]).equals(here.policy_.decide(payments[0]))
    assert victims == []
    sent = [event for _, event in cluster.get_events("all") if event["action"] == "scatter"]
    # The rows go to each worker once, and to any that takes the dead one's place.
    assert len(sent) in (2, 3)
    assert_only_the_second_failed(fragile(scheduler=cluster.scheduler.address).fit(*numeric))


def test_an_address_that_is_no_scheduler_s_is_named(tune, numeric):
    with pytest.raises(InputError, match="No Dask scheduler answers at 'nothing://"):
        tune(scheduler="nothing://127.0.0.1:1").fit(*numeric)


def test_a_cluster_without_workers_is_not_waited_for_past_the_timeout(tune, numeric):
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as empty,
        pytest.raises(InputError, match="has no workers"),
    ):
        tune(scheduler=empty.scheduler_address, timeout=0.01).fit(*numeric)
