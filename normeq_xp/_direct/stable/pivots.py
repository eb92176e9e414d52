"""Which columns to express the others by: independent ones, the largest in the caller's units.

Costs `p n` for each column chosen, one after another. A tall problem has few dependences, so there
the search is for the others: the smallest columns that each complete one.
"""

from collections.abc import Callable
from functools import partial
from math import sqrt
from typing import NamedTuple

from ..._backends import Array, backend_of, namespace
from ..._numerics.dense import (
    capped,
    count,
    epsilon,
    finite,
    floored,
    largest,
    norm,
    pick_rows,
    times,
    transposed_times,
)
from .rank import Spectrum

#: Measuring every row costs about as much as `n` candidates, so it follows this many times `n`.
TRIES_PER_ROUND = 2


class Vectors(NamedTuple):
    """A matrix `(batch, p, n)` with orthonormal columns, by what the search needs of it."""

    n: int
    row: Callable[[Array], Array]
    times: Callable[[Array], Array]  #: a vector
    lengths: Callable[[Array], Array]  #: of the rows of its product with a matrix

    @staticmethod
    def of(a: Array) -> "Vectors":
        return Vectors(
            a.shape[-1], partial(pick_rows, a), partial(times, a), lambda b: norm(a @ b, -1)
        )


class _Search(NamedTuple):
    found: Array  #: how many columns so far
    chosen: Array
    axes: Array  #: orthonormal rows that span them
    outside: Array  #: the squared part of each column outside that span, to within rounding
    bound: Array  #: the same part as last measured, unsquared; 0 once a column is out of the race
    tries: Array  #: since all were measured


def choose_pivots(spectrum: Spectrum, sizes: Array, noise: Array) -> Array:
    """`(batch, p, n)`: for each direction kept, a 1 in the row of one pivot."""
    xp, (_, p, n), kept = namespace(sizes), spectrum.right.shape, spectrum.kept
    log_sizes = finite(xp.log(sizes))  # a NaN would win every round, and the search would not end
    if n == p:
        is_pivot = ~greedily(Vectors.of(spectrum.null), count(~kept, sizes), -log_sizes, noise)
    else:  # the null space of a wide problem is too large to hold
        is_pivot = greedily(Vectors.of(spectrum.right), count(kept, sizes), log_sizes, noise)
    place, turn = (
        xp.cumulative_sum(xp.astype(a, sizes.dtype), axis=1) for a in (is_pivot, kept.mT)
    )
    return xp.astype(is_pivot & kept & (place == turn.mT), sizes.dtype)


def greedily(vectors: Vectors, wanted: Array, log_sizes: Array, noise: Array) -> Array:
    """Gram-Schmidt that takes the row of `vectors` whose new part, times its size, is largest.

    Running estimates of those parts keep only half their digits, so each candidate is measured,
    and put back if it falls short of its estimate. If many do, all are measured at once.
    """
    ops, n = backend_of(log_sizes), vectors.n
    xp, (batch, p, _) = ops.xp, log_sizes.shape
    noise = capped(noise, 0.1 / sqrt(p))  # some column always has a new part of 1 / √p
    slots, columns = ops.arange(n, log_sizes)[:, None], ops.arange(p, log_sizes)[:, None]

    def unfinished(search: _Search) -> Array:
        return (search.found < wanted) & (largest(search.bound) > 0)

    def try_best(search: _Search) -> _Search:
        found, chosen, axes, outside, bound, tries = search
        estimates = xp.minimum(xp.sqrt(floored(outside, 0.0) + n * epsilon(bound)), bound)
        best = xp.argmax(log_sizes + xp.log(estimates), axis=1, keepdims=True)
        part = vectors.row(best).mT
        for _ in range(2):  # once leaves rounding that a small part cannot afford
            part = part - transposed_times(axes, times(axes, part))
        length, is_best = norm(part), columns == xp.astype(best, columns.dtype)
        taken = (found < wanted) & (length > noise) & (2 * length >= pick_rows(estimates, best))
        axis = xp.where(taken, part / length, 0.0)
        return _Search(
            found=found + xp.astype(taken, found.dtype),
            chosen=chosen | (is_best & taken),
            axes=xp.where(slots == found, axis.mT, axes),
            outside=outside - vectors.times(axis) ** 2,
            bound=xp.where(is_best, xp.where(taken | ~(length > noise), 0.0, length), bound),
            tries=tries + 1,
        )

    def one_round(search: _Search) -> _Search:
        found, chosen, axes, _, bound, _ = search
        lengths = vectors.lengths(ops.eye(n, axes) - axes.mT @ axes)
        bound = xp.where((bound > 0) & (lengths > noise), lengths, 0.0)
        search = _Search(found, chosen, axes, lengths * lengths, bound, 0 * found)
        return ops.loop(lambda s: unfinished(s) & (s.tries < TRIES_PER_ROUND * n), try_best, search)

    none, ones = xp.zeros_like(wanted), xp.ones_like(log_sizes)
    start = _Search(none, ones < 0, ops.full((batch, n, n), 0.0, ones), ones, ones, none)
    return ops.loop(unfinished, one_round, start).chosen
