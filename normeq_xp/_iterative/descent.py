"""The steps of gradient descent and conjugate gradients on `|y - Z coef|² + Λ coef²`.

A step costs one product with `Z` and one with `Zᵀ`, `4 m p` operations in all. To gain a digit,
gradient descent needs about `cond²` steps and conjugate gradients about `cond`. Conjugate gradients
take the form known as CGLS, which updates the residual and so never meets `ZᵀZ`. Neither can
diverge, but both stall once the gradient is rounding.
"""

from typing import Any, NamedTuple

from .._backends import Array, backend_of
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
    preconditioner: Array  #: like Λ: the square of the unit in which each coefficient moves
    penalty: Array | None = None  #: Λ, (batch, p, 1 or k)
    rows: Array | None = None  #: for a matrix, `Λ = rowsᵀ rows`, times a `penalty` for each target

    def held(self, coef: Array) -> Array:
        """`Λ @ coef`."""
        return self.penalty * (coef if self.rows is None else self.rows.mT @ (self.rows @ coef))

    def energy(self, coef: Array, image: Array) -> Array:
        """`|image|² + coefᵀ Λ coef`, which rounding cannot make negative."""
        if self.penalty is None:
            return dot(image, image)
        coef = coef if self.rows is None else self.rows @ coef
        return dot(image, image) + dot(coef, self.penalty * coef)

    def at(self, coef: Array, residual: Array | None = None) -> Point:
        """The point `coef`, facing straight downhill."""
        if residual is None:
            residual = self.y - self.terms @ coef
        gradient = (residual.mT @ self.terms).mT
        gradient = gradient if self.penalty is None else gradient - self.held(coef)
        direction = self.preconditioner * gradient
        return Point(coef, residual, gradient, dot(gradient, direction), direction)

    def step(self, point: Point, moving: Array, conjugate: bool) -> tuple[Point, Array]:
        """The lowest point along the direction, and the multiple of the direction that reaches it.

        The objective cannot rise, so this step is always safe. Only `moving` targets take it.
        """
        coef, residual, gradient, power, direction = point
        image, pointwise = self.terms @ direction, backend_of(coef).pointwise
        # The slope equals `power` in exact arithmetic, but only the slope survives rounding.
        length = pointwise(_length, dot(direction, gradient), self.energy(direction, image), moving)
        coef = pointwise(_forward, coef, length, direction)
        new = self.at(coef, pointwise(_backward, residual, length, image))
        if conjugate:
            powers = new.power, power, smallest_normal(power)
            new = Point(*new[:-1], pointwise(_conjugate, new.direction, direction, *powers))
        return new, length


def _length(xp: Any, slope: Array, curvature: Array, moving: Array) -> Array:
    return xp.where(moving, slope / curvature, 0.0)


def _forward(_: Any, a: Array, length: Array, direction: Array) -> Array:
    return a + length * direction


def _backward(_: Any, a: Array, length: Array, direction: Array) -> Array:
    return a - length * direction


def _conjugate(_: Any, downhill: Array, last: Array, new: Array, old: Array, tiny: float) -> Array:
    return downhill + new / (old + tiny) * last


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
