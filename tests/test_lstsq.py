"""`lstsq` beside NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

from . import exact, problems
from .libraries import to_numpy

SHAPES = pytest.mark.parametrize("shape", [(9, 4), (3, 6)], ids=["tall", "wide"])


def assert_like_numpy(found, a, b, rcond=None):
    x, residuals, rank, values = found
    their_x, _, their_rank, their_values = np.linalg.lstsq(a, b, rcond)
    # NumPy may leave rounding in the coefficient of a column of zeros.
    assert_allclose(x, their_x, rtol=1e-9, atol=1e-15 * abs(their_x).max(), strict=True)
    squares = np.atleast_1d((abs(b - a @ their_x) ** 2).sum(axis=0))
    assert_allclose(residuals, squares, atol=1e-12, strict=True)
    assert rank == their_rank
    assert_allclose(values, their_values, atol=1e-8 * their_values[0], strict=True)


@SHAPES
def test_batch_of_full_and_deficient_problems(library, shape):
    rng = np.random.default_rng(0)
    a = np.stack([rng.normal(size=shape), problems.dependent(rng, *shape, 2), np.zeros(shape)])
    b = rng.normal(size=(3, shape[0], 2))
    found = [to_numpy(part) for part in library.run(nq.lstsq, a, b)]
    for i in range(3):
        assert_like_numpy([part[i] for part in found], a[i], b[i])


@SHAPES
@pytest.mark.parametrize("method", ["auto", "cholesky", "lu", "qr", "svd"])
@pytest.mark.parametrize("targets", [(), (2,)])
@pytest.mark.parametrize("imaginary", [0, 1j])
def test_every_method_real_and_complex(shape, method, targets, imaginary):
    rng = np.random.default_rng(1)
    a, b = (
        rng.normal(size=s) + imaginary * rng.normal(size=s) for s in (shape, shape[:1] + targets)
    )
    assert_like_numpy(nq.lstsq(a, b, method=method), a, b)


def test_complex_on_every_library(library):
    rng = np.random.default_rng(2)
    a, b = rng.normal(size=(5, 2)) + 1j * rng.normal(size=(5, 2)), rng.normal(size=5)
    assert_like_numpy([to_numpy(part) for part in library.run(nq.lstsq, a, b)], a, b)


@SHAPES
def test_rcond_has_numpys_meaning(library, shape):
    rng = np.random.default_rng(3)
    a, b = problems.conditioned(rng, *shape, 1e4)[0], rng.normal(size=shape[0])
    found = [to_numpy(part) for part in library.run(nq.lstsq, a, b, 1e-2)]
    assert_like_numpy(found, a, b, 1e-2)
    assert found[2] < min(shape)


@pytest.mark.parametrize("rcond", [None, -1, 1e-14])
def test_refines_whenever_nothing_is_dropped(rcond):
    a, b = problems.conditioned(np.random.default_rng(4), 20, 4, 1e11, 1)
    truth = exact.ridge(a, b, intercept=False).coef[:, 0].astype(float)
    assert_allclose(nq.lstsq(a, b, rcond)[0], truth, rtol=1e-12)


def test_default_rank_ignores_units():
    a, b = np.diag([1, 1e-30]), np.ones(2)
    assert_allclose(nq.lstsq(a, b)[0], [1, 1e30])
    for rcond in -1, 0, 1:
        assert_allclose(nq.lstsq(a, b, rcond)[0], np.linalg.lstsq(a, b, rcond)[0])


@pytest.mark.parametrize("rcond", [None, 1e-3])
def test_errors_use_its_own_argument_names(rcond):
    with pytest.raises(ValueError, match="a has NaN or inf in column 0"):
        nq.lstsq([[np.inf, 0], [0, 1]], [1, 2], rcond)


@pytest.mark.parametrize(("m", "p", "k"), [(0, 4, 1), (4, 0, 2), (4, 2, 0), (0, 0, 0)])
@pytest.mark.parametrize("dtype", [int, np.float32, complex])
def test_empty_input(m, p, k, dtype):
    a, b = np.arange(m * p, dtype=dtype).reshape(m, p), np.ones((m, k), dtype)
    (x, residuals, rank, values), theirs = nq.lstsq(a, b), np.linalg.lstsq(a, b)
    assert_allclose(x, theirs[0], strict=True)
    assert_allclose(residuals, [m] * k)
    assert rank == theirs[2]
    assert_allclose(values, theirs[3], rtol=1e-6, strict=True)


def test_an_empty_batch():
    found = nq.lstsq(np.ones((0, 5, 2)), np.ones((0, 5)))
    assert [part.shape for part in found] == [(0, 2), (0, 1), (0,), (0, 2)]


@pytest.mark.parametrize("shape", [(5,), (5, 3), (1, 5, 3), (4, 1, 5, 3), (1, 5)], ids=str)
def test_b_is_broadcast_over_a_batch(shape):
    rng = np.random.default_rng(5)
    a, b = rng.normal(size=(2, 5, 3)), rng.normal(size=shape)
    expected = np.linalg.pinv(a) @ (b[0] if shape == (1, 5) else b)
    assert_allclose(nq.lstsq(a, b)[0], expected, strict=True)


@pytest.mark.parametrize("shapes", [((4, 2), (5,)), ((4,), (5,)), ((2, 4, 2), (3, 4, 1))], ids=str)
@pytest.mark.parametrize("dtype", [float, complex])
def test_rows_that_do_not_match(shapes, dtype):
    with pytest.raises(np.linalg.LinAlgError, match="Incompatible dimensions"):
        nq.lstsq(*(np.ones(shape, dtype) for shape in shapes))
