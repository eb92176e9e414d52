"""What rounding takes from the raw products of features that lie far from zero."""

from .._backends import Array, namespace
from .._numerics.dense import epsilon, largest, or_one, smallest
from .design import Design
from .scatter import feature_spread

#: Raw powers may have lost a direction if the top one keeps under this share of the digits
#: of the features' spread. The rest is a margin for the conditioning of the centred powers.
BURIED_DIGITS = 2 / 3


def is_buried(mean: Array, deviation: Array, degree: int) -> Array:
    """Whether the top raw power of some feature may differ from the lower ones by only rounding."""
    xp = namespace(mean)
    share = xp.where(deviation > 0, deviation / (xp.abs(mean) + 2 * deviation), 1.0)
    return smallest(share) ** degree < epsilon(mean) ** BURIED_DIGITS


def raw_spread(design: Design) -> tuple[Array, Array]:
    """The mean and the deviation of the features that are multiplied into the raw terms."""
    mean, deviation = feature_spread(design)
    return mean + design.base.high if design.base else mean, deviation


def product_rounding(mean: Array, deviation: Array, rounding: Array | float) -> Array:
    """The largest share of a raw product's variation that is lost in forming it.

    Near 1 the product passes for a constant, so no later check sees it. A feature that varies by
    only its own `rounding` is a constant, and has nothing to lose.
    """
    xp, level = namespace(mean), namespace(mean).abs(mean)
    varies = 2 * deviation > rounding * level
    return epsilon(mean) * largest(xp.where(varies, level / or_one(deviation), 0.0))
