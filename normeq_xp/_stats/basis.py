"""Coordinates in which the weighted rows of a design have orthonormal columns.

All of inference is simple there. A row's leverage is its squared length, and so is the variance of
its prediction, in units of the noise.
"""

from math import sqrt
from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._numerics.dense import capped, largest, norm


class Basis(NamedTuple):
    """Points are rows of `[1, terms]`, the terms times `unit`. Offsets are those less the mean.

    The constant keeps its place in a model without an intercept, and has the coordinate 0 there.
    """

    unit: Array  #: (..., 1, p)
    mean: Array  #: (..., 1, p)
    whitener: Array  #: (..., p + 1, p + 1), from offsets to coordinates
    null: Array  #: (..., p + 1, p), from offsets to their parts that no row of the data has
    noise: Array  #: (..., 1, 1), the size of such a part that rounding gives a unit coordinate
    rank: Array  #: (..., 1, 1), the intercept included
    #: (..., p + 1, p + 1), the points at which a model's value is each raw parameter
    raw: Array

    def points(self, terms: Array) -> Array:
        ops, scaled = backend_of(terms), terms * self.unit
        return ops.xp.concat([ops.full((*scaled.shape[:-1], 1), 1.0, scaled), scaled], axis=-1)

    def offsets(self, points: Array) -> Array:
        ones = points[..., :1]
        return namespace(points).concat([ones, points[..., 1:] - ones * self.mean], axis=-1)

    def uncentred(self, params: Array) -> Array:
        """From columns of parameters for offsets to those for points."""
        slopes = params[..., 1:, :]
        return namespace(params).concat([params[..., :1, :] - self.mean @ slopes, slopes], axis=-2)

    def parameters(self) -> tuple[Array, Array]:
        """`raw` with entries up to 1, and what each of its rows has been divided by."""
        units = largest(namespace(self.raw).abs(self.raw), -1)
        return self.raw / units, units

    def unseen(self, points: Array) -> Array:
        """For each point, the columns in which it leaves the span of the data: `(..., n, p)`."""
        xp, p, offsets = namespace(points), self.mean.shape[-1], self.offsets(points)
        # Some column has a share of 1 / √p in any dependence, so the cap keeps each one in sight.
        rounding = self.noise * norm(offsets @ self.whitener, -1)
        limit = capped(rounding, 0.1 / sqrt(max(p, 1)) * norm(offsets, -1))
        return xp.abs(offsets @ self.null) > limit
