"""Derivatives of the lasso and of bounded fits, against differences in exact arithmetic."""

from fractions import Fraction
from functools import cache, partial
from math import isqrt

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

from . import exact

STEP, ROOT_UNIT = Fraction(1, 10**20), 10**80
BY_MATRIX = {"penalty": 9 * np.eye(3) + 9, "standardize": True}

#: A function, the shape of X, and options.
CASES = {
    "lasso": (nq.lasso, (12, 6), {}),
    "elastic net": (nq.lasso, (12, 6), {"l1_ratio": 0.5, "standardize": True}),
    "wide lasso": (nq.lasso, (5, 9), {"intercept": False}),
    "ridge": (nq.ridge, (12, 6), {}),
    "wide ridge": (nq.ridge, (6, 9), {"standardize": True}),
}


def fitted(name, X, y, alpha, weights, penalty, lower, upper):
    function, _, options = CASES[name]
    return function(X, y, alpha, weights=weights, penalty=penalty, bounds=(lower, upper), **options)


def exact_params(name, found, X, y, alpha, w, penalty, lower, upper):
    """The answer with the signs and the bounds that were `found`."""
    (function, _, options), (signs, at_lower, at_upper) = CASES[name], found
    w, alpha = w / w.sum(), alpha / (w.sum() if function is nq.ridge else 1)
    l1_ratio = Fraction(options.get("l1_ratio", function is nq.lasso))
    variances = w @ (X - w @ X) ** 2 if options.get("standardize") else np.ones(len(signs), object)
    roots = [Fraction(isqrt(int(a * ROOT_UNIT**2)), ROOT_UNIT) for a in variances]
    x_mean, y_mean = (w @ a * options.get("intercept", True) for a in (X, y))
    X, y = X - x_mean, y - y_mean
    matrix = exact.product(X.T * w, X) + np.diag(alpha * (1 - l1_ratio) * penalty * variances)
    coef = np.where(at_lower, lower, np.where(at_upper, upper, 0))
    target = (X.T * w) @ y - alpha * l1_ratio * penalty * roots * signs - matrix @ coef
    free = ~(at_lower | at_upper) & (signs != 0)
    coef[free] = exact.solve(matrix[free][:, free], target[free, None])[0][:, 0]
    return np.append(coef, y_mean - x_mean @ coef)


@cache
def solved(name):
    """A point, a velocity, and the first two derivatives along it."""
    rng, (m, p) = np.random.default_rng(3), CASES[name][1]
    X = rng.normal(size=(m, p)) + 1
    y = X[:, :4] @ [3, -3, 0.7, -0.6] + 0.1 * rng.normal(size=m)
    ones = np.ones(p)
    point = X, y, np.array(0.15), rng.uniform(1, 2, m), rng.uniform(1, 2, p), -ones, 1.25 * ones
    velocity = [rng.normal(size=a.shape) for a in point]
    coef = fitted(name, *point).coef
    found = np.sign(coef).astype(int).astype(object), coef == -1, coef == 1.25
    assert 0 < np.count_nonzero(found[1] | found[2]) < np.count_nonzero(coef)
    moved = [
        [exact.rational(a) + t * exact.rational(b) for a, b in zip(point, velocity, strict=True)]
        for t in (-STEP, 0, STEP)
    ]
    before, at, after = (exact_params(name, found, *inputs) for inputs in moved)
    assert_allclose(coef, at[:-1].astype(float), rtol=1e-12)
    first, second = (after - before) / (2 * STEP), (after - 2 * at + before) / STEP**2
    return point, velocity, first.astype(float), second.astype(float)


def params_along(name, xp, t):
    point, velocity = solved(name)[:2]
    inputs = (xp.asarray(a) + t * xp.asarray(b) for a, b in zip(point, velocity, strict=True))
    fit = fitted(name, *inputs)
    return xp.concat([fit.coef, fit.intercept[None]])


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # PyTorch's own forward mode uses it
@pytest.mark.parametrize("name", CASES)
def test_torch(name):
    torch = pytest.importorskip("torch")
    along, zero = partial(params_along, name, torch), torch.zeros((), dtype=torch.float64)
    first, second = solved(name)[2:]
    assert_allclose(torch.func.jvp(along, (zero,), (zero + 1,))[1], first, atol=1e-10)
    assert_allclose(torch.autograd.functional.jacobian(along, zero), first, atol=1e-10)
    assert_allclose(torch.func.jacrev(torch.func.jacrev(along))(zero), second, atol=1e-8)


@pytest.mark.parametrize(
    "name", ["lasso", *(pytest.param(name, marks=pytest.mark.slow) for name in list(CASES)[1:])]
)
def test_jax(name):
    jax = pytest.importorskip("jax")
    backward = jax.jacrev(partial(params_along, name, jax.numpy))
    first, second = jax.jit(lambda t: jax.jvp(backward, (t,), (1.0,)))(0.0)
    assert_allclose(first, solved(name)[2], atol=1e-10)
    assert_allclose(second, solved(name)[3], atol=1e-8)


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y, alpha: nq.lasso(X, y, alpha, degree=2),
        lambda X, y, alpha: nq.lasso_cv(X, y, alpha[0], cv=2).fit,
        lambda X, y, alpha: nq.ols(X, y, bounds=(0, None)),
        lambda X, y, alpha: nq.ridge(X, y, alpha, bounds=(-0.1, 0.1), **BY_MATRIX),
    ],
    ids=["lasso", "lasso_cv", "ols", "ridge"],
)
def test_torch_gradcheck_with_batches_and_targets(fit):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    point = rng.normal(size=(2, 12, 3)), rng.normal(size=(2, 12, 2)), rng.uniform(0.05, 0.2, (2, 2))
    inputs = [torch.tensor(a, requires_grad=True) for a in point]
    assert torch.autograd.gradcheck(lambda *a: fit(*a).predict(a[0]), inputs, fast_mode=True)


def test_torch_gives_nan_where_the_answer_is_not_unique():
    torch = pytest.importorskip("torch")
    X = torch.tensor([[0.0, 0], [1, 1], [3, 3]], dtype=torch.float64, requires_grad=True)
    nq.lasso(X, [0, 2, 5], 0.1).coef[0].backward()
    assert X.grad.isnan().all()


@pytest.mark.parametrize("function", [nq.lasso, nq.ridge])
def test_torch_keeps_a_failed_problem_out_of_shared_gradients(function):
    torch = pytest.importorskip("torch")
    X, y = solved("lasso")[0][:2]

    def gradient(X, y):
        alpha = torch.tensor(0.1, dtype=torch.float64, requires_grad=True)
        function(X, y, alpha, bounds=(-1, 1)).coef[0].sum().backward()
        return alpha.grad

    with pytest.warns(match="1 of the problems"):
        beside = gradient(np.stack([X, X * np.nan]), np.stack([y, y]))
    assert_allclose(beside, gradient(X[None], y[None]))
