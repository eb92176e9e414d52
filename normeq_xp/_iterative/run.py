"""Least squares and ridge by iteration, on one centred copy of the design and no Gram matrix.

Columns are scaled to unit norm, so that their units do not slow the descent. That alone would pick
the answer of least *scaled* norm where there are several. So the columns that depend on others
share one scale, which keeps the steps in the row space and ends at the least norm in the caller's
units. Descent is slow if those columns differ much in size. `descent` gives the cost of a step.

The error is at most the gradient over the smallest eigenvalue. Without a `tol`, that bound decides
when to stop and whether to trust the answer; it certifies nothing past `cond` 1e4 or so in float64.
"""

from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._design.design import Design
from .._design.penalty import Penalty
from .._design.plane import Locations, Plane
from .._design.rounding import INPUT_ROUNDINGS
from .._design.scaling import Scaling, sparse_rows
from .._numerics.dense import (
    anywhere,
    count,
    epsilon,
    everywhere,
    floored,
    largest,
    may_hold,
    norm,
    or_one,
    smallest,
)
from .descent import Point, Quadratic, dot, penalty_of
from .probe import Findings, probe

#: Without a `tol`, the relative error to aim for, by the bits of the result's type.
AIMED_ERROR = {32: 1e-5, 64: 1e-10}

#: The updated residual drifts from the true one, so the iteration aims this far inside `tol`.
INSIDE_TOL = 0.5

#: A target that the columns explain less than this is measured as if they explained this much.
WEAKEST_SIGNAL = 1e-3

#: Once the penalty is this share of the flattest curvature, a probe has little more to tell.
PENALTY_SUFFICES = 0.1

#: A table of more numbers, 16 MB, is copied in blocks that stay in cache. If its rows are this
#: short the copy is laid out by column, which memory delivers twice as fast.
LARGEST_CACHED, WIDEST_BY_COLUMN = 2**21, 64


class Settings(NamedTuple):
    """The numbers are arrays, so that a compiled program serves all their values."""

    conjugate: bool
    max_iter: Array
    tol: Array | None
    learning_rate: Array | None  #: (batch, 1, 1)


class Outcome(NamedTuple):
    """In the caller's units. Diagnostics are `(batch, 1, 1)`, and those of the worst target."""

    plane: Plane
    columns: Locations
    n_iter: Array
    optimality: Array
    error: Array  #: a bound, relative; infinite if nothing is known of the conditioning
    unexplained: Array  #: the residual's share of the squares of each target
    valid: Array  #: false for bad input
    diverged: Array
    flattest: Array  #: the least eigenvalue that counts, with the columns at unit norm
    is_deficient: Array
    live: Array  #: how many columns vary, or are held by a penalty


def iterate(
    design: Design, alpha: Array, settings: Settings, stretch: Array | float = 1.0
) -> Outcome:
    """`alpha` is `(batch, 1, 1 or k)`. The aim allows for an error that will grow by `stretch`."""
    ops = backend_of(alpha)
    run = Run(design, alpha, settings, stretch)
    xp, scaling, valid = ops.xp, run.scaling, run.valid
    last = ops.loop(lambda state: state.running, run.step, run.start())

    coef, offset = last.point.coef, last.offset
    point, y = run.problem.at(coef), run.problem.y
    gradient = xp.sqrt(run.misfit(point, offset))
    bound = xp.maximum(gradient, run.floor) / floored(run.flattest, epsilon(coef) ** 2)
    stray = xp.where(run.is_deficient, xp.sqrt(last.stray), 0.0)
    size = or_one(xp.maximum(norm(scaling.norms * coef), run.weakest))
    diverged = valid & ~everywhere(last.misfit <= run.ceiling)
    answered = valid & (run.exhaustive | ~diverged)
    found = xp.where(answered, coef * scaling.units.x / scaling.units.y, xp.nan)
    return Outcome(
        plane=scaling.plane(found, -offset),
        columns=scaling.columns,
        n_iter=last.steps,
        optimality=xp.where(valid, largest(gradient / run.reference), xp.nan),
        error=largest((bound + stray) / size),
        unexplained=dot(point.residual, point.residual) / or_one(dot(y, y)),
        valid=valid,
        diverged=diverged,
        flattest=smallest(run.flattest),
        is_deficient=run.is_deficient,
        live=count(smallest(run.unit, -1) > 0, alpha),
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

    def __init__(
        self, design: Design, alpha: Array, settings: Settings, stretch: Array | float = 1.0
    ) -> None:
        xp, model, tol = namespace(alpha), design.model, settings.tol
        scaling = scaling_for(design, alpha)
        self.valid = scaling.is_valid & everywhere(alpha >= 0)
        settings = settings._replace(max_iter=xp.where(self.valid, settings.max_iter, 0))
        self.scaling, self.settings, self.has_intercept = scaling, settings, model.intercept
        terms, y = _centred(design, scaling)
        live = scaling.varies | (scaling.penalty.diagonal > 0)
        self.unit = unit = xp.where(live, 1 / or_one(scaling.norms), 0.0)

        # No eigenvalue lies below the least share that the penalty has of a column.
        held = smallest(xp.where(live, scaling.penalty.diagonal * unit * unit, 1.0), -2)
        wide = design.freedom(scaling.weight) < design.columns  # absent rows can make it so
        if scaling.penalty.form:  # the probe then sees the penalty's rows too
            held, wide = held * float(not scaling.penalty.is_matrix), xp.zeros_like(wide)
        flattest, dependent = _examine(terms, scaling, settings, held, wide)
        self.is_deficient = anywhere(dependent) | wide
        scale = _shared_scale(scaling, unit, live & (dependent | wide))
        penalty = penalty_of(scaling.penalty) if may_hold(alpha != 0) else {}
        self.problem = Quadratic(terms, y, scale**2, **penalty)
        # The choice of least norm magnifies an error by as much as the sharing columns differ.
        self.flattest = xp.maximum(flattest / or_one(largest(unit / or_one(scale), -2)), held)

        self.offset = scaling.y_mean.high * float(settings.learning_rate is not None)
        self.origin = self.problem.at(xp.zeros_like(scaling.mean * self.offset), y)
        y_norm = xp.sqrt(dot(y, y) + scaling.weight * self.offset * self.offset)
        self.weakest = WEAKEST_SIGNAL * norm(unit * scaling.spread) * y_norm
        first = xp.sqrt(self.misfit(self.origin, self.offset))
        self.reference = or_one(xp.maximum(first, self.weakest))

        # To follow a gradient that is only rounding is to stray along the dependent columns.
        rounding = epsilon(y) * scaling.spread + xp.where(
            dependent, scaling.noise / INPUT_ROUNDINGS, 0.0
        )
        self.floor = epsilon(y) * norm(unit * scaling.spread) * y_norm
        self.noise_per_residual = norm(scale * rounding) ** 2
        aimed_error = AIMED_ERROR[model.result_bits] / stretch
        aim = aimed_error * self.flattest if tol is None else INSIDE_TOL * tol
        self.goal = xp.maximum(aim * self.reference, self.floor) ** 2
        # Steps that lower the objective keep the gradient under half of this.
        self.ceiling = 4 * (design.columns + 1) * y_norm * y_norm
        self.exhaustive = xp.zeros_like(wide) if tol is None else tol == 0

    def misfit(self, point: Point, offset: Array) -> Array:
        """The squared norm of the gradient."""
        scaled = self.unit * point.gradient
        if self.settings.learning_rate is None:
            return dot(scaled, scaled)
        return dot(scaled, scaled) + self.scaling.weight * offset * offset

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
        scaling = self.scaling
        slope = state.point.gradient / scaling.weight + scaling.mean * state.offset
        change = 2 * rate * slope / scaling.units.x / scaling.units.x
        lift = 2 * rate * state.offset * float(self.has_intercept)
        return state.point.coef + change, state.offset - lift - scaling.mean.mT @ change

    def _state(self, point: Point, offset: Array, steps: Array, stray: Array) -> _State:
        misfit, allowed = self.misfit(point, offset), steps < self.settings.max_iter
        noise = self.noise_per_residual * dot(point.residual, point.residual)
        if self.settings.learning_rate is None:
            allowed_here = point.power > noise
        else:
            allowed_here = everywhere(misfit <= self.ceiling) | self.exhaustive
        if self.problem.rows is not None:  # a matrix rounds terms that then cancel
            size = self.scaling.penalty.roots * point.coef
            allowed_here = allowed_here & (misfit > epsilon(size) ** 2 * dot(size, size))
        moving = (misfit > self.goal) & allowed_here & allowed
        running = moving if moving.shape[-1] == 1 else anywhere(moving)
        running = running | (self.exhaustive & allowed)
        return _State(point, offset, steps, stray, misfit, noise, moving, running)


def scaling_for(design: Design, alpha: Array) -> Scaling:
    """One set of units for all targets, with a column of `penalty` and `metric` for each alpha."""
    strongest = largest(alpha)
    scaling = Scaling.of(design, strongest)
    xp, (_, metric, diagonal, form, unit) = namespace(alpha), scaling.penalty.rooted()
    penalty = Penalty(
        alpha, xp.where(alpha > 0, metric, 1.0), diagonal * (alpha / or_one(strongest)), form, unit
    )
    # Under a penalty the answer is unique, and products do not round one by one.
    is_exact = (penalty.pins if form else smallest(alpha) > 0) | (design.model.degree > 1)
    return scaling._replace(penalty=penalty, noise=xp.where(is_exact, 0.0, scaling.noise))


def _centred(design: Design, scaling: Scaling) -> tuple[Array, Array]:
    """`Z` and its target, in the scaling."""
    if design.is_sparse:
        return sparse_rows(design, scaling)
    ops, p = backend_of(scaling.mean), design.columns
    in_blocks = ops.reads_freely and design.y.shape[1] * p > LARGEST_CACHED

    def kernel(rows: Design) -> tuple[Array, Array]:
        block = rows.block()
        if in_blocks and p <= WIDEST_BY_COLUMN:
            block = block._replace(terms=ops.with_room(block.terms, p))
        terms, y, weights = block.scaled(scaling.units)
        roots = scaling.units.row if block.weights is None else ops.xp.sqrt(weights)
        terms -= scaling.mean.mT  # in place, as `scaled` made a copy
        terms -= scaling.mean_low.mT
        terms *= roots
        return terms, (y - scaling.y_mean.high - scaling.y_mean.low) * roots

    return design.map(kernel, p + design.y.shape[-1]) if in_blocks else kernel(design)


def _examine(
    terms: Array, scaling: Scaling, settings: Settings, held: Array, wide: Array
) -> Findings:
    """Probe the design, as far as the answer or the decision to stop depends on it."""
    xp, held = namespace(held), smallest(held)
    enough = floored(held / PENALTY_SUFFICES, epsilon(held))
    if settings.tol is not None:
        # Only the least norm is at stake, and a penalty that `tol` can feel settles that.
        needed = ~wide & (held * held <= settings.tol) & (settings.learning_rate is None)
        enough = xp.where(needed, enough, 1.0)
    return probe(terms, scaling, settings.max_iter, enough)


def _shared_scale(scaling: Scaling, unit: Array, sharing: Array) -> Array:
    """`unit`, but for the `sharing` columns, which keep their ratios in the caller's units."""
    xp, caller = namespace(unit), scaling.metric * scaling.units.x
    longest = largest(xp.where(sharing, scaling.norms / caller, 0.0), -2)
    return xp.where(sharing, 1 / or_one(longest * caller), unit)
