"""What a small gradient cannot tell: how flat the problem is, and which columns are dependent.

Conjugate gradients are run on `Z x = 0` from an arbitrary start, with the columns at unit norm.
What is left of `x` is a combination of columns that vanishes, and the flattest direction on the way
estimates the smallest eigenvalue of `ZᵀZ` that is not zero. This costs about as much as one solve
by conjugate gradients. The estimate is from above, and usually within a factor of 10.
A penalty that may leave directions free counts as more rows, and each of its alphas is probed.
"""

from math import sqrt
from typing import NamedTuple

from .._backends import Array, backend_of
from .._design.rounding import negligible
from .._design.scaling import Scaling
from .._numerics.dense import arbitrary_column, epsilon, norm, or_one
from .descent import Point, Quadratic, dot, penalty_of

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
    penalty, norms, live = scaling.penalty, scaling.spread, scaling.varies
    held = {"penalty": 0 * norms}
    if penalty.form:
        norms, live, held = scaling.norms, live | penalty.touches, penalty_of(penalty)
        enough = enough + xp.zeros_like(penalty.alpha)
    unit, nothing = xp.where(live, 1 / or_one(norms), 0.0), ops.full((batch, m, 1), 0.0, norms)
    problem = Quadratic(terms, nothing, preconditioner=unit * unit, **held)

    def image_of(point: Point) -> Array:
        if penalty.form:
            return xp.sqrt(dot(point.residual, point.residual) + problem.energy(point.coef))
        return norm(point.residual)

    def rounding_of(coef: Array, margin: float = 1) -> Array:
        return norm(scaling.noise * coef) + margin * negligible(norm(norms * coef), eps)

    def is_settled(point: Point) -> Array:
        rounding = rounding_of(point.coef) + RESIDUAL_DRIFT * eps * sqrt(p)
        return (norm(norms * point.coef) <= sqrt(eps)) | (image_of(point) <= rounding)

    def unfinished(state: _State) -> Array:
        return ~state.settled & (state.flattest > enough) & (state.steps < max_iter)

    def step(state: _State) -> _State:
        moving, direction = unfinished(state), state.point.direction
        point, length = problem.step(state.point, moving, conjugate=True)
        image = xp.sqrt(state.point.power / length)
        # So near the rank rule, a slope cannot be told from a dependence.
        clear = image > rounding_of(direction, CLEAR_MARGIN)
        met = xp.where(clear, (image / norm(norms * direction)) ** 2, 0.0)
        flattest = xp.where(moving, xp.minimum(state.flattest, met), state.flattest)
        return _State(point, flattest, is_settled(point), state.steps + 1)

    start = problem.at(unit * arbitrary_column(p, unit))
    first = _State(start, xp.ones_like(enough), is_settled(start), xp.zeros_like(max_iter))
    point, flattest, settled, _ = ops.loop(unfinished, step, first)

    explained = image_of(point) / xp.sqrt(flattest) + eps
    left = xp.abs(norms * point.coef)
    dependent = settled & (norm(left) > sqrt(eps)) & (left > CLEAR_MARGIN * explained)
    return Findings(xp.where(settled, flattest, 0.0), dependent)
