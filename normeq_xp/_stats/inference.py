"""From a fit and its rows to every number of a regression table, on the device of the rows."""

from dataclasses import replace
from math import log, pi
from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._design.design import Design
from .._design.rounding import negligible
from .._design.scaling import Scaling
from .._direct.normal_equations import NormalEquations
from .._numerics.dense import capped, epsilon, floored, norm, or_one, total
from .._numerics.pair import Pair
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


def infer(design: Design, coef: Array, level: Array, params: Array, kind: str) -> Inference:
    """`coef` and `level` are the least squares fit of `design`, and `params` the raw ones.

    Those have the intercept first.
    """
    ops, model = backend_of(coef), design.model
    xp, p = ops.xp, design.columns
    basis, scaling = basis_of(design)
    rows = residuals.residuals_of(design, coef, level, basis, scaling)
    unweighted = residuals.unweighted_basis(design, basis, scaling)
    correlation, spreads = _correlation(design, scaling)
    raw_sizes = xp.concat([(scaling.size / scaling.units.x).mT, scaling.y_size], axis=-1)

    # Columns that add up to a constant are as good as an intercept: adding one gains no rank.
    has_constant = unweighted[1].rank <= basis.rank
    sizes = xp.where(has_constant, spreads, raw_sizes)
    n, constants = rows.observations, xp.astype(has_constant, coef.dtype)
    counts = Counts(n, basis.rank - constants, n - basis.rank, unweighted[1].rank - 1)
    squares = total(rows.errors * rows.errors)
    sd = xp.sqrt(squares / _positive(counts.df_resid))
    unexplained = capped(squares / _positive(sizes[..., p:]) ** 2, 1.0)

    if kind == "classical":
        uncertainty = Covariance(basis, sd / scaling.units.y, None)
        distance = counts.df_resid * (1 - unexplained) / unexplained
    else:
        uncertainty = covariance.robust(kind, design, rows, sd, basis, scaling)
        fitted, constant = _fit_and_constant(design, rows, basis, scaling)
        distance = covariance.wald(
            fitted / sd, constant * constants, uncertainty, rows.remote.coordinates, counts.df_model
        )

    likelihood = _log_likelihood(rows, squares, scaling)
    skewness, kurtosis = residuals.skewness_and_kurtosis(rows)
    rounding = model.result_eps * scaling.y_size + negligible(scaling.y_spread, model.result_eps)
    exact = (xp.sqrt(squares) <= rounding) | ((counts.df_resid == 0) & scaling.is_valid)
    statistics = (
        distance / _positive(counts.df_model),
        likelihood,
        2 * basis.rank - 2 * likelihood,
        xp.log(n) * basis.rank - 2 * likelihood,
        residuals.durbin_watson(rows, design.weights is not None),
        skewness,
        kurtosis,
        residuals.breusch_pagan(rows, *unweighted),
        n / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4),
    )
    per_target = PerTarget(
        sd / scaling.units.y / scaling.units.row,
        1 - unexplained,
        1 - unexplained * (n - constants) / _positive(counts.df_resid),
        *(xp.where(exact, xp.nan, statistic) for statistic in statistics),
    )

    points, units = basis.parameters()
    first = 0 if model.intercept else 1
    importance = params[:, 1:, :] * spreads[..., :p].mT * scaling.units.y
    columns = Columns(
        params[:, first:, :],
        (uncertainty.stderr(points) * units)[:, first:, :],
        importance / _positive(spreads[..., p:]),
        *_fitted_and_residuals(design, coef, level, rows, scaling),
        *residuals.influence(rows, xp.where(exact, xp.nan, sd), basis.rank),
    )
    vif = _variance_inflation(basis, points[:, 1:, :], sizes[..., :p].mT * units[:, 1:, :])
    leverage, vif = (xp.where(scaling.is_valid, a, xp.nan) for a in (rows.leverage, vif))
    return Inference(counts, per_target, columns, exact, leverage, vif, correlation, uncertainty)


def _correlation(design: Design, scaling: Scaling) -> tuple[Array, Array]:
    """Of the raw terms; and the centred norms of those and the targets, 0 for a constant.

    Weights and targets are in the units of `scaling`, and the terms in the caller's.
    """
    xp, base, model = namespace(scaling.size), design.base, replace(design.model, intercept=True)
    origin = Pair(-base.high, -base.low) if base and model.degree > 1 else None
    raw, gram, _ = NormalEquations.of(
        design._replace(model=model, origin=origin), 0 * scaling.weight
    )
    spreads = xp.where(raw.varies, raw.spread, 0.0)
    y_spread = xp.where(raw.y_spread > epsilon(gram) * raw.y_size, raw.y_spread, 0.0)
    sizes = xp.concat(
        [(spreads / raw.units.x).mT, y_spread / raw.units.y * scaling.units.y], axis=-1
    )
    lengths = _positive(spreads)
    correlation = floored(capped(gram / (lengths * lengths.mT), 1.0), -1.0)
    return correlation, sizes * (scaling.units.row / raw.units.row)


def _variance_inflation(basis: Basis, slopes: Array, spreads: Array) -> Array:
    xp = namespace(slopes)
    inflation = floored((spreads * norm(slopes @ basis.whitener, -1)) ** 2, 1.0)
    return xp.where(xp.any(basis.unseen(slopes), axis=-1, keepdims=True), xp.inf, inflation)


def _fit_and_constant(
    design: Design, rows: Residuals, basis: Basis, scaling: Scaling
) -> tuple[Array, Array]:
    """The coordinates of the fit less the scaling's mean, and the direction of a constant."""
    xp = namespace(rows.roots)
    y = xp.astype(design.y, rows.roots.dtype) * xp.sign(rows.roots) * scaling.units.y
    values = xp.concat([xp.ones_like(rows.roots), y - scaling.y_mean.high], axis=-1) * rows.roots
    found = coordinates_of(values, design, basis, scaling)
    return found[..., 1:], found[..., :1] / or_one(norm(found[..., :1]))


def _fitted_and_residuals(
    design: Design, coef: Array, intercept: Array, rows: Residuals, scaling: Scaling
) -> tuple[Array, Array]:
    """In the caller's units, for absent rows too."""
    ops = backend_of(coef)
    y = ops.xp.astype(design.y, coef.dtype)
    misses = rows.errors / rows.roots / scaling.units.y
    if design.weights is not None:
        predicted = design.map(lambda part: part.block().terms @ coef, design.columns)
        misses = ops.xp.where(rows.present, misses, y - predicted - intercept)
    return y - misses, misses


def _log_likelihood(rows: Residuals, squares: Array, scaling: Scaling) -> Array:
    """Of normal errors whose variances are in inverse proportion to the weights."""
    xp, n = namespace(squares), rows.observations
    precisions = total(xp.log(or_one(rows.roots))) + n * xp.log(scaling.units.y)
    return precisions - n / 2 * (log(2 * pi) + 1 + xp.log(squares / n))


def _positive(a: Array) -> Array:
    """`a` with NaN in place of 0: a divisor for ratios that mean nothing then."""
    xp = namespace(a)
    return xp.where(a > 0, a, xp.nan)
