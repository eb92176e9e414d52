"""The ends of a default grid: where all penalised coefficients rest, and where none is held."""

from math import inf

from .._backends import Array, namespace
from .._numerics.dense import epsilon, floored, largest, or_one, smallest, smallest_normal, total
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


def ends(problem: Normalised, settings: Settings, rows: Array) -> tuple[Array, Array]:
    """The first alpha and the last, for all targets. `rows` are the degrees of freedom."""
    xp, l1_ratio = namespace(rows), settings.l1_ratio
    (to_threshold, to_ridge), (coef, pulls) = problem.penalty_units(), _at_rest(problem, settings)
    to_threshold, to_ridge = l1_ratio * problem.y_scale * to_threshold, (1 - l1_ratio) * to_ridge
    pulls = xp.where(to_threshold > 0, pulls, 0.0)
    first = or_one(largest(pulls / or_one(to_threshold + to_ridge * xp.abs(coef))))

    threshold = LEAST_SPAN * largest(pulls, -2)
    if isinstance(problem.columns, UnitColumns) and problem.columns.gram is not None:
        ones, correlations = xp.ones_like(problem.x_scale), problem.correlations
        unexplained = 1 - total(correlations * problem.columns.solve(ones, 0 * ones, correlations))
        noise = xp.sqrt(floored(unexplained, DAMPING * epsilon(rows)) / rows)
        closer = xp.minimum(threshold, NOISE_SHARE * noise)
        threshold = xp.where(rows >= ROWS_PER_COLUMN * ones.shape[1], closer, threshold)
    # The smallest column feels the penalty most, in both of its parts.
    weight = largest(xp.maximum(to_threshold, to_ridge), -2)
    last = smallest(xp.where(threshold > 0, threshold / weight, inf))
    return first, xp.minimum(last, LEAST_SPAN * first)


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
