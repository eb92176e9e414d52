"""Least squares and ridge within bounds.

The search proposes which coefficients are at a bound, and the direct solvers fit the rest. That is
nearly always the end. But the search sees only a Gram matrix, so it is continued with direct fits
for steps, as Lawson and Hanson's method would, until their answer meets the conditions too.
"""

from functools import partial
from math import inf, nan
from typing import NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._design.design import Design
from .._design.plane import parameters_of
from .._design.rounding import coarsest_rounding
from .._design.scaling import Scaling
from .._direct.solution import Answer, Verdict
from .._numerics.dense import (
    anywhere,
    as_columns,
    capped,
    count,
    diagonal,
    epsilon,
    everywhere,
    map_columns,
    norm,
    or_one,
    smallest,
)
from . import face, search
from .columns import Columns
from .derivative import with_level
from .face import Face
from .normalised import Normalised
from .search import Box, Lasso

#: The search gets this many steps for each column, and the direct fits as many again.
STEPS_PER_COLUMN = 10

#: A coefficient is at a bound if it is within its own error of it, up to this many eps.
WIDEST_SNAP = 1024


class _Progress(NamedTuple):
    face: Face
    tried: Array  #: held coefficients that are known to gain nothing by a release from here
    verdict: Verdict
    unfinished: Array
    steps: Array


def solve(design: Design, alpha: Array, bounds: Box) -> Answer:
    """Differentiable, with the same coefficients at their bounds. `alpha` may be per target."""
    ops = backend_of(alpha)
    alpha = ops.xp.broadcast_to(alpha, (*alpha.shape[:2], design.y.shape[-1]))
    found, verdict, scaling = ops.solve_batch(_solve_all, design, alpha, bounds)
    plane = with_level(
        design, scaling.plane(found.coef), _moving, (alpha, bounds), (found, scaling)
    )
    return Answer(parameters_of(design, plane, scaling.columns), verdict)


def _moving(design: Design, inputs: tuple[Array, Box], constants: tuple[Face, Scaling]) -> Array:
    (alpha, bounds), (found, scaling), xp = inputs, constants, namespace(design.y)

    def of_target(target: tuple[Array, Array, Face, tuple]) -> Array:
        y, alpha, (coef, free), of_y = target
        coef = xp.where(coef == bounds.lower, bounds.lower, xp.where(free, coef, bounds.upper))
        return face.fit(design._replace(y=y), alpha, _for_target(scaling, of_y), Face(coef, free))[
            0
        ]

    return as_columns(map_columns(of_target, (design.y, alpha, found, _of_targets(scaling))))


def _of_targets(scaling: Scaling) -> tuple:
    return scaling.y_mean, scaling.units.y


def _for_target(scaling: Scaling, of_y: tuple) -> Scaling:
    return scaling._replace(y_mean=of_y[0], units=scaling.units._replace(y=of_y[1]))


def _solve_all(design: Design, alpha: Array, bounds: Box) -> tuple[Face, Verdict, Scaling]:
    xp = namespace(alpha)
    problem, scaling = Normalised.of(design, bounds)

    def of_target(target: tuple[Array, Array, Array, Array, tuple]) -> tuple[Face, Verdict]:
        alpha, y, correlations, y_scale, of_y = target
        one = problem._replace(correlations=correlations, y_scale=y_scale)
        return _solve_one(design._replace(y=y), alpha, one, _for_target(scaling, of_y))

    targets = alpha, design.y, problem.correlations, problem.y_scale, _of_targets(scaling)
    found, (rank, *others) = map_columns(of_target, targets)
    verdict = Verdict(xp.min(rank, axis=0), *(xp.max(a, axis=0) for a in others))
    return map_arrays(as_columns, found), verdict, scaling


def _solve_one(
    design: Design, alpha: Array, problem: Normalised, scaling: Scaling
) -> tuple[Face, Verdict]:
    ops, bounds, most = backend_of(alpha), problem.bounds, STEPS_PER_COLUMN * (design.columns + 1)
    xp, zero = ops.xp, ops.xp.zeros_like(alpha)
    per_weight = alpha * scaling.units.row / scaling.weight * scaling.units.row
    if design.has_penalty_matrix:
        problem, per_weight = _with_matrix(problem, per_weight), zero
    lasso = problem.lasso(per_weight, l1_ratio=float(not design.model.penalised))
    v = search.solve(lasso, None, most).coef
    coef = problem.restored(v[:, None, ...])[:, 0, ...]
    at_bound = (coef == bounds.lower) | (coef == bounds.upper)
    free = ~at_bound | _wanting(design, scaling, problem, lasso, coef, zero)[1]

    advance = partial(_advance, design, alpha, scaling, problem, lasso)
    verdict = Verdict(zero, zero, zero, zero)
    first = _Progress(Face(coef, free), xp.zeros_like(free), verdict, zero == 0, zero)
    last = ops.loop(lambda now: now.unfinished & (now.steps < most), advance, first)
    valid = (problem.y_scale >= 0) & everywhere(xp.isfinite(last.face.coef))
    rank, cond, error, factorisation = last.verdict
    error = xp.where(last.unfinished, inf, error)
    coef, cond, error = (xp.where(valid, a, nan) for a in (last.face.coef, cond, error))
    verdict = Verdict(xp.where(valid, rank, 0.0), cond, error, factorisation)
    return Face(coef, last.face.free), verdict


def _with_matrix(problem: Normalised, alpha: Array) -> Normalised:
    """With the penalty as rows of the design, whose columns then get the norm 1 again."""
    ops, unit = backend_of(alpha), problem.x_scale * problem.metric
    penalty = alpha * unit * problem.factors * unit.mT
    shrunk = 1 / ops.xp.sqrt(1 + diagonal(penalty))
    if (gram := problem.columns.gram) is None:
        identity = ops.xp.broadcast_to(ops.eye(unit.shape[1], unit), penalty.shape)
        gram = problem.columns.times(identity)
    return problem._replace(
        columns=Columns((gram + penalty) * shrunk * shrunk.mT, None),
        correlations=problem.correlations * shrunk,
        x_scale=problem.x_scale * shrunk,
        factors=None,
    )


def _advance(
    design: Design,
    alpha: Array,
    scaling: Scaling,
    problem: Normalised,
    lasso: Lasso,
    now: _Progress,
) -> _Progress:
    """Move toward the direct fit. Hold what meets a bound on the way, or release what pulls."""
    xp, (coef, free), (lower, upper) = namespace(alpha), now.face, problem.bounds
    goal, verdict = face.fit(design, alpha, scaling, now.face)
    sizes = xp.where(problem.x_scale > 0, xp.sqrt(1 + lasso.ridge) / problem.x_scale, 0.0)
    sizes = sizes * problem.y_scale
    doubt = capped(verdict.error + epsilon(goal), WIDEST_SNAP * epsilon(goal)) * norm(goal * sizes)
    for bound in lower, upper:
        goal = xp.where((xp.abs(goal - bound) * sizes <= doubt) & (sizes > 0), bound, goal)
    nearest = problem.bounds.nearest(goal)
    shares = xp.where((goal < lower) | (goal > upper), (nearest - coef) / (goal - coef), inf)
    share = smallest(shares)
    arrived = share == inf
    stops = xp.where(arrived, (goal == lower) | (goal == upper), shares == share)
    moved = problem.bounds.nearest(coef + share * (goal - coef))
    moved = xp.where(arrived | stops, nearest, moved)

    is_new = norm((moved - coef) * sizes) > 2 * doubt
    tried = (now.tried & ~is_new) | (free & stops & arrived)
    free = free & ~stops
    wanting = _wanting(design, scaling, problem, lasso, moved, verdict.error)
    surely, perhaps = (a & ~free for a in wanting)
    # Only if it is released alone does a direct fit tell which way a coefficient pulls.
    perhaps = perhaps & ~tried
    perhaps &= xp.cumulative_sum(xp.astype(perhaps, alpha.dtype), axis=1) == 1
    released = arrived & xp.where(anywhere(surely), surely, perhaps)
    verdict = verdict._replace(rank=xp.minimum(verdict.rank, count(free, alpha)))
    after = _Progress(
        Face(moved, free | released),
        tried | (released & ~surely),
        verdict,
        ~arrived | anywhere(released),
        now.steps + 1,
    )
    return map_arrays(lambda new, old: xp.where(now.unfinished, new, old), after, now)


def _wanting(
    design: Design, scaling: Scaling, problem: Normalised, lasso: Lasso, coef: Array, error: Array
) -> tuple[Array, Array]:
    """Which coefficients at a bound surely pull away from it, and which might, for all one sees."""
    xp, (lower, upper) = namespace(coef), problem.bounds
    v = xp.where(problem.x_scale > 0, coef * (problem.y_scale / or_one(problem.x_scale)), 0.0)
    gradient, noise = search.gradient_at(lasso, v)
    of_input = coarsest_rounding(design) * scaling.size / or_one(scaling.spread)
    noise = noise * (1 + (error + xp.where(problem.x_scale > 0, of_input, 0.0)) / epsilon(error))
    inward = xp.where(coef == lower, gradient, -gradient)
    surely, perhaps = ((lower < upper) & (inward > least) for least in (noise, -noise))
    if design.has_penalty_matrix:
        return surely, perhaps
    # Once a wide fit has no residual, every pull is rounding, and no release can gain anything.
    return surely, surely if design.is_wide else perhaps & (problem.x_scale > 0)
