"""A regression table with robust errors, beside statsmodels."""

from functools import cache

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import normeq_xp as nq

CONTESTANTS = {
    "normeq_xp": lambda X, y: nq.summary(X, y, cov="HC3").stderr,
    "statsmodels": lambda X, y: sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC3").bse,
}


@cache
def problem(rows, columns):
    """Well conditioned, so that the textbook sandwich is right."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    y = X.sum(axis=1) + X[:, 0] * rng.normal(size=rows)
    A = sm.add_constant(X)
    weights = A @ np.linalg.inv(A.T @ A)
    inflated = (y - A @ (y @ weights)) / (1 - (A * weights).sum(axis=1))
    return X, y, np.sqrt(inflated**2 @ weights**2)


@pytest.mark.parametrize("name", CONTESTANTS)
@pytest.mark.parametrize(("rows", "columns"), [(500, 13), (100_000, 50)])
def test_summary(race, rows, columns, name):
    X, y, expected = problem(rows, columns)
    race(
        f"summary with HC3 errors, {rows:,} × {columns}, numpy",
        name,
        lambda: CONTESTANTS[name](X, y),
        check=lambda stderr: assert_allclose(stderr, expected, rtol=1e-9),
        note="with all diagnostics" if name == "normeq_xp" else "standard errors alone",
    )
