"""The residual `r = y - X @ coef - intercept` and its products with the columns, `[X, 1]ᵀ W r`.

Both come from the caller's own numbers: a centred copy or the roots of the weights would be
rounded, and refinement would converge to the answer of another problem.
"""

from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._numerics.dense import or_one, power_of_two, unit_for
from .._numerics.pair import Pair, exact_sum
from .._numerics.sliced import LONGEST_SUM, Sliced
from . import sparse
from .design import Design, Units

#: In a sorted table, the rounding errors of a long sum drift instead of cancelling: by 350 eps
#: over 16,384 rows. Summing runs of this length first keeps them near one eps.
RUN = 128

#: Up to here the drift is within the slack of the bound, and not worth the calls that runs take.
LONGEST_SINGLE_RUN = 512


def plain_products(
    design: Design, centre: Array | None, y_shift: Array, coef: Array, level: Array | None = None
) -> tuple[Array, Array, Array]:
    """For the terms less `centre` and y less `y_shift`: `termsᵀ W r`, `1ᵀ W r` and `rᵀ W r`."""
    if design.is_sparse:
        return sparse.plain_products(design, centre, y_shift, coef, 0.0 if level is None else level)

    def kernel(rows: Design) -> tuple[Array, Array, Array]:
        terms, y, weights = rows.block()
        ops = backend_of(y)
        terms = terms if centre is None else ops.less_row(terms, centre)
        residual = (y - y_shift if level is None else y - y_shift - level) - terms @ coef
        weighted = residual if weights is None else residual * weights
        squares = ops.column_products(weighted, residual)
        return cross_in_runs(terms, weighted), ops.column_sums(weighted), squares

    return design.sum(kernel)


class ExactRows(NamedTuple):
    """Rows in `Units`, each times the power of two nearest the root of its weight.

    The slices then resolve every row by how much it counts, and nothing has been rounded.
    """

    terms: Array  #: (batch, rows, p + 1), the column of ones last
    low: Array | None  #: the rounding errors of the terms of an expansion
    y: Array
    weights: Array | None  #: what is left of the weights: 0, or between 1 and 4

    @staticmethod
    def of(rows: Design, units: Units) -> "ExactRows":
        (terms, y, weights), low = rows.exact_block()
        ops = backend_of(y)
        xp = ops.xp
        if weights is None:
            size = xp.broadcast_to(units.row, (*y.shape[:2], 1))
        else:
            weights = weights * units.row * units.row
            size = power_of_two(xp.sqrt(weights)) * xp.sign(weights)
            weights = weights / or_one(size) / or_one(size)

        one = ops.full(units.row.shape, 1.0, y)
        column_units = xp.concat([units.x.mT, one], axis=-1)
        if weights is None:
            column_units = column_units * units.row

        def scaled(columns: Array, last: Array) -> Array:
            both = ops.joined([columns, last])
            if weights is not None:
                both *= size
            both *= column_units
            return both

        low = None if low is None else scaled(low, xp.zeros_like(size))
        terms = scaled(terms, xp.broadcast_to(one, size.shape))
        return ExactRows(terms, low, y * size * units.y, weights)


def exact_products(
    design: Design, units: Units, y_shift: Array, params: Pair, depth: int
) -> tuple[Pair, Array]:
    """One pass in `units`, for the target `y - y_shift`, with products sliced to `depth`.

    `params` and the products are `(batch, p + 1, k)`, the column of ones last. The weighted sum of
    squared residuals comes with them.
    """
    if design.is_sparse:
        return sparse.exact_products(design, units, y_shift, params, depth)

    def kernel(rows: Design) -> tuple[Pair, Array]:
        terms, low, y, weights = ExactRows.of(rows, units)
        matrix = Sliced.of(terms, depth, low)
        residual = exact_sum(y, -y_shift * terms[..., -1:]).minus(matrix.times(params))
        weighted = residual if weights is None else residual.times(weights)
        squares = backend_of(y).column_products(weighted.high, residual.high)
        return matrix.cross(weighted), squares

    return design.fold(kernel, lambda a, b: (a[0].plus(b[0]), a[1] + b[1]), LONGEST_SUM)


def fine_products(
    design: Design, centre: Array | None, y_shift: Array, coef: Array, level: Array, sizes: Array
) -> tuple[Array, Array, Array]:
    """`plain_products` with one slice more of precision, for terms of these typical `sizes`."""
    xp, unit = namespace(coef), unit_for(sizes)
    params, one = Pair.of(xp.concat([coef / unit, level], axis=1)), xp.ones_like(unit[:, :1, :])
    design = design if centre is None else design._replace(origin=Pair.of(centre))
    (pulls, _), squares = exact_products(design, Units(unit, one, one), y_shift, params, 1)
    return pulls[:, :-1, :] / unit, pulls[:, -1:, :], squares


def cross_in_runs(terms: Array, vectors: Array, run: int = RUN) -> Array:
    batch, rows, _ = terms.shape
    if rows <= LONGEST_SINGLE_RUN:
        return backend_of(terms).cross(terms, vectors)
    xp, whole = namespace(terms), rows - rows % run
    left, right = (
        xp.reshape(a[:, :whole, :], (batch, -1, run, a.shape[-1])) for a in (terms, vectors)
    )
    products = xp.sum(right.mT @ left, axis=1).mT
    return products if whole == rows else products + terms[:, whole:, :].mT @ vectors[:, whole:, :]
