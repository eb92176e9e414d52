"""Data that do not fit in memory: memory maps, Dask arrays and streams."""

import tracemalloc
from functools import partial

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


def is_exact(name, coef):
    assert_allclose(coef, COEF, rtol=1e-9)


@pytest.fixture
def memory_map(tmp_path):
    """5,000,000 × 100 in float64: 4 GB."""
    path, rows = tmp_path / "X.npy", 100 * CHUNK_ROWS
    X, y = np.lib.format.open_memmap(path, "w+", float, (rows, COLUMNS)), np.empty(rows)
    for start in range(0, rows, CHUNK_ROWS):
        X[start : start + CHUNK_ROWS], y[start : start + CHUNK_ROWS] = chunk(start)
    X.flush()
    yield np.load(path, mmap_mode="r"), y
    path.unlink()


@pytest.mark.large
def test_memory_map(race, memory_map):
    X, y = memory_map
    lengths = {f"normeq_xp, {rows:,} rows": rows for rows in (len(y) // 10, len(y))}

    def fit(rows):
        return nq.ols(X[:rows], y[:rows]).coef

    def check(name, coef):
        is_exact(name, coef)
        tracemalloc.start()
        fit(lengths[name])
        read, peak = X[: lengths[name]].nbytes, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return {"note": f"{read / 1e9:.1f} GB read, {peak / 1e6:.1f} MB allocated"}

    calls = {name: partial(fit, rows) for name, rows in lengths.items()}
    race(f"memory map, {COLUMNS} columns", calls, check)


def dask_normal_equations(da, X, y):
    return np.linalg.solve(*da.compute(X.T @ X, X.T @ y))


DASK_SOLVERS = {
    "normeq_xp.ols": lambda da, X, y: nq.ols(X, y, intercept=False).coef,
    "dask.array.linalg.lstsq": lambda da, X, y: da.linalg.lstsq(X, y)[0].compute(),
    "solve(X.T @ X, X.T @ y), unchecked": dask_normal_equations,
}


def test_dask(race):
    da = pytest.importorskip("dask.array")
    chunks = map(chunk, range(8))
    X, y = (
        da.concatenate([da.from_array(a, chunks=-1, name=False) for a in parts]).persist()
        for parts in zip(*chunks, strict=True)
    )
    calls = {name: partial(solve, da, X, y) for name, solve in DASK_SOLVERS.items()}
    race(f"Dask's threads, {len(y):,} × {COLUMNS}", calls, is_exact)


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


def test_stream(race):
    chunks = [chunk(number) for number in range(4)]
    calls = {name: partial(solve, chunks) for name, solve in STREAMS.items()}
    race(f"one pass, 4 chunks of {CHUNK_ROWS:,} × {COLUMNS}", calls, is_exact)
