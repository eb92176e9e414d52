"""Data that do not fit in memory: memory maps, Dask arrays and streams."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

COLUMNS = 100

#: y is exactly `X @ COEF` plus noise that the columns cannot fit, so this is the answer.
COEF = np.arange(1.0, COLUMNS + 1)

CHUNK_ROWS = 50_000


def chunk(number):
    """Rows come in equal pairs whose noise has opposite signs."""
    rng = np.random.default_rng(number)
    X = np.tile(rng.integers(-1000, 1000, (CHUNK_ROWS // 2, COLUMNS)) / 256, (2, 1))
    noise = rng.integers(-1000, 1000, CHUNK_ROWS // 2) / 256
    return X, X @ COEF + np.concat([noise, -noise])


def is_exact(coef):
    assert_allclose(coef, COEF, rtol=1e-9)


@pytest.fixture(scope="module")
def memory_map(tmp_path_factory):
    """5,000,000 × 100 in float64: 4 GB."""
    path, rows = tmp_path_factory.mktemp("map") / "X.npy", 5_000_000
    X, y = np.lib.format.open_memmap(path, "w+", float, (rows, COLUMNS)), np.empty(rows)
    for start in range(0, rows, CHUNK_ROWS):
        X[start : start + CHUNK_ROWS], y[start : start + CHUNK_ROWS] = chunk(start)
    X.flush()
    yield np.load(path, mmap_mode="r"), y
    path.unlink()


@pytest.mark.large
@pytest.mark.parametrize("rows", [500_000, 1_500_000, 5_000_000])
def test_memory_map(race, memory_map, rows):
    X, y = (a[:rows] for a in memory_map)
    tracemalloc.start()
    nq.ols(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    race(
        f"memory map, {COLUMNS} columns",
        f"normeq_xp, {rows:,} rows",
        lambda: nq.ols(X, y).coef,
        check=is_exact,
        warm_up=False,
        peak_bytes=peak,
        note=f"{X.nbytes / 1e9:.1f} GB read, {peak / 1e6:.1f} MB allocated",
    )


@pytest.fixture(scope="module", params=[400_000, pytest.param(2_000_000, marks=pytest.mark.large)])
def chunks(request):
    return [chunk(number) for number in range(request.param // CHUNK_ROWS)]


def dask_normal_equations(da, X, y):
    return np.linalg.solve(*da.compute(X.T @ X, X.T @ y))


DASK_SOLVERS = {
    "normeq_xp.ols": lambda da, X, y: nq.ols(X, y, intercept=False).coef,
    "dask.array.linalg.lstsq": lambda da, X, y: da.linalg.lstsq(X, y)[0].compute(),
    "solve(X.T @ X, X.T @ y), unchecked": dask_normal_equations,
}


@pytest.mark.parametrize("name", DASK_SOLVERS)
def test_dask(race, chunks, name):
    da = pytest.importorskip("dask.array")
    X, y = (
        da.concatenate([da.from_array(a, chunks=-1, name=False) for a in parts]).persist()
        for parts in zip(*chunks, strict=True)
    )
    race(
        f"Dask's threads, {len(y):,} × {COLUMNS}",
        name,
        lambda: DASK_SOLVERS[name](da, X, y),
        check=is_exact,
        rounds=1 if "lstsq" in name else 3,
        warm_up=False,
    )


def stream_raw_sums(chunks):
    gram, cross = np.zeros((COLUMNS, COLUMNS)), np.zeros(COLUMNS)
    for X, y in chunks:
        gram += X.T @ X
        cross += X.T @ y
    return np.linalg.solve(gram, cross)


def stream_qr(chunks):
    factor = np.zeros((0, COLUMNS + 1))
    for X, y in chunks:
        factor = np.linalg.qr(np.vstack([factor, np.column_stack([X, y])]), mode="r")
    return np.linalg.solve(factor[:-1, :-1], factor[:-1, -1])


STREAMS = {
    "normeq_xp.Moments": lambda chunks: (
        sum(nq.Moments.of(X, y) for X, y in chunks).ols(intercept=False).coef
    ),
    "numpy.linalg.qr, chunk by chunk": stream_qr,
    "sums of X.T @ X, unchecked": stream_raw_sums,
}


@pytest.mark.parametrize("name", STREAMS)
def test_stream(race, name):
    chunks = [chunk(number) for number in range(4)]
    race(
        f"one pass, 4 chunks of {CHUNK_ROWS:,} × {COLUMNS}",
        name,
        lambda: STREAMS[name](chunks),
        check=is_exact,
        warm_up=False,
    )
