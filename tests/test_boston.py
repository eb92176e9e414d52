"""Every method on every library against the published fit of the Boston housing data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

from . import exact
from .libraries import to_numpy


@pytest.fixture(scope="module")
def truth(boston):
    return exact.ridge(boston.X, boston.y)


def test_table_has_its_shape_and_names(boston):
    assert boston.X.shape == (506, 13)
    assert boston.y.shape == (506,)
    assert (boston.feature_names[0], boston.feature_names[-1]) == ("CRIM", "LSTAT")


def test_table_equals_uci(boston, reference_data):
    uci = np.loadtxt(reference_data / "boston" / "housing.data")
    assert np.array_equal(np.column_stack([boston.X, boston.y]), uci)


@pytest.mark.quick_jax
@pytest.mark.parametrize("method", ["auto", "cholesky", "lu", "qr", "svd"])
def test_every_method_agrees(library, boston, truth, method):
    fit = library.run(nq.ols, boston.X, boston.y, method=method)
    # Each within half of 1e-10 of the truth, so any two are within 1e-10 of each other.
    assert_allclose(to_numpy(fit.coef), truth.coef[:, 0].astype(float), rtol=5e-11)
    assert_allclose(float(fit.intercept), float(truth.intercept[0]), rtol=5e-11)
    assert fit.method == ("cholesky" if method == "auto" else method)


@pytest.mark.quick_jax
def test_published_figures(library, boston):
    fit = library.run(nq.ols, boston.X, boston.y, method="auto")
    X, y = library.asarray(boston.X), library.asarray(boston.y)
    assert round(float(fit.intercept), 6) == 36.459488
    assert round(float(fit.score(X, y)), 7) == 0.7406427
    assert round(float(nq.rmse(y, fit.predict(X))), 5) == 4.67919
    assert (int(fit.rank), bool(fit.ok)) == (13, True)


@pytest.mark.parametrize("expanded_first", [False, True])
def test_degree_two_has_one_dependent_column(library, boston, expanded_first):
    X = nq.polynomial_features(boston.X, 2) if expanded_first else boston.X
    fit = library.run(nq.ols, X, boston.y, degree=1 if expanded_first else 2)
    assert (int(fit.rank), bool(fit.ok)) == (103, True)
    assert round(float(nq.rmse(boston.y, fit.predict(X))), 4) == 2.4483
