"""A training step through a ridge head in float32, against the three lines that it replaces.

The first call is the time to trace and compile. The note is the error of the gradient in the
features, against the same three lines in float64.
"""

from functools import partial

import numpy as np
import pytest

import normeq_xp as nq

from .harness import OURS

jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = pytest.mark.backends("jax")


def by_solve(X, y, alpha, queries):
    A, b, ridge = X - X.mean(axis=0), y - y.mean(axis=0), alpha * jnp.eye(min(X.shape))
    if len(A) < A.shape[1]:
        coef = A.T @ jnp.linalg.solve(A @ A.T + ridge, b)
    else:
        coef = jnp.linalg.solve(A.T @ A + ridge, A.T @ b)
    return (queries - X.mean(axis=0)) @ coef + y.mean(axis=0)


HEADS = {
    OURS: lambda X, y, alpha, queries: nq.ridge(X, y, alpha).predict(queries),
    "`solve`": by_solve,
}

#: Tasks, rows, targets, the inputs that the features are made from, and alpha.
CASES = {
    "32 tasks of 25 × 64, `cond` 10": ((32,), 25, 5, 16, 1.0),
    "32 tasks of 25 × 64, `cond` 4,000": ((32,), 25, 5, 4, 1e-5),
    "512 × 64, `cond` 30": ((), 512, 1, 16, 1.0),
    "512 × 64, `cond` 1,000": ((), 512, 1, 4, 1e-3),
}


def step_of(head):
    def loss(X, queries, alpha, y, truth):
        if X.ndim == 3:
            return jax.vmap(loss, (0, 0, None, 0, 0))(X, queries, alpha, y, truth).mean()
        return ((head(X, y, alpha, queries) - truth) ** 2).mean()

    return jax.jit(jax.grad(loss, (0, 1, 2)))


@pytest.mark.parametrize("case", CASES)
def test_step(race, library, case):
    tasks, rows, targets, inputs, alpha = CASES[case]
    rng = np.random.default_rng(0)
    layer = rng.normal(size=(inputs, 64)) / 4
    X, queries = np.tanh(rng.normal(size=(2, *tasks, rows, inputs)) @ layer)
    y, truth = rng.normal(size=(2, *tasks, rows, targets))
    data = [np.float32(a) for a in (X, queries, alpha, y, truth)]
    expected = np.asarray(step_of(by_solve)(*map(np.float64, data))[0])

    def check(name, gradients):
        error = np.linalg.norm(np.asarray(gradients[0]) - expected) / np.linalg.norm(expected)
        assert error < 1e-2 or name != OURS
        return {"note": f"gradient error {error:.0e}"}

    jax.clear_caches()
    with jax.enable_x64(False):
        data = [library.asarray(a) for a in data]
        calls = {name: partial(step_of(head), *data) for name, head in HEADS.items()}
        race(f"training: {library.name}, {case}", calls, check, compiles=calls)
