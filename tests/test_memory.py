"""A tall fit of a NumPy array or memory map holds a few blocks of it, never a copy."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

import normeq_xp as nq

#: One float64 for each row would take 72 MB, so even a copy of y or the weights breaks the bound.
ROWS = 9_000_000
BOUND = 64e6

COEF = np.array([2.0, -3.0])


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = rng.integers(-20, 20, (ROWS, 2), dtype=np.int8)
    return X, 2 * X[:, 0] - 3 * X[:, 1], rng.integers(0, 3, ROWS, dtype=np.int8)


def within_bound(function, *args, **kwargs):
    with threadpool_limits(2):  # each thread has blocks of its own
        tracemalloc.start()
        try:
            result = function(*args, **kwargs)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak <= BOUND
    return result


FITS = {
    "ols": lambda X, y, weights: nq.ols(X, y).coef,
    "weighted ridge": lambda X, y, weights: (
        nq.ridge(X, y, 1e-6, weights=weights, standardize=True).coef
    ),
    "lstsq": lambda X, y, weights: nq.lstsq(X, y)[0],
    "Moments": lambda X, y, weights: nq.Moments.of(X, y, weights=weights).ols().coef,
}


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("name", FITS)
def test_integers(table, name, order):
    X, y, weights = table
    assert_allclose(within_bound(FITS[name], np.asarray(X, order=order), y, weights), COEF, 1e-10)


@pytest.mark.parametrize(("order", "dtype"), [("C", "<f8"), ("F", "<f4"), ("F", ">i2")])
def test_memory_map(table, tmp_path, order, dtype):
    X, y, weights = table
    path = tmp_path / "X.npy"
    np.save(path, X.astype(dtype, order=order))
    fit = within_bound(nq.ols, np.load(path, mmap_mode="r"), y, weights=weights)
    path.unlink()
    assert_allclose(fit.coef, COEF, rtol=1e-6 if dtype == "<f4" else 1e-12)


def test_stable_path(table):
    X, y, weights = table
    fit = within_bound(nq.ols, X[:, [0, 0, 1]], y, weights=weights)
    assert (fit.method, fit.rank) == ("svd", 2)
    assert_allclose(fit.coef, [1, 1, -3], rtol=1e-12)


def test_alpha_for_each_target(table):
    X, y, _ = (a[:1_100_000] for a in table)
    fit = within_bound(nq.ridge, X, np.tile(y[:, None], 9), np.arange(9) // 8 * 1e30)
    assert_allclose(fit.coef, np.outer(COEF, np.arange(9) < 8), atol=1e-12)


def test_many_columns():
    rng = np.random.default_rng(1)
    X = rng.integers(-20, 20, (100_000, 100), dtype=np.int8)
    y = X.sum(axis=1)
    assert_allclose(within_bound(nq.ols, np.asfortranarray(X), y).coef, 1, rtol=1e-12)


def test_finding_a_bad_value(table):
    X, y, _ = table
    X = X.astype(np.float32)
    X[-1, 1] = np.nan

    def refused():
        with pytest.raises(ValueError, match="column 1"):
            nq.ols(X, y)

    within_bound(refused)
