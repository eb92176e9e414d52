"""Sums of the rows' scores over stretches of time, and over the clusters of a sparse table."""

from collections.abc import Callable, Iterator

from .._backends import Array, backend_of, map_arrays
from .._design.design import Design
from .._numerics.dense import pick_rows, total
from .absorb import Grouping


def window_sums(scores: Array, lags: Array, most: int) -> Array:
    """Over each stretch of `lags + 1` rows, also those that hang over an end.

    Two rows that are `j` apart share `lags + 1 - j` stretches, which gives Bartlett's weights.
    """
    ops, m = backend_of(scores), scores.shape[1]
    xp, running = ops.xp, ops.xp.cumulative_sum(scores, axis=1, include_initial=True)
    lags = total(xp.astype(lags, xp.int32))  # which widens it to the library's type for indices
    last = ops.arange(m + most, lags)[:, None] + xp.zeros_like(lags)
    ends, starts = (pick_rows(running, xp.clip(a, 0, m)) for a in (last + 1, last - lags))
    return ends - starts


def summed_in_runs(
    design: Design, scores: Callable[[Design], Array], clusters: Grouping | None, lags: Array
) -> Iterator[Array]:
    """The sums of the scores a few at a time, for a table that is never to be dense as a whole."""
    ops, m, width = backend_of(design.X), design.y.shape[1], design.columns + 1
    xp, length = ops.xp, ops.block_rows(design, width, None)

    def scores_in(rows: Array | slice) -> Array:
        X, y, weights = map_arrays(lambda a: a[:, rows, :], design[:3])
        return design._replace(X=X, y=y, weights=weights).map(scores, width)

    if clusters is None:
        most = int(lags[0, 0, 0])
        for start in range(0, m, length + most):
            first, stop = max(start - most, 0), start + length + most
            sums = window_sums(scores_in(slice(first, stop)), lags, most)
            yield sums[:, start - first : stop - first if stop < m else None, :]
        return
    order = xp.argsort(codes := clusters.codes[0, :, 0])
    carried = 0.0  # the sum so far of a cluster that the last run ended in
    for start in range(0, m, length):
        rows, after = order[start : start + length], start + length
        own = codes[rows] - codes[rows[0]]
        sums = ops.sum_by_group(scores_in(rows), own, int(own[-1]) + 1)
        sums[:, :1, :] += carried
        goes_on = after < m and codes[order[after]] == codes[rows[-1]]
        carried = sums[:, -1:, :] if goes_on else 0.0
        yield sums[:, :-1, :] if goes_on else sums
