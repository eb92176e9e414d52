"""`min ½ |y - Z v|² + ½ Σ ridge v² + Σ threshold |v|` for `lower ≤ v ≤ upper`, by active sets.

A coefficient either rests, at zero or at a bound, or is active between two such places. Once that
is known of each, this is a linear system. So a step solves the system of the active ones, and moves
toward its answer as far as lowers the objective, leaving at rest those that get to such a place.
When a step arrives, the resting ones that break the optimality conditions enter. The objective
falls at every arrival, so the search ends, with exact zeros and bounds (Osborne, Presnell and
Turlach, "A new approach to variable selection in least squares problems", 2000).

Among many columns, it runs on a working set of `n`: the active ones and the worst offenders. A step
costs `n³`. The systems are Gram matrices, so the search cannot end if the active columns have a
condition number near 1e7, unless they are exactly dependent.
"""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any, NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._backends.tree import Tree
from .._numerics.dense import (
    arbitrary_column,
    capped,
    count,
    epsilon,
    everywhere,
    floored,
    frobenius,
    largest,
    norm,
    total,
    where_each,
)
from .columns import DAMPING, InPlace, UnitColumns, put, take

#: The rounding of a gradient, in eps of the terms that it is made of.
GRADIENT_NOISE = 4

#: A finished search knows the objective to this share of the digits: 1e-6 in float64.
OBJECTIVE_DIGITS = 0.38

#: Up to this many columns, gathering a working set costs more than solving with them all.
FEW_COLUMNS = 64

#: A working set takes as many offenders as it has active columns, or this many.
FIRST_ENTRANTS = 32

#: And this many of the columns that come closest to offending, which often saves it a successor.
RUNNERS_UP = 16

#: For this many steps, columns enter without waiting for an arrival. That is faster, but may cycle.
HASTY_STEPS = 2

#: Each costs a twentieth of a step of the search, and this many mostly save one.
JACOBI_STEPS = 4

#: A working set whose Gram matrix has a norm under this is nearly orthogonal. So many steps of
#: gradient descent then cost about one step of the search, and mostly find all the signs.
NEARLY_ORTHOGONAL, DESCENT_STEPS = 8, 22

#: With more active columns, bounding that norm costs several steps, which may be for nothing.
LARGEST_DESCENT = 256

#: With this momentum, descent is stable for steps of up to 1.5 over that norm.
MOMENTUM, BOLDNESS = 0.5, 1.35

#: A step may end at the first, second, fourth, ... column to come to rest, up to this many tries.
STOPS_TRIED = 8

#: A tilt keeps this share of the digits: far above the damping, and far under any real slope.
TILT_DIGITS = 0.6


class Box(NamedTuple):
    lower: Array
    upper: Array

    def nearest(self, v: Array) -> Array:
        xp = namespace(v)
        return xp.minimum(xp.maximum(v, self.lower), self.upper)

    def holds(self, v: Array) -> Array:
        """Which entries are at a bound."""
        return (v == self.lower) | (v == self.upper)


class Lasso(NamedTuple):
    """A target of norm 1 or less for each lane. The vectors are `(lanes, p, 1)`."""

    columns: UnitColumns | InPlace
    correlations: Array  #: Zᵀ y
    threshold: Array
    ridge: Array
    box: Box | None
    capacity: int  #: the most columns that the search may hold active


class Outcome(NamedTuple):
    coef: Array
    steps: Array
    optimality: Array  #: the worst breach of the conditions, with its own rounding
    finished: Array


class _Course(NamedTuple):
    """What a step hands to the next."""

    coef: Array
    active: Array  #: which may still be where they rested
    arrived: Array
    leeway: Array  #: doubles with each step in a row that changes nothing in `active`
    steps: Array


class _Search(NamedTuple):
    course: _Course
    gradient: Array  #: downhill, of the smooth part
    slope: Array  #: downhill, of the whole, where a move is allowed. Its size is the breach.
    noise: Array  #: the rounding of `gradient`
    unsolved: Array


def solve(problem: Lasso, start: Array | None, max_iter: int) -> Outcome:
    """From the point of the box that is nearest to `start`, or to a guess."""
    ops, (lanes, p, _) = backend_of(problem.ridge), problem.ridge.shape
    start = _guess(problem) if start is None else start
    start = start if problem.box is None else problem.box.nearest(start)
    xp, no_steps = ops.xp, ops.full((lanes, 1, 1), 0.0, start)
    is_whole = p <= FEW_COLUMNS or (ops.compiles and problem.capacity == p)
    if is_whole and isinstance(problem.columns, UnitColumns):
        problem = problem._replace(columns=problem.columns.for_lanes(lanes))
        last = _by_steps(problem, start, no_steps, max_iter)
    else:
        advance = partial(_on_working_set, problem, max_iter)
        last = ops.loop(_unfinished(max_iter), advance, _first(problem, start, no_steps))
    coef = last.course.coef
    # Rounding in the gradient, times the coefficients, is a gain that could not have been seen.
    resolved = last.noise * total(xp.abs(coef)) < epsilon(coef) ** OBJECTIVE_DIGITS
    optimality = floored(largest(xp.abs(last.slope)), last.noise)
    return Outcome(coef, last.course.steps, optimality, resolved & ~last.unsolved)


def _guess(problem: Lasso) -> Array:
    """A start. If the columns are nearly orthogonal, Jacobi's method finds the signs cheaply."""
    ops, gram, threshold = backend_of(problem.ridge), problem.columns.gram, problem.threshold
    coef = ops.full(threshold.shape, 0.0, threshold)
    if gram is None or not ops.reads_freely or largest(total(ops.xp.abs(gram)), (0, 1, 2)) >= 2:
        return coef
    coupling, allowed = gram - ops.eye(gram.shape[-1], gram), Box(-threshold, threshold)
    for _ in range(JACOBI_STEPS):
        pull = problem.correlations - coupling @ coef
        coef = (pull - allowed.nearest(pull)) / (1 + problem.ridge)
    return ops.xp.where(abs(coef) > DAMPING * epsilon(coef), coef, 0.0)  # exact zeros at a kink


def _descended(problem: Lasso, start: Array) -> Array:
    """A better start for a lone working set, if proximal gradient descent is quick to find one."""
    ops, gram = backend_of(start), problem.columns.gram
    if gram is None:
        return start
    top = frobenius(ops.gram(ops.gram(gram))) ** 0.25  # a close bound on the spectral norm
    if not top < NEARLY_ORTHOGONAL:
        return start
    rate = BOLDNESS / (top + problem.ridge)
    kept = ops.plus_diagonal(-rate * gram, 1 - rate * problem.ridge)
    pull = rate * problem.correlations
    allowed = Box(-rate * problem.threshold, rate * problem.threshold)
    coef = ahead = start
    for _ in range(DESCENT_STEPS):
        last, moved = coef, kept @ ahead + pull
        coef = moved - allowed.nearest(moved)
        coef = coef if problem.box is None else problem.box.nearest(coef)
        ahead = coef + MOMENTUM * (coef - last)
    return coef if count(coef != 0, coef) < problem.capacity else start


def _unfinished(max_iter: int) -> Callable[[_Search], Array]:
    return lambda now: now.unsolved & (now.course.steps < max_iter)


def _by_steps(problem: Lasso, start: Array, steps: Array, max_iter: int) -> _Search:
    unfinished = _unfinished(max_iter)

    def advance(now: _Search) -> _Search:
        if start.shape[0] == 1:
            return _step(problem, now)
        return _where_needed(unfinished(now), now, _step, problem, now)

    return backend_of(start).loop(unfinished, advance, _first(problem, start, steps))


def _on_working_set(problem: Lasso, max_iter: int, now: _Search) -> _Search:
    ops, before, wanted = backend_of(now.slope), now.course, _unfinished(max_iter)(now)
    xp, coef = ops.xp, before.coef
    is_active, breach = ~rests(problem.box, coef), xp.abs(now.slope)
    active = count(is_active, coef)
    offenders = count((breach > now.noise) & ~is_active, coef)
    entrants = xp.minimum(offenders, floored(active, FIRST_ENTRANTS))
    most = min(problem.capacity + FIRST_ENTRANTS, coef.shape[1])
    descends = ops.reads_freely and len(coef) == 1 and offenders > 1 and active < LARGEST_DESCENT
    runners_up = 2 * RUNNERS_UP if descends else RUNNERS_UP  # they then cost no more steps
    n = ops.known_maximum(xp.astype(active + entrants + runners_up, xp.int32), most)
    least, greatest = _allowed_pulls(problem, coef)
    margin = xp.where(is_active, -inf, xp.minimum(now.gradient - least, greatest - now.gradient))
    chosen = ops.least_rows(margin, n)

    start, gradient, threshold, ridge, box = map_arrays(
        lambda a: take(a, chosen),
        (coef, now.gradient, problem.threshold, problem.ridge, problem.box),
    )
    columns = problem.columns.only(chosen)
    correlations = gradient + columns.times(start) + ridge * start  # with the pull of those outside
    part = Lasso(columns, correlations, threshold, ridge, box, problem.capacity)
    start = _descended(part, start) if descends else start
    found = _by_steps(part, start, xp.where(wanted, before.steps, max_iter), max_iter).course

    coef = put(coef, chosen, found.coef)
    steps = xp.where(wanted, xp.maximum(found.steps, before.steps + 1), before.steps)
    return _search_at(problem, before, coef, ~rests(problem.box, coef), wanted, steps)


def _first(problem: Lasso, start: Array, steps: Array) -> _Search:
    leeway = backend_of(start).full(steps.shape, 1.0, start)
    return _assessed(problem, _Course(start, ~rests(problem.box, start), leeway > 0, leeway, steps))


def _search_at(
    problem: Lasso, before: _Course, coef: Array, active: Array, arrived: Array, steps: Array
) -> _Search:
    # Once the active set has settled, allow up to the slope that damping all but hides.
    settled = everywhere(active == before.active)
    leeway = namespace(coef).where(settled, capped(2 * before.leeway, DAMPING), 1.0)
    return _assessed(problem, _Course(coef, active, arrived, leeway, steps))


def _assessed(problem: Lasso, course: _Course) -> _Search:
    xp, coef = namespace(course.coef), course.coef
    gradient, noise = gradient_at(problem, coef)
    slope = gradient - Box(*_allowed_pulls(problem, coef)).nearest(gradient)
    unsolved = largest(xp.abs(slope)) > noise * course.leeway  # NaN ends the search too
    return _Search(course, gradient, slope, noise, unsolved)


def gradient_at(problem: Lasso, coef: Array) -> tuple[Array, Array]:
    """Downhill, of the smooth part of the objective; and its rounding."""
    gradient = problem.correlations - problem.columns.times(coef) - problem.ridge * coef
    return gradient, GRADIENT_NOISE * epsilon(coef) * (1 + total(namespace(coef).abs(coef)))


def _allowed_pulls(problem: Lasso, coef: Array) -> tuple[Array, Array]:
    """The least and the greatest gradient under which each coefficient is optimal."""
    xp, threshold, box = namespace(coef), problem.threshold, problem.box
    negative = -threshold
    least = xp.where(coef > 0, threshold, negative)
    greatest = xp.where(coef < 0, negative, threshold)
    if box is None:
        return least, greatest
    return xp.where(coef > box.lower, least, -inf), xp.where(coef < box.upper, greatest, inf)


def rests(box: Box | None, coef: Array) -> Array:
    return coef == 0 if box is None else (coef == 0) | box.holds(coef)


def _step(problem: Lasso, now: _Search) -> _Search:
    ops, before, box = backend_of(now.slope), now.course, problem.box
    xp, coef, breach = ops.xp, before.coef, ops.xp.abs(now.slope)
    moving = ~rests(box, coef)
    may_enter = before.active | (before.arrived | (before.steps < HASTY_STEPS))
    enters = may_enter & (breach > now.noise)
    slope, crowded = now.slope, None
    if problem.capacity < coef.shape[1]:
        room = problem.capacity - count(moving, coef)
        order = xp.argsort(xp.where(enters & ~moving, -breach, 0.0), axis=1)
        enters &= xp.astype(xp.argsort(order, axis=1), coef.dtype) < room
        # Copies of a column share their weight, and so can take up all the room. If the search then
        # stalls, a slight tilt slides the weight along the dependence, at no cost, until one rests.
        crowded = (room <= 0) & (before.leeway > 1)
        tilt = epsilon(coef) ** TILT_DIGITS * norm(coef) * arbitrary_column(coef.shape[1], coef)
        slope = xp.where(crowded, slope + tilt, slope)
    active = moving | enters
    marks = xp.astype(active, coef.dtype)
    direction = problem.columns.solve(marks, problem.ridge, slope * marks)  # type: ignore[union-attr]

    # Where each coefficient would next come to rest, and after what share of the step.
    stops = direction * xp.sign(xp.where(coef == 0, now.slope, coef)) < 0
    rest = ops.full(coef.shape, 0.0, coef)
    if box is not None:
        rest = box.nearest(xp.where(stops, rest, xp.where(direction > 0, inf, rest - inf)))
        stops = direction != 0
    shares = xp.where(stops, (rest - coef) / direction, inf)
    arrived = everywhere(shares > 1)
    line = problem.columns, problem.ridge, coef, now.slope, direction, rest, shares, crowded
    coef, active = _where_needed(~arrived, (coef + direction, active), _best_stop, *line, active)
    coef = coef if box is None else box.nearest(coef)
    return _search_at(problem, before, coef, active, arrived, before.steps + 1)


def _best_stop(
    columns: UnitColumns,
    ridge: Array,
    coef: Array,
    slope: Array,
    direction: Array,
    rest: Array,
    shares: Array,
    crowded: Array | None,
    active: Array,
) -> tuple[Array, Array]:
    """The lowest of a few points on a step that bends where coefficients rest; and who has not."""
    xp, tries = namespace(coef), min(coef.shape[1].bit_length(), STOPS_TRIED)
    stops = xp.sort(shares, axis=1, stable=False)
    lengths = [stops[:, 2**i - 1 : 2**i, :] for i in range(tries)]
    lengths = capped(xp.concat([*lengths, xp.ones_like(lengths[0])], axis=-1), 1.0)
    moves = xp.where(shares <= lengths, rest - coef, lengths * direction)
    gains = total(moves * (slope - (columns.times(moves) + ridge * moves) / 2))
    gains = gains if crowded is None else xp.where(crowded, 0.0, gains)
    length = take(lengths.mT, xp.argmax(gains, axis=-1, keepdims=True))
    stopped = shares <= length
    return xp.where(stopped, rest, coef + length * direction), active & ~stopped


def _where_needed(needed: Array, current: Tree, redo: Callable[..., Tree], *args: Any) -> Tree:
    """`patch`, but a compiled program does all the lanes at once, and keeps what it needs."""
    ops = backend_of(needed)
    if not ops.compiles:
        return ops.patch(needed, current, redo, *args)
    return where_each(needed, redo(*args), current)
