"""Rank and condition number of a wide problem, without the `p × p` matrix that defines them.

Most problems need only a few products with the design, `m p`. Uneven columns or penalties cost
`m² p`. `cond` is an estimate, within a factor of 10.
"""

from typing import NamedTuple

from ..._backends import Array, backend_of, namespace
from ..._design.rounding import negligible
from ..._numerics.dense import (
    diagonal_matrix,
    entry,
    epsilon,
    finite,
    floored,
    largest,
    or_one,
    pick_rows,
    singular_values,
    spectral_norm,
)

#: Column norms within this ratio change `cond` by less, so they need not be divided out.
SIMILAR_NORMS = 4

#: Between bounds this close, their geometric mean is within 4 of the truth.
CLOSE_BOUNDS = 16


class _Columns(NamedTuple):
    terms: Array
    inverses: Array  #: of the norms with the penalty rows
    held: Array  #: the penalty's share of each norm
    varying: Array | None
    rank: Array
    cond: Array
    least: Array  #: a guess at the smallest singular value that the penalty holds up


def rank_and_cond(
    terms: Array,
    norms: Array,
    penalty_roots: Array,
    rank: Array,
    cond: Array,
    varying: Array | None = None,
) -> tuple[Array, Array]:
    """From those of the row space. The other directions count if the penalty holds them up.

    `norms` are those of the columns of `design` with their penalty rows. If `cond` is of `design`
    unscaled, `varying` must have the norms to divide out, with 0 for a constant column.
    """
    ops, inverses = backend_of(terms), 1 / or_one(norms)
    xp, eps, held = ops.xp, epsilon(norms), penalty_roots * inverses
    # No direction is held less than the least held column, and some null vector lies within the
    # `rank + 1` least held. The smallest singular value is between those two.
    rising = xp.sort(held, axis=-2).mT
    lower, upper = rising[..., :1], entry(rising, rank)
    penalised = largest(held) > negligible(1.0, eps)
    loose = (upper > CLOSE_BOUNDS * lower) & (upper > negligible(1.0, eps))

    def by_bounds(columns: _Columns) -> tuple[Array, Array]:
        top = floored(spectral_norm(columns.terms, columns.inverses), 1.0)
        counts = columns.least > negligible(top, eps)
        rank = xp.where(counts, float(terms.shape[-1]), columns.rank)
        return rank, xp.where(counts, top / columns.least, columns.cond)

    def by_least_value(columns: _Columns) -> tuple[Array, Array]:
        return by_bounds(columns._replace(least=_least_value(columns)))

    cases = [(penalised & ~loose, by_bounds), (loose, by_least_value)]
    if varying is not None:
        uneven = largest(varying) * largest(_inverses(varying)) > SIMILAR_NORMS
        cases.append((uneven & (rank > 0) & (penalty_roots == 0), _of_scaled_rows))
    columns = _Columns(terms, inverses, held, varying, rank, cond, xp.sqrt(lower * upper))
    return ops.patch_cases(cases, (rank, cond), columns)


def _inverses(norms: Array) -> Array:
    return namespace(norms).where(norms > 0, 1 / norms, 0.0)


def _of_scaled_rows(columns: _Columns) -> tuple[Array, Array]:
    terms, rank, ops = columns.terms, columns.rank, backend_of(columns.terms)
    kernel = ops.gram(terms.mT * _inverses(columns.varying))
    squares = ops.xp.linalg.eigvalsh(finite(kernel))[:, None, :]
    top, least = largest(squares), entry(squares, terms.shape[-2] - rank)
    return rank, ops.xp.sqrt(top / floored(least, epsilon(terms) * top))


def _least_value(columns: _Columns) -> Array:
    """The smallest singular value of the least held columns, one more of them than rows."""
    terms, inverses, held, *_ = columns
    xp, (_, rows, count) = namespace(terms), terms.shape
    chosen = xp.argsort(held, axis=-2)[:, : min(rows + 1, count), :]
    data = (pick_rows(terms.mT, chosen) * pick_rows(inverses, chosen)).mT
    stacked = xp.concat([data, diagonal_matrix(pick_rows(held, chosen))], axis=-2)
    return singular_values(stacked)[..., -1:]
