"""The default method: a ladder on which each problem pays only for the rung that it needs.

1. Cholesky, and one correction with ordinary products: two passes over the rows.
2. The same factor, with corrections in extra precision.
3. A stable factor that reveals rank, with corrections in extra precision.

The first rung costs `m p²`, or `m² p` if the problem is wide, and the last several times that. Only
bad values and overflow leave it without an answer. Past `cond` 1e12 the error grows, and says so.
"""

from .._backends import Array, backend_of
from .._design.design import Design, Model
from . import cholesky, refine
from .convergence import tolerance
from .factor import Factor
from .solution import Solution
from .stable import rotation, svd
from .wide import dual
from .wide import refine as dual_refine

#: A Cholesky factor that gains fewer digits than this per pass costs more than a stable one.
TRUSTED_CONTRACTION = 1e-3


def solve_tall(design: Design, alpha: Array) -> Solution:
    ops = backend_of(alpha)
    equations = cholesky.normal_equations(design, alpha)
    factor = cholesky.factorise(equations)
    trusted = is_trusted(factor, design.model)
    solution = refine.refine_plainly(design, factor, trusted)

    valid = equations.scaling.is_valid
    unsolved = valid & ~(trusted & (solution.error <= tolerance(design)))
    solution = ops.patch(unsolved, solution, _upper_rungs, design, equations, factor, trusted)
    return solution.only_where(valid)


def is_trusted(factor: Factor, model: Model) -> Array:
    """Whether refinement can start from this Cholesky factor."""
    return (factor.contraction < TRUSTED_CONTRACTION) & factor.keeps_all_directions(model)


def _upper_rungs(
    design: Design, equations: cholesky.NormalEquations, factor: Factor, trusted: Array
) -> Solution:
    factor = backend_of(trusted).patch(~trusted, factor, _stable_factor, design, equations)
    return refine.refine_precisely(design, factor)


def _stable_factor(design: Design, equations: cholesky.NormalEquations) -> Factor:
    return svd.factorise(rotation.reduce_rows(design, equations), design, polish=True)


def solve_wide(design: Design, alpha: Array) -> Solution:
    ops = backend_of(alpha)
    factor = dual.factorise(design, alpha, "cholesky")
    trusted = (factor.contraction < TRUSTED_CONTRACTION) & factor.keeps_all_directions
    solution = dual_refine.refine_plainly(design, factor, trusted)
    unsolved = ~(trusted & (solution.error <= tolerance(design)))
    return ops.patch(unsolved, solution, _upper_wide_rungs, design, factor, solution, trusted)


def _upper_wide_rungs(
    design: Design, factor: dual.DualFactor, solution: Solution, trusted: Array
) -> Solution:
    ops = backend_of(trusted)
    solution = ops.patch(trusted, solution, dual_refine.refine_precisely, design, factor)
    unsolved = ~(trusted & (solution.error <= tolerance(design)))
    return ops.patch(unsolved, solution, _wide_by_svd, design, factor.alpha)


def _wide_by_svd(design: Design, alpha: Array) -> Solution:
    factor = svd.factorise_wide(design, alpha, polish=True)
    return refine.refine_precisely(design, factor).only_where(factor.scaling.is_valid)
