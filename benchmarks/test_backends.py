"""Default `ols` on JAX, PyTorch and CuPy arrays, against the solvers of those libraries.

JAX is jitted, so its first call is mostly compile time. A GPU gets larger problems.
"""

import numpy as np
import pytest
from array_api_compat import array_namespace
from numpy.testing import assert_allclose

import normeq_xp as nq
from tests.libraries import to_numpy

from . import tables
from .harness import OURS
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


def on_gpu(library):
    return library.name.endswith("cuda")


def is_jax(library):
    return library.name.startswith("jax")


@pytest.fixture
def shape(library, pytestconfig):
    if pytestconfig.getoption("--small"):
        return 20_000, 16
    return (1_000_000, 256) if on_gpu(library) else (200_000, 100)


def run(race, task, library, name, function, table, check):
    X, y = library.asarray(table.X), library.asarray(table.y)
    if is_jax(library):
        need("jax").clear_caches()  # so that the first call compiles from nothing
        function = need("jax").jit(function)
    group = (
        f"{'GPU' if on_gpu(library) else 'backend'}: {library.name}, {task}{size(*table.X.shape)}"
    )
    race(
        group,
        name,
        lambda: function(X, y),
        check=check,
        rounds=9 if on_gpu(library) else 5 if name == OURS else 3,
    )


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize("cond", [1, 1e4], scope="module")  # so that each table is made once
def test_tall(race, library, shape, cond, name):
    if name == LINEAX and not is_jax(library):
        pytest.skip("lineax is for JAX")
    if cond > 1 and (name == GRAM or not on_gpu(library)):
        pytest.skip("timed elsewhere")
    table = tables.tall(*shape, cond)

    def check(result):
        if name == GRAM:
            return assert_allclose(float(result[0, 0]), table.X[:, 0] @ table.X[:, 0])
        return table.check(result, 1e-12 * (1 if name == OURS else cond**2))

    task = "" if cond == 1 else f"cond {cond:,.0f}, "
    run(race, task, library, name, SOLVERS[name], table, check)


@pytest.mark.large
@pytest.mark.backends("jax")
@pytest.mark.parametrize("name", [OURS, LSTSQ, LINEAX])
def test_gradient(race, library, shape, name):
    table = tables.tall(*shape)
    gradient = need("jax").grad(lambda X, y: SOLVERS[name](X, y).sum())

    def check(found):
        centred = table.X - table.X.mean(axis=0)
        pull = np.linalg.solve(centred.T @ centred, np.ones(len(table.coef)))
        residual = table.y - table.y.mean() - centred @ table.coef
        expected = np.outer(residual[:99], pull) - np.outer(centred[:99] @ pull, table.coef)
        assert_allclose(to_numpy(found[:99]), expected, atol=1e-8 * abs(expected).max())

    run(race, "gradient in X, ", library, name, gradient, table, check)


@pytest.mark.large
@pytest.mark.parametrize("name", [OURS, "textbook", LSTSQ])
def test_batch(race, library, name):
    if name == LSTSQ and library.name.startswith("cupy"):
        pytest.skip("CuPy's lstsq takes no batch")
    table = tables.tall(50, 8, batch=(100_000 if on_gpu(library) else 10_000,))
    function = need("jax").vmap(SOLVERS[name]) if is_jax(library) else SOLVERS[name]
    run(race, "", library, name, function, table, lambda coef: table.check(coef, 1e-12))
