"""Regression tables, beside statsmodels and pyfixest."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import normeq_xp as nq

CONTESTANTS = {
    "normeq_xp": lambda X, y: nq.summary(X, y, cov="HC3").stderr,
    "statsmodels": lambda X, y: sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC3").bse,
}


def problem(rows, columns):
    """Well conditioned, so that the textbook sandwich is right."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    y = X.sum(axis=1) + X[:, 0] * rng.normal(size=rows)
    A = sm.add_constant(X)
    weights = A @ np.linalg.inv(A.T @ A)
    inflated = (y - A @ (y @ weights)) / (1 - (A * weights).sum(axis=1))
    return X, y, np.sqrt(inflated**2 @ weights**2)


@pytest.mark.parametrize(("rows", "columns"), [(500, 13), (100_000, 50)])
def test_summary(race, rows, columns):
    X, y, expected = problem(rows, columns)
    race(
        f"summary with HC3 errors, {rows:,} × {columns}, numpy",
        {name: partial(solve, X, y) for name, solve in CONTESTANTS.items()},
        lambda name, stderr: assert_allclose(stderr, expected, rtol=1e-9),
    )


@pytest.mark.large
@pytest.mark.filterwarnings("ignore:::pyfixest")
def test_absorbed_and_clustered(race):
    feols = pytest.importorskip("pyfixest").feols
    X, y, _ = problem(1_000_000, 4)
    firms = np.random.default_rng(1).permutation(len(y)) // 10
    frame = pd.DataFrame(X, columns=[*"abcd"]).assign(y=y + firms % 7, firm=firms)
    within = (frame - frame.groupby(firms).transform("mean")).to_numpy()
    plain = sm.OLS(within[:, 4], within[:, :4]).fit(cov_type="cluster", cov_kwds={"groups": firms})
    expected = plain.bse * np.sqrt((len(y) - 4) / (len(y) - 5))  # the effects are one parameter

    def ours():
        return nq.summary(
            frame[[*"abcd"]], frame.y, absorb=firms, cov="cluster", groups=firms
        ).stderr

    def theirs():
        return feols("y ~ a + b + c + d | firm", frame, {"CRV1": "firm"}).se()

    race(
        "summary with absorbed effects and clusters, 1,000,000 × 4 in 100,000 groups, numpy",
        {"normeq_xp": ours, "pyfixest": theirs},
        lambda name, stderr: assert_allclose(stderr, expected, rtol=1e-8),
    )
