"""A ridge fit and its basis, refined from the rows, for scores that rounding would spoil.

`U = Z B` cancels by `cond`, and `r = y - Z coef` by the ratio of y to the residuals. Here both
come from almost exact products. The problem in `U` and `r` is then well conditioned, so one plain
solve of it corrects the fit and the basis. Other alphas move the fit by

    -(α - α₀) B diag(1 / (1 + (α - α₀) μ)) Bᵀ M² coef,

in which y does not appear. Each pass over the rows costs nine plain products with `B`.
"""

from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._design.design import Block, Design, Units
from .._design.residual import ExactRows
from .._design.scaling import Scaling
from .._numerics.dense import diagonal, svd, unit_for
from .._numerics.pair import Pair
from .._numerics.sliced import FULL_DEPTH, Sliced


class Refined(NamedTuple):
    units: Units
    rough: Array  #: the first basis and fit side by side, above their intercepts, in `units`
    correction: Array  #: takes the `_exact_columns` of those to the refined `U` and `r`
    basis: Array  #: this and the rest are in the caller's units
    coef: Array
    stiffness: Array
    pull: Array  #: `Bᵀ M² coef`

    @staticmethod
    def of(
        design: Design, scaling: Scaling, alpha: Array, basis: Array, coef: Array, held: Array
    ) -> "Refined":
        """`held` is `M` times the `basis` and `coef` side by side."""
        ops, n, k = backend_of(alpha), basis.shape[-1], coef.shape[-1]
        xp, lift = ops.xp, unit_for(scaling.size)
        units = scaling.units._replace(x=scaling.units.x * lift)
        slopes = xp.concat([basis / units.weighted_x, coef / units.x * units.y], axis=-1)
        y_mean = xp.concat([xp.zeros_like(basis[:, :1, :]), scaling.y_mean.high], axis=-1)
        rough = xp.concat([slopes, y_mean - (scaling.mean * lift).mT @ slopes], axis=-2)

        def products(rows: Design) -> Array:
            columns = _exact_columns(rows, units, rough)
            return columns.mT @ columns

        sums = design.sum(products)
        means = sums[:, -1:, :-1] * float(design.model.intercept) / scaling.weight
        sums = sums[:, :-1, :-1] - scaling.weight * means.mT * means
        held, held_fit = held[..., :n], held[..., n:]
        gram = sums[:, :n, :n] + alpha * held.mT @ held
        gram = ops.plus_diagonal(gram, xp.astype(diagonal(gram) == 0, gram.dtype))  # if dropped
        whitener = ops.invert_upper(ops.cholesky(gram))
        _, values, axes = svd(held @ whitener)
        turn = whitener @ axes
        basis, held = basis @ turn, held @ turn
        step = turn.mT @ sums[:, :n, n:] / units.weighted_y - alpha * held.mT @ held_fit

        of_y = ops.eye(k, step) / units.weighted_y
        of_residuals = xp.concat([xp.zeros_like(step.mT), of_y], axis=-1)
        correction = xp.concat([xp.concat([turn, -turn @ step], axis=-1), of_residuals], axis=-2)
        correction = xp.concat([correction, -means @ correction], axis=-2)
        pull = held.mT @ (held_fit + held @ step)
        return Refined(units, rough, correction, basis, coef + basis @ step, values * values, pull)

    def rows(self, rows: Design) -> Block:
        """`U` and `r`, which are times the roots of the weights."""
        columns = _exact_columns(rows, self.units, self.rough) @ self.correction
        n = self.basis.shape[-1]
        return Block(columns[..., :n], columns[..., n:], rows.unexpanded.block().weights)


def _exact_columns(rows: Design, units: Units, rough: Array) -> Array:
    """The rough `U` and `r`, and a column of ones, each times the roots of the weights."""
    terms, low, y, weights = ExactRows.of(rows, units)
    xp, k = namespace(y), y.shape[-1]
    high, low = Sliced.of(terms, FULL_DEPTH, low).times(Pair.of(rough))
    residual = (y - high[..., -k:]) - low[..., -k:]
    columns = xp.concat([high[..., :-k], residual, terms[..., -1:]], axis=-1)
    return columns if weights is None else columns * xp.sqrt(weights)
