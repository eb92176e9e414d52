"""The triangular factor of the centred rows, by QR of each block and of the merged factors."""

from collections.abc import Callable
from typing import NamedTuple

from .._backends import Array, backend_of
from .._numerics.dense import total
from .design import Block, Design
from .scatter import Mean, Scatter, deviations


class Triangle(NamedTuple):
    """`R` with `RᵀR` the scatter of `[design, y]`, found without forming that."""

    mean: Mean
    factor: Array  #: (batch, p + k, p + k)

    @staticmethod
    def of(block: Block, *, centred: bool) -> "Triangle":
        terms, y, mean = deviations(block, centred)
        xp = backend_of(y).xp
        excess = mean.offset if block.weights is None else xp.sqrt(block.weights) * mean.offset
        return Triangle(mean, square_factor(xp.concat([terms, y], axis=-1) - excess))

    def merged(self, other: "Triangle") -> "Triangle":
        mean, gap = self.mean.merged(other.mean)
        return Triangle(mean, square_factor(self.factor, other.factor, gap))

    def scatter(self) -> Scatter:
        return Scatter(self.mean, total(self.factor * self.factor), None, None)


def triangle(
    design: Design, transform: Callable[[Block], Block] = lambda block: block, *, centred: bool
) -> Triangle:
    def kernel(rows: Design) -> Triangle:
        return Triangle.of(transform(rows.block()), centred=centred)

    return design.fold(kernel, Triangle.merged)


def square_factor(*stacks: Array) -> Array:
    """The square triangular factor of the rows of all `stacks`, however few they are."""
    ops = backend_of(stacks[0])
    batch, _, width = stacks[0].shape
    missing = width - sum(stack.shape[-2] for stack in stacks)
    if missing > 0:
        stacks = (*stacks, ops.full((batch, missing, width), 0.0, stacks[0]))
    return ops.qr_upper(ops.xp.concat(stacks, axis=-2))
