"""From a fit and its rows to every number of a regression table, on the device of the rows."""

from math import log, pi
from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._numerics.dense import at_least, at_most, epsilon, nonzero, norm, total
from .._rows.scatter import scatter
from .._rows.table import Table
from .._solvers.frame import Frame
from .._solvers.rank import negligible
from . import covariance, residuals
from .basis import Basis, basis_of, coordinates_of
from .covariance import Covariance
from .residuals import Residuals


class Counts(NamedTuple):
    """`(batch, 1, 1)`."""

    n_obs: Array
    df_model: Array
    df_resid: Array
    df_breusch_pagan: Array


class PerTarget(NamedTuple):
    """`(batch, 1, k)`."""

    residual_sd: Array
    r2: Array
    adj_r2: Array
    f: Array
    log_likelihood: Array
    aic: Array
    bic: Array
    durbin_watson: Array
    skewness: Array
    kurtosis: Array
    breusch_pagan: Array
    jarque_bera: Array


class Columns(NamedTuple):
    """`(batch, n, k)`, with a row for each parameter, term or row of the data."""

    params: Array
    stderr: Array
    importance: Array
    fitted: Array
    residuals: Array
    standardized_residuals: Array
    studentized_residuals: Array
    cooks_distance: Array


class Inference(NamedTuple):
    counts: Counts
    per_target: PerTarget
    columns: Columns
    is_exact: Array
    leverage: Array
    vif: Array
    correlation: Array
    covariance: Covariance


def infer(table: Table, coef: Array, intercept: Array, kind: str) -> Inference:
    """`coef` and `intercept` are the least squares fit of `table`, in its working type."""
    ops, model = backend_of(coef), table.model
    xp, p = ops.xp, table.columns
    basis, frame = basis_of(table)
    rows = residuals.residuals_of(table, coef, intercept, basis, frame)
    unweighted = residuals.unweighted_basis(table, basis, frame)
    correlation, spreads = _correlation(table, frame)

    # Columns that add up to a constant are as good as an intercept: adding one gains no rank.
    has_constant = unweighted[1].rank <= basis.rank
    sizes = xp.where(has_constant, spreads, xp.concat([frame.size.mT, frame.y_size], axis=-1))
    n, constants = rows.observations, xp.astype(has_constant, coef.dtype)
    counts = Counts(n, basis.rank - constants, n - basis.rank, unweighted[1].rank - 1)
    squares = total(rows.errors * rows.errors)
    sd = xp.sqrt(squares / _positive(counts.df_resid))
    unexplained = at_most(squares / _positive(sizes[..., p:]) ** 2, 1.0)

    if kind == "classical":
        relative, distance = None, counts.df_resid * (1 - unexplained) / unexplained
    else:
        relative = covariance.robust(kind, table, rows, sd, basis, frame)
        fitted, constant = _fit_and_constant(table, rows, basis, frame)
        distance = covariance.wald(fitted / sd, constant * constants, relative, counts.df_model)
    uncertainty = Covariance(basis, sd / frame.units.y, relative)

    likelihood = _log_likelihood(rows, squares, frame)
    skewness, kurtosis = residuals.skewness_and_kurtosis(rows)
    rounding = model.result_eps * frame.y_size + negligible(frame.y_spread, model.result_eps)
    exact = (xp.sqrt(squares) <= rounding) | ((counts.df_resid == 0) & frame.is_valid)
    statistics = (
        distance / _positive(counts.df_model),
        likelihood,
        2 * basis.rank - 2 * likelihood,
        xp.log(n) * basis.rank - 2 * likelihood,
        residuals.durbin_watson(rows, table.weights is not None),
        skewness,
        kurtosis,
        residuals.breusch_pagan(rows, *unweighted),
        n / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4),
    )
    per_target = PerTarget(
        sd / frame.units.y / frame.units.row,
        1 - unexplained,
        1 - unexplained * (n - constants) / _positive(counts.df_resid),
        *(xp.where(exact, xp.nan, statistic) for statistic in statistics),
    )

    offsets, units = basis.parameters()
    first = 0 if model.intercept else 1
    importance = coef / frame.units.x * frame.units.y * spreads[..., :p].mT
    columns = Columns(
        xp.concat([intercept, coef], axis=-2)[:, first:, :],
        (uncertainty.stderr(offsets) * units)[:, first:, :],
        importance / _positive(spreads[..., p:]),
        *_fitted_and_residuals(table, coef, intercept, rows, frame),
        *residuals.influence(rows, xp.where(exact, xp.nan, sd), basis.rank),
    )
    vif = _variance_inflation(basis, offsets[:, 1:, :], sizes[..., :p].mT)
    leverage, vif = (xp.where(frame.is_valid, a, xp.nan) for a in (rows.leverage, vif))
    return Inference(counts, per_target, columns, exact, leverage, vif, correlation, uncertainty)


def _correlation(table: Table, frame: Frame) -> tuple[Array, Array]:
    """Of the terms; and the centred norms of the terms and targets, 0 where they are rounding."""
    xp, p = namespace(frame.size), table.columns
    sums = scatter(table, frame.centred, centred=True)
    spreads = xp.sqrt(at_least(sums.squares, 0.0))
    rounding = negligible(frame.size.mT, table.model.design_eps), epsilon(spreads) * frame.y_size
    spreads = xp.where(spreads <= xp.concat(rounding, axis=-1), 0.0, spreads)
    lengths = _positive(spreads[..., :p])
    return at_least(at_most(sums.gram / (lengths * lengths.mT), 1.0), -1.0), spreads


def _variance_inflation(basis: Basis, slopes: Array, spreads: Array) -> Array:
    xp = namespace(slopes)
    inflation = at_least((spreads * norm(slopes @ basis.whitener, -1)) ** 2, 1.0)
    return xp.where(xp.any(basis.unseen(slopes), axis=-1, keepdims=True), xp.inf, inflation)


def _fit_and_constant(
    table: Table, rows: Residuals, basis: Basis, frame: Frame
) -> tuple[Array, Array]:
    """The coordinates of the fit less the frame's mean, and the direction of a constant."""
    xp = namespace(rows.roots)
    y = xp.astype(table.y, rows.roots.dtype) * xp.sign(rows.roots) * frame.units.y
    values = xp.concat([xp.ones_like(rows.roots), y - frame.y_mean.high], axis=-1) * rows.roots
    found = coordinates_of(values, table, basis, frame)
    return found[..., 1:], found[..., :1] / nonzero(norm(found[..., :1]))


def _fitted_and_residuals(
    table: Table, coef: Array, intercept: Array, rows: Residuals, frame: Frame
) -> tuple[Array, Array]:
    """In the caller's units, for absent rows too."""
    ops = backend_of(coef)
    y = ops.xp.astype(table.y, coef.dtype)
    misses = rows.errors / rows.roots / frame.units.y
    if table.weights is not None:
        predicted = ops.map_rows(lambda part: part.block().design @ coef, table, table.columns)
        misses = ops.xp.where(rows.present, misses, y - predicted - intercept)
    return y - misses, misses


def _log_likelihood(rows: Residuals, squares: Array, frame: Frame) -> Array:
    """Of normal errors whose variances are in inverse proportion to the weights."""
    xp, n = namespace(squares), rows.observations
    precisions = total(xp.log(nonzero(rows.roots))) + n * xp.log(frame.units.y)
    return precisions - n / 2 * (log(2 * pi) + 1 + xp.log(squares / n))


def _positive(a: Array) -> Array:
    """`a` with NaN in place of 0: a divisor for ratios that mean nothing then."""
    xp = namespace(a)
    return xp.where(a > 0, a, xp.nan)
