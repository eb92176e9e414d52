"""What each row says about a fit: its residual and leverage, and the tests built on those."""

from dataclasses import replace
from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._design.design import Design
from .._design.residual import ExactRows
from .._design.scaling import Scaling
from .._numerics.dense import count, floored, or_one, pick_rows, total
from .._numerics.pair import Pair
from .._numerics.sliced import FULL_DEPTH, Sliced
from .basis import Basis, basis_of, coordinates_of, weighted_offsets
from .remote import WIDEST_GAP, Remote, remote_rows


class Residuals(NamedTuple):
    """One row for each row of the data. Absent rows hold zeros."""

    errors: Array  #: (batch, m, k), weighted residuals in the scaling's units
    roots: Array  #: (batch, m, 1), of the weights, in the scaling's units
    leverage: Array  #: (batch, m, 1)
    free: Array  #: (batch, m, 1), `1 - leverage`, or NaN if the row is absent or fitted by force
    places: Array  #: (batch, m, 1), of the rows in `remote`, counted from 1; 0 for the others
    remote: Remote

    @property
    def present(self) -> Array:
        return self.roots > 0

    @property
    def observations(self) -> Array:
        return count(self.present, self.roots)


def residuals_of(
    design: Design, coef: Array, intercept: Array, basis: Basis, scaling: Scaling
) -> Residuals:
    ops, units = backend_of(coef), scaling.units
    xp = ops.xp
    params = Pair.of(xp.concat([coef / units.x, intercept], axis=-2) * units.y)

    def kernel(rows: Design) -> tuple[Array, Array, Array]:
        # A close fit leaves a residual that ordinary products would bury in their rounding.
        terms, low, y, weights = ExactRows.of(rows, units)
        errors = Pair.of(y).minus(Sliced.of(terms, FULL_DEPTH, low).times(params)).high
        offsets = weighted_offsets(rows, scaling)
        coordinates = offsets @ basis.whitener
        weighted = errors if weights is None else errors * xp.sqrt(weights)
        return weighted, xp.asarray(offsets[..., :1], copy=True), total(coordinates**2, -1)

    width = design.columns + coef.shape[-1]
    errors, roots, leverage = design.map(kernel, width)
    # Whatever part of the residuals the columns can still fit is the rounding of the parameters.
    rounding = basis.whitener @ coordinates_of(errors, design, basis, scaling)
    errors = errors - design.map(lambda rows: weighted_offsets(rows, scaling) @ rounding, width)
    is_remote = 1 - leverage < WIDEST_GAP
    numbers = xp.where(is_remote, xp.cumulative_sum(xp.astype(is_remote, xp.int32), axis=1), 0)
    places, own = xp.astype(numbers, errors.dtype), xp.clip(numbers - 1, 0, design.columns)
    remote = remote_rows(design, places, errors, basis, scaling)
    gaps = xp.where(is_remote, pick_rows(remote.gaps, own), 1 - leverage)
    errors = xp.where(is_remote & (gaps > 0), pick_rows(remote.errors, own), errors)
    free = xp.where((gaps == 0) | (roots == 0), xp.nan, gaps)
    return Residuals(errors, roots, xp.where(is_remote, 1 - gaps, leverage), free, places, remote)


def influence(rows: Residuals, sd: Array, rank: Array) -> tuple[Array, Array, Array]:
    """Standardised and studentised residuals and Cook's distance, with no row refitted."""
    xp, freedom = namespace(sd), rows.observations - rank
    standardized = rows.errors / (sd * xp.sqrt(rows.free))
    # The noise variance of a fit without the row, relative to that of the fit with it.
    without = floored(freedom - standardized**2, 0.0) / xp.where(freedom > 1, freedom - 1, xp.nan)
    cook = xp.where(rows.present, standardized**2 * rows.leverage / (rank * rows.free), 0.0)
    return standardized, standardized / xp.sqrt(without), cook


def durbin_watson(rows: Residuals, has_weights: bool) -> Array:
    xp, errors, present = namespace(rows.errors), rows.errors, rows.present
    if has_weights:  # the rows on both sides of an absent one are neighbours
        order = xp.argsort(xp.astype(~present, xp.int32), axis=1, stable=True)
        errors, present = pick_rows(errors, order), pick_rows(present, order)
    steps = xp.where(present[:, 1:, :], errors[:, 1:, :] - errors[:, :-1, :], 0.0)
    return total(steps * steps) / total(errors * errors)


def skewness_and_kurtosis(rows: Residuals) -> tuple[Array, Array]:
    """Of the residuals. A normal sample has 0 and 3."""
    scores = _scores(rows.errors, rows)
    squares, n = scores * scores, rows.observations
    return total(squares * scores) / n, total(squares * squares) / n


def unweighted_basis(
    design: Design, basis: Basis, scaling: Scaling
) -> tuple[Design, Basis, Scaling]:
    """The rows that are present, with equal weights and an intercept, and their basis."""
    if design.weights is None and design.model.intercept:
        return design, basis, scaling
    xp = namespace(design.y)
    present = None if design.weights is None else xp.astype(design.weights, xp.bool)
    design = design._replace(weights=present, model=replace(design.model, intercept=True))
    return design, *basis_of(design)


def breusch_pagan(rows: Residuals, design: Design, basis: Basis, scaling: Scaling) -> Array:
    """Koenker's form: `n R²` of the squared residuals on the columns of an `unweighted_basis`."""
    return total(coordinates_of(_scores(rows.errors**2, rows), design, basis, scaling) ** 2)


def _scores(values: Array, rows: Residuals) -> Array:
    """`values` with mean 0 and variance 1 over the rows that are present."""
    xp, n = namespace(values), rows.observations
    centred = xp.where(rows.present, values - total(values) / n, 0.0)
    return centred / xp.sqrt(total(centred * centred) / or_one(n))
