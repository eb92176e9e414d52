"""Least squares with the singular values of its design, from the factor that solved it."""

from typing import Any

from .._api.outcome import fit_fields, reported_fit
from .._api.results import Fit
from .._backends import Array, backend_of
from .._design.scatter import deviations
from .._direct import methods
from .._direct.derivative import differentiable
from .._inputs.problem import Problem, check_problem


def ols_and_singular_values(X: Any, y: Any, *, weights: Any, intercept: bool) -> tuple[Fit, Array]:
    """Those of the weighted design, centred with an intercept; good to 1e-8 of the largest."""
    problem = check_problem(X, y, weights=weights, intercept=intercept)
    fields, values = backend_of(problem.X).call(_solve, problem)
    return reported_fit(problem, fields), values


def _solve(problem: Problem) -> tuple[dict[str, Array], Array]:
    design, zero = problem.design(), problem.stacked_alpha()
    ops = backend_of(zero)
    solution, _ = ops.solve_batch(methods.solve, design, zero, "auto")
    answer, rows = solution.answer(design, differentiable(design, None, zero, solution)), None
    if design.is_wide:  # its factor stands in for the directions that the rows lack
        rows = deviations(design.block(), problem.model.intercept)[0]
    return fit_fields(answer, problem), problem.layout.rounded(
        solution.singular_values(rows)[0, 0, :]
    )
