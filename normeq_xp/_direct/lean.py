"""The first rung: the normal equations, one correction, and a certificate.

It assumes that the problem is easy, and the certificate says whether it was. Overflow, NaN, a
constant column and any doubt about rank or digits simply fail it. Costs `m p² + p³`.
"""

from math import nan, sqrt
from typing import Any, NamedTuple

from .._backends import Array, backend_of, namespace
from .._design.design import Design
from .._design.form import Form
from .._design.penalty import Penalty, standard_metric
from .._design.plane import Columns, Plane
from .._design.residual import plain_products
from .._design.rounding import coarsest_rounding
from .._design.scaling import least_ranges
from .._design.scatter import Scatter, scatter
from .._design.sparse import fine_products
from .._numerics.dense import (
    epsilon,
    floored,
    may_hold,
    or_one,
    smallest,
    smallest_normal,
    times,
    worst,
)
from .._numerics.sliced import rounding
from .convergence import (
    Correction,
    Estimate,
    float64_tolerance,
    goal,
    iterate,
    tolerance_at,
    trusted_contraction,
)
from .factor import Factor, Norms, Sizes
from .probes import FEWEST_TARGETS, probed_step
from .solution import Inverse, Solution, Verdict, code_of, constant_like, no_low

#: A column is read about its mean if the square of that is this many times its variance. Nearer
#: ones are read as they are, so that their rounding averages out of the intercept.
FAR = 4

#: The drift in the sums of a mean, in units of rounding, which no probe of the slopes sees.
MEAN_NOISE = 128


class Attempt(NamedTuple):
    """The factored equations, in the caller's units. The next rung may reuse them."""

    sums: Scatter
    penalty: Penalty | None
    columns: Columns
    root: Array
    factor: Factor
    trusted: Array  #: whether the factor can steer corrections, and surely has full rank


def solve(
    design: Design, alpha: Array, sums: Scatter | None = None
) -> tuple[Solution, Array, Attempt]:
    """The answer, whether its `error` can be trusted, and what was made on the way."""
    attempt = factorise(design, alpha, sums)
    return answer(design, attempt), attempt.trusted, attempt


def factorise(design: Design, alpha: Array, sums: Scatter | None = None) -> Attempt:
    ops, model = backend_of(alpha), design.model
    sums = sums or scatter(design, centred=model.intercept)
    penalty, deviations = _penalty(design, alpha, sums)
    sizes, centre = _sizes(sums, penalty, model.degree)
    root = ops.cholesky(penalty.added_to(sums.gram) if penalty else sums.gram)
    factor = Factor.of(
        sizes, root, ops.inverse_operator(root), squared=True, sharp=not design.is_one_block
    )

    least = smallest(ops.xp.concat([sizes.scaled, sums.squares[..., design.columns :]], axis=-1))
    least = least if design.weights is None else ops.xp.minimum(least, sizes.weight)
    limits = (
        sqrt(smallest_normal(root)),
        trusted_contraction(root),
        model.degree * coarsest_rounding(design),
    )
    trusted = ops.pointwise(_is_trusted, least, factor.contraction, *factor.gains[1:], *limits)
    columns = Columns(centre, sizes.offset, deviations)
    return Attempt(sums, penalty, columns, root, factor, trusted)


def answer(design: Design, attempt: Attempt, *, by_target: bool = False) -> Solution:
    """The fit is `y_shift + level + lift + (terms - centre) @ coef`.

    `lift` is the last correction of `level`, and is added last so that its digits are kept.
    The verdict's `error` is that of the worst target, unless it is asked for `by_target`.
    """
    (sums, penalty, columns, root, factor, trusted), model = attempt, design.model
    ops, centre, p = backend_of(root), columns.centre, design.columns
    xp, unit, y_shift = ops.xp, epsilon(root) / 2, sums.mean.shift[..., p:]
    first, fitted = factor.solve(sums.cross)
    level = -times(columns.offset, first)
    is_short = design.is_one_block
    # Asking whether any column is far can cost more than a subtraction of zeros.
    unasked = is_short and not (ops.reads_freely and root.shape[0] > 1)
    to_subtract = centre if model.intercept and (unasked or may_hold(centre != 0)) else None
    # On sparse rows, exact products cost less than the work on `p × p` that the next rung adds.
    is_fine = not is_short and design.is_sparse and to_subtract is None
    is_fine = is_fine and not design.has_penalty_matrix

    def noise_of(norms: Norms, residual: Array) -> Array:
        noise = factor.noise(norms.read, factor.gains.read, residual)
        return rounding(root, 1, p) * noise + 2 * unit * norms.scaled if is_fine else unit * noise

    def stepped(coef: Array, level: Array) -> tuple[Array, Array, Norms, Array, Array]:
        if is_fine:
            pull, of_ones, squares = fine_products(design, factor.sizes.read, y_shift, coef, level)
        else:
            pull, of_ones, squares = plain_products(design, to_subtract, y_shift, coef, level)
        pull = pull - penalty.times(coef) if penalty else pull
        slopes, lift, energy = factor.step(pull, of_ones if model.intercept else None)
        coef = coef + slopes
        return coef, lift, factor.norms(coef), energy, squares

    def correct(params: tuple[Array, Array, Array]) -> Correction:
        level = params[1] + params[2]
        coef, lift, norms, energy, squares = stepped(params[0], level)
        noise, sensitivity = noise_of(norms, xp.sqrt(squares)), factor.sensitivity(norms, model)
        return Correction((coef, level, lift), xp.sqrt(energy), sensitivity, noise)

    if is_short:
        coef, lift, norms, energy, squares = stepped(first, level)
        error = factor.corrected_error(norms, energy, squares, model)
    else:  # a pass is dear, so it is made only if it is needed and can succeed
        norms = factor.norms(first)
        residual = xp.sqrt(floored(sums.squares[..., p:] - fitted, 0.0))
        sensitivity = factor.sensitivity(norms, model)
        error = sensitivity * factor.first_error(norms, residual, squared=True)
        floor = sensitivity * noise_of(norms, residual)
        is_dear = y_shift.shape[-1] >= FEWEST_TARGETS and not design.is_sparse
        if is_dear and may_hold(error > float64_tolerance(design)):
            step = probed_step(design, factor, penalty, Plane(to_subtract, first, level), y_shift)
            error = xp.minimum(error, step * sensitivity + floor + MEAN_NOISE * unit)
        start = Estimate.first(
            (first, level, sums.mean.offset[..., p:]), factor.sizes.y_spread, error
        )
        allowed = tolerance_at(design, factor.cond)
        start = start.if_worthwhile(trusted & (error > float64_tolerance(design)), floor, allowed)
        final = iterate(start, correct, factor.contraction, goal(design))
        (coef, level, lift), error = final.params, final.error

    if penalty and model.standardize and model.degree > 1:
        error = error + _metric_error(penalty, factor.sizes, columns.deviations)
    error = error if by_target else worst(error)
    plane = Plane(centre, coef, (y_shift + level) + lift)
    verdict = Verdict(constant_like(root, p), factor.cond, error, code_of("cholesky", root))
    inverse = Inverse(root, factor.whitener, ops.full(root.shape, 0.0, root))
    return Solution(plane, verdict, columns, inverse, no_low(plane, model.degree))


def _metric_error(penalty: Penalty, sizes: Sizes, deviations: Array) -> Array:
    """`standardize` takes its scales from products that were rounded before they were centred."""
    xp = namespace(deviations)
    shares = xp.sqrt(sizes.read / sizes.weight) / or_one(deviations)
    return xp.where(penalty.alpha > 0, epsilon(shares) * worst(shares), 0.0)


def _is_trusted(
    _: Any,
    least: Array,
    contraction: Array,
    read: Array,
    level: Array,
    tiny: float,
    slowest: float,
    rounding: float,
) -> Array:
    """Whether every direction is far above underflow, our rounding and that of the input.

    Overflow has left NaN by now, which fails every comparison.
    """
    return (least > tiny) & (contraction < slowest) & ((read + level) * rounding < 1)


def _penalty(design: Design, alpha: Array, sums: Scatter) -> tuple[Penalty | None, Array | None]:
    """The penalty if there may be one, and the terms' deviations if anything needs them."""
    model, p = design.model, design.columns
    deviations: Array = None
    if model.standardize and not model.intercept:
        sums = scatter(design, centred=True, products=False)
    if model.standardize or model.degree > 1:
        deviations = least_ranges(sums, p) / 2
    if model.standardize:
        # A column that may be a constant gets NaN, and a closer look from the next rung.
        levels = namespace(alpha).abs(sums.mean.shift[..., :p])
        doubtful = (
            deviations < max(coarsest_rounding(design), model.degree * epsilon(alpha)) * levels
        )
        metric = standard_metric(alpha, deviations.mT, levels.mT)
        metric = namespace(alpha).where(doubtful.mT, nan, metric)
        return Penalty.of(alpha, metric, form=Form.of(design.penalty)), deviations
    if model.penalised:
        return Penalty.plain(alpha, p, Form.of(design.penalty)), deviations
    return None, deviations


def _sizes(sums: Scatter, penalty: Penalty | None, degree: int) -> tuple[Sizes, Array]:
    """Those of the columns when they are read about a centre; and that centre."""
    (weight, shift, offset), p = sums.mean, sums.gram.shape[-1]
    xp, between = namespace(weight), weight * shift * shift
    raw = sums.squares + between
    squares, between, shift = sums.squares[..., :p], between[..., :p], shift[..., :p]
    far = between > FAR * squares
    centre = xp.where(far, shift, 0.0)
    scaled = squares + penalty.diagonal.mT if penalty else squares
    # Products are rounded before they are centred.
    read = xp.where(far, squares, raw[..., :p]) if degree == 1 else raw[..., :p]
    rows = xp.concat([scaled, read, between], axis=1)
    y_spread, y_size = xp.sqrt(sums.squares[..., p:]), xp.sqrt(raw[..., p:])
    return Sizes(rows, (shift - centre) + offset[..., :p], weight, y_spread, y_size), centre
