"""Small matrices on the host, with as many digits as the current `decimal` context has."""

from decimal import Decimal

from .._backends import Array, backend_of, host
from .pair import Pair


def decimals(values: Array | Pair) -> Array:
    """An object array of the same numbers, from floats of any library."""
    if isinstance(values, Pair):
        return decimals(values.high) + decimals(
            0 * values.high if values.low is None else values.low
        )
    floats = backend_of(values).to_host(values).astype(float)
    return host.xp.frompyfunc(Decimal, 1, 1)(floats)


def floats(values: Array, like: Array) -> Array:
    return backend_of(like).asarray(values.astype(float) + 0.0, like, like.dtype)


def sweep(matrix: Array, place: int) -> None:
    """Take one more unknown into the solved set `S`, or take it out again, in place.

    The symmetric matrix then holds `-inverse` on `S`, each other column's regression on `S` beside
    that, and the products of their residuals in the rest.
    """
    pivot, column = matrix[place, place], matrix[place].copy()
    (others,) = column.nonzero()
    matrix[host.xp.ix_(others, others)] -= host.xp.outer(column[others], column[others] / pivot)
    matrix[place] = matrix[:, place] = column / abs(pivot)
    matrix[place, place] = -1 / pivot


def combined(matrix: Array, shares: Array) -> Array:
    """`matrix @ shares`, at the cost of the shares that are not 0."""
    zero = 0 * matrix[:, 0]
    return host.xp.stack([zero + matrix[:, s != 0] @ s[s != 0] for s in shares.T], axis=1)
