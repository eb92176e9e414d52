"""Many fits from one table."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.regression.rolling import RollingOLS

import normeq_xp as nq

from .harness import OURS, installed

ROWS, NAMES = 60_000, list("abcd")
NEEDS = {"polars-ols": "polars_ols"}


def table(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, X @ rng.normal(size=columns) + rng.normal(size=rows)


def slopes(X, y):
    return np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), y)[0][:-1]


def polars_frame(X, y, **others):
    pl = pytest.importorskip("polars")
    return pl.col("y").least_squares, pl.DataFrame(
        dict(zip(NAMES, X.T, strict=True), y=y, **others)
    )


def our_rolling(X, y, window):
    return lambda: nq.rolling(X, y, window).coef


def statsmodels_rolling(X, y, window):
    A = np.column_stack([X, np.ones(len(X))])
    return lambda: RollingOLS(y, A, window).fit(params_only=True).params[window - 1 :, :-1]


def polars_rolling(X, y, window):
    target, frame = polars_frame(X, y)
    fits = target.rolling_ols(*NAMES, window_size=window, add_intercept=True, mode="coefficients")
    return lambda: frame.select(fits).to_series().struct.unnest().to_numpy()[window - 1 :, :-1]


def prepared(makers, *data):
    """The calls, each with the data in its own form before the clock starts."""
    return {name: make(*data) for name, make in installed(makers, NEEDS).items()}


@pytest.mark.parametrize("window", [50, 5000])
def test_rolling(race, window):
    X, y = table(ROWS, len(NAMES))

    def check(name, coef):
        for i in range(0, len(coef), 997):
            assert_allclose(coef[i], slopes(X[i : i + window], y[i : i + window]), atol=1e-6)

    group = f"rolling, {ROWS:,} × {len(NAMES)}, window {window:,}"
    makers = {OURS: our_rolling, "statsmodels": statsmodels_rolling, "polars-ols": polars_rolling}
    race(group, prepared(makers, X, y, window), check)


def our_groups(X, y, groups):
    return lambda: nq.grouped(X, y, groups).fit.coef


def pandas_groups(X, y, groups):
    frame = pd.DataFrame(np.column_stack([X, np.ones(len(X)), y]))

    def solve(part):
        return np.linalg.lstsq(part[:, :-1], part[:, -1])[0][:-1]

    return lambda: np.stack([solve(part.to_numpy()) for _, part in frame.groupby(groups)])


def polars_groups(X, y, groups):
    target, frame = polars_frame(X, y, group=groups)
    fits = target.ols(*NAMES, add_intercept=True, mode="coefficients")
    query = frame.lazy().group_by("group").agg(fits).sort("group").unnest("coefficients")
    return lambda: query.collect().select(NAMES).to_numpy()


def test_grouped(race):
    (X, y), rng, count = table(ROWS, len(NAMES)), np.random.default_rng(1), 3000
    shares = rng.lognormal(size=count)
    others = rng.choice(count, ROWS - 8 * count, p=shares / shares.sum())
    groups = rng.permutation(np.concat([np.arange(8 * count) % count, others]))

    def check(name, coef):
        for i in range(0, count, 97):
            assert_allclose(coef[i], slopes(X[groups == i], y[groups == i]), atol=1e-9)

    group = f"grouped, {ROWS:,} × {len(NAMES)}, {count:,} uneven groups"
    makers = {OURS: our_groups, "pandas groupby": pandas_groups, "polars-ols": polars_groups}
    race(group, prepared(makers, X, y, groups), check)
