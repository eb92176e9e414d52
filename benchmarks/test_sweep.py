"""Every public function and class at every shape, with default arguments, beside its peers.

The summary ends with the worst ratios. `--seed N` draws other sizes, so that nothing can be tuned
to one. Every peer's answer must agree with ours.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache, partial
from math import prod
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import statsmodels.api as sm
from scipy.sparse.linalg import lsqr
from sklearn import linear_model, metrics, preprocessing
from statsmodels.regression.rolling import RollingOLS
from threadpoolctl import threadpool_limits

import normeq_xp as nq
import normeq_xp.sklearn as estimators

from .harness import OURS
from .tables import size

#: `(..., rows, columns)` and the number of targets, if y has an axis for them.
SHAPES = {
    "small": ((400, 11), ()),
    "medium": ((8_000, 40), ()),
    "tall": ((300_000, 40), ()),
    "square": ((2_000, 2_000), ()),
    "squat": ((3_500, 2_300), ()),
    "wide": ((1_000, 5_000), ()),
    "flat": ((200, 4_000), ()),
    "long": ((500, 20_000), ()),
    "batch": ((10_000, 50, 8), ()),
    "targets": ((3_000, 800), (2_000,)),
    "some targets": ((3_000, 300), (200,)),
}

#: A seed moves each size by up to this share.
SPREAD = 0.1


@lru_cache(maxsize=1)
def table(shape, seed):
    """Independent columns, of which ten at most matter."""
    rng = np.random.default_rng(seed)
    factors = defaultdict(lambda: 1 + SPREAD * rng.uniform(-1, 1) * bool(seed))  # squares stay so
    lengths, targets = (tuple(round(n * factors[n]) for n in part) for part in SHAPES[shape])
    X, coef = rng.normal(size=lengths), rng.normal(size=(lengths[-1], *targets))
    coef[10:] = 0
    y = X @ coef + 3
    y += rng.normal(size=y.shape)
    name = size(*lengths) + "".join(f", {k:,} targets" for k in targets)
    groups = rng.permutation(len(X)) % max(len(X) // 100, 1)
    alphas = np.geomspace(0.1, 100, prod(targets))
    return SimpleNamespace(X=X, y=y, name=name, groups=groups, alphas=alphas, models={})


def ones(X):
    return np.concat([X, np.ones_like(X[..., :1])], axis=-1)


def our_ols(t):
    return nq.ols(t.X, t.y).coef


def textbook(t):
    A = ones(t.X)
    return np.linalg.solve(A.mT @ A, A.mT @ t.y[..., None])[..., :-1, 0]


def batched_lstsq(t):
    return scipy.linalg.lstsq(ones(t.X), t.y[..., None])[0][..., :-1, 0]


def centred_lstsq(t):
    return np.linalg.lstsq(t.X - t.X.mean(axis=0), t.y - t.y.mean())[0]


def fitted(module, name, *arguments, **options):
    return lambda t: getattr(module, name)(*arguments, **options).fit(t.X, t.y).coef_.T


def theirs(name, *arguments, **options):
    return {"scikit-learn": fitted(linear_model, name, *arguments, **options)}


def our_table(t):
    found = nq.summary(t.X, t.y)
    return np.r_[found.stderr[1:], found.pvalues[1:], found.leverage]


def statsmodels_table(t):
    found = sm.OLS(t.y, ones(t.X)).fit()
    return np.r_[found.bse[:-1], found.pvalues[:-1], found.get_influence().hat_matrix_diag]


def pandas_groups(t):
    parts = pd.DataFrame(np.column_stack([ones(t.X), t.y])).groupby(t.groups)
    parts = (part.to_numpy() for _, part in parts)
    return np.stack([np.linalg.lstsq(a[:, :-1], a[:, -1])[0][:-1] for a in parts])


def by_lsqr(t):
    return lsqr(t.X - t.X.mean(axis=0), t.y - t.y.mean(), atol=1e-10, btol=1e-10)[0]


def predicted(make):
    def predict(t):
        if make not in t.models:  # in the first call, which is not timed
            t.models[make] = make().fit(t.X, t.y)
        return t.models[make].predict(t.X)

    return predict


class Task(NamedTuple):
    shapes: str
    ours: Callable
    peers: dict
    within: float = 1e-7  #: of a peer's answer, in norm
    one_column: bool = False  #: it reads no more of the table


def estimator(name, shapes, *arguments, within=1e-7, **options):
    ours = fitted(estimators, name, *arguments, **options)
    return Task(shapes, ours, theirs(name, *arguments, **options), within)


def metric(ours, name):
    peer = {"scikit-learn": lambda t: getattr(metrics, name)(t.y, t.X[:, 0])}
    return Task("small, tall", lambda t: ours(t.y, t.X[:, 0]), peer, one_column=True)


#: Coordinate descent stops at two or three digits, and two grids of alphas choose differently.
DESCENT, OTHER_GRID = 1e-2, 0.1

ALPHAS, USUAL = [0.1, 1.0, 10.0], "small, medium, tall"
TASKS = {
    "ols": Task(USUAL, our_ols, {"NumPy `lstsq`": centred_lstsq} | theirs("LinearRegression")),
    "ols, nearly square": Task("squat", our_ols, theirs("LinearRegression")),
    "ols, wide": Task("flat, long", our_ols, {"NumPy `lstsq`": centred_lstsq}),
    "ols, a batch": Task("batch", our_ols, {"textbook": textbook, "SciPy `lstsq`": batched_lstsq}),
    "ridge": Task(
        f"{USUAL}, square, squat, wide, targets",
        lambda t: nq.ridge(t.X, t.y, 1.0).coef,
        theirs("Ridge"),
    ),
    "ridge, an alpha for each": Task(
        "some targets",
        lambda t: nq.ridge(t.X, t.y, t.alphas).coef,
        {"scikit-learn": lambda t: linear_model.Ridge(t.alphas).fit(t.X, t.y).coef_.T},
    ),
    "cubic": Task(
        "small, tall",
        lambda t: nq.ols(t.X[:, 0], t.y, degree=3).coef,
        {"NumPy": lambda t: np.polynomial.Polynomial.fit(t.X[:, 0], t.y, 3, (-1, 1)).coef[1:]},
        one_column=True,
    ),
    "lstsq": Task(
        f"{USUAL}, flat",
        lambda t: nq.lstsq(t.X, t.y)[0],
        {"NumPy": lambda t: np.linalg.lstsq(t.X, t.y)[0]},
    ),
    "ridge_cv": Task(
        f"{USUAL}, flat", lambda t: nq.ridge_cv(t.X, t.y, ALPHAS).fit.coef, theirs("RidgeCV")
    ),
    "lasso": Task(
        f"{USUAL}, flat", lambda t: nq.lasso(t.X, t.y, 0.2).coef, theirs("Lasso", 0.2), DESCENT
    ),
    "lasso_cv": Task(
        "small, medium", lambda t: nq.lasso_cv(t.X, t.y).fit.coef, theirs("LassoCV"), OTHER_GRID
    ),
    "conjugate_gradient": Task(
        USUAL, lambda t: nq.conjugate_gradient(t.X, t.y).coef, {"SciPy `lsqr`": by_lsqr}, 1e-5
    ),
    "gradient_descent": Task(
        "medium", lambda t: nq.gradient_descent(t.X, t.y).coef, {"SciPy `lsqr`": by_lsqr}, 1e-5
    ),
    "summary": Task(USUAL, our_table, {"statsmodels": statsmodels_table}),
    "grouped": Task(
        "small, tall", lambda t: nq.grouped(t.X, t.y, t.groups).fit.coef, {"pandas": pandas_groups}
    ),
    "rolling": Task(
        "small, medium",
        lambda t: nq.rolling(t.X, t.y, 120).coef,
        {
            "statsmodels": lambda t: (
                RollingOLS(t.y, ones(t.X), 120).fit(params_only=True).params[119:, :-1]
            )
        },
    ),
    "Moments": Task(
        "medium, tall", lambda t: nq.Moments.of(t.X, t.y).ols().coef, {"our `ols`": our_ols}
    ),
    "Scaler": Task(
        "small, tall",
        lambda t: nq.Scaler.of(t.X).transform(t.X),
        {"scikit-learn": lambda t: preprocessing.StandardScaler().fit_transform(t.X)},
    ),
    "polynomial_features": Task(
        "small, medium",
        lambda t: nq.polynomial_features(t.X, 2),
        {"scikit-learn": lambda t: preprocessing.PolynomialFeatures().fit_transform(t.X)[:, 1:]},
    ),
    "mse": metric(nq.mse, "mean_squared_error"),
    "rmse": metric(nq.rmse, "root_mean_squared_error"),
    "mae": metric(nq.mae, "mean_absolute_error"),
    "r2": metric(nq.r2, "r2_score"),
    "predict": Task(
        "small, tall", predicted(estimators.Ridge), {"scikit-learn": predicted(linear_model.Ridge)}
    ),
    "LinearRegression": estimator("LinearRegression", USUAL),
    "Ridge": estimator("Ridge", USUAL),
    "RidgeCV": estimator("RidgeCV", "small, medium"),
    "Lasso": estimator("Lasso", "small, medium", 0.2, within=DESCENT),
    "ElasticNet": estimator("ElasticNet", "small, medium", 0.2, within=DESCENT),
    "LassoCV": estimator("LassoCV", "small, medium", within=OTHER_GRID),
    "ElasticNetCV": estimator("ElasticNetCV", "small, medium", within=OTHER_GRID),
}

QUICK = {"small", "medium", "flat", "batch"}
CASES = [
    pytest.param(shape, task, marks=[pytest.mark.large] * (shape not in QUICK))
    for shape in SHAPES
    for task in TASKS
    if shape in TASKS[task].shapes.split(", ")
]


def enter(race, group, calls, within):
    answers = {}

    def check(name, answer):
        answers[name] = answer
        assert np.linalg.norm(answers[OURS] - answer) <= within * np.linalg.norm(answer)

    race(f"sweep: {group}", calls, check)


@pytest.mark.parametrize(("shape", "task"), CASES)
def test_sweep(race, pytestconfig, shape, task):
    t = table(shape, pytestconfig.getoption("--seed"))
    _, ours, peers, within, one_column = TASKS[task]
    calls = {name: partial(call, t) for name, call in ({OURS: ours} | peers).items()}
    enter(race, f"{task}, {f'{len(t.X):,} rows' if one_column else t.name}", calls, within)


@pytest.mark.parametrize("degree", [3, 4])
def test_expanded_boston(race, degree):
    boston = nq.load_boston()
    X = nq.polynomial_features(nq.Scaler.of(boston.X).transform(boston.X), degree)
    calls = {
        OURS: lambda: nq.ridge(X, boston.y, 1.0).coef,
        "scikit-learn": lambda: linear_model.Ridge().fit(X, boston.y).coef_,
    }
    with threadpool_limits(1):
        enter(race, f"ridge, one thread, Boston at degree {degree}", calls, 1e-6)
