"""Default `ols` on JAX, PyTorch and CuPy arrays, against the solvers of those libraries.

JAX is jitted, so its first call is mostly compile time. A GPU gets larger problems.
"""

from functools import partial

import numpy as np
import pytest
from array_api_compat import array_namespace
from numpy.testing import assert_allclose

import normeq_xp as nq
from tests.libraries import to_numpy

from . import tables
from .harness import OURS, installed
from .tables import size

need = pytest.importorskip
pytestmark = pytest.mark.backends("jax", "torch", "cupy")


def with_ones(X):
    xp = array_namespace(X)
    return xp.concat([xp.ones_like(X[..., :1]), X], axis=-1)


def textbook(X, y):
    A = with_ones(X)
    return array_namespace(X).linalg.solve(A.mT @ A, A.mT @ y[..., None])[..., 1:, 0]


def own_lstsq(X, y):
    return array_namespace(X).linalg.lstsq(with_ones(X), y[..., None], rcond=None)[0][..., 1:, 0]


def lineax_qr(X, y):
    lineax = need("lineax")
    return lineax.linear_solve(lineax.MatrixLinearOperator(with_ones(X)), y, lineax.QR()).value[1:]


GRAM, LSTSQ, LINEAX = "`X.T @ X` alone", "its own `lstsq`", "lineax QR"
SOLVERS = {
    OURS: lambda X, y: nq.ols(X, y).coef,
    "textbook": textbook,
    GRAM: lambda X, y: X.T @ X,
    LSTSQ: own_lstsq,
    LINEAX: lineax_qr,
}
NEEDS = {LINEAX: "lineax"}


def on_gpu(library):
    return library.name.endswith("cuda")


def is_jax(library):
    return library.name.startswith("jax")


@pytest.fixture
def shape(library, pytestconfig):
    if pytestconfig.getoption("--small"):
        return 20_000, 16
    return (1_000_000, 256) if on_gpu(library) else (200_000, 100)


def run(race, task, library, names, table, check, transform=lambda solve: solve):
    X, y = library.asarray(table.X), library.asarray(table.y)
    solvers = {name: SOLVERS[name] for name in names if name != LINEAX or is_jax(library)}
    solvers = installed(solvers, NEEDS)
    if is_jax(library):
        need("jax").clear_caches()  # so that the first call compiles from nothing
        solvers = {name: need("jax").jit(transform(solve)) for name, solve in solvers.items()}
    calls = {name: partial(solve, X, y) for name, solve in solvers.items()}
    group = f"{'GPU' if on_gpu(library) else 'backend'}: {library.name}, {task}{size(*X.shape)}"
    race(group, calls, check, compiles=calls if is_jax(library) or on_gpu(library) else ())


@pytest.mark.parametrize("cond", [1, 1e4], scope="module")  # so that each table is made once
def test_tall(race, library, shape, cond):
    if cond > 1 and not on_gpu(library):
        pytest.skip("timed on NumPy")
    table = tables.tall(*shape, cond)

    def check(name, result):
        if name == GRAM:
            return assert_allclose(float(result[0, 0]), table.X[:, 0] @ table.X[:, 0])
        digits = table.check(result, 1e-12 * (1 if name == OURS else cond**2))
        return digits if on_gpu(library) else None

    names = [name for name in SOLVERS if name != GRAM or (cond == 1 and on_gpu(library))]
    run(race, "" if cond == 1 else f"cond {cond:,.0f}, ", library, names, table, check)


@pytest.mark.large
@pytest.mark.backends("jax")
def test_gradient(race, library, shape):
    table = tables.tall(*shape)
    centred = table.X - table.X.mean(axis=0)
    pull = np.linalg.solve(centred.T @ centred, np.ones(len(table.coef)))
    residual = table.y - table.y.mean() - centred @ table.coef
    expected = np.outer(residual[:99], pull) - np.outer(centred[:99] @ pull, table.coef)

    def gradient(solve):
        return need("jax").grad(lambda X, y: solve(X, y).sum())

    def check(name, found):
        assert_allclose(to_numpy(found)[:99], expected, atol=1e-8 * abs(expected).max())

    run(race, "gradient in X, ", library, [OURS, LSTSQ, LINEAX], table, check, gradient)


@pytest.mark.large
def test_batch(race, library):
    table = tables.tall(50, 8, batch=(100_000 if on_gpu(library) else 10_000,))
    names = [OURS, "textbook"] + [LSTSQ] * ("cupy" not in library.name)  # CuPy's takes no batch

    def check(name, coef):
        table.check(coef, 1e-12)

    run(race, "", library, names, table, check, lambda solve: need("jax").vmap(solve))
