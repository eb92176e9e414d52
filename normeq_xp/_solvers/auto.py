"""The default method: a ladder on which each problem pays only for the rung that it needs.

1. Cholesky, and one correction with ordinary products: two passes over the rows.
2. The same factor, with corrections in extra precision.
3. A stable factor that reveals rank, with corrections in extra precision.

The first rung costs `m p²`, or `m² p` if the problem is wide, and the last several times that. Only
bad values and overflow leave it without an answer. Past `cond` 1e12 the error grows, and says so.
"""

from .._backends import Array, backend_of
from .._rows.table import Model, Table
from . import cholesky, dual, dual_refine, refine, rotation, svd
from .factor import Factor
from .iteration import tolerance
from .solution import Solution

#: A Cholesky factor that gains fewer digits than this per pass costs more than a stable one.
TRUSTED_CONTRACTION = 1e-3


def solve_tall(table: Table, alpha: Array) -> Solution:
    ops = backend_of(alpha)
    equations = cholesky.normal_equations(table, alpha)
    factor = cholesky.factorise(equations)
    trusted = is_trusted(factor, table.model)
    solution = refine.refine_plainly(table, factor, trusted)

    valid = equations.frame.is_valid
    unsolved = valid & ~(trusted & (solution.error <= tolerance(table)))
    solution = ops.patch(unsolved, solution, _upper_rungs, table, equations, factor, trusted)
    return solution.only_where(valid)


def is_trusted(factor: Factor, model: Model) -> Array:
    """Whether refinement can start from this Cholesky factor."""
    return (factor.contraction < TRUSTED_CONTRACTION) & factor.keeps_all_directions(model)


def _upper_rungs(
    table: Table, equations: cholesky.NormalEquations, factor: Factor, trusted: Array
) -> Solution:
    factor = backend_of(trusted).patch(~trusted, factor, _stable_factor, table, equations)
    return refine.refine_precisely(table, factor)


def _stable_factor(table: Table, equations: cholesky.NormalEquations) -> Factor:
    return svd.factorise(rotation.reduce_rows(table, equations), table, polish=True)


def solve_wide(table: Table, alpha: Array) -> Solution:
    ops = backend_of(alpha)
    factor = dual.factorise(table, alpha, "cholesky")
    trusted = (factor.contraction < TRUSTED_CONTRACTION) & factor.keeps_all_directions
    solution = dual_refine.refine_plainly(table, factor, trusted)
    unsolved = ~(trusted & (solution.error <= tolerance(table)))
    return ops.patch(unsolved, solution, _upper_wide_rungs, table, factor, solution, trusted)


def _upper_wide_rungs(
    table: Table, factor: dual.DualFactor, solution: Solution, trusted: Array
) -> Solution:
    ops = backend_of(trusted)
    solution = ops.patch(trusted, solution, dual_refine.refine_precisely, table, factor)
    unsolved = ~(trusted & (solution.error <= tolerance(table)))
    return ops.patch(unsolved, solution, _wide_by_svd, table, factor.alpha)


def _wide_by_svd(table: Table, alpha: Array) -> Solution:
    factor = svd.factorise_wide(table, alpha, polish=True)
    return refine.refine_precisely(table, factor).only_where(factor.frame.is_valid)
