"""Coordinates in which the weighted rows of a design have orthonormal columns.

All of inference is simple there. A row's leverage is its squared length, and so is the variance of
its prediction, in units of the noise. Costs `4 m p²` and one SVD of `p × p`. Lengths are good to
about `eps cond`, and directions are dropped by the solvers' own rule.
"""

from math import sqrt
from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._design.design import Design
from .._design.rounding import negligible
from .._design.scaling import Scaling
from .._direct import cholesky
from .._direct.stable import rotation
from .._direct.stable.rank import spectrum_of
from .._numerics.dense import capped, count, norm


class Basis(NamedTuple):
    """Points are rows of `[1, design]`, scaled as in a `Scaling`. Offsets are those less the mean.

    The constant keeps its place in a model without an intercept, and has the coordinate 0 there.
    """

    unit: Array  #: (..., 1, p)
    mean: Array  #: (..., 1, p)
    whitener: Array  #: (..., p + 1, p + 1), from offsets to coordinates
    null: Array  #: (..., p + 1, p), from offsets to their parts that no row of the data has
    noise: Array  #: (..., 1, 1), the size of such a part that rounding gives a unit coordinate
    rank: Array  #: (..., 1, 1), the intercept included
    cond: Array  #: (..., 1, 1), of the uncentred columns: how far rounding moves a coordinate

    def points(self, terms: Array) -> Array:
        xp, scaled = namespace(terms), terms * self.unit
        return xp.concat([xp.ones_like(scaled[..., :1]), scaled], axis=-1)

    def offsets(self, points: Array) -> Array:
        ones = points[..., :1]
        return namespace(points).concat([ones, points[..., 1:] - ones * self.mean], axis=-1)

    def uncentred(self, params: Array) -> Array:
        """From columns of parameters for offsets to those for points."""
        slopes = params[..., 1:, :]
        return namespace(params).concat([params[..., :1, :] - self.mean @ slopes, slopes], axis=-2)

    def parameters(self) -> tuple[Array, Array]:
        """The points at which a model's value is each parameter, and their units as a column."""
        ops = backend_of(self.mean)
        units = self.points(ops.xp.ones_like(self.unit))
        return ops.xp.broadcast_to(ops.eye(units.shape[-1], units), self.whitener.shape), units.mT

    def unseen(self, points: Array) -> Array:
        """For each point, the columns in which it leaves the span of the data: `(..., n, p)`."""
        xp, p, offsets = namespace(points), self.mean.shape[-1], self.offsets(points)
        # Some column has a share of 1 / √p in any dependence, so the cap keeps each one in sight.
        rounding = self.noise * norm(offsets @ self.whitener, -1)
        limit = capped(rounding, 0.1 / sqrt(p) * norm(offsets, -1))
        return xp.abs(offsets @ self.null) > limit


def basis_of(design: Design) -> tuple[Basis, Scaling]:
    ops, model, p = backend_of(design.y), design.model, design.columns
    xp, batch = ops.xp, design.y.shape[0]
    no_penalty = xp.zeros_like(xp.astype(design.y[:, :1, :1], model.dtype))
    equations = cholesky.normal_equations(design, no_penalty)
    scaling, root, _, _ = rotation.reduce_rows(design, equations)
    spectrum = spectrum_of(root, scaling.raw_norms, scaling.norms, model.design_eps)

    zeros = ops.full((batch, 1, p), 0.0, root)
    constant = xp.concat([float(model.intercept) / xp.sqrt(scaling.weight), zeros], axis=-1)
    slopes = xp.concat([zeros.mT, spectrum.whitener / spectrum.norms], axis=-1)
    rank = count(spectrum.kept, root)
    dropped = spectrum.null_projector / spectrum.norms
    basis = Basis(
        unit=scaling.units.x.mT,
        mean=scaling.mean.mT,
        whitener=xp.concat([constant, slopes], axis=-2),
        null=xp.concat([zeros, xp.where(rank < p, dropped, 0.0)], axis=-2),
        noise=no_penalty + negligible(sqrt(p), model.design_eps),
        rank=rank + float(model.intercept),
        cond=spectrum.cond,
    )
    return basis, scaling


def weighted_offsets(rows: Design, scaling: Scaling) -> Array:
    """The offsets of the data's own rows, times the roots of their weights."""
    terms, _, weights = scaling.centred(rows._replace(y=rows.y[..., :1]).block())
    xp = namespace(terms)
    return xp.concat([xp.ones_like(weights), terms], axis=-1) * xp.sqrt(weights)


def coordinates_of(values: Array, design: Design, basis: Basis, scaling: Scaling) -> Array:
    """Project `values`, `(batch, m, k)`, on the basis: `(batch, p + 1, k)`."""

    def kernel(rows: Design) -> Array:
        return weighted_offsets(rows, scaling).mT @ rows.y

    return basis.whitener.mT @ design._replace(y=values).fold(kernel, namespace(values).add)
