"""Corrections by the first rung's factor, where a pass is dear: if it is long, or in fine products.

One is made only if it is needed and can succeed. Each costs `m p k`.
"""

from math import sqrt
from typing import Any

from .._backends import Array, backend_of, namespace
from .._design.design import Design
from .._design.penalty import Penalty
from .._design.plane import Plane
from .._design.residual import fine_products, plain_products
from .._design.scatter import Scatter
from .._numerics.dense import epsilon, floored, may_hold, times, total
from .._numerics.sliced import LONGEST_SUM, rounding
from .convergence import Correction, Estimate, float64_tolerance, goal, iterate, tolerance_at
from .factor import Factor, Norms
from .probes import FEWEST_TARGETS, probed_step

#: The drift in the sums of a mean, in units of rounding, which no probe of the slopes sees.
MEAN_NOISE = 128


def corrected_if_needed(
    design: Design,
    sums: Scatter,
    penalty: Penalty | None,
    centre: Array,
    factor: Factor,
    trusted: Array,
    *,
    is_fine: bool,
) -> tuple[Plane, Array]:
    """The fit `y_shift + level + lift + (terms - centre) @ coef`, and its error.

    `lift` is the last correction of `level`, and is added last so that its digits are kept.
    If it `is_fine`, the products have one slice of extra precision.
    """
    xp, model, p = namespace(centre), design.model, design.columns
    unit, y_shift = epsilon(centre) / 2, sums.mean.shift[..., p:]
    # The sums were rounded on y less its shift, which is more than its spread if y is a constant.
    y_parts = sums.squares[..., p:], sums.mean.weight, sums.mean.offset[..., p:]
    y_spread = backend_of(centre).pointwise(_norm_about_shift, *y_parts)
    factor = factor._replace(sizes=factor.sizes._replace(y_spread=y_spread))
    first, fitted = factor.solve(sums.cross)
    level = -times(factor.sizes.offset, first)
    to_subtract = centre if model.intercept and may_hold(centre != 0) else None
    # On sparse rows, exact products cost less than the work on `p × p` that the next rung adds.
    is_fine |= design.is_sparse and to_subtract is None and not design.has_penalty_matrix

    def noise_of(coef: Array, norms: Norms, residual: Array) -> Array:
        noise = factor.noise(norms.read, factor.gains.read, residual)
        if not is_fine:
            return unit * noise
        # One outlier can coarsen the grid of a dense block's slices by the root of its length.
        coarsening = 1.0 if design.is_sparse else sqrt(min(design.y.shape[1], LONGEST_SUM))
        held = xp.sqrt(total(penalty.diagonal * coef * coef)) if penalty else 0.0
        return coarsening * rounding(centre, 1, p) * noise + 2 * unit * held

    def correct(params: tuple[Array, Array, Array]) -> Correction:
        coef, level = params[0], params[1] + params[2]
        point = design, to_subtract, y_shift, coef, level
        if is_fine:
            typical = xp.sqrt(factor.sizes.read / factor.sizes.weight).mT
            pull, of_ones, squares = fine_products(*point, typical)
        else:
            pull, of_ones, squares = plain_products(*point)
        pull = pull - penalty.times(coef) if penalty else pull
        slopes, lift, energy = factor.step(pull, of_ones if model.intercept else None)
        norms = factor.norms(coef := coef + slopes)
        noise = noise_of(coef, norms, xp.sqrt(squares))
        sensitivity = factor.sensitivity(norms, model)
        return Correction((coef, level, lift), xp.sqrt(energy), sensitivity, noise)

    norms = factor.norms(first)
    residual = xp.sqrt(floored(sums.squares[..., p:] - fitted, 0.0))
    sensitivity = factor.sensitivity(norms, model)
    error = sensitivity * factor.first_error(norms, residual, squared=True)
    floor = sensitivity * noise_of(first, norms, residual)
    is_dear = y_shift.shape[-1] >= FEWEST_TARGETS and not (design.is_sparse or is_fine)
    if is_dear and may_hold(error > float64_tolerance(design)):
        step = probed_step(design, factor, penalty, Plane(to_subtract, first, level), y_shift)
        error = xp.minimum(error, step * sensitivity + floor + MEAN_NOISE * unit)
    start = Estimate.first((first, level, sums.mean.offset[..., p:]), y_spread, error)
    allowed = tolerance_at(design, factor.cond)
    start = start.if_worthwhile(trusted & (error > float64_tolerance(design)), floor, allowed)
    final = iterate(start, correct, factor.contraction, goal(design))
    coef, level, lift = final.params
    return Plane(centre, coef, (y_shift + level) + lift), final.error


def _norm_about_shift(xp: Any, squares: Array, weight: Array, offset: Array) -> Array:
    return xp.sqrt(squares + weight * offset * offset)
