"""Estimates of the covariance that trust each row, cluster or stretch of time to show its own.

A row's score is its coordinates times its residual. Each estimate is a Gram matrix of scores, or of
their sums, and costs `3 m p²` for each target.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._backends.sparse import is_sparse
from .._design.design import Design
from .._direct.factor import GRAM_NOISE
from .._numerics.dense import (
    count,
    epsilon,
    floored,
    largest,
    map_columns,
    or_one,
    pick_rows,
    total,
)
from .absorb import Absorbed, Grouping
from .covariance import Covariance
from .remote import gathered
from .residuals import Residuals
from .survey import Survey

COVARIANCES = ("classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC")


class Choice(NamedTuple):
    """One of `COVARIANCES`, with its options."""

    kind: str
    clusters: Grouping | None
    lags: int | None


def robust(
    choice: Choice,
    design: Design,
    survey: Survey,
    rows: Residuals,
    absorbed: Absorbed | None,
    sd: Array,
    n: Array,
    freedom: Array,
) -> tuple[Covariance, Array | None, Array | None]:
    """With `relative = Qᵀ Σ Q / σ²`; and the numbers of clusters and of lags, if there are any."""
    ops, (kind, clusters, given_lags), basis = backend_of(sd), choice, survey.basis
    xp, deviations, factor = ops.xp, rows.errors / or_one(sd), n / freedom
    moves = apart = floor = n_clusters = lags = None
    summed: Callable[[Array], Array] | None = None
    if kind in ("HC2", "HC3"):
        # A row that is fitted by force says 0 / 0 of its own variance, so it gets the common one.
        free, moves = rows.free, rows.remote.moves
        shrinkage = xp.sqrt(free) if kind == "HC2" else free
        deviations = xp.where(xp.isnan(free), 1.0, deviations / shrinkage)
        apart = gathered(deviations, rows.places, moves.shape[-1])
        deviations = xp.where(rows.places > 0, 0.0, deviations)
    elif clusters:
        summed = clusters.sums
        factor, n_clusters = _cluster_factor(clusters, rows, absorbed, basis.rank, freedom)
    elif kind == "HAC":
        most = int(_usual_lags(design.y.shape[1])) + 1 if given_lags is None else given_lags
        lags = xp.floor(_usual_lags(n)) if given_lags is None else xp.full_like(n, most)
        factor = factor / (lags + 1)

        def summed(scores: Array) -> Array:
            return _window_sums(scores, lags, most)

    def scores(block: Design) -> Array:
        coordinates = ops.product(survey.offsets(block), basis.whitener)
        coordinates *= block.y
        return coordinates

    def of_target(column: tuple[Array]) -> Array:
        target = design._replace(y=column[0])
        if summed and is_sparse(design.X):
            return sum(map(ops.gram, _summed_in_runs(target, scores, clusters, lags)))
        if summed:
            return ops.gram(summed(target.map(scores, design.columns + 1)))
        return target.fold(lambda block: ops.gram(scores(block)), xp.add)

    relative = xp.moveaxis(map_columns(of_target, (deviations,)), 0, 1)
    if kind in ("HC1", "cluster", "HAC"):
        relative = relative * factor[..., None]
    if summed:  # the fit can force a cluster's scores to cancel, and leave only their rounding
        floor = GRAM_NOISE * epsilon(sd) * floored(largest(relative)[..., 0].mT, 1.0)
    scale = sd / survey.spread.units.y
    return Covariance(basis, scale, relative, moves, apart, floor), n_clusters, lags


def _summed_in_runs(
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
            sums = _window_sums(scores_in(slice(first, stop)), lags, most)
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


def _cluster_factor(
    clusters: Grouping, rows: Residuals, absorbed: Absorbed | None, rank: Array, freedom: Array
) -> tuple[Array, Array]:
    """`G / (G - 1) * (n - 1) / (n - k)`, and `G`."""
    xp, counted = namespace(rank), rows.present
    if absorbed:
        # Nested effects are one parameter. A row alone in its group then must not count either.
        nested = absorbed.is_nested_in(clusters)
        counted = counted & ~(nested & (absorbed.others == 0))
        freedom = xp.where(nested, count(counted, rank) - rank - 1, freedom)
    n, size = count(counted, rank), count(clusters.sums(xp.astype(counted, rank.dtype)) > 0, rank)
    return xp.where(size > 1, size / (size - 1), xp.nan) * (n - 1) / freedom, size


def _usual_lags(n: Array) -> Array:
    """Newey and West's (1994) rule, before it is rounded down."""
    return 4 * (n / 100) ** (2 / 9)


def _window_sums(scores: Array, lags: Array, most: int) -> Array:
    """Over each stretch of `lags + 1` rows, also those that hang over an end.

    Two rows that are `j` apart share `lags + 1 - j` stretches, which gives Bartlett's weights.
    """
    ops, m = backend_of(scores), scores.shape[1]
    xp, running = ops.xp, ops.xp.cumulative_sum(scores, axis=1, include_initial=True)
    lags = total(xp.astype(lags, xp.int32))  # which widens it to the library's type for indices
    last = ops.arange(m + most, lags)[:, None] + xp.zeros_like(lags)
    ends, starts = (pick_rows(running, xp.clip(a, 0, m)) for a in (last + 1, last - lags))
    return ends - starts
