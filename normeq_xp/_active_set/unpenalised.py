"""Columns that the lasso leaves free, where the search's Gram matrix cannot judge their rank.

It would fit the rounding of a narrow type, and take nearly dependent columns for dependent ones.
At alpha 0 the direct solvers take over, which know better. Otherwise `precise` does.
"""

from math import inf

from .._backends import Array, backend_of, namespace
from .._design.design import Design
from .._design.raw_powers import is_buried
from .._design.residual import plain_products
from .._design.rounding import allowance, coarsest_rounding, input_rounding
from .._design.scaling import Scaling
from .._design.sparse import is_too_large
from .._direct import per_target
from .._direct.convergence import SLOWEST_CONTRACTION
from .._direct.solution import Answer
from .._numerics.dense import (
    anywhere,
    arbitrary_column,
    as_columns,
    count,
    epsilon,
    largest,
    map_columns,
    norm,
    or_one,
    total,
    where_each,
)
from . import bounded
from .columns import DAMPING, UnitColumns, put, take
from .normalised import Normalised
from .search import Box, Outcome

#: If no row of a Gram matrix sums to more in size, Gershgorin's discs keep it far from singular.
SAFE_OVERLAP = 1.99


def blind_spots(
    design: Design,
    alpha: Array,
    l1_ratio: float,
    problem: Normalised,
    scaling: Scaling,
    coef: Array,
) -> Array | None:
    """Which targets' searches missed a direction. None if the penalty holds every column."""
    ops, xp = backend_of(alpha), namespace(alpha)
    to_threshold, to_ridge = problem.penalty_units()
    hold = (alpha * l1_ratio * problem.y_scale) * to_threshold
    if l1_ratio < 1:
        hold = hold + xp.sqrt(alpha * (1 - l1_ratio) * to_ridge)
    is_weak = hold < _least_seen(alpha)
    if ops.reads_freely and not xp.any(is_weak):
        return None
    free = is_weak & (problem.x_scale > 0)
    free &= (coef != 0) | (hold == 0) if isinstance(problem.columns, UnitColumns) else coef != 0
    if problem.bounds is not None:
        free &= ~problem.bounds.holds(coef)
    marks, gram = xp.astype(free, coef.dtype), problem.columns.gram
    overlap = total(marks) if gram is None else largest(marks * (xp.abs(gram) @ marks), -2)
    unsure, arguments = overlap > SAFE_OVERLAP, (design, problem, scaling, free)
    return ops.patch(anywhere(unsure), xp.zeros_like(unsure), _nearly_dependent, *arguments)


def corrected(
    design: Design, alpha: Array, bounds: Box | None, is_blind: Array | None, outcome: Outcome
) -> Outcome:
    if is_blind is None:
        return outcome
    ops, rounding = backend_of(alpha), design.model.rounding
    outcome = outcome._replace(finished=outcome.finished & ~is_blind)
    # A compiler would add the whole ladder to every lasso, so it does this only for mixed types.
    is_mixed = isinstance(rounding, tuple)
    if (ops.compiles and not is_mixed) or design.model.degree > 1 or is_too_large(design):
        return outcome
    is_narrow = isinstance(rounding, tuple) or rounding > allowance(epsilon(alpha))
    wanted = (alpha == 0) & (is_blind | is_narrow)
    return ops.patch(anywhere(wanted), outcome, _directly, design, wanted, bounds, outcome)


def _least_seen(like: Array) -> float:
    """The singular value under which the damping of a step hides a direction."""
    return float((DAMPING * epsilon(like)) ** 0.5)


def _nearly_dependent(design: Design, problem: Normalised, scaling: Scaling, free: Array) -> Array:
    """For each target, whether its `free` columns have a direction that only the rows can see.

    Damped steps take from an arbitrary vector all that the Gram matrix sees. The columns times
    what is left are only rounding, if they are exactly dependent.
    """
    ops, scale, (centre, low) = backend_of(free), problem.x_scale, scaling.column_means
    xp, p = ops.xp, design.columns
    design = design._replace(y=namespace(design.y).zeros_like(design.y[..., :1]))
    weight = scaling.given_weight
    is_plain = design.model.degree == 1
    rounding = input_rounding(design, scale) if is_plain else coarsest_rounding(design)
    distance = scaling.size / or_one(scaling.spread)
    noise = ((rounding + p**0.5 * epsilon(scale)) * distance.mT).mT
    if not is_plain:  # what passes for a dependence may be all that tells two raw powers apart
        mean, _, deviation = (a[..., : design.X.shape[-1]] for a in scaling.columns)
        noise = xp.where(is_buried(mean, deviation, design.model.degree), 0.0, noise)

    def of_target(target: tuple[Array]) -> Array:
        (free,) = target
        marks, zero = xp.astype(free, scale.dtype), xp.zeros_like(weight)
        n = max(ops.known_maximum(xp.astype(count(free, scale), xp.int32), p), 1)
        chosen = xp.argsort(-marks, axis=1)[:, :n, :]
        columns, active = problem.columns.only(chosen), take(marks, chosen)

        def shrink(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            v, last, wanted = state
            pull, _, squares = plain_products(design, centre, zero, v * scale, -low @ (v * scale))
            step = columns.solve(active, 0 * active, active * take(pull * scale / weight, chosen))
            size = xp.sqrt(squares / weight)
            again = (size < SLOWEST_CONTRACTION * last) & (size > norm(noise * v))
            again &= norm(v) > _least_seen(v)
            after = xp.where(again, v + put(0 * v, chosen, step), v), size, again
            return where_each(wanted, after, state)

        v = active * arbitrary_column(n, scale)
        v = put(0 * marks, chosen, v - columns.solve(active, 0 * v, active * columns.times(v)))
        start = v, zero + inf, norm(v) > _least_seen(v)
        v, size, _ = ops.loop(lambda state: state[2], shrink, start)
        return (size >= norm(noise * v)) & (size < _least_seen(v) * norm(v))

    return as_columns(map_columns(of_target, (free,)))


def least_squares(design: Design, bounds: Box | None, zero: Array) -> Answer:
    """The lasso at alpha 0, by the direct solvers."""
    design = design._replace(penalty=None)
    return bounded.solve(design, zero, bounds) if bounds else per_target.solve(design, zero, "auto")


def _directly(design: Design, wanted: Array, bounds: Box | None, outcome: Outcome) -> Outcome:
    zero = namespace(wanted).zeros_like(outcome.optimality[..., :1])
    parameters, verdict = least_squares(design, bounds, zero)
    direct = Outcome(parameters.coef, zero + 1, verdict.error, verdict.error < 1)
    return where_each(wanted, direct, outcome)
