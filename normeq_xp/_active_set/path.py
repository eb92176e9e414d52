"""The lasso for a grid of alphas and several targets, as many at a time as a block holds.

The grid is cut into equal stretches, and a lane walks down each. The path is linear between its
kinks, so a search starts on the line through the last two answers, and often has nothing to do.
"""

from functools import partial
from math import ceil
from typing import NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._numerics.dense import capped, finite, pick_rows
from . import search
from .columns import repeated
from .normalised import Normalised
from .search import Outcome

#: The lanes' systems fill this share of a block, so that they and their copies stay in cache.
SHARE_OF_BLOCK = 0.5


class Settings(NamedTuple):
    l1_ratio: float
    max_iter: int  #: for each alpha and target
    tol: float


class _Point(NamedTuple):
    alpha: Array
    coef: Array


#: The rounds done, the last answer and the one before it, and all the outcomes so far.
_Walk = tuple[Array, _Point, _Point, Outcome]


def lanes_for(p: int, like: Array) -> int:
    """How many searches over `p` columns should run at once, in all the problems together."""
    return int(SHARE_OF_BLOCK * backend_of(like).block_elements(like)) // (p * p)


def solve(problem: Normalised, alphas: Array, settings: Settings) -> Outcome:
    """For a grid `(batch, A, 1)`, or alphas `(batch, 1, k)`: arrays `(batch, A, p or 1, k)`."""
    xp = namespace(alphas)
    coef, steps, optimality, finished = in_own_units(problem, alphas, settings)
    valid = ((problem.y_scale >= 0) & (alphas >= 0) & xp.isfinite(alphas))[:, :, None, :]
    coef, optimality = (xp.where(valid, a, xp.nan) for a in (problem.restored(coef), optimality))
    return Outcome(coef, steps, optimality, finished & valid)


def in_own_units(problem: Normalised, alphas: Array, settings: Settings) -> Outcome:
    """`solve`, in the units of the search."""
    xp, (batch, p, k), length = namespace(alphas), problem.correlations.shape, alphas.shape[1]
    if length == k == 1:
        outcome = search.solve(problem.lasso(alphas, settings.l1_ratio), None, settings.max_iter)
        return map_arrays(lambda a: a[:, None, ...], outcome)
    lanes = max(lanes_for(p, alphas) // batch, 1)
    walk = partial(_walk, problem, settings, _even_share(length, max(lanes // k, 1)))
    targets = problem.correlations, problem.y_scale, xp.broadcast_to(alphas, (batch, length, k))
    runs = map_arrays(lambda a: xp.moveaxis(_cut(a.mT, _even_share(k, lanes)), 1, 0), targets)
    return map_arrays(partial(_by_target, k), backend_of(alphas).map(walk, runs))


def _walk(
    problem: Normalised, settings: Settings, stretches: int, targets: tuple[Array, ...]
) -> Outcome:
    """The paths of a few `targets`, which are rows. Returns `(batch, targets, A, p or 1)`."""
    correlations, y_scale, alphas = targets
    ops, (batch, k, length), p = backend_of(alphas), alphas.shape, correlations.shape[-1]
    xp, lanes, rounds = ops.xp, batch * k * stretches, ceil(length / stretches)

    def for_lanes(a: Array) -> Array:
        return repeated(xp.reshape(a, (batch * k, -1, 1)), stretches)

    shared = problem._replace(columns=None, correlations=None, y_scale=None)  # type: ignore[arg-type]
    problem = map_arrays(lambda a: repeated(a, k * stretches), shared)._replace(
        columns=problem.columns, correlations=for_lanes(correlations), y_scale=for_lanes(y_scale)
    )
    alphas = xp.reshape(alphas, (batch * k, length, 1))
    order = xp.argsort(-alphas, axis=1)
    grid = xp.reshape(_cut(pick_rows(alphas, order), rounds, stretches), (lanes, rounds, 1))
    places = ops.arange(rounds, alphas)[:, None]

    def advance(state: _Walk) -> _Walk:
        done, last, before, outcomes = state
        alpha = xp.take(grid, xp.astype(done, order.dtype), axis=1)
        start = _extrapolated(before, last, alpha)
        outcome = search.solve(problem.lasso(alpha, settings.l1_ratio), start, settings.max_iter)
        point, here = _Point(alpha, outcome.coef), places == done
        outcomes = map_arrays(lambda new, old: xp.where(here, new.mT, old), outcome, outcomes)
        return done + 1, point, last, outcomes

    zero = ops.full((lanes, rounds, 1), 0.0, alphas)
    nothing = Outcome(ops.full((lanes, rounds, p), 0.0, alphas), zero, zero, zero > 0)
    origin = _Point(ops.full((lanes, 1, 1), xp.inf, alphas), ops.full((lanes, p, 1), 0.0, alphas))
    first = ops.full((1,), 0.0, alphas), origin, origin, nothing
    outcomes = ops.loop(lambda state: state[0] < rounds, advance, first)[-1]
    back = xp.argsort(order, axis=1)

    def as_given(a: Array) -> Array:
        a = pick_rows(xp.reshape(a, (batch * k, stretches * rounds, -1)), back)
        return xp.reshape(a, (batch, k, length, -1))

    return map_arrays(as_given, outcomes)


def _extrapolated(before: _Point, last: _Point, alpha: Array) -> Array:
    """On the line through two points, no further on than they lie apart, and with their signs."""
    share = capped(finite((alpha - last.alpha) / (last.alpha - before.alpha)), 1.0)
    coef = last.coef + share * (last.coef - before.coef)
    return namespace(coef).where(coef * last.coef > 0, coef, 0.0)


def _even_share(total: int, most: int) -> int:
    """The least size of part that cuts `total` into as few parts as `most` does."""
    return ceil(total / ceil(total / most))


def _cut(a: Array, length: int, parts: int | None = None) -> Array:
    """The rows of `a` in parts of this length, on a new axis. The last row fills up the end."""
    xp, (batch, rows, width) = namespace(a), a.shape
    if missing := (parts or ceil(rows / length)) * length - rows:
        a = xp.concat([a, xp.broadcast_to(a[:, -1:, :], (batch, missing, width))], axis=1)
    return xp.reshape(a, (batch, -1, length, width))


def _by_target(k: int, runs: Array) -> Array:
    """From `(runs, batch, targets, A, n)` to `(batch, A, n, k)`."""
    xp = namespace(runs)
    runs = xp.permute_dims(runs, (1, 3, 4, 0, 2))
    return xp.reshape(runs, (*runs.shape[:3], -1))[..., :k]
