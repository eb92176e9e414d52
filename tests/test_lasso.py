"""`lasso` and `lasso_cv` against the optimality conditions, exact arithmetic and scikit-learn."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import normeq_xp as nq

from . import exact
from .libraries import to_numpy
from .refits import SHAPES, splits_of, table


def breach(fit, X, y, alpha, *, l1_ratio=1.0, weights=None, intercept=True, **options):
    """The worst breach of an optimality condition, found from the rows in extended precision."""
    w = np.ones(len(X)) if weights is None else weights
    X, y, w = (np.longdouble(a).reshape(len(X), -1) for a in (X, y, w))
    w, coef = w / w.sum(), np.longdouble(to_numpy(fit.coef)).reshape(X.shape[1], -1)
    metric = np.sqrt(w.T @ (X - w.T @ X) ** 2).T if options.get("standardize") else 1
    alpha = alpha * np.reshape(options.get("penalty", 1), (-1, 1))
    lower, upper = (np.reshape(a, (-1, 1)) for a in options.get("bounds", (-np.inf, np.inf)))
    assert ((lower <= coef) & (coef <= upper)).all()
    if intercept:
        assert_allclose(to_numpy(fit.intercept), (w.T @ (y - X @ coef))[0], rtol=1e-4, atol=1e-9)
        X, y = X - w.T @ X, y - w.T @ y
    pull = X.T @ (w * (y - X @ coef)) - alpha * (1 - l1_ratio) * metric**2 * coef
    threshold = alpha * l1_ratio * metric
    up = np.where(coef < upper, pull - np.where(coef < 0, -threshold, threshold), 0)
    down = np.where(coef > lower, np.where(coef > 0, threshold, -threshold) - pull, 0)
    return max((np.maximum(up, down) / np.sqrt((w.T @ X**2).T * (w.T @ y**2) + 1e-300)).max(), 0)


def assert_solves(X, y, alpha, run=lambda function, *a, **k: function(*a, **k), **options):
    fit = run(nq.lasso, X, y, alpha, **options)
    assert bool(fit.ok)
    assert breach(fit, X, y, alpha, **options) <= 10 * float(fit.optimality) <= 1e-9
    return fit


@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
@pytest.mark.parametrize("shape", SHAPES)
def test_equals_scikit_learn_run_to_the_end(library, shape, l1_ratio):
    linear_model = pytest.importorskip("sklearn.linear_model")
    X, y, w = table(shape)
    for alpha in 0.01, 0.3, 100.0:
        fit = assert_solves(X, y, alpha, library.run, l1_ratio=l1_ratio, weights=w)
        peer = linear_model.ElasticNet(alpha, l1_ratio=l1_ratio, tol=1e-14, max_iter=10**6)
        assert_allclose(to_numpy(fit.coef), peer.fit(X, y, w).coef_.T, rtol=1e-8)


@pytest.mark.quick_jax
def test_does_not_stop_early(library):
    X = np.random.default_rng(0).integers(-9, 10, (15, 30)).astype(float)
    y = 3 * X[:, 0] - 2 * X[:, 1]
    coef = to_numpy(assert_solves(X, y, 1e-4, library.run, intercept=False).coef)
    assert_allclose(coef, [3, -2] + [0] * 28, atol=1e-4)

    # The answer with these signs, in exact arithmetic, meets every condition: it is the optimum.
    active, threshold = exact.rational(X[:, coef != 0]), 15 * Fraction(1e-4)
    signs = np.sign(coef[coef != 0]).astype(int).astype(object)[:, None]
    y = exact.rational(y)[:, None]
    truth, _ = exact.solve(active.T @ active, active.T @ y - threshold * signs)
    assert (truth * signs > 0).all()
    assert (abs(exact.rational(X).T @ (y - active @ truth)) <= threshold).all()
    assert_allclose(coef[coef != 0], truth[:, 0].astype(float), atol=1e-12, rtol=0)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5, 0.0])
@pytest.mark.parametrize("shape", [(30, 8), (10, 9), (10, 10), (10, 40)], ids=str)
def test_any_shape_and_scale(shape, l1_ratio, intercept, standardize):
    options = {"l1_ratio": l1_ratio, "intercept": intercept, "standardize": standardize}
    for spread in 0, 5:
        X, y, w = table(shape, spread=spread)
        for alpha in 0.0, 1e-7, 1e-2, 1e3:
            assert_solves(X, y[:, 0], alpha, weights=w, **options)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.9])
@pytest.mark.parametrize("rows", [8, 60])
def test_copies_constants_and_ties(rows, l1_ratio):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        base = rng.integers(0, 2, (rows, 10)).astype(float)
        X = np.column_stack([base, 1 - base, base, base[:, :5] + base[:, 5:], np.ones(rows)])
        y = base @ rng.integers(-2, 3, 10) + rng.integers(0, 2, rows)
        for alpha in 0.0, 1e-6, 0.01, 0.125:
            assert assert_solves(X, y, alpha, l1_ratio=l1_ratio).coef[-1] == 0


@pytest.mark.parametrize("shape", SHAPES)
def test_the_ends_are_ridge_and_zero(shape):
    X, y, w = table(shape)
    fit = nq.lasso(X, y, 0.5, l1_ratio=0, weights=w)
    assert_allclose(fit.coef, nq.ridge(X, y, 0.5 * w.sum(), weights=w).coef, rtol=1e-10)
    first = nq.lasso_cv(X, y, cv=3).alphas[0]
    assert not nq.lasso(X, y, first).coef.any()
    assert np.count_nonzero(nq.lasso(X, y, first * (1 - 1e-9)).coef) == 1
    constant = nq.lasso(X, np.full(len(X), 0.1), 0.0)
    assert (constant.ok, constant.coef.any(), constant.intercept) == (True, False, 0.1)


def test_a_tiny_alpha_on_a_wide_table_far_from_zero():
    for seed in range(5):
        X, y, _ = table((8, 21), seed=seed)
        assert_solves(X + 1e4, y + 3e4, 1e-4, intercept=False)


def test_integer_weights_are_repeated_rows():
    X, y, w = table("wide")
    counts = np.ceil(w).astype(int)
    repeated = nq.lasso(X.repeat(counts, axis=0), y.repeat(counts, axis=0), 0.1, standardize=True)
    assert_allclose(nq.lasso(X, y, 0.1, weights=counts, standardize=True).coef, repeated.coef)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("unit", [1e-150, 1e160])
def test_extreme_units(shape, unit):
    X, y, _ = table(shape)
    assert_allclose(nq.lasso(X * unit, y, 0.1 * unit).coef * unit, nq.lasso(X, y, 0.1).coef)


@pytest.mark.parametrize("standardize", [True, False])
def test_boston_at_degree_two(boston, standardize):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(boston.X, columns=boston.feature_names)
    expanded = nq.polynomial_features(boston.X, 2)
    for alpha in 1e-5, 0.3:
        fit = nq.lasso(frame, boston.y, alpha, degree=2, standardize=standardize)
        assert fit.ok
        assert breach(fit, expanded, boston.y, alpha, standardize=standardize) < 1e-9
    chosen = {term for term, coef in zip(fit.terms, fit.coef, strict=True) if coef}
    assert "RM*LSTAT" in chosen
    assert len(chosen) < (20 if standardize else 80)


def test_gasoline_spectra(gasoline):
    for alpha in 1e-7, 1e-3:
        assert np.count_nonzero(assert_solves(*gasoline, alpha).coef) <= 59
    selection = nq.lasso_cv(*gasoline, np.geomspace(1e-2, 1e-4, 5), seed=0)
    assert selection.fit.ok
    assert selection.mse.min() < 0.05 * gasoline[1].var()


@pytest.mark.float32
def test_float32(library):
    X, y, _ = (a.astype(np.float32) for a in table("tall", spread=2))
    fit = library.run(nq.lasso, X, y, 0.1)
    assert (to_numpy(fit.coef).dtype, bool(fit.ok)) == (np.float32, True)
    assert breach(fit, X, y, 0.1) < 1e-5


@pytest.mark.eager
def test_a_batch_with_an_alpha_for_each_target(library):
    X, y, _ = map(np.stack, zip(*(table("tall", seed=s) for s in range(3)), strict=True))
    X[2, 0, 0], alpha = np.inf, np.array([[0.01, 1], [0.5, 0], [1, 1]])
    with pytest.warns(nq.ConvergenceWarning, match="1 of the problems"):
        fit = library.run(nq.lasso, X, y, alpha)
    assert to_numpy(fit.ok).tolist() == [True, True, False]
    assert np.isnan(to_numpy(fit.coef)[2]).all()
    for i, j in np.ndindex(2, 2):
        assert_allclose(to_numpy(fit.coef)[i, :, j], nq.lasso(X[i], y[i, :, j], alpha[i, j]).coef)


def test_an_unfinished_search_is_not_ok():
    X, y, _ = table("wide")
    with pytest.warns(nq.ConvergenceWarning, match="max_iter"):
        fit = nq.lasso(X, y, 1e-3, max_iter=2)
    assert (fit.ok, fit.n_iter) == (False, 2)
    assert_allclose(fit.optimality, float(breach(fit, X, y, 1e-3)))
    assert not nq.lasso(X, y, 1e-3, max_iter=2, tol=0).ok
    assert_array_equal(nq.lasso(X, y, 1e-3, tol=0.1).coef, nq.lasso(X, y, 1e-3).coef)
    with pytest.warns(nq.ConvergenceWarning):
        assert not nq.lasso_cv(X, y, [100, 1e-3], cv=3, max_iter=2).fit.ok


def test_columns_too_close_for_a_gram_matrix():
    X, y, _ = table("tall")
    X[:, 1] = X[:, 0] + 1e-9 * X[:, 1]
    assert exact.ridge(X, y).error_of(nq.lasso(X, y, 0.0)) < 1e-12
    assert_solves(X, y, 1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_cross_validation_equals_refits(library, shape):
    X, y, w = table(shape, spread=2)
    alphas, options = np.array([0.1, 1, 0.01]), {"standardize": True, "l1_ratio": 0.9}
    selection = library.run(nq.lasso_cv, X, y, alphas, cv=3, weights=w, **options)
    for fold, (train, test) in enumerate(splits_of(3, len(X))):
        for place, alpha in enumerate(alphas):
            fit = nq.lasso(X[train], y[train], alpha, weights=w[train], **options)
            errors = np.average((y[test] - fit.predict(X[test])) ** 2, axis=0, weights=w[test])
            assert_allclose(to_numpy(selection.fold_mse)[fold, place], errors, rtol=1e-8)
    path = [nq.lasso(X, y, alpha, weights=w, **options).coef for alpha in alphas]
    assert_allclose(to_numpy(selection.path), path, rtol=1e-9)
    best = alphas[to_numpy(selection.mse).mean(axis=1).argmin()]
    assert (float(selection.alpha), bool(selection.fit.ok)) == (best, True)
    assert breach(selection.fit, X, y, best, weights=w, **options) < 1e-9


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
def test_cross_validation_equals_scikit_learn(boston, l1_ratio):
    linear_model = pytest.importorskip("sklearn.linear_model")
    X, y = boston.X[:500], boston.y[:500]
    selection = nq.lasso_cv(X, y, l1_ratio=l1_ratio)
    peer = linear_model.ElasticNetCV(l1_ratio=l1_ratio)
    assert_allclose(selection.alphas[0], peer.fit(X, y).alphas_[0])
    peer.set_params(alphas=selection.alphas, tol=1e-13, max_iter=10**5).fit(X, y)
    assert_allclose(selection.fold_mse, peer.mse_path_.T)
    assert_allclose(selection.alpha, peer.alpha_)
    assert_allclose(selection.fit.coef, peer.coef_)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"alpha": -1}, ValueError, "alpha is negative"),
        ({"l1_ratio": 1.5}, ValueError, "l1_ratio must be from 0 to 1"),
        ({"l1_ratio": "1"}, TypeError, "l1_ratio"),
        ({"tol": np.nan}, ValueError, "tol"),
        ({"penalty": np.eye(4)}, ValueError, "no penalty matrix"),
        ({"max_iter": 0}, ValueError, "max_iter"),
        ({"y": np.full(24, np.inf)}, ValueError, "y has NaN or inf"),
        ({"weights": np.zeros(24)}, ValueError, "all zero"),
    ],
)
def test_bad_input_is_named(arguments, error, message):
    X, y, _ = table("tall")
    with pytest.raises(error, match=message):
        nq.lasso(**{"X": X, "y": y, "alpha": 0.1} | arguments)


def test_the_default_grid_reaches_the_best_alpha_on_raw_columns(boston):
    selection = nq.lasso_cv(boston.X, boston.y, seed=0)
    assert_allclose(selection.mse.min(), 23.85, rtol=0.01)
    assert selection.fit.ok


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize(
    ("shape", "spread", "noise", "unit"),
    [((60, 5), 4, 0.1, 1), ((60, 5), 0, 1e-5, 1), ((60, 5), 0, 0.1, 1e6), ((30, 40), 2, 0.1, 1)],
    ids=["mixed units", "close fit", "large y", "wide"],
)
def test_no_smaller_alpha_beats_the_default_grid(shape, spread, noise, unit, l1_ratio):
    X, _, _ = table(shape, spread=spread)
    y = (X / X.std(axis=0))[:, :5].sum(axis=1) + noise * np.cos(np.arange(len(X)) ** 2)
    selection = nq.lasso_cv(X, unit * y, l1_ratio=l1_ratio)
    beyond = nq.lasso_cv(X, unit * y, selection.alphas[-1:] / 30, l1_ratio=l1_ratio)
    assert selection.mse.min() < 1.01 * beyond.mse[0]


def times(m=200, longest=3600, others=0, rounded=True):
    """Starts and ends over a year, and `others` between. The target follows the duration."""
    rng = np.random.default_rng(0)
    season, share = rng.uniform(size=m), rng.uniform(0.1, 1, m)
    offsets = np.c_[np.zeros(m), share, rng.uniform(size=(m, others))]
    X = 1.7e9 + 3e7 * season[:, None] + longest * offsets
    X = X.round() if rounded else X
    return X, 3 * share + 4 * share**2 + season + 0.1 * rng.normal(size=m)


def error_of_least_squares(X, y, weights=None):
    """Over five folds, by NumPy on the start and the duration, which are exact and far apart."""
    terms = np.c_[np.ones(len(X)), (X[:, 0] - 1.7e9) / 3e7, X[:, 1] - X[:, 0]]
    w, errors = np.ones(len(X)) if weights is None else weights, np.empty(len(X))
    for train, test in splits_of(5, len(X)):
        roots = np.sqrt(w[train])
        coef = np.linalg.lstsq(terms[train] * roots[:, None], y[train] * roots, rcond=None)[0]
        errors[test] = y[test] - terms[test] @ coef
    return np.average(errors**2, weights=w)


def test_the_default_grid_reaches_a_duration_on_every_library(library):
    X, y = times()
    mse = to_numpy(library.run(nq.lasso_cv, X, y).mse)
    assert_allclose(mse.min(), error_of_least_squares(X, y), rtol=0.01)


@pytest.mark.quick_jax
def test_the_default_grid_reaches_a_hidden_duration_on_every_library(library):
    X, y = times(longest=0.1, rounded=False)
    mse = to_numpy(library.run(nq.lasso_cv, X, y).mse)
    assert_allclose(mse.min(), error_of_least_squares(X, y), rtol=0.01)


@pytest.mark.float32
def test_the_default_grid_reaches_a_duration_that_float32_hides(library):
    X, y = times(longest=3000)
    X = (X - 1.7e9).astype(np.float32)
    mse = to_numpy(library.run(nq.lasso_cv, X, y.astype(np.float32)).mse)
    assert_allclose(mse.min(), error_of_least_squares(np.float64(X), y), rtol=0.02)


@pytest.mark.parametrize("longest", [1e-4, 1, 10, 3600, 1e5])
@pytest.mark.parametrize(
    "options",
    [{}, {"l1_ratio": 0.5, "standardize": True}, {"weights": np.arange(200.0) % 3}],
    ids=["plain", "elastic net", "weights"],
)
def test_the_default_grid_reaches_a_duration(longest, options):
    X, y = times(longest=longest, rounded=longest >= 1)
    selection, weights = nq.lasso_cv(X, y, **options), options.get("weights")
    assert selection.fit.ok
    assert_allclose(selection.mse.min(), error_of_least_squares(X, y, weights), rtol=0.01)


@pytest.mark.parametrize("longest", [3600, 0.1])
def test_the_default_grid_reaches_a_duration_in_any_company(longest):
    X, y = times(longest=longest, rounded=False)
    noise = np.cos(np.arange(200) ** 2)
    for mse in (
        nq.lasso_cv(sparse.csr_array(X), y).mse,
        nq.lasso_cv(np.c_[X, X, X.sum(axis=1), 0 * y], y, standardize=True).mse,
        nq.lasso_cv(X, np.c_[noise, y, 0 * y]).mse[:, 1],
        nq.lasso_cv(np.stack([X, X]), np.stack([noise, y])).mse[1],
        nq.lasso_cv(X, y, bounds=([-np.inf, 0], [0, np.inf])).mse,
    ):
        assert_allclose(mse.min(), error_of_least_squares(X, y), rtol=0.01)


def test_the_default_grid_finishes_a_duration_that_the_gram_matrix_half_sees():
    X, y = times(2000, longest=1, rounded=False)
    assert_allclose(nq.lasso_cv(X, y).mse.min(), error_of_least_squares(X, y), rtol=0.01)


def test_a_given_grid_is_scored_past_a_duration_that_floats_hide():
    X, y = times(longest=1e-3, rounded=False)
    selection = nq.lasso_cv(X, y, [1e5, 1e-12])
    assert selection.fit.ok
    assert_allclose(selection.mse[1], error_of_least_squares(X, y), rtol=0.01)


@pytest.mark.parametrize(("m", "others", "unrelated"), [(400, 0, 100), (60, 200, 0)])
def test_a_duration_out_of_reach_of_decimals_is_not_missed_in_silence(m, others, unrelated):
    X, y = times(m, longest=1, others=others, rounded=False)
    X = np.c_[X, np.random.default_rng(1).normal(size=(m, unrelated))]
    with pytest.warns(nq.ConvergenceWarning, match="nearly dependent"):
        assert not nq.lasso_cv(X, y, standardize=True).fit.ok


def test_the_default_grid_reaches_a_curve_in_powers_of_years():
    share, noise = np.random.default_rng(0).uniform(size=(2, 300))
    y = np.sin(9 * share) + 0.3 * noise
    selection = nq.lasso_cv(2000 + 20 * share[:, None], y, degree=5, standardize=True)
    assert selection.fit.ok
    assert selection.mse.min() < 1.2 * np.var(y - np.polynomial.Polynomial.fit(share, y, 5)(share))


def best_error_of_peer(X, y):
    """Over the whole path of least-angle regression, in five folds, on standardised columns."""
    lars_path = pytest.importorskip("sklearn.linear_model").lars_path
    first = abs(y @ (X - X.mean(axis=0)) / X.std(axis=0)).max() / len(X)
    alphas, squares = first * np.geomspace(1, 1e-7, 300), 0
    for train, test in splits_of(5, len(X)):
        Z, level = (X - X[train].mean(axis=0)) / X[train].std(axis=0), y[train].mean()
        kinks, _, path = lars_path(Z[train], y[train] - level, method="lasso", max_iter=5000)
        coef = np.array([np.interp(alphas, kinks[::-1], row[::-1]) for row in path])
        squares += ((Z[test] @ coef + level - y[test, None]) ** 2).sum(axis=0)
    return squares.min() / len(X)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("others", "unrelated"), [(0, 32), (0, 42), (54, 0), (200, 0), (0, 100)], ids=str
)
def test_the_default_grid_is_as_good_as_the_whole_path(others, unrelated, container):
    """Among 100 unrelated columns no alpha finds the duration, for the peer either."""
    X, y = times(60, longest=3e5, others=others)
    X = np.c_[X, np.random.default_rng(1).normal(size=(60, unrelated))]
    selection = nq.lasso_cv(container(X), y, standardize=True)
    assert selection.fit.ok
    assert_allclose(selection.mse.min(), best_error_of_peer(X, y), rtol=0.03)


@pytest.mark.parametrize("others", [40, 54, 80, 200])
def test_the_default_grid_reaches_a_duration_among_many_times(others):
    X, y = times(60, others=others)
    selection = nq.lasso_cv(X, y)
    assert selection.fit.ok
    # A lasso pays a few times the error of knowing the two columns. Missing them costs 50 times.
    assert selection.mse.min() < 8 * error_of_least_squares(X, y)


@pytest.mark.parametrize("bounds", [None, (0, np.inf)], ids=["free", "non-negative"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(400, 11), (60, 56), (60, 200)], ids=str)
def test_an_ordinary_table_is_scored_once(shape, container, bounds, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape)
    X[:, -3:] = np.eye(3)[np.arange(len(X)) % 3]  # exactly dependent, with the intercept
    X[30:45] = X[:15]  # so that even a wide table leaves a residual
    y = X[:, :4] @ [1, -2, 3, -1] + rng.normal(size=len(X))
    monkeypatch.setattr("normeq_xp._selection.lasso_grid._further_down", None)
    assert nq.lasso_cv(container(X), y, bounds=bounds).fit.ok


@pytest.mark.parametrize(("m", "others"), [(200, 0), (200, 30), (60, 40), (60, 200)])
def test_the_default_grid_does_not_chase_noise_between_parallel_columns(m, others):
    X, _ = times(m, others=others)
    selection = nq.lasso_cv(X, np.random.default_rng(1).normal(size=m))
    assert selection.fit.ok
    assert selection.alphas[-1] > 1e-4 * selection.alphas[0]


@pytest.mark.parametrize(
    ("shape", "degree", "parallel", "signal"),
    [((100, 51), 1, 0, 0.12), ((100, 60), 1, 0, 0.2), ((60, 120), 1, 90, 1), ((80, 9), 2, 0, 0.5)],
    ids=["two rows a column", "nearly square", "wide", "expanded"],
)
@pytest.mark.parametrize("seed", range(3))
def test_the_default_grid_passes_a_rise_in_the_scores(shape, degree, parallel, signal, seed):
    """With few rows, other columns overfit a difference until it enters."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=shape)
    y = X[:, -1] + signal * X[:, 0] + rng.normal(size=len(X)) / 100
    X[:, : parallel + 1] = X[:, -1:] + 3e-3 * X[:, : parallel + 1]
    selection = nq.lasso_cv(X, y, degree=degree, standardize=True)
    assert selection.fit.ok
    assert selection.mse.min() < 1.2 * best_error_of_peer(nq.polynomial_features(X, degree), y)


def test_the_default_grid_reaches_a_duration_with_bounds_on_products():
    X, y = times(longest=0.1, rounded=False)
    X -= X.mean()
    bounds = np.array([-np.inf, 0, 0, 0, 0]), np.array([0, np.inf, 0, 0, 0])
    selection = nq.lasso_cv(X, y, degree=2, bounds=bounds, standardize=True)
    assert_allclose(selection.mse.min(), error_of_least_squares(X, y), rtol=0.01)


@pytest.mark.parametrize(("standardize", "longest"), [(True, 1e5), (False, 1e9)])
def test_the_default_grid_ends_early_on_a_large_expansion_that_overfits(standardize, longest):
    boston = nq.load_boston()
    selection = nq.lasso_cv(boston.X, boston.y, degree=3, standardize=standardize)
    assert selection.fit.ok
    assert selection.mse[-1] > 10 * selection.mse[0]
    assert selection.alphas[0] < longest * selection.alphas[-1]


def factors_and_bounds(p):
    lower, upper = np.resize([0, -np.inf, 0.05, -0.2], p), np.resize([np.inf, 0.3, 0.05, np.inf], p)
    return {"penalty": np.resize([1, 0, 2, 0.5, 1, 1, 3], p), "bounds": np.stack([lower, upper])}


def test_factors_and_bounds_on_every_library(library):
    X, y, w = table("tall")
    assert_solves(X, y, 0.3, library.run, weights=w, **factors_and_bounds(4))


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("shape", [(30, 8), (10, 40), (150, 100), (30, 150)], ids=str)
def test_factors_and_bounds(shape, l1_ratio):
    X, y, w = table(shape, spread=1)
    for name, value in factors_and_bounds(shape[1]).items():
        assert_solves(X, y, 0.1, l1_ratio=l1_ratio, intercept=False, **{name: value})
    options = factors_and_bounds(shape[1]) | {"weights": w, "standardize": True}
    for alpha in 0.0, 0.01, 1e300:
        assert_solves(X, y, alpha, l1_ratio=l1_ratio, **options)


def test_non_negative_equals_scikit_learn(boston):
    peer = pytest.importorskip("sklearn.linear_model").Lasso(0.1, positive=True, tol=1e-14)
    fit = nq.lasso(boston.X, boston.y, 0.1, bounds=(0, np.inf))
    assert_allclose(fit.coef, peer.fit(boston.X, boston.y).coef_, rtol=1e-9)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize(
    "options",
    [
        {"penalty": [0, 1, 3]},
        {"bounds": ([-np.inf, 0, 0], [0, np.inf, np.inf])},
        {"bounds": (0.25, np.inf)},
        {"penalty": [0, 1, 1], "bounds": (-np.inf, 1)},
    ],
    ids=str,
)
def test_the_grid_starts_where_the_penalised_terms_rest(options, l1_ratio):
    X, _, _ = table((40, 3))
    X[:, 1] -= X[:, 0]
    y = X @ [5, 1, 0.5] + np.cos(np.arange(40))
    selection = nq.lasso_cv(X, y, l1_ratio=l1_ratio, **options)
    below, beyond = (
        nq.lasso(X, y, share * selection.alphas[0], l1_ratio=l1_ratio, **options).coef
        for share in (1 - 1e-6, 1e3)
    )
    assert_allclose(selection.path[0], beyond, rtol=1e-12)
    assert abs(below - beyond).max() > 1e-9


def test_a_grid_on_which_nothing_can_move():
    X, _, _ = table((40, 3))
    selection = nq.lasso_cv(X, -X.sum(axis=1), bounds=(0, np.inf))
    assert (selection.fit.ok, selection.path.any()) == (True, False)


@pytest.mark.parametrize("shape", [(40, 6), (60, 50), (20, 70)], ids=str)
def test_a_long_grid_in_any_order_equals_refits(shape):
    X, y, _ = map(np.stack, zip(*(table(shape, seed=s) for s in range(2)), strict=True))
    alphas = np.random.default_rng(0).permutation(np.r_[np.geomspace(1e-2, 3, 21), 3, 0.5])
    options = factors_and_bounds(shape[1])
    selection, (train, test) = nq.lasso_cv(X, y, alphas, cv=2, **options), splits_of(2, shape[0])[1]
    assert selection.fit.ok.all()
    for place in range(0, len(alphas), 4):
        coef = nq.lasso(X, y, alphas[place], **options).coef
        assert_allclose(selection.path[:, place], coef, atol=1e-9)
        fit = nq.lasso(X[:, train], y[:, train], alphas[place], **options)
        errors = np.mean((y[:, test] - fit.predict(X[:, test])) ** 2, axis=1)
        assert_allclose(selection.fold_mse[:, 1, place], errors, rtol=1e-8)


def test_more_targets_than_run_at_once():
    X, y, _ = table((200, 120))
    y, alphas = y @ np.random.default_rng(0).normal(size=(2, 11)), np.linspace(0.1, 2, 11)
    alone = [nq.lasso(X, y[:, j], alphas[j]).coef for j in range(11)]
    assert_allclose(nq.lasso(X, y, alphas).coef, np.transpose(alone), atol=1e-10)


def test_a_large_wide_table_is_read_in_place():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(130, 2100)) + 0.05
    assert_solves(X, X[:, :5].sum(axis=1) + 9, 0.02)
    assert_solves(X, X[:, :2] + 9, 0.3, l1_ratio=0.5, standardize=True)


def test_a_wide_sparse_table_equals_the_dense_one():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 2000)) * (rng.random((150, 2000)) < 0.1)
    X[:, 0] = 1.7e9 + np.arange(150)
    y, w = X[:, 1:6].sum(axis=1) + 0.01 * np.arange(150), np.arange(150) % 3
    options = {"cv": 2, "weights": w, "bounds": (0, np.inf)}
    found, dense = (nq.lasso_cv(a, y, [0.1, 0.03], **options) for a in (sparse.csr_array(X), X))
    assert found.fit.ok
    assert_allclose(found.path, dense.path, atol=1e-11)
    assert_allclose(found.mse, dense.mse, rtol=1e-9)


def test_alpha_0_ignores_the_rounding_of_a_narrow_column():
    pd = pytest.importorskip("pandas")
    metres = np.random.default_rng(0).uniform(1, 2, 50)
    frame = pd.DataFrame({"metres": metres, "feet": np.float32(metres / 0.3048)})
    y = 2 * metres + np.cos(np.arange(50))
    slope = np.polynomial.Polynomial.fit(metres, y, 1).convert().coef[1]
    least_norm = slope * np.array([1, 1 / 0.3048]) / (1 + 0.3048**-2)
    for bounds in None, (-9, 9):
        assert_allclose(nq.lasso(frame, y, 0, bounds=bounds).coef, least_norm, rtol=1e-5)


def test_prints_its_terms_that_are_not_zero():
    X, _, _ = table((60, 50))
    lines = repr(nq.lasso(X, 4 * X[:, 47] - 3 * X[:, 2], 0.5)).splitlines()
    assert [line.split()[0] for line in lines[1:-1]] == ["intercept", "x2", "x47"]
    assert lines[-1] == "  and 48 at 0"


def test_nearly_orthogonal_columns_at_their_first_kink():
    for seed in range(10):
        X, y, _ = table((200, 5), seed=seed)
        first = float(nq.lasso_cv(X, y[:, 0], cv=2).alphas[0])
        assert not assert_solves(X, y[:, 0], first).coef.any()
        assert np.count_nonzero(assert_solves(X, y[:, 0], first * (1 - 1e-9)).coef) == 1


def nearly_parallel(gap):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 5))
    X[:, 1] = X[:, 0] + gap * X[:, 1]
    return X, X @ [1, 1, 2, 0, -1] + rng.normal(size=40)


@pytest.mark.parametrize("gap", [1e-8, 1e-9, 1e-10, 1e-11])
def test_alpha_0_tells_nearly_parallel_columns_apart(gap):
    X, y = nearly_parallel(gap)
    fit = nq.lasso(X, y, 0.0)
    assert fit.ok
    assert exact.ridge(X, y).error_of(fit) < 1e-11


def test_free_columns_that_depend_to_their_rounding_stay_small(library):
    X, y = map(np.stack, zip(*map(nearly_parallel, (0, 1e-11, 1e-3)), strict=True))
    X[0, :, 1] = 0.3 * X[0, :, 0] + 0.7 * X[0, :, 2] + 100
    fit = library.run(nq.lasso, X, y, 0.1, penalty=np.array([0, 0, 0, 1, 1.0]))
    assert to_numpy(fit.ok).all()
    assert abs(to_numpy(fit.coef)[0]).max() < 100
