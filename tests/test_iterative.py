"""Gradient descent and conjugate gradients against exact answers and the textbook recurrences."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse.linalg import lsqr

import normeq_xp as nq

from . import exact
from .libraries import to_numpy

SOLVERS = [nq.gradient_descent, nq.conjugate_gradient]
both = pytest.mark.parametrize("solver", SOLVERS)

#: The default aims at 1e-10 by an estimate, which may be out by a factor of 10.
AIM = 1e-9


def table(rows=30, columns=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.integers(-9, 10, (rows, columns)).astype(float)
    return X, X[:, 0] - 2 * X[:, 1] + 5 + rng.integers(-3, 4, rows)


def assert_solves(fit, truth, bound=AIM):
    assert bool(fit.ok)
    assert truth.error_of(fit) <= bound
    assert truth.intercept_error_of(fit) <= bound


def expect_warning(library, match):
    """Nothing can warn under jit."""
    return (
        warnings.catch_warnings()
        if library.jit
        else pytest.warns(nq.ConvergenceWarning, match=match)
    )


# The answer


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


DEPENDENT = {
    "sum": lambda a, b, c: [a, b, a + b, c],
    "two units": lambda a, b, c: [a, 1024 * a, b, 1e-6 * c],
    "tiny bystander": lambda a, b, c: [a, 2 * a, 1e-20 * b, 1e20 * c],
    "zero and constant": lambda a, b, c: [a, 0 * a, 0 * a + 0.1, 1000 * b],
    "one-hot": lambda a, b, c: [a < -6, abs(a + 2) <= 4, a > 2, 1000 * b],
}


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


# The steps


@pytest.mark.parametrize("intercept", [True, False])
def test_a_learning_rate_takes_the_textbook_step(library, intercept):
    (X, y), weights = table(), np.arange(30.0) % 3
    A, theta = np.column_stack([X + 3, np.full(30, float(intercept))]), np.zeros(5)
    for _ in range(7):
        gradient = 2 * A.T @ (weights * (A @ theta - y)) + 2 * 4.0 * np.append(theta[:4], 0)
        theta -= 0.005 * gradient / weights.sum()
    options = {"weights": weights, "intercept": intercept, "max_iter": 7, "tol": 0}
    fit = library.run(nq.gradient_descent, X + 3, y, alpha=4.0, learning_rate=0.005, **options)
    assert_allclose([*to_numpy(fit.coef), float(fit.intercept)], theta, rtol=1e-12)
    assert (int(fit.n_iter), bool(fit.ok)) == (7, False)


def test_a_learning_rate_converges_to_ridge():
    X, y = table()
    assert_solves(nq.gradient_descent(X, y, alpha=1, learning_rate=0.01), exact.ridge(X, y, 1))


def test_conjugate_gradients_follow_lsqr_on_unit_columns(boston):
    Z = boston.X - boston.X.mean(axis=0)
    norms = np.linalg.norm(Z, axis=0)
    expected = lsqr(Z / norms, boston.y - boston.y.mean(), iter_lim=5)[0] / norms
    assert_allclose(nq.conjugate_gradient(boston.X, boston.y, max_iter=5, tol=0).coef, expected)


@both
def test_optimality_is_the_relative_gradient_on_unit_columns(boston, solver):
    fit = solver(boston.X, boston.y, tol=1e-3)
    Z = boston.X - boston.X.mean(axis=0)
    Z /= np.linalg.norm(Z, axis=0)
    left, first = (np.linalg.norm(Z.T @ r) for r in (boston.y - fit.predict(boston.X), boston.y))
    assert fit.ok
    assert 1e-6 < fit.optimality <= 1e-3
    assert_allclose(fit.optimality, left / first, rtol=1e-6)


@both
@pytest.mark.parametrize("kind", ["sum", "one-hot"])
def test_tol_zero_takes_every_step_and_stays_at_the_answer(solver, kind):
    X, y = table()
    X = np.column_stack(DEPENDENT[kind](*X.T[:3]))
    fit = solver(X, y, max_iter=1500, tol=0)
    assert fit.n_iter == 1500
    assert exact.ridge(X, y).error_of(fit) < 1e-13


# Failure


@both
def test_stopping_short_is_reported(library, boston, solver):
    with expect_warning(library, "did not converge in 3 steps.*max_iter"):
        fit = library.run(solver, boston.X, boston.y, max_iter=3)
    assert (int(fit.n_iter), bool(fit.ok)) == (3, False)
    assert np.isfinite(to_numpy(fit.coef)).all()


def test_divergence_is_reported_at_once(library):
    X, y = table()
    with expect_warning(library, "diverged.*learning_rate"):
        fit = library.run(nq.gradient_descent, X, y, learning_rate=0.1)
    assert not fit.ok
    assert int(fit.n_iter) < 10
    assert np.isnan(to_numpy(fit.coef)).all()


def test_tol_zero_lets_divergence_be_watched():
    fit = nq.gradient_descent(*table(), learning_rate=0.1, max_iter=20, tol=0)
    assert (fit.n_iter, fit.ok) == (20, False)
    assert 1e6 < abs(fit.coef).max() < np.inf


def test_an_unreachable_tol_is_reported_early(boston):
    with pytest.warns(nq.ConvergenceWarning, match="tol is too small"):
        assert nq.conjugate_gradient(boston.X, boston.y, tol=1e-30).n_iter < 100


@pytest.mark.parametrize("digits", range(12))
def test_ok_vouches_for_the_coefficients_at_any_conditioning(digits):
    """One nearly dependent column hides an error of any size behind a tiny gradient."""
    X, _ = table()
    X[:, 3] = X[:, 0] + 10.0**-digits * X[:, 3]
    y = X @ [1, 2, 3, -4]
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = nq.conjugate_gradient(X, y)
    assert fit.ok or digits > 4
    assert len(caught) == (not fit.ok)
    assert not fit.ok or exact.ridge(X, y).error_of(fit) < 1e-6


def changed(array, value):
    array = array.copy()
    array[3, ...] = value
    return array


@both
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda X, y: {"X": changed(X, [0, 0, np.nan, 0])}, ValueError, "X has NaN.*column 2"),
        (lambda X, y: {"y": changed(y, np.inf), "tol": 0}, ValueError, "y has NaN or inf"),
        (lambda X, y: {"weights": changed(y * y, -1)}, ValueError, "weights has negative"),
        (lambda X, y: {"weights": 0 * y}, ValueError, "weights are all zero"),
        (lambda X, y: {"y": y[1:]}, ValueError, "rows must match"),
        (lambda X, y: {"alpha": -1}, ValueError, "alpha is negative"),
        (lambda X, y: {"X": X * 1e-300, "y": y * 1e300}, ValueError, "overflow"),
        (lambda X, y: {"max_iter": 0}, ValueError, "max_iter must be at least 1"),
        (lambda X, y: {"max_iter": 2.5}, TypeError, "max_iter must be an integer"),
        (lambda X, y: {"tol": -1e-3}, ValueError, "tol is negative"),
        (lambda X, y: {"tol": "small"}, TypeError, "tol .*text"),
        (lambda X, y: {"tol": [1, 2]}, ValueError, "tol has shape"),
    ],
)
def test_bad_input_is_named(solver, change, error, message):
    X, y = table()
    with pytest.raises(error, match=message):
        solver(**{"X": X, "y": y} | change(X, y))


@pytest.mark.parametrize("rate", [0, -0.1, np.nan, np.inf])
def test_bad_learning_rate_is_named(rate):
    with pytest.raises(ValueError, match="learning_rate"):
        nq.gradient_descent(*table(), learning_rate=rate)


def test_an_expansion_too_large_to_hold_is_refused():
    X = np.broadcast_to(1.0, (1_000_000, 13))
    with pytest.raises(ValueError, match="2,379 columns"):
        nq.conjugate_gradient(X, X[:, 0], degree=4)


# Transformations


@pytest.mark.slow
def test_vmap_over_learning_rates_of_numpy_data():
    jax = pytest.importorskip("jax")
    X, y = table()
    sweep = jax.vmap(lambda rate: nq.gradient_descent(X, y, learning_rate=rate))
    fits = jax.jit(sweep)(jax.numpy.array([1e-7, 0.01, 1.0, -0.01]))
    assert fits.ok.tolist() == [False, True, False, False]
    assert_allclose(fits.coef[1], exact.ridge(X, y).coef[:, 0].astype(float), rtol=1e-7)


def test_vmap_over_tables_and_penalties():
    jax = pytest.importorskip("jax")
    X, y = map(np.stack, zip(table(), table(seed=1), strict=True))
    alpha = np.array([0.0, 1e4])
    fits = jax.vmap(lambda X, y, a: nq.conjugate_gradient(X, y, alpha=a))(X, y, alpha)
    for i in range(2):
        truth = exact.ridge(X[i], y[i], alpha[i]).coef[:, 0].astype(float)
        assert_allclose(fits.coef[i], truth, rtol=1e-7)


def slope_in_alpha(X, y, alpha):
    """Of the first coefficient, by an exact central difference."""
    above, below = (exact.ridge(X, y, alpha + h).coef[0, 0] for h in (2.0**-20, -(2.0**-20)))
    return float((above - below) * 2**19)


@pytest.mark.slow
def test_jax_differentiates_the_answer():
    jax = pytest.importorskip("jax")
    X, y = table()
    slope = jax.grad(lambda alpha: nq.conjugate_gradient(X, y, alpha=alpha).coef[0])(2.0)
    assert_allclose(slope, slope_in_alpha(X, y, 2.0), rtol=1e-9)


def test_torch_differentiates_the_answer():
    torch = pytest.importorskip("torch")
    X, y = table()
    alpha = torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
    nq.gradient_descent(X, y, alpha=alpha).coef[0].backward()
    assert_allclose(alpha.grad, slope_in_alpha(X, y, 2.0), rtol=1e-9)
