"""`ridge_cv` on ill-conditioned tables and close fits, against exact refits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq
from normeq_xp._selection.refined import Refined

from . import exact
from .libraries import to_numpy
from .refits import assert_equals_refits, splits_of, table

ALPHAS = np.array([0, 2.0**-70, 2.0**-40, 1])


def nearly_rank_two(shape, noise):
    """With a condition number near 1e11, and a target that is exact but for `noise`."""
    rng, (m, p) = np.random.default_rng(0), shape
    X = rng.integers(-9, 9, (m, 2)) @ rng.integers(1, 9, (2, p))
    X = X + rng.integers(-9, 9, shape) / 2**31
    return X, X @ rng.integers(1, 4, p) + noise * rng.integers(-9, 9, m)


def assert_is_exact(selection, X, y, cv, weights=None, **model):
    splits = splits_of(cv, len(X))
    assert_equals_refits(selection, X, y, ALPHAS, splits, weights, exactly=True, **model)
    for alpha, coef in zip(ALPHAS, to_numpy(selection.path), strict=True):
        expected = exact.ridge(X, y, alpha, weights=weights, **model).coef.astype(float)[:, 0]
        assert_allclose(coef, expected, atol=1e-8 * abs(expected).max())


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("noise", [1, 2**-40])
@pytest.mark.parametrize("shape", [(9, 3), (5, 4), (5, 7)], ids=str)
def test_an_ill_conditioned_table(shape, noise, cv):
    X, y = nearly_rank_two(shape, noise)
    assert_is_exact(nq.ridge_cv(X, y, ALPHAS, cv=cv), X, y, cv)


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize(
    "model",
    [
        {"standardize": True},
        {"intercept": False},
        {"weights": np.arange(9.0)},
        {"penalty": np.array([0, 1, 3.0])},
        {"penalty": np.array([[1, -1, 0], [-1, 2, -1], [0, -1, 1.0]])},
    ],
    ids=["standardize", "no intercept", "weights", "factors", "matrix"],
)
def test_with_each_option(model, cv):
    X, y = nearly_rank_two((9, 3), 2**-40)
    assert_is_exact(nq.ridge_cv(X, y, ALPHAS, cv=cv, **model), X, y, cv, **model)


@pytest.mark.parametrize(("degree", "rtol"), [(2, 1e-8), (3, 1e-5)])
def test_products_of_a_start_time_and_an_end_time(degree, rtol):
    rng = np.random.default_rng(0)
    start, y = 17 * 10**8 + rng.integers(10**8, size=20), rng.integers(9, size=20)
    X, alphas = np.c_[start, start + rng.integers(100, size=20)] * 1.0, [2.0**38, 2.0**200]
    selection, splits = nq.ridge_cv(X, y, alphas, cv=2, degree=degree), splits_of(2, 20)
    assert_equals_refits(selection, X, y, alphas, splits, exactly=True, degree=degree, rtol=rtol)


@pytest.mark.parametrize("cv", [None, 3])
def test_residuals_that_are_only_the_rounding_of_y(library, cv):
    X, _, _ = table((9, 3))
    y = X @ [1, 2, 3.0]
    assert_is_exact(library.run(nq.ridge_cv, X, y, ALPHAS, cv=cv), X, y, cv)


@pytest.mark.parametrize("cv", [None, 3])
def test_only_the_problems_in_doubt_are_refined(monkeypatch, cv):
    sizes, refine = set(), Refined.of
    monkeypatch.setattr(Refined, "of", lambda d, *a: sizes.add(len(d.y)) or refine(d, *a))
    (X, y), (easy, targets, _) = nearly_rank_two((9, 3), 1), table((9, 3))
    tables, targets = np.stack([easy, X, easy]), np.stack([targets[:, 0], y, targets[:, 1]])
    batch = nq.ridge_cv(tables, targets, ALPHAS, cv=cv, standardize=True)
    assert sizes == {1}
    assert_allclose(batch.mse[1], nq.ridge_cv(X, y, ALPHAS, cv=cv, standardize=True).mse, rtol=1e-8)
