"""Dask arrays: the answers of NumPy arrays, from few reads and little traffic."""

import runpy
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

from . import exact

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

UNEVEN = (7, 0, 1, 12, 0, 0, 3, 2, 5, 10)


def table(cond=10.0, rows=40, columns=4):
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(n, columns)))[0] for n in (rows, columns))
    X = left * np.geomspace(1, 1 / cond, columns) @ right
    return X, X @ rng.normal(size=columns) + rng.normal(size=rows)


def lazy(values, sizes=UNEVEN, *, known=True, reads=None):
    """`values` in chunks of `sizes` rows. Each time that a chunk is made, `reads` counts it."""

    def read(start, stop):
        if reads is not None:
            reads.append((start, stop))
        return values[start:stop]

    def chunk(number, start, stop):
        shape = (stop - start if known else np.nan, *values.shape[1:])
        return da.from_delayed(dask.delayed(read, pure=False)(start, stop), shape, values.dtype)

    edges = pairwise(np.cumsum([0, *sizes]).tolist())
    return da.concatenate([chunk(i, *edge) for i, edge in enumerate(edges)])


def assert_exact(fit, truth):
    assert type(fit.coef) is np.ndarray
    assert (fit.ok, fit.rank) == (True, truth.rank)
    assert max(truth.error_of(fit), truth.intercept_error_of(fit)) <= 1e-12


CHUNKINGS = {
    "even": lambda X, y: (da.from_array(X, (10, -1)), da.from_array(y, 10)),
    "one chunk": lambda X, y: (da.from_array(X), da.from_array(y)),
    "uneven and empty": lambda X, y: (da.from_array(X, (UNEVEN, -1)), da.from_array(y, (UNEVEN,))),
    "columns": lambda X, y: (da.from_array(X, (15, 3)), da.from_array(y, 11)),
    "unknown": lambda X, y: (lazy(X, known=False), lazy(y, known=False)),
    "unknown, columns": lambda X, y: (lazy(X, known=False).rechunk({1: 2}), lazy(y, known=False)),
    "unknown, fewer": lambda X, y: (lazy(X, known=False), lazy(y, (25, 15), known=False)),
    "unknown, shifted": lambda X, y: (
        lazy(X, (9, 31), known=False),
        lazy(y, (25, 15), known=False),
    ),
    "unknown X, NumPy y": lambda X, y: (lazy(X, known=False), y),
    "NumPy X": lambda X, y: (X, lazy(y)),
}


@pytest.mark.parametrize("chunking", CHUNKINGS)
@pytest.mark.parametrize("cond", [1e1, 1e11])
def test_full_accuracy_with_any_chunks(chunking, cond):
    X, y = table(cond)
    assert_exact(nq.ols(*CHUNKINGS[chunking](X, y)), exact.ridge(X, y))


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0.0},
        {"alpha": 2.0, "standardize": True, "intercept": False},
        {"alpha": 1.0, "degree": 2},
    ],
    ids=str,
)
def test_weights_integers_and_dependent_columns(known, options):
    rng = np.random.default_rng(1)
    X, y, weights = rng.integers(-9, 9, (40, 3)), rng.integers(-9, 9, 40), rng.integers(0, 3, 40)
    X[:, 2] = X[:, 0] + X[:, 1]
    A, b, w = (lazy(a, known=known) for a in (X, y, weights))
    fit = nq.ridge(A, b, weights=w, **options)
    assert_exact(fit, exact.ridge(X, y, weights=weights, **options))
    predicted = fit.predict(A)
    assert isinstance(predicted, da.Array)
    assert_allclose(predicted.compute(), fit.predict(X), atol=1e-13)
    assert_allclose(float(fit.score(A, b, weights=w)), fit.score(X, y, weights=weights))


@pytest.mark.parametrize("known", [True, False])
def test_wide(known):
    X, y = table(rows=9, columns=5)[0].T, np.arange(5.0)
    fit = nq.ols(lazy(X, (2, 3), known=known), lazy(y, (2, 3), known=known))
    assert_exact(fit, exact.ridge(X, y))


@pytest.mark.parametrize("known", [True, False])
def test_each_target_has_its_alpha(known):
    X, Y = table()[0], np.random.default_rng(2).normal(size=(40, 10))
    alphas = np.arange(10.0) % 2
    fit = nq.ridge(lazy(X, known=known), lazy(Y, known=known), da.from_array(alphas))
    for alpha in 0, 1:
        expected = exact.ridge(X, Y[:, alpha::2], alpha).coef.astype(float)
        assert_allclose(fit.coef[:, alpha::2], expected, rtol=1e-11)


@pytest.mark.parametrize("method", ["cholesky", "lu", "qr", "svd"])
def test_named_methods_read_once(method):
    (X, y), reads = table(), []
    assert_exact(nq.ols(lazy(X, reads=reads), lazy(y), method=method), exact.ridge(X, y))
    assert len(reads) <= len(UNEVEN)


def test_lstsq_and_moments():
    X, y = table()
    A, b = lazy(X, known=False), lazy(y, known=False)
    for ours, theirs in zip(nq.lstsq(A, b), np.linalg.lstsq(X, y), strict=True):
        assert_allclose(ours, theirs, rtol=1e-11)
    assert_exact((nq.Moments.empty(4, like=A) + nq.Moments.of(A, b)).ols(), exact.ridge(X, y))


OTHER_CALLS = {
    "lasso": lambda X, y: nq.lasso(X, y, 0.001).coef,
    "lasso_cv": lambda X, y: nq.lasso_cv(X, y, [0.01, 0.001], cv=2).mse,
    "polynomial_features": lambda X, y: nq.polynomial_features(X, 2),
    "Scaler": lambda X, y: nq.Scaler.of(X).transform(X),
    "robust Scaler": lambda X, y: nq.Scaler.of(X, robust=True).transform(X),
    "metrics": lambda X, y: [metric(y, X[:, 0]) for metric in (nq.mse, nq.mae, nq.r2)],
}


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("name", OTHER_CALLS)
def test_other_functions_answer_as_for_numpy(name, known):
    (X, y), call = table(), OTHER_CALLS[name]
    found = call(lazy(X, known=known), lazy(y, known=known))
    assert_allclose(np.asarray(found), call(X, y), rtol=1e-9)


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("cv", [None, 3, "labels", "overlapping"])
def test_ridge_cv_equals_exact_refits(known, cv):
    X, y = table(rows=20)
    X[:, 3] = np.arange(20) == 7  # a leverage of nearly 1, which leave-one-out must refit
    rows, weights, alphas = np.arange(20), 1 + np.arange(20) % 3, [1e-12, 0.5]
    tests = {
        None: rows[:, None],
        3: np.array_split(rows, 3),
        "labels": [rows[::2], rows[1::2]],
        "overlapping": [rows[:8], rows[5:12]],
    }[cv]
    splits = [(np.setdiff1d(rows, test), test) for test in tests]

    def exact_mse(alpha):
        squares = 0
        for train, test in splits:
            fit = exact.ridge(X[train], y[train], alpha, weights=weights[train])
            misfit = exact.rational(X[test]) @ fit.coef[:, 0] + fit.intercept - y[test]
            squares += weights[test] @ misfit**2
        return float(squares) / sum(weights[test].sum() for test in tests)

    A, b, w = (lazy(a, (6, 0, 1, 13), known=known) for a in (X, y, weights))
    cv = {"labels": da.arange(20) % 2, "overlapping": splits}.get(cv, cv)
    selection = nq.ridge_cv(A, b, alphas, cv=cv, weights=w)
    assert type(selection.mse) is type(selection.path) is np.ndarray
    assert_allclose(selection.mse, [exact_mse(alpha) for alpha in alphas], rtol=1e-8)
    assert_exact(selection.fit, exact.ridge(X, y, float(selection.alpha), weights=weights))


@pytest.mark.parametrize(("cv", "most"), [(None, 4), (5, 6)])
def test_ridge_cv_reads_a_few_times_for_many_alphas(cv, most):
    reads = []
    both = lazy(np.column_stack(table(rows=3000)), (300,) * 10, reads=reads)
    nq.ridge_cv(both[:, :-1], both[:, -1], np.geomspace(1e-3, 1e2, 30), cv=cv)
    assert max(Counter(reads).values()) <= most


def test_float32_stays_float32():
    X, y = (a.astype(np.float32) for a in table())
    fit = nq.ols(lazy(X), lazy(y))
    assert fit.coef.dtype == np.float32
    assert exact.ridge(X, y).error_of(fit) < 1e-6


@pytest.mark.parametrize("known", [True, False])
def test_well_conditioned_fit_reads_twice_at_most(known):
    reads = []
    both = lazy(np.column_stack(table(rows=3000)), (1000, 500, 1500), known=known, reads=reads)
    nq.ols(both[:, :-1], both[:, -1])
    assert len(Counter(reads)) == 3
    assert max(Counter(reads).values()) <= 2


def test_parquet(tmp_path):
    pd, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    X, y = table()
    frame = pd.DataFrame(X, columns=list("abcd")).assign(y=y)
    for number, (start, stop) in enumerate(pairwise(np.cumsum([0, *UNEVEN]))):
        frame[start:stop].to_parquet(tmp_path / f"{number}.parquet", index=False)
    data = dd.read_parquet(tmp_path)
    A, b = data[list("abcd")].to_dask_array(), data["y"].to_dask_array()
    assert_exact(nq.ols(A, b), exact.ridge(X, y))
    assert np.isnan(A.shape[0])  # the caller's array is as it was
    with pytest.raises(TypeError, match="to_dask_array"):
        nq.ols(data, b)


def with_nan(X):
    X = X.copy()
    X[20, 2] = np.nan
    return X


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda X, y: nq.ols(lazy(with_nan(X)), y), ValueError, "X has NaN or inf in column 2"),
        (lambda X, y: nq.ols(lazy(X), y[1:]), ValueError, "rows must match"),
        (
            lambda X, y: nq.ols(lazy(X, (9, 31), known=False), lazy(y, (9, 30), known=False)),
            ValueError,
            "rows must match",
        ),
        (
            lambda X, y: nq.ols(lazy(X, (0, 0), known=False), lazy(y, (0, 0), known=False)),
            ValueError,
            "no rows",
        ),
        (lambda X, y: nq.ols(lazy(X)[None], lazy(y)[None]), ValueError, "map_blocks"),
        (lambda X, y: nq.ols(lazy(X.astype(str)), y), TypeError, "real numbers"),
        (lambda X, y: nq.summary(lazy(X), y), TypeError, "all rows in memory"),
        (lambda X, y: nq.gradient_descent(X, lazy(y)), TypeError, "all rows in memory"),
        (lambda X, y: nq.conjugate_gradient(lazy(X, known=False), y), TypeError, "in memory"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(*table())


def test_example(capsys):
    pytest.importorskip("dask.dataframe")
    example = runpy.run_path(Path(__file__).parents[1] / "examples" / "out_of_core.py")
    fits = example["main"](files=3, rows=2000)
    assert_allclose(fits["Dask"].coef, example["TRUE_COEF"], atol=0.06)  # 4.6 standard errors
    assert_allclose(fits["Moments"].coef, fits["Dask"].coef, atol=1e-12)
    assert capsys.readouterr().out.count("100% Completed") in (1, 2)
