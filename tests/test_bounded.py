"""`bounds=` against exact arithmetic on the face that a fit ends on, and against SciPy."""

import numpy as np
import pytest
from numpy import inf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import Bounds, lsq_linear, nnls

import normeq_xp as nq

from . import exact, problems
from .libraries import to_numpy
from .refits import SHAPES, table

LOWER, UPPER = np.array([0, -inf, 0.25, -0.1]), np.array([inf, 0.5, 0.25, 0.1])


def optimum_near(coef, X, y, alpha, lower, upper, weights=None, intercept=True, penalty=1):
    """The exact fit with the same coefficients at bounds, proved optimal; and column norms."""
    lower, upper = np.broadcast_to(lower, coef.shape), np.broadcast_to(upper, coef.shape)
    free = (lower < coef) & (coef < upper)
    w = exact.rational(np.ones(len(X)) if weights is None else weights)
    X, y, truth = map(exact.rational, (X, y, coef))
    if intercept:
        X, y = X - w @ X / w.sum(), y - w @ y / w.sum()
    form = penalty if np.ndim(penalty) == 2 else penalty * np.eye(len(coef))
    gram = exact.product(X.T * w, X) + exact.rational(alpha) * exact.rational(form)
    pull = (X.T * w) @ y
    if free.any():
        target = pull[free] - gram[free][:, ~free] @ truth[~free]
        truth[free] = exact.solve(gram[free][:, free], target[:, None])[0][:, 0]
    pull = pull - gram @ truth
    assert ((lower <= truth) & (truth <= upper)).all()
    assert ((pull <= 0) | (coef == upper)).all()
    assert ((pull >= 0) | (coef == lower)).all()
    return truth.astype(float), np.sqrt(np.diagonal(gram).astype(float))


def assert_optimal(fit, X, y, alpha, bounds, worst=1e-13, **options):
    coef = to_numpy(fit.coef)
    truth, norms = optimum_near(coef, X, y, alpha, *bounds, **options)
    error = np.linalg.norm(norms * (coef - truth)) / (np.linalg.norm(norms * truth) or 1)
    assert bool(fit.ok)
    assert error <= min(10 * float(fit.error), worst)


@pytest.mark.quick_jax
def test_a_batch_with_two_targets(library):
    X, y, w = map(np.stack, zip(*(table("tall", seed=s) for s in range(3)), strict=True))
    alpha = np.array([[0, 2.0], [1, 1], [30, 0]])
    fit = library.run(nq.ridge, X, y, alpha, weights=w, bounds=np.stack([LOWER, UPPER]))
    assert (type(fit), to_numpy(fit.ok).all()) == (nq.Fit, True)
    for i, j in np.ndindex(3, 2):
        coef = to_numpy(fit.coef)[i, :, j]
        truth, _ = optimum_near(coef, X[i], y[i, :, j], alpha[i, j], LOWER, UPPER, w[i])
        assert_allclose(coef, truth, rtol=1e-13)
        level = np.average(y[i, :, j] - X[i] @ truth, weights=w[i])
        assert_allclose(to_numpy(fit.intercept)[i, j], level, rtol=1e-12)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("bounds", [(0, inf), (-0.3, 0.2), (1, 2), (-inf, -50)], ids=str)
@pytest.mark.parametrize(("shape", "alpha"), [((24, 7), 0), ((24, 7), 3), ((6, 12), 0.5)], ids=str)
def test_equals_exact_arithmetic(shape, alpha, bounds, intercept):
    X, y, w = table(shape, spread=2)
    options = {"weights": w, "intercept": intercept}
    fit = nq.ridge(X, y[:, 0], alpha, bounds=bounds, **options)
    assert_optimal(fit, X, y[:, 0], alpha, bounds, **options)
    assert fit.rank == np.count_nonzero(~np.isin(fit.coef, bounds))


@pytest.mark.parametrize("cond", [1e4, 1e8, 1e11])
def test_ill_conditioned_columns_keep_their_digits(cond):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X, _ = problems.conditioned(rng, 30, 6, cond, 1)
        y = X @ rng.normal(size=6)
        for bounds in (0, inf), (-0.7, 0.6):
            assert_optimal(nq.ols(X, y, bounds=bounds), X, y, 0, bounds, worst=1e-10)


@pytest.mark.parametrize("bounds", [(0, inf), (-0.3, 0.2)], ids=str)
@pytest.mark.parametrize("shape", [(24, 8), (6, 12)], ids=str)
def test_with_a_penalty(shape, bounds):
    X, y, w = table(shape)
    differences = np.diff(np.eye(shape[1]), 2, axis=0)
    for penalty in np.resize([0, 1, 2, 30.0], shape[1]), differences.T @ differences:
        for alpha in 0.5, 1e5:
            options = {"weights": w, "penalty": penalty}
            fit = nq.ridge(X, y[:, 0], alpha, bounds=bounds, **options)
            assert_optimal(fit, X, y[:, 0], alpha, bounds, worst=1e-11, **options)
            batch = nq.ridge(np.stack([X, X]), y.T, alpha, bounds=bounds, **options)
            assert_allclose(batch.coef[0], fit.coef, atol=1e-10)
            assert batch.rank[0] == fit.rank


def test_a_held_column_far_from_zero():
    X, y, _ = table("tall")
    X[:, 2] += 1.7e9 + 1e6 * np.arange(len(X))
    y = y[:, 0] + 0.25 * X[:, 2]
    assert_optimal(nq.ols(X, y, bounds=(LOWER, UPPER)), X, y, 0, (LOWER, UPPER))


@pytest.mark.parametrize("unit", [1, 1e-6, 1e-150, 1e160])
def test_units_change_nothing(unit):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 4))
    y = X @ [1, -1, 2, 0.5] + rng.normal(size=30)
    fit = nq.ols(X * unit, y * unit, bounds=(0, inf), intercept=False)
    assert_allclose(fit.coef, nnls(X, y)[0], rtol=1e-13)
    scaled = nq.ols(X * unit, y, bounds=(LOWER / unit, UPPER / unit)).coef
    assert_allclose(scaled * unit, nq.ols(X, y, bounds=(LOWER, UPPER)).coef, rtol=1e-13)


@pytest.mark.parametrize("shape", [(300, 90), (20, 200)], ids=str)
def test_many_columns_equal_scipy(shape):
    X, y, _ = table(shape)
    fit = nq.ols(X, y[:, 0], bounds=(0, None), intercept=False)
    misfit = np.linalg.norm(y[:, 0] - fit.predict(X))
    assert (fit.ok, fit.coef.min()) == (True, 0)
    assert_allclose(misfit, nnls(X, y[:, 0])[1], rtol=1e-12, atol=1e-11)
    rows, target = np.r_[X, np.eye(shape[1])], np.r_[y[:, 0], np.zeros(shape[1])]
    peer = lsq_linear(rows, target, (-0.5, 0.1), method="bvls", tol=1e-14)
    fit = nq.ridge(X, y[:, 0], 1.0, bounds=Bounds(-0.5, 0.1), intercept=False)
    assert_allclose(fit.coef, peer.x, atol=1e-9)


def test_a_perfect_fit_is_exactly_at_its_bounds():
    X = np.random.default_rng(0).integers(-9, 10, (20, 6)).astype(float)
    truth = np.array([3, 0, 0, 1, 0, 2])
    fit = nq.ols(X, X @ truth + 1, bounds=(0, 3))
    assert_array_equal(fit.coef[[0, 1, 2, 4]], [3, 0, 0, 0])
    assert_allclose(fit.coef, truth, rtol=1e-14)
    assert (fit.ok, fit.rank) == (True, 2)


@pytest.mark.parametrize("shape", SHAPES)
def test_bounds_that_do_not_bind_change_nothing(shape):
    X, y, w = table(shape)
    X[:, 1], X[:, 2] = X[:, 0], 7
    for alpha, standardize in (0, False), (2, True):
        options = {"weights": w, "standardize": standardize}
        fit, plain = (nq.ridge(X, y, alpha, bounds=b, **options) for b in ((-99, 99), None))
        assert_allclose(fit.coef, plain.coef, atol=1e-12)
        assert_allclose(fit.predict(X), plain.predict(X))


def test_standardize_and_a_constant_column():
    X, y, _ = table("tall", spread=1)
    deviations = X.std(axis=0)
    scaled = nq.ridge(X / deviations, y, 5.0, bounds=(LOWER * deviations, UPPER * deviations))
    bounds = np.r_[LOWER, 2], np.r_[UPPER, 3]
    fit = nq.ridge(np.c_[X, np.ones(len(X))], y, 5.0, standardize=True, bounds=bounds)
    assert_allclose(fit.coef[:4], scaled.coef / deviations[:, None])
    assert_array_equal(fit.coef[4], 2)
    assert_allclose(fit.intercept + 2, scaled.intercept)


def test_standardize_scales_a_penalty_matrix():
    X, y, _ = table("tall", spread=1)
    deviations, penalty = X.std(axis=0), np.eye(4) + 1
    bounds = LOWER * deviations, UPPER * deviations
    scaled = nq.ridge(X / deviations, y, 5.0, penalty=penalty, bounds=bounds)
    fit = nq.ridge(X, y, 5.0, penalty=penalty, standardize=True, bounds=(LOWER, UPPER))
    assert_allclose(fit.coef, scaled.coef / deviations[:, None])


@pytest.mark.parametrize("level", [0, 3])
def test_a_constant_column_follows_its_neighbours_under_a_penalty_matrix(level):
    steps = np.diff(np.eye(7), axis=0)
    for seed in range(30):
        X, y, _ = table((14, 7), seed=seed)
        X[:, 2], options = level, {"penalty": steps.T @ steps}
        fit = nq.ridge(X, y[:, 0], 10.0, bounds=(0, 0.5), **options)
        assert_optimal(fit, X, y[:, 0], 10.0, (0, 0.5), **options)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(
    ("unit", "alpha"), [(1e7, 10.0), (1e-7, 1e-12), (1e12, 0.1), (1, 1e12), (1, 1e20)]
)
def test_a_penalty_matrix_that_ties_columns_to_a_bound_costs_no_digits(unit, alpha, order):
    (X, y, w), steps = table("tall"), np.diff(np.eye(4), order, axis=0)
    X[:, 1] *= unit
    options = {"penalty": steps.T @ steps, "weights": w}
    for bounds in (LOWER, UPPER), ([-inf, -inf, 0.3, -inf], [inf, inf, 0.3, inf]):
        fit = nq.ridge(X, y[:, 0], alpha, bounds=bounds, **options)
        assert_optimal(fit, X, y[:, 0], alpha, bounds, **options)
        assert fit.error < 1e-12


def test_a_stiff_matrix_tied_to_a_bound_on_every_library(library):
    (X, y, _), steps = table("tall"), np.diff(np.eye(4), 2, axis=0)
    bounds, penalty = np.array([[-inf, -inf, 0.3, -inf], [inf, inf, 0.3, inf]]), steps.T @ steps
    fit = library.run(nq.ridge, X, y[:, 0], 1e16, bounds=bounds, penalty=penalty)
    assert_optimal(fit, X, y[:, 0], 1e16, bounds, penalty=penalty)


def test_a_pull_that_a_stiff_penalty_all_but_cancels_ends_the_search():
    X, y, _ = table((14, 7))
    X, y, penalty = X * [1, 1e-3, 1e-3, 1e-3, 1e-3, 1e-3, 1e-3], y[:, 0], np.arange(7.0)
    for sign in (1, -1):
        fit = nq.ridge(X, sign * y, 1e22, penalty=penalty, bounds=(0, inf))
        alone = nq.ols(X[:, 0], sign * y, bounds=(0, inf))
        assert fit.ok
        assert_allclose(fit.predict(X), alone.predict(X[:, 0]), rtol=1e-12)


def test_sparse_and_chunked_tables_equal_the_dense_one():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(7000, 40)) * (rng.random((7000, 40)) < 0.1)
    y = X @ rng.normal(size=40) + rng.normal(size=7000)
    coef = nq.ols(X, y, bounds=(0, 0.5)).coef
    assert_allclose(nq.ols(sparse.csr_array(X), y, bounds=(0, 0.5)).coef, coef, rtol=1e-12)
    chunked = pytest.importorskip("dask.array").from_array(X, (3000, 40))
    assert_allclose(nq.ols(chunked, y, bounds=(0, 0.5)).coef, coef, rtol=1e-12)


def test_bounds_by_name(boston):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(boston.X, columns=boston.feature_names).astype({"CHAS": "float32"})
    fit = nq.ols(frame, boston.y, bounds=(pd.Series({"NOX": -5, "CRIM": 0}), {"RM": 2}))
    coef = dict(zip(fit.terms, fit.coef, strict=True))
    assert (coef["NOX"], coef["CRIM"], coef["RM"], fit.rank) == (-5, 0, 2, 10)


def test_a_bad_problem_spoils_no_other():
    X, y, _ = map(np.stack, zip(*(table("tall", seed=s) for s in range(2)), strict=True))
    X[0, 0, 2] = np.nan
    with pytest.warns(nq.AccuracyWarning, match="1 of the problems"):
        fit = nq.ols(X, y, bounds=(LOWER, UPPER))
    assert np.isnan(fit.coef[0]).all()
    assert_allclose(fit.coef[1], nq.ols(X[1], y[1], bounds=(LOWER, UPPER)).coef)
    with pytest.raises(ValueError, match="X has NaN"):
        nq.ols(X[0], y[0], bounds=(LOWER, UPPER))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"bounds": 0}, TypeError, "a pair"),
        ({"bounds": [(0, 1)] * 4}, TypeError, "a pair"),
        ({"bounds": ([0, 0], 1)}, ValueError, r"bounds\[0\] has shape \(2,\)"),
        ({"bounds": (0, [1, 1, -1, 1])}, ValueError, "no value for term 2"),
        ({"bounds": (inf, inf)}, ValueError, "no value for term 0"),
        ({"bounds": (np.nan, 1)}, ValueError, "bounds has NaN"),
        ({"bounds": ({"age": 0}, 1)}, ValueError, "names.*age"),
        ({"bounds": (0, 1), "method": "qr"}, ValueError, "bounds do not combine with method"),
        ({"bounds": (0, 1), "degree": 2}, ValueError, "bounds do not combine with degree"),
    ],
)
def test_bad_bounds_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        nq.ols(*table("tall")[:2], **arguments)


@pytest.mark.parametrize("rows", [333, 1000, 5000])
def test_a_constant_target_rests_at_zero(rows):
    """Its pulls are only rounding, which must not release one coefficient after another."""
    X = np.random.default_rng(0).normal(size=(rows, 5))
    fit = nq.ols(X, np.broadcast_to([0.1, 1.0, 3.3, 7.0], (rows, 4)), bounds=(0, np.inf))
    assert fit.ok
    assert_allclose(fit.coef, 0, atol=1e-25)
