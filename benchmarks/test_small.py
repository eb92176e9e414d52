"""What a fit costs however small it is: calls on small real tables, and JAX's first call."""

from functools import cache
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg

import normeq_xp as nq

from .harness import OURS
from .tables import Table, size
from .test_backends import LINEAX, lineax_qr
from .test_numpy import LSTSQ, SOLVERS

need = pytest.importorskip
MAPS = Path("/proc/self/maps")


@cache
def real_table(name):
    if name == "Boston":
        boston = nq.load_boston()
        return boston.X, boston.y
    if name == "diabetes":
        return need("sklearn.datasets").load_diabetes(return_X_y=True, scaled=False)
    wine = need("sklearn.datasets").load_wine().data  # the alcohol, from the other measurements
    return wine[:, 1:].copy(), wine[:, 0].copy()


def solved(X, y, alpha=0.0):
    rows = np.vstack([X - X.mean(axis=0), np.sqrt(alpha) * np.eye(X.shape[1])])
    target = np.r_[y - y.mean(), np.zeros(X.shape[1])]
    return Table(X, y, scipy.linalg.lstsq(rows, target, lapack_driver="gelsy")[0])


def run(race, task, table, name, call):
    def check(coef):
        table.check(coef, 1e-11)

    race(f"small: {task}, {size(*table.X.shape)}", name, call, check=check, rounds=2000, pause=0)


each_table = pytest.mark.parametrize("data", ["Boston", "diabetes", "wine"])


@pytest.mark.parametrize("name", [OURS, "scikit-learn", LSTSQ, "textbook"])
@each_table
def test_ols(race, data, name):
    table = solved(*real_table(data))
    model = need("sklearn.linear_model").LinearRegression()
    calls = SOLVERS | {"scikit-learn": lambda table: model.fit(table.X, table.y).coef_}
    run(race, f"ols, {data}", table, name, lambda: calls[name](table))


@pytest.mark.parametrize("name", [OURS, "scikit-learn"])
@each_table
def test_ridge(race, data, name):
    X, y = real_table(data)
    model = need("sklearn.linear_model").Ridge(1.0)
    calls = {OURS: lambda: nq.ridge(X, y, 1.0).coef, "scikit-learn": lambda: model.fit(X, y).coef_}
    run(race, f"ridge, {data}", solved(X, y, 1.0), name, calls[name])


def mapped():
    return len(MAPS.read_text().splitlines()) if MAPS.exists() else 0


@pytest.mark.parametrize("name", [OURS, LINEAX])
@pytest.mark.parametrize("how", ["jit", "eager"])
def test_first_call(race, how, name):
    """Each call has one row fewer, and so a new shape. The untimed one starts the compiler."""
    jax, (X, y), kept = need("jax"), real_table("Boston"), []
    solve = lineax_qr if name == LINEAX else lambda X, y: nq.ols(X, y).coef
    solve, lengths = (
        jax.jit(solve) if how == "jit" else solve,
        count(500 if how == "jit" else 490, -1),
    )

    def call():
        rows, before = next(lengths), mapped()
        coef = solve(jax.device_put(X[:rows]), jax.device_put(y[:rows])).block_until_ready()
        kept.append((rows, mapped() - before))
        return coef

    def check(coef):
        rows, maps = kept[-1]
        solved(X[:rows], y[:rows]).check(coef, 1e-11)
        return {"note": f"{maps} memory maps" if maps else ""}

    race(f"new shape: Boston, {how}", name, call, check=check)
