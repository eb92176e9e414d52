"""How much of a column is rounding: that of its own number type, and that of our arithmetic.

See "Rank" in docs/error-analysis.md.
"""

from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._numerics.dense import capped, epsilon, floored, or_one, total
from .design import Design
from .polynomial import expand

#: A factorisation leaves a dependence under this many eps of its columns' centred norms.
RANK_CUTOFF = 32

#: A stored number is off by a quarter of an eps or so, and one computed from many others by a few.
INPUT_ROUNDINGS = 4

#: In eps, the most that one operation rounds. A dependence took about one for each of its columns.
ROUNDING_PER_COLUMN = 0.5

#: A dependence has two sides, though one may be the constant.
FEWEST_COLUMNS = 2.0

#: In eps of its spread. A column near zero may be what is left of larger numbers, as Fahrenheit
#: is of Kelvin, and keeps their rounding.
CANCELLED_ROUNDINGS = 64

#: Types with a coarser eps than this only store numbers, which were computed in a wider one.
STORAGE_EPS = 2.0**-16

#: A column that varies keeps its own direction: at most this share of its spread is rounding.
LARGEST_NOISE = 0.25


def allowance(eps: float) -> float:
    """The share of a number's size that rounding can explain, in a type with this eps."""
    return eps if eps > STORAGE_EPS else INPUT_ROUNDINGS * eps


def one_eps(noise: Array, rounding: Array | float) -> Array:
    """The part of `noise`, made by the allowance `rounding`, that is one eps of the same type."""
    xp = namespace(noise)
    is_storage = rounding + xp.zeros_like(noise) > allowance(STORAGE_EPS)
    return xp.where(is_storage, noise, noise / INPUT_ROUNDINGS)


def members(right: Array, values: Array) -> Array:
    """How many unit columns take part in each direction of their SVD.

    One counts in full if it adds more to the combination than is left of that. Chance gives the
    others about 1 / rows each.
    """
    return total(capped(abs(right) / or_one(values), 1.0) ** 2)


class Grain(NamedTuple):
    """One eps of each feature's own type, times two of its norms, `(batch, features, 1)`."""

    of_size: Array
    of_spread: Array

    def among(self, columns: Array) -> Array:
        """How far each may be off, if one of so many `columns` was computed from the others."""
        computed = ROUNDING_PER_COLUMN * floored(columns, FEWEST_COLUMNS) * self.of_size
        return namespace(columns).maximum(computed, CANCELLED_ROUNDINGS * self.of_spread)


def negligible(size: Array, eps: Array | float) -> Array:
    """The most that arithmetic with this `eps` can leave of something of this size."""
    return RANK_CUTOFF * eps * size


def input_rounding(design: Design, like: Array) -> Array | float:
    """The `allowance` of each feature, as a number or a row."""
    rounding = design.model.rounding
    if isinstance(rounding, tuple):
        return backend_of(like).asarray([[list(rounding)]], like, like.dtype)
    return rounding


def coarsest_rounding(design: Design) -> float:
    rounding = design.model.rounding
    return max(rounding) if isinstance(rounding, tuple) else rounding


def least_spread(design: Design, like: Array) -> float:
    """The share of its mean under which a deviation from sums may be that of a constant.

    Integers have no rounding, but the sums of a constant one do not cancel exactly.
    """
    return max(coarsest_rounding(design), design.model.degree * epsilon(like))


def worst_eps(design: Design, like: Array) -> float:
    """The eps for `negligible` that covers the rounding of the input as well as ours."""
    return max(epsilon(like), 2 * coarsest_rounding(design) / RANK_CUTOFF)


class Resolution(NamedTuple):
    """What tells a column that varies from a constant and its rounding, in the caller's units."""

    #: (batch, 1, p), from the least entry of each term to the largest, or a part of that
    ranges: Array
    rounding: Array | float  #: from `input_rounding`

    def constant(self, design: Design, mean: Array) -> Array:
        """For each term, whether its whole range is a few units in the last place."""
        xp, features, degree = namespace(mean), design.X.shape[-1], design.model.degree
        level = mean[..., :features]
        ranges, stored = self.ranges[..., :features], level + stored_origin(design)
        constant = ranges <= self.rounding * xp.abs(stored)
        if degree == 1:
            return constant
        # So is a product of constants, or one with a factor that is only rounding about zero.
        void = constant & (xp.abs(level) <= ranges)
        every, none = (expand(xp.astype(a, mean.dtype), degree) for a in (constant, ~void))
        flat = self.ranges <= negligible(xp.abs(mean), epsilon(mean))
        return (every == 1) | (none == 0) | xp.concat([constant, flat[..., features:]], axis=-1)


def stored_origin(design: Design) -> Array | float:
    """What leads from the design's features back to the numbers that were rounded."""
    return design.origin.high if design.origin else 0.0
