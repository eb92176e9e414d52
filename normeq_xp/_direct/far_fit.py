"""The fit of an expansion whose raw terms lack the digits, by way of the rotated ones.

A penalty and the least norm are in raw terms, and without an intercept so is the model. They cannot
move to the centre, but do not notice the rotation of `far_terms`. That is applied to a triangular
factor of the rows, so it costs one pass and `p³`, and is as accurate as QR of the centred products.
"""

from collections.abc import Callable
from typing import Any

from .._backends import Array, backend_of, map_arrays, namespace
from .._design.design import Design
from .._design.penalty import standard_metric
from .._design.plane import ENOUGH_DIGITS, Local, Parameters, left_out
from .._design.rounding import input_rounding
from .._design.scatter import Mean
from .._design.stream import DISTINCT_MEANS, Stream
from .._design.triangle import Triangle, square_factor
from .._numerics.dense import (
    anywhere,
    arbitrary_column,
    capped,
    epsilon,
    everywhere,
    floored,
    largest,
    norm,
    or_one,
    total,
    where_each,
    worst,
)
from .convergence import tolerance_at
from .doubt import DOUBTFUL_DIGITS, in_place_of, patch_uncompiled
from .factor import FEW_COLUMNS, STABLE_NOISE
from .far_terms import CentredProducts, Rotation, is_far, linear, spread_of
from .solution import Answer, Solution, Verdict

#: The elimination takes `p` steps on `p²` pairs, which is some seconds for this many terms.
MOST_TERMS = 600

#: Solves the problem of a design without rows, an alpha and a stream.
Solver = Callable[[Design, Array, Stream], Solution]


def improved(
    raw: Answer, design: Design, alpha: Array, stream: Stream | None, solve: Solver
) -> Answer:
    """`raw`, or a better answer from the rows of `design`, or from a `stream` of them.

    The derivatives stay those of `raw`, and are NaN if that is in doubt and was replaced.
    """
    ops, parameters = backend_of(alpha), raw.parameters
    if design.has_penalty_matrix or design.columns > MOST_TERMS:
        return raw
    new, verdict = ops.solve_batch(_reconsidered, raw, design, alpha, stream, solve)
    error = raw.verdict.error
    is_lost = (verdict.error < capped(error, 1.0)) & (error > epsilon(alpha) ** DOUBTFUL_DIGITS)
    return Answer(in_place_of(parameters, new, design.model.degree, is_lost), verdict)


def _reconsidered(
    raw: Answer, design: Design, alpha: Array, stream: Stream | None, solve: Solver
) -> Answer:
    eps, (_, cond, error, _) = epsilon(alpha), raw.verdict
    # With few terms a second fit is cheap.
    digits = ENOUGH_DIGITS if design.columns <= FEW_COLUMNS else DOUBTFUL_DIGITS
    doubtful = ~((error <= eps**digits) | (error <= tolerance_at(design, cond)))
    if not design.model.intercept:  # it predicts by the raw terms, which cancel
        doubtful |= eps * cond > eps**digits

    problem = raw, design, alpha, stream, solve
    # The rotation takes far longer to compile than the fit. Without it, `error` tells of the loss.
    on_host = _if_far if stream else _in_float64
    return patch_uncompiled(doubtful, raw, (_if_far, *problem), (on_host, *problem))


def _in_float64(raw: Answer, design: Design, alpha: Array, *rest: Any) -> Answer:
    """For the rows of a library that may have had only float32, in which raw powers overflow."""
    xp, given = namespace(alpha), design.model.dtype

    def cast(tree: Any, dtype: Any) -> Any:
        return map_arrays(lambda a: xp.astype(a, dtype), tree)

    raw, alpha = cast((raw, alpha), xp.float64)
    parameters, verdict = _if_far(raw, design.in_float64(), alpha, *rest)
    origin, low = parameters.local[:2]
    high = cast(origin, given)
    low = low if low is None else cast(origin - high + low, given)
    near = Local(high, low, None, None)
    return Answer(*cast((parameters.about(near, design.model.degree), verdict), given))


def _if_far(
    raw: Answer, design: Design, alpha: Array, stream: Stream | None, solve: Solver
) -> Answer:
    far = anywhere(is_far(design, *spread_of(design, stream)))
    return backend_of(alpha).patch(far, raw, _better, raw, design, alpha, stream, solve)


def _better(
    raw: Answer, design: Design, alpha: Array, stream: Stream | None, solve: Solver
) -> Answer:
    ops, eps, centred = backend_of(alpha), epsilon(alpha), CentredProducts.of(design, stream)
    xp, problem = ops.xp, (centred, design, alpha, stream, solve)
    new, norms = _rotated(*problem)
    (rank, cond, error, code), old = new.verdict, raw.verdict
    error = error + ops.patch(anywhere(centred.doubt > 0), 0 * error, _swing, new, norms, *problem)
    wins = (error < 1) & ~(old.error <= error)
    predicts = wins | (error < capped(eps * old.cond, 1.0)) & (not design.model.intercept)

    # The rotated terms cannot tell which directions are only the rounding of the input.
    rounding = input_rounding(design, alpha) if stream is None else stream.rounding
    mean, deviation = spread_of(design, stream)
    varies = deviation > eps**DISTINCT_MEANS * abs(mean)
    noise = design.model.degree * largest(
        xp.where(varies, rounding * abs(mean) / deviation + rounding, 0.0)
    )
    is_sound = (alpha > 0) | (rank == old.rank) | (noise * cond < 1)
    is_sound &= everywhere(xp.isfinite(new.parameters.local.level))

    # `cond` stays that of the raw terms, which is beyond measure if they have lost a direction.
    cond = xp.where((rank > old.rank) | xp.isnan(old.cond), floored(cond, 1 / eps), old.cond)
    parameters, verdict = where_each(
        is_sound & wins, Answer(new.parameters, Verdict(rank, cond, error, code)), raw
    )
    local = where_each(is_sound & predicts, new.parameters.local, raw.parameters.local)
    return Answer(parameters._replace(local=local), verdict)


def _swing(answer: Answer, norms: Array, centred: CentredProducts, *problem: Any) -> Array:
    """How far the answer moves with the shares that are known only to their rounding."""
    xp, (*_, size), coef = namespace(norms), centred.shares.shape, answer.parameters.coef
    signs = xp.reshape(xp.sign(arbitrary_column(size * size, norms)), (size, size))
    other, _ = _rotated(centred._replace(shares=centred.shares + signs * centred.doubt), *problem)
    return worst(norm(norms * (other.parameters.coef - coef)) / or_one(norm(norms * coef)))


def _rotated(
    centred: CentredProducts, design: Design, alpha: Array, stream: Stream | None, solve: Solver
) -> tuple[Answer, Array]:
    """With the norms by which its error is measured."""
    xp, p, eps = namespace(alpha), design.columns, epsilon(alpha)
    (weight, shift, offset), factor = centred.sums
    means = xp.concat([(shift + offset)[..., :p], xp.ones_like(weight)], axis=-1)
    root, moved = factor[..., :p], centred.moved.high
    spread, levels = norm(root @ centred.reduced().high[:, :p, :]), means @ moved
    metric = xp.ones_like(levels.mT)
    if design.model.standardize:
        metric = standard_metric(alpha, spread.mT / xp.sqrt(weight), levels.mT)
    metric = metric * centred.penalty_roots(design, alpha, metric)
    to_raw, mix, dependent = Rotation.of(centred, metric).matrices(metric)

    def with_targets(terms: Array, both: Array) -> Array:
        return xp.concat([terms, both[..., p:]], axis=-1)

    terms, zero = root @ mix[:, :p, :], xp.zeros_like(weight)
    sizes = largest(abs(terms), -2)  # for their norms, whose squares may overflow
    mean = Mean(weight, with_targets(means @ mix, shift), with_targets(0 * spread, offset))
    rotated = Stream(
        Triangle(mean, square_factor(with_targets(terms, factor))),
        zero if stream is None else stream.merges,
        0 * spread,
        2 * sizes / xp.sqrt(weight),
        None,
        stream and stream.excess,
    )
    no_rows = Design(terms[:, :0, :], factor[:, :0, p:], None, linear(design.model, alpha))
    solution = solve(no_rows, alpha, rotated)
    centre, found, level = solution.plane
    coef, near = to_raw @ found, mix @ found
    near = xp.concat([near[:, :p, :], near[:, p:, :] + level - centre @ found], axis=1)
    y_size = xp.hypot(norm(factor[..., p:]) / xp.sqrt(weight), shift[..., p:])
    unseen, off = _unseen(design, centred, dependent, found, y_size)
    near = near + unseen
    intercept = ((shift + offset)[..., p:] - levels @ coef) * float(design.model.intercept)

    if not design.model.intercept:
        spread = xp.hypot(spread, xp.sqrt(weight) * levels)
        sizes = xp.hypot(sizes, xp.sqrt(weight) * (means @ mix))
    # The error of `found` is relative to its own columns' norms. The rotation is rounded too.
    norms, least = xp.hypot(sizes, xp.sqrt(alpha)).mT, eps * xp.sqrt(weight) * y_size
    miss = solution.verdict.error * xp.maximum(norm(norms * found), least) / norms
    miss = miss + STABLE_NOISE * eps * (abs(metric * to_raw).mT @ abs(metric * coef))
    miss = abs(to_raw) @ xp.where(sizes.mT > 0, miss, 0.0)
    raw_norms = xp.hypot(spread.mT, xp.sqrt(alpha) * metric)
    on_coef = norm(raw_norms * miss) / or_one(xp.maximum(norm(raw_norms * coef), least))
    on_level = abs(levels) @ miss / or_one(abs(levels) @ abs(coef) + y_size)
    error = xp.maximum(
        solution.verdict.error, worst(xp.maximum(xp.maximum(on_coef, on_level), off))
    )

    origin, low = centred.origin.plus(design.base) if design.base else (centred.origin.high, None)
    local = Local(origin, low, near[:, :p, :], near[:, p:, :])
    verdict = solution.verdict._replace(error=error)
    return Answer(Parameters(coef, intercept, local), verdict), raw_norms


def _unseen(
    design: Design, centred: CentredProducts, mix: Array, found: Array, y_size: Array
) -> tuple[Array, Array]:
    """What dependent terms add to the polynomial about the centre, which only new rows can see.

    With it comes what its huge terms cost the predictions, as a share of y.
    """
    ops, shares, eps = backend_of(found), centred.shares, design.model.result_eps
    xp, rounding = ops.xp, eps * centred.sizes * (abs(mix) @ abs(found)) / or_one(y_size)
    is_huge = ~(rounding < eps**ENOUGH_DIGITS)
    stays = ~left_out(design, abs(xp.sign(shares)), is_huge)
    dependences = ops.eye(shares.shape[1], found) - shares
    cost = total(xp.where(stays & is_huge, rounding, 0.0))
    return dependences @ xp.where(stays, mix @ found, 0.0), cost
