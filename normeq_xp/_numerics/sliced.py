"""Matrix products in extra precision, made of ordinary matrix products.

Each operand is cut into slices on a grid so coarse that the product of two slices, sum included,
has no rounding error. Only the products of the small remainders are rounded. The idea is from
Ozaki, Ogita, Oishi and Rump, "Error-free transformations of matrix multiplication" (2012).

The matrix is large and the vectors few, so the matrix gets few wide slices, and the vectors two
narrow ones for each of those.
"""

from collections.abc import Sequence
from math import ceil, log2
from typing import NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .dense import epsilon, largest, power_of_two, smallest
from .pair import Pair, significant_bits

#: Two slices of float64 leave an error near eps², all that a `Pair` can hold.
FULL_DEPTH = 2

#: Sums over the rows go in runs of this length. Longer ones would leave fewer bits for the slices.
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
        bits = 2 * _vector_bits(matrix, matrix.shape[-1])
        slices, remainders = _cut(matrix, size, bits, depth)
        remainder = remainders[-1]
        if low is not None:
            remainder += low
        return Sliced(tuple(slices), remainder)

    def times(self, vectors: Pair) -> Pair:
        """The product, with an error of `rounding(...)` times the sizes of the operands."""
        return self._product(vectors, self.remainder.shape[-1])

    def cross(self, vectors: Pair) -> Pair:
        """The product of the transpose, likewise, however many the rows."""
        ops, (batch, rows, columns) = backend_of(vectors.high), self.remainder.shape
        if rows <= LONGEST_SUM or not self.slices:
            return map_arrays(lambda a: a.mT, self)._product(vectors, columns)

        def in_runs(a: Array) -> Array:
            if missing := -rows % LONGEST_SUM:
                a = ops.xp.concat([a, ops.full((batch, missing, a.shape[-1]), 0.0, a)], axis=1)
            return ops.xp.reshape(a, (-1, LONGEST_SUM, a.shape[-1]))

        runs = map_arrays(in_runs, self).cross(map_arrays(in_runs, vectors))
        return map_arrays(lambda a: ops.xp.reshape(a, (batch, -1, *a.shape[1:])), runs).total()

    def _product(self, vectors: Pair, columns: int) -> Pair:
        ops = backend_of(vectors.high)
        rounded = ops.product(self.remainder, vectors.high)
        if not self.slices:
            return Pair.of(rounded)
        xp, depth, k = ops.xp, len(self.slices), rounded.shape[-1]
        size = largest(xp.abs(vectors.high), -2)
        bits = _vector_bits(rounded, columns)
        pieces, remainders = _cut(vectors.high.mT, size.mT, bits, 2 * depth)
        rounded, exact = rounded.mT, []
        for level, matrix in enumerate(self.slices):
            used = 2 * (depth - level)
            stacked = xp.concat([*pieces[:used], remainders[used - 1] + vectors.low.mT], axis=-2)
            products = ops.product(stacked, matrix.mT)  # transposed, so each term is contiguous
            exact += [products[:, i * k : (i + 1) * k, :] for i in range(used)]
            rounded = rounded + products[:, used * k :, :]
        return map_arrays(lambda a: a.mT, Pair.sum_of(exact, rounded))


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


def _cut(a: Array, size: Array, bits: int, count: int) -> tuple[Sequence[Array], Sequence[Array]]:
    """Slices of `bits` bits each from `a`, which `size` bounds, and what is left after each."""
    ops = backend_of(a)
    lift = 1.5 * 2.0 ** significant_bits(ops.xp, a.dtype)
    parts = ops.cut(a, power_of_two(size), *(lift / 2 ** (bits * n) for n in range(1, count + 1)))
    return parts[::2], parts[1::2]
