"""Least squares and ridge by iteration, on one centred copy of the design and no Gram matrix.

Columns are scaled to unit norm, so that their units do not slow the descent. That alone would pick
the answer of least *scaled* norm where there are several. So the columns that depend on others
share one scale, which keeps the steps in the row space and ends at the least norm in the caller's
units. Descent is slow if those columns differ much in size. `descent` gives the cost of a step.

The error is at most the gradient over the smallest eigenvalue. Without a `tol`, that bound decides
when to stop and whether to trust the answer; it certifies nothing past `cond` 1e4 or so in float64.
"""

from functools import partial
from typing import NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._numerics.dense import (
    anywhere,
    at_least,
    epsilon,
    everywhere,
    largest,
    nonzero,
    norm,
    smallest,
)
from .._rows.scatter import scatter
from .._rows.table import Table
from . import per_target
from .descent import Point, Quadratic, dot
from .frame import Frame, survey
from .probe import Findings, probe
from .rank import negligible

#: Without a `tol`, the relative error to aim for, by the bits of the result's type.
AIMED_ERROR = {32: 1e-5, 64: 1e-10}

#: The updated residual drifts from the true one, so the iteration aims this far inside `tol`.
INSIDE_TOL = 0.5

#: A target that the columns explain less than this is measured as if they explained this much.
WEAKEST_SIGNAL = 1e-3

#: Once the penalty is this share of the flattest curvature, a probe has little more to tell.
PENALTY_SUFFICES = 0.1


class Settings(NamedTuple):
    """The numbers are arrays, so that a compiled program serves all their values."""

    conjugate: bool
    max_iter: Array
    tol: Array | None
    learning_rate: Array | None  #: (batch, 1, 1)


class Outcome(NamedTuple):
    """In the caller's units. Diagnostics are `(batch, 1, 1)`, and those of the worst target."""

    coef: Array
    intercept: Array
    n_iter: Array
    optimality: Array
    error: Array  #: a bound, relative; infinite if nothing is known of the conditioning
    valid: Array  #: false for bad input
    diverged: Array


def solve(table: Table, alpha: Array, settings: Settings) -> Outcome:
    """`alpha` is `(batch, 1, 1 or k)`. Derivatives are those of the exact answer."""
    ops = backend_of(alpha)
    outcome = _iterate(*map_arrays(ops.stop_gradient, (table, alpha, settings)))
    coef, intercept = ops.with_derivatives(outcome[:2], _solve_directly, (table, alpha), None)
    return outcome._replace(coef=coef, intercept=intercept)


def _solve_directly(inputs: tuple[Table, Array], _: None) -> tuple[Array, Array]:
    return per_target.solve(*inputs, "auto")[:2]


def _iterate(table: Table, alpha: Array, settings: Settings) -> Outcome:
    ops = backend_of(alpha)
    run = Run(table, alpha, settings)
    xp, frame, valid = ops.xp, run.frame, run.valid
    last = ops.loop(lambda state: state.running, run.step, run.start())

    coef, offset = last.point.coef, last.offset
    gradient = xp.sqrt(run.misfit(run.problem.at(coef), offset))
    bound = xp.maximum(gradient, run.floor) / at_least(run.flattest, epsilon(coef) ** 2)
    stray = xp.where(run.is_deficient, xp.sqrt(last.stray), 0.0)
    size = nonzero(xp.maximum(norm(frame.norms * coef), run.weakest))
    diverged = valid & ~everywhere(last.misfit <= run.ceiling)
    answered = valid & (run.exhaustive | ~diverged)
    intercept = (frame.y_mean.high - offset) + (frame.y_mean.low - frame.mean.mT @ coef)
    return Outcome(
        coef=xp.where(answered, coef * frame.units.x / frame.units.y, xp.nan),
        intercept=xp.where(answered, intercept / frame.units.y, xp.nan),
        n_iter=last.steps,
        optimality=xp.where(valid, largest(gradient / run.reference), xp.nan),
        error=largest((bound + stray) / size),
        valid=valid,
        diverged=diverged,
    )


class _State(NamedTuple):
    point: Point
    offset: Array  #: the mean residual, which only the textbook step leaves unfitted
    steps: Array
    stray: Array  #: the square of the farthest that rounding can have moved a step
    misfit: Array
    noise: Array  #: how much of `point.power` can be rounding
    moving: Array  #: for each target
    running: Array  #: for each problem


class Run:
    """What stays fixed during the iteration. Gradients are measured with columns at unit norm."""

    def __init__(self, table: Table, alpha: Array, settings: Settings) -> None:
        xp, model, tol, frame = namespace(alpha), table.model, settings.tol, _frame(table, alpha)
        self.valid = frame.is_valid & everywhere(alpha >= 0)
        settings = settings._replace(max_iter=xp.where(self.valid, settings.max_iter, 0))
        self.frame, self.settings, self.has_intercept = frame, settings, model.intercept
        design, y = _centred(table, frame)
        live = frame.norms > negligible(frame.raw_norms, model.design_eps)
        self.unit = unit = xp.where(live, 1 / nonzero(frame.norms), 0.0)

        # No eigenvalue lies below the least share that the penalty has of a column.
        held = smallest(xp.where(live, frame.penalty * unit * unit, 1.0), -2)
        wide = table.freedom(frame.weight) < table.columns  # absent rows can make it so
        flattest, dependent = _examine(design, frame, table, settings, held, wide)
        self.is_deficient = anywhere(dependent) | wide
        scale = _shared_scale(frame, unit, live & (dependent | wide))
        self.problem = Quadratic(design, y, frame.penalty, scale * scale)
        # The choice of least norm magnifies an error by as much as the sharing columns differ.
        self.flattest = xp.maximum(flattest / nonzero(largest(unit / nonzero(scale), -2)), held)

        self.offset = frame.y_mean.high * float(settings.learning_rate is not None)
        self.origin = self.problem.at(xp.zeros_like(frame.mean * self.offset), y)
        y_norm = xp.sqrt(dot(y, y) + frame.weight * self.offset * self.offset)
        self.weakest = WEAKEST_SIGNAL * norm(unit * frame.spread) * y_norm
        first = xp.sqrt(self.misfit(self.origin, self.offset))
        self.reference = nonzero(xp.maximum(first, self.weakest))

        # To follow a gradient that is only rounding is to stray along the dependent columns.
        rounding = xp.where(dependent, model.design_eps * frame.size, epsilon(y) * frame.spread)
        self.floor = epsilon(y) * norm(unit * frame.spread) * y_norm
        self.noise_per_residual = norm(scale * rounding) ** 2
        aimed_error = AIMED_ERROR[32 if model.result_eps > AIMED_ERROR[64] else 64]
        aim = aimed_error * self.flattest if tol is None else INSIDE_TOL * tol
        self.goal = xp.maximum(aim * self.reference, self.floor) ** 2
        # Steps that lower the objective keep the gradient under half of this.
        self.ceiling = 4 * (table.columns + 1) * y_norm * y_norm
        self.exhaustive = xp.zeros_like(wide) if tol is None else tol == 0

    def misfit(self, point: Point, offset: Array) -> Array:
        """The squared norm of the gradient."""
        scaled = self.unit * point.gradient
        if self.settings.learning_rate is None:
            return dot(scaled, scaled)
        return dot(scaled, scaled) + self.frame.weight * offset * offset

    def start(self) -> _State:
        steps, stray = map(namespace(self.unit).zeros_like, (self.settings.max_iter, self.offset))
        return self._state(self.origin, self.offset, steps, stray)

    def step(self, state: _State) -> _State:
        xp, rate = namespace(self.unit), self.settings.learning_rate
        steps = xp.where(state.running, state.steps + 1, state.steps)
        if rate is not None:
            coef, offset = self._textbook_step(state, xp.where(state.moving, rate, 0.0))
            return self._state(self.problem.at(coef), offset, steps, state.stray)
        point, length = self.problem.step(state.point, state.moving, self.settings.conjugate)
        stray = xp.maximum(state.stray, length * length * state.noise)
        return self._state(point, state.offset, steps, stray)

    def _textbook_step(self, state: _State, rate: Array) -> tuple[Array, Array]:
        """`rate` times the gradient of the mean squared error, in raw columns and intercept."""
        frame = self.frame
        slope = state.point.gradient / frame.weight + frame.mean * state.offset
        change = 2 * rate * slope / frame.units.x / frame.units.x
        lift = 2 * rate * state.offset * float(self.has_intercept)
        return state.point.coef + change, state.offset - lift - frame.mean.mT @ change

    def _state(self, point: Point, offset: Array, steps: Array, stray: Array) -> _State:
        misfit, allowed = self.misfit(point, offset), steps < self.settings.max_iter
        noise = self.noise_per_residual * dot(point.residual, point.residual)
        if self.settings.learning_rate is None:
            allowed_here = point.power > noise
        else:
            allowed_here = everywhere(misfit <= self.ceiling) | self.exhaustive
        moving = (misfit > self.goal) & allowed_here & allowed
        running = moving if moving.shape[-1] == 1 else anywhere(moving)
        running = running | (self.exhaustive & allowed)
        return _State(point, offset, steps, stray, misfit, noise, moving, running)


def _frame(table: Table, alpha: Array) -> Frame:
    """One set of units for all targets, with a column of `penalty` and `metric` for each alpha."""
    strongest = largest(alpha)
    frame, _, _ = survey(table, strongest, partial(scatter, products=False))
    return frame._replace(
        penalty=frame.penalty * (alpha / nonzero(strongest)),
        metric=namespace(alpha).where(alpha > 0, frame.metric, 1.0),
    )


def _centred(table: Table, frame: Frame) -> tuple[Array, Array]:
    """`Z` and its target, in the frame."""
    design, y, weights = table.block().scaled(frame.units)
    roots = namespace(y).sqrt(weights)
    design -= frame.mean.mT  # in place, as `scaled` made a copy
    design *= roots
    return design, (y - frame.y_mean.high - frame.y_mean.low) * roots


def _examine(
    design: Array, frame: Frame, table: Table, settings: Settings, held: Array, wide: Array
) -> Findings:
    """Probe the design, as far as the answer or the decision to stop depends on it."""
    xp, held = namespace(held), smallest(held)
    enough = at_least(held / PENALTY_SUFFICES, epsilon(held))
    if settings.tol is not None:
        # Only the least norm is at stake, and a penalty that `tol` can feel settles that.
        needed = ~wide & (held * held <= settings.tol) & (settings.learning_rate is None)
        enough = xp.where(needed, enough, 1.0)
    return probe(design, frame, table.model, settings.max_iter, enough)


def _shared_scale(frame: Frame, unit: Array, sharing: Array) -> Array:
    """`unit`, but for the `sharing` columns, which keep their ratios in the caller's units."""
    xp, caller = namespace(unit), frame.metric * frame.units.x
    longest = largest(xp.where(sharing, frame.norms / caller, 0.0), -2)
    return xp.where(sharing, 1 / nonzero(longest * caller), unit)
