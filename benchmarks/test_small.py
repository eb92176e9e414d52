"""What a fit costs however small it is: calls on small real tables, and JAX's first call."""

from functools import cache, partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
from sklearn import datasets, linear_model

import normeq_xp as nq

from .harness import OURS, installed
from .tables import Table, size
from .test_backends import LINEAX, NEEDS, lineax_qr
from .test_numpy import LSTSQ, SOLVERS

MAPS = Path("/proc/self/maps")


@cache
def real_table(name):
    if name == "Boston":
        boston = nq.load_boston()
        return boston.X, boston.y
    if name == "diabetes":
        return datasets.load_diabetes(return_X_y=True, scaled=False)
    wine = datasets.load_wine().data  # the alcohol, from the other measurements
    return wine[:, 1:].copy(), wine[:, 0].copy()


def solved(X, y, alpha=0.0):
    rows = np.vstack([X - X.mean(axis=0), np.sqrt(alpha) * np.eye(X.shape[1])])
    target = np.r_[y - y.mean(), np.zeros(X.shape[1])]
    return Table(X, y, scipy.linalg.lstsq(rows, target, lapack_driver="gelsy")[0])


def run(race, task, table, calls):
    def check(name, coef):
        table.check(coef, 1e-11)

    race(f"small: {task}, {size(*table.X.shape)}", calls, check)


each_table = pytest.mark.parametrize("data", ["Boston", "diabetes", "wine"])


@each_table
def test_ols(race, data):
    table = solved(*real_table(data))
    names = OURS, "scikit-learn", LSTSQ, "textbook"
    run(race, f"`ols`, {data}", table, {name: partial(SOLVERS[name], table) for name in names})


@each_table
def test_ridge(race, data):
    X, y = real_table(data)
    model = linear_model.Ridge(1.0)
    calls = {OURS: lambda: nq.ridge(X, y, 1.0).coef, "scikit-learn": lambda: model.fit(X, y).coef_}
    run(race, f"`ridge`, {data}", solved(X, y, 1.0), calls)


def mapped():
    return len(MAPS.read_text().splitlines()) if MAPS.exists() else 0


@pytest.mark.parametrize(("how", "most_rows"), [("jit", 500), ("eager", 450)])
def test_first_call(race, how, most_rows):
    """Each call has one row fewer, and so a new shape. The untimed one starts the compiler."""
    jax, (X, y) = pytest.importorskip("jax"), real_table("Boston")

    def call(solve, lengths):
        rows, before = next(lengths), mapped()
        coef = solve(jax.device_put(X[:rows]), jax.device_put(y[:rows])).block_until_ready()
        return coef, rows, mapped() - before

    def check(name, answer):
        coef, rows, maps = answer
        solved(X[:rows], y[:rows]).check(coef, 1e-11)
        return {"note": f"{maps} memory maps" if maps else ""}

    solvers = installed({OURS: lambda X, y: nq.ols(X, y).coef, LINEAX: lineax_qr}, NEEDS)
    calls = {
        name: partial(call, jax.jit(solve) if how == "jit" else solve, count(most_rows, -1))
        for name, solve in solvers.items()
    }
    race(f"new shape: Boston, {how}", calls, check, compiles=calls, effort=2)
