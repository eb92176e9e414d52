"""Estimates of the covariance that trust each row, cluster or stretch of time to show its own.

A row's score is its coordinates times its residual. Each estimate is a Gram matrix of scores, or of
their sums, and costs `3 m p²` for each target.
"""

from collections.abc import Callable
from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._backends.sparse import is_sparse
from .._design.design import Design
from .._direct.factor import GRAM_NOISE
from .._numerics.dense import count, epsilon, floored, largest, map_columns, or_one
from .absorb import Absorbed, Grouping
from .covariance import Covariance
from .remote import gathered
from .residuals import Residuals
from .score_sums import summed_in_runs, window_sums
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
            return window_sums(scores, lags, most)

    def scores(block: Design) -> Array:
        coordinates = ops.product(survey.offsets(block), basis.whitener)
        coordinates *= block.y
        return coordinates

    def of_target(column: tuple[Array]) -> Array:
        target = design._replace(y=column[0])
        if summed and is_sparse(design.X):
            return sum(map(ops.gram, summed_in_runs(target, scores, clusters, lags)))
        if summed:
            return ops.gram(summed(target.map(scores, design.columns + 1)))
        return target.sum(lambda block: ops.gram(scores(block)))

    relative = xp.moveaxis(map_columns(of_target, (deviations,)), 0, 1)
    if kind in ("HC1", "cluster", "HAC"):
        relative = relative * factor[..., None]
    if summed:  # the fit can force a cluster's scores to cancel, and leave only their rounding
        floor = GRAM_NOISE * epsilon(sd) * floored(largest(relative)[..., 0].mT, 1.0)
    scale = sd / survey.spread.units.y
    return Covariance(basis, scale, relative, moves, apart, floor), n_clusters, lags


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
