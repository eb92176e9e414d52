"""Exact leave-one-out errors: each residual divided by one minus its row's leverage.

With `U = Z B`, whose columns are orthonormal at the anchor, and `f` the share of each projection
that an alpha removes,

    1 - leverage = (1 - leverage₀) + U² f,    residual = residual₀ + U (f ∘ projections).

If the anchor interpolates, the first terms are exactly zero and alpha cancels from the ratio,
which then holds at alpha 0 too. Otherwise they come from subtractions, and the few rows whose
leverage is so near 1 that those leave too few digits are refitted.
"""

from typing import NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._numerics.dense import at_least, at_most, count, epsilon, largest, total
from .._rows.table import Table
from .._solvers.factor import STABLE_NOISE
from .ridge_path import SCORE_MARGIN, Anchor, Training, allowed_error, errors_on, interpolates
from .scores import all_sums, by_runs, centred_rows, longest_block, misfits, squares_of

#: Only a row with a leverage this near 1 can be refitted. They number `p + 1` at most, since the
#: leverages sum to that.
WIDEST_GAP = 1e-3


class _Rows(NamedTuple):
    """A block at the anchor."""

    whitened: Array  #: U
    squared: Array
    residual: Array
    gap: Array  #: 1 - leverage; infinite if the row is absent or doubtful, so that it counts for 0
    doubtful: Array


def errors(training: Training, anchor: Anchor, alphas: Array) -> Array:
    """The weighted sums of squared leave-one-out residuals."""
    ops, table, frame = backend_of(alphas), training.table, training.frame
    xp, units = ops.xp, frame.units
    exact = interpolates(table, anchor)

    def removed(alphas: Array) -> Array:
        step = xp.where(exact, 1.0, alphas - anchor.alpha)
        return step * anchor.stiffness * anchor.filters(alphas)

    shares, least = removed(alphas), removed(-largest(-alphas))
    growth = total((frame.norms / (units.x * units.row) * anchor.basis) ** 2)
    to_mean = float(table.model.intercept) * units.row * units.row / frame.weight

    def at_anchor(rows: Table) -> _Rows:
        design, y, weights = centred_rows(rows, frame)
        weights = xp.ones_like(y[..., :1]) if weights is None else weights
        whitened = design @ anchor.basis
        squared = whitened * whitened
        sums = squared @ xp.concat([xp.ones_like(least), least, growth], axis=-2).mT
        gap = xp.where(exact, 0.0, 1 - weights * to_mean - sums[..., :1])
        residual = xp.where(exact, 0.0, y - whitened @ anchor.projections)

        gain = at_least(sums[..., 2:], 1.0)
        noise = STABLE_NOISE * epsilon(y) * xp.where(anchor.is_squared, gain, xp.sqrt(gain))
        needed = at_most(noise / (SCORE_MARGIN * allowed_error(y)), WIDEST_GAP)
        needed = xp.where(exact, needed * needed * largest(least), needed)
        needed = xp.where(exact & anchor.is_squared, needed * epsilon(y) ** 0.5, needed)
        doubtful = (weights > 0) & (gap + sums[..., 1:2] <= needed)
        gap = xp.where(doubtful | (weights == 0), xp.inf, gap)
        return _Rows(whitened, squared, residual, gap, doubtful)

    def kernel(rows: Table) -> tuple[Array, Array]:
        block = at_anchor(rows)

        def of_run(run: Array) -> Array:
            residuals = misfits(block.whitened, anchor.coordinates(run), -block.residual)
            residuals /= (block.gap + block.squared @ run.mT)[..., None]
            return squares_of(residuals)

        squares = by_runs(of_run, rows.y.shape[-1], shares)
        return squares, count(block.doubtful, squares)

    longest = longest_block(table, alphas.shape[1])
    squares, doubts = table.fold(kernel, lambda a, b: map_arrays(xp.add, a, b), longest)
    if not ops.at_most(xp.astype(doubts > 0, xp.int32), 1):
        return squares
    holder = backend_of(table.X)
    doubtful = holder.map_rows(lambda rows: at_anchor(rows).doubtful, table, table.columns)
    return _with_refits(training, alphas, holder.computed(doubtful), squares)


def _with_refits(training: Training, alphas: Array, doubtful: Array, squares: Array) -> Array:
    """Add the errors of the `doubtful` rows, each tested as a fold of its own."""
    table, xp = training.table, namespace(alphas)

    def refit(state: tuple[Array, Array]) -> tuple[Array, Array]:
        waiting, squares = state
        first = waiting & (xp.cumulative_sum(xp.astype(waiting, xp.int32), axis=1) == 1)
        test = table.marked(first, min(first.shape[:2]))
        rest = table.reweighted(~first)
        train = Training.of(rest, all_sums(rest), alphas)
        frame = train.frame._replace(metric=training.frame.metric)
        train = train._replace(equations=train.equations._replace(frame=frame))
        return waiting & ~first, squares + errors_on(test, train, alphas)

    return backend_of(alphas).loop(lambda state: state[0], refit, (doubtful, squares))[1]
