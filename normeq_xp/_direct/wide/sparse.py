"""A wide sparse table, as a dense one with about as many columns as rows.

The coefficients of the columns `S` lie in the span of their rows, so `S` may give way to any `L`
with `L Lᵀ = S Sᵀ`. Columns that would dwarf the others in that sum are kept as they are. The dense
ladder solves this problem, and solves it again for what rounding made `L` miss of `S`.

`L` is a Cholesky factor, for `m³`. If that leaves doubt it comes from QR of the columns, a block at
a time, for `m² p`. Either way the error grows with the condition number of `S`, and says so.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from ..._backends import Array, backend_of, namespace
from ..._design.design import Design
from ..._design.extent import Extent
from ..._design.plane import Columns, Plane
from ..._design.rounding import RANK_CUTOFF, allowance, coarsest_rounding
from ..._design.scaling import Scaling, sparse_rows, survey
from ..._design.scatter import scatter
from ..._design.sparse import block_of
from ..._design.triangle import ROWS_PER_COLUMN, square_factor
from ..._numerics.dense import (
    POWER_STEPS,
    diagonal_matrix,
    entry,
    epsilon,
    floored,
    largest,
    norm,
    or_one,
    smallest,
    spectral_norm,
    svd,
    unit_for,
    worst,
)
from ..._numerics.pair import Pair
from ..convergence import SLOWEST_CONTRACTION, goal
from ..solution import Solution, Verdict

#: A column is kept apart if it is this many times as large as the `m`-th largest.
LARGEST_RATIO = 64

#: Up to this bound on the error, the Cholesky factor is kept. The true one is far smaller.
ACCEPTED_ERROR = 1e-11

#: Past this condition number, a Cholesky factor of `S Sᵀ` has too few digits to correct itself.
HIGHEST_COND = 1e5


class Span(NamedTuple):
    """The dense problem, whose penalty is plain; and the way back from its coefficients."""

    reduced: Design
    apart: Array  #: the numbers of the columns that it begins with
    scales: Array  #: (1, p, 1), from the penalty's units to the caller's
    rest: Array  #: `S`, sparse, with zeros in the columns that are apart and each row at norm 1
    lengths: Array  #: (1, m, 1), that those rows had
    inverse: Array  #: `L⁺ᵀ` for those rows
    cond: float
    misfit: float  #: the share of a column that can lie outside the span of `L`

    @staticmethod
    def of(design: Design, scaling: Scaling, *, stably: bool) -> "Span":
        (terms, y, weights), m = block_of(design), design.y.shape[1]
        xp, eps, scales = namespace(y), epsilon(y), 1 / scaling.metric
        terms = terms.scaled(None if weights is None else xp.sign(weights), scales)
        sizes = (scaling.size / scaling.metric_unit)[0, :, 0]
        typical = xp.sort(sizes)[-min(m + 1, design.columns)]
        is_apart = sizes > LARGEST_RATIO * typical
        unit = unit_for(typical[None])
        rest = terms.scaled(None, xp.where(is_apart, 0.0, unit))
        lengths = or_one(xp.sqrt(rest.transposed.column_squares().mT))
        rest, lengths = rest.scaled(1 / lengths), lengths / unit
        factor, inverse = (_by_qr if stably else _by_cholesky)(rest.transposed)
        cond = (
            float((spectral_norm(factor) * spectral_norm(inverse))[0, 0, 0]) if factor.size else 1.0
        )

        misfit = 0.0
        if factor.shape[-1] < m:
            spread = xp.sqrt(rest.column_squares()).mT
            mixed = rest @ (xp.random.default_rng(0).normal(size=spread.shape) / or_one(spread))
            lost = norm(mixed - factor @ (inverse.mT @ mixed)) / or_one(norm(mixed))
            misfit = eps + float(lost[0, 0, 0])
        (apart,), own = xp.nonzero(is_apart), coarsest_rounding(design)
        # Its columns depend on each other, or on the intercept's, only as nearly as they are known.
        roundings = (own,) * len(apart) + (own + allowance(misfit * cond),) * factor.shape[-1]
        model = replace(design.model, standardize=False, rounding=(*roundings, 0.0))
        X = xp.concat([terms[..., apart].dense(), factor * lengths, 0 * lengths], axis=-1)
        return Span(
            Design(X, y, weights, model), apart, scales, rest, lengths, inverse, cond, misfit
        )

    def expanded(self, coef: Array) -> Array:
        """The caller's coefficients, `(1, p, k)`, from those of `reduced`."""
        full = self.rest.cross(self.inverse @ coef[:, len(self.apart) : -1, :])
        full[:, self.apart, :] = coef[:, : len(self.apart), :]
        return full * self.scales


def solve(given: Design, alpha: Array, dense: Callable[[Design, Array], Solution]) -> Solution:
    """By way of the `dense` solver. The solution has no `inverse`."""
    ops, design = backend_of(alpha), moved_near_zero(given)
    scaling = survey(design, alpha, partial(scatter, products=False))[0].folded()
    coef, verdict = ops.xp.nan * scaling.mean * scaling.y_size, Verdict(*[0 * alpha] * 4)
    for stably in (False, True) if scaling.is_valid else ():
        span = Span.of(design, scaling, stably=stably)
        if stably or span.cond < HIGHEST_COND:
            coef, verdict = _through(span, scaling, alpha, dense)
            if verdict.error <= ACCEPTED_ERROR:
                break
    plane, columns = plane_of(design, scaling, coef)
    if scaling.is_valid & ops.xp.isfinite(verdict.error):
        verdict = _with_cond(design, scaling, verdict)
    return Solution(plane, verdict, columns, None, None).only_where(
        scaling.is_valid & (verdict.error >= 0)
    )


def moved_near_zero(design: Design) -> Design:
    """With an origin for the columns that an exact shift brings there. Those have no zeros."""
    rows = design.y.shape[1] if design.weights is None else (design.weights != 0).sum()
    if not design.model.intercept or design.X.counts.max() < rows:
        return design
    origin = Extent.of(design).exact_origin()[..., : design.columns]
    return design._replace(origin=Pair(origin, None)) if origin.any() else design


def plane_of(design: Design, scaling: Scaling, coef: Array) -> tuple[Plane, Columns]:
    """Through the means, for a design from `moved_near_zero`."""
    mean, _, level = scaling.plane(coef)
    centre = design.origin.high if design.origin else namespace(mean).zeros_like(mean)
    return Plane(centre, coef, level - mean @ coef), Columns(centre, mean, scaling.deviations)


def _through(
    span: Span, scaling: Scaling, alpha: Array, dense: Callable[[Design, Array], Solution]
) -> tuple[Array, Verdict]:
    xp, reduced, count = namespace(alpha), span.reduced, len(span.apart)
    (_, first, _), verdict = dense(reduced, alpha)[:2]
    norms, eps = scaling.norms / scaling.units.x * scaling.units.y, epsilon(alpha)
    coef = span.expanded(now := first)
    size = or_one(xp.maximum(norm(norms * coef), reduced.model.result_eps * scaling.y_size))
    step = remaining = xp.ones_like(alpha)
    while remaining > goal(reduced):
        missed = reduced.X[..., count:] @ now[:, count:, :] - span.lengths * (
            span.rest @ (coef / span.scales)
        )
        now, before = first + dense(reduced._replace(y=missed), alpha).plane.coef, now
        change = span.expanded(now - before)
        coef, step, last = coef + change, worst(norm(norms * change) / size), step
        remaining = step * xp.maximum(step / last, eps * span.cond**2)
        if not step < SLOWEST_CONTRACTION * last:
            remaining = step
            break

    dual = xp.abs(span.inverse @ now[:, count:-1, :])
    terms = span.rest.with_entries(xp.abs(span.rest.entries)).mT @ dual
    error = eps * (span.cond + worst(norm(norms * span.scales * terms) / size))
    if span.misfit:  # the residual meets the error of the span, as in any least squares
        error = error + span.misfit * span.cond**2
    error = verdict.error + remaining + error + scaling.metric_error(reduced.model)
    return coef, verdict._replace(error=error)


def _by_cholesky(columns: Array) -> tuple[Array, Array]:
    """`L` and `L⁺ᵀ` for the transpose of `S`, whose own columns have norm 1 or 0."""
    ops = backend_of(columns)
    factor, pivots = ops.pivoted_cholesky(columns.gram())
    inverse = ops.xp.zeros_like(factor)
    if len(pivots):
        inverse[:, pivots, :] = ops.invert_upper(factor[:, pivots, :].mT)
    return factor, inverse


def _by_qr(columns: Array) -> tuple[Array, Array]:
    (_, p, m), xp = columns.shape, namespace(columns)
    starts = range(0, p, ROWS_PER_COLUMN * m)
    blocks = (columns[:, start : start + starts.step, :].dense() for start in starts)
    _, values, axes = svd(reduce(square_factor, blocks, xp.zeros((1, 1, m))))
    (kept,) = xp.nonzero(values[0, 0] > RANK_CUTOFF * epsilon(values) * values[0, 0, 0])
    return (axes * values)[..., kept], axes[..., kept] / values[..., kept]


def _with_cond(design: Design, scaling: Scaling, verdict: Verdict) -> Verdict:
    """Those of the caller's columns at unit norm, where the dense problem has its own."""
    xp, norms, eps = namespace(scaling.weight), scaling.norms, epsilon(scaling.weight)
    unit = xp.where(scaling.varies | (scaling.penalty.alpha > 0), 1 / or_one(norms), 0.0)
    terms = sparse_rows(design, scaling)[0].scaled(unit.mT)
    ops, held = backend_of(unit), scaling.penalty.diagonal * unit * unit
    if largest(held) <= (RANK_CUTOFF * eps) ** 2:  # no penalty, or one that rounding hides
        squares = xp.linalg.eigvalsh(terms.row_gram())[:, None, :]
        least = floored(entry(squares, squares.shape[-1] - verdict.rank), eps * largest(squares))
        return verdict._replace(cond=floored(xp.sqrt(largest(squares) / or_one(least)), 1.0))
    # Some null vector lies within the least held columns, one more of them than there are rows.
    chosen = xp.argsort(held[0, :, 0])[: design.y.shape[1] + 1]
    gram = terms._replace(table=terms.table[..., chosen], mean=terms.mean[..., chosen]).gram()
    gain = spectral_norm(ops.invert_upper(ops.cholesky(gram + diagonal_matrix(held[:, chosen, :]))))
    right = xp.ones_like(unit)
    for _ in range(POWER_STEPS + 1):
        right = terms.cross(terms @ (right / or_one(norm(right))))
    cond = xp.sqrt(floored(norm(right), 1.0)) * xp.fmin(gain, smallest(held) ** -0.5)
    return verdict._replace(rank=xp.full_like(cond, design.columns), cond=cond)
