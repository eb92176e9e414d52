"""Sparse tables give what dense ones do. Here even small ones are kept sparse."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import normeq_xp as nq
from normeq_xp._backends import sparse_table

FORMATS = "csr", "csc", "coo", "lil", "dok", "bsr"


@pytest.fixture(autouse=True)
def never_dense(monkeypatch):
    monkeypatch.setattr(sparse_table, "LARGEST_DENSE", 0)


def table(rows, columns, density=0.2, targets=(), seed=0):
    rng = np.random.default_rng(seed)
    X = rng.lognormal(size=(rows, columns)) * (rng.random((rows, columns)) < density)
    return X, X @ rng.normal(size=(columns, *targets)) + rng.normal(size=(rows, *targets)) + 3


def assert_same_fit(fit, expected, rtol=1e-11):
    assert fit.ok
    assert_allclose(fit.coef, expected.coef, rtol=rtol, atol=rtol * abs(expected.coef).max())
    assert_allclose(fit.intercept, expected.intercept, rtol=rtol, atol=rtol)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", FORMATS)
def test_every_format(form, kind):
    X, y = table(60, 5)
    given = getattr(sparse, f"{form}_{kind}")(X)
    fit, dense = nq.ridge(given, y, 1.0), nq.ridge(X, y, 1.0)
    assert_same_fit(fit, dense)
    assert type(fit.predict(given)) is np.ndarray
    assert_allclose(fit.predict(given), dense.predict(X), rtol=1e-12)
    assert_allclose(fit.score(given, y), dense.score(X, y), rtol=1e-12)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.int64, np.float32])
def test_every_type(dtype):
    X, y = table(60, 5)
    X, y = (X * 9).astype(dtype), y.astype(np.float32)
    given = sparse.csr_array(X)
    given.indices, given.indptr = given.indices.astype(np.int64), given.indptr.astype(np.int64)
    fit, dense = nq.ols(given, y), nq.ols(X, y)
    assert fit.coef.dtype == fit.predict(given).dtype == dense.coef.dtype
    assert_same_fit(fit, dense, 100 * np.finfo(fit.coef.dtype).eps)


def test_repeated_entries_are_summed_in_a_copy():
    X = sparse.csr_array(([1.0, 1, 1, 3, 4], [0] * 5, [0, 1, 3, 4, 5]))
    assert_allclose(nq.lasso(X, [2, 4, 6, 8], 0.1).coef, [1.92])
    assert_array_equal(X.data, [1, 1, 1, 3, 4])
    assert_array_equal(X.indptr, [0, 1, 3, 4, 5])


def test_long_integers_are_exact():
    i = np.arange(30)
    X = sparse.csr_array(np.c_[1_700_000_000_000_000_000 + 1000 * i, i % 3 == 0])
    y = i + 5 * (i % 3 == 0)
    fit = nq.ols(X, y)
    assert_allclose(fit.coef, [0.001, 5], rtol=1e-12)
    assert_allclose(fit.predict(X), y, atol=1e-12)


def test_moments_summary_and_selection():
    X, y = table(200, 8, targets=(2,))
    given, weights = sparse.csr_array(X), np.arange(200) % 4
    assert_same_fit(nq.Moments.of(given, y, weights=weights).ols(), nq.ols(X, y, weights=weights))
    found, dense = (nq.summary(a, y, weights=weights, cov="HC3") for a in (given, X))
    assert_allclose(found.stderr, dense.stderr, rtol=1e-10)
    for select, cv in (nq.ridge_cv, None), (nq.ridge_cv, 3), (nq.lasso_cv, 3):
        options = {"cv": cv, "weights": weights, "standardize": True}
        found, dense = (select(a, y, [0.01, 1], **options) for a in (given, X))
        assert_allclose(found.mse, dense.mse, rtol=1e-9)
        assert_same_fit(found.fit, dense.fit)


def test_bad_values_are_named():
    X, y = table(60, 5)
    X[7, 3] = np.nan
    with pytest.raises(ValueError, match="X has NaN or inf in column 3"):
        nq.ols(sparse.csr_array(X), y)
    with pytest.raises(TypeError, match="sparse and complex"):
        nq.ols(sparse.csr_array(X + 1j), y)
    with pytest.raises(ValueError, match="indices"):
        nq.ols(sparse.csr_array(([1.0, 2], [0, 9], [0, 1, 2]), (2, 2)), [1, 2])


def one_hot(rows, levels, seed=0):
    """Every level of each factor has a column, so each factor sums to the intercept's."""
    rng = np.random.default_rng(seed)
    codes = (
        np.column_stack([rng.integers(n, size=rows) for n in levels]) + np.cumsum([0, *levels])[:-1]
    )
    starts = np.arange(rows + 1) * len(levels)
    X = sparse.csr_array((np.ones(codes.size), codes.ravel(), starts), (rows, sum(levels)))
    return X, X @ rng.normal(size=sum(levels)) + rng.normal(size=rows)


@pytest.mark.parametrize("step", [1, 86400])
@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_an_offset_column(step, alpha):
    X, y = table(200, 5)
    X, y = np.c_[X > 0, 1.7e9 + step * np.arange(200)], y + np.arange(200) / 10
    fit, dense = nq.ridge(sparse.csr_array(X), y, alpha), nq.ridge(X, y, alpha)
    assert_allclose(fit.coef, dense.coef, rtol=1e-11)
    assert_allclose(fit.predict(sparse.csr_array(X)), dense.predict(X), rtol=1e-12)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("case", ["plain", "dependent", "units", "close", "extreme"])
def test_the_whole_ladder(case, intercept, weighted):
    X, y = one_hot(1500, [12, 3, 9])
    X, i = X.toarray(), np.arange(1500)
    X = {
        "plain": X[:, 1:-10] * np.cos(i)[:, None],
        "dependent": np.c_[X, 0 * i, 1 + 0 * i, 1.7e9 + i],
        "units": np.c_[X, X[:, :2] * 2.0**20],
        "close": np.c_[X, X[:, 0] * (1 + 1e-9 * np.cos(i))],
        "extreme": X * 2.0**-600,
    }[case]
    options = {"intercept": intercept, "weights": i % 5 * 0.3 if weighted else None}
    y = np.c_[y, y * y]
    for alpha in 0.0, 1e-3:
        fit, dense = (nq.ridge(a, y, alpha, **options) for a in (sparse.csr_array(X), X))
        assert fit.rank == dense.rank
        assert fit.error < max(1e-12, 10 * dense.error)
        assert_same_fit(fit, dense, 10 * (fit.error + dense.error))
