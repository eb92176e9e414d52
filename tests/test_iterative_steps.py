"""The steps of the iterative solvers, against the textbook recurrences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse.linalg import lsqr

import normeq_xp as nq

from . import exact
from .iterations import DEPENDENT, assert_solves, both, table
from .libraries import to_numpy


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
