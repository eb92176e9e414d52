"""All that a regression table needs of the rows of X, on their device.

An easy problem takes three passes: a Gram matrix, the residuals with the leverage, and one product
for Breusch and Pagan's test. `diagnostics.py` derives the rest when it is read.
"""

from dataclasses import replace
from math import nan
from typing import Any, NamedTuple

from .._backends import Array, backend_of, namespace
from .._design.design import Design
from .._design.rounding import negligible
from .._design.scatter import Scatter
from .._numerics.dense import count
from .absorb import Absorbed
from .covariance import Covariance
from .residuals import Residuals, examine
from .robust import Choice, robust
from .survey import Spread, Survey, equations_of, survey_of


class Counts(NamedTuple):
    """`(batch, 1, 1)`."""

    n_obs: Array
    df_model: Array
    df_resid: Array
    df_breusch_pagan: Array
    n_clusters: Array | None
    lags: Array | None


class Evidence(NamedTuple):
    """What the diagnostics are made from. It shares no memory with the caller's arrays."""

    counts: Counts
    rows: Residuals
    sd: Array  #: of `rows.errors`
    is_exact: Array
    has_constant: Array  #: whether the columns span one
    fitted: Spread  #: of the design as it was fitted
    centred: Spread  #: of the raw terms about their means
    y_deviation: Array | None  #: before any groups were absorbed
    scedastic: Array  #: the coordinates of the squared `errors / sd` on the unweighted columns
    y_and_ones: Array | None  #: their coordinates, for a robust F


class Inference(NamedTuple):
    stderr: Array  #: with a row for the intercept, whether or not there is one
    residuals: Array
    covariance: Covariance
    evidence: Evidence


def infer(
    design: Design,
    coef: Array,
    level: Array,
    choice: Choice,
    absorbed: Absorbed | None,
    sums: Scatter | None = None,
) -> Inference:
    """`coef` and `level` are the fit of `design`, and `sums` its scatter if that is known."""
    ops, model, p = backend_of(coef), design.model, design.columns
    survey, rows = examine(design, coef, level, absorbed, sums)
    xp, (basis, spread) = ops.xp, survey
    n = ops.full(basis.rank.shape, float(design.y.shape[1]), coef)
    n = n if design.weights is None else count(rows.present, coef)
    freedom = n - basis.rank - absorbed.effects if absorbed else n - basis.rank
    y_size, y_spread = spread.sizes[..., p:], spread.spreads[..., p:]
    y_size = absorbed.y_level * spread.units.y * xp.sqrt(spread.weight) if absorbed else y_size
    squares, eps = ops.column_squares(rows.errors), model.result_eps
    sd, is_exact = ops.pointwise(_noise, squares, freedom, y_size, y_spread, spread.is_valid, eps)

    clusters = lags = y_and_ones = None
    if choice.kind == "classical":
        covariance = Covariance(basis, sd / spread.units.y, None)
    else:
        covariance, clusters, lags = robust(choice, design, survey, rows, absorbed, sd, n, freedom)
        y = xp.astype(design.y, coef.dtype) * xp.sign(rows.roots) * spread.units.y
        values = xp.concat([y - spread.y_mean.high, xp.ones_like(rows.roots)], axis=-1)
        y_and_ones = survey.project(values * rows.roots, design)
    points, units = basis.parameters()

    equal, unweighted = _unweighted(design, survey)
    # Columns that add up to a constant are as good as an intercept: adding one gains no rank.
    has_constant = unweighted.basis.rank <= basis.rank
    df_model = basis.rank - xp.astype(has_constant, coef.dtype)
    evidence = Evidence(
        Counts(n, df_model, freedom, unweighted.basis.rank - 1, clusters, lags),
        rows,
        sd,
        is_exact,
        has_constant,
        spread,
        _centred(design, spread, unweighted.spread),
        absorbed.y_deviation if absorbed else None,
        unweighted.project((rows.errors / sd) ** 2, equal),
        y_and_ones,
    )
    residuals = _unweighted_residuals(design, coef, level, rows, spread)
    return Inference(covariance.stderr(points) * units, residuals, covariance, evidence)


def _noise(
    xp: Any, squares: Array, freedom: Array, size: Array, spread: Array, valid: Array, eps: float
) -> tuple[Array, Array]:
    """The deviation of the errors, and whether they are only the rounding of y."""
    is_rounding = xp.sqrt(squares) <= eps * size + negligible(spread, eps)
    sd = xp.sqrt(squares / xp.where(freedom > 0, freedom, nan))
    return sd, is_rounding | ((freedom == 0) & valid)


def _unweighted(design: Design, survey: Survey) -> tuple[Design, Survey]:
    """The rows that are present, with equal weights and an intercept, and their survey."""
    if design.weights is None and design.model.intercept:
        return design, survey
    xp = namespace(design.y)
    present = None if design.weights is None else xp.astype(design.weights, xp.bool)
    design = design._replace(weights=present, model=replace(design.model, intercept=True))
    return design, survey_of(design)


def _centred(design: Design, fitted: Spread, unweighted: Spread) -> Spread:
    """The raw terms about their means. They are read again only if neither survey was of those."""
    is_raw = design.model.degree == 1 or design.origin is None
    if is_raw and design.model.intercept:
        return fitted
    if is_raw and design.weights is None:
        return unweighted
    raw = design.in_raw_terms()._replace(model=replace(design.model, intercept=True))
    return Spread.of(equations_of(raw))


def _unweighted_residuals(
    design: Design, coef: Array, level: Array, rows: Residuals, spread: Spread
) -> Array:
    """In the caller's units, for absent rows too."""
    xp, misses = namespace(coef), rows.errors / rows.roots / spread.units.y
    if design.weights is None:
        return misses
    predicted = design.map(lambda part: part.block().terms @ coef, design.columns)
    return xp.where(rows.present, misses, xp.astype(design.y, coef.dtype) - predicted - level)
