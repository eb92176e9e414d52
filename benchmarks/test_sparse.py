"""Sparse tables against scikit-learn with its defaults. The note gives the correct digits."""

from functools import partial

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

import normeq_xp as nq

linear_model = pytest.importorskip("sklearn.linear_model")

FEW_LEVELS, MANY_LEVELS = (500, 300, 150, 40, 10), (50_000, 20_000, 9_000, 990, 10)


def one_hot(rng, rows, levels, skew):
    """A level's share falls as its rank to the power `skew`: 1 is Zipf's law, and 0 is even."""
    starts = np.cumsum([0, *levels])
    codes = [start + ranks(rng, n, rows, skew) for start, n in zip(starts, levels, strict=False)]
    return counts(np.column_stack(codes), starts[-1])


def ranks(rng, count, shape, skew=1):
    shares = np.arange(1.0, count + 1) ** -skew
    return rng.choice(count, shape, p=shares / shares.sum())


def counts(codes, columns):
    starts = np.arange(0, codes.size + 1, codes.shape[1], dtype=np.int32)
    parts = np.ones(codes.size), codes.ravel().astype(np.int32), starts
    table = sparse.csr_array(parts, (len(codes), columns))
    table.sum_duplicates()
    return table


TABLES = {
    "one-hot, 300,000 × 1,000": lambda rng: one_hot(rng, 300_000, FEW_LEVELS, 1),
    "one-hot with even levels, 300,000 × 1,000": lambda rng: one_hot(rng, 300_000, FEW_LEVELS, 0),
    "one-hot, 200,000 × 80,000": lambda rng: one_hot(rng, 200_000, MANY_LEVELS, 1),
    "one-hot with even levels, 200,000 × 80,000": lambda rng: one_hot(rng, 200_000, MANY_LEVELS, 0),
    "word counts, 50,000 × 30,000": lambda rng: counts(ranks(rng, 30_000, (50_000, 40)), 30_000),
}

#: The lasso's alpha, which leaves some hundreds of the levels, and some thousands of the words.
LASSO_ALPHA = 1e-3

#: A lasso may keep every level of a factor, and conjugate gradients diverge on that singular
#: matrix. The residuals are not shifted, so the corrections take this out of the answer again.
LEAST_SHIFT = 1e-4


def problem(table):
    rng = np.random.default_rng(0)
    X = TABLES[table](rng)
    return X, X @ rng.normal(size=X.shape[1]) + rng.normal(size=X.shape[0])


def solved(X, y, alpha, pull=0.0):
    """`(ZᵀZ + alpha)⁻¹ (Zᵀy - pull)`, by SciPy's conjugate gradients and long residuals."""
    X, y = X.astype(np.longdouble), y.astype(np.longdouble)
    rough, coef = X.astype(float), np.zeros(X.shape[1], np.longdouble)

    def times(v):
        fitted = rough @ v
        return rough.T @ (fitted - fitted.mean()) + max(alpha, LEAST_SHIFT) * v

    matrix = LinearOperator((len(coef),) * 2, times, dtype=float)
    scales = sparse.diags_array(1 / ((rough * rough).sum(axis=0) + alpha))
    for _ in range(3):
        residual = y - X @ coef
        gradient = X.T @ (residual - residual.mean()) - alpha * coef - pull
        coef += cg(matrix, gradient.astype(float), rtol=1e-8, M=scales)[0]
    return coef.astype(float)


def lasso_answer(X, y):
    """Solved again from our signs, once the optimality conditions have confirmed those."""
    coef, threshold = nq.lasso(X, y, LASSO_ALPHA).coef.copy(), LASSO_ALPHA * len(y)
    residual, kept, signs = y - X @ coef, coef != 0, np.sign(coef)
    pulls = X.T @ (residual - residual.mean()) / threshold
    assert abs(pulls).max() < 1 + 1e-8
    assert abs(pulls - signs)[kept].max() < 1e-8
    coef[kept] = solved(X[:, kept], y, 0.0, threshold * signs[kept])
    return coef


def digits(found, expected, name):
    miss = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    assert miss < (1e-10 if name == "normeq_xp" else 0.5)
    return {"note": f"{-np.log10(max(miss, 1e-16)):.1f} digits"}


RIDGES = {
    "normeq_xp": lambda X, y: nq.ridge(X, y, 1.0).coef,
    "scikit-learn": lambda X, y: linear_model.Ridge(1.0).fit(X, y).coef_,
    "scikit-learn, tol 1e-12": lambda X, y: linear_model.Ridge(1.0, tol=1e-12).fit(X, y).coef_,
}

LASSOS = {
    "normeq_xp": lambda X, y: nq.lasso(X, y, LASSO_ALPHA).coef,
    "scikit-learn": lambda X, y: linear_model.Lasso(LASSO_ALPHA).fit(X, y).coef_,
}


def case(table):
    return pytest.param(table, marks=[pytest.mark.large] * (table != "one-hot, 300,000 × 1,000"))


@pytest.mark.parametrize("table", [case(t) for t in TABLES])
def test_ridge(race, table):
    X, y = problem(table)
    expected = solved(X, y, 1.0)
    calls = {name: partial(solve, X, y) for name, solve in RIDGES.items()}
    race(f"sparse ridge, {table}", calls, lambda name, coef: digits(coef, expected, name))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("table", [case(t) for t in TABLES if "even" not in t])
def test_lasso(race, table):
    X, y = problem(table)
    expected = X @ lasso_answer(X, y)

    def check(name, coef):  # where columns depend on each other, only the fitted values are unique
        found = X @ coef
        return digits(found - found.mean(), expected - expected.mean(), name)

    calls = {name: partial(solve, X, y) for name, solve in LASSOS.items()}
    race(f"sparse lasso, {table}", calls, check)
