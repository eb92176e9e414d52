"""The package leaves the process as it found it, and waits for a device only a few times."""

import mmap
import multiprocessing
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import normeq_xp as nq
from normeq_xp._backends import threads
from normeq_xp._design import scatter


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60_000, 20))
    return X, X.sum(axis=1) + rng.normal(size=len(X))


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def on_each_block(monkeypatch):
    """Have a function called, on the worker's thread, whenever a block is centred."""

    def install(hook):
        original = scatter.deviations
        monkeypatch.setattr(scatter, "deviations", lambda *args: (hook(), original(*args))[1])

    return install


def test_import_and_use_load_no_optional_dependency():
    optional = "jax torch cupy dask sklearn matplotlib pandas polars pyarrow"
    program = (
        "import sys, normeq_xp; normeq_xp.ols([0, 1, 2], [0, 1, 3]);"
        f"print([name for name in {optional.split()} if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b"[]"


@pytest.mark.parametrize("x64", [False, True])
def test_settings_are_left_alone(x64):
    jax = pytest.importorskip("jax")

    def settings():
        flags = jax.config.jax_enable_x64, jax.config.jax_default_matmul_precision
        return flags, list(warnings.filters), np.geterr()

    with jax.enable_x64(x64):
        before = settings()
        nq.ols(jax.numpy.arange(3.0), [0, 1, 3], method="cholesky")
        nq.ols([0, 0, 0], [0, 1, 3])
        assert settings() == before


@pytest.mark.parametrize("limit", [1, 2, 3])
def test_threads_follow_the_blas_limit(table, on_each_block, limit):
    reference, workers = nq.ols(*table), set()
    on_each_block(lambda: workers.add(threading.get_ident()))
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


def fit_in_child(table):
    sys.exit(0 if blas_threads() == {2} and nq.ols(*table).ok and blas_threads() == {2} else 1)


@pytest.mark.skipif(sys.platform != "linux", reason="fork is only safe on Linux")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_fork_in_the_middle_of_a_fit(table):
    child = multiprocessing.get_context("fork").Process(target=fit_in_child, args=(table,))
    with threadpool_limits(2, user_api="blas"), threads.blas_threads_borrowed():
        child.start()
    child.join(60)
    assert child.exitcode == 0


def compile_with_few_memory_maps_left(limit):
    import jax

    def maps():
        return Path("/proc/self/maps").read_bytes().count(b"\n")

    x, compilations = jax.numpy.arange(5.0), []
    slope = jax.jit(lambda x, slope: nq.ols(x, slope * x).coef[0], static_argnums=1)
    slope(x, 2)
    before = maps()
    slope(x, 3)
    room = (maps() - before) * 3 // 2  # with those two, enough for three programs
    with ExitStack() as held:
        for _ in range(limit - maps() - room):
            held.enter_context(mmap.mmap(-1, 1))
        for wanted in 4, 5:
            assert slope(x, wanted) == pytest.approx(wanted)

        # The maps that are not JAX's own must not make it drop each program as soon as it is made.
        jax.monitoring.register_event_duration_secs_listener(lambda *a, **_: compilations.append(a))
        for _ in range(3):
            compilations.clear()
            nq.ols(x, x, method="cholesky")
        assert not compilations


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
def test_compiled_programs_do_not_use_up_the_memory_maps():
    pytest.importorskip("jax")
    limit = int(Path("/proc/sys/vm/max_map_count").read_text())
    if limit > 2**17:
        pytest.skip("the limit has been raised too far to reach")
    spawn = multiprocessing.get_context("spawn")
    child = spawn.Process(target=compile_with_few_memory_maps_left, args=(limit,))
    child.start()
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize("alpha", [0.0, 1.0])
@pytest.mark.parametrize("sizes", [1, 30], ids=["even", "uneven"])
@pytest.mark.parametrize("shape", [(5000, 20), (300, 50, 8), (20, 500)], ids=str)
def test_a_well_conditioned_fit_seldom_waits_for_the_device(monkeypatch, shape, sizes, alpha):
    xp = pytest.importorskip("array_api_strict")
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) * np.geomspace(1, sizes, shape[-1])
    y, weights = rng.normal(size=shape[:-1]), rng.uniform(1, 2, shape[:-1])
    X, y, weights, device_alpha = (
        xp.asarray(a, device=xp.Device("device1")) for a in (X, y, weights, alpha)
    )
    waits = []
    for name in "__bool__", "__int__", "__float__", "__index__":
        read = getattr(type(X), name)
        monkeypatch.setattr(type(X), name, lambda a, read=read: (waits.append(a), read(a))[1])
    nq.ridge(X, y, alpha, weights=weights)
    assert 1 <= len(waits) <= 5
    waits.clear()
    nq.ridge(X, y, device_alpha, weights=weights)
    assert len(waits) <= 6  # one more, to refuse a negative alpha
