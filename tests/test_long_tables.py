"""Tables long enough that a GPU sums them in other ways than short ones."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq
from benchmarks import tables
from normeq_xp._backends import backend_of, map_arrays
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
