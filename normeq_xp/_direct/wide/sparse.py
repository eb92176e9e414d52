"""A wide sparse table, as a dense one with about as many columns as rows.

The coefficients of the columns `S` lie in the span of their rows, so `S` may give way to any `L`
with `L Lᵀ = S Sᵀ`. Columns that would dwarf the others in that sum are kept as they are. The dense
ladder solves this problem. Under a penalty, exact gradients of the caller's own then refine that
answer. Without one, it is solved again for what rounding made `L` miss of `S`.

`L` is a Cholesky factor, for `m³`. If that leaves doubt, the columns in use are solved as one dense
block, or if they are too many by `pivoted`. A named method then gets `L` from QR of blocks, for
`m² p`, and an error that grows with the condition number of `S`.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

from ..._backends import Array, backend_of, map_arrays, namespace
from ..._design.design import Design
from ..._design.extent import Extent
from ..._design.plane import Locations, Plane
from ..._design.rounding import RANK_CUTOFF, STORAGE_EPS, allowance, coarsest_rounding
from ..._design.scaling import Scaling, sparse_rows
from ..._design.scatter import scatter
from ..._design.sparse import block_of, exact_products
from ..._design.triangle import ROWS_PER_COLUMN, square_factor
from ..._numerics.dense import (
    POWER_STEPS,
    diagonal,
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
from ..._numerics.sliced import FULL_DEPTH
from ..convergence import SLOWEST_CONTRACTION, goal
from ..factor import GRAM_NOISE, STABLE_NOISE
from ..solution import WORST_OK_ERROR, Inverse, Solution, Verdict
from . import pivoted
from .pivoted import Solver, dense_part

#: A column is kept apart if it is this many times as large as the `m`-th largest.
LARGEST_RATIO = 64

#: Up to this bound on the error, the Cholesky factor is kept. The true one is far smaller.
ACCEPTED_ERROR = 1e-11

#: 64 MB: columns that hold no more numbers than this can be one dense block, if there is doubt.
LARGEST_DENSE_PART = 2**23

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
        if 0 < factor.shape[-1] < m:
            spread = xp.sqrt(rest.column_squares()).mT
            mixed = rest @ (xp.random.default_rng(0).normal(size=spread.shape) / or_one(spread))
            lost = norm(mixed - factor @ (inverse.mT @ mixed)) / or_one(norm(mixed))
            misfit = eps + float(lost[0, 0, 0])
            if stably and misfit > RANK_CUTOFF * eps:  # small columns may have a direction to add
                evened = _by_qr(rest.scaled(None, 1 / or_one(spread)).transposed)[0]
                misfit = 1.0 if evened.shape[-1] > factor.shape[-1] else misfit
        (apart,), own = xp.nonzero(is_apart), coarsest_rounding(design)
        # Its columns depend on each other, or on the intercept's, only as nearly as they are known.
        rough = own + allowance(min(misfit * m**0.5, STORAGE_EPS))
        roundings = (own,) * len(apart) + (rough,) * factor.shape[-1]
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

    def reduced_pull(self, gradient: Array) -> Array:
        """The transpose of `expanded`."""
        gradient = gradient * self.scales
        rest = self.inverse.mT @ (self.rest @ gradient)
        parts = gradient[:, self.apart, :], rest, 0 * gradient[:, :1, :]
        return namespace(gradient).concat(parts, axis=1)


def solve(given: Design, alpha: Array, dense: Solver, *, refines: bool) -> Solution:
    """By way of the `dense` solver. The solution has no `inverse`."""
    ops, design = backend_of(alpha), moved_near_zero(given)
    scaling = Scaling.of(design, alpha).folded()
    coef, verdict = ops.xp.nan * scaling.mean * scaling.y_size, Verdict(*[ops.xp.nan * alpha] * 4)
    (used,), has_cond = ops.xp.nonzero(given.X.counts[0, 0]), False
    lacking, free_cond = _of_free(given, alpha, dense) if refines and scaling.is_valid else (0, 0.0)

    def attempts() -> Iterator[tuple[Array, Verdict, bool]]:
        """Each with whether its `cond` is that of the caller's columns."""
        span = Span.of(design, scaling, stably=False)
        # A larger misfit may be a direction that the rank rule would keep.
        if (span.cond < HIGHEST_COND and span.misfit < RANK_CUTOFF * epsilon(alpha)) or alpha > 0:
            yield *_through(span, design, scaling, dense, free_cond), False
        del span
        if 0 < len(used) * design.y.shape[1] <= LARGEST_DENSE_PART:
            solution, whole = dense(dense_part(given, used), alpha), ops.xp.zeros_like(coef)
            whole[:, used, :] = solution.plane.coef
            yield whole, solution.verdict, alpha == 0
        elif refines and scaling.varies.any():
            yield *pivoted.solve(design, scaling, dense), alpha == 0
        else:
            yield *_through(Span.of(design, scaling, stably=True), design, scaling, dense), False

    for attempt in attempts() if scaling.is_valid else ():
        # An estimate in doubt is too rough to outweigh a later answer that is `ok`.
        error = ops.xp.fmin(attempt[1].error, ops.xp.inf)
        is_worse = verdict.error < error and error > WORST_OK_ERROR[64]
        if not (refines and is_worse and (alpha > 0 or verdict.rank == attempt[1].rank)):
            coef, verdict, has_cond = attempt
        if verdict.error <= ACCEPTED_ERROR:
            break
    verdict = verdict._replace(error=verdict.error + scaling.metric_error(design.model))
    plane, columns = plane_of(design, scaling, coef)
    if ops.xp.isfinite(verdict.error) and not has_cond:
        verdict = _with_cond(design, scaling, verdict)
        if verdict.rank == design.columns:
            verdict = verdict._replace(rank=verdict.rank - lacking)
    solution = Solution(plane, verdict, columns, Inverse(None, None, None), None)
    return solution.only_where(scaling.is_valid & (verdict.error >= 0))


def _of_free(design: Design, alpha: Array, dense: Solver) -> tuple[Array | int, Array | float]:
    """How many directions the columns without a penalty lack, and the `cond` of the rest."""
    if design.penalty is None or not (alpha > 0 and (design.penalty == 0).any()):
        return 0, 0.0
    free, plain = namespace(alpha).flatnonzero(design.penalty == 0), design._replace(penalty=None)
    if len(free) <= design.y.shape[1]:
        alone = dense(dense_part(plain, free), 0 * alpha)
    else:
        alone = solve(plain._replace(X=design.X[..., free]), 0 * alpha, dense, refines=True)
    return len(free) - alone.verdict.rank, alone.verdict.cond


def moved_near_zero(design: Design) -> Design:
    """With an origin for the columns that an exact shift brings there. Those have no zeros."""
    rows = design.y.shape[1] if design.weights is None else (design.weights != 0).sum()
    if not design.model.intercept or design.X.counts.max() < rows:
        return design
    origin = Extent.of(design).exact_origin()[..., : design.columns]
    return design._replace(origin=Pair(origin, None)) if origin.any() else design


def plane_of(design: Design, scaling: Scaling, coef: Array) -> tuple[Plane, Locations]:
    """Through the means, for a design from `moved_near_zero`."""
    mean, _, level = scaling.plane(coef)
    centre = design.origin.high if design.origin else namespace(mean).zeros_like(mean)
    return Plane(centre, coef, level - mean @ coef), Locations(centre, mean, scaling.deviations)


def gradient_at(design: Design, scaling: Scaling, coef: Pair, depth: int) -> Array:
    """Downhill and almost exact, with the best intercept for `coef`. Both are in the scaling."""
    xp, level = namespace(coef.high), scaling.y_mean.low - scaling.mean.mT @ coef.high
    params = map_arrays(lambda *a: xp.concat(a, axis=1), coef, Pair.of(level))
    pulls, _ = exact_products(design, scaling.units, scaling.y_mean.high, params, depth)
    pull = Pair(pulls.high[:, :-1, :], pulls.low[:, :-1, :])
    pull = pull.minus(coef.times(scaling.penalty.diagonal))
    return pull.high - scaling.mean * pulls.high[:, -1:, :]


def _through(
    span: Span, design: Design, scaling: Scaling, dense: Solver, free_cond: Array | float = 0.0
) -> tuple[Array, Verdict]:
    (units, *_), alpha, reduced = scaling, scaling.penalty.alpha, span.reduced
    xp, eps, count = namespace(alpha), epsilon(alpha), len(span.apart)
    (_, first, _), verdict = dense(reduced, alpha)[:2]
    coef, norms = span.expanded(now := first), scaling.norms / units.x * units.y
    size = or_one(xp.maximum(norm(norms * coef), reduced.model.result_eps * scaling.y_size))

    def measured(change: Array) -> Array:
        return worst(norm(norms * change) / size)

    if alpha > 0 and (found := _refined(span, design, scaling, coef, measured)):
        return found[0], verdict._replace(error=found[1])

    step = remaining = xp.ones_like(alpha)
    while remaining > goal(reduced):
        fitted = span.lengths * (span.rest @ (coef / span.scales))
        missed = reduced.X[..., count:] @ now[:, count:, :] - fitted
        now, before = first + dense(reduced._replace(y=missed), alpha).plane.coef, now
        change = span.expanded(now - before)
        coef, step, last = coef + change, measured(change), step
        remaining = step * xp.maximum(step / last, eps * span.cond**2)
        if not step < SLOWEST_CONTRACTION * last:
            remaining = step
            break

    dual = xp.abs(span.inverse @ now[:, count:-1, :])
    terms = span.rest.with_entries(xp.abs(span.rest.entries)).mT @ dual
    error = STABLE_NOISE * eps * span.cond + eps * measured(span.scales * terms)
    if (span.scales[:, span.apart, :] != 1).any():  # which rounded the columns kept apart
        error = error + eps * xp.fmax(verdict.cond, free_cond)
    if span.misfit:  # the span is tilted, and a residual meets that as in any least squares
        cond, residual = xp.maximum(verdict.cond, span.cond), worst(scaling.y_spread / size)
        error = error + cond * (span.misfit * (1 + residual) + STABLE_NOISE * eps * cond * residual)
    return coef, verdict._replace(error=verdict.error + remaining + error)


def _refined(
    span: Span, design: Design, scaling: Scaling, coef: Array, measured: Callable[[Array], Array]
) -> tuple[Array, Array] | None:
    """The answer under a penalty and its error, by exact gradients. None unless they converge."""
    ops, (units, *_), alpha = backend_of(coef), scaling, scaling.penalty.alpha
    xp, reduced, to_scaling = ops.xp, span.reduced, units.y / units.x
    matrix = ops.plus_diagonal(scatter(reduced, centred=reduced.model.intercept).gram, alpha)
    whitener = ops.invert_upper(ops.cholesky(matrix))
    gain = spectral_norm(xp.sqrt(diagonal(matrix)) * whitener)
    if not GRAM_NOISE * epsilon(alpha) * gain * gain < SLOWEST_CONTRACTION:
        return None
    exact, steps = Pair.of(coef * to_scaling), [xp.inf] * 2
    while not steps[-1] <= goal(design):
        pull = gradient_at(design, scaling, exact, FULL_DEPTH) / units.weighted_x / units.weighted_y
        within = span.reduced_pull(pull)
        outside = pull * span.scales * span.scales - span.expanded(within)
        change = span.expanded(whitener @ (whitener.mT @ within)) + outside / alpha
        exact = exact.plus(change * to_scaling)
        steps.append(measured(change))
        # A step may spill into the span what the next takes back, so it is judged over two.
        if not steps[-1] < SLOWEST_CONTRACTION**2 * steps[-3]:
            return None
    return exact.high / to_scaling, 2 * steps[-1]


def _by_cholesky(columns: Array) -> tuple[Array, Array]:
    """`L` and `L⁺ᵀ` for the transpose of `S`, whose own columns have norm 1 or 0."""
    ops: Any = backend_of(columns)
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
    terms = sparse_rows(design, scaling, unit)[0]
    ops, held = backend_of(unit), scaling.penalty.diagonal * unit * unit
    if largest(held) <= (RANK_CUTOFF * eps) ** 2:  # no penalty, or one that rounding hides
        squares = xp.linalg.eigvalsh(terms.row_gram())[:, None, :]
        least = floored(entry(squares, squares.shape[-1] - verdict.rank), eps * largest(squares))
        return verdict._replace(cond=floored(xp.sqrt(largest(squares) / or_one(least)), 1.0))
    # Some null vector lies within the least held columns, one more of them than there are rows.
    chosen = xp.argsort(held[0, :, 0])[: design.y.shape[1] + 1]
    part, ridge = terms.columns(chosen), diagonal_matrix(held[:, chosen, :])
    gain = spectral_norm(ops.invert_upper(ops.cholesky(part.gram() + ridge)))
    if not gain < HIGHEST_COND:
        gain = spectral_norm(ops.invert_upper(square_factor(part.dense(), xp.sqrt(ridge))))
    right = xp.ones_like(unit)
    for _ in range(POWER_STEPS + 1):
        right = terms.cross(terms @ (right / or_one(norm(right))))
    cond = xp.sqrt(floored(norm(right), 1.0)) * xp.fmin(gain, smallest(held) ** -0.5)
    return verdict._replace(rank=xp.full_like(cond, design.columns), cond=cond)
