"""Least squares and ridge from the triangular factor of a stream, whose rows are gone.

Costs `p³` for each alpha: back substitution, or the SVD where rank is in doubt. Without the rows
there is no refinement, so the error is that of QR, `eps (cond + cond² |r| / |fitted|)`, and each
merge adds to it.
"""

from dataclasses import replace

from .._backends import Array, backend_of, map_arrays, namespace
from .._design.design import Design, Model, Units
from .._design.form import MovingForm
from .._design.penalty import standard_metric
from .._design.plane import Local, Parameters, Plane
from .._design.raw_powers import product_rounding
from .._design.rounding import Resolution
from .._design.scaling import Scaling, least_ranges, scaling_of
from .._design.scatter import Mean
from .._design.stream import Stream
from .._design.triangle import Triangle, square_factor
from .._numerics.dense import (
    anywhere,
    as_columns,
    everywhere,
    finite,
    largest,
    map_columns,
    norm,
    or_one,
    unit_for,
    where_each,
    worst,
)
from .._numerics.pair import Pair
from . import expansion, far_fit
from .doubt import is_easy, patch_uncompiled
from .draft import Draft
from .solution import WORST_OK_ERROR, Answer, Solution, Verdict
from .stable import qr, svd

#: This many merges can round as much as `STABLE_NOISE` allows for one factorisation. The growth
#: is linear when the chunks are alike, because each merge then rounds the same way.
MERGES_PER_FACTORISATION = 8

#: Dependent columns drift apart by up to half an eps times the root of the number of merges.
#: From this many on, the rank cutoff grows to stay four times that.
MERGES_UNDER_CUTOFF = 256

#: A factor that its merges may have moved by less than this has full rank under any such cutoff.
SURE_CONTRACTION = 0.01


def solve(stream: Stream, alpha: Array, model: Model, penalty: Array | None = None) -> Answer:
    """Differentiable in `alpha`, which is `(batch, 1, 1 or k)`, and in a `Design`'s `penalty`."""
    if alpha.shape[-1] == 1:
        return _answer(stream, alpha, model, penalty)
    xp, ((weight, *means), factor) = namespace(alpha), stream.sums
    p, columns = factor.shape[-1] - alpha.shape[-1], (*means, factor)
    near = Local(means[0][..., :p] if stream.origin is None else stream.origin, None, None, None)
    if model.degree == 1 and not model.intercept:
        near = near._replace(origin=xp.zeros_like(near.origin))

    def one(target: tuple[Array, ...]) -> tuple[tuple[Array, ...], Verdict]:
        shift, offset, factor = map_arrays(
            lambda x, y: xp.concat([x[..., :p], y], axis=-1), columns, target[1:]
        )
        alone = stream._replace(sums=Triangle(Mean(weight, shift, offset), factor))
        parameters, verdict = _answer(alone, target[0], model, penalty)
        return parameters.about(near, model.degree).by_target, verdict

    found, verdicts = map_columns(one, (alpha, *(a[..., p:] for a in columns)))
    parameters = Parameters.of_targets(map_arrays(as_columns, found), near)
    return Answer(parameters, verdicts.worst_of_stack())


def _answer(stream: Stream, alpha: Array, model: Model, penalty: Array | None) -> Answer:
    # A design with no rows has the shapes of the problem, and its origin.
    no_rows, features = stream.sums.factor[:, :0, :], stream.ranges.shape[-1]
    design = Design(no_rows[..., :features], no_rows, None, model, penalty=penalty)
    design = design._replace(y=no_rows[..., design.columns :])
    ops = backend_of(alpha)
    solution, origin = ops.solve_batch(_located, design, alpha, stream)
    plane, inputs = solution.plane, (alpha, penalty, model)
    moving = ops.with_derivatives(plane[1:], _in_penalty, inputs, (solution, origin, stream))
    answer = solution.answer(design._replace(origin=origin), Plane(plane.centre, *moving))
    if model.degree == 1:
        return answer
    if model.intercept:
        local = _through_means(answer.parameters.local, stream, model)
        answer = answer._replace(parameters=answer.parameters._replace(local=local))
    # With an `excess` it was summed in raw terms, and no rotation brings back its digits.
    if stream.excess is not None or is_easy(answer.verdict):
        return answer
    return far_fit.improved(answer, design, alpha, stream, solution_of)


def _in_penalty(
    inputs: tuple[Array, Array | None, Model], constants: tuple[Solution, Pair | None, Stream]
) -> tuple[Array, Array]:
    """`coef` and `level`, from `Tᵀ (Λ - Λ₀) coef + u = 0` with `coef = coef₀ + T u`."""
    (alpha, penalty, model), (solution, origin, stream) = inputs, constants
    ops, answered = backend_of(alpha), everywhere(namespace(alpha).isfinite(solution.plane.coef))
    # A problem without an answer is replaced by zeros, or its NaN would reach shared parameters.
    xp, given = ops.xp, (alpha, penalty, solution, stream)
    alpha, penalty, solution, stream = map_arrays(lambda a: ops.xp.where(answered, a, 0.0), given)
    (_, first, level), (_, offset, deviations) = solution.plane, solution.columns
    whitener, variances = solution.inverse.whitener, xp.ones_like(offset.mT)
    if origin:  # the penalty is on the raw terms, so about another origin the slope is unknown
        alpha = alpha * xp.where(anywhere(origin.high != 0), xp.nan, xp.ones_like(alpha))
    if model.standardize:
        raw = stream.about(Pair.of(0 * stream.ranges), model.degree).mean.shift
        levels = finite(raw[..., : offset.shape[-1]])
        variances = standard_metric(xp.ones_like(alpha), deviations, levels).mT ** 2
    form = MovingForm.of(xp.ones_like(variances) if penalty is None else penalty)
    held = ops.stop_gradient(alpha)
    change = MovingForm(None, form.change - ops.stop_gradient(form.change))

    def equations(step: Array) -> Array:
        coef = first + whitener @ step
        pull = (alpha - held) * form.times(coef, variances) + held * change.times(coef, variances)
        return step + whitener.mT @ pull

    step = whitener @ ops.implicit_root(equations, xp.zeros_like(first))
    return first + step, level - offset @ step


def _located(design: Design, alpha: Array, stream: Stream) -> tuple[Solution, Pair | None]:
    """The solution, and the origin of its terms."""
    model, solution = design.model, solution_of(design, alpha, stream)
    if model.degree > 1:
        xp, spread = namespace(alpha), stream.spread
        if model.standardize:  # a product that passes for a constant gets the wrong penalty
            lost = product_rounding(*spread, stream.rounding)
            solution = solution.with_error(solution.verdict.error + xp.where(alpha > 0, lost, 0.0))
        return expansion.reconsidered(design, alpha, solution, solution_of, stream, spread=spread)
    return solution, None


def _through_means(local: Local, stream: Stream, model: Model) -> Local:
    """With its level from the centred sums. The means of raw terms are too coarse to give it."""
    (_, shift, offset), p = (
        stream.about(Pair.of(local.origin), model.degree).mean,
        local.coef.shape[1],
    )
    level = shift[..., p:] + (offset[..., p:] - (shift + offset)[..., :p] @ local.coef)
    return local._replace(level=level)


def solution_of(design: Design, alpha: Array, stream: Stream) -> Solution:
    ops, p, model, sums = backend_of(alpha), design.columns, design.model, stream.sums
    xp, features = ops.xp, design.X.shape[-1]
    if model.degree > 1:
        sums, formed = _expanded(stream, design)
    centred, units = _in_safe_units(sums, p)
    sums = centred if model.intercept else _uncentred(centred)
    others = (least_ranges(centred.scatter(), p) / units.x.mT)[..., features:]
    resolution = Resolution(xp.concat([stream.ranges, others], axis=-1), stream.rounding)
    scaling, further = scaling_of(
        design, alpha, sums.scatter(), units, resolution, centred.scatter()
    )
    if model.degree > 1:
        formed = xp.maximum(formed.mT * scaling.units.weighted_x, scaling.spread)
        scaling = scaling._replace(formed=formed)
    reduced = qr.reduce_triangle(design, scaling, sums, further)

    def by_svd(design: Design, reduced: qr.Reduced, draft: Draft, merges: Array) -> Draft:
        drift = xp.sqrt(1 + merges / MERGES_UNDER_CUTOFF)
        return svd.factorise(design, reduced, draft.factor.sizes, polish=False, drift=drift)

    draft = qr.factorise(reduced)
    growth = 1 + stream.merges / MERGES_PER_FACTORISATION
    growth = growth if stream.excess is None else growth + stream.excess
    sure = draft.keeps_all_directions & (draft.factor.contraction * growth < SURE_CONTRACTION)
    draft = ops.patch(
        scaling.is_valid & ~sure, draft, by_svd, design, reduced, draft, stream.merges
    )
    solution = draft.unrefined(design)
    solution = solution.with_error(solution.verdict.error * growth)
    if not model.penalised or design.penalty is not None:
        return solution
    doubtful = (alpha > 0) & (solution.verdict.error > WORST_OK_ERROR[model.result_bits])
    work = _within_rows, solution, design, scaling, sums, further
    return patch_uncompiled(doubtful, solution, work)


def _within_rows(
    solution: Solution, design: Design, scaling: Scaling, sums: Triangle, units: Units
) -> Solution:
    """A weak penalty lets the factor's rounding into the answer, unless dependences are exact.

    They nearly always are. But the rows are gone and cannot vouch for it, so the doubt stays.
    """
    bare = design._replace(model=replace(design.model, penalised=False))
    coef, rank = svd.row_space_ridge(design, qr.reduce_triangle(bare, scaling, sums, units))
    to_caller = scaling.units.x / scaling.units.y
    moved = norm(scaling.norms * (coef - solution.plane.coef / to_caller))
    error = solution.verdict.error + worst(moved / or_one(norm(scaling.norms * coef)))
    new = solution._replace(plane=scaling.plane(coef * to_caller)).with_error(error)
    return where_each((rank < design.columns) & (error >= 0), new, solution)


def _expanded(stream: Stream, design: Design) -> tuple[Triangle, Array]:
    """The sums of the design's terms, and the size on which each is rounded."""
    xp, degree = namespace(stream.origin), design.model.degree
    origin = design.origin or Pair.of(xp.zeros_like(stream.origin))
    formed = stream.formed(origin, degree)
    if design.origin:
        return stream.about(origin, degree), formed
    return stream.only(stream.occupied, origin, degree), formed * stream.occupied


def _in_safe_units(sums: Triangle, p: int) -> tuple[Triangle, Units]:
    """The same sums with entries near 1, whose squares neither overflow nor vanish."""
    (weight, shift, offset), factor = sums
    xp = namespace(factor)
    row = unit_for(xp.sqrt(weight))
    extent = xp.maximum(largest(xp.abs(factor), -2) * row, xp.abs(shift))
    unit = unit_for(extent)
    scaled = Triangle(Mean(weight * row * row, shift * unit, offset * unit), factor * row * unit)
    return scaled, Units(unit[..., :p].mT, unit[..., p:], row)


def _uncentred(sums: Triangle) -> Triangle:
    (weight, shift, offset), factor = sums
    xp = namespace(factor)
    zero = xp.zeros_like(shift)
    return Triangle(
        Mean(weight, zero, zero), square_factor(xp.sqrt(weight) * (shift + offset), factor)
    )
