"""Iterative refinement of a wide problem, in its dual.

`coef` is rebuilt from `dual` at each step, so it stays in the row space to the precision of the
products. Each correction costs three products with the design. It stalls if the factor has no
correct digit, and the estimated error then says so.
"""

from ..._backends import Array, backend_of, map_arrays, namespace
from ..._design.design import Design
from ..._numerics.dense import norm, power_of_two
from ..._numerics.sliced import Sliced
from ..convergence import (
    Correction,
    Estimate,
    float64_tolerance,
    goal,
    iterate,
    tolerance_at,
    trusted_contraction,
)
from ..solution import Solution
from .dual import DualFactor, DualParams, factorise, level_of, per_weight
from .products import Products


def solve_plainly(
    design: Design, alpha: Array, made: Products | None, margin: float = 1.0
) -> tuple[Solution, Array, DualFactor]:
    """The error is wanted `margin` times under the tolerance."""
    factor = factorise(design, alpha, "auto", made)
    first, floor = factor.first_estimate(design.model), factor.floor(0, design.model)
    trusted = _is_trusted(factor)
    # As on a tall table, a dear pass is made only if it is needed.
    needed = design.is_one_block or margin * (first.error + floor) > float64_tolerance(design)
    first = first.if_worthwhile(trusted & needed, floor, tolerance_at(design, factor.cond))
    return _refine(design, factor, first, 0), trusted, factor


def solve_precisely(design: Design, _: Array, factor: DualFactor) -> tuple[Solution, Array, None]:
    def refined(design: Design, factor: DualFactor) -> Solution:
        first, floor = factor.first_estimate(design.model), factor.floor(1, design.model)
        return _refine(design, factor, first, first.cheapest_depth(floor, goal(design)))

    trusted, unrefined = _is_trusted(factor), factor.unrefined(design.model)
    return backend_of(trusted).patch(trusted, unrefined, refined, design, factor), trusted, None


def _is_trusted(factor: DualFactor) -> Array:
    return (factor.contraction < trusted_contraction(factor.alpha)) & factor.keeps_all_directions


def _refine(design: Design, factor: DualFactor, first: Estimate, depth: int) -> Solution:
    scaling, roots, whitener = factor.scaling, factor.roots, factor.inverse.whitener
    model = design.model
    (terms, y, weights), low = design.exact_block() if depth else (factor.block, None)
    # Columns go to the slices at about the size that the penalty sees, and absent rows not at all.
    present, lift = namespace(roots).sign(roots), 1 / power_of_two(scaling.metric)
    if design.has_metric or weights is not None:
        scales = lift.mT if weights is None else present * lift.mT
        terms, low = map_arrays(lambda a: a * scales, (terms, low))
    matrix, ones = Sliced.of(terms, depth, low), Sliced.of(present, depth)
    mean, inverse_metric = scaling.mean / scaling.units.x * lift, 1 / (scaling.metric * lift) ** 2

    def correct(params: DualParams) -> Correction:
        dual, intercept, _ = params
        weighted = dual if weights is None else dual.times(weights)
        centring = mean * ones.cross(weighted).high
        slopes = matrix.cross(weighted).plus(-centring)
        slopes = slopes.times(inverse_metric) if design.has_metric else slopes
        fitted = matrix.times(slopes).plus(intercept).plus(dual.times(factor.alpha))
        misfit = -fitted.plus(-y * present).high

        level = level_of(misfit, roots, model)
        whitened = whitener.mT @ (roots * (misfit - level))
        step = per_weight(whitener @ whitened, roots, model)
        moved = inverse_metric * (terms.mT @ (roots * roots * step))
        coef = slopes.plus(moved).high * lift
        params = DualParams(dual.plus(step), intercept.plus(level - mean.mT @ moved), coef)
        sensitivity = factor.sensitivity(coef, model)
        return Correction(params, norm(whitened), sensitivity, factor.noise(params, depth))

    return factor.solution(iterate(first, correct, factor.contraction, goal(design)), model)
