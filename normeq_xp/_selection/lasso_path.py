"""The lasso along a grid, from its largest alpha down. Each search starts where the last ended."""

from functools import partial
from typing import NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._numerics.dense import at_most, largest, map_columns, nonzero, pick_rows, smallest_normal
from .._rows.scatter import Scatter, scatter
from .._rows.table import Table
from .._solvers import active_set
from .._solvers.active_set import Columns, Lasso, Outcome
from .._solvers.cholesky import equations_of
from .._solvers.frame import Frame, survey
from .scores import centred_rows


class Settings(NamedTuple):
    l1_ratio: float
    max_iter: int  #: for each alpha and target
    tol: float


class Normalised(NamedTuple):
    """A problem whose centred columns and targets have norm 1, or 0 if they are constant."""

    frame: Frame
    columns: Columns
    correlations: Array  #: (batch, p, k)
    x_scale: Array  #: (batch, p, 1), from the caller's units to a variance of 1
    y_scale: Array  #: (batch, 1, k)

    @staticmethod
    def of(table: Table, sums: Scatter) -> "Normalised":
        xp = namespace(sums.squares)
        # Any alpha above 0 makes the frame's metric that of `standardize`.
        alpha = xp.full_like(sums.mean.weight, smallest_normal(sums.squares))
        frame, sums, units = survey(
            table, alpha, partial(scatter, products=not table.is_wide), sums
        )
        x = xp.where(frame.varies(table.model), 1 / nonzero(frame.spread), 0.0)
        y = 1 / nonzero(frame.y_spread)
        to_x, to_y = x * frame.units.x, y * frame.units.y
        if table.is_wide:
            design, targets, _ = centred_rows(table, frame)
            transposed = design.mT * (to_x * frame.units.row)
            # Flattening lays it out by rows, which the search gathers.
            transposed = xp.reshape(xp.reshape(transposed, (-1,)), transposed.shape)
            columns = Columns(None, transposed)
            correlations = transposed @ (targets * (to_y * frame.units.row))
        else:
            _, gram, cross = equations_of(frame.penalised(0 * alpha, frame.metric), sums, units)
            columns, correlations = Columns(gram * x * x.mT, None), cross * x * y
        root = xp.sqrt(frame.weight)
        return Normalised(frame, columns, correlations, to_x * root, to_y * root)

    def first_alpha(self) -> Array:
        """The least `alpha * l1_ratio` at which every coefficient is zero."""
        pull = namespace(self.x_scale).abs(self.correlations)
        return largest(pull / nonzero(self.x_scale * self.frame.metric) / self.y_scale)


def solve(problem: Normalised, alphas: Array, settings: Settings) -> Outcome:
    """For `alphas` of `(batch, A, 1)` or `(batch, A, k)`: arrays `(batch, A, p or 1, k)`."""
    ops, (frame, columns, correlations, x_scale, y_scale) = backend_of(alphas), problem
    xp, (batch, p, k), length = ops.xp, correlations.shape, alphas.shape[1]
    # The lasso has an answer with no more columns than rows, and one more must fit to enter.
    limited = columns.gram is None and settings.l1_ratio == 1
    capacity = min(columns.transposed.shape[-1] + 1, p) if limited else p
    unit, places = x_scale * frame.metric, ops.arange(length, alphas)[:, None]
    huge = smallest_normal(alphas) ** -0.5

    def of_target(target: tuple[Array, Array, Array]) -> Outcome:
        correlations, y_scale, alphas = target
        order = xp.argsort(-alphas, axis=1)

        def advance(state: tuple[Array, Array, Outcome]) -> tuple[Array, Array, Outcome]:
            done, start, outcomes = state
            place = pick_rows(order, done)
            alpha = pick_rows(alphas, place)
            threshold = at_most(alpha * settings.l1_ratio * y_scale * unit, 2.0)
            ridge = at_most(alpha * (1 - settings.l1_ratio) * unit * unit, huge)
            lasso = Lasso(columns, correlations, threshold, ridge, capacity)
            outcome = active_set.solve(lasso, start, settings.max_iter)
            here = places == xp.astype(place, places.dtype)
            outcomes = map_arrays(lambda new, old: xp.where(here, new.mT, old), outcome, outcomes)
            return done + 1, outcome.coef, outcomes

        zero = ops.full((batch, length, 1), 0.0, alphas)
        nothing = Outcome(ops.full((batch, length, p), 0.0, alphas), zero, zero, zero > 0)
        first = xp.zeros_like(order[:, :1, :]), xp.zeros_like(correlations), nothing
        return ops.loop(lambda state: state[0] < length, advance, first)[2]

    by_target = correlations, y_scale, xp.broadcast_to(alphas, (batch, length, k))
    outcomes = map_columns(of_target, by_target)
    coef, steps, optimality, finished = map_arrays(lambda a: xp.moveaxis(a, 0, -1), outcomes)
    coef = coef * (x_scale / y_scale)[:, None, ...]
    valid = (frame.is_valid & (alphas >= 0) & xp.isfinite(alphas))[:, :, None, :]
    coef, optimality = (xp.where(valid, a, xp.nan) for a in (coef, optimality))
    return Outcome(coef, steps, optimality, finished & valid)
