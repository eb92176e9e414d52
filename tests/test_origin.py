"""Where a column lies changes neither the rank nor the fitted values, whatever its type."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq
from normeq_xp.sklearn import LinearRegression

from . import exact
from .libraries import polars_frame, to_numpy

YEARS = np.arange(1990, 2025)
CUBIC = ((YEARS - 2007) / 17) ** 3 - 0.6 * (YEARS - 2007) / 17


def map_coordinates():
    offsets = np.random.default_rng(0).uniform(-1, 1, (60, 2))
    u, v = offsets.T
    return [40.75, -73.98] + 0.02 * offsets, u**4 - u * u * v * v + v**3 + u


HOURS = np.arange(24)
POLYNOMIALS = {
    "float32 years": (np.float32(YEARS), np.float32(CUBIC), 3),
    "Unix times": (1.7e9 + 3600 * HOURS, ((HOURS - 11.5) / 11.5) ** 3, 3),
    "years at degree 5": (YEARS[10:] * 1.0, np.sin(YEARS[10:] / 4), 5),
    "years at degree 6": (YEARS[10:] * 1.0, np.sin(YEARS[10:] / 4), 6),
    "map coordinates": (*map_coordinates(), 4),
    "nanoseconds": (1_700_000_000_000_000_000 + 1000 * HOURS, np.cos(HOURS / 5), 3),
}


def exact_predictions(truth, X, degree=1):
    terms = exact.expand(exact.rational(X).reshape(len(X), -1), degree)
    return (terms @ truth.coef + truth.intercept)[:, 0].astype(float)


def fit_and_predict(X, y, degree):
    fit = nq.ols(X, y, degree=degree)
    return fit, fit.predict(X)


@pytest.mark.parametrize("name", POLYNOMIALS)
def test_polynomials_far_from_zero(library, name):
    X, y, degree = POLYNOMIALS[name]
    if library.name.startswith("jax") and name not in ("float32 years", "nanoseconds"):
        pytest.skip("two compilations are enough")
    truth, bound = exact.ridge(X, y, degree=degree), 1e-5 if y.dtype == np.float32 else 1e-12
    fit, predicted = library.run(fit_and_predict, X, y, degree)
    assert (int(fit.rank), bool(fit.ok)) == (truth.rank, True)
    assert_allclose(to_numpy(predicted), exact_predictions(truth, X, degree), atol=bound)
    assert max(truth.error_of(fit), truth.intercept_error_of(fit)) <= min(
        bound, 10 * float(fit.error)
    )


@pytest.mark.float32
def test_a_cubic_in_years_needs_no_float64(library):
    X, y, degree = POLYNOMIALS["float32 years"]
    fit, predicted = library.run(fit_and_predict, X, y, degree)
    assert (int(fit.rank), bool(fit.ok)) == (3, True)
    assert_allclose(to_numpy(predicted), y, atol=1e-6)


ROUTES = {
    "svd": lambda X, y, degree: nq.ols(X, y, degree=degree, method="svd"),
    "cholesky": lambda X, y, degree: nq.ols(X, y, degree=degree, method="cholesky"),
    "ridge at 0": lambda X, y, degree: nq.ridge(X, y, 0.0, degree=degree),
    "Moments": lambda X, y, degree: sum(
        nq.Moments.of(X[i : i + 7], y[i : i + 7], degree=degree) for i in range(0, len(y), 7)
    ).ols(),
    "Dask": lambda X, y, degree: nq.ols(
        pytest.importorskip("dask.array").from_array(X, 11), y, degree=degree
    ),
    "Polars": lambda X, y, degree: nq.ols(polars_frame(X.reshape(len(y), -1)), y, degree=degree),
    "summary": lambda X, y, degree: nq.summary(X, y, degree=degree).fit,
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", POLYNOMIALS)
def test_every_route_fits_them(name, route):
    X, y, degree = POLYNOMIALS[name]
    fit, truth = ROUTES[route](X, y, degree), exact.ridge(X, y, degree=degree)
    assert (fit.rank, fit.ok) == (truth.rank, True)
    assert truth.error_of(fit) <= 10 * fit.error
    bound = 1e-5 if y.dtype == np.float32 else 1e-8
    assert_allclose(fit.predict(X), exact_predictions(truth, X, degree), atol=bound)
    assert_allclose(nq.Moments.of(X, y, degree=degree).score(fit), fit.score(X, y), atol=bound)


@pytest.mark.parametrize("cov", ["classical", "HC3"])
@pytest.mark.parametrize(
    ("start", "step", "degree"), [(1990, 1, 6), (1.7e9, 3600, 3), (2**60, 1, 1)]
)
def test_a_summary_is_that_of_the_centred_data(start, step, degree, cov):
    near, y = step * (HOURS - 12), np.sin(HOURS / 4) + HOURS % 3
    far, centred = (nq.summary(x, y, degree=degree, cov=cov) for x in (near + start, near))
    for name in "fitted", "leverage", "r2", "f", "cooks_distance", "breusch_pagan", "df_resid":
        assert_allclose(getattr(far, name), getattr(centred, name), rtol=1e-8, err_msg=name)
    assert_allclose(far.prediction_interval(near + start), centred.prediction_interval(near), 1e-8)
    assert_allclose(far.tvalues[-1], centred.tvalues[-1], rtol=1e-8)
    if cov == "classical":
        terms = np.c_[
            exact.rational(np.ones(24)), exact.expand(exact.rational(near + start)[:, None], degree)
        ]
        inverse, _ = exact.solve(terms.T @ terms, exact.rational(np.eye(degree + 1)))
        assert_allclose(far.stderr, far.residual_sd * np.sqrt(np.diag(inverse).astype(float)), 1e-8)


def test_least_norm_stays_in_raw_terms():
    X, y = np.c_[YEARS, YEARS % 2], CUBIC + YEARS % 2
    fit, truth = nq.ols(X, y, degree=3), exact.ridge(X, y, degree=3)
    assert (fit.rank, fit.ok) == (truth.rank, True)
    assert truth.error_of(fit) <= 10 * fit.error
    assert_allclose(fit.predict(X), y, atol=1e-9)


WAVE = np.sin(HOURS / 4) + np.cos(HOURS**2) / 20

FROM_ROUNDED_PRODUCTS = {
    "conjugate_gradient": lambda X, **model: nq.conjugate_gradient(X, WAVE, alpha=1e-3, **model),
    "gradient_descent": lambda X, **model: nq.gradient_descent(X, WAVE, alpha=1e-3, **model),
    "lasso": lambda X, **model: nq.lasso(X, WAVE, 1e-3, **model),
    "lasso_cv": lambda X, **model: nq.lasso_cv(X, WAVE, [1e-3], **model).fit,
    "ridge_cv": lambda X, **model: nq.ridge_cv(X, WAVE, [0, 1e-3], **model).fit,
    "Moments": lambda X, **model: nq.Moments.of(X, WAVE, **model).ridge(1e-3, standardize=True),
}


@pytest.mark.parametrize("solver", ["conjugate_gradient", "gradient_descent"])
def test_a_square_that_rounds_to_a_constant_is_not_ok(solver):
    with pytest.warns((nq.AccuracyWarning, nq.ConvergenceWarning)):
        assert not FROM_ROUNDED_PRODUCTS[solver](16 * 10**17 + 1 + 77 * HOURS, degree=2).ok


@pytest.mark.parametrize("constant", [7, 0.1], ids=["integer", "float"])
@pytest.mark.parametrize("solver", ["lasso", "lasso_cv", "ridge_cv", "Moments"])
def test_a_true_constant_has_no_digits_to_lose(solver, constant):
    X = np.c_[HOURS - 12, np.full(24, constant)]
    assert FROM_ROUNDED_PRODUCTS[solver](X, degree=2, weights=1 / (1 + HOURS)).ok


# Precision belongs to a column

STEPS = np.arange(30)
STAMPS = 1_700_000_000_000_000_000 + 1000 * STEPS


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
@pytest.mark.parametrize("sign", [1, -1])
def test_long_integers_are_exact(library, dtype, sign):
    if library.name.startswith(("jax", "torch")) and (dtype, sign) != (np.int64, 1):
        pytest.skip("one kind is enough to compile, and PyTorch has no arithmetic on uint64")
    x = (sign * STAMPS).astype(dtype)
    fit, predicted = library.run(fit_and_predict, x, 1.0 * STEPS, 1)
    assert_allclose(float(fit.coef[0]), sign / 1000, rtol=1e-14)
    assert_allclose(to_numpy(predicted), STEPS, atol=1e-13)


SOLVERS = {
    "ridge": lambda X, y: nq.ridge(X, y, 1e-9),
    "weighted": lambda X, y: nq.ols(np.r_[X, [[0]]], np.r_[y, 0], weights=np.r_[STEPS + 1, 0]),
    "lasso": lambda X, y: nq.lasso(X, y, 1e-12),
    "ridge_cv": lambda X, y: nq.ridge_cv(X, y, [1e-9, 1e9]).fit,
    "conjugate_gradient": nq.conjugate_gradient,
    "Moments": lambda X, y: sum(nq.Moments.of(X[i : i + 1], y[i : i + 1]) for i in STEPS).ols(),
    "estimator": lambda X, y: LinearRegression().fit(X, y),
    "frame": lambda X, y: nq.ols(pd.DataFrame({"t": X[:, 0]}).convert_dtypes(), y),
}


@pytest.mark.parametrize("x", [STAMPS, np.float32(1.7e9 + 128 * STEPS)], ids=["int64", "float32"])
@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_sees_a_small_step(solver, x):
    y = STEPS.astype(float if x.dtype == np.int64 else np.float32)
    assert_allclose(SOLVERS[solver](x[:, None], y).predict(x[:, None]), STEPS, atol=1e-5)


@pytest.mark.parametrize(
    "holder", [list, lambda rows: np.array(rows, object)], ids=["list", "objects"]
)
def test_long_integers_beside_floats(holder):
    other = np.cos(STEPS)
    X = holder([[17 * 10**17 + 1 + 7 * int(i), float(other[i])] for i in STEPS])
    fit = nq.ols(X, STEPS + 2 * other)
    assert_allclose(fit.coef, [1 / 7, 2], rtol=1e-12)
    assert_allclose(fit.predict(X), STEPS + 2 * other, atol=1e-12)


def test_long_integers_as_targets_and_in_a_scaler():
    assert_allclose(nq.ols(STEPS, STAMPS).coef, 1000, rtol=1e-14)
    assert_allclose(nq.Moments.of(STEPS, STAMPS).ols().coef, 1000, rtol=1e-14)
    scaled = nq.Scaler.of(STAMPS).transform(STAMPS)
    assert_allclose(np.diff(scaled), 1 / STEPS.std(), rtol=1e-13)


@pytest.mark.parametrize("kind", [pd.DataFrame, polars_frame])
def test_integers_beside_float32_in_a_frame(kind):
    other = np.float32(np.cos(YEARS))
    X = kind({"year": YEARS, "other": other})
    assert nq.ols(X, np.float32(CUBIC), degree=3).score(X, CUBIC) == pytest.approx(1, abs=1e-6)
    X = kind({"stamp": STAMPS, "other": other[:30]})
    assert_allclose(nq.ols(X, STEPS + 2.0 * other[:30].astype(float)).coef, [1e-3, 2], rtol=1e-12)


@pytest.mark.float32
@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_a_column_of_thirty_last_places_varies(library, alpha):
    fit = library.run(nq.ridge, np.float32(1.7e9 + 128 * STEPS), np.float32(STEPS), alpha=alpha)
    assert_allclose(float(fit.coef[0]), 1 / 128, rtol=1e-6)


@pytest.mark.parametrize("solve", [nq.ols, lambda X, y: nq.Moments.of(X, y).ols()])
def test_only_a_range_of_a_few_last_places_is_a_constant(solve):
    x, y = np.full(40_000, 1.7e9, np.float32), np.zeros(40_000)
    x[::2], y[::2] = x[0] + 128, 1
    assert solve(x, y).rank == 0
    x[::2], x[7], y[::2], y[7] = x[1], x[1] + 6400, 0, 1
    assert_allclose(solve(x, y).coef, 1 / 6400, rtol=1e-6)


@pytest.mark.float32
@pytest.mark.parametrize(
    "x",
    [1.7e9 + np.arange(600.0), 1_700_000_000_000_000_000 + np.arange(600)],
    ids=["float64", "int64"],
)
def test_host_columns_are_centred_before_they_are_narrowed(library, x):
    y = library.asarray(np.arange(600) / 2)
    fit = nq.ols(x, y)
    assert_allclose(float(fit.coef[0]), 0.5, rtol=1e-6)
    assert_allclose(to_numpy(fit.predict(x)), np.arange(600) / 2, atol=1e-4)


@pytest.mark.parametrize("kind", [pd.DataFrame, polars_frame])
def test_each_column_is_judged_by_its_own_type(kind):
    rng = np.random.default_rng(0)
    metres, close, y = rng.uniform(1, 9, 40), *rng.normal(size=(2, 40))
    columns = {"metres": metres, "feet": np.float32(metres / 0.3048)}
    fit, (slope,) = nq.ols(kind(columns), y), exact.ridge(metres, y).coef[:, 0].astype(float)
    assert fit.rank == 1
    assert_allclose(fit.coef, slope * np.array([1, 1 / 0.3048]) / (1 + 0.3048**-2), rtol=1e-5)
    columns |= {"a": close, "b": close + 1e-11 * rng.normal(size=40)}  # finer than float32's eps
    assert nq.ols(kind(columns), y).rank == 3


@pytest.mark.parametrize("holder", ["numpy", "torch", "float16"])
def test_half_precision_has_its_own_rounding(holder):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 16)), np.float32(rng.normal(size=300))
    X = (X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True)
    if holder == "torch":
        half = (torch := pytest.importorskip("torch")).tensor(X, dtype=torch.bfloat16)
    else:
        half = X.astype(
            np.float16 if holder == "float16" else pytest.importorskip("ml_dtypes").bfloat16
        )
    fit, expected = nq.ols(half, y), np.linalg.lstsq(X - X.mean(axis=0), y - y.mean())[0]
    assert int(fit.rank) == 15
    assert_allclose(to_numpy(fit.coef), expected, atol=0.01 * np.linalg.norm(expected))
