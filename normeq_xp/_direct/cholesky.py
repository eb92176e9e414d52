"""The normal equations, `(ZᵀZ + Λ) coef = Zᵀy`, by Cholesky.

Costs `m p²` for the Gram matrix and `p³` for its factor. The error grows with the square of the
condition number, so no digit is left near 1e8 in float64. That the factorisation succeeds proves
nothing about rank.
"""

from typing import NamedTuple

from .._backends import Array, backend_of
from .._design.design import Design, Units
from .._design.scaling import Scaling, survey
from .._design.scatter import Scatter, scatter
from .._numerics.dense import (
    diagonal_matrix,
    epsilon,
    floored,
    norm,
    times,
    total,
    transposed_times,
)
from .factor import GRAM_NOISE, Factor, stable_factor


class NormalEquations(NamedTuple):
    scaling: Scaling
    matrix: Array  #: ZᵀZ + Λ
    target: Array  #: Zᵀy


def normal_equations(design: Design, alpha: Array) -> NormalEquations:
    return equations_of(*survey(design, alpha, scatter))


def equations_of(scaling: Scaling, sums: Scatter, units: Units) -> NormalEquations:
    """`units` lead from those of `sums` to `scaling`."""
    x, y = units.weighted_x, units.weighted_y
    matrix = sums.gram * x
    matrix *= x.mT
    matrix += diagonal_matrix(scaling.penalty)
    return NormalEquations(scaling, matrix, sums.cross * x * y)


def factorise(equations: NormalEquations) -> Factor:
    scaling, matrix, target = equations
    ops = backend_of(matrix)
    root = ops.cholesky(matrix)
    whitener = ops.invert_upper(root)
    fitted = transposed_times(whitener, target)
    coef = times(whitener, fitted)
    residual = ops.xp.sqrt(floored(scaling.y_spread**2 - total(fitted * fitted), 0.0))
    factor = stable_factor(scaling, root, whitener, coef, residual, "cholesky")

    # On top of a stable method's errors come those of the matrix and target themselves.
    noise, norms = GRAM_NOISE * epsilon(coef), scaling.norms
    squared = noise * (factor.cond**2 + factor.reach * norm(norms * factor.lengths))
    from_matrix = squared / factor.reach * norm(norms * coef)
    from_target = noise * norm(scaling.spread * factor.lengths) * scaling.y_spread
    return factor._replace(
        contraction=factor.contraction + squared, coef_error=from_matrix + from_target
    )
