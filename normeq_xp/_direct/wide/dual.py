"""Wide problems, through the transpose: `(K + alpha) dual = y`, with `K = Z metric⁻² Zᵀ`.

Then `coef = metric⁻² Zᵀ dual`, which lies in the row space and so has the least norm. Costs
`m² p`. `K` is in the caller's units, so this fails when a few columns dwarf the rest, and when
rows depend on each other without a penalty. `svd.factorise_wide` takes those.
"""

from typing import NamedTuple

from ..._backends import Array, backend_of, namespace
from ..._design.design import Block, Design, Model
from ..._design.extent import Extent
from ..._design.rounding import Resolution, coarsest_rounding, input_rounding, negligible
from ..._design.scaling import Scaling, least_ranges, scaling_of, unscaled
from ..._numerics.dense import (
    count,
    diagonal,
    diagonal_matrix,
    epsilon,
    floored,
    largest,
    norm,
    or_one,
    smallest,
    spectral_norm,
    total,
)
from ..._numerics.pair import Pair
from ..._numerics.sliced import rounding
from ..convergence import TRUSTED_IN_FLOAT32, Estimate, has_float64
from ..factor import STABLE_NOISE, Factor, Sizes
from ..solution import Inverse, Solution, Verdict, code_of, no_low
from .cond import Rows, rank_and_cond
from .products import Products, Stack, is_in_range

#: Between rows whose lengths are within this ratio, the norms of the unit rows stand for their own.
SIMILAR_LENGTHS = 1.25


class DualParams(NamedTuple):
    dual: Pair  #: per unit of weight: the residual over alpha, if there is a penalty
    intercept: Pair
    coef: Array


class DualFactor(NamedTuple):
    """In the caller's units, but for `scaling`. Energy is the norm of `K + alpha`."""

    block: Block
    scaling: Scaling
    alpha: Array
    roots: Array  #: (batch, m, 1), of the weights
    params: DualParams
    energy: Array  #: of `params`
    contraction: Array
    gain: Array  #: the most that a unit of energy can move `metric * coef`
    exposure: Array  #: the energy of a unit of error in each row's misfit
    longest_row: Array  #: a bound, uncentred and unweighted, as the residual meets it
    keeps_all_directions: Array
    rank: Array
    cond: Array
    factorisation: Array
    inverse: Inverse

    def first_estimate(self, model: Model) -> Estimate:
        error = self.contraction * self.energy * self.sensitivity(self.params.coef, model)
        return Estimate.first(self.params, self.energy, error)

    def sensitivity(self, coef: Array, model: Model) -> Array:
        """The relative error, of `coef` or the intercept, that a unit of energy can cause."""
        scaling, xp = self.scaling, namespace(coef)
        per_metric = scaling.units.y / (scaling.units.x * scaling.metric)
        scaled = coef / scaling.units.x * scaling.units.y
        size = floored(norm(scaling.norms * scaled), model.result_eps * scaling.y_size)
        terms = scaling.y_size + total(xp.abs(scaling.mean * scaled))
        on_coef = largest(scaling.norms * per_metric, -2) / or_one(size)
        return self.gain * xp.maximum(on_coef, norm(scaling.mean * per_metric) / or_one(terms))

    def noise(self, params: DualParams, depth: int, *, centred: bool = False) -> Array:
        """The energy that rounding puts into a correction: from the misfit, and from `Xᵀ dual`.

        An unrefined answer has met only the `centred` targets.
        """
        scaling, roots = self.scaling, self.roots
        y_size = scaling.y_spread if centred else scaling.y_size
        y_level = y_size / scaling.units.y if depth == 0 else 0.0
        in_misfit = self.longest_row * norm(scaling.metric * params.coef) + y_level
        in_coef = self.longest_row * norm(roots * roots * params.dual.high) / or_one(self.gain)
        unit = rounding(roots, depth, params.coef.shape[-2])
        return unit * (in_misfit * self.exposure + in_coef)

    def floor(self, depth: int, model: Model) -> Array:
        return self.noise(self.params, depth) * self.sensitivity(self.params.coef, model)

    def solution(self, final: Estimate, model: Model) -> Solution:
        scaling, (_, intercept, coef) = self.scaling, final.params
        plane, columns, scaled = scaling.plane(coef), scaling.columns, coef / scaling.units.x
        # The means are good to an eps of the spreads, and the intercept to an eps of its terms.
        is_far = total(abs(scaling.mean * scaled)) > total(abs(scaling.spread * scaled))
        level = namespace(coef).where(is_far, plane.level, intercept.high + plane.centre @ coef)
        plane = plane._replace(level=level)
        error = largest(final.error) + scaling.metric_error(model)
        verdict = Verdict(self.rank, self.cond, error, self.factorisation)
        return Solution(plane, verdict, columns, self.inverse, no_low(plane, model.degree))

    def unrefined(self, model: Model) -> Solution:
        floor = self.noise(self.params, 0, centred=True) * self.sensitivity(self.params.coef, model)
        return self.solution(self.first_estimate(model)._replace(floor=floor), model)


def factorise(
    design: Design, alpha: Array, method: str, made: Products | None = None
) -> DualFactor:
    """By `"cholesky"` or `"lu"` of `K + alpha`, by `"qr"` without forming it, or by `"auto"`."""
    ops, model, block = backend_of(alpha), design.model, design.block()
    xp = ops.xp
    terms, y, sums, kernel, blur = made or Products.of(design, block, with_kernel=method == "auto")
    # The penalty of `standardize` depends on which columns are constant, so a bound will not do.
    ranges = (
        Extent.of_block(block).ranges if model.standardize else least_ranges(sums, design.columns)
    )
    resolution = Resolution(ranges[..., : design.columns], input_rounding(design, alpha))
    scaling, _ = scaling_of(design, alpha, sums, unscaled(design, alpha), resolution)
    scaling = scaling.folded()
    roots = xp.ones_like(y[..., :1]) if block.weights is None else xp.sqrt(block.weights)
    terms = terms / scaling.metric.mT if design.has_metric else terms
    kernel = ops.gram(terms.mT) if kernel is None and method != "qr" else kernel
    squares = ops.column_squares(terms.mT).mT if kernel is None else diagonal(kernel) + blur

    unit = scaling.metric_unit
    size, spread, norms = (a / unit for a in (scaling.size, scaling.spread, scaling.norms))
    stack = Stack.of(terms, squares, roots, alpha, norm(size) / or_one(norm(norms)), model)
    matrix, factor = _factor_rows(stack, kernel, method)
    root, whitener, contraction, exposure, top, reach, factorisation = factor
    whitened = whitener.mT @ y
    solved = ops.solve(matrix, y) if method == "lu" else whitener @ whitened
    dual = per_weight(solved, roots, model)
    coef = terms.mT @ (roots * dual) / scaling.metric
    centre, _, level = scaling.plane(coef)
    intercept = level - centre @ coef

    of_input = xp.where(alpha > 0, 0.0, model.degree * coarsest_rounding(design) * size)
    rounded, extent = of_input + negligible(size, epsilon(size)), norm(spread)
    varying = xp.where(norms > rounded, norms, 0.0)
    rank = count(roots > 0, alpha) - float(model.intercept)
    farthest = largest(xp.where(roots > 0, xp.sqrt(squares) / roots, 0.0))
    rows = Rows(varying, whitener, contraction, top)
    held = xp.sqrt(alpha) if model.penalised else None
    rank, cond = rank_and_cond(terms, norms, held, rank, top * reach, rows)
    return DualFactor(
        block=block,
        scaling=scaling,
        alpha=alpha,
        roots=roots,
        params=DualParams(Pair.of(dual), Pair.of(intercept), coef),
        energy=norm(whitened),
        contraction=contraction,
        gain=extent / or_one(xp.hypot(extent, xp.sqrt(alpha))),
        exposure=exposure,
        longest_row=farthest + norm(centre.mT / scaling.metric),
        keeps_all_directions=is_in_range(design, alpha, sums, block.y)
        & (largest(rounded) * reach < 1),
        rank=rank,
        cond=cond,
        factorisation=factorisation,
        inverse=Inverse(root, whitener, ops.full(root.shape, 0.0, root)),
    )


def per_weight(solved: Array, roots: Array, model: Model) -> Array:
    """From a solution for weighted rows to `dual`, whose weighted sum the intercept makes 0."""
    dual = namespace(solved).where(roots > 0, solved / roots, 0.0)
    return dual - level_of(dual, roots, model)


def level_of(a: Array, roots: Array, model: Model) -> Array:
    """The part of each column that the intercept would fit."""
    return total(roots * roots * a) / total(roots * roots) * float(model.intercept)


class _Root(NamedTuple):
    root: Array
    whitener: Array
    contraction: Array
    exposure: Array
    top: Array  #: the spectral norm of `root`
    reach: Array  #: and of `whitener`
    factorisation: Array

    @staticmethod
    def of(stack: Stack, root: Array, method: str) -> "_Root":
        """By the bounds of a tall `Factor`, whose columns are these rows."""
        ops, lengths = backend_of(root), stack.lengths
        whitener, rows = ops.inverse_operator(root), [lengths.mT, lengths.mT, stack.roots.mT]
        sizes = Sizes(ops.xp.concat(rows, axis=1) ** 2, None, None, None, None)
        unit = Factor.of(sizes, root, whitener, squared=method != "qr", sharp=True)
        (reach, frobenius, exposure), top = unit.gains, unit.cond / unit.gains.scaled
        from_mean = STABLE_NOISE * epsilon(root) * stack.uncentred * top * frobenius
        longest, shortest = largest(lengths), smallest(lengths)
        if ops.reads_freely and ops.xp.all(longest < SIMILAR_LENGTHS * shortest):
            norms = top * longest, reach / shortest
        else:
            norms = spectral_norm(root), spectral_norm(whitener)
        contraction = unit.contraction + from_mean
        return _Root(root, whitener, contraction, exposure, *norms, code_of(method, root))


def _by_qr(stack: Stack) -> _Root:
    ops = backend_of(stack.terms)
    rows = [stack.terms.mT, diagonal_matrix(ops.xp.sqrt(stack.ridge)), stack.cancelled.mT]
    return _Root.of(stack, ops.qr_upper(ops.xp.concat(rows, axis=-2)), "qr")


def _factor_rows(stack: Stack, kernel: Array | None, method: str) -> tuple[Array | None, _Root]:
    """`K + alpha` unless by QR, and its upper factor."""
    if kernel is None:
        return None, _by_qr(stack)
    ops = backend_of(kernel)
    matrix = stack.matrix(kernel)
    found = _Root.of(stack, ops.cholesky(matrix), "lu" if method == "lu" else "cholesky")
    if method == "auto" and not has_float64(kernel):  # Cholesky then fails at an everyday `cond`
        found = ops.patch(~(found.contraction < TRUSTED_IN_FLOAT32), found, _by_qr, stack)
    return matrix, found
