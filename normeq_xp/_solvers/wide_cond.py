"""Rank and condition number of a wide problem, without the `p × p` matrix that defines them.

Most problems need only a few products with the design, `m p`. Uneven columns or penalties cost
`m² p`. `cond` is an estimate, within a factor of 10.
"""

from .._backends import Array, backend_of, namespace
from .._numerics.dense import (
    at_least,
    diagonal_matrix,
    entry,
    epsilon,
    finite,
    largest,
    nonzero,
    pick_rows,
    singular_values,
    spectral_norm,
)
from .rank import negligible

#: Column norms within this ratio change `cond` by less, so they need not be divided out.
SIMILAR_NORMS = 4

#: Between bounds this close, their geometric mean is within 4 of the truth.
CLOSE_BOUNDS = 16


def cond_of_rows(design: Array, norms: Array, rank: Array, unscaled: Array, wanted: Array) -> Array:
    """On the row space, with columns divided by `norms`. `unscaled` is that of `design` itself."""
    ops = backend_of(design)
    xp = ops.xp

    def measured(design: Array, inverses: Array, rank: Array) -> Array:
        squares = xp.linalg.eigvalsh(finite(ops.gram(design.mT * inverses)))[:, None, :]
        top, least = largest(squares), entry(squares, design.shape[-2] - rank)
        return xp.sqrt(top / at_least(least, epsilon(design) * top))

    inverses = xp.where(norms > 0, 1 / norms, 0.0)
    uneven = largest(norms) * largest(inverses) > SIMILAR_NORMS
    return ops.patch(wanted & uneven & (rank > 0), unscaled, measured, design, inverses, rank)


def with_penalty_counted(
    design: Array, norms: Array, penalty_roots: Array, rank: Array, cond: Array, eps: float
) -> tuple[Array, Array]:
    """Rank and `cond` with the directions outside the row space, if the penalty holds them up.

    `norms` are those of the columns of `design` with their penalty rows.
    """
    ops, inverses = backend_of(design), 1 / nonzero(norms)
    held = penalty_roots * inverses
    penalised = largest(held) > negligible(1.0, eps)
    return ops.patch(penalised, (rank, cond), _penalised, design, inverses, held, rank, cond, eps)


def _penalised(
    design: Array, inverses: Array, held: Array, rank: Array, cond: Array, eps: float
) -> tuple[Array, Array]:
    ops = backend_of(design)
    xp = ops.xp
    # No direction is held less than the least held column, and some null vector lies within the
    # `rank + 1` least held. The smallest singular value is between those two.
    rising = xp.sort(held, axis=-2).mT
    lower, upper = rising[..., :1], entry(rising, rank)
    loose = (upper > CLOSE_BOUNDS * lower) & (upper > negligible(1.0, eps))
    least = ops.patch(loose, xp.sqrt(lower * upper), _least_value, design, inverses, held)
    top = at_least(spectral_norm(design, inverses), 1.0)
    counts = least > negligible(top, eps)
    return xp.where(counts, float(design.shape[-1]), rank), xp.where(counts, top / least, cond)


def _least_value(design: Array, inverses: Array, held: Array) -> Array:
    """The smallest singular value of the least held columns, one more of them than rows."""
    xp, (_, rows, columns) = namespace(design), design.shape
    chosen = xp.argsort(held, axis=-2)[:, : min(rows + 1, columns), :]
    data = (pick_rows(design.mT, chosen) * pick_rows(inverses, chosen)).mT
    stacked = xp.concat([data, diagonal_matrix(pick_rows(held, chosen))], axis=-2)
    return singular_values(stacked)[..., -1:]
