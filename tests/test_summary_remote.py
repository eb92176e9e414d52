"""`summary` where a row's leverage is all but 1, against leaving each row out exactly."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

from . import exact
from .libraries import to_numpy
from .summaries import assert_figures, make_sample


def exact_figures(X, y, cov, weights=None, intercept=True):
    """The textbook's formulas in rational arithmetic, up to the last square roots."""
    m = len(y)
    A = exact.rational(np.column_stack([np.ones(m), X]) if intercept else X)
    y, w = exact.rational(y), exact.rational(np.ones(m) if weights is None else weights)
    moves, rank = exact.solve(A.T @ (w[:, None] * A), A.T * w)
    params, free = moves @ y, 1 - (A * moves.T).sum(axis=1)
    e = y - A @ params
    squares = (w * e * e).sum()
    covariance = (moves * (e * e / free ** int(cov == "HC3") / free)) @ moves.T
    slopes, tested = params[intercept:, None], covariance[intercept:, intercept:]
    without = (squares - w * e * e / free) / (m - rank - 1)
    figures = {
        "cov_params": covariance,
        "f": (slopes.T @ exact.solve(tested, slopes)[0])[0] / len(slopes),
        "cooks_distance": w * e * e * (1 - free) / free**2 / rank / (squares / (m - rank)),
        "leverage": 1 - free,
        "residuals": e,
    }
    figures = {name: a.astype(float) for name, a in figures.items()}
    return figures | {
        "f": figures["f"][0],
        "stderr": np.sqrt(figures["cov_params"].diagonal()),
        "studentized_residuals": np.sign(figures["residuals"])
        * np.sqrt((w * e * e / free / without).astype(float)),
    }


def sentinel(value):
    i = np.arange(29.0)
    return np.append(i, value)[:, None], np.append(i + i % 3, 7)


@pytest.mark.parametrize("cov", ["HC2", "HC3"])
@pytest.mark.parametrize("value", [9999, 999_999, 999_999_999, 1e13, 1e20, 1e37])
def test_a_code_for_a_missing_value(value, cov):
    X, y = sentinel(value)
    ours, expected = nq.summary(X, y, cov=cov), exact_figures(X, y, cov)
    assert_figures(ours, expected, rtol=1e-8)
    limits = ours.confidence_interval([0.0, 3.0])
    points = np.array([[1, 0], [1, 3]])
    variances = ((points @ expected["cov_params"]) * points).sum(axis=1)
    assert_allclose(np.diff(limits)[:, 0], 2 * 2.048407142 * np.sqrt(variances), rtol=1e-8)


@pytest.mark.float32
def test_a_code_on_every_library(library):
    X, y = sentinel(999_999_999)
    ours = library.run(nq.summary, X, y, cov="HC3")
    assert_allclose(to_numpy(ours.stderr), [14.128, 1.0025], rtol=1e-4)
    assert_figures(ours, exact_figures(X, y, "HC3"), rtol=1e-8 if library.has_float64 else 1e-3)


@pytest.mark.quick_jax
def test_far_and_heavy_rows_together(library):
    X, y, weights = make_sample()
    X[3, 0], X[8, 1], weights[20] = 1e9, -1e12, 1e12
    ours = library.run(nq.summary, X, y, weights=weights, cov="HC3")
    assert_figures(ours, exact_figures(X, y, "HC3", weights), rtol=1e-6)


def test_a_far_row_without_an_intercept():
    X, y, _ = make_sample()
    X[3, 0] = 1e11
    ours = nq.summary(X, y, cov="HC3", intercept=False)
    assert_figures(ours, exact_figures(X, y, "HC3", intercept=False), rtol=1e-8)


@pytest.mark.float32
@pytest.mark.eager
@pytest.mark.parametrize("dropped", [0, 1])
def test_a_far_row_is_told_from_rows_fitted_by_force(library, dropped):
    X, y, _ = make_sample()
    X[9, 0] = 1e9
    levels = np.eye(5)[np.r_[0, 1, 2, 3 + np.arange(27) % 2]]
    ours = library.run(nq.summary, np.hstack([X, levels[:, dropped:]]), y, cov="HC3")
    rest = exact_figures(np.hstack([X, levels[:, 4:]])[3:], y[3:], "HC3")
    assert np.flatnonzero(np.isnan(to_numpy(ours.cooks_distance))).tolist() == [0, 1, 2]
    rtol = 1e-8 if library.has_float64 else 1e-3
    assert_allclose(to_numpy(ours.stderr)[1:4], rest["stderr"][1:4], rtol=rtol)


def test_each_problem_and_target_has_its_own_far_rows():
    (near, y), (far, _) = sentinel(29), sentinel(1e9)
    ys = np.column_stack([y, np.cos(y)])
    ours = nq.summary(np.stack([near, far]), np.stack([ys, ys]), cov="HC3")
    for problem, target in np.ndindex(2, 2):
        expected = exact_figures([near, far][problem], ys[:, target], "HC3")
        for name in "stderr", "f", "cov_params", "cooks_distance":
            assert_allclose(getattr(ours, name)[problem, ..., target], expected[name], rtol=1e-8)
