"""The ends of a default grid: where all penalised coefficients rest, and where none is held."""

from math import inf, log

from .._backends import Array, namespace
from .._numerics.dense import (
    epsilon,
    floored,
    largest,
    may_hold,
    or_one,
    smallest,
    smallest_normal,
    total,
)
from . import path
from .columns import DAMPING, UnitColumns
from .normalised import Normalised
from .path import Settings

#: A default grid ends where each column's threshold is at most this share of the largest pull. For
#: columns of one size that is scikit-learn's end.
LEAST_SPAN = 1e-3

#: And at most this share of the pull of the noise, which a close fit makes far smaller.
NOISE_SHARE = 1e-2

#: With fewer rows than this for each column, the residual in a fold says little of the noise.
ROWS_PER_COLUMN = 2

#: It goes further yet for a signal of this share of the squared error, as less would hardly move a
#: score. With few rows and no scores yet, the target's variance must stand for that error.
WORTH_FINDING = 1e-2

#: The length of noise in `n` directions is within this of `√n` deviations, 96 times in 100.
CHANCE = 1.5

#: At most this often, the largest of `p` entries of noise is taken for a signal.
FALSE_ALARMS = 0.05

#: For a signal, the grid ends within this share of the squared error of least squares.
EXCESS_SHARE = 1e-3

#: With few rows that would fit the noise, slowly, so it ends within this share of what was held.
HELD_SHARE = 1e-2


def ends(problem: Normalised, settings: Settings, rows: Array) -> tuple[Array, Array]:
    """The first alpha and the last, for all targets. `rows` are the degrees of freedom."""
    xp, (to_threshold, to_ridge) = namespace(rows), penalty_parts(problem, settings)
    coef, pulls = _at_rest(problem, settings)
    pulls = xp.where(to_threshold > 0, pulls, 0.0)
    first = or_one(largest(pulls / or_one(to_threshold + to_ridge * xp.abs(coef))))

    def end_at(threshold: Array) -> Array:
        # The smallest column feels the penalty most, in both of its parts.
        weight = largest(xp.maximum(to_threshold, to_ridge), -2)
        last = smallest(xp.where(threshold > 0, threshold / weight, inf))
        return xp.minimum(last, LEAST_SPAN * first)

    threshold, columns = LEAST_SPAN * largest(pulls, -2), problem.columns
    if not isinstance(columns, UnitColumns):
        return first, end_at(threshold)
    ones, correlations, eps = xp.ones_like(problem.x_scale), problem.correlations, epsilon(rows)
    free = columns.solve(ones, 0 * ones, correlations)
    unexplained = floored(1 - total(correlations * free), DAMPING * eps)
    is_tall = rows >= ROWS_PER_COLUMN * ones.shape[1]
    closer = xp.minimum(threshold, NOISE_SHARE * xp.sqrt(unexplained / rows))
    last = end_at(xp.where(is_tall, closer, threshold))

    # The difference of nearly parallel columns pulls weakly, however much it explains. A ridge
    # that pulls on the least-squares answer as the penalty does shows what `last` holds back.
    size = floored(xp.abs(free), eps)
    ridge = to_threshold / size + to_ridge
    charge = total(ridge * size**2)  # an alpha holds back at most this times itself
    least = WORTH_FINDING * xp.where(is_tall, unexplained, 1.0)
    if not may_hold(last * charge > least):
        return first, last
    shrunk = columns.solve(ones, last * smallest(ridge, -1), correlations)
    held = total((free - shrunk) * (2 * correlations - columns.times(free + shrunk)))
    is_short = (held > least) & _is_signal(free, shrunk, held / unexplained, rows)
    further = may_hold_back(unexplained, held, is_tall) / or_one(charge)
    return first, xp.minimum(last, smallest(xp.where(is_short, further, inf)))


def penalty_parts(problem: Normalised, settings: Settings) -> tuple[Array, Array]:
    """The threshold and the ridge of each column at an alpha of 1."""
    (to_threshold, to_ridge), l1_ratio = problem.penalty_units(), settings.l1_ratio
    return l1_ratio * problem.y_scale * to_threshold, (1 - l1_ratio) * to_ridge


def may_hold_back(unexplained: Array, held: Array, is_tall: Array) -> Array:
    """The share of the target's variance that the last alpha may cost, to find a signal."""
    return namespace(held).where(is_tall, EXCESS_SHARE * unexplained, HELD_SHARE * held)


def _is_signal(free: Array, shrunk: Array, gain: Array, rows: Array) -> Array:
    """Whether noise would not set the two answers so far apart. `gain` is relative to the residual.

    With rows to spare, this is an F test. Without, least squares must single out a column, since
    a lasso can find no other kind of signal there.
    """
    xp, p, squares = namespace(free), free.shape[1], free**2
    directions = total(xp.astype(2 * xp.abs(shrunk) < xp.abs(free), free.dtype))
    spare = xp.sqrt(floored(rows - p, 0.0)) - CHANCE
    stands_out = p * largest(squares, -2) > 2 * log(p / FALSE_ALARMS) * total(squares)
    return xp.where(spare > 0, gain * spare**2 > (xp.sqrt(directions) + CHANCE) ** 2, stands_out)


def _at_rest(problem: Normalised, settings: Settings) -> tuple[Array, Array]:
    """The answer under an endless penalty, and each pull on it that the bounds allow."""
    xp, box = namespace(problem.correlations), problem.box()
    coef = xp.zeros_like(problem.correlations)
    if problem.factors is None and box is None:
        return coef, xp.abs(problem.correlations)
    if problem.factors is not None:  # the columns without a penalty are fitted even so
        endless = xp.full_like(problem.y_scale, 1 / smallest_normal(coef))
        coef = path.in_own_units(problem, endless, settings._replace(l1_ratio=1.0)).coef[:, 0, ...]
    coef = coef if box is None else box.nearest(coef)
    pulls = problem.correlations - problem.columns.times(coef)
    if box is not None:
        pulls = xp.where(xp.where(pulls > 0, coef < box.upper, coef > box.lower), pulls, 0.0)
    # At the very kink, the rounding of the other coefficients could let one in.
    return coef, xp.abs(pulls) * (1 + DAMPING**2 * epsilon(pulls))
