"""Shortcuts that only tables of some size take, against exact answers or a direct decomposition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq
from normeq_xp._backends import host
from normeq_xp._backends.numpy_inverse import SMALLEST_IMPLICIT
from normeq_xp._design.polynomial import expand
from normeq_xp._numerics.pair import Pair

from . import exact, problems
from .test_honesty import true_error


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_an_implicit_inverse_acts_as_the_formed_one(rng):
    n = SMALLEST_IMPLICIT + 5
    many = rng.normal(size=(1, n, n + 1))
    root = host.cholesky(np.cov(rng.normal(size=(n, 2 * n)))[None])
    implicit, formed, b = host.inverse_operator(root), np.linalg.inv(root), rng.normal(size=(n, 3))
    uses = (
        lambda a: a @ b,
        lambda a: a.mT @ b[None, :, :1],
        lambda a: b.T @ a,
        lambda a: b[:, :1].T @ a.mT,
        lambda a: a @ many,
        lambda a: many.mT @ a,
        lambda a: a.mT.mT @ many[0],
        lambda a: 2 * a.mT / b[:, :1],
        lambda a: np.concat([a, a[:, ::-1]]),
    )
    for use in uses:
        assert_allclose(use(implicit), use(formed), atol=1e-9)
    assert_allclose(host.row_squares(implicit).sum(), (formed**2).sum(), rtol=0.3)


@pytest.mark.parametrize("cond", [1.0, 1e4, 1e8])
@pytest.mark.parametrize("rows", [600, 280], ids=["tall", "wide"])
def test_fits_with_an_implicit_inverse(rng, rows, cond):
    """Whole numbers, and an answer in the span of the centred rows, which is so the least."""
    X = problems.conditioned(rng, rows, 300, cond)[0]
    X = np.round(X * 2**36 / abs(X).max())
    mix = rng.integers(-1, 2, rows)
    coef = rng.integers(-3, 4, 300) if rows > 300 else None
    if coef is None:
        X = np.round(X / 2**18)
        coef = (mix - np.roll(mix, 1)) @ X
    fit, norms = nq.ols(X, X @ coef + 5), X.std(axis=0)
    error = np.linalg.norm(norms * (fit.coef - coef)) / np.linalg.norm(norms * coef)
    assert error <= min(1e-12, 10 * fit.error)


@pytest.mark.parametrize("alpha", [0.0, 1e-3, 1.0, 1e3])
@pytest.mark.parametrize("decades", [0, 1, 3, 5])
@pytest.mark.parametrize("shape", [(70, 90), (70, 300)])
def test_cond_of_a_wide_table(rng, shape, decades, alpha):
    X = rng.normal(size=shape) + rng.normal(size=(shape[0], 1))
    X *= 10 ** rng.uniform(0, decades, shape[1])
    rows = np.vstack([X - X.mean(axis=0), np.sqrt(alpha) * np.eye(shape[1])])
    values = np.linalg.svdvals(rows / np.linalg.norm(rows, axis=0))
    cond = values[0] / values[-1 if alpha else shape[0] - 2]
    assert cond / 5 < nq.ridge(X, rng.normal(size=shape[0]), alpha).cond < cond * 5


@pytest.mark.parametrize("gap", [1, 1e-3, 1e-9])
def test_cond_where_the_rows_are_too_uneven_to_tell(library, rng, gap):
    X = rng.normal(size=(64, 70))
    X[:, 0] = X[:, 1] + gap * X[:, 0]
    X[:, :3] *= 1e9
    rows = np.vstack([X - X.mean(axis=0), np.eye(70)])
    cond = np.linalg.cond(rows / np.linalg.norm(rows, axis=0))
    fit = nq.ridge(library.asarray(X), library.asarray(X[:, 5]), 1.0)
    assert cond / 5 < float(fit.cond) < cond * 5


@pytest.mark.parametrize("alpha", [0, 2**20])
@pytest.mark.parametrize("kind", ["standard", "short row", "alike", "far", "one far", "signs"])
def test_a_large_wide_table_with_or_without_a_centred_copy(rng, kind, alpha):
    """Whole numbers, and a dual that sums to zero, give the answer exactly."""
    X = np.round(rng.normal(size=(70, 2000)) * 2**10)
    X[0] = {"short row": X[1:].mean(axis=0).round(), "alike": X[1] + np.sign(X[0])}.get(kind, X[0])
    X += {"far": 2**16, "one far": 2**16 * (np.arange(2000) == 1000)}.get(kind, 0)
    X = np.sign(X) if kind == "signs" else X
    mix = rng.integers(-3, 4, 70)
    coef = (dual := mix - np.roll(mix, 1)) @ X
    y = X @ coef + alpha * dual + 5
    for fit in nq.ridge(X, y, alpha), nq.ridge_cv(X, y, [alpha]).fit:
        error = np.linalg.norm(fit.coef - coef) / np.linalg.norm(coef)
        assert error <= min(1e-12, 10 * fit.error)
        assert abs(fit.intercept - 5) <= 10 * fit.error * (
            abs(y).max() + abs(X.mean(0)) @ abs(coef)
        )


@pytest.mark.parametrize("gap", [1, 1e-2, 0], ids=["distinct", "close rows", "equal rows"])
def test_a_few_alphas_on_a_wide_table(rng, gap):
    X, y, alphas = rng.normal(size=(64, 90)), rng.normal(size=(64, 2)), [1e-3, 1.0, 30.0]
    X[0], weights = X[1] + gap * X[0], rng.uniform(0.5, 2, 64)
    misses = np.empty((len(alphas), *y.shape))
    for row, others in enumerate(~np.eye(64, dtype=bool)):
        x_mean, y_mean = (np.average(a[others], 0, weights[others]) for a in (X, y))
        roots = np.sqrt(weights[others, None])
        u, s, vt = np.linalg.svd(roots * (X[others] - x_mean), full_matrices=False)
        for miss, alpha in zip(misses, alphas, strict=True):
            coef = (vt.T * s / (s * s + alpha)) @ u.T @ (roots * (y[others] - y_mean))
            miss[row] = y[row] - y_mean - (X[row] - x_mean) @ coef
    expected = np.average(misses**2, 1, weights)
    assert_allclose(nq.ridge_cv(X, y, alphas, weights=weights, per_target=True).mse, expected, 1e-8)


def test_the_path_of_a_long_wide_table(rng):
    X, y, alphas = rng.normal(size=(2, 20, 1100)), rng.normal(size=(2, 20)), [1.0, 1e2, 1e4]
    expected = np.stack([nq.ridge(X, y, alpha).coef for alpha in alphas], axis=1)
    assert_allclose(nq.ridge_cv(X, y, alphas).path, expected, atol=1e-13)


@pytest.mark.parametrize("shared", [0, 1], ids=["independent", "correlated"])
@pytest.mark.parametrize("bounds", [None, (-0.5, 1.0)])
def test_a_wide_lasso_meets_its_conditions_from_any_start(rng, shared, bounds):
    X = rng.normal(size=(100, 1500)) + shared * rng.normal(size=(100, 1))
    y = X[:, :6] @ [2, -2, 1, -1, 0.5, 0.3] + rng.normal(size=100)
    fit, (lower, upper) = nq.lasso(X, y, 0.2, bounds=bounds), bounds or (-np.inf, np.inf)
    moved = fit.coef + X.T @ (y - fit.predict(X)) / 100
    assert_allclose(np.clip(moved - np.clip(moved, -0.2, 0.2), lower, upper), fit.coef, atol=1e-12)


@pytest.mark.parametrize("level", [0, 0.15, 1e6])
def test_columns_are_centred_unless_they_are_near_zero(rng, level):
    X = np.round(rng.normal(size=(50_000, 2)) * 2**20) / 2**20 + np.float32(level)
    fit = nq.ols(X, X @ [2.0, -3.0] + 7)
    assert_allclose(fit.coef, [2, -3], rtol=10 * fit.error)
    assert fit.error < 1e-12
    assert_allclose(fit.intercept, 7, atol=10 * fit.error * (7 + 5 * level))


@pytest.mark.parametrize("seed", range(6))
def test_sums_of_sorted_categories_do_not_drift(seed):
    """Each row is repeated, so the answer is that of the short table. No correction is made."""
    rng = np.random.default_rng(seed)
    X = (np.eye(6)[np.arange(24) % 6, 1:] - 0.13) * rng.uniform()
    y = X @ rng.normal(size=5) + rng.normal(size=24) * 10.0 ** (seed % 3)
    fit = nq.ols(X.repeat(3000, axis=0), y.repeat(3000))
    assert true_error(fit, exact.ridge(X, y)) <= fit.error


def test_a_long_batch_fails_problem_by_problem(rng):
    X, y = rng.normal(size=(40, 12, 3)), rng.normal(size=(40, 12))
    X[1, :, 2], X[2, 0, 0] = X[1, :, 0], np.nan
    with pytest.warns(nq.AccuracyWarning, match="1 of the problems"):
        fit = nq.ols(X, y)
    assert list(fit.rank[:4]) == [3, 2, 0, 3]
    for i in 0, 1, 39:
        one = nq.Fit(**vars(fit) | {"coef": fit.coef[i], "intercept": fit.intercept[i]})
        assert true_error(one, exact.ridge(X[i], y[i])) <= min(1e-12, 10 * fit.error[i])


@pytest.mark.parametrize("rows", [2, 5000])
def test_an_exact_expansion_in_pieces(rng, rows):
    X = rng.integers(2**20, size=(1, rows, 4))
    high, low = expand(Pair.of(X.astype(float)), 3)
    assert (high.astype(int) + low.astype(int) == exact.expand(X[0], 3)).all()
