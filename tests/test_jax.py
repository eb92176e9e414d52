"""Fits inside JAX's transformations."""

import pickle
import re
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

from . import exact, problems

jax = pytest.importorskip("jax")
jnp = jax.numpy
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def tasks():
    """Easy, ill-conditioned, dependent, easy, and one that holds NaN."""
    rng = np.random.default_rng(0)
    X = np.stack([problems.conditioned(rng, 12, 4, cond)[0] for cond in (1, 1e10, 1, 3, 1)])
    X[2, :, 3], X[4, 5, 1] = X[2, :, 0], np.nan
    return X, rng.normal(size=(5, 12))


@pytest.fixture
def compilations():
    """A list that grows by one whenever XLA compiles."""
    events = []

    def listener(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listener)
    yield events
    if jax.__version_info__ >= (0, 8, 2):  # before that it can only go on listening
        jax.monitoring.unregister_event_duration_listener(listener)


def test_vmap_solves_each_task_and_a_failed_one_adds_no_gradient(tasks):
    X, y = tasks

    def task_loss(scales, alpha, X, y):
        fit = nq.ridge(X + scales, y, alpha)
        return jnp.where(fit.ok, nq.mse(y, fit.predict(jnp.nan_to_num(X) * scales)), 0.0), fit

    @jax.jit
    def gradients(X, y):
        gradient = jax.grad(task_loss, (0, 1), has_aux=True)
        return jax.vmap(gradient, (None, None, 0, 0))(jnp.zeros((1, 4)), 0.0, X, y)

    (by_scales, by_alpha), fits = gradients(X, y)
    assert fits.ok.tolist() == [True] * 4 + [False]
    assert fits.factorisation[:4].tolist() == [0, 3, 3, 0]
    assert np.isnan(fits.coef[4]).all()
    assert np.isfinite(by_scales).all()
    assert not by_scales[4].any()
    assert by_alpha[4] == 0
    for i in range(4):
        assert exact.ridge(X[i], y[i]).error_of(jax.tree.map(lambda a, i=i: a[i], fits)) < 1e-12


@slow
def test_only_hard_tasks_reach_the_stable_rung(tasks, monkeypatch):
    from normeq_xp._direct import precise

    calls, original = [], precise.solve_tall

    def counted(design, *arguments):
        jax.debug.callback(lambda X: calls.append(len(X)), design.X)
        return original(design, *arguments)

    monkeypatch.setattr(precise, "solve_tall", counted)
    X, y = (a[:, :11] for a in tasks)  # a shape of its own, so that no cached trace is used
    fit = jax.jit(jax.vmap(jax.vmap(nq.ols)))
    for chosen, hard in ([[0, 3], [3, 0]], 0), ([[0, 1], [3, 0]], 1):
        calls.clear()
        jax.block_until_ready(fit(X[chosen], y[chosen]))
        jax.effects_barrier()
        assert sum(calls) == hard


@slow
def test_a_batch_too_large_for_the_cache_is_solved_in_parts():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2803, 50, 8)), rng.normal(size=(2803, 50))
    X[[3, 1870, -1], :, 1] = X[[3, 1870, -1], :, 0]
    X[1000, 0, 0] = np.nan
    fits = jax.jit(jax.vmap(nq.ols))(X, y)
    assert np.flatnonzero(~fits.ok).tolist() == [1000]
    assert np.flatnonzero(fits.rank == 7).tolist() == [3, 1870, 2802]
    X, y, found = (np.delete(a, 1000, axis=0) for a in (X, y, fits.coef))
    expected = np.linalg.pinv(X - X.mean(axis=1, keepdims=True), rcond=1e-10) @ y[..., None]
    assert_allclose(found, expected[..., 0], atol=1e-13)


@slow
def test_scan_carries_a_fit_and_hessian_passes_through(tasks):
    X, y = (a[[0, 3]] for a in tasks)

    def total(alpha, ridge):
        def step(carry, task):
            return carry + (ridge(*task, alpha) ** 2).sum(), None

        return jax.lax.scan(step, 0.0, (X, y))[0]

    def textbook(X, y, alpha):
        X = X - X.mean(axis=0, keepdims=True)
        return jnp.linalg.solve(X.T @ X + alpha * jnp.eye(4), X.T @ y)

    def ours(X, y, alpha):
        fit, _ = jax.lax.scan(lambda fit, _: (fit, None), nq.ridge(X, y, alpha), length=2)
        return fit.coef

    assert_allclose(*(jax.hessian(total)(0.5, ridge) for ridge in (ours, textbook)), rtol=1e-11)


def over_tasks(function, X, y):
    return jax.vmap(function)(X, y).sum()


def in_a_scan(function, start):
    return jax.lax.scan(lambda now, _: (now + function(now) / 9, None), start, length=2)[0]


NESTINGS = {
    "hessian of vmap": lambda f, X, y: jax.hessian(lambda a: over_tasks(partial(f, a), X, y)),
    "grad of vmap of grad": lambda f, X, y: jax.grad(
        lambda a: over_tasks(partial(jax.grad(f), a), X, y)
    ),
    "two grads of scan of grad": lambda f, X, y: jax.grad(
        jax.grad(partial(in_a_scan, lambda a: jax.grad(f)(a, X[0], y[0])))
    ),
}


@slow
@pytest.mark.parametrize("nesting", NESTINGS)
def test_nested_derivatives(tasks, nesting):
    def ours(alpha, X, y):
        return (nq.ridge(X, y, alpha, method="cholesky", intercept=False).coef ** 2).sum()

    def textbook(alpha, X, y):
        return (jnp.linalg.solve(X.T @ X + alpha * jnp.eye(4), X.T @ y) ** 2).sum()

    X, y = (a[[0, 3]] for a in tasks)
    found, expected = (jax.jit(NESTINGS[nesting](f, X, y))(0.9) for f in (ours, textbook))
    assert_allclose(found, expected, rtol=1e-10)


@slow
def test_a_fit_that_a_gradient_holds_constant_still_moves_with_the_outer_one(tasks):
    X, y = (a[[0, 3]] for a in tasks)

    def total(alpha, scale):
        fits = jax.lax.map(lambda task: scale * nq.ridge(*task, alpha, method="qr").coef, (X, y))
        return fits.sum()

    found = jax.jit(jax.jacfwd(jax.grad(total, 1)))(0.5, 1.0)
    above, below = (nq.ridge(X, y, 0.5 + step).coef.sum() for step in (1e-5, -1e-5))
    assert_allclose(found, (above - below) / 2e-5, rtol=1e-8)


@slow
@pytest.mark.parametrize("rows", [12, 200_000], ids=["copied", "shared"])
def test_vmap_over_alpha_with_numpy_data(rows):
    X, y = problems.conditioned(np.random.default_rng(0), rows, 4, 1e9, 1)
    alphas = np.array([0, 1e-12, 1])
    found = jax.jit(jax.vmap(lambda alpha: nq.ridge(X, y, alpha).coef))(alphas)
    for coef, alpha in zip(found, alphas, strict=True):
        assert_allclose(coef, nq.ridge(X, y, alpha).coef, rtol=1e-11)


@slow
@pytest.mark.optimised
def test_error_free_sums_survive_constant_data():
    X, y = problems.conditioned(np.random.default_rng(0), 12, 4, 1e11, 1)
    assert exact.ridge(X, y).error_of(jax.jit(lambda: nq.ols(jnp.array(X), y))()) < 1e-12


@slow
def test_gradient_of_an_alpha_for_each_target(tasks):
    X, Y = tasks[0][0], tasks[1][:3].T
    alphas = np.array([0.5, 0.5, 2.0])
    found = jax.grad(lambda alpha: nq.ridge(X, Y, alpha).coef.sum())(jnp.array(alphas))
    centred = X - X.mean(axis=0)
    for slope, alpha, y in zip(found, alphas, Y.T, strict=True):
        inverse = np.linalg.inv(centred.T @ centred + alpha * np.eye(4))
        assert_allclose(slope, -(inverse @ inverse @ centred.T @ y).sum(), rtol=1e-11)


@slow
def test_gradient_of_lstsq_at_the_identity():
    b = jnp.array([1.0, 2, 3])
    found = jax.grad(lambda a: nq.lstsq(a, b)[0].sum())(jnp.eye(3))
    assert_allclose(found, -np.outer(np.ones(3), b), atol=1e-14)


def test_eager_calls_compile_once_whatever_alpha(tasks, compilations):
    X, y = (jnp.asarray(a[0]) for a in tasks)
    first = nq.ridge(X, y, 1.0, method="cholesky")
    assert compilations
    compilations.clear()
    second = nq.ridge(X, y, 2.0, method="cholesky")
    assert not compilations
    assert np.linalg.norm(second.coef) < np.linalg.norm(first.coef)


@pytest.mark.parametrize("shape", [(40, 4), (4, 40)], ids=["tall", "wide"])
def test_no_product_is_left_to_tf32(shape):
    def loss(X, y, alpha):
        fit = nq.ridge(X, y, alpha, standardize=True)
        return fit.score(X, y) + nq.lstsq(X, y, method="cholesky")[1].sum()

    with jax.enable_x64(False):
        inputs = jnp.ones((2, *shape)), jnp.ones((2, shape[0])), jnp.ones(2)
        traced = jax.jit(jax.vmap(jax.value_and_grad(jax.jit(loss), (0, 1, 2)))).trace(*inputs)
        program = traced.lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo\.dot_general.*", program)
    assert len(products) > 20
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)


def test_preprocessing_and_metrics_trace(tasks):
    X, y = tasks[0][0], tasks[1][0]

    def loss(X):
        scaled = nq.Scaler.of(X).transform(X) + nq.Scaler.of(X, robust=True).inverse_transform(X)
        predicted = nq.polynomial_features(scaled, 2).mean(axis=1)
        return sum(metric(y, predicted) for metric in (nq.mse, nq.rmse, nq.mae, nq.r2))

    step = 1e-6 * np.random.default_rng(0).normal(size=X.shape)
    value, gradient = jax.jit(jax.value_and_grad(loss))(X)
    assert_allclose(value, loss(X), rtol=1e-13)
    assert_allclose((gradient * step).sum(), (loss(X + step) - loss(X - step)) / 2, rtol=1e-6)


def test_a_fit_unpickled_before_any_other_is_a_pytree(boston):
    program = (
        "import pickle, sys, normeq_xp, jax;"
        "fit = pickle.load(sys.stdin.buffer);"
        "print(round(float(jax.jit(lambda fit: fit.intercept)(fit)), 2))"
    )
    pickled = pickle.dumps(nq.ols(boston.X, boston.y))
    printed = subprocess.check_output([sys.executable, "-c", program], input=pickled)
    assert printed.strip() == b"36.46"
