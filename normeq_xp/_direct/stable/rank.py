"""The rank rule: a direction is dropped when rounding of the input could account for it.

That is judged on the centred columns divided by their uncentred norms, so it ignores their units.
`spectrum_of` applies the rule to a matrix, for the cost of an SVD. Whatever asks if one column is
constant, or if a cheaper factor is safely of full rank, compares with `negligible`.
"""

from typing import NamedTuple

from ..._backends import Array, backend_of, namespace
from ..._design.rounding import RANK_CUTOFF, negligible
from ..._numerics.dense import diagonal_matrix, epsilon, floored, largest, or_one, svd


class Spectrum(NamedTuple):
    """The SVD of the centred columns divided by `norms`. Dropped directions are zero."""

    left: Array
    dropped: Array  #: the left vectors that `left` lacks
    values: Array  #: (batch, 1, n), with 1 for dropped directions
    right: Array  #: (batch, p, n)
    kept: Array  #: (batch, 1, n)
    norms: Array  #: (batch, p, 1), uncentred
    offset_ratio: Array  #: the largest ratio of uncentred to centred norm

    @property
    def whitener(self) -> Array:
        return self.right / self.values

    @property
    def cond(self) -> Array:
        return floored(largest(self.values), 1.0) * largest(1 / self.values)

    @property
    def null_projector(self) -> Array:
        """`(batch, p, p)`, onto the combinations of the scaled columns that vanish."""
        identity = backend_of(self.right).eye(self.right.shape[-2], self.right)
        return identity - self.right @ self.right.mT

    @property
    def padding(self) -> Array:
        """The identity on the dropped directions, which makes a matrix of the rest regular."""
        return diagonal_matrix(namespace(self.kept).astype(~self.kept.mT, self.values.dtype))


def spectrum_of(root: Array, raw_norms: Array, norms: Array, eps: Array | float) -> Spectrum:
    """The directions of `root` that rounding its columns by `eps` could not account for."""
    xp = namespace(root)
    cutoff = RANK_CUTOFF * eps
    varies = norms > cutoff * raw_norms
    raw_norms = or_one(raw_norms)
    left, values, right = svd(xp.where(varies.mT, root / raw_norms.mT, 0.0))
    kept = values > floored(negligible(largest(values), epsilon(values)), cutoff)  # ours, theirs
    return Spectrum(
        left=xp.where(kept, left, 0.0),
        dropped=xp.where(kept, 0.0, left),
        values=xp.where(kept, values, 1.0),
        right=xp.where(kept & varies, right, 0.0),
        kept=kept,
        norms=raw_norms,
        offset_ratio=floored(largest(xp.where(varies, raw_norms / or_one(norms), 1.0)), 1.0),
    )
