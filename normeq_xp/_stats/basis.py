"""Coordinates in which the weighted rows of a design have orthonormal columns.

All of inference is simple there. A row's leverage is its squared length, and so is the variance of
its prediction, in units of the noise. Costs `4 m p²` and one SVD of `p × p`. Lengths are good to
about `eps cond`, and directions are dropped by the solvers' own rule.
"""

from math import sqrt
from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._numerics.dense import at_most, count, norm
from .._rows.table import Table
from .._solvers import cholesky, rotation
from .._solvers.frame import Frame
from .._solvers.rank import negligible, spectrum_of


class Basis(NamedTuple):
    """Works on offsets: rows of `[1, design]`, scaled as in a `Frame`, less their mean.

    The constant keeps its place in a model without an intercept, and has the coordinate 0 there.
    """

    unit: Array  #: (..., 1, p)
    mean: Array  #: (..., 1, p)
    whitener: Array  #: (..., p + 1, p + 1), from offsets to coordinates
    null: Array  #: (..., p + 1, p), from offsets to their parts that no row of the data has
    noise: Array  #: (..., 1, 1), the size of such a part that rounding gives a unit coordinate
    rank: Array  #: (..., 1, 1), the intercept included
    cond: Array  #: (..., 1, 1), of the uncentred columns: how far rounding moves a coordinate

    def offsets(self, design: Array) -> Array:
        xp = namespace(design)
        centred = design * self.unit - self.mean
        return xp.concat([xp.ones_like(centred[..., :1]), centred], axis=-1)

    def parameters(self) -> tuple[Array, Array]:
        """The offsets at which a model's value is each parameter, and their units as a column."""
        ops, p = backend_of(self.mean), self.mean.shape[-1]
        xp = ops.xp
        slopes = xp.broadcast_to(
            ops.eye(p + 1, self.mean)[1:, :], (*self.mean.shape[:-2], p, p + 1)
        )
        origin = self.offsets(xp.zeros_like(self.mean))
        units = xp.concat([origin[..., :1], self.unit], axis=-1)
        return xp.concat([origin, slopes], axis=-2), units.mT

    def unseen(self, offsets: Array) -> Array:
        """For each offset, the columns in which it leaves the span of the data: `(..., n, p)`."""
        xp, p = namespace(offsets), self.mean.shape[-1]
        # Some column has a share of 1 / √p in any dependence, so the cap keeps each one in sight.
        rounding = self.noise * norm(offsets @ self.whitener, -1)
        limit = at_most(rounding, 0.1 / sqrt(p) * norm(offsets, -1))
        return xp.abs(offsets @ self.null) > limit


def basis_of(table: Table) -> tuple[Basis, Frame]:
    ops, model, p = backend_of(table.y), table.model, table.columns
    xp, batch = ops.xp, table.y.shape[0]
    no_penalty = xp.zeros_like(xp.astype(table.y[:, :1, :1], model.dtype))
    equations = cholesky.normal_equations(table, no_penalty)
    frame, root, _, _ = rotation.reduce_rows(table, equations)
    spectrum = spectrum_of(root, frame.raw_norms, frame.norms, model.design_eps)

    zeros = ops.full((batch, 1, p), 0.0, root)
    constant = xp.concat([float(model.intercept) / xp.sqrt(frame.weight), zeros], axis=-1)
    slopes = xp.concat([zeros.mT, spectrum.whitener / spectrum.norms], axis=-1)
    rank = count(spectrum.kept, root)
    dropped = spectrum.null_projector / spectrum.norms
    basis = Basis(
        unit=frame.units.x.mT,
        mean=frame.mean.mT,
        whitener=xp.concat([constant, slopes], axis=-2),
        null=xp.concat([zeros, xp.where(rank < p, dropped, 0.0)], axis=-2),
        noise=no_penalty + negligible(sqrt(p), model.design_eps),
        rank=rank + float(model.intercept),
        cond=spectrum.cond,
    )
    return basis, frame


def weighted_offsets(rows: Table, frame: Frame) -> Array:
    """The offsets of the data's own rows, times the roots of their weights."""
    design, _, weights = frame.centred(rows._replace(y=rows.y[..., :1]).block())
    xp = namespace(design)
    return xp.concat([xp.ones_like(weights), design], axis=-1) * xp.sqrt(weights)


def coordinates_of(values: Array, table: Table, basis: Basis, frame: Frame) -> Array:
    """Project `values`, `(batch, m, k)`, on the basis: `(batch, p + 1, k)`."""

    def kernel(rows: Table) -> Array:
        return weighted_offsets(rows, frame).mT @ rows.y

    return basis.whitener.mT @ table._replace(y=values).fold(kernel, namespace(values).add)
