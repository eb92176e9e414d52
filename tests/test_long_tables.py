"""Tables long enough that a GPU sums them in other ways than short ones."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq
from benchmarks import tables
from normeq_xp._backends import backend_of, host, map_arrays
from normeq_xp._backends.numpy_gram import gram_by_panels
from normeq_xp._numerics.pair import Pair
from normeq_xp._numerics.sliced import FULL_DEPTH, LONGEST_SUM, Sliced

from .libraries import to_numpy

pytestmark = pytest.mark.eager


@pytest.fixture
def rows(library):
    return 300_000 if library.name.endswith("cuda") else 20_000


@pytest.mark.parametrize("length", [2 * LONGEST_SUM, 20 * LONGEST_SUM + 7])
def test_sliced_sums_of_any_length_are_exact(library, length):
    """Large terms of one sign fill every bit of a sum."""
    whole = np.random.default_rng(0).integers(2**52, 2**53, (2, length, 2))
    matrix, vector = (library.asarray(whole[..., i : i + 1] * 1.0) for i in (0, 1))
    with backend_of(matrix).scope(matrix):
        high, low = map_arrays(to_numpy, Sliced.of(matrix, FULL_DEPTH).cross(Pair.of(vector)))
    for i, problem in enumerate(whole.tolist()):
        expected = sum(a * b for a, b in problem)
        assert abs(Fraction(high[i, 0, 0]) + Fraction(low[i, 0, 0]) - expected) < expected * 1e-30


@pytest.mark.parametrize("cond", [1, 1e4, 1e8])
def test_twelve_digits(library, rows, cond):
    table = tables.tall(rows, 8, cond)
    fit = library.run(nq.ols, table.X, table.y)
    table.check(fit.coef, min(float(fit.error), 1e-12))


@pytest.mark.parametrize("method", ["auto", "svd"])
def test_the_dependence_of_sorted_categories_is_found(library, rows, method):
    codes = np.arange(rows) * 7 // rows
    fit = library.run(nq.ols, np.eye(7)[codes], codes * 1.0, method=method)
    assert int(fit.rank) == 6
    assert_allclose(to_numpy(fit.coef), np.arange(7) - 3, atol=1e-11)


def test_one_qr_of_a_whole_block_hides_no_dependence(monkeypatch):
    """As a GPU takes it, here with LAPACK, whose sums drift further."""
    monkeypatch.setattr(host, "has_batched_qr", lambda like: False)
    codes = np.arange(20_000) * 7 // 20_000
    fit = nq.ols(np.eye(8)[codes] * [1, 1, 1, 1, 1, 1, 1, 0], codes * 1.0, method="svd")
    assert int(fit.rank) == 6
    assert_allclose(fit.coef, [-3, -2, -1, 0, 1, 2, 3, 0], atol=1e-11)


def test_a_device_that_lacks_factorisations_uses_the_host(monkeypatch):
    """The CPU stands in for Apple's MPS: only a copy may be factored."""
    torch = pytest.importorskip("torch")
    copies, factored = [], set()

    class LikeMPS(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _, args=(), kwargs=None):
            name = function.__name__.removeprefix("linalg_")
            if name == "cpu":
                copies.append(args[0].clone())
                return copies[-1]
            if name in ("eigh", "eigvalsh", "qr", "svd", "svdvals"):
                assert any(args[0] is copy for copy in copies), name
                factored.add(name)
            return function(*args, **(kwargs or {}))

    monkeypatch.setattr("normeq_xp._backends.torch_backend.LACKING_FACTORISATIONS", {"cpu"})
    table = tables.tall(20_000, 8, 1e8)
    X, y = torch.asarray(table.X), torch.asarray(table.y)
    with LikeMPS():
        table.check(nq.ols(X, y).coef.numpy(), 1e-12)
        for rows in 6, 40:
            nq.ridge_cv(X[:rows, :3].repeat(1, 3), y[:rows])
            assert nq.ridge(X[:rows], y[:rows], 1.0, method="qr").cond >= 1
    assert factored >= {"eigh", "eigvalsh", "qr"}


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("rows", "columns"), [(2048, 8), (2303, 17), (2049, 56)])
def test_panels_make_the_whole_gram_matrix(rows, columns, order):
    whole = np.random.default_rng(0).integers(-99, 99, (rows, columns))
    found = gram_by_panels(whole.astype(float, order=order)[None])
    assert np.array_equal(found[0], whole.T @ whole)
