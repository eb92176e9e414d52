"""A derivative is right or it raises: it is never zero or detached in silence."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

RNG = np.random.default_rng(0)
X, y = RNG.normal(size=(12, 2)), RNG.normal(size=12)
GRID = [0.1, 1.0]

#: Results that have no derivative at all.
WHOLE = {
    "summary": lambda X: nq.summary(X, y).stderr,
    "summary-pvalues": lambda X: nq.summary(X, y).pvalues,
    "Moments": lambda X: nq.Moments.of(X, y).factor,
    "Moments-fit": lambda X: (nq.Moments.of(X, y) + nq.Moments.of(X, y)).ols().coef,
}

#: Values that come beside others that have one.
BESIDE = {
    "cond": lambda X: nq.ols(X, y, method="cholesky").cond,
    "error": lambda X: nq.ols(X, y, method="cholesky").error,
    "singular-values": lambda X: nq.lstsq(X, y, method="cholesky")[3],
    "optimality": lambda X: nq.conjugate_gradient(X, y).optimality,
    "lasso-optimality": lambda X: nq.lasso(X, y, 0.01).optimality,
    "lasso_cv-mse": lambda X: nq.lasso_cv(X, y, GRID, cv=2).mse,
    "ridge_cv-standardised": lambda X: nq.ridge_cv(X, y, GRID, standardize=True).mse,
    "ridge_cv-fold_r2": lambda X: nq.ridge_cv(X, y, GRID, cv=2).fold_r2,
}
ALL = WHOLE | BESIDE


def refused():
    return pytest.raises(TypeError, match="has no derivatives")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.mark.parametrize("name", ALL)
def test_torch_raises_only_in_the_backward_pass(torch, name):
    value = ALL[name](torch.tensor(X, requires_grad=True))
    assert torch.equal(value, ALL[name](torch.tensor(X)))
    with refused():
        value.sum().backward()


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("name", ALL)
def test_torch_forward_mode(torch, name):
    at = (torch.tensor(X),)
    if name in BESIDE:
        assert torch.func.jvp(ALL[name], at, at)[1].isnan().all()
    else:
        with refused():
            torch.func.jvp(ALL[name], at, at)


def test_torch_differentiates_the_rest_of_a_result(torch):
    def gradient(coef_of):
        rows = torch.tensor(X, requires_grad=True)
        return torch.autograd.grad(coef_of(rows).sum(), rows)[0]

    assert_allclose(
        gradient(lambda X: nq.ridge_cv(X, y, [1.0]).fit.coef),
        gradient(lambda X: nq.ridge(X, y, 1.0).coef),
    )
    assert_allclose(
        gradient(lambda X: nq.lstsq(X, y)[0]),
        gradient(lambda X: nq.ols(X, y, intercept=False).coef),
    )


def test_torch_results_that_need_gradients_print_and_warn(torch):
    rows = torch.tensor(X, requires_grad=True)
    assert "cond" in repr(nq.ols(rows, y))
    assert "R" in str(nq.summary(rows, y))
    for solve in nq.gradient_descent, nq.lasso:
        with pytest.warns(nq.ConvergenceWarning):
            solve(rows, y, alpha=1e-3, max_iter=1)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("mode", ["grad", "jacfwd"])
def test_torch_derivatives_are_right_up_to_the_third_and_then_raise(torch, mode):
    x, target = torch.tensor(X[:, 0]), torch.tensor(y)

    def ours(t):
        return nq.ridge(x + t * target, target, 1.0, intercept=False).coef[0]

    def formula(t):
        return (x + t * target) @ target / ((x + t * target).square().sum() + 1)

    at, derivative = torch.tensor(0.3, dtype=torch.float64), getattr(torch.func, mode)
    for _ in range(3):
        ours, formula = derivative(ours), derivative(formula)
        assert_allclose(ours(at), formula(at), rtol=1e-10)
    with pytest.raises(TypeError, match="up to order 3"):
        derivative(ours)(at)


def test_torch_products_ignore_the_matmul_precision(torch):
    rows = torch.tensor(RNG.normal(size=(200, 64)), dtype=torch.float32)
    fit, seen = nq.ols(rows, rows[:, :32] + 0.1 * rows[:, 32:]), []
    exact = fit.predict(rows.double())

    class Spy(torch.overrides.TorchFunctionMode):
        """Most CPUs have no coarse products, so see what a GPU would have been asked for."""

        def __torch_function__(self, function, _, args=(), kwargs=None):
            if "matmul" in function.__name__:
                setting = other.submit(torch.get_float32_matmul_precision).result()
                seen.append((args[0].dtype, setting))
            return function(*args, **(kwargs or {}))

    torch.set_float32_matmul_precision("medium")
    try:
        with ThreadPoolExecutor(1) as other, Spy():
            predicted = fit.predict(rows)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert set(seen) == {(torch.float64, "medium")}
    assert predicted.dtype == torch.float32
    assert_allclose(predicted, exact, atol=1e-6)


@pytest.mark.parametrize(
    "name",
    [
        name
        if name in ("cond", "singular-values", "Moments")
        else pytest.param(name, marks=pytest.mark.slow)
        for name in ALL
    ],
)
def test_jax_raises_in_reverse_mode(jax, name):
    with refused():
        jax.eval_shape(jax.grad(lambda X: ALL[name](X).sum()), X)


def test_jax_forward_mode(jax):
    with refused():
        jax.jvp(WHOLE["Moments"], (X,), (X,))
    assert np.isnan(jax.jvp(BESIDE["cond"], (X,), (X,))[1])


def test_jax_lets_unused_values_pass(jax):
    def loss(X):
        fit = nq.ols(X, y, method="cholesky")
        return fit.coef.sum(), (fit, nq.Moments.of(X, y))

    def in_scan(X):
        return jax.lax.scan(lambda _, X: (None, loss(X)), None, X[None])[1][0].sum()

    def in_cond(X):
        return jax.lax.cond(X[0, 0] > 0, loss, loss, X)[0]

    jax.jit(jax.vmap(jax.grad(loss, has_aux=True))).lower(X[None])
    jax.jit(jax.hessian(lambda X: jax.jit(loss)(X)[0])).lower(X)
    for function in in_scan, in_cond:
        jax.eval_shape(jax.grad(function), X)


@pytest.mark.slow
def test_jax_differentiates_the_fit_of_a_selection(jax):
    def loss(X):
        selection = nq.ridge_cv(X, y, GRID)
        return selection.fit.coef.sum(), selection

    jax.jit(jax.grad(loss, has_aux=True)).lower(X)
