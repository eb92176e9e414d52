"""The answers of gradient descent and conjugate gradients, against exact ones."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

from . import exact
from .iterations import AIM, DEPENDENT, assert_solves, both, expect_warning, table
from .libraries import to_numpy


@both
@pytest.mark.float32
@pytest.mark.quick_jax
def test_boston_in_its_raw_units(library, boston, solver):
    fit = library.run(solver, boston.X, boston.y)
    assert_solves(fit, exact.ridge(boston.X, boston.y), AIM if library.has_float64 else 1e-4)
    assert type(fit.coef) is type(library.asarray(boston.X))


@both
def test_boston_agrees_with_the_direct_methods_in_every_coefficient(library, boston, solver):
    fit = library.run(solver, boston.X, boston.y, tol=2e-14)
    truth = exact.ridge(boston.X, boston.y)
    assert_allclose(to_numpy(fit.coef), truth.coef[:, 0].astype(float), rtol=5e-11)


@pytest.mark.float32
def test_gradient_descent_on_raw_units(library):
    x = np.arange(0.0, 500, 10)
    fit = library.run(nq.gradient_descent, x, 4 + x / 2)
    assert bool(fit.ok)
    bound = 1e-12 if library.has_float64 else 1e-4
    assert_allclose([float(fit.intercept), float(fit.coef[0])], [4, 0.5], rtol=bound)


@both
@pytest.mark.parametrize("shape", [(30, 4), (6, 15)])
@pytest.mark.parametrize("alpha", [0.0, 1e-9, 3.0, 1e20])
def test_tall_and_wide_at_any_penalty(library, solver, shape, alpha):
    X, y = table(*shape)
    assert_solves(library.run(solver, X, y, alpha=alpha), exact.ridge(X, y, alpha))


@both
@pytest.mark.parametrize("shape", [(30, 4), (8, 15)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("degree", [1, 2])
def test_options_mean_what_they_do_in_ridge(solver, shape, intercept, standardize, degree):
    X, y = table(*shape)
    options = {"intercept": intercept, "standardize": standardize, "degree": degree}
    options["weights"] = np.arange(len(y)) % 4
    if degree == 2 and shape[1] > 4:
        X = X[:, :4]  # 14 columns, still wide
    assert_solves(solver(X, y, alpha=2.0, **options), exact.ridge(X, y, 2.0, **options))


@pytest.mark.float32
def test_all_options_at_once_on_every_library(library):
    X, y = table()
    y, alpha = np.stack([y, y**2], axis=1), np.array([0.0, 50.0])
    options = {"weights": np.arange(30) % 3, "degree": 2, "standardize": True}
    fit = library.run(nq.conjugate_gradient, X, y, alpha=alpha, **options)
    assert bool(fit.ok)
    for j in range(2):
        truth = exact.ridge(X, y[:, j], alpha[j], **options).coef[:, 0].astype(float)
        bound = (1e-8 if library.has_float64 else 1e-3) * abs(truth).max()
        assert_allclose(to_numpy(fit.coef)[:, j], truth, atol=bound)


@both
@pytest.mark.parametrize("kind", DEPENDENT)
def test_dependent_columns_get_the_least_norm_in_the_callers_units(library, solver, kind):
    X, y = table()
    X = np.column_stack(DEPENDENT[kind](*X.T[:3]))
    assert_solves(library.run(solver, X, y, alpha=0.0), exact.ridge(X, y))


@both
@pytest.mark.parametrize("alpha", [0.0, 1e-12])
def test_a_given_tol_still_gets_the_least_norm(solver, alpha):
    X, y = table()
    X = np.column_stack(DEPENDENT["two units"](*X.T[:3]))
    assert_solves(solver(X, y, alpha=alpha, tol=1e-8), exact.ridge(X, y, alpha), 1e-6)


@both
def test_absent_rows_can_make_a_problem_wide(solver):
    X, y = table(30, 8)
    X[5:] = 1e300
    fit = solver(X * 1.0, y, weights=np.arange(30) < 5)
    assert_solves(fit, exact.ridge(X[:5], y[:5]))


@both
@pytest.mark.parametrize(("x_scale", "y_scale"), [(1e200, 1e100), (1e-200, 1e-100)])
def test_extreme_magnitudes(solver, x_scale, y_scale):
    X, y = table()
    X, y = X * x_scale, y * y_scale
    assert_solves(solver(X, y), exact.ridge(X, y))


@both
def test_timestamps(solver):
    i = np.arange(60)
    x, y = 1.7e12 + 1000 * i, 20 + i / 2 + i % 3
    assert_solves(solver(x, y), exact.ridge(x, y))


HOURS = np.arange(24)
WAVE = np.sin(HOURS / 4) + np.cos(HOURS**2) / 20


@both
@pytest.mark.parametrize(
    "x", [2000.0 + HOURS, 1.7e9 + 60 * HOURS, 16 * 10**17 + 77 * HOURS], ids=["years", "s", "ns"]
)
def test_powers_far_from_zero(solver, x):
    options = {"degree": 3, "weights": 1 + HOURS % 3}
    fit = solver(x, WAVE, **options)
    assert_solves(fit, exact.ridge(x, WAVE, **options))
    assert_allclose(fit.predict(x), nq.ols(x, WAVE, **options).predict(x), atol=1e-10)


def test_powers_keep_the_penalty_and_the_least_norm_in_raw_terms(library):
    x = np.stack([1.7e9 + 60 * HOURS, 5.0 + HOURS, 3.0 + HOURS % 2])  # the last has two values
    alpha = np.array([0.0, 50.0, 0.0])
    fit = library.run(nq.conjugate_gradient, x[..., None], WAVE + 0 * x, alpha=alpha, degree=2)
    assert to_numpy(fit.ok).all()
    for i in range(3):
        truth = exact.ridge(x[i], WAVE, alpha[i], degree=2).coef[:, 0].astype(float)
        assert_allclose(to_numpy(fit.coef)[i], truth, rtol=1e-8)


@both
@pytest.mark.parametrize("start", [2000, 1.7e9])
def test_dependent_powers_far_from_zero_still_predict(solver, start):
    X = np.c_[start + HOURS, HOURS % 2]
    with warnings.catch_warnings(action="ignore"):
        fit, direct = solver(X, WAVE, degree=2, max_iter=100), nq.ols(X, WAVE, degree=2)
    assert_allclose(fit.predict(X), direct.predict(X), atol=1e-8)
    assert not fit.ok or exact.ridge(X, WAVE, degree=2).error_of(fit) < 1e-6


@pytest.mark.parametrize("kind", ["plain", "dependent", "rare", "nearly dependent"])
def test_a_sample_of_a_long_table_hides_nothing(kind):
    X, y = table(40_000)
    rare = np.arange(len(y)) == 1
    last = {"plain": X[:, 3], "dependent": 3 * X[:, 0], "rare": rare}
    X[:, 3] = last.get(kind, X[:, 0] + 1e-9 * X[:, 3])
    with warnings.catch_warnings(action="ignore"):
        fit = nq.conjugate_gradient(X, y)
    assert fit.ok == (kind in last)
    assert not fit.ok or np.allclose(fit.coef, nq.ols(X, y).coef, rtol=0, atol=1e-7)


def test_a_table_that_is_copied_in_blocks():
    X, y = table(60_000, 36)
    X, weights = X + 1e6, np.arange(len(y)) % 3
    fit = nq.conjugate_gradient(X, y, weights=weights)
    assert fit.ok
    assert_allclose(fit.coef, nq.ols(X, y, weights=weights).coef, atol=1e-9)


@both
@pytest.mark.parametrize("y", [[0.0] * 4, [0.1] * 4, [1.0, -1, -1, 1]])
def test_a_target_that_the_columns_cannot_explain(solver, y):
    fit = solver([0.1, 0.2, 0.3, 0.4], y)
    assert fit.ok
    assert_allclose([fit.coef[0], fit.intercept], [0, np.mean(y)], atol=1e-14)


@both
def test_float32_stays_float32_and_rounding_is_no_direction(solver):
    X, y = table()
    X = np.column_stack([X / 7, X[:, 0] / 7 + X[:, 1] / 7]).astype(np.float32)
    fit = solver(X, y.astype(np.float32))
    assert (fit.coef.dtype, fit.optimality.dtype, fit.ok) == (np.float32, np.float32, True)
    assert_allclose(fit.coef, nq.ols(X, y.astype(np.float32)).coef, rtol=1e-3, atol=1e-4)


@both
def test_each_problem_of_a_batch_runs_its_own_course(library, solver):
    (X, y), (other, _) = table(), table(seed=1)
    X, y = np.stack([X, other, X]), np.stack([y, y, y])
    X[2, 3, 1] = np.nan
    alpha = np.array([0.0, 1e6, 1.0])
    with expect_warning(library, "1 of the problems"):
        fit = library.run(solver, X, y, alpha=alpha)
    assert to_numpy(fit.ok).tolist() == [True, True, False]
    assert np.isnan(to_numpy(fit.coef)[2]).all()
    for i in range(2):
        truth = exact.ridge(X[i], y[i], alpha[i]).coef[:, 0].astype(float)
        assert_allclose(to_numpy(fit.coef)[i], truth, rtol=1e-7)
        assert to_numpy(fit.n_iter)[i] == solver(X[i], y[i], alpha=alpha[i]).n_iter


def test_result_predicts_names_and_pickles(boston):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(boston.X, columns=boston.feature_names)
    fit = pickle.loads(pickle.dumps(nq.conjugate_gradient(frame, boston.y)))
    assert fit.terms == tuple(boston.feature_names)
    assert round(fit.score(frame, boston.y), 7) == 0.7406427
    assert repr(fit).startswith("IterativeFit(ok=True, n_iter=")


@both
def test_no_gram_matrix_is_formed(solver):
    X, y = table(20, 3000)
    tracemalloc.start()
    solver(X, y, alpha=1.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * X.nbytes  # the Gram matrix would be 150 times
