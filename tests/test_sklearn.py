"""The estimators beside scikit-learn's own."""

import pickle
import sys
from importlib import import_module, reload
from importlib.metadata import version

import array_api_compat
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context, linear_model
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import BaggingRegressor, StackingRegressor
from sklearn.exceptions import ConvergenceWarning, NotFittedError, UndefinedMetricWarning
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    PredefinedSplit,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import normeq_xp as nq
from normeq_xp import sklearn as estimators
from normeq_xp._active_set.duality import duality_gaps
from normeq_xp._active_set.normalised import Normalised
from normeq_xp._inputs.problem import check_problem
from normeq_xp.sklearn import (
    ElasticNet,
    ElasticNetCV,
    Lasso,
    LassoCV,
    LinearRegression,
    Ridge,
    RidgeCV,
)

from . import exact
from .libraries import to_numpy
from .refits import one_by_one, refit_errors, table

ESTIMATORS = [LinearRegression, Ridge, RidgeCV, Lasso, ElasticNet]
SEARCHES = [LassoCV, ElasticNetCV]
IS_OLD = version("scikit-learn").startswith("1.6.")
ALPHAS = np.logspace(-2, 3, 16)


@pytest.fixture
def sample():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 4)) * [1, 3, 2, 1] + 1
    Y = X @ rng.normal(size=(4, 3)) * [3, 1, 0.2] + 2 * rng.normal(size=(40, 3))
    return X, Y, rng.uniform(0.5, 3, size=40)


def original(model):
    """scikit-learn's model with the same parameters, run to convergence."""
    tight = {"tol": 1e-14, "max_iter": 100_000} if hasattr(model, "selection") else {}
    return getattr(linear_model, type(model).__name__)(**model.get_params() | tight)


def assert_same_fit(ours, theirs, X):
    attributes = {name for name in vars(theirs) if name.endswith("_")}
    assert {name for name in vars(ours) if name.endswith("_")} == attributes
    for name in attributes - {"solver_"}:
        found, expected = getattr(ours, name), getattr(theirs, name)
        assert np.shape(found) == np.shape(expected), name
        if name != "n_iter_":
            assert_allclose(found, expected, rtol=1e-8, atol=1e-10, err_msg=name)
    assert ours.predict(X).shape == theirs.predict(X).shape
    assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-8)


@pytest.mark.parametrize(
    "model", [*(kind() for kind in ESTIMATORS), ElasticNetCV(alphas=[1, 0.01], cv=2)], ids=repr
)
def test_check_estimator(monkeypatch, model):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # scikit-learn 1.6 needs it for this import
    checks = import_module("sklearn.utils.estimator_checks")
    monkeypatch.delenv("SCIPY_ARRAY_API")  # or it tries every device
    if IS_OLD:  # it tries them regardless, even a GPU that is not there
        monkeypatch.setattr(checks, "yield_namespace_device_dtype_combinations", tuple)
    results = checks.check_estimator(model, on_skip=None, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert sum(r["status"] == "passed" for r in results) > 50


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("targets", [0, slice(1), slice(None)], ids=["1-D", "column", "three"])
@pytest.mark.parametrize(("weighted", "intercept"), [(False, True), (True, True), (True, False)])
def test_attributes_and_shapes_are_scikit_learns(sample, kind, targets, weighted, intercept):
    X, Y, weights = sample
    data, model = (X, Y[:, targets], weights if weighted else None), kind(fit_intercept=intercept)
    ours, theirs = model.fit(*data), original(model).fit(*data)
    assert_same_fit(ours, theirs, X)
    assert_allclose(ours.score(*data), theirs.score(*data))


@pytest.mark.parametrize(
    "model",
    [
        Ridge(alpha=np.array([0.1, 5, 50])),
        Ridge(solver="svd", copy_X=False, random_state=3),
        Ridge(solver="cholesky"),
        LinearRegression(n_jobs=2, copy_X=False),
        Lasso(alpha=0.05, max_iter=50_000, tol=1e-8, random_state=1),
        RidgeCV(ALPHAS, alpha_per_target=True),
        RidgeCV(ALPHAS, scoring="neg_mean_squared_error"),
        RidgeCV(ALPHAS, store_cv_results=True, gcv_mode="svd"),
        RidgeCV(ALPHAS, scoring="r2", store_cv_results=True),
        RidgeCV(ALPHAS, scoring="neg_mean_absolute_error", alpha_per_target=True),
        RidgeCV(ALPHAS[::5], scoring="neg_median_absolute_error", cv=2),
        ElasticNet(0.1, l1_ratio=0.2, positive=True, warm_start=True),
        LinearRegression(positive=True),
        RidgeCV(ALPHAS, cv=4),
        RidgeCV(ALPHAS[::3], cv=TimeSeriesSplit(3), scoring="r2"),
        RidgeCV(
            ALPHAS[::3], cv=KFold(3, shuffle=True, random_state=0), scoring="neg_mean_squared_error"
        ),
    ],
    ids=lambda model: type(model).__name__,
)
def test_options_mean_what_they_do_in_scikit_learn(sample, model):
    X, Y, weights = sample
    if IS_OLD and getattr(model, "cv", None):  # its scorers got no weights
        weights = None
    assert_same_fit(model.fit(X, Y, weights), original(model).fit(X.copy(), Y, weights), X)


def test_wide_data(sample):
    X, Y, _ = sample
    model = LinearRegression()
    assert_same_fit(model.fit(X[:3], Y[:3]), original(model).fit(X[:3], Y[:3]), X)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_singular_values_whose_squares_do_not_exist(sample, scale):
    X, Y, _ = sample
    expected = np.linalg.svdvals(X - X.mean(axis=0)) * scale
    assert_allclose(LinearRegression().fit(X * scale, Y).singular_, expected)


def test_one_row_has_no_score(sample):
    X, Y, _ = sample
    with pytest.warns(UndefinedMetricWarning):
        assert np.isnan(Ridge().fit(X, Y).score(X[:1], Y[:1]))


def test_folds_choose_by_r2_where_the_error_would_not(boston):
    X, alphas = StandardScaler().fit_transform(boston.X), np.logspace(1.5, 2.5, 21)
    model = RidgeCV(alphas, cv=5).fit(X, boston.y)
    assert model.alpha_ != nq.ridge_cv(X, boston.y, alphas, cv=5).alpha
    assert_same_fit(model, original(model).fit(X, boston.y), X)


@pytest.mark.parametrize("cv", [LeaveOneOut(), 40, 30], ids=str)
def test_folds_of_one_row_have_no_r2_and_choose_by_the_error(sample, cv):
    X, y = sample[0], sample[1][:, 2]
    model = RidgeCV(ALPHAS, cv=cv).fit(X, y)
    assert model.alpha_ == nq.ridge_cv(X, y, ALPHAS, cv=cv).alpha != ALPHAS[0]
    assert np.isnan(model.best_score_)


def test_a_tie_in_the_score_goes_to_the_first_alpha(sample):
    def same_sign(model, X, y):
        return np.mean((model.predict(X) > 0) == (y > 0))

    X, y = sample[0], sample[1][:, 2] + 100
    model = RidgeCV(ALPHAS, scoring=same_sign)
    assert_same_fit(model.fit(X, y), original(model).fit(X, y), X)


@pytest.mark.parametrize("kind", [np.array, list, pd.Series])
def test_cv_may_be_a_label_for_each_row(sample, kind):
    (X, Y, _), labels = sample, np.arange(40) % 3
    theirs = linear_model.RidgeCV(ALPHAS[::3], cv=PredefinedSplit(labels)).fit(X, Y)
    assert_same_fit(RidgeCV(ALPHAS[::3], cv=kind(labels)).fit(X, Y), theirs, X)


def test_the_lasso_takes_an_alpha_for_each_target(sample):
    (X, Y, _), alphas = sample, [2.0, 0.5, 0.1]
    each = [original(Lasso(a)).fit(X, y).coef_ for a, y in zip(alphas, Y.T, strict=True)]
    assert_allclose(Lasso(alphas).fit(X, Y).coef_, each, rtol=1e-8)
    assert_allclose(Lasso(np.array(2.0)).fit(X, Y[:, 0]).coef_, each[0], rtol=1e-8)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (ElasticNet, {}),
        (Lasso, {"l1_ratio": 1.0, "alphas": [0.3]}),
        (LassoCV, {"eps": 0.1}),
        (ElasticNetCV, {"alphas": [0.1, 2, 0.5], "positive": True}),
    ],
)
def test_path_is_exact_whatever_max_iter_says(sample, kind, options):
    X, y = sample[0], sample[1][:, 1]
    ours = kind.path(X, y, max_iter=1, **options)
    theirs = original(kind()).path(X, y, tol=1e-14, max_iter=100_000, **options)
    for found, expected in zip(ours, theirs, strict=True):
        assert_allclose(found, expected, rtol=1e-8, atol=1e-10, strict=True)
    with pytest.raises(ValueError, match="1-D y"):
        kind.path(X, sample[1])


@pytest.mark.parametrize("kind", [RidgeCV, LassoCV])
def test_routing_refuses_a_misspelt_argument(sample, kind):
    X, Y, weights = sample
    with config_context(enable_metadata_routing=True), pytest.raises(TypeError, match="weights"):
        kind().fit(X, Y[:, 0], sample_weights=weights)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
def test_the_duality_gap_bounds_the_excess_of_any_coefficients(boston, l1_ratio):
    X, y = boston.X, boston.y

    def objective(fit):
        penalty = l1_ratio * abs(fit.coef).sum() + (1 - l1_ratio) * (fit.coef**2).sum() / 2
        return nq.mse(y, fit.predict(X)) / 2 + 0.1 * penalty

    other, best = (nq.lasso(X, y, alpha, l1_ratio=l1_ratio) for alpha in (0.2, 0.1))
    normalised, alpha = Normalised.of(check_problem(X, y).design(), None), np.full((1, 1, 1), 0.1)
    gap = duality_gaps(*normalised, other.coef[None, :, None], alpha, l1_ratio).item()
    assert gap >= objective(other) - objective(best) > 1e-6
    finished = ElasticNet(0.1, l1_ratio=l1_ratio).fit(X, y)
    assert abs(finished.dual_gap_) < 1e-8
    assert_allclose(finished.sparse_coef_.toarray(), [best.coef])


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(30, 4), (8, 70)], ids=str)
def test_the_duality_gap_is_that_of_the_residual(kind, shape):
    X, Y, weights = table(shape)
    X[:, 1], shares = 3.0, weights / weights.sum()
    coef = np.linspace(-0.1, 0.1, shape[1])[:, None] * (np.ptp(X, axis=0) > 0)[:, None]
    centred, y = X - shares @ X, Y[:, 0] - shares @ Y[:, 0]
    residual = y - centred @ coef[:, 0]
    dual = residual * min(0.01 / abs(centred.T @ (shares * residual)).max(), 1)
    expected = shares @ (residual**2 / 2 - dual * y + dual**2 / 2) + 0.01 * abs(coef).sum()
    normalised = Normalised.of(check_problem(kind(X), Y[:, 0], weights=weights).design(), None)
    assert_allclose(duality_gaps(*normalised, coef[None], np.full((1, 1, 1), 0.01), 1), expected)


def test_there_is_no_gap_if_no_column_can_help():
    assert Lasso(0.1, positive=True).fit([[0], [1], [2]], [5, 3, 2]).dual_gap_ == 0


@pytest.mark.parametrize("category", [nq.ConvergenceWarning, ConvergenceWarning])
def test_either_filter_catches_a_search_that_did_not_end(monkeypatch, sample, category):
    module = sys.modules["normeq_xp._api.lasso"]
    settings = module.Settings
    monkeypatch.setattr(module, "Settings", lambda l1_ratio, _, tol: settings(l1_ratio, 1, tol))
    with pytest.warns(category, match="did not converge"):
        Lasso(0.01).fit(*sample)


@pytest.mark.parametrize(
    ("kind", "how"),
    [
        (LinearRegression, {"n_jobs": 2, "copy_X": False}),
        (Ridge, {"solver": "sag", "max_iter": 1, "tol": 0.1}),
        (RidgeCV, {"gcv_mode": "eigen"}),
        (Lasso, {"precompute": np.eye(4), "selection": "random", "max_iter": 1, "tol": 0}),
    ],
)
def test_how_to_solve_changes_nothing(sample, kind, how):
    assert np.array_equal(kind(**how).fit(*sample).coef_, kind().fit(*sample).coef_)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (Ridge, "fit_intercept", "no"),
        (Ridge, "solver", "newton"),
        (RidgeCV, "scoring", "best"),
        (RidgeCV, "alpha_per_target", "False"),
        (ElasticNet, "l1_ratio", 2),
        (LassoCV, "eps", 0),
    ],
)
def test_bad_parameters_raise_what_the_originals_do(sample, kind, name, value):
    with pytest.raises(ValueError, match=name) as theirs:
        original(kind(**{name: value})).fit(*sample)
    with pytest.raises(theirs.type, match=name):
        kind(**{name: value}).fit(*sample)


def test_text_in_a_frame_is_a_value_error(sample):
    text = pd.DataFrame(sample[0]).assign(name="a").rename(columns=str)
    with pytest.raises(ValueError, match="not numbers"):
        Ridge().fit(text, sample[1])


@pytest.mark.parametrize(
    "model",
    [
        LassoCV(),
        LassoCV(alphas=[0.01, 1, 0.1], cv=TimeSeriesSplit(3), fit_intercept=False),
        ElasticNetCV(l1_ratio=[0.2, 0.9], alphas=7, eps=0.01, cv=3),
        ElasticNetCV(alphas=5, positive=True),
    ],
    ids=repr,
)
def test_searches_of_the_elastic_net_are_scikit_learns(sample, model):
    if "n_alphas" in model.get_params() and isinstance(model.alphas, int):
        pytest.skip("this scikit-learn may not take a count as alphas")
    X, Y, weights = sample
    assert_same_fit(model.fit(X, Y[:, 1], weights), original(model).fit(X, Y[:, 1], weights), X)


@pytest.mark.parametrize("kind", [RidgeCV, LassoCV])
@pytest.mark.parametrize("routing", [False, True])
def test_groups_reach_the_splitter(sample, kind, routing):
    (X, Y, _), groups, alphas = sample, np.arange(40) % 3, [0.01, 1, 30]
    splits = list(GroupKFold(3).split(X, groups=groups))
    with config_context(enable_metadata_routing=routing):
        model = kind(alphas=alphas, cv=GroupKFold(3)).fit(X, Y[:, 2], groups=groups)
    assert_same_fit(model, original(kind(alphas=alphas, cv=splits)).fit(X, Y[:, 2]), X)


@pytest.mark.parametrize("shape", [(12, 3), (6, 9)], ids=str)
def test_stored_results_are_those_of_refits(shape):
    X, Y, weights = table(shape)
    X[:, 0], alphas = np.arange(len(X)) == 4, [0, 1.0]  # a row of leverage 1
    model = RidgeCV(alphas, store_cv_results=True).fit(X, Y, weights)
    squares, _ = refit_errors(X, Y, alphas, one_by_one(len(X)), weights)
    assert_allclose(model.cv_results_, np.moveaxis(squares, 1, 2), rtol=1e-8)


WRAPPERS = {
    "RANSAC": lambda m: linear_model.RANSACRegressor(m.LinearRegression(), random_state=0),
    "target": lambda m: TransformedTargetRegressor(m.Ridge(), transformer=StandardScaler()),
    "RFE": lambda m: RFE(m.RidgeCV(), n_features_to_select=2),
    "select": lambda m: make_pipeline(SelectFromModel(m.Lasso(3.0)), m.LinearRegression()),
    "stack": lambda m: StackingRegressor([("a", m.Ridge()), ("b", m.ElasticNet())], m.RidgeCV()),
    "bag": lambda m: BaggingRegressor(m.Ridge(), n_estimators=3, random_state=0),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_inside_other_estimators(sample, name):
    X, Y, _ = sample
    ours, theirs = (WRAPPERS[name](m).fit(X, Y[:, 0]) for m in (estimators, linear_model))
    assert_allclose(ours.predict(X), theirs.predict(X), atol=0.02 * (name == "stack"), rtol=1e-7)


def test_weights_are_routed_through_a_pipeline(sample):
    X, Y, weights = sample
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(Ridge().set_fit_request(sample_weight="w")).fit(X, Y, w=weights)
    assert_allclose(pipeline[0].coef_, linear_model.Ridge().fit(*sample).coef_)


def test_a_subclass_may_have_its_own_parameters(sample):
    class Gentle(Ridge):
        def __init__(self):
            super().__init__(alpha=0.1, positive=np.False_)

    assert_allclose(Gentle().fit(*sample).coef_, linear_model.Ridge(0.1).fit(*sample).coef_)


@pytest.mark.parametrize("kind", ESTIMATORS + SEARCHES)
def test_sparse_input_gives_the_dense_fit(sample, kind):
    X, y = sample[0] * (sample[0] > 2), sample[1][:, 0]
    model = kind().fit(sparse.csc_array(X), y)
    assert_allclose(model.predict(sparse.coo_matrix(X)), kind().fit(X, y).predict(X))


def test_batched_input_is_refused(sample):
    X, Y, _ = sample
    with pytest.raises(ValueError, match="dim 3"):
        Ridge().fit(X[None], Y[None])


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_pipelines_cross_validation_and_pickle(sample, kind):
    X, Y, _ = sample
    ours, theirs = (make_pipeline(StandardScaler(), m) for m in (kind(), original(kind())))
    assert_allclose(cross_val_score(ours, X, Y, cv=3), cross_val_score(theirs, X, Y, cv=3))
    again = pickle.loads(pickle.dumps(ours.fit(X, Y)))
    assert_allclose(again.predict(X), theirs.fit(X, Y).predict(X))


@pytest.mark.parametrize("kind", [Ridge, Lasso])
def test_grid_search(sample, kind):
    X, Y, _ = sample
    grid = {"alpha": [0.01, 0.3, 10], "fit_intercept": [True, False]}
    ours, theirs = (GridSearchCV(m, grid, cv=3).fit(X, Y) for m in (kind(), original(kind())))
    assert ours.best_params_ == theirs.best_params_
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


@pytest.mark.eager
@pytest.mark.parametrize(
    "model",
    [LinearRegression(), Ridge(fit_intercept=False), RidgeCV(ALPHAS, cv=4), Lasso(0.1)],
    ids=lambda model: type(model).__name__,
)
def test_arrays_stay_on_their_device(library, sample, model):
    X, Y, weights = map(library.asarray, sample)
    ours, theirs = clone(model).fit(X, Y, weights), original(model).fit(*sample)
    for array in ours.coef_, ours.predict(X):
        assert type(array) is type(X)
        assert array_api_compat.device(array) == array_api_compat.device(X)
    assert_allclose(to_numpy(ours.predict(X)), theirs.predict(sample[0]), rtol=1e-8)
    assert_allclose(ours.score(X, Y), theirs.score(*sample[:2]))


@pytest.mark.parametrize("kind", [np.asarray, pd.DataFrame, pl.DataFrame])
def test_x_sets_the_float_type(sample, kind):
    X = kind(sample[0].astype("float32"))
    model = Ridge().fit(X, sample[1])
    assert model.coef_.dtype == model.predict(X).dtype == np.float32


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_keep_their_names(sample, kind):
    if IS_OLD and kind is not pd.DataFrame:
        pytest.skip("this scikit-learn does not find the names of every kind of frame")
    X, Y, _ = sample
    columns = dict(zip("abcd", X.T, strict=True))
    y = kind({"y": Y[:, 0]})["y"]
    model = Ridge().fit(kind(columns), y)
    assert list(model.feature_names_in_) == [*"abcd"]
    theirs, shuffled = linear_model.Ridge().fit(X, Y[:, 0]), kind(dict(reversed(columns.items())))
    assert_allclose(model.predict(shuffled), theirs.predict(X))
    assert_allclose(model.score(shuffled, y), theirs.score(X, Y[:, 0]))
    with pytest.raises(ValueError, match="lacks columns that were fitted: 'd'"):
        model.predict(kind({name: columns[name] for name in "abc"}))
    with pytest.raises(ValueError, match="NaN or inf in column 'b'"):
        model.fit(kind(columns | {"b": X[:, 1] * np.nan}), Y)


def test_numbered_columns_are_matched_too(sample):
    X, Y, _ = sample
    model, expected = Ridge().fit(pd.DataFrame(X), Y), linear_model.Ridge().fit(X, Y).predict(X)
    assert_allclose(model.predict(pd.DataFrame(X).iloc[:, ::-1]), expected)
    assert_allclose(model.predict(pd.DataFrame(X, columns=range(4, 8))), expected)


def test_misaligned_pandas_rows_are_an_error(sample):
    X, Y, _ = sample
    with pytest.raises(ValueError, match="different indexes"):
        LinearRegression().fit(pd.DataFrame(X), pd.Series(Y[:, 0]).sort_values())


# partial_fit


@pytest.mark.eager
@pytest.mark.parametrize(("model", "alpha"), [(LinearRegression(), 0), (Ridge(3.0), 3)])
def test_partial_fit_is_the_fit_of_all_rows_so_far(library, sample, model, alpha):
    X, Y, weights = sample
    model = clone(model)
    for stop in 20, 40:
        model.partial_fit(*(library.asarray(a[stop - 20 : stop]) for a in sample))
        truth = exact.ridge(X[:stop], Y[:stop], alpha, weights=weights[:stop])
        assert_allclose(to_numpy(model.coef_).T, truth.coef.astype(float), rtol=1e-11)
        assert_allclose(to_numpy(model.intercept_), truth.intercept.astype(float), rtol=1e-11)


@pytest.mark.parametrize("kind", [LinearRegression, Ridge])
@pytest.mark.parametrize("intercept", [True, False])
def test_partial_fit_takes_single_rows_and_survives_pickling(sample, kind, intercept):
    X, Y, _ = sample
    model = kind(fit_intercept=intercept).partial_fit(X[:3], Y[:3, 0], np.zeros(3))
    model.partial_fit(X[:0], Y[:0, 0])
    with pytest.raises(NotFittedError):
        model.predict(X)
    for row in range(12):
        model = pickle.loads(pickle.dumps(model)).partial_fit(X[[row]], Y[[row], 0])
    assert_allclose(model.predict(X), original(model).fit(X[:12], Y[:12, 0]).predict(X))


def test_a_bad_chunk_changes_nothing(sample):
    X, Y, _ = sample
    model = Ridge().partial_fit(X[:20], Y[:20])
    for bad in X[20:] * np.nan, X[20:, :2]:
        with pytest.raises(ValueError, match=r"NaN|features"):
            model.partial_fit(bad, Y[20:])
    assert_allclose(model.partial_fit(X[20:], Y[20:]).coef_, original(model).fit(X, Y).coef_)


def test_partial_fit_never_forgets_rows_in_silence(sample):
    model = Ridge().partial_fit(*sample).fit(*sample)
    with pytest.raises(AttributeError, match="partial_fit") as raised:
        model.partial_fit(*sample)
    assert "fit keeps no summary" in str(raised.value.__cause__)


def test_without_scikit_learn_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(ImportError, match=r"normeq_xp\.sklearn needs .* pip install scikit-learn$"):
        reload(sys.modules["normeq_xp.sklearn"])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("slope", [1.0, 0.0])
def test_predict_refuses_a_bad_value_whatever_its_coefficient(sample, slope, bad):
    X, Y, _ = sample
    model, rows = Ridge().fit(X, Y), X.copy()
    model.coef_[..., 1], rows[3, 1] = slope, bad
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        model.predict(rows)
