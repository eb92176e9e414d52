"""Default `ols` and `ridge` on NumPy arrays, against what people use in their place."""

from dataclasses import replace
from functools import partial
from importlib import import_module
from math import inf

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, Ridge
from threadpoolctl import threadpool_limits

import normeq_xp as nq

from . import tables
from .harness import OURS, installed
from .tables import size

large = pytest.mark.large
each_size = pytest.mark.parametrize(
    "shape", [(1_000_000, 20), (200_000, 100), (20_000, 1000)], ids=lambda shape: size(*shape)
)


def with_ones(table):
    """What a solver without an intercept or weights must be given. Building it is timed."""
    A, y = np.concat([np.ones_like(table.X[..., :1]), table.X], axis=-1), table.y
    if table.weights is None:
        return A, y
    roots = np.sqrt(table.weights)
    A *= roots[:, None]
    return A, y * roots


def textbook(table):
    A, y = with_ones(table)
    return np.linalg.solve(A.T @ A, A.T @ y)[1:]


def scikit_learn(table):
    return LinearRegression().fit(table.X, table.y).coef_


def glum(table):
    return import_module("glum").GeneralizedLinearRegressor(alpha=0).fit(table.X, table.y).coef_


def statsmodels(table):
    A, y = with_ones(table)
    return import_module("statsmodels.regression.linear_model").OLS(y, A).fit().params[1:]


def torch_lstsq(table):
    torch = import_module("torch")
    A, y = map(torch.from_numpy, with_ones(table))
    return torch.linalg.lstsq(A, y[:, None]).solution[1:, 0]


GRAM, LSTSQ = "`X.T @ X` alone", "NumPy `lstsq`"
SOLVERS = {
    OURS: lambda table: nq.ols(table.X, table.y, weights=table.weights).coef,
    "textbook": textbook,
    GRAM: lambda table: table.X.T @ table.X,
    LSTSQ: lambda table: np.linalg.lstsq(*with_ones(table))[0][1:],
    "SciPy gelsy": lambda t: scipy.linalg.lstsq(*with_ones(t), lapack_driver="gelsy")[0][1:],
    "scikit-learn": scikit_learn,
    "glum": glum,
    "statsmodels": statsmodels,
    "PyTorch `lstsq`": torch_lstsq,
}
CHIEF = list(SOLVERS)[:4]
NEEDS = {"glum": "glum", "statsmodels": "statsmodels.api", "PyTorch `lstsq`": "torch"}


def run(race, group, names, table, cond=1.0, **options):
    """Ours is held to its promise. Where a peer can be held to none, the digits are noted."""
    promised = max(1e-12, (np.finfo(float).eps * cond) ** 2)

    def check(name, result):
        if name == GRAM:
            return assert_allclose(result[0, 0], np.vdot(table.X[:, 0], table.X[:, 0]))
        if table.X.dtype == np.float32:
            return table.check(result, 1e-5 if name == OURS else 1e-3)
        digits = table.check(result, promised if name == OURS else 1e-6 if cond <= 1e4 else inf)
        return digits if cond > 1 else None

    calls = {name: partial(SOLVERS[name], table) for name in names}
    race(group, installed(calls, NEEDS), check, **options)


@each_size
def test_tall(race, pytestconfig, shape):
    names = SOLVERS if pytestconfig.getoption("--large") else CHIEF
    run(race, f"ols: {size(*shape)}", names, tables.tall(*shape), effort=1.5)


@large
@each_size
def test_ridge(race, shape):
    table, alpha = tables.tall(*shape), 10.0
    centred = table.X - table.X.mean(axis=0)
    coef = np.linalg.solve(
        centred.T @ centred + alpha * np.eye(len(table.coef)), centred.T @ table.y
    )
    calls = {
        OURS: lambda: nq.ridge(table.X, table.y, alpha).coef,
        "scikit-learn": lambda: Ridge(alpha).fit(table.X, table.y).coef_,
    }

    def check(name, found):
        replace(table, coef=coef).check(found, 1e-12)

    race(f"ridge: {size(*shape)}", calls, check)


#: The table that the benchmarks below vary.
USUAL = (200_000, 100)

VARIATIONS = {
    "one thread": lambda t: t,
    "no rest between calls": lambda t: t,
    "float32": lambda t: replace(t, X=t.X.astype(np.float32), y=t.y.astype(np.float32)),
    "Fortran order": lambda t: replace(t, X=np.asfortranarray(t.X)),
    "weights": lambda t: replace(t, weights=np.tile(np.linspace(0.5, 2, len(t.y) // 2), 2)),
    "columns of mean 100": lambda t: replace(t, X=t.X + 100),
    "100 targets": lambda t: tables.tall(*t.X.shape, targets=(100,)),
}


@large
@pytest.mark.parametrize("variation", VARIATIONS)
def test_variations(race, variation):
    table = VARIATIONS[variation](tables.tall(*USUAL))
    calls = 2 if variation == "no rest between calls" else 1
    with threadpool_limits(1 if variation == "one thread" else None):
        run(race, f"variation: {variation}", [OURS, "textbook"], table, fewest_calls=calls)


@pytest.mark.parametrize(
    "exponent", [pytest.param(e, marks=() if e == 8 else large) for e in (2, 4, 6, 8, 12)]
)
def test_conditioning(race, exponent):
    cond = 10.0**exponent
    run(race, f"conditioning: `cond` 1e{exponent}", [OURS, LSTSQ], tables.tall(*USUAL, cond), cond)


def test_dependent_column(race):
    table = tables.tall(*USUAL).with_first_column_repeated()
    run(race, "conditioning: one dependent column", [OURS, LSTSQ], table)
