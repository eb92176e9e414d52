"""Problems on which one term of a bound in docs/error-analysis.md is all that covers the error."""

from dataclasses import replace
from functools import reduce
from types import SimpleNamespace

import numpy as np
import pytest

import normeq_xp as nq
from normeq_xp._design.plane import parameters_of
from normeq_xp._design.triangle import Triangle
from normeq_xp._direct import lean
from normeq_xp._direct.wide import lean as wide_lean
from normeq_xp._inputs.problem import check_problem

from . import exact
from .test_honesty import as_if_large, true_error

pytestmark = pytest.mark.filterwarnings("ignore::normeq_xp.AccuracyWarning")
each_seed = pytest.mark.parametrize("seed", range(3))


def table(seed, cond, *, direction=0, residual=0.0):
    """y lies along one singular vector of three, 0 the largest, with this much outside them all."""
    rng = np.random.default_rng(seed)
    left = np.linalg.qr(np.c_[np.ones(16), rng.normal(size=(16, 4))])[0][:, 1:]
    right = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    X = left[:, :3] * np.geomspace(1, 1 / cond, 3) @ right
    return X, left[:, direction] + residual * left[:, 3]


def first_rung(X, y, finely=False, **options):
    """Its answer and estimate, whether or not the ladder would accept them."""
    problem = check_problem(X, y, **options)
    rung = wide_lean if problem.design().is_wide else lean
    solution, _, made = rung.solve(problem.design(), problem.stacked_alpha(), None)
    if finely:
        solution, _, _ = lean.solve_finely(problem.design(), problem.stacked_alpha(), made)
    coef, intercept, _ = parameters_of(problem.design(), solution.plane, solution.columns)
    error = solution.verdict.error.item() + np.finfo(float).eps
    return SimpleNamespace(coef=coef[0, :, 0], intercept=intercept[0, 0, 0], error=error)


def far_idle_column(seed):
    X, _ = table(seed, 1)
    return X + np.array([0, 0, 1e5]), X[:, 0] + X[:, 1]


def far_products(seed):
    rng = np.random.default_rng(seed)
    return 1e5 + rng.normal(size=16), rng.normal(size=16)


FIRST_RUNG = {
    "what one correction leaves": lambda seed: table(seed, 3e6, direction=2),
    "rounding of terms that cancel": lambda seed: table(seed, 1e3, direction=2),
    "rounding of products with the residual": lambda seed: table(seed, 1e2, residual=1e3),
    "sensitivity of the intercept": far_idle_column,
}


@each_seed
@pytest.mark.parametrize("term", FIRST_RUNG)
def test_the_first_rung(term, seed):
    X, y = FIRST_RUNG[term](seed)
    fit = first_rung(X, y)
    assert true_error(fit, exact.ridge(X, y)) <= 10 * fit.error


@each_seed
@pytest.mark.parametrize("mean", [0, 1, 1e6])
@pytest.mark.parametrize("alpha", [0, 1e-6])
def test_fine_products_mend_what_plain_ones_cannot(alpha, mean, seed):
    X, y = table(seed, 1e3, residual=1.0)
    X, weights = X + mean, np.random.default_rng(seed).uniform(0.1, 10, len(y))
    plain, fine = (first_rung(X, y, finely, alpha=alpha, weights=weights) for finely in (0, 1))
    error = true_error(fine, exact.ridge(X, y, alpha, weights=weights))
    assert error <= 10 * fine.error < 1e-13 < 10 * plain.error


@each_seed
def test_a_constant_target_is_rounded_on_what_its_mean_has_left(seed):
    X, y = table(seed, 1e2)[0] + 100, np.full(16, 1e4 / 3)
    weights = np.random.default_rng(seed).uniform(0.1, 10, len(y))
    with as_if_large():
        fit = nq.ols(X, y, weights=weights)
    assert true_error(fit, exact.ridge(X, y, weights=weights)) <= 10 * fit.error


#: `cond`, the singular vector that y lies along, the first column's mean, and alpha.
WIDE_FIRST_RUNG = {
    "what a rounded mean leaves to correct": (1, 0, 1e14, 1e-8),
    "rounding of the rows' combination": (3e6, 2, 0, 1e-8),
    "sensitivity of the intercept": (1e5, 0, 1e14, 1e-16),
}


@each_seed
@pytest.mark.parametrize("term", WIDE_FIRST_RUNG)
def test_the_first_wide_rung(term, seed):
    cond, direction, mean, alpha = WIDE_FIRST_RUNG[term]
    rng = np.random.default_rng(seed)
    left = np.linalg.qr(np.c_[np.ones(4), rng.normal(size=(4, 3))])[0][:, 1:]
    right = np.linalg.qr(rng.normal(size=(8, 3)))[0]
    X, y = left * np.geomspace(1, 1 / cond, 3) @ right.T + mean * np.eye(8)[0], left[:, direction]
    fit = first_rung(X, y, alpha=alpha)
    assert true_error(fit, exact.ridge(X, y, alpha)) <= 10 * fit.error


@each_seed
def test_a_sum_of_like_columns_is_rounded_on_the_size_of_y(seed):
    """That is √p times the norm of its terms. Whole numbers make every coefficient exactly 1/3."""
    axes = np.linalg.qr(np.c_[np.ones(402), np.random.default_rng(seed).normal(size=(402, 401))])[0]
    thirds = np.round(2**40 * (axes[:, 1:2] + 0.1 * axes[:, 2:]))
    fit = first_rung(3 * thirds, thirds.sum(axis=1))
    assert np.sqrt(np.mean((3 * fit.coef - 1) ** 2)) <= 10 * fit.error


UNREFINED = {
    "the Gram matrix": ("cholesky", lambda seed: table(seed, 1e5, direction=2)),
    "its target": ("cholesky", lambda seed: table(seed, 1, residual=1e6)),
    "the residual under QR": ("qr", lambda seed: table(seed, 1e3, residual=1e3)),
}


@each_seed
@pytest.mark.parametrize("term", UNREFINED)
def test_an_unrefined_answer(term, seed):
    method, make = UNREFINED[term]
    X, y = make(seed)
    fit = nq.ols(X, y, method=method)
    assert true_error(fit, exact.ridge(X, y)) <= 10 * fit.error


@each_seed
def test_a_wide_answer_owns_the_corrections_that_it_skips(seed):
    columns, y = table(seed, 1e5)
    fit = nq.ols(columns.T, y[:3], method="cholesky", intercept=False)
    assert true_error(fit, exact.ridge(columns.T, y[:3], intercept=False)) <= 10 * fit.error


@each_seed
@pytest.mark.parametrize("method", ["auto", "cholesky", "qr"])
@pytest.mark.parametrize("standardize", [False, True])
def test_products_are_rounded_at_their_full_size(standardize, method, seed):
    (X, y), alpha = far_products(seed), 1.0 if standardize else 1e8
    options = {"degree": 2, "standardize": standardize}
    fit = nq.ridge(X, y, alpha, method=method, **options)
    assert true_error(fit, exact.ridge(X, y, alpha, **options)) <= 10 * fit.error


@each_seed
def test_exact_products_have_a_floor(seed):
    X, y = table(seed, 1e11)
    X, y = np.r_[X, X], np.r_[X[:, 0] + 1e3 * y, X[:, 0] - 1e3 * y]
    fit = nq.ols(X, y)
    assert true_error(fit, exact.ridge(X, y)) <= 10 * fit.error


@each_seed
def test_the_move_to_raw_terms_magnifies(seed):
    """The line's intercept is near its data, but a fifth power far out takes any error there."""
    x = 1000 + np.random.default_rng(seed).normal(size=16)
    y = 3 * x + 1
    fit = nq.ols(x, y, degree=5, method="svd")
    assert true_error(fit, exact.ridge(x, y, degree=5)) <= 10 * fit.error


@pytest.mark.parametrize("x_unit", [1, 1e-145, 1e-153])
@pytest.mark.parametrize("y_unit", [1e-150, 1e-156, 1e-161])
@pytest.mark.parametrize("cond", [1, 1e5])
def test_underflow_is_not_trusted(x_unit, y_unit, cond):
    X, y = table(0, cond, direction=2)
    X, y = X * x_unit, y * y_unit
    fit = nq.ols(X, y)
    assert true_error(fit, exact.ridge(X, y)) <= min(1e-12, 10 * fit.error)


@each_seed
def test_corrections_that_stall_leave_their_error(seed):
    X, y = table(seed, 5e13, direction=2)
    X = np.round(X * 2**52).astype(np.int64)  # integers, so that no direction is their rounding
    fit, truth = nq.ols(X, y), exact.ridge(X, y)
    assert fit.rank == 3
    assert true_error(fit, truth) <= 10 * fit.error


@each_seed
def test_the_rounding_of_the_input_is_not_trusted(seed):
    celsius = np.random.default_rng(seed).normal(size=16) / 10
    assert nq.ols(np.float32(np.c_[celsius + 20, celsius + 293.15]), np.float32(celsius)).rank == 1


def test_a_factor_of_dependent_integers_is_not_trusted():
    """Rounding lets Cholesky succeed on some of these."""
    for seed in range(10):
        X = np.random.default_rng(seed).integers(99, size=(17, 2))
        with as_if_large():
            assert nq.ols(np.c_[X, X @ [3, 7]], np.arange(17.0)).rank == 2


@pytest.mark.parametrize(("rows", "levels"), [(2000, 5), (30_000, 2), (30_000, 3)])
def test_qr_in_runs_hides_no_dependence(rows, levels):
    codes = np.arange(rows) * levels // rows
    assert nq.ols(np.eye(levels, dtype=int)[codes], codes, method="svd").rank == levels - 1


def test_dependent_columns_drift_apart_over_many_merges():
    """Only the factors are merged, which is all of the rounding and a fraction of the time."""
    X = np.random.default_rng(0).integers(99, size=(8, 4, 2)) @ [[1, 0, 3], [0, 1, 7]]
    chunk, count = nq.Moments.of(X, X[..., 0]), 20_000
    stream = chunk._stream
    sums = reduce(Triangle.merged, [stream.sums] * count)
    stream = stream._replace(sums=sums, merges=stream.merges + count).sealed()
    assert (replace(chunk, _stream=stream).ols().rank == 2).all()
