"""Metrics hold in any units, and jobs that are too large are refused before they start."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq
from normeq_xp._inputs.columns import Columns
from normeq_xp._inputs.problem import check_problem

from .libraries import to_numpy

Y = np.arange(5.0)
ERRORS = np.array([0.1, 0, -0.1, 0, 0.2])


@pytest.mark.float32
@pytest.mark.parametrize("small", [True, False])
def test_metrics_in_extreme_units(library, small):
    unit = ((1e160, 1e-170) if library.has_float64 else (1e25, 1e-25))[small]
    data, rtol = (Y * unit, (Y + ERRORS) * unit), 1e-13 if library.has_float64 else 1e-5
    assert_allclose(to_numpy(library.run(nq.r2, *data)), 0.994, rtol)
    assert_allclose(to_numpy(library.run(nq.rmse, *data)), 0.012**0.5 * unit, rtol)


@pytest.mark.parametrize("unit", [1e-170, 1e160])
def test_scores_in_extreme_units(unit):
    fit, y, predicted = nq.ols(Y, Y * unit), Y * unit, (Y + ERRORS) * unit
    assert_allclose(fit.score(Y + ERRORS, y), 0.994)
    assert_allclose(nq.Moments.of(Y + ERRORS, y).score(fit), 0.994)
    assert_allclose(nq.r2(np.c_[y, Y], np.c_[predicted, Y + ERRORS]), 0.994)
    assert_allclose(nq.r2([*y, 1e300], [*predicted, 0], weights=[1e308] * 5 + [0]), 0.994)
    assert nq.r2([unit, unit], [unit, 2 * unit]) == 0


def zeros(*shape):
    return np.broadcast_to(0.0, shape)


def test_a_wide_summary_is_refused():
    with pytest.raises(ValueError, match="the limit is 1,000,000,000"):
        nq.Moments.of(zeros(20, 30_000), zeros(20))


@pytest.mark.parametrize(
    "fit", [nq.ols, nq.ridge_cv, nq.lasso_cv, nq.summary, nq.conjugate_gradient, nq.Moments.of]
)
def test_a_long_and_wide_expansion_is_refused(fit):
    with pytest.raises(ValueError, match=r"5,150 columns.*the limit is 1e\+13"):
        fit(zeros(1_000_000, 2), zeros(1_000_000), degree=100)


UNDER_A_CAP = """
import resource, time, numpy as np, normeq_xp as nq, pytest

resource.setrlimit(resource.RLIMIT_AS, (3 * 2**30, resource.getrlimit(resource.RLIMIT_AS)[1]))
draw = np.random.default_rng(0).standard_normal
for fit, shape, options in [
    (nq.Moments.of, (20, 30_000), {}),
    (nq.ridge_cv, (300, 300), {"alphas": np.geomspace(1e-3, 1e3, 10**6)}),
    (nq.ridge_cv, (50_000, 2), {"cv": 50_000}),
    (nq.ols, (10**6, 2), {"degree": 100}),
]:
    X, y, start = draw(shape), draw(shape[0]), time.process_time()
    with pytest.raises(ValueError, match="the limit is"):
        fit(X, y, **options)
    assert time.process_time() - start < 1
assert nq.ridge_cv(draw((300, 300)), draw(300), np.geomspace(1e-3, 1e3, 10_000)).fit.ok
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps Linux's address space")
def test_limits_hold_under_a_memory_cap():
    one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # each reserves memory
    subprocess.run([sys.executable, "-c", UNDER_A_CAP], env=os.environ | one_thread, check=True)


@pytest.mark.parametrize(
    ("rows", "features", "degree"),
    [(20_000, 10_000, 1), (10**6, 13, 3), (10**10, 13, 3), (506, 13, 5), (17_134, 13, 5)],
)
def test_ordinary_big_jobs_are_accepted(rows, features, degree):
    check_problem(zeros(rows, features), zeros(rows), degree=degree)
    Columns(features, degree, (), None, False).check_size(())
