"""The problems on which the normal equations race the iterative solvers, and their answers."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.linalg import LinearOperator, eigsh

import normeq_xp as nq
from normeq_xp._inputs.problem import check_problem
from normeq_xp._iterative.run import Run, Settings

#: alpha/m, strongest first. Boston's outliers make its high powers huge, so gradient descent
#: needs a far stronger penalty there.
PENALTIES = {"Boston": (1e5, 1e3, 1.0), "generated": (10.0, 1.0, 0.1)}

#: Relative, in the Euclidean norm of the coefficients.
ERRORS = (1e-3, 1e-6)

SOLVERS = ("gradient_descent", "conjugate_gradient")

#: A run is given up after this many steps, or after the fewer on a table of over `LARGE` numbers.
MOST_STEPS, MOST_STEPS_IF_LARGE, LARGE = 5000, 600, 10**7


class Case(NamedTuple):
    """A table of 13 features, standardised and then expanded."""

    table: str
    degree: int


@cache
def data(case):
    boston = nq.load_boston()
    X, y = boston.X, boston.y
    if case.table == "generated":
        columns = nq.polynomial_features(X[:1], case.degree).shape[1]
        rng = np.random.default_rng(0)
        X = rng.uniform(-1, 1, (max(2 * columns, len(X)), X.shape[1]))
        y = np.sin(X @ rng.normal(size=X.shape[1])) + 0.1 * rng.normal(size=len(X))
    return nq.polynomial_features(nq.Scaler.of(X).transform(X), case.degree), y


def most_steps(case):
    return MOST_STEPS_IF_LARGE if data(case)[0].size > LARGE else MOST_STEPS


@cache
def gram(case):
    """Of the centred columns, or of the rows if those are fewer."""
    X, _ = data(case)
    Z = X - X.mean(axis=0)
    return Z.T @ Z if Z.shape[0] > Z.shape[1] else Z @ Z.T


@cache
def answers(case):
    """For each penalty, SciPy's coefficients and the condition number that a descent meets."""
    X, y = data(case)
    Z, y, (m, p) = X - X.mean(axis=0), y - y.mean(), X.shape
    found = {}
    for penalty in PENALTIES[case.table]:
        matrix = gram(case) + penalty * m * np.eye(min(m, p))
        factor = cho_factor(matrix)
        coef = cho_solve(factor, Z.T @ y) if m > p else Z.T @ cho_solve(factor, y)
        norms = np.sqrt(np.diag(matrix)) if m > p else np.ones(m)
        found[penalty] = coef, _condition(matrix, factor, norms)
    return found


def error_of(case, coef, penalty):
    expected, _ = answers(case)[penalty]
    return float(np.linalg.norm(coef - expected) / np.linalg.norm(expected))


@cache
def steps_needed(case, solver, penalty):
    """For each of `ERRORS` that is reached, the first step that reaches it."""
    X, y = data(case)
    stronger = [other for other in PENALTIES[case.table] if other > penalty]
    if stronger and not steps_needed(case, solver, min(stronger)):
        return {}  # a weaker penalty is only harder
    problem = check_problem(X, y, alpha=penalty * len(y))
    conjugate = solver == "conjugate_gradient"
    settings = Settings(conjugate, np.int32(most_steps(case)), np.zeros((1, 1, 1)), None)
    with np.errstate(all="ignore"):
        run = Run(problem.design(), problem.stacked_alpha(), settings)
        units, state, first = run.scaling.units, run.start(), {}
        while state.running and len(first) < len(ERRORS):
            state = run.step(state)
            error = error_of(case, (state.point.coef * units.x / units.y).ravel(), penalty)
            first = {bound: state.steps.item() for bound in ERRORS if error <= bound} | first
    return first


def _condition(matrix, factor, norms):
    """Of a design whose Gram matrix is `matrix`, with its columns divided by `norms`."""

    def largest(product):
        operator = LinearOperator(matrix.shape, product, dtype=float)
        return eigsh(operator, 1, tol=1e-2, v0=np.cos(np.arange(len(matrix))))[0][0]

    top = largest(lambda v: matrix @ (v / norms) / norms)
    inverse_bottom = largest(lambda v: cho_solve(factor, v * norms, check_finite=False) * norms)
    return float(np.sqrt(top * inverse_bottom))
