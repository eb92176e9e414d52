"""What a small gradient cannot tell: how flat the problem is, and which columns are dependent.

Conjugate gradients are run on `Z x = 0` from an arbitrary start, with the columns at unit norm.
What is left of `x` is a combination of columns that vanishes, and the flattest direction on the way
estimates the smallest eigenvalue of `ZᵀZ` that is not zero. This costs about as much as one solve
by conjugate gradients. The estimate is from above, and usually within a factor of 10.
"""

from math import sqrt
from typing import NamedTuple

from .._backends import Array, backend_of
from .._design.rounding import negligible
from .._design.scaling import Scaling
from .._numerics.dense import arbitrary_column, epsilon, norm, or_one
from .descent import Point, Quadratic

#: The updated residual drifts from the true one by about this many eps of the start.
RESIDUAL_DRIFT = 4

#: A number this many times what rounding, or the residual, could explain is real.
CLEAR_MARGIN = 10


class Findings(NamedTuple):
    flattest: Array  #: (batch, 1, 1), that eigenvalue, at most 1; 0 if the probe gave up
    dependent: Array  #: (batch, p, 1), whether a column is a combination of others


class _State(NamedTuple):
    point: Point
    flattest: Array
    settled: Array  #: `x`, or `Z x` beside it, has vanished
    steps: Array


def probe(terms: Array, scaling: Scaling, max_iter: Array, enough: Array) -> Findings:
    """Gives up after `max_iter` steps, or on meeting a direction as flat as `enough`."""
    ops = backend_of(enough)
    xp, eps, (batch, m, p) = ops.xp, epsilon(enough), terms.shape
    unit = xp.where(scaling.varies, 1 / or_one(scaling.spread), 0.0)
    problem = Quadratic(terms, ops.full((batch, m, 1), 0.0, unit), 0 * unit, unit * unit)

    def rounding_of(coef: Array, margin: float = 1) -> Array:
        return norm(scaling.noise * coef) + margin * negligible(norm(scaling.spread * coef), eps)

    def is_settled(point: Point) -> Array:
        rounding = rounding_of(point.coef) + RESIDUAL_DRIFT * eps * sqrt(p)
        return (norm(scaling.spread * point.coef) <= sqrt(eps)) | (norm(point.residual) <= rounding)

    def unfinished(state: _State) -> Array:
        return ~state.settled & (state.flattest > enough) & (state.steps < max_iter)

    def step(state: _State) -> _State:
        moving, direction = unfinished(state), state.point.direction
        point, length = problem.step(state.point, moving, conjugate=True)
        image = xp.sqrt(state.point.power / length)
        # So near the rank rule, a slope cannot be told from a dependence.
        clear = image > rounding_of(direction, CLEAR_MARGIN)
        met = xp.where(clear, (image / norm(scaling.spread * direction)) ** 2, 0.0)
        flattest = xp.where(moving, xp.minimum(state.flattest, met), state.flattest)
        return _State(point, flattest, is_settled(point), state.steps + 1)

    start = problem.at(unit * arbitrary_column(p, unit))
    first = _State(start, xp.ones_like(enough), is_settled(start), xp.zeros_like(max_iter))
    point, flattest, settled, _ = ops.loop(unfinished, step, first)

    explained = norm(point.residual) / xp.sqrt(flattest) + eps
    left = xp.abs(scaling.spread * point.coef)
    dependent = settled & (norm(left) > sqrt(eps)) & (left > CLEAR_MARGIN * explained)
    return Findings(xp.where(settled, flattest, 0.0), dependent)
