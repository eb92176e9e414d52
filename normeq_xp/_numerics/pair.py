"""Numbers held as the unevaluated sum of two floats, for twice the precision.

The sums are Knuth's and the products Dekker's. No product that feeds a sum is ever rounded, so a
compiler may fuse the two without changing the result.
"""

from collections.abc import Callable, Sequence
from math import ceil, log2
from typing import Any, NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .dense import float_limits


class Pair(NamedTuple):
    """`high + low`, where `high` is the nearest float."""

    high: Array
    low: Array

    @staticmethod
    def of(a: Array) -> "Pair":
        return Pair(a, namespace(a).zeros_like(a))

    @staticmethod
    def sum_of(terms: Sequence[Array], small: Array) -> "Pair":
        """The sum of `terms`, and of an array so `small` beside them that it may be rounded."""
        return _pair(_gathered, small, *terms)

    def plus(self, other: "Pair | Array") -> "Pair":
        if isinstance(other, Pair):
            return _pair(_added, *self, *other)
        return Pair.sum_of([self.high, other], self.low)

    def minus(self, other: "Pair") -> "Pair":
        return _pair(_subtracted, *self, *other)

    def times(self, factor: "Pair | Array") -> "Pair":
        splitter = _splitter(self.high)
        if isinstance(factor, Pair):
            return _pair(_multiplied, *self, *factor, splitter)
        return _pair(_scaled, *self, factor, splitter)

    def total(self) -> "Pair":
        """The sum along the second of four axes, by halves."""
        ops, (batch, count, *shape) = backend_of(self.high), self.high.shape
        parts = self
        if missing := 2 ** ceil(log2(count)) - count:
            padding = ops.full((batch, missing, *shape), 0.0, self.high)
            parts = map_arrays(lambda a: ops.xp.concat([a, padding], axis=1), self)
        while half := parts.high.shape[1] // 2:
            high, low = parts
            parts = Pair(high[:, :half, ...], low[:, :half, ...])
            parts = parts.plus(Pair(high[:, half:, ...], low[:, half:, ...]))
        return map_arrays(lambda a: a[:, 0, ...], parts)


def exact_sum(a: Array, b: Array) -> Pair:
    return _pair(_two_sum, a, b)


def exact_product(a: Array, b: Array) -> Pair:
    return _pair(_two_product, a, b, _splitter(a))


def significant_bits(xp: Any, dtype: Any) -> int:
    return 1 - round(log2(float_limits(xp, dtype)[0]))


def _splitter(a: Array) -> float:
    return 2.0 ** ceil(significant_bits(namespace(a), a.dtype) / 2)


# Each formula below is one kernel on a GPU.
Parts = tuple[Array, Array]


def _pair(formula: Callable[..., Parts], *operands: Array) -> Pair:
    return Pair(*backend_of(operands[0]).pointwise(formula, *operands))


def _two_sum(_: Any, a: Array, b: Array) -> Parts:
    high = a + b
    from_b = high - a
    return high, (a - (high - from_b)) + (b - from_b)


def _ordered_sum(large: Array, small: Array) -> Parts:
    """`_two_sum` in half the steps, where it is known which is larger."""
    high = large + small
    return high, small - (high - large)


def _gathered(xp: Any, low: Array, high: Array, *terms: Array) -> Parts:
    for term in terms:
        high, error = _two_sum(xp, high, term)
        low = low + error
    return _two_sum(xp, high, low)


def _added(xp: Any, a: Array, a_low: Array, b: Array, b_low: Array) -> Parts:
    return _gathered(xp, a_low + b_low, a, b)


def _subtracted(xp: Any, a: Array, a_low: Array, b: Array, b_low: Array) -> Parts:
    return _gathered(xp, a_low - b_low, a, -b)


def _two_product(_: Any, a: Array, b: Array, splitter: float) -> Parts:
    (a_high, a_low), (b_high, b_low) = _halves(a, splitter), _halves(b, splitter)
    high, low = _ordered_sum(a_high * b_high, a_high * b_low + a_low * b_high)
    return high, low + a_low * b_low


def _scaled(xp: Any, a: Array, a_low: Array, b: Array, splitter: float) -> Parts:
    high, low = _two_product(xp, a, b, splitter)
    return _ordered_sum(high, low + a_low * b)


def _multiplied(xp: Any, a: Array, a_low: Array, b: Array, b_low: Array, splitter: float) -> Parts:
    high, low = _two_product(xp, a, b, splitter)
    return _ordered_sum(high, low + (a_low * b + a * b_low))


def _halves(a: Array, splitter: float) -> Parts:
    """Two floats of half the bits each, whose sum is `a`."""
    swollen = a * splitter + a
    high = swollen - (swollen - a)
    return high, a - high
