"""How the iterative solvers report an iteration that fails, and bad input."""

import warnings

import numpy as np
import pytest

import normeq_xp as nq

from . import exact
from .iterations import both, expect_warning, table
from .libraries import to_numpy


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
