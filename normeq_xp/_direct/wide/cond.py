"""Rank and condition number of a wide problem, without the `p × p` matrix that defines them.

Most problems need only a few products with the design, `m p`. Very uneven columns or penalties
cost `m² p`. `cond` is an estimate, within a factor of 10.
"""

from collections.abc import Callable
from typing import NamedTuple

from ..._backends import Array, backend_of, namespace
from ..._design.rounding import negligible
from ..._numerics.dense import (
    POWER_STEPS,
    arbitrary_column,
    diagonal_matrix,
    entry,
    epsilon,
    finite,
    floored,
    largest,
    norm,
    or_one,
    pick_rows,
    singular_values,
    smallest,
    spectral_norm,
)
from ..convergence import TRUSTED_CONTRACTION
from ..factor import GRAM_NOISE

#: Column norms within this ratio change `cond` by less, so they need not be divided out.
SIMILAR_NORMS = 4

#: Between bounds this close, their geometric mean is within 4 of the truth.
CLOSE_BOUNDS = 16

#: With fewer rows, a decomposition costs less than the calls of the power method.
FEWEST_ROWS_ITERATED = 64


class Rows(NamedTuple):
    """A factor of `K + alpha`, whose `cond` is that of the columns as they are."""

    varying: Array  #: the norms to divide out, with 0 for a constant column
    whitener: Array
    contraction: Array
    top: Array  #: the largest singular value, with the penalty rows

    def solve(self, target: Array) -> Array:
        return self.whitener @ (self.whitener.mT @ target)


class _Columns(NamedTuple):
    terms: Array
    inverses: Array  #: of the norms with the penalty rows
    held: Array  #: the penalty's share of each norm
    rows: Rows | None
    rank: Array
    cond: Array
    least: Array  #: a guess at the smallest singular value that the penalty holds up


def rank_and_cond(
    terms: Array,
    norms: Array,
    penalty_roots: Array | None,
    rank: Array,
    cond: Array,
    rows: Rows | None = None,
) -> tuple[Array, Array]:
    """From those of the row space. The other directions count if the penalty holds them up.

    `norms` are those of the columns of `terms` with their penalty rows. Without `rows`, `cond` has
    them divided out already.
    """
    ops, inverses = backend_of(terms), 1 / or_one(norms)
    xp, eps, cases = ops.xp, epsilon(norms), []
    held = least = None
    if penalty_roots is not None:
        # No direction is held less than the least held column, and some null vector lies within
        # the `rank + 1` least held. The smallest singular value is between those two.
        held = penalty_roots * inverses
        rising = xp.sort(held, axis=-2).mT
        lower, upper = rising[..., :1], entry(rising, rank)
        least = xp.sqrt(lower * upper)
        cases.append(
            ((upper > CLOSE_BOUNDS * lower) & (upper > negligible(1.0, eps)), _loosely_held)
        )
    if rows is not None:
        uneven = largest(rows.varying) * largest(_inverses(rows.varying)) > SIMILAR_NORMS
        uneven &= rank > 0
        cases.append((uneven if held is None else uneven & (penalty_roots == 0), _unevenly_scaled))
    columns = _Columns(terms, inverses, held, rows, rank, cond, least)
    cond, least = ops.patch_cases(cases, (cond, least), columns) if cases else (cond, least)
    if least is None:
        return rank, cond
    top = floored(_quickly(_top_by_rows, _top_of_scaled_rows, columns), 1.0)
    counts = least > negligible(top, eps)
    return xp.where(counts, float(terms.shape[-1]), rank), xp.where(counts, top / least, cond)


def _loosely_held(columns: _Columns) -> tuple[Array, Array]:
    return columns.cond, _quickly(_least_by_rows, _least_value, columns)


def _unevenly_scaled(columns: _Columns) -> tuple[Array, Array]:
    return _quickly(_cond_by_rows, _cond_of_scaled_rows, columns), columns.least


def _inverses(norms: Array) -> Array:
    return namespace(norms).where(norms > 0, 1 / norms, 0.0)


def _quickly(
    estimate: Callable[[_Columns, Rows], tuple[Array, Array]],
    decompose: Callable[[_Columns], Array],
    columns: _Columns,
) -> Array:
    """What `estimate` finds from the factor of the rows, wherever it is sure of that."""
    if columns.rows is None or columns.terms.shape[-2] < FEWEST_ROWS_ITERATED:
        return decompose(columns)
    found, is_sure = estimate(columns, columns.rows)
    return backend_of(found).patch(~is_sure, found, decompose, columns)


def _dominant(apply: Callable[[Array], Array], vector: Array) -> Array:
    """The leading eigenvector of a symmetric map, with about the length of its eigenvalue."""
    for _ in range(POWER_STEPS + 1):
        vector = apply(vector / or_one(norm(vector)))
    return vector


def _top_by_rows(columns: _Columns, rows: Rows) -> tuple[Array, Array]:
    most, least = largest(columns.inverses), smallest(columns.inverses)
    return rows.top * most**0.5 * least**0.5, most < SIMILAR_NORMS * least


def _top_of_scaled_rows(columns: _Columns) -> Array:
    return spectral_norm(columns.terms, columns.inverses)


def _cond_by_rows(columns: _Columns, rows: Rows) -> tuple[Array, Array]:
    """The least singular value lies between what a right inverse allows and what a row attains."""
    terms, inverses = columns.terms, _inverses(rows.varying)

    def there_and_back(target: Array) -> Array:
        return rows.solve(terms @ (rows.varying**2 * (terms.mT @ rows.solve(target))))

    hardest = _dominant(there_and_back, arbitrary_column(terms.shape[-2], terms))
    lower, upper = norm(hardest) ** -0.5, norm(inverses * (terms.mT @ hardest)) / norm(hardest)
    is_sure = (upper < CLOSE_BOUNDS * lower) & (rows.contraction < TRUSTED_CONTRACTION)
    return spectral_norm(terms, inverses) / (lower * upper) ** 0.5, is_sure


def _cond_of_scaled_rows(columns: _Columns) -> Array:
    terms, rows, ops = columns.terms, columns.rows, backend_of(columns.terms)
    assert rows is not None
    kernel = ops.gram(terms.mT * _inverses(rows.varying))
    squares = ops.xp.linalg.eigvalsh(finite(kernel))[:, None, :]
    top, least = largest(squares), entry(squares, terms.shape[-2] - columns.rank)
    return ops.xp.sqrt(top / floored(least, epsilon(terms) * top))


def _least_by_rows(columns: _Columns, rows: Rows) -> tuple[Array, Array]:
    """By Woodbury's inverse of the normal equations, if that outweighs the factor's error."""
    terms, held = columns.terms, columns.held

    def inverse_times(vector: Array) -> Array:
        vector = vector / held
        return (vector - terms.mT @ rows.solve(terms @ vector)) / held

    value = norm(_dominant(inverse_times, arbitrary_column(terms.shape[-1], terms)))
    return value**-0.5, rows.contraction < value * smallest(held) ** 2


def _least_value(columns: _Columns) -> Array:
    """The smallest singular value of the least held columns, one more of them than rows."""
    terms, inverses, held, *_ = columns
    ops, (_, rows, count) = backend_of(terms), terms.shape
    chosen = ops.xp.argsort(held, axis=-2)[:, : min(rows + 1, count), :]
    data = (pick_rows(terms.mT, chosen) * pick_rows(inverses, chosen)).mT
    held = pick_rows(held, chosen)
    if ops.compiles or rows < FEWEST_ROWS_ITERATED:
        return _least_by_svd(data, held)
    inverse = ops.inverse_operator(ops.cholesky(ops.plus_diagonal(ops.gram(data), held * held)))
    vector = arbitrary_column(held.shape[-2], held)
    for _ in range(2):  # the choice of columns has used up some of the leeway of `cond`
        vector = _dominant(lambda v: inverse @ (inverse.mT @ v), vector)
    is_sure = GRAM_NOISE * epsilon(held) * held.shape[-2] * norm(vector) < 1
    return ops.patch(~is_sure, norm(vector) ** -0.5, _least_by_svd, data, held)


def _least_by_svd(data: Array, held: Array) -> Array:
    stacked = namespace(data).concat([data, diagonal_matrix(held)], axis=-2)
    return singular_values(stacked)[..., -1:]
