"""Where an iteration on products of features has its origin.

With an intercept and no penalty, products about the centre span what the raw ones do, and are far
from parallel. So they are descended first. The least norm is in raw terms, so if they prove to be
dependent the raw ones are descended too. A penalty and the textbook step are in raw terms as well.
"""

from math import inf

from .._backends import Array, backend_of, map_arrays
from .._design.design import Design
from .._design.plane import Parameters, parameters_of
from .._design.raw_powers import is_buried, product_rounding
from .._design.rounding import input_rounding
from .._design.scatter import feature_spread
from .._direct.expansion import USELESS_ERROR, magnification
from .._direct.per_target import like_exact
from .._numerics.dense import anywhere, everywhere, largest, or_one, where_each
from .._numerics.pair import Pair
from .run import Outcome, Settings, iterate


def solve(design: Design, alpha: Array, settings: Settings) -> tuple[Parameters, Outcome]:
    """`alpha` is `(batch, 1, 1 or k)`. Derivatives are those of the exact answer."""
    fixed, *rest = map_arrays(backend_of(alpha).stop_gradient, (design, alpha, settings))
    if design.model.degree == 1:
        outcome = iterate(fixed, *rest)
    else:
        outcome, origin = _expanded(fixed, *rest)
        fixed = fixed._replace(origin=origin)
    parameters = parameters_of(fixed, outcome.plane, outcome.columns)
    return like_exact(parameters, design, alpha, "auto"), outcome


def _expanded(design: Design, alpha: Array, settings: Settings) -> tuple[Outcome, Pair]:
    """The outcome, and the origin of its terms."""
    ops, (centre, deviation) = backend_of(alpha), feature_spread(design)
    xp, degree = ops.xp, design.model.degree
    raw = design.origin or Pair(*[xp.zeros_like(centre)] * 2)
    mean = centre - raw.high
    in_raw_terms = _descended, design, alpha, settings, mean, deviation
    if not design.model.intercept or settings.learning_rate is not None:
        return _descended(*in_raw_terms[1:]), raw

    buried, size = is_buried(mean, deviation, degree), xp.abs(mean)
    is_far = (size > deviation) & (2 * deviation > input_rounding(design, alpha) * size)
    is_far = is_far & everywhere(alpha == 0) & (buried if design.is_wide else True)
    origin, shift = where_each(is_far, Pair.of(centre), raw), xp.where(is_far, -mean, 0.0)
    stretch = (1 + largest(xp.abs(shift) / or_one(deviation))) ** degree
    about = design._replace(origin=origin)
    first = _descended(about, alpha, settings, mean + shift, deviation, stretch)

    moved = anywhere(is_far) & anywhere(first.plane.coef != 0)  # zero is the same in any terms
    # About its centre, the square of a feature with two values can be constant, or nearly so.
    is_short = moved & (first.is_deficient | (first.live < design.columns))
    lost = product_rounding(first.columns.centre, first.columns.deviations, 0.0)
    gain = magnification(design, first.plane, first.columns, shift, deviation)
    error = xp.where(moved, (first.error + lost) * gain, first.error)
    # Among equal fits it has not the least norm in raw terms, so only its predictions are right.
    first = first._replace(error=xp.where(is_short, inf, error))

    again = is_short & ~buried
    second = ops.patch_seldom(again, first, in_raw_terms, in_raw_terms)
    if settings.tol is None:  # the difference is the squared error of the fitted values
        again = again & everywhere(second.unexplained - first.unexplained < USELESS_ERROR**2)
    return where_each(again, (second, raw), (first, origin))


def _descended(
    design: Design,
    alpha: Array,
    settings: Settings,
    mean: Array,
    deviation: Array,
    stretch: Array | float = 1.0,
) -> Outcome:
    """With an error that counts the rounding of products, of features with this spread."""
    outcome, degree = iterate(design, alpha, settings, stretch), design.model.degree
    # Powers may have hidden a direction, which the probe took for a dependence.
    hidden = outcome.is_deficient & is_buried(mean, deviation, degree) & anywhere(alpha == 0)
    error = outcome.error + product_rounding(mean, deviation, input_rounding(design, alpha))
    return outcome._replace(error=backend_of(alpha).xp.where(hidden, inf, error))
