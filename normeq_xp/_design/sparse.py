"""The kernels over the rows of a sparse table, at a cost that follows its stored entries.

Centring would fill the table in. But a column that is zero in half of the rows has a mean under its
deviation, so that taking the mean from its sums afterwards costs one bit. Only the other columns
are shifted, and those are at least half full already.
"""

from math import ceil
from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._numerics.dense import or_one, power_of_two, total
from .._numerics.pair import Pair, significant_bits
from .._numerics.sliced import FULL_DEPTH
from .design import Block, Design, Units

#: The most rows or columns of a sparse table for which a square dense matrix is formed: 200 MB.
LARGEST_SIDE = 5_000

#: The bits beyond a float's that each depth of `sliced` adds to a product.
BITS_PER_DEPTH = 26

#: A table of whole numbers with up to this many bits is its own first slice.
WHOLE_BITS = 8


def is_too_large(design: Design) -> bool:
    """Whether the table is sparse, and neither its rows nor its columns can be factored."""
    is_large = design.is_sparse and min(design.X.shape[1:]) > LARGEST_SIDE
    return is_large and not design.has_penalty_matrix  # which is `p × p` already


def block_of(design: Design, units: Units | None = None) -> Block:
    """All the rows, with terms that are still sparse."""
    terms = design.X - design.origin.high if design.origin else design.X
    _, y, weights = Design(design.y[..., :0], *design[1:4]).block()
    if units is None:
        return Block(terms, y, weights)
    present = None if weights is None else namespace(y).sign(weights)
    _, y, weights = Block(y[..., :1], y, weights).scaled(units._replace(x=units.row))
    return Block(terms.scaled(present, units.x), y, weights)


class CentredTable(NamedTuple):
    """`table - roots @ mean`, as an operator: the columns less their means, times `roots`."""

    table: Array  #: sparse, and times `roots` already
    roots: Array  #: (1, m, 1), of the weights
    shift: Array  #: (1, 1, p), what has been taken from the columns of `table`
    mean: Array  #: (1, 1, p), what has not

    @staticmethod
    def of(block: Block, centred: bool) -> "CentredTable":
        terms, y, weights = block
        ops = backend_of(y)
        xp, zero = ops.xp, ops.full((1, 1, terms.shape[-1]), 0.0, y)
        scales = None if weights is None else xp.sqrt(weights)
        table, roots = terms.scaled(scales), xp.ones_like(y[..., :1]) if scales is None else scales
        if not centred:
            return CentredTable(table, roots, zero, zero)
        weight = or_one(total(roots * roots))
        mean = table.cross(roots).mT / weight
        shift = xp.where(2 * weight * mean * mean > table.column_squares(), mean, 0.0)
        if xp.any(shift):
            # Whole numbers sum exactly, and their mean is within a deviation of one.
            shift = xp.round(shift) if xp.isfinite(terms.largest_whole) else shift
            table = (terms - shift).scaled(scales)
            mean = table.cross(roots).mT / weight
        return CentredTable(table, roots, shift, mean)

    @property
    def excess(self) -> Array:
        """The row whose square the sums of `table` have too much."""
        return namespace(self.mean).sqrt(total(self.roots * self.roots)) * self.mean

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.table.shape)

    def columns(self, chosen: Array | slice) -> "CentredTable":
        table, roots, shift, mean = self
        return CentredTable(table[..., chosen], roots, shift[..., chosen], mean[..., chosen])

    def dense(self) -> Array:
        return self.table.dense() - self.roots * self.mean

    def __rmatmul__(self, rows: Array) -> Array:
        return self.cross(rows.mT).mT

    def __matmul__(self, coef: Array) -> Array:
        product = self.table @ coef
        product -= self.roots * (self.mean @ coef)
        return product

    def cross(self, vectors: Array) -> Array:
        return self.table.mT @ vectors - self.mean.mT * (self.roots.mT @ vectors)

    def gram(self) -> Array:
        gram, excess = self.table.gram(), self.excess
        gram -= excess.mT * excess
        return gram

    def row_gram(self) -> Array:
        kernel, pull = self.table.transposed.gram(), self.table @ self.mean.mT
        pull = (pull - self.roots * (self.mean @ self.mean.mT) / 2) * self.roots.mT
        return kernel - pull - pull.mT


CentredTable.__array_ufunc__ = None  # type: ignore[attr-defined]  # so NumPy leaves `v @ self` to us


def ends_of(block: Block) -> tuple[Array, Array, Array]:
    """Of the terms where there is weight: the top, the bottom, and the largest weighted size."""
    terms, y, weights = block
    xp = namespace(y)
    if weights is None:
        top, bottom = terms.column_ends()
        return top, bottom, xp.maximum(top, -bottom)
    top, bottom = terms.scaled(xp.sqrt(weights)).column_ends()
    present = terms if xp.all(weights > 0) else terms[:, weights[0, :, 0] > 0, :]
    return *present.column_ends(), xp.maximum(top, -bottom)


def plain_products(
    design: Design, centre: Array | None, y_shift: Array, coef: Array, level: Array
) -> tuple[Array, Array, Array]:
    """Those of `residual`."""
    terms, y, weights = block_of(design)
    terms = terms if centre is None else terms - centre
    residual = y - y_shift - level - terms @ coef
    weighted = residual if weights is None else residual * weights
    return terms.cross(weighted), column_sums(weighted), total(weighted * residual)


def exact_products(
    design: Design, units: Units, y_shift: Array, params: Pair, depth: int
) -> tuple[Pair, Array]:
    """Those of `residual`, and in the same scaling of the rows."""
    terms, y, weights = block_of(design)
    xp, size, unit = namespace(y), None, units.weighted_x
    if weights is not None:
        weights = weights * units.row * units.row
        size = power_of_two(xp.sqrt(weights)) * xp.sign(weights)
        weights = weights / or_one(size) / or_one(size)
    bits = significant_bits(xp, y.dtype) - max(terms.shape).bit_length()
    if weights is None and terms.largest_whole < 2**WHOLE_BITS:
        slices, rest, size = [terms], None, units.row
        own = int(terms.largest_whole).bit_length()
        bits, extra = bits - own, BITS_PER_DEPTH * depth + own
    else:
        size, bits, extra = units.row if size is None else size, bits // 2, BITS_PER_DEPTH * depth
        terms, unit = terms.scaled(xp.broadcast_to(size, (*y.shape[:2], 1)), units.x), 1.0
        slices, rest = _cut_table(terms, bits, extra)

    coef = Pair(*(part[:, :-1, :] * unit for part in params))
    level = Pair(*(part[:, -1:, :] for part in params)).plus(y_shift)
    exact, rounded = _products(slices, rest, Pair(-coef.high, -coef.low), bits, extra)
    exact += [-level.high * size, y * size * units.y]
    residual = Pair.sum_of(exact, rounded - level.low * size)
    weighted = residual if weights is None else residual.times(weights)
    transposes = [a.mT for a in slices], rest and rest.mT
    pull = Pair.sum_of(*_products(*transposes, weighted, bits, extra))
    weighed, ones = Pair(weighted.high * size, weighted.low * size), xp.ones_like(y[..., :1]).mT
    of_ones = Pair.sum_of(*_products([ones], None, weighed, bits, extra))
    pulls = (xp.concat([a * unit, b], axis=1) for a, b in zip(pull, of_ones, strict=True))
    return Pair(*pulls), total(weighted.high * residual.high)


def exact_product(table: Array, vectors: Array) -> Array:
    """`table @ vectors`, from twice the precision of the largest entry of each."""
    bits = (significant_bits(namespace(vectors), vectors.dtype) - table.shape[-1].bit_length()) // 2
    cuts = bits, BITS_PER_DEPTH * FULL_DEPTH
    return Pair.sum_of(*_products(*_cut_table(table, *cuts), Pair.of(vectors), *cuts)).high


def column_sums(columns: Array) -> Array:
    """Pairwise, as NumPy sums only along memory."""
    xp = namespace(columns)
    return xp.stack([total(column, -1) for column in xp.unstack(columns, axis=-1)], axis=-1)


def _cut(columns: Array, bits: int, extra: int) -> tuple[list[Array], Array]:
    """Slices of `bits` bits that hold `extra` in all, on a grid for each column; and the rest."""
    xp = namespace(columns)
    slices: list[Array] = []
    size = xp.max(xp.abs(columns), axis=-2, keepdims=True, initial=0.0)
    shifter = power_of_two(size) * 1.5 * 2.0 ** (significant_bits(xp, columns.dtype) - bits)
    while len(slices) < ceil(extra / bits) and (not slices or xp.any(columns)):
        slices.append((columns + shifter) - shifter)
        columns, shifter = columns - slices[-1], shifter * 2.0**-bits
    return slices, columns


def _cut_table(table: Array, bits: int, extra: int) -> tuple[list[Array], Array | None]:
    """The same on one grid for all the entries."""
    slices, rest = _cut(table.entries[None, :, None], bits, extra)
    slices = [table.with_entries(part[0, :, 0]) for part in slices]
    return slices, table.with_entries(rest[0, :, 0]) if rest.any() else None


def _products(
    slices: list[Array], rest: Array | None, vectors: Pair, bits: int, extra: int
) -> tuple[list[Array], Array]:
    """The terms of `(sum(slices) + rest) @ vectors`: exact ones, and a small, rounded one."""
    pieces, left = _cut(vectors.high, bits, extra)
    exact, left = [], left + vectors.low
    rounded = 0.0 if rest is None else rest @ vectors.high
    for matrix in slices:
        exact += [matrix @ piece for piece in pieces]
        rounded = rounded + matrix @ left
        left = left + pieces.pop() if pieces else left  # the next slice is that much smaller
    return exact, rounded
