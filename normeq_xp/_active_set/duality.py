"""The duality gap of an elastic net, which scikit-learn reports and the search does not need."""

from .._backends import Array, namespace
from .._design.scaling import Scaling
from .._numerics.dense import floored, largest, or_one, total
from .normalised import Normalised


def duality_gaps(
    problem: Normalised, scaling: Scaling, coef: Array, alpha: Array, l1_ratio: float
) -> Array:
    """For each column of `coef`, the objective less that of a dual point made from its residual.

    All is in the caller's units. Any bounds must be those of `positive`, and there are no factors.
    """
    xp, l1, l2 = namespace(coef), alpha * l1_ratio, alpha * (1 - l1_ratio)
    x_scale, y_scale = or_one(problem.x_scale), problem.y_scale
    own = coef * (y_scale / x_scale)
    slopes = problem.correlations - problem.columns.times(own)
    pulls = slopes / x_scale / y_scale  # the mean product of each column with the residual
    sizes = xp.abs(pulls) if problem.bounds is None else floored(pulls, 0.0)
    spare = l1 * xp.abs(coef)
    if l1_ratio < 1:  # any residual is feasible
        excess = floored(sizes - l1, 0.0)
        return total(spare + (l2 * coef / 2 - pulls) * coef + excess * excess / or_one(2 * l2))
    strongest = largest(sizes, -2)
    shrink = xp.where(strongest > l1, l1 / or_one(strongest), 1.0)
    unexplained = xp.sign(scaling.y_spread) - total(own * (problem.correlations + slopes))
    return unexplained * ((1 - shrink) / y_scale) ** 2 / 2 + total(spare - shrink * pulls * coef)
