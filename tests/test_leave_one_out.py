"""Rows that take a column or its scale with them when they are left out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq
from normeq_xp._selection import leave_one_out

from .libraries import to_numpy
from .refits import ALPHAS, assert_equals_refits, one_by_one, table


@pytest.fixture
def refits(monkeypatch):
    """Grows by one for each row that is refitted."""
    calls, errors_on = [], leave_one_out.errors_on
    monkeypatch.setattr(leave_one_out, "errors_on", lambda *a: calls.append(1) or errors_on(*a))
    return calls


@pytest.mark.float32
def test_a_row_does_not_set_its_own_scale(library):
    i = np.arange(20.0)
    X, y = np.column_stack([i, np.append(i[:-1] % 3, 400)]), i + 2 * (i % 3)
    selection = library.run(nq.ridge_cv, X, y, np.array([10.0]), standardize=True)
    assert_allclose(to_numpy(selection.mse), 14_594, rtol=1e-3)
    splits, rtol = one_by_one(20), 1e-8 if to_numpy(selection.mse).itemsize == 8 else 1e-3
    assert_equals_refits(selection, X, y, [10], splits, standardize=True, exactly=True, rtol=rtol)


COLUMNS = {
    "normal": lambda rng, m, p: rng.normal(size=(m, p)),
    "skewed": lambda rng, m, p: rng.lognormal(sigma=1.5, size=(m, p)),
    "counts": lambda rng, m, p: rng.poisson(0.15, (m, p)) * 1.0,
    "correlated": lambda rng, m, p: rng.normal(size=(m, p)) / 5 + rng.standard_t(3, (m, 1)),
}


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(6, 2), (20, 18), (20, 60), (60, 6)], ids=str)
@pytest.mark.parametrize("kind", COLUMNS)
def test_standardised_scores_equal_refits(kind, shape, intercept):
    rng, m = np.random.default_rng(0), shape[0]
    X = COLUMNS[kind](rng, *shape)
    y = X[:, :2] + rng.normal(size=(m, 2)) * [0.01, 1]
    model = {"standardize": True, "intercept": intercept}
    weights = rng.uniform(0.3, 3, m) * (np.arange(m) != 2) if intercept else None
    selection = nq.ridge_cv(X, y, ALPHAS, weights=weights, **model)
    assert_equals_refits(selection, X, y, ALPHAS, one_by_one(m), weights, **model)


def standardised_refits(X, y, alphas):
    """The mean squared error of the normal equations without each row."""
    m, Z = len(X), np.c_[X - X.mean(axis=0), y - y.mean()]
    sums = Z.T @ Z - Z[:, :, None] * Z[:, None, :] * m / (m - 1)
    gram, cross = sums[:, :-1, :-1], sums[:, :-1, -1:]
    penalty = gram * np.eye(X.shape[1]) / (m - 1)
    coefs = [np.linalg.solve(gram + alpha * penalty, cross)[..., 0] for alpha in alphas]
    return np.mean(((Z[:, -1] - np.vecdot(coefs, Z[:, :-1])) * m / (m - 1)) ** 2, axis=1)


def test_boston_equals_refits(boston):
    selection = nq.ridge_cv(boston.X, boston.y, standardize=True)
    expected = standardised_refits(boston.X, boston.y, selection.alphas)
    assert_allclose(selection.mse, expected, rtol=1e-8)


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_large_table_is_within_a_thousandth_of_refits(library, kind):
    rng, alphas = np.random.default_rng(0), np.geomspace(1e-3, 1e5, 12)
    X = COLUMNS[kind](rng, 520, 20)
    y = X[:, :3].sum(axis=1) + rng.normal(size=520) / 10
    selection = library.run(nq.ridge_cv, X, y, alphas, standardize=True)
    assert_allclose(to_numpy(selection.mse), standardised_refits(X, y, alphas), rtol=2e-4)


def test_twin_columns_in_a_large_table():
    rng, alphas = np.random.default_rng(0), np.geomspace(1e-5, 1, 20)
    X = rng.standard_t(4, (1500, 8))
    X[:, 1] = X[:, 0] + X[:, 1] / 1e4
    y = X.sum(axis=1)
    selection = nq.ridge_cv(X, y, alphas, standardize=True)
    assert_allclose(selection.mse, standardised_refits(X, y, alphas), rtol=2e-4)


@pytest.mark.parametrize("shape", ["tall", "wide"])
def test_standardised_scores_with_a_free_column_and_a_constant(shape):
    X, y, w = table(shape)
    X[:, 2] = 3
    model = {"standardize": True, "intercept": False, "penalty": np.arange(X.shape[1]) / 2}
    selection = nq.ridge_cv(X, y, [1e-3, 1, 100], weights=w, **model)
    assert_equals_refits(selection, X, y, [1e-3, 1, 100], one_by_one(len(X)), w, **model)


def test_a_category_of_one_row_in_a_close_fit():
    X, noise, _ = table((30, 4))
    X[:, 0], alphas = np.arange(30) == 5, [1e-7, 1e-5, 1e-3]
    y = X[:, 1] + 1e-4 * noise[:, 0]
    selection = nq.ridge_cv(X, y, alphas, standardize=True)
    assert_equals_refits(selection, X, y, alphas, one_by_one(30), standardize=True)


def test_ordinary_rows_are_not_refitted_for_their_scale(refits):
    X, y, _ = table((50, 200))
    nq.ridge_cv(X, y, ALPHAS, standardize=True)
    assert not refits


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("coding", ["all levels", "drop last", "scaled", "repeated"])
def test_categories_of_one_row_need_no_refit(refits, coding, standardize, intercept):
    X, y, w = table((60, 2))
    levels = np.eye(15)[np.r_[:12, 12 + np.arange(48) % 3]]
    levels = {
        "all levels": levels,
        "drop last": levels[:, :-1],
        "scaled": (levels - 0.3 * intercept) * np.geomspace(0.01, 100, 15),
        "repeated": np.hstack([levels, -3 * levels[:, :5]]),
    }[coding]
    X, alphas = np.hstack([X, levels]), [0, 1e-12, 1e-6, 1, 1e4]
    model = {"standardize": standardize, "intercept": intercept}
    selection = nq.ridge_cv(X, y, alphas, weights=w, **model)
    # Least norm leaves the rows of the smallest scaled columns to the other levels.
    assert len(refits) <= 2 * (coding == "scaled")
    assert_equals_refits(selection, X, y, alphas, one_by_one(60), w, **model)


@pytest.mark.parametrize("value", [1e3, 1e5, 1e9])
def test_a_lone_row_that_is_also_far(value):
    X, y, _ = table((12, 3))
    X = (8 * X).round() / 8
    X[:, 0], X[5, 1] = np.arange(12) == 5, value
    selection = nq.ridge_cv(X, y[:, 0], [0, 2**-30, 1])
    assert_equals_refits(selection, X, y[:, 0], [0, 2**-30, 1], one_by_one(12), exactly=True)
