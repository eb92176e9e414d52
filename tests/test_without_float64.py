"""Where a device has only float32, everyday features need no SVD to keep their promise."""

import numpy as np
import pytest

import normeq_xp as nq

from . import exact, libraries


@pytest.mark.parametrize(
    ("shape", "alpha", "method"),
    [((60, 8), 1e-2, "cholesky"), ((12, 24), 1e-2, "cholesky"), ((12, 24), 1e-5, "qr")],
)
def test_correlated_features_stay_on_the_first_rung(shape, alpha, method):
    rng = np.random.default_rng(0)
    X = np.float32(np.tanh(rng.normal(size=(shape[0], 2)) @ rng.normal(size=(2, shape[1])) / 2))
    y = np.float32(rng.normal(size=len(X)))
    fit = libraries.load("strict-float32").run(nq.ridge, X, y, alpha)
    truth = exact.ridge(X, y, np.float32(alpha))
    assert (fit.method, bool(fit.ok)) == (method, True)
    assert truth.cond > 20
    assert truth.error_of(fit) < min(float(fit.error), 10 * np.finfo(X.dtype).eps * truth.cond)
