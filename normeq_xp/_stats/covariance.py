"""The uncertainty of a least squares fit, classical or robust to unequal variances.

With `Q` the weighted rows in their `Basis`, the fit's coordinates are `Qᵀy`, of covariance
`Qᵀ Σ Q`. The classical estimate takes `Σ = σ² I`. The robust ones put each row's own squared
residual on the diagonal, and cost `3 m p²` for each target.
"""

from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._design.design import Design
from .._design.scaling import Scaling
from .._direct.factor import GRAM_NOISE
from .._numerics.dense import (
    diagonal_matrix,
    eigh,
    epsilon,
    floored,
    largest,
    map_columns,
    norm,
    or_one,
    pick_rows,
    svd,
    total,
)
from .basis import Basis, weighted_offsets
from .remote import gathered
from .residuals import Residuals

COVARIANCES = ("classical", "HC0", "HC1", "HC2", "HC3")


class Covariance(NamedTuple):
    """Of a fit's coordinates in `basis`: `scale² relative`, for each target.

    Under HC2 and HC3 a remote row's variance could bury all the others, so it is held apart.
    """

    basis: Basis
    scale: Array  #: (..., 1, k), in the units of y
    relative: Array | None  #: (..., k, p + 1, p + 1); None for the identity
    moves: Array | None = None  #: (..., p + 1, n), of the remote rows
    deviations: Array | None = None  #: (..., n, k), theirs, relative to `scale`

    def stderr(self, points: Array) -> Array:
        """Of the model's value at each point, `(..., n, k)`. NaN if the data do not fix it."""
        ops, rows = backend_of(points), self.basis.offsets(points) @ self.basis.whitener
        xp = ops.xp
        if self.relative is None:
            variances = total(rows * rows, -1)
        else:  # target by target, so that memory grows only with the result
            by_target = xp.moveaxis(self.relative, -3, 0)
            variances = ops.map(lambda one: xp.sum((rows @ one) * rows, axis=-1), by_target)
            variances = floored(xp.moveaxis(variances, 0, -1), 0.0)
        if self.deviations is not None:
            variances = variances + (points @ self.moves) ** 2 @ self.deviations**2
        return xp.where(self._is_fixed(points), xp.sqrt(variances) * self.scale, xp.nan)

    def matrix(self) -> Array:
        """Of the intercept and coefficients, `(..., p + 1, p + 1, k)`."""
        points, units = self.basis.parameters()
        xp, rows = namespace(points), self.basis.offsets(points) @ self.basis.whitener
        units = xp.where(self._is_fixed(points), units, xp.nan)
        units = units[..., None, :, :] * self.scale.mT[..., None]
        rows = rows[..., None, :, :] * units
        matrix = (rows if self.relative is None else rows @ self.relative) @ rows.mT
        if self.moves is not None and self.deviations is not None:
            moves = (
                (points @ self.moves)[..., None, :, :] * self.deviations.mT[..., None, :] * units
            )
            matrix = matrix + moves @ moves.mT
        return xp.moveaxis(matrix, -3, -1)

    def _is_fixed(self, points: Array) -> Array:
        return ~namespace(points).any(self.basis.unseen(points), axis=-1, keepdims=True)


def robust(
    kind: str, design: Design, rows: Residuals, sd: Array, basis: Basis, scaling: Scaling
) -> Covariance:
    """For one of HC0 to HC3, with `relative = Qᵀ Σ Q / σ²`."""
    ops, n = backend_of(sd), rows.observations
    xp = ops.xp
    deviations, moves, apart = rows.errors / or_one(sd), None, None
    if kind == "HC1":
        deviations = deviations * xp.sqrt(n / (n - basis.rank))
    elif kind != "HC0":
        # A row that is fitted by force says 0 / 0 of its own variance, so it gets the common one.
        shrinkage = xp.sqrt(rows.free) if kind == "HC2" else rows.free
        deviations = xp.where(xp.isnan(rows.free), 1.0, deviations / shrinkage)
        moves, apart = rows.remote.moves, gathered(deviations, rows.places, design.columns + 1)
        deviations = xp.where(rows.places > 0, 0.0, deviations)

    def kernel(block: Design) -> Array:
        return ops.gram(weighted_offsets(block, scaling) @ basis.whitener * block.y)

    def of_target(column: tuple[Array]) -> Array:
        return design._replace(y=column[0]).fold(kernel, xp.add)

    relative = xp.moveaxis(map_columns(of_target, (deviations,)), 0, 1)
    return Covariance(basis, sd / scaling.units.y, relative, moves, apart)


def wald(
    fitted: Array, constant: Array, covariance: Covariance, remote: Array, freedom: Array
) -> Array:
    """The squared distance, in standard errors, from the `fitted` coordinates to a constant.

    `fitted` is `(batch, p + 1, k)` in units of σ, and `constant` is a unit vector, or zero to
    measure from the origin. `remote` has the coordinates of the remote rows. The result is NaN if
    the covariance is singular in the `freedom` directions that are tested.
    """
    ops, (batch, size, k) = backend_of(fitted), fitted.shape
    xp = ops.xp

    def stacked(a: Array) -> Array:
        return xp.reshape(a, (batch * k, size, -1))

    tested = (ops.eye(size, fitted) - constant * constant.mT)[:, None, ...]
    matrix = stacked(tested @ covariance.relative @ tested)
    along = stacked(tested @ fitted.mT[..., None])
    if covariance.deviations is not None:
        # Shrink the directions of the remote rows to a variance under 1, and only then add them.
        apart = tested @ remote[:, None, ...] * covariance.deviations.mT[..., None, :]
        # With the longest first, the SVD keeps the digits of the short ones.
        apart = stacked(apart).mT
        axes, lengths, _ = svd(pick_rows(apart, xp.argsort(-norm(apart, -1), axis=1)).mT)
        shrink = 1 / xp.sqrt(1 + lengths * lengths)
        axes = axes * shrink
        matrix = axes.mT @ matrix @ axes + diagonal_matrix((lengths * shrink).mT ** 2)
        along = axes.mT @ along
    values, axes = eigh(matrix)
    values, along = (xp.reshape(a, (batch, k, size)).mT for a in (values, axes.mT @ along))
    regular = values > GRAM_NOISE * epsilon(values) * largest(values, -2)
    distances = xp.where(regular, along * along / values, xp.nan)
    return total(xp.where(ops.arange(size, values)[:, None] >= size - freedom, distances, 0.0))
