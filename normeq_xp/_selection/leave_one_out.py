"""Leave-one-out errors: each residual divided by one minus its row's leverage.

With `U = Z B`, whose columns are orthonormal at the anchor, and `f` the share of each projection
that an alpha removes,

    1 - leverage = (1 - leverage₀) + U² f,    residual = residual₀ + U (f ∘ projections).

If the anchor interpolates, the first terms are exactly zero and alpha cancels from the ratio,
which then holds at alpha 0 too. Otherwise they come from subtractions, which leave too few digits
if the leverage is near 1. Such rows, and those that move the scales of `standardize`, are set
aside. `departures` scores most of them, and the rest are refitted.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._design.design import Design
from .._design.scaling import centred_rows
from .._direct.factor import STABLE_NOISE
from .._numerics.dense import capped, count, epsilon, floored, largest, may_hold, smallest, total
from .anchor import SCORE_MARGIN, Anchor, Training, allowed_error, interpolates
from .departures import Departures, first_of
from .ridge_path import errors_on
from .scores import by_runs, longest_block, misfits, squares_of
from .slight_changes import interpolation, slightly_moved

#: Unless the anchor interpolates, only a row with a leverage this near 1 can be refitted. They
#: number `p + 1` at most while the leverages have digits, since those sum to that.
WIDEST_GAP = 1e-3


class _Whitened(NamedTuple):
    terms: Array  #: U
    y: Array  #: or its residual, if the anchor is refined
    weights: Array


_Whiten = Callable[[Design], _Whitened]


class _Rows(NamedTuple):
    """A block at the anchor."""

    whitened: Array  #: U
    squared: Array
    residual: Array
    gap: Array  #: 1 - leverage; infinite if the row is absent, so that it counts for 0
    needed: Array  #: the least gap that has enough digits
    least_gap: Array  #: at the least alpha

    @property
    def doubtful(self) -> Array:
        return self.least_gap <= self.needed


def errors(training: Training, anchor: Anchor, alphas: Array) -> tuple[Array, Array]:
    """The weighted sums of squared leave-one-out residuals, in the scaling's unit of y.

    With them comes the mean square of `1 / (1 - leverage)`, which magnifies their rounding.
    """
    ops, design, scaling = backend_of(alphas), training.design, training.scaling
    xp, units = ops.xp, scaling.units
    anchor, exact = anchor.in_unit(units.y), interpolates(design, anchor)

    def removed(alphas: Array) -> Array:
        step = xp.where(exact, 1.0, alphas - anchor.alpha)
        return step * anchor.stiffness * anchor.filters(alphas)

    def pull_of(alphas: Array) -> Array:
        return xp.where(exact, xp.sign(alphas), alphas)  # `removed` has then divided by alpha

    shares, least = removed(alphas), removed(smallest(alphas))
    # Where the anchor interpolates, the rounding of U is judged against the root of the gap.
    least_exact_gap = (epsilon(least) / allowed_error(least)) ** 2 * largest(least)
    growth = xp.zeros_like(least) if anchor.refined else anchor.gains(scaling)
    to_mean = float(design.model.intercept) * units.row * units.row / scaling.weight
    longest = longest_block(design, alphas.shape[1])
    departures = Departures.of(design, scaling, alphas)

    grid, (n, k) = xp.concat([shares, alphas], axis=-1), anchor.projections.shape[1:]
    if departures.effect is not None:
        weights = by_runs(partial(interpolation, departures, anchor), k, alphas)
        grid = xp.concat([grid, weights], axis=-1) if may_hold(weights != 0) else grid

    def plainly(rows: Design) -> _Whitened:
        if anchor.refined:
            terms, y, weights = anchor.refined.rows(rows).with_weights()
            return _Whitened(terms, y * units.y, weights)
        terms, y, weights = centred_rows(rows, scaling).with_weights()
        return _Whitened(terms @ anchor.basis, y * units.y, weights)

    whiten: _Whiten = plainly
    if design.columns >= design.y.shape[1] - 1 and not anchor.refined:  # likely to interpolate
        whiten, projections = _orthogonalised(whiten, design, longest, to_mean, exact)
        anchor = anchor._replace(projections=xp.where(exact, projections, anchor.projections))

    def at_anchor(rows: Design) -> _Rows:
        whitened, y, weights = whiten(rows)
        squared = whitened * whitened
        sums = squared @ xp.concat([xp.ones_like(least), least, growth], axis=-2).mT
        gap = xp.where(exact, 0.0, 1 - weights * to_mean - sums[..., :1])
        residual = xp.where(exact, 0.0, y if anchor.refined else y - whitened @ anchor.projections)

        gain = floored(sums[..., 2:], 1.0)
        noise = STABLE_NOISE * epsilon(y) * xp.where(anchor.is_squared, gain, xp.sqrt(gain))
        needed = capped(noise / (SCORE_MARGIN * allowed_error(y)), WIDEST_GAP)
        needed = xp.where(exact, least_exact_gap, needed)
        gap = xp.where(weights == 0, xp.inf, gap)
        return _Rows(whitened, squared, residual, gap, needed, gap + sums[..., 1:2])

    def kernel(rows: Design) -> tuple[Array, Array, Array]:
        block, ratios = at_anchor(rows), departures.ratios(rows)
        aside = departures.set_aside(ratios, block.doubtful)
        gap = xp.where(aside, xp.inf, block.gap)

        def of_run(run: Array) -> Array:
            shares, alphas, weights = run[..., :n], run[..., n : n + 1], run[..., n + 1 :]
            residuals = misfits(block.whitened, anchor.coordinates(shares), -block.residual)
            residuals /= (gaps := (gap + block.squared @ shares.mT)[..., None])
            if weights.shape[-1]:
                pull = pull_of(alphas)[:, None, ...] / gaps
                residuals = slightly_moved(
                    departures, anchor, alphas, weights, block.whitened, residuals, pull, ratios
                )
            return squares_of(residuals)

        squares = by_runs(of_run, k, grid)
        magnified = xp.where(block.doubtful | exact, 0.0, 1 / block.least_gap**2)
        return squares, count(aside, squares), total(magnified)

    def refitted(train: Design, test: Design) -> Array:
        return errors_on(test, Training.of_rows(train, alphas), alphas, units.y)

    def with_the_rest(state: tuple[Array, Array]) -> tuple[Array, Array]:
        known = departures.with_lone_columns(design, anchor)
        resolution = known.resolution(anchor, smallest(alphas))

        def routes(rows: Design) -> tuple[Array, Array]:
            block = at_anchor(rows)
            scored = block.gap + block.squared @ shares.mT > block.needed
            scored |= known.is_carried(rows, block.whitened, anchor, alphas)
            refit = known.needs_refit(rows, ~xp.all(scored, axis=-1, keepdims=True), resolution)
            aside = departures.set_aside(departures.ratios(rows), block.doubtful)
            return aside & ~refit, aside & refit

        def closely(rows: Design) -> Array:
            block, lone, ratios = at_anchor(rows), known.lone_entries(rows), known.ratios(rows)

            def of_run(run: Array) -> Array:
                shares = removed(run)
                gaps = (block.gap + block.squared @ shares.mT).mT[..., None]
                misses = misfits(block.whitened, anchor.coordinates(shares), -block.residual)
                misses = xp.moveaxis(misses, 2, 1) / gaps
                carried = known.is_carried(rows, block.whitened, anchor, run).mT[..., None]
                carried &= (gaps < WIDEST_GAP) & ~exact[..., None]
                sound = (gaps > block.needed[:, None, ...]) & ~carried
                pull = pull_of(run)[..., None] / gaps
                found = known.residuals(
                    anchor, run, block.whitened, misses, sound, pull, lone, ratios
                )
                return xp.sum(found * found, axis=2)

            return by_runs(of_run, design.columns + design.y.shape[-1], alphas)

        holder = backend_of(design.X)
        width = design.columns + alphas.shape[1]
        near, refit = holder.computed(design.map(routes, width))
        batch, rows, _ = near.shape
        few = design.marked(near, min(rows, batch * departures.most_set_aside))
        squares = state[1] + few.sum(closely, longest)
        return xp.zeros_like(state[0]), with_refits(design, refit, squares, refitted)

    squares, aside, magnified = design.sum(kernel, longest)
    _, squares = ops.loop(lambda state: state[0], with_the_rest, (aside > 0, squares))  # once
    return squares, floored(magnified / design.y.shape[1], 1.0)


def _orthogonalised(
    whiten: _Whiten, design: Design, longest: int, to_mean: Array, wanted: Array
) -> tuple[_Whiten, Array]:
    """`whiten` with a step of Gram-Schmidt where that is `wanted`, and the projections of y then.

    The stiffest columns of `U` come first, and carry the most rounding and the largest shares. Each
    loses its overlap with those after it, and with the intercept's column.
    """
    xp = namespace(to_mean)

    def with_intercept(block: _Whitened) -> Array:
        return xp.concat([block.terms, xp.sqrt(block.weights * to_mean)], axis=-1)

    def products(rows: Design) -> Array:
        block = whiten(rows)
        return with_intercept(block).mT @ xp.concat([block.terms, block.y], axis=-1)

    sums, k = design.sum(products, longest), design.y.shape[-1]
    overlaps, projections = xp.where(wanted, xp.tril(sums[..., :-k], k=-1), 0.0), sums[..., -k:]

    def corrected(rows: Design) -> _Whitened:
        block = whiten(rows)
        return block._replace(terms=block.terms - with_intercept(block) @ overlaps)

    return corrected, projections[:, :-1, :] - overlaps.mT @ projections


def with_refits(
    design: Design, marks: Array, squares: Array, errors_of: Callable[[Design, Design], Array]
) -> Array:
    """Add `errors_of(training rows, test rows)` for each marked row, as a fold of its own."""

    def refit(state: tuple[Array, Array]) -> tuple[Array, Array]:
        waiting, squares = state
        first = first_of(waiting)
        test = design.marked(first, min(first.shape[:2]))
        return waiting & ~first, squares + errors_of(design.reweighted(~first), test)

    return backend_of(squares).loop(lambda state: state[0], refit, (marks, squares))[1]
