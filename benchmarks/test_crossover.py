"""The normal equations against gradient descent and conjugate gradients, as the columns grow.

An iterative solver is told the fewest steps that reach each error, so it pays for no stopping rule.
"""

import time
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq
from normeq_xp._backends import backend_of
from tests.libraries import load, to_numpy

from . import crossover
from .crossover import ERRORS, PENALTIES, SOLVERS, Case
from .harness import PAUSE, finished

#: Rounding delays conjugate gradients differently in each library, and steps are counted in NumPy.
ERROR_MARGIN = 2

#: Timed in place of a run that does not converge.
SAMPLE_STEPS = 30

CASES = [
    pytest.param(
        Case(table, degree), id=f"{table}-{degree}", marks=[pytest.mark.large] * (degree > 4)
    )
    for table in PENALTIES
    for degree in range(1, 6)
]
each_case = pytest.mark.parametrize("case", CASES, indirect=True)


@pytest.fixture
def case(request, pytestconfig):
    if pytestconfig.getoption("--small") and request.param.degree > 2:
        pytest.skip("too large for a rehearsal")
    return request.param


def enter(race, library, case, name, call, *, passes, **options):
    """Race `call`, which costs about as much as reading the table `passes` times."""
    m, p = crossover.data(case)[0].shape
    rounds = int(np.clip(2e8 / (passes * (m * p + 1e5)), 1, 3 if options.get("pause") else 7))
    group = f"crossover: {case.table} at degree {case.degree}, {m:,} × {p:,}, {library.name}"
    facts = {**case._asdict(), "rows": m, "columns": p, "backend": library.name}
    race(group, name, call, rounds=rounds, **{"pause": 0} | facts | options)


@each_case
def test_normal_equations(race, library, case):
    """The time does not depend on the penalty, so only the hardest is run."""
    X, y = map(library.asarray, crossover.data(case))
    penalty = min(PENALTIES[case.table])

    def check(fit):
        assert crossover.error_of(case, to_numpy(fit.coef), penalty) < min(ERRORS)

    def call():
        return nq.ridge(X, y, penalty * len(y), method="cholesky")

    # Small fits use no threads, and a pause would only cool their caches.
    options = {"pause": PAUSE if case.degree > 2 else 0, "passes": min(X.shape) / 10}
    enter(race, library, case, "normeq_xp cholesky", call, check=check, part="direct", **options)


def _gram(a):
    return backend_of(a).gram(a)


def _cholesky(a):
    return backend_of(a).cholesky(a)


@pytest.mark.parametrize("part", ["Gram product", "factorisation"])
@each_case
def test_part_of_the_normal_equations(race, library, case, part):
    """On the smaller side of the table, as the solver does."""
    X = crossover.data(case)[0]
    X = X if X.shape[0] > X.shape[1] else X.T
    probe = np.cos(np.arange(X.shape[1]))
    expected = X.T @ (X @ probe)
    operand = library.asarray(X[None])
    ops, kernel = backend_of(operand), _gram
    if part == "factorisation":
        matrix = crossover.gram(case) + len(X) * np.eye(len(probe))
        operand, kernel, expected = library.asarray(matrix[None]), _cholesky, matrix @ probe

    if case.table == "generated" and case.degree > 2:
        time.sleep(PAUSE)  # the exponents rest on these, so let NumPy's threads come to rest

    def check(result):
        result = to_numpy(result)[0]
        product = result @ probe if kernel is _gram else result.T @ (result @ probe)
        assert_allclose(product, expected, atol=1e-10 * abs(expected).max())

    options = {
        "check": check,
        "part": part,
        "passes": len(probe) / (10 if kernel is _gram else 100),
    }
    enter(race, library, case, f"{part} alone", lambda: ops.call(kernel, operand), **options)


@cache
def start_up(backend, case, solver):
    """The seconds of a first fit of one step, which compiles, and of the best later one."""
    X, y = map(load(backend).asarray, crossover.data(case))
    seconds = []
    for _ in range(2 if case.degree > 3 else 4):
        start = time.perf_counter()
        finished(getattr(nq, solver)(X, y, alpha=1.0, max_iter=1, tol=0))
        seconds.append(time.perf_counter() - start)
    return {"first_step_cold": seconds[0], "first_step": min(seconds[1:])}


@pytest.mark.parametrize("error", ERRORS)
@pytest.mark.parametrize("strength", range(3))
@pytest.mark.parametrize("solver", SOLVERS)
@each_case
def test_iteration(race, library, case, solver, strength, error):
    penalty = PENALTIES[case.table][strength]
    needed = crossover.steps_needed(case, solver, penalty).get(error)
    assert needed or strength > 0, "every solver must converge under the strongest penalty"
    steps, limit = needed or SAMPLE_STEPS, crossover.most_steps(case)
    X, y = map(library.asarray, crossover.data(case))

    def check(fit):
        reached = crossover.error_of(case, to_numpy(fit.coef), penalty)
        assert int(fit.n_iter) == steps
        assert reached <= (ERROR_MARGIN * error if needed else 1)
        return {"reached": reached}

    enter(
        race,
        library,
        case,
        f"{solver}, alpha/m {penalty:g}, to {error:.0e}",
        lambda: getattr(nq, solver)(X, y, alpha=penalty * len(y), max_iter=steps, tol=0),
        check=check,
        passes=steps + 15,
        warm_up=False,
        note=f"{steps} steps" + ("" if needed else f" timed: not converged in {limit:,}"),
        unfinished=not needed,
        part=solver,
        penalty=penalty,
        cond=crossover.answers(case)[penalty][1],
        error=error,
        steps=steps,
        limit=limit,
        **start_up(library.name, case, solver),
    )
