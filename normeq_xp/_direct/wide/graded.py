"""The optimality conditions of a wide problem, for columns and factors of any size.

    Λ coef - Zᵀ W dual = pull,      Z coef + alpha dual = misfit.

The dual form divides by `Λ`, and so loses a column that is free, or far larger than the others.
Here the `m` largest are first penalised down to the size of the next, and the Woodbury identity
takes that penalty off again. Costs `m² p`. Dependent free columns, or dependent rows without a
penalty, give NaN.
"""

from typing import NamedTuple

from ..._backends import Array, backend_of, namespace
from ..._design.rounding import negligible
from ..._numerics.dense import (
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
    terms: Array  #: Z, centred but not weighted
    roots: Array  #: of the weights
    alpha: Array
    gauge: Array  #: what stands in for alpha on the mean of `dual`, which centring leaves loose
    scales: Array  #: `Λ^(-1/2)` with the extra penalty
    basis: Array  #: orthonormal, but for the rows of alpha: the scaled `Zᵀ` times `whitener`
    whitener: Array
    relief: Array  #: (batch, p, m): `relief reliefᵀ` takes the extra penalty off

    @staticmethod
    def of(
        terms: Array, weights: Array, factors: Array, alpha: Array, centred: bool
    ) -> "GradedFactor":
        ops, (_, m, p) = backend_of(terms), terms.shape
        xp, roots = ops.xp, ops.xp.sqrt(weights)
        columns = (roots * terms).mT
        lengths, held = norm(columns, -1), xp.sqrt(factors)
        sizes = xp.where(lengths > 0, lengths / held, 0.0)
        order = xp.argsort(-sizes, axis=1)[:, :m, :]
        # One column for each row that counts, and the last of those sets the size.
        rows = total(xp.sign(weights)) - float(centred)
        counted = (ops.arange(m, terms)[:, None] >= rows - 1) & xp.isfinite(pick_rows(sizes, order))
        size = largest(xp.where(counted, pick_rows(sizes, order), 0.0))
        size = or_one(xp.maximum(size, xp.sqrt(alpha)))
        scales = xp.where(sizes > size, size / or_one(lengths), 1 / or_one(held))

        gauge = size * size * float(centred)
        ridge = diagonal_matrix(xp.where(weights > 0, xp.sqrt(alpha), size))
        level = xp.sqrt(gauge) * roots / or_one(norm(roots))
        basis, root = xp.linalg.qr(xp.concat([scales * columns, ridge, level.mT], axis=1))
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
        gain = gain + xp.where(alpha > 0, 0.0, size * frobenius(whitener))
        regular = (negligible(gain * gain, epsilon(gain)) < 1) & (
            total(xp.astype(xp.isinf(sizes), rows.dtype)) <= rows
        )
        relief = xp.where(regular, relief, xp.nan)
        return GradedFactor(terms, roots, alpha, gauge, scales, basis, whitener, relief)

    def solve(self, pull: Array, misfit: Array) -> tuple[Array, Array]:
        """`coef` and `dual`."""
        xp, basis, present = namespace(pull), self.basis, self.roots > 0
        pull, whitened = self.scales * pull, self.whitener.mT @ (self.roots * misfit)
        first = pull + basis @ (whitened - basis.mT @ pull)
        pull = pull + self.relief @ (self.relief.mT @ first)
        whitened = whitened - basis.mT @ pull
        coef = self.scales * (pull + basis @ whitened)
        dual = xp.where(present, self.whitener @ whitened / or_one(self.roots), 0.0)
        # An absent row has a dual too, which a derivative in its weight needs.
        weights = self.roots * self.roots
        unfitted = (
            misfit - self.terms @ coef - self.gauge * total(weights * dual) / or_one(total(weights))
        )
        absent = xp.where(self.alpha > 0, unfitted / or_one(self.alpha), 0.0)
        return coef, xp.where(present, dual, absent)
