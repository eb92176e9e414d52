"""The coordinates in which a problem is solved, and the sizes of its columns there.

Weights, targets and columns are scaled by powers of two until their norms are near 1. That rounds
nothing, and no later step can overflow or depend on the caller's units.
"""

from collections.abc import Callable
from functools import partial
from math import sqrt
from typing import NamedTuple, TypeVar

from .._backends import Array, backend_of, namespace
from .._numerics.dense import (
    capped,
    epsilon,
    everywhere,
    floored,
    or_one,
    power_of_two,
    smallest_normal,
    unit_for,
)
from .._numerics.pair import Pair, exact_sum
from .design import Block, Design, Model, Units
from .extent import safe_units
from .rounding import negligible
from .scatter import Scatter, scatter
from .triangle import Triangle

Sums = TypeVar("Sums", Scatter, Triangle)


class Scaling(NamedTuple):
    """Column statistics in `units`: `(batch, p, 1)` for the design, `(batch, 1, k)` for y."""

    units: Units
    weight: Array  #: the sum of the weights
    mean: Array  #: zero without an intercept
    mean_low: Array  #: what rounding took from `mean`
    spread: Array  #: the weighted norm about `mean`
    size: Array  #: the weighted norm about zero
    y_mean: Pair
    y_spread: Array  #: no less than the rounding of `y_mean`
    y_size: Array
    penalty: Array  #: Λ
    metric: Array  #: in the caller's units: `|metric * coef|` is what is penalised or least

    @property
    def norms(self) -> Array:
        """The centred norms with the penalty rows: the scale of `error` and `cond`."""
        return namespace(self.spread).sqrt(self.spread * self.spread + self.penalty)

    @property
    def raw_norms(self) -> Array:
        """The uncentred norms with the penalty rows: the scale of rank."""
        return namespace(self.size).sqrt(self.size * self.size + self.penalty)

    @property
    def metric_unit(self) -> Array:
        """The unit of the norm of a column that has been divided by its `metric`."""
        return self.units.weighted_x * self.metric

    @property
    def column_means(self) -> Pair:
        """As a row, in the caller's units."""
        return Pair((self.mean / self.units.x).mT, (self.mean_low / self.units.x).mT)

    @property
    def is_valid(self) -> Array:
        """False for NaN, infinity, a negative weight or alpha, or no weight at all."""
        isfinite = namespace(self.size).isfinite
        numbers = everywhere(isfinite(self.size + self.penalty)) & everywhere(isfinite(self.y_size))
        return numbers & (self.weight > 0)

    def varies(self, model: Model) -> Array:
        """Whether each column is more than a constant and its rounding."""
        return self.spread > negligible(self.size, model.design_eps)

    def intercept(self, coef: Array) -> Array:
        """The one that goes with `coef`, both in the caller's units."""
        return self.y_mean.high / self.units.y - (self.mean / self.units.x).mT @ coef

    def penalised(self, alpha: Array, metric: Array) -> "Scaling":
        """The same coordinates, with the penalty `alpha * |metric * coef|²`."""
        unit = metric * self.units.x * self.units.row
        return self._replace(penalty=alpha * unit * unit, metric=metric)

    def centred(self, block: Block) -> Block:
        """A block of the caller's rows in these coordinates."""
        terms, y, weights = block.scaled(self.units)
        return Block(terms - self.mean.mT, y - self.y_mean.high, weights)


def centred_rows(rows: Design, scaling: Scaling) -> Block:
    """The rows less their means, times the roots of their weights, in the caller's units."""
    terms, y, weights = rows.block()
    ops = backend_of(y)
    y_means = (part / scaling.units.y for part in scaling.y_mean)

    def centred(columns: Array, mean: Array, low: Array) -> Array:
        columns = ops.less_row(columns, mean)
        columns -= low
        if weights is not None:
            columns *= ops.xp.sqrt(weights)
        return columns

    return Block(centred(terms, *scaling.column_means), centred(y, *y_means), weights)


def survey(
    design: Design, alpha: Array, summarise: Callable[..., Sums], sums: Sums | None = None
) -> tuple[Scaling, Sums, Units]:
    """Summarise the rows. Returns the frame, the sums, and the units from those to the frame.

    The first pass takes the numbers as they are. If their squares leave the safe range, a second
    finds their sizes and a third sums them scaled. Given `sums`, the first is already made.
    """
    ops = backend_of(alpha)
    summarise = partial(summarise, centred=design.model.intercept)

    def rescaled(design: Design) -> tuple[Units, Sums]:
        units = safe_units(design)
        return units, summarise(design, lambda block: block.scaled(units))

    sums = sums or summarise(design)
    unsafe = ~is_in_range(design, alpha, _scatter_of(sums))
    units, sums = ops.patch(unsafe, (unscaled(design, alpha), sums), rescaled, design)
    scaling, further = scaling_of(design, alpha, _scatter_of(sums), units)
    return scaling, sums, further


def unscaled(design: Design, like: Array) -> Units:
    batch, _, k = design.y.shape
    shapes = (batch, design.columns, 1), (batch, 1, k), (batch, 1, 1)
    return Units(*(backend_of(like).full(shape, 1.0, like) for shape in shapes))


def is_in_range(design: Design, alpha: Array, sums: Scatter) -> Array:
    """Whether the sums are so far from overflow and underflow that their products are safe."""
    xp, p = namespace(alpha), design.columns
    weight, shift, _ = sums.mean
    squares = xp.concat([sums.squares + weight * shift * shift, weight], axis=-1)
    least = sqrt(smallest_normal(alpha))
    # A column that vanishes beside its penalty, such as a dead unit's, needs no closer look.
    held = squares[..., :p] if design.model.standardize else squares[..., :p] + alpha
    not_small = everywhere(held > least) & everywhere(squares[..., p:] > least)
    return not_small & everywhere(squares < 1 / least)


def scaling_of(
    design: Design, alpha: Array, sums: Scatter, units: Units, centred: Scatter | None = None
) -> tuple[Scaling, Units]:
    """The frame, from sums taken in `units`; and the units from those sums to the frame.

    `standardize` needs `centred` sums. Without them or an intercept, it reads the rows.
    """
    xp, p = namespace(alpha), design.columns
    row = 1 / power_of_two(xp.sqrt(sums.mean.weight))
    weight = sums.mean.weight * row * row
    mean = exact_sum(sums.mean.shift, sums.mean.offset)
    spread = xp.sqrt(floored(sums.squares, 0.0)) * row
    size = xp.sqrt(spread * spread + weight * mean.high * mean.high)
    x_spread, x_size = spread[..., :p].mT, size[..., :p].mT

    metric = xp.ones_like(x_size)
    if design.model.standardize:
        deviation = _standard_deviations(design, sums, units, centred) / units.x
        metric = xp.where(alpha > 0, deviation, metric)
    penalty_norm = xp.sqrt(alpha) * (units.row * row) * (metric * units.x)
    largest_norm = capped(xp.maximum(x_size, penalty_norm), epsilon(row) / smallest_normal(row))
    x, y = unit_for(largest_norm), unit_for(size[..., p:])
    scaling = Scaling(
        units=Units(units.x * x, units.y * y, units.row * row),
        weight=weight,
        mean=mean.high[..., :p].mT * x,
        mean_low=mean.low[..., :p].mT * x,
        spread=x_spread * x,
        size=x_size * x,
        y_mean=Pair(mean.high[..., p:] * y, mean.low[..., p:] * y),
        y_spread=floored(spread[..., p:], epsilon(y) * size[..., p:]) * y,
        y_size=size[..., p:] * y,
        penalty=None,
        metric=metric,
    )
    return scaling.penalised(alpha, metric), Units(x, y, row)


def _standard_deviations(
    design: Design, sums: Scatter, units: Units, centred: Scatter | None
) -> Array:
    """In `units`. A constant column gets its own size, since its deviation is only rounding."""
    if not design.model.intercept:
        sums = centred or scatter(
            design, lambda block: block.scaled(units), centred=True, products=False
        )
    xp, p = namespace(sums.squares), design.columns
    deviation = xp.sqrt(floored(sums.squares[..., :p], 0.0) / sums.mean.weight)
    level = xp.abs(sums.mean.shift[..., :p])
    varies = deviation > negligible(level, design.model.design_eps)
    return xp.where(varies, deviation, or_one(level)).mT


def _scatter_of(sums: Scatter | Triangle) -> Scatter:
    return sums if isinstance(sums, Scatter) else sums.scatter()
