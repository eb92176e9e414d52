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
from .._numerics.dense import eigh, epsilon, floored, largest, map_columns, norm, or_one, total
from .basis import Basis, weighted_offsets
from .residuals import Residuals

COVARIANCES = ("classical", "HC0", "HC1", "HC2", "HC3")


class Covariance(NamedTuple):
    """Of a fit's coordinates in `basis`: `scale² relative`, for each target."""

    basis: Basis
    scale: Array  #: (..., 1, k), in the units of y
    relative: Array | None  #: (..., k, p + 1, p + 1); None for the identity

    def stderr(self, offsets: Array) -> Array:
        """Of the model's value at each offset, `(..., n, k)`. NaN if the data do not fix it."""
        xp, rows = namespace(offsets), offsets @ self.basis.whitener
        if self.relative is None:
            lengths = norm(rows, -1)
        else:
            rows = rows[..., None, :, :]
            lengths = xp.sqrt(floored(xp.sum((rows @ self.relative) * rows, axis=-1), 0.0)).mT
        return xp.where(self._is_fixed(offsets), lengths * self.scale, xp.nan)

    def matrix(self) -> Array:
        """Of the intercept and coefficients, `(..., p + 1, p + 1, k)`."""
        offsets, units = self.basis.parameters()
        xp = namespace(offsets)
        rows = xp.where(self._is_fixed(offsets), (offsets @ self.basis.whitener) * units, xp.nan)
        rows = rows[..., None, :, :] * self.scale.mT[..., None]
        left = rows if self.relative is None else rows @ self.relative
        return xp.moveaxis(left @ rows.mT, -3, -1)

    def _is_fixed(self, offsets: Array) -> Array:
        return ~namespace(offsets).any(self.basis.unseen(offsets), axis=-1, keepdims=True)


def robust(
    kind: str, design: Design, rows: Residuals, sd: Array, basis: Basis, scaling: Scaling
) -> Array:
    """`Qᵀ Σ Q / σ²` for one of HC0 to HC3, `(batch, k, p + 1, p + 1)`."""
    ops, n = backend_of(sd), rows.observations
    xp = ops.xp
    deviations = rows.errors / or_one(sd)
    if kind == "HC1":
        deviations = deviations * xp.sqrt(n / (n - basis.rank))
    elif kind != "HC0":
        # A row that is fitted by force says 0 / 0 of its own variance, so it gets the common one.
        shrinkage = xp.sqrt(rows.free) if kind == "HC2" else rows.free
        deviations = xp.where(xp.isnan(rows.free), 1.0, deviations / shrinkage)

    def kernel(block: Design) -> Array:
        return ops.gram(weighted_offsets(block, scaling) @ basis.whitener * block.y)

    def of_target(column: tuple[Array]) -> Array:
        return design._replace(y=column[0]).fold(kernel, xp.add)

    return xp.moveaxis(map_columns(of_target, (deviations,)), 0, 1)


def wald(fitted: Array, constant: Array, relative: Array, freedom: Array) -> Array:
    """The squared distance, in standard errors, from the `fitted` coordinates to a constant.

    `fitted` is `(batch, p + 1, k)` in units of σ, and `constant` is a unit vector, or zero to
    measure from the origin. The result is NaN if `relative` is singular in the `freedom`
    directions that are tested.
    """
    ops, (batch, size, k) = backend_of(fitted), fitted.shape
    xp = ops.xp
    tested = (ops.eye(size, fitted) - constant * constant.mT)[:, None, ...]
    values, axes = eigh(xp.reshape(tested @ relative @ tested, (batch * k, size, size)))
    along = axes.mT @ xp.reshape(tested @ fitted.mT[..., None], (batch * k, size, 1))
    values, along = (xp.reshape(a, (batch, k, size)).mT for a in (values, along))
    regular = values > GRAM_NOISE * epsilon(values) * largest(values, -2)
    distances = xp.where(regular, along * along / values, xp.nan)
    return total(xp.where(ops.arange(size, values)[:, None] >= size - freedom, distances, 0.0))
