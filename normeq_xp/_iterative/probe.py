"""What a small gradient cannot tell: how flat the problem is, and which columns are dependent.

Conjugate gradients are run on `Z x = 0` from an arbitrary start, with the columns at unit norm.
What is left of `x` is a combination of columns that vanishes, and the flattest direction on the way
estimates the smallest eigenvalue of `ZᵀZ` that is not zero. This costs about as much as one solve
by conjugate gradients. The estimate is from above, and usually within a factor of 10.
A penalty that may leave directions free counts as more rows, and each of its alphas is probed.

More rows lower no eigenvalue. So a sample of a long table, if it is far from flat, answers for all.
"""

from math import sqrt
from typing import Any, NamedTuple

from .._backends import Array, backend_of
from .._design.rounding import negligible
from .._design.scaling import Scaling
from .._design.sparse import CentredTable
from .._numerics.dense import arbitrary_column, epsilon, floored, may_hold, norm, or_one
from .descent import Point, Quadratic, dot, penalty_of

#: The updated residual drifts from the true one by about this many eps of the start.
RESIDUAL_DRIFT = 4

#: A number this many times what rounding, or the residual, could explain is real.
CLEAR_MARGIN = 10

#: A sample has one row in so many, a prime that few periods in the rows share. Its eigenvalues are
#: as many times lower, which costs the descent a digit more.
SAMPLED = 17

#: With fewer rows for each column a sample is flat by chance, and with fewer numbers it saves
#: nothing beside the cost of its calls.
SAMPLE_ROWS_PER_COLUMN, SMALLEST_SAMPLE = 10, 2**13

#: A sample that is flatter than this may have missed the rows that matter.
FLATTEST_SAMPLE = 0.01 / SAMPLED


class Findings(NamedTuple):
    flattest: Array  #: (batch, 1, 1), that eigenvalue, at most 1; 0 if the probe gave up
    dependent: Array  #: (batch, p, 1), whether a column is a combination of others


class _State(NamedTuple):
    point: Point
    flattest: Array
    settled: Array  #: `x`, or `Z x` beside it, has vanished
    steps: Array
    moving: Array


def probe(terms: Array, scaling: Scaling, max_iter: Array, enough: Array) -> Findings:
    """Gives up after `max_iter` steps, or on meeting a direction as flat as `enough`."""
    ops, (_, m, p) = backend_of(enough), terms.shape
    if not may_hold(enough < 1):
        return Findings(ops.xp.zeros_like(enough), ops.xp.zeros_like(scaling.varies))
    may_sample = ops.reads_freely and not isinstance(terms, CentredTable)
    if may_sample and m // SAMPLED >= max(SAMPLE_ROWS_PER_COLUMN * p, SMALLEST_SAMPLE / p):
        sample = ops.joined([terms[:, ::SAMPLED, :]])
        found = _probe(sample, scaling, max_iter, floored(enough, FLATTEST_SAMPLE))
        if not may_hold(found.dependent | (found.flattest <= FLATTEST_SAMPLE)):
            return found
    return _probe(terms, scaling, max_iter, enough)


def _probe(terms: Array, scaling: Scaling, max_iter: Array, enough: Array) -> Findings:
    ops = backend_of(enough)
    xp, eps, (batch, m, p) = ops.xp, epsilon(enough), terms.shape
    penalty, norms, live = scaling.penalty, scaling.spread, scaling.varies
    held: dict[str, Array] = {}
    if penalty.form:
        norms, live, held = scaling.norms, live | penalty.touches, penalty_of(penalty)
        enough = enough + xp.zeros_like(penalty.alpha)
    unit, nothing = xp.where(live, 1 / or_one(norms), 0.0), ops.full((batch, m, 1), 0.0, norms)
    problem = Quadratic(terms, nothing, preconditioner=unit * unit, **held)

    weights = scaling.noise**2, norms**2

    def sizes_of(coef: Array) -> list[Array]:
        """Its squared norms by the rounding of the input, and by the columns."""
        squares = coef * coef
        return [dot(weight, squares) for weight in weights]

    def state_at(point: Point, flattest: Array, steps: Array) -> _State:
        sizes = problem.energy(point.coef, point.residual), *sizes_of(point.coef)
        limits = enough, steps < max_iter, eps, RESIDUAL_DRIFT * eps * sqrt(p)
        settled, moving = ops.pointwise(_progress, *sizes, flattest, *limits)
        return _State(point, flattest, settled, steps, moving)

    def step(state: _State) -> _State:
        point, length = problem.step(state.point, state.moving, conjugate=True)
        met = state.point.power, length, *sizes_of(state.point.direction)
        flattest = ops.pointwise(_flattest, state.moving, state.flattest, *met, eps)
        return state_at(point, flattest, state.steps + 1)

    start = problem.at(unit * arbitrary_column(p, unit))
    first = state_at(start, xp.ones_like(enough), xp.zeros_like(max_iter))
    point, flattest, settled, *_ = ops.loop(lambda state: state.moving, step, first)

    explained = xp.sqrt(problem.energy(point.coef, point.residual) / flattest) + eps
    left = xp.abs(norms * point.coef)
    dependent = settled & (norm(left) > sqrt(eps)) & (left > CLEAR_MARGIN * explained)
    return Findings(xp.where(settled, flattest, 0.0), dependent)


def _progress(xp: Any, image: Array, noise: Array, size: Array, *given: Any) -> tuple[Array, Array]:
    """Whether the probe has settled, and whether it goes on."""
    flattest, enough, allowed, eps, drift = given
    rounding = xp.sqrt(noise) + negligible(xp.sqrt(size), eps) + drift
    settled = (size <= eps) | (xp.sqrt(image) <= rounding)
    return settled, xp.logical_not(settled) & (flattest > enough) & allowed


def _flattest(xp: Any, moving: Array, flattest: Array, *step: Any) -> Array:
    power, length, noise, size, eps = step
    image = power / length
    # So near the rank rule, a slope cannot be told from a dependence.
    clear = xp.sqrt(image) > xp.sqrt(noise) + CLEAR_MARGIN * negligible(xp.sqrt(size), eps)
    return xp.where(moving, xp.minimum(flattest, xp.where(clear, image / size, 0.0)), flattest)
