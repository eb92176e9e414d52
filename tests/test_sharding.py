"""Rows sharded over four CPU devices: the single-device answer, and X stays where it is."""

import re
from functools import cache
from math import prod

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

from . import exact

jax = pytest.importorskip("jax")
P = jax.sharding.PartitionSpec

#: Shards of 97 rows: numbers that no other axis of the compiled program has.
ROWS, COLUMNS = 388, 5

KINDS = [pytest.param("Auto", marks=pytest.mark.slow), "Explicit"]


def mesh_of(kind, **sizes):
    kinds = (getattr(jax.sharding.AxisType, kind),) * len(sizes)
    devices = jax.devices("cpu")[:4]
    return jax.make_mesh(tuple(sizes.values()), tuple(sizes), axis_types=kinds, devices=devices)


def sharded(mesh, *arrays):
    return [jax.device_put(a, jax.sharding.NamedSharding(mesh, P("rows"))) for a in arrays]


def table(cond=10.0, rows=ROWS):
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(n, COLUMNS)))[0] for n in (rows, COLUMNS))
    X = left * np.geomspace(1, 1 / cond, COLUMNS) @ right
    return X, X @ rng.normal(size=COLUMNS) + rng.normal(size=rows), rng.integers(0, 4, rows) * 1.0


def loss(X, y, weights, alpha):
    fit = nq.ridge(X, y, alpha, weights=weights)
    return fit.coef @ np.arange(1.0, COLUMNS + 1) + fit.intercept, fit


gradient = jax.jit(jax.grad(loss, argnums=(0, 1, 2, 3), has_aux=True))


@cache
def compiled_gradient(kind):
    mesh = mesh_of(kind, rows=4)
    return mesh, gradient.lower(*sharded(mesh, *table()), 0.0).compile()


def assert_rows_stay(compiled, rows=ROWS):
    """No array of the program has all the rows, and none that crosses devices has a shard's."""
    text = compiled.as_text()
    assert not re.search(rf"[\[,]{rows}[,\]]", text)
    moved = re.findall(
        r"= (.*?) (?:all-gather|all-reduce|all-to-all|collective-permute)\S*\(", text
    )
    shapes = [re.findall(r"\d+", shape) for shape in re.findall(r"\[([\d,]*)\]", " ".join(moved))]
    assert shapes
    assert max(prod(map(int, shape)) for shape in shapes) <= 4 * (COLUMNS + 1) ** 2
    assert not any(str(rows // 4) in shape for shape in shapes)


@pytest.mark.parametrize("kind", KINDS)
def test_no_branch_of_the_fit_or_its_gradient_gathers(kind):
    assert_rows_stay(compiled_gradient(kind)[1])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", ["easy", "ill-conditioned", "dependent", "huge"])
def test_fit_is_exact(kind, case):
    X, y, weights = table(1e11 if case == "ill-conditioned" else 10.0)
    if case == "dependent":
        X[:, 3] = 2 * X[:, 0]
    if case == "huge":
        X *= 1e200
    mesh, compiled = compiled_gradient(kind)
    _, fit = compiled(*sharded(mesh, X, y, weights), 0.0)
    truth = exact.ridge(X, y, weights=weights)
    assert (bool(fit.ok), int(fit.rank)) == (True, truth.rank)
    assert truth.error_of(fit) <= 1e-12
    assert fit.coef.sharding.is_fully_replicated


@pytest.mark.parametrize("kind", KINDS)
def test_gradient_matches_the_normal_equations(kind):
    X, y, weights = table()
    mesh, compiled = compiled_gradient(kind)
    ours, _ = compiled(*sharded(mesh, X, y, weights), 0.5)

    def textbook(X, y, weights, alpha):
        A = jax.numpy.column_stack([X, np.ones(ROWS)])
        matrix = A.T @ (weights[:, None] * A) + alpha * np.diag([1.0] * COLUMNS + [0.0])
        return jax.numpy.linalg.solve(matrix, A.T @ (weights * y)) @ np.array([1.0, 2, 3, 4, 5, 1])

    expected = jax.jit(jax.grad(textbook, argnums=(0, 1, 2, 3)))(X, y, weights, 0.5)
    for found, wanted in zip(ours, expected, strict=True):
        assert_allclose(found, wanted, atol=1e-12 * abs(wanted).max())
    assert ours[0].sharding.shard_shape(X.shape) == (ROWS // 4, COLUMNS)


@pytest.mark.slow
def test_ill_conditioned_gradient_is_that_of_one_device():
    data = table(1e8)
    mesh, compiled = compiled_gradient("Explicit")
    ours, expected = compiled(*sharded(mesh, *data), 0.0)[0], gradient(*data, 0.0)[0]
    for found, wanted in zip(ours, expected, strict=True):
        assert_allclose(found, wanted, atol=1e-6 * abs(wanted).max())  # 50 eps cond


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_many_blocks_on_a_mesh_with_a_second_axis(kind):
    rows = 4 * 20_001  # each shard is cut into blocks, of which the last steps back
    X, y, _ = table(rows=rows)
    mesh = mesh_of(kind, rows=2, model=2)
    with jax.set_mesh(mesh):
        A, b = sharded(mesh, X, y)
        compiled = jax.jit(lambda A, b: nq.lstsq(A, b, method="cholesky")).lower(A, b).compile()
        results = compiled(A, b)
    assert_rows_stay(compiled, rows)
    for ours, theirs in zip(results, np.linalg.lstsq(X, y), strict=True):
        assert_allclose(ours, theirs, rtol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_eager_calls(kind):
    X, y, _ = table()
    A, b = sharded(mesh_of(kind, rows=4), X, y)
    fit = nq.ols(A, y, degree=2, method="qr")
    expected = nq.ols(X, y, degree=2)
    predicted = fit.predict(A)
    assert_allclose(predicted, expected.predict(X), atol=1e-12)
    assert predicted.sharding.shard_shape(y.shape) == (ROWS // 4,)
    assert_allclose(fit.score(A, b), expected.score(X, y), atol=1e-12)
    assert (
        exact.ridge(X, y).error_of((nq.Moments.empty(COLUMNS) + nq.Moments.of(A, b)).ols()) < 1e-13
    )
    X[200, 1] = np.nan
    with pytest.raises(ValueError, match="X has NaN or inf in column 1"):
        nq.ols(*sharded(A.sharding.mesh, X), y, degree=2, method="qr")
