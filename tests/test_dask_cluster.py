"""Fits on two worker processes: little traffic between them, and no harm if one dies."""

import os
import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

#: Seconds to wait for a worker, which starts slowly on a busy machine.
PATIENCE = 90

SETTINGS = {
    # The survivor may spend this long calling the dead worker for a summary.
    "distributed.comm.timeouts.connect": "10s",
    # An idle worker may take a chunk from a slow one. That is the scheduler's traffic, not ours.
    "distributed.scheduler.work-stealing": False,
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        "worker_dashboard_address": None,
        "local_directory": tmp_path_factory.mktemp("cluster"),
    }
    with (
        dask.config.set(SETTINGS),
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client
        client.wait_for_workers(2, timeout=PATIENCE)  # one that is restarting cannot close cleanly


def generated(chunks, before_chunk=lambda number: None, dependent=False):
    """X and y, in chunks of 1.7 MB that are made on the workers."""

    def chunk(block_id):
        before_chunk(block_id[0])
        rows = np.random.default_rng(block_id[0]).normal(size=(10_000, 21))
        if dependent:
            rows[:, 1] = rows[:, 0]
        rows[:, -1] += rows[:, :-1] @ np.arange(20)
        return rows

    both = da.map_blocks(chunk, chunks=((10_000,) * chunks, (21,)), meta=np.empty((0, 0)))
    return both[:, :-1], both[:, -1]


FITS = {
    "ols": nq.ols,
    "NumPy weights": lambda X, y: nq.ols(X, y, weights=np.arange(len(y)) % 3),
    "dependent columns": nq.ols,
    "leave-one-out": lambda X, y: nq.ridge_cv(X, y, [0.1, 1e4]).fit,
    "folds": lambda X, y: nq.ridge_cv(X, y, [0.1, 1e4], cv=2).fit,
}


@pytest.mark.parametrize("name", FITS)
def test_only_summaries_leave_a_worker(client, name):
    def bytes_for_each_result(dask_worker):
        log = dask_worker.transfer_outgoing_log
        sizes = [entry["compressed"] / len(entry["keys"]) for entry in log if entry["keys"]]
        log.clear()
        return sizes

    X, y = generated(12, dependent=name == "dependent columns")
    client.run(bytes_for_each_result)
    fit = FITS[name](X, y)
    sizes = [size for log in client.run(bytes_for_each_result).values() for size in log]
    assert 0 < max(sizes) < 4 * 21 * 21 * 8  # a chunk of y alone is 80,000 bytes
    expected = FITS[name](*dask.compute(X, y, scheduler="sync"))
    assert_allclose(fit.coef, expected.coef, rtol=1e-12, atol=1e-12)


def test_a_pass_never_meets_the_tasks_of_the_last(client):
    class Leftovers(distributed.SchedulerPlugin):
        def __init__(self):
            self.counts = []

        def update_graph(self, scheduler, *, tasks, **_):
            self.counts.append(len(scheduler.tasks.keys() - set(tasks)))

    scheduler, leftovers = client.cluster.scheduler, Leftovers()
    scheduler.add_plugin(leftovers, name="leftovers")
    for _ in range(3):
        FITS["folds"](*generated(4))
    scheduler.remove_plugin("leftovers")
    assert len(leftovers.counts) > 3
    assert not any(leftovers.counts)


def test_killed_worker_leaves_the_answer_unchanged(client, tmp_path):
    grave = tmp_path / "killed"

    def die_once(number):
        if number == 13 and not grave.exists():
            grave.write_text(str(os.getpid()))
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

    workers = set(client.run(os.getpid).values())
    undisturbed = nq.ols(*generated(24))
    fit = nq.ols(*generated(24, die_once))
    assert int(grave.read_text()) in workers
    assert np.array_equal(fit.coef, undisturbed.coef)
    assert fit.intercept == undisturbed.intercept
