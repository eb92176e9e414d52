"""`ridge_cv` with `degree` on columns far from zero, against exact refits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

from . import exact
from .libraries import to_numpy
from .refits import assert_equals_refits, splits_of

ROWS = np.arange(14)
WAVE = np.round(64 * np.sin(ROWS / 3) + 8 * np.cos(ROWS**2))
TIMES = 1.7e9 + 60 * ROWS

FAR = {
    "years": (2000.0 + ROWS[:, None], 5),
    "seconds": (TIMES[:, None], 3),
    "nanoseconds": (16 * 10**17 + 1 + 77 * ROWS[:, None], 2),
    "two times": (np.c_[TIMES, 1.6e9 + ROWS**3 % 17], 2),
    "with a flag": (np.c_[TIMES, ROWS % 2], 3),
    "with a late flag": (np.c_[TIMES, ROWS > 9], 2),
    "three years": (2019.0 + ROWS[:, None] % 3, 4),
    "wide": (np.c_[TIMES, 1.6e9 + ROWS**3 % 17][:7], 3),
}


CASES = [(kind, cv, True) for kind in FAR for cv in (None, 2)]
CASES += [(kind, None, False) for kind in ("years", "seconds", "two times", "wide")]


@pytest.mark.parametrize(("kind", "cv", "intercept"), CASES)
def test_scores_and_path_are_those_of_exact_fits(kind, cv, intercept):
    (X, degree), alphas = FAR[kind], [0, 2.0**-40, 1, 2.0**40]
    y, model = WAVE[: len(X)], {"degree": degree, "intercept": intercept}
    selection = nq.ridge_cv(X, y, alphas, cv=cv, **model)
    assert_equals_refits(selection, X, y, alphas, splits_of(cv, len(X)), exactly=True, **model)
    assert selection.fit.ok
    for alpha, coef in zip(alphas, selection.path, strict=True):
        truth = exact.ridge(X, y, alpha, **model)
        sizes = np.sqrt(truth.squares.astype(float))[:, 0]
        expected = sizes * truth.coef.astype(float)[:, 0]
        assert_allclose(sizes * coef, expected, atol=1e-7 * abs(expected).max())


@pytest.mark.parametrize("cv", [None, 2])
@pytest.mark.parametrize("kind", ["seconds", "nanoseconds"])
def test_standardised_terms_take_their_scales_from_the_training_rows(kind, cv):
    (X, degree), alphas, w = FAR[kind], [0, 2.0**-100, 2.0**-50, 1], 1.0 + ROWS % 3
    model = {"degree": degree, "standardize": True}
    selection = nq.ridge_cv(X, WAVE, alphas, cv=cv, weights=w, **model)
    splits = splits_of(cv, len(X))
    assert_equals_refits(selection, X, WAVE, alphas, splits, w, exactly=True, **model)


@pytest.mark.parametrize(("cv", "standardize"), [(None, False), (2, False), (2, True)])
@pytest.mark.parametrize("factors", [[0, 1, 1], [3, 0, 2], [1, 2, 3]], ids=str)
def test_a_factor_for_each_term(factors, cv, standardize):
    X, alphas = FAR["seconds"][0], [0, 2.0**-40, 1, 2.0**40]
    model = {"degree": 3, "penalty": np.array(factors, float), "standardize": standardize}
    selection = nq.ridge_cv(X, WAVE, alphas, cv=cv, **model)
    assert_equals_refits(selection, X, WAVE, alphas, splits_of(cv, len(X)), exactly=True, **model)


@pytest.mark.eager
def test_each_problem_of_a_batch_has_its_own_origin(library):
    X, y = np.stack([1.0 * ROWS, TIMES])[..., None], np.stack([WAVE, WAVE])
    selection = library.run(nq.ridge_cv, X, y, np.zeros(1), degree=2)
    near = nq.ridge_cv(ROWS, WAVE, [0], degree=2)
    assert_allclose(to_numpy(selection.mse), [near.mse, near.mse], rtol=1e-8)
    assert to_numpy(selection.fit.ok).all()
