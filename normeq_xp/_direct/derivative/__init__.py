"""Derivatives of a fit, from its optimality condition and the factor that solved it.

Near the given data, the answer is the root of equations built from products with the design. The
factor, held constant, inverts their Jacobian. The backend then differentiates that root, to any
order, and never sees a factorisation or a loop.

Write `A` for the centred design, `S = metric⁻² Aᵀ W`, and `₀` for a value held constant. A
least-norm answer is `S @ dual` for some vector over the rows. So with a step `u`,

    coef = coef₀ + T u + (S - S₀) (dual₀ + R u),    where  S₀ dual₀ = coef₀  and  S₀ R = T,

stays in the row space as that moves: the derivative is the one at constant rank.
"""

from ..._backends import Array, backend_of, map_arrays
from ..._design.design import Design
from ..._design.plane import Plane
from ..._numerics.dense import anywhere, everywhere
from ..._numerics.pair import Pair
from ..solution import Solution
from . import tall, wide
from .centred import Centred


def differentiable(design: Design, origin: Pair | None, alpha: Array, solution: Solution) -> Plane:
    """The solution's plane, whose terms have this `origin`, as a function of the other two."""
    ops, (centre, *values) = backend_of(alpha), solution.plane
    inputs, constants = (design, alpha), (origin, solution)
    return Plane(centre, *ops.with_derivatives(tuple(values), _local_model, inputs, constants))


def _local_model(
    inputs: tuple[Design, Array], constants: tuple[Pair | None, Solution]
) -> tuple[Array, Array]:
    (design, alpha), (origin, solution) = inputs, constants
    ops = backend_of(alpha)
    xp = ops.xp
    if origin:
        # A penalty is on the raw terms, so about another origin this model has no slope in alpha.
        moved = anywhere(origin.high != (design.origin.high if design.origin else 0.0))
        slope = xp.where(moved, xp.nan, xp.ones_like(alpha))
        alpha = ops.with_derivatives(alpha, xp.multiply, alpha, slope)
        design = design._replace(origin=origin)
    # A problem without an answer is replaced by zeros, or its NaN would reach shared parameters.
    answered = everywhere(xp.isfinite(solution.plane.coef))
    solution = map_arrays(lambda a: xp.where(answered, a, 0.0), solution)
    data = Centred.of(design, alpha, solution.columns, answered)
    held = map_arrays(ops.stop_gradient, data)
    coef = (wide if design.is_wide else tall).moving_coef(data, held, solution)
    level = data.y_mean - data.x_offset @ coef
    return xp.where(answered, coef, 0.0), xp.where(answered, level, 0.0)
