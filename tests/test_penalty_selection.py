"""`ridge_cv` with `penalty=`, against refits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import normeq_xp as nq
from examples import smoothing
from normeq_xp._direct.wide import refine
from normeq_xp._selection import lean, leave_one_out

from . import exact
from .libraries import to_numpy
from .refits import assert_equals_refits, one_by_one, refit_errors, splits_of
from .test_penalty import FACTORS, KINDS, PENALTIES, P, assert_exact, roughness, splines, table

SHAPES = pytest.mark.parametrize("rows", [14, 7], ids=["tall", "wide"])
ALPHAS = np.array([1.0, 1e-6, 1e4, 1e18])


@pytest.fixture(params=["lean", "careful"])
def route(request, monkeypatch):
    if request.param == "careful":
        monkeypatch.setattr(lean, "start", lambda *_: None)


def check(X, y, alphas, cv=None, **options):
    selection = nq.ridge_cv(X, y, alphas, cv=cv, **options)
    assert_equals_refits(selection, X, y, alphas, splits_of(cv, len(y)), **options)
    for alpha, coef in zip(alphas, selection.path, strict=True):
        answer = exact.ridge(X, y, alpha, **options).coef.astype(float)[:, 0]
        assert_allclose(coef, answer, atol=1e-9 * abs(answer).max())
    assert_allclose(selection.fit.coef, selection.path[selection.mse.argmin()], atol=1e-8)


@SHAPES
@KINDS
@pytest.mark.usefixtures("route")
def test_leave_one_out_equals_refits(rows, kind):
    weights = (np.arange(rows) % 3 + 1.0) * (np.arange(rows) != 1)
    check(*table(rows), ALPHAS, penalty=PENALTIES[kind], weights=weights)


@SHAPES
@KINDS
def test_folds_equal_refits_and_alpha_0_ignores_the_penalty(rows, kind):
    check(*table(rows), ALPHAS, cv=3, penalty=PENALTIES[kind], standardize=True)
    check(*table(rows), np.array([0, 2.0]), penalty=PENALTIES[kind])


@pytest.mark.parametrize("alpha", [0.0, 2.0])
@pytest.mark.parametrize("kind", ["factors", "free"])
def test_a_wide_fit_shares_the_kernel_of_the_scores(kind, alpha, monkeypatch):
    (X, y), options, made = table(7), {"penalty": PENALTIES[kind]}, []
    factorise = refine.factorise
    monkeypatch.setattr(refine, "factorise", lambda *a: made.append(a[3]) or factorise(*a))
    fit = nq.ridge_cv(X, y, [alpha], **options).fit
    assert_exact(fit, exact.ridge(X, y, alpha, **options))
    assert (made[0] is not None and made[0].kernel is not None) == (alpha > 0)


@pytest.mark.usefixtures("route")
def test_smoothers_equal_refits():
    check(*splines(12), ALPHAS, penalty=roughness(P))
    check(np.eye(P), table(P)[1], ALPHAS, penalty=roughness(P), intercept=False)


@pytest.mark.parametrize("penalty", [roughness(P), None])
def test_rows_that_are_all_nearly_interpolated_need_no_refits(penalty, monkeypatch):
    alphas, (X, y) = np.array([1e-12, 1e-3, 1.0]), table(P)
    monkeypatch.setattr(leave_one_out, "with_refits", None)
    check(X, y, alphas, penalty=penalty, intercept=False)


@SHAPES
def test_free_columns_may_be_dependent_or_hold_one_row(rows):
    X, y = table(rows)
    X[:, 1] = 3 * X[:, 0]
    check(X, y, ALPHAS[:3], penalty=FACTORS)
    X[:, 1], X[:, 4] = np.eye(rows)[2:4]
    check(X, y, ALPHAS[:3], penalty=FACTORS)


@SHAPES
@KINDS
def test_the_default_grid_spans_the_penalty_whatever_its_scale(rows, kind):
    (X, y), penalty = table(rows), PENALTIES[kind]
    selection, scaled = (nq.ridge_cv(X, y, penalty=penalty * unit) for unit in (1, 2.0**40))
    assert_allclose(scaled.mse, selection.mse, rtol=1e-4)
    ends = nq.ridge_cv(X, y, [1e-12, 1e18], penalty=penalty)
    assert_allclose(selection.mse[[0, -1]], ends.mse, rtol=0.02)
    given = nq.ridge_cv(sparse.csr_array(X), y, selection.alphas, penalty=penalty)
    assert_allclose(given.mse, selection.mse, rtol=1e-8)


def test_leave_one_out_with_standardize_takes_factors_and_refuses_a_matrix():
    (X, y), options = table(14), {"penalty": FACTORS, "standardize": True}
    squares, weight = refit_errors(X, y, ALPHAS, one_by_one(14), **options)
    mse = squares.sum(axis=0)[:, 0] / weight.sum()
    assert_allclose(nq.ridge_cv(X, y, ALPHAS, **options).mse, mse, rtol=0.05)
    with pytest.raises(ValueError, match="penalty matrix with standardize"):
        nq.ridge_cv(X, y, ALPHAS, penalty=roughness(P), standardize=True)


def test_the_smoothing_example_finds_the_curve():
    _, smoothed, rough = smoothing.distances()
    assert smoothed < min(rough / 2, smoothing.NOISE / 4)


def test_scores_that_rounding_would_decide_are_refused():
    X, y = table(14)
    with pytest.raises(ValueError, match="too stiff"):
        nq.ridge_cv(X, y, [1e40], penalty=roughness(P))
    with pytest.raises(ValueError, match="far from zero"):
        nq.ridge_cv(X[:, 0] + 1e7, y, [1e-3, 1.0], penalty=np.diag([0, 0, 1]), degree=3)


@pytest.mark.parametrize(("rows", "kind"), [(14, "matrix"), (7, "free")])
def test_every_library_scores_a_batch(library, rows, kind):
    X, y = (np.stack(a) for a in zip(table(rows), table(rows, seed=1), strict=True))
    selection = library.run(nq.ridge_cv, X, y, ALPHAS, penalty=PENALTIES[kind])
    squares, _ = refit_errors(X[1], y[1], ALPHAS, one_by_one(rows), penalty=PENALTIES[kind])
    assert_allclose(to_numpy(selection.mse)[1], squares.mean(axis=0)[:, 0], rtol=1e-8)
