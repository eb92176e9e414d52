"""Sparse tables give what dense ones do. Here even small ones are kept sparse."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from threadpoolctl import threadpool_limits

import normeq_xp as nq
from normeq_xp._backends import sparse_table
from normeq_xp._direct.stable.pivots import Vectors, greedily

from . import exact

FORMATS = "csr", "csc", "coo", "lil", "dok", "bsr"


@pytest.fixture(autouse=True)
def never_dense(monkeypatch):
    monkeypatch.setattr(sparse_table, "LARGEST_DENSE", 0)
    monkeypatch.setattr("normeq_xp._direct.wide.sparse.LARGEST_DENSE_PART", 0)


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
    assert_allclose(found.confidence_interval(given), dense.confidence_interval(X), rtol=1e-10)
    for select, cv in (nq.ridge_cv, None), (nq.ridge_cv, 3), (nq.lasso_cv, 3):
        options = {"cv": cv, "weights": weights, "standardize": True}
        found, dense = (select(a, y, [0.01, 1], **options) for a in (given, X))
        assert_allclose(found.mse, dense.mse, rtol=1e-9)
        assert_same_fit(found.fit, dense.fit)


@pytest.mark.parametrize("cov", ["cluster", "HAC"])
def test_scores_are_summed_across_blocks(monkeypatch, cov):
    monkeypatch.setattr("normeq_xp._backends.sparse_backend.LARGEST_BLOCK", 100)
    X, y = table(200, 8, targets=(2,))
    options = {"groups": np.arange(200) ** 2 % 17} if cov == "cluster" else {"lags": 3}
    options |= {"cov": cov, "weights": np.arange(200) % 4}
    found, dense = (nq.summary(a, y, **options) for a in (sparse.csr_array(X), X))
    assert_allclose(found.stderr, dense.stderr, rtol=1e-10)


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


def awkward_wide(case):
    X, y = table(40, 400, 0.05, targets=(2,))
    i = np.arange(40)
    X = {
        "plain": X,
        "offset": np.c_[X, 1.7e9 + 86400 * i, 1.7e9 + i**2],
        "repeated rows": np.r_[X[:30], X[:9], 0 * X[:1]],
        "low rank": np.c_[one_hot(40, [6, 5])[0].toarray(), 0 * X][:, np.arange(300) % 15],
        "units": X * np.geomspace(1e-6, 1e6, 400),
        "close rows": np.r_[X[:39], X[:1] + 1e-8 * X[39:]],
        "empty": 0 * X,
    }[case]
    return X, y


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "case", ["plain", "offset", "repeated rows", "low rank", "units", "close rows", "empty"]
)
def test_wide(case, weighted):
    X, y = awkward_wide(case)
    weights = np.arange(40) % 5 * 0.3 + (case == "close rows") if weighted else None
    for alpha, intercept, standardize in (0, True, False), (0, False, False), (0.1, True, weighted):
        options = {"weights": weights, "intercept": intercept, "standardize": standardize}
        fit, dense = (nq.ridge(a, y, alpha, **options) for a in (sparse.csr_array(X), X))
        assert fit.rank == dense.rank
        assert 0.05 < fit.cond / dense.cond < 20
        assert fit.error < 1e-10
        assert_within(fit, dense, X)


@pytest.mark.parametrize("alpha", [1e-8, 1e-4])
def test_repeated_rows_under_a_weak_penalty(alpha):
    """Their residual meets any rounding of the rows' span, which only alpha then resists."""
    X, y = awkward_wide("repeated rows")
    fit = nq.ridge(sparse.csr_array(X), y, alpha)
    assert fit.error < 1e-12
    assert_within(fit, nq.ridge(X, y, alpha), X)


def test_a_doubtful_wide_table_that_fits_a_block_gets_all_digits(monkeypatch):
    monkeypatch.setattr("normeq_xp._direct.wide.sparse.LARGEST_DENSE_PART", 40 * 400)
    X, y = awkward_wide("plain")
    X[1] = X[0] * (1 + 1e-8 * np.cos(np.arange(400)))
    fit = nq.ols(sparse.csr_array(X), y)
    assert fit.error < 1e-12
    assert_allclose(fit.coef, nq.ols(X, y).coef, rtol=1e-12, atol=1e-12 * abs(fit.coef).max())


def ill_conditioned_wide(case):
    (X, y), i = table(9, 20, 0.6), np.arange(9)
    X[1] = X[0] * (1 + 1e-10 * np.cos(np.arange(20)))
    X = {
        "close rows": X,
        "repeated too": np.r_[X[:7], X[5:7]],
        "dependent giants": np.c_[X, 1e15 * (i // 2), 1e15 * (i // 3), 1e15 * (i // 2 + i // 3)],
        "told apart by a tiny column": np.c_[np.r_[X[:1], X[:1], X[2:]], 1e-20 * (i == 1)],
        "offset": np.c_[X, 100 + i // 2],
    }[case]
    return X, y


@pytest.mark.parametrize(
    "case",
    ["close rows", "repeated too", "dependent giants", "told apart by a tiny column", "offset"],
)
def test_a_doubtful_wide_table_of_many_blocks_gets_all_digits(monkeypatch, case):
    monkeypatch.setattr("normeq_xp._direct.wide.pivoted.FEWEST_COLUMNS", 1)
    X, y = ill_conditioned_wide(case)
    for alpha, options in (
        (0, {}),
        (0, {"intercept": False, "weights": np.arange(1, 10) % 4}),
        (2.0**-60, {}),
        (2.0**-60, {"penalty": np.arange(X.shape[1]) % 19}),
    ):
        fit, truth = (
            nq.ridge(sparse.csr_array(X), y, alpha, **options),
            exact.ridge(X, y, alpha, **options),
        )
        assert truth.error_of(fit) < min(1e-12, 10 * fit.error)
        assert truth.intercept_error_of(fit) < 1e-12
        assert fit.error < 1e-10
        assert fit.rank == truth.rank
        assert 0.1 < fit.cond / truth.cond < 10 or truth.cond > 1e12


def test_the_error_of_a_small_pivot_reaches_nearly_parallel_large_columns():
    rows = [[-0.9, -0.9, 1, 0, 0.2, -0.8, 0, 0.9], [0, 0, 0, 0, 0.4, -2.1, 0.3, 1]]
    X = np.repeat(rows, [2, 1], axis=0) + np.array([0, 0, 1.7e9, 2e3, 2e3, 1.7e9, 1e6, 1e6])
    X[1, :2] -= 1e-11
    y = 1e6 + np.array([1, -1, -1])
    fit = nq.ridge(sparse.csr_array(X), y, 1.0, intercept=False)
    assert fit.ok
    assert exact.ridge(X, y, 1.0, intercept=False).error_of(fit) < 10 * fit.error


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_of_a_wide_table_that_depend_to_their_rounding(dtype):
    """Without a penalty that rounding is dropped, and a weak one lets it count."""
    X, y = awkward_wide("plain")
    X = np.r_[X[:39], 0.3 * X[:1] + X[1:2] / 7].astype(dtype)
    for alpha in 0, 1e-15:
        fit, dense = (nq.ridge(a, y, alpha) for a in (sparse.csr_array(X), X))
        assert fit.rank == dense.rank
        assert_same_fit(fit, dense)


def test_rows_that_differ_by_little_more_than_rounding_keep_their_rank():
    X, y = awkward_wide("plain")
    X[1] = X[0] * (1 + 3e-12 * np.cos(np.arange(400)))
    assert nq.ols(sparse.csr_array(X), y).rank == nq.ols(X, y).rank == 39


@np.errstate(divide="ignore")
def test_a_tiny_last_pivot_is_found_without_trying_every_column():
    rows = np.random.default_rng(0).normal(size=(1, 2000, 4)) * [1, 1, 1, 1e-10]
    rows[0, 0, 3], sizes = 1, np.ones((1, 2000, 1))
    sizes[0, 0], tried, vectors = 1e-9, [], Vectors.of(np.linalg.qr(rows)[0])
    counting = vectors._replace(row=lambda best: tried.append(best) or vectors.row(best))
    chosen = greedily(counting, 4 * sizes[:, -1:], np.log(sizes), 1e-14 * sizes[:, -1:])
    assert chosen.sum() == 4
    assert len(tried) < 20


def test_dependent_free_columns_lower_the_rank_of_a_wide_table():
    X, y = awkward_wide("plain")
    X[:, 1] = X[:, 0] = np.arange(40) % 3
    fit, dense = (nq.ridge(a, y, 1.0, penalty=np.arange(400) > 1) for a in (sparse.csr_array(X), X))
    assert fit.rank == dense.rank == 399
    assert_same_fit(fit, dense)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("free", [5, 6, 9])
def test_as_many_free_columns_as_rows_lower_the_rank(free, standardize):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(6, 14)) * (rng.random((6, 14)) < 0.7), rng.normal(size=6)
    options = {"penalty": np.arange(14) >= free, "standardize": standardize}
    fit = nq.ridge(sparse.csr_array(X), y, 1.0, **options)
    assert (fit.ok, fit.rank) == (True, exact.ridge(X, y, 1.0, **options).rank)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_nearly_parallel_free_columns_of_a_wide_table_keep_their_digits(seed, intercept):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(4, 11)), rng.normal(size=4)
    X[:, 1] = X[:, 0] + 1e-10 * X[:, 1]
    options = {"penalty": np.arange(11) > 1, "standardize": True, "intercept": intercept}
    fit = nq.ridge(sparse.csr_array(X), y, 1e-10, **options)
    assert fit.ok
    assert exact.ridge(X, y, 1e-10, **options).error_of(fit) <= 10 * fit.error


def assert_within(fit, dense, X):
    """`error` covers the miss, with each coefficient weighed by its column."""
    miss, size = (np.linalg.norm(X.std(axis=0) * a.T) for a in (fit.coef - dense.coef, dense.coef))
    assert miss <= (fit.error + dense.error) * size
    atol = 1e3 * (fit.error + dense.error) + 1e-9
    assert_allclose(fit.predict(sparse.csr_array(X)), dense.predict(X), atol=atol)


@pytest.fixture
def never_factored(monkeypatch):
    monkeypatch.setattr("normeq_xp._design.sparse.LARGEST_SIDE", 10)


@pytest.mark.parametrize("alpha", [0.0, 1e-3, [0.1, 10.0]])
@pytest.mark.parametrize("case", ["plain", "one-hot", "offset", "wide"])
def test_large_tables_iterate(never_factored, case, alpha):
    X, y = table(*((30, 200) if case == "wide" else (600, 60)), 0.1, targets=(2,))
    if case in ("one-hot", "offset"):
        X = one_hot(600, [50, 20, 3])[0].toarray()
    X = np.c_[X, 1.7e9 + 86400 * np.arange(600), 0 * y] if case == "offset" else X
    for options in (
        {},
        {"weights": np.arange(len(X)) % 3, "standardize": True},
        {"intercept": False},
    ):
        fit, dense = (nq.ridge(a, y, alpha, **options) for a in (sparse.csr_array(X), X))
        assert fit.method == "cg"
        assert fit.error < 1e-8
        assert fit.rank in (dense.rank, -1)
        assert_within(fit, dense, X)


@pytest.mark.parametrize("levels", [[40], [5, 500, 200, 30]])
def test_categories_take_few_steps(never_factored, monkeypatch, levels):
    """Columns at unit norm alone take over 60 for the four factors. Threads share the products."""
    monkeypatch.setattr("normeq_xp._iterative.schur.MOST_STEPS", 32)
    monkeypatch.setattr("normeq_xp._iterative.sparse.MOST_STEPS", 1)  # no second round
    monkeypatch.setattr(sparse_table, "LEAST_PART", 1000)
    X, y = one_hot(2000, levels)
    with threadpool_limits(2):
        fit = nq.ridge(X, y, 1.0)
    assert fit.error < 1e-10
    assert_within(fit, nq.ridge(X.toarray(), y, 1.0), X.toarray())


def test_an_iteration_that_cannot_vouch_says_so(never_factored):
    X, y = table(300, 30)
    X[:, 0] = X[:, 1] * (1 + 1e-10 * np.cos(np.arange(300)))
    with pytest.warns(nq.AccuracyWarning):
        assert not nq.ols(sparse.csr_array(X), y).ok


@pytest.mark.parametrize("solver", [nq.conjugate_gradient, nq.gradient_descent])
def test_the_iterative_solvers(solver):
    X, y = table(200, 20, targets=(2,))
    X, options = np.c_[X, 1.7e9 + np.arange(200)], {"weights": np.arange(200) % 3}
    fit = solver(sparse.csr_array(X), y, alpha=0.5, **options)
    assert_same_fit(fit, nq.ridge(X, y, 0.5, **options), 1e-8)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("shape", ["wide", "large"])
def test_cross_validation_without_a_gram_matrix(request, shape, standardize):
    if shape == "large":
        request.getfixturevalue("never_factored")
    X, y = awkward_wide("offset") if shape == "wide" else table(200, 30, targets=(2,))
    options = {"weights": np.arange(len(X)) % 4, "standardize": standardize}
    options["penalty"] = np.arange(X.shape[1]) % 100 if standardize else None
    for cv in [3] if standardize or shape == "large" else [3, None]:
        given = sparse.csr_array(X)
        found, dense = (nq.ridge_cv(a, y, [0.1, 3], cv=cv, **options) for a in (given, X))
        assert_allclose(found.mse, dense.mse, rtol=1e-8)
        assert_allclose(found.path, dense.path, atol=1e-8)
        assert_allclose(found.term_sd, dense.term_sd, rtol=1e-12)


@pytest.mark.parametrize("shape", ["tall", "wide", "large"])
def test_penalties_and_bounds(request, shape):
    if shape == "large":
        request.getfixturevalue("never_factored")
    X, y = table(*((30, 400) if shape == "wide" else (600, 400)), 0.3, targets=(2,))
    factors = np.r_[0, 0, np.arange(398) % 3 + 0.5]
    options = {"penalty": factors, "weights": np.arange(len(X)) % 4, "standardize": True}
    for solver, bounds in (nq.ridge, None), (nq.lasso, (-0.5, np.inf)), (nq.ridge, (0, 0.3)):
        given = sparse.csr_array(X)
        assert_same_fit(*(solver(a, y, 0.5, bounds=bounds, **options) for a in (given, X)), 1e-8)


def test_the_default_grid_of_a_wide_table_passes_over_free_columns():
    X, y = awkward_wide("plain")
    given, factors = sparse.csr_array(X), np.arange(400) > 2
    found, dense = (nq.ridge_cv(a, y, penalty=factors) for a in (given, X))
    assert_allclose(found.alphas, dense.alphas, rtol=1e-8)
    assert_allclose(found.mse, dense.mse, rtol=1e-8)


@pytest.mark.parametrize("unit", [2.0**-700, 2.0**700])
@pytest.mark.parametrize("shape", ["tall", "wide", "large"])
def test_units_change_nothing(request, shape, unit):
    if shape == "large":
        request.getfixturevalue("never_factored")
    X, y = table(*((20, 90) if shape == "wide" else (90, 20)))
    fit = nq.ols(sparse.csr_array(X * unit), y)
    assert_allclose(fit.coef * unit, nq.ols(X, y).coef, atol=1e-8)


@pytest.mark.parametrize("shape", [(40_000, 150), (300, 40_000), (6_000, 8_000)], ids=str)
def test_memory_follows_the_entries(shape):
    rng, rows = np.random.default_rng(0), shape[0]
    X = sparse.coo_array((rng.random(30_000), rng.integers(shape, size=(30_000, 2)).T), shape)
    X, y = sparse.hstack([X, 1.7e9 + np.arange(rows)[:, None]]), rng.normal(size=rows)
    tracemalloc.start()
    fit = nq.ridge(X, y, 1.0)
    fit.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.ok
    assert peak < 8 * np.prod(shape) / 3


LARGE, WIDE = sparse.eye_array(6000, format="csr"), sparse.eye_array(20, 100, format="csr")


@pytest.mark.parametrize(
    ("call", "X", "options", "message"),
    [
        (nq.ols, LARGE, {"method": "qr"}, "method='qr'.*5,000 rows or columns"),
        (nq.ridge_cv, LARGE, {}, "leave-one-out.*5,000"),
        (nq.ridge_cv, LARGE, {"cv": 3}, "default grid.*5,000"),
        (nq.ridge_cv, WIDE, {"standardize": True}, "standardize and leave-one-out"),
        (nq.summary, LARGE, {}, "summary.*5,000 columns"),
        (nq.summary, LARGE[:, :3], {"absorb": np.arange(6000) % 5}, "absorb"),
        (nq.ols, WIDE, {"degree": 2}, "degree"),
        (nq.conjugate_gradient, LARGE[:, :3], {"degree": 2}, "degree in an iterative"),
    ],
)
def test_what_is_refused_is_named(call, X, options, message):
    with pytest.raises(ValueError, match=f"(?=.*sparse).*{message}"):
        call(X, np.arange(X.shape[0]), **options)
