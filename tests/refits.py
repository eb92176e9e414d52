"""Cross-validation by brute force, and small tables to try it on."""

import numpy as np
from numpy.testing import assert_allclose

import normeq_xp as nq

from . import exact
from .libraries import to_numpy

ALPHAS = np.array([1.0, 0.0, 1e-3, 1e4])
SHAPES = {"tall": (24, 4), "wide": (9, 14)}


def table(shape, *, spread=0, seed=0):
    """X with columns of sizes up to `10**±spread`, two targets, and weights that include 0."""
    rng = np.random.default_rng(seed)
    m, p = SHAPES.get(shape, shape)
    X = rng.normal(size=(m, p)) + 3
    y = X @ rng.normal(size=(p, 2)) + rng.normal(size=(m, 2))
    weights = rng.uniform(0.5, 3, m) * (np.arange(m) != 2)
    return X * 10 ** rng.permutation(np.linspace(-spread, spread, p)), y, weights


def one_by_one(m):
    return [(np.delete(np.arange(m), i), np.array([i])) for i in range(m)]


def by_label(labels):
    return [(np.flatnonzero(labels != i), np.flatnonzero(labels == i)) for i in np.unique(labels)]


def refit_errors(X, y, alphas, splits, weights=None, *, exactly=False, **model):
    """Each split's weighted sum of squared test residuals, `(splits, alphas, k)`, and weight."""
    y, w = y.reshape(len(y), -1), np.ones(len(y)) if weights is None else weights

    def residuals(train, test, alpha):
        if exactly:
            fit = exact.ridge(X[train], y[train], alpha, weights=w[train], **model)
            design = exact.expand(exact.rational(X[test]), model.get("degree", 1))
            return (exact.rational(y[test]) - design @ fit.coef - fit.intercept).astype(float)
        return y[test] - nq.ridge(X[train], y[train], alpha, weights=w[train], **model).predict(
            X[test]
        )

    squares = [[w[b] @ residuals(a, b, alpha) ** 2 for alpha in alphas] for a, b in splits]
    return np.array(squares), np.array([w[test].sum() for _, test in splits])


def assert_equals_refits(selection, *args, rtol=1e-8, **kwargs):
    squares, weight = refit_errors(*args, **kwargs)
    mse = to_numpy(selection.mse)
    assert_allclose(mse, (squares.sum(axis=0) / weight.sum()).reshape(mse.shape), rtol=rtol)
    if selection.fold_mse is not None:
        folds = to_numpy(selection.fold_mse)
        assert_allclose(folds, (squares / weight[:, None, None]).reshape(folds.shape), rtol=rtol)


def splits_of(cv, m):
    return one_by_one(m) if cv is None else by_label(np.sort(np.arange(m) % cv))
