"""Conjugate gradients as a user calls them, against scikit-learn's iterative ridge solvers."""

from functools import partial

import numpy as np
import pytest

import normeq_xp as nq

Ridge = pytest.importorskip("sklearn.linear_model").Ridge

#: Every contestant is set to reach this error in the coefficients, each weighed by its column.
ERROR = 1e-6

#: Its default limit on steps is too low to get there when the units differ.
LSQR = {"solver": "lsqr", "tol": 1e-10, "max_iter": 10_000}

CONTESTANTS = {
    "normeq_xp, default": lambda X, y: nq.conjugate_gradient(X, y, alpha=1e3).coef,
    "normeq_xp, tol 1e-8": lambda X, y: nq.conjugate_gradient(X, y, alpha=1e3, tol=1e-8).coef,
    "scikit-learn lsqr": lambda X, y: Ridge(1e3, **LSQR).fit(X, y).coef_,
    "scikit-learn sparse_cg": lambda X, y: Ridge(1e3, solver="sparse_cg", tol=1e-9).fit(X, y).coef_,
}


def problem(spread):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10_000, 200)) + rng.normal(size=(10_000, 1)) / 2
    y = X @ rng.normal(size=200) + rng.normal(size=10_000)
    X *= np.geomspace(1, spread, 200)
    return X, y, Ridge(1e3, solver="cholesky").fit(X, y).coef_


@pytest.mark.parametrize("spread", [1, 100])
def test_conjugate_gradients(race, spread):
    X, y, expected = problem(spread)

    def check(name, coef):
        miss, size = (np.linalg.norm(X.std(axis=0) * a) for a in (coef - expected, expected))
        assert miss < ERROR * size

    units = "one unit" if spread == 1 else f"units 1 to {spread}"
    group = f"iterative ridge, 10,000 × 200, {units}"
    race(group, {name: partial(solve, X, y) for name, solve in CONTESTANTS.items()}, check)
