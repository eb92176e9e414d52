"""Iterative refinement: correct an answer from its own residual until rounding stops the gain.

With `g = Xᵀ W (y - X coef - b) - Λ coef`, a correction is `T Tᵀ g`. The factor `T` only sets how
fast that converges. Where it converges to is set by the precision of `g`, which is bought in
steps of `depth`. Each correction costs one pass over the rows. It stalls if the factor has no
correct digit, and the estimated error then says so.
"""

from .._backends import Array, namespace
from .._design.design import Design
from .._design.residual import residual_products
from .._numerics.dense import capped, epsilon, norm, times, total, transposed_times
from .._numerics.pair import Pair
from .._numerics.sliced import rounding
from .convergence import Correction, Estimate, iterate
from .factor import Factor
from .solution import Solution


def refine_plainly(design: Design, factor: Factor, trusted: Array) -> Solution:
    """Refine with ordinary products, where the factor is `trusted` and those can be enough."""
    first, floor = _first_estimate(design, factor, 0)
    return _refine(design, factor, first.if_worthwhile(trusted, floor, design), 0)


def refine_precisely(design: Design, factor: Factor) -> Solution:
    first, floor = _first_estimate(design, factor, 1)
    return _refine(design, factor, first, first.cheapest_depth(floor, design))


def _first_estimate(design: Design, factor: Factor, depth: int) -> tuple[Estimate, Array]:
    """The factor's own answer, and the floor that refinement at `depth` would reach."""
    sensitivity = factor.sensitivity(factor.coef, design.model)
    first = Estimate.first(factor.start(), factor.scaling.y_spread, factor.coef_error * sensitivity)
    return first, sensitivity * _noise(factor, factor.coef, factor.residual, depth)


def _refine(design: Design, factor: Factor, first: Estimate, depth: int) -> Solution:
    scaling, whitener, model = factor.scaling, factor.whitener, design.model
    xp = namespace(whitener)
    penalty = xp.concat([scaling.penalty, xp.zeros_like(scaling.weight)], axis=-2)
    # Rounding leaks an error of the intercept into the slopes, unless the penalty pins them.
    coupling = capped(norm(scaling.size * factor.lengths), 1.0)

    def correct(params: Pair) -> Correction:
        products, squares = residual_products(
            design, scaling.units, scaling.y_mean.high, params, depth
        )
        if depth == 0:
            gradient = products.high - penalty * params.high
        else:
            gradient = products.minus(params.times(penalty)).high
        of_ones = gradient[:, -1:, :] * float(model.intercept)
        whitened = transposed_times(whitener, gradient[:, :-1, :] - scaling.mean * of_ones)
        slopes = times(whitener, whitened)
        level = of_ones / scaling.weight - scaling.mean.mT @ slopes
        params = params.plus(xp.concat([slopes, level], axis=-2))
        coef = params.high[:, :-1, :]
        noise = _noise(factor, coef, xp.sqrt(squares), depth)
        step = xp.sqrt(total(whitened * whitened) + (coupling * of_ones) ** 2)
        return Correction(params, step, factor.sensitivity(coef, model), noise)

    final = iterate(first, correct, factor.contraction, design)
    return factor.solution(final.params, final.error, model)


def _noise(factor: Factor, coef: Array, residual: Array, depth: int) -> Array:
    """The energy that rounding puts into a correction: from `r`, and from its products."""
    scaling = factor.scaling
    unit = rounding(coef, depth, coef.shape[-2] + 1)
    per_column = scaling.size * (epsilon(coef) / 2)
    if depth:
        per_column = capped(per_column, unit)  # a column under the grid is multiplied plainly
    in_residual = norm(per_column * coef) + unit * scaling.y_spread
    share_fitted = capped(norm(scaling.spread * factor.lengths), 1.0)
    return share_fitted * in_residual + norm(per_column * factor.lengths) * residual
