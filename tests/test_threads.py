"""Fits run in parallel, and leave BLAS's thread limit as they found it."""

import _thread
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import normeq_xp as nq
from normeq_xp._backends import numpy_backend, threads


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60_000, 20))
    return X, X.sum(axis=1) + rng.normal(size=len(X))


@pytest.fixture(autouse=True)
def _ignore_the_threads_of_other_tests(monkeypatch):
    monkeypatch.setattr(threads, "_HOST_THREADS", frozenset(threading.enumerate()))


@pytest.fixture
def on_each_block(monkeypatch):
    """Have a function called, on the worker's thread, whenever a block is cut."""

    def install(hook):
        original = numpy_backend.slice_rows
        monkeypatch.setattr(numpy_backend, "slice_rows", lambda *a: (hook(), original(*a))[1])

    return install


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize("limit", [1, 2, 3])
def test_threads_follow_the_blas_limit(table, on_each_block, limit):
    reference, workers = nq.ols(*table), set()
    on_each_block(lambda: workers.add(threading.current_thread().name.rpartition("_")[2]))
    with threadpool_limits(limit, user_api="blas"):
        fit = nq.ols(*table)
        assert blas_threads() == {limit}
    assert min(limit, 2) <= len(workers) <= limit
    difference = np.linalg.norm(fit.coef - reference.coef) / np.linalg.norm(fit.coef)
    assert difference <= fit.error + reference.error


def test_concurrent_calls(table):
    with threadpool_limits(2, user_api="blas"), ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda _: nq.ols(*table), range(12)))
        assert blas_threads() == {2}
    assert all(np.array_equal(fit.coef, fits[0].coef) for fit in fits)


def test_a_fit_on_a_native_thread_leaves_later_fits_their_threads(table):
    """XLA runs callbacks on such threads, of which `threading` knows nothing."""
    fits = SimpleQueue()
    _thread.start_new_thread(lambda: fits.put(threading.current_thread() and nq.ols(*table)), ())
    assert fits.get(timeout=60).ok
    assert threads._is_alone()


def test_another_thread_never_sees_our_limit(table, on_each_block):
    seen = []
    with threadpool_limits(2, user_api="blas"), ThreadPoolExecutor(1) as other:
        other.submit(int).result()
        on_each_block(lambda: seen.extend(other.submit(blas_threads).result()))
        nq.ols(*table)
    assert set(seen) == {2}


def test_dask_threads_do_not_compete_with_those_of_blas(table, monkeypatch):
    da, seen = pytest.importorskip("dask.array"), set()
    monkeypatch.setattr(
        numpy_backend.BACKEND, "block_rows", lambda *_: seen.update(blas_threads()) or 8192
    )
    X = da.from_array(table[0], (20_000, 20))
    with threadpool_limits(2, user_api="blas"):
        X.sum().compute()  # leaves the scheduler's threads behind
        nq.ols(X, table[1])
        assert (seen, blas_threads()) == ({1}, {2})


def test_ctrl_c(table, on_each_block):
    caller = threading.current_thread()

    def interrupt():
        if threading.current_thread() is caller:
            raise KeyboardInterrupt  # as Python's handler does; a test runner may ignore SIGINT

    on_each_block(interrupt)
    running = threading.active_count()
    with threadpool_limits(2, user_api="blas"):
        with pytest.raises(KeyboardInterrupt):
            nq.ols(*table)
        assert (blas_threads(), threading.active_count()) == ({2}, running)


class LimitPerThread(threading.local):
    """A BLAS like MKL, as threadpoolctl presents it."""

    num_threads = 3

    @property
    def lib_controllers(self):
        return [self]

    def set_num_threads(self, count):
        self.num_threads = count

    @contextmanager
    def limit(self, limits):
        before, self.num_threads = self.num_threads, limits or self.num_threads
        yield
        self.num_threads = before


def test_each_worker_limits_a_blas_like_mkl(table, on_each_block, monkeypatch):
    blas, seen = LimitPerThread(), {}
    monkeypatch.setattr(threads, "_blas", lambda: blas)
    on_each_block(lambda: seen.update({threading.current_thread(): blas.num_threads}))
    nq.ols(*table)
    assert len(seen) > 1
    assert (set(seen.values()), blas.num_threads) == ({1}, 3)


@pytest.mark.parametrize(("limit", "parallel"), [("", True), ("2", True), ("1", False)])
def test_a_blas_without_a_controller(table, on_each_block, monkeypatch, limit, parallel):
    blas, workers = SimpleNamespace(lib_controllers=[], limit=LimitPerThread().limit), set()
    monkeypatch.setattr(threads, "_blas", lambda: blas)
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", limit)
    on_each_block(lambda: workers.add(threading.current_thread()))
    nq.ols(*table)
    assert (len(workers) > 1) == parallel


def test_a_pool_older_than_the_import_keeps_the_limit_to_itself():
    program = """
from concurrent.futures import ThreadPoolExecutor
(pool := ThreadPoolExecutor(1)).submit(int).result()
from normeq_xp._backends import threads
assert not threads._is_alone()
pool.shutdown()
assert threads._is_alone()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_scipy_starts_no_threads_beside_those_of_numpy(monkeypatch):
    if len(threads._blas().lib_controllers) < 2:
        pytest.skip("NumPy and SciPy share a BLAS")
    X, lapack, seen = np.random.default_rng(0).normal(size=(100, 3000)), numpy_backend._lapack, []

    def watched(*name):
        return lambda *a: (seen.append(blas_threads()), lapack(*name)(*a))[1]

    monkeypatch.setattr(numpy_backend, "_lapack", watched)
    with threadpool_limits(2):
        assert nq.ols(X, X[:, 0]).ok
        assert seen == [{1}, {1}]
        assert blas_threads() == {2}


def test_a_medium_fit_keeps_blas_to_one_thread(monkeypatch):
    """Threads that share a core would take a hundred times as long over its Gram matrix."""
    X, seen = np.random.default_rng(0).normal(size=(2000, 30)), []
    gram = numpy_backend.BACKEND.gram
    monkeypatch.setattr(
        numpy_backend.BACKEND, "gram", lambda a: (seen.append(blas_threads()), gram(a))[1]
    )
    with threadpool_limits(2, user_api="blas"):
        nq.ols(X, X[:, 0])
    assert seen == [{1}]


def test_a_small_fit_leaves_blas_alone(boston, monkeypatch):
    monkeypatch.setattr(threads, "_is_alone", None)
    assert nq.ols(boston.X, boston.y).ok


NEW_PROCESS = """
import atexit, threading, numpy as np, normeq_xp as nq, threadpoolctl
from concurrent.futures import ThreadPoolExecutor

X = np.random.default_rng(0).normal(size=(60_000, 30))
fit = lambda X=X: print(nq.ols(X, X[:, 0]).ok, end=" ")
count = lambda: max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
before = count()

def limited():
    with threadpoolctl.threadpool_limits(1):
        return count()

def check():
    with ThreadPoolExecutor(1) as pool:
        print(count() == before, pool.submit(limited).result() == 1, limited() == 1)
"""


HARD_JAX_FIT = """
import jax
from normeq_xp._direct import ladder
resume, seen = ladder.resume, []
ladder.resume = lambda *a, **k: (seen.append(count()), resume(*a, **k))[1]
ok = jax.jit(lambda X: nq.ols(X, X[:, 0]).ok)(X[:2000, [0, 0, *range(30)]])
print(ok.block_until_ready(), seen == [1])
check()
"""


@pytest.mark.parametrize(
    "program",
    [
        "fit(); check()",
        "pool = ThreadPoolExecutor(2); list(pool.map(fit, [X, X])); check()",
        "import dask.array as da; fit(da.from_array(X, (10_000, 30))); check()",
        "atexit.register(fit)",
        "threading.Thread(target=lambda: (threading.main_thread().join(), fit())).start()",
        HARD_JAX_FIT,
    ],
    ids=["alone", "pool", "dask", "atexit", "outliving", "jax"],
)
def test_in_a_new_process(program):
    for name in "dask", "jax":
        if name in program:
            pytest.importorskip(name)
    command, env = [sys.executable, "-c", NEW_PROCESS + program], {"OPENBLAS_NUM_THREADS": "2"}
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, check=True)
    assert (set(done.stdout.replace("True", "True ").split()), done.stderr) == ({"True"}, "")
