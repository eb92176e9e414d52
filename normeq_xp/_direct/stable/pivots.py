"""Which columns to express the others by: independent ones, the largest in the caller's units.

Costs `p n` for each of up to `n` pivots, one after another. Columns that are in no dependence are
all taken at the start, so a tall problem searches only among the few that are.
"""

from math import sqrt
from typing import NamedTuple

from ..._backends import Array, backend_of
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
    total,
    transposed_times,
)
from .rank import Spectrum


class _Search(NamedTuple):
    found: Array  #: how many pivots so far
    pivots: Array
    axes: Array  #: orthonormal rows that span the pivots
    outside: Array  #: the squared part of each column outside that span, to within rounding
    bound: Array  #: the same part as last measured, unsquared; 0 once a column is out of the race


def choose_pivots(spectrum: Spectrum, sizes: Array, noise: Array) -> Array:
    """Gram-Schmidt that takes the column with the largest new part in the caller's units.

    Running estimates of those parts keep only half their digits, so each candidate is measured,
    and put back if it falls short of its estimate.
    """
    vectors = spectrum.right
    ops = backend_of(vectors)
    xp, (_, p, n) = ops.xp, vectors.shape
    # A size of NaN would win every round, and the search would never end.
    rank, log_sizes = count(spectrum.kept, vectors), finite(xp.log(sizes))
    noise = capped(noise, 0.1 / sqrt(p))  # some column always has a new part of 1 / √p
    slots, columns = ops.arange(n, vectors)[:, None], ops.arange(p, vectors)[:, None]

    def unfinished(search: _Search) -> Array:
        return (search.found < rank) & (largest(search.bound) > 0)

    def try_best(search: _Search) -> _Search:
        found, pivots, axes, outside, bound = search
        estimates = xp.minimum(xp.sqrt(floored(outside, 0.0) + n * epsilon(vectors)), bound)
        best = xp.argmax(log_sizes + xp.log(estimates), axis=1, keepdims=True)
        part = pick_rows(vectors, best).mT
        for _ in range(2):  # once leaves rounding that a small part cannot afford
            part = part - transposed_times(axes, times(axes, part))
        length = norm(part)
        taken = (found < rank) & (length > noise) & (2 * length >= pick_rows(estimates, best))
        axis = xp.where(taken, part / length, 0.0)
        slot = (slots == found) & taken
        measured = xp.where(taken | ~(length > noise), 0.0, length)
        return _Search(
            found=found + xp.astype(taken, found.dtype),
            pivots=xp.where(slot, best, pivots),
            axes=xp.where(slot, axis.mT, axes),
            outside=outside - times(vectors, axis) ** 2,
            bound=xp.where(columns == xp.astype(best, columns.dtype), measured, bound),
        )

    return ops.loop(unfinished, try_best, _start(spectrum, slots, noise)).pivots


def _start(spectrum: Spectrum, slots: Array, noise: Array) -> _Search:
    """With the columns that have no part in the null space, which any search would take."""
    vectors = spectrum.right
    ops = backend_of(vectors)
    xp, (batch, p, n) = ops.xp, vectors.shape
    outside = total(vectors * vectors, -1)
    if n < p:  # the null space of a wide problem is too large to hold
        found, axes = ops.full((batch, 1, 1), 0.0, vectors), ops.full((batch, n, n), 0.0, vectors)
        return _Search(
            found, xp.argmax(axes, axis=-1, keepdims=True), axes, outside, xp.sqrt(outside)
        )
    # Under the cap their vectors are orthonormal, and orthogonal to the rest, as they stand.
    alone = norm(spectrum.null_projector, -1) <= capped(noise / sqrt(p), sqrt(epsilon(vectors)))
    marks = xp.astype(alone.mT, vectors.dtype)
    earlier = times(marks, xp.astype(slots < slots.mT, vectors.dtype))
    taken = xp.where(earlier == slots, marks, 0.0)
    pivots, outside = xp.argmax(taken, axis=-1, keepdims=True), xp.where(alone, 0.0, outside)
    return _Search(total(marks, -1), pivots, taken @ vectors, outside, xp.sqrt(outside))
