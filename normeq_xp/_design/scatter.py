"""Weighted means and centred sums of products, in one pass.

Each block is centred on its own mean before any product is formed, and blocks merge by the
update of Chan, Golub and LeVeque. So a large offset costs no digits.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._numerics.dense import diagonal, floored, or_one, total
from .._numerics.pair import exact_sum
from .design import Block, Design, Units
from .residual import LONGEST_SINGLE_RUN, cross_in_runs
from .sparse import CentredTable, block_of, column_sums, is_too_large

#: Rounding errors drift, rather than cancel, in long sums of few distinct values.
LONGEST_PLAIN_SUM = 16384

#: The CPU's BLAS sums a product of matrices in runs, but not one with so few vectors. Over more
#: rows than this, the drift of such a sum would pass that of a Gram matrix.
FEW_VECTORS, LONGEST_VECTOR_SUM = 16, 2048

#: In a block of up to this many numbers, the count of array calls matters more than a copy. So y
#: is put beside the terms, and one product gives all the sums.
LARGEST_JOINED = 2**16

#: Terms are multiplied as they are if their mean has at most this share of the sum of squares of
#: their first rows. Those are one in `SAMPLED`. Centring would then save under a bit.
NEAR_ZERO, SAMPLED = 1 / 3, 8

#: So many rows are tried first. With fewer, one of many columns would fail by chance.
FEWEST_SAMPLED = 128


class Mean(NamedTuple):
    """A weighted mean of rows, as `shift + offset`, with the offset's error small on its scale."""

    weight: Array  #: (batch, 1, 1)
    shift: Array  #: (batch, 1, columns)
    offset: Array  #: (batch, 1, columns)

    def gap_to(self, other: "Mean") -> Array:
        return (other.shift - self.shift) + (other.offset - self.offset)

    def merged(self, other: "Mean") -> tuple["Mean", Array]:
        """The joint mean, and the row whose square the joint scatter has beyond its two parts."""
        shift, offset, gap = backend_of(self.shift).pointwise(_merged_means, *self, *other)
        return Mean(self.weight + other.weight, shift, offset), gap


def _merged_means(xp: Any, *means: Array) -> tuple[Array, Array, Array]:
    a, b = Mean(*means[:3]), Mean(*means[3:])
    weight, gap = a.weight + b.weight, a.gap_to(b)
    weight = xp.where(weight == 0, 1.0, weight)
    a_share, b_share = a.weight / weight, b.weight / weight
    # Moving the heavier mean a short way rounds less than moving the lighter one far.
    heavier = a_share >= b_share
    offset = xp.where(heavier, a.offset + b_share * gap, b.offset - a_share * gap)
    return xp.where(heavier, a.shift, b.shift), offset, xp.sqrt(a.weight * b_share) * gap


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
        cross = _steady_cross(terms, y)
        cross -= column * excess[..., p:]
        return Scatter(mean, squares, gram, cross)

    @property
    def raw_squares(self) -> Array:
        """`squares` about zero."""
        return self.squares + self.mean.weight * self.mean.shift * self.mean.shift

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
        cross = column * gap[..., p:]
        cross += self.cross
        cross += other.cross
        return Scatter(mean, squares, gram, cross)

    def less(self, origin: Array | None) -> "Scatter":
        """The sums of the same rows with `origin` taken from their terms."""
        if origin is None:
            return self
        shift, p = self.mean.shift, origin.shape[-1]
        shift = namespace(shift).concat([shift[..., :p] - origin, shift[..., p:]], axis=-1)
        return self._replace(mean=self.mean._replace(shift=shift))

    def without(self, part: "Scatter") -> "Scatter":
        """The sums of the other rows, with the rounding errors of the whole."""
        whole, p = self.mean, self.gram.shape[-1]
        weight = whole.weight - part.mean.weight
        gap = part.mean.gap_to(whole)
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
    transform: Callable[[Block], Block] | Units | None = None,
    *,
    centred: bool,
    products: bool = True,
) -> Scatter:
    """The scatter of the transformed rows; without `products`, only its diagonal."""
    if design.is_sparse and isinstance(transform, Units | None):
        return _of_sparse(block_of(design, transform), centred, products)

    def kernel(rows: Design) -> Scatter:
        block = transform(rows.block()) if transform else rows.block()
        ops, (_, m, p), k = backend_of(block.y), block.terms.shape, block.y.shape[-1]
        if not products or k > p or m * p > LARGEST_JOINED:
            if not centred:
                return Scatter.of(*deviations(block, centred), products=products)
            terms, y, left, mean = nearly_centred(block)
            return Scatter.of(terms, y, left, products=products)._replace(mean=mean)
        columns, mean = less_mean(ops.joined(block[:2]), block.weights, centred)
        sums = ops.gram(columns)
        if centred:
            sums -= (mean.weight * mean.offset).mT * mean.offset
        return Scatter(mean, diagonal(sums).mT, sums[:, :p, :p], sums[:, :p, p:])

    return design.fold(kernel, Scatter.merged, LONGEST_PLAIN_SUM)


def all_sums(design: Design) -> Scatter:
    """With products, unless the Gram matrix would be larger than the table."""
    products = not (design.is_wide or is_too_large(design))
    return scatter(design, centred=design.model.intercept, products=products)


def nearly_centred(block: Block) -> tuple[Array, Array, Mean, Mean]:
    """`deviations`, whose `Mean` has for its offset what is left in them; and the true mean.

    Where a value is cheap to read, terms that are near zero already, as standardised ones are,
    get no centred copy.
    """
    (terms, y, weights), ops, rows = block, backend_of(block.y), block.y.shape[1]
    if weights is not None or not ops.reads_freely:
        terms, y, mean = deviations(block, centred=True)
        return terms, y, mean, mean
    xp, shares = ops.xp, ops.full((y.shape[0], rows, 1), 1 / rows, y)
    shift, (y, y_mean) = _steady_cross(terms, shares).mT, less_mean(y, None, centred=True)
    samples = (terms[:, : min(n, rows), :] for n in (FEWEST_SAMPLED, rows // SAMPLED + 1))
    if any(xp.all(rows / NEAR_ZERO * shift * shift <= ops.column_squares(a)) for a in samples):
        left, offset = shift, xp.zeros_like(shift)
    else:
        terms = ops.less_row(terms, shift)
        left = offset = _steady_cross(terms, shares).mT
    shift, left, offset = (
        xp.concat(pair, axis=-1)
        for pair in ((shift, y_mean.shift), (left, y_mean.offset), (offset, y_mean.offset))
    )
    return terms, y, Mean(y_mean.weight, shift, left), Mean(y_mean.weight, shift, offset)


def _steady_cross(terms: Array, vectors: Array) -> Array:
    ops, (_, rows, count) = backend_of(vectors), vectors.shape
    drifts = rows > LONGEST_VECTOR_SUM and count <= FEW_VECTORS and ops.reads_freely
    return (
        cross_in_runs(terms, vectors, LONGEST_SINGLE_RUN) if drifts else ops.cross(terms, vectors)
    )


def _of_sparse(block: Block, centred: bool, products: bool) -> Scatter:
    ops, terms = backend_of(block.y), CentredTable.of(block, centred)
    y, (weight, y_shift, y_offset) = less_mean(block.y, block.weights, centred)
    shift, offset = exact_sum(terms.shift, terms.mean)
    mean = Mean(
        weight, *(ops.xp.concat(a, axis=-1) for a in ((shift, y_shift), (offset, y_offset)))
    )
    y_squares = column_sums(y * y) - weight * y_offset * y_offset
    squares = ops.xp.concat([terms.table.column_squares() - terms.excess**2, y_squares], axis=-1)
    if not products:
        return Scatter(mean, squares, None, None)
    cross = terms.table.cross(y) - weight * terms.mean.mT * y_offset
    return Scatter(mean, squares, terms.gram(), cross)


def feature_spread(design: Design) -> tuple[Array, Array]:
    """The mean and the standard deviation of each column of X, as rows."""
    sums, features = scatter(design.unexpanded, centred=True, products=False), design.X.shape[-1]
    variance = floored(sums.squares, 0.0) / or_one(sums.mean.weight)
    return sums.mean.shift[..., :features], namespace(variance).sqrt(variance[..., :features])


def deviations(block: Block, centred: bool) -> tuple[Array, Array, Mean]:
    """`less_mean` of the terms and of y, and their means side by side."""
    (terms, x_mean), (y, y_mean) = (less_mean(a, block.weights, centred) for a in block[:2])
    both = map_arrays(lambda *a: namespace(y).concat(a, axis=-1), x_mean[1:], y_mean[1:])
    return terms, y, Mean(x_mean.weight, *both)


def less_mean(columns: Array, weights: Array | None, centred: bool) -> tuple[Array, Mean]:
    """The columns less `mean.shift`, times the roots of the weights; and their mean."""
    ops, (batch, rows, width) = backend_of(columns), columns.shape
    if weights is None:
        weight, roots = ops.full((batch, 1, 1), float(rows), columns), None
    else:
        weight, roots = total(weights), ops.xp.sqrt(weights)
    if not centred:
        zero = ops.full((batch, 1, width), 0.0, columns)
        return columns if roots is None else columns * roots, Mean(weight, zero, zero)
    if roots is None:
        shares = ops.full((batch, rows, 1), 1 / rows, columns)
    else:
        shares = weights / or_one(weight)
    shift = ops.cross(shares, columns)
    columns = ops.less_row(columns, shift)
    offset = _steady_cross(columns, shares).mT
    if roots is not None:
        columns *= roots
    return columns, Mean(weight, shift, offset)
