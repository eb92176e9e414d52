"""Numbers held as the unevaluated sum of two floats, for twice the precision.

The sums are Knuth's and the products Dekker's. No product that feeds a sum is ever rounded, so a
compiler may fuse the two without changing the result.
"""

from math import ceil, log2
from typing import Any, NamedTuple

from .._backends import Array, namespace
from .dense import float_limits


class Pair(NamedTuple):
    """`high + low`, where `high` is the nearest float."""

    high: Array
    low: Array

    @staticmethod
    def of(a: Array) -> "Pair":
        return Pair(a, namespace(a).zeros_like(a))

    def plus(self, other: "Pair | Array") -> "Pair":
        if isinstance(other, Pair):
            high, low = exact_sum(self.high, other.high)
            return exact_sum(high, low + (self.low + other.low))
        high, low = exact_sum(self.high, other)
        return exact_sum(high, low + self.low)

    def minus(self, other: "Pair") -> "Pair":
        return self.plus(Pair(-other.high, -other.low))

    def times(self, factor: "Pair | Array") -> "Pair":
        if isinstance(factor, Pair):
            return self.times(factor.high).plus(self.high * factor.low)
        high, low = exact_product(self.high, factor)
        return exact_sum(high, low + self.low * factor)


def exact_sum(a: Array, b: Array) -> Pair:
    high = a + b
    from_b = high - a
    return Pair(high, (a - (high - from_b)) + (b - from_b))


def exact_product(a: Array, b: Array) -> Pair:
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    high, low = exact_sum(a_high * b_high, a_high * b_low + a_low * b_high)
    return Pair(high, low + a_low * b_low)


def significant_bits(xp: Any, dtype: Any) -> int:
    return 1 - round(log2(float_limits(xp, dtype)[0]))


def _halves(a: Array) -> tuple[Array, Array]:
    """Two floats of half the bits each, whose sum is `a`."""
    swollen = a * 2.0 ** ceil(significant_bits(namespace(a), a.dtype) / 2) + a
    high = swollen - (swollen - a)
    return high, a - high
