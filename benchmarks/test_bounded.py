"""Non-negative least squares, against SciPy."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear, nnls

import normeq_xp as nq

SOLVERS = {
    "normeq_xp": lambda X, y: nq.ols(X, y, bounds=(0, np.inf), intercept=False).coef,
    "SciPy nnls": lambda X, y: nnls(X, y)[0],
    "SciPy lsq_linear": lambda X, y: lsq_linear(X, y, (0, np.inf), method="bvls").x,
}


def problem(rows, columns):
    """Correlated columns, about half of which end at zero; and the answer."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns)) + 0.1 * rng.normal(size=(rows, 1))
    y = X @ rng.normal(size=columns) + rng.normal(size=rows)
    return X, y, nnls(X, y)[0]


@pytest.mark.parametrize("shape", [(400, 11), (8_000, 40), (20_000, 200)], ids=str)
def test_non_negative(race, shape):
    X, y, expected = problem(*shape)
    race(
        f"non-negative, {shape[0]:,} × {shape[1]}",
        {name: partial(solve, X, y) for name, solve in SOLVERS.items()},
        lambda name, coef: assert_allclose(coef, expected, atol=1e-10),
    )
