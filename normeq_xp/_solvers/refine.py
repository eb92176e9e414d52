"""Iterative refinement: correct an answer from its own residual until rounding stops the gain.

With `g = Xᵀ W (y - X coef - b) - Λ coef`, a correction is `T Tᵀ g`. The factor `T` only sets how
fast that converges. Where it converges to is set by the precision of `g`, which is bought in
steps of `depth`. Each correction costs one pass over the rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._numerics.dense import at_least, at_most, epsilon, frobenius, nonzero, norm
from .._numerics.pair import Pair
from .._numerics.sliced import FULL_DEPTH, rounding
from .._rows.residual import residual_products
from .._rows.table import Model, Table
from .factor import Factor
from .solution import Solution

#: A correction larger than this share of the one before is rounding, not progress.
SLOWEST_CONTRACTION = 0.5

#: Keeps the sum of the corrections to come, `rate / (1 - rate)`, finite after a stall.
HIGHEST_RATE = 0.9


def tolerance(model: Model) -> float:
    """The estimated error that ends the search: safely inside the promised 1e-12 and 1e-5."""
    return max(2e-13, 64 * model.result_eps)


class Estimate(NamedTuple):
    """An answer in the making. All but `params` is per target, `(batch, 1, k)`."""

    params: Any
    step: Array  #: the energy of the last correction
    remaining: Array  #: the relative error that more corrections would remove
    floor: Array  #: the relative error that they would not
    improving: Array

    @property
    def error(self) -> Array:
        return self.remaining + self.floor


class Correction(NamedTuple):
    params: Any  #: already corrected
    step: Array
    leverage: Array  #: relative error per unit of energy
    noise: Array  #: the energy of the rounding in this correction


def iterate(
    start: Estimate, correct: Callable[[Any], Correction], contraction: Array, model: Model
) -> Estimate:
    """Correct each target until it is converged or stalled."""
    ops = backend_of(contraction)
    xp = ops.xp

    def unfinished(now: Estimate) -> Array:
        return now.improving & (now.remaining > at_least(now.floor, model.result_eps))

    def advance(now: Estimate) -> Estimate:
        params, step, leverage, noise = correct(now.params)
        observed = step / nonzero(now.step)
        rate = at_most(xp.maximum(contraction, observed), HIGHEST_RATE)
        remaining = step * leverage * rate / (1 - rate)
        better = Estimate(params, step, remaining, noise * leverage, observed < SLOWEST_CONTRACTION)
        wanted = unfinished(now)
        return map_arrays(lambda new, old: xp.where(wanted, new, old), better, now)

    return ops.loop(unfinished, advance, start)


def cheapest_depth(floor_of_one: Array, first_error: Array, model: Model) -> int:
    """One slice if that is surely enough. A compiled program cannot know, and takes them all."""
    ops = backend_of(floor_of_one)
    # The floor is relative to the first answer, so it means nothing unless that has a digit.
    enough = (floor_of_one < tolerance(model) / 16) & (first_error < 0.1)
    return 1 + ops.at_most(ops.xp.astype(~enough, ops.xp.int32), FULL_DEPTH - 1)


def refine_plainly(table: Table, factor: Factor, trusted: Array) -> Solution:
    """Refine with ordinary products, where the factor is `trusted` and those can be enough."""
    first, floor = _first_estimate(table, factor, 0)
    return _refine(
        table, factor, first._replace(improving=trusted & (floor < tolerance(table.model))), 0
    )


def refine_precisely(table: Table, factor: Factor) -> Solution:
    first, floor = _first_estimate(table, factor, 1)
    return _refine(table, factor, first, cheapest_depth(floor, first.remaining, table.model))


def _first_estimate(table: Table, factor: Factor, depth: int) -> tuple[Estimate, Array]:
    """The factor's own answer, and the floor that refinement at `depth` would reach."""
    xp = namespace(factor.coef)
    leverage = factor.leverage(factor.coef, table.model)
    remaining = factor.coef_error * leverage
    first = Estimate(
        factor.start(), factor.frame.y_spread, remaining, xp.zeros_like(remaining), remaining > 0
    )
    return first, leverage * _noise(factor, factor.coef, factor.residual, depth)


def _refine(table: Table, factor: Factor, first: Estimate, depth: int) -> Solution:
    frame, whitener, model = factor.frame, factor.whitener, table.model
    xp = namespace(whitener)
    penalty = xp.concat([frame.penalty, xp.zeros_like(frame.weight)], axis=-2)
    # Rounding leaks an error of the intercept into the slopes, unless the penalty pins them.
    coupling = at_most(frobenius(frame.size * whitener), 1.0)

    def correct(params: Pair) -> Correction:
        products, squares = residual_products(table, frame.units, frame.y_mean.high, params, depth)
        if depth == 0:
            gradient = products.high - penalty * params.high
        else:
            gradient = products.minus(params.times(penalty)).high
        of_ones = gradient[:, -1:, :] * float(model.intercept)
        whitened = whitener.mT @ (gradient[:, :-1, :] - frame.mean * of_ones)
        slopes = whitener @ whitened
        level = of_ones / frame.weight - frame.mean.mT @ slopes
        params = params.plus(xp.concat([slopes, level], axis=-2))
        coef = params.high[:, :-1, :]
        noise = _noise(factor, coef, xp.sqrt(squares), depth)
        step = xp.hypot(norm(whitened), coupling * of_ones)
        return Correction(params, step, factor.leverage(coef, model), noise)

    final = iterate(first, correct, factor.contraction, model)
    return factor.solution(final.params, final.error, model)


def _noise(factor: Factor, coef: Array, residual: Array, depth: int) -> Array:
    """The energy that rounding puts into a correction: from `r`, and from its products."""
    frame = factor.frame
    unit = rounding(coef, depth, coef.shape[-2] + 1)
    per_column = frame.size * (epsilon(coef) / 2)
    if depth:
        per_column = at_most(per_column, unit)  # a column under the grid is multiplied plainly
    in_residual = norm(per_column * coef) + unit * frame.y_spread
    share_fitted = at_most(frobenius(frame.spread * factor.whitener), 1.0)
    return share_fitted * in_residual + frobenius(per_column * factor.whitener) * residual
