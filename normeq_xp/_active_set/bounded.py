"""Least squares and ridge within bounds.

The search proposes which coefficients are at a bound, and the direct solvers fit the rest. That is
nearly always the end. But the search sees only a Gram matrix, so it is continued with direct fits
for steps, as Lawson and Hanson's method would, until their answer meets the conditions too.
"""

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
    where_each,
)
from . import face, search, tied
from .columns import UnitColumns
from .derivative import moving_metric, with_level
from .face import Face
from .normalised import Normalised
from .search import Box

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
    plane = scaling.plane(found.coef)
    plane = with_level(design, plane, _moving, (alpha, bounds), (found, scaling))
    return Answer(parameters_of(design, plane, scaling.columns), verdict)


def _moving(design: Design, inputs: tuple[Array, Box], constants: tuple[Face, Scaling]) -> Array:
    (alpha, (lower, upper)), (found, scaling), xp = inputs, constants, namespace(design.y)
    if design.has_penalty_matrix:
        scaling = scaling.penalised(scaling.penalty.alpha, moving_metric(design, scaling))

    def of_target(target: tuple[Array, Array, Face]) -> Array:
        y, alpha, (coef, free) = target
        held = Face(xp.where(coef == lower, lower, xp.where(free, coef, upper)), free)
        return face.fit(design._replace(y=y), alpha, scaling, held)[0]

    return as_columns(map_columns(of_target, (design.y, alpha, found)))


def _solve_all(design: Design, alpha: Array, bounds: Box) -> tuple[Face, Verdict, Scaling]:
    problem, scaling = Normalised.of(design, bounds)

    def of_target(target: tuple[Array, ...]) -> tuple[Face, Verdict]:
        alpha, y, correlations, y_scale, least = target
        one = problem._replace(correlations=correlations, y_scale=y_scale)
        return _Target(design._replace(y=y), alpha, bounds, one, scaling, least).solve()

    per_norm = problem.y_scale / scaling.units.y / scaling.weight**0.5
    least = epsilon(alpha) * scaling.y_size * per_norm
    targets = alpha, design.y, problem.correlations, problem.y_scale, least
    found, verdicts = map_columns(of_target, targets)
    return map_arrays(as_columns, found), verdicts.worst_of_stack(), scaling


class _Target:
    """The fit of one target, in the caller's units and in those of the search."""

    def __init__(
        self,
        design: Design,
        alpha: Array,
        bounds: Box,
        problem: Normalised,
        scaling: Scaling,
        least: Array,
    ) -> None:
        """As in `error`, no answer counts as smaller than `least`, the target's rounding."""
        per_weight = alpha * scaling.units.row / scaling.weight * scaling.units.row
        if design.has_penalty_matrix:
            problem, per_weight = _with_matrix(problem, per_weight), 0 * alpha
        self.design, self.alpha, self.bounds, self.least = design, alpha, bounds, least
        self.problem, self.scaling, self.varies = problem, scaling, problem.x_scale > 0
        self.lasso = problem.lasso(per_weight, l1_ratio=float(not design.model.penalised))
        self.to_search = namespace(alpha).where(self.varies, problem.y_scale / problem.x_scale, 0.0)

    def solve(self) -> tuple[Face, Verdict]:
        ops, most = backend_of(self.alpha), STEPS_PER_COLUMN * (self.design.columns + 1)
        xp, zero = ops.xp, ops.xp.zeros_like(self.alpha)
        proposed = search.solve(self.lasso, None, most).coef
        coef = self.problem.restored(proposed[:, None, ...])[:, 0, ...]
        free = ~self.bounds.holds(coef) | self.wanting(coef, zero)[1]

        verdict = Verdict(zero, zero, zero, zero)
        first = _Progress(Face(coef, free), xp.zeros_like(free), verdict, zero == 0, zero)
        last = ops.loop(lambda now: now.unfinished & (now.steps < most), self.advance, first)
        valid = (self.problem.y_scale >= 0) & everywhere(xp.isfinite(last.face.coef))
        rank, cond, error, factorisation = last.verdict
        error = xp.where(last.unfinished, inf, error)
        coef, cond, error = (xp.where(valid, a, nan) for a in (last.face.coef, cond, error))
        verdict = Verdict(xp.where(valid, rank, 0.0), cond, error, factorisation)
        return Face(coef, last.face.free), verdict

    def advance(self, now: _Progress) -> _Progress:
        """Move toward the direct fit. Hold what meets a bound on the way, or release what pulls."""
        (coef, free), bounds = now.face, self.bounds
        xp, eps = namespace(coef), epsilon(coef)
        goal, verdict = face.fit(self.design, self.alpha, self.scaling, now.face)
        if self.design.has_penalty_matrix:
            goal, verdict = tied.corrected(self.design, self.alpha, Face(goal, free), verdict)
        sizes = self.to_search * xp.sqrt(1 + self.lasso.ridge)
        scale = xp.maximum(norm(goal * sizes), self.least)
        doubt = capped(verdict.error + eps, WIDEST_SNAP * eps) * scale
        for bound in bounds:
            goal = xp.where((xp.abs(goal - bound) * sizes <= doubt) & self.varies, bound, goal)
        nearest, is_outside = bounds.nearest(goal), (goal < bounds.lower) | (goal > bounds.upper)
        shares = xp.where(is_outside, (nearest - coef) / (goal - coef), inf)
        share = smallest(shares)
        arrived = share == inf
        stops = xp.where(arrived, bounds.holds(goal), shares == share)
        moved = xp.where(arrived | stops, nearest, bounds.nearest(coef + share * (goal - coef)))

        is_new = norm((moved - coef) * sizes) > 2 * doubt
        tried = (now.tried & ~is_new) | (free & stops & arrived)
        free = free & ~stops
        surely, perhaps = (a & ~free & ~tried for a in self.wanting(moved, verdict.error))
        # Only if it is released alone does a direct fit tell which way a coefficient pulls.
        perhaps &= xp.cumulative_sum(xp.astype(perhaps, coef.dtype), axis=1) == 1
        released = arrived & xp.where(anywhere(surely), surely, perhaps)
        after = _Progress(
            Face(moved, free | released),
            tried | (released & ~surely),
            verdict._replace(rank=xp.minimum(verdict.rank, count(free, coef))),
            ~arrived | anywhere(released),
            now.steps + 1,
        )
        return where_each(now.unfinished, after, now)

    def wanting(self, coef: Array, error: Array) -> tuple[Array, Array]:
        """Which coefficients at a bound surely pull away from it, and which might."""
        xp, design, (lower, upper) = namespace(coef), self.design, self.bounds
        gradient, noise = search.gradient_at(self.lasso, coef * self.to_search)
        of_input = coarsest_rounding(design) * self.scaling.size / or_one(self.scaling.spread)
        noise = noise * (1 + (error + xp.where(self.scaling.varies, of_input, 0.0)) / epsilon(coef))
        inward = xp.where(coef == lower, gradient, -gradient)
        surely, perhaps = ((lower < upper) & (inward > least) for least in (noise, -noise))
        # Once a wide fit has no residual, every pull is rounding, and no release gains anything.
        return surely, surely if design.is_wide else perhaps & self.varies


def _with_matrix(problem: Normalised, alpha: Array) -> Normalised:
    """With the penalty as rows of the design, whose columns then get the norm 1 again."""
    ops, varies = backend_of(alpha), problem.x_scale > 0
    xp, held = ops.xp, problem.metric * ops.xp.sqrt(alpha * diagonal(problem.factors))
    # A constant column is all penalty, and pulls on the others through that.
    x_scale = xp.where(varies, problem.x_scale, xp.sign(held) / or_one(held))
    unit = x_scale * problem.metric
    penalty = alpha * unit * problem.factors * unit.mT
    shrunk = 1 / xp.sqrt(xp.where(varies, 1 + diagonal(penalty), 1.0))
    if (gram := problem.columns.gram) is None:
        identity = xp.broadcast_to(ops.eye(unit.shape[1], unit), penalty.shape)
        gram = problem.columns.times(identity)
    return problem._replace(
        columns=UnitColumns((gram + penalty) * shrunk * shrunk.mT, None),
        correlations=problem.correlations * shrunk,
        x_scale=x_scale * shrunk,
        factors=None,
    )
