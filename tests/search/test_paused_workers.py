"""Dask pauses a worker that is short of memory. The others do its work."""

import time
from functools import partial

import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster
from distributed.core import Status

from bottomline import BayesSearchCV, InputError, fit_policy
from bottomline.deploy.batch import BatchOptions, BatchScorer
from bottomline.deploy.chunks import RowOptions

pytestmark = pytest.mark.slow

X = pd.DataFrame({"x": np.random.default_rng(0).normal(size=400)})
Y = (X["x"] + np.random.default_rng(1).normal(size=400) > 0).astype(int)


@pytest.fixture
def workers():
    """Two workers in this process, with no memory monitor to resume them."""
    local = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=2, threads_per_worker=1, processes=False, memory_limit=0, **local
    ) as cluster:
        yield cluster


def pause(cluster, worker):
    worker.loop.add_callback(setattr, worker, "status", Status.paused)
    while cluster.scheduler.workers[worker.address].status != Status.paused:
        time.sleep(0.01)


def search(**where):
    return BayesSearchCV(models=["lightgbm"], n_iter=2, cv=2, random_state=0, **where).fit(X, Y)


def scored(address):
    def read(table):
        return (table[start : start + 100] for start in range(0, len(table), 100))

    policy, options = fit_policy("x", X, Y), BatchOptions(scheduler=address)
    chunks = BatchScorer(policy, [X], read, RowOptions(), options).chunks()
    return pd.concat(chunk.lines for chunk in chunks)


def test_a_search_goes_on_without_a_paused_worker(workers):
    pause(workers, workers.workers[0])
    there = search(scheduler=workers.scheduler_address)
    assert "failed" not in there.cv_results_["state"].tolist()
    assert there.policy_.decide(X).equals(search().policy_.decide(X))


def test_a_batch_s_job_is_taken_from_a_worker_that_pauses_before_it_starts(workers):
    sent = []

    def pause_at_the_second(worker, compute, **task):
        sent.append(task["key"])
        if len(sent) == 2:
            worker.status = Status.paused
        compute(**task)

    for one in workers.workers.values():
        handlers = one.stream_handlers
        handlers["compute-task"] = partial(pause_at_the_second, one, handlers["compute-task"])
    assert scored(workers.scheduler_address).equals(scored(None))
    assert len(workers.scheduler.running) == 1


def test_a_cluster_that_stays_paused_is_not_waited_for_forever(workers, monkeypatch):
    monkeypatch.setattr("bottomline.partitions.cluster.SECONDS_TO_WAIT_FOR_WORKERS", 0)
    for worker in workers.workers.values():
        pause(workers, worker)
    with pytest.raises(InputError, match="paused"):
        scored(workers.scheduler_address)
    with pytest.raises(InputError, match="paused"):
        search(scheduler=workers.scheduler_address, timeout=0.01)
