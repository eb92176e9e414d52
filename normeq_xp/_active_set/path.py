"""The lasso along a grid, from its largest alpha down. Each search starts where the last ended."""

from functools import partial
from typing import NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._design.design import Design
from .._design.plane import Parameters, parameters_of
from .._design.scaling import Scaling, centred_rows, survey
from .._design.scatter import Scatter, scatter
from .._direct.normal_equations import NormalEquations
from .._numerics.dense import (
    capped,
    epsilon,
    floored,
    largest,
    map_columns,
    or_one,
    pick_rows,
    smallest,
    smallest_normal,
    total,
)
from . import search as active_set
from .search import Columns, Lasso, Outcome

#: A default grid ends where each column's threshold is at most this share of the largest pull. For
#: columns of one size that is scikit-learn's end.
LEAST_SPAN = 1e-3

#: And at most this share of the pull of the noise, which a close fit makes far smaller.
NOISE_SHARE = 1e-2

#: With fewer rows than this for each column, the residual in a fold says little of the noise.
ROWS_PER_COLUMN = 2


class Settings(NamedTuple):
    l1_ratio: float
    max_iter: int  #: for each alpha and target
    tol: float


class Normalised(NamedTuple):
    """A problem whose centred columns and targets have norm 1, or 0 if they are constant."""

    scaling: Scaling
    columns: Columns
    correlations: Array  #: (batch, p, k)
    x_scale: Array  #: (batch, p, 1), from the caller's units to a variance of 1
    y_scale: Array  #: (batch, 1, k)

    @staticmethod
    def of(design: Design, sums: Scatter) -> "Normalised":
        xp = namespace(sums.squares)
        # Any alpha above 0 makes the scaling's metric that of `standardize`.
        alpha = xp.full_like(sums.mean.weight, smallest_normal(sums.squares))
        scaling, sums, units = survey(
            design, alpha, partial(scatter, products=not design.is_wide), sums
        )
        x = xp.where(scaling.varies, 1 / or_one(scaling.spread), 0.0)
        y = 1 / or_one(scaling.y_spread)
        to_x, to_y = x * scaling.units.x, y * scaling.units.y
        if design.is_wide:
            terms, targets, _ = centred_rows(design, scaling)
            transposed = terms.mT * (to_x * scaling.units.row)
            # Flattening lays it out by rows, which the search gathers.
            transposed = xp.reshape(xp.reshape(transposed, (-1,)), transposed.shape)
            columns = Columns(None, transposed)
            correlations = transposed @ (targets * (to_y * scaling.units.row))
        else:
            _, gram, cross = NormalEquations.of_sums(
                scaling.penalised(0 * alpha, scaling.metric), sums, units
            )
            columns, correlations = Columns(gram * x * x.mT, None), cross * x * y
        root = xp.sqrt(scaling.weight)
        return Normalised(scaling, columns, correlations, to_x * root, to_y * root)

    def parameters(self, design: Design, coef: Array) -> Parameters:
        return parameters_of(design, self.scaling.plane(coef), self.scaling.columns)

    def first_alpha(self) -> Array:
        """The least `alpha * l1_ratio` at which every coefficient is zero."""
        pull = namespace(self.x_scale).abs(self.correlations)
        return largest(pull / or_one(self.x_scale * self.scaling.metric) / self.y_scale)

    def last_alpha(self, l1_ratio: float, rows: Array) -> Array:
        """One so small that it holds back no column for any target. Infinite if none varies."""
        xp, pulls, p = namespace(rows), self.correlations, self.correlations.shape[1]
        threshold = LEAST_SPAN * largest(xp.abs(pulls), -2)
        if self.columns.gram is not None:
            ones = xp.ones_like(self.x_scale)
            unexplained = 1 - total(pulls * self.columns.solve(ones, 0 * ones, pulls))
            noise = xp.sqrt(floored(unexplained, active_set.DAMPING * epsilon(pulls)) / rows)
            closer = xp.minimum(threshold, NOISE_SHARE * noise)
            threshold = xp.where(rows >= ROWS_PER_COLUMN * p, closer, threshold)
        # The smallest column feels the penalty most, in both of its parts.
        unit = largest(self.x_scale * self.scaling.metric)
        weight = xp.maximum(l1_ratio * self.y_scale * unit, (1 - l1_ratio) * unit * unit)
        return smallest(xp.where(threshold > 0, threshold / weight, xp.inf))


def solve(problem: Normalised, alphas: Array, settings: Settings) -> Outcome:
    """For `alphas` of `(batch, A, 1)` or `(batch, A, k)`: arrays `(batch, A, p or 1, k)`."""
    ops, (scaling, columns, correlations, x_scale, y_scale) = backend_of(alphas), problem
    xp, (batch, p, k), length = ops.xp, correlations.shape, alphas.shape[1]
    # The lasso has an answer with no more columns than rows, and one more must fit to enter.
    limited = columns.gram is None and settings.l1_ratio == 1
    capacity = min(columns.transposed.shape[-1] + 1, p) if limited else p
    unit, places = x_scale * scaling.metric, ops.arange(length, alphas)[:, None]
    huge = smallest_normal(alphas) ** -0.5

    def of_target(target: tuple[Array, Array, Array]) -> Outcome:
        correlations, y_scale, alphas = target
        order = xp.argsort(-alphas, axis=1)

        def advance(state: tuple[Array, Array, Outcome]) -> tuple[Array, Array, Outcome]:
            done, start, outcomes = state
            place = pick_rows(order, done)
            alpha = pick_rows(alphas, place)
            threshold = capped(alpha * settings.l1_ratio * y_scale * unit, 2.0)
            ridge = capped(alpha * (1 - settings.l1_ratio) * unit * unit, huge)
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
    valid = (scaling.is_valid & (alphas >= 0) & xp.isfinite(alphas))[:, :, None, :]
    coef, optimality = (xp.where(valid, a, xp.nan) for a in (coef, optimality))
    return Outcome(coef, steps, optimality, finished & valid)
