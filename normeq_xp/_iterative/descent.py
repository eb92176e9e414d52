"""The steps of gradient descent and conjugate gradients on `|y - Z coef|² + Λ coef²`.

A step costs one product with `Z` and one with `Zᵀ`, `4 m p` operations in all. To gain a digit,
gradient descent needs about `cond²` steps and conjugate gradients about `cond`. Conjugate gradients
take the form known as CGLS, which updates the residual and so never meets `ZᵀZ`. Neither can
diverge, but both stall once the gradient is rounding.
"""

from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._numerics.dense import smallest_normal


class Point(NamedTuple):
    """Where an iteration stands. Each target has its own column, and takes its own steps."""

    coef: Array  #: (batch, p, k)
    residual: Array  #: (batch, m, k)
    gradient: Array  #: (batch, p, k), halved and pointing downhill
    power: Array  #: (batch, 1, k), the squared gradient in the geometry of the steps
    direction: Array  #: (batch, p, k), of the next step


class Quadratic(NamedTuple):
    """A centred and weighted problem, and the geometry in which to descend it."""

    terms: Array  #: Z
    y: Array
    penalty: Array  #: Λ, (batch, p, 1 or k)
    preconditioner: Array  #: like Λ: the square of the unit in which each coefficient moves

    def at(self, coef: Array, residual: Array | None = None) -> Point:
        """The point `coef`, facing straight downhill."""
        if residual is None:
            residual = self.y - self.terms @ coef
        gradient = (residual.mT @ self.terms).mT - self.penalty * coef
        direction = self.preconditioner * gradient
        return Point(coef, residual, gradient, dot(gradient, direction), direction)

    def step(self, point: Point, moving: Array, conjugate: bool) -> tuple[Point, Array]:
        """The lowest point along the direction, and the multiple of the direction that reaches it.

        The objective cannot rise, so this step is always safe. Only `moving` targets take it.
        """
        coef, residual, gradient, power, direction = point
        image = self.terms @ direction
        curvature = dot(image, image) + dot(direction, self.penalty * direction)
        # The slope equals `power` in exact arithmetic, but only the slope survives rounding.
        length = namespace(coef).where(moving, dot(direction, gradient) / curvature, 0.0)
        new = self.at(coef + length * direction, residual - length * image)
        if conjugate:
            kept = new.power / (power + smallest_normal(power))
            new = Point(*new[:-1], new.direction + kept * direction)
        return new, length


def dot(a: Array, b: Array) -> Array:
    """The products of matching columns, as a row."""
    return backend_of(a).column_products(a, b)
