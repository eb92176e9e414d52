"""Choosing alpha, against scikit-learn and himalaya on the same grid and the same folds."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

from .harness import OURS, installed

linear_model = pytest.importorskip("sklearn.linear_model")

ALPHAS = np.geomspace(1e-2, 1e6, 50)
FOLDS = 5

#: Of many targets, the choice of alpha is checked on this many.
CHECKED_TARGETS = 5


def problem(rows, columns, targets=None, shared=0.5):
    """Columns with `shared` of one factor in common. Twenty of them drive y."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns)) + shared * rng.normal(size=(rows, 1))
    if targets is None:
        return X, X[:, :20] @ rng.normal(size=20) + 3 * rng.normal(size=rows)
    noise = np.geomspace(1, 100, targets) * rng.normal(size=(rows, targets))
    return X, X[:, :20] @ rng.normal(size=(20, targets)) + noise


def our_ridge(X, y, cv):
    selection = nq.ridge_cv(X, y, ALPHAS, cv=cv, per_target=True)
    return selection.alpha, selection.fit.coef


def scikit_learn_ridge(X, y, cv):
    scoring = None if cv is None else "neg_mean_squared_error"
    peer = linear_model.RidgeCV(ALPHAS, cv=cv, scoring=scoring).fit(X, y)
    return peer.alpha_, peer.coef_


def himalaya_ridge(X, y, cv):
    # All 50 alphas at once, the default, take gigabytes.
    options = {"fit_intercept": True, "solver_params": {"n_alphas_batch": 5}}
    peer = pytest.importorskip("himalaya.ridge").RidgeCV(ALPHAS, cv=cv, **options).fit(X, y)
    return peer.best_alphas_, peer.coef_


RIDGES = {
    OURS: our_ridge,
    "scikit-learn RidgeCV": scikit_learn_ridge,
    "himalaya RidgeCV": himalaya_ridge,
}


def textbook_errors(X, y, cv):
    """Some targets, and their squared errors at each alpha, by an eigendecomposition per fold."""
    y = y.reshape(len(X), -1)
    targets = np.unique(np.linspace(0, y.shape[1] - 1, CHECKED_TARGETS, dtype=int))
    y, errors = y[:, targets], 0
    for test in np.array_split(np.arange(len(X)), cv or 1):
        train = test if cv is None else np.delete(np.arange(len(X)), test)
        Z, t = X - X[train].mean(axis=0), y - y[train].mean(axis=0)
        values, axes = np.linalg.eigh(Z[train].T @ Z[train])
        rotated, filters = Z[test] @ axes, 1 / (values + ALPHAS[:, None])
        residuals = t[test] - rotated @ (filters[..., None] * (axes.T @ (Z[train].T @ t[train])))
        if cv is None:
            residuals /= (1 - 1 / len(X) - filters @ rotated.T**2)[..., None]
        errors += (residuals**2).sum(axis=1)
    return targets, errors


@pytest.mark.parametrize(
    ("shape", "cv"),
    [
        pytest.param((50_000, 200), None, marks=pytest.mark.large),
        ((500, 5_000), None),
        ((2_000, 100), FOLDS),
        ((1_000, 100, 200), FOLDS),
    ],
    ids=str,
)
def test_ridge(race, shape, cv):
    """With many targets, each gets its own alpha."""
    X, y = problem(*shape)
    targets, errors = textbook_errors(X, y, cv)

    def check(name, answer):
        alpha, coef = np.reshape(answer[0], -1), answer[1].reshape(X.shape[1], -1)
        assert_allclose(alpha[targets], ALPHAS[errors.argmin(axis=0)])
        Z = X - X.mean(axis=0)
        pull = Z.T @ y.reshape(len(X), -1)
        assert_allclose(Z.T @ (Z @ coef) + alpha * coef, pull, atol=1e-9 * abs(pull).max())

    task, peer = "leave-one-out" if cv is None else f"{cv} folds", "scikit-learn RidgeCV"
    if y.ndim > 1:
        task, peer = f"{task}, {y.shape[1]:,} targets", "himalaya RidgeCV"
    calls = {name: partial(RIDGES[name], X, y, cv) for name in (OURS, peer)}
    calls = installed(calls, {"himalaya RidgeCV": "himalaya.ridge"})
    race(f"ridge_cv, {task}, {shape[0]:,} × {shape[1]:,}", calls, check)


def test_penalty_factors(race):
    """Leave-one-out with a factor for each column is the same as with the columns rescaled."""
    X, y = problem(20_000, 100)
    factors = np.geomspace(0.1, 10, X.shape[1])
    rescaled = X / np.sqrt(factors)
    expected = textbook_errors(rescaled, y, None)[1][:, 0] / len(y)
    calls = {
        "with `penalty`": lambda: nq.ridge_cv(X, y, ALPHAS, penalty=factors).mse,
        "without, on rescaled columns": lambda: nq.ridge_cv(rescaled, y, ALPHAS).mse,
    }
    group = "penalty factors, leave-one-out, 20,000 × 100"
    race(group, calls, lambda name, mse: assert_allclose(mse, expected, rtol=1e-9))


def our_lasso(X, y, alphas):
    selection = nq.lasso_cv(X, y, alphas, cv=FOLDS)
    return selection.alpha, selection.fit.coef, selection.mse


def scikit_learn_lasso(X, y, alphas):
    peer = linear_model.LassoCV(alphas=alphas, cv=FOLDS).fit(X, y)
    return peer.alpha_, peer.coef_, peer.mse_path_.mean(axis=1)


#: Each with the breach of the optimality conditions that it is allowed, on default settings.
LASSOS = {OURS: (our_lasso, 1e-9), "scikit-learn LassoCV": (scikit_learn_lasso, 1e-2)}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("shape", "shared"),
    [
        ((50_000, 200), 0.5),
        ((100, 2_000), 0),
        pytest.param((100, 2_000), 3, marks=pytest.mark.large),
    ],
    ids=str,
)
def test_lasso(race, shape, shared):
    X, y = problem(*shape, shared=shared)
    Z, t = X - X.mean(axis=0), y - y.mean()
    span = 1e-3 if shape[0] > shape[1] else 1e-2
    alphas = abs(Z.T @ t).max() / len(X) * np.geomspace(1, span, len(ALPHAS))
    scores = {}

    def check(name, answer):
        alpha, coef, mse = answer
        mse = scores.setdefault(OURS, mse)  # by ours, every choice must be near the best
        assert mse[alphas == alpha].item() < 1.02 * mse.min()
        pull = Z.T @ (t - Z @ coef) / len(X)
        excess = abs(pull - alpha * np.sign(coef)) - alpha * (coef == 0)
        breach = (excess / X.std(axis=0)).max() / y.std()
        assert breach < LASSOS[name][1]
        return {"note": f"optimality {breach:.0e}"}

    correlation = shared**2 / (1 + shared**2)
    group = f"lasso_cv, {shape[0]:,} × {shape[1]:,}, correlation {correlation:g}"
    race(group, {name: partial(solve, X, y, alphas) for name, (solve, _) in LASSOS.items()}, check)
