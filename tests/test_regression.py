"""`ols` and `ridge`: shapes, types, options, methods and failures."""

import dataclasses
import pickle
import tracemalloc
from decimal import Decimal

import numpy as np
import pytest
from array_api_compat import array_namespace, device
from numpy.testing import assert_allclose

import normeq_xp as nq

from . import exact, problems
from .libraries import to_numpy

METHODS = ["auto", "cholesky", "lu", "qr", "svd"]
TALL_AND_WIDE = pytest.mark.parametrize("shape", [(12, 3), (4, 7)], ids=["tall", "wide"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_matches(coef, intercept, truth, rtol=1e-10):
    assert_allclose(coef.reshape(truth.coef.shape), truth.coef.astype(float), rtol=rtol)
    assert_allclose(intercept.reshape(-1), truth.intercept.astype(float), rtol=rtol)


@TALL_AND_WIDE
@pytest.mark.parametrize("method", METHODS)
def test_every_option_at_once(library, rng, shape, method):
    """A batch, many targets, weights, a penalty for each problem, and standardising."""
    X, Y = rng.normal(size=(2, 1, *shape)) + 3, rng.normal(size=(2, 1, shape[0], 2))
    weights, alpha = np.r_[0, rng.uniform(1, 2, shape[0] - 1)], np.array([[0.0], [0.7]])
    fit = library.run(nq.ridge, X, Y, alpha, weights=weights, standardize=True, method=method)
    assert (fit.coef.shape, fit.intercept.shape) == ((2, 1, shape[1], 2), (2, 1, 2))
    assert fit.ok.shape == fit.rank.shape == fit.cond.shape == fit.error.shape == (2, 1)
    for i in range(2):
        truth = exact.ridge(X[i, 0], Y[i, 0], alpha[i, 0], weights=weights, standardize=True)
        assert_matches(to_numpy(fit.coef)[i], to_numpy(fit.intercept)[i], truth)


@TALL_AND_WIDE
def test_an_alpha_for_each_target(library, rng, shape):
    X, Y = rng.normal(size=(2, *shape)), rng.normal(size=(2, shape[0], 12))
    alpha = np.array([[0.5] * 10 + [0, 3], [0, 1, 2] * 4])
    fit = library.run(nq.ridge, X, Y, alpha)
    for i, j in np.ndindex(alpha.shape):
        truth = exact.ridge(X[i], Y[i, :, j], alpha[i, j])
        assert_matches(to_numpy(fit.coef)[i, :, j], to_numpy(fit.intercept)[i, j], truth)


@pytest.mark.float32
@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.bool_])
def test_results_keep_the_library_device_and_float_type(library, dtype):
    X, y = (library.asarray(np.array(a, dtype)) for a in ([[0, 1], [1, 1], [1, 0]], [1, 1, 0]))
    fit, xp = library.run(nq.ols, *(to_numpy(a) for a in (X, y))), array_namespace(X)
    wanted = xp.float64 if dtype != np.float32 and library.has_float64 else xp.float32
    for result in fit.coef, fit.intercept, fit.cond, fit.error, fit.predict(X), fit.score(X, y):
        assert (array_namespace(result), device(result), result.dtype) == (xp, device(X), wanted)
    assert_allclose(to_numpy(fit.coef), [0, 1], atol=1e-6)


@pytest.mark.eager
def test_host_input_joins_the_other_library(library):
    X = library.asarray([[0.0], [1], [2]])
    fit = nq.ridge(X, [1, 3, 5], np.float64(2), weights=np.ones(3)[::-1], method="cholesky")
    assert (array_namespace(fit.coef), device(fit.coef)) == (array_namespace(X), device(X))
    assert_allclose(to_numpy(fit.predict([[3]])), [5])


@pytest.mark.parametrize(
    "hold",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        np.ma.masked_array,
        lambda X: X[::-1].copy()[::-1],
        lambda X: X.astype(">f8"),
        lambda X: X.astype(np.longdouble),
        lambda X: X.astype(np.uint8),
        lambda X: X.astype(np.float16),
        lambda X: [[Decimal(value) for value in row] for row in X],
    ],
)
def test_input_as_people_hold_it(rng, hold):
    X, y = rng.integers(0, 200, size=(9, 2)).astype(float), rng.normal(size=9)
    assert exact.ridge(X, y).error_of(nq.ols(hold(X), y)) < 1e-12


def test_half_precision_computes_in_float32():
    fit = nq.ols(np.float16([0, 300, 600]), np.float16([1, 601, 1201]))
    assert (fit.coef.dtype, fit.coef[0], fit.intercept) == (np.float32, 2, 1)


def test_bfloat16_on_the_host():
    half = pytest.importorskip("ml_dtypes").bfloat16
    assert nq.ols(np.array([0, 1, 2], half), np.array([1, 3, 5], half)).coef == np.float32(2)


def test_columns_rounded_to_float32_are_judged_at_that_precision(rng):
    X = rng.normal(size=(30, 2)).astype(np.float32)
    assert nq.ols(np.c_[X, X.sum(axis=1)], rng.normal(size=30)).rank == 2


@pytest.mark.eager
@pytest.mark.parametrize("method", ["cholesky", "lu", "qr"])
@pytest.mark.parametrize("transposed", [False, True], ids=["columns", "rows"])
def test_named_methods_refuse_dependence(library, rng, method, transposed):
    X = problems.dependent(rng, 12, 4, 3)
    X = X.T if transposed else X
    with pytest.raises(
        np.linalg.LinAlgError, match=f"singular to method='{method}'.*auto"
    ) as caught:
        library.run(nq.ols, X, rng.normal(size=len(X)), method=method, intercept=False)
    assert caught.type is nq.SingularError


def test_a_doubtful_answer_warns_at_the_callers_line(rng):
    X, y = problems.conditioned(rng, 30, 4, 1e6, 1)
    with pytest.warns(nq.AccuracyWarning, match='ill-conditioned.*method="auto"') as caught:
        fit = nq.ols(X, y, method="cholesky")
    assert (fit.ok, caught[0].filename) == (False, __file__)


@pytest.mark.filterwarnings("ignore::normeq_xp.AccuracyWarning")
@TALL_AND_WIDE
@pytest.mark.every_rung
def test_failed_problems_leave_the_batch_alone(library, rng, shape):
    X, y = rng.normal(size=(6, *shape)), rng.normal(size=(6, shape[0]))
    weights = np.ones_like(y)
    X[0, 0, 0], y[1, 0], weights[2, 0], weights[3], X[4, :, 0] = np.inf, np.nan, -1, 0, 0
    fit = library.run(nq.ols, X, y, weights=weights)
    assert to_numpy(fit.ok).tolist() == [False] * 4 + [True] * 2
    assert np.isnan(to_numpy(fit.coef)[:4]).all()
    assert np.isnan(to_numpy(fit.predict(X))[:4]).all()
    for i in 4, 5:
        assert_matches(to_numpy(fit.coef)[i], to_numpy(fit.intercept)[i], exact.ridge(X[i], y[i]))


def test_an_eager_batch_warns_of_its_failures():
    with pytest.warns(nq.AccuracyWarning, match="1 of the problems"):
        nq.ols([[[0], [1]], [[0], [np.nan]]], [[1, 2], [1, 2]])


def test_a_large_batch_is_solved_in_parts(rng):
    X, coef = rng.integers(-99, 99, size=(3000, 40, 5)), rng.integers(-9, 9, size=(3000, 5, 1))
    X[::700, :, 0], coef[::700, 0] = 0, 0
    fit = nq.ols(X, X @ coef + 4)
    assert_allclose(fit.coef, coef, atol=1e-13)
    assert np.flatnonzero(fit.rank == 4).tolist() == list(range(0, 3000, 700))


def test_predict_reads_a_flat_input_by_the_number_of_features():
    line, plane = nq.ols([0, 1, 2], [1, 2, 5], degree=2), nq.ols(np.eye(3)[:, :2], [3, 4, 1])
    assert_allclose(line.predict([3, 4]), [10, 17])
    assert_allclose(plane.predict([10, 100]), [321])
    with pytest.raises(ValueError, match=r"shape \(1, 3\), but 2 columns"):
        plane.predict([1, 2, 3])


def test_predict_expands_long_input_block_by_block(library, rng):
    x, new = rng.normal(size=(20, 2)), rng.normal(size=(300_001, 2))
    fit = nq.ols(x, np.c_[x[:, 0] * x[:, 1], x[:, 0] ** 2 + 1], degree=2)
    predicted = to_numpy(library.run(nq.Fit.predict, fit, new))
    assert_allclose(predicted, np.c_[new[:, 0] * new[:, 1], new[:, 0] ** 2 + 1], atol=1e-12)


@pytest.mark.parametrize("rows", [100_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_degree_never_builds_the_whole_design(rng, rows):
    X = rng.normal(size=(rows, 13))  # at degree 3, 4.5 kB a row
    y = 2 * X[:, 0] * X[:, 5] ** 2
    tracemalloc.start()
    fit = nq.ols(X, y, degree=3)
    predicted = fit.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6
    assert_allclose(fit.coef[fit.terms.index("x0*x5^2")], 2, rtol=1e-12)
    assert_allclose(predicted, y, atol=1e-11)


def test_a_fit_is_immutable_pickles_and_prints(boston):
    fit = nq.ols(boston.X, boston.y)
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.coef = None
    assert np.array_equal(pickle.loads(pickle.dumps(fit)).predict(boston.X), fit.predict(boston.X))
    assert repr(fit).startswith("Fit(method='cholesky', ok=True, rank=13,")
    assert "intercept   36.459488" in repr(fit)
