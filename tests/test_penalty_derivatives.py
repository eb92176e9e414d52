"""Derivatives of fits with `penalty=`, against differences in exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest

import normeq_xp as nq

from . import exact
from .test_penalty import FACTORS, KINDS, PENALTIES, SHAPES, P, roughness, splines, table

STEP = Fraction(1, 2**120)


def through_moments(X, y, alpha, penalty, weights, degree=1, **options):
    return nq.Moments.of(X, y, weights=weights, degree=degree).ridge(
        alpha, penalty=penalty, **options
    )


def fitted(solver=nq.ridge, **options):
    """A number that depends on every parameter of a fit; and the same, exactly."""

    def ours(X, y, alpha, penalty, weights):
        fit = solver(X, y, alpha, penalty=penalty, weights=weights, **options)
        return (fit.predict(X) ** 2).sum() + fit.coef.sum() + fit.intercept

    def truth(X, y, alpha, penalty, weights):
        fit = exact.ridge(X, y, alpha, penalty=penalty, weights=weights, **options)
        values = exact.expand(X, options.get("degree", 1)) @ fit.coef + fit.intercept
        return (values**2).sum() + fit.coef.sum() + fit.intercept[0]

    return ours, truth


def scored(cv=None):
    def ours(X, y, alpha, penalty, weights):
        selection = nq.ridge_cv(X, y, alpha[None], penalty=penalty, weights=weights, cv=cv)
        return selection.mse[0] + selection.path.sum()

    def truth(X, y, alpha, penalty, weights):
        folds, squares = np.sort(np.arange(len(y)) % (cv or len(y))), 0
        for test in folds == np.unique(folds)[:, None]:
            fit = exact.ridge(X[~test], y[~test], alpha, penalty=penalty, weights=weights[~test])
            squares += weights[test] @ (y[test] - X[test] @ fit.coef[:, 0] - fit.intercept[0]) ** 2
        path = exact.ridge(X, y, alpha, penalty=penalty, weights=weights).coef
        return squares / weights.sum() + path.sum()

    return ours, truth


def by_torch(function, point, velocity, order):
    torch = pytest.importorskip("torch")
    t = torch.zeros((), dtype=torch.float64, requires_grad=True)
    value = function(**moved(point, velocity, t, torch.tensor))
    for _ in range(order):
        (value,) = torch.autograd.grad(value, t, create_graph=True)
    return value.item()


def by_jax(function, point, velocity, order):
    jax = pytest.importorskip("jax")

    def along(t):
        return function(**moved(point, velocity, t, jax.numpy.asarray))

    return float(jax.jit(jax.grad(along) if order == 1 else jax.jacfwd(jax.grad(along)))(0.0))


def moved(point, velocity, t, convert):
    arrays = {name: a if a is None else convert(a) for name, a in point.items()}
    return arrays | {name: arrays[name] + t * convert(a) for name, a in velocity.items()}


def check(functions, X, y, alpha, penalty, moving, *, by=by_torch, order=1, weights=None):
    """Along a line on which each of the inputs named in `moving` changes."""
    weights = np.arange(len(y)) % 3 / 2 + 0.5 if weights is None else weights
    point = {"X": X, "y": y, "alpha": np.array(alpha), "penalty": penalty, "weights": weights}
    rng, velocity = np.random.default_rng(0), {}
    for name in moving.split():
        shares = rng.integers(1, 9, point[name].shape) / 8
        scale = {"X": abs(X).max(axis=0), "alpha": alpha}.get(name, 1.0)
        velocity[name] = np.array(shares * scale)
    if "penalty" in moving and penalty.ndim == 2:
        velocity["penalty"] = velocity["penalty"] @ velocity["penalty"].T
    values = [
        functions[1](**moved(point, velocity, i * STEP, exact.rational)) for i in range(order + 1)
    ]
    truth = float(np.diff(np.array(values), order)[0] / STEP**order)
    assert by(functions[0], point, velocity, order) == pytest.approx(truth, rel=1e-9)


@SHAPES
@KINDS
def test_ridge_has_derivatives_in_the_penalty_and_all_else(rows, kind):
    problem, absent = (*table(rows), 0.5, PENALTIES[kind]), 1.0 * (np.arange(rows) != 1)
    check(fitted(), *problem, "penalty")
    check(fitted(standardize=True), *problem, "X y alpha weights penalty", weights=absent)
    check(fitted(intercept=False), *problem, "X alpha penalty", order=2)


def test_a_stiff_matrix_keeps_the_derivatives_in_its_null_space():
    check(fitted(), *table(14), 1e14, roughness(P), "X y weights alpha")
    check(fitted(), *splines(14), 3.0, roughness(P), "y weights alpha")


@pytest.mark.parametrize("penalty", [FACTORS, None])
def test_wide_derivatives_do_not_depend_on_the_units(penalty):
    X, y = table(5)
    X = X * 2.0 ** np.array([0, 3, 0, 26, -9, 14, 0])
    check(fitted(), X, y, 0.5, penalty, "X y alpha weights")


@pytest.mark.parametrize("rows", [5, 14], ids=["wide", "padded"])
def test_a_weak_penalty_on_few_rows_keeps_its_derivatives(rows):
    weights = 1.0 * (np.arange(rows) < 5)
    check(fitted(), *table(rows), 1e-3, FACTORS, "X y alpha penalty", weights=weights, order=2)


def test_dependent_rows_without_a_penalty_have_derivatives_in_any_units():
    X, y = table(5)
    X = np.r_[X[:1], X[:-1]] * 2.0 ** np.array([0, 3, 0, 40, -9, 14, 0])
    for penalty in FACTORS, None:
        check(fitted(), X, y, 0.0, penalty, "y weights")


def test_dependent_free_columns_of_a_wide_fit_give_nan_and_no_wrong_number():
    X, y = table(5)
    X[:, 1] = 3 * X[:, 0]
    point = {"X": X, "y": y, "alpha": np.array(1.0), "penalty": FACTORS, "weights": None}
    assert np.isnan(by_torch(fitted()[0], point, {"y": y}, 1))


@KINDS
def test_moments_have_derivatives_in_alpha_and_the_penalty(kind):
    X, y = table(14)
    problem = X + 9, y, 0.5, PENALTIES[kind]
    check(fitted(through_moments), *problem, "penalty")
    check(fitted(through_moments, standardize=True), *problem, "alpha penalty", order=2)
    terms = roughness(5) if kind == "matrix" else PENALTIES[kind][:5]
    check(fitted(through_moments, degree=2), X[:, :2] + 2, y, 0.5, terms, "alpha penalty")


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("alpha", [0.0, 2.0])
def test_moments_have_a_derivative_in_a_plain_alpha(alpha, standardize):
    X, y = table(14)
    point = {"X": X, "y": y, "alpha": np.array(alpha), "penalty": None, "weights": None}
    (ours, truth), velocity = fitted(through_moments, standardize=standardize), {"alpha": 1.0}
    start, end = (truth(**moved(point, velocity, t, exact.rational)) for t in (0, STEP))
    assert by_torch(ours, point, velocity, 1) == pytest.approx(float((end - start) / STEP))


@pytest.mark.parametrize("rows", [10, 6], ids=["tall", "wide"])
@KINDS
def test_cross_validation_has_derivatives_in_the_penalty(rows, kind):
    problem = *table(rows), 0.5, PENALTIES[kind]
    check(scored(), *problem, "penalty X alpha weights")
    check(scored(cv=3), *problem, "penalty")


@pytest.mark.jitted_jax
@pytest.mark.parametrize(
    ("functions", "rows", "kind"),
    [
        pytest.param(fitted(), 5, "free", id="wide"),
        pytest.param(fitted(), 14, "matrix", id="matrix", marks=pytest.mark.slow),
        pytest.param(fitted(through_moments), 14, "matrix", id="moments", marks=pytest.mark.slow),
        pytest.param(scored(), 10, "free", id="leave-one-out", marks=pytest.mark.slow),
        pytest.param(scored(), 6, "free", id="wide-leave-one-out", marks=pytest.mark.slow),
    ],
)
def test_jax_has_them_too(functions, rows, kind):
    check(functions, *table(rows), 0.5, PENALTIES[kind], "alpha penalty", by=by_jax)
