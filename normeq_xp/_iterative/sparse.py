"""`ols` and `ridge` for a sparse table too large to factor, in memory like that of its entries.

Under a penalty, conjugate gradients on the columns at unit norm stand for the factor in iterative
refinement: each round starts from an almost exact gradient, and `error` is that gradient over a
lower bound on the eigenvalues. Where the penalty is too weak for that to certify anything, `run`
looks for dependent columns and iterates towards the least norm.
"""

from collections.abc import Callable
from typing import NamedTuple

from .._backends import Array, namespace
from .._backends.threads import blas_threads_borrowed
from .._design.design import Design
from .._design.plane import parameters_of
from .._design.scaling import sparse_rows
from .._design.sparse import Centred
from .._direct.convergence import SLOWEST_CONTRACTION
from .._direct.solution import Answer, Verdict, code_of
from .._direct.wide.sparse import gradient_at, moved_near_zero, plane_of
from .._numerics.dense import count, epsilon, floored, largest, norm, or_one, smallest
from .._numerics.pair import Pair
from .._numerics.sliced import rounding
from . import run
from .descent import dot

#: The bound on the error to aim for, by the bits of the result's type. The true one is far less.
AIMED_ERROR = {32: 1e-7, 64: 1e-10}

#: Within this factor of the aim, another kind of iteration is not worth trying.
NEAR_ENOUGH = 100

#: Enough for `cond` 1,000, and for far more if few eigenvalues are small.
MOST_STEPS = 10_000

#: Asking whether to stop costs a quarter of a step.
STEPS_PER_LOOK = 3

#: One round gains at most this much before its updated gradient has drifted from the true one.
DEEPEST_ROUND = 1e-15

#: If the penalty has this share of every column, the bound from that alone is cheap to meet.
AMPLE_SHARE = 1e-8

#: With an eigenvalue under this, the normal equations have too few digits to be corrected.
FLATTEST = 1e-13

#: A normal vector has less than this in a given direction once in a hundred times.
LEAST_COMPONENT = 0.01

#: `rank`, if columns depend on each other in ways that only a factorisation could count.
UNKNOWN_RANK = -1.0


class _Equations(NamedTuple):
    """`ZᵀZ + Λ`, for columns that have norm 1 with their penalty rows."""

    terms: Centred
    held: Array  #: Λ, and 1 for a column that takes no part

    def solve(self, target: Array, is_open: Callable[[Array, Array], Array]) -> tuple[Array, Array]:
        """By conjugate gradients, while `is_open(solution, what is left)`; and what is left."""
        xp, table, excess = namespace(target), self.terms.table, self.terms.excess
        found, left = xp.zeros_like(target), xp.asarray(target, copy=True)
        direction, power = target, dot(left, left)
        for step in range(MOST_STEPS):
            if step % STEPS_PER_LOOK == 0 and not xp.any(moving := is_open(found, left)):
                break
            image = table.gram_times(direction)
            image += self.held * direction
            image -= excess.mT * dot(excess.mT, direction)
            length = xp.where(moving, power / or_one(dot(direction, image)), 0.0)
            found += length * direction
            left -= length * image
            power, last = dot(left, left), power
            direction = left + power / or_one(last) * direction
        return found, left

    def flattest(self) -> Array:
        """A lower bound on the eigenvalues: sure, or from the solution for a random target."""
        xp, held = namespace(self.held), smallest(self.held, -2)
        if xp.all(held > AMPLE_SHARE):
            return held
        target = xp.random.default_rng(0).normal(size=self.held.shape)

        def is_open(found: Array, left: Array) -> Array:
            return (norm(left) > LEAST_COMPONENT / 2) & (FLATTEST * norm(found) < LEAST_COMPONENT)

        found, left = self.solve(target, is_open)
        return xp.maximum(held, (LEAST_COMPONENT - norm(left)) / norm(found))


def solve(design: Design, alpha: Array) -> Answer:
    """`alpha` is `(1, 1, 1 or k)`."""
    xp, aim = namespace(alpha), AIMED_ERROR[32 if design.model.result_eps > epsilon(alpha) else 64]
    with blas_threads_borrowed():  # they would spin between the steps, on the products' cores
        refined = _refined(design, alpha, aim) if xp.all(alpha > 0) else None
    if refined and not refined.verdict.error > NEAR_ENOUGH * aim:
        return refined
    steps = xp.asarray(MOST_STEPS, dtype=xp.int32)
    outcome = run.solve(design, alpha, run.Settings(True, steps, None, None))
    if refined and refined.verdict.error < outcome.error:
        return refined
    is_free = smallest(alpha if design.penalty is None else alpha * design.penalty) == 0
    rank = xp.where(outcome.is_deficient & is_free, UNKNOWN_RANK, outcome.live)
    verdict = Verdict(rank, outcome.flattest**-0.5, outcome.error, code_of("cg", alpha))
    return Answer(outcome.parameters, verdict)


def _refined(given: Design, alpha: Array, aim: float) -> Answer | None:
    xp, design = namespace(alpha), moved_near_zero(given)
    model, scaling = design.model, run.scaling_for(design, alpha)
    unit = xp.where(scaling.norms > 0, 1 / or_one(scaling.norms), 0.0)
    # The targets share the units of the strongest penalty, and so one table.
    unit = smallest(unit, -1)
    terms, y = sparse_rows(design, scaling)
    terms = terms.scaled(unit.mT)
    held = xp.where(unit > 0, scaling.penalty.diagonal * unit * unit, 1.0)
    equations = _Equations(terms, held)
    flattest = equations.flattest() if scaling.is_valid else 0 * alpha
    if not xp.all(flattest > FLATTEST):
        return None
    levels = scaling.mean + (design.origin.high.mT * scaling.units.x if design.origin else 0.0)
    levels, least = xp.sqrt(scaling.weight) * abs(levels) * unit, model.result_eps * scaling.y_size
    weights, level_gain = 1 / floored(held, flattest), norm(levels)

    def error_of(found: Array, gradient: Array) -> Array:
        # The matrix is above both the penalty and its least eigenvalue, and so above their mean.
        moved = xp.sqrt(2 * dot(gradient, weights * gradient) / flattest)
        of_level = level_gain / or_one(scaling.y_size + dot(levels, xp.abs(found)))
        return moved * xp.maximum(1 / or_one(xp.maximum(norm(found), least)), of_level)

    coef = Pair.of(xp.zeros_like(scaling.mean * scaling.y_size))
    gradient, error = (y.mT @ terms).mT, xp.full_like(least, xp.inf)
    for _ in range(MOST_STEPS):
        found, deepest = coef.high / or_one(unit), DEEPEST_ROUND * norm(gradient)

        def is_open(
            step: Array, left: Array, found: Array = found, deepest: Array = deepest
        ) -> Array:
            return (error_of(found + step, left) > aim / 2) & (dot(left, left) > deepest**2)

        step, left = equations.solve(gradient, is_open)
        coef, stalled = coef.plus(unit * step), is_open(step, left)
        gradient, found = gradient_at(design, scaling, coef, 1) * unit, coef.high / or_one(unit)
        noise = rounding(unit, 1, 1) * (norm(scaling.size * coef.high) + scaling.y_spread)
        error, last = error_of(found, xp.abs(gradient) + noise), error
        if not xp.any((error > aim) & (error < SLOWEST_CONTRACTION * last) & ~stalled):
            break
    plane, columns = plane_of(design, scaling, coef.high * scaling.units.x / scaling.units.y)
    error = largest(error) + scaling.metric_error(model)
    rank = count(unit > 0, alpha)
    verdict = Verdict(rank, smallest(flattest) ** -0.5, error, code_of("cg", alpha))
    return Answer(parameters_of(given, plane, columns), verdict)
