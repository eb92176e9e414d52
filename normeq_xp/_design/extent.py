"""The ends of each column: a pass that cannot overflow or underflow."""

from collections.abc import Callable
from typing import NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._numerics.dense import largest, unit_for
from .design import Block, Design, Units
from .sparse import block_of, ends_of

#: With a range of this share of its middle, a column's entries are safely within 2 of that.
WIDEST_SHIFTED = 0.75


class Extent(NamedTuple):
    """Of the columns of `[terms, y]` over the rows that have weight, `(batch, 1, p + k)`."""

    top: Array
    minus_bottom: Array
    weighted: Array  #: the largest size of an entry times the root of its weight
    root: Array  #: (batch, 1, 1), that of the largest weight

    @staticmethod
    def of(design: Design) -> "Extent":
        if design.is_sparse:
            return Extent._of_sparse(block_of(design))
        return design.fold(lambda rows: Extent.of_block(rows.block()), Extent.merged)

    @staticmethod
    def of_block(block: Block) -> "Extent":
        terms, y, weights = block
        ops = backend_of(y)
        xp = ops.xp

        def tops(function: Callable[[Array], Array]) -> Array:
            return xp.concat([function(terms), function(y)], axis=-1)

        if weights is None:
            ends = zip(ops.column_ends(terms), ops.column_ends(y), strict=True)
            top, bottom = (xp.concat(end, axis=-1) for end in ends)
            one = ops.full((y.shape[0], 1, 1), 1.0, y)
            return Extent(top, -bottom, xp.maximum(top, -bottom), one)
        present, roots = weights > 0, xp.sqrt(weights)
        return Extent(
            tops(lambda a: largest(xp.where(present, a, -xp.inf), -2)),
            tops(lambda a: largest(xp.where(present, -a, -xp.inf), -2)),
            tops(lambda a: largest(xp.abs(a) * roots, -2)),
            largest(roots),
        )

    @staticmethod
    def _of_sparse(block: Block) -> "Extent":
        xp, (top, bottom, weighted) = namespace(block.y), ends_of(block)
        *of_y, root = map_arrays(
            lambda a: a[..., -block.y.shape[-1] :],
            Extent.of_block(block._replace(terms=block.y[..., :1])),
        )
        both = zip((top, -bottom, weighted), of_y, strict=True)
        return Extent._make([*(xp.concat(pair, axis=-1) for pair in both), root])

    def merged(self, other: "Extent") -> "Extent":
        xp, empty = namespace(self.top), self.root == 0
        return map_arrays(lambda a, b: xp.where(empty, b, xp.maximum(a, b)), self, other)

    @property
    def ranges(self) -> Array:
        return self.top + self.minus_bottom

    def units(self, p: int) -> Units:
        """In which no weighted entry exceeds 2. NaN where a column is not finite."""
        unit = unit_for(self.weighted / self.root)
        return Units(unit[..., :p].mT, unit[..., p:], unit_for(self.root))

    def exact_origin(self) -> Array:
        return exact_origin(self.top, self.minus_bottom)


def exact_origin(top: Array, minus_bottom: Array) -> Array:
    """For each column, a number that leaves it near zero and is subtracted without rounding.

    That holds for floats within a factor of 2 (Sterbenz's lemma). A column that spans more is near
    enough to zero already.
    """
    xp, middle = namespace(top), top / 2 - minus_bottom / 2
    return xp.where(top + minus_bottom <= xp.abs(middle) * WIDEST_SHIFTED, middle, 0.0)
