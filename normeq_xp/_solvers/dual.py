"""Wide problems, `p > m`, through the transpose: `(K + alpha) dual = y`, `K = Z metric⁻² Zᵀ`.

Then `coef = metric⁻² Zᵀ dual`, which lies in the row space and so has the least norm. Costs
`m² p`. `K` is in the caller's units, so this fails when a few columns dwarf the rest, and when
rows depend on each other without a penalty. `svd.factorise_wide` takes those.
"""

from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._numerics.dense import (
    at_least,
    at_most,
    count,
    diagonal,
    diagonal_matrix,
    entry,
    epsilon,
    finite,
    frobenius,
    largest,
    nonzero,
    norm,
    power_of_two,
    spectral_norm,
    total,
)
from .._numerics.pair import Pair
from .._numerics.sliced import Sliced, rounding
from .._rows.scatter import Scatter, deviations
from .._rows.table import Model, Table
from .factor import GRAM_NOISE, STABLE_NOISE, error_scale
from .frame import RANK_CUTOFF, Frame, frame_of, is_in_range, unscaled
from .refine import Correction, Estimate, cheapest_depth, iterate, tolerance
from .solution import Inverse, Solution, code_of

#: Column norms within this ratio give `cond` within it too, so `K` can serve to estimate `cond`.
SIMILAR_NORMS = 4


class DualParams(NamedTuple):
    dual: Pair  #: per unit of weight: the residual over alpha, if there is a penalty
    intercept: Pair
    coef: Array


class DualFactor(NamedTuple):
    """In the caller's units, but for `frame`."""

    frame: Frame
    alpha: Array
    roots: Array  #: (batch, m, 1), of the weights
    params: DualParams
    energy: Array  #: of the first answer, in the norm of `K + alpha`
    contraction: Array
    gain: Array  #: the most that a unit of energy can move `metric * coef`
    longest_row: Array  #: uncentred and unweighted, as the residual meets it
    keeps_all_directions: Array
    rank: Array
    cond: Array
    factorisation: Array
    inverse: Inverse


def factorise(table: Table, alpha: Array, method: str) -> DualFactor:
    """By `"cholesky"` or `"lu"` of `K + alpha`, or by `"qr"` without forming it."""
    ops, model, block = backend_of(alpha), table.model, table.block()
    xp, eps = ops.xp, epsilon(alpha)
    design, y, mean = deviations(block, model.intercept)
    sums = Scatter.of(design, y, mean, products=False)
    frame, _ = frame_of(table, alpha, sums, unscaled(table, alpha))
    roots = xp.ones_like(y[..., :1]) if block.weights is None else xp.sqrt(block.weights)
    to_frame = frame.units.x * frame.units.row * frame.metric
    raw = block.design
    if model.standardize:
        design, raw = design / frame.metric.mT, raw / frame.metric.mT

    matrix, root, lengths = _factor_rows(design, roots, alpha, model.intercept, method)
    whitener = ops.invert_upper(root)
    whitened = whitener.mT @ y
    solved = ops.solve(matrix, y) if method == "lu" else whitener @ whitened
    dual = _per_weight(solved, roots, model)
    coef = design.mT @ (roots * dual) / frame.metric
    intercept = frame.y_mean.high / frame.units.y - (frame.mean / frame.units.x).mT @ coef

    reach = spectral_norm(whitener)
    scaled_cond = spectral_norm(root / lengths.mT) * frobenius(lengths * whitener)
    raw_cond = frobenius(frame.size / to_frame) * reach
    contraction = (
        STABLE_NOISE
        * eps
        * (scaled_cond + at_most(raw_cond, scaled_cond * _offset_ratio(frame, to_frame)))
    )
    if method != "qr":
        contraction = contraction + GRAM_NOISE * eps * scaled_cond * spectral_norm(
            lengths * whitener
        )

    spread = frobenius(frame.spread / to_frame)
    norms = frame.norms / to_frame
    rank = count(roots > 0, alpha) - float(model.intercept)
    cond = _cond_of_rows(design, norms, roots, rank, spectral_norm(root) * reach, alpha)
    rank, cond = with_penalty_counted(frame, model, design, rank, cond, to_frame)
    rounding_moves = RANK_CUTOFF * model.design_eps * largest(frame.size / to_frame) * reach
    return DualFactor(
        frame=frame,
        alpha=alpha,
        roots=roots,
        params=DualParams(Pair.of(dual), Pair.of(intercept), coef),
        energy=norm(whitened),
        contraction=contraction,
        gain=spread / nonzero(xp.sqrt(spread * spread + alpha)),
        longest_row=xp.sqrt(largest(xp.where(roots.mT > 0, ops.column_squares(raw.mT), 0.0))),
        keeps_all_directions=is_in_range(table, alpha, sums) & (rounding_moves < 1),
        rank=rank,
        cond=cond,
        factorisation=code_of(method, alpha),
        inverse=Inverse(root, whitener, xp.zeros_like(root)),
    )


def _offset_ratio(frame: Frame, to_frame: Array) -> Array:
    return frobenius(frame.size / to_frame) / nonzero(frobenius(frame.norms / to_frame))


def _factor_rows(
    design: Array, roots: Array, alpha: Array, centred: bool, method: str
) -> tuple[Array | None, Array, Array]:
    """`K + alpha` unless by QR, its upper factor, and the roots of its diagonal.

    Absent rows, and the combination of rows that centring cancels, would make it singular. No
    right-hand side has any part there, so they are given a weight like that of the other rows.
    """
    ops = backend_of(design)
    xp = ops.xp
    matrix = None if method == "qr" else ops.gram(design.mT)
    squares = ops.column_squares(design.mT).mT if matrix is None else diagonal(matrix)
    typical = nonzero(total(squares) / count(roots > 0, roots) + alpha)
    ridge = xp.where(roots > 0, alpha, typical)
    lengths = xp.sqrt(xp.where(squares + ridge > 0, squares + ridge, typical))
    cancelled = roots / norm(roots / lengths) * float(centred)
    if matrix is None:
        rows = [design.mT, diagonal_matrix(xp.sqrt(ridge)), cancelled.mT]
        return None, ops.qr_upper(xp.concat(rows, axis=-2)), lengths
    matrix = matrix + diagonal_matrix(ridge) + cancelled * cancelled.mT
    return matrix, ops.cholesky(matrix), lengths


def _per_weight(solved: Array, roots: Array, model: Model) -> Array:
    """From a solution for weighted rows to `dual`, whose weighted sum the intercept makes 0."""
    dual = namespace(solved).where(roots > 0, solved / roots, 0.0)
    return dual - _mean(dual, roots, model)


def _mean(a: Array, roots: Array, model: Model) -> Array:
    return total(roots * roots * a) / total(roots * roots) * float(model.intercept)


def _cond_of_rows(
    design: Array, norms: Array, roots: Array, rank: Array, unscaled_cond: Array, alpha: Array
) -> Array:
    """The condition number with columns of unit norm, on the row space."""
    ops = backend_of(design)
    xp = ops.xp

    def measured(design: Array, norms: Array, rank: Array) -> Array:
        squares = xp.linalg.eigvalsh(finite(ops.gram((design / nonzero(norms).mT).mT)))[:, None, :]
        least = entry(squares, design.shape[-2] - rank)
        return xp.sqrt(largest(squares) / at_least(least, epsilon(design) * largest(squares)))

    uneven = largest(norms) * largest(xp.where(norms > 0, 1 / norms, 0.0)) > SIMILAR_NORMS
    return ops.patch(
        uneven & (alpha == 0) & (rank > 0), unscaled_cond, measured, design, norms, rank
    )


def with_penalty_counted(
    frame: Frame,
    model: Model,
    design: Array,
    rank: Array,
    cond: Array,
    to_frame: Array | float = 1.0,
) -> tuple[Array, Array]:
    """Rank and `cond` with the directions outside the row space, if the penalty holds them up."""
    xp, p = namespace(design), design.shape[-1]
    # Some null vector lies within the `rank + 1` columns that the penalty holds least.
    held = entry(xp.sort(xp.sqrt(frame.penalty) / nonzero(frame.norms), axis=-2).mT, rank)
    top = at_least(spectral_norm(design, to_frame / nonzero(frame.norms)), 1.0)
    counts = held > RANK_CUTOFF * model.design_eps * top
    return xp.where(counts, float(p), rank), xp.where(counts, top / held, cond)


def unrefined(factor: DualFactor, model: Model) -> Solution:
    first = _first_estimate(factor, model)
    return _solution(factor, first._replace(floor=_floor(factor, model, 0)), model)


def refine_plainly(table: Table, factor: DualFactor, trusted: Array) -> Solution:
    worthwhile = trusted & (_floor(factor, table.model, 0) < tolerance(table.model))
    return _refine(
        table, factor, _first_estimate(factor, table.model)._replace(improving=worthwhile), 0
    )


def refine_precisely(table: Table, factor: DualFactor) -> Solution:
    first = _first_estimate(factor, table.model)
    depth = cheapest_depth(_floor(factor, table.model, 1), first.remaining, table.model)
    return _refine(table, factor, first, depth)


def _first_estimate(factor: DualFactor, model: Model) -> Estimate:
    error = factor.contraction * factor.energy * _leverage(factor, factor.params.coef, model)
    zero = namespace(error).zeros_like(error)
    return Estimate(factor.params, factor.energy, error, zero, error > 0)


def _refine(table: Table, factor: DualFactor, first: Estimate, depth: int) -> Solution:
    frame, roots, whitener, model = factor.frame, factor.roots, factor.inverse.whitener, table.model
    xp = namespace(roots)
    (design, y, weights), low = table.exact_block()
    # Columns go to the slices at about the size that the penalty sees, and absent rows not at all.
    lift = 1 / power_of_two(frame.metric)
    if model.standardize or weights is not None:
        scale = xp.sign(roots) * lift.mT
        design, low = design * scale, None if low is None else low * scale
    matrix, ones = Sliced.of(design, depth, low), Sliced.of(xp.sign(roots), depth)
    mean, inverse_metric = frame.mean / frame.units.x * lift, 1 / (frame.metric * lift) ** 2

    def correct(params: DualParams) -> Correction:
        dual, intercept, _ = params
        weighted = dual if weights is None else dual.times(weights)
        slopes = matrix.transposed.times(weighted).plus(
            -mean * ones.transposed.times(weighted).high
        )
        slopes = slopes.times(inverse_metric) if model.standardize else slopes
        fitted = matrix.times(slopes).plus(intercept).plus(dual.times(factor.alpha))
        misfit = -fitted.plus(-y * xp.sign(roots)).high

        level = _mean(misfit, roots, model)
        whitened = whitener.mT @ (roots * (misfit - level))
        step = _per_weight(whitener @ whitened, roots, model)
        moved = inverse_metric * (design.mT @ (roots * roots * step))
        params = DualParams(
            dual.plus(step), intercept.plus(level - mean.mT @ moved), slopes.plus(moved).high * lift
        )
        leverage = _leverage(factor, params.coef, model)
        return Correction(params, norm(whitened), leverage, _noise(factor, params, depth))

    return _solution(factor, iterate(first, correct, factor.contraction, model), model)


def _leverage(factor: DualFactor, coef: Array, model: Model) -> Array:
    """The relative error, of `coef` or the intercept, that a unit of energy can cause."""
    frame, xp = factor.frame, namespace(coef)
    per_metric = frame.units.y / (frame.units.x * frame.metric)
    in_frame = coef / frame.units.x * frame.units.y
    on_coef = largest(frame.norms * per_metric, -2) / error_scale(frame, in_frame, model)
    terms = frame.y_size + total(xp.abs(frame.mean * in_frame))
    return factor.gain * xp.maximum(on_coef, norm(frame.mean * per_metric) / nonzero(terms))


def _noise(factor: DualFactor, params: DualParams, depth: int) -> Array:
    """The energy that rounding puts into a correction: from the misfit, and from `Xᵀ dual`."""
    frame, roots = factor.frame, factor.roots
    y_level = frame.y_size / frame.units.y if depth == 0 else 0.0
    in_misfit = factor.longest_row * norm(frame.metric * params.coef) + y_level
    in_coef = factor.longest_row * norm(roots * roots * params.dual.high) / nonzero(factor.gain)
    unit = rounding(roots, depth, params.coef.shape[-2])
    return unit * (in_misfit * frobenius(roots * factor.inverse.whitener) + in_coef)


def _floor(factor: DualFactor, model: Model, depth: int) -> Array:
    return _noise(factor, factor.params, depth) * _leverage(factor, factor.params.coef, model)


def _solution(factor: DualFactor, final: Estimate, model: Model) -> Solution:
    return Solution(
        coef=final.params.coef,
        intercept=final.params.intercept.high,
        rank=factor.rank,
        cond=factor.cond,
        error=at_least(largest(final.error), model.result_eps),
        factorisation=factor.factorisation,
        inverse=factor.inverse,
    )
