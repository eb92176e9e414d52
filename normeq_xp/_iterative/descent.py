"""The steps of gradient descent and conjugate gradients on `|y - Z coef|² + Λ coef²`.

A step costs one product with `Z` and one with `Zᵀ`, `4 m p` operations in all. To gain a digit,
gradient descent needs about `cond²` steps and conjugate gradients about `cond`. Conjugate gradients
take the form known as CGLS, which updates the residual and so never meets `ZᵀZ`. Neither can
diverge, but both stall once the gradient is rounding.
"""

from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._design.penalty import Penalty
from .._numerics.dense import largest, or_one, smallest_normal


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
    rows: Array | None = None  #: for a matrix, `Λ = rowsᵀ rows`, times a `penalty` for each target

    def held(self, coef: Array) -> Array:
        """`Λ @ coef`."""
        return self.penalty * (coef if self.rows is None else self.rows.mT @ (self.rows @ coef))

    def energy(self, coef: Array) -> Array:
        """`coefᵀ Λ coef`, which rounding cannot make negative."""
        coef = coef if self.rows is None else self.rows @ coef
        return dot(coef, self.penalty * coef)

    def at(self, coef: Array, residual: Array | None = None) -> Point:
        """The point `coef`, facing straight downhill."""
        if residual is None:
            residual = self.y - self.terms @ coef
        gradient = (residual.mT @ self.terms).mT - self.held(coef)
        direction = self.preconditioner * gradient
        return Point(coef, residual, gradient, dot(gradient, direction), direction)

    def step(self, point: Point, moving: Array, conjugate: bool) -> tuple[Point, Array]:
        """The lowest point along the direction, and the multiple of the direction that reaches it.

        The objective cannot rise, so this step is always safe. Only `moving` targets take it.
        """
        coef, residual, gradient, power, direction = point
        image = self.terms @ direction
        curvature = dot(image, image) + self.energy(direction)
        # The slope equals `power` in exact arithmetic, but only the slope survives rounding.
        length = namespace(coef).where(moving, dot(direction, gradient) / curvature, 0.0)
        new = self.at(coef + length * direction, residual - length * image)
        if conjugate:
            kept = new.power / (power + smallest_normal(power))
            new = Point(*new[:-1], new.direction + kept * direction)
        return new, length


def penalty_of(penalty: Penalty) -> dict[str, Array]:
    """As the fields of a `Quadratic`. It may have an alpha for each target."""
    if not penalty.is_matrix:
        return {"penalty": penalty.diagonal}
    strongest = largest(penalty.alpha)
    rows = penalty._replace(alpha=strongest).rows
    return {"penalty": penalty.alpha / or_one(strongest), "rows": rows}


def dot(a: Array, b: Array) -> Array:
    """The products of matching columns, as a row."""
    return backend_of(a).column_products(a, b)
