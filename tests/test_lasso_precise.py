"""The lasso where a Gram matrix of floats is not enough, against rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import normeq_xp as nq

from . import exact
from .libraries import to_numpy
from .refits import splits_of
from .test_far_fits import HOURS, ROWS, TABLES, WAVE, predictions_of


def optimum(guess, X, y, alpha, *, l1_ratio=1.0, penalty=None, bounds=None, **model):
    """The exact `coef` and a function that predicts, if the `guess` has the optimum's signs."""
    degree, m = model.get("degree", 1), len(y)
    terms, y = exact.expand(exact.rational(X).reshape(m, -1), degree), exact.rational(y)
    w = exact.rational(model.get("weights", np.ones(m)))
    w, centred = w / w.sum(), model.get("intercept", True)
    mean, level = w @ terms * centred, w @ y * centred
    gram, pulls = exact.product((terms - mean).T, w[:, None] * (terms - mean)), (w * y) @ terms
    pulls = pulls - mean * level
    factors = Fraction(alpha) * exact.rational(np.ones(len(gram)) if penalty is None else penalty)
    gram, threshold = (
        gram + np.diag(factors * (1 - Fraction(l1_ratio))),
        factors * Fraction(l1_ratio),
    )
    lower, upper = bounds or (-np.inf, np.inf)
    active = (guess != 0) & (guess != lower) & (guess != upper)
    coef, signs = exact.rational(np.where(active, 0, guess)), np.sign(guess).astype(int)
    target = (pulls - gram @ coef - threshold * signs)[active, None]
    coef[active] = exact.solve(gram[active][:, active], target)[0][:, 0] if active.any() else []
    gradient = pulls - gram @ coef
    assert ((coef * signs >= 0) & (lower <= coef) & (coef <= upper)).all()
    assert (gradient <= np.where(guess < 0, -threshold, threshold))[guess < upper].all()
    assert (gradient >= np.where(guess > 0, threshold, -threshold))[guess > lower].all()

    def predict(X):
        terms = exact.expand(exact.rational(X).reshape(len(X), -1), degree)
        return ((terms - mean) @ coef + level).astype(float)

    return coef.astype(float), predict


def assert_optimal(fit, X, y, alpha, rtol=1e-9, **options):
    coef, predict = optimum(to_numpy(fit.coef), X, y, alpha, **options)
    assert bool(fit.ok)
    if rtol:
        assert_allclose(to_numpy(fit.coef), coef, rtol=rtol)
    return predict


def nearly_parallel(gap, columns=5):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(24, columns))
    X[:, 1] = X[:, 0] + gap * X[:, 1]
    return X, X[:, :5] @ [1, 1, 2, 0, -1] + rng.normal(size=24)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_ratio": 0.5, "weights": np.arange(24) % 3},
        {"intercept": False},
        {"bounds": (-1e14, 1e14)},
    ],
    ids=["plain", "net", "through zero", "bounds"],
)
@pytest.mark.parametrize("factor", [0, 1e-20])
@pytest.mark.parametrize("gap", [1e-7, 1e-10, 1e-13])
def test_nearly_parallel_free_columns(gap, factor, options):
    (X, y), options = nearly_parallel(gap), {"penalty": [factor, factor, 1, 1, 1], **options}
    for given in X, sparse.csr_array(X):
        fit = nq.lasso(given, y, 0.1, **options)
        assert_optimal(fit, X, y, 0.1, 1e-12 + (2e-15 / gap) ** 2, **options)


def test_a_bound_stops_a_nearly_parallel_pair():
    (X, y), options = nearly_parallel(1e-10), {"penalty": [0, 0, 1, 1, 1], "bounds": (-1e8, 2e8)}
    fit = nq.lasso(X, y, 0.1, **options)
    assert fit.coef.min() == -1e8
    assert_optimal(fit, X, y, 0.1, **options)


def test_only_the_columns_in_play_count_toward_the_limit():
    (X, y), penalty = nearly_parallel(1e-10, 170), np.r_[0, 0, np.ones(168)]
    assert_optimal(nq.lasso(X, y, 0.2, penalty=penalty), X, y, 0.2, penalty=penalty)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("table", TABLES)
def test_raw_powers_of_far_columns(table, intercept, l1_ratio):
    X, degree = TABLES[table]
    options = {"degree": degree, "intercept": intercept, "l1_ratio": l1_ratio}
    fit = nq.lasso(X, WAVE, 2.0**-10, **options)
    is_tied = (table, l1_ratio) == ("with a flag", 1)  # between the flag and its square
    predict = assert_optimal(fit, X, WAVE, 2.0**-10, None if is_tied else 1e-9, **options)
    assert_allclose(fit.predict(X), predict(X), atol=1e-10)


@pytest.mark.parametrize("standardize", [False, True])
def test_each_target_has_its_own_ridge_at_l1_ratio_0(standardize):
    y, alphas = np.c_[WAVE, WAVE[::-1]], np.array([0.0, 2.0**-70])
    model = {"degree": 4, "standardize": standardize}
    fit = nq.lasso(HOURS, y, alphas, l1_ratio=0, **model)
    for i, alpha in enumerate(alphas):
        truth = exact.ridge(HOURS, y[:, i], 16 * alpha, **model)
        assert_allclose(fit.predict(HOURS)[:, i], predictions_of(truth, HOURS, 4), atol=1e-10)


@pytest.mark.parametrize(
    ("X", "y", "options"),
    [
        (*nearly_parallel(1e-9), {"penalty": [0, 0, 1, 1, 1]}),
        (17 * 10**17 + 1000 * ROWS, WAVE, {"degree": 4}),
    ],
    ids=["free columns", "powers"],
)
def test_cross_validation_scores_exact_fits(X, y, options):
    alphas = [0.01, 1.0]
    selection = nq.lasso_cv(X, y, alphas, cv=2, **options)
    assert_optimal(selection.fit, X, y, float(selection.alpha), **options)
    for place, alpha in enumerate(alphas):
        coef, _ = optimum(selection.path[place], X, y, alpha, **options)
        assert_allclose(selection.path[place], coef, rtol=1e-9)
        for fold, (train, test) in enumerate(splits_of(2, len(y))):
            problem = X[train], y[train], alpha
            _, predict = optimum(nq.lasso(*problem, **options).coef, *problem, **options)
            error = nq.mse(y[test], predict(X[test]))
            assert_allclose(selection.fold_mse[fold, place], error, rtol=1e-6)


def test_each_problem_of_a_batch_is_solved_alone(library):
    X, y = map(np.stack, zip(*map(nearly_parallel, (1e-9, 1.0, 1e-11)), strict=True))
    penalty = np.array([0, 0, 1, 1, 1.0])
    fit = library.run(nq.lasso, X, y, 0.1, penalty=penalty)
    for i in range(3):
        assert_optimal(fit[i], X[i], y[i], 0.1, penalty=penalty)


def test_too_many_terms_are_not_ok():
    X = 1.7e9 + np.random.default_rng(0).normal(size=(16, 6))
    with pytest.warns(nq.ConvergenceWarning, match="centre it"):
        assert not nq.lasso(X, WAVE, 1e-3, degree=4, max_iter=300).ok


def test_the_estimators_and_their_path():
    estimators = pytest.importorskip("normeq_xp.sklearn")
    (X, y), alphas = nearly_parallel(1e-9), [0.1, 1e-12]
    _, path, _ = estimators.Lasso.path(X, y, alphas=alphas, l1_ratio=1.0)
    fitted = estimators.Lasso(1e-12, fit_intercept=False).fit(X, y).coef_
    for coef, alpha in zip([*path.T, fitted], [*alphas, 1e-12], strict=True):
        assert_allclose(coef, optimum(coef, X, y, alpha, intercept=False)[0], rtol=1e-9)


def test_a_lasso_whose_terms_cancel_to_noise_is_not_ok():
    X, y = nearly_parallel(1e-7)
    with pytest.warns(nq.ConvergenceWarning, match="nearly dependent"):
        fit = nq.lasso(X[:, :2], y, 1e-40, degree=2)
    assert not fit.ok
    assert fit.score(X[:, :2], y) > 0
