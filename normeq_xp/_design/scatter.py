"""Weighted means and centred sums of products, in one pass.

Each block is centred on its own mean before any product is formed, and blocks merge by the
update of Chan, Golub and LeVeque. So a large offset costs no digits.
"""

from collections.abc import Callable
from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._numerics.dense import diagonal, or_one, total
from .design import Block, Design

#: Rounding errors drift, rather than cancel, in long sums of few distinct values.
LONGEST_PLAIN_SUM = 16384

#: On a GPU, launching blocks that short would cost more than their products. So blocks are always
#: as long as the backend would make them for this many columns.
TYPICAL_WIDTH = 256


class Mean(NamedTuple):
    """A weighted mean of rows, as `shift + offset`, with the offset's error small on its scale."""

    weight: Array  #: (batch, 1, 1)
    shift: Array  #: (batch, 1, columns)
    offset: Array  #: (batch, 1, columns)

    def merged(self, other: "Mean") -> tuple["Mean", Array]:
        """The joint mean, and the row whose square the joint scatter has beyond its two parts."""
        xp = namespace(self.shift)
        weight = self.weight + other.weight
        gap = (other.shift - self.shift) + (other.offset - self.offset)
        share, other_share = self.weight / or_one(weight), other.weight / or_one(weight)
        # Moving the heavier mean a short way rounds less than moving the lighter one far.
        heavier = share >= other_share
        shift = xp.where(heavier, self.shift, other.shift)
        offset = xp.where(heavier, self.offset + other_share * gap, other.offset - share * gap)
        return Mean(weight, shift, offset), xp.sqrt(self.weight * other_share) * gap


class Scatter(NamedTuple):
    """Sums over the rows of `[design, y]`, about the mean, or about 0 without an intercept."""

    mean: Mean
    squares: Array  #: (batch, 1, p + k)
    gram: Array  #: (batch, p, p), the design with itself; None without `products`
    cross: Array  #: (batch, p, k), the design with y; likewise

    @staticmethod
    def of(terms: Array, y: Array, mean: Mean, *, products: bool) -> "Scatter":
        """From the `deviations` of one block."""
        ops, p = backend_of(y), terms.shape[-1]
        # The rows were shifted by a rounded mean. This is the row that they have too much.
        excess = ops.xp.sqrt(mean.weight) * mean.offset
        gram = ops.gram(terms) if products else None
        x_squares = ops.column_squares(terms) if gram is None else diagonal(gram).mT
        squares = ops.xp.concat([x_squares, ops.column_squares(y)], axis=-1) - excess * excess
        if gram is None:
            return Scatter(mean, squares, None, None)
        column = excess[..., :p].mT
        gram -= column * column.mT
        return Scatter(mean, squares, gram, ops.cross(terms, y) - column * excess[..., p:])

    def merged(self, other: "Scatter") -> "Scatter":
        mean, gap = self.mean.merged(other.mean)
        squares = self.squares + other.squares + gap * gap
        if self.gram is None:
            return Scatter(mean, squares, None, None)
        p = self.gram.shape[-1]
        column = gap[..., :p].mT
        gram = column * column.mT
        gram += self.gram
        gram += other.gram
        return Scatter(mean, squares, gram, self.cross + other.cross + column * gap[..., p:])

    def without(self, part: "Scatter") -> "Scatter":
        """The sums of the other rows, with the rounding errors of the whole."""
        whole, p = self.mean, self.gram.shape[-1]
        weight = whole.weight - part.mean.weight
        gap = (whole.shift - part.mean.shift) + (whole.offset - part.mean.offset)
        moved = gap * part.mean.weight / or_one(weight)
        pull = whole.weight * gap
        column = moved[..., :p].mT
        return Scatter(
            Mean(weight, whole.shift, whole.offset + moved),
            self.squares - part.squares - moved * pull,
            self.gram - part.gram - column * pull[..., :p],
            self.cross - part.cross - column * pull[..., p:],
        )


def scatter(
    design: Design,
    transform: Callable[[Block], Block] = lambda block: block,
    *,
    centred: bool,
    products: bool = True,
) -> Scatter:
    """The scatter of the transformed rows; without `products`, only its diagonal."""

    def kernel(rows: Design) -> Scatter:
        return Scatter.of(*deviations(transform(rows.block()), centred), products=products)

    typical = backend_of(design.X).block_elements(design.X) // TYPICAL_WIDTH
    return design.fold(kernel, Scatter.merged, max(LONGEST_PLAIN_SUM, typical))


def deviations(block: Block, centred: bool) -> tuple[Array, Array, Mean]:
    """The design and y, less `mean.shift` and times the roots of the weights; and their mean."""
    ops = backend_of(block.y)
    xp = ops.xp
    batch, rows, _ = block.y.shape
    weights = ops.full((batch, rows, 1), 1.0, block.y) if block.weights is None else block.weights
    weight = total(weights)
    roots = weights if block.weights is None else xp.sqrt(weights)
    parts, shifts, offsets = [], [], []
    for columns in block.terms, block.y:
        if centred:
            shift = ops.cross(weights, columns) / or_one(weight)
            columns = ops.less_row(columns, shift)
            if block.weights is not None:
                columns *= roots
            offset = ops.cross(roots, columns) / or_one(weight)
        else:
            shift = offset = ops.full((batch, 1, columns.shape[-1]), 0.0, columns)
            columns = columns if block.weights is None else columns * roots
        parts.append(columns)
        shifts.append(shift)
        offsets.append(offset)
    return parts[0], parts[1], Mean(weight, xp.concat(shifts, axis=-1), xp.concat(offsets, axis=-1))
