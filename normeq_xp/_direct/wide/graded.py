"""The optimality conditions of a wide problem, for columns and factors of any size.

    Λ coef - Zᵀ dual = pull,      Z coef + alpha dual = misfit.

The dual form divides by `Λ`, and so loses a column that is free, or far larger than the others.
Here the `m` largest are first penalised down to the size of the next, and the Woodbury identity
takes that penalty off again. Costs `m² p`. Dependent free columns give NaN.
"""

from typing import NamedTuple

from ..._backends import Array, backend_of
from ..._design.rounding import negligible
from ..._numerics.dense import (
    count,
    diagonal_matrix,
    epsilon,
    frobenius,
    largest,
    norm,
    or_one,
    pick_rows,
    total,
)


class GradedFactor(NamedTuple):
    null: Array  #: orthonormal combinations of the rows that vanish, and are left out; or zeros
    scales: Array  #: `Λ^(-1/2)` with the extra penalty
    basis: Array  #: orthonormal, but for the rows of alpha: the scaled `Zᵀ` times `whitener`
    whitener: Array
    relief: Array  #: (batch, p, m): `relief reliefᵀ` takes the extra penalty off

    @staticmethod
    def of(
        terms: Array, roots: Array, factors: Array, alpha: Array, null: Array, is_full: Array
    ) -> "GradedFactor":
        """`Z` is the centred `terms` times the `roots` of the weights.

        Unless the fit's rank `is_full`, free columns that are nearly dependent count as dependent.
        """
        ops, (_, m, p) = backend_of(terms), terms.shape
        xp, columns = ops.xp, (roots * terms).mT
        lengths, held = norm(columns, -1), xp.sqrt(factors)
        sizes = xp.where(lengths > 0, lengths / held, 0.0)
        order = xp.argsort(-sizes, axis=1)[:, :m, :]
        # One column for each row that counts, and the last of those sets the size.
        rank = xp.round(total(xp.where(roots > 0, 1 - total(null * null, -1), 0.0)))
        counted = (ops.arange(m, terms)[:, None] >= rank - 1) & xp.isfinite(pick_rows(sizes, order))
        size = largest(xp.where(counted, pick_rows(sizes, order), 0.0))
        size = or_one(xp.maximum(size, xp.sqrt(alpha)))
        scales = xp.where(sizes > size, size / or_one(lengths), 1 / or_one(held))

        ridge = diagonal_matrix(xp.where(roots > 0, xp.sqrt(alpha), size))
        basis, root = xp.linalg.qr(xp.concat([scales * columns, ridge, size * null.mT], axis=1))
        basis, whitener = basis[:, :p, :], ops.invert_upper(root)

        own = xp.where(sizes > size, (scales * held) ** 2, 1.0)  # the share that is not extra
        extra = xp.sqrt(1 - own)
        head = pick_rows(extra * basis, order).mT
        stacked = xp.concat([head, diagonal_matrix(xp.sqrt(pick_rows(own, order)))], axis=1)
        inverse = ops.invert_upper(ops.qr_upper(stacked))
        chosen = ops.arange(p, terms)[:, None] == xp.astype(order, terms.dtype).mT
        relief = (extra * xp.astype(chosen, terms.dtype)) @ inverse

        is_free = pick_rows(xp.where(lengths > 0, factors, 1.0), order) == 0
        gain = frobenius(xp.where(is_free, inverse, 0.0))
        gain = xp.where(is_full, gain, gain * gain)
        regular = (negligible(gain, epsilon(gain)) < 1) & (count(xp.isinf(sizes), rank) <= rank)
        return GradedFactor(null, scales, basis, whitener, xp.where(regular, relief, xp.nan))

    def solve(self, pull: Array, misfit: Array) -> tuple[Array, Array]:
        """`coef` and `dual`."""
        basis, pull = self.basis, self.scales * pull
        whitened = self.whitener.mT @ self._kept(misfit)
        first = pull + basis @ (whitened - basis.mT @ pull)
        pull = pull + self.relief @ (self.relief.mT @ first)
        whitened = whitened - basis.mT @ pull
        return self.scales * (pull + basis @ whitened), self._kept(self.whitener @ whitened)

    def _kept(self, a: Array) -> Array:
        return a - self.null @ (self.null.mT @ a)
