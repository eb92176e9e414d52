"""`ridge_cv` against refits: exact ones where the problem is small, and those of `ridge`."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import normeq_xp as nq

from . import exact
from .libraries import to_numpy
from .refits import ALPHAS, SHAPES, assert_equals_refits, one_by_one, splits_of, table


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("shape", SHAPES)
def test_scores_path_and_fit_equal_refits(library, shape, cv):
    for spread in 0, 6:
        X, y, w = table(shape, spread=spread)
        selection = library.run(nq.ridge_cv, X, y, ALPHAS, cv=cv, weights=w)
        assert_equals_refits(selection, X, y, ALPHAS, splits_of(cv, len(X)), w)
        sizes = X.std(axis=0)[:, None]
        for alpha, coef in zip(ALPHAS, to_numpy(selection.path), strict=True):
            expected = sizes * nq.ridge(X, y, alpha, weights=w).coef
            assert_allclose(sizes * coef, expected, atol=1e-9 * abs(expected).max())
        best = ALPHAS[to_numpy(selection.mse).mean(axis=1).argmin()]
        assert float(selection.alpha) == best
        assert exact.ridge(X, y, best, weights=w).error_of(selection.fit) < 1e-12


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("spread", [0, 3, 12])
@pytest.mark.parametrize("shape", [(12, 3), (7, 5), (7, 6), (7, 7), (6, 9)], ids=str)
def test_any_shape_and_scale_over_forty_decades(shape, spread, intercept, cv):
    X, y, _ = table(shape, spread=spread)
    alphas = [0, 1e-20, 1e-9, 1, 1e9, 1e20]
    selection = nq.ridge_cv(X, y, alphas, cv=cv, intercept=intercept)
    assert_equals_refits(selection, X, y, alphas, splits_of(cv, len(X)), intercept=intercept)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", SHAPES)
def test_folds_take_their_scales_from_training_rows(shape, intercept):
    X, y, w = table(shape, spread=3)
    model = {"standardize": True, "intercept": intercept, "degree": 2}
    selection = nq.ridge_cv(X, y, ALPHAS, cv=3, weights=w, **model)
    assert_equals_refits(selection, X, y, ALPHAS, splits_of(3, len(X)), w, **model)


@pytest.mark.parametrize("shape", SHAPES)
def test_leave_one_out_takes_its_scales_from_the_other_rows(shape):
    X, y, w = table(shape, spread=3)
    X[0, 0] *= 1e7  # so that this row is refitted
    alphas = [1e-9, 1.0]
    selection = nq.ridge_cv(X, y, alphas, weights=w, standardize=True)
    assert_equals_refits(selection, X, y, alphas, one_by_one(len(X)), w, standardize=True)


def test_leave_one_out_on_raw_powers(library):
    x = np.arange(0.0, 301, 20)[:, None]
    y = np.round(100 * np.sin(x[:, 0] / 60))
    selection = library.run(nq.ridge_cv, x ** np.arange(1, 6), y, np.array([1.0]))
    assert_equals_refits(selection, x, y, [1], one_by_one(16), degree=5, exactly=True)
    assert round(float(selection.fit.intercept), 3) == 0.553


def far_row(X, w):
    X[5] *= 1e6


def lone_category(X, w):
    X[:, 0], X[:, 1] = np.arange(len(X)) == 5, np.arange(len(X)) == 7


def heavy_row(X, w):
    w[5] = 1e12


def far_from_zero(X, w):
    X[:, 0] = 1.7e12 + 1000 * X[:, 0]


def dependent_columns(X, w):
    X[:, :2] = X[:, :2].round()
    X[:, 2], X[:, 3] = X[:, 0] + X[:, 1], 5


def nearly_dependent_columns(X, w):
    X[:, 1] = X[:, 0] + 1e-6 * X[:, 1]


def repeated_row(X, w):
    X[4] = X[0]


HARD = [
    far_row,
    lone_category,
    heavy_row,
    far_from_zero,
    dependent_columns,
    nearly_dependent_columns,
    repeated_row,
]


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("shape", [(12, 4), (8, 7)], ids=str)
@pytest.mark.parametrize("spoil", HARD)
def test_hard_tables_equal_exact_refits(spoil, shape, cv):
    X, y, w = table(shape)
    X, w = (8 * X).round() / 8, np.ceil(w)  # short fractions keep the oracle quick
    spoil(X, w)
    y, alphas = y[:, 0], [0, 2**-30, 1]
    selection = nq.ridge_cv(X, y, alphas, cv=cv, weights=w)
    assert_equals_refits(selection, X, y, alphas, splits_of(cv, len(X)), w, exactly=True)


@pytest.mark.parametrize("seed", range(4))
def test_a_timestamp_costs_folds_with_few_rows_no_digits(seed):
    X, y, _ = table((8, 7), seed=seed)
    X = (8 * X).round() / 8
    far_from_zero(X, None)
    selection = nq.ridge_cv(X, y, [0, 1], cv=3)
    assert_equals_refits(selection, X, y, [0, 1], splits_of(3, len(X)), exactly=True, rtol=1e-11)


@pytest.mark.quick_jax
def test_rows_of_leverage_one_on_every_library(library):
    X, y, w = table("tall")
    lone_category(X, w)
    selection = library.run(nq.ridge_cv, X, y, ALPHAS, cv=None, weights=w)
    assert_equals_refits(selection, X, y, ALPHAS, one_by_one(len(X)), w)


@pytest.mark.parametrize("cv", [None, 3])
def test_a_close_fit_keeps_the_digits_of_its_errors(cv):
    X, y, _ = table("tall")
    y = X @ np.arange(4.0) + 1e-6 * y[:, 0]
    selection = nq.ridge_cv(X, y, [0, 1e-6], cv=cv)
    assert_equals_refits(selection, X, y, [0, 1e-6], splits_of(cv, 24), exactly=True)


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("shape", [(12, 4), (6, 8)], ids=str)
def test_a_close_fit_on_ill_conditioned_columns(shape, cv):
    X, noise, _ = table(shape)
    X = (8 * X).round() / 8 + 2**15
    y, alphas = X @ np.arange(shape[1]) + noise[:, 0].round(), [0, 1]
    selection, splits = nq.ridge_cv(X, y, alphas, cv=cv, intercept=False), splits_of(cv, len(X))
    assert_equals_refits(selection, X, y, alphas, splits, intercept=False, exactly=True)


@pytest.mark.parametrize("intercept", [True, False])
def test_wide_tables_with_heavy_tails(intercept):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = rng.standard_cauchy((8, 10)) ** 3 * 10.0 ** rng.integers(-4, 5, 10)
        y = X @ (rng.normal(size=10) / X.std(axis=0)) + rng.normal(size=8)
        selection = nq.ridge_cv(X, y, [0], intercept=intercept)
        assert_equals_refits(selection, X, y, [0], one_by_one(8), intercept=intercept)


@pytest.mark.float32
@pytest.mark.parametrize("cv", [None, 3])
def test_float32(library, cv):
    X, y, _ = (a.astype(np.float32) for a in table("tall", spread=3))
    selection = library.run(nq.ridge_cv, X, y, ALPHAS, cv=cv)
    fields = selection.alpha, selection.alphas, selection.mse, selection.path, selection.fit.coef
    assert {to_numpy(a).dtype for a in fields} == {np.dtype("float32")}
    X, y = X.astype(float), y.astype(float)
    assert_equals_refits(selection, X, y, ALPHAS, splits_of(cv, 24), rtol=1e-4)


@pytest.mark.parametrize("cv", [None, 3])
def test_each_of_many_targets_gets_its_own_alpha(cv):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 5))
    y = X @ rng.normal(size=(5, 100)) + rng.normal(size=(30, 100)) * np.geomspace(0.01, 100, 100)
    selection = nq.ridge_cv(X, y, ALPHAS, cv=cv, per_target=True)
    assert_equals_refits(selection, X, y, ALPHAS, splits_of(cv, 30))
    assert_array_equal(selection.alpha, ALPHAS[selection.mse.argmin(axis=0)])
    assert len(set(selection.alpha)) == 4
    assert_array_equal(selection.at_edge, selection.alpha == 1e4)
    assert_allclose(selection.fit.coef, nq.ridge(X, y, selection.alpha).coef, rtol=1e-12)


@pytest.mark.eager
@pytest.mark.parametrize("cv", [None, 3])
def test_problems_of_a_batch_are_independent(library, cv):
    if library.name == "jax" and cv is None:
        pytest.skip("one compilation of a batch is enough")
    X, y, w = map(np.stack, zip(*(table("tall", spread=s, seed=s) for s in (0, 8, 1)), strict=True))
    lone_category(X[0], w[0])
    X[2, 0, 0] = np.nan
    with pytest.warns(nq.AccuracyWarning, match="1 of the problems"):
        batch = library.run(nq.ridge_cv, X, y, ALPHAS, cv=cv, weights=w, per_target=True)
    assert to_numpy(batch.fit.ok).tolist() == [True, True, False]
    assert np.isnan(to_numpy(batch.alpha)[2]).all()
    for i in 0, 1:
        alone = nq.ridge_cv(X[i], y[i], ALPHAS, cv=cv, weights=w[i], per_target=True)
        assert_allclose(to_numpy(batch.mse)[i], alone.mse, rtol=1e-8)
        assert_allclose(to_numpy(batch.fit.coef)[i], alone.fit.coef, rtol=1e-10)


@pytest.mark.parametrize("alphas", [[0.0, 1.0], [0.0, 1.0, 10.0]])
def test_a_batch_of_easy_and_hard_problems(alphas):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3, 30, 4)), rng.normal(size=(3, 30))
    X[1, :, 0] = X[1, :, 1]
    batch = nq.ridge_cv(X, y, alphas)
    for i in range(3):
        assert_allclose(batch.path[i], nq.ridge_cv(X[i], y[i], alphas).path, rtol=1e-9)


@pytest.mark.parametrize("shape", SHAPES)
def test_default_grid_spans_the_spectrum(library, shape):
    X, y, _ = table(shape, spread=1)
    selection = library.run(nq.ridge_cv, X, y)
    values = np.linalg.svdvals(X - X.mean(axis=0))[: len(X) - 1] ** 2
    alphas = to_numpy(selection.alphas)
    assert_allclose(alphas[[0, -1]], [1e-5 * values[-1], 1e3 * values[0]], rtol=1e-6)


def test_default_grid_follows_the_units_and_reaches_small_columns():
    X, y, _ = table("tall", spread=9)
    selection, rescaled = nq.ridge_cv(X, y), nq.ridge_cv(1e20 * X, y)
    assert_allclose(selection.path[0], nq.ols(X, y).coef, rtol=1e-3)
    assert_allclose(rescaled.mse, selection.mse, rtol=1e-6)


@pytest.mark.parametrize(
    ("alphas", "at_edge"),
    [
        ([1e-3, 1e-4], True),
        ([1e4, 1e3], True),
        ([1e-3, 3, 1e3], False),
        ([0, 1e3], False),
        ([3], False),
    ],
)
def test_a_best_alpha_at_the_edge_is_reported(boston, alphas, at_edge):
    selection = nq.ridge_cv(boston.X, boston.y, alphas, standardize=True)
    assert selection.at_edge == at_edge
    assert f"at_edge={at_edge}" in repr(selection)


@pytest.mark.parametrize("cv", [None, 5])
def test_gasoline_spectra(gasoline, cv):
    (X, y), alphas = gasoline, [0, 1e-3, 1]
    selection = nq.ridge_cv(X, y, alphas, cv=cv)
    assert_equals_refits(selection, X, y, alphas, splits_of(cv, 60))
    assert selection.alpha == 1e-3


@pytest.mark.parametrize("cv", [None, 4])
def test_memory_does_not_grow_with_rows_times_alphas_times_targets(cv):
    rng = np.random.default_rng(0)
    X, y, alphas = rng.normal(size=(40_000, 5)), rng.normal(size=(40_000, 20)), np.arange(60.0)
    tracemalloc.start()
    selection = nq.ridge_cv(X, y, alphas, cv=cv)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < y.nbytes * len(alphas) / 4
    assert_allclose(selection.mse, 1, atol=0.03)


def test_selection_pickles_and_keeps_names(boston):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(boston.X, columns=boston.feature_names)
    selection = nq.ridge_cv(frame, boston.y, cv=frame["RAD"])
    copy = pickle.loads(pickle.dumps(selection))
    assert copy.fit.terms == boston.feature_names
    assert copy.fold_mse.shape == (9, 50)
    assert_array_equal(copy.path, selection.path)
