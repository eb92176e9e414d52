"""The derivatives of `ridge_cv`'s errors and path, against differences in exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq
from normeq_xp._selection import derivatives

from . import exact
from .refits import splits_of, table

STEP = Fraction(1, 2**80)


def problem(shape):
    """X, y, weights and alphas, in short fractions; and a direction in which to move them."""
    X, y, w = ((4 * a).round() / 4 for a in table(shape))
    point, rng = (X, y[:, 0], w, np.array([0.0, 0.5, 8.0])), np.random.default_rng(1)
    direction = [1.0 * rng.integers(1, 4, a.shape) for a in point]
    direction[2] *= w > 0
    return point, direction


def exact_outputs(X, y, w, alphas, cv, **model):
    """`mse` and `path`, in one vector."""

    def squares(train, test, alpha):
        fit = exact.ridge(X[train], y[train], alpha, weights=w[train], **model)
        terms = exact.expand(X[test], model.get("degree", 1))
        return w[test] @ (y[test] - (terms @ fit.coef + fit.intercept)[:, 0]) ** 2

    splits = splits_of(cv, len(X))
    mse = [sum(squares(*split, alpha) for split in splits) / w.sum() for alpha in alphas]
    path = [exact.ridge(X, y, alpha, weights=w, **model).coef[:, 0] for alpha in alphas]
    return np.concatenate([mse, *path])


def exact_slopes(point, direction, cv, **model):
    point, direction = ([*map(exact.rational, arrays)] for arrays in (point, direction))
    moved = [a + STEP * step for a, step in zip(point, direction, strict=True)]
    change = exact_outputs(*moved, cv, **model) - exact_outputs(*point, cv, **model)
    return (change / STEP).astype(float)


def outputs(xp, cv, **model):
    def function(X, y, w, alphas):
        selection = nq.ridge_cv(X, y, alphas, weights=w, cv=cv, **model)
        return xp.concat([selection.mse, selection.path.reshape(-1)])

    return function


def along(jacobians, direction):
    pairs = zip(jacobians, direction, strict=True)
    return sum(np.tensordot(np.asarray(a), step, step.ndim) for a, step in pairs)


@pytest.mark.parametrize(
    ("shape", "cv", "model"),
    [
        ((7, 2), None, {}),
        ((7, 2), None, {"intercept": False}),
        ((5, 6), None, {}),
        ((5, 6), None, {"intercept": False}),
        ((8, 1), None, {"degree": 2}),
        ((10, 1), 2, {"degree": 2, "standardize": True}),
        ((5, 6), 2, {}),
    ],
    ids=str,
)
def test_torch(shape, cv, model):
    torch, (point, direction) = pytest.importorskip("torch"), problem(shape)
    point[3][0] = 2.0**-10 * ("standardize" in model)  # there the metric changes at alpha 0
    tensors = [torch.tensor(a, requires_grad=True) for a in point]
    found, expected = (
        outputs(torch, cv, **model)(*tensors),
        exact_slopes(point, direction, cv, **model),
    )
    for chosen in slice(3), slice(3, None):
        mix = np.cos(np.arange(len(expected)))[chosen]
        slopes = torch.autograd.grad(found[chosen] @ torch.tensor(mix), tensors, retain_graph=True)
        assert_allclose(along(slopes, direction), expected[chosen] @ mix, rtol=1e-8)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is")
def test_torch_second_derivative_in_alpha():
    torch, ((X, y, w, _), _) = pytest.importorskip("torch"), problem((7, 2))
    found = torch.func.hessian(lambda alphas: nq.ridge_cv(X, y, alphas, weights=w).mse[0])
    alphas = 1 + STEP * np.arange(-1, 2)
    low, middle, high = exact_outputs(*map(exact.rational, (X, y, w)), alphas, None)[:3]
    expected = float((low - 2 * middle + high) / STEP**2)
    assert_allclose(found(torch.ones(1, dtype=torch.float64)).item(), expected, rtol=1e-9)


def test_torch_pays_for_no_derivative_that_is_not_read(monkeypatch):
    torch, ((X, y, _, alphas), _) = pytest.importorskip("torch"), problem((7, 2))
    for name in "path", "left_out":
        monkeypatch.setattr(derivatives, name, None)
    rows = torch.tensor(X, requires_grad=True)
    nq.ridge_cv(rows, y, alphas).fit.coef.sum().backward()
    assert rows.grad.isfinite().all()


def test_torch_gives_nan_for_a_leverage_of_one():
    torch, ((X, y, _, _), _) = pytest.importorskip("torch"), problem((7, 2))
    X[:, 0], alphas = np.arange(7) == 3, torch.zeros(1, dtype=torch.float64, requires_grad=True)
    nq.ridge_cv(X, y, alphas).mse.sum().backward()
    assert alphas.grad.isnan().all()


@pytest.mark.parametrize(
    ("shape", "cv"),
    [
        ((7, 2), None),
        *(pytest.param(*a, marks=pytest.mark.slow) for a in [((5, 6), None), ((7, 2), 2)]),
    ],
    ids=str,
)
def test_jax(shape, cv):
    jax, (point, direction) = pytest.importorskip("jax"), problem(shape)
    jacobians = jax.jit(jax.jacrev(outputs(jax.numpy, cv), range(4)))(*point)
    assert_allclose(along(jacobians, direction), exact_slopes(point, direction, cv), rtol=1e-8)
