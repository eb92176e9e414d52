"""Polynomials of columns far from zero, where the raw terms are the model and cannot be centred."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

from . import exact
from .libraries import to_numpy
from .problems import start_and_end

ROWS = np.arange(16)
WAVE = np.round(64 * np.sin(ROWS / 3) + 8 * np.cos(ROWS**2)) / 64
HOURS = 1.7e9 + 3600 * ROWS

TABLES = {
    "years": (2000.0 + ROWS, 7),
    "hours": (HOURS, 5),
    "seconds": (1_700_000_000 + ROWS, 3),
    "nanoseconds": (17 * 10**17 + 1000 * ROWS, 3),
    "two times": (np.c_[HOURS, 1.6e9 + ROWS**3 % 17], 3),
    "with a flag": (np.c_[HOURS, ROWS % 2], 3),
    "with a constant": (np.c_[HOURS, np.full(16, 0.1)], 3),
    "four days": (1.7e9 + 86400 * (2 ** (ROWS % 4)), 5),
}

MODELS = {
    "ridge": {"alpha": 2.0**-10},
    "standardised": {"alpha": 2.0**-40, "standardize": True},
    "weighted": {"alpha": 1.0, "weights": ROWS % 5},
    "ols": {"alpha": 0.0},
    "ridge through zero": {"alpha": 1.0, "intercept": False},
    "ols through zero": {"alpha": 0.0, "intercept": False},
}


def predictions_of(truth, X, degree):
    terms = exact.expand(exact.rational(X).reshape(len(X), -1), degree)
    return (terms @ truth.coef + truth.intercept)[:, 0].astype(float)


def assert_exact(fit, truth, X, degree):
    assert (fit.ok, fit.rank) == (True, truth.rank)
    assert max(truth.error_of(fit), truth.intercept_error_of(fit)) <= min(1e-10, 10 * fit.error)
    assert_allclose(fit.predict(X), predictions_of(truth, X, degree), atol=1e-10)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("table", TABLES)
def test_rows_and_moments_give_the_exact_fit(table, model):
    (X, degree), options = TABLES[table], dict(MODELS[model])
    truth = exact.ridge(X, WAVE, degree=degree, **options)
    assert_exact(nq.ridge(X, WAVE, degree=degree, **options), truth, X, degree)
    w = options.pop("weights", np.ones(16))
    chunks = (nq.Moments.of(X[i], WAVE[i], weights=w[i], degree=degree) for i in np.split(ROWS, 2))
    assert_exact(sum(chunks).ridge(**options), truth, X, degree)


@pytest.mark.parametrize("factors", [[0, 1, 1, 1, 1], [0, 0, 7, 7, 0], [1, 2, 3, 4, 5]], ids=str)
@pytest.mark.parametrize("table", ["hours", "four days"])
def test_a_factor_for_each_term(table, factors):
    X, degree = TABLES[table]
    options = {"penalty": np.array(factors, float), "degree": degree}
    assert_exact(nq.ridge(X, WAVE, 1.0, **options), exact.ridge(X, WAVE, 1.0, **options), X, degree)


def test_new_rows_see_the_terms_that_the_data_could_not_tell_apart():
    X, degree = TABLES["four days"]
    fit, truth = nq.ols(X, WAVE, degree=degree), exact.ridge(X, WAVE, degree=degree)
    assert_allclose(fit.predict(HOURS), predictions_of(truth, HOURS, degree), rtol=1e-9)


@pytest.mark.parametrize("alpha", [0.0, 1.0])
@pytest.mark.parametrize(
    ("rows", "degree", "span", "longest", "rtol"),
    [(8, 5, 3e7, 1e7, 1e-9), (5, 4, 1e5, 3600, 1e-9), (5, 3, 3e7, 3600, 1e-4)],
)
def test_new_rows_see_every_term_of_a_wide_expansion(rows, degree, span, longest, rtol, alpha):
    X, y = start_and_end(1.7e9, span, longest, rows=20)
    fit = nq.ridge(X[:rows], y[:rows], alpha, degree=degree)
    truth = predictions_of(exact.ridge(X[:rows], y[:rows], alpha, degree=degree), X, degree)
    assert fit.ok
    assert_allclose(fit.predict(X), truth, atol=rtol * abs(truth).max())


def test_a_wide_expansion_that_floats_cannot_add_up_is_not_ok():
    X, y = start_and_end(1.7e9, 3e7, 60, rows=8)
    with pytest.warns(nq.AccuracyWarning):
        assert not nq.ridge(X, y, 1.0, degree=4).ok


def test_a_fixed_duration_costs_predictions_no_digits():
    X = np.c_[HOURS, HOURS + 600]
    fit, truth = nq.ridge(X, WAVE, 1.0, degree=2), exact.ridge(X, WAVE, 1.0, degree=2)
    assert_allclose(fit.predict(X + 900), predictions_of(truth, X + 900, 2), atol=1e-10)


def test_small_coefficients_keep_their_own_digits():
    fit, truth = nq.ridge(HOURS, WAVE, 1.0, degree=5), exact.ridge(HOURS, WAVE, 1.0, degree=5)
    assert_allclose(fit.coef, truth.coef[:, 0].astype(float), rtol=1e-9)


def test_an_alpha_for_each_target():
    y, alphas = np.c_[WAVE, WAVE[::-1]], np.array([0.0, 1e-3])
    for fit in (
        nq.ridge(HOURS, y, alphas, degree=5, intercept=False),
        nq.Moments.of(HOURS, y, degree=5).ridge(alphas, intercept=False),
    ):
        for i, alpha in enumerate(alphas):
            truth = exact.ridge(HOURS, y[:, i], alpha, degree=5, intercept=False)
            assert_allclose(fit.predict(HOURS)[:, i], predictions_of(truth, HOURS, 5), atol=1e-10)


@pytest.mark.eager
@pytest.mark.parametrize("penalty", [None, np.eye(5)], ids=["rotated", "in decimals"])
def test_each_problem_of_a_batch_is_judged_alone(library, penalty):
    def fit_and_predict(X, y):
        fit = nq.ridge(X, y, 1.0, degree=5, penalty=penalty)
        return fit.ok, fit.predict(X)

    X = np.stack([ROWS / 16, HOURS])[..., None]
    ok, predicted = library.run(fit_and_predict, X, np.stack([WAVE, WAVE]))
    assert to_numpy(ok).all()
    for x, found in zip(X, to_numpy(predicted), strict=True):
        assert_allclose(
            found, predictions_of(exact.ridge(x, WAVE, 1.0, degree=5), x, 5), atol=1e-10
        )


def test_a_derivative_is_right_or_nan():
    torch = pytest.importorskip("torch")
    y = torch.tensor(WAVE, requires_grad=True)

    def slope(degree, **options):
        fit = nq.ridge(torch.tensor(HOURS), y, 1.0, degree=degree, **options)
        return torch.autograd.grad(fit.predict(torch.tensor(HOURS))[0], y)[0].numpy()

    truth = exact.ridge(HOURS, 1.0 * (ROWS == 0), 1.0, degree=2, standardize=True)
    assert_allclose(slope(2, standardize=True), predictions_of(truth, HOURS, 2), atol=1e-9)
    assert np.isnan(slope(5)).all()
