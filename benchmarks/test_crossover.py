"""The normal equations against gradient descent and conjugate gradients, as the columns grow.

An iterative solver is told the fewest steps that reach each error, so it pays for no stopping rule.
Each function below yields contestants: a name, a call, and a check that returns facts to save.
"""

from functools import partial
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq
from normeq_xp._backends import backend_of
from tests.libraries import to_numpy

from . import crossover
from .crossover import ERRORS, PENALTIES, SOLVERS, Case

#: Rounding delays conjugate gradients differently in each library, and steps are counted in NumPy.
ERROR_MARGIN = 2

#: A race has up to 17 contestants, and a crossover needs less precision than a headline.
EFFORT = 0.15

#: On a CPU it takes minutes, so it is run once, and only to the finer error.
HUGE = Case("generated", 5)

DIRECT = "normeq_xp cholesky"


def direct(case, X, y, runs):
    """The time does not depend on the penalty, so only the hardest is run."""
    penalty = min(PENALTIES[case.table])

    def check(fit):
        assert crossover.error_of(case, to_numpy(fit.coef), penalty) < min(ERRORS)
        return {"part": "direct", "given_up": [run for run in runs if not run["steps"]]}

    yield DIRECT, partial(nq.ridge, X, y, penalty * len(y), method="cholesky"), check


def _gram(a):
    return backend_of(a).gram(a)


def _cholesky(a):
    return backend_of(a).cholesky(a)


def kernels(case, library):
    """On the smaller side of the table, as the solver does."""
    X = crossover.data(case)[0]
    X = X if X.shape[0] > X.shape[1] else X.T
    probe = np.cos(np.arange(X.shape[1]))
    matrix = crossover.gram(case) + len(X) * np.eye(len(probe))

    def check(part, expected, result):
        result = to_numpy(result)[0]
        found = result @ probe if part == "Gram product" else result.T @ (result @ probe)
        assert_allclose(found, expected, atol=1e-10 * abs(expected).max())
        return {"part": part}

    for part, kernel, operand, expected in [
        ("Gram product", _gram, X, X.T @ (X @ probe)),
        ("factorisation", _cholesky, matrix, matrix @ probe),
    ]:
        operand = library.asarray(operand[None])
        call = partial(backend_of(operand).call, kernel, operand)
        yield part, call, partial(check, part, expected)


def iterate(solver, X, y, penalty, steps):
    return getattr(nq, solver)(X, y, alpha=penalty * len(y), max_iter=steps, tol=0)


def first_steps(X, y):
    """What a solver costs to set up. Its first call compiles for the longer runs too."""

    def check(solver, fit):
        assert int(fit.n_iter) == 1
        return {"part": f"{solver}, one step"}

    for solver in SOLVERS:
        yield f"{solver}, one step", partial(iterate, solver, X, y, 1.0, 1), partial(check, solver)


def iterations(case, X, y, runs):
    def check(run, fit):
        assert int(fit.n_iter) == run["steps"]
        reached = crossover.error_of(case, to_numpy(fit.coef), run["penalty"])
        assert reached <= ERROR_MARGIN * run["error"]
        return run

    for run in (run for run in runs if run["steps"]):
        name = "{part}, alpha/m {penalty:g}, to {error:.0e}".format_map(run)
        call = partial(iterate, run["part"], X, y, run["penalty"], run["steps"])
        yield name, call, partial(check, run)


def planned_runs(case, errors):
    """`steps` is None for a run that is given up."""
    for solver, penalty, error in product(SOLVERS, PENALTIES[case.table], errors):
        steps = crossover.steps_needed(case, solver, penalty).get(error)
        assert steps or penalty < max(PENALTIES[case.table]), "the strongest penalty must do"
        run = {"part": solver, "penalty": penalty, "error": error, "steps": steps}
        yield run | {
            "limit": crossover.most_steps(case),
            "cond": crossover.answers(case)[penalty][1],
        }


@pytest.mark.parametrize("table", PENALTIES)
@pytest.mark.parametrize("degree", [1, 2, 3, 4, pytest.param(5, marks=pytest.mark.large)])
def test_crossover(race, library, pytestconfig, table, degree):
    if pytestconfig.getoption("--small") and degree > 2:
        pytest.skip("too large for a rehearsal")
    case = Case(table, degree)
    on_gpu = library.name.endswith("cuda")
    slow = case == HUGE and not on_gpu
    both_errors = on_gpu or (library.name == "numpy" and not slow)
    X, y = map(library.asarray, crossover.data(case))
    runs = list(planned_runs(case, ERRORS if both_errors else [min(ERRORS)]))
    starts = [*direct(case, X, y, runs), *first_steps(X, y)]
    entries = [*starts, *iterations(case, X, y, runs), *kernels(case, library)]
    checks = {name: check for name, _, check in entries}
    facts = {"table": table, "rows": X.shape[0], "columns": X.shape[1], "backend": library.name}
    race(
        f"crossover: {table} at degree {degree}, {library.name}",
        {name: call for name, call, _ in entries},
        lambda name, answer: checks[name](answer) | facts,
        compiles=[name for name, *_ in starts if not (slow and name == DIRECT)],
        effort=EFFORT,
        patient=False,
    )
