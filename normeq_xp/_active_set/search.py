"""The lasso and elastic net, `min ½ |y - Z v|² + ½ Σ ridge v² + Σ threshold |v|`, by active sets.

Once the signs of `v` are known, this is a linear system. So each step solves the system of the
current signs, and moves toward its answer as far as lowers the objective, dropping the columns
that reach zero. When a step arrives, the columns that break the optimality conditions enter. The
objective falls at every arrival, so the search ends, with exact zeros (Osborne, Presnell and
Turlach, "A new approach to variable selection in least squares problems", 2000).

A step costs `n³` for `n` active columns. The systems are Gram matrices, so the search cannot end if
the active columns have a condition number near 1e7, unless they are exactly dependent.
"""

from typing import NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._numerics.dense import (
    arbitrary_column,
    capped,
    count,
    diagonal_matrix,
    epsilon,
    everywhere,
    floored,
    largest,
    norm,
    total,
)

#: This many eps on the diagonal outweigh the rounding of a Gram matrix. Dependent columns then give
#: a long step along their dependence, which ends where one of them reaches zero.
DAMPING = 256

#: The rounding of a gradient, in eps of the terms that it is made of.
GRADIENT_NOISE = 4

#: A finished search knows the objective to this share of the digits: 1e-6 in float64.
OBJECTIVE_DIGITS = 0.38

#: As many columns may enter as are active, or this many.
FIRST_ENTRANTS = 16

#: A step may end at the first, second, fourth, ... column to reach zero, up to this many tries.
STOPS_TRIED = 8


class Columns(NamedTuple):
    """Columns of norm 1 or 0: their Gram matrix, or if they are wide, their transpose."""

    gram: Array  #: (batch, p, p), or None
    transposed: Array  #: (batch, p, m), or None

    def times(self, v: Array) -> Array:
        """`Zᵀ Z v`."""
        return self.transposed @ (self.transposed.mT @ v) if self.gram is None else self.gram @ v

    def only(self, chosen: Array) -> "Columns":
        if self.gram is None:
            return Columns(None, _take(self.transposed, chosen))
        return Columns(_take(_take(self.gram, chosen).mT, chosen), None)

    def solve(self, active: Array, ridge: Array, b: Array) -> Array:
        """`(ZᵀZ + ridge)⁻¹ b` on the `active` columns, damped."""
        ops, eps = backend_of(b), epsilon(b)
        z = None if self.transposed is None else self.transposed * active
        if z is None or z.shape[1] <= z.shape[2] + 1:
            matrix = self.gram * (active * active.mT) if z is None else ops.gram(z.mT)
            matrix += diagonal_matrix(ridge + DAMPING * eps + (1 - active))
            return ops.solve(matrix, b)
        # Woodbury's identity divides rounding by the ridge, which so needs a higher floor.
        roots = ops.xp.sqrt(floored(ridge, DAMPING * eps**0.75))
        z, b = z / roots, b / roots
        return (b - z @ ops.solve(ops.gram(z) + ops.eye(z.shape[2], z), z.mT @ b)) / roots


class Lasso(NamedTuple):
    """One target, of norm 1 or 0. The vectors are `(batch, p, 1)`."""

    columns: Columns
    correlations: Array  #: Zᵀ y
    threshold: Array
    ridge: Array
    capacity: int  #: the most columns that the search may hold active


class Outcome(NamedTuple):
    coef: Array
    steps: Array
    optimality: Array  #: the worst breach of the conditions, with its own rounding
    finished: Array


class _Search(NamedTuple):
    coef: Array
    signs: Array  #: of the active columns, which may still be at zero
    gradient: Array  #: downhill, of the smooth part
    breach: Array  #: by how much each column breaks its optimality condition
    noise: Array  #: the rounding of `gradient`
    solved: Array
    arrived: Array
    repeats: Array  #: steps in a row that changed no sign
    steps: Array


def solve(problem: Lasso, start: Array, max_iter: int) -> Outcome:
    ops = backend_of(start)
    xp = ops.xp

    def unfinished(now: _Search) -> Array:
        return ~now.solved & (now.steps < max_iter)

    def advance(now: _Search) -> _Search:
        if start.shape[0] == 1:
            return _step(problem, now)
        wanted = unfinished(now)  # the other problems of the batch stand still
        return map_arrays(lambda new, old: xp.where(wanted, new, old), _step(problem, now), now)

    zero = xp.zeros_like(start[:, :1, :])
    first = _search_at(problem, start, xp.sign(start), zero == 0, zero, zero)
    last = ops.loop(unfinished, advance, first)
    # Rounding in the gradient, times the coefficients, is a gain that could not have been seen.
    resolved = last.noise * total(xp.abs(last.coef)) < epsilon(start) ** OBJECTIVE_DIGITS
    optimality = floored(largest(last.breach), last.noise)
    return Outcome(last.coef, last.steps, optimality, resolved & last.solved)


def _search_at(
    problem: Lasso, coef: Array, signs: Array, arrived: Array, repeats: Array, steps: Array
) -> _Search:
    xp, threshold = namespace(coef), problem.threshold
    gradient = problem.correlations - problem.columns.times(coef) - problem.ridge * coef
    breach = xp.abs(gradient - threshold * xp.sign(coef)) - xp.where(coef == 0, threshold, 0.0)
    noise = GRADIENT_NOISE * epsilon(coef) * (1 + total(xp.abs(coef)))
    # Once the signs have settled, allow up to the slope that damping all but hides.
    solved = ~(largest(breach) > noise * capped(2**repeats, DAMPING))  # NaN ends the search too
    return _Search(coef, signs, gradient, breach, noise, solved, arrived, repeats, steps)


def _with_entrants(problem: Lasso, now: _Search) -> Array:
    """The signs, with those of the worst offenders if the last step arrived."""
    xp = namespace(now.coef)
    breach = xp.where(now.signs == 0, now.breach, 0.0)
    active = count(now.signs != 0, breach)
    room = xp.minimum(floored(active, FIRST_ENTRANTS), problem.capacity - active)
    standing = xp.astype(xp.argsort(xp.argsort(-breach, axis=1), axis=1), breach.dtype)
    enters = now.arrived & (breach > now.noise) & (standing < room)
    return xp.where(enters, xp.sign(now.gradient), now.signs)


def _step(problem: Lasso, now: _Search) -> _Search:
    ops = backend_of(now.coef)
    xp, p = ops.xp, now.coef.shape[1]
    all_signs = _with_entrants(problem, now)
    marks = xp.astype(all_signs != 0, xp.int32)
    n = max(ops.known_maximum(xp.sum(marks, axis=1), problem.capacity), 1)
    chosen = xp.argsort(1 - marks, axis=1, stable=True)[:, :n, :]
    slope = xp.where(all_signs == 0, 0.0, now.gradient - problem.threshold * all_signs)
    coef, signs, slope, ridge = (
        _take(a, chosen) for a in (now.coef, all_signs, slope, problem.ridge)
    )
    columns, active = problem.columns.only(chosen), xp.abs(signs)

    # Copies of a column share their weight, and so can take up all the room. If the search then
    # stalls, a slight tilt slides the weight along the dependence, at no cost, until one is zero.
    crowded = count(coef != 0, coef) >= problem.capacity + (problem.capacity == p)
    crowded &= now.repeats > 0
    tilt = epsilon(coef) ** 0.6 * norm(coef) * arbitrary_column(n, coef)
    direction = columns.solve(active, ridge, xp.where(crowded, slope + tilt, slope))

    shrinks = direction * signs < 0
    at_zero = xp.where(shrinks, -coef / xp.where(shrinks, direction, 1.0), xp.inf)
    stops = xp.sort(at_zero, axis=1)
    tried = [stops[:, 2**i - 1 : 2**i, :] for i in range(min(n.bit_length(), STOPS_TRIED))]
    lengths = capped(xp.concat([*tried, xp.ones_like(now.steps)], axis=-1), 1.0)
    dropped = at_zero <= lengths
    moves = xp.where(dropped, -coef, lengths * direction)
    gains = total(moves * (slope - (columns.times(moves) + ridge * moves) / 2))
    best = xp.argmax(xp.where(crowded, 0.0, gains), axis=-1, keepdims=True)
    move, dropped = (_take(a.mT, best).mT for a in (moves, dropped))

    place = floored(xp.cumulative_sum(marks, axis=1, dtype=chosen.dtype) - 1, 0)
    signs = xp.where(all_signs == 0, 0.0, _take(xp.where(dropped, 0.0, signs), place))
    coef = xp.where(signs == 0, 0.0, _take(coef + move, place))
    repeats = xp.where(everywhere(signs == now.signs), now.repeats + 1, 0.0)
    return _search_at(problem, coef, signs, everywhere(~dropped), repeats, now.steps + 1)


def _take(a: Array, rows: Array) -> Array:
    """`pick_rows`, by whole rows, which is several times faster for a matrix."""
    xp, (batch, length, width) = namespace(a), a.shape
    if batch == 1:
        return xp.take(a, rows[0, :, 0], axis=1)
    starts = xp.cumulative_sum(xp.full_like(rows[:, :1, :], length), axis=0) - length
    taken = xp.take(xp.reshape(a, (-1, width)), xp.reshape(rows + starts, (-1,)), axis=0)
    return xp.reshape(taken, (batch, -1, width))
