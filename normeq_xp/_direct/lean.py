"""The first rung: the normal equations, one correction, and a certificate.

It assumes that the problem is easy, and the certificate says whether it was. Overflow, NaN, a
constant column and any doubt about rank or digits simply fail it. Costs `m p² + p³`.
"""

from math import nan, sqrt
from typing import Any, NamedTuple

from .._backends import Array, backend_of, namespace
from .._design.design import Design, Model
from .._design.form import Form
from .._design.penalty import Penalty, standard_metric
from .._design.plane import Locations, Plane
from .._design.residual import plain_products
from .._design.rounding import least_spread
from .._design.scaling import least_ranges
from .._design.scatter import Scatter, scatter
from .._numerics.dense import epsilon, may_hold, or_one, smallest, smallest_normal, worst
from .convergence import trusted_contraction
from .corrections import corrected_if_needed
from .factor import Factor, Sizes
from .solution import Inverse, Solution, Verdict, code_of, constant_like, no_low

#: A column is read about its mean if the square of that is this many times its variance. Nearer
#: ones are read as they are, so that their rounding averages out of the intercept.
FAR = 4


class Attempt(NamedTuple):
    """The factored equations, in the caller's units. The next rung may reuse them."""

    sums: Scatter
    penalty: Penalty | None
    columns: Locations
    root: Array
    factor: Factor
    trusted: Array  #: whether the factor can steer corrections, and surely has full rank


def solve(
    design: Design, alpha: Array, sums: Scatter | None = None
) -> tuple[Solution, Array, Attempt]:
    """The answer, whether its `error` can be trusted, and what was made on the way."""
    attempt = factorise(design, alpha, sums)
    return answer(design, attempt), attempt.trusted, attempt


def gains_from_fine_rung(design: Design, alpha: Array) -> bool:
    """It spares a small table the calls of the last rung, but would be more to compile."""
    is_plain = design.model.degree == 1 and not (design.is_sparse or design.has_penalty_matrix)
    return is_plain and backend_of(alpha).reads_freely and design.is_one_block


def solve_finely(design: Design, _: Array, attempt: Attempt) -> tuple[Solution, Array, Attempt]:
    """The next rung, for a factor that is trusted but whose plain products were too rough."""
    return answer(design, attempt, is_fine=True), attempt.trusted, attempt


def factorise(design: Design, alpha: Array, sums: Scatter | None = None) -> Attempt:
    ops, model, p = backend_of(alpha), design.model, design.columns
    sums = sums or scatter(design, centred=model.intercept)
    penalty, deviations = _penalty(design, alpha, sums)
    sizes, centre = _sizes(sums, penalty, model)
    root = ops.cholesky(penalty.added_to(sums.gram) if penalty else sums.gram)
    factor = Factor.of(
        sizes, root, ops.inverse_operator(root), squared=True, sharp=not design.is_one_block
    )

    squares = [sizes.scaled, sums.squares[..., p:]] if penalty else [sums.squares]
    squares += [] if design.weights is None else [sizes.weight]
    least = smallest(ops.xp.concat(squares, axis=-1) if len(squares) > 1 else squares[0])
    limits = (
        sqrt(smallest_normal(root)),
        trusted_contraction(root),
        model.degree * least_spread(design, root),
    )
    trusted = ops.pointwise(_is_trusted, least, factor.contraction, *factor.gains[1:], *limits)
    columns = Locations(centre, sizes.offset, deviations)
    return Attempt(sums, penalty, columns, root, factor, trusted)


def answer(
    design: Design, attempt: Attempt, *, by_target: bool = False, is_fine: bool = False
) -> Solution:
    """The verdict's `error` is that of the worst target, unless it is asked for `by_target`."""
    (sums, penalty, columns, root, factor, trusted), model = attempt, design.model
    factored = design, sums, penalty, columns.centre, factor
    if design.is_one_block and not is_fine:
        plane, error = _corrected_once(*factored)
    else:
        plane, error = corrected_if_needed(*factored, trusted, is_fine=is_fine)
    if penalty and model.standardize and model.degree > 1:
        error = error + _metric_error(penalty, factor.sizes, columns.deviations)
    error = error if by_target else worst(error)
    rank, route = constant_like(root, root.shape[-1]), code_of("cholesky", root)
    inverse = Inverse(root, factor.whitener, backend_of(root).full(root.shape, 0.0, root))
    verdict = Verdict(rank, factor.cond, error, route)
    return Solution(plane, verdict, columns, inverse, no_low(plane, model.degree))


def _corrected_once(
    design: Design, sums: Scatter, penalty: Penalty | None, centre: Array, factor: Factor
) -> tuple[Plane, Array]:
    """The fit `level + (terms - centre) @ coef`, and its error."""
    ops, intercept = backend_of(centre), design.model.intercept
    first, level = factor.times(sums.cross), sums.mean.shift[..., centre.shape[-1] :]
    if intercept:
        level = level - ops.times(factor.sizes.offset, first)
    # For one problem, asking whether any column is far costs more than a subtraction of zeros.
    is_far = intercept and (centre.shape[0] == 1 or not ops.reads_freely or may_hold(centre != 0))
    pull, of_ones, squares = plain_products(design, centre if is_far else None, level, first)
    pull = pull - penalty.times(first) if penalty else pull
    slopes, lift, energy = factor.step(pull, of_ones if intercept else None)
    coef = first + slopes
    error = factor.corrected_error(factor.norms(coef), energy, squares, design.model)
    return Plane(centre, coef, level + lift), error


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
        doubtful = deviations < least_spread(design, alpha) * levels
        metric = standard_metric(alpha, deviations.mT, levels.mT)
        metric = namespace(alpha).where(doubtful.mT, nan, metric)
        return Penalty.of(alpha, metric, form=Form.of(design.penalty)), deviations
    if model.penalised:
        return Penalty.plain(alpha, p, Form.of(design.penalty)), deviations
    return None, deviations


def _sizes(sums: Scatter, penalty: Penalty | None, model: Model) -> tuple[Sizes, Array]:
    """Those of the columns when they are read about a centre; and that centre."""
    (weight, shift, offset), squares, p = sums.mean, sums.squares, sums.gram.shape[-1]
    ops, raw, read, between, centre = backend_of(weight), squares, squares, shift, shift
    if model.intercept:  # or else the mean is 0
        raw, read, between, centre, offset = ops.pointwise(_about_centre, squares, *sums.mean)
    scaled = squares[..., :p] + penalty.diagonal.mT if penalty else squares[..., :p]
    read = read if model.degree == 1 else raw  # products are rounded before they are centred
    rows = ops.xp.concat([scaled, read[..., :p], between[..., :p]], axis=1)
    y_spread, y_size = ops.xp.sqrt(squares[..., p:]), ops.xp.sqrt(raw[..., p:])
    return Sizes(rows, offset[..., :p], weight, y_spread, y_size), centre[..., :p]


def _about_centre(
    xp: Any, squares: Array, weight: Array, shift: Array, offset: Array
) -> tuple[Array, ...]:
    between = weight * shift * shift
    raw, far = squares + between, between > FAR * squares
    centre = xp.where(far, shift, 0.0)
    return raw, xp.where(far, squares, raw), between, centre, (shift - centre) + offset
