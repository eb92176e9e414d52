"""Each row's residual and leverage: by one plain pass if that is certified, or else carefully."""

from math import sqrt
from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._design.design import Design
from .._design.residual import ExactRows
from .._design.scatter import Scatter
from .._direct.convergence import tolerance
from .._numerics.dense import anywhere, epsilon, pick_rows, times, transposed_times, worst
from .._numerics.pair import Pair
from .._numerics.sliced import FULL_DEPTH, Sliced
from . import survey as surveys
from .absorb import Absorbed
from .remote import Remote, leverages, remote_rows
from .survey import Survey

#: The rounding of the residuals averages out of their sums. It is credited for this many rows.
MOST_AVERAGED = 10_000


class Residuals(NamedTuple):
    """One row for each row of the data, in the survey's units."""

    errors: Array  #: (batch, m, k), weighted residuals; 0 if the row is absent
    roots: Array  #: (batch, m, 1), of the weights
    leverage: Array  #: (batch, m, 1)
    gaps: Array  #: (batch, m, 1), `1 - leverage`, with its digits; 0 if fitted by force
    places: Array  #: (batch, m, 1), of the rows in `remote`, counted from 1; 0 for the others
    remote: Remote

    @property
    def present(self) -> Array:
        return self.roots > 0

    @property
    def free(self) -> Array:
        """`gaps`, or NaN if the row is absent or fitted by force."""
        xp = namespace(self.gaps)
        return xp.where((self.gaps > 0) & self.present, self.gaps, xp.nan)


def examine(
    design: Design, coef: Array, level: Array, absorbed: Absorbed | None, sums: Scatter | None
) -> tuple[Survey, Residuals]:
    """`coef` and `level` are the least squares fit of `design`."""
    found, certified = _plainly(design, absorbed, sums)
    return backend_of(coef).patch(~certified, found, _carefully, design, coef, level, absorbed)


def _plainly(
    design: Design, absorbed: Absorbed | None, sums: Scatter | None
) -> tuple[tuple[Survey, Residuals], Array]:
    ops, p, (batch, m, k) = backend_of(design.y), design.columns, design.y.shape
    levels = absorbed and absorbed.levels
    survey, certified, magnification, cross = surveys.plain(design, levels, sums)
    xp, (basis, spread) = ops.xp, survey
    # The factor's own answer is as exact for float32 data as for float64, which the fit's is not.
    whitener = xp.asarray(basis.whitener[:, 1:, 1:], copy=True)
    coef = times(whitener, transposed_times(whitener, cross))

    def kernel(rows: Design) -> tuple[Array, Array]:
        terms, y, weights = rows.block()
        terms, y = ops.less_row(terms, basis.mean), y - spread.y_mean.high - spread.y_mean.low
        if weights is not None:
            terms *= xp.sqrt(weights)
            y *= xp.sqrt(weights)
        return y - ops.product(terms, coef), _squared_lengths(terms, whitener)

    errors, leverage = design.map(kernel, p + k)
    if design.weights is None:
        weights = roots = ops.full((batch, m, 1), 1.0, errors)
    else:
        roots = xp.sqrt(weights := xp.astype(design.weights, errors.dtype))
    leverage = leverage + weights / spread.weight if design.model.intercept else leverage
    leverage, gaps, is_remote = leverages(leverage, absorbed)

    fitted = times(spread.sizes[..., :p] ** 2, coef * coef) + spread.spreads[..., p:] ** 2
    cancellation = worst(magnification * fitted / ops.column_squares(errors))
    allowed = tolerance(design) * sqrt(min(m, MOST_AVERAGED)) / epsilon(errors)
    certified = certified & (cancellation < allowed**2) & ~anywhere(is_remote)
    places, remote = ops.full((batch, m, 1), 0.0, errors), Remote.none(errors, p, absorbed)
    return (survey, Residuals(errors, roots, leverage, gaps, places, remote)), certified


def _carefully(
    design: Design, coef: Array, level: Array, absorbed: Absorbed | None
) -> tuple[Survey, Residuals]:
    ops, survey = backend_of(coef), surveys.careful(design, absorbed and absorbed.levels)
    xp, whitener, units = ops.xp, survey.basis.whitener, survey.spread.units
    params = Pair.of(xp.concat([coef / units.x, level], axis=-2) * units.y)

    def kernel(rows: Design) -> tuple[Array, Array, Array]:
        # A close fit leaves a residual that ordinary products would bury in their rounding.
        terms, low, y, weights = ExactRows.of(rows, units)
        errors = Pair.of(y).minus(Sliced.of(terms, FULL_DEPTH, low).times(params)).high
        weighted = errors if weights is None else errors * xp.sqrt(weights)
        offsets = survey.offsets(rows)
        return (
            weighted,
            xp.asarray(offsets[..., :1], copy=True),
            _squared_lengths(offsets, whitener),
        )

    width = design.columns + coef.shape[-1]
    errors, roots, leverage = design.map(kernel, width)
    leverage, gaps, is_remote = leverages(leverage, absorbed)
    # Whatever part of the residuals the columns can still fit is the rounding of the parameters.
    rounding = whitener @ survey.project(errors, design)
    errors = errors - design.map(lambda rows: ops.product(survey.offsets(rows), rounding), width)
    numbers = xp.where(is_remote, xp.cumulative_sum(xp.astype(is_remote, xp.int32), axis=1), 0)
    places = xp.astype(numbers, errors.dtype)
    remote = remote_rows(design, places, errors, survey, absorbed)
    own = xp.clip(numbers - 1, 0, remote.gaps.shape[1] - 1)
    gaps = xp.where(is_remote, pick_rows(remote.gaps, own), gaps)
    errors = xp.where(is_remote & (gaps > 0), pick_rows(remote.errors, own), errors)
    leverage = xp.where(is_remote, 1 - gaps, leverage)
    return survey, Residuals(errors, roots, leverage, gaps, places, remote)


def _squared_lengths(rows: Array, whitener: Array) -> Array:
    ops = backend_of(rows)
    return ops.column_squares(ops.product(whitener.mT, rows.mT)).mT
