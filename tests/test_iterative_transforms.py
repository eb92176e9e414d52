"""The iterative solvers under `vmap` and differentiation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

from . import exact
from .iterations import table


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
