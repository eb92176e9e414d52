"""Default `ols` and `ridge` on NumPy arrays, against what people use in their place."""

from dataclasses import replace
from math import inf

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

import normeq_xp as nq

from . import tables
from .harness import OURS
from .tables import size

need = pytest.importorskip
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
    return need("sklearn.linear_model").LinearRegression().fit(table.X, table.y).coef_


def glum(table):
    return need("glum").GeneralizedLinearRegressor(alpha=0).fit(table.X, table.y).coef_


def statsmodels(table):
    A, y = with_ones(table)
    return need("statsmodels.regression.linear_model").OLS(y, A).fit().params[1:]


def torch_lstsq(table):
    torch = need("torch")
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
CHIEF, OTHERS = list(SOLVERS)[:4], list(SOLVERS)[4:]


def run(race, group, name, table, cond=1.0, **options):
    """Ours is held to its promise. A peer's digits are noted, where it cannot be held to any."""
    promised, peer_error = (
        max(1e-12, (np.finfo(float).eps * cond) ** 2),
        1e-6 if cond <= 1e4 else inf,
    )

    def check(result):
        if name == GRAM:
            return assert_allclose(result[0, 0], np.vdot(table.X[:, 0], table.X[:, 0]), rtol=1e-4)
        if table.X.dtype == np.float32:
            return table.check(result, 1e-5 if name == OURS else 1e-3)
        return table.check(result, promised if name == OURS else peer_error)

    options.setdefault("rounds", 11 if name in CHIEF[:2] else 3)
    race(group, name, lambda: SOLVERS[name](table), check=check, cond=cond, **options)


@pytest.mark.parametrize("name", CHIEF)
@each_size
def test_tall(race, shape, name):
    run(race, f"ols: {size(*shape)}", name, tables.tall(*shape))


@large
@pytest.mark.parametrize("name", [OURS, *OTHERS])
@each_size
def test_other_libraries(race, shape, name):
    run(race, f"other libraries: {size(*shape)}", name, tables.tall(*shape), rounds=3)


@large
@pytest.mark.parametrize("name", CHIEF)
@each_size
def test_one_thread(race, shape, name):
    with threadpool_limits(1):
        run(race, f"one thread: {size(*shape)}", name, tables.tall(*shape), pause=0)


@large
@pytest.mark.parametrize("name", CHIEF)
@each_size
def test_back_to_back(race, shape, name):
    run(race, f"back to back: {size(*shape)}", name, tables.tall(*shape), pause=0)


VARIATIONS = {
    "float32": lambda t: replace(t, X=t.X.astype(np.float32), y=t.y.astype(np.float32)),
    "Fortran order": lambda t: replace(t, X=np.asfortranarray(t.X)),
    "weights": lambda t: replace(t, weights=np.tile(np.linspace(0.5, 2, len(t.y) // 2), 2)),
    "100 targets": lambda t: tables.tall(*t.X.shape, targets=(100,)),
    "columns of mean 100": lambda t: replace(t, X=t.X + 100),
}


@large
@pytest.mark.parametrize("name", [OURS, "textbook", LSTSQ])
@pytest.mark.parametrize("variation", VARIATIONS)
def test_variations(race, variation, name):
    table = VARIATIONS[variation](tables.tall(200_000, 100))
    run(race, f"variation: {variation}", name, table)


@pytest.mark.parametrize("name", [OURS, LSTSQ])
@pytest.mark.parametrize(
    "exponent",
    [pytest.param(e, marks=() if e == 8 else large) for e in (0, 2, 3, 4, 6, 8, 10, 12)],
)
def test_conditioning(race, exponent, name):
    table = tables.tall(200_000, 100, 10.0**exponent)
    run(race, f"conditioning: 1e{exponent}", name, table, 10.0**exponent, rounds=3)


@pytest.mark.parametrize("name", [OURS, LSTSQ])
def test_dependent_column(race, name):
    table = tables.tall(200_000, 100).with_first_column_repeated()
    run(race, "conditioning: one dependent column", name, table, rounds=3)


@large
@pytest.mark.parametrize("name", [OURS, "scikit-learn"])
@each_size
def test_ridge(race, shape, name):
    table, alpha = tables.tall(*shape), 10.0
    centred = table.X - table.X.mean(axis=0)
    coef = np.linalg.solve(centred.T @ centred + alpha * np.eye(shape[1]), centred.T @ table.y)
    Ridge = need("sklearn.linear_model").Ridge
    calls = {
        OURS: lambda: nq.ridge(table.X, table.y, alpha).coef,
        "scikit-learn": lambda: Ridge(alpha).fit(table.X, table.y).coef_,
    }
    expected = replace(table, coef=coef)
    race(f"ridge: {size(*shape)}", name, calls[name], check=lambda c: expected.check(c, 1e-12))


@large
@pytest.mark.parametrize("name", [OURS, LSTSQ])
def test_wide(race, name):
    table = tables.wide(500, 20_000)
    calls = {
        OURS: lambda: nq.ols(table.X, table.y).coef,
        LSTSQ: lambda: np.linalg.lstsq(table.X - table.X.mean(0), table.y - table.y.mean())[0],
    }
    race("shape: 500 × 20,000", name, calls[name], check=lambda coef: table.check(coef, 1e-12))


@large
@pytest.mark.parametrize("name", [OURS, "SciPy `lstsq`"])
def test_batch(race, name):
    table = tables.tall(50, 8, batch=(10_000,))
    calls = {
        OURS: lambda: nq.ols(table.X, table.y).coef,
        "SciPy `lstsq`": lambda: scipy.linalg.lstsq(with_ones(table)[0], table.y[..., None])[0][
            :, 1:, 0
        ],
    }
    race(
        "shape: 10,000 problems of 50 × 8", name, calls[name], check=lambda c: table.check(c, 1e-12)
    )
