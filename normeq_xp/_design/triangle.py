"""The triangular factor of the centred rows, by QR of each block and of the merged factors."""

from collections.abc import Callable
from typing import NamedTuple

from .._backends import Array, backend_of
from .._numerics.dense import eigh, largest, or_one, total, unit_for
from .design import Block, Design, Units
from .scatter import Mean, Scatter, deviations, less_mean

#: In columns of few distinct values, the rounding of QR grows with the number of rows, until it
#: hides a dependence. Factoring runs of this many rows first keeps it near 10 eps.
RUN = 128

#: Runs have at least this many rows for each column, so that each round leaves few.
ROWS_PER_COLUMN = 4


class Triangle(NamedTuple):
    """`R` with `RᵀR` the scatter of `[design, y]`, found without forming that."""

    mean: Mean
    factor: Array  #: (batch, p + k, p + k)

    @staticmethod
    def of(block: Block, *, centred: bool) -> "Triangle":
        ops, (_, y, weights) = backend_of(block.y), block
        if centred and weights is None and ops.reads_freely:  # more calls, but one copy fewer
            *parts, mean = deviations(block, centred)
        else:
            *parts, mean = less_mean(ops.joined(block[:2]), weights, centred)
        if not centred:
            return Triangle(mean, square_factor(*parts))
        if weights is None:
            roots, taken = ops.full((*y.shape[:2], 1), 1.0, y), 0.0
        else:  # under a huge weight, the rounding of the shift would swamp the other rows
            roots, taken = ops.xp.sqrt(weights), mean.offset
            parts[0] -= roots * taken
        # The sums of the mean drift too. A first column of ones takes up what they left.
        factor = square_factor(ops.joined([roots, *parts]))
        offset = taken + factor[:, :1, 1:] / or_one(factor[:, :1, :1])
        return Triangle(mean._replace(offset=offset), factor[:, 1:, 1:])

    def merged(self, other: "Triangle") -> "Triangle":
        mean, gap = self.mean.merged(other.mean)
        return Triangle(mean, square_factor(self.factor, other.factor, gap))

    def scatter(self) -> Scatter:
        return Scatter(self.mean, total(self.factor * self.factor), None, None)


def triangle(
    design: Design, transform: Callable[[Block], Block] | Units | None = None, *, centred: bool
) -> Triangle:
    def kernel(rows: Design) -> Triangle:
        block = rows.block()
        return Triangle.of(transform(block) if transform else block, centred=centred)

    return design.fold(kernel, Triangle.merged)


def square_factor(*stacks: Array) -> Array:
    """The square triangular factor of the rows of all `stacks`, however few they are."""
    ops = backend_of(stacks[0])
    xp, (batch, _, width) = ops.xp, stacks[0].shape
    rows = xp.concat(stacks, axis=-2) if len(stacks) > 1 else stacks[0]
    run = max(RUN, ROWS_PER_COLUMN * width)
    if rows.shape[1] >= 2 * run and not ops.has_batched_qr(rows):
        rows = _shortened_at_once(rows)
    while (runs := rows.shape[1] // run) > 1:
        factors = ops.qr_upper(xp.reshape(rows[:, : runs * run, :], (-1, run, width)))
        rest = [rows[:, runs * run :, :]] if rows.shape[1] % run else []
        rows = xp.concat([xp.reshape(factors, (batch, -1, width)), *rest], axis=-2)
    upper = ops.qr_upper(rows)
    if (missing := width - upper.shape[-2]) == 0:
        return upper
    return xp.concat([upper, ops.full((batch, missing, width), 0.0, upper)], axis=-2)


def _shortened_at_once(rows: Array) -> Array:
    """A square matrix with the products of `rows`, by one QR of them all.

    On its principal axes a dependence is a small column of its own, which drift cannot hide.
    """
    ops = backend_of(rows)
    sizes = largest(ops.xp.abs(rows), -2)
    units = unit_for(sizes)
    rows = rows * units
    _, axes = eigh(ops.gram(rows))
    return (ops.qr_upper(ops.product(rows, axes)) @ axes.mT) * (ops.xp.sign(sizes) / units)
