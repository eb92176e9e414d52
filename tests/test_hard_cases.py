"""Inputs that other least squares libraries get wrong, under default arguments."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

from . import exact
from .libraries import to_numpy


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_exact(library, X, y, alpha=0.0, *, rtol=1e-12, **options):
    """Each coefficient, not only their norm, is that of exact arithmetic."""
    truth = exact.ridge(X, y, alpha, **options)
    fit = library.run(nq.ridge, X, y, alpha=alpha, **options)
    assert_allclose(to_numpy(fit.coef), truth.coef[:, 0].astype(float), rtol=rtol)
    promised = 1e-12 if X.dtype == np.float64 else rtol
    assert max(truth.error_of(fit), truth.intercept_error_of(fit)) <= promised
    assert (int(fit.rank), bool(fit.ok)) == (truth.rank, True)
    return fit


@pytest.mark.float32
def test_cutoff_does_not_grow_with_rows(library, rng):
    X = rng.integers(-9, 10, size=(100_000, 2)) * [200, 1]
    y = X @ [1, 50] + rng.integers(-1, 2, len(X))
    fit = library.run(nq.ols, X.astype(np.float32), y.astype(np.float32))
    assert_allclose(to_numpy(fit.coef), [1, 50], rtol=1e-3)


@pytest.mark.float32
def test_repeated_rows_in_float32(library, boston):
    X, y = (np.repeat(a, 4, axis=0).astype(np.float32) for a in (boston.X, boston.y))
    assert round(float(library.run(nq.ols, X, y).intercept), 2) == 36.46


def test_cutoff_ignores_units(library, rng):
    X = rng.uniform(size=(50, 2)) * [5e6, 1]
    assert_exact(library, X, 2 + X @ [1e-6, 4] + rng.normal(size=50) / 100)


@pytest.mark.quick_jax
def test_boston_with_tax_in_other_units(library, boston):
    X = boston.X * np.where(np.array(boston.feature_names) == "TAX", 1e4, 1)
    fit = library.run(nq.ols, X, boston.y, method="auto")
    assert round(float(fit.score(X, boston.y)), 7) == 0.7406427


def test_offset_is_not_collinearity(library):
    i = np.arange(60.0)
    fit = assert_exact(library, 1.7e12 + 1000 * i, 20 + i / 2 + i % 3)
    assert round(float(fit.coef[0]), 9) == 5.02223e-4


def test_float32_timestamps_are_not_a_constant(library):
    i = np.arange(1000, dtype=np.float32)
    assert_exact(library, 1.7e9 + 20 * i, i, rtol=1e-5)


@pytest.mark.parametrize("step", [60, 86_400])
def test_start_end_and_duration(library, step):
    i = np.arange(40.0)
    start, duration = 1.7e9 + step * i, i * 7 % 13
    assert_exact(library, np.c_[start, start + duration, duration], np.sin(i), rtol=1e-9)


def test_centring_comes_before_the_gram_matrix(library, rng):
    X = rng.normal(size=(40, 2))
    assert_exact(library, X + np.array([1e8, 0]), X @ [2, -1] + rng.normal(size=40) / 10)


@pytest.mark.float32
@pytest.mark.optimised
def test_float32_sums_do_not_drift(library, rng):
    X = rng.integers(5000, 5100, size=(300_000, 2))
    fit = library.run(nq.ols, X.astype(np.float32), (7 + X @ [2, -1]).astype(np.float32))
    assert_allclose(to_numpy(fit.coef), [2, -1], rtol=1e-6)
    assert_allclose(float(fit.intercept), 7, rtol=1e-4)


@pytest.mark.parametrize("intercept", [True, False])
def test_full_one_hot_blocks(library, rng, intercept):
    blocks = [np.eye(levels)[rng.integers(levels, size=2000)] for levels in (3, 4)]
    X, y = np.hstack([*blocks, np.ones((2000, 1))]), rng.integers(0, 50, 2000).astype(float)
    assert_exact(library, X, y, intercept=intercept, rtol=1e-11)


@pytest.mark.parametrize("third", [(1, 1), (0, 0), (144, 0)], ids=["sum", "zero", "two units"])
@pytest.mark.every_rung
def test_exact_dependence(library, rng, third):
    X = rng.integers(-9, 10, size=(12, 2)).astype(float)
    # The promise of 1e-12 is on the norm, which is also checked. In two units, the shared
    # coefficient is a hundredth of that, and so has fewer digits of its own.
    rtol = 1e-11 if third == (144, 0) else 1e-12
    assert_exact(library, np.c_[X, X @ third], rng.normal(size=12), rtol=rtol)


@pytest.mark.every_rung
def test_dependence_up_to_rounding(library, rng):
    feet, rooms, y = rng.uniform(500, 4000, 12), rng.normal(size=12), rng.normal(size=12)
    fit = library.run(nq.ridge, np.c_[feet, feet * 0.09290304, rooms], y, alpha=0.0)
    slope, other = exact.ridge(np.c_[feet, rooms], y).coef[:, 0].astype(float)
    shared = slope * np.array([1, 0.09290304]) / (1 + 0.09290304**2)
    assert_allclose(to_numpy(fit.coef), [*shared, other], rtol=1e-12)


@pytest.mark.parametrize("tiny", [1e-12, 1e-20])
@pytest.mark.every_rung
def test_least_norm_across_scales(library, rng, tiny):
    a, z, y = rng.normal(size=(3, 12))
    assert_exact(library, np.c_[a, a, tiny * z], y)


@pytest.mark.every_rung
def test_raw_powers_are_not_collinear(library, rng):
    x = np.linspace(0, 2000, 21)
    assert_exact(library, np.c_[x, x**2, x**3], rng.normal(size=21))


def test_integers_do_not_overflow(library):
    years = np.array([1990, 2005, 2020], dtype=np.int32)
    cubes = to_numpy(library.run(nq.polynomial_features, years, 3))[:, 2]
    assert cubes.tolist() == [1990**3, 2005**3, 2020**3]


@pytest.mark.float32
def test_float32_does_not_square_the_condition(library, rng):
    u, v, noise = rng.normal(size=(3, 60))
    X = np.c_[u, u + 0.01 * v].astype(np.float32)
    assert_exact(library, X, (X @ [1, 2] + noise / 100).astype(np.float32), rtol=1e-4)


def test_weights_with_an_intercept(library, rng):
    X, y, counts = 30 + rng.normal(size=(10, 2)), rng.normal(size=10), np.arange(10) % 4
    fit = library.run(nq.ridge, X, y, alpha=2.0, weights=counts)
    repeated = exact.ridge(np.repeat(X, counts, axis=0), np.repeat(y, counts), 2.0)
    assert max(repeated.error_of(fit), repeated.intercept_error_of(fit)) <= 1e-12


@pytest.mark.float32
def test_scaler_on_constant_and_tiny_columns(library):
    signs = np.resize([1.0, -1.0], 14)
    X = np.c_[np.full(14, 0.1), 1e-20 * signs]
    scaled = library.run(nq.Scaler.transform, library.run(nq.Scaler.of, X), X)
    assert_allclose(to_numpy(scaled), np.c_[np.zeros(14), signs], rtol=1e-6)


@pytest.mark.parametrize("rows", [500, 2000, 40_000])
def test_a_long_one_hot_table_keeps_its_dependences(library, rng, rows):
    if library.name.startswith("jax") and rows != 2000:
        pytest.skip("one shape is enough to compile")
    first, second = np.sort(rng.integers(3, size=rows)), rng.integers(4, size=rows)
    X, y = np.c_[np.eye(3)[first], np.eye(4)[second]], first + rng.normal(size=rows)
    expected = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-8)[0]
    for fit in library.run(nq.ols, X, y, method="svd"), library.run(nq.Moments.of, X, y).ols():
        assert int(fit.rank) == 5
        assert_allclose(to_numpy(fit.coef), expected, atol=1e-11)


@pytest.mark.parametrize("rows", [49, 333, 20_001, 40_000])
@pytest.mark.parametrize("level", [1, 7])
def test_a_constant_among_integers_gets_no_coefficient(rng, rows, level):
    """Its centred squares are the rounding of its mean, which its type does not explain."""
    X = rng.integers(-5, 5, (rows, 3))
    X[:, 0], y = level, X[:, 1] + rng.normal(size=rows)
    expected = np.r_[0, np.linalg.lstsq(X, y)[0][1:]]
    for fit in nq.ols(X, y), nq.ols(X, y, bounds=(-5, 5)), nq.lasso(X, y, 0.0):
        assert fit.ok
        assert_allclose(fit.coef, expected, atol=1e-12)
    assert nq.Scaler.of(X).scale[0] == 1
    assert_allclose(nq.summary(X, y).stderr[2:], nq.summary(X[:, 1:], y).stderr[1:], rtol=1e-10)
