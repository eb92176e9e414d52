"""Small problems that no factor in floats can certify, against rational arithmetic."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

from . import exact
from .test_far_fits import ROWS, TABLES, WAVE, predictions_of


def graded_wide(seed):
    """Nearly dependent rows, one of them huge; two nearly parallel columns; and unlike units."""
    rng = np.random.default_rng(seed)
    X = np.linalg.qr(rng.normal(size=(5, 5)))[0] * np.logspace(0, -6, 5) @ rng.normal(size=(5, 7))
    X[:, 1] = X[:, 0] * (3 + 1e-10 * rng.normal(size=5))
    X[0] *= 1e7
    return X * np.logspace(18, -18, 7), rng.normal(size=5)


@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"alpha": 1e-30}], ids=str)
@pytest.mark.parametrize("seed", range(4))
def test_a_wide_table_with_one_huge_row(seed, options):
    (X, y), options = graded_wide(seed), {"alpha": 0.0, **options}
    fit, truth = nq.ridge(X, y, **options), exact.ridge(X, y, **options)
    assert (fit.ok, fit.rank) == (True, truth.rank)
    assert truth.error_of(fit) <= 10 * fit.error


@pytest.mark.parametrize(
    "options", [{}, {"intercept": False, "weights": ROWS % 5}], ids=["plain", "through zero"]
)
@pytest.mark.parametrize("table", TABLES)
def test_a_penalty_matrix_on_powers_of_far_columns(table, options):
    X, degree = TABLES[table]
    p = nq.polynomial_features(X, degree).shape[1]
    steps = np.diff(np.eye(p), axis=0)
    options = {"penalty": steps.T @ steps + np.eye(p), "degree": degree, **options}
    fit, truth = nq.ridge(X, WAVE, 1.0, **options), exact.ridge(X, WAVE, 1.0, **options)
    assert fit.ok
    assert truth.error_of(fit) <= 10 * fit.error
    assert_allclose(fit.predict(X), predictions_of(truth, X, degree), atol=1e-10)


def test_standardize_leaves_the_least_norm_alone_at_alpha_zero():
    X = np.c_[ROWS % 7, 1e6 + ROWS % 2, 2000 + ROWS % 3]
    options = {"degree": 2, "standardize": True, "penalty": np.eye(9)}
    fit = nq.ridge(X, WAVE, 0.0, **options)
    assert fit.ok
    assert exact.ridge(X, WAVE, degree=2).error_of(fit) <= 10 * fit.error


def test_a_weak_singular_matrix_on_powers_of_a_far_flag():
    X, steps = np.c_[ROWS % 7, 1.7e9 + ROWS % 2], np.diff(np.eye(9), axis=0)
    options = {"degree": 3, "penalty": steps.T @ steps}
    fit = nq.ridge(X, WAVE, 1e-20, **options)
    assert fit.ok
    assert exact.ridge(X, WAVE, 1e-20, **options).error_of(fit) <= 10 * fit.error


@pytest.mark.parametrize("seed", range(4))
def test_ridge_on_dependent_columns_far_from_zero(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(0, 9, (12, 3)) + np.array([1e14, 1e13, 1e3]), rng.normal(size=12)
    X = np.c_[X, X[:, 0] + 2 * X[:, 2] + 7]
    fit, truth = nq.ridge(X, y, 1.0, intercept=False), exact.ridge(X, y, 1.0, intercept=False)
    assert (fit.ok, fit.rank) == (True, 4)
    assert truth.error_of(fit) < 1e-12


@pytest.mark.parametrize("alpha", [1e-3, 1e-9])
@pytest.mark.parametrize("rows", [12, 40])
def test_moments_keep_a_weak_ridge_within_the_span_of_the_rows(rows, alpha):
    i = np.arange(rows)
    X, y = nq.polynomial_features(np.c_[np.eye(3)[i % 3], 1e5 * (1 + i * i % 23)], 2), i % 7.0
    with pytest.warns(nq.AccuracyWarning):  # only the rows could vouch for the dependences
        fit = nq.Moments.of(X, y).ridge(alpha)
    assert exact.ridge(X, y, alpha).error_of(fit) < 1e-12


def nearly_parallel(seed, rows, features, gap, offset):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    X[:, 1] = X[:, 0] + gap * X[:, 1]
    return X + offset, rng.normal(size=rows)


@pytest.mark.parametrize("seed", [1, 2])
def test_products_of_nearly_parallel_columns_predict_by_the_smaller_form(seed):
    X, y = nearly_parallel(seed, 8, 3, 1e-8, 1e6)
    fit, truth = nq.ols(X, y, degree=2), exact.ridge(X, y, 0.0, degree=2)
    assert fit.ok
    assert truth.error_of(fit) <= 10 * fit.error
    assert_allclose(fit.predict(X), predictions_of(truth, X, 2), atol=1e-6)


@pytest.mark.parametrize(("gap", "offset"), [(1e-7, 1e6), (1e-10, 0), (1e-12, 0)])
@pytest.mark.parametrize("seed", range(3))
def test_an_exact_answer_whose_terms_cancel_to_noise_is_not_ok(seed, gap, offset):
    X, y = nearly_parallel(seed, 16, 2, gap, offset)
    with pytest.warns(nq.AccuracyWarning):
        fit = nq.ridge(X, y, 1e-40, degree=2)
    assert not fit.ok
    assert exact.ridge(X, y, 1e-40, degree=2).error_of(fit) < 1e-15
    assert fit.score(X, y) > 0


@pytest.mark.filterwarnings("ignore:The fit may have no correct digit")
def test_cubes_of_a_start_an_end_and_a_duration_do_not_seem_to_overflow():
    rng, alpha = np.random.default_rng(0), 0.010689750000000001
    start, duration = 1.7e9 + rng.uniform(0, 3e7, 40), 20 * rng.uniform(0.1, 1, 40)
    X, y = np.c_[start, start + duration].round(), np.arange(40.0) % 5
    X = np.c_[X, X[:, 1] - X[:, 0]]
    assert exact.ridge(X, y, alpha, degree=3).error_of(nq.ridge(X, y, alpha, degree=3)) < 1e-12
