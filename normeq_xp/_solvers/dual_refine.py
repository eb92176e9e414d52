"""Iterative refinement of a wide problem, in its dual.

`coef` is rebuilt from `dual` at each step, so it stays in the row space to the precision of the
products. Each correction costs three products with the design. It stalls if the factor has no
correct digit, and the estimated error then says so.
"""

from .._backends import Array, map_arrays, namespace
from .._numerics.dense import norm, power_of_two
from .._numerics.sliced import Sliced
from .._rows.table import Table
from .dual import DualFactor, DualParams, level_of, per_weight
from .iteration import Correction, Estimate, iterate
from .solution import Solution


def refine_plainly(table: Table, factor: DualFactor, trusted: Array) -> Solution:
    first, floor = factor.first_estimate(table.model), factor.floor(0, table.model)
    return _refine(table, factor, first.if_worthwhile(trusted, floor, table), 0)


def refine_precisely(table: Table, factor: DualFactor) -> Solution:
    first, floor = factor.first_estimate(table.model), factor.floor(1, table.model)
    return _refine(table, factor, first, first.cheapest_depth(floor, table))


def _refine(table: Table, factor: DualFactor, first: Estimate, depth: int) -> Solution:
    frame, roots, whitener, model = factor.frame, factor.roots, factor.inverse.whitener, table.model
    (design, y, weights), low = table.exact_block()
    # Columns go to the slices at about the size that the penalty sees, and absent rows not at all.
    present, lift = namespace(roots).sign(roots), 1 / power_of_two(frame.metric)
    if model.standardize or weights is not None:
        design, low = map_arrays(lambda a: a * present * lift.mT, (design, low))
    matrix, ones = Sliced.of(design, depth, low), Sliced.of(present, depth)
    mean, inverse_metric = frame.mean / frame.units.x * lift, 1 / (frame.metric * lift) ** 2

    def correct(params: DualParams) -> Correction:
        dual, intercept, _ = params
        weighted = dual if weights is None else dual.times(weights)
        centring = mean * ones.transposed.times(weighted).high
        slopes = matrix.transposed.times(weighted).plus(-centring)
        slopes = slopes.times(inverse_metric) if model.standardize else slopes
        fitted = matrix.times(slopes).plus(intercept).plus(dual.times(factor.alpha))
        misfit = -fitted.plus(-y * present).high

        level = level_of(misfit, roots, model)
        whitened = whitener.mT @ (roots * (misfit - level))
        step = per_weight(whitener @ whitened, roots, model)
        moved = inverse_metric * (design.mT @ (roots * roots * step))
        coef = slopes.plus(moved).high * lift
        params = DualParams(dual.plus(step), intercept.plus(level - mean.mT @ moved), coef)
        leverage = factor.leverage(coef, model)
        return Correction(params, norm(whitened), leverage, factor.noise(params, depth))

    return factor.solution(iterate(first, correct, factor.contraction, table), model)
