"""`ols` and `ridge` for a sparse table too large to factor, in memory like that of its entries.

Under a penalty, the conjugate gradients of `schur` stand for the factor in iterative refinement:
each round starts from an almost exact gradient, and `error` is the last gradient over a
lower bound on the eigenvalues. Where the penalty is too weak for that to certify anything, `run`
looks for dependent columns and iterates towards the least norm.
"""

from typing import NamedTuple

from .._backends import Array, namespace
from .._backends.threads import blas_threads_borrowed
from .._design.design import Design
from .._design.plane import parameters_of
from .._design.scaling import sparse_rows
from .._direct.convergence import SLOWEST_CONTRACTION
from .._direct.solution import Answer, Verdict, code_of
from .._direct.wide.sparse import gradient_at, moved_near_zero, plane_of
from .._numerics.dense import count, epsilon, floored, largest, norm, or_one, smallest
from .._numerics.pair import Pair
from .._numerics.sliced import rounding
from . import run
from .descent import dot
from .schur import MOST_STEPS, Equations

#: The bound on the error to aim for, by the bits of the result's type. The true one is far less.
AIMED_ERROR = {32: 1e-7, 64: 1e-10}

#: Within this factor of the aim, another kind of iteration is not worth trying.
NEAR_ENOUGH = 100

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


def _flattest(equations: Equations, held: Array) -> Array:
    """A lower bound on the eigenvalues: sure, or from the solution for a random target."""
    xp, least = namespace(held), smallest(held, -2)
    if xp.all(least > AMPLE_SHARE):
        return least
    target = xp.random.default_rng(0).normal(size=held.shape)

    def is_open(found: Array, left: Array) -> Array:
        return (norm(left) > LEAST_COMPONENT / 2) & (FLATTEST * norm(found) < LEAST_COMPONENT)

    found, left = equations.solve(target, is_open)
    return xp.maximum(least, (LEAST_COMPONENT - norm(left)) / norm(found))


def solve(design: Design, alpha: Array) -> Answer:
    """`alpha` is `(1, 1, 1 or k)`."""
    xp, aim = namespace(alpha), AIMED_ERROR[32 if design.model.result_eps > epsilon(alpha) else 64]
    with blas_threads_borrowed():  # they would spin between the steps, on the products' cores
        refined = _refined(design, alpha, aim) if xp.all(alpha > 0) else None
    if refined and not refined.verdict.error > NEAR_ENOUGH * aim:
        return refined
    steps = xp.asarray(MOST_STEPS, dtype=xp.int32)
    outcome = run.iterate(design, alpha, run.Settings(True, steps, None, None))
    if refined and refined.verdict.error < outcome.error:
        return refined
    is_free = smallest(alpha if design.penalty is None else alpha * design.penalty) == 0
    rank = xp.where(outcome.is_deficient & is_free, UNKNOWN_RANK, outcome.live)
    verdict = Verdict(rank, outcome.flattest**-0.5, outcome.error, code_of("cg", alpha))
    return Answer(parameters_of(design, outcome.plane, outcome.columns), verdict)


class _Bound(NamedTuple):
    """The relative error of coefficients, and of the intercept, from their gradient."""

    weights: Array  #: for the squares of the gradient, whose sum then bounds the squared error
    levels: Array  #: what each coefficient adds to the intercept
    level_gain: Array
    y_size: Array
    least: Array  #: smaller coefficients are rounding

    def error(self, found: Array, gradient: Array) -> Array:
        xp = namespace(found)
        size = or_one(xp.maximum(xp.sqrt(dot(found, found)), self.least))
        of_level = self.level_gain / or_one(self.y_size + dot(self.levels, xp.abs(found)))
        return xp.sqrt(dot(gradient, self.weights * gradient)) * xp.maximum(1 / size, of_level)


def _refined(given: Design, alpha: Array, aim: float) -> Answer | None:
    xp, design = namespace(alpha), moved_near_zero(given)
    model, scaling = design.model, run.scaling_for(design, alpha)
    if not scaling.is_valid:
        return None
    # The targets share the units of the strongest penalty, and so one table.
    unit = smallest(xp.where(scaling.norms > 0, 1 / or_one(scaling.norms), 0.0), -1)
    terms, y = sparse_rows(design, scaling, unit)
    held = xp.where(unit > 0, scaling.penalty.diagonal * unit * unit, 1.0)
    equations = Equations(terms, scaling.spread * unit, held, design.X.counts)
    flattest, outside = _flattest(equations, held), equations.outside
    if not xp.all(flattest > FLATTEST):
        return None
    levels = scaling.mean + (design.origin.high.mT * scaling.units.x if design.origin else 0.0)
    levels, least = xp.sqrt(scaling.weight) * abs(levels) * unit, model.result_eps * scaling.y_size
    # The matrix is above both the penalty and its least eigenvalue, and so above their mean.
    weights = (1 if xp.all(held >= flattest) else 2) / floored(held, flattest) / flattest
    bound = _Bound(weights, levels, norm(levels), scaling.y_size, least)
    inner = bound._replace(weights=weights[:, outside, :], levels=levels[:, outside, :])

    coef = Pair.of(xp.zeros_like(scaling.mean * scaling.y_size))
    gradient, found, error = (y.mT @ terms).mT, coef.high, xp.full_like(least, xp.inf)
    drift = epsilon(y) * (sum(terms.shape) + terms.table.entries.size)
    del terms, y  # the exact gradient can use their memory, which is faster than new
    for _ in range(MOST_STEPS):
        before, deepest = found[:, outside, :], DEEPEST_ROUND * norm(gradient)

        def is_open(
            step: Array, left: Array, before: Array = before, deepest: Array = deepest
        ) -> Array:
            return (inner.error(before + step, left) > aim / 2) & (dot(left, left) > deepest**2)

        step, left = equations.solve(gradient, is_open)
        coef, stalled, last = coef.plus(unit * step), is_open(step[:, outside, :], left), error
        found = coef.high / or_one(unit)
        noise = rounding(unit, 1, 1) * (norm(scaling.size * coef.high) + scaling.y_spread)
        # After a small correction, the updated gradient is as good as a new one.
        updated = xp.full_like(found, noise + drift * (norm(step) + norm(gradient)))
        updated[:, outside, :] += xp.abs(left)
        if not xp.all((error := bound.error(found, updated)) <= aim):
            gradient = gradient_at(design, scaling, coef, 1) * unit
            error = bound.error(found, xp.abs(gradient) + noise)
        if not xp.any((error > aim) & (error < SLOWEST_CONTRACTION * last) & ~stalled):
            break
    plane, columns = plane_of(design, scaling, coef.high * scaling.units.x / scaling.units.y)
    error = largest(error) + epsilon(unit) + scaling.metric_error(model)
    rank = count(unit > 0, alpha)
    verdict = Verdict(rank, smallest(flattest) ** -0.5, error, code_of("cg", alpha))
    return Answer(parameters_of(given, plane, columns), verdict)
