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
    splits = one_by_one(20)
    assert_equals_refits(selection, X, y, [10], splits, standardize=True, exactly=True, rtol=1e-3)


COLUMNS = {
    "normal": lambda rng, m, p: rng.normal(size=(m, p)),
    "skewed": lambda rng, m, p: rng.lognormal(sigma=1.5, size=(m, p)),
    "counts": lambda rng, m, p: rng.poisson(0.15, (m, p)) * 1.0,
    "correlated": lambda rng, m, p: rng.normal(size=(m, p)) / 5 + rng.standard_t(3, (m, 1)),
}


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(6, 2), (20, 18), (20, 60), (60, 6)], ids=str)
@pytest.mark.parametrize("kind", COLUMNS)
def test_standardised_scores_are_within_five_percent_of_refits(kind, shape, intercept):
    rng, m = np.random.default_rng(0), shape[0]
    X = COLUMNS[kind](rng, *shape)
    y = X[:, :2] + rng.normal(size=(m, 2)) * [0.01, 1]
    model = {"standardize": True, "intercept": intercept}
    weights = rng.uniform(0.3, 3, m) * (np.arange(m) != 2) if intercept else None
    selection = nq.ridge_cv(X, y, ALPHAS, weights=weights, **model)
    assert_equals_refits(selection, X, y, ALPHAS, one_by_one(m), weights, rtol=0.05, **model)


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
    rtol = 0.05 if standardize else 1e-8
    assert_equals_refits(selection, X, y, alphas, one_by_one(60), w, rtol=rtol, **model)


@pytest.mark.parametrize("value", [1e3, 1e5, 1e9])
def test_a_lone_row_that_is_also_far(value):
    X, y, _ = table((12, 3))
    X = (8 * X).round() / 8
    X[:, 0], X[5, 1] = np.arange(12) == 5, value
    selection = nq.ridge_cv(X, y[:, 0], [0, 2**-30, 1])
    assert_equals_refits(selection, X, y[:, 0], [0, 2**-30, 1], one_by_one(12), exactly=True)
