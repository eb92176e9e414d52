"""`ridge_cv` against refits: exact ones where the problem is small, and those of `ridge`."""

import pickle
import tracemalloc
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import normeq_xp as nq

from . import exact
from .libraries import to_numpy

ALPHAS = np.array([1.0, 0.0, 1e-3, 1e4])
SHAPES = {"tall": (24, 4), "wide": (9, 14)}


def table(shape, *, spread=0, seed=0):
    """X with columns of sizes up to `10**±spread`, two targets, and weights that include 0."""
    rng = np.random.default_rng(seed)
    m, p = SHAPES.get(shape, shape)
    X = rng.normal(size=(m, p)) + 3
    y = X @ rng.normal(size=(p, 2)) + rng.normal(size=(m, 2))
    weights = rng.uniform(0.5, 3, m) * (np.arange(m) != 2)
    return X * 10 ** rng.permutation(np.linspace(-spread, spread, p)), y, weights


def one_by_one(m):
    return [(np.delete(np.arange(m), i), np.array([i])) for i in range(m)]


def by_label(labels):
    return [(np.flatnonzero(labels != i), np.flatnonzero(labels == i)) for i in np.unique(labels)]


def refit_errors(X, y, alphas, splits, weights=None, *, exactly=False, **model):
    """Each split's weighted sum of squared test residuals, `(splits, alphas, k)`, and weight."""
    y, w = y.reshape(len(y), -1), np.ones(len(y)) if weights is None else weights

    def residuals(train, test, alpha):
        if exactly:
            fit = exact.ridge(X[train], y[train], alpha, weights=w[train], **model)
            design = exact.expand(exact.rational(X[test]), model.get("degree", 1))
            return (exact.rational(y[test]) - design @ fit.coef - fit.intercept).astype(float)
        return y[test] - nq.ridge(X[train], y[train], alpha, weights=w[train], **model).predict(
            X[test]
        )

    squares = [[w[b] @ residuals(a, b, alpha) ** 2 for alpha in alphas] for a, b in splits]
    return np.array(squares), np.array([w[test].sum() for _, test in splits])


def assert_equals_refits(selection, *args, rtol=1e-8, **kwargs):
    squares, weight = refit_errors(*args, **kwargs)
    mse = to_numpy(selection.mse)
    assert_allclose(mse, (squares.sum(axis=0) / weight.sum()).reshape(mse.shape), rtol=rtol)
    if selection.fold_mse is not None:
        folds = to_numpy(selection.fold_mse)
        assert_allclose(folds, (squares / weight[:, None, None]).reshape(folds.shape), rtol=rtol)


def splits_of(cv, m):
    return one_by_one(m) if cv is None else by_label(np.sort(np.arange(m) % cv))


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
def test_leave_one_out_keeps_the_scales_of_all_rows(shape):
    X, y, w = table(shape, spread=3)
    X[0, 0] *= 1e7  # so that this row is refitted
    scaled = X / np.sqrt(np.cov(X.T, aweights=w, ddof=0).diagonal())
    alphas = [1e-9, 1.0]
    selection = nq.ridge_cv(X, y, alphas, weights=w, standardize=True)
    assert_equals_refits(selection, scaled, y, alphas, one_by_one(len(X)), w)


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


@pytest.mark.float32
@pytest.mark.parametrize("cv", [None, 3])
def test_float32(library, cv):
    X, y, _ = (a.astype(np.float32) for a in table("tall", spread=3))
    selection = library.run(nq.ridge_cv, X, y, ALPHAS, cv=cv)
    fields = selection.alpha, selection.alphas, selection.mse, selection.path, selection.fit.coef
    assert {to_numpy(a).dtype for a in fields} == {np.dtype("float32")}
    X, y = X.astype(float), y.astype(float)
    assert_equals_refits(selection, X, y, ALPHAS, splits_of(cv, 24), rtol=1e-4)


@pytest.mark.parametrize("seed", [None, 7])
def test_folds_are_those_of_scikit_learn(boston, seed):
    sklearn = pytest.importorskip("sklearn.model_selection")
    from sklearn.linear_model import Ridge

    folds = sklearn.KFold(5, shuffle=seed is not None, random_state=seed)
    selection = nq.ridge_cv(boston.X, boston.y, [0.1, 30], cv=5, seed=seed)
    scores = partial(sklearn.cross_val_score, Ridge(30), boston.X, boston.y, cv=folds)
    assert_allclose(selection.fold_r2[:, 1], scores(), rtol=1e-9)
    assert_allclose(selection.fold_mse[:, 1], -scores(scoring="neg_mean_squared_error"), rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("TimeSeriesSplit", {"n_splits": 3, "gap": 1}),
        ("ShuffleSplit", {"n_splits": 3, "train_size": 12, "test_size": 5, "random_state": 0}),
        ("RepeatedKFold", {"n_splits": 2, "n_repeats": 2, "random_state": 0}),
        ("PredefinedSplit", {"test_fold": np.arange(24) % 3 - 1}),
    ],
)
def test_splitters(library, name, options):
    if library.name.startswith("jax") and name != "TimeSeriesSplit":
        pytest.skip("one compilation of overlapping splits is enough")
    splitter = getattr(pytest.importorskip("sklearn.model_selection"), name)(**options)
    X, y, w = table("tall")
    selection = library.run(nq.ridge_cv, X, y, ALPHAS, cv=splitter, weights=w)
    assert_equals_refits(selection, X, y, ALPHAS, list(splitter.split(X)), w)


def test_labels_of_any_kind_and_lists_of_splits():
    X, y, _ = table("tall")
    runs = np.array(["b", "a", "c", "a"] * 6)
    for cv in runs, list(runs), runs.astype(object), by_label(runs), iter(by_label(runs)):
        assert_equals_refits(nq.ridge_cv(X, y, [1], cv=cv), X, y, [1], by_label(runs))
    bootstrap = [(np.array([0, 0, 1, 2, 2, 2, 5, 8]), np.array([3, 4, 4]))]
    assert_equals_refits(nq.ridge_cv(X, y, [1], cv=bootstrap), X, y, [1], bootstrap)


def test_a_fold_without_test_weight_counts_for_nothing():
    X, y, w = table("tall")
    w[:8] = 0
    selection = nq.ridge_cv(X, y, ALPHAS, cv=3, weights=w)
    assert np.isnan(selection.fold_mse[0]).all()
    assert_allclose(selection.mse, nq.ridge_cv(X[8:], y[8:], ALPHAS, cv=2, weights=w[8:]).mse)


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


def test_traced_folds_are_refused():
    jax = pytest.importorskip("jax")
    X, y, _ = table("tall")
    with pytest.raises(TypeError, match="Close over them"):
        jax.jit(lambda labels: nq.ridge_cv(X, y, [1], cv=labels))(np.arange(24) % 2)


@pytest.mark.parametrize("function", [nq.ridge_cv, nq.lasso_cv])
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"alphas": []}, ValueError, "one or more"),
        ({"alphas": [[1.0]]}, ValueError, "one or more"),
        ({"alphas": [1, -1]}, ValueError, "alphas is negative"),
        ({"alphas": np.ones(10**5), "y": np.ones((24, 10**4))}, ValueError, "fewer alphas"),
        ({"cv": 1}, ValueError, "at least 2"),
        ({"cv": True}, TypeError, "integer"),
        ({"cv": 25}, ValueError, "only 24 rows"),
        ({"cv": 0.2}, TypeError, "number of folds"),
        ({"cv": "loo"}, TypeError, "number of folds"),
        ({"cv": [0, 1]}, ValueError, "label for each row"),
        ({"cv": np.zeros(24)}, ValueError, "at least two folds"),
        ({"cv": [np.nan, 1, 2] * 8}, ValueError, "missing labels"),
        ({"cv": [None, "a", "b"] * 8}, ValueError, "missing labels"),
        ({"cv": []}, ValueError, "no splits"),
        ({"cv": [([0, 1], [24])]}, ValueError, "from 0 to 23"),
        ({"cv": [([], [1])]}, ValueError, "from 0 to 23"),
        ({"cv": np.arange(24) % 2, "seed": 0}, ValueError, "seed shuffles"),
        ({"cv": 2, "weights": np.arange(24) < 12}, ValueError, "no training rows"),
        ({"weights": np.arange(24) - 1}, ValueError, "negative"),
        ({"X": np.full((24, 4), [0, 0, np.inf, 0])}, ValueError, "X has NaN or inf in column 2"),
        ({"X": np.full((24, 40), np.nan)}, ValueError, "X has NaN"),
        ({"y": np.full(24, np.nan)}, ValueError, "y has NaN"),
    ],
)
def test_bad_input_is_named(function, arguments, error, message):
    X, y, _ = table("tall")
    with pytest.raises(error, match=message):
        function(**{"X": X, "y": y} | arguments)
