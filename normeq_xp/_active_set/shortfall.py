"""Whether a default grid ends too soon, by what its last answer still lacks of least squares.

`grid.ends` can only estimate that, and from a Gram matrix, which hides a small enough difference of
columns. Here the answer is at hand, and least squares comes from the rows. Whether a lasso can turn
the shortfall into a lower test error is left to the scores. All is in the units of the search.
"""

from math import inf
from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._design.sparse import LARGEST_SIDE
from .._numerics.dense import (
    anywhere,
    count,
    epsilon,
    floored,
    largest,
    may_hold,
    or_one,
    smallest,
    total,
)
from . import grid
from .columns import DAMPING, SPARE_COLUMNS, UnitColumns, take
from .normalised import Normalised
from .path import Settings
from .search import GRADIENT_NOISE

#: A score is still falling if it loses this share over this many of the last alphas. A fold has
#: fewer rows than the table, and may lack much where the fit of all rows lacks little.
STEEP_FALL, LAST_STRETCH = 0.1, 10

#: A bound holds a coefficient, and a lesser alpha would not free it, if its pull is this many times
#: what the penalty resists. Between nearly parallel columns the ratio is about 1.
PRESSED = 2

#: A fold trains on at least this share of the rows, for all that is assumed of a splitter.
LEAST_TRAINING = 0.8

#: A shortfall is worth scoring if each of its directions holds this many times what one of the
#: residual does. A test of significance would pass nothing in a nearly square table.
LEAST_F_RATIO = 2

#: A longer grid is coarser, so it must divide the error by this. Less is luck as often as not.
WORTH_A_CHANGE = 1 + grid.WORTH_FINDING

#: Or by this, if its searches do not end, since the fit is then no longer `ok`.
WORTH_A_WARNING = 1.1


class End(NamedTuple):
    """Where a scored grid ends."""

    alpha: Array
    coef: Array
    least_error: Array  #: each target's best score on the grid
    is_falling: Array  #: whether its score still falls

    @staticmethod
    def of(problem: Normalised, alphas: Array, path: Array, mse: Array) -> "End":
        """`mse` is a share of the target's variance."""
        coef = problem.scaled(path[:, -1, ...])
        before = mse[:, -1 - LAST_STRETCH : -LAST_STRETCH, :]
        is_falling = mse[:, -1:, :] < (1 - STEEP_FALL) * before
        return End(alphas[:, -1:, :], coef, smallest(mse, -2), is_falling)


class Limit(NamedTuple):
    """Least squares, which the path tends to."""

    coef: Array
    unexplained: Array
    held: Array  #: what it explains and the `End` does not
    rank: Array

    def test_error(self, rows: Array) -> Array:
        """What it will hardly exceed on new rows. Huge, if too few are spare to tell."""
        spare, eps = floored(rows - self.rank, 1.0), epsilon(rows)
        length = floored(spare**0.5 - grid.CHANCE, eps)  # of the residual, in deviations, at least
        return floored(self.unexplained, eps) * (rows / length) ** 2 / spare


def is_possible(
    problem: Normalised, settings: Settings, end: End, rows: Array, folds: int
) -> Array:
    """A test for the price of a step of the search, which clears an ordinary table."""
    xp, coef = namespace(rows), end.coef
    pull, length = problem.correlations - problem.columns.times(coef), total(xp.abs(coef))
    noise = GRADIENT_NOISE * epsilon(rows) * (1 + length)
    left = xp.sign(largest(xp.abs(problem.correlations), -2))  # a constant target has norm 0
    left = left - total(coef * (problem.correlations + pull))
    is_tall = rows >= grid.ROWS_PER_COLUMN * coef.shape[1]
    is_short = left + noise * length > _worth_finding(end, 0 * left, is_tall)
    if settings.l1_ratio == 1:  # once the folds interpolate, a lesser alpha changes no score
        has_room = count(coef != 0, rows) < max(LEAST_TRAINING, 1 - 1 / folds) * rows
        is_short &= has_room | end.is_falling
    if not may_hold(is_short):
        return anywhere(is_short)
    seen, hidden = _by_gram_matrix(*_next_in_line(problem, settings, end, pull))
    held = xp.where(hidden > noise, left, seen) + noise * length
    return anywhere(is_short & (held > _worth_finding(end, left - held, is_tall)))


def last_alpha(
    problem: Normalised, settings: Settings, end: End, limit: Limit, rows: Array
) -> Array:
    """Where the grid should end to try for the shortfall. Infinite if that is small, or noise."""
    xp, (coef, unexplained, held, rank) = namespace(rows), limit
    is_tall = rows >= grid.ROWS_PER_COLUMN * rank
    directions = floored(rank - count(end.coef != 0, rows), 1.0)
    unexplained = floored(unexplained, DAMPING * epsilon(rows))
    is_noise = (rows > rank) & (held * (rows - rank) < LEAST_F_RATIO * directions * unexplained)
    is_short = (held > _worth_finding(end, unexplained, is_tall)) & (end.is_falling | ~is_noise)
    to_threshold, to_ridge = grid.penalty_parts(problem, settings)
    charge = total(to_threshold * xp.abs(coef) + to_ridge * coef**2)
    further = grid.may_hold_back(unexplained, held, is_tall) / or_one(charge)
    return smallest(xp.where(is_short & (charge > 0), further, inf))


def _worth_finding(end: End, unexplained: Array, is_tall: Array) -> Array:
    xp = namespace(is_tall)
    error = xp.where(is_tall, unexplained, xp.where(end.is_falling, 0.0, end.least_error))
    return floored(grid.WORTH_FINDING * error, DAMPING * epsilon(error))


def _by_gram_matrix(columns: UnitColumns, pull: Array, free: Array) -> tuple[Array, Array]:
    """What a step to least squares gains, and the largest pull along directions that it misses.

    Those keep a pull however weak they are, and exact dependences keep only its rounding.
    """
    xp, damping = namespace(pull), DAMPING * epsilon(pull)
    step = columns.solve(free, 0 * free, free * pull)
    missed = columns.solve(free, 0 * free, damping * step)
    return total(step * pull), damping * largest(xp.abs(missed), -2)


def _next_in_line(
    problem: Normalised, settings: Settings, end: End, pull: Array
) -> tuple[UnitColumns, Array, Array]:
    """Columns that have a Gram matrix, their pulls, and 1 for those that a lesser alpha could move.

    Of a wide table, they are those nearest to entering. One parallel to an active column is as near
    as any.
    """
    ops, columns = backend_of(pull), problem.columns
    xp, (to_threshold, to_ridge) = ops.xp, grid.penalty_parts(problem, settings)
    resisted = end.alpha * (to_threshold + to_ridge * xp.abs(end.coef)) + DAMPING * epsilon(pull)
    ratio = xp.abs(pull) / resisted
    ratio = largest(xp.where(ratio > PRESSED, -1.0, xp.where(end.coef != 0, 1.0, ratio)), -1)
    free = xp.astype(ratio >= 0, pull.dtype)
    if isinstance(columns, UnitColumns) and columns.height is None:
        return columns, pull, free
    most = min((columns.height or 0) + SPARE_COLUMNS, pull.shape[1], LARGEST_SIDE)
    chosen = ops.least_rows(-ratio, most)
    return columns.only(chosen), take(pull, chosen), take(free, chosen)
