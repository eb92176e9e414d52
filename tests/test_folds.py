"""Each form of `cv`, and the bad input that `ridge_cv` and `lasso_cv` refuse."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

from .libraries import to_numpy
from .refits import ALPHAS, assert_equals_refits, by_label, table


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
        ({"alphas": np.ones(10**6)}, ValueError, "the limit is 10,000"),
        ({"alphas": np.ones(10**4), "y": np.ones((24, 10**4))}, ValueError, "is 100,000,000"),
        ({"alphas": np.ones(10**3), "y": np.ones((24, 10**4)), "cv": 24}, ValueError, "or folds"),
        ({"cv": 1}, ValueError, "at least 2"),
        ({"cv": True}, TypeError, "integer"),
        ({"cv": 25}, ValueError, "only 24 rows"),
        ({"cv": 0.2}, TypeError, "number of folds"),
        ({"cv": "loo"}, TypeError, "number of folds"),
        ({"cv": dict}, TypeError, "number of folds"),
        ({"cv": [0, 1]}, ValueError, "label for each row"),
        ({"cv": np.zeros(24)}, ValueError, "at least two folds"),
        ({"cv": [np.nan, 1, 2] * 8}, ValueError, "missing labels"),
        ({"cv": [None, "a", "b"] * 8}, ValueError, "missing labels"),
        ({"cv": []}, ValueError, "no splits"),
        ({"cv": [([0, 1], [24])]}, ValueError, "from 0 to 23"),
        ({"cv": [([], [1])]}, ValueError, "from 0 to 23"),
        ({"cv": np.ma.masked_equal(np.arange(24) % 3, 2)}, ValueError, "cv has masked"),
        ({"cv": [np.ma.masked, *np.arange(23) % 2]}, ValueError, "cv has masked"),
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


@pytest.mark.parametrize("function", [nq.ridge_cv, nq.lasso_cv])
def test_too_many_folds_are_refused_in_every_form(function):
    splitter = pytest.importorskip("sklearn.model_selection").LeaveOneOut()
    x = np.arange(2001.0)
    for cv in len(x), x, list(x), splitter, splitter.split(x), [([0], [1])] * len(x):
        with pytest.raises(ValueError, match="too many folds: the limit is 2,000"):
            function(x, x, cv=cv)


def test_per_target_is_true_or_false():
    with pytest.raises(TypeError, match="per_target must be True or False"):
        nq.ridge_cv(*table("tall")[:2], per_target="False")


def test_the_lasso_has_no_leave_one_out():
    with pytest.raises(ValueError, match="no shortcut to leave-one-out"):
        nq.lasso_cv(*table("tall")[:2], cv=None)


SCALES = [2.0**-565, 2.0**565]  # near 1e-170 and 1e170, where the squares of y are no floats


@pytest.mark.parametrize("scale", SCALES, ids=["tiny", "huge"])
@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("shape", ["tall", "wide"])
def test_ridge_cv_chooses_alike_in_any_units_of_y(library, shape, cv, scale):
    X, y, w = table(shape)
    y, alphas = np.column_stack([y * [1, 3], 0 * y[:, 0]]), np.array([1e3, 1e9, 30, 1, 1e-3])
    expected = nq.ridge_cv(X, y, alphas, cv=cv, weights=w)
    selection = library.run(nq.ridge_cv, X, scale * y, alphas, cv=cv, weights=w)
    assert float(selection.alpha) == expected.alpha != alphas[0]
    if cv:
        assert_allclose(to_numpy(selection.fold_r2), expected.fold_r2, rtol=1e-7)


def test_each_target_may_have_units_of_its_own(boston):
    y, alphas = boston.y[:, None] * [SCALES[0], 1, SCALES[1]], [100, 3, 0]
    selection = nq.ridge_cv(boston.X, y, alphas, standardize=True, per_target=True)
    assert selection.alpha.tolist() == [3, 3, 3]


@pytest.mark.parametrize("scale", SCALES, ids=["tiny", "huge"])
def test_lasso_cv_chooses_alike_in_any_units_of_y(boston, scale):
    alphas = np.array([1, 0.1, 0.01])
    expected = nq.lasso_cv(boston.X, boston.y, alphas, standardize=True)
    selection = nq.lasso_cv(boston.X, scale * boston.y, scale * alphas, standardize=True)
    assert selection.alpha / scale == expected.alpha != alphas[0]
    assert_allclose(selection.fit.coef / scale, expected.fit.coef, rtol=1e-9)


@pytest.mark.parametrize("scale", SCALES, ids=["tiny", "huge"])
def test_the_estimator_chooses_alike_in_any_units_of_y(boston, scale):
    pytest.importorskip("sklearn")
    from normeq_xp.sklearn import RidgeCV

    model = RidgeCV([1e4, 0.01, 100])
    assert model.fit(boston.X, scale * boston.y).alpha_ == 0.01
