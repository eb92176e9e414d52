"""A triangular factor that remembers how much rounding it has seen, since nothing can refine it."""

from typing import NamedTuple

from .._backends import Array, namespace
from .._numerics.dense import explained_share, largest, or_one, power_of_two, total
from .design import Design
from .scatter import Mean
from .triangle import Triangle


class Stream(NamedTuple):
    sums: Triangle  #: centred, in the caller's units
    merges: Array  #: (batch, 1, 1), the most that any row has been through
    design_eps: Array  #: (batch, 1, 1), how finely the coarsest chunk of X was rounded

    @staticmethod
    def of(design: Design) -> "Stream":
        return design.fold(_summarise, Stream.merged)

    def merged(self, other: "Stream") -> "Stream":
        xp = namespace(self.merges)
        both = xp.sign(self.sums.mean.weight) * xp.sign(other.sums.mean.weight)
        return Stream(
            self.sums.merged(other.sums),
            xp.maximum(self.merges, other.merges) + both,
            xp.maximum(self.design_eps, other.design_eps),
        )

    def scores(self, coef: Array, intercept: Array) -> tuple[Array, Array]:
        """The mean squared error and R² of a fit on these rows, each `(batch, 1, k)`."""
        (weight, shift, offset), factor = self.sums
        xp, p = namespace(factor), coef.shape[-2]

        def residuals(rows: Array) -> Array:
            return rows[..., p:] - rows[..., :p] @ coef

        factor = factor / xp.sqrt(weight)
        bias = residuals(shift) - intercept + residuals(offset)
        error, variance = total(residuals(factor) ** 2) + bias * bias, total(factor[..., p:] ** 2)
        return error, explained_share(error, variance)


def _summarise(rows: Design) -> Stream:
    block = rows.block()
    xp = namespace(block.y)
    if block.weights is None:
        sums = Triangle.of(block, centred=True)
    else:
        # Scaled to near 1, the weights cannot make their products with the rows underflow.
        root = power_of_two(or_one(xp.sqrt(largest(block.weights))))
        mean, factor = Triangle.of(
            block._replace(weights=block.weights / root / root), centred=True
        )
        sums = Triangle(Mean(mean.weight * root * root, mean.shift, mean.offset), factor * root)
    weight = sums.mean.weight
    return Stream(sums, xp.zeros_like(weight), xp.sign(weight) * rows.model.design_eps)
