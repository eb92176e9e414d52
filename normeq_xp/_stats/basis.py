"""Coordinates in which the weighted rows of a design have orthonormal columns.

All of inference is simple there. A row's leverage is its squared length, and so is the variance of
its prediction, in units of the noise. Costs `4 m p²` and one SVD of `p × p`. Lengths are good to
about `eps cond`, and directions are dropped by the solvers' own rule.
"""

from math import sqrt
from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._design.design import Design
from .._design.polynomial import recentred
from .._design.rounding import coarsest_rounding, stored_origin
from .._design.scaling import Scaling
from .._direct.normal_equations import NormalEquations
from .._direct.stable import rotation
from .._direct.stable.rank import spectrum_of
from .._numerics.dense import capped, count, diagonal_matrix, largest, norm, or_one


class Basis(NamedTuple):
    """Points are rows of `[1, terms]`, scaled as in a `Scaling`. Offsets are those less the mean.

    The constant keeps its place in a model without an intercept, and has the coordinate 0 there.
    """

    unit: Array  #: (..., 1, p)
    mean: Array  #: (..., 1, p)
    whitener: Array  #: (..., p + 1, p + 1), from offsets to coordinates
    null: Array  #: (..., p + 1, p), from offsets to their parts that no row of the data has
    noise: Array  #: (..., 1, 1), the size of such a part that rounding gives a unit coordinate
    rank: Array  #: (..., 1, 1), the intercept included
    cond: Array  #: (..., 1, 1)
    #: (..., p + 1, p + 1), the points at which a model's value is each raw parameter
    raw: Array = None  # old pickles call this class with only the seven fields above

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
        """`raw` with entries up to 1, and what each of its rows has been divided by."""
        units = largest(namespace(self.raw).abs(self.raw), -1)
        return self.raw / units, units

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
    scaling, root, _, _ = rotation.reduce_rows(design, NormalEquations.of(design, no_penalty))
    spectrum = spectrum_of(design, scaling, root, scaling.spread)

    zeros, unit = ops.full((batch, 1, p), 0.0, root), scaling.units.x.mT
    constant = xp.concat([float(model.intercept) / xp.sqrt(scaling.weight), zeros], axis=-1)
    slopes = xp.concat([zeros.mT, spectrum.whitener / spectrum.norms], axis=-1)
    # A constant has no spread, so a new row's departure from it is judged by its size.
    origin = stored_origin(design) * unit[..., : design.X.shape[-1]]
    levels = scaling.mean.mT + xp.concat([origin, zeros[..., origin.shape[-1] :]], axis=-1)
    norms = xp.where(scaling.varies, scaling.spread, or_one(xp.abs(levels.mT)))
    rounding = xp.where(scaling.varies, scaling.noise / norms, coarsest_rounding(design))
    noise = spectrum.noise + largest(rounding * norm(spectrum.null, -1))
    rank, projector = (
        count(spectrum.kept, root),
        ops.eye(p, root) - spectrum.right @ spectrum.right.mT,
    )
    basis = Basis(
        unit=unit,
        mean=scaling.mean.mT,
        whitener=xp.concat([constant, slopes], axis=-2),
        null=xp.concat([zeros, xp.where(rank < p, projector / norms, 0.0)], axis=-2),
        noise=sqrt(p) * noise,
        rank=rank + float(model.intercept),
        cond=xp.where(scaling.is_valid, spectrum.cond, xp.nan),
        raw=_raw_points(design, unit),
    )
    return basis, scaling


def _raw_points(design: Design, unit: Array) -> Array:
    """Each raw parameter is a combination of those about the design's origin."""
    xp, origin = namespace(unit), design.origin
    raw = diagonal_matrix(xp.concat([unit, xp.ones_like(unit[..., :1])], axis=-1).mT)
    if origin:
        shift = -(origin.plus(design.base) if design.base else origin).high
        raw = recentred(raw, shift, design.model.degree)
    return xp.roll(raw, (1, 1), axis=(1, 2))  # the constant first


def weighted_offsets(rows: Design, scaling: Scaling) -> Array:
    """The offsets of the data's own rows, times the roots of their weights."""
    terms, _, weights = scaling.centred(rows._replace(y=rows.y[..., :1]).block())
    ops = backend_of(terms)
    offsets = ops.joined([ops.xp.ones_like(weights), terms])
    offsets *= ops.xp.sqrt(weights)
    return offsets


def coordinates_of(values: Array, design: Design, basis: Basis, scaling: Scaling) -> Array:
    """Project `values`, `(batch, m, k)`, on the basis: `(batch, p + 1, k)`."""

    def kernel(rows: Design) -> Array:
        return weighted_offsets(rows, scaling).mT @ rows.y

    return basis.whitener.mT @ design._replace(y=values).fold(kernel, namespace(values).add)
