"""The uncertainty of a least squares fit, and Wald's tests by it.

With `Q` the weighted rows in their `Basis`, the fit's coordinates are `Qᵀy`, of covariance
`Qᵀ Σ Q`. The classical estimate takes `Σ = σ² I`, and `robust.py` has the others.
"""

from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._direct.factor import GRAM_NOISE
from .._numerics.dense import (
    anywhere,
    diagonal_matrix,
    eigh,
    epsilon,
    floored,
    largest,
    may_hold,
    norm,
    or_one,
    pick_rows,
    svd,
    total,
)
from .basis import Basis

#: Restrictions that differ by under this share of the digits leave too few for a test.
PARALLEL_DIGITS = 0.75


class Covariance(NamedTuple):
    """Of a fit's coordinates in `basis`: `scale² relative`, for each target.

    Under HC2 and HC3 a remote row's variance could bury all the others, so it is held apart.
    """

    basis: Basis
    scale: Array  #: (..., 1, k), in the units of y
    relative: Array | None  #: (..., k, p + 1, p + 1); None for the identity
    moves: Array | None = None  #: (..., p + 1, n), of the remote rows
    deviations: Array | None = None  #: (..., n, k), theirs, relative to `scale`
    floor: Array | None = None  #: (..., 1, k), under which a `relative` variance is only rounding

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
        if self.floor is not None:
            variances = xp.where(
                variances >= self.floor * total(rows * rows, -1), variances, xp.nan
            )
        if self.deviations is not None:
            variances = variances + (points @ self.moves) ** 2 @ self.deviations**2
        stderr = xp.sqrt(variances) * self.scale
        if not may_hold(self.basis.noise != 0):  # certified to have no dependence
            return stderr
        return xp.where(self._is_fixed(points), stderr, xp.nan)

    def matrix(self) -> Array:
        """Of the intercept and coefficients, `(..., p + 1, p + 1, k)`."""
        points, units = self.basis.parameters()
        xp, rows = namespace(points), self.basis.offsets(points) @ self.basis.whitener
        units = xp.where(xp.isnan(self.stderr(points)), xp.nan, units * self.scale).mT[..., None]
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

    def distance_to(self, points: Array, misses: Array) -> Array:
        """`distance` from a model whose values at `n` independent points differ by `misses`."""
        xp, rows = namespace(points), self.basis.offsets(points) @ self.basis.whitener
        lengths = or_one(norm(rows, -1))
        left, values, right = svd(rows / lengths)
        testable = self._is_fixed(points) & (values.mT > epsilon(values) ** PARALLEL_DIGITS)
        unmixing = left.mT / values.mT / lengths.mT
        remote = None if self.moves is None else unmixing @ (points @ self.moves)
        found = self.distance(right, unmixing @ (misses / self.scale), remote, points.shape[1])
        return xp.where(anywhere(~testable), xp.nan, found)

    def distance(self, axes: Array, along: Array, remote: Array, freedom: Array | int) -> Array:
        """The squared length, in standard errors, of a move that has these parts along the axes.

        `axes` is `(batch, p + 1, n)`: orthonormal, or a projector of rank `freedom`. `along` is
        `(batch, n, k)` in units of `scale`, and `remote` has the parts of the remote rows. The
        result is NaN if the covariance is singular in the directions that are tested.
        """
        if self.relative is None:
            return total(along * along)
        ops, (batch, n, k) = backend_of(along), along.shape
        xp = ops.xp

        def stacked(a: Array) -> Array:
            return xp.reshape(a, (batch * k, n, -1))

        matrix = stacked(axes.mT[:, None, ...] @ self.relative @ axes[:, None, ...])
        along = stacked(along.mT)
        if self.deviations is not None:
            # Shrink the directions of the remote rows to a variance under 1, and then add them.
            apart = stacked(remote[:, None, ...] * self.deviations.mT[..., None, :]).mT
            # With the longest first, the SVD keeps the digits of the short ones.
            axes, lengths, _ = svd(pick_rows(apart, xp.argsort(-norm(apart, -1), axis=1)).mT)
            shrink = 1 / xp.sqrt(1 + lengths * lengths)
            axes = axes * shrink
            matrix = axes.mT @ matrix @ axes + diagonal_matrix((lengths * shrink).mT ** 2)
            along = axes.mT @ along
        values, axes = eigh(matrix)
        values, along = (xp.reshape(a, (batch, k, n)).mT for a in (values, axes.mT @ along))
        least = GRAM_NOISE * epsilon(values) * largest(values, -2)
        least = least if self.floor is None else xp.maximum(least, self.floor)
        distances = xp.where(values > least, along * along / values, xp.nan)
        return total(xp.where(ops.arange(n, values)[:, None] >= n - freedom, distances, 0.0))
