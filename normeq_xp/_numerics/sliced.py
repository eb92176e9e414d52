"""Matrix products in extra precision, made of ordinary matrix products.

Each operand is cut into slices on a grid so coarse that the product of two slices, sum included,
has no rounding error. Only the products of the small remainders are rounded. The idea is from
Ozaki, Ogita, Oishi and Rump, "Error-free transformations of matrix multiplication" (2012).

The matrix is large and the vectors few, so the matrix gets few wide slices, and the vectors two
narrow ones for each of those.
"""

from math import ceil, log2
from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .dense import epsilon, largest, power_of_two, smallest
from .pair import Pair, exact_sum, significant_bits

#: Two slices of float64 leave an error near eps², all that a `Pair` can hold.
FULL_DEPTH = 2

#: Rows per block of a sliced pass. Longer sums would leave fewer bits for the slices.
LONGEST_SUM = 4096


class Sliced(NamedTuple):
    """A matrix as `sum(slices) + remainder`. With no slices, products are plain ones."""

    slices: tuple[Array, ...]
    remainder: Array

    @staticmethod
    def of(matrix: Array, depth: int, low: Array | None = None) -> "Sliced":
        """Cut `matrix + low` into `depth` slices, on one grid for each problem."""
        if depth == 0:
            return Sliced((), matrix)
        size = namespace(matrix).maximum(largest(matrix), -smallest(matrix))
        bits = 2 * _vector_bits(matrix, max(matrix.shape[1:]))
        slices, remainders = _cut(matrix, size, bits, depth)
        return Sliced(tuple(slices), remainders[-1] if low is None else remainders[-1] + low)

    @property
    def transposed(self) -> "Sliced":
        return Sliced(tuple(a.mT for a in self.slices), self.remainder.mT)

    def times(self, vectors: Pair) -> Pair:
        """The product, with an error of `rounding(...)` times the sizes of the operands."""
        rounded = self.remainder @ vectors.high
        if not self.slices:
            return Pair.of(rounded)
        xp, depth, k = namespace(rounded), len(self.slices), rounded.shape[-1]
        bits = _vector_bits(rounded, max(self.remainder.shape[1:]))
        size = largest(xp.abs(vectors.high), -2)
        pieces, remainders = _cut(vectors.high.mT, size.mT, bits, 2 * depth)
        rounded, exact = rounded.mT, []
        for level, matrix in enumerate(self.slices):
            used = 2 * (depth - level)
            stacked = xp.concat([*pieces[:used], remainders[used - 1] + vectors.low.mT], axis=-2)
            products = stacked @ matrix.mT  # transposed, so that each term is contiguous
            exact += [products[:, i * k : (i + 1) * k, :] for i in range(used)]
            rounded = rounded + products[:, used * k :, :]
        high = exact[0]
        for term in exact[1:]:
            high, error = exact_sum(high, term)
            rounded = rounded + error
        return exact_sum(high.mT, rounded.mT)


def rounding(like: Array, depth: int, width: int) -> float:
    """The relative error of products at `depth` whose sums have up to `width` terms."""
    eps = epsilon(like)
    if depth == 0:
        return eps / 2
    # The grid follows the largest entry, which is several times the typical one.
    return 8 * eps * max(2.0 ** (-2 * depth * _vector_bits(like, width)), eps)


def _vector_bits(like: Array, terms: int) -> int:
    """A third of the bits that a sum of `terms` products leaves. The matrix gets the rest."""
    return max(
        (significant_bits(namespace(like), like.dtype) - ceil(log2(max(terms, LONGEST_SUM)))) // 3,
        1,
    )


def _cut(a: Array, size: Array, bits: int, count: int) -> tuple[list[Array], list[Array]]:
    """Slices of `bits` bits each from `a`, which `size` bounds, and what is left after each."""
    # Adding this and taking it away again rounds to the grid of the first slice.
    shifter = power_of_two(size) * (1.5 * 2.0 ** (significant_bits(namespace(a), a.dtype) - bits))
    ops, slices, remainders = backend_of(a), [], []
    for level in range(count):
        shift = shifter * 2.0 ** (-bits * level)
        piece = ops.elementwise(ops.xp.add, a, shift)
        piece -= shift
        a = ops.elementwise(ops.xp.subtract, a, piece)
        slices.append(piece)
        remainders.append(a)
    return slices, remainders
