"""Many fits from one table."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

ROWS, NAMES = 60_000, list("abcd")


def table(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, X @ rng.normal(size=columns) + rng.normal(size=rows)


def slopes(X, y):
    return np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), y)[0][:-1]


def polars_frame(X, y, **others):
    pl = pytest.importorskip("polars")
    pytest.importorskip("polars_ols")
    return pl.col("y").least_squares, pl.DataFrame(
        dict(zip(NAMES, X.T, strict=True), y=y, **others)
    )


def rolling_call(name, X, y, window):
    if name == "statsmodels":
        peer = pytest.importorskip("statsmodels.regression.rolling").RollingOLS
        A = np.column_stack([X, np.ones(len(X))])
        return lambda: peer(y, A, window).fit(params_only=True).params[window - 1 :, :-1]
    if name == "polars-ols":
        target, frame = polars_frame(X, y)
        fits = target.rolling_ols(
            *NAMES, window_size=window, add_intercept=True, mode="coefficients"
        )
        return lambda: frame.select(fits).to_series().struct.unnest().to_numpy()[window - 1 :, :-1]
    return lambda: nq.rolling(X, y, window).coef


@pytest.mark.parametrize("window", [50, 5000])
@pytest.mark.parametrize("name", ["normeq_xp", "statsmodels", "polars-ols"])
def test_rolling(race, name, window):
    X, y = table(ROWS, len(NAMES))

    def check(coef):
        for i in range(0, len(coef), 997):
            assert_allclose(coef[i], slopes(X[i : i + window], y[i : i + window]), atol=1e-6)

    group = f"rolling, {ROWS:,} × {len(NAMES)}, window {window:,}"
    race(group, name, rolling_call(name, X, y, window), check=check)


def grouped_call(name, X, y, groups):
    if name == "pandas groupby":
        frame = pytest.importorskip("pandas").DataFrame(np.column_stack([X, np.ones(len(X)), y]))

        def solve(part):
            return np.linalg.lstsq(part[:, :-1], part[:, -1])[0][:-1]

        return lambda: np.stack([solve(part.to_numpy()) for _, part in frame.groupby(groups)])
    if name == "polars-ols":
        target, frame = polars_frame(X, y, group=groups)
        fits = target.ols(*NAMES, add_intercept=True, mode="coefficients")
        query = frame.lazy().group_by("group").agg(fits).sort("group").unnest("coefficients")
        return lambda: query.collect().select(NAMES).to_numpy()
    return lambda: nq.grouped(X, y, groups).fit.coef


@pytest.mark.parametrize("name", ["normeq_xp", "pandas groupby", "polars-ols"])
def test_grouped(race, name):
    (X, y), rng, count = table(ROWS, len(NAMES)), np.random.default_rng(1), 3000
    shares = rng.lognormal(size=count)
    others = rng.choice(count, ROWS - 8 * count, p=shares / shares.sum())
    groups = rng.permutation(np.concat([np.arange(8 * count) % count, others]))

    def check(coef):
        for i in range(0, count, 97):
            assert_allclose(coef[i], slopes(X[groups == i], y[groups == i]), atol=1e-9)

    group = f"grouped, {ROWS:,} × {len(NAMES)}, {count:,} uneven groups"
    race(group, name, grouped_call(name, X, y, groups), check=check)
