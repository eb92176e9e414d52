"""`ridge_cv` on ill-conditioned tables and close fits, against exact refits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq
from normeq_xp._selection import leave_one_out
from normeq_xp._selection.refined import Refined

from . import exact
from .libraries import to_numpy
from .refits import assert_equals_refits, refit_errors, splits_of, table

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


def start_and_end(rows):
    rng = np.random.default_rng(0)
    start, y = 17 * 10**8 + rng.integers(10**8, size=rows), rng.integers(9, size=rows)
    return np.c_[start, start + rng.integers(10, size=rows)], y


@pytest.mark.parametrize(
    ("rows", "cv", "model"),
    [
        (9, None, {"degree": 2}),
        (9, 2, {"degree": 3}),
        (12, 3, {"degree": 2, "weights": np.arange(12.0)}),
        (12, 3, {"degree": 2, "intercept": False}),
    ],
    ids=["leave-one-out", "wide", "weights", "no intercept"],
)
def test_products_of_a_start_time_and_an_end_time(rows, cv, model):
    (X, y), alphas = start_and_end(rows), [1, 2.0**38, 2.0**200]
    selection = nq.ridge_cv(X, y, alphas, cv=cv, **model)
    assert_equals_refits(selection, X, y, alphas, splits_of(cv, rows), exactly=True, **model)
    expected = exact.ridge(X, y, 1, **model).coef.astype(float)[:, 0]
    assert_allclose(selection.path[0], expected, atol=1e-8 * abs(expected).max())


@pytest.mark.filterwarnings("ignore:The fit may have no correct digit")
def test_cubes_of_a_start_time_and_an_end_time(library):
    X, y = start_and_end(24)
    selection = library.run(nq.ridge_cv, X * 1.0, y * 1.0, np.ones(1), cv=2, degree=3)
    assert_equals_refits(selection, X, y, [1], splits_of(2, 24), exactly=True, degree=3)


def trips(rows, longest):
    """Start and end times over ten years, and a target that follows the duration."""
    rng = np.random.default_rng(0)
    start, duration = rng.integers(3 * 10**8, size=rows), rng.integers(longest, size=rows)
    X = 17e8 + np.c_[start, start + duration]
    return X, np.round(30 * duration / longest) + rng.integers(2, size=rows)


@pytest.mark.parametrize("cv", [None, 3])
def test_the_default_grid_reaches_a_signal_between_two_columns(library, cv):
    X, y = trips(30, 20)
    selection = library.run(nq.ridge_cv, X, y, cv=cv)
    squares, _ = refit_errors(X, y, [0], splits_of(cv, 30), exactly=True)
    assert to_numpy(selection.mse).min() < 1.001 * squares.sum() / 30


@pytest.mark.parametrize("standardize", [False, True])
def test_it_does_so_in_a_nearly_square_table(standardize):
    rng = np.random.default_rng(0)
    X, signal = rng.normal(size=(140, 30)), rng.normal(size=140)
    X[:, 1] = X[:, 0] + 1e-8 * signal
    y = signal + rng.normal(size=140) / 10
    assert nq.ridge_cv(X[:40], y[:40], standardize=standardize).fit.score(X[40:], y[40:]) > 0.9


@pytest.mark.parametrize("cv", [None, 5])
def test_it_does_so_among_products_that_overfit_until_then(cv):
    rng = np.random.default_rng(0)
    X, signal = rng.normal(size=(180, 9)), rng.normal(size=180)
    X[:, 1] = X[:, 0] + 1e-8 * signal
    y = X[:, 0] + signal + rng.normal(size=180) / 50
    assert nq.ridge_cv(X[:80], y[:80], degree=2, cv=cv).fit.score(X[80:], y[80:]) > 0.99


@pytest.mark.parametrize("model", [{}, {"standardize": True}, {"penalty": np.array([1, 2, 3.0])}])
def test_the_default_grid_reaches_a_cubic_in_years(model):
    years = np.arange(1990.0, 2020)[:, None]
    y = (years[:, 0] - 2005) ** 3 + np.random.default_rng(0).integers(99, size=30)
    squares, _ = refit_errors(years, y, [0], splits_of(3, 30), exactly=True, degree=3)
    assert nq.ridge_cv(years, y, cv=3, degree=3, **model).mse.min() < 1.01 * squares.sum() / 30


@pytest.mark.filterwarnings("ignore:The fit may have no correct digit")
def test_products_of_a_start_an_end_and_their_difference():
    (X, y), alphas = trips(24, 600), [2.0**-6, 2.0**40]
    X = np.c_[X, X[:, 1] - X[:, 0]]
    selection = nq.ridge_cv(X, y, alphas, cv=2, degree=3)
    assert_equals_refits(selection, X, y, alphas, splits_of(2, 24), exactly=True, degree=3)


def test_wide_folds_of_such_cubes_keep_their_digits_at_strong_alphas():
    first = [2297708, 437676, 1516474, 1000787, 584414, 1049033]
    start = 17e8 + np.array([*first, 1164154, 1662206, 2002189, 41572, 690722, 1642637])
    duration = [444, 2526, 2150, 337, 1546, 1641, 269, 661, 629, 1305, 1545, 1282]
    X = np.c_[start, start + duration]
    y, alphas = np.arange(12) % 5, [2.0**60, 2.0**138, 2.0**152]
    selection = nq.ridge_cv(X, y, alphas, cv=3, degree=3)
    assert_equals_refits(selection, X, y, alphas, splits_of(3, 12), exactly=True, degree=3)


def test_independent_products_at_alpha_zero_keep_their_digits():
    X, y = trips(20, 600)
    selection = nq.ridge_cv(X, y, [0, 1], degree=2)
    assert_equals_refits(selection, X, y, [0, 1], splits_of(None, 20), exactly=True, degree=2)


@pytest.mark.filterwarnings("ignore:The fit may have")
def test_no_row_is_refitted_at_an_alpha_that_floats_cannot_score(monkeypatch):
    marked, with_refits = [], leave_one_out.with_refits

    def counting(design, marks, *rest):
        marked.append(marks.sum())
        return with_refits(design, marks, *rest)

    monkeypatch.setattr(leave_one_out, "with_refits", counting)
    assert np.isfinite(nq.ridge_cv(*trips(200, 3600), [1, 2.0**200], degree=3).mse).all()
    assert not any(marked)


@pytest.mark.parametrize("most_work", [0, 2**22], ids=["floats", "decimals"])
def test_high_powers_of_a_column_near_zero(monkeypatch, most_work):
    monkeypatch.setattr("normeq_xp._selection.ridge.MOST_WORK", most_work)
    rng, alpha = np.random.default_rng(0), 2.0**-56
    X, y = rng.permutation(64)[:, None] / 64, rng.integers(9, size=64)
    expected = exact.ridge(X, y, alpha, degree=25).coef.astype(float)[:, 0]
    found = nq.ridge_cv(X, y, [alpha], degree=25).path[0]
    assert_allclose(found, expected, atol=1e-8 * abs(expected).max())


def test_such_products_at_alpha_zero_score_as_ols_fits():
    X, y = start_and_end(24)
    selection = nq.ridge_cv(X, y, [0, 2.0**200], cv=2, degree=2)
    beside = nq.ridge_cv(X, y, [0, 1, 2.0**200], cv=2, degree=2)
    assert_allclose(beside.fold_mse[:, 0], selection.fold_mse[:, 0], rtol=1e-8)


def test_high_powers_of_one_column():
    rng, alphas = np.random.default_rng(0), [2.0**-10, 2.0**200]
    X, y = rng.permutation(24)[:, None] + 1, rng.integers(9, size=24)
    selection = nq.ridge_cv(X, y, alphas, cv=2, degree=18)
    assert_equals_refits(selection, X, y, alphas, splits_of(2, 24), exactly=True, degree=18)


def test_such_cubes_in_a_table_too_large_for_decimals(monkeypatch):
    monkeypatch.setattr("normeq_xp._selection.ridge.MOST_WORK", 0)
    X, y = start_and_end(24)
    with pytest.raises(ValueError, match="nearly parallel columns"):
        nq.ridge_cv(X, y, [1, 2.0**200], cv=2, degree=3)
    selection = nq.ridge_cv(X, y, cv=2, degree=3)
    squares, _ = refit_errors(X, y, selection.alphas[:1], splits_of(2, 24), exactly=True, degree=3)
    assert_allclose(selection.mse[0], squares.sum() / 24, rtol=1e-5)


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
