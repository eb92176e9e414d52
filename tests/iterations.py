"""The tables and checks that the tests of the iterative solvers share."""

import warnings

import numpy as np
import pytest

import normeq_xp as nq

both = pytest.mark.parametrize("solver", [nq.gradient_descent, nq.conjugate_gradient])

#: The default aims at 1e-10 by an estimate, which may be out by a factor of 10.
AIM = 1e-9


DEPENDENT = {
    "sum": lambda a, b, c: [a, b, a + b, c],
    "two units": lambda a, b, c: [a, 1024 * a, b, 1e-6 * c],
    "tiny bystander": lambda a, b, c: [a, 2 * a, 1e-20 * b, 1e20 * c],
    "zero and constant": lambda a, b, c: [a, 0 * a, 0 * a + 0.1, 1000 * b],
    "one-hot": lambda a, b, c: [a < -6, abs(a + 2) <= 4, a > 2, 1000 * b],
}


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
